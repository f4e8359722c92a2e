"""Writes the output directory of a run: the header, the batch records, the diagnosis and the reports."""

from collections.abc import Callable, Mapping
from pathlib import Path

from blendcheck.common.errors import InputError
from blendcheck.common.formatting import escape_invalid_utf8
from blendcheck.conformance.diagnosis.pipeline import diagnose_run
from blendcheck.conformance.runs.findings import report_findings
from blendcheck.conformance.runs.reruns import StabilityFunction, add_rerun_details
from blendcheck.conformance.runs.run_reader import Run
from blendcheck.conformance.runs.run_verdict import CompletionState
from blendcheck.conformance.runs.summary_builder import build_summary
from blendcheck.reports.store.headers import list_header_differences
from blendcheck.reports.store.journal import JOURNAL_FILE_NAME, Journal, append_record, start_journal
from blendcheck.reports.store.output_directory import OutputDirectory
from blendcheck.reports.store.records import BatchRecord, FindingRecord, RunHeader
from blendcheck.reports.store.stored_run import RUN_FILE_NAMES, VIEW_FILE_NAMES, decode_summary
from blendcheck.reports.store.summary import SUMMARY_FILE_NAME
from blendcheck.reports.views.view_files import write_views

_BYTES_PER_CASE = 140
_BYTES_PER_RUN = 2 << 20
_MAX_UNMATCHED_ENTRIES = 100
_MAX_ENTRY_LENGTH = 300
_OVERWRITE_HINT = "or add --overwrite to discard it"


def _describe_unfinished_run(directory: Path) -> str | None:
    """Return an error message if `directory` contains an unfinished run, and None otherwise."""
    has_summary = (directory / SUMMARY_FILE_NAME).exists()
    try:
        if has_summary and not decode_summary(directory / SUMMARY_FILE_NAME).unfinished:
            return None
        header = Journal(directory, allow_partial=True).header
    except InputError:
        return None  # The directory contains no readable run.
    if not header.hunt:
        return f"{directory} contains an unfinished run; add --resume to its command to finish it, {_OVERWRITE_HINT}"
    if has_summary:
        return None  # A hunt cannot be resumed, so one that has its reports is finished.
    return (
        f"{directory} contains a killed hunt (fuzzing run), which `blendcheck report` can show; "
        f"choose another --out, {_OVERWRITE_HINT}"
    )


class RunWriter:
    """Locks the output directory on construction. An earlier run in it is not modified before `start_run`."""

    def __init__(self, output_directory: Path, case_count: int, *, protect_unfinished: bool) -> None:
        """With `protect_unfinished`, raise InputError if `output_directory` contains an unfinished run."""
        self._directory = OutputDirectory(
            output_directory, names=RUN_FILE_NAMES, required_bytes=_BYTES_PER_RUN + _BYTES_PER_CASE * case_count
        )
        self._journal_path = output_directory / JOURNAL_FILE_NAME
        if protect_unfinished and (message := _describe_unfinished_run(output_directory)):
            self._directory.close()
            raise InputError(message)

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.close()

    def start_run(self, header: RunHeader) -> Journal:
        self._directory.remove_files(*VIEW_FILE_NAMES)
        start_journal(self._directory.reserve_path(JOURNAL_FILE_NAME), header)
        return self.open_journal()

    def resume_run(self, header: RunHeader) -> Journal:
        """Return the existing journal, or start a new one. Raise InputError if its header differs from `header`."""
        if not self._journal_path.exists():
            return self.start_run(header)
        journal = Journal(self._directory.path, allow_partial=True)
        differences = list_header_differences(journal.header, header)
        differences += [name for name in ("shard", "device") if getattr(journal.header, name) != getattr(header, name)]
        if not differences and journal.header.batch_numbers != header.batch_numbers:
            differences.append("the batch numbers")
        if differences:
            raise InputError(f"cannot resume the run in {self._directory.path}: it differs in {', '.join(differences)}")
        self._directory.remove_files(*VIEW_FILE_NAMES)
        journal.truncate_partial_frame()
        return journal

    def append_record(self, record: BatchRecord) -> None:
        append_record(self._journal_path, record)

    def open_journal(self) -> Journal:
        """Open the journal, and truncate a last record that an interrupt left partially written."""
        journal = Journal(self._directory.path, allow_partial=True)
        journal.truncate_partial_frame()
        return journal

    def finish_run(
        self,
        get_elapsed_seconds: Callable[[], float],
        unmatched: list[str],
        *,
        unmatched_count: int = 0,
        diagnose: Callable[[Journal], list[FindingRecord]] = diagnose_run,
        classify_stability: StabilityFunction | None = None,
        unconfirmed: Mapping[str, int] | None = None,
        completion_state: CompletionState = CompletionState.COMPLETED,
    ) -> Run:
        journal = Journal(self._directory.path)
        findings = report_findings(journal, diagnose(journal))
        add_rerun_details(findings.new, journal, classify_stability)
        add_rerun_details(findings.known, journal, None)
        append_record(self._journal_path, findings.diagnosis)
        journal = Journal(self._directory.path)
        summary = build_summary(journal, findings, completion_state, get_elapsed_seconds())
        summary.unmatched = [
            escape_invalid_utf8(entry)[:_MAX_ENTRY_LENGTH] for entry in unmatched[:_MAX_UNMATCHED_ENTRIES]
        ]
        summary.unmatched_count = unmatched_count or len(unmatched)
        summary.unconfirmed = dict(unconfirmed or {})
        run = Run(journal, summary, findings.diagnosis)
        write_views(self._directory, run)
        return run
