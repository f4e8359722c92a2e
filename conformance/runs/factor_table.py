"""Computes the per-factor table of a run: the verdict on each factor, in each parameter and on each format."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.formats import FORMATS
from blendcheck.references.state import PARAMETER_NAMES, WEIGHTED_EQUATIONS, Factor, is_member
from blendcheck.reports.store.journal import Journal, SweepTable
from blendcheck.reports.store.records import DiagnosisRecord, FindingRecord
from blendcheck.reports.store.status import FAILS_JOB, IS_TESTED
from blendcheck.reports.store.summary import RIGHT, UNDETERMINED, WRONG, FactorRow
from blendcheck.reports.views.factors import find_max_error_rows, get_failure_mask

_FACTORS = list(Factor)
_FACTOR_INDICES = np.zeros(1 << 16, np.uint8)
_FACTOR_INDICES[_FACTORS] = range(len(_FACTORS))


class _FactorTable:
    """Counts cases by factor, except under MIN and MAX and in the alpha parameters of a format without alpha."""

    def __init__(self, records: Sequence[tuple[int, FindingRecord]]) -> None:
        """`records` has each finding with its number."""
        self._blamed: dict[tuple[str, int, int], list[int]] = {}  # Finding numbers by (format, column, factor).
        for number, record in records:
            for key in record.blamed_factors:
                self._blamed.setdefault(key, []).extend([number] if number else [])
        self._suspect_keys = {key for _, record in records for key in record.suspect_factors}
        self._rows: dict[tuple[str, int, int], FactorRow] = {}

    def add_table(self, table: SweepTable, findings: NDArray[np.uint16]) -> None:
        cases = table.cases
        is_tested = IS_TESTED[cases["raw"]]
        for channel_group in range(2 if table.format.has_alpha else 1):
            is_counted = is_tested & is_member(cases["state"][:, 3 * channel_group], WEIGHTED_EQUATIONS)
            is_mismatch = get_failure_mask(cases, channel_group) & is_counted
            # Only base cases count toward `worst_error`, because other inputs have wide allowed ranges.
            passing_rows = np.flatnonzero(is_counted & ~is_mismatch & table.is_base)
            for column in (3 * channel_group + 1, 3 * channel_group + 2):
                factors = _FACTOR_INDICES[cases["state"][:, column]]
                counts = np.bincount(factors[is_counted], minlength=len(_FACTORS))
                max_error_rows = find_max_error_rows(
                    factors[passing_rows], cases["error"][:, channel_group][passing_rows], len(_FACTORS)
                )
                mismatches = np.flatnonzero(is_mismatch)
                for factor_index in np.flatnonzero(counts).tolist():
                    row = self._get_or_create_row(table, column, _FACTORS[factor_index])
                    row.cases += int(counts[factor_index])
                    if max_error_rows[factor_index] >= 0 and not row.blamed:
                        _update_max_error(row, cases[passing_rows[max_error_rows[factor_index]]], channel_group)
                    factor_rows = mismatches[factors[mismatches] == factor_index]
                    if len(factor_rows):
                        self._add_mismatches(row, table, factor_rows, findings[factor_rows], column)

    def _get_or_create_row(self, table: SweepTable, column: int, factor: Factor) -> FactorRow:
        key = table.format.name, column, int(factor)
        if key not in self._rows:
            self._rows[key] = FactorRow(
                factor=factor.name,
                slot=PARAMETER_NAMES[column],
                format=table.format.name,
                unit=table.format.error_unit,
                blamed=key in self._blamed,
                verdict=UNDETERMINED,
                cases=0,
                mismatches=0,
                other_mismatches=0,
                known_mismatches=0,
                worst_error=0.0,
                allowed=0.0,
                findings=list(self._blamed.get(key, ())),
            )
        return self._rows[key]

    def _add_mismatches(
        self, row: FactorRow, table: SweepTable, rows: NDArray[np.intp], findings: NDArray[np.uint16], column: int
    ) -> None:
        channel_group = column // 3
        blaming_numbers = self._blamed.get((row.format, column, Factor[row.factor]), [])
        factor_rows = rows[is_member(findings, tuple(blaming_numbers))] if blaming_numbers else rows[:0]
        row.mismatches += len(rows)
        row.other_mismatches += len(rows) - len(factor_rows)
        row.known_mismatches += int(np.count_nonzero(~FAILS_JOB[table.cases["status"][rows]]))
        numbers = np.flatnonzero(np.bincount(findings)).tolist()
        row.findings += [number for number in numbers if number and number not in row.findings]
        if len(factor_rows):
            _update_max_error(
                row,
                table.cases[factor_rows[table.cases["error"][:, channel_group][factor_rows].argmax()]],
                channel_group,
            )

    def list_rows(self) -> list[FactorRow]:
        for key, row in self._rows.items():
            if row.blamed:
                row.verdict = WRONG
            elif row.cases > row.mismatches and key not in self._suspect_keys:
                row.verdict = RIGHT
        formats = list(FORMATS)
        order = sorted(self._rows, key=lambda key: (formats.index(key[0]), _FACTOR_INDICES[key[2]], key[1]))
        return [self._rows[key] for key in order]


def _update_max_error(row: FactorRow, case: np.void, channel_group: int) -> None:
    if (error := round(float(case["error"][channel_group]), 3)) >= row.worst_error:
        row.worst_error = error
        row.allowed = round(float(case["allowed"][channel_group]), 3)


def build_factor_rows(
    journal: Journal, diagnosis: DiagnosisRecord, finding_numbers: Sequence[int] | None = None
) -> list[FactorRow]:
    """`finding_numbers` has the number of each of the diagnosis's findings. By default they count from 1."""
    records = diagnosis.finding_records or []
    factors = _FactorTable(list(zip(finding_numbers or range(1, len(records) + 1), records, strict=True)))
    for table in map(journal.read_sweep_table, journal.prefixes):
        factors.add_table(table, table.get_finding_numbers(diagnosis))
    return factors.list_rows()
