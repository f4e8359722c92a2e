"""`blendcheck reference`: writes the expected images of the selected cases, without a driver."""

import io
from pathlib import Path

import numpy as np

from blendcheck.common.errors import InputError, UnsupportedError
from blendcheck.conformance.cases.batches import Batch
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import Selection
from blendcheck.conformance.comparison.visualization import convert_to_rgba8
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.model import interpret_script
from blendcheck.references.script import PIXELS_PER_TILE, TILE_HEIGHT, TILE_WIDTH
from blendcheck.references.trace import TileTrace, Trace
from blendcheck.reports.store.output_directory import OutputDirectory
from blendcheck.reports.store.stored_run import get_file_stem
from blendcheck.reports.views.previews import encode_tile_png

MAX_CASES = 30_000
_APIS = ("gl", "gles3", "webgl2")  # Every case is supported by at least one of these APIs.


def _write_tile(directory: OutputDirectory, stem: str, tile: TileTrace) -> None:
    expected_ranges = tile.compute_expected_ranges()
    arrays = {
        "destination": tile.initial_texels,
        "low": np.min([expected_range.low for expected_range in expected_ranges], axis=0),
        "ideal": expected_ranges[0].exact,
        "high": np.max([expected_range.high for expected_range in expected_ranges], axis=0),
    }
    constant = np.zeros(4)
    if tile.writes:
        arrays["source"] = tile.blends[-1].source
        constant = np.array(tile.blends[-1].constant)
    tile_arrays = {key: value.reshape(-1, TILE_HEIGHT, TILE_WIDTH, 4).squeeze() for key, value in arrays.items()}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, constant=constant, **tile_arrays)
    directory.write_file(f"{stem}.npz", file.getvalue())
    first_tile_texels = tile.color_format.round_to_nearest(expected_ranges[0].exact[0, :PIXELS_PER_TILE])
    directory.write_file(
        f"{stem}.png", encode_tile_png(convert_to_rgba8(tile.color_format, first_tile_texels).tobytes())
    )


def _build_case_trace(batch: Batch, row: int, seed: int) -> Trace:
    for capabilities in map(get_default_capabilities, _APIS):
        try:
            return interpret_script(batch.build_script(row, capabilities, seed), capabilities)
        except UnsupportedError:
            continue
    return Trace()


def write_expected_images(selection: Selection, output_directory: Path) -> int:
    """Write a .png and an .npz file per tile of `selection`, and return the number of cases that have tiles."""
    batches = [batch for batch in plan_batches(selection) if not batch.is_implicit]
    if (case_count := sum(map(len, batches))) > MAX_CASES:
        raise InputError(f"{case_count:,} cases are selected, and the limit is {MAX_CASES:,}; narrow the selection")
    written_count = 0
    with OutputDirectory(output_directory) as directory:
        for batch in batches:
            for row, name in enumerate(batch.list_names()):
                tiles = _build_case_trace(batch, row, selection.seed).tiles
                for location, tile in tiles.items():
                    location_suffix = ".target{}_attachment{}_tile{}".format(*location) if len(tiles) > 1 else ""
                    _write_tile(directory, get_file_stem(name + location_suffix), tile)
                written_count += bool(tiles)
    if not written_count:
        raise InputError("the selected cases draw nothing, so they have no images")
    return written_count
