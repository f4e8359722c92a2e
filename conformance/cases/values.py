"""Large draws with the most common blend states, to detect faults that affect only a few input values."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.inputs import round_to_float32, round_to_format_grid
from blendcheck.conformance.cases.script_builder import ENABLE, ScriptBuilder
from blendcheck.conformance.cases.states import COMMON_STATES
from blendcheck.references.capabilities import require_feature
from blendcheck.references.formats import BLENDABLE_FORMATS, FORMATS, ComponentType, FloatArray, Format
from blendcheck.references.script import PIXELS_PER_TILE, Attachment, Draw, Framebuffer, Geometry, ShaderVariant
from blendcheck.references.state import BlendState

GROUP = CaseGroup("values", "Every code of each channel, every pair of color and alpha, and values near 0 and 1", 4)
_BYTE_CODE_COUNT = 256
# A channel with fewer codes repeats each code, combined with different values in the other channels.
_MIN_PIXEL_COUNT = 1024
# Multiplication by an odd number permutes the integers modulo a power of two.
_SOURCE_MULTIPLIERS = np.array([1, 40503, 25717, 9973])
_DESTINATION_MULTIPLIERS = np.array([21467, 7919, 60101, 31337])
_MAX_MEDIUMP = 2.0**14
_ALPHAS_PER_CASE = 8


def _set_up_blending(script: ScriptBuilder, format_name: str, state: BlendState) -> Format:
    color_format = script.resolve_format(format_name)
    require_feature(not script.capabilities.is_blending_unsupported(color_format), "EXT_float_blend")
    script.set_capability(ENABLE)
    script.set_state(state)
    return color_format


def _draw_image(script: ScriptBuilder, color_format: Format, source: FloatArray, destination: FloatArray) -> None:
    capabilities = script.capabilities
    if not capabilities.supports_version_3_features:
        # Only a texture can supply this many source colors, and without version 3 features it has 8 bits per channel.
        require_feature(
            color_format.component_type is ComponentType.UNORM and color_format.bit_depth <= 8, "float textures"
        )
        source = round_to_format_grid(FORMATS["rgba8"], source)
    if capabilities.prefers_essl_100:
        source = np.clip(source, -_MAX_MEDIUMP, _MAX_MEDIUMP)
    script.add_framebuffer(Framebuffer((Attachment(color_format, destination * color_format.channel_mask + 0.0),)))
    script.add_steps(Draw(0, (round_to_float32(source)[None],), None, Geometry.RECTANGLE, ShaderVariant.TEXTURE))


def _convert_to_texel_values(color_format: Format, codes: NDArray[np.int64]) -> FloatArray:
    """Return the texel values that the low bits of `codes` enumerate. Infinities and NaNs are replaced by 0.5."""
    bits = np.array([width or color_format.bit_depth for width in color_format.bits])
    patterns: NDArray[np.int64] = codes & ((1 << bits) - 1)
    if color_format.component_type is ComponentType.UNORM:
        return patterns.astype(np.float64)
    if color_format.component_type is ComponentType.SNORM:
        return np.asarray(np.maximum(patterns - (1 << bits - 1), -color_format.max_value))
    # The unsigned floats are half floats with no sign and a shorter mantissa.
    half_floats = (patterns << np.where(bits < 16, 15 - bits, 0)).astype(np.uint16).view(np.float16)
    return np.where(np.isfinite(half_floats), half_floats, 0.5).astype(np.float64)


def _convert_to_source_colors(color_format: Format, texel_values: FloatArray) -> FloatArray:
    """Scale `texel_values` to source colors. No sRGB decoding is applied, even if `color_format` is sRGB."""
    return texel_values / color_format.max_value if color_format.is_normalized else texel_values


def _write_all_codes(script: ScriptBuilder, format_name: str, state: BlendState) -> None:
    """Every code of every channel is blended, as a source and as a destination."""
    color_format = _set_up_blending(script, format_name, state)
    pixel_indices = np.arange(max(1 << max(color_format.bits), _MIN_PIXEL_COUNT))[:, None]
    cycle_indices = pixel_indices >> max(color_format.bits)
    source = _convert_to_source_colors(
        color_format, _convert_to_texel_values(color_format, pixel_indices * _SOURCE_MULTIPLIERS + cycle_indices)
    )
    destination = _convert_to_texel_values(
        color_format, pixel_indices * _DESTINATION_MULTIPLIERS + 3 * cycle_indices + 1
    )
    # In the first half of the image, a mid-range alpha makes both source and destination RGB affect the result. In the
    # second half, alpha takes every code, with fixed source and destination colors that are far apart.
    mid_alpha_source = source.copy()
    mid_alphas = np.broadcast_to(0.35 + 0.3 * (pixel_indices % 7) / 6, source.shape)
    mid_alpha_source[:, 3] = round_to_format_grid(color_format, mid_alphas)[:, 3]
    if not color_format.has_alpha:
        _draw_image(script, color_format, mid_alpha_source, destination)
        return
    source[:, :3] = round_to_format_grid(color_format, np.array([0.9, 0.1, 0.6, 1.0]))[:3]
    background = np.broadcast_to(color_format.quantize_color(np.array([0.1, 0.9, 0.0, 0.4])), destination.shape)
    _draw_image(
        script, color_format, np.concatenate([mid_alpha_source, source]), np.concatenate([destination, background])
    )


def _write_all_pairs(script: ScriptBuilder, format_name: str, state: BlendState) -> None:
    """Every 8-bit source alpha is blended with every source code and every destination code of each channel."""
    color_format = _set_up_blending(script, format_name, state)
    alpha, color = np.divmod(np.arange(_BYTE_CODE_COUNT * _BYTE_CODE_COUNT)[:, None], _BYTE_CODE_COUNT)
    source = _convert_to_texel_values(color_format, color * _SOURCE_MULTIPLIERS + 37 * alpha)
    source[:, 3:] = _convert_to_texel_values(color_format, alpha)[:, 3:]
    destination = _convert_to_texel_values(
        color_format, color * _DESTINATION_MULTIPLIERS + alpha * np.array([11, 59, 101, 150])
    )
    _draw_image(script, color_format, _convert_to_source_colors(color_format, source), destination)


def _write_all_triples(script: ScriptBuilder, state: BlendState, first_alpha: int) -> None:
    """For 8 alpha codes, every pair of source and destination codes is blended in one of the RGB channels."""
    color_format = _set_up_blending(script, "rgba8", state)
    pixels_per_alpha = -(-_BYTE_CODE_COUNT * _BYTE_CODE_COUNT // (3 * PIXELS_PER_TILE)) * PIXELS_PER_TILE
    alpha, pixel = np.divmod(np.arange(_ALPHAS_PER_CASE * pixels_per_alpha)[:, None], pixels_per_alpha)
    pairs = 3 * pixel + np.arange(4)
    source = _convert_to_texel_values(color_format, pairs // _BYTE_CODE_COUNT)
    source[:, 3:] = first_alpha + alpha
    _draw_image(
        script,
        color_format,
        _convert_to_source_colors(color_format, source),
        _convert_to_texel_values(color_format, pairs),
    )


def _write_near_boundary_values(script: ScriptBuilder, format_name: str, state: BlendState) -> None:
    """Source RGB and alpha approach 0 and 1 by powers of two, over black, white and colored destinations."""
    color_format = _set_up_blending(script, format_name, state)
    max_exponent = 24 if color_format.bit_depth > 10 else 16
    offsets = 2.0 ** -np.resize(np.arange(1, max_exponent + 1), (PIXELS_PER_TILE, 1))
    color = np.array([1.0, 0.0, 0.75])
    sources = [
        np.hstack([offsets * (1, 0.5, 0.25), np.ones_like(offsets)]),
        np.hstack([offsets * (1, 0.5, 0.25), np.zeros_like(offsets)]),
        np.hstack([offsets * (1, 1, 0.5), offsets]),
        np.hstack([1 - offsets * (1, 2, 0), np.ones_like(offsets)]),
        np.hstack([np.tile(color, (PIXELS_PER_TILE, 1)), offsets]),
        np.hstack([np.tile(color, (PIXELS_PER_TILE, 1)), 1 - offsets]),
    ]
    backgrounds = [(0.0, 0.0, 0.0, 0.0), (1.0, 1.0, 1.0, 1.0), (0.0, 1.0, 0.25, 0.5)]
    for background in backgrounds:
        destination = color_format.quantize_color(np.tile(background, (PIXELS_PER_TILE, 1)))
        framebuffer_index = script.add_framebuffer(Framebuffer((Attachment(color_format, destination),)))
        if framebuffer_index:
            script.bind_framebuffer(framebuffer_index)
        for tile_index, source in enumerate(sources):
            script.add_steps(Draw(tile_index, (round_to_float32(source)[None],)))


def _list_state_names(color_format: Format) -> tuple[str, ...]:
    """Return the `COMMON_STATES` keys to test on `color_format`. The most common formats get more states."""
    if color_format.name in ("rgba8", "srgb8_alpha8"):
        return "over", "premultiplied_over", "additive", "multiply"
    if color_format.name in ("bgra8", "rgb565", "rgb10_a2"):
        return "over", "premultiplied_over"
    return ("over",)


def generate_cases() -> Iterator[ScriptCase]:
    for format_name, color_format in BLENDABLE_FORMATS.items():
        for state_name in _list_state_names(color_format):
            quick = state_name == "over" and format_name in ("rgba8", "rgb565")
            if color_format.bit_depth == 8:
                write_steps = partial(_write_all_pairs, format_name=format_name, state=COMMON_STATES[state_name])
                yield GROUP.create_case(
                    f"{format_name}.pairs.{state_name}",
                    write_steps,
                    formats=(format_name,),
                    quick=quick,
                    draws_image=True,
                )
            elif color_format.bit_depth <= 16:
                write_steps = partial(_write_all_codes, format_name=format_name, state=COMMON_STATES[state_name])
                yield GROUP.create_case(
                    f"{format_name}.codes.{state_name}",
                    write_steps,
                    formats=(format_name,),
                    quick=quick,
                    draws_image=True,
                )
        for state_name in ("over", "premultiplied_over", "additive"):
            write_steps = partial(_write_near_boundary_values, format_name=format_name, state=COMMON_STATES[state_name])
            quick = state_name == "over" and format_name in ("rgba8", "srgb8_alpha8")
            yield GROUP.create_case(
                f"{format_name}.near_ends.{state_name}", write_steps, formats=(format_name,), quick=quick
            )
    for state_name in ("over", "premultiplied_over"):
        for first_alpha in range(0, _BYTE_CODE_COUNT, _ALPHAS_PER_CASE):
            write_steps = partial(_write_all_triples, state=COMMON_STATES[state_name], first_alpha=first_alpha)
            yield GROUP.create_case(
                f"rgba8.triples.{state_name}.alpha_{first_alpha:03}",
                write_steps,
                profile="exhaustive",
                draws_image=True,
            )
