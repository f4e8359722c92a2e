"""`blendcheck baseline`: updates a baseline file to expect the statuses of a run."""

from pathlib import Path
from typing import NamedTuple

from blendcheck.conformance.comparison.expectation_files import parse_baseline_line, read_baseline, read_text
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.output_directory import open_atomic_file
from blendcheck.reports.store.records import NoteReason
from blendcheck.reports.store.status import IS_DRIVER_FAILURE, STATUS_LABELS, Status
from blendcheck.reports.store.stored_run import read_summary, reject_run_file_paths


class BaselineChanges(NamedTuple):
    added_count: int
    changed_count: int
    removed_count: int
    not_run_count: int


def _collect_expected_statuses(journal: Journal, old_statuses: dict[str, str]) -> tuple[dict[str, str | None], int]:
    """Return the new baseline status by case name (None removes the entry), and the count of cases that did not run."""
    new_statuses: dict[str, str | None] = {}
    not_run_count = 0
    for record in journal.iter_records():
        columns = (record.cases[column].tolist() for column in ("raw", "status", "note"))
        for name, raw_status, status, note_index in zip(record.list_names(), *columns, strict=True):
            reason = record.reasons.get(note_index)
            if raw_status == Status.MISSING or reason is NoteReason.CONTROL_FAILED:
                not_run_count += 1
            elif status == Status.KNOWN_FLAKE or reason is NoteReason.SKIP_LISTED:
                continue
            elif IS_DRIVER_FAILURE[raw_status]:
                new_statuses[name] = STATUS_LABELS[raw_status]
            elif name in old_statuses:
                new_statuses[name] = None
    return new_statuses, not_run_count


def update_baseline(directory: Path, path: Path) -> BaselineChanges:
    """Update the baseline at `path` from the run in `directory`.

    Comments are preserved, as are the entries of cases that were not selected, did not run or are known flakes.
    """
    reject_run_file_paths(directory, path)
    journal = Journal(directory)
    read_summary(journal)  # Raises if the run is unfinished or its files belong to different runs.
    old_statuses = read_baseline(path) if path.exists() else {}
    old_lines = read_text(path).removesuffix("\n").split("\n") if path.exists() and path.stat().st_size else []
    new_statuses, not_run_count = _collect_expected_statuses(journal, old_statuses)
    retained_lines = []
    changed_count = 0
    for line in old_lines:
        fields = parse_baseline_line(line)
        name = fields[0].lower() if fields else ""
        if name not in new_statuses or new_statuses[name] == old_statuses[name]:
            retained_lines.append(line)
        elif status := new_statuses[name]:
            retained_lines.append(",".join([name, status, *fields[2:]]))
            changed_count += 1
    added_lines = sorted(f"{name},{status}" for name, status in new_statuses.items() if name not in old_statuses)
    with open_atomic_file(path.resolve()) as file:
        file.write("".join(f"{line}\n" for line in retained_lines + added_lines).encode())
    return BaselineChanges(len(added_lines), changed_count, len(old_lines) - len(retained_lines), not_run_count)
