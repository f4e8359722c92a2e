"""Compares the query results and pixels of a script's readback with the trace of the reference model."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from blendcheck.conformance.comparison.comparator import PixelComparison, compare_chain
from blendcheck.conformance.comparison.prefilter import DrawnPixels, find_mismatched_tiles
from blendcheck.references.formats import CHANNEL_NAMES, BoolArray
from blendcheck.references.script import Query, Script
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.trace import ExpectedQueryResult, TileLocation, Trace
from blendcheck.runners.backend import Readback
from blendcheck.runners.gl_text import format_query_result, format_step


class QueryMismatch(NamedTuple):
    expected: ExpectedQueryResult
    actual: tuple[float, ...]

    @property
    def expected_text(self) -> str:
        if self.expected.minimum is not None:
            return f"at least {self.expected.minimum}"
        return " or ".join(
            format_query_result(self.expected.step, values) for values in self.expected.allowed_values or ()
        )

    def __str__(self) -> str:
        step = self.expected.step
        cause = self.expected.cause
        actual_text = format_query_result(step, self.actual)
        if isinstance(step, Query):
            cause_suffix = f" after {format_step(cause)}" if cause and cause is not step else ""
            return f"{format_step(step)} gave {actual_text}{cause_suffix}; expected {self.expected_text}"
        subject = format_step(cause) if cause else "a query"
        if self.expected.follows_other_draws:
            subject = f"a draw or a call, up to {subject},"
        return f"{subject} gave {actual_text}; expected {self.expected_text}"


def _find_position_dependent_values(comparison: PixelComparison) -> BoolArray:
    """Return a mask of the defined values that differ from those of the first of the repeated tiles."""
    is_defined = np.isfinite(comparison.expected.high) & comparison.color_format.channel_mask
    return np.asarray((comparison.actual != comparison.actual[0]) & is_defined)


class PixelMismatch(NamedTuple):
    location: TileLocation
    comparison: PixelComparison  # Has one row per repeated tile of a large draw, and otherwise a single row.

    @property
    def is_position_dependent(self) -> bool:
        """Every value is allowed, but equal inputs gave different results at different positions."""
        return not self.comparison.mismatch_mask.any()

    def find_worst_channel(self) -> tuple[int, int, int]:
        """Return the row, pixel and channel indices of the most severe mismatch."""
        comparison = self.comparison
        if self.is_position_dependent:
            row, pixel, channel = np.argwhere(_find_position_dependent_values(comparison))[0].tolist()
            return row, pixel, channel
        row = int(comparison.severity.reshape(len(comparison.actual), -1).max(axis=1).argmax())
        return row, *comparison.find_worst_channel(row)

    def __str__(self) -> str:
        row, pixel, channel = self.find_worst_channel()
        position = (
            f"{CHANNEL_NAMES[channel]} of pixel {pixel} in tile {self.location.tile_index} "
            f"of attachment {self.location.attachment_index}"
        )
        actual = self.comparison.actual[:, pixel, channel]
        if self.is_position_dependent:
            return f"{position} is {actual[0]:.9g} at one position and {actual[row]:.9g} at another, with dithering off"
        low, _, high = (part[0, pixel, channel] + 0.0 for part in self.comparison.expected.interval)
        return f"{position} is {actual[row]:.9g}; allowed {low:.9g} to {high:.9g}"


Mismatch = QueryMismatch | PixelMismatch


def iter_query_mismatches(trace: Trace, readback: Readback) -> Iterator[QueryMismatch]:
    for expected, actual in zip(trace.expected_queries, map(tuple, readback.query_results), strict=True):
        if not expected.accepts_values(actual):
            yield QueryMismatch(expected, actual)


def find_pixel_mismatch(
    script: Script, trace: Trace, readback: Readback, location: TileLocation, tolerances: Tolerances
) -> PixelMismatch | None:
    tile = trace.tiles[location]
    tiles = readback.pixels[location.framebuffer_index, location.attachment_index]
    actual = tiles[location.tile_index : location.tile_index + 1]
    if script.is_large and (tiles != actual).any():
        actual = tiles
    comparison = compare_chain(actual, tile.blends, tile.initial_texels, tile.color_format, tolerances)
    is_position_dependent = len(actual) > 1 and _find_position_dependent_values(comparison).any()
    return PixelMismatch(location, comparison) if comparison.mismatch_mask.any() or is_position_dependent else None


def list_drawn_tiles(trace: Trace, readback: Readback) -> list[DrawnPixels]:
    """Pair each tile of `trace.tiles`, in order, with its pixels in `readback`."""
    return [
        DrawnPixels(
            tile.color_format,
            tile.initial_texels,
            tile.blends,
            readback.pixels[location.framebuffer_index, location.attachment_index][location.tile_index],
        )
        for location, tile in trace.tiles.items()
    ]


def iter_pixel_mismatches(
    script: Script, trace: Trace, readback: Readback, tolerances: Tolerances, prefilter_flags: BoolArray | None = None
) -> Iterator[PixelMismatch]:
    """Yield the mismatch of each failing tile, in draw order.

    `prefilter_flags` is the result of `find_mismatched_tiles` for `trace.tiles`. It is computed here if None.
    """
    locations = list(trace.tiles)
    # The prefilter does not test the repeated tiles of a large draw, so such a script needs a full comparison.
    if not script.is_large:
        if prefilter_flags is None:
            prefilter_flags = find_mismatched_tiles(list_drawn_tiles(trace, readback), tolerances)
        locations = list(itertools.compress(locations, prefilter_flags.tolist()))

    def get_last_write_index(location: TileLocation) -> int:
        writes = trace.tiles[location].writes
        return writes[-1].step_index if writes else 1 << 30

    for location in sorted(locations, key=get_last_write_index):
        if mismatch := find_pixel_mismatch(script, trace, readback, location, tolerances):
            yield mismatch


def find_first_mismatch(
    script: Script, trace: Trace, readback: Readback, tolerances: Tolerances, prefilter_flags: BoolArray | None = None
) -> Mismatch | None:
    query_mismatch = next(iter_query_mismatches(trace, readback), None)
    return query_mismatch or next(iter_pixel_mismatches(script, trace, readback, tolerances, prefilter_flags), None)
