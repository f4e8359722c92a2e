"""Runs the experiments on one failure, and distinguishes its mismatches from those of the known causes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from blendcheck.conformance.comparison.comparator import CHANNEL_GROUPS
from blendcheck.conformance.diagnosis.conditions.condition import evaluate_conditions
from blendcheck.conformance.diagnosis.conditions.inference import list_required_conditions
from blendcheck.conformance.diagnosis.findings.cause import Cause, explain_pixels
from blendcheck.conformance.diagnosis.findings.verification import is_reproduced_when_reduced
from blendcheck.conformance.diagnosis.hypotheses.hypothesis import Hypothesis
from blendcheck.conformance.diagnosis.hypotheses.selection import (
    find_fitting_hypotheses,
    select_fitting_hypotheses,
)
from blendcheck.conformance.diagnosis.observations.observation import (
    WORKER_FAILURES,
    Observation,
    Symptom,
    SymptomKind,
    observe_symptom,
)
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment, ExperimentRunner, resolve_experiment
from blendcheck.conformance.diagnosis.reduction.reducer import list_reductions, reduce_script
from blendcheck.references.formats import BoolArray
from blendcheck.references.script import PIXELS_PER_TILE

# A variation passes only if it has at least this many defined pixels for each one of the reduced case.
_MIN_DEFINED_RATIO = 0.75


class ClassifiedObservations(NamedTuple):
    failing: list[Observation]
    passing: list[Observation]


def _get_blend_key(observation: Observation) -> Hashable:
    """Return a key that reductions of steps and render state do not change."""
    focus = observation.tile.focus
    return focus.blend.color_format, focus.buffer.state, focus.destination[:PIXELS_PER_TILE].tobytes()


class Investigation:
    """Derives the cause of `symptom` in `channel_group`, excluding the failures that `known_causes` explain."""

    def __init__(
        self,
        runner: ExperimentRunner,
        symptom: Symptom,
        channel_group: int,
        known_causes: Sequence[Cause] = (),
        seed_hypotheses: list[Hypothesis] | None = None,
    ) -> None:
        """`seed_hypotheses` are those that fit the stored failure, or None if they have not been searched."""
        self._seed_hypotheses = seed_hypotheses
        self._runner = runner
        self.capabilities = runner.capabilities
        self.symptom = symptom
        self.channel_group = channel_group
        self.known_causes = known_causes
        self._foreign_causes: list[Cause] = []  # Known causes without a hypothesis that do not match the seed.
        self._hypotheses: list[Hypothesis] = []  # The hypotheses that reproduce every accepted reduction.
        self._seed_blend_key: Hashable = None
        self._is_isolated = False

    def restart(self) -> "Investigation":
        """Return an investigation of the same symptom for another seed."""
        return Investigation(self._runner, self.symptom, self.channel_group, self.known_causes)

    def run_experiments(self, experiments: Sequence[Experiment]) -> list[Observation | None]:
        """Return one observation per experiment: None if it is undefined, or would trigger a known crash or hang."""
        hazards = [cause.conditions for cause in self.known_causes if cause.symptom.kind in WORKER_FAILURES]
        safe_experiments = {}
        for index, experiment in enumerate(experiments):
            if resolved_experiment := resolve_experiment(experiment, self.symptom, self.capabilities):
                state = observe_symptom(resolved_experiment.tile, self.symptom)
                if not any(conditions and evaluate_conditions(conditions, state)[0] for conditions in hazards):
                    safe_experiments[index] = resolved_experiment
        results = self._runner.run_experiments(
            list(safe_experiments.values()), self.symptom, is_isolated=self._is_isolated
        )
        results_by_index = dict(zip(safe_experiments, results, strict=True))
        return [results_by_index.get(index) for index in range(len(experiments))]

    def _find_known_mismatches(self, observation: Observation) -> BoolArray:
        """Return for each channel group whether another cause accounts for its mismatch."""
        if not observation.kinds.any():
            return np.zeros(2, bool)
        flags = [cause.match_observation(observation) for cause in self._foreign_causes]
        flags += explain_pixels(self.known_causes, observation).values()
        return np.asarray(np.logical_or.reduce([np.zeros((1, 2), bool), *flags])[0])

    def _test_experiment(self, experiment: Experiment) -> Observation | None:
        """Run `experiment`. Return its observation if it has the symptom and no known cause explains it."""
        (observation,) = self.run_experiments([experiment])
        if observation is None or not observation.match_symptom(self.symptom)[0, self.channel_group]:
            return None
        if self._find_known_mismatches(observation)[self.channel_group]:
            return None
        fitting = select_fitting_hypotheses(self._hypotheses, observation, self.channel_group)
        # If the seed's blend still fails with less render state, a hypothesis that no longer fits was a coincidence.
        if self._hypotheses and not fitting and _get_blend_key(observation) != self._seed_blend_key:
            return None
        self._hypotheses = fitting
        return observation

    def reduce_seed(self, seeds: Sequence[Experiment], *, is_isolated: bool) -> Observation | None:
        """Reduce the first of `seeds` that fails."""
        self._is_isolated = is_isolated
        self._hypotheses = []
        self._foreign_causes = []
        seed = next(filter(None, map(self._test_experiment, seeds)), None)
        if seed is None:
            return None
        self._seed_blend_key = _get_blend_key(seed)
        if self._seed_hypotheses is not None:
            self._hypotheses = select_fitting_hypotheses(self._seed_hypotheses, seed, self.channel_group)
        elif not seed.tile.has_overlapping_draws:
            self._hypotheses = find_fitting_hypotheses(seed, self.channel_group)
        unexplained_causes = [cause for cause in self.known_causes if not cause.hypothesis]
        self._foreign_causes = [cause for cause in unexplained_causes if not cause.match_observation(seed).any()]
        return reduce_script(seed, list_reductions(self.capabilities), self._test_experiment)

    def _confirm_failure(self, reduced_case: Observation, *, is_isolated: bool) -> bool:
        self._is_isolated = is_isolated
        return self._test_experiment(Experiment.from_tile(reduced_case.tile)) is not None

    def find_reduced_case(self, seeds: Sequence[Experiment]) -> Observation | None:
        """Reduce `seeds` on the shared context (faster), then on new contexts if the result depends on stale state."""
        shared = self.reduce_seed(seeds, is_isolated=False)
        if shared and self._confirm_failure(shared, is_isolated=True):
            self._is_isolated = False
            return shared
        isolated = self.reduce_seed(seeds, is_isolated=True)
        if isolated and self._confirm_failure(isolated, is_isolated=True):
            return isolated
        self._hypotheses = []
        return shared if shared and self._confirm_failure(shared, is_isolated=False) else None

    def find_known_cause(self, reduced_case: Observation) -> Cause | None:
        """Return the known cause of `reduced_case`, which may keep other state only because that alters its pixels."""
        required_conditions = list_required_conditions(reduced_case)
        for cause in self.known_causes:
            if not cause.is_reduced or not cause.match_observation(reduced_case)[0, self.channel_group]:
                continue
            has_same_conditions = list_required_conditions(cause.example) == required_conditions
            if not cause.hypothesis and has_same_conditions:
                return cause
            if (
                cause.hypothesis
                and not has_same_conditions
                and is_reproduced_when_reduced(cause, reduced_case, self._runner)
            ):
                return cause
        return None

    def fit_hypotheses(self, reduced_case: Observation) -> list[Hypothesis]:
        """Return the hypotheses that reproduce the seed and every accepted reduction, or else `reduced_case` alone."""
        return self._hypotheses or find_fitting_hypotheses(reduced_case, self.channel_group)

    def classify_observations(
        self, observations: Iterable[Observation | None], reduced_case: Observation
    ) -> ClassifiedObservations:
        """Omit the `observations` that lack a feature of `reduced_case`, and those that a known cause explains."""
        required_conditions = list_required_conditions(reduced_case)
        classified = ClassifiedObservations([], [])
        focus_type = type(reduced_case.tile.focus.step)
        min_defined_fraction = reduced_case.tile.defined_fractions[self.channel_group] * _MIN_DEFINED_RATIO
        for observation in filter(None, observations):
            has_lost_write = bool(reduced_case.tile.writes) and type(observation.tile.focus.step) is not focus_type
            if has_lost_write or not evaluate_conditions(required_conditions, observation)[0]:
                continue
            is_known = self._find_known_mismatches(observation)
            unexplained = replace(observation, kinds=observation.kinds * ~is_known)
            kind = observation.kinds[0, self.channel_group]
            is_less_severe = kind > self.symptom.kind and not is_known[self.channel_group]
            has_channels = observation.tile.color_format.channel_mask[CHANNEL_GROUPS[self.channel_group]].any()
            is_defined = observation.tile.defined_fractions[self.channel_group] >= min_defined_fraction
            if unexplained.match_symptom(self.symptom).any():
                classified.failing.append(unexplained)
            elif has_channels and is_defined and (kind == SymptomKind.NONE or is_less_severe):
                classified.passing.append(observation)
        return classified
