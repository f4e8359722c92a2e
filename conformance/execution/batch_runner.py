"""Runs a batch on a back end and compares its readbacks with the reference. Each worker has one `BatchRunner`."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases import values
from blendcheck.conformance.cases.batches import Batch, RowIndices, ScriptBatch, SweepBatch
from blendcheck.conformance.cases.preconditions import Precondition, list_preconditions
from blendcheck.conformance.comparison.record_builder import RecordBuilder, ScriptResult
from blendcheck.conformance.comparison.script_mismatches import iter_pixel_mismatches
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Script, Sweep
from blendcheck.references.tolerances import SPEC_TOLERANCES, Tolerances
from blendcheck.reports.store.records import BatchRecord
from blendcheck.reports.store.status import Status
from blendcheck.runners.backend import Backend, CaseRequest, Readback

# Sweeps get a debug label per draw only in tasks of at most this many rows. Labels would slow the large batches of the
# `exhaustive` profile.
_MAX_LABELED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class BatchTask:
    batch_index: int
    batch: Batch
    rows: RowIndices  # The rows of `batch` to run. The other rows keep the status Missing.
    checks_each_state: bool = False  # If true, a sweep calls glGetError after every state to locate an error.


@dataclass(frozen=True, eq=False)
class ScriptTask:
    """A request to run `scripts` outside any batch. The reply is a list with one `Readback` per script."""

    scripts: Sequence[Script]
    is_isolated: bool = False  # If true, each script gets a new context and no warm-up draw, as in a reproducer.


class _BatchCase(NamedTuple):
    rows: RowIndices
    request: CaseRequest


class BatchRunner:
    def __init__(self, backend: Backend, seed: int = 0, tolerances: Tolerances = SPEC_TOLERANCES) -> None:
        self.backend = backend
        self.capabilities = backend.query_capabilities()
        self.seed = seed
        self.tolerances = tolerances

    def _split_sweeps(self, task: BatchTask, batch: SweepBatch) -> Iterator[_BatchCase]:
        for sweep_rows, full_sweep in batch.iter_sweeps(task.rows, self.capabilities, self.seed):
            capacity = self.backend.get_sweep_capacity(full_sweep)
            for start in range(0, len(sweep_rows), capacity):
                rows = sweep_rows[start : start + capacity]
                sweep = replace(full_sweep, states=full_sweep.states[start : start + capacity])
                labels = batch.select_rows(rows).list_names() if len(task.rows) <= _MAX_LABELED_ROWS else []
                request = CaseRequest(sweep, int(rows[0]), labels, checks_each_state=task.checks_each_state)
                yield _BatchCase(rows, request)

    def _build_sweeps(self, task: BatchTask, batch: SweepBatch, builder: RecordBuilder) -> list[_BatchCase]:
        if not self.capabilities.supports_all_basic_states:
            task = replace(task, rows=builder.skip_illegal_states(batch, task.rows, self.capabilities))
        try:
            return list(self._split_sweeps(task, batch))
        except UnsupportedError as error:
            builder.set_status(task.rows, Status.SKIP, str(error))
            return []

    def _build_scripts(self, rows: RowIndices, batch: ScriptBatch, builder: RecordBuilder) -> list[_BatchCase]:
        cases = []
        for row in rows.tolist():
            try:
                script = batch.build_script(row, self.capabilities, self.seed)
            except UnsupportedError as error:
                builder.set_status(row, Status.SKIP, str(error))
                continue
            cases.append(_BatchCase(np.array([row]), CaseRequest(script, row, [batch.case_names[row]])))
        return cases

    def _build_controls(self, cases: list[_BatchCase]) -> dict[Precondition, _BatchCase]:
        """Return the control of each distinct precondition, with the rows that depend on it."""
        dependent_rows: dict[Precondition, list[int]] = defaultdict(list)
        for rows, request in cases:
            if isinstance(request.case, Script):
                for precondition in list_preconditions(request.case, self.capabilities):
                    dependent_rows[precondition] += rows.tolist()
        return {
            precondition: _BatchCase(np.array(rows), CaseRequest(precondition.build_control(self.seed), rows[0]))
            for precondition, rows in dependent_rows.items()
        }

    def _compare_cases(
        self, cases: list[_BatchCase], readbacks: list[Readback], batch: Batch, builder: RecordBuilder
    ) -> None:
        script_results = []
        for (rows, request), readback in zip(cases, readbacks, strict=True):
            if readback.is_unsupported:
                builder.set_status(rows, Status.SKIP, str(readback.error_message))
            elif isinstance(request.case, Sweep):
                builder.add_sweep(rows, request.case, readback, self.capabilities, self.tolerances)
            else:
                script_results.append(ScriptResult(request.first_row, request.case, readback))
        builder.add_scripts(
            script_results, self.capabilities, self.tolerances, describe_inputs=batch.group == values.GROUP.name
        )

    def _compare_controls(
        self, controls: dict[Precondition, _BatchCase], readbacks: list[Readback], builder: RecordBuilder
    ) -> None:
        for (precondition, control), readback in zip(controls.items(), readbacks, strict=True):
            mismatched_rows = control.rows[builder.cases["wrong"][control.rows] > 0]
            if not len(mismatched_rows) or readback.error_message:
                continue
            script = control.request.case
            assert isinstance(script, Script)
            trace = interpret_script(script, self.capabilities)
            if any(iter_pixel_mismatches(script, trace, readback, SPEC_TOLERANCES)):
                builder.replace_with_skip(mismatched_rows, precondition.skip_reason)

    def submit_batch(self, task: BatchTask) -> Callable[[], BatchRecord]:
        """Submit `task` to the back end. Return a function that waits for the readbacks and builds the record."""
        submit_start_time = time.perf_counter()
        builder = RecordBuilder(task.batch_index, task.batch)
        if isinstance(task.batch, SweepBatch):
            cases = self._build_sweeps(task, task.batch, builder)
        else:
            cases = self._build_scripts(task.rows, task.batch, builder)
        controls = self._build_controls(cases)
        requests = [case.request for case in (*cases, *controls.values())]
        wait_for_readbacks = self.backend.submit_cases(requests, resets_state=True)
        submit_seconds = time.perf_counter() - submit_start_time

        def finish_batch() -> BatchRecord:
            wait_start_time = time.perf_counter()
            readbacks = wait_for_readbacks()
            self._compare_cases(cases, readbacks[: len(cases)], task.batch, builder)
            self._compare_controls(controls, readbacks[len(cases) :], builder)
            return builder.build_record(submit_seconds + time.perf_counter() - wait_start_time)

        return finish_batch

    def submit_scripts(self, task: ScriptTask) -> Callable[[], list[Readback]]:
        return self.backend.submit_cases([CaseRequest(script, is_isolated=task.is_isolated) for script in task.scripts])
