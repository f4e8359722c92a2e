"""Random choices that are equal in every Python version, because case names depend on them."""

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


class StableRandom:
    """Uses only `random.Random.random`, whose sequence Python guarantees."""

    def __init__(self, seed: str) -> None:
        self.generate_fraction = random.Random(seed).random

    def generate_bool(self, probability: float) -> bool:
        return self.generate_fraction() < probability

    def choose_item(self, items: Sequence[Item]) -> Item:
        return items[int(self.generate_fraction() * len(items))]

    def shuffle_items(self, items: Iterable[Item]) -> list[Item]:
        return sorted(items, key=lambda _: self.generate_fraction())
