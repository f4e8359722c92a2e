"""Computes the cells of the HTML report's heat maps of source factor by destination factor."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from blendcheck.case_names import TRIPLE_COUNT
from blendcheck.reports.store.journal import SweepTable
from blendcheck.reports.store.status import FAILS_JOB, IS_TESTED, STATUS_LABELS
from blendcheck.reports.views.factors import find_max_error_rows, get_failure_mask

_VARIANT_PASS, _BASE_PASS, _KNOWN_FAILURE, _NEW_FAILURE = range(4)


class HeatMapCell(NamedTuple):
    """Aggregates the cases of one format that share an (equation, source, destination) triple in a channel group.

    The fields from `error` onward describe one representative case.
    """

    channel_group: int  # 0 for RGB, 1 for alpha.
    triple_index: int  # An index into `list_triple_names()`.
    case_count: int
    mismatch_count: int
    error: float
    allowed_error: float
    other_triple_index: int  # The triple of the other channel group.
    variant: str
    status: str


def _iter_channel_group_cells(table: SweepTable, channel_group: int) -> Iterator[HeatMapCell]:
    cases = table.cases
    tested_rows = np.flatnonzero(IS_TESTED[cases["raw"]])
    triples = table.triple_indices[:, channel_group][tested_rows]
    is_mismatch = get_failure_mask(cases, channel_group)[tested_rows]
    # The representative case of a cell has the highest rank. Ties go to the largest error.
    ranks = np.where(table.is_base[tested_rows], _BASE_PASS, _VARIANT_PASS).astype(np.uint8)
    ranks[is_mismatch] = np.where(FAILS_JOB[cases["status"][tested_rows[is_mismatch]]], _NEW_FAILURE, _KNOWN_FAILURE)
    max_ranks = np.zeros(TRIPLE_COUNT, np.uint8)
    np.maximum.at(max_ranks, triples, ranks)
    has_max_rank = ranks == max_ranks[triples]
    rows = tested_rows[has_max_rank]
    max_error_rows = find_max_error_rows(triples[has_max_rank], cases["error"][:, channel_group][rows], TRIPLE_COUNT)
    case_counts = np.bincount(triples, minlength=TRIPLE_COUNT)
    mismatch_counts = np.bincount(triples[is_mismatch], minlength=TRIPLE_COUNT)
    tested_triples = np.flatnonzero(case_counts)
    representative_rows = rows[max_error_rows[tested_triples]]
    columns = (
        tested_triples,
        case_counts[tested_triples],
        mismatch_counts[tested_triples],
        cases["error"][representative_rows, channel_group],
        cases["allowed"][representative_rows, channel_group],
        table.triple_indices[representative_rows, 1 - channel_group],
        cases["variant"][representative_rows],
        cases["status"][representative_rows],
    )
    for *numeric_fields, variant, status in zip(*(column.tolist() for column in columns), strict=True):
        yield HeatMapCell(channel_group, *numeric_fields, table.variants[variant], STATUS_LABELS[status])  # type: ignore[call-arg]


def build_cells(table: SweepTable) -> list[HeatMapCell]:
    return [
        cell
        for channel_group in range(2 if table.format.has_alpha else 1)
        for cell in _iter_channel_group_cells(table, channel_group)
    ]
