"""Summarizes a run that was killed before it wrote its reports. No file is changed."""

import contextlib

from blendcheck.common.errors import InputError
from blendcheck.conformance.cases.plan import compute_plan_digest, plan_batches
from blendcheck.conformance.cases.selection import Selection
from blendcheck.conformance.comparison.record_builder import build_missing_record
from blendcheck.conformance.diagnosis.pipeline import diagnose_run
from blendcheck.conformance.runs.findings import report_findings
from blendcheck.conformance.runs.reruns import add_rerun_details
from blendcheck.conformance.runs.run_verdict import CompletionState
from blendcheck.conformance.runs.summary_builder import build_summary
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import DiagnosisRecord, convert_record
from blendcheck.reports.store.summary import Summary


def _add_missing_batches(journal: Journal) -> None:
    """Add an in-memory record with status Missing for each planned batch that `journal` lacks.

    Nothing is added if this release plans different batches than the release that wrote `journal`.
    """
    header = journal.header
    with contextlib.suppress(InputError):
        batches = plan_batches(convert_record(header.selection, Selection))
        if compute_plan_digest(batches) != header.plan_digest:
            return
        for index in set(header.batch_numbers) - journal.stored_batch_indices:
            journal.add_in_memory(build_missing_record(index, batches[index], "the run was killed"))


def summarize_killed_run(journal: Journal) -> tuple[Summary, DiagnosisRecord]:
    if not journal.header.hunt:
        _add_missing_batches(journal)
    findings = report_findings(journal, diagnose_run(journal))
    add_rerun_details([*findings.new, *findings.known], journal, None)
    seconds = sum(record.seconds for record in journal.iter_records())
    summary = build_summary(journal, findings, CompletionState.KILLED, seconds)
    if missing_indices := set(journal.header.batch_numbers) - journal.stored_batch_indices:
        summary.left_out.append(f"the cases of {len(missing_indices):,} batches that did not run")
    return summary, findings.diagnosis
