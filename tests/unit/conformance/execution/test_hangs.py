"""Tests `HangGuard`, which skips the cases that are likely to time out."""

import numpy as np
import pytest

from blendcheck.conformance.cases.batches import ScriptBatch
from blendcheck.conformance.cases.generator.random_recipes import GROUP, generate_recipe
from blendcheck.conformance.cases.generator.recipe import format_recipe
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.conformance.execution.hang_guard import HangGuard
from blendcheck.references.default_capabilities import get_default_capabilities


def get_sweep_batch(color_format):
    return max(plan_batches(make_selection([f"blend.{color_format}.*"])), key=len)


def find_rows(batch, source_factor):
    return [row for row, name in enumerate(batch.list_names()) if name.split(".")[3] == source_factor]


@pytest.fixture
def guard():
    return HangGuard(get_default_capabilities("gl"), 0)


@pytest.fixture(scope="module")
def rgba8_batch():
    return get_sweep_batch("rgba8")


def add_hangs(guard, batch, rows):
    for row in rows:
        guard.add_hang(batch, row)


def list_excluded_rows(guard, batch):
    return guard.select_likely_hang_rows(batch, np.arange(len(batch))).tolist()


def test_five_timeouts_skip_nothing(guard, rgba8_batch):
    add_hangs(guard, rgba8_batch, find_rows(rgba8_batch, "dst_color")[:5])
    assert list_excluded_rows(guard, rgba8_batch) == []


def test_six_timeouts_skip_the_cases_with_their_common_factor_and_format(guard, rgba8_batch):
    rows = find_rows(rgba8_batch, "dst_color")
    add_hangs(guard, rgba8_batch, rows[:: len(rows) // 6][:6])
    excluded_rows = list_excluded_rows(guard, rgba8_batch)
    assert excluded_rows
    assert set(excluded_rows) <= set(rows)
    assert "srcRGB is DST_COLOR" in guard.skip_note
    assert list_excluded_rows(guard, get_sweep_batch("rgb565")) == []


def test_timeouts_with_nothing_in_common_skip_everything_only_after_24(guard, rgba8_batch):
    rgb565_batch = get_sweep_batch("rgb565")
    add_hangs(guard, rgb565_batch, [0])
    add_hangs(guard, rgba8_batch, np.linspace(0, len(rgba8_batch) - 1, 22, dtype=int))
    assert not guard.is_limit_reached
    assert list_excluded_rows(guard, rgba8_batch) == []
    add_hangs(guard, rgb565_batch, [1])
    assert guard.is_limit_reached
    assert len(list_excluded_rows(guard, rgba8_batch)) == len(rgba8_batch)


def test_scripts_are_skipped_by_their_common_state_table_value(guard):
    texts = {f"random.rgba8.{seed}": format_recipe(generate_recipe(["rgba8"], seed)) for seed in range(80)}
    dithered_names = [name for name, text in texts.items() if "dither=on" in text and "large_draw" not in text][:6]
    other_names = [name for name, text in texts.items() if "dither" not in text][:2]
    batch = ScriptBatch(GROUP.name, (*dithered_names, *other_names))
    add_hangs(guard, batch, range(6))
    assert list_excluded_rows(guard, batch) == list(range(6))
    assert "DITHER is enabled" in guard.skip_note
