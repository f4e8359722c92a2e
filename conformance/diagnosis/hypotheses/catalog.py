"""The hypotheses that are tried on a failing draw."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from blendcheck.conformance.diagnosis.hypotheses.hypothesis import Hypothesis
from blendcheck.conformance.diagnosis.observations.draws import DrawState
from blendcheck.references.blending import ALL_CHANNELS, BlendOperation, ColorMask
from blendcheck.references.formats import CHANNEL_NAMES, FORMATS, ComponentType, FloatArray, Format
from blendcheck.references.reset import WARM_UP_CONSTANT
from blendcheck.references.script import Clear, Draw
from blendcheck.references.state import (
    ADVANCED_EQUATIONS,
    BASIC_EQUATIONS,
    EQUATION_COLUMNS,
    FACTOR_COLUMNS,
    PARAMETER_NAMES,
    BlendState,
    Equation,
    Factor,
    Operand,
    StateArray,
    list_factors,
    to_state_array,
    uses_operand,
)
from blendcheck.references.trace import BufferState
from blendcheck.references.write_ranges import compute_chain_ranges

Columns = tuple[int, ...]
# Sets of parameters that one bug may affect together. Narrower sets come first.
_FACTOR_SCOPES: dict[Columns, str] = {(column,): PARAMETER_NAMES[column] for column in FACTOR_COLUMNS}
_FACTOR_SCOPES |= {(1, 2): "the RGB factors", (4, 5): "the alpha factors", (1, 4): "the source factors"}
_FACTOR_SCOPES |= {(2, 5): "the destination factors", FACTOR_COLUMNS: "all four factors"}
_EQUATION_SCOPES: dict[Columns, str] = {(0,): "modeRGB", (3,): "modeAlpha", EQUATION_COLUMNS: "both equations"}
_STATE_SCOPES = _FACTOR_SCOPES | _EQUATION_SCOPES | {tuple(range(6)): "the factors and equations"}
_NO_CHANNELS: ColorMask = (False, False, False, False)
_ColorChange = tuple[str, str, Callable[[FloatArray], FloatArray]]  # (key, description suffix, transform)


def _substitute_values(states: StateArray, columns: Columns, mapping: dict[Any, Any]) -> StateArray:
    changed = states.copy()
    for column in columns:
        changed[:, column] = [mapping.get(value, value) for value in states[:, column].tolist()]
    return changed


def _copy_columns(states: StateArray, columns: Columns, values: StateArray) -> StateArray:
    changed = states.copy()
    changed[:, columns] = values
    return changed


def _define_substitution(
    text: str, columns: Columns, mapping: dict[Any, Any], *, blames_factors: bool = True
) -> Hypothesis:
    key = f"substitute{columns}{sorted((int(old), int(new)) for old, new in mapping.items())}"
    return Hypothesis(
        key, text, lambda draw: _substitute_values(draw.blend.states, columns, mapping), blames_factors=blames_factors
    )


def _define_copy(text: str, columns: Columns, origins: Columns) -> Hypothesis:
    def copy_source_columns(draw: DrawState) -> StateArray:
        return _copy_columns(draw.blend.states, columns, draw.blend.states[:, origins])

    return Hypothesis(f"copy{columns}{origins}", text, copy_source_columns)


@cache
def _list_factor_substitutions(columns: Columns, old: Factor) -> list[Hypothesis]:
    scope = _FACTOR_SCOPES[columns]
    hypotheses = []
    # In an alpha parameter, a *_COLOR factor equals its *_ALPHA factor, so sort the *_ALPHA factors first.
    for new in sorted(set(Factor) - {old}, key=lambda factor: (min(columns) > 3 and not factor.is_alpha, factor)):
        first, second = sorted((old, new))
        hypotheses.append(_define_substitution(f"{old.name} in {scope} acts as {new.name}", columns, {old: new}))
        swap_text = f"{first.name} and {second.name} are swapped in {scope}"
        hypotheses.append(_define_substitution(swap_text, columns, {old: new, new: old}))
        if old.is_inverted == new.is_inverted and Factor.SRC_ALPHA_SATURATE not in (old, new):
            mapping = dict(sorted([(old, new), (old.complement, new.complement)]))
            old_names, new_names = (
                " and ".join(factor.name for factor in side) for side in (mapping, mapping.values())
            )
            hypotheses.append(_define_substitution(f"{old_names} in {scope} act as {new_names}", columns, mapping))
    return hypotheses


def _list_substitutions(state: BlendState) -> Iterator[Hypothesis]:
    for columns in _FACTOR_SCOPES:
        for factor in dict.fromkeys(Factor(state[column]) for column in columns):
            yield from _list_factor_substitutions(columns, factor)
    equations = Equation if state.is_advanced else BASIC_EQUATIONS
    for (columns, scope), old, new in itertools.product(_EQUATION_SCOPES.items(), set(state.equations), equations):
        if old is not new and (len(columns) == 2 or old not in ADVANCED_EQUATIONS):
            first, second = sorted((old, new))
            yield _define_substitution(
                f"{old.name} in {scope} acts as {new.name}", columns, {old: new}, blames_factors=False
            )
            swap_text = f"{first.name} and {second.name} are swapped in {scope}"
            yield _define_substitution(swap_text, columns, {old: new, new: old}, blames_factors=False)


def _list_parameter_permutations() -> Iterator[Hypothesis]:
    parts = {"source factor": (1,), "destination factor": (2,), "equation": (0,), "factors": (1, 2)}
    for name, rgb in (parts | {"equation and factors": (0, 1, 2)}).items():
        alpha = tuple(column + 3 for column in rgb)
        yield _define_copy(f"alpha is blended with the RGB {name}", alpha, rgb)
        yield _define_copy(f"RGB is blended with the alpha {name}", rgb, alpha)
        yield _define_copy(f"RGB and alpha swap their {name}", rgb + alpha, alpha + rgb)
    for first, second in ((1, 2), (4, 5), (2, 4)):
        yield _define_copy(
            f"{PARAMETER_NAMES[first]} and {PARAMETER_NAMES[second]} are swapped", (first, second), (second, first)
        )
    yield _define_copy("the source and destination factors are swapped", FACTOR_COLUMNS, (2, 1, 5, 4))
    first_source = {
        factor: Factor[factor.name.replace("SRC1", "SRC")] for factor in list_factors(Operand.SECOND_SOURCE)
    }
    yield _define_substitution("the SRC1 factors read the first source", FACTOR_COLUMNS, first_source)


def _list_ignored_parameters() -> Iterator[Hypothesis]:
    def reset_columns(columns: Columns, draw: DrawState) -> StateArray:
        return _copy_columns(draw.blend.states, columns, to_state_array(BlendState())[:, columns])

    for column, factor in itertools.product(FACTOR_COLUMNS, (Factor.ZERO, Factor.ONE)):
        text = f"{PARAMETER_NAMES[column]} is ignored and acts as {factor.name}"
        yield _define_substitution(text, (column,), dict.fromkeys(Factor, factor), blames_factors=False)
    for columns, text in {
        (4, 5): "the alpha factors are ignored",
        (3, 4, 5): "alpha is not blended",
        (0, 1, 2): "RGB is not blended",
    }.items():
        yield Hypothesis(f"reset{columns}", text, partial(reset_columns, columns))


def _list_missing_alpha_hypotheses() -> Iterator[Hypothesis]:
    def substitute_factors_if_no_alpha(mapping: dict[Factor, Factor], draw: DrawState) -> StateArray:
        return _substitute_values(draw.blend.states, () if draw.blend.color_format.has_alpha else (1, 2), mapping)

    mapping = {Factor.DST_ALPHA: Factor.ZERO, Factor.ONE_MINUS_DST_ALPHA: Factor.ONE}
    text = "a missing destination alpha reads as 0 instead of 1"
    factor_text = f"{text} in DST_ALPHA and ONE_MINUS_DST_ALPHA"
    yield Hypothesis(
        "missing_alpha.factors", factor_text, partial(substitute_factors_if_no_alpha, mapping), blames_factors=True
    )
    yield Hypothesis(
        "missing_alpha",
        text,
        partial(substitute_factors_if_no_alpha, mapping | {Factor.SRC_ALPHA_SATURATE: Factor.SRC_ALPHA}),
    )


def _define_opaque_destination() -> Hypothesis:
    mapping = dict.fromkeys((Factor.ONE_MINUS_DST_ALPHA, Factor.SRC_ALPHA_SATURATE), Factor.ZERO)
    text = "the factors are those for a destination without alpha"
    return _define_substitution(text, FACTOR_COLUMNS, mapping | {Factor.DST_ALPHA: Factor.ONE})


class _Input(NamedTuple):
    name: str
    operand: Operand
    apply_change: Callable[[Callable[[FloatArray], FloatArray], DrawState], BlendOperation]


def _change_constant(change: Callable[[FloatArray], FloatArray], draw: DrawState) -> BlendOperation:
    return replace(draw.blend, constant=tuple(change(np.array(draw.blend.constant)).tolist()))


def _change_source(change: Callable[[FloatArray], FloatArray], draw: DrawState) -> BlendOperation:
    return replace(draw.blend, source=change(draw.blend.source)) if isinstance(draw.step, Draw) else draw.blend


def _change_second_source(change: Callable[[FloatArray], FloatArray], draw: DrawState) -> BlendOperation:
    return replace(draw.blend, second_source=change(draw.blend.second_source))


_INPUTS = (
    _Input("constant", Operand.CONSTANT, _change_constant),
    _Input("second source", Operand.SECOND_SOURCE, _change_second_source),
    _Input("source", Operand.SOURCE, _change_source),
)


def _set_channel(channel: int, value: FloatArray | float, color: FloatArray) -> FloatArray:
    return np.where(np.arange(4) == channel, value, color)


def _swizzle_channels(order: tuple[int, ...], color: FloatArray) -> FloatArray:
    return color[..., order]


def _list_precision_changes() -> Iterator[_ColorChange]:
    def quantize_color(
        round_values: Callable[[FloatArray], FloatArray], max_code: int, color: FloatArray
    ) -> FloatArray:
        return round_values(color * max_code) / max_code

    for bits in (8, 4, 5, 6, 7, 10):
        yield f"round{bits}", f" is rounded to {bits} bits", partial(quantize_color, np.rint, 2**bits - 1)
        yield f"truncate{bits}", f" is truncated to {bits} bits", partial(quantize_color, np.floor, 2**bits - 1)
    yield "half", " is rounded to half float", FORMATS["rgba16f"].round_to_nearest
    yield "scale", " is scaled by 255/256", lambda color: color * 255 / 256


def _list_swizzles() -> Iterator[tuple[tuple[int, ...], str]]:
    """Yield for each channel the channel that it reads, and a description."""
    for first, second in itertools.permutations(range(4), 2):
        if first < second:
            order = tuple({first: second, second: first}.get(channel, channel) for channel in range(4))
            yield order, f"{CHANNEL_NAMES[first]} and {CHANNEL_NAMES[second]} are swapped"
        order = tuple(second if channel == first else channel for channel in range(4))
        yield order, f"{CHANNEL_NAMES[first]} reads as its {CHANNEL_NAMES[second]}"
    for channel, name in enumerate(CHANNEL_NAMES):
        yield (channel,) * 4, f"{name} is used for every channel"
    yield (3, 2, 1, 0), "channels are reversed"


def _list_color_changes() -> Iterator[_ColorChange]:
    yield "clamp", " is clamped to [0, 1]", lambda color: np.clip(color, 0, 1)
    yield "clamp_signed", " is clamped to [-1, 1]", lambda color: np.clip(color, -1, 1)
    yield "clamp_low", " is clamped at 0", lambda color: np.maximum(color, 0)
    yield "clamp_high", " is clamped at 1", lambda color: np.minimum(color, 1)
    yield from _list_precision_changes()
    for order, text in _list_swizzles():
        yield f"swizzle{order}", f"'s {text}", partial(_swizzle_channels, order)
    for channel, value in itertools.product(range(4), (0, 1)):
        yield (
            f"set{channel, value}",
            f"'s {CHANNEL_NAMES[channel]} reads as {value}",
            partial(_set_channel, channel, value),
        )
    yield "zero", " reads as (0, 0, 0, 0)", np.zeros_like
    yield "premultiply", " is premultiplied by its alpha", lambda color: _set_channel(3, color, color * color[..., 3:])
    yield "decode", " is decoded as sRGB", lambda color: FORMATS["srgb8_alpha8"].decode_texels(color * 255)
    yield "encode", " is encoded as sRGB", lambda color: FORMATS["srgb8_alpha8"].encode_color(color) / 255


def _list_input_changes(state: BlendState, changes: Iterator[_ColorChange]) -> Iterator[Hypothesis]:
    used_inputs = [
        blend_input
        for blend_input in _INPUTS
        if blend_input.operand is Operand.SOURCE or state.uses_operand(blend_input.operand)
    ]
    for (name, _, apply_change), (key, text, change) in itertools.product(used_inputs, changes):
        yield Hypothesis(f"{name}.{key}", f"the {name}{text}", change_blend=partial(apply_change, change))


def _make_one_inexact(columns: Columns, draw: DrawState) -> BlendOperation:
    """Replace ONE in `columns` by 254/255, supplied through an input that `draw` does not use."""
    states = draw.blend.states
    for factor, change_input in ((Factor.SRC1_COLOR, _change_second_source), (Factor.CONSTANT_COLOR, _change_constant)):
        if not uses_operand(states, factor.operand).any():
            blend = change_input(lambda color: np.full_like(color, 254 / 255), draw)
            return replace(blend, states=_substitute_values(states, columns, {Factor.ONE: factor}))
    return draw.blend


def _apply_logic_op_in_8_bits(draw: DrawState) -> BlendOperation:
    """Return a write of the 8-bit result of the logic op. It is exact only for the first write to a tile."""
    color_format, rgba8 = draw.blend.color_format, FORMATS["rgba8"]
    if draw.blend.logic_op is None or color_format.component_type is not ComponentType.UNORM or color_format.srgb:
        return draw.blend
    source = rgba8.decode_texels(rgba8.quantize_color(draw.blend.source))
    destination = rgba8.quantize_color(color_format.decode_texels(draw.destination))
    blend = BlendOperation(rgba8, draw.blend.states, source, enabled=False, logic_op=draw.blend.logic_op)
    result = compute_chain_ranges([blend], destination, rgba8)[0].exact[0]
    return replace(draw.blend, source=rgba8.decode_texels(result), logic_op=None)


def _list_render_state_changes() -> Iterator[Hypothesis]:
    def define_change(
        key: str, text: str, change: Callable[[BlendOperation], BlendOperation], step_type: type = Draw
    ) -> Hypothesis:
        return Hypothesis(
            key, text, change_blend=lambda draw: change(draw.blend) if isinstance(draw.step, step_type) else draw.blend
        )

    def set_mask_channel(channel: int, value: bool, blend: BlendOperation) -> BlendOperation:
        return replace(blend, mask=(*blend.mask[:channel], value, *blend.mask[channel + 1 :]))  # type: ignore[arg-type]

    def swizzle_mask(order: tuple[int, ...], blend: BlendOperation) -> BlendOperation:
        return replace(blend, mask=tuple(blend.mask[channel] for channel in order))  # type: ignore[arg-type]

    def ignore_logic_op(draw: DrawState) -> BlendOperation:
        is_enabled = draw.snapshot.buffers[draw.buffer_index].enabled
        return draw.blend if draw.blend.logic_op is None else replace(draw.blend, logic_op=None, enabled=is_enabled)

    yield define_change("disable", "blending is skipped", lambda blend: replace(blend, enabled=False))
    yield Hypothesis("no_logic_op", "the logic op is skipped", change_blend=ignore_logic_op)
    yield define_change(
        "with_logic_op",
        "the logic op does not disable blending",
        lambda blend: replace(blend, enabled=blend.enabled or blend.logic_op is not None),
    )
    yield define_change(
        "enable", "blending is applied although it is disabled", lambda blend: replace(blend, enabled=True)
    )
    yield define_change("no_draw", "the draw writes nothing", lambda blend: replace(blend, mask=_NO_CHANNELS))
    yield define_change("no_clear", "a clear has no effect", lambda blend: replace(blend, mask=_NO_CHANNELS), Clear)
    for channel, name in enumerate(CHANNEL_NAMES):
        yield define_change(
            f"unmask{channel}", f"the color mask is ignored for {name}", partial(set_mask_channel, channel, True)
        )
        yield define_change(f"mask{channel}", f"{name} is not written", partial(set_mask_channel, channel, False))
    yield define_change("unmask", "the color mask is ignored", lambda blend: replace(blend, mask=ALL_CHANNELS))
    for order, text in _list_swizzles():
        yield define_change(f"mask.swizzle{order}", f"the color mask's {text}", partial(swizzle_mask, order))
    yield define_change("no_srgb", "sRGB conversion is skipped", lambda blend: replace(blend, srgb_writes=False))
    yield define_change("srgb", "sRGB conversion is applied", lambda blend: replace(blend, srgb_writes=True))
    yield define_change(
        "no_tests",
        "rejected fragments are written",
        lambda blend: replace(blend, coverage_mask=None, uncertain_coverage_mask=None),
    )


def _list_state_leak_hypotheses(
    key: str, origin: str, list_origins: Callable[[DrawState], list[BufferState]]
) -> Iterator[Hypothesis]:
    """Each hypothesis takes a part of the state from the first of `list_origins` in which that part differs."""

    def copy_parameters(columns: Columns, draw: DrawState) -> StateArray:
        origins = [to_state_array(buffer.state) for buffer in list_origins(draw)]
        if key == "stale":
            origins.insert(0, draw.previous_states)  # For a sweep, this differs from row to row.
        changes = (_copy_columns(draw.blend.states, columns, states[:, columns]) for states in origins)
        return next((states for states in changes if (states != draw.blend.states).any()), draw.blend.states)

    def copy_mask(draw: DrawState) -> BlendOperation:
        masks = [buffer.mask for buffer in list_origins(draw) if buffer.mask != draw.blend.mask]
        return replace(draw.blend, mask=masks[0]) if masks else draw.blend

    def copy_enable_flag(draw: DrawState) -> BlendOperation:
        differs = isinstance(draw.step, Draw) and any(
            buffer.enabled != draw.blend.enabled for buffer in list_origins(draw)
        )
        return replace(draw.blend, enabled=not draw.blend.enabled) if differs else draw.blend

    for columns, scope in _STATE_SCOPES.items():
        yield Hypothesis(f"{key}{columns}", f"the draw takes {scope} from {origin}", partial(copy_parameters, columns))
    yield Hypothesis(f"{key}.mask", f"the draw takes the color mask from {origin}", change_blend=copy_mask)
    yield Hypothesis(f"{key}.enable", f"the draw takes the BLEND enable from {origin}", change_blend=copy_enable_flag)


def _list_buffer_index_hypotheses() -> Iterator[Hypothesis]:
    def list_source_buffer_states(scale: int, offset: int, draw: DrawState) -> list[BufferState]:
        index = scale * draw.buffer_index + offset
        return list(draw.snapshot.buffers[index : index + 1]) if index >= 0 else []

    origins = {(0, 0): "draw buffer 0", (1, -1): "draw buffer i - 1", (1, 1): "draw buffer i + 1"}
    for (scale, offset), origin in (origins | {(1, -4): "draw buffer i - 4", (0, 1): "draw buffer 1"}).items():
        yield from _list_state_leak_hypotheses(
            f"buffer{scale, offset}", origin, partial(list_source_buffer_states, scale, offset)
        )


def _list_stale_state_hypotheses() -> Iterator[Hypothesis]:
    def list_earlier_buffers(draw: DrawState) -> list[BufferState]:
        return [snapshot.buffers[draw.buffer_index] for snapshot in draw.earlier_snapshots]

    def restore_constant(channels: tuple[int, ...], draw: DrawState) -> BlendOperation:
        earlier_constants = (*(snapshot.constant for snapshot in draw.earlier_snapshots), WARM_UP_CONSTANT)
        constants = [constant for constant in earlier_constants if constant != draw.blend.constant]
        is_stale = np.isin(range(4), channels)
        return (
            _change_constant(lambda color: np.where(is_stale, constants[0], color), draw) if constants else draw.blend
        )

    parts: dict[tuple[int, ...], str] = {
        (channel,): f"the constant's {name}" for channel, name in enumerate(CHANNEL_NAMES)
    }
    for channels, name in (parts | {(0, 1, 2, 3): "the constant"}).items():
        text = f"the draw takes {name} from stale state"
        yield Hypothesis(f"stale.constant{channels}", text, change_blend=partial(restore_constant, channels))
    yield from _list_state_leak_hypotheses("stale", "stale state", list_earlier_buffers)


def _list_clamp_hypotheses() -> Iterator[Hypothesis]:
    def clamp_result(color_format: Format, texel_values: FloatArray) -> FloatArray:
        return np.clip(texel_values, 0, color_format.max_value if color_format.is_normalized else 1)

    def clamp_inputs(draw: DrawState) -> BlendOperation:
        clamp_color = partial(np.clip, min=0, max=1)
        return _change_source(clamp_color, replace(draw, blend=_change_constant(clamp_color, draw)))

    yield Hypothesis("clamp.result", "the result is clamped to [0, 1]", change_result=clamp_result)
    text = "the source, the constant and the result are clamped to [0, 1]"
    yield Hypothesis("clamp.all", text, change_blend=clamp_inputs, change_result=clamp_result)


def list_hypotheses(draw: DrawState, *, is_precision_error: bool) -> Iterator[Hypothesis]:
    """Yield the hypotheses for a draw of one row. Of two that fit equally well, the earlier is the better description.

    With `is_precision_error`, yield only precision hypotheses: a small error fits many state changes by chance.
    """
    state = BlendState.from_row(draw.blend.states[0])
    if draw.blend.logic_op is not None:
        yield Hypothesis("logic_op.8_bits", "the logic op uses only 8 bits", change_blend=_apply_logic_op_in_8_bits)
    if is_precision_error:
        for columns, scope in _FACTOR_SCOPES.items():
            text = f"ONE in {scope} acts as 254/255"
            yield Hypothesis(
                f"inexact_one{columns}", text, change_blend=partial(_make_one_inexact, columns), blames_factors=True
            )
        yield from _list_input_changes(state, _list_precision_changes())
        return
    yield from _list_missing_alpha_hypotheses()
    yield from _list_render_state_changes()
    yield from _list_parameter_permutations()
    if len(draw.framebuffer.attachments) > 1:
        yield from _list_buffer_index_hypotheses()
    yield from _list_substitutions(state)
    yield _define_opaque_destination()
    yield from _list_ignored_parameters()
    yield from _list_stale_state_hypotheses()
    if not draw.blend.color_format.is_integer:
        yield from _list_input_changes(state, _list_color_changes())
        yield from _list_clamp_hypotheses()
