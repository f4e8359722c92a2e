"""Tests that `find_mismatched_tiles` agrees with a full `compare_chain` of each tile."""

import numpy as np
import pytest

from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.cases.generator.random_recipes import iter_hunt_names
from blendcheck.conformance.comparison.comparator import compare_chain
from blendcheck.conformance.comparison.prefilter import DrawnPixels, find_mismatched_tiles
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.model import interpret_script
from blendcheck.references.tolerances import SPEC_TOLERANCES


def generate_boundary_pixels(tile, rng):
    """Return pixels at the exact result or at a range bound. With probability 0.5, one channel exceeds its bound."""
    low, exact, high = (array[0] for array in tile.compute_expected_ranges()[0].interval)
    bounds = np.where(rng.random(low.shape) < 0.5, low, high)
    texel_values = tile.color_format.round_to_nearest(
        exact if rng.random() < 0.5 else np.where(np.isfinite(bounds), bounds, exact)
    )
    if rng.random() < 0.5:
        channel_position = rng.integers(len(texel_values)), rng.integers(4)
        texel_values[channel_position] = (
            high[channel_position]
            + np.broadcast_to(tile.color_format.get_step_size(high), high.shape)[channel_position]
        )
    return DrawnPixels(tile.color_format, tile.initial_texels, tile.blends, texel_values)


@pytest.mark.parametrize("api", ["gl", "gles2"])
def test_prefilter_flags_exactly_the_out_of_range_tiles(api):
    capabilities = get_default_capabilities(api)
    rng = np.random.default_rng(5)
    names = iter_hunt_names(capabilities, (), 5, 48)
    traces = [interpret_script(get_script_case(name).build_script(capabilities, 0), capabilities) for name in names]
    with np.errstate(invalid="ignore"):
        tiles = [generate_boundary_pixels(tile, rng) for trace in traces for tile in list(trace.tiles.values())[:30]]
    expected_flags = [
        compare_chain(tile.actual[None], tile.blends, tile.initial_texels, tile.color_format).mismatch_mask.any()
        for tile in tiles
    ]
    assert 0.2 < np.mean(expected_flags) < 0.6
    assert find_mismatched_tiles(tiles, SPEC_TOLERANCES).tolist() == expected_flags
