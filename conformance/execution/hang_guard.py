"""Predicts which cases will time out, so that a driver that hangs often does not cost thousands of timeouts."""

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.batches import Batch, RowIndices, SweepBatch
from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.variable import Variable
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Draw, Script
from blendcheck.references.state import BlendState, get_token

# After this many timeouts, skip every case that has all the attributes common to the cases that timed out.
_MIN_HANGS_FOR_PREDICTION = 6
# After this many timeouts, assume that they have no common attributes, and skip all remaining cases.
_MAX_HANGS = 24
_SCRIPT_ATTRIBUTE = "the case is a script"
# Sweeps have these variables too. Any other variable is an attribute only if it does not have its default value.
# BLEND is never an attribute, because nearly every case enables it.
_SWEEP_VARIABLES = (state_table.FORMAT, *state_table.PARAMETERS)


def _describe_value(variable: Variable, token: str) -> str:
    return f"{variable.text} is {variable.format_token(token)}"


def _describe_draws(script: Script, capabilities: Capabilities) -> set[str]:
    """Describe the value of each variable of the state table, at each draw buffer of each draw."""
    snapshots = interpret_script(script, capabilities, records_snapshots=True).snapshots
    draws = [
        ResolvedDraw(script, snapshots, step_index, buffer_index)
        for step_index, step in enumerate(script.steps)
        if isinstance(step, Draw)
        for buffer_index in range(len(snapshots[step_index].draw_buffers))
    ]
    return {
        _describe_value(variable, token)
        for variable in state_table.VARIABLES.values()
        for token in {variable.read_token(draw) for draw in draws}
        if variable in _SWEEP_VARIABLES or (token != variable.default_token and variable is not state_table.BLEND)
    }


class HangGuard:
    def __init__(self, capabilities: Capabilities, seed: int) -> None:
        self._capabilities = capabilities
        self._seed = seed
        self._hang_count = 0
        self._common_attributes: set[str] = set()

    def _describe_attributes(self, batch: Batch, row: int) -> set[str]:
        """Return a description of each value that the case at `row` gives to a variable of the state table."""
        if isinstance(batch, SweepBatch):
            tokens = (batch.format, *map(get_token, BlendState.from_row(batch.states[row])))
            return set(map(_describe_value, _SWEEP_VARIABLES, tokens))
        try:
            script = batch.build_script(row, self._capabilities, self._seed)
        except UnsupportedError:
            return set()
        return {_SCRIPT_ATTRIBUTE, *_describe_draws(script, self._capabilities)}

    @property
    def is_limit_reached(self) -> bool:
        return self._hang_count >= _MAX_HANGS

    def add_hang(self, batch: Batch, row: int) -> None:
        attributes = self._describe_attributes(batch, row)
        self._common_attributes = self._common_attributes & attributes if self._hang_count else attributes
        self._hang_count += 1

    def select_likely_hang_rows(self, batch: Batch, rows: RowIndices) -> RowIndices:
        """Return the subset of `rows` that must not run because they are likely to time out."""
        if self.is_limit_reached:
            return rows
        if self._hang_count < _MIN_HANGS_FOR_PREDICTION or not self._common_attributes - {_SCRIPT_ATTRIBUTE}:
            return rows[:0]
        return np.array(
            [row for row in rows.tolist() if self._common_attributes <= self._describe_attributes(batch, row)], np.intp
        )

    @property
    def skip_note(self) -> str:
        if self.is_limit_reached:
            return f"not run, because the driver has timed out {_MAX_HANGS} times"
        conditions = " and ".join(sorted(self._common_attributes - {_SCRIPT_ATTRIBUTE}))
        return f"not run, because the driver repeatedly times out when {conditions}"
