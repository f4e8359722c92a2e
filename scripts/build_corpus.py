"""Selects the corpus of `standard`, and writes it to conformance/cases/generator/corpus.txt.

For each capability tier, it appends cases until every pair of values that it can reach is covered. A case starts from a
recipe that covers one missing pair, and a local search then maximizes its new pairs per compiled state. Existing cases
are kept, because a released name keeps its steps. A run from an empty file takes about half an hour.
"""

from pathlib import Path

from corpus.compaction import Compactor
from corpus.search import TierSearch

from blendcheck.conformance.cases.catalog import CORPUS_GROUP
from blendcheck.conformance.cases.generator.recipe import (
    format_recipe,
    list_formats,
    parse_recipe,
)
from blendcheck.conformance.cases.generator.tiers import get_capability_tiers

CORPUS_PATH = Path(__file__).parents[1] / "conformance/cases/generator/corpus.txt"


def write_corpus(recipes, profiles):
    """`profiles` has the profile of each earlier case. To move a case to `quick`, edit its line."""
    lines = ["# Written by scripts/build_corpus.py. Each line has a profile, a case name and a recipe."]
    for index, recipe in enumerate(recipes):
        name = ".".join([CORPUS_GROUP.name, *list_formats(recipe), f"{index:04}"])
        lines.append(f"{profiles[index] if index < len(profiles) else 'standard'} {name} {format_recipe(recipe)}")
    CORPUS_PATH.write_text("\n".join(lines) + "\n")


def main():
    rows = [line.split(maxsplit=2) for line in CORPUS_PATH.read_text().splitlines()[1:]]
    recipes = [parse_recipe(text) for _, _, text in rows]
    examples = {}
    infeasible_pairs = set()
    tier_indices = [0] * len(recipes)
    for tier_index, (label, capabilities) in enumerate(get_capability_tiers().items()):
        print(label, flush=True)
        search = TierSearch(capabilities, recipes, examples)
        search.find_witnesses(infeasible_pairs)
        search.cover_pairs()
        examples |= search.examples
        tier_indices += [tier_index] * (len(recipes) - len(tier_indices))
    recipes = Compactor(recipes, tier_indices, len(rows)).compact_cases()
    write_corpus(recipes, [profile for profile, _, _ in rows])
    print(f"{len(recipes)} cases, {sum(map(len, recipes))} draws")


if __name__ == "__main__":
    main()
