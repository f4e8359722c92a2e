"""Defines `Cause`, the effect and conditions of a finding, and tests observations against it."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from blendcheck.case_names import TRIPLE_COUNT, get_triple_indices
from blendcheck.conformance.diagnosis.conditions.condition import Condition, evaluate_conditions
from blendcheck.conformance.diagnosis.hypotheses.hypothesis import (
    Hypothesis,
    predict_rows,
)
from blendcheck.conformance.diagnosis.observations.observation import PIXEL_ERRORS, Observation, Symptom, SymptomKind
from blendcheck.references.formats import BoolArray
from blendcheck.references.script import Draw


@dataclass(frozen=True, eq=False)
class Cause:
    symptom: Symptom
    example: Observation  # The reduced case if `is_reduced`, and otherwise a failure of the run.
    is_reduced: bool
    hypothesis: Hypothesis | None = None
    conditions: tuple[Condition, ...] = ()
    channel_groups: tuple[bool, bool] = (True, True)  # Whether RGB and alpha are affected.
    is_state_irregular: bool = False  # Only some blend states fail, and `conditions` does not identify them.
    scope: str = ""  # The partition key of the failures, if `is_reduced` is False.

    @cached_property
    def id(self) -> str:
        """A hash of the effect and the condition ids. It does not depend on any text, order or case count."""
        effect = (
            self.hypothesis.key
            if self.hypothesis
            else (int(self.symptom.kind), self.symptom.detail, self.channel_groups)
        )
        identity = effect, sorted(condition.id for condition in self.conditions), self.scope
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:8]

    def match_observation(self, observation: Observation) -> BoolArray:
        """Return for each row and channel group whether it has this symptom, under these conditions."""
        is_match = np.zeros(len(SymptomKind), bool)
        is_match[self.symptom.kind] = observation.detail == self.symptom.detail
        if self.hypothesis:  # `hypothesis` is compared with the pixels, so all `PIXEL_ERRORS` match.
            is_match[list(PIXEL_ERRORS)] = True
        matches = is_match[observation.kinds] & self.channel_groups
        return matches & evaluate_conditions(self.conditions, observation)[:, None] if matches.any() else matches


@lru_cache(256)
def _get_prediction_cache(*key: Hashable) -> dict[int, bool]:
    """Return the cached predictions for `key`. Hundreds of `exhaustive` cases share one RGB or alpha state."""
    return {}


def _predict_mismatches(hypothesis: Hypothesis, observation: Observation, channel_group: int) -> BoolArray:
    """Return for each row of a sweep whether `hypothesis` predicts a mismatch in `channel_group`."""
    blend = observation.tile.focus.blend
    changed_states = hypothesis.apply_to_write(observation.tile.focus).states
    old_triples, new_triples = (
        get_triple_indices(states)[:, channel_group] for states in (blend.states, changed_states)
    )
    keys, rows, inverse = np.unique(old_triples * TRIPLE_COUNT + new_triples, return_index=True, return_inverse=True)
    cache = _get_prediction_cache(
        hypothesis.key, blend.color_format, blend.source.tobytes(), blend.constant, channel_group
    )
    new_keys_by_row = dict(
        sorted((row, key) for key, row in zip(keys.tolist(), rows.tolist(), strict=True) if key not in cache)
    )
    if new_keys_by_row:
        prediction = predict_rows([hypothesis], observation.select_rows(np.array(list(new_keys_by_row))))
        cache.update(zip(new_keys_by_row.values(), prediction.is_visible[:, channel_group].tolist(), strict=True))
    return np.array([cache[key] for key in keys.tolist()])[inverse]


def _check_hypothesis(hypothesis: Hypothesis, observation: Observation) -> BoolArray:
    """Return where `hypothesis` reproduces `observation.actual`, or predicts a mismatch if no pixels were stored."""
    if observation.actual is not None:
        return predict_rows([hypothesis], observation).is_reproduced
    return np.column_stack([_predict_mismatches(hypothesis, observation, channel_group) for channel_group in (0, 1)])


def match_writes(cause: Cause, observation: Observation) -> tuple[BoolArray, frozenset[int]]:
    """Match every write to the tile. Return the union of the flags, and the step indices of the draws that differ."""
    tile = observation.tile
    flags = np.zeros(observation.kinds.shape, bool)
    exempt_indices = set()
    for suspect in tile.list_suspects() if tile.writes else [tile]:
        write_flags = cause.match_observation(observation if suspect is tile else replace(observation, tile=suspect))
        flags |= write_flags
        if isinstance(suspect.focus.step, Draw) and not write_flags.any():
            exempt_indices.add(suspect.focus.step_index)
    return flags, frozenset(exempt_indices)


def explain_pixels(causes: Sequence[Cause], observation: Observation) -> dict[Cause, BoolArray]:
    """Return the mismatches that each cause's hypothesis reproduces, alone or together with the others that match."""
    matches = {}
    hypotheses = {}
    for cause in causes:
        if cause.hypothesis:
            flags, exempt_indices = match_writes(cause, observation)
            if flags.any():
                matches[cause] = flags
                hypotheses[cause] = replace(cause.hypothesis, exempt_step_indices=exempt_indices)
    explained = {cause: matches[cause] & _check_hypothesis(hypotheses[cause], observation) for cause in matches}
    if len(hypotheses) < 2 or observation.actual is None:
        return explained
    is_unexplained = ~np.logical_or.reduce(list(explained.values())) & (observation.kinds != 0)
    if not is_unexplained.any():
        return explained
    is_active = {
        cause: matches[cause] & predict_rows([hypothesis], observation).is_visible
        for cause, hypothesis in hypotheses.items()
    }
    is_combined = is_unexplained & (np.sum(list(is_active.values()), axis=0) > 1)
    for row, channel_group in np.argwhere(is_combined).tolist():
        active_causes = [cause for cause in hypotheses if is_active[cause][row, channel_group]]
        single = observation.select_rows(np.array([row]))
        is_reproduced = predict_rows([hypotheses[cause] for cause in active_causes], single).is_reproduced
        for cause in active_causes if is_reproduced[0, channel_group] else ():
            explained[cause][row, channel_group] = True
    return explained
