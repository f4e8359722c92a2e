"""Runs the stages of the diagnosis. It reads no expectation, so a baseline cannot change its result."""

import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from blendcheck.common.errors import NoDriverError
from blendcheck.conformance.diagnosis.findings.blame import classify_factors
from blendcheck.conformance.diagnosis.findings.correlation import Correlation
from blendcheck.conformance.diagnosis.findings.grouping import FailureGroup, assign_by_conditions
from blendcheck.conformance.diagnosis.findings.notes import group_by_note
from blendcheck.conformance.diagnosis.findings.search import search_causes
from blendcheck.conformance.diagnosis.findings.titles import SYMPTOM_TEXTS, describe_effect, format_title
from blendcheck.conformance.diagnosis.observations.failures import SYMPTOM_BY_STATUS, load_failures
from blendcheck.conformance.diagnosis.observations.observation import WORKER_FAILURES, SymptomKind
from blendcheck.conformance.diagnosis.reduction.experiments import ExperimentLimitError, ExperimentRunner
from blendcheck.references.formats import BoolArray
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import BatchRecord, Evidence, FindingRecord
from blendcheck.reports.store.status import IS_DRIVER_FAILURE, Status
from blendcheck.runners.gl_text import format_step

_MAX_REDUCED_STEPS = 40  # The length limit of `FindingRecord.reduced_steps`.


def _describe_exception(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def _mark_incomplete(records: Iterable[FindingRecord], internal_error: str) -> None:
    for record in records:
        if record.evidence is not Evidence.EXPERIMENT:
            record.internal_error = internal_error


def _group_failures(journal: Journal, runner: ExperimentRunner | None) -> list[FindingRecord]:
    failures = list(load_failures(journal))
    correlation = Correlation(journal)
    # An experiment on a crash or a hang costs a worker restart, so for sweeps the run's passing cases are used.
    sweep_crashes = [
        failure for failure in failures if failure.batch and failure.observation.kinds[0, 0] in WORKER_FAILURES
    ]
    groups = list(map(correlation.add_conditions, correlation.group_failures(sweep_crashes)))
    for group in groups:
        if group.cause.conditions:
            assign_by_conditions(group, failures, None)
    is_complete = False
    internal_error = ""
    if runner:
        try:
            search_causes(groups, failures, runner, journal.seed)
            is_complete = True
        except (ExperimentLimitError, NoDriverError, KeyboardInterrupt):
            runner.cancel_experiments()
        except Exception as error:
            runner.cancel_experiments()
            internal_error = _describe_exception(error)
    remaining_groups = correlation.group_failures(failures)
    # After a complete search, the pending failures do not recur in isolation, so no conditions are inferred for them.
    groups += remaining_groups if is_complete else map(correlation.add_conditions, remaining_groups)
    records = [_build_record(group) for group in groups if group.members]
    _mark_incomplete(records, internal_error)
    return records


def _build_record(group: FailureGroup) -> FindingRecord:
    cause = group.cause
    effect = describe_effect(group)
    rows_by_batch: dict[int, list[np.ndarray]] = defaultdict(list)
    reproduced_cases = set()
    format_counts = Counter[str]()
    max_errors: dict[str, float] = {}
    for failure, is_member in group.members.items():
        rows = failure.case_rows[is_member.any(axis=1)]
        rows_by_batch[failure.batch_index].append(rows)
        tile = failure.observation.tile
        if tile.focus.script.framebuffers and (tile.writes or cause.symptom.kind is not SymptomKind.QUERY):
            format_counts[tile.color_format.name] += len(rows)
        if failure.errors is not None:
            name = tile.color_format.name
            max_errors[name] = max(max_errors.get(name, 0), float(failure.errors[is_member].max()))
        if cause.hypothesis and failure.observation.actual is not None and failure not in group.reduced_members:
            reproduced_cases |= {(failure.batch_index, row) for row in rows.tolist()}
    steps = cause.example.tile.focus.script.steps[:-1] if cause.is_reduced else ()
    blamed_factors, suspect_factors = classify_factors(group)
    record = FindingRecord(
        id=cause.id,
        severity=int(cause.symptom.kind),
        title=format_title(effect, cause),
        conditions=list(map(str, cause.conditions)),
        evidence=Evidence.EXPERIMENT if cause.is_reduced else Evidence.CORRELATION,
        reduced_steps=list(map(format_step, steps[:_MAX_REDUCED_STEPS])),
        reproduced_count=len(reproduced_cases),
        format_counts=dict(format_counts),
        max_errors=max_errors,
        blamed_factors=blamed_factors,
        suspect_factors=suspect_factors,
    )
    for batch_index, parts in rows_by_batch.items():
        record.add_cases(batch_index, np.concatenate(parts))
    return record


def _group_remaining_cases(journal: Journal, records: list[FindingRecord]) -> list[FindingRecord]:
    """Group the failing cases that are in none of `records`."""

    def select_cases(batch: BatchRecord) -> BoolArray:
        is_ungrouped: BoolArray = IS_DRIVER_FAILURE[batch.cases["raw"]]
        for record in records if is_ungrouped.any() else ():
            is_ungrouped[record.get_rows(batch.index)] = False
        return is_ungrouped

    def describe_status(status: Status) -> tuple[str, int]:
        kind = SYMPTOM_BY_STATUS[status].kind if status in SYMPTOM_BY_STATUS else SymptomKind.LARGE_ERROR
        return SYMPTOM_TEXTS.get(kind, ""), int(kind)

    return group_by_note(journal, "raw", select_cases, describe_status)


def diagnose_run(journal: Journal, runner: ExperimentRunner | None = None) -> list[FindingRecord]:
    """Return findings that contain every failing case. If `runner` is None, derive them only from `journal`.

    After an internal error, the cases that have no finding yet are grouped by correlation, or else by their notes.
    """
    try:
        records = _group_failures(journal, runner)
    except Exception as error:
        records = _group_remaining_cases(journal, [])
        _mark_incomplete(records, _describe_exception(error))
        return records
    return [*records, *_group_remaining_cases(journal, records)]
