"""Keeps the GL scissor box equal to a script's scissor box, which is relative to a tile of the bound framebuffer."""

from blendcheck.references.gl import GL
from blendcheck.references.script import Blit, Box, Clear, Draw, InterleavedOperation, Scissor, StateCall, Step
from blendcheck.runners.stream.framebuffers import GlFramebuffer
from blendcheck.runners.stream.job_builder import JobBuilder


class ScissorLowering:
    """Calls glScissor for each `Scissor` step, and before a scissored step for which the GL scissor box is stale.

    It is stale before the first `Scissor` step, and after binding a framebuffer that has another tile grid.
    """

    def __init__(self, builder: JobBuilder) -> None:
        self._builder = builder
        self._is_enabled = False
        self._scissor: Scissor | None = None  # None means that the box contains the whole framebuffer.
        self._gl_box: Box | None = None

    def _get_box(self, gl_framebuffer: GlFramebuffer) -> Box:
        if self._scissor is None:
            return Box(0, 0, *gl_framebuffer.extent)
        viewport = gl_framebuffer.grid.get_viewport(self._scissor.tile_index)
        box = self._scissor.box
        return box._replace(x=viewport.x + box.x, y=viewport.y + box.y)

    def apply_step(self, step: Step, gl_framebuffer: GlFramebuffer | None) -> None:
        """Call this before lowering `step`. `gl_framebuffer` is None if the current pass omits the bound one."""
        if isinstance(step, StateCall) and step.arguments == (GL.SCISSOR_TEST,):
            self._is_enabled = step.name == "Enable"
        elif isinstance(step, Scissor):
            self._scissor = step
            self._gl_box = None
        is_scissored = self._is_enabled and isinstance(step, Draw | Clear | Blit | InterleavedOperation)
        if gl_framebuffer and (is_scissored or isinstance(step, Scissor)):
            box = self._get_box(gl_framebuffer)
            if box != self._gl_box:
                self._builder.add_call("glScissor", *box)
                self._gl_box = box
