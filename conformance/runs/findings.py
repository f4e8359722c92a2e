"""Converts the diagnosis to report findings. Only this module classifies findings as new or known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from blendcheck.common.formatting import format_count, format_error, format_list
from blendcheck.conformance.comparison.pixel_details import (
    build_tile_images,
    describe_mismatch,
    describe_sweep_pixels,
)
from blendcheck.conformance.comparison.replay import replay_case
from blendcheck.conformance.comparison.script_mismatches import PixelMismatch
from blendcheck.conformance.diagnosis.findings.notes import group_by_note
from blendcheck.references.formats import FORMATS
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import BatchRecord, DiagnosisRecord, Evidence, FindingRecord
from blendcheck.reports.store.status import FAILS_JOB, IS_DRIVER_FAILURE, Status
from blendcheck.reports.store.summary import Example, Finding

_EXAMPLE_COUNT = 2
_MAX_EXAMPLE_CANDIDATES = 24  # The number of cases per batch that are ranked as examples.
_MAX_PIXEL_TEXTS = 25_000  # Exceeds the sweep case count of the `standard` profile.
_MAX_LISTED_FORMATS = 2
# The severity of statuses that fail the job but are not driver failures. They sort after every symptom.
_STATUS_SEVERITY = 100
_STATUS_TITLES = {
    Status.MISSING: "cases have no result",
    Status.IMPROVED_TO_PASS: "cases that the baseline expects to fail now pass; update it with `blendcheck baseline`",
    Status.IMPROVED_TO_SKIP: "cases that the baseline expects to fail are now skipped",
}


@dataclass
class ReportedFindings:
    """`diagnosis.finding_records` is in the same order as the findings: the new ones, then the known ones."""

    new: list[Finding]
    known: list[Finding]
    diagnosis: DiagnosisRecord


class _CaseCounts(NamedTuple):
    total: int
    known: int  # The number of cases that the baseline or the flakes file lists.


def _group_by_status(journal: Journal) -> list[FindingRecord]:
    """Group the cases that fail the job without a driver failure."""
    return group_by_note(
        journal,
        "status",
        lambda batch: FAILS_JOB[batch.cases["status"]] & ~IS_DRIVER_FAILURE[batch.cases["raw"]],
        lambda status: (_STATUS_TITLES[status], _STATUS_SEVERITY),
    )


def _count_cases(journal: Journal, records: Sequence[FindingRecord]) -> list[_CaseCounts]:
    totals = np.zeros((len(records), 2), int)
    for batch_index in {index for record in records for index in record.case_rows}:
        statuses = journal.read_record(batch_index).cases["status"]
        for counts, record in zip(totals, records, strict=True):
            own_statuses = statuses[record.get_rows(batch_index)]
            counts += len(own_statuses), np.count_nonzero(~FAILS_JOB[own_statuses])
    return [_CaseCounts(*counts) for counts in totals.tolist()]


def _number_cases(journal: Journal, diagnosis: DiagnosisRecord, counts: Sequence[_CaseCounts]) -> None:
    """Store the finding number of each case in `diagnosis`. A case in several findings gets that of the smallest."""
    records = diagnosis.finding_records or []
    for batch_index in sorted({index for record in records for index in record.case_rows}):
        numbers = np.zeros(len(journal.read_record(batch_index).cases), np.uint16)
        for index in sorted(range(len(records)), key=lambda index: (-counts[index].total, records[index].id)):
            numbers[records[index].get_rows(batch_index)] = index + 1
        diagnosis.set_finding_numbers(batch_index, numbers)


def _select_examples(
    journal: Journal, record: FindingRecord, other_records: list[FindingRecord]
) -> list[tuple[BatchRecord, int]]:
    """Prefer a case that fails the job, has no other bug, has its pixels kept, and has a short name."""
    candidates = []
    for batch_index in record.case_rows:
        batch = journal.read_record(batch_index)
        rows = record.get_rows(batch_index)
        is_shared = np.isin(rows, np.concatenate([rows[:0], *(other.get_rows(batch_index) for other in other_records)]))
        is_captured = np.isin(rows, [row for capture in batch.captures for row in capture.rows])
        ranks = np.column_stack([~FAILS_JOB[batch.cases["status"][rows]], is_shared, ~is_captured])
        best = np.lexsort(ranks.T[::-1])[:_MAX_EXAMPLE_CANDIDATES]
        for rank, row, name in zip(
            ranks[best].tolist(), rows[best].tolist(), batch.list_names(rows[best]), strict=True
        ):
            candidates.append((rank, len(name), name, batch_index, row))
    return [(journal.read_record(batch_index), row) for *_, batch_index, row in sorted(candidates)[:_EXAMPLE_COUNT]]


def _build_example(journal: Journal, batch: BatchRecord, row: int) -> Example:
    example = Example(batch.get_name(row), batch.index, batch.get_note(row))
    if batch.cases["raw"][row] == Status.FAIL:
        replayed = replay_case(batch, row, journal.capabilities, journal.seed)
        mismatch = replayed.find_mismatch(journal.tolerances)
        if isinstance(mismatch, PixelMismatch):
            example.note = example.note or str(mismatch)
            example.pixel = describe_mismatch(replayed.trace, mismatch)
            example.pictures = build_tile_images(mismatch)
    return example


def _describe_error(record: FindingRecord, formats: list[str]) -> str:
    """Describe the largest error on one of `formats`. Errors on different formats have different units."""
    name = next((name for name in ("rgba8", *formats) if record.max_errors.get(name)), None)
    if name is None:
        return ""
    text = f"off by up to {format_error(record.max_errors[name])} {FORMATS[name].error_unit}"
    return f"{text} on {name}" if len(formats) > 1 else text


def _describe_evidence(record: FindingRecord, counts: _CaseCounts) -> str:
    remarks = []
    if 0 < counts.known < counts.total:
        remarks.append(f"{counts.known:,} of them known")
    if record.reproduced_count >= counts.total:  # Several shards can report one control case.
        remarks.append("this cause reproduces the pixels of all")
    elif record.reproduced_count:
        remarks.append(f"this cause reproduces the stored pixels of {record.reproduced_count:,}")
    if record.evidence is Evidence.CORRELATION:
        remarks.append("not confirmed by experiment")
    if record.internal_error:
        remarks.append(f"the diagnosis stopped at an internal error of blendcheck: {record.internal_error}")
    return "; ".join(remarks)


def _build_finding(
    journal: Journal, record: FindingRecord, counts: _CaseCounts, other_records: list[FindingRecord]
) -> Finding:
    formats = sorted(record.format_counts, key=lambda name: (-record.format_counts[name], list(FORMATS).index(name)))
    error = _describe_error(record, formats)
    remark = _describe_evidence(record, counts)
    extent = format_count(counts.total, "case") + (
        f" on {format_list(formats, _MAX_LISTED_FORMATS)}" if formats else ""
    )
    return Finding(
        id=record.id,
        summary=f"{record.title} ({'; '.join(filter(None, (extent, error, remark)))})",
        title=record.title,
        formats=formats,
        conditions=record.conditions,
        evidence=record.evidence.value,
        reduced_case=record.reduced_steps,
        error=error,
        remark=remark,
        cases=counts.total,
        known_cases=counts.known,
        explained=min(record.reproduced_count, counts.total),
        examples=[_build_example(journal, *case) for case in _select_examples(journal, record, other_records)],
    )


def merge_finding_records(records: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Join the records that have the same id."""
    merged: dict[str, FindingRecord] = {}
    for record in records:
        first = merged.setdefault(record.id, record)
        if first is record:
            continue
        for batch_index in record.case_rows:
            first.add_cases(batch_index, record.get_rows(batch_index))
        first.reproduced_count += record.reproduced_count
        first.format_counts = dict(Counter(first.format_counts) + Counter(record.format_counts))
        first.max_errors |= {
            name: max(error, first.max_errors.get(name, 0)) for name, error in record.max_errors.items()
        }
        first.blamed_factors = sorted({*first.blamed_factors, *record.blamed_factors})
        first.suspect_factors = sorted({*first.suspect_factors, *record.suspect_factors})
    return list(merged.values())


def report_findings(journal: Journal, records: Sequence[FindingRecord]) -> ReportedFindings:
    """Sort `records` into new and known findings. One is known if the baseline or the flakes cover all its cases."""
    driver_records = [record for record in records if record.severity != _STATUS_SEVERITY]
    records = [*merge_finding_records(driver_records), *_group_by_status(journal)]
    pairs = list(zip(records, _count_cases(journal, records), strict=True))
    pairs.sort(key=lambda pair: (pair[1].known == pair[1].total, pair[0].severity, -pair[1].total, pair[0].id))
    diagnosis = DiagnosisRecord(finding_records=[record for record, _ in pairs])
    _number_cases(journal, diagnosis, [counts for _, counts in pairs])
    for batch_index in diagnosis.findings:
        batch = journal.read_record(batch_index)
        if batch.format and batch.captures and sum(map(len, diagnosis.pixels.values())) < _MAX_PIXEL_TEXTS:
            diagnosis.pixels[batch_index] = dict(describe_sweep_pixels(journal, batch))
    reported = ReportedFindings([], [], diagnosis)
    for record, counts in pairs:
        finding = _build_finding(journal, record, counts, [other for other in records if other is not record])
        (reported.known if counts.known == counts.total else reported.new).append(finding)
    return reported
