"""Defines `ValueCondition` and `FeatureCondition`. Only this module formats conditions as text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from blendcheck.conformance.diagnosis.conditions.attributes import Attribute
from blendcheck.conformance.diagnosis.conditions.features import FEATURE_TEXTS, SINGULAR_TEXTS, Feature, count_features
from blendcheck.conformance.diagnosis.observations.observation import Observation
from blendcheck.references.formats import BoolArray

_MAX_LISTED_VALUES = 6


@dataclass(frozen=True)
class ValueCondition:
    """Holds if the value of `attribute` is in `values`, or with `is_negated` if it is not."""

    attribute: Attribute
    values: tuple[Any, ...]  # Sorted.
    is_negated: bool = False

    @property
    def id(self) -> str:
        return f"{self.attribute.key}{'!=' if self.is_negated else '='}{self.values}"

    def evaluate_rows(self, observation: Observation) -> BoolArray | bool:
        value = self.attribute.read(observation)
        if isinstance(value, np.ndarray):
            return np.asarray((value[:, None] == self.values).any(axis=1) != self.is_negated)
        return (value in self.values) != self.is_negated

    def __str__(self) -> str:
        if self.attribute.format_value is None:
            return self.attribute.text
        *names, last_name = map(self.attribute.format_value, self.values)
        if len(names) >= _MAX_LISTED_VALUES:
            last_name = f"{len(self.values) - _MAX_LISTED_VALUES + 1} others"
            names = names[: _MAX_LISTED_VALUES - 1]
        alternatives = f"{', '.join(names)} or {last_name}" if names else last_name
        return f"{self.attribute.text} is {'not ' * self.is_negated}{alternatives}"


@dataclass(frozen=True)
class FeatureCondition:
    """Holds if the script has `feature` at least `min_count` times."""

    feature: Feature
    min_count: int

    @property
    def id(self) -> str:
        return f"{self.feature.kind}:{self.feature.subject}>={self.min_count}"

    def evaluate_rows(self, observation: Observation) -> BoolArray | bool:
        return count_features(observation.tile.focus)[self.feature] >= self.min_count

    def __str__(self) -> str:
        texts = FEATURE_TEXTS | SINGULAR_TEXTS if self.min_count == 1 else FEATURE_TEXTS
        return texts[self.feature.kind].format(subject=self.feature.subject, count=self.min_count)


Condition = ValueCondition | FeatureCondition


def evaluate_conditions(conditions: Iterable[Condition], observation: Observation) -> BoolArray:
    """Return for each row of `observation` whether all `conditions` hold."""
    holds = np.ones(len(observation.tile), bool)
    for condition in conditions:
        holds &= condition.evaluate_rows(observation)
        if not holds.any():
            break
    return holds
