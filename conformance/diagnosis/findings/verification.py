"""Reduces a failing script to the conditions of a cause, to test whether that cause alone makes it fail."""

import numpy as np

from blendcheck.conformance.diagnosis.conditions.condition import evaluate_conditions
from blendcheck.conformance.diagnosis.conditions.features import BUFFER_KINDS
from blendcheck.conformance.diagnosis.conditions.inference import list_changed_variables, list_feature_conditions
from blendcheck.conformance.diagnosis.findings.cause import Cause, explain_pixels
from blendcheck.conformance.diagnosis.observations.observation import Observation, observe_symptom
from blendcheck.conformance.diagnosis.reduction.experiments import (
    Experiment,
    ExperimentRunner,
    ResolvedExperiment,
    resolve_experiment,
)
from blendcheck.conformance.diagnosis.reduction.isolation import can_isolate, isolate_draw
from blendcheck.conformance.diagnosis.reduction.reducer import RENDER_STATE_REDUCTIONS, reduce_script
from blendcheck.references.capabilities import Capabilities


def _has_same_draw(observation: Observation, resolved_experiment: ResolvedExperiment) -> bool:
    old, new = observation.tile.focus.blend, resolved_experiment.tile.focus.blend
    if type(observation.tile.focus.step) is not type(resolved_experiment.tile.focus.step):
        return False
    return old.enabled == new.enabled and old.constant == new.constant and np.array_equal(old.states, new.states)


def reduce_to_conditions(
    cause: Cause, observation: Observation, capabilities: Capabilities
) -> ResolvedExperiment | None:
    """Remove the steps and render state that `cause.conditions` do not require, without using the driver."""

    def resolve_if_conditions_hold(experiment: Experiment) -> ResolvedExperiment | None:
        resolved_experiment = resolve_experiment(experiment, cause.symptom, capabilities)
        if resolved_experiment is None or not _has_same_draw(observation, resolved_experiment):
            return None
        holds = evaluate_conditions(cause.conditions, observe_symptom(resolved_experiment.tile, cause.symptom))[0]
        return resolved_experiment if holds else None

    def keep_if_conditions_hold(experiment: Experiment) -> Observation | None:
        resolved_experiment = resolve_if_conditions_hold(experiment)
        return resolved_experiment and observe_symptom(resolved_experiment.tile, cause.symptom)

    if can_isolate(observation.tile):
        # Most causes need only one draw, which is much faster to rebuild than to reduce.
        keeps_buffers = any(item.feature.kind in BUFFER_KINDS for item in list_feature_conditions(cause.example))
        variables = list_changed_variables(cause.example.tile.focus)
        if isolated := resolve_if_conditions_hold(
            isolate_draw(observation.tile, variables, keeps_buffers=keeps_buffers)
        ):
            return isolated
    tile = reduce_script(observation, RENDER_STATE_REDUCTIONS, keep_if_conditions_hold).tile
    return resolve_experiment(Experiment.from_tile(tile), cause.symptom, capabilities)


def is_reproduced_when_reduced(cause: Cause, observation: Observation, runner: ExperimentRunner) -> bool:
    """Return whether the hypothesis of `cause` reproduces the pixels of the reduced form of `observation`."""
    experiment = reduce_to_conditions(cause, observation, runner.capabilities)
    if experiment is None:
        return False
    (result,) = runner.run_experiments([experiment], cause.symptom, is_isolated=False)
    return result is not None and bool(np.any(explain_pixels([cause], result).get(cause, False)))
