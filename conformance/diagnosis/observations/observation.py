"""The outcome of a script at one tile or query, whether it comes from a stored run or from an experiment."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from blendcheck.conformance.cases.batches import RowIndices
from blendcheck.conformance.comparison.comparator import CHANNEL_GROUPS, PixelComparison, compare_pixels
from blendcheck.conformance.comparison.script_mismatches import PixelMismatch, QueryMismatch
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, get_state_group, resolve_step, resolve_tile
from blendcheck.references.formats import BoolArray, FloatArray, Format
from blendcheck.references.gl import STATE_QUERIES, GlError
from blendcheck.references.script import Draw, GetError, Query, Script, StateCall
from blendcheck.references.state import EQUATION_COLUMNS
from blendcheck.references.trace import ExpectedQueryResult, TileLocation, Trace

# The upper limits of a PRECISION_ERROR: in codes or ulps, and as a fraction of a fixed-point range.
_MAX_PRECISION_ERROR = 4.5
_MAX_PRECISION_FRACTION = 1 / 32


class SymptomKind(IntEnum):
    """The kinds of failure, the most severe first. The values are stored, and are part of finding ids."""

    NONE = 0
    CRASH = 1
    TIMEOUT = 2
    LARGE_ERROR = 3
    GL_ERROR = 4
    QUERY = 5
    POSITION_DEPENDENCE = 6
    PRECISION_ERROR = 7


PIXEL_ERRORS = (SymptomKind.LARGE_ERROR, SymptomKind.PRECISION_ERROR)
PIXEL_SYMPTOMS = (*PIXEL_ERRORS, SymptomKind.POSITION_DEPENDENCE)
WORKER_FAILURES = (SymptomKind.CRASH, SymptomKind.TIMEOUT)


class Symptom(NamedTuple):
    kind: SymptomKind
    detail: tuple[object, ...] = ()  # The error codes or the query parameter, for GL_ERROR and QUERY.


@dataclass(frozen=True, eq=False)
class Observation:
    """`kinds` has a `SymptomKind` for each row of `tile` and each channel group: shape (rows, 2), RGB then alpha.

    A non-pixel symptom is stored in the RGB column.
    """

    tile: DrawnTile
    kinds: NDArray[np.uint8]
    detail: tuple[object, ...] = ()
    actual: NDArray[Any] | None = None  # Texel values of shape (rows, pixels, 4), if they were kept.
    mismatch: PixelMismatch | QueryMismatch | None = None  # For a script.

    @cached_property
    def comparison(self) -> PixelComparison:
        """The comparison of `actual` with the allowed range."""
        assert self.actual is not None
        if isinstance(self.mismatch, PixelMismatch) and self.mismatch.comparison.actual.shape == self.actual.shape:
            return self.mismatch.comparison
        return compare_pixels(self.actual, self.tile.allowed_ranges, self.tile.color_format)

    def match_symptom(self, symptom: Symptom) -> BoolArray:
        return np.asarray((self.kinds == symptom.kind) & (self.detail == symptom.detail))

    def select_rows(self, rows: RowIndices) -> "Observation":
        actual = None if self.actual is None else self.actual[rows]
        return replace(self, tile=self.tile.select_rows(rows), kinds=self.kinds[rows], actual=actual)


def classify_errors(errors: FloatArray, is_mismatch: BoolArray, color_format: Format) -> NDArray[np.uint8]:
    """Return the `SymptomKind` of each of `errors`, which are in codes or ulps."""
    limit = np.array(0.0 if color_format.is_integer else _MAX_PRECISION_ERROR)
    if color_format.is_normalized:
        limit = np.minimum(limit, np.broadcast_to(color_format.max_value, 4)[[0, 3]] * _MAX_PRECISION_FRACTION)
    kinds = np.where(errors <= limit, SymptomKind.PRECISION_ERROR, SymptomKind.LARGE_ERROR)
    return np.where(is_mismatch, kinds, SymptomKind.NONE).astype(np.uint8)


def observe_symptom(tile: DrawnTile, symptom: Symptom) -> Observation:
    kinds = np.tile(np.array([symptom.kind, SymptomKind.NONE], np.uint8), (len(tile), 1))
    return Observation(tile, kinds, symptom.detail)


def observe_pixels(script: Script, trace: Trace, mismatch: PixelMismatch) -> Observation:
    tile = resolve_tile(script, trace, mismatch.location)
    if mismatch.is_position_dependent:
        return replace(observe_symptom(tile, Symptom(SymptomKind.POSITION_DEPENDENCE)), mismatch=mismatch)
    comparison = mismatch.comparison
    row = mismatch.find_worst_channel()[0]
    channel_errors = np.where(comparison.mismatch_mask[row], np.abs(comparison.error[row]), -1)
    errors = np.array([[channel_errors[:, channels].max() for channels in CHANNEL_GROUPS]])
    kinds = classify_errors(errors, errors >= 0, tile.color_format)
    return Observation(tile, kinds, (), comparison.actual[row : row + 1], mismatch)


def get_unexpected_error_symptom(error: int) -> Symptom:
    return Symptom(SymptomKind.GL_ERROR, (error,))


def describe_required_error(expected: ExpectedQueryResult) -> tuple[object, ...]:
    """Return the errors that a `GetError` step allows, and the state group or the draw condition that raises them."""
    errors = [int(values[0]) for values in expected.allowed_values or () if values]
    return *errors, get_state_group(expected.cause) if isinstance(expected.cause, StateCall) else expected.reason


def get_query_symptom(mismatch: QueryMismatch) -> Symptom:
    expected = mismatch.expected
    if isinstance(expected.step, Query):
        # One call sets all four factors, and one sets both equations, so each of these sets is one symptom.
        parameter = expected.step.parameter
        if parameter in STATE_QUERIES:
            parameter = STATE_QUERIES[0 if STATE_QUERIES.index(parameter) in EQUATION_COLUMNS else 1]
        return Symptom(SymptomKind.QUERY, (int(parameter),))
    actual_error = int(mismatch.actual[0])
    if expected.accepts_values((GlError.NO_ERROR,)):
        return get_unexpected_error_symptom(actual_error)
    return Symptom(SymptomKind.GL_ERROR, (actual_error, *describe_required_error(expected)))


def is_missing_draw_error(mismatch: QueryMismatch) -> bool:
    """Return whether the driver has executed a draw that it must reject. This leaves the GL state unchanged."""
    is_error_check = isinstance(mismatch.expected.step, GetError)
    return is_error_check and isinstance(mismatch.expected.cause, Draw) and mismatch.actual == (GlError.NO_ERROR,)


def is_tile_affected(trace: Trace, location: TileLocation, mismatch: QueryMismatch) -> bool:
    """Return whether the cause of `mismatch` may also have changed the pixels at `location`."""
    expected = mismatch.expected
    if is_missing_draw_error(mismatch):
        return location.tile_index == cast(Draw, expected.cause).tile_index
    # The driver's state may differ from the model's since the previous error check.
    check_indices = [
        query.step_index
        for query in trace.expected_queries
        if isinstance(query.step, GetError) and query.step_index < expected.step_index
    ]
    writes = trace.tiles[location].writes
    return not writes or not writes[-1].step or writes[-1].step_index > max(check_indices, default=-1)


def observe_query(script: Script, trace: Trace, mismatch: QueryMismatch) -> Observation:
    """Return an observation whose focus is the query, or the step that must raise the expected GL error.

    Any step may have raised an unexpected error, so then the focus is the last draw, or else the error check.
    """
    expected = mismatch.expected
    earlier_steps = list(enumerate(script.steps[: expected.step_index]))
    focus_indices = []
    if not isinstance(expected.step, Query) and expected.accepts_values((GlError.NO_ERROR,)):
        focus_indices = [index for index, step in earlier_steps if isinstance(step, Draw)]
    elif not isinstance(expected.step, Query):
        focus_indices = [index for index, step in earlier_steps if step is expected.cause]
    tile = resolve_step(script, trace.snapshots, max(focus_indices, default=expected.step_index))
    return replace(observe_symptom(tile, get_query_symptom(mismatch)), mismatch=mismatch)
