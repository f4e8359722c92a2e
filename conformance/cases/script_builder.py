"""`ScriptBuilder`, the API that scripted cases use to create framebuffers, set state, draw and query."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.inputs import generate_tile_inputs
from blendcheck.conformance.cases.states import STATE_A
from blendcheck.references.blending import Color, ColorMask
from blendcheck.references.capabilities import Capabilities, require_feature
from blendcheck.references.formats import FORMATS, BoolArray, FloatArray, Format
from blendcheck.references.gl import GL, STATE_QUERIES
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    BindFramebuffer,
    Draw,
    DrawBuffers,
    DrawBufferTracker,
    Framebuffer,
    Geometry,
    GetError,
    Query,
    Script,
    ShaderVariant,
    StateCall,
    Step,
    StorageType,
    TileInputs,
)
from blendcheck.references.state import BlendState

# 15 colors and the position use all 16 vertex attributes that every driver supports.
_MAX_OUTPUT_COUNT = 15
ENABLE = "Enable"
DISABLE = "Disable"


def rotate_pixels(pixels: FloatArray, offset: int) -> FloatArray:
    """Rotate `pixels` by `offset` rows. Each buffer and pass uses a different offset, so swaps are detectable."""
    return pixels.take((np.arange(PIXELS_PER_TILE) + offset) % PIXELS_PER_TILE, axis=0) if offset else pixels


class ScriptBuilder:
    """Builds one script for `capabilities`. A method raises `UnsupportedError` if it needs an unsupported feature."""

    def __init__(self, capabilities: Capabilities, seed: int, formats: tuple[str, ...]) -> None:
        self.capabilities = capabilities
        self.seed = seed
        self.needs_new_context = False
        self.is_large = False
        self.buffer_count = min(capabilities.max_draw_buffers, _MAX_OUTPUT_COUNT)
        self._formats = formats
        self._steps: list[Step] = []
        self._framebuffers: list[Framebuffer] = []
        self.draw_buffer_tracker = DrawBufferTracker(self._framebuffers)
        self._next_tile_index = 0

    def build_script(self) -> Script:
        return Script(tuple(self._framebuffers), (*self._steps, GetError()), self.is_large, self.needs_new_context)

    def add_steps(self, *steps: Step) -> None:
        for step in steps:
            self.draw_buffer_tracker.apply_step(step)
            self._steps.append(step)

    def resolve_format(self, name: str, image_kind: str = "") -> Format:
        assert name in self._formats, f"format {name!r} is not in the case's formats {self._formats}"
        return self.capabilities.resolve_format(
            self.capabilities.default_format_name if name == "rgba8" else name, image_kind
        )

    def get_tile_inputs(self, variant: str = "", attachment: int | None = None) -> TileInputs:
        """Return the inputs for `attachment` of the bound framebuffer; by default, for its first non-integer one."""
        attachments = self.draw_buffer_tracker.framebuffer.attachments_by_index
        if attachment in attachments:
            color_format = attachments[attachment].format
        else:
            formats = [item.format for item in attachments.values()]
            color_format = next((candidate for candidate in formats if not candidate.is_integer), formats[0])
        return generate_tile_inputs(color_format, variant, self.seed)

    def add_framebuffer(self, framebuffer: Framebuffer) -> int:
        self._framebuffers.append(framebuffer)
        return len(self._framebuffers) - 1

    def create_framebuffer(
        self, *format_names: str | None, variant: str = "", template: Framebuffer | None = None
    ) -> int:
        """Add a copy of `template` with one attachment per entry of `format_names`, and return its index."""
        template = template or Framebuffer(())
        require_feature(len(format_names) <= self.buffer_count, f"{len(format_names)} draw buffers")
        attachments: list[Attachment | None] = []
        for index, name in enumerate(format_names):
            if name is None:
                attachments.append(None)
                continue
            if template.sample_count:
                sample_counts = self.capabilities.sample_counts.get(name, ())
                require_feature(
                    template.sample_count in sample_counts, f"{name} framebuffer with {template.sample_count} samples"
                )
            if template.storage is StorageType.WINDOW:
                require_feature(name in self.capabilities.default_framebuffer_formats, f"{name} default framebuffer")
                color_format = FORMATS[name]
            else:
                color_format = self.resolve_format(name, template.get_image_kind())
                # The samples are read through a single-sample texture.
                require_feature(
                    not template.sample_count or color_format == self.resolve_format(name),
                    f"multisample {name} with the bit depths of a single-sample texture",
                )
            attachments.append(
                Attachment(
                    color_format,
                    rotate_pixels(generate_tile_inputs(color_format, variant, self.seed).destination, 3 * index),
                )
            )
        return self.add_framebuffer(replace(template, attachments=tuple(attachments)))

    def bind_framebuffer(self, framebuffer_index: int) -> None:
        self.add_steps(BindFramebuffer(framebuffer_index))

    def set_draw_buffers(self, *attachments: int | None) -> None:
        self.add_steps(DrawBuffers(attachments))

    def get_indexed_suffix(self, call: str, required_suffix: str | None = None) -> str:
        suffixes = self.capabilities.list_indexed_suffixes(call)
        require_feature(suffixes, "per-buffer blend state")
        require_feature(
            required_suffix is None or required_suffix in suffixes,
            f"{required_suffix or 'core'} entry points for per-buffer state",
        )
        return suffixes[0] if required_suffix is None else required_suffix

    def add_call(
        self, name: str, *arguments: float | str, buffer: int | None = None, suffix: str | None = None
    ) -> None:
        if buffer is not None:
            suffix = self.get_indexed_suffix(name, suffix)
        self.add_steps(StateCall(name, arguments, buffer, suffix or ""))

    def set_state(self, state: BlendState, buffer: int | None = None) -> None:
        if unsupported_reason := self.capabilities.get_unsupported_reason(state):
            raise UnsupportedError(unsupported_reason)
        self.add_steps(
            *build_state_calls(state, buffer, "" if buffer is None else self.get_indexed_suffix("BlendFunc"))
        )

    def filter_supported_states(self, states: Iterable[tuple[Any, ...]]) -> Iterator[BlendState]:
        return (state for state in map(BlendState._make, states) if not self.capabilities.get_unsupported_reason(state))

    def set_capability(self, call_name: str, capability: GL = GL.BLEND, buffer: int | None = None) -> None:
        self.add_call(call_name, capability, buffer=buffer)

    def set_color_mask(self, mask: ColorMask, buffer: int | None = None) -> None:
        self.add_call("ColorMask", *mask, buffer=buffer)

    def set_blend_color(self, constant: Color) -> None:
        self.add_call("BlendColor", *constant)

    def add_barrier(self) -> None:
        self.add_call(
            "BlendBarrier", suffix="KHR" if self.capabilities.has_extension("KHR_blend_equation_advanced") else ""
        )

    def enable_blending(self, state: BlendState = STATE_A, variant: str = "") -> None:
        """Enable blending, set `state`, and set the blend color of `variant` for the bound framebuffer."""
        self.set_capability(ENABLE)
        self.set_state(state)
        self.set_blend_color(self.get_tile_inputs(variant).constant)

    def check_error(self) -> None:
        self.add_steps(GetError())

    def query_blend_state(self, buffer: int | None = None, getter: str = "Integer") -> None:
        """Query all blend state that the API exposes: that of draw buffer `buffer`, or the non-indexed state."""
        if buffer is None:
            self.add_steps(*(Query(parameter, getter) for parameter in STATE_QUERIES), Query(GL.BLEND, "Enabled"))
            self.add_steps(Query(GL.COLOR_WRITEMASK, "Boolean"), Query(GL.BLEND_COLOR, "Float"))
            return
        suffix = self.get_indexed_suffix("Enable")
        if self.capabilities.list_indexed_suffixes("BlendFunc"):
            self.add_steps(*(Query(parameter, "Integer", buffer) for parameter in STATE_QUERIES))
        if self.capabilities.supports_indexed_is_enabled:
            self.add_steps(Query(GL.BLEND, "Enabled", buffer, suffix))
        if self.capabilities.supports_indexed_boolean_queries:
            self.add_steps(Query(GL.COLOR_WRITEMASK, "Boolean", buffer))

    def query_buffers(self, count: int | None = None) -> None:
        self.query_blend_state()
        for buffer in range(count or self.capabilities.max_draw_buffers):
            self.query_blend_state(buffer)

    def add_draw(
        self,
        variant: str = "",
        *,
        reuse_tile: bool = False,
        pass_count: int = 1,
        geometry: Geometry = Geometry.POINTS,
        shader: ShaderVariant = ShaderVariant.WHOLE,
        pixel_index: int = PIXELS_PER_TILE - 1,
        dual_source: bool = False,
        keep_mask: BoolArray | None = None,
        advanced: bool = False,
    ) -> int:
        """Draw to a new tile, or to the previous tile if `reuse_tile` is set, and return the tile index.

        A single-color draw uses the source color at index `pixel_index`.
        """
        if geometry is Geometry.POINTS and self.draw_buffer_tracker.framebuffer.sample_count:
            geometry = Geometry.CELLS
        if shader is ShaderVariant.TEXTURE:
            variant = "texels"
        is_single_color = geometry is Geometry.RECTANGLE and shader is not ShaderVariant.TEXTURE
        attachments = (
            self.draw_buffer_tracker.draw_buffers[:1]
            if dual_source or advanced
            else self.draw_buffer_tracker.draw_buffers
        )
        outputs = []
        for buffer, attachment in enumerate(attachments):
            source = self.get_tile_inputs(variant, attachment).source
            if is_single_color:
                source = np.tile(source[pixel_index], (PIXELS_PER_TILE, 1))
            outputs.append(
                np.array(
                    [
                        rotate_pixels(source, 8 * buffer + buffer // 4 + 11 * pass_index)
                        for pass_index in range(pass_count)
                    ]
                )
            )
        if not reuse_tile:
            self._next_tile_index += 1
        tile_index = max(self._next_tile_index - 1, 0)
        second_source = self.get_tile_inputs(variant).second_source if dual_source else None
        self.add_steps(Draw(tile_index, tuple(outputs), second_source, geometry, shader, keep_mask, advanced))
        return tile_index


MULTISAMPLE_TEMPLATE = Framebuffer((), sample_count=4)
DEFAULT_FRAMEBUFFER_TEMPLATE = Framebuffer((), storage=StorageType.WINDOW)
