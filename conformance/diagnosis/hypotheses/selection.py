"""Selects the hypothesis that a set of observations supports, if there is one."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from blendcheck.conformance.diagnosis.conditions.condition import ValueCondition
from blendcheck.conformance.diagnosis.conditions.inference import infer_conditions
from blendcheck.conformance.diagnosis.hypotheses.catalog import list_hypotheses
from blendcheck.conformance.diagnosis.hypotheses.hypothesis import Hypothesis, check_reproduction, check_visibility
from blendcheck.conformance.diagnosis.observations.observation import PIXEL_ERRORS, Observation, SymptomKind

# One draw fits many hypotheses by chance, so one must reproduce this many failures, and this fraction of them.
_MIN_SUPPORT = 3
_MIN_SUPPORT_FRACTION = 2 / 3
_MAX_FINALISTS = 12
_MAX_SUPPORT_DEFICIT = 4  # Prune a hypothesis whose support is more than this below the maximum.


def select_fitting_hypotheses(
    hypotheses: list[Hypothesis], observation: Observation, channel_group: int
) -> list[Hypothesis]:
    """Return the `hypotheses` that reproduce one channel group of an observation of one row."""
    return list(itertools.compress(hypotheses, check_reproduction(hypotheses, observation)[:, channel_group]))


def find_fitting_hypotheses(observation: Observation, channel_group: int) -> list[Hypothesis]:
    kind = observation.kinds[0, channel_group]
    if kind not in PIXEL_ERRORS or not observation.tile.writes:
        return []
    candidates = list_hypotheses(observation.tile.focus, is_precision_error=kind == SymptomKind.PRECISION_ERROR)
    return select_fitting_hypotheses(list(candidates), observation, channel_group)


def _count_reproduced_groups(
    hypotheses: Sequence[Hypothesis], failing_observations: Sequence[Observation]
) -> NDArray[np.intp]:
    """Return for each hypothesis and failure the number of mismatching channel groups that it reproduces."""
    group_counts = np.zeros((len(hypotheses), len(failing_observations)), np.intp)
    indices = np.arange(len(hypotheses))
    for column, observation in enumerate(failing_observations if hypotheses else ()):
        is_reproduced = check_reproduction([hypotheses[index] for index in indices.tolist()], observation)
        group_counts[indices, column] = (is_reproduced & (observation.kinds != 0)).sum(axis=1)
        support = group_counts.sum(axis=1)
        indices = indices[support[indices] >= support.max() - _MAX_SUPPORT_DEFICIT]
    return group_counts


def select_hypothesis(
    hypotheses: Sequence[Hypothesis],
    failing_observations: list[Observation],
    passing_observations: list[Observation],
    channel_group: int,
) -> tuple[Hypothesis, list[ValueCondition]] | None:
    """Return the hypothesis that reproduces the most failures under the fewest conditions, with those conditions.

    Each observation has one row. Return None if no hypothesis reproduces enough failures.
    """
    group_counts = _count_reproduced_groups(hypotheses, failing_observations)
    support = group_counts.sum(axis=1)
    failure_count = sum(observation.kinds[0, channel_group] != 0 for observation in failing_observations)
    # Errors of a code or two are reproduced by chance too often for a majority to be evidence.
    is_precision_error = failing_observations[0].kinds[0, channel_group] == SymptomKind.PRECISION_ERROR
    min_fraction = 1 if is_precision_error else _MIN_SUPPORT_FRACTION
    if np.count_nonzero(group_counts, axis=1).max(initial=0) < max(_MIN_SUPPORT, min_fraction * failure_count):
        return None
    indices = np.flatnonzero(support == support.max())[:_MAX_FINALISTS].tolist()
    finalists = [hypotheses[index] for index in indices]
    # A pass is evidence of a condition only where the hypothesis predicts a failure.
    is_refuting = [
        (check_visibility(finalists, observation) & (observation.kinds == 0)).any(axis=1)
        for observation in passing_observations
    ]
    results = []
    for position, index in enumerate(indices):
        refuting = [
            observation for observation, flags in zip(passing_observations, is_refuting, strict=True) if flags[position]
        ]
        results.append(
            (
                hypotheses[index],
                infer_conditions(list(itertools.compress(failing_observations, group_counts[index])), refuting),
            )
        )
        if not refuting:
            break
    return min(results, key=lambda result: len(result[1]))
