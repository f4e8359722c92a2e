"""Loads the failures of a stored run as observations. It reads raw statuses only, so expectations have no effect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from blendcheck.conformance.cases.batches import RowIndices, SweepBatch
from blendcheck.conformance.comparison.prefilter import get_join_key
from blendcheck.conformance.comparison.replay import rebuild_batch, replay_case
from blendcheck.conformance.comparison.script_mismatches import iter_pixel_mismatches, iter_query_mismatches
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, resolve_last_draw, resolve_tile
from blendcheck.conformance.diagnosis.observations.observation import (
    Observation,
    Symptom,
    SymptomKind,
    classify_errors,
    get_unexpected_error_symptom,
    is_missing_draw_error,
    is_tile_affected,
    observe_pixels,
    observe_query,
    observe_symptom,
)
from blendcheck.references.formats import BoolArray, FloatArray
from blendcheck.references.gl import GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.reset import WARM_UP_STATE
from blendcheck.references.state import to_state_array
from blendcheck.references.trace import TileLocation
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import CHANNEL_GROUP_BITS, BatchRecord, NoteReason
from blendcheck.reports.store.status import IS_DRIVER_FAILURE, Status

SYMPTOM_BY_STATUS = {Status.CRASH: Symptom(SymptomKind.CRASH), Status.TIMEOUT: Symptom(SymptomKind.TIMEOUT)}
_MAX_TILES_PER_CASE = 24  # Counts mismatching tiles with a distinct attachment, format and blend state.
_MAX_PASSING_ROWS_PER_SWEEP = 48
_MAX_SCRIPT_TILES = 2000  # If many scripts fail, each contributes fewer tiles, but at least two.
Item = TypeVar("Item")


@dataclass(eq=False)
class Failure:
    """One mismatch of a script, or the cases of one sweep that have the same kind of evidence."""

    batch: SweepBatch | None  # None for a script.
    batch_index: int
    case_rows: RowIndices  # For each row of `observation`, the row of its case in the batch.
    observation: Observation
    errors: FloatArray | None = None  # In codes or ulps, of shape (rows, 2).
    is_pending: BoolArray = field(init=False)  # Shape (rows, 2). True for mismatches not assigned to a finding.

    def __post_init__(self) -> None:
        self.is_pending = self.observation.kinds != SymptomKind.NONE


def _list_sweep_tiles(journal: Journal, batch: SweepBatch, rows: RowIndices) -> Iterator[tuple[RowIndices, DrawnTile]]:
    """Yield `rows` by variant, each part with a tile that has a row for each of its cases."""
    previous_states = np.concatenate([to_state_array(WARM_UP_STATE), batch.states[:-1]])
    for sweep_rows, sweep in batch.iter_sweeps(rows, journal.capabilities, journal.seed):
        script = batch.build_script(int(sweep_rows[-1]), journal.capabilities, journal.seed, after_previous=True)
        trace = interpret_script(script, journal.capabilities, records_snapshots=True)
        tile = resolve_tile(script, trace, TileLocation(0, 0, script.tile_counts[0] - 1))
        yield sweep_rows, tile.replace_states(sweep.states, previous_states[sweep_rows])


def _load_sweep_mismatches(journal: Journal, record: BatchRecord, batch: SweepBatch) -> Iterator[Failure]:
    pixels_by_row: dict[int, Any] = {}
    for capture in record.captures:
        pixels_by_row.update(zip(capture.rows, capture.images[0].decompress_pixels(), strict=True))
    captured_rows = np.array(sorted(pixels_by_row), np.intp)
    uncaptured_rows = np.setdiff1d(np.flatnonzero(record.cases["wrong"]), captured_rows)
    for selected_rows in filter(len, (captured_rows, uncaptured_rows)):
        for rows, tile in _list_sweep_tiles(journal, batch, selected_rows):
            cases = record.cases[rows]
            is_mismatch = cases["wrong"][:, None] & np.array(CHANNEL_GROUP_BITS) > 0
            kinds = classify_errors(cases["error"], is_mismatch, tile.color_format)
            actual = np.array([pixels_by_row[row] for row in rows.tolist()]) if rows[0] in pixels_by_row else None
            yield Failure(batch, record.index, rows, Observation(tile, kinds, (), actual), cases["error"])


def _load_sweep_failures(journal: Journal, record: BatchRecord, batch: SweepBatch) -> Iterator[Failure]:
    yield from _load_sweep_mismatches(journal, record, batch)
    rows_by_symptom: dict[Symptom, list[int]] = {}
    for row in np.flatnonzero(IS_DRIVER_FAILURE[record.cases["raw"]] & (record.cases["wrong"] == 0)).tolist():
        symptom = (
            SYMPTOM_BY_STATUS.get(record.cases["raw"][row]) if record.get_reason(row) is NoteReason.OTHER else None
        )
        if record.get_reason(row) is NoteReason.REJECTED_STATE:
            errors = [error for error in GlError if record.get_note(row).endswith(error.name)]
            symptom = get_unexpected_error_symptom(int(errors[0])) if errors else None
        if symptom:
            rows_by_symptom.setdefault(symptom, []).append(row)
    for symptom, symptom_rows in rows_by_symptom.items():
        for rows, tile in _list_sweep_tiles(journal, batch, np.array(symptom_rows)):
            yield Failure(batch, record.index, rows, observe_symptom(tile, symptom))


def _load_script_failures(journal: Journal, record: BatchRecord, row: int, max_tile_count: int) -> Iterator[Failure]:
    script, trace, readback = replay_case(record, row, journal.capabilities, journal.seed)
    rows = np.array([row])
    symptom = SYMPTOM_BY_STATUS.get(record.cases["raw"][row])
    if symptom and record.get_reason(row) is NoteReason.OTHER:
        yield Failure(None, record.index, rows, observe_symptom(resolve_last_draw(script, trace), symptom))
    if readback is None:
        return
    query_mismatches = list(iter_query_mismatches(trace, readback))
    for mismatch in query_mismatches:
        yield Failure(None, record.index, rows, observe_query(script, trace, mismatch))
        if not is_missing_draw_error(mismatch):
            break  # The driver's state now differs from the model's, so later results are no evidence of a second bug.
    seen_states = set()
    for tile_mismatch in iter_pixel_mismatches(script, trace, readback, journal.tolerances):
        if any(is_tile_affected(trace, tile_mismatch.location, mismatch) for mismatch in query_mismatches):
            continue
        observation = observe_pixels(script, trace, tile_mismatch)
        state_key = (
            tile_mismatch.location.attachment_index,
            observation.tile.color_format,
            get_join_key(observation.tile.focus.blend),
        )
        if state_key not in seen_states:
            errors = np.array([[tile_mismatch.comparison.severity.max()] * 2])
            yield Failure(None, record.index, rows, observation, errors)
        seen_states.add(state_key)
        if len(seen_states) == max_tile_count:
            return


def load_failures(journal: Journal) -> Iterator[Failure]:
    """Yield the failures in `journal`, except those that have only a note, such as an incomplete framebuffer."""
    script_count = sum(np.count_nonzero(IS_DRIVER_FAILURE[record.cases["raw"]]) for record in journal.iter_records(""))
    max_tile_count = int(np.clip(_MAX_SCRIPT_TILES // max(script_count, 1), 2, _MAX_TILES_PER_CASE))
    for record in journal.iter_records():
        failing_rows = np.flatnonzero(IS_DRIVER_FAILURE[record.cases["raw"]])
        if not len(failing_rows):
            continue
        batch = rebuild_batch(record)
        if isinstance(batch, SweepBatch):
            yield from _load_sweep_failures(journal, record, batch)
            continue
        for row in failing_rows.tolist():
            yield from _load_script_failures(journal, record, row, max_tile_count)


def sample_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    indices = np.linspace(0, len(items) - 1, min(len(items), max_count)).astype(np.intp)
    return [items[index] for index in indices.tolist()]


def load_passing_sweeps(journal: Journal) -> Iterator[Observation]:
    """Yield a sample of the passing cases of each sweep."""
    for record in journal.iter_records():
        batch = rebuild_batch(record)
        passing_rows = np.flatnonzero(record.cases["raw"] == Status.PASS)
        if isinstance(batch, SweepBatch) and len(passing_rows):
            for rows, tile in _list_sweep_tiles(journal, batch, passing_rows):
                sample = np.array(sample_evenly(range(len(rows)), _MAX_PASSING_ROWS_PER_SWEEP))
                yield observe_symptom(tile.select_rows(sample), Symptom(SymptomKind.NONE))
