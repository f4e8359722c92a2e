"""Rebuilds one draw of a script from its resolved state, without the steps that led to that state."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.variable import ContextVariable, Scope, Variable
from blendcheck.conformance.diagnosis.conditions.attributes import RENDER_STATE_VARIABLES
from blendcheck.conformance.diagnosis.conditions.inference import list_changed_variables
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, DrawState
from blendcheck.conformance.diagnosis.reduction.buffer_reductions import select_buffers
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.conformance.diagnosis.reduction.variable_edits import reset_variable
from blendcheck.references.blending import ALL_CHANNELS
from blendcheck.references.gl import GL
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import Draw, DrawBuffers, GetError, Scissor, Script, StateCall, Step
from blendcheck.references.state import BlendState

_MAX_SUSPECTS = 10


def can_isolate(drawn_tile: DrawnTile) -> bool:
    focus = drawn_tile.focus
    is_attached = focus.attachment is not None and focus.attachment_index == drawn_tile.location.attachment_index
    return isinstance(focus.step, Draw) and is_attached and not focus.script.needs_new_context


def _list_blend_calls(draw: DrawState) -> Iterator[StateCall]:
    """Yield the non-indexed calls that give the state of `draw` to every draw buffer."""
    is_enabled, state, mask = draw.buffer
    if is_enabled:
        yield StateCall("Enable", (GL.BLEND,))
    yield state_table.BLEND_COLOR.build_call(draw.snapshot.constant)
    yield from (call for call in build_state_calls(state) if call not in build_state_calls(BlendState()))
    if mask != ALL_CHANNELS:
        yield StateCall("ColorMask", mask)


def _list_setup_steps(draw: DrawState, variables: list[Variable]) -> Iterator[Step]:
    earlier_steps = draw.script.steps[: draw.step_index]
    yield from _list_blend_calls(draw)
    if state_table.COLOR_LOGIC_OP in variables:
        variables = [*variables, state_table.LOGIC_OP]
    yield from (item.build_call(item.read_value(draw)) for item in variables if isinstance(item, ContextVariable))
    if state_table.SCISSOR_TEST in variables:
        yield from [replace(step, tile_index=0) for step in earlier_steps if isinstance(step, Scissor)][-1:]
    if state_table.DRAW_BUFFERS.read_token(draw) != state_table.DRAW_BUFFERS.default_token:
        yield DrawBuffers(draw.snapshot.draw_buffers)
    if draw.buffer.state.is_advanced:
        yield from [step for step in earlier_steps if isinstance(step, StateCall) and step.name == "BlendBarrier"][-1:]


def isolate_draw(drawn_tile: DrawnTile, kept_variables: Collection[Variable], *, keeps_buffers: bool) -> Experiment:
    """Return a script with only the focus draw, in which the render state other than `kept_variables` is reset.

    Unless `keeps_buffers` is true, its framebuffer has only the focus attachment.
    """
    focus = drawn_tile.focus
    assert isinstance(focus.step, Draw)
    changed_variables = list_changed_variables(focus)
    setup_steps = _list_setup_steps(focus, [variable for variable in changed_variables if variable in kept_variables])
    steps = (*setup_steps, replace(focus.step, tile_index=0), GetError())
    script = Script((focus.framebuffer,), steps, focus.script.is_large)
    location = drawn_tile.location._replace(framebuffer_index=0, tile_index=0)
    if not keeps_buffers:
        script, location = select_buffers(
            Experiment(script, location), [location.attachment_index], [focus.buffer_index]
        )
    # The default geometry depends on the framebuffer, so it is reset even if `focus` has not changed it.
    for variable in RENDER_STATE_VARIABLES:
        is_changed = variable in changed_variables or variable in (state_table.STORAGE, state_table.GEOMETRY)
        if is_changed and variable not in kept_variables and variable.scope is not Scope.CONTEXT:
            script = reset_variable(script, variable)
    return Experiment(script, location)


def list_isolated_draws(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Yield each draw that may have caused the failure at `drawn_tile` alone, with ever more of its state."""
    suspects = list(filter(can_isolate, drawn_tile.list_suspects()[:_MAX_SUSPECTS]))
    for suspect in suspects:
        variables = list_changed_variables(suspect.focus)
        context_variables = [variable for variable in variables if variable.scope is Scope.CONTEXT]
        buffer_choices = (False, True) if len(suspect.focus.framebuffer.attachments) > 1 else (False,)
        for kept_variables in dict.fromkeys(map(tuple, ([], context_variables, variables))):
            yield from (isolate_draw(suspect, kept_variables, keeps_buffers=choice) for choice in buffer_choices)
