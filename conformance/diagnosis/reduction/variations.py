"""Builds the variations of a reduced case. Each `VariationGroup` tries the other values of one attribute."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.variable import Variable
from blendcheck.conformance.cases.states import COMMON_STATES, build_factor_cover
from blendcheck.conformance.diagnosis.conditions.inference import list_changed_variables
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile
from blendcheck.conformance.diagnosis.reduction import edits
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.conformance.diagnosis.reduction.variable_edits import set_variable
from blendcheck.references.blending import ALL_CHANNELS
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import Draw, StateCall
from blendcheck.references.state import (
    ADVANCED_EQUATIONS,
    BASIC_EQUATIONS,
    BASIC_FACTORS,
    EQUATION_COLUMNS,
    FACTOR_COLUMNS,
    BlendState,
    Factor,
    Operand,
)

# The first values of a group differ as much as possible, since the rest are tried only if one of these passes.
_FIRST_FACTORS = (Factor.ONE, Factor.ZERO, Factor.ONE_MINUS_DST_COLOR, Factor.CONSTANT_COLOR, Factor.SRC_ALPHA)
_FIRST_FORMATS = ("rgba8", "rgba16f", "rgb565", "r16")
_PROBE_COUNT = 3
_COMMON_STATES = [
    BlendState(),
    BlendState(src_rgb=Factor.ZERO, dst_rgb=Factor.ONE, src_alpha=Factor.ZERO, dst_alpha=Factor.ONE),
    COMMON_STATES["over"],
    COMMON_STATES["over"]._replace(src_alpha=Factor.ONE),
]


class VariationGroup(NamedTuple):
    probes: list[Experiment]
    build_rest: Callable[[], list[Experiment]]


def _build_group(
    edit: Callable[[Any], Experiment], values: Sequence[Any], probe_count: int = _PROBE_COUNT
) -> VariationGroup:
    return VariationGroup(list(map(edit, values[:probe_count])), lambda: list(map(edit, values[probe_count:])))


def _list_permuted_states(state: BlendState) -> Iterator[BlendState]:
    """Yield states with the same values in other parameters, and with equal parameters changed together."""
    yield BlendState.from_row([*state[3:], *state[:3]])
    for origin, destination in itertools.permutations(FACTOR_COLUMNS, 2):
        if Factor(state[origin]).operand is not Operand.ZERO:
            yield state.replace_parameter(origin, BlendState()[origin]).replace_parameter(destination, state[origin])
    for column in range(3):
        for value in (
            (BASIC_EQUATIONS[:3] if column == 0 else _FIRST_FACTORS[:4]) if state[column] == state[column + 3] else ()
        ):
            yield state.replace_parameter(column, value).replace_parameter(column + 3, value)


def _vary_blend_state(drawn_tile: DrawnTile, step_index: int, capabilities: Capabilities) -> Iterator[VariationGroup]:
    state = edits.get_blend_state(drawn_tile, step_index)

    def build_state_group(states: Iterator[BlendState], probe_count: int = _PROBE_COUNT) -> VariationGroup:
        legal_states = [
            other
            for other in dict.fromkeys(states)
            if other != state and not capabilities.get_unsupported_reason(other)
        ]
        return _build_group(
            partial(edits.set_blend_state, drawn_tile, step_index=step_index), legal_states, probe_count
        )

    if state.is_advanced:
        yield build_state_group(state._replace(equation_rgb=item, equation_alpha=item) for item in ADVANCED_EQUATIONS)
        return
    has_second_source = isinstance(drawn_tile.focus.step, Draw) and drawn_tile.focus.step.second_source is not None
    factors = (*_FIRST_FACTORS, *(Factor if has_second_source else BASIC_FACTORS))
    for column in range(len(state)):
        values = BASIC_EQUATIONS if column in EQUATION_COLUMNS else factors
        yield build_state_group(state.replace_parameter(column, value) for value in values)
    if step_index == drawn_tile.focus.step_index:
        yield build_state_group(_list_permuted_states(state), probe_count=99)


def _vary_history(drawn_tile: DrawnTile, previous_index: int, capabilities: Capabilities) -> Iterator[VariationGroup]:
    """Vary the previous state. Also change one parameter between it and the focus, with one more call."""
    focus = drawn_tile.focus
    state = edits.get_blend_state(drawn_tile, focus.step_index)
    if edits.get_blend_state(drawn_tile, previous_index) != state:
        yield from _vary_blend_state(drawn_tile, previous_index, capabilities)
    if focus.previous_buffer.mask != focus.blend.mask:
        yield _vary_mask(drawn_tile, previous_index)

    def insert_call(call: StateCall) -> Experiment:
        steps = focus.script.steps
        return edits.replace_steps(drawn_tile, [*steps[: focus.step_index], call, *steps[focus.step_index :]])

    if not state.is_advanced and len(focus.framebuffer.attachments) == 1:
        other_states = [state.replace_parameter(5, factor) for factor in _FIRST_FACTORS[:3]]
        other_states += [state.replace_parameter(3, equation) for equation in BASIC_EQUATIONS[:3]]
        calls = dict.fromkeys(call for other in other_states for call in build_state_calls(other))
        yield _build_group(
            insert_call, [call for call in calls if call not in build_state_calls(state)], probe_count=99
        )


def _vary_mask(drawn_tile: DrawnTile, step_index: int) -> VariationGroup:
    masks = list(state_table.COLOR_MASK.values.values())
    return _build_group(
        lambda mask: edits.set_calls(drawn_tile, [StateCall("ColorMask", mask)], step_index), masks, len(masks)
    )


def _vary_variable(drawn_tile: DrawnTile, variable: Variable) -> VariationGroup:
    """Try the other values of `variable`, except the default of a render state variable, which reduction has tried."""
    excluded_tokens = {
        variable.read_token(drawn_tile.focus),
        "window",
    }  # The default framebuffer needs another context.
    if variable is not state_table.LOGIC_OP:
        excluded_tokens.add(variable.default_token)
    values = [value for token, value in variable.values.items() if token not in excluded_tokens]
    return _build_group(partial(set_variable, drawn_tile, variable), values)


def _vary_render_state(drawn_tile: DrawnTile) -> Iterator[VariationGroup]:
    focus = drawn_tile.focus
    variables = list_changed_variables(focus)
    if state_table.COLOR_LOGIC_OP in variables:
        variables.append(state_table.LOGIC_OP)
    yield from (_vary_variable(drawn_tile, variable) for variable in variables)
    if focus.blend.mask != ALL_CHANNELS:
        yield _vary_mask(drawn_tile, focus.step_index)
    # That blending is enabled goes without saying, unless the state makes it ineffective.
    if isinstance(focus.step, Draw) and (not focus.blend.enabled or focus.blend.color_format.is_integer):
        call = StateCall("Disable" if focus.buffer.enabled else "Enable", (GL.BLEND,))
        yield VariationGroup([edits.set_calls(drawn_tile, [call], focus.step_index)], list)


def _vary_format(drawn_tile: DrawnTile, capabilities: Capabilities) -> VariationGroup:
    """Try the formats whose inputs have the same type, except those of the compatibility profile."""
    old_format = drawn_tile.color_format
    names = [
        name
        for name, entry in FORMATS.items()
        if entry.is_integer == old_format.is_integer and not entry.legacy_base_format
    ]
    first_names = _FIRST_FORMATS[:1] if old_format.is_integer else _FIRST_FORMATS
    resolve_format = partial(edits.resolve_format, drawn_tile.focus.framebuffer, drawn_tile.location.attachment_index)
    formats = [
        color_format
        for name in dict.fromkeys((*first_names, *names))
        if (color_format := resolve_format(name, capabilities)) and name != old_format.name
        if not capabilities.is_blending_unsupported(color_format)
    ]
    return _build_group(partial(edits.set_format, drawn_tile), formats)


def _vary_inputs(drawn_tile: DrawnTile) -> Iterator[VariationGroup]:
    focus = drawn_tile.focus
    tiles = list(edits.list_input_tiles(drawn_tile).values())
    experiments = [edits.replace_destination(drawn_tile, tiles[0].destination)]
    if draw := edits.get_editable_draw(drawn_tile):
        for inputs in tiles:
            other_draw = edits.replace_source(draw, focus.buffer_index, inputs.source)
            experiments.append(edits.replace_focus_draw(drawn_tile, other_draw))
            if draw.second_source is not None:
                experiments.append(
                    edits.replace_focus_draw(drawn_tile, replace(draw, second_source=inputs.second_source))
                )
    yield VariationGroup(experiments, list)
    constants = edits.list_constants(drawn_tile)
    if focus.blend.constant != constants[0]:
        calls = [StateCall("BlendColor", constant) for constant in constants]
        yield _build_group(lambda call: edits.set_calls(drawn_tile, [call], focus.step_index), calls)


def list_variation_groups(drawn_tile: DrawnTile, capabilities: Capabilities) -> Iterator[VariationGroup]:
    focus = drawn_tile.focus
    if focus.buffer.enabled or focus.buffer.state != BlendState() or not drawn_tile.writes:
        yield from _vary_blend_state(drawn_tile, focus.step_index, capabilities)
    if focus.previous_index is not None:
        yield from _vary_history(drawn_tile, focus.previous_index, capabilities)
    if not focus.script.framebuffers:
        return
    yield from _vary_render_state(drawn_tile)
    if drawn_tile.writes:
        yield from _vary_inputs(drawn_tile)
    yield _vary_format(drawn_tile, capabilities)


def list_out_of_range_input_experiments(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Yield the script with only its source, only its destination and only its constant outside [0, 1]."""
    tiles = edits.list_input_tiles(drawn_tile)
    draw = edits.get_editable_draw(drawn_tile)
    if draw is None or "negative" not in tiles:
        return
    plain = tiles[""]
    constants = edits.list_constants(drawn_tile)
    for source, destination, constant in (
        (tiles["out_of_range"].source, plain.destination, constants[0]),
        (plain.source, tiles["negative"].destination, constants[0]),
        (plain.source, plain.destination, constants[-1]),
    ):
        steps = list(
            edits.set_calls(drawn_tile, [StateCall("BlendColor", constant)], drawn_tile.focus.step_index).script.steps
        )
        steps[steps.index(draw)] = edits.replace_source(draw, drawn_tile.focus.buffer_index, source)
        script, location = edits.replace_destination(drawn_tile, destination)
        yield Experiment(replace(script, steps=tuple(steps)), location)


def list_factor_cover_experiments(drawn_tile: DrawnTile, capabilities: Capabilities) -> Iterator[Experiment]:
    """Yield the script under states that have every factor in every parameter, and under common states."""
    state = edits.get_blend_state(drawn_tile, drawn_tile.focus.step_index)
    if state.is_advanced or not drawn_tile.focus.blend.enabled:
        return
    for other in (*build_factor_cover(), *_COMMON_STATES):
        distant = other._replace(equation_rgb=state.equation_rgb, equation_alpha=state.equation_alpha)
        if not capabilities.get_unsupported_reason(distant):
            yield edits.set_blend_state(drawn_tile, distant, drawn_tile.focus.step_index)
