"""Cases for multiple draw buffers, with shared and with per-buffer blend state."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, ENABLE, ScriptBuilder
from blendcheck.conformance.cases.scripts.api import (
    BLEND_CALLS,
    CONSTANT_PAIRS,
    write_constant_pair,
    write_invalid_argument,
)
from blendcheck.conformance.cases.states import STATE_A, STATE_B, build_factor_cover, make_symmetric_state
from blendcheck.references.capabilities import require_feature
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL, STATE_QUERIES
from blendcheck.references.script import Clear, Query
from blendcheck.references.state import (
    CONSTANT_FACTORS,
    BlendState,
    Equation,
    Factor,
    get_token,
)

GROUP = CaseGroup(
    "indexed", "Per-buffer state through each entry point, mixed formats, unused draw buffers and integer attachments"
)
_SUFFIXES = {"core": "", "arb": "ARB", "oes": "OES", "ext": "EXT"}
# Maps each call that has an indexed form to its token in case names and to arguments that change the state set by
# `_set_up_buffers`.
_INDEXED_CALLS: dict[str, tuple[str, tuple[int, ...]]] = {
    **{name: (call_token, arguments) for name, (call_token, _, arguments) in BLEND_CALLS.items()},
    "ColorMask": ("mask", (True, False, False, True)),
    ENABLE: ("enable", (GL.BLEND,)),
    DISABLE: ("disable", (GL.BLEND,)),
}
_MIXED_FORMATS = (
    "rgb8",
    "r8",
    "rgb565",
    "rgb10_a2",
    "srgb8_alpha8",
    "rgba16f",
    "rgba32f",
    "r11f_g11f_b10f",
    "rgba8_snorm",
)
# Detects a driver that applies the clamping or the missing alpha channel of another draw buffer's format.
FORMAT_SENSITIVE_STATE = BlendState(
    Equation.FUNC_ADD,
    Factor.CONSTANT_COLOR,
    Factor.DST_ALPHA,
    Equation.FUNC_ADD,
    Factor.CONSTANT_ALPHA,
    Factor.DST_ALPHA,
)


def _set_up_buffers(script: ScriptBuilder, buffer_count: int, call_name: str = "") -> None:
    script.create_framebuffer(*["rgba8"] * buffer_count)
    script.enable_blending()
    if call_name == ENABLE:
        script.set_capability(DISABLE)


def _write_initial_state_queries(script: ScriptBuilder) -> None:
    """Every draw buffer of a new context has the initial blend state."""
    script.needs_new_context = True
    script.get_indexed_suffix("Enable")
    if script.capabilities.requires_extension_enabling:
        script.add_steps(Query(GL.BLEND_SRC_RGB, "Integer", 0))
        script.check_error()
        script.add_call("getExtension", "OES_draw_buffers_indexed")
    script.query_buffers()


def _write_common_example(script: ScriptBuilder) -> None:
    """The common blendFuncSeparateiOES example gives the expected query results and pixels."""
    script.create_framebuffer("rgba8", "rgba8")
    script.set_capability(ENABLE)
    script.add_call("BlendFuncSeparate", Factor.ONE, Factor.ONE, Factor.ZERO, Factor.ZERO, buffer=0)
    script.add_call(
        "BlendFuncSeparate", Factor.SRC_ALPHA, Factor.ONE_MINUS_SRC_ALPHA, Factor.ZERO, Factor.ZERO, buffer=1
    )
    script.query_buffers(2)
    script.add_draw()


def _write_indexed_call(script: ScriptBuilder, call_name: str, suffix: str) -> None:
    """An indexed call changes the state of only the specified draw buffer."""
    _set_up_buffers(script, 3, call_name)
    script.add_call(call_name, *_INDEXED_CALLS[call_name][1], buffer=1, suffix=suffix)
    script.query_buffers(3)
    script.add_draw()


def _write_out_of_range_call(script: ScriptBuilder, call_name: str, suffix: str) -> None:
    """An indexed call with an index of MAX_DRAW_BUFFERS or more generates a GL error and changes no state."""
    if call_name == ENABLE:
        script.set_capability(DISABLE)
    elif call_name == DISABLE:
        script.set_capability(ENABLE)
    for buffer in (script.capabilities.max_draw_buffers, 256, -1):
        script.add_call(call_name, *_INDEXED_CALLS[call_name][1], buffer=buffer, suffix=suffix)
        script.check_error()
    for buffer in (0, script.capabilities.max_draw_buffers - 1):
        script.query_blend_state(buffer)


def _write_out_of_range_queries(script: ScriptBuilder) -> None:
    """An indexed query with the index MAX_DRAW_BUFFERS generates a GL error."""
    suffix = script.get_indexed_suffix("BlendFunc")
    limit = script.capabilities.max_draw_buffers
    queries = [Query(parameter, "Integer", limit, suffix) for parameter in STATE_QUERIES]
    if script.capabilities.supports_indexed_is_enabled:
        queries.append(Query(GL.BLEND, "Enabled", limit, script.get_indexed_suffix(ENABLE)))
    for query in queries:
        script.add_steps(query)
        script.check_error()


def _write_invalid_capability(script: ScriptBuilder) -> None:
    """glEnablei and glDisablei generate a GL error for DITHER, which is not per-buffer state."""
    for call_name in (ENABLE, DISABLE):
        script.set_capability(call_name, GL.DITHER, 0)
        script.check_error()


def _write_non_indexed_override(script: ScriptBuilder, call_name: str, matches_buffer_0: bool) -> None:
    """A non-indexed call sets every draw buffer, even if draw buffer 0 already has the new value."""
    _set_up_buffers(script, 3, call_name)
    arguments = _INDEXED_CALLS[call_name][1]
    if matches_buffer_0:
        script.add_call(call_name, *arguments)
    for buffer in (1, 2):
        if call_name in (ENABLE, DISABLE):
            script.set_capability(DISABLE if call_name == ENABLE else ENABLE, buffer=buffer)
        elif call_name == "ColorMask":
            script.set_color_mask((False, True, True, False), buffer)
        else:
            script.set_state(
                make_symmetric_state(Factor.ONE_MINUS_DST_COLOR, Factor.SRC_COLOR, Equation.FUNC_SUBTRACT), buffer
            )
    script.add_draw()
    script.add_call(call_name, *arguments)
    script.query_buffers(3)
    script.add_draw()


def _write_single_buffer_state(script: ScriptBuilder, buffer: int) -> None:
    """One draw buffer has a different blend state from the others."""
    require_feature(script.buffer_count > max(buffer, 1), f"draw buffer {max(buffer, 1)}")
    _set_up_buffers(script, min(script.buffer_count, buffer + 2))
    script.set_state(STATE_B, buffer)
    script.add_draw()


def _write_distinct_buffer_states(script: ScriptBuilder, rotation: int) -> None:
    """Every draw buffer has a different blend state.

    The 15 values of `rotation` put every factor in every factor parameter of every draw buffer.
    """
    _set_up_buffers(script, max(script.buffer_count, 2))
    cover = build_factor_cover(rotation % 3)
    for buffer in range(script.capabilities.max_draw_buffers):
        state = cover[(rotation + 2 * buffer) % len(cover)]
        if (rotation + buffer) % 7 == 0 and rotation % 2:
            state = state._replace(equation_alpha=Equation.MAX)
        elif (rotation + buffer) % 7 == 0:
            state = state._replace(equation_rgb=Equation.MIN)
        if script.capabilities.is_webgl:
            # WebGL forbids constant color with constant alpha in one draw, so even rotations use color and odd ones use
            # alpha.
            allowed_factors = {
                factor.is_inverted: factor for factor in CONSTANT_FACTORS if factor.is_alpha == rotation % 2
            }
            source, destination = (
                allowed_factors[factor.is_inverted] if factor in CONSTANT_FACTORS else factor
                for factor in state.factors[:2]
            )
            state = state._replace(src_rgb=source, dst_rgb=destination)
        script.set_state(state, buffer)
    script.query_buffers()
    script.add_draw()


def _write_single_parameter_difference(script: ScriptBuilder, parameter: str, buffer: int) -> None:
    """One draw buffer differs from the others in one blend parameter."""
    _set_up_buffers(script, 4)
    script.set_state(STATE_A._replace(**{parameter: getattr(STATE_B, parameter)}), buffer)
    script.add_draw()


def _write_per_buffer_enable(script: ScriptBuilder, enabled_buffers: tuple[int, ...]) -> None:
    """Blending is enabled for only a subset of the draw buffers."""
    _set_up_buffers(script, 4, ENABLE)
    for buffer in enabled_buffers:
        script.set_capability(ENABLE, buffer=buffer)
    script.query_buffers(4)
    script.add_draw()


def _write_shared_state(script: ScriptBuilder, buffer_count: int) -> None:
    """Multiple draw buffers share one blend state."""
    _set_up_buffers(script, buffer_count)
    script.add_draw()


def _write_mixed_formats(script: ScriptBuilder, format_names: tuple[str, ...], per_buffer: bool) -> None:
    """Each draw buffer is blended according to the format of its attachment."""
    script.create_framebuffer(*format_names)
    require_feature(
        not any(script.capabilities.is_blending_unsupported(FORMATS[name]) for name in format_names), "EXT_float_blend"
    )
    script.enable_blending(FORMAT_SENSITIVE_STATE)
    if per_buffer:
        script.set_state(STATE_B, len(format_names) - 1)
    script.add_draw()
    script.set_blend_color(script.get_tile_inputs("const_out_of_range").constant)
    script.add_draw("out_of_range")


def _write_draw_buffer_mapping(
    script: ScriptBuilder, format_names: tuple[str | None, ...], draw_buffers: tuple[int | None, ...] | None
) -> None:
    """The index of an indexed call selects a draw buffer, not a color attachment."""
    is_identity_mapping = draw_buffers is None or all(
        attachment in (None, buffer) for buffer, attachment in enumerate(draw_buffers)
    )
    if not is_identity_mapping and not script.capabilities.supports_draw_buffer_reordering:
        raise UnsupportedError("only desktop GL can reorder draw buffers")
    script.create_framebuffer(*format_names)
    if draw_buffers:
        script.set_draw_buffers(*draw_buffers)
    script.enable_blending()
    script.add_draw()
    for buffer in range(len(format_names)):
        script.set_state(
            STATE_B._replace(dst_rgb=(Factor.ONE, Factor.SRC_COLOR, Factor.DST_COLOR, Factor.SRC_ALPHA)[buffer]), buffer
        )
    script.add_draw()


def _write_integer_attachment(script: ScriptBuilder, format_names: tuple[str, ...], masked: bool = False) -> None:
    """An integer attachment receives the unblended source color, while the other attachments are blended."""
    script.create_framebuffer(*format_names)
    script.enable_blending()
    if masked:
        script.set_color_mask((True, False, True, False))
    script.add_draw()


def _write_clear_and_masked_draw(script: ScriptBuilder, format_names: tuple[str, ...]) -> None:
    """Masked channels contain the clear color after a draw, even if the driver defers the clear."""
    script.create_framebuffer(*format_names)
    for buffer in range(len(format_names)):
        red, green, blue, alpha = np.abs(script.get_tile_inputs(attachment=buffer).source[-1]).tolist()
        script.add_steps(Clear((red, green, blue, alpha), buffer))
    script.enable_blending()
    script.set_color_mask((True, False, True, False))
    script.add_draw()


def _write_constants_across_buffers(
    script: ScriptBuilder, first_factor: Factor, second_factor: Factor, column: int
) -> None:
    """WebGL rejects a draw if one buffer's RGB factors use constant color and another's use constant alpha."""
    script.create_framebuffer("rgba8", "rgba8")
    script.enable_blending(STATE_B)
    script.set_state(STATE_B._replace(src_rgb=first_factor), 0)
    script.set_state(STATE_B.replace_parameter(column, second_factor), 1)
    script.check_error()
    script.add_draw()


def _generate_call_cases() -> Iterator[ScriptCase]:
    for call_name, (call_token, _) in _INDEXED_CALLS.items():
        for label, suffix in _SUFFIXES.items():
            if suffix == "ARB" and call_name not in BLEND_CALLS:
                continue
            yield GROUP.create_case(
                f"call.{call_token}.{label}",
                partial(_write_indexed_call, call_name=call_name, suffix=suffix),
                quick=True,
            )
            write_steps = partial(_write_out_of_range_call, call_name=call_name, suffix=suffix)
            yield GROUP.create_case(f"error.past_limit.{call_token}.{label}", write_steps, formats=(), quick=True)
        write_steps = partial(_write_non_indexed_override, call_name=call_name, matches_buffer_0=False)
        yield GROUP.create_case(f"override.{call_token}", write_steps, quick=call_name == "BlendFuncSeparate")
        yield GROUP.create_case(
            f"override.{call_token}.same_as_buffer_0",
            partial(_write_non_indexed_override, call_name=call_name, matches_buffer_0=True),
        )
    for call_name, (call_token, arguments, _) in BLEND_CALLS.items():
        for argument_index, argument in enumerate(arguments):
            write_steps = partial(write_invalid_argument, call_name=call_name, argument_index=argument_index, buffer=1)
            yield GROUP.create_case(f"error.{call_token}.{argument}", write_steps, quick=argument_index == 0)
    yield GROUP.create_case("error.past_limit.query", _write_out_of_range_queries, formats=(), quick=True)
    yield GROUP.create_case("error.enable.target", _write_invalid_capability, formats=())
    for source, destination in CONSTANT_PAIRS:
        write_steps = partial(write_constant_pair, source=source, destination=destination, buffer=1)
        yield GROUP.create_case(f"constant_pair.{get_token(source)}.{get_token(destination)}", write_steps)
    for first_factor, second_factor, slot in (
        (Factor.CONSTANT_COLOR, Factor.CONSTANT_ALPHA, "src_rgb"),
        (Factor.ONE_MINUS_CONSTANT_ALPHA, Factor.ONE_MINUS_CONSTANT_COLOR, "dst_rgb"),
        (Factor.CONSTANT_COLOR, Factor.CONSTANT_ALPHA, "src_alpha"),
    ):
        write_steps = partial(
            _write_constants_across_buffers,
            first_factor=first_factor,
            second_factor=second_factor,
            column=BlendState._fields.index(slot),
        )
        yield GROUP.create_case(
            f"constants_across_buffers.{get_token(first_factor)}.{slot}.{get_token(second_factor)}", write_steps
        )


def _generate_format_cases() -> Iterator[ScriptCase]:
    pairs = [("rgba8", name) for name in _MIXED_FORMATS] + [("rgb8", "rgba16f"), ("srgb8_alpha8", "rgba16f")]
    for pair in pairs:
        for format_names in (pair, pair[::-1]):
            prefix = f"mixed.{'.'.join(format_names)}"
            write_steps = partial(_write_mixed_formats, format_names=format_names, per_buffer=False)
            yield GROUP.create_case(
                f"{prefix}.shared", write_steps, formats=format_names, quick="rgb565" in format_names
            )
            yield GROUP.create_case(
                f"{prefix}.per_buffer",
                partial(_write_mixed_formats, format_names=format_names, per_buffer=True),
                formats=format_names,
            )
    four_buffer_formats = ("rgba8",) * 4
    for label, formats, draw_buffers in (
        ("no_attachment_0", (None, "rgba8", "rgba8"), None),
        ("no_attachment_1", ("rgba8", None, "rgba8"), None),
        ("none_at_0", four_buffer_formats, (None, 1, 2, 3)),
        ("none_at_1_and_2", four_buffer_formats, (0, None, None, 3)),
        ("only_3", four_buffer_formats, (None, None, None, 3)),
        ("reordered", four_buffer_formats, (2, 0, 3, 1)),
    ):
        yield GROUP.create_case(
            f"gap.{label}",
            partial(_write_draw_buffer_mapping, format_names=formats, draw_buffers=draw_buffers),
            quick=label == "no_attachment_1",
        )


def _generate_integer_cases() -> Iterator[ScriptCase]:
    for format_name in (format_name for format_name, color_format in FORMATS.items() if color_format.is_integer):
        prefix = f"integer.{format_name}"
        pair = ("rgba8", format_name)
        yield GROUP.create_case(
            f"{prefix}.alone", partial(_write_integer_attachment, format_names=(format_name,)), formats=(format_name,)
        )
        write_steps = partial(_write_integer_attachment, format_names=(format_name, "rgba8"))
        yield GROUP.create_case(f"{prefix}.first", write_steps, formats=pair, quick=format_name == "rgba8ui")
        yield GROUP.create_case(
            f"{prefix}.last", partial(_write_integer_attachment, format_names=("rgba8", *pair)), formats=pair
        )
        yield GROUP.create_case(
            f"{prefix}.masked", partial(_write_integer_attachment, format_names=pair, masked=True), formats=pair
        )
        yield GROUP.create_case(
            f"{prefix}.cleared_and_masked", partial(_write_clear_and_masked_draw, format_names=pair), formats=pair
        )
    pair = ("rgba8", "rgba16f")
    yield GROUP.create_case(
        "cleared.rgba8.rgba16f", partial(_write_clear_and_masked_draw, format_names=pair), formats=pair
    )


def generate_cases() -> Iterator[ScriptCase]:
    yield GROUP.create_case("initial", _write_initial_state_queries, formats=(), quick=True)
    yield GROUP.create_case("example", _write_common_example, quick=True)
    yield from _generate_call_cases()
    for buffer in range(8):
        yield GROUP.create_case(f"one_buffer.{buffer}", partial(_write_single_buffer_state, buffer=buffer))
    for rotation in range(15):
        yield GROUP.create_case(
            f"all_different.{rotation}", partial(_write_distinct_buffer_states, rotation=rotation), quick=rotation == 0
        )
    for parameter, buffer in itertools.product(BlendState._fields, (0, 1, 3)):
        write_steps = partial(_write_single_parameter_difference, parameter=parameter, buffer=buffer)
        yield GROUP.create_case(f"one_difference.{parameter}.buffer_{buffer}", write_steps)
    for enabled_buffers in ((0,), (1,), (3,), (1, 2, 3), (0, 2)):
        yield GROUP.create_case(
            f"enabled_on.{'_'.join(map(str, enabled_buffers))}",
            partial(_write_per_buffer_enable, enabled_buffers=enabled_buffers),
        )
    for buffer_count in (2, 3, 4, 8):
        yield GROUP.create_case(
            f"shared.{buffer_count}", partial(_write_shared_state, buffer_count=buffer_count), quick=buffer_count == 2
        )
    yield from _generate_format_cases()
    yield from _generate_integer_cases()
