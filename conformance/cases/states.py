"""The blend states of each profile. They are covering designs, because a driver may compile code for each state.

MIN and MAX ignore the factors, so a factor counts as covered only under the three `WEIGHTED_EQUATIONS`.
"""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

from blendcheck.conformance.cases.application_states import APPLICATION_STATES, PRESET_STATES
from blendcheck.references.formats import ComponentType, Format
from blendcheck.references.state import (
    BASIC_EQUATIONS,
    BASIC_FACTORS,
    DUAL_SOURCE_FACTORS,
    WEIGHTED_EQUATIONS,
    BlendState,
    Equation,
    Factor,
    Operand,
    StateArray,
    to_state_array,
)

Triple = tuple[Equation, Factor, Factor]
StateList = list[tuple[Equation, Factor, Factor, Equation, Factor, Factor]]

TRIPLES: list[Triple] = list(itertools.product(BASIC_EQUATIONS, BASIC_FACTORS, BASIC_FACTORS))
_ADD = Equation.FUNC_ADD
_MIN_MAX = (Equation.MIN, Equation.MAX)
_FACTOR_COUNT = len(BASIC_FACTORS)
# The numbers of RGB triples and alpha triples whose product is one batch of the exhaustive profile.
_BLOCK_SHAPE = (45, 75)
_APPLICATION_STATES_BY_FORMAT = {
    **dict.fromkeys(("rgba8", "bgra8"), APPLICATION_STATES),
    **dict.fromkeys(("srgb8_alpha8", "rgba16f", "rgb565", "rgb10_a2"), PRESET_STATES),
}

# The most common (source, destination) factor pairs, for which drivers have fast paths.
COMMON_PAIRS = {
    "replace": (Factor.ONE, Factor.ZERO),
    "keep": (Factor.ZERO, Factor.ONE),
    "additive": (Factor.ONE, Factor.ONE),
    "over": (Factor.SRC_ALPHA, Factor.ONE_MINUS_SRC_ALPHA),
    "premultiplied_over": (Factor.ONE, Factor.ONE_MINUS_SRC_ALPHA),
    "weighted_additive": (Factor.SRC_ALPHA, Factor.ONE),
    "multiply": (Factor.DST_COLOR, Factor.ZERO),
    "under": (Factor.ONE_MINUS_DST_ALPHA, Factor.DST_ALPHA),
    "saturate": (Factor.SRC_ALPHA_SATURATE, Factor.ONE),
}


# Two states that differ in every parameter and are legal in every API. Cases share them to minimize compilations.
STATE_A = BlendState(
    Equation.FUNC_ADD,
    Factor.CONSTANT_COLOR,
    Factor.ONE_MINUS_SRC_ALPHA,
    Equation.FUNC_SUBTRACT,
    Factor.ONE,
    Factor.CONSTANT_ALPHA,
)
STATE_B = BlendState(
    Equation.FUNC_REVERSE_SUBTRACT,
    Factor.DST_ALPHA,
    Factor.ONE_MINUS_SRC_COLOR,
    Equation.FUNC_ADD,
    Factor.ONE_MINUS_DST_ALPHA,
    Factor.SRC_ALPHA,
)


def make_symmetric_state(source: Factor, destination: Factor, equation: Equation = Equation.FUNC_ADD) -> BlendState:
    """Return the state that uses `equation`, `source` and `destination` for both RGB and alpha."""
    return BlendState(equation, source, destination, equation, source, destination)


COMMON_STATES = {name: make_symmetric_state(*pair) for name, pair in COMMON_PAIRS.items()}


def _get_factor(index: int) -> Factor:
    return BASIC_FACTORS[index % _FACTOR_COUNT]


def _get_equation(index: int) -> Equation:
    return WEIGHTED_EQUATIONS[index % 3]


def _build_symmetric_states(triples: list[Triple]) -> StateList:
    return [(*triple, *triple) for triple in triples]


@cache
def build_triple_cover() -> StateList:
    """Pair every RGB triple with a different alpha triple. Latin squares cover every pair of parameter values."""
    rows: StateList = []
    for equation, source, destination in itertools.product(range(3), range(_FACTOR_COUNT), range(_FACTOR_COUNT)):
        source_alpha = (source + destination + 4 * equation + 1) % _FACTOR_COUNT
        destination_alpha = (source + 2 * destination + 7 * equation + 3) % _FACTOR_COUNT
        alpha = (
            _get_equation(equation + source_alpha + destination_alpha // 5 + 2),
            _get_factor(source_alpha),
            _get_factor(destination_alpha),
        )
        rows.append((_get_equation(equation), _get_factor(source), _get_factor(destination), *alpha))
    # Drivers ignore the factors under MIN and MAX, so states that use only these equations need few compilations.
    for equation, source, destination in itertools.product(range(2), range(_FACTOR_COUNT), range(_FACTOR_COUNT)):
        rows.append(
            (
                _MIN_MAX[equation],
                _get_factor(source),
                _get_factor(destination),
                _MIN_MAX[(equation + source) % 2],
                _get_factor(source + 4),
                _get_factor(destination + 9),
            )
        )
    return rows


def _build_mixed_min_max_states(stride: int = 1) -> StateList:
    """Combine MIN or MAX for RGB with a weighted equation for alpha, and vice versa, for every `stride`-th factor."""
    rows: StateList = []
    for min_max_equation, i in itertools.product(_MIN_MAX, range(0, _FACTOR_COUNT, stride)):
        min_max_triple = min_max_equation, _get_factor(i + 2), _get_factor(i + 5)
        weighted_triple = _get_equation(i), _get_factor(i), _get_factor(i + 7)
        rows += [(*min_max_triple, *weighted_triple), (*weighted_triple, *min_max_triple)]
    return rows


def _build_single_difference_states(stride: int = 1) -> StateList:
    """Return states whose RGB and alpha triples differ in exactly one parameter, sampled with `stride`."""
    rows: StateList = []
    for i in range(0, 3 * _FACTOR_COUNT, stride):
        equation = _get_equation(i // _FACTOR_COUNT)
        source = _get_factor(i)
        destination = _get_factor(2 * i + i // _FACTOR_COUNT + 3)
        rows += [
            (equation, source, destination, equation, _get_factor(i + 4), destination),
            (equation, destination, source, equation, destination, _get_factor(i + 4)),
        ]
    for i, (rgb, alpha) in list(enumerate(itertools.permutations(BASIC_EQUATIONS, 2)))[::stride]:
        for pair in ((_get_factor(i + 1), _get_factor(2 * i + 5)), COMMON_PAIRS["over"], COMMON_PAIRS["replace"]):
            rows.append((rgb, *pair, alpha, *pair))
    return rows


@cache
def build_factor_cover(rotation: int = 0) -> list[BlendState]:
    """Return 15 states that use every basic factor in each of the four factor parameters.

    Together, the values 0, 1 and 2 of `rotation` use each factor under every weighted equation. RGB and alpha have the
    same equation in rotations 0 and 2, as in most applications, and different equations in rotation 1.
    """
    dst_rgb_offset, src_alpha_offset, dst_alpha_offset = ((4, 3, 11), (7, 7, 6), (10, 9, 8))[rotation]
    return [
        BlendState(
            _get_equation(i + rotation),
            _get_factor(i),
            _get_factor(i + dst_rgb_offset),
            _get_equation(i + rotation + rotation % 2),
            _get_factor(i + src_alpha_offset),
            _get_factor(i + dst_alpha_offset),
        )
        for i in range(_FACTOR_COUNT)
    ]


def _build_all_factor_covers() -> StateList:
    return [*build_factor_cover(0), *build_factor_cover(1), *build_factor_cover(2)]


def _build_min_max_states() -> StateList:
    pair = COMMON_PAIRS["over"]
    return [(rgb, *pair, alpha, *pair) for rgb, alpha in itertools.product(_MIN_MAX, repeat=2)]


def _build_common_states() -> StateList:
    return _build_symmetric_states([(_ADD, *pair) for pair in COMMON_PAIRS.values()])


def _build_common_separate_states() -> StateList:
    pairs = [COMMON_PAIRS[name] for name in ("replace", "keep", "additive", "over", "premultiplied_over")]
    return [(_ADD, *rgb, _ADD, *alpha) for rgb, alpha in itertools.permutations(pairs, 2)]


def _build_simplifiable_states() -> StateList:
    """Return states that a driver may simplify algebraically: both factors have the same operand.

    These pair a factor with itself or with its complement, including the combinations of ZERO and ONE.
    """
    related_pairs = [
        (source, destination)
        for source, destination in itertools.product(BASIC_FACTORS, repeat=2)
        if (source.operand, source.is_alpha) == (destination.operand, destination.is_alpha)
    ]
    return _build_symmetric_states([(equation, *pair) for equation in WEIGHTED_EQUATIONS for pair in related_pairs])


def _list_application_states(color_format: Format, *, dual_source: bool) -> StateList:
    states = _APPLICATION_STATES_BY_FORMAT.get(color_format.name, ())
    return [state for state in states if state.uses_operand(Operand.SECOND_SOURCE) == dual_source]


def _deduplicate_states(rows: StateList) -> StateArray:
    return to_state_array(list(dict.fromkeys(rows)))


def get_quick_states(color_format: Format) -> StateArray:
    if color_format.name == "rgba8":
        return _deduplicate_states(_build_all_factor_covers() + _build_min_max_states() + _build_common_states())
    if color_format.component_type is ComponentType.SNORM or color_format.bgra:
        return to_state_array([])
    return _deduplicate_states(
        _build_all_factor_covers()[2:_FACTOR_COUNT:4]
        + _build_symmetric_states([(_ADD, *COMMON_PAIRS["over"]), (Equation.MAX, *COMMON_PAIRS["keep"])])
    )


def get_core_states(color_format: Format) -> StateArray:
    """Return the states for every format: each factor in each parameter under each equation, and the common states."""
    factor_covers = _build_all_factor_covers()
    alpha_states = (
        [(_ADD, *COMMON_PAIRS["additive"], _ADD, *COMMON_PAIRS["premultiplied_over"])] if color_format.has_alpha else []
    )
    unit_factor_states = _build_symmetric_states(
        [(equation, *COMMON_PAIRS["additive"]) for equation in WEIGHTED_EQUATIONS]
    )
    return _deduplicate_states(
        factor_covers + _build_min_max_states() + _build_common_states() + unit_factor_states + alpha_states
    )


def get_extra_states(color_format: Format) -> StateArray:
    """Return the states that `standard` adds to the core states. Formats that represent a format class get more."""
    rows: StateList = []
    if color_format.name == "rgba8":
        rows += (
            build_triple_cover()
            + _build_symmetric_states(TRIPLES)
            + _build_mixed_min_max_states()
            + _build_common_separate_states()
            + _build_single_difference_states()
        )
    if color_format.name == "rgba16f":
        rows += (
            build_triple_cover()
            + _build_mixed_min_max_states(3)
            + _build_common_separate_states()
            + _build_single_difference_states(3)
        )
    if color_format.name in ("rgba16f", "rgba32f", "srgb8_alpha8", "rgba8_snorm", "rgb565"):
        rows += _build_simplifiable_states()
    if color_format.has_alpha:
        rows += _build_mixed_min_max_states(15) + _build_single_difference_states(19)
    rows += _list_application_states(color_format, dual_source=False)
    core_states = set(map(tuple, get_core_states(color_format).tolist()))
    return _deduplicate_states([row for row in rows if row not in core_states])


def get_dual_source_states(color_format: Format, *, quick: bool) -> StateArray:
    """Return states with one SRC1 factor in one parameter, for every such factor and parameter.

    For rgba8 without `quick`, also use each SRC1 factor under every equation and pair it with every factor.
    Without `quick`, add the dual-source application states.
    """
    application_states = [] if quick else _list_application_states(color_format, dual_source=True)
    if color_format.name not in (("rgba8",) if quick else ("rgba8", "rgba16f", "srgb8_alpha8", "rgb565", "rgb10_a2")):
        return _deduplicate_states(application_states)
    is_full_coverage = color_format.name == "rgba8" and not quick
    rows: StateList = []
    for rotation, slot, (i, dual_source_factor) in itertools.product(
        range(3 if is_full_coverage else 1), range(4), enumerate(DUAL_SOURCE_FACTORS)
    ):
        factors = [_get_factor(1 + (i + slot + 3 * rotation + 2 * other_slot) % 9) for other_slot in range(4)]
        factors[slot] = dual_source_factor
        equation = _get_equation(rotation + i)
        rows.append((equation, factors[0], factors[1], equation, factors[2], factors[3]))
    if is_full_coverage:
        pairs = [
            (source, destination)
            for source, destination in itertools.product(Factor, repeat=2)
            if source in DUAL_SOURCE_FACTORS or destination in DUAL_SOURCE_FACTORS
        ]
        rows += [
            (_get_equation(i), *pair, _get_equation(i + 1), *pairs[(i + 37) % len(pairs)])
            for i, pair in enumerate(pairs)
        ]
        rows += _build_symmetric_states(
            [
                (_ADD, source, destination)
                for source in (Factor.ONE, *DUAL_SOURCE_FACTORS)
                for destination in DUAL_SOURCE_FACTORS
            ]
        )
        rows += _build_symmetric_states(
            [(min_max_equation, DUAL_SOURCE_FACTORS[0], DUAL_SOURCE_FACTORS[1]) for min_max_equation in _MIN_MAX]
        )
    return _deduplicate_states(rows + application_states)


@cache
def _build_exhaustive_blocks() -> tuple[StateArray, ...]:
    triples = np.array(TRIPLES, np.uint16)
    rgb_blocks, alpha_blocks = (triples.reshape(-1, size, 3) for size in _BLOCK_SHAPE)
    return tuple(
        np.hstack([rgb.repeat(len(alpha), axis=0), np.tile(alpha, (len(rgb), 1))])
        for rgb in rgb_blocks
        for alpha in alpha_blocks
    )


def iter_exhaustive_blocks(excluded_states: StateArray) -> Iterator[StateArray]:
    """Yield every state of the basic factors and equations except `excluded_states`, as one array per batch."""
    index_by_triple: dict[tuple[int, ...], int] = {triple: index for index, triple in enumerate(TRIPLES)}
    is_included = np.ones((len(TRIPLES), len(TRIPLES)), bool)
    for row in excluded_states.tolist():
        is_included[index_by_triple[tuple(row[:3])], index_by_triple[tuple(row[3:])]] = False
    block_masks = is_included.reshape(-1, _BLOCK_SHAPE[0], len(TRIPLES) // _BLOCK_SHAPE[1], _BLOCK_SHAPE[1]).swapaxes(
        1, 2
    )
    for block, block_mask in zip(
        _build_exhaustive_blocks(), block_masks.reshape(-1, _BLOCK_SHAPE[0] * _BLOCK_SHAPE[1]), strict=True
    ):
        yield block if block_mask.all() else block[block_mask]
