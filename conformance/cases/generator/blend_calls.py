"""Sets the state of the draw buffers with a random mix of non-indexed and indexed calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.recipe import Settings, get_value
from blendcheck.conformance.cases.generator.stable_random import StableRandom
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL
from blendcheck.references.script import StateCall
from blendcheck.references.state import ADVANCED_EQUATIONS, BlendState
from blendcheck.references.trace import BufferState

_INDEXED_ONLY_PROBABILITY = 0.3  # The probability that a change uses no non-indexed call.
_SHORT_FORM_PROBABILITY = 0.5  # The probability of glBlendFunc and glBlendEquation, where they can express the value.


def _build_enable_call(is_enabled: bool, rng: StableRandom) -> StateCall:
    return StateCall("Enable" if is_enabled else "Disable", (GL.BLEND,))


def _build_equation_call(equations: tuple[int, int], rng: StableRandom) -> StateCall:
    is_short = equations[0] == equations[1] and rng.generate_bool(_SHORT_FORM_PROBABILITY)
    if is_short or equations[0] in ADVANCED_EQUATIONS:
        return StateCall("BlendEquation", equations[:1])
    return StateCall("BlendEquationSeparate", equations)


def _build_factor_call(factors: tuple[int, ...], rng: StableRandom) -> StateCall:
    if factors[:2] == factors[2:] and rng.generate_bool(_SHORT_FORM_PROBABILITY):
        return StateCall("BlendFunc", factors[:2])
    return StateCall("BlendFuncSeparate", factors)


class CallGroup(NamedTuple):
    """The part of a `BufferState` that one GL call sets."""

    call_name: str
    get_value: Callable[[BufferState], Any]
    build_call: Callable[[Any, StableRandom], StateCall]


CALL_GROUPS = (
    CallGroup("Enable", lambda buffer: buffer.enabled, _build_enable_call),
    CallGroup("BlendEquation", lambda buffer: buffer.state.equations, _build_equation_call),
    CallGroup("BlendFunc", lambda buffer: buffer.state.factors, _build_factor_call),
    CallGroup("ColorMask", lambda buffer: buffer.mask, lambda mask, rng: StateCall("ColorMask", mask)),
)


def _resolve_blend_state(settings: Settings, buffer_index: int, capabilities: Capabilities) -> BlendState:
    """Return the state that `settings` has for `buffer_index`. An unsupported parameter keeps its default."""
    values = [get_value(settings, parameter, buffer_index) for parameter in state_table.PARAMETERS]
    state = BlendState._make(values)
    if capabilities.get_unsupported_reason(state):
        state = BlendState()
        for column, value in enumerate(values):
            if not capabilities.get_unsupported_reason(candidate := state.replace_parameter(column, value)):
                state = candidate
    return state._replace(equation_alpha=state.equation_rgb) if state.is_advanced else state


def resolve_buffer_states(settings: Settings, buffer_count: int, capabilities: Capabilities) -> list[BufferState]:
    """Return the state of each draw buffer. Without an indexed call, all buffers get the value of buffer 0."""
    has_indexed_enable = bool(capabilities.list_indexed_suffixes("Enable"))
    has_indexed_factors = bool(capabilities.list_indexed_suffixes("BlendFunc"))
    return [
        BufferState(
            get_value(settings, state_table.BLEND, index if has_indexed_enable else 0),
            _resolve_blend_state(settings, index if has_indexed_factors else 0, capabilities),
            get_value(settings, state_table.COLOR_MASK, index if has_indexed_enable else 0),
        )
        for index in range(buffer_count)
    ]


def build_group_calls(
    group: CallGroup, old_values: list[Any], new_values: list[Any], capabilities: Capabilities, rng: StableRandom
) -> list[StateCall]:
    """Return calls that change the value of `group` in each draw buffer from `old_values` to `new_values`."""
    suffixes = capabilities.list_indexed_suffixes(group.call_name)
    calls = []
    if not suffixes or not rng.generate_bool(_INDEXED_ONLY_PROBABILITY):
        shared_value = rng.choose_item(new_values)
        calls.append(group.build_call(shared_value, rng))
        old_values = [shared_value] * len(new_values)
    for index in rng.shuffle_items(range(len(new_values))):
        if old_values[index] != new_values[index]:
            call = group.build_call(new_values[index], rng)
            calls.append(StateCall(call.name, call.arguments, index, rng.choose_item(suffixes)))
    return calls


def list_buffer_state_calls(
    old_buffers: list[BufferState], new_buffers: list[BufferState], capabilities: Capabilities, rng: StableRandom
) -> list[list[StateCall]]:
    """Return the calls of each group that differs between `old_buffers` and `new_buffers`."""
    group_calls = []
    for group in CALL_GROUPS if old_buffers != new_buffers else ():
        old_values = list(map(group.get_value, old_buffers))
        new_values = list(map(group.get_value, new_buffers))
        if old_values != new_values:
            group_calls.append(build_group_calls(group, old_values, new_values, capabilities, rng))
    return group_calls
