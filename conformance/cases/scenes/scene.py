"""The `Scene` type and its case name, which has the form `scene.FORMAT.STATES.CHOICES`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from blendcheck.common.errors import InputError, create_unknown_name_error
from blendcheck.conformance.cases.scenes.dimensions import CHOICES, Choice, Dimension
from blendcheck.conformance.cases.states import STATE_A, STATE_B, build_factor_cover, make_symmetric_state
from blendcheck.references.formats import parse_format
from blendcheck.references.state import (
    BASIC_EQUATIONS,
    BlendState,
    Equation,
    Factor,
    get_token,
    parse_state_tokens,
)

GROUP_NAME = "scene"
_SCENE_CACHE_SIZE = 4096
_ADD = Equation.FUNC_ADD
_OVER_FACTORS = (Factor.SRC_ALPHA, Factor.ONE_MINUS_SRC_ALPHA)
# The advanced equations that are monotonic in each input, so their allowed range is valid after an earlier draw.
_MONOTONIC_EQUATIONS = (Equation.MULTIPLY, Equation.SCREEN, Equation.OVERLAY, Equation.DARKEN, Equation.LIGHTEN)
NAMED_STATES = {
    "replace": make_symmetric_state(Factor.ONE, Factor.ZERO),
    "keep": make_symmetric_state(Factor.ZERO, Factor.ONE),
    "additive": make_symmetric_state(Factor.ONE, Factor.ONE),
    "over": make_symmetric_state(*_OVER_FACTORS),
    "premultiplied_over": make_symmetric_state(Factor.ONE, Factor.ONE_MINUS_SRC_ALPHA),
    "separate_over": BlendState(_ADD, *_OVER_FACTORS, _ADD, Factor.ONE, Factor.ONE_MINUS_SRC_ALPHA),
    "weighted_additive": make_symmetric_state(Factor.SRC_ALPHA, Factor.ONE),
    "multiply": make_symmetric_state(Factor.DST_COLOR, Factor.ZERO),
    "separate": STATE_A,
    "min_max": BlendState(Equation.MIN, *_OVER_FACTORS, Equation.MAX, *_OVER_FACTORS),
    "max_min": BlendState(Equation.MAX, *_OVER_FACTORS, Equation.MIN, *_OVER_FACTORS),
    "dual_colour": make_symmetric_state(Factor.SRC1_COLOR, Factor.ONE_MINUS_SRC1_COLOR),
    "dual_alpha": make_symmetric_state(Factor.SRC1_ALPHA, Factor.ONE_MINUS_SRC1_ALPHA),
    **{
        f"advanced_{get_token(mode)}": STATE_B._replace(equation_rgb=mode, equation_alpha=mode)
        for mode in _MONOTONIC_EQUATIONS
    },
}
_STATE_NAMES = {state: name for name, state in NAMED_STATES.items()}
EVERY_FACTOR = "every_factor"
# A scene named `every_factor` draws those of these states that the driver and the scene's choices support.
EVERY_FACTOR_STATES = (
    *build_factor_cover(),
    *(state for state in NAMED_STATES.values() if not state.is_advanced),
)
_INDEX_BY_CHOICE = {choice: index for index, choice in enumerate(CHOICES.values())}


@dataclass(frozen=True)
class Scene:
    format: str
    states: tuple[BlendState, ...]
    choices: frozenset[Choice] = frozenset()

    def __contains__(self, choice: Choice) -> bool:
        return choice in self.choices

    @cached_property
    def sorted_choices(self) -> list[Choice]:
        return sorted(self.choices, key=_INDEX_BY_CHOICE.__getitem__)

    @cached_property
    def _choice_by_dimension(self) -> dict[Dimension, Choice]:
        return {choice.dimension: choice for choice in self.sorted_choices}

    def get_choice(self, dimension: Dimension) -> Choice | None:
        return self._choice_by_dimension.get(dimension)

    def get_value(self, dimension: Dimension, default: Any = None) -> Any:
        choice = self.get_choice(dimension)
        return default if choice is None else choice.value

    def has_any_choice(self, *choices: Choice) -> bool:
        return not self.choices.isdisjoint(choices)

    def replace_choices(self, choices: Iterable[Choice]) -> "Scene":
        return replace(self, choices=frozenset(choices))

    @property
    def has_every_factor(self) -> bool:
        return self.states == EVERY_FACTOR_STATES

    @property
    def name(self) -> str:
        if self.has_every_factor:
            states = [EVERY_FACTOR]
        else:
            states = [_STATE_NAMES.get(state) or ".".join(map(get_token, state)) for state in self.states]
        return ".".join([GROUP_NAME, self.format, *states, *(choice.token for choice in self.sorted_choices)])


def _pop_states(tokens: list[str]) -> tuple[BlendState, ...]:
    """Parse the blend states at the start of `tokens`, and remove their tokens from the list."""
    if tokens[:1] == [EVERY_FACTOR]:
        del tokens[0]
        return EVERY_FACTOR_STATES
    states = []
    while tokens:
        if tokens[0] in NAMED_STATES:
            states.append(NAMED_STATES[tokens.pop(0)])
        elif tokens[0] in map(get_token, BASIC_EQUATIONS) and len(tokens) >= len(BlendState._fields):
            states.append(parse_state_tokens(tokens[: len(BlendState._fields)]))
            del tokens[: len(BlendState._fields)]
        else:
            break
    return tuple(states)


@lru_cache(_SCENE_CACHE_SIZE)
def parse_scene(name: str) -> Scene:
    _, format_name, *tokens = name.split(".")
    color_format = parse_format(format_name, allow_rare=True)
    states = _pop_states(tokens)
    for token in tokens:
        if token in (*NAMED_STATES, EVERY_FACTOR, *map(get_token, BASIC_EQUATIONS)):
            raise InputError(
                f"{name}: {token!r} is misplaced. The format must be followed by `{EVERY_FACTOR}` or by blend states "
                "(each a state name or six tokens), and then by the choices, as in scene.rgba8.over.dither"
            )
        if token not in CHOICES:
            raise create_unknown_name_error("scene name component", token, [*CHOICES, *NAMED_STATES, EVERY_FACTOR])
    if not states:
        raise InputError(f"{name} has no blend state after its format; add one, for example `over`")
    scene = Scene(color_format.name, states, frozenset(CHOICES[token] for token in tokens))
    for choice in scene.choices:
        other_choice = scene.get_choice(choice.dimension)
        if other_choice and other_choice is not choice and choice.dimension is not Dimension.INTERLEAVED_OPERATION:
            raise InputError(f"{name} has both {choice.token} and {other_choice.token}, which are mutually exclusive")
    return scene
