"""Derives the cause of one failure: reduce it, vary the result, and infer from which variations fail."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from blendcheck.conformance.diagnosis.conditions.attributes import (
    ATTRIBUTES,
    INPUT_ATTRIBUTES,
    PARAMETER_ATTRIBUTES,
    STATE_RELATION_ATTRIBUTES,
    Attribute,
)
from blendcheck.conformance.diagnosis.conditions.condition import ValueCondition
from blendcheck.conformance.diagnosis.conditions.inference import (
    combine_conditions,
    infer_conditions,
    list_feature_conditions,
    list_required_conditions,
)
from blendcheck.conformance.diagnosis.findings.cause import Cause
from blendcheck.conformance.diagnosis.findings.investigation import ClassifiedObservations, Investigation
from blendcheck.conformance.diagnosis.hypotheses.selection import find_fitting_hypotheses, select_hypothesis
from blendcheck.conformance.diagnosis.observations.draws import resolve_step
from blendcheck.conformance.diagnosis.observations.failures import sample_evenly
from blendcheck.conformance.diagnosis.observations.observation import (
    PIXEL_ERRORS,
    Observation,
    Symptom,
    SymptomKind,
    observe_symptom,
)
from blendcheck.conformance.diagnosis.reduction import variations
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment, resolve_experiment
from blendcheck.conformance.diagnosis.reduction.reducer import is_too_long_to_reduce, list_reductions
from blendcheck.references.script import Draw

_REPEAT_COUNT = 4  # The number of failing and of passing variations that run again, to detect a race.
_MAX_OUTLIER_COUNT = 12  # Each outlier requires one hypothesis search.


def _observe_variations(investigation: Investigation, reduced_case: Observation) -> ClassifiedObservations:
    """Run the probes of each variation group, and the rest of a group only if one of its probes passes."""
    groups = list(variations.list_variation_groups(reduced_case.tile, investigation.capabilities))
    observations = investigation.run_experiments([probe for group in groups for probe in group.probes])
    results = iter(observations)
    remaining_experiments = []
    for group in groups:
        probe_results = list(itertools.islice(results, len(group.probes)))
        if any(result and not result.match_symptom(investigation.symptom).any() for result in probe_results):
            remaining_experiments += group.build_rest()
    observations += investigation.run_experiments(remaining_experiments)
    return investigation.classify_observations([reduced_case, *observations], reduced_case)


def _is_repeatable(investigation: Investigation, classified: ClassifiedObservations) -> bool:
    sample = [*sample_evenly(classified.failing, _REPEAT_COUNT), *sample_evenly(classified.passing, _REPEAT_COUNT)]
    repeats = investigation.run_experiments([Experiment.from_tile(observation.tile) for observation in sample])
    repeated = investigation.classify_observations(repeats, classified.failing[0])
    return len(repeated.failing) == min(len(classified.failing), _REPEAT_COUNT) and all(repeats)


def _has_hypothesis(observation: Observation) -> bool:
    """Return whether a hypothesis fits a large error of `observation`. Small errors fit too many by chance."""
    if observation.tile.has_overlapping_draws:
        return False
    channel_groups = np.flatnonzero(observation.kinds[0] == SymptomKind.LARGE_ERROR).tolist()
    return any(find_fitting_hypotheses(observation, channel_group) for channel_group in channel_groups)


def _drop_other_bugs(cause: Cause, failing_observations: list[Observation]) -> list[Observation]:
    """Drop the `failing_observations` at each value listed in `cause.conditions` for which a hypothesis fits."""
    for condition in cause.conditions:
        if not isinstance(condition, ValueCondition) or condition.is_negated:
            continue
        for value in condition.values:
            has_value = replace(condition, values=(value,)).evaluate_rows
            example = next((observation for observation in failing_observations if has_value(observation)), None)
            if example and not has_value(cause.example) and _has_hypothesis(example):
                failing_observations = [
                    observation for observation in failing_observations if not has_value(observation)
                ]
    return failing_observations


def _find_outliers(investigation: Investigation, cause: Cause) -> list[Observation]:
    """Return failures that `cause` does not match and no hypothesis fits, among factor-cover and common states."""
    capabilities = investigation.capabilities
    tiles = [cause.example.tile]
    if any(
        isinstance(condition, ValueCondition) and condition.attribute in INPUT_ATTRIBUTES
        for condition in cause.conditions
    ):
        input_experiments = variations.list_out_of_range_input_experiments(cause.example.tile)
        resolved_experiments = (
            resolve_experiment(experiment, cause.symptom, capabilities) for experiment in input_experiments
        )
        tiles = [experiment.tile for experiment in resolved_experiments if experiment] or tiles
    experiments = [
        experiment for tile in tiles for experiment in variations.list_factor_cover_experiments(tile, capabilities)
    ]
    classified = investigation.classify_observations(investigation.run_experiments(experiments), cause.example)
    outliers = [observation for observation in classified.failing if not cause.match_observation(observation).any()]
    if cause.symptom.kind is SymptomKind.PRECISION_ERROR:
        return outliers
    return [outlier for outlier in sample_evenly(outliers, _MAX_OUTLIER_COUNT) if not _has_hypothesis(outlier)]


def _build_cause(
    symptom: Symptom, classified: ClassifiedObservations, attributes: Sequence[Attribute] = ATTRIBUTES
) -> Cause:
    """Return a cause without a hypothesis. The first failing observation is the reduced case."""
    reduced_case = classified.failing[0]
    conditions = combine_conditions(classified.failing, infer_conditions(*classified, attributes))
    rgb, alpha = np.logical_or.reduce([failure.match_symptom(symptom)[0] for failure in classified.failing]).tolist()
    return Cause(symptom, reduced_case, True, None, conditions, (rgb, alpha))


def _derive_without_hypothesis(investigation: Investigation, classified: ClassifiedObservations) -> Cause:
    symptom = investigation.symptom
    failures = classified.failing
    color_format = failures[0].tile.color_format
    needs_format = color_format.name != investigation.capabilities.default_format_name
    if needs_format:
        # A failure on a format with another `component_type` may have another cause.
        failures = [
            failure for failure in failures if failure.tile.color_format.component_type is color_format.component_type
        ]
    failures = _drop_other_bugs(_build_cause(symptom, classified._replace(failing=failures)), failures)
    cause = _build_cause(symptom, classified._replace(failing=failures))
    # Without a format or feature condition, a failure with unrelated blend factors is likely a second bug.
    is_confined = needs_format or list_required_conditions(cause.example)
    outliers = _find_outliers(investigation, cause) if is_confined and symptom.kind in PIXEL_ERRORS else []
    if not outliers:
        return cause
    # The failing states are not a product of parameter values, so the conditions list no such values or relations.
    attributes = [
        attribute for attribute in ATTRIBUTES if attribute not in (*PARAMETER_ATTRIBUTES, *STATE_RELATION_ATTRIBUTES)
    ]
    return replace(
        _build_cause(symptom, classified._replace(failing=failures + outliers), attributes), is_state_irregular=True
    )


def _derive_crash_cause(investigation: Investigation, reduced_case: Observation) -> Cause:
    """Run no variation, since each could crash a worker. The rejected reductions are the passing observations."""
    capabilities = investigation.capabilities
    experiments = [
        experiment for reduction in list_reductions(capabilities) for experiment in reduction(reduced_case.tile)
    ]
    rejected = filter(
        None, (resolve_experiment(experiment, investigation.symptom, capabilities) for experiment in experiments)
    )
    passes = [observe_symptom(experiment.tile, Symptom(SymptomKind.NONE)) for experiment in rejected]
    return _build_cause(
        investigation.symptom, investigation.classify_observations([reduced_case, *passes], reduced_case)
    )


def _derive_at_later_draw(investigation: Investigation, reduced_case: Observation) -> Cause | None:
    """If `reduced_case` needs a later draw that itself fails, return the cause of that, since it is the same bug."""
    focus = reduced_case.tile.focus
    later_indices = [
        index for index, step in enumerate(focus.script.steps) if index > focus.step_index and isinstance(step, Draw)
    ]
    if not later_indices or not reduced_case.tile.writes:
        return None
    later_tile = resolve_step(focus.script, focus.snapshots, later_indices[-1])
    if later_tile.location == reduced_case.tile.location:
        return None  # That draw writes nothing.
    return derive_cause(investigation.restart(), [Experiment.from_tile(later_tile)])


def derive_cause(investigation: Investigation, seeds: Sequence[Experiment]) -> Cause | None:
    """Return the cause of the failure, or None if none of `seeds` fails repeatably in isolation."""
    symptom = investigation.symptom
    reduced_case = investigation.find_reduced_case(seeds)
    if reduced_case is None:
        return None
    if cause := investigation.find_known_cause(reduced_case) or _derive_at_later_draw(investigation, reduced_case):
        return cause
    if is_too_long_to_reduce(reduced_case):
        # No experiment has shown that the script's other features are required.
        features = list_feature_conditions(reduced_case)
        draw_counts = [condition for condition in features if condition.feature.kind == "earlier_draws"]
        return Cause(symptom, reduced_case, True, None, tuple(draw_counts))
    if symptom.kind is SymptomKind.QUERY:
        return Cause(symptom, reduced_case, True, None, combine_conditions([reduced_case], ()))
    if symptom.kind is SymptomKind.CRASH:
        return _derive_crash_cause(investigation, reduced_case)
    classified = _observe_variations(investigation, reduced_case)
    if not classified.failing or not _is_repeatable(investigation, classified):
        return None
    selected = select_hypothesis(investigation.fit_hypotheses(reduced_case), *classified, investigation.channel_group)
    if selected is None:
        return _derive_without_hypothesis(investigation, classified)
    hypothesis, value_conditions = selected
    return Cause(symptom, reduced_case, True, hypothesis, combine_conditions(classified.failing, value_conditions))
