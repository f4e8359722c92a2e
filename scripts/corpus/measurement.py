"""Measures the pairs and the cost of a recipe."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.catalog import CORPUS_GROUP
from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.coverage import iter_draw_coverage
from blendcheck.conformance.cases.generator.generated_case import create_generated_case
from blendcheck.conformance.cases.generator.recipe import (
    get_value,
    list_draw_settings,
)
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.references.script import Draw

MAX_VALUE_COUNT = 448
# Costs, in compiled single-buffer states of llvmpipe.
EXTRA_BUFFER_COST = 0.5
MULTISAMPLE_FACTOR = 4
UNCOMPILED_DRAW_COST = 0.2
CASE_COST = 0.5
LARGE_DRAW_COST = 0.5

# True for two values that some draw buffer of a measured recipe had together.
is_compatible = np.eye(MAX_VALUE_COUNT, dtype=bool)
value_indices = defaultdict(lambda: len(value_indices))


class Observation(NamedTuple):
    """One checked draw buffer of one draw."""

    draw: ResolvedDraw
    indices: np.ndarray  # Of all its values.
    partner_indices: list  # Of the values with which one more value would form pairs.


class Measurement(NamedTuple):
    pairs: np.ndarray  # A symmetric Boolean matrix. Its diagonal has the values that are tested.
    observations: list
    cost: float


def estimate_state_cost(settings):
    cost = 1 + EXTRA_BUFFER_COST * (get_value(settings, state_table.ATTACHMENT_COUNT) - 1)
    return cost * MULTISAMPLE_FACTOR if get_value(settings, state_table.SAMPLES) else cost


def estimate_cost(recipe, script):
    draw_count = sum(isinstance(step, Draw) for step in script.steps)
    cost = CASE_COST + (UNCOMPILED_DRAW_COST + LARGE_DRAW_COST * script.is_large) * draw_count
    draws = zip(recipe, list_draw_settings(recipe), strict=True)
    return cost + sum(estimate_state_cost(settings) for draw, settings in draws if draw.changes)


def measure_recipe(recipe, capabilities):
    pairs = np.zeros((MAX_VALUE_COUNT, MAX_VALUE_COUNT), bool)
    try:
        script = create_generated_case("", CORPUS_GROUP, recipe).build_script(capabilities, 0)
    except UnsupportedError:
        return Measurement(pairs, [], 1)
    observations = []
    for coverage in iter_draw_coverage(script, capabilities):
        for groups in coverage.list_pair_groups():
            rows, columns = (np.array([value_indices[value] for value in group], np.intp) for group in groups)
            if not all(groups):
                continue
            pairs[rows[:, None], columns] = pairs[columns[:, None], rows] = True
            pairs[rows, rows] = pairs[columns, columns] = True
        causes = [value_indices[coverage.no_write_cause]] if coverage.no_write_cause else []
        indices = np.array([*causes, *(value_indices[value] for value in coverage.values)])
        is_compatible[indices[:, None], indices] = True
        observations.append(Observation(coverage.draw, indices, causes or indices.tolist()))
    return Measurement(pairs, observations, estimate_cost(recipe, script))
