"""Formats sweep case names, which consist of the group, the format, six blend parameters and an optional variant."""

import itertools
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.state import BASIC_EQUATIONS, Factor, StateArray, get_token

CONTROL_GROUP_NAME = "control"  # The group of the cases that run with blending disabled, one per format.

_EQUATIONS = sorted(BASIC_EQUATIONS, key=get_token)
_FACTORS = sorted(Factor, key=get_token)
TRIPLE_COUNT = len(_EQUATIONS) * len(_FACTORS) ** 2


@cache
def _get_sort_index_table() -> NDArray[np.int32]:
    table = np.zeros(1 << 16, np.int32)
    for members in (_EQUATIONS, _FACTORS):
        table[members] = range(len(members))
    return table


@cache
def list_triple_names() -> list[str]:
    """Return the sorted names of all (equation, source factor, destination factor) triples, such as "add.one.zero"."""
    factors = list(map(get_token, _FACTORS))
    return [".".join(tokens) for tokens in itertools.product(map(get_token, _EQUATIONS), factors, factors)]


def get_triple_indices(states: StateArray) -> NDArray[np.int32]:
    """Return the indices in `list_triple_names()` of the RGB and alpha triples of `states`, with shape (n, 2)."""
    sort_indices = _get_sort_index_table()
    equations, sources, destinations = (sort_indices.take(states[:, column::3]) for column in range(3))
    return (equations * len(_FACTORS) + sources) * len(_FACTORS) + destinations


def format_variant_suffix(variant: str) -> str:
    return f".{variant}" if variant else ""


def format_sweep_names(
    prefix: str, states: StateArray, variants: Sequence[str], variant_indices: NDArray[np.uint8]
) -> list[str]:
    """Return the case name of each row of `states`.

    `prefix` is the group and the format, such as "blend.rgba8". `variant_indices` has one index into `variants` per
    state.
    """
    names = list_triple_names()
    suffixes = [format_variant_suffix(variant) for variant in variants]
    rgb_indices, alpha_indices = get_triple_indices(states).T.tolist()
    rows = zip(rgb_indices, alpha_indices, variant_indices.tolist(), strict=True)
    return [f"{prefix}.{names[rgb]}.{names[alpha]}{suffixes[variant]}" for rgb, alpha, variant in rows]


def format_control_name(format_name: str) -> str:
    return f"{CONTROL_GROUP_NAME}.{format_name}"
