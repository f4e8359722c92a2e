"""The file names of a finished run, and the functions that read and validate its run.json."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from blendcheck.common.errors import InputError
from blendcheck.reports.store.journal import JOURNAL_FILE_NAME, Journal, Result, list_record_results
from blendcheck.reports.store.migrations import VersionRecord, migrate_record
from blendcheck.reports.store.records import DiagnosisRecord
from blendcheck.reports.store.statistics import RunStatistics
from blendcheck.reports.store.summary import SUMMARY_FILE_NAME, Summary

# The report files, in write order. run.json is last, so its presence implies that the others are complete.
VIEW_FILE_NAMES = ("results.csv", "failures.csv", "junit.xml", "report.html", "images/", SUMMARY_FILE_NAME)
RUN_FILE_NAMES = (JOURNAL_FILE_NAME, *VIEW_FILE_NAMES)
_MAX_STEM_LENGTH = 200  # File systems allow 255 bytes in a name.


def get_file_stem(case: str) -> str:
    """Return the name `case` as a file stem, truncated and given a hash suffix if it exceeds _MAX_STEM_LENGTH."""
    if len(case) <= _MAX_STEM_LENGTH:
        return case
    return f"{case[: _MAX_STEM_LENGTH - 9]}-{hashlib.sha256(case.encode()).hexdigest()[:8]}"


def reject_run_file_paths(directory: Path, *paths: Path | None) -> None:
    """Raise InputError if one of `paths` is a file of the run in `directory`, since one would overwrite the other."""
    for path in filter(None, paths):
        if path.resolve() in [(directory / name).resolve() for name in RUN_FILE_NAMES]:
            raise InputError(f"{path} is one of the files of the run in {directory}; use a copy, or another name")


class StoredRun:
    """A run that was read from its directory. `summary` has the fields of run.json."""

    def __init__(self, journal: Journal, summary: Summary, diagnosis: DiagnosisRecord) -> None:
        self.journal = journal
        self.summary = summary
        self.diagnosis = diagnosis

    def __repr__(self) -> str:
        return f"<Run on {self.summary.driver.renderer!r}: {self.summary.verdict} ({self.summary.counts})>"

    @property
    def conforms(self) -> bool:
        return self.summary.exit_status == 0

    def results(self) -> Iterator[Result]:
        """Yield the result of every case, ordered by batch index."""
        for record in self.journal.iter_records():
            yield from list_record_results(record)


def encode_summary(summary: Summary) -> bytes:
    return msgspec.json.format(msgspec.json.encode(summary), indent=1) + b"\n"


def _is_summary_of_journal(summary: Summary, journal: Journal) -> bool:
    if summary.journal_checksum is not None:
        return summary.journal_checksum == journal.checksum
    # A summary without a checksum is matched on the fields that both files store.
    header = journal.header
    summary_fields = (summary.format_version, summary.selection, summary.shard, summary.api, summary.driver.renderer)
    journal_fields = (header.format_version, header.selection, header.shard, header.api, header.driver.renderer)
    return summary_fields == journal_fields and summary.totals == RunStatistics(journal).totals


def decode_summary(path: Path) -> Summary:
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=VersionRecord).check_version(path)
        return migrate_record(msgspec.json.decode(text), version, Summary)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def read_summary(journal: Journal) -> Summary:
    """Read the run.json in the directory of `journal`, and verify that both files are from the same run."""
    directory = journal.path.parent
    path = directory / SUMMARY_FILE_NAME
    if not path.is_file():
        hint = (
            "`blendcheck report` shows its partial results"
            if journal.header.hunt
            else "repeat its command with --resume"
        )
        raise InputError(f"{directory} has no {SUMMARY_FILE_NAME}, so its run was killed or is still running; {hint}")
    summary = decode_summary(path)
    if not _is_summary_of_journal(summary, journal):
        raise InputError(
            f"{path} does not belong to the {JOURNAL_FILE_NAME} in its directory: "
            "one file is damaged or is from another run"
        )
    return summary
