"""Aggregates the status counts and precision statistics of a run in one pass over its journal."""

from collections import Counter, defaultdict

import numpy as np

from blendcheck.case_names import CONTROL_GROUP_NAME
from blendcheck.references.formats import FORMATS
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import UNAVAILABLE_REASONS, BatchRecord, NoteReason, PrecisionStatistics
from blendcheck.reports.store.status import IS_TESTED, STATUS_LABELS, Status
from blendcheck.reports.store.summary import PrecisionRow


class RunStatistics:
    def __init__(self, journal: Journal) -> None:
        self.group_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.skip_counts: Counter[str] = Counter()  # Keyed by the skip reason.
        self.listed_skip_count = 0
        self.unavailable_count = 0  # Cases that are Missing because the driver became unavailable.
        self.interpretation_counts: Counter[str] = Counter()
        self.draw_count = 0
        self.swept_formats: set[str] = set()
        self._tested_counts: Counter[str] = Counter()
        self._precision: dict[str, PrecisionStatistics] = defaultdict(PrecisionStatistics)
        for record in journal.iter_records():
            if record.rows:
                self._accumulate_record(record)

    def _accumulate_record(self, record: BatchRecord) -> None:
        cases = record.cases
        counts = np.bincount(cases["status"], minlength=len(STATUS_LABELS)).tolist()
        self.group_counts[record.group] += Counter(dict(zip(STATUS_LABELS, counts, strict=True)))
        for note_index, count in enumerate(np.bincount(cases["note"][cases["raw"] == Status.SKIP]).tolist()):
            if count:
                self.skip_counts[record.notes[note_index]] += count
            if record.reasons.get(note_index) is NoteReason.SKIP_LISTED:
                self.listed_skip_count += count
        self.interpretation_counts += Counter(record.readings)
        self.unavailable_count += sum(len(record.find_rows(reason)) for reason in UNAVAILABLE_REASONS)
        self.draw_count += record.draw_count
        self.swept_formats.add(record.format)
        self._tested_counts[record.group] += int(np.count_nonzero(IS_TESTED[cases["raw"]]))
        if record.precision.sample_count:
            self._precision[record.format].merge_statistics(record.precision)

    @property
    def tested_count(self) -> int:
        """The number of tested cases. Controls do not blend, so they count only if the run has no other group."""
        return sum(
            count
            for group, count in self._tested_counts.items()
            if group != CONTROL_GROUP_NAME or len(self.group_counts) == 1
        )

    @property
    def totals(self) -> dict[str, int]:
        return {label: sum(counts[label] for counts in self.group_counts.values()) for label in STATUS_LABELS}

    def build_precision_rows(self) -> list[PrecisionRow]:
        rows = []
        for name, color_format in FORMATS.items():
            if precision := self._precision.get(name):
                mean_error = round(precision.error_sum / precision.sample_count, 3) + 0.0
                correctly_rounded_fraction = round(precision.correctly_rounded_count / precision.sample_count, 4)
                rows.append(
                    PrecisionRow(
                        name,
                        color_format.error_unit,
                        precision.sample_count,
                        round(precision.max_error, 3),
                        mean_error,
                        correctly_rounded_fraction,
                    )
                )
        return rows
