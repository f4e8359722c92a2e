"""Reduces the number of cases that the search has selected."""

import numpy as np

from blendcheck.conformance.cases.generator.recipe import (
    DrawRecipe,
)
from blendcheck.conformance.cases.generator.tiers import get_capability_tiers

from .measurement import MAX_VALUE_COUNT, measure_recipe
from .search import MAX_DRAW_COUNT, rng

COMMON_TIER_COUNT = 3
MAX_MERGED_PAIR_COUNT = 20  # A case with more pairs of its own is not merged into another.
PARTNER_COUNT = 8


class Compactor:
    """Removes and merges cases, without losing a pair in any tier.

    A tier counts only on the cases of that tier and of earlier ones. The first `COMMON_TIER_COUNT` tiers have no rare
    feature, so they also count on each other.
    """

    def __init__(self, recipes, tier_indices, first_new_index):
        """`tier_indices` has the tier for which each of `recipes` was selected."""
        self.tiers = list(get_capability_tiers().values())
        self.recipes = dict(enumerate(recipes))
        self.first_tiers = [index if index >= COMMON_TIER_COUNT else 0 for index in tier_indices]
        self.keys = {
            index: self.list_pair_keys(recipe, self.list_tiers(index)) for index, recipe in self.recipes.items()
        }
        self.counts = np.bincount(
            np.concatenate(list(self.keys.values())), minlength=len(self.tiers) * MAX_VALUE_COUNT**2
        )
        self.new_indices = set(range(first_new_index, len(recipes)))

    def list_tiers(self, index):
        return range(self.first_tiers[index], len(self.tiers))

    def list_pair_keys(self, recipe, tier_indices):
        """Return one integer for each pair that `recipe` covers in each tier."""
        keys = [
            np.flatnonzero(np.triu(measure_recipe(recipe, self.tiers[index]).pairs)) + index * MAX_VALUE_COUNT**2
            for index in tier_indices
        ]
        return np.concatenate(keys)

    def count_unique_pairs(self, index):
        return np.count_nonzero(self.counts[self.keys[index]] == 1)

    def remove_case(self, index):
        self.counts[self.keys.pop(index)] -= 1
        self.new_indices.remove(index)
        del self.recipes[index]

    def remove_redundant_cases(self):
        for index in sorted(self.new_indices, key=lambda index: len(self.keys[index])):
            if not self.count_unique_pairs(index):
                self.remove_case(index)

    def list_partners(self, index):
        """Return the cases of the same tiers whose first draw has the fewest settings that conflict."""
        recipe = self.recipes[index]

        def rank_partner(other_index):
            changes = self.recipes[other_index][0].changes
            agreements = [changes[key] == token for key, token in recipe[0].changes.items() if key in changes]
            return 4 * agreements.count(False) - agreements.count(True) + len(changes) / 4 + rng.random()

        partners = [
            other
            for other in self.new_indices - {index}
            if self.first_tiers[other] == self.first_tiers[index]
            and len(self.recipes[other]) + len(recipe) <= MAX_DRAW_COUNT + 1
        ]
        return sorted(partners, key=rank_partner)[:PARTNER_COUNT]

    def merge_case(self, index, partner):
        """Add the settings and later draws of case `index` to case `partner`, if that loses no pair."""
        first, second = self.recipes[partner], self.recipes[index]
        merged = (DrawRecipe(first[0].changes | second[0].changes, first[0].operations), *second[1:], *first[1:])
        keys, own_counts = np.unique(np.concatenate([self.keys[index], self.keys[partner]]), return_counts=True)
        required_keys = keys[self.counts[keys] == own_counts]
        for tier_index in np.unique(required_keys // MAX_VALUE_COUNT**2).tolist():
            tier_keys = required_keys[required_keys // MAX_VALUE_COUNT**2 == tier_index]
            if not np.isin(tier_keys, self.list_pair_keys(merged, [tier_index])).all():
                return False
        self.remove_case(index)
        self.counts[self.keys[partner]] -= 1
        self.recipes[partner] = merged
        self.keys[partner] = self.list_pair_keys(merged, self.list_tiers(partner))
        self.counts[self.keys[partner]] += 1
        return True

    def compact_cases(self):
        self.remove_redundant_cases()
        for index in sorted(self.new_indices, key=self.count_unique_pairs):
            if self.count_unique_pairs(index) <= MAX_MERGED_PAIR_COUNT:
                any(self.merge_case(index, partner) for partner in self.list_partners(index))
        self.remove_redundant_cases()
        return list(self.recipes.values())
