"""Builds the `Draw` that the settings describe. An unsupported setting keeps its default."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.framebuffers import DESTINATION_OFFSET, get_input_variant
from blendcheck.conformance.cases.generator.recipe import Settings, get_token, get_value
from blendcheck.conformance.cases.inputs import round_to_float32, round_to_format_grid
from blendcheck.conformance.cases.script_builder import ScriptBuilder, rotate_pixels
from blendcheck.references.blending import ColorMask, get_used_source_components
from blendcheck.references.formats import FORMATS, FloatArray
from blendcheck.references.script import PIXELS_PER_TILE, Draw, Geometry, ShaderVariant
from blendcheck.references.state import BlendState
from blendcheck.references.support import supports_step
from blendcheck.references.trace import BufferState

_KEEP_MASK = np.arange(PIXELS_PER_TILE) % 3 > 0
# Pixel rotations that give each draw buffer, each pass and each later draw on a tile other source colors.
_BUFFER_OFFSET = 8
_PASS_OFFSET = 5
_OVERDRAW_OFFSET = 11


def _find_used_components(script: ScriptBuilder, buffers: list[BufferState], settings: Settings) -> ColorMask:
    used_components = np.zeros(4, bool)
    for index, _, attachment in script.draw_buffer_tracker.list_active_buffers():
        is_enabled, state, mask = buffers[index]
        used_components |= get_used_source_components(state if is_enabled else BlendState(), mask, attachment.format)
    used_components[3] |= get_value(settings, state_table.ALPHA_TO_COVERAGE) or not used_components.any()
    return cast(ColorMask, tuple(used_components.tolist()))


def _list_requested_fields(
    script: ScriptBuilder, buffers: list[BufferState], settings: Settings, output_count: int
) -> Iterator[tuple[str, Any]]:
    """Yield the `Draw` fields that `settings` changes. Of two incompatible fields, the earlier one is used."""
    if get_value(settings, state_table.SECOND_OUTPUT):
        yield "second_source", script.get_tile_inputs(get_input_variant(settings)).second_source
    for variable in (
        state_table.ADVANCED_LAYOUT,
        state_table.SHADER,
        state_table.OUTPUT_BINDING,
        state_table.SIDE_EFFECT,
        state_table.EARLY_FRAGMENT_TESTS,
        state_table.DRAW_CALL,
        state_table.DEPTH,
    ):
        if get_token(settings, variable) != variable.default_token:
            yield variable.field_name, get_value(settings, variable)
    if omitted := state_table.list_output_omissions(output_count)[get_token(settings, state_table.OMITTED_OUTPUTS)]:
        yield "omitted_outputs", omitted
    if get_value(settings, state_table.PARTIAL_OUTPUT):
        yield "output_mask", _find_used_components(script, buffers, settings)
    geometry = Geometry.RECTANGLE if script.is_large else get_value(settings, state_table.GEOMETRY)
    if geometry:
        yield "geometry", geometry
    # A rectangle has no vertex for each pixel, so it cannot discard a pattern.
    if get_value(settings, state_table.DISCARD) and geometry is not Geometry.RECTANGLE:
        yield "keep_mask", _KEEP_MASK


def _build_source_colors(
    script: ScriptBuilder, draw: Draw, variant: str, attachment_index: int, pixel_offset: int
) -> FloatArray:
    """Return the colors that the shader of `draw` writes to `attachment_index` in one pass."""
    shader = draw.shader
    has_8_bit_texture = shader.reads_texture and not script.capabilities.supports_version_3_features
    if variant == "out_of_range" and (has_8_bit_texture or shader is ShaderVariant.LOWP):
        variant = ""
    colors = rotate_pixels(script.get_tile_inputs(variant, attachment_index).source, pixel_offset).copy()
    if has_8_bit_texture:
        colors = round_to_float32(round_to_format_grid(FORMATS["rgba8"], np.clip(colors, 0, 1)))
    if shader is ShaderVariant.UNIFORM or (draw.geometry is Geometry.RECTANGLE and not shader.reads_texture):
        colors[:] = colors[-1]
    if shader is ShaderVariant.UNIFORM_AND_TEXEL:
        colors[:, :3] = colors[-1, :3]
    if shader in (ShaderVariant.ALPHA_0, ShaderVariant.ALPHA_1):
        colors[:, 3] = shader is ShaderVariant.ALPHA_1
    return colors


def _build_outputs(
    script: ScriptBuilder, draw: Draw, settings: Settings, overdraw_count: int
) -> tuple[FloatArray, ...]:
    variant = get_input_variant(settings)
    pass_count = 2 if get_value(settings, state_table.OVERLAP) else 1
    attachment_indices = dict(enumerate(script.draw_buffer_tracker.draw_buffers))
    outputs = []
    for buffer_index in range(len(draw.outputs)):
        # A shader without color attributes writes one color to every output, in every pass.
        color_index = buffer_index if draw.shader.reads_varying else 0
        attachment_index = attachment_indices.get(color_index)
        if attachment_index is None:
            attachment_index = 0
        # Related sources must stay aligned with their destinations.
        offset = DESTINATION_OFFSET * attachment_index if variant == "related" else _BUFFER_OFFSET * color_index
        offset += _OVERDRAW_OFFSET * overdraw_count
        pass_offsets = [offset + _PASS_OFFSET * index * draw.shader.reads_varying for index in range(pass_count)]
        passes = [_build_source_colors(script, draw, variant, attachment_index, item) for item in pass_offsets]
        outputs.append(np.array(passes))
    return tuple(outputs)


def build_draw(
    script: ScriptBuilder, settings: Settings, buffers: list[BufferState], tile_index: int, overdraw_count: int = 0
) -> Draw:
    """Build a draw to the bound framebuffer. `overdraw_count` is the number of earlier draws on `tile_index`."""
    framebuffer = script.draw_buffer_tracker.framebuffer
    placeholder = np.zeros((1, PIXELS_PER_TILE, 4))
    draw = Draw(tile_index, (placeholder,) * len(framebuffer.attachments), geometry=framebuffer.default_geometry)
    for field_name, value in _list_requested_fields(script, buffers, settings, len(draw.outputs)):
        candidates = [replace(draw, **{field_name: value})]
        if field_name in ("second_source", "advanced_layout"):  # Most drivers allow these only with one output.
            candidates.append(replace(candidates[0], outputs=draw.outputs[:1]))
        draw = next((item for item in candidates if supports_step(item, framebuffer, script.capabilities)), draw)
    if draw.geometry is Geometry.RECTANGLE and draw.second_source is not None:
        # The second source is a vertex attribute, and every vertex of a rectangle has the value of pixel 0.
        draw = replace(draw, second_source=np.tile(draw.second_source[0], (PIXELS_PER_TILE, 1)))
    return replace(draw, outputs=_build_outputs(script, draw, settings, overdraw_count))
