"""Lists the values that a reproducer must check."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from blendcheck.conformance.comparison.script_mismatches import Mismatch, PixelMismatch
from blendcheck.references.formats import CHANNEL_NAMES
from blendcheck.references.script import PIXELS_PER_TILE, Script
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.trace import ExpectedQueryResult, TileLocation, Trace
from blendcheck.runners.gl_text import format_query_result, format_step
from blendcheck.runners.reproducer_request import Bounds, PixelCheck, QueryCheck


def list_query_checks(expected_query: ExpectedQueryResult) -> list[QueryCheck]:
    if expected_query.minimum is not None:
        return [QueryCheck(format_step(expected_query.step), 0, (expected_query.minimum, math.inf) * 2)]
    if not expected_query.allowed_values:
        return []
    cause_suffix = f" after {format_step(expected_query.cause)}" if expected_query.cause else ""
    label = (
        f"{format_step(expected_query.step)}{cause_suffix}, which must be "
        f"{format_query_result(expected_query.step, expected_query.allowed_values[0])},"
    )
    pairs = zip(expected_query.allowed_values[0], expected_query.allowed_values[-1], strict=True)
    return [QueryCheck(label, index, (first, first, last, last)) for index, (first, last) in enumerate(pairs)]


def _merge_intervals(intervals: list[tuple[float, float]]) -> Bounds:
    """Reduce `intervals` to two (low, high) pairs: the lowest interval, and the hull of the remaining intervals."""
    lowest, *remaining_intervals = sorted(intervals)
    if not remaining_intervals:
        return (*lowest, *lowest)
    return (*lowest, remaining_intervals[0][0], max(high for _, high in remaining_intervals))


def _generate_tile_checks(
    trace: Trace, location: TileLocation, indices: list[int], mismatch: PixelMismatch | None, tolerances: Tolerances
) -> Iterator[PixelCheck]:
    """Yield a check for each channel of the pixels at `indices`. An index is `sample * PIXELS_PER_TILE + pixel`."""
    tile = trace.tiles[location]
    expected_ranges = tile.compute_expected_ranges(tolerances)
    repeat_index = mismatch.find_worst_channel()[0] if mismatch else 0
    read_location = location._replace(tile_index=location.tile_index + repeat_index)
    for index, channel in itertools.product(indices, np.flatnonzero(tile.color_format.channel_mask).tolist()):
        element = 0, index, channel
        if mismatch and mismatch.is_position_dependent:
            bounds: Bounds = (mismatch.comparison.actual[element],) * 4
        else:
            bounds = _merge_intervals([(expected.low[element], expected.high[element]) for expected in expected_ranges])
        if (min(bounds), max(bounds)) == (-math.inf, math.inf):
            continue  # The value is undefined, so even NaN is allowed.
        label = (
            f"{CHANNEL_NAMES[channel]} of pixel {index} in tile {location.tile_index} "
            f"of attachment {location.attachment_index}"
        )
        sample, pixel = divmod(index, PIXELS_PER_TILE)
        yield PixelCheck(label, read_location, sample, pixel, channel, bounds)


def list_pixel_checks(
    script: Script, trace: Trace, mismatch: Mismatch | None, tolerances: Tolerances
) -> list[PixelCheck]:
    """Without a `mismatch`, check every visible pixel. With a pixel mismatch, check only its worst pixel."""
    if isinstance(mismatch, PixelMismatch):
        return list(
            _generate_tile_checks(trace, mismatch.location, [mismatch.find_worst_channel()[1]], mismatch, tolerances)
        )
    if mismatch:
        return []
    checks: list[PixelCheck] = []
    for location in trace.tiles:
        framebuffer = script.framebuffers[location.framebuffer_index]
        is_visible = np.tile(framebuffer.size.visible_box.get_pixel_mask(), max(framebuffer.sample_count, 1))
        checks += _generate_tile_checks(trace, location, np.flatnonzero(is_visible).tolist(), None, tolerances)
    return checks
