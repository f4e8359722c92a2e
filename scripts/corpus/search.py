"""Searches for cases that cover the missing pairs of one tier."""

import itertools
import random

import numpy as np

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.coverage import EXACT_SUFFIX, SPECIAL_STATES
from blendcheck.conformance.cases.generator.random_recipes import convert_state_to_settings, generate_recipe
from blendcheck.conformance.cases.generator.recipe import (
    DrawRecipe,
    SettingKey,
    get_token,
    list_draw_settings,
    parse_recipe,
)

from .measurement import (
    MAX_VALUE_COUNT,
    UNCOMPILED_DRAW_COST,
    estimate_state_cost,
    is_compatible,
    measure_recipe,
    value_indices,
)

MAX_DRAW_COUNT = 10
MAX_FAILED_STEP_COUNT = 8  # The search for one case ends after this many mutations without an improvement.
REMOVAL_PROBABILITY = 0.05
APPEND_PROBABILITY = 0.5
CHANGE_COUNTS = (1, 2, 4, 8, 12)
GREEDINESS = 3.0  # A value is chosen with a weight of its gain to this power.
SAMPLE_COUNT = 600  # The number of random recipes from which the values of a tier are discovered.
MERGE_ATTEMPT_COUNT = 2
# A mutation must bring this fraction of the recent cases' new pairs per cost.
PRICE_FRACTION = 0.6
PRICE_SMOOTHING = 0.3
ENABLING_SETTINGS = (
    "blend=on second_output=on samples=4 format=srgb8_alpha8 sample_coverage=on sample_mask=on sample_shading=on",
    "attachments=2 color_logic_op=on",
)

rng = random.Random(0)


def list_smaller_recipes(recipe):
    """Yield `recipe` without one draw, setting or operation, or with one setting that is not indexed."""
    for index, draw in enumerate(recipe):
        before, after = recipe[:index], recipe[index + 1 :]
        if after:
            yield (*before, DrawRecipe(draw.changes | after[0].changes, after[0].operations), *after[1:])
        elif before:
            yield before
        for key, token in draw.changes.items():
            other_changes = {other: value for other, value in draw.changes.items() if other != key}
            yield (*before, DrawRecipe(other_changes, draw.operations), *after)
            if key.item_index is not None:
                yield (*before, DrawRecipe(other_changes | {SettingKey(key.variable): token}, draw.operations), *after)
        for operation in draw.operations:
            yield (*before, DrawRecipe(draw.changes, tuple(set(draw.operations) - {operation})), *after)


def minimize_recipe(recipe, is_accepted):
    """Remove parts of `recipe` while `is_accepted` holds. One pass continues after each accepted removal."""
    for _ in range(2):
        index = 0
        while index < len(candidates := list(list_smaller_recipes(recipe))):
            if is_accepted(candidates[index]):
                recipe = candidates[index]
            else:
                index += 1
    return recipe


class TierSearch:
    def __init__(self, capabilities, recipes, examples):
        self.capabilities = capabilities
        self.recipes = recipes
        self.is_missing = ~np.eye(MAX_VALUE_COUNT, dtype=bool)
        self.witnesses = []  # Recipes that show that a missing pair is feasible.
        self.witness_indices = np.zeros(self.is_missing.shape, int)
        self.has_witness = np.zeros_like(self.is_missing)
        for recipe in recipes:
            self.is_missing &= ~measure_recipe(recipe, capabilities).pairs
        # For each value that the tier has, a minimal recipe that tests it.
        self.examples = {index: recipe for index, recipe in examples.items() if self.tests_value(recipe, index)}
        self.discover_values()
        self.values = list(value_indices)
        self.draw_counts = np.array([len(self.examples.get(index, ())) for index in range(MAX_VALUE_COUNT)])
        self.is_change = np.zeros(MAX_VALUE_COUNT, bool)
        self.is_change[: len(self.values)] = [value.startswith("changed=") for value in self.values]
        self.price = 0  # The number of new pairs that one unit of cost must bring.

    def tests_value(self, recipe, index):
        return measure_recipe(recipe, self.capabilities).pairs[index, index]

    def generate_sample(self):
        """Yield random recipes, some with a special state."""
        for _ in range(SAMPLE_COUNT):
            format_names = rng.sample(list(self.capabilities.format_bits), rng.choice((1, 2)))
            first, *later = generate_recipe(format_names, rng.getrandbits(32))[:3]
            if rng.random() < 0.2:
                first = DrawRecipe(first.changes | convert_state_to_settings(rng.choice(SPECIAL_STATES)))
            yield (first, *later)
        # A random sample lacks some rare values, so also try each value, and each change, where it takes effect.
        for base, variable in itertools.product(ENABLING_SETTINGS, state_table.VARIABLES.values()):
            for token in variable.values:
                yield parse_recipe(f"{base}; {variable.key}={token}")

    def discover_values(self):
        for recipe in self.generate_sample():
            measurement = measure_recipe(recipe, self.capabilities)
            self.record_witness(recipe, measurement.pairs & self.is_missing)
            for index in np.flatnonzero(measurement.pairs.diagonal()).tolist():
                if index not in self.examples:
                    self.examples[index] = minimize_recipe(
                        recipe, lambda item, index=index: self.tests_value(item, index)
                    )

    def record_witness(self, recipe, new_pairs):
        if (unwitnessed := new_pairs > self.has_witness).any():
            self.witness_indices[unwitnessed] = len(self.witnesses)
            self.witnesses.append(recipe)
            self.has_witness |= unwitnessed

    def measure_new_pairs(self, recipe):
        measurement = measure_recipe(recipe, self.capabilities)
        new_pairs = measurement.pairs & self.is_missing
        self.record_witness(recipe, new_pairs)
        return measurement._replace(pairs=new_pairs)

    def choose_token(self, variable, class_name):
        """Choose a supported token of the class `class_name`."""
        tokens = [token for token, name in variable.classes_by_token.items() if name == class_name]
        if variable is state_table.FORMAT:
            tokens = [token for token in tokens if token in self.capabilities.format_bits] or tokens
        if variable is state_table.SAMPLES:
            tokens = [
                token for token in tokens if int(token) in (0, *self.capabilities.sample_counts["rgba8"])
            ] or tokens
        return rng.choice(tokens)

    def vary_tokens(self, changes):
        return {
            key: self.choose_token(key.variable, key.variable.classes_by_token[token]) for key, token in changes.items()
        }

    def choose_change(self, key, current_token, gains):
        """Choose another token for `key`, preferring classes with large `gains`."""
        variable = key.variable
        indices = {name: value_indices.get(f"{variable.key}={name}") for name in variable.classes_by_token.values()}
        weights = {
            name: gains[index] ** 2 + 0.01
            for name, index in indices.items()
            if index in self.examples and (name != variable.classes_by_token[current_token] or name in variable.classes)
        }
        if not weights:
            return rng.choice([token for token in variable.values if token != current_token])
        return self.choose_token(variable, rng.choices(list(weights), list(weights.values()))[0])

    def merge_example(self, recipe, index, gains, item_index=None):
        """Add the example of the value `index` to `recipe`: as settings of the first draw, or as one more draw."""
        first, *later = self.examples[index]
        value_key = self.values[index].partition("=")[0]
        first_changes = first.changes if value_key.endswith(EXACT_SUFFIX) else self.vary_tokens(first.changes)
        value_key = value_key.removesuffix(EXACT_SUFFIX)
        changes = dict(recipe[0].changes)
        for key, token in first_changes.items():
            is_subject = key.variable.key == value_key or value_key in ("special_state", "uses")
            if is_subject and key.variable.is_indexed and key.item_index is None and item_index is not None:
                changes[SettingKey(key.variable, item_index)] = token
            elif is_subject or key not in changes or rng.random() < 0.2:
                changes[key] = token
        if value_key in state_table.VARIABLES and not any(key.variable.key == value_key for key in first_changes):
            changes = {key: token for key, token in changes.items() if key.variable.key != value_key}
        recipe = (DrawRecipe(changes, recipe[0].operations or first.operations), *recipe[1:])
        for draw in later:
            settings = list_draw_settings(recipe)[-1]
            draw_changes = {}
            for key in draw.changes:
                own_keys = [
                    other for other in settings if other.variable is key.variable and other.item_index is not None
                ]
                for changed_key in [key, *own_keys] if key.item_index is None else [key]:
                    draw_changes[changed_key] = self.choose_change(key, get_token(settings, *changed_key), gains)
            recipe = (*recipe, DrawRecipe(draw_changes, draw.operations))
        return recipe

    def choose_value(self, gains, is_candidate):
        weights = np.where(is_candidate & (gains > 0), gains, 0) ** GREEDINESS
        return rng.choices(range(MAX_VALUE_COUNT), weights.tolist())[0] if weights.any() else None

    def append_draw(self, recipe, measurement):
        """Add the change or operation that forms the most new pairs with the values of the last draw."""
        last_index = measurement.observations[-1].draw.step_index
        observations = [item for item in measurement.observations if item.draw.step_index == last_index]
        partners = list({index for item in observations for index in item.partner_indices})
        gains = (self.is_missing & self.has_witness & ~measurement.pairs)[partners].sum(axis=0)
        costs = UNCOMPILED_DRAW_COST + self.is_change * estimate_state_cost(list_draw_settings(recipe)[-1])
        index = self.choose_value(gains - self.price * costs, self.draw_counts > 1)
        if index is None:
            return recipe
        *earlier, last = self.merge_example(recipe, index, gains)
        # A clear hides the results of the earlier draws, so it comes early.
        position = 1 if any("clear" in token for token in last.operations) else len(earlier)
        return (*earlier[:position], last, *earlier[position:])

    def change_first_draw(self, recipe, measurement):
        """Set values that form more new pairs than the values that they displace, for one draw buffer or for all."""
        observations = measurement.observations
        draw = rng.choice(observations).draw
        buffer_index = draw.buffer_index if len(draw.framebuffer.attachments) > 1 and rng.random() < 0.7 else None
        if buffer_index is not None:
            observations = [item for item in observations if item.draw.buffer_index == buffer_index]
        is_partner, is_present = np.zeros((2, MAX_VALUE_COUNT), bool)
        for item in observations:
            is_partner[item.partner_indices] = is_present[item.indices] = True
        is_open = self.is_missing & self.has_witness
        losses = measurement.pairs.sum(axis=0)
        for _ in range(rng.choice(CHANGE_COUNTS)):
            gains = is_open[is_partner].sum(axis=0)
            net_gains = gains - losses[is_present] @ ~is_compatible[is_present]
            index = self.choose_value(net_gains, (self.draw_counts == 1) & ~is_present)
            if index is None:
                break
            recipe = self.merge_example(recipe, index, gains, buffer_index)
            is_partner[index] = np.count_nonzero(is_partner) > len(observations)  # False beside a `no_write_cause`.
            is_present[index] = True
            is_partner &= is_compatible[index]
            is_present &= is_compatible[index]
            losses += is_open[index] & is_partner
            losses[index] = gains[index]
        return recipe

    def mutate_recipe(self, recipe, measurement):
        kind = rng.random()
        if kind < REMOVAL_PROBABILITY:
            return rng.choice(list(list_smaller_recipes(recipe)) or [recipe])
        if kind < REMOVAL_PROBABILITY + APPEND_PROBABILITY and len(recipe) < MAX_DRAW_COUNT:
            return self.append_draw(recipe, measurement)
        return self.change_first_draw(recipe, measurement)

    def compute_score(self, measurement):
        pair_count = np.count_nonzero(measurement.pairs) / 2
        return pair_count - self.price * measurement.cost if pair_count else -np.inf

    def improve_recipe(self, recipe):
        measurement = self.measure_new_pairs(recipe)
        remaining_step_count = MAX_FAILED_STEP_COUNT
        while remaining_step_count > 0:
            candidate = self.mutate_recipe(recipe, measurement)
            remaining_step_count -= 0.25 if candidate == recipe else 1
            if candidate == recipe:
                continue
            candidate_measurement = self.measure_new_pairs(candidate)
            if self.compute_score(candidate_measurement) > self.compute_score(measurement):
                recipe, measurement = candidate, candidate_measurement
                remaining_step_count = MAX_FAILED_STEP_COUNT
        return recipe, measurement

    def construct_pair(self, first_index, second_index):
        """Merge the examples of two values. Return a recipe that covers the pair, or None."""
        no_gains = np.zeros(MAX_VALUE_COUNT)
        if len(self.examples[first_index]) > len(self.examples[second_index]):
            first_index, second_index = second_index, first_index
        for attempt in range(MERGE_ATTEMPT_COUNT):
            gains = no_gains + 1000 * (np.arange(MAX_VALUE_COUNT) == first_index)
            order = (first_index, second_index)[:: -1 if attempt else 1]
            recipe = (DrawRecipe(),)
            for index in order:
                recipe = self.merge_example(recipe, index, gains)
            if self.measure_new_pairs(recipe).pairs[first_index, second_index]:
                return recipe
        return None

    def find_witnesses(self, infeasible_pairs):
        """Try to construct each missing pair that has no witness, unless it is in `infeasible_pairs`, which grows."""
        for pair in itertools.combinations(sorted(self.examples), 2):
            first_key, second_key = (self.values[index].partition("=")[0] for index in pair)
            is_open = (
                self.is_missing[pair]
                and not self.has_witness[pair]
                and not (first_key == second_key in state_table.VARIABLES)
            )
            if is_open and pair not in infeasible_pairs and not self.construct_pair(*pair):
                infeasible_pairs.add(pair)

    def choose_start(self, is_open):
        """Return a small recipe that covers one of the pairs `is_open`, preferably of a value that has many."""
        first_index = rng.choices(range(MAX_VALUE_COUNT), (is_open.sum(axis=1) ** 2).tolist())[0]
        pair = first_index, rng.choice(np.flatnonzero(is_open[first_index]).tolist())
        if set(pair) <= self.examples.keys() and (recipe := self.construct_pair(*pair)):
            return recipe
        witness = self.witnesses[self.witness_indices[pair]]
        return minimize_recipe(witness, lambda recipe: self.measure_new_pairs(recipe).pairs[pair])

    def cover_pairs(self):
        while (is_open := self.is_missing & self.has_witness).any():
            recipe, measurement = self.improve_recipe(self.choose_start(is_open))
            self.recipes.append(recipe)
            self.is_missing &= ~measurement.pairs
            pairs_per_cost = np.count_nonzero(measurement.pairs) / 2 / measurement.cost
            self.price += PRICE_SMOOTHING * (PRICE_FRACTION * pairs_per_cost - self.price)
            if len(self.recipes) % 50 == 0:
                print(
                    f"  {len(self.recipes)} cases, {np.count_nonzero(is_open) // 2} open pairs",
                    flush=True,
                )
