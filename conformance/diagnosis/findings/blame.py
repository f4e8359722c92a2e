"""Lists the factors that a finding shows to be faulty or suspect, by parameter and format."""

from dataclasses import replace

import numpy as np

from blendcheck.conformance.diagnosis.conditions.condition import evaluate_conditions
from blendcheck.conformance.diagnosis.findings.cause import Cause
from blendcheck.conformance.diagnosis.findings.grouping import FailureGroup
from blendcheck.conformance.diagnosis.observations.observation import Observation
from blendcheck.references.formats import BoolArray
from blendcheck.references.state import FACTOR_COLUMNS, WEIGHTED_EQUATIONS, BlendState, is_member

FactorKey = tuple[str, int, int]  # A format name, a column of the state and a factor.


def _find_involved_parameters(cause: Cause, observation: Observation) -> BoolArray:
    """Return flags of shape (rows, 6): the factors that the hypothesis replaces, or that the conditions need."""
    draw = observation.tile.focus
    states = draw.blend.states
    if cause.hypothesis:
        return np.asarray((cause.hypothesis.apply_to_write(draw).states != states) & cause.hypothesis.blames_factors)
    is_involved = np.full(states.shape, not cause.is_reduced)
    for column in FACTOR_COLUMNS if cause.is_reduced else ():
        reset_states = states.copy()
        reset_states[:, column] = BlendState()[column]
        reset_tile = observation.tile.replace_states(reset_states, draw.previous_states)
        is_involved[:, column] = ~evaluate_conditions(cause.conditions, replace(observation, tile=reset_tile))
    return is_involved


def classify_factors(group: FailureGroup) -> tuple[list[FactorKey], list[FactorKey]]:
    """Return the faulty and the suspected factors of `group`, from its sweep cases only."""
    cause = group.cause
    involved_keys = set()
    for failure, member_flags in group.members.items():
        if failure.batch is None:
            continue
        blend = failure.observation.tile.focus.blend
        is_involved = _find_involved_parameters(cause, failure.observation)
        for column in FACTOR_COLUMNS:
            channel_group = column // 3
            is_evidence = is_involved[:, column] & member_flags[:, channel_group]
            is_evidence &= is_member(blend.states[:, 3 * channel_group], WEIGHTED_EQUATIONS)
            if cause.hypothesis:
                # A case in which two factors of a channel group are replaced does not identify the faulty one.
                is_evidence &= is_involved.reshape(-1, 2, 3)[:, channel_group].sum(axis=1) == 1
            factors = np.unique(blend.states[is_evidence, column]).tolist()
            involved_keys |= {(blend.color_format.name, column, factor) for factor in factors}
    needs_one_factor = cause.is_reduced and len({factor for *_, factor in involved_keys}) == 1
    return (sorted(involved_keys), []) if cause.hypothesis or needs_one_factor else ([], sorted(involved_keys))
