"""Describes one pixel of one tile: its inputs, its allowed range and the driver's result."""

from collections.abc import Iterable, Iterator

import numpy as np

from blendcheck.common.formatting import format_error
from blendcheck.conformance.cases.batches import SweepBatch
from blendcheck.conformance.comparison.comparator import compare_chain
from blendcheck.conformance.comparison.replay import rebuild_batch
from blendcheck.conformance.comparison.script_mismatches import PixelMismatch
from blendcheck.conformance.comparison.visualization import convert_to_rgba8, render_difference
from blendcheck.references.blending import ALL_CHANNELS, ExpectedRange
from blendcheck.references.formats import CHANNEL_NAMES, FloatArray, Format
from blendcheck.references.script import PIXELS_PER_TILE, TILE_WIDTH
from blendcheck.references.state import BlendState, Operand
from blendcheck.references.trace import TileLocation, TileTrace, Trace
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import BatchRecord
from blendcheck.reports.store.summary import TileImages
from blendcheck.runners.gl_text import format_step

LabeledLine = tuple[str, str]


def format_vector(values: Iterable[float], digit_count: int = 6) -> str:
    return f"({', '.join(f'{value + 0.0:.{digit_count}g}' for value in values)})"


def _get_digit_count(color_format: Format) -> int:
    # Nine significant digits distinguish any two float32 values.
    return 9 if color_format.bit_depth == 32 else 6


def format_texel(color_format: Format, texel_values: FloatArray) -> str:
    return format_vector(texel_values[color_format.channel_mask], _get_digit_count(color_format))


def _format_position(pixel_index: int) -> str:
    y, x = divmod(pixel_index % PIXELS_PER_TILE, TILE_WIDTH)
    return f"x {x}, y {y}"


def describe_inputs(tile: TileTrace, location: TileLocation, pixel_index: int) -> Iterator[LabeledLine]:
    color_format = tile.color_format
    digit_count = _get_digit_count(color_format)
    coordinates = [color_format.name, f"{_format_position(pixel_index)} from the bottom left"]
    if len(tile.initial_texels) > PIXELS_PER_TILE:
        coordinates.append(f"sample {pixel_index // PIXELS_PER_TILE}")
    indices = zip(("framebuffer", "attachment", "tile"), location, strict=True)
    coordinates += [f"{name} {index}" for name, index in indices if index]
    yield "pixel", ", ".join(coordinates)
    for blend in tile.blends[-1:]:
        state = BlendState.from_row(blend.states[0])
        if blend.logic_op is not None:
            yield "state", f"glLogicOp({blend.logic_op.name}), which disables blending"
        else:
            yield "state", str(state) if blend.enabled else "blending is disabled"
        if blend.mask != ALL_CHANNELS:
            yield "mask", format_vector(blend.mask)
        if blend.coverage_mask is not None and not blend.coverage_mask[pixel_index]:
            yield "coverage", "the draw does not cover this pixel"
        yield "source", format_vector(blend.source[pixel_index], digit_count)
        if blend.enabled and state.uses_operand(Operand.SECOND_SOURCE):
            yield "second source", format_vector(blend.second_source[pixel_index], digit_count)
        if blend.enabled and state.uses_operand(Operand.CONSTANT):
            yield "constant", format_vector(blend.constant, digit_count)
    destination = format_texel(color_format, tile.initial_texels[pixel_index])
    if color_format.is_normalized:
        destination += " codes"
    earlier_steps = dict.fromkeys(format_step(write.step) for write in tile.writes[:-1] if write.step)
    yield "destination", ", then ".join([destination, *earlier_steps])


def describe_range(color_format: Format, expected: ExpectedRange, pixel_index: int) -> list[LabeledLine]:
    low, exact, high = (bound[0, pixel_index] for bound in expected.interval)
    is_undefined = np.isinf(low) & np.isinf(high) & (low != high) & color_format.channel_mask
    if np.array_equal(is_undefined, color_format.channel_mask):
        return [("allowed", "any value, because the result is undefined")]

    def format_bound(bound: FloatArray) -> str:
        texts = np.where(is_undefined, "any", [f"{value + 0.0:.{_get_digit_count(color_format)}g}" for value in bound])
        return f"({', '.join(texts[color_format.channel_mask])})"

    return [("exact", format_bound(exact)), ("allowed", f"{format_bound(low)} to {format_bound(high)}")]


def describe_mismatch(trace: Trace, mismatch: PixelMismatch) -> list[LabeledLine]:
    """Describe the worst pixel of `mismatch`."""
    comparison = mismatch.comparison
    color_format = comparison.color_format
    row, pixel_index, channel = mismatch.find_worst_channel()
    error = (
        f"{CHANNEL_NAMES[channel]} is {format_error(abs(comparison.error[row, pixel_index, channel]))} "
        f"{color_format.error_unit} off"
    )
    result = (
        f"{format_texel(color_format, comparison.actual[row, pixel_index])}: "
        f"{mismatch if mismatch.is_position_dependent else error}"
    )
    inputs = describe_inputs(trace.tiles[mismatch.location], mismatch.location, pixel_index)
    return [*inputs, *describe_range(color_format, comparison.expected, pixel_index), ("result", result)]


def describe_sweep_pixels(journal: Journal, record: BatchRecord) -> Iterator[tuple[int, str]]:
    """Yield each row of a sweep whose pixels were stored, with its worst pixel in one line."""
    batch = rebuild_batch(record)
    assert isinstance(batch, SweepBatch)
    for capture in record.captures:
        ((_, sweep),) = batch.iter_sweeps(np.array(capture.rows), journal.capabilities, journal.seed)
        color_format = sweep.color_format
        blends = [sweep.build_blend(journal.capabilities)]
        comparison = compare_chain(
            capture.images[0].decompress_pixels(), blends, sweep.tile.destination, color_format, journal.tolerances
        )
        number_format = f".{_get_digit_count(color_format)}g"
        for index, row in enumerate(capture.rows):
            pixel_index, channel = comparison.find_worst_channel(index)
            source = format_vector(sweep.tile.source[pixel_index], 4)
            inputs = f"source {source} on {format_texel(color_format, sweep.tile.destination[pixel_index])}"
            low, _, high = (bound[index, pixel_index, channel] + 0.0 for bound in comparison.expected.interval)
            result = f"{CHANNEL_NAMES[channel]} is {comparison.actual[index, pixel_index, channel]:{number_format}}"
            allowed = f"allowed {low:{number_format}} to {high:{number_format}}"
            yield row, f"{_format_position(pixel_index)}, {inputs}: {result}; {allowed}"


def build_tile_images(mismatch: PixelMismatch) -> TileImages:
    """Return the images of the tile sample that `mismatch.find_worst_channel()` selects."""
    comparison = mismatch.comparison
    color_format = comparison.color_format
    row, pixel_index, _ = mismatch.find_worst_channel()
    first_index = pixel_index - pixel_index % PIXELS_PER_TILE
    sample = slice(first_index, first_index + PIXELS_PER_TILE)
    return TileImages(
        convert_to_rgba8(color_format, color_format.round_to_nearest(comparison.expected.exact[0, sample])).tobytes(),
        convert_to_rgba8(color_format, comparison.actual[row, sample]).tobytes(),
        render_difference(comparison.mismatch_mask[row, sample], comparison.error[row, sample]).tobytes(),
        pixel_index % PIXELS_PER_TILE,
    )
