"""Runs batches on a pool. The control case of a format runs before the batches that use that format."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import numpy as np

from blendcheck.case_names import CONTROL_GROUP_NAME, format_control_name
from blendcheck.common.errors import NoDriverError
from blendcheck.conformance.cases.batches import Batch, RowIndices, ScriptBatch
from blendcheck.conformance.cases.skip_lines import build_skip_pattern
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.conformance.execution.batch_execution import BatchExecution, TaskReply
from blendcheck.conformance.execution.batch_runner import BatchTask
from blendcheck.conformance.execution.hang_guard import HangGuard
from blendcheck.conformance.execution.pool import Pool
from blendcheck.conformance.execution.worker import WorkerFailure
from blendcheck.reports.store.records import BatchRecord, NoteReason
from blendcheck.reports.store.status import FAILS_JOB, IS_DRIVER_FAILURE, Status
from blendcheck.runners.failures import FailureKind

# Abort the run after this many external failures. Each one restarts a worker, which is too slow for thousands of cases.
_MAX_EXTERNAL_FAILURES = 24
# Maps a batch index to the record that was stored before the run was resumed, or to None.
RecordLookup = Callable[[int], BatchRecord | None]


def _count_failures(record: BatchRecord) -> int:
    return int(np.count_nonzero(IS_DRIVER_FAILURE[record.cases["raw"]]))


class Scheduler:
    def __init__(
        self, pool: Pool, batches: list[Batch], expectations: Expectations, seed: int, find_stored_record: RecordLookup
    ) -> None:
        self._pool = pool
        self._batches = batches
        self._expectations = expectations
        self._find_stored_record = find_stored_record
        self._guard = HangGuard(pool.capabilities, seed)
        self._blocked_formats: set[str] = set()  # The formats whose controls have failed.
        self._control_records: dict[int, BatchRecord] = {}
        self._external_failure_count = 0

    @property
    def is_hang_limit_reached(self) -> bool:
        return self._guard.is_limit_reached

    def run_planned_batches(self, batch_indices: Iterable[int]) -> Iterator[BatchRecord]:
        """Yield a record for each of `batch_indices`, and for each other required control that fails."""
        batch_indices = list(batch_indices)
        yield from [
            self._control_records[batch_index] for batch_index in batch_indices if batch_index in self._control_records
        ]
        control_indices = self._select_controls(batch_indices)
        for record in self.run_batches((batch_index, self._batches[batch_index]) for batch_index in control_indices):
            self._add_control(record)
            if record.index in batch_indices or IS_DRIVER_FAILURE[record.cases["raw"][0]]:
                yield self._control_records[record.index]
        yield from self.run_batches(
            (batch_index, self._batches[batch_index])
            for batch_index in batch_indices
            if batch_index not in self._control_records
        )

    def _select_controls(self, batch_indices: list[int]) -> list[int]:
        """Return the indices of the controls that `batch_indices` require and that have no result yet."""
        formats = set().union(*(self._batches[index].formats for index in batch_indices))
        control_indices = []
        for index, batch in enumerate(self._batches):
            if batch.group != CONTROL_GROUP_NAME or not batch.formats <= formats or index in self._control_records:
                continue
            stored_record = self._find_stored_record(index)
            if stored_record and stored_record.is_finished:
                self._add_control(stored_record)
            else:
                control_indices.append(index)
        return control_indices

    def _add_control(self, record: BatchRecord) -> None:
        self._control_records[record.index] = record
        if not record.rows:
            return
        batch = self._batches[record.index]
        raw_status = Status(record.cases["raw"][0])
        # An intermittent crash keeps the status Crash, but does not block the other cases of the format.
        if IS_DRIVER_FAILURE[raw_status] and record.get_reason(0) is not NoteReason.INTERMITTENT:
            self._blocked_formats |= batch.formats
        if batch.is_implicit and not IS_DRIVER_FAILURE[raw_status] and not FAILS_JOB[record.cases["status"][0]]:
            passed_control = record.script_names[0] if raw_status is Status.PASS else ""
            self._control_records[record.index] = BatchRecord(
                index=record.index, passed_control=passed_control, notes=[record.get_note(0)]
            )

    def _exclude_blocked_rows(self, batch: Batch, rows: RowIndices, builder: RecordBuilder) -> RowIndices:
        """Mark as Missing the `rows` that use a format whose control failed, and return the remaining rows."""
        if self._blocked_formats.isdisjoint(batch.formats) or batch.group == CONTROL_GROUP_NAME:
            return rows
        for format_name in sorted(self._blocked_formats & batch.formats):
            blocked_rows = rows
            if isinstance(batch, ScriptBatch):
                blocked_rows = np.array(
                    [row for row in rows.tolist() if format_name in batch.get_case(row).formats], np.intp
                )
            note = (
                f"{format_control_name(format_name)} failed, so blending was not tested on that format. "
                f"To skip the format, add this line to a --skips file: {build_skip_pattern(format_name)}"
            )
            builder.set_status(blocked_rows, Status.MISSING, note, NoteReason.CONTROL_FAILED)
            rows = np.setdiff1d(rows, blocked_rows)
        return rows

    def _start_batch(self, index: int, batch: Batch) -> BatchExecution:
        builder = RecordBuilder(index, batch)
        rows = self._exclude_blocked_rows(batch, self._expectations.apply_skips(batch, builder), builder)
        execution = BatchExecution(index, batch, builder, rows, self._guard)
        if stored_record := self._find_stored_record(index):
            execution.restore_isolation(stored_record)
        return execution

    def _check_external_failures(self, reply: TaskReply) -> None:
        if isinstance(reply, WorkerFailure) and reply.kind is FailureKind.EXTERNAL:
            self._external_failure_count += 1
            if self._external_failure_count >= _MAX_EXTERNAL_FAILURES:
                raise NoDriverError(
                    f"stopped after {_MAX_EXTERNAL_FAILURES} failed retries; last failure: {reply.reason}"
                )

    def run_batches(self, batches: Iterable[tuple[int, Batch]]) -> Iterator[BatchRecord]:
        """Yield the record of each batch in completion order. `batches` is consumed lazily, so it may be infinite."""
        pending_executions = itertools.starmap(self._start_batch, batches)
        executions: dict[int, BatchExecution] = {}

        def advance_batch(execution: BatchExecution, reply: TaskReply | None = None) -> Iterator[BatchRecord]:
            executions.pop(execution.index, None)
            if scheduled_task := execution.get_next_task(reply):
                executions[execution.index] = execution
                self._pool.submit_request(scheduled_task.task, scheduled_task.dispatch)
            else:
                yield self._expectations.apply_to_record(execution.build_record())

        def fill_queue() -> Iterator[BatchRecord]:
            # Queue one extra batch per worker, which keeps the workers busy and bounds the memory use.
            capacity = (self._pool.pipeline_depth + 1) * max(self._pool.worker_count, 1)
            while len(executions) < capacity and (execution := next(pending_executions, None)):
                yield from advance_batch(execution)

        try:
            yield from fill_queue()
            for task, reply in self._pool.iter_results():
                self._check_external_failures(reply)
                yield from advance_batch(executions[task.batch_index], reply)
                yield from fill_queue()
        except NoDriverError as error:
            failures = {task.batch_index: failure for task, failure in self._pool.list_unreported_failures()}
            for index, execution in executions.items():
                record = execution.build_aborted_record(str(error), failures.get(index))
                stored_record = self._find_stored_record(index)
                # Keep the stored record in the journal if it has more driver failures than the aborted `record`.
                if not stored_record or _count_failures(stored_record) <= _count_failures(record):
                    yield self._expectations.apply_to_record(record)
            raise


def get_failure_flags(reply: TaskReply, rows: list[int]) -> list[bool]:
    if not isinstance(reply, WorkerFailure):
        return cast(list[bool], IS_DRIVER_FAILURE[reply.cases["raw"][rows]].tolist())
    reply.raise_if_external()
    return [True] * len(rows)


def run_and_flag_failures(pool: Pool, batch: Batch, rows: list[int]) -> list[bool]:
    """Run `rows` of `batch` in one task, and return for each row whether it has a driver failure."""
    return get_failure_flags(pool.send_request(BatchTask(0, batch, np.array(rows))), rows)
