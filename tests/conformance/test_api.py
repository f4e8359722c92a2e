"""Tests the public Python API."""

import inspect

import numpy as np
import pytest
from conftest import SOURCE_OVER_CASE

import blendcheck
from blendcheck.conformance.commands import cli


@pytest.mark.parametrize(
    ("format_name", "value", "max_value"),
    [("rgba16f", 6e4, 65504), ("r11f_g11f_b10f", 6e4, 65024), ("rgba32f", 3e38, float(np.finfo(np.float32).max))],
)
def test_sum_outside_the_format_range_saturates(format_name, value, max_value):
    color = (value, 0, 0, 1)
    assert blendcheck.blend(color, color, "one,one", format=format_name)[0] == max_value
    low, _, high = blendcheck.allowed_range(color, color, "one,one", format=format_name)
    assert low[0] <= max_value <= high[0]


def test_destination_outside_the_format_range_saturates():
    assert blendcheck.blend((0.0, 0, 0, 0), (-1e5, 0, 0, 1), "zero,one", format="rgba16f")[0] == -65504


def test_run_object_is_unchanged_when_its_directory_is_overwritten():
    earlier_runs = [blendcheck.run(SOURCE_OVER_CASE), blendcheck.open_run("blendcheck-results")]
    blendcheck.run("api.query.types")
    for run in earlier_runs:
        assert [result.name for result in run.results()] == [SOURCE_OVER_CASE]


def test_run_accepts_every_documented_cli_option():
    options = {parameter.name for parameter in cli.run_cases.params} - {"only_batch", "in_process"}
    assert set(inspect.signature(blendcheck.run).parameters) == options
    with pytest.raises(blendcheck.InputError, match="--port needs --backend browser"):
        blendcheck.run(SOURCE_OVER_CASE, port=8123)
