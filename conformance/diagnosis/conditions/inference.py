"""Finds conditions that hold for every failing observation and exclude the passing ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.variable import Scope, Variable
from blendcheck.conformance.comparison.script_mismatches import QueryMismatch
from blendcheck.conformance.diagnosis.conditions.attributes import (
    ATTRIBUTES,
    RENDER_STATE_ATTRIBUTES,
    SOURCE_ALPHA,
    Attribute,
)
from blendcheck.conformance.diagnosis.conditions.condition import Condition, FeatureCondition, ValueCondition
from blendcheck.conformance.diagnosis.conditions.features import FEATURE_TEXTS, Feature, count_features
from blendcheck.conformance.diagnosis.observations.draws import DrawState
from blendcheck.conformance.diagnosis.observations.observation import Observation, is_missing_draw_error
from blendcheck.references.formats import BoolArray
from blendcheck.references.state import Operand


def list_changed_variables(draw: DrawState) -> list[Variable]:
    """Return the render state variables that `draw` changes, except those that its blend state requires."""
    required_variables = {
        state_table.SECOND_OUTPUT: draw.buffer.state.uses_operand(Operand.SECOND_SOURCE),
        state_table.ADVANCED_LAYOUT: draw.buffer.state.is_advanced,
    }
    return [
        variable
        for variable in RENDER_STATE_ATTRIBUTES
        if variable.read_token(draw) != _get_initial_token(variable, draw) and not required_variables.get(variable)
    ]


def _get_initial_token(variable: Variable, draw: DrawState) -> str:
    """Return the token of `variable` before the first step. Some APIs differ from `default_token`."""
    if variable.scope is Scope.CONTEXT:
        return variable.read_token(ResolvedDraw(draw.script, draw.snapshots, 0, 0))
    return variable.default_token


def _is_missing_draw_error(observation: Observation) -> bool:
    return isinstance(observation.mismatch, QueryMismatch) and is_missing_draw_error(observation.mismatch)


def list_feature_conditions(reduced_case: Observation) -> list[FeatureCondition]:
    """Return a condition for each feature of a reduced case that no other implies."""
    counts = count_features(reduced_case.tile.focus)
    kinds = {feature.kind for feature in counts}
    repeated_subjects = [feature.subject for feature in counts if feature.kind == "after_draw"]
    implied = {Feature(kind, subject) for kind in ("before", "overridden") for subject in repeated_subjects}
    implied |= {Feature("other_format", feature.subject) for feature in counts if feature.kind == "same_index_format"}
    # Draw validation reads only the resulting state. For any other failure, the indexed calls say more.
    if "different_states" in kinds and _is_missing_draw_error(reduced_case):
        implied |= {feature for feature in counts if feature.kind in ("per_buffer", "overridden")}
    else:
        implied.add(Feature("different_states"))
    if "reordered" in kinds:
        implied |= {Feature("before", "glDrawBuffers"), Feature("attachments")}
    if "previous_advanced" in kinds:
        implied.add(Feature("overridden", "glBlendEquation"))
    if "other_framebuffer" in kinds:
        implied.add(Feature("before", "glBindFramebuffer"))
    if not reduced_case.tile.writes:  # Reduction moves only the draws that write the focus tile.
        implied.add(Feature("same_pixels"))
        kinds.discard("same_pixels")
    if kinds & {"same_pixels", "other_framebuffer", "after_draw"}:
        implied.add(Feature("earlier_draws"))
    # An implied feature is kept if it occurs more often than is implied. Reordering implies two attachments.
    implied_counts = {feature: 2 if feature.kind == "attachments" else 1 for feature in implied}
    features = sorted(
        (feature for feature in counts if counts[feature] > implied_counts.get(feature, 0)),
        key=lambda feature: (list(FEATURE_TEXTS).index(feature.kind), feature.subject),
    )
    return [FeatureCondition(feature, counts[feature]) for feature in features]


def list_required_conditions(reduced_case: Observation) -> list[Condition]:
    """Return the conditions that reduction has shown: variables that are not at their defaults, and features."""
    draw = reduced_case.tile.focus
    conditions = [
        ValueCondition(RENDER_STATE_ATTRIBUTES[variable], (_get_initial_token(variable, draw),), is_negated=True)
        for variable in list_changed_variables(draw)
    ]
    return [*conditions, *list_feature_conditions(reduced_case)]


def combine_conditions(
    failing_observations: Sequence[Observation], inferred_conditions: Sequence[ValueCondition]
) -> tuple[Condition, ...]:
    """Join `inferred_conditions` with the required conditions of the reduced case, `failing_observations[0]`.

    The result has one condition for each attribute.
    """
    inferred = {condition.attribute: condition for condition in inferred_conditions}
    conditions = []
    for condition in list_required_conditions(failing_observations[0]):
        if isinstance(condition, ValueCondition):
            failing_values = set(_read_values(condition.attribute, failing_observations))
            narrower = inferred.pop(condition.attribute, condition)
            excluded_values = {*condition.values, *narrower.values}
            is_negated = narrower.is_negated and len(failing_values) > 1
            values = excluded_values if is_negated else failing_values
            condition = ValueCondition(condition.attribute, tuple(sorted(values)), is_negated)
        conditions.append(condition)
    return (*conditions, *inferred.values())


def _read_values(attribute: Attribute, observations: Sequence[Observation]) -> list[Any]:
    values: list[Any] = []
    for observation in observations:
        value = attribute.read(observation)
        values += value.tolist() if isinstance(value, np.ndarray) else [value] * len(observation.tile)
    return values


def _list_candidate_conditions(
    failing_observations: Sequence[Observation],
    passing_observations: Sequence[Observation],
    attributes: Sequence[Attribute],
    max_value_count: int,
) -> Iterator[tuple[ValueCondition, BoolArray]]:
    """Yield each condition that holds for all of `failing_observations`, with the rows of `passing_observations`
    that it excludes."""
    for attribute in attributes:
        is_boolean = attribute.format_value is None
        if is_boolean and not all(np.all(attribute.read(observation)) for observation in failing_observations):
            continue
        if attribute.generalizes and len(set(_read_values(attribute.generalizes, failing_observations))) == 1:
            continue
        failing_values = {True} if is_boolean else set(_read_values(attribute, failing_observations))
        if attribute is SOURCE_ALPHA and (len(failing_values) > 1 or failing_values == {-1}):
            continue
        passing_values = _read_values(attribute, passing_observations)
        excluded_values = set(passing_values) - failing_values
        # Report the smaller set. Unobserved values are classified with the larger set.
        is_negated = len(excluded_values) < len(failing_values)
        values = excluded_values if is_negated else failing_values
        if excluded_values and len(values) <= max_value_count:
            condition = ValueCondition(attribute, tuple(sorted(values)), is_negated)
            yield condition, np.array([value in excluded_values for value in passing_values])


def infer_conditions(
    failing_observations: Sequence[Observation],
    passing_observations: Sequence[Observation],
    attributes: Sequence[Attribute] = ATTRIBUTES,
    min_excluded_fraction: float = 0,
    max_value_count: int = 99,
) -> list[ValueCondition]:
    """Select conditions greedily. Each must exclude `min_excluded_fraction` of the passing rows that remain."""
    candidates = (
        dict(_list_candidate_conditions(failing_observations, passing_observations, attributes, max_value_count))
        if passing_observations
        else {}
    )
    is_remaining = np.ones(sum(len(observation.tile) for observation in passing_observations), bool)
    selected: list[ValueCondition] = []
    while candidates:
        best = max(candidates, key=lambda condition: np.count_nonzero(candidates[condition] & is_remaining))
        excluded_count = np.count_nonzero(candidates[best] & is_remaining)
        if excluded_count < max(1, min_excluded_fraction * np.count_nonzero(is_remaining)):
            break
        selected.append(best)
        is_remaining &= ~candidates[best]
    for condition in list(selected):
        other_flags = [candidates[other] for other in selected if other is not condition]
        if other_flags and not (candidates[condition] & ~np.logical_or.reduce(other_flags)).any():
            selected.remove(condition)
    return [condition for condition in candidates if condition in selected]
