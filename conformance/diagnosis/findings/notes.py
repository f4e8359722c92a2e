"""Groups cases by their status and their note. This needs no pixels, so it works for every case."""

import hashlib
from collections.abc import Callable

import numpy as np

from blendcheck.references.formats import BoolArray
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import BatchRecord, FindingRecord, NoteReason
from blendcheck.reports.store.status import Status


def group_by_note(
    journal: Journal,
    status_field: str,
    select_cases: Callable[[BatchRecord], BoolArray],
    describe_status: Callable[[Status], tuple[str, int]],
) -> list[FindingRecord]:
    """Return a finding for each status and note of the selected cases.

    `status_field` is "raw" or "status". `describe_status` returns the start of a title, and a severity.
    """
    records: dict[tuple[int, object], FindingRecord] = {}
    for batch in journal.iter_records():
        cases = batch.cases
        is_selected = select_cases(batch)
        for status, note_index in np.unique(cases[[status_field, "note"]][is_selected]).tolist():
            rows = np.flatnonzero(is_selected & (cases[status_field] == status) & (cases["note"] == note_index))
            note = batch.notes[note_index]
            status_text, severity = describe_status(Status(status))
            title = ": ".join(filter(None, (status_text, note))) or "results are outside the allowed range"
            is_skipped_hang = batch.get_reason(rows[0]) is NoteReason.LIKELY_TO_HANG
            new_record = FindingRecord(
                id=hashlib.sha256(title.encode()).hexdigest()[:8], severity=severity, title=title
            )
            record = records.setdefault((status, is_skipped_hang or note), new_record)
            # Each timeout can only remove common attributes, so the shortest title applies to all cases.
            record.title = min(record.title, title, key=len)
            record.add_cases(batch.index, rows)
    return list(records.values())
