"""Reruns the examples of a finding to classify their stability, and builds the commands that reproduce them.

A rerun never changes a status, because a mismatch that does not recur may be a race condition in the driver.
"""

from collections.abc import Callable

import numpy as np

from blendcheck.conformance.comparison.replay import rebuild_batch
from blendcheck.conformance.execution.batch_runner import BatchTask
from blendcheck.conformance.execution.pool import Pool
from blendcheck.conformance.execution.scheduler import get_failure_flags, run_and_flag_failures
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import BatchRecord, NoteReason
from blendcheck.reports.store.status import IS_DRIVER_FAILURE, Status
from blendcheck.reports.store.summary import INTERMITTENT, NOT_RERUN, ORDER_DEPENDENT, STEADY, Finding
from blendcheck.reports.views.rerun_commands import format_batch_command, format_case_command

_MAX_RERUN_FINDINGS = 12
_ISOLATED_RERUN_COUNT = 4

# Takes a record and a row index, and returns STEADY, ORDER_DEPENDENT, INTERMITTENT or NOT_RERUN.
StabilityFunction = Callable[[BatchRecord, int], str]


class StabilityClassifier:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._batch_failure_flags: dict[int, dict[int, bool]] = {}
        self._is_cancelled = False

    def _is_failing_in_batch(self, record: BatchRecord, row: int) -> bool:
        if record.index not in self._batch_failure_flags:
            raw_statuses = record.cases["raw"]
            rows = np.flatnonzero((raw_statuses == Status.PASS) | (raw_statuses == Status.FAIL)).tolist()
            self._batch_failure_flags[record.index] = dict(
                zip(rows, run_and_flag_failures(self._pool, rebuild_batch(record), rows), strict=True)
            )
        return self._batch_failure_flags[record.index][row]

    def _classify_by_rerunning(self, record: BatchRecord, row: int) -> str:
        batch = rebuild_batch(record)
        tasks = [BatchTask(0, batch, np.array([row])) for _ in range(_ISOLATED_RERUN_COUNT)]
        isolated_failure_flags = [get_failure_flags(reply, [row])[0] for reply in self._pool.send_requests(tasks)]
        if all(isolated_failure_flags):
            return STEADY
        if not any(isolated_failure_flags) and self._is_failing_in_batch(record, row):
            return ORDER_DEPENDENT
        return INTERMITTENT

    def __call__(self, record: BatchRecord, row: int) -> str:
        if record.get_reason(row) is NoteReason.INTERMITTENT:
            return INTERMITTENT
        if record.cases["raw"][row] != Status.FAIL:
            # A crash or a timeout was already retried by the pool and by failure isolation.
            return ORDER_DEPENDENT if record.get_reason(row) is NoteReason.BATCH_DEPENDENT else STEADY
        if self._is_cancelled:
            return NOT_RERUN
        try:
            return self._classify_by_rerunning(record, row)
        except (Exception, KeyboardInterrupt):  # The run's results are complete, so no error may cost its reports.
            self._pool.cancel_requests()
            self._is_cancelled = True
            return NOT_RERUN


def add_rerun_details(findings: list[Finding], journal: Journal, classify_stability: StabilityFunction | None) -> None:
    """Set `stability` and the `rerun` command on the examples of `findings`.

    The command runs the example's whole batch, as the original run did, unless the case is known to fail in isolation.
    """
    header = journal.header
    for finding_index, finding in enumerate(findings):
        for example in finding.examples:
            record = journal.read_record(example.batch)
            row = record.list_names().index(example.case)
            if not IS_DRIVER_FAILURE[record.cases["raw"][row]] or header.backend == "capture":
                continue
            if classify_stability and finding_index < _MAX_RERUN_FINDINGS:
                example.stability = classify_stability(record, row)
            if example.stability == STEADY or len(record.cases) == 1:
                example.rerun = format_case_command(header, example.case)
            elif header.hunt:
                example.rerun = format_case_command(header, *record.list_names(np.arange(row + 1)))
            else:
                example.rerun = format_batch_command(header, record.index)
        stabilities = {example.stability for example in finding.examples}
        finding.stability = next(
            (stability for stability in (INTERMITTENT, ORDER_DEPENDENT, STEADY) if stability in stabilities), NOT_RERUN
        )
