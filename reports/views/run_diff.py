"""Compares two runs by raw status, so that baselines do not affect the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.case_names import format_sweep_names
from blendcheck.common.formatting import escape_control_characters, format_count, format_error, format_signed_number
from blendcheck.reports.store.records import CASE_DTYPE, CaseArray
from blendcheck.reports.store.status import IS_DRIVER_FAILURE, IS_TESTED, STATUS_LABELS, Status
from blendcheck.reports.store.stored_run import StoredRun
from blendcheck.reports.views.notices import ERROR_UNIT_LEGEND
from blendcheck.reports.views.terminal import StyledLine, list_other_conditions

_MAX_CASES_PER_CAUSE = 3
_MAX_CAUSES_PER_KIND = 12
# Smaller changes in a format's mean or worst error, or in its correctly rounded fraction, are not shown.
_PRECISION_CHANGE_THRESHOLD = 0.02
# A case that fails in both runs is a regression if its new error exceeds factor * old error + margin, in codes (LSBs)
# or ulps.
_ERROR_GROWTH_FACTOR = 2
_ERROR_GROWTH_MARGIN = 2
_DIFF_STATUS_LABELS = [label.replace(Status.MISSING.label, "not run") for label in STATUS_LABELS]
_NOT_SELECTED_CAUSE = "not in the selection"


class ChangeKind(Enum):
    REGRESSION = "Regressions"
    LOST_COVERAGE = "Lost coverage"
    FIX = "Fixes"
    NEW_COVERAGE = "New coverage"


class _AlignedCases(NamedTuple):
    """The cases of one run, in the same row order as the other run's. A case that the run lacks is Missing."""

    cases: CaseArray
    cause_indices: NDArray[np.intp]  # One index into `cause_texts` per case.
    cause_texts: list[str]


@dataclass
class _ChangeGroup:
    count: int = 0
    lines: list[str] = field(default_factory=list)


class RunDiff:
    def __init__(self, before: StoredRun, after: StoredRun, *, list_all: bool = False) -> None:
        self._runs = before, after
        self._list_all = list_all
        self._has_same_inputs = before.journal.seed == after.journal.seed
        self.changes_by_kind: dict[ChangeKind, dict[str, _ChangeGroup]] = {kind: {} for kind in ChangeKind}
        self._add_scripts()
        for prefix in sorted({*before.journal.prefixes, *after.journal.prefixes}):
            self._add_sweeps(prefix)

    @property
    def is_worse(self) -> bool:
        return bool(self.changes_by_kind[ChangeKind.REGRESSION] or self.changes_by_kind[ChangeKind.LOST_COVERAGE])

    def _classify_changes(
        self,
        old: _AlignedCases,
        new: _AlignedCases,
        list_names: Callable[[NDArray[np.intp]], list[str]],
        *,
        compare_errors: bool,
    ) -> None:
        old_statuses = old.cases["raw"]
        new_statuses = new.cases["raw"]
        old_error, new_error = (np.maximum(*aligned.cases["error"].T) for aligned in (old, new))
        still_fails = (old_statuses == Status.FAIL) & (new_statuses == Status.FAIL)
        has_error_grown = (
            still_fails & (new_error > _ERROR_GROWTH_FACTOR * old_error + _ERROR_GROWTH_MARGIN) & compare_errors
        )
        has_become_fatal = (
            (old_statuses == Status.FAIL) & IS_DRIVER_FAILURE[new_statuses] & (new_statuses != Status.FAIL)
        )
        is_new_failure = IS_DRIVER_FAILURE[new_statuses] & ~IS_DRIVER_FAILURE[old_statuses]
        # Each kind has a mask of its cases, and the run whose finding or note gives their cause.
        kinds = {
            ChangeKind.REGRESSION: (is_new_failure | has_become_fatal | has_error_grown, new),
            ChangeKind.LOST_COVERAGE: (IS_TESTED[old_statuses] & ~IS_TESTED[new_statuses], new),
            ChangeKind.FIX: (IS_DRIVER_FAILURE[old_statuses] & (new_statuses == Status.PASS), old),
            ChangeKind.NEW_COVERAGE: (~IS_TESTED[old_statuses] & (new_statuses == Status.PASS), old),
        }
        for kind, (is_of_kind, cause_source) in kinds.items():
            for cause_index in np.unique(cause_source.cause_indices[is_of_kind]).tolist():
                rows = np.flatnonzero(is_of_kind & (cause_source.cause_indices == cause_index))
                change_group = self.changes_by_kind[kind].setdefault(
                    cause_source.cause_texts[cause_index], _ChangeGroup()
                )
                change_group.count += len(rows)
                if not self._list_all:
                    rows = rows[: _MAX_CASES_PER_CAUSE - len(change_group.lines)]
                for row, name in zip(rows.tolist(), list_names(rows), strict=True):
                    error_change = (
                        f" (error {format_error(old_error[row])} -> {format_error(new_error[row])})"
                        if has_error_grown[row]
                        else ""
                    )
                    old_label = _DIFF_STATUS_LABELS[old_statuses[row]]
                    new_label = _DIFF_STATUS_LABELS[new_statuses[row]]
                    change_group.lines.append(f"{name}: {old_label} -> {new_label}{error_change}")

    def _add_scripts(self) -> None:
        results_per_run = [_read_script_results(run) for run in self._runs]
        # An implicit control that passed has no row. It is compared only if the other run has a row for it.
        names = sorted({*results_per_run[0], *results_per_run[1]})
        aligned_runs = []
        for run, results in zip(self._runs, results_per_run, strict=True):
            passed_controls = _list_passed_controls(run)
            cases = np.zeros(len(names), CASE_DTYPE)
            indices_by_cause: dict[str, int] = {}
            cause_indices = np.zeros(len(names), np.intp)
            for row, name in enumerate(names):
                default_result = (Status.PASS, "") if name in passed_controls else (Status.MISSING, _NOT_SELECTED_CAUSE)
                status, cause = results.get(name, default_result)
                cases["raw"][row] = status
                cause_indices[row] = indices_by_cause.setdefault(cause, len(indices_by_cause))
            aligned_runs.append(_AlignedCases(cases, cause_indices, list(indices_by_cause)))
        self._classify_changes(
            aligned_runs[0], aligned_runs[1], lambda rows: [names[row] for row in rows], compare_errors=False
        )

    def _add_sweeps(self, prefix: str) -> None:
        tables = [run.journal.read_sweep_table(prefix) for run in self._runs]
        variants = sorted({*tables[0].variants, *tables[1].variants})
        keys_per_table = [table.get_sort_keys(variants) for table in tables]
        keys = np.sort(np.concatenate(keys_per_table))
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        name_fields = np.zeros(len(keys), CASE_DTYPE)
        aligned_runs = []
        for run, table, table_keys in zip(self._runs, tables, keys_per_table, strict=True):
            rows = np.searchsorted(keys, table_keys)
            cases = np.zeros(len(keys), CASE_DTYPE)
            cases["raw"] = Status.MISSING
            _view_as_bytes(cases)[rows] = _view_as_bytes(table.cases)
            name_fields["state"][rows] = table.cases["state"]
            variant_indices = np.array([variants.index(variant) for variant in table.variants], np.uint8)
            name_fields["variant"][rows] = variant_indices[table.cases["variant"]]
            finding_numbers = table.get_finding_numbers(run.diagnosis).astype(np.intp)
            cause_indices = np.zeros(len(keys), np.intp)
            is_explained = (finding_numbers > 0) & IS_DRIVER_FAILURE[table.cases["raw"]]
            cause_indices[rows] = np.where(is_explained, len(table.notes) + finding_numbers, 1 + table.cases["note"])
            aligned_runs.append(
                _AlignedCases(cases, cause_indices, [_NOT_SELECTED_CAUSE, *table.notes, *_describe_findings(run)])
            )

        def list_names(rows: NDArray[np.intp]) -> list[str]:
            return format_sweep_names(prefix, name_fields["state"][rows], variants, name_fields["variant"][rows])

        self._classify_changes(aligned_runs[0], aligned_runs[1], list_names, compare_errors=self._has_same_inputs)

    def _iter_precision_changes(self) -> Iterator[str]:
        old_rows = {row.format: row for row in self._runs[0].summary.precision}
        for new in self._runs[1].summary.precision:
            if not (old := old_rows.get(new.format)):
                continue
            deltas = (
                new.worst_error - old.worst_error,
                new.mean_error - old.mean_error,
                new.correctly_rounded - old.correctly_rounded,
            )
            if max(map(abs, deltas)) >= _PRECISION_CHANGE_THRESHOLD:
                yield (
                    f"{new.format}: worst error {format_error(old.worst_error)} "
                    f"-> {format_error(new.worst_error)} {new.unit}, "
                    f"mean {format_signed_number(old.mean_error)} -> {format_signed_number(new.mean_error)}, "
                    f"correctly rounded {old.correctly_rounded:.1%} -> {new.correctly_rounded:.1%}"
                )

    def _iter_change_lines(self, kind: ChangeKind) -> Iterator[StyledLine]:
        causes = sorted(self.changes_by_kind[kind].items(), key=lambda pair: -pair[1].count)
        yield f"{kind.value}: {sum(change_group.count for _, change_group in causes):,}", "bold"
        listed_causes = causes if self._list_all else causes[:_MAX_CAUSES_PER_KIND]
        for cause, change_group in listed_causes:
            yield f"  {change_group.count:,}: {cause or 'unknown cause'}", ""
            yield from ((f"    {line}", "dim") for line in change_group.lines)
        if omitted_causes := causes[len(listed_causes) :]:
            omitted_count = sum(change_group.count for _, change_group in omitted_causes)
            yield f"  {omitted_count:,} for {format_count(len(omitted_causes), 'other cause')}", ""

    def _iter_report_lines(self) -> Iterator[StyledLine]:
        for label, run in zip(("Before:", "After: "), self._runs, strict=True):
            summary = run.summary
            build = f", build {summary.driver.fingerprint}" if summary.driver.libraries else ""
            yield f"{label} {summary.driver.renderer}, {summary.driver.version}{build} ({summary.scope})", ""
            yield from (
                (f"  It departs from the specification's range: {text}", "yellow") for text in summary.departures
            )
        if not self._has_same_inputs:
            yield "The runs used different --seed values, so their inputs differ.", "yellow"
        yield ERROR_UNIT_LEGEND, "dim"
        for kind in ChangeKind:
            yield from self._iter_change_lines(kind)
        precision_changes = list(self._iter_precision_changes())
        yield f"Precision changes: {format_count(len(precision_changes), 'format')}", "bold"
        yield from ((f"  {line}", "") for line in precision_changes)
        if any(
            change_group.count > len(change_group.lines)
            for causes in self.changes_by_kind.values()
            for change_group in causes.values()
        ):
            yield "--all lists every case.", "dim"
        yield ("Worse than before", "bold red") if self.is_worse else ("No worse than before", "bold green")

    def format_lines(self) -> Iterator[StyledLine]:
        return ((escape_control_characters(text), style) for text, style in self._iter_report_lines())


def _view_as_bytes(cases: CaseArray) -> NDArray[Any]:
    """View each row of `cases` as opaque bytes, which numpy copies much faster than structured rows."""
    return cases.view(f"V{CASE_DTYPE.itemsize}")


def _describe_findings(run: StoredRun) -> list[str]:
    return ["; ".join([finding.title, *list_other_conditions(finding)]) for finding in run.summary.all_findings]


def _read_script_results(run: StoredRun) -> dict[str, tuple[int, str]]:
    """Map the name of each script case of `run` to its raw status and the text of its cause."""
    finding_texts = _describe_findings(run)
    results = {}
    for record in run.journal.iter_records(""):
        finding_numbers = run.diagnosis.get_finding_numbers(record.index, len(record.script_names)).tolist()
        for row, (name, raw_status) in enumerate(zip(record.script_names, record.cases["raw"].tolist(), strict=True)):
            results[name] = (
                raw_status,
                finding_texts[finding_numbers[row] - 1]
                if finding_numbers[row] and IS_DRIVER_FAILURE[raw_status]
                else record.get_note(row),
            )
    return results


def _list_passed_controls(run: StoredRun) -> set[str]:
    """Return the names of the controls that passed and have no row."""
    return {record.passed_control for record in run.journal.iter_records()}
