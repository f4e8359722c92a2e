"""Control scripts for behavior that cases assume but no specification guarantees.

The assumptions are exact line rasterization, and a multisample resolve that reads only the samples of one pixel. Each
control draws with blending disabled. If a case and one of its controls both fail, the case is skipped.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from blendcheck.conformance.cases.inputs import generate_tile_inputs
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import Format
from blendcheck.references.script import (
    PIXEL_X,
    PIXEL_Y,
    Attachment,
    Draw,
    Framebuffer,
    FramebufferSize,
    Geometry,
    GetError,
    Script,
    StorageType,
)

_SKIP_REASONS = {
    Geometry.LINES: "with blending off, a 1-pixel line does not give exactly one fragment (GL 4.6 section 14.5.1)",
    Geometry.CELLS: "with blending off, a resolve changes a uniformly covered pixel (GL 4.6 section 18.3.1)",
}


class Precondition(NamedTuple):
    geometry: Geometry  # LINES for the line rasterization control; CELLS for the resolve control.
    color_format: Format
    layout: tuple[int, StorageType, FramebufferSize]  # The framebuffer's sample count, storage type and size.

    @property
    def skip_reason(self) -> str:
        return _SKIP_REASONS[self.geometry]

    def build_control(self, seed: int) -> Script:
        inputs = generate_tile_inputs(self.color_format, "", seed)
        framebuffer = Framebuffer((Attachment(self.color_format, inputs.destination),), *self.layout)
        draw = Draw(0, (inputs.source[None],), geometry=self.geometry)
        if self.geometry is not Geometry.LINES:
            return Script((framebuffer,), (draw, GetError()))
        # A later line would overwrite a stray fragment, so each tile draws only the pixels of one checkerboard parity.
        draws = [replace(draw, tile_index=parity, keep_mask=parity == (PIXEL_X + PIXEL_Y) % 2) for parity in (0, 1)]
        return Script((framebuffer,), (*draws, GetError()))


def _generate_preconditions(script: Script, capabilities: Capabilities) -> Iterator[Precondition]:
    draws_lines = any(isinstance(step, Draw) and step.geometry is Geometry.LINES for step in script.steps)
    for framebuffer in script.framebuffers:
        layout = framebuffer.sample_count, framebuffer.storage, framebuffer.size
        for attachment in framebuffer.attachments_by_index.values():
            if draws_lines:
                yield Precondition(Geometry.LINES, attachment.format, layout)
            if framebuffer.sample_count and framebuffer.is_renderbuffer(attachment, capabilities):
                yield Precondition(Geometry.CELLS, attachment.format, layout)


def list_preconditions(script: Script, capabilities: Capabilities) -> list[Precondition]:
    return list(dict.fromkeys(_generate_preconditions(script, capabilities)))
