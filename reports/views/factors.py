"""Formats the per-factor table as sentences and table cells."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from blendcheck.common.formatting import format_count, format_error, format_list
from blendcheck.references.formats import FORMATS
from blendcheck.references.state import FACTOR_PARAMETER_NAMES, Factor
from blendcheck.reports.store.records import CHANNEL_GROUP_BITS, CaseArray
from blendcheck.reports.store.status import IS_DRIVER_FAILURE
from blendcheck.reports.store.summary import RIGHT, UNDETERMINED, WRONG, FactorRow, Summary

_MAX_LISTED_FORMATS = 3


def get_failure_mask(cases: CaseArray, channel_group: int) -> NDArray[np.bool_]:
    """Return a mask of the `cases` that fail in `channel_group` (0 for RGB, 1 for alpha).

    A failure without mismatching channels, such as a crash, counts for both channel groups.
    """
    mismatch_bits = cases["wrong"]
    is_group_affected = (mismatch_bits & CHANNEL_GROUP_BITS[channel_group] > 0) | (mismatch_bits == 0)
    return np.asarray(IS_DRIVER_FAILURE[cases["raw"]] & is_group_affected)


def find_max_error_rows(
    group_indices: NDArray[np.integer], errors: NDArray[np.float32], group_count: int
) -> NDArray[np.intp]:
    """Return the index into `errors` of the maximum of each group, or -1 for an empty group."""
    max_errors = np.full(group_count, -1, np.float32)
    np.maximum.at(max_errors, group_indices, errors)
    candidate_rows = np.flatnonzero(errors == max_errors[group_indices])
    max_error_rows = np.full(group_count, -1, np.intp)
    max_error_rows[group_indices[candidate_rows[::-1]]] = candidate_rows[::-1]
    return max_error_rows


def group_by_factor(rows: list[FactorRow]) -> dict[str, list[FactorRow]]:
    """Group `rows` by factor name, in the order of the `Factor` enum."""
    rows_by_factor: dict[str, list[FactorRow]] = {factor.name: [] for factor in Factor}
    for row in rows:
        rows_by_factor[row.factor].append(row)
    return {factor: factor_rows for factor, factor_rows in rows_by_factor.items() if factor_rows}


def _select_representative_row(rows: list[FactorRow]) -> FactorRow:
    """Return the row with the largest error on RGBA8, or on the first format if `rows` has no RGBA8.

    Errors on different formats are not comparable.
    """
    format_name = "rgba8" if any(row.format == "rgba8" for row in rows) else rows[0].format
    return max((row for row in rows if row.format == format_name), key=lambda row: row.worst_error)


def _has_new_finding(row: FactorRow, summary: Summary) -> bool:
    return bool(row.findings) and row.findings[0] <= len(summary.findings)


def _describe_faulty_factor(factor: str, rows: list[FactorRow], summary: Summary) -> str:
    slots = [slot for slot in FACTOR_PARAMETER_NAMES if any(row.slot == slot for row in rows)]
    formats = sorted(dict.fromkeys(row.format for row in rows), key=lambda name: name != "rgba8")
    representative = _select_representative_row(rows)
    sentence = (
        f"{factor} is wrong in {format_list(slots, len(FACTOR_PARAMETER_NAMES))} "
        f"on {format_list(formats, _MAX_LISTED_FORMATS)}"
    )
    if representative.worst_error:
        format_clause = f" on {representative.format}" if len(formats) > 1 else ""
        sentence += (
            f": off by {format_error(representative.worst_error)} {representative.unit}{format_clause}, "
            f"where {format_error(representative.allowed)} is allowed"
        )
    if representative.findings:
        label = "finding" if _has_new_finding(representative, summary) else "known finding"
        sentence += f" ({label} {representative.findings[0]})"
    return sentence


def iter_factor_sentences(summary: Summary, rows: list[FactorRow]) -> Iterator[str]:
    """Yield sentences that summarize `rows`: the faulty, correct and undetermined factors, then other mismatches."""
    rows_by_factor = group_by_factor(rows)
    faulty_rows = group_by_factor([row for row in rows if row.blamed])
    for factor, factor_rows in faulty_rows.items():
        for is_new in (True, False):
            if matching_rows := [row for row in factor_rows if _has_new_finding(row, summary) == is_new]:
                yield _describe_faulty_factor(factor, matching_rows, summary) + "."
    undetermined = group_by_factor(
        [row for row in rows if row.verdict == UNDETERMINED and row.factor not in faulty_rows]
    )
    right_count = len(rows_by_factor) - len(faulty_rows) - len(undetermined)
    if right_count == len(rows_by_factor):
        formats = format_count(len({row.format for row in rows}), "format")
        yield f"No fault was found in the {format_count(len(rows_by_factor), 'factor')} tested on {formats}."
    elif right_count:
        qualifier = "" if undetermined else "the other "
        yield f"No fault was found in {qualifier}{format_count(right_count, 'factor')}."
    if undetermined:
        formats = format_list(
            list(dict.fromkeys(row.format for factor_rows in undetermined.values() for row in factor_rows)),
            _MAX_LISTED_FORMATS,
        )
        names = format_list(list(undetermined), _MAX_LISTED_FORMATS)
        yield f"Undetermined on {formats}, because no case passes or a mismatch has an unknown cause: {names}."
    formats_by_finding: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        if not row.blamed:
            for finding_number in row.findings:
                formats_by_finding[finding_number].add(row.format)
    factor_finding_numbers = {row.findings[0] for row in rows if row.blamed and row.findings}
    for finding_number in sorted(formats_by_finding.keys() - factor_finding_numbers)[: _MAX_LISTED_FORMATS + 1]:
        label = "finding" if finding_number <= len(summary.findings) else "known finding"
        format_names = format_list(
            sorted(formats_by_finding[finding_number], key=list(FORMATS).index), _MAX_LISTED_FORMATS
        )
        yield f"Mismatches on {format_names} belong to {label} {finding_number}, which is not attributed to a factor."


def format_slot_verdict(rows: list[FactorRow], slot: str) -> str:
    """Return the verdict on a factor in the parameter `slot`. `rows` are that factor's rows for all formats."""
    slot_rows = [row for row in rows if row.slot == slot]
    for verdict, label in ((WRONG, "WRONG"), (UNDETERMINED, UNDETERMINED)):
        if formats := [row.format for row in slot_rows if row.verdict == verdict]:
            return f"{label} on {formats[0] if len(formats) == 1 else format_count(len(formats), 'format')}"
    return RIGHT if slot_rows else "not tested"
