"""Runs one batch as a sequence of tasks, and isolates the cases that cause a worker failure or a GL error."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from blendcheck.conformance.cases.batches import Batch, RowIndices
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.conformance.execution.attempts import DispatchMode
from blendcheck.conformance.execution.batch_runner import BatchTask
from blendcheck.conformance.execution.hang_guard import HangGuard
from blendcheck.conformance.execution.worker import WorkerFailure
from blendcheck.reports.store.records import BatchRecord, NoteReason
from blendcheck.reports.store.status import Status
from blendcheck.runners.failures import FailureKind

_BATCH_DEPENDENT_SUFFIX = "in its batch, but not when the cases run individually"
# `restore_isolation` splits stored notes at this text, so changing it requires a migration.
_RETRY_FAILED_SEPARATOR = ", and the retry could not start: "
TaskReply = BatchRecord | WorkerFailure


class ScheduledTask(NamedTuple):
    task: BatchTask
    dispatch: DispatchMode


class BatchExecution:
    """The state machine of one batch. `get_next_task` takes the reply to the previous task and returns the next one."""

    def __init__(self, index: int, batch: Batch, builder: RecordBuilder, rows: RowIndices, guard: HangGuard) -> None:
        self.index = index
        self._batch = batch
        self._builder = builder
        self._guard = guard
        self._rows = rows
        self._pending_rows = rows  # The rows that have no final result yet.
        self._is_finished = True  # False once a row is left for --resume.
        self._dispatch = DispatchMode.CONCURRENT  # Any other mode means that the rows run individually.
        # The worker failure of a multi-case task. Reset to None when a single-case task reproduces it.
        self._batch_failure: WorkerFailure | None = None
        self._tasks = self._generate_tasks()

    def restore_isolation(self, record: BatchRecord) -> None:
        """If the stored `record` was interrupted while its rows ran individually, continue with its Missing rows."""
        if len(crash_rows := record.find_rows(NoteReason.CRASH_NOT_ISOLATED)):
            reason = record.get_note(int(crash_rows[0])).partition(_RETRY_FAILED_SEPARATOR)[0]
            self._batch_failure = WorkerFailure(FailureKind.CRASH, reason, is_intermittent=True)
        elif not len(record.find_rows(NoteReason.NOT_ISOLATED)):
            return
        is_missing = record.cases["raw"][self._rows] == Status.MISSING
        self._builder.merge_record(record, self._rows[~is_missing])
        self._pending_rows = self._rows[is_missing]
        self._dispatch = DispatchMode.CONFIRMATION

    def get_next_task(self, reply: TaskReply | None = None) -> ScheduledTask | None:
        """Process the `reply` to the previous task, and return the next task, or None if the batch is complete."""
        try:
            return next(self._tasks) if reply is None else self._tasks.send(reply)
        except StopIteration:
            return None

    def build_record(self) -> BatchRecord:
        return self._builder.build_record(is_finished=self._is_finished)

    def build_aborted_record(self, cause: str, failure: WorkerFailure | None) -> BatchRecord:
        """Return the record with the pending rows marked Missing and `cause` as their note.

        `failure` is the worker failure of the current task, if its retry could not start.
        """
        self._is_finished = False
        failure = failure or self._batch_failure
        reason = NoteReason.DRIVER_UNAVAILABLE if self._dispatch is DispatchMode.CONCURRENT else NoteReason.NOT_ISOLATED
        if failure:
            cause = f"{failure.reason}{_RETRY_FAILED_SEPARATOR}{cause}"
        if failure and failure.kind is not FailureKind.EXTERNAL:
            reason = NoteReason.CRASH_NOT_ISOLATED if failure.kind is FailureKind.CRASH else NoteReason.NOT_ISOLATED
        self._builder.set_status(self._pending_rows, Status.MISSING, cause, reason)
        return self.build_record()

    def _generate_tasks(self) -> Generator[ScheduledTask, TaskReply, None]:
        if self._dispatch is DispatchMode.CONCURRENT:
            rows = self._pending_rows = self._exclude_likely_hangs(self._rows)
            self._batch_failure = yield from self._run_rows(rows)
            if self._batch_failure is None:
                return
            if len(rows) == 1:
                self._mark_failure(rows, self._batch_failure)
                return
            self._dispatch = DispatchMode.EXCLUSIVE
        yield from self._run_rows_individually()
        batch_failure = self._batch_failure
        passed_rows = self._rows[self._builder.cases["raw"][self._rows] == Status.PASS]
        if batch_failure and batch_failure.kind is not FailureKind.EXTERNAL:
            # If the hang guard excluded rows, assume that they caused a batch timeout that no single row reproduced.
            if self._is_finished or batch_failure.kind is not FailureKind.TIMEOUT:
                self._mark_failure(passed_rows if len(passed_rows) else self._rows, batch_failure)
            return
        if len(passed_rows) > 1:
            # A driver bug may depend on adjacent cases, so rerun `passed_rows` together in one task.
            self._pending_rows = passed_rows
            if failure := (yield from self._run_rows(passed_rows)):
                self._mark_failure(passed_rows, failure)

    def _run_rows_individually(self) -> Generator[ScheduledTask, TaskReply, None]:
        """Run each pending row as a separate task. Clear `_batch_failure` if a row causes a driver failure."""
        while len(self._pending_rows):
            rows = self._exclude_likely_hangs(self._pending_rows[:1])
            failure = yield from self._run_rows(rows)
            if failure:
                self._mark_failure(rows, failure)
            if failure and failure.kind is not FailureKind.EXTERNAL:
                self._batch_failure = None
            self._pending_rows = self._pending_rows[1:]

    def _run_rows(self, rows: RowIndices) -> Generator[ScheduledTask, TaskReply, WorkerFailure | None]:
        """Run `rows` in one task, store their results, and return the worker failure, if any.

        A sweep that raises a GL error is rerun with `checks_each_state` to find the state that raises it.
        """
        if not len(rows):
            return None
        reply = yield ScheduledTask(BatchTask(self.index, self._batch, rows), self._dispatch)
        if isinstance(reply, WorkerFailure):
            return reply
        self._builder.merge_record(reply, rows)
        error_rows = reply.find_rows(NoteReason.UNLOCATED_ERROR)
        if not len(error_rows):
            return None
        error_note = reply.get_note(int(error_rows[0]))
        task = BatchTask(self.index, self._batch, error_rows, checks_each_state=True)
        reply = yield ScheduledTask(task, self._dispatch)
        if isinstance(reply, WorkerFailure):
            return reply
        self._builder.merge_record(reply, error_rows)
        if not reply.cases["note"][error_rows].any():
            self._builder.set_status(
                error_rows[:1], Status.FAIL, f"{error_note}, but not when retried", NoteReason.INTERMITTENT
            )
        return None

    def _exclude_likely_hangs(self, rows: RowIndices) -> RowIndices:
        """Mark as Missing the `rows` that the hang guard predicts will time out, and return the remaining rows."""
        excluded_rows = self._guard.select_likely_hang_rows(self._batch, rows)
        if not len(excluded_rows):
            return rows
        self._builder.set_status(excluded_rows, Status.MISSING, self._guard.skip_note, NoteReason.LIKELY_TO_HANG)
        self._is_finished = False
        return np.setdiff1d(rows, excluded_rows)

    def _mark_failure(self, rows: RowIndices, failure: WorkerFailure) -> None:
        """Attribute a driver `failure` to one of `rows`. For an external `failure`, mark all `rows` as Missing."""
        if failure.kind is FailureKind.EXTERNAL:
            self._builder.set_status(rows, Status.MISSING, failure.reason, NoteReason.DRIVER_UNAVAILABLE)
            self._is_finished = False
            return
        row = failure.case_index if failure.case_index in rows else int(rows[0])
        status = failure.status
        if failure.is_intermittent:
            self._builder.set_status(row, status, f"{failure.reason}, but not when retried", NoteReason.INTERMITTENT)
        elif len(rows) > 1:
            self._builder.set_status(
                row, status, f"{failure.reason} {_BATCH_DEPENDENT_SUFFIX}", NoteReason.BATCH_DEPENDENT
            )
        else:
            self._builder.set_status(row, status, failure.reason)
        if status is Status.TIMEOUT:
            self._guard.add_hang(self._batch, row)
