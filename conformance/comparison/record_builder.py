"""Builds the `BatchRecord` of a batch by comparing the readback of each sweep and script with the reference."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.case_names import get_triple_indices
from blendcheck.conformance.cases.batches import Batch, RowIndices, SweepBatch
from blendcheck.conformance.comparison import large_draws
from blendcheck.conformance.comparison.comparator import CHANNEL_BITS, CHANNEL_GROUPS, compare_sweep
from blendcheck.conformance.comparison.prefilter import DrawnPixels, compute_errors, find_mismatched_tiles
from blendcheck.conformance.comparison.script_mismatches import (
    Mismatch,
    PixelMismatch,
    find_first_mismatch,
    list_drawn_tiles,
)
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import BoolArray
from blendcheck.references.gl import GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.script import PIXELS_PER_TILE, Draw, Script, Sweep
from blendcheck.references.state import BlendState
from blendcheck.references.support import is_framebuffer_required
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.trace import Trace
from blendcheck.reports.store.records import (
    CASE_DTYPE,
    MAX_CAPTURES,
    BatchRecord,
    CaptureRecord,
    ImageRecord,
    NoteReason,
)
from blendcheck.reports.store.status import Status
from blendcheck.runners.backend import Readback
from blendcheck.runners.gl_text import describe_gl_error

_MAX_SCRIPT_NOTE_LENGTH = 500


class ScriptResult(NamedTuple):
    row: int
    script: Script
    readback: Readback


class _TracedScript(NamedTuple):
    row: int
    script: Script
    trace: Trace
    readback: Readback
    pixel_indices: list[int]  # For a full-image draw, the pixel indices that `script` was reduced to.
    input_descriptions: list[str]  # Descriptions of the inputs that the mismatched pixels have in common.


def _reduce_to_tile(case: _TracedScript, capabilities: Capabilities, tolerances: Tolerances) -> _TracedScript:
    """Reduce the full-image draw of `case` to one tile of mismatched pixels, or to its first tile if all pass."""
    (tile,) = case.trace.tiles.values()
    actual = case.readback.pixels[0, 0].reshape(-1, 4)[: case.script.pixel_count]
    errors = compute_errors(DrawnPixels(tile.color_format, tile.initial_texels, tile.blends, actual), tolerances)
    pixel_indices = list(range(PIXELS_PER_TILE))
    input_descriptions = []
    if errors.any():
        pixel_indices = large_draws.select_representative_pixels(errors)
        input_descriptions = large_draws.describe_failing_inputs(
            tile.blends[0].source, tile.initial_texels, errors > 0, tile.color_format
        )
    script = large_draws.reduce_to_pixels(case.script, pixel_indices)
    readback = Readback({(0, 0): actual[None, pixel_indices]}, case.readback.query_results)
    return _TracedScript(
        case.row, script, interpret_script(script, capabilities), readback, pixel_indices, input_descriptions
    )


class RecordBuilder:
    """Accumulates the results of one batch. Each case has the status Missing until a result is set."""

    def __init__(self, index: int, batch: Batch) -> None:
        self.cases = np.zeros(len(batch), CASE_DTYPE)
        self.cases["raw"] = Status.MISSING
        if isinstance(batch, SweepBatch):
            self.cases["state"] = batch.states
            self.cases["variant"] = batch.variant_indices
            self._record = BatchRecord(index=index, group=batch.group, format=batch.format, variants=batch.variants)
        else:
            self._record = BatchRecord(index=index, group=batch.group, script_names=batch.case_names)

    def _intern_note(self, note: str, reason: NoteReason) -> int:
        """Return the index of the pair (`note`, `reason`) in the record's notes, and append it if it is new."""
        record = self._record
        for index, text in enumerate(record.notes):
            if text == note and record.reasons.get(index, NoteReason.OTHER) is reason:
                return index
        if reason is not NoteReason.OTHER:
            record.reasons[len(record.notes)] = reason
        record.notes.append(note)
        return len(record.notes) - 1

    def set_status(
        self, rows: RowIndices | int | slice, status: Status, note: str = "", reason: NoteReason = NoteReason.OTHER
    ) -> None:
        self.cases["raw"][rows] = status
        self.cases["note"][rows] = self._intern_note(note, reason)

    def replace_with_skip(self, rows: RowIndices, note: str) -> None:
        """Discard the results and captures of the script cases at `rows`, and mark them Skip with `note`."""
        self.cases[rows] = np.zeros((), CASE_DTYPE)
        self._record.captures = [capture for capture in self._record.captures if capture.rows[0] not in rows]
        self.set_status(rows, Status.SKIP, note)

    def skip_illegal_states(self, batch: SweepBatch, rows: RowIndices, capabilities: Capabilities) -> RowIndices:
        """Mark as Skip the `rows` whose blend state `capabilities` does not support, and return the remaining rows."""
        # Support for the RGB triple and for the alpha triple is independent, so test each distinct triple once.
        default_triple = list(BlendState()[:3])
        for group_index in range(2):
            triples = get_triple_indices(batch.states[rows])[:, group_index]
            _, first_indices, inverse = np.unique(triples, return_index=True, return_inverse=True)
            is_supported = np.ones(len(rows), bool)
            for triple_index, state in enumerate(batch.states[rows[first_indices]].tolist()):
                probe_state = state[:3] + default_triple if group_index == 0 else default_triple + state[3:]
                if unsupported_reason := capabilities.get_unsupported_reason(BlendState.from_row(probe_state)):
                    self.set_status(rows[inverse == triple_index], Status.SKIP, unsupported_reason)
                    is_supported &= inverse != triple_index
            rows = rows[is_supported]
        return rows

    def _mark_rejected_states(self, rows: RowIndices, query_results: list[list[float]]) -> BoolArray:
        """Mark as Fail the `rows` that have a GL error in `query_results`. Return a mask of the rows with no error."""
        errors = np.array(query_results, np.int64)[:, 0]
        for error in np.unique(errors[errors != GlError.NO_ERROR]).tolist():
            self.set_status(rows[errors == error], Status.FAIL, describe_gl_error(error), NoteReason.REJECTED_STATE)
        return np.asarray(errors == GlError.NO_ERROR)

    def add_sweep(
        self, rows: RowIndices, sweep: Sweep, readback: Readback, capabilities: Capabilities, tolerances: Tolerances
    ) -> None:
        if readback.error_message:
            is_unlocated = readback.has_gl_error and not readback.query_results
            self.set_status(
                rows,
                Status.FAIL,
                readback.error_message,
                NoteReason.UNLOCATED_ERROR if is_unlocated else NoteReason.OTHER,
            )
            return
        actual = readback.pixels[0, 0][: len(rows)]
        if readback.query_results:
            is_accepted = self._mark_rejected_states(rows, readback.query_results)
            rows = rows[is_accepted]
            actual = actual[is_accepted]
            sweep = replace(sweep, states=sweep.states[is_accepted])
        if len(rows):
            self._compare_sweep(rows, sweep, actual, capabilities, tolerances)

    def _compare_sweep(
        self, rows: RowIndices, sweep: Sweep, actual: NDArray[Any], capabilities: Capabilities, tolerances: Tolerances
    ) -> None:
        record = self._record
        sweep_comparison = compare_sweep(sweep, actual, capabilities, tolerances)
        self.cases["raw"][rows] = np.where(sweep_comparison.mismatch_bits, Status.FAIL, Status.PASS)
        self.cases["wrong"][rows] = sweep_comparison.mismatch_bits
        self.cases["error"][rows] = sweep_comparison.error
        self.cases["allowed"][rows] = sweep_comparison.allowed_error
        record.readings = dict(sweep_comparison.comparison.count_interpretation_matches() + Counter(record.readings))
        if not record.variants[self.cases["variant"][rows[0]]]:
            record.precision.merge_statistics(sweep_comparison.comparison.measure_precision())
        failed_indices = np.flatnonzero(sweep_comparison.mismatch_bits)
        if len(failed_indices):
            captured_indices = failed_indices[:: 1 + (len(failed_indices) - 1) // MAX_CAPTURES]
            record.captures.append(
                CaptureRecord(
                    rows[captured_indices].tolist(), [ImageRecord.from_pixels((0, 0), actual[captured_indices])]
                )
            )

    def _record_pixel_mismatch(self, row: int, trace: Trace, mismatch: PixelMismatch) -> None:
        blends = trace.tiles[mismatch.location].blends
        if blends:
            self.cases["state"][row] = blends[-1].states[0]
        self.cases["wrong"][row] = mismatch.comparison.mismatch_mask.any(axis=(0, 1)) @ CHANNEL_BITS
        repeat_index = mismatch.find_worst_channel()[0]
        for group_index, channels in enumerate(CHANNEL_GROUPS):
            errors, allowed = mismatch.comparison.compute_max_errors(channels)
            self.cases["error"][row, group_index] = errors[repeat_index]
            self.cases["allowed"][row, group_index] = allowed[repeat_index]

    def add_scripts(
        self, results: list[ScriptResult], capabilities: Capabilities, tolerances: Tolerances, *, describe_inputs: bool
    ) -> None:
        """Set the status of each of `results`. With `describe_inputs`, a failure note lists the failing inputs."""
        traced_scripts = []
        for row, script, readback in results:
            if readback.error_message:
                is_required = all(is_framebuffer_required(item, capabilities) for item in script.framebuffers)
                is_skipped = readback.is_framebuffer_unsupported and not is_required
                self.set_status(row, Status.SKIP if is_skipped else Status.FAIL, readback.error_message)
                continue
            self._record.draw_count += sum(isinstance(step, Draw) for step in script.steps)
            case = _TracedScript(row, script, interpret_script(script, capabilities), readback, [], [])
            traced_scripts.append(
                _reduce_to_tile(case, capabilities, tolerances) if script.pixel_count > PIXELS_PER_TILE else case
            )
        tiles = [tile for case in traced_scripts for tile in list_drawn_tiles(case.trace, case.readback)]
        remaining_flags = find_mismatched_tiles(tiles, tolerances)
        for case in traced_scripts:
            prefilter_flags, remaining_flags = np.split(remaining_flags, [len(case.trace.tiles)])
            if mismatch := find_first_mismatch(case.script, case.trace, case.readback, tolerances, prefilter_flags):
                self._add_failure(case, mismatch, describe_inputs=describe_inputs)
            else:
                self.set_status(case.row, Status.PASS)

    def _add_failure(self, case: _TracedScript, mismatch: Mismatch, *, describe_inputs: bool) -> None:
        row, _, trace, readback, pixel_indices, input_descriptions = case
        if isinstance(mismatch, PixelMismatch):
            self._record_pixel_mismatch(row, trace, mismatch)
            tile = trace.tiles[mismatch.location]
            if describe_inputs and not pixel_indices and tile.writes:
                input_descriptions = large_draws.describe_failing_inputs(
                    tile.blends[-1].source, tile.initial_texels, mismatch.comparison.mismatch_mask[0], tile.color_format
                )
        note = "; ".join(
            [str(mismatch), *(f"mismatches occur where {description}" for description in input_descriptions)]
        )
        self.set_status(row, Status.FAIL, note[:_MAX_SCRIPT_NOTE_LENGTH])
        images = [ImageRecord.from_pixels(attachment_key, pixels) for attachment_key, pixels in readback.pixels.items()]
        query_results = [list(map(float, query_result)) for query_result in readback.query_results]
        self._record.captures.append(CaptureRecord([row], images, query_results, pixel_indices, input_descriptions))

    def merge_record(self, other: BatchRecord, rows: RowIndices) -> None:
        """Copy the results of `rows` from `other`, a record of the same batch, and add its captures and statistics."""
        record = self._record
        note_indices = [
            self._intern_note(note, other.reasons.get(index, NoteReason.OTHER))
            for index, note in enumerate(other.notes)
        ]
        # numpy copies rows as raw bytes much faster than it copies them field by field.
        raw_dtype = f"V{CASE_DTYPE.itemsize}"
        self.cases.view(raw_dtype)[rows] = other.cases.view(raw_dtype)[rows]
        self.cases["note"][rows] = np.array(note_indices)[other.cases["note"][rows]]
        record.captures += other.captures
        record.precision.merge_statistics(other.precision)
        record.readings = dict(Counter(other.readings) + Counter(record.readings))
        record.seconds += other.seconds
        record.draw_count += other.draw_count

    def build_record(self, seconds: float = 0, *, is_finished: bool = True) -> BatchRecord:
        self.cases["status"] = self.cases["raw"]
        self._record.rows = self.cases.tobytes()
        self._record.seconds += seconds
        self._record.is_finished = is_finished
        return self._record


def build_missing_record(
    batch_index: int, batch: Batch, note: str, reason: NoteReason = NoteReason.OTHER
) -> BatchRecord:
    builder = RecordBuilder(batch_index, batch)
    builder.set_status(slice(None), Status.MISSING, note, reason)
    return builder.build_record(is_finished=False)
