"""Measures which state values the draws of a script really test, and which pairs of them.

A *value* is a class of values of one variable, such as `format=snorm`, or a relation, such as `after=flush`. A draw
buffer of a draw tests a value only if its result is defined and is read back, and if the variable has an effect there.
Otherwise a variable that is not at its default tests the value `ignored`.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blendcheck.conformance.cases.generator import state_table as table
from blendcheck.conformance.cases.generator import transitions
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.transitions import Tokens
from blendcheck.conformance.cases.generator.variable import Variable
from blendcheck.conformance.cases.states import COMMON_PAIRS, COMMON_STATES, make_symmetric_state
from blendcheck.references.blending import BlendOperation
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import ComponentType, Format
from blendcheck.references.fragments import is_depth_tested, is_stencil_tested
from blendcheck.references.gl import GL
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Draw, Script
from blendcheck.references.state import FACTOR_COLUMNS, WEIGHTED_EQUATIONS, BlendState, Equation, Factor, Operand
from blendcheck.references.trace import TileLocation, Trace

Pair = tuple[str, str]
_MULTISAMPLE_OPERATIONS = (
    table.ALPHA_TO_COVERAGE,
    table.ALPHA_TO_ONE,
    table.SAMPLE_COVERAGE,
    table.SAMPLE_MASK,
    table.SAMPLE_SHADING,
)
_PARAMETERS_BY_CAPABILITY = {
    table.SAMPLE_COVERAGE: table.SAMPLE_COVERAGE_VALUE,
    table.SAMPLE_MASK: table.SAMPLE_MASK_VALUE,
    table.SAMPLE_SHADING: table.MIN_SAMPLE_SHADING,
    table.COLOR_LOGIC_OP: table.LOGIC_OP,
}
# The states for which drivers have shortcuts. Under MIN and MAX, the initial factors look like an opaque draw.
_SPECIAL_STATES = {
    **{state: name for name, state in COMMON_STATES.items() if name not in ("under", "saturate")},
    BlendState(
        Equation.FUNC_ADD, *COMMON_PAIRS["over"], Equation.FUNC_ADD, *COMMON_PAIRS["premultiplied_over"]
    ): "separate_over",
    make_symmetric_state(*COMMON_PAIRS["replace"], Equation.MIN): "min_with_initial_factors",
    make_symmetric_state(*COMMON_PAIRS["keep"], Equation.MAX): "max_with_keep_factors",
}
SPECIAL_STATES = tuple(_SPECIAL_STATES)
# These values make some factors equal to others, so beside one of them a factor is paired only with that value.
_FACTOR_MASKING_VALUES = {
    "shader=alpha_0",
    "shader=alpha_1",
    "sample_alpha_to_one=on",
    "size=one_pixel",
    "after=clear_to_zero",
}
_FACTOR_PREFIXES = ("src_rgb=", "dst_rgb=", "src_alpha=", "dst_alpha=")
# These values are not paired with each kind of change, which would cost a compiled state or a case for each pair.
# Nor are the factors, for which the `uses` values stand.
_UNCHANGED_PREFIXES = ("logic_op=", "special_state=", "shader=", "storage=", "size=")
# Besides its class, the exact value of these variables is paired with the format and with the operands of the factors.
_EXACT_VARIABLES = (table.LOGIC_OP, table.SAMPLES)
EXACT_SUFFIX = ".exact"
_EXACT_PARTNER_PREFIXES = ("format=", "uses=")


class DrawCoverage(NamedTuple):
    """The values that one draw buffer of one draw tests."""

    draw: ResolvedDraw
    values: list[str]
    # If the draw must not modify the buffer, the value that says why. The other values are then paired only with it.
    no_write_cause: str | None

    def list_pair_groups(self) -> list[tuple[list[str], list[str]]]:
        """Return lists of values, such that each value of one list is paired with each value of its partner."""
        factors = [value for value in self.values if value.startswith(_FACTOR_PREFIXES)]
        exact_values = [value for value in self.values if EXACT_SUFFIX in value]
        values = [value for value in self.values if value not in factors and value not in exact_values]
        if self.no_write_cause:
            return [([self.no_write_cause], values)]
        changes = [value for value in values if value.startswith("changed=")]
        values = [value for value in values if value not in changes]
        masking_values = [value for value in values if value in _FACTOR_MASKING_VALUES]
        return [
            (values, values),
            (changes, [value for value in values if not value.startswith(_UNCHANGED_PREFIXES)]),
            (exact_values, [value for value in values if value.startswith(_EXACT_PARTNER_PREFIXES)]),
            # The sweeps pair the factors with each other.
            (masking_values or values, factors if len(masking_values) < 2 else []),
        ]


def _list_ignored_blend_variables(draw: ResolvedDraw, color_format: Format) -> Iterator[Variable]:
    is_enabled, state, mask = draw.buffer
    is_blendable = not color_format.is_integer and GL.COLOR_LOGIC_OP not in draw.snapshot.enabled_capabilities
    if not is_blendable:
        yield table.BLEND
    written_channels = (color_format.channel_mask & mask).tolist()
    used_factors: list[Factor] = []
    for first_column, is_written in ((0, any(written_channels[:3])), (3, written_channels[3])):
        equation, *factors = table.PARAMETERS[first_column : first_column + 3]
        is_blended = is_blendable and is_enabled and is_written
        if not is_blended or (first_column and state.is_advanced):
            yield equation
        if is_blended and state[first_column] in WEIGHTED_EQUATIONS:
            used_factors += state.factors[2 * bool(first_column) :][:2]
        else:
            yield from factors
    used_operands = {factor.operand for factor in used_factors}
    if Operand.CONSTANT not in used_operands:
        yield table.BLEND_COLOR
    if Operand.SECOND_SOURCE not in used_operands:
        yield table.SECOND_OUTPUT
    if not (is_blendable and is_enabled and state.is_advanced):
        yield table.ADVANCED_LAYOUT


def _list_ignored_variables(draw: ResolvedDraw, tokens: Tokens) -> set[Variable]:
    """Return the variables whose value has no effect on the draw buffer of `draw`."""
    assert draw.attachment
    framebuffer = draw.framebuffer
    ignored = set(_list_ignored_blend_variables(draw, draw.attachment.format))
    if not draw.attachment.format.srgb:
        ignored.add(table.FRAMEBUFFER_SRGB)
    if not framebuffer.sample_count:
        ignored.add(table.MULTISAMPLE)
    if not framebuffer.sample_count or tokens[table.MULTISAMPLE] == "off":
        ignored.update(_MULTISAMPLE_OPERATIONS)
    for capability, parameter in _PARAMETERS_BY_CAPABILITY.items():
        if capability in ignored or tokens[capability] == "off":
            ignored.add(parameter)
    if not (framebuffer.depth_stencil and framebuffer.depth_stencil.has_depth):
        ignored.add(table.DEPTH_TEST)
    if not (framebuffer.depth_stencil and framebuffer.depth_stencil.has_stencil):
        ignored.add(table.STENCIL_TEST)
    if not is_depth_tested(draw.snapshot, framebuffer):
        ignored.update((table.DEPTH_FUNC, table.DEPTH_MASK, table.DEPTH))
    if not is_stencil_tested(draw.snapshot, framebuffer):
        ignored.update((table.STENCIL_FUNC, table.STENCIL_OP, table.STENCIL_MASK))
    return ignored


def _classify_neighbor_format(color_format: Format) -> str:
    if color_format.is_integer:
        return "integer"
    if not color_format.has_alpha:
        return "without_alpha"
    return "float" if color_format.component_type is ComponentType.FLOAT else "fixed"


def _list_relations(draw: ResolvedDraw, ignored: set[Variable]) -> Iterator[str]:
    """Yield the values that relate several variables, or the draw buffer to the other draw buffers."""
    is_enabled, state, mask = draw.buffer
    if is_enabled and table.BLEND not in ignored and state in _SPECIAL_STATES:
        yield f"special_state={_SPECIAL_STATES[state]}"
    for column in FACTOR_COLUMNS:
        factor = Factor(state[column])
        if table.PARAMETERS[column] not in ignored:
            yield f"uses={factor.operand.name.lower()}{'_alpha' * factor.is_alpha}"
    attachments = draw.framebuffer.attachments_by_index
    if len(attachments) == 1:
        return
    yield f"buffer_index={min(draw.buffer_index, 2)}"
    if draw.attachment_index != draw.buffer_index:
        # A driver that confuses the two indices uses the format of this attachment.
        yield f"attachment_at_buffer_index={_classify_neighbor_format(attachments[draw.buffer_index].format)}"
    for buffer_index, attachment_index in enumerate(draw.snapshot.draw_buffers):
        if attachment_index is None or buffer_index == draw.buffer_index:
            continue
        yield f"other_format={_classify_neighbor_format(attachments[attachment_index].format)}"
        other = draw.snapshot.buffers[buffer_index]
        is_different = {
            "nothing": other == draw.buffer,
            "enable": other.enabled != is_enabled,
            "equations": other.state.equations != state.equations,
            "factors": other.state.factors != state.factors,
            "mask": other.mask != mask,
        }
        yield from (f"other_buffer_differs_in={name}" for name in is_different if is_different[name])


def _list_error_sources(draw: ResolvedDraw) -> Iterator[str]:
    """Yield which of several draw buffers blend with a state that is legal only with one draw buffer."""
    draw_buffers = enumerate(draw.snapshot.draw_buffers)
    buffers = {index: draw.snapshot.buffers[index] for index, attachment in draw_buffers if attachment is not None}
    states = {index: buffer.state for index, buffer in buffers.items() if buffer.enabled}
    indices_by_kind = {
        "advanced": [index for index, state in states.items() if state.is_advanced],
        "dual_source": [index for index, state in states.items() if state.uses_operand(Operand.SECOND_SOURCE)],
    }
    for kind, indices in indices_by_kind.items():
        if indices and len(buffers) > 1:
            yield f"{kind}_buffers={'several' if indices[1:] else 'later' if indices[0] else 'first'}"


def _list_state_values(tokens: Tokens, ignored: set[Variable]) -> Iterator[str]:
    for variable, token in tokens.items():
        if variable not in ignored:
            yield f"{variable.key}={variable.classes_by_token.get(token, token)}"
            if variable in _EXACT_VARIABLES:
                yield f"{variable.key}{EXACT_SUFFIX}={token}"
        elif token != variable.default_token:
            yield f"{variable.key}=ignored"


def _find_no_write_cause(blend: BlendOperation) -> str | None:
    if not (blend.color_format.channel_mask & blend.mask).any():
        return "no_write=masked"
    if blend.coverage_mask is not None and not blend.coverage_mask.any():
        return "no_write=tests_fail"
    return None


def _find_checked_blend(draw: ResolvedDraw, trace: Trace) -> BlendOperation | None:
    """Return the last pass of `draw` if it is the last write to its tile, and if its result is defined somewhere."""
    assert isinstance(draw.step, Draw)
    assert draw.attachment_index is not None
    tile = trace.tiles.get(TileLocation(draw.snapshot.framebuffer_index, draw.attachment_index, draw.step.tile_index))
    if tile is None or not tile.writes or tile.writes[-1].step_index != draw.step_index:
        return None
    blend = tile.writes[-1].blend
    return blend if tile.is_defined or _find_no_write_cause(blend) or tile.has_defined_result() else None


class _ResolvedBuffer(NamedTuple):
    draw: ResolvedDraw
    tokens: Tokens
    ignored: set[Variable]


def _resolve_buffers(script: Script, trace: Trace, step_index: int) -> dict[int, _ResolvedBuffer]:
    buffers = {}
    tokens: Tokens = {}
    for buffer_index, attachment_index in enumerate(trace.snapshots[step_index].draw_buffers):
        if attachment_index is not None:
            draw = ResolvedDraw(script, trace.snapshots, step_index, buffer_index)
            variables: Iterable[Variable] = table.VARIABLES.values()
            if tokens:
                variables = [variable for variable in variables if variable.is_indexed or variable is table.INPUTS]
            tokens = tokens | {variable: variable.read_token(draw) for variable in variables}
            buffers[buffer_index] = _ResolvedBuffer(draw, tokens, _list_ignored_variables(draw, tokens))
    return buffers


def _list_transition_values(
    buffers: dict[int, _ResolvedBuffer], previous_buffers: dict[int, _ResolvedBuffer], previous_index: int, trace: Trace
) -> dict[int, list[str]]:
    """Return, by draw buffer, the change since the previous draw, or the operations if the state is unchanged."""
    if not buffers:
        return {}
    first_draw = next(iter(buffers.values())).draw
    operations = transitions.list_operations(first_draw, previous_index)
    if previous_index in trace.draw_errors:
        operations.add("rejected_draw")
    changes = {
        index: transitions.list_changed_variables(previous_buffers[index].tokens, buffers[index].tokens)
        for index in buffers.keys() & previous_buffers.keys()
    }
    all_changes = set().union(*changes.values())
    if not all_changes:
        operations |= transitions.get_framebuffer_change(first_draw, previous_index)
    values = {}
    for index, own_changes in changes.items():
        if all_changes and not operations:
            used_variables = all_changes - (buffers[index].ignored & previous_buffers[index].ignored)
            values[index] = [f"changed={transitions.classify_change(own_changes, all_changes, used_variables)}"]
        elif not all_changes or operations & {"rejected_draw", "blend_color_history"}:
            values[index] = [f"after={operation}" for operation in sorted(operations) or ["draw"]]
    return values


def iter_draw_coverage(script: Script, capabilities: Capabilities) -> Iterator[DrawCoverage]:
    trace = interpret_script(script, capabilities, records_snapshots=True)
    previous_buffers: dict[int, _ResolvedBuffer] = {}
    previous_index = None
    for step_index, step in enumerate(script.steps):
        if not isinstance(step, Draw) or GL.RASTERIZER_DISCARD in trace.snapshots[step_index].enabled_capabilities:
            continue
        buffers = _resolve_buffers(script, trace, step_index)
        transition_values: dict[int, list[str]] = {}
        if previous_index is not None:
            transition_values = _list_transition_values(buffers, previous_buffers, previous_index, trace)
        errors = trace.draw_errors.get(step_index, ())
        for buffer_index, (draw, tokens, ignored) in buffers.items():
            values = [*_list_state_values(tokens, ignored), *dict.fromkeys(_list_relations(draw, ignored))]
            values += transition_values.get(buffer_index, ())
            if len(errors) == 1:  # Each cause of an error must be tested alone.
                yield DrawCoverage(draw, [*values, *_list_error_sources(draw)], f"error={errors[0].name.lower()}")
            elif blend := _find_checked_blend(draw, trace):
                # A wrong GL error would hide the other results of the script.
                if not trace.draw_errors:
                    yield DrawCoverage(draw, values, _find_no_write_cause(blend))
                elif "after=rejected_draw" in values:
                    yield DrawCoverage(draw, values, "after=rejected_draw")
        previous_buffers, previous_index = buffers, step_index


def list_covered_pairs(script: Script, capabilities: Capabilities) -> set[Pair]:
    """Return the pairs of values that `script` tests, each in sorted order."""
    pairs: set[Pair] = set()
    for coverage in iter_draw_coverage(script, capabilities):
        for first_values, second_values in coverage.list_pair_groups():
            pairs.update(itertools.product(first_values, second_values))
    return {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
