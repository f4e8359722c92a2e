"""Groups failures without experiments, by correlating the passing and failing cases of the run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from blendcheck.conformance.diagnosis.conditions.attributes import ATTRIBUTES, PREVIOUS_STATE_ATTRIBUTES
from blendcheck.conformance.diagnosis.conditions.inference import infer_conditions
from blendcheck.conformance.diagnosis.findings.cause import Cause
from blendcheck.conformance.diagnosis.findings.grouping import FailureGroup, assign_by_hypothesis
from blendcheck.conformance.diagnosis.hypotheses.hypothesis import predict_rows
from blendcheck.conformance.diagnosis.hypotheses.selection import find_fitting_hypotheses, select_hypothesis
from blendcheck.conformance.diagnosis.observations.failures import Failure, load_passing_sweeps, sample_evenly
from blendcheck.conformance.diagnosis.observations.observation import PIXEL_SYMPTOMS, Observation, Symptom, SymptomKind
from blendcheck.reports.store.journal import Journal

_SAMPLE_SIZE = 24  # Failures on which hypotheses are ranked.
_SEED_COUNT = 3  # Failures to which hypotheses are fitted.
_MAX_PASSING_SWEEPS = 100
# Below `_MIN_FAILURE_COUNT` or `_MIN_EXCLUDED_FRACTION`, a condition is likely a coincidence.
_MIN_FAILURE_COUNT = 3
_MIN_EXCLUDED_FRACTION = 0.15
_MAX_VALUE_COUNT = 2
# In a sweep, the current state determines the previous state, which therefore correlates with any failure.
_ATTRIBUTES = [attribute for attribute in ATTRIBUTES if attribute not in PREVIOUS_STATE_ATTRIBUTES]


def _partition_failures(journal: Journal, failures: Sequence[Failure]) -> dict[tuple[Symptom, str], list[Failure]]:
    """Partition the pending `failures` by symptom, case group and component type, in which bugs tend to differ."""
    partitions = defaultdict(list)
    for failure in sorted(failures, key=lambda failure: failure.batch is None):
        observation = failure.observation
        for kind in map(SymptomKind, np.unique(observation.kinds[failure.is_pending]).tolist()):
            scope = journal.get_group(failure.batch_index)
            if kind in PIXEL_SYMPTOMS:
                scope += f"/{observation.tile.color_format.component_type.value}"
            elif failure.batch or kind is SymptomKind.QUERY:
                scope = ""
            partitions[Symptom(kind, observation.detail), scope].append(failure)
    return dict(sorted(partitions.items(), key=lambda item: item[0][0].kind))


def _find_hypothesis(symptom: Symptom, failures: list[Failure]) -> Cause | None:
    """Return a cause whose hypothesis reproduces most of a sample of the pending mismatches."""
    mismatches: list[tuple[Observation, int, int]] = []
    for failure in failures:
        if failure.observation.actual is not None:
            is_pending = failure.observation.match_symptom(symptom) & failure.is_pending
            mismatches += [(failure.observation, row, group) for row, group in np.argwhere(is_pending).tolist()]
    sample = sample_evenly(mismatches, _SAMPLE_SIZE)
    observations = [observation.select_rows(np.array([row])) for observation, row, _ in sample]
    for index in sample_evenly(range(len(sample)), _SEED_COUNT):
        channel_group = sample[index][2]
        fitting = find_fitting_hypotheses(observations[index], channel_group)
        if selected := select_hypothesis(fitting, observations, [], channel_group):
            return Cause(symptom, observations[index], is_reduced=False, hypothesis=selected[0])
    return None


class Correlation:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @cached_property
    def _passing_sweeps(self) -> list[Observation]:
        return list(load_passing_sweeps(self._journal))

    def add_conditions(self, group: FailureGroup) -> FailureGroup:
        """Return `group` with the conditions that separate its members from the passing sweep cases."""
        failing_observations = [
            failure.observation.select_rows(np.flatnonzero(flags.any(axis=1)))
            for failure, flags in group.members.items()
        ]
        sweep_count = sum(
            np.count_nonzero(flags.any(axis=1)) for failure, flags in group.members.items() if failure.batch
        )
        if sweep_count < _MIN_FAILURE_COUNT:
            return group
        passing_observations = self._passing_sweeps
        if hypothesis := group.cause.hypothesis:
            passing_observations = sample_evenly(passing_observations, _MAX_PASSING_SWEEPS)
            visible_rows = [
                np.flatnonzero(predict_rows([hypothesis], sweep).is_visible.any(axis=1))
                for sweep in passing_observations
            ]
            passing_observations = [
                sweep.select_rows(rows)
                for sweep, rows in zip(passing_observations, visible_rows, strict=True)
                if len(rows)
            ]
        conditions = infer_conditions(
            failing_observations, passing_observations, _ATTRIBUTES, _MIN_EXCLUDED_FRACTION, _MAX_VALUE_COUNT
        )
        return replace(group, cause=replace(group.cause, conditions=tuple(conditions)))

    def group_failures(self, failures: Sequence[Failure]) -> Iterator[FailureGroup]:
        """Yield groups that contain every pending mismatch of `failures`."""
        for (symptom, scope), partition in _partition_failures(self._journal, failures).items():
            component_type = partition[0].observation.tile.color_format.component_type
            similar = [
                failure
                for failure in failures
                if failure.observation.tile.color_format.component_type is component_type
            ]
            groups: list[FailureGroup] = []
            while (not groups or groups[-1].members) and (cause := _find_hypothesis(symptom, partition)):
                groups.append(FailureGroup(cause))
                assign_by_hypothesis(groups, similar)
            remainder = FailureGroup(Cause(symptom, partition[0].observation, is_reduced=False, scope=scope))
            for failure in partition:
                remainder.add_members(failure, failure.observation.match_symptom(symptom) & failure.is_pending)
            rgb, alpha = (any(flags[:, index].any() for flags in remainder.members.values()) for index in (0, 1))
            remainder.cause = replace(remainder.cause, channel_groups=(rgb, alpha))
            yield from (group for group in (*groups, remainder) if group.members)
