"""Applies a baseline, skips and flakes, with deqp-runner's status matrix."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from blendcheck.conformance.cases.batches import Batch, RowIndices
from blendcheck.conformance.comparison.expectation_files import (
    STATUS_BY_LABEL,
    PatternSet,
    read_baseline,
    read_patterns,
)
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.reports.store.records import BatchRecord, ExpectationsRecord, NoteReason, compute_baseline_digest
from blendcheck.reports.store.status import FAILS_JOB, Status

SKIP_LISTED_NOTE = "listed in the skips file"
_FAILURE_STATUSES = (Status.FAIL, Status.CRASH, Status.TIMEOUT, Status.MISSING)
# Maps the actual status, then the baseline status, to the reported status. An unlisted pair keeps the actual status.
_STATUS_MATRIX: dict[Status, dict[Status, Status]] = {
    Status.PASS: dict.fromkeys(_FAILURE_STATUSES, Status.IMPROVED_TO_PASS),
    Status.SKIP: dict.fromkeys(_FAILURE_STATUSES, Status.IMPROVED_TO_SKIP),
    Status.FAIL: {
        Status.FAIL: Status.EXPECTED_FAIL,
        Status.CRASH: Status.IMPROVED_TO_FAIL,
        Status.TIMEOUT: Status.IMPROVED_TO_FAIL,
        Status.EXPECTED_FAIL: Status.EXPECTED_FAIL,
    },
    Status.CRASH: {Status.CRASH: Status.EXPECTED_FAIL, Status.EXPECTED_FAIL: Status.EXPECTED_FAIL},
    Status.TIMEOUT: {Status.TIMEOUT: Status.EXPECTED_FAIL},
}


class Expectations:
    def __init__(self, baseline: dict[str, str], skips: tuple[str, ...] = (), flakes: tuple[str, ...] = ()) -> None:
        self._baseline = baseline
        self._skips = PatternSet(skips)
        self._flakes = PatternSet(flakes)

    @classmethod
    def from_files(cls, baseline: Path | None, skips: Iterable[Path], flakes: Iterable[Path]) -> "Expectations":
        skip_patterns = tuple(pattern for path in skips for pattern in read_patterns(path))
        flake_patterns = tuple(pattern for path in flakes for pattern in read_patterns(path))
        return cls(read_baseline(baseline) if baseline else {}, skip_patterns, flake_patterns)

    def to_record(self) -> ExpectationsRecord:
        return ExpectationsRecord(compute_baseline_digest(self._baseline), self._skips.patterns, self._flakes.patterns)

    def apply_skips(self, batch: Batch, builder: RecordBuilder) -> RowIndices:
        """Mark the cases of `batch` that match a skip pattern as Skip in `builder`, and return the remaining rows."""
        rows = np.arange(len(batch))
        if self._skips and (skipped_rows := self._skips.find_matching_rows(batch.list_names())):
            builder.set_status(np.array(skipped_rows), Status.SKIP, SKIP_LISTED_NOTE, NoteReason.SKIP_LISTED)
            return np.delete(rows, skipped_rows)
        return rows

    def apply_to_record(self, record: BatchRecord) -> BatchRecord:
        """Apply the baseline and the flakes to the statuses in `record`. A Missing case always stays Missing."""
        if not (self._baseline or self._flakes):
            return record
        cases = record.cases.copy()
        names = record.list_names()
        for row, expected_label in enumerate(map(self._baseline.get, names)):
            if expected_label and record.get_reason(row) is not NoteReason.SKIP_LISTED:
                raw_status = Status(cases["raw"][row])
                cases["status"][row] = _STATUS_MATRIX.get(raw_status, {}).get(
                    STATUS_BY_LABEL[expected_label.lower()], raw_status
                )
        failing_rows = np.flatnonzero(FAILS_JOB[cases["status"]] & (cases["raw"] != Status.MISSING))
        flaky_indices = self._flakes.find_matching_rows([names[row] for row in failing_rows])
        cases["status"][failing_rows[flaky_indices]] = Status.KNOWN_FLAKE
        record.rows = cases.tobytes()
        return record

    def record_pattern_matches(self, batch: Batch) -> None:
        """Record which skip and flake patterns match a case of `batch`."""
        for patterns in (self._skips, self._flakes):
            if patterns.list_unused_patterns():
                patterns.find_matching_rows(batch.list_names())

    def list_unused_patterns(self) -> list[str]:
        return [f"/{pattern}/" for pattern in self._skips.list_unused_patterns() + self._flakes.list_unused_patterns()]

    def list_unmatched_entries(self, batches: Iterable[Batch]) -> list[str]:
        """Return the baseline entries, skip patterns and flake patterns that match no case in `batches`."""
        entries = dict.fromkeys(self._baseline)
        for batch in batches:
            self.record_pattern_matches(batch)
            for name in entries.keys() & batch.list_names() if entries else ():
                del entries[name]
        return [*entries, *self.list_unused_patterns()]
