"""The one migration that needs the diagnosis, and so cannot be in `reports.store.migrations`."""

import numpy as np

from blendcheck.conformance.cases.catalog import GROUPS
from blendcheck.conformance.diagnosis.pipeline import diagnose_run
from blendcheck.conformance.runs.factor_table import build_factor_rows
from blendcheck.conformance.runs.findings import report_findings
from blendcheck.conformance.runs.run_verdict import list_omitted_coverage
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import DiagnosisRecord
from blendcheck.reports.store.statistics import RunStatistics
from blendcheck.reports.store.summary import Summary


def _map_finding_numbers(journal: Journal, summary: Summary, diagnosis: DiagnosisRecord) -> dict[int, int]:
    """Map the number of each finding of `diagnosis` to that of the stored finding that has one of its cases."""
    stored_numbers: dict[int, int] = {}
    for stored_number, finding in enumerate(summary.findings, 1):
        for record, row in filter(None, (journal.find_case(example.case) for example in finding.examples)):
            number = int(diagnosis.get_finding_numbers(record.index, len(record.cases))[row])
            stored_numbers.setdefault(number, stored_number)
    return stored_numbers


def add_missing_diagnosis(journal: Journal, summary: Summary) -> DiagnosisRecord:
    """Version 1 stored findings, but not their cases. Keep them, and compute the fields of `summary` that it lacked."""
    reported = report_findings(journal, diagnose_run(journal))
    diagnosis = reported.diagnosis
    stored_numbers = _map_finding_numbers(journal, summary, diagnosis)
    numbers = [stored_numbers.get(number, 0) for number in range(1, len(reported.new) + 1)]
    numbers += range(len(summary.findings) + 1, len(summary.findings) + len(reported.known) + 1)
    for batch_index in diagnosis.findings:
        diagnosis.set_finding_numbers(
            batch_index, np.array([0, *numbers])[diagnosis.get_finding_numbers(batch_index, 0)]
        )
    summary.known_findings = reported.known
    summary.factors = build_factor_rows(journal, diagnosis, numbers)
    summary.left_out = list_omitted_coverage(journal.header, RunStatistics(journal))
    summary.group_descriptions = {name: GROUPS[name].description for name in summary.groups if name in GROUPS}
    return diagnosis
