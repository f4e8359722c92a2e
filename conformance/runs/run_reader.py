"""Reads a run directory into the `Run` object of the Python API."""

from pathlib import Path

from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.stored_run import StoredRun, read_summary
from blendcheck.reports.store.summary import SUMMARY_FILE_NAME


class Run(StoredRun):
    def html(self) -> bytes:
        from blendcheck.reports.views.view_files import render_html  # Jinja is slow to import.

        return render_html(self)


def read_run(directory: Path) -> Run:
    """Read the run in `directory`.

    A run without run.json was killed: it is diagnosed in memory and reported as incomplete.
    """
    if not (directory / SUMMARY_FILE_NAME).exists():
        from blendcheck.conformance.runs.killed_run import summarize_killed_run

        journal = Journal(directory, allow_partial=True)
        return Run(journal, *summarize_killed_run(journal))
    journal = Journal(directory)
    summary = read_summary(journal)
    if diagnosis := journal.read_diagnosis():
        return Run(journal, summary, diagnosis)
    from blendcheck.conformance.runs.migrations import add_missing_diagnosis

    return Run(journal, summary, add_missing_diagnosis(journal, summary))
