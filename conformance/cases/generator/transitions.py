"""Determines from the steps of a script what happened between a draw and the previous one."""

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.operations import HISTORY_LENGTH, NEW_FRAMEBUFFER
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.variable import Variable
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    Blit,
    Clear,
    Draw,
    GetError,
    InterleavedOperation,
    Invalidate,
    Query,
    StateCall,
    Step,
    Upload,
)
from blendcheck.references.state import EQUATION_COLUMNS, FACTOR_COLUMNS
from blendcheck.references.trace import StateSnapshot

Tokens = dict[Variable, str]  # The token of each variable at one draw buffer of one draw.
_OPERATIONS_BY_STEP_TYPE: dict[type, str] = {
    Blit: "blit_in",
    Upload: "upload",
    Invalidate: "invalidate",
    Query: "query",
}
# These describe the vertices and colors of a draw, which are not state that a driver could keep.
_DATA_VARIABLES = (state_table.DEPTH, state_table.OVERLAP, state_table.OVERDRAW, state_table.INPUTS)
# One call sets each of these groups, so a change of several members is still a single change.
_CALL_GROUPS = {
    "equations": {state_table.PARAMETERS[column] for column in EQUATION_COLUMNS},
    "factors": {state_table.PARAMETERS[column] for column in FACTOR_COLUMNS},
}


def _classify_clear(clear: Clear, snapshot: StateSnapshot) -> str:
    if clear.buffer is not None:
        return "clear_buffer"
    if not all(snapshot.buffers[0].mask):
        return "masked_clear"
    if GL.SCISSOR_TEST in snapshot.enabled_capabilities:
        return "scissored_clear"
    return "clear" if any(clear.color) else "clear_to_zero"


def _classify_step(step: Step, snapshot: StateSnapshot, next_step: Step) -> str | None:
    match step:
        case Clear():
            return _classify_clear(step, snapshot)
        case InterleavedOperation.UPLOAD_OTHER_TEXTURE:
            return "upload"
        case InterleavedOperation():
            return step.name.lower()
        case Draw():
            return "discarded_draw"
        case StateCall(name="BlendBarrier"):
            return "barrier"
        case StateCall() if isinstance(next_step, GetError):
            return "invalid_call"
    return _OPERATIONS_BY_STEP_TYPE.get(type(step))


def list_operations(draw: ResolvedDraw, previous_index: int) -> set[str]:
    """Return the tokens of the operations between the draw at step `previous_index` and `draw`."""
    steps, snapshots = draw.script.steps, draw.snapshots
    indices = range(previous_index + 1, draw.step_index)
    operations = {_classify_step(steps[index], snapshots[index], steps[index + 1]) for index in indices}
    earlier_draw_indices = [index for index in range(draw.step_index) if isinstance(steps[index], Draw)]
    if len({snapshots[index].constant for index in earlier_draw_indices[-HISTORY_LENGTH:]}) == HISTORY_LENGTH:
        operations.add("blend_color_history")
    has_calls = any(isinstance(steps[index], StateCall) for index in indices)
    if has_calls and not any(operations) and snapshots[previous_index] == draw.snapshot:
        is_constant = all(snapshots[index] == draw.snapshot for index in indices)
        operations.add("redundant_calls" if is_constant else "restored_state")
    return set(filter(None, operations))


def list_changed_variables(previous_tokens: Tokens, tokens: Tokens) -> set[Variable]:
    changed = {variable for variable, token in tokens.items() if previous_tokens[variable] != token}
    return changed.difference(_DATA_VARIABLES)


def classify_change(own_changes: set[Variable], all_changes: set[Variable], used_variables: set[Variable]) -> str:
    """Name the change between two draws, as seen from one draw buffer.

    `own_changes` has the variables that changed for that buffer, and `all_changes` those that changed for any buffer.
    `used_variables` has those that affect the buffer in either draw.
    """
    if not own_changes:
        return "other_buffer"
    if own_changes.isdisjoint(used_variables):
        return "unused_state"
    if len(all_changes) == 1:
        return next(iter(all_changes)).key
    return next((name for name, group in _CALL_GROUPS.items() if all_changes <= group), "several")


def get_framebuffer_change(draw: ResolvedDraw, previous_index: int) -> set[str]:
    """Return `NEW_FRAMEBUFFER` if the draw at step `previous_index` used another framebuffer than `draw`."""
    is_changed = draw.snapshots[previous_index].framebuffer_index != draw.snapshot.framebuffer_index
    return {NEW_FRAMEBUFFER} if is_changed else set()
