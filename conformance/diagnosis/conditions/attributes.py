"""The table of attributes: properties of a draw whose triggering values are found by trying other values."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.variable import Variable
from blendcheck.conformance.diagnosis.observations.draws import DrawState
from blendcheck.conformance.diagnosis.observations.observation import Observation
from blendcheck.references.formats import BoolArray, ComponentType, FloatArray, Format
from blendcheck.references.state import (
    EQUATION_COLUMNS,
    FACTOR_COLUMNS,
    PARAMETER_NAMES,
    WEIGHTED_EQUATIONS,
    Equation,
    Factor,
    Operand,
    StateArray,
    is_member,
    list_factors,
    uses_operand,
)

# Source values closer than this to 0 or to 1 are those that a driver may treat as transparent or opaque.
_ENDPOINT_DISTANCE = 1 / 16
# The variables that are inputs of the blender. Their values are conditions only if a variation passes.
_BLENDER_VARIABLES = (
    *(state_table.FORMAT, *state_table.PARAMETERS, state_table.BLEND, state_table.COLOR_MASK),
    *(state_table.BLEND_COLOR, state_table.LOGIC_OP, state_table.INPUTS),
)
# The variables that relate draw buffers or draws to each other. Features describe them.
_RELATIONAL_VARIABLES = (state_table.ATTACHMENT_COUNT, state_table.DRAW_BUFFERS, state_table.OVERDRAW)
# Each other variable is reset by reduction, so it is a condition if a reduced case does not have its default value.
RENDER_STATE_VARIABLES = tuple(
    variable
    for variable in state_table.VARIABLES.values()
    if variable not in (*_BLENDER_VARIABLES, *_RELATIONAL_VARIABLES)
)


@dataclass(frozen=True, eq=False)
class Attribute:
    key: str  # Part of finding ids, so it never changes.
    text: str  # The subject of a sentence, or the whole sentence if `format_value` is None.
    read: Callable[[Observation], Any]  # Returns one value, or an array with a value for each row.
    format_value: Callable[[Any], str] | None = None  # None for a Boolean attribute.
    # A class of values, such as "snorm", is a condition only if several values of this attribute fail.
    generalizes: "Attribute | None" = None


def _define_variable(variable: Variable) -> Attribute:
    def read_token(observation: Observation) -> str:
        return variable.read_token(observation.tile.focus)

    return Attribute(variable.key, variable.text, read_token, variable.format_token)


def _define_parameters(prefix: str, subject: str, get_states: Callable[[DrawState], StateArray]) -> list[Attribute]:
    """Define the attributes of `state_table.PARAMETERS`. They have a GL enum value for each row of a sweep."""

    def read_column(column: int, observation: Observation) -> Any:
        return get_states(observation.tile.focus)[:, column]

    def format_parameter(column: int, value: int) -> str:
        return (Equation if column in EQUATION_COLUMNS else Factor)(value).name

    return [
        Attribute(
            prefix + item.key, subject + item.text, partial(read_column, column), partial(format_parameter, column)
        )
        for column, item in enumerate(state_table.PARAMETERS)
    ]


RENDER_STATE_ATTRIBUTES = {variable: _define_variable(variable) for variable in RENDER_STATE_VARIABLES}
PARAMETER_ATTRIBUTES = _define_parameters("", "", lambda draw: draw.blend.states)


def _has_no_previous_constant(observation: Observation) -> BoolArray:
    return ~uses_operand(observation.tile.focus.previous_states, Operand.CONSTANT)


def _uses_factor(columns: tuple[int, ...], factors: tuple[Factor, ...], observation: Observation) -> BoolArray:
    """Return for each row whether one of `columns` has one of `factors`, under an equation that uses factors."""
    states = observation.tile.focus.blend.states
    is_weighted = is_member(states[:, [column - column % 3 for column in columns]], WEIGHTED_EQUATIONS)
    return np.asarray((is_member(states[:, columns], factors) & is_weighted).any(axis=1))


def _define_state_relations() -> Iterator[Attribute]:
    def are_columns_equal(column: int, observation: Observation) -> Any:
        states = observation.tile.focus.blend.states
        return states[:, column] == states[:, column + 3]

    def is_unchanged(columns: tuple[int, ...], observation: Observation) -> Any:
        draw = observation.tile.focus
        return (draw.blend.states == draw.previous_states)[:, columns].all(axis=1)

    for column in range(3):
        rgb, alpha = PARAMETER_NAMES[column], PARAMETER_NAMES[column + 3]
        read = partial(are_columns_equal, column)
        yield Attribute(f"{rgb}.equal", f"{rgb} equals {alpha}", read, None, PARAMETER_ATTRIBUTES[column])
    yield Attribute("factors.differ", "the RGB and alpha factors differ", _have_separate_factors)
    yield Attribute("factors.unchanged", "no factor has changed", partial(is_unchanged, FACTOR_COLUMNS))
    yield Attribute("equations.unchanged", "no equation has changed", partial(is_unchanged, EQUATION_COLUMNS))


def _define_factor_classes() -> Iterator[Attribute]:
    factor_classes = {
        "constant": ("reads the constant", list_factors(Operand.CONSTANT)),
        "src1": ("reads the second source", list_factors(Operand.SECOND_SOURCE)),
        "dst_alpha": (
            "reads destination alpha",
            (Factor.DST_ALPHA, Factor.ONE_MINUS_DST_ALPHA, Factor.SRC_ALPHA_SATURATE),
        ),
        "variable": ("is neither ZERO nor ONE", tuple(set(Factor) - set(list_factors(Operand.ZERO)))),
        **{factor.name: (f"is {factor.name}", (factor,)) for factor in Factor if factor.operand is not Operand.ZERO},
    }
    scopes = {
        "rgb": ("an RGB factor", (1, 2)),
        "alpha": ("an alpha factor", (4, 5)),
        "any": ("a factor", FACTOR_COLUMNS),
    }
    for scope_key, class_key in itertools.product(scopes, factor_classes):
        (subject, columns), (predicate, factors) = scopes[scope_key], factor_classes[class_key]
        yield Attribute(
            f"{scope_key}_factor.{class_key}", f"{subject} {predicate}", partial(_uses_factor, columns, factors)
        )


def _has_second_source_factor(observation: Observation) -> BoolArray:
    return uses_operand(observation.tile.focus.blend.states, Operand.SECOND_SOURCE)


def _have_separate_factors(observation: Observation) -> Any:
    states = observation.tile.focus.blend.states
    return (states[:, 1:3] != states[:, 4:6]).any(axis=1)


FORMAT = replace(_define_variable(state_table.FORMAT), read=lambda observation: observation.tile.color_format.name)


def _define_format_classes() -> Iterator[Attribute]:
    def test_format(predicate: Callable[[Format], bool], observation: Observation) -> bool:
        return predicate(observation.tile.color_format)

    classes: dict[str, tuple[str, Callable[[Format], bool]]] = {
        "unorm": ("is unorm", lambda color_format: color_format.component_type is ComponentType.UNORM),
        "snorm": ("is snorm", lambda color_format: color_format.component_type is ComponentType.SNORM),
        "float": ("is floating-point", lambda color_format: color_format.component_type is ComponentType.FLOAT),
        "integer": ("is integer", lambda color_format: color_format.is_integer),
        "fixed": ("is fixed-point", lambda color_format: color_format.is_normalized),
        "no_alpha": ("has no alpha", lambda color_format: not color_format.has_alpha),
        "alpha": ("has alpha", lambda color_format: color_format.has_alpha),
        "no_green": ("has one channel", lambda color_format: not color_format.bits[1]),
        "no_blue": ("has no blue channel", lambda color_format: not color_format.bits[2]),
        "narrow": ("has channels of under 8 bits", lambda color_format: color_format.bit_depth < 8),
        "wide": ("has channels of over 8 bits", lambda color_format: color_format.bit_depth > 8),
        "32": ("has 32-bit channels", lambda color_format: color_format.bit_depth == 32),
    }
    for key, (text, predicate) in classes.items():
        yield Attribute(f"format.{key}", f"the format {text}", partial(test_format, predicate), None, FORMAT)


def _get_inputs(draw: DrawState) -> dict[str, FloatArray]:
    """Return the blender's inputs as linear values."""
    blend = draw.blend
    return {
        "source": blend.source,
        "second source": blend.second_source,
        "destination": blend.color_format.decode_texels(draw.destination),
        "constant": np.array(blend.constant),
    }


def _read_source_alpha(observation: Observation) -> float:
    """Return the source alpha value if it is equal in all pixels, and otherwise -1."""
    alpha = observation.tile.focus.blend.source[:, 3]
    return round(float(alpha[0]), 4) if (alpha == alpha[0]).all() else -1.0


def _define_input_classes() -> Iterator[Attribute]:
    def test_inputs(names: tuple[str, ...], predicate: Callable[[FloatArray], Any], observation: Observation) -> bool:
        inputs = _get_inputs(observation.tile.focus)
        return any(np.any(predicate(inputs[name])) for name in names)

    def is_near_endpoint(channels: slice, endpoint: int, observation: Observation) -> bool:
        distances = np.abs(observation.tile.focus.blend.source[:, channels] - endpoint).min(axis=1)
        return bool((distances < _ENDPOINT_DISTANCE).all())

    def is_denormal(observation: Observation) -> bool:
        color_format = observation.tile.color_format
        limit = color_format.smallest_normal if color_format.component_type is ComponentType.FLOAT else 0
        return test_inputs(("source", "destination"), lambda values: (values > 0) & (values < limit), observation)

    ranges: dict[str, tuple[str, Callable[[FloatArray], Any]]] = {
        "outside": ("is outside [0, 1]", lambda values: (values < 0) | (values > 1)),
        "negative": ("is negative", lambda values: values < 0),
        "above": ("is above 1", lambda values: values > 1),
    }
    input_names = ("source", "second source", "destination", "constant")
    for key, (text, predicate) in ranges.items():
        for name in input_names:
            yield Attribute(f"{name}.{key}", f"the {name} {text}", partial(test_inputs, (name,), predicate))
        yield Attribute(f"input.{key}", f"an input {text}", partial(test_inputs, input_names, predicate))
    yield Attribute("input.denormal", "an input is denormal", is_denormal)
    yield Attribute(
        "source.related",
        "components of the source equal its alpha",
        lambda observation: state_table.INPUTS.read_token(observation.tile.focus) == "related",
    )
    constant_classes: dict[str, tuple[str, Callable[[FloatArray], Any]]] = {
        "one": ("a component of the constant is 1", lambda values: values == 1),
        "zero": ("a component of the constant is 0", lambda values: values == 0),
        "gray": ("the constant is gray", lambda values: values[0] == values[1] == values[2]),
    }
    for key, (text, predicate) in constant_classes.items():
        yield Attribute(f"constant.{key}", text, partial(test_inputs, ("constant",), predicate))
    for (name, channels), endpoint in itertools.product((("alpha", slice(3, 4)), ("RGB", slice(3))), (0, 1)):
        text = f"source {name} is within 1/16 of {endpoint}"
        yield Attribute(f"source.{name}.{endpoint}", text, partial(is_near_endpoint, channels, endpoint))


def _read_previous_mask(observation: Observation) -> str:
    return "".join(itertools.compress("rgba", observation.tile.focus.previous_buffer.mask)) or "none"


MASK = _define_variable(state_table.COLOR_MASK)
PREVIOUS_MASK = Attribute("previous.color_mask", "the previous color mask", _read_previous_mask, MASK.format_value)
SOURCE_ALPHA = Attribute("source.alpha", "source alpha", _read_source_alpha, "{:g}".format)


def _define_mask_classes() -> Iterator[Attribute]:
    def is_masked(channel: int, observation: Observation) -> bool:
        return not observation.tile.focus.blend.mask[channel]

    for channel, name in enumerate(("red", "green", "blue", "alpha")):
        yield Attribute(f"mask.{channel}", f"{name} is masked", partial(is_masked, channel), None, MASK)
    yield Attribute(
        "mask.any", "a channel is masked", lambda observation: not all(observation.tile.focus.blend.mask), None, MASK
    )


PREVIOUS_STATE_ATTRIBUTES = (
    *_define_parameters("previous.", "the previous ", lambda draw: draw.previous_states),
    Attribute("previous.no_constant", "no previous factor reads the constant", _has_no_previous_constant),
)
STATE_RELATION_ATTRIBUTES = tuple(_define_state_relations())
INPUT_ATTRIBUTES = (*_define_input_classes(), SOURCE_ALPHA)
# Of two attributes that separate failures from passes equally well, the earlier one is reported.
ATTRIBUTES = (
    *_define_format_classes(),
    FORMAT,
    *_define_mask_classes(),
    MASK,
    *map(_define_variable, (state_table.BLEND, state_table.LOGIC_OP)),
    *(attribute for attribute in STATE_RELATION_ATTRIBUTES if attribute.generalizes),
    *PARAMETER_ATTRIBUTES,
    *(attribute for attribute in STATE_RELATION_ATTRIBUTES if not attribute.generalizes),
    *_define_factor_classes(),
    # Draw validation reads the factors even under MIN and MAX.
    Attribute("factors.src1", "a SRC1 factor is set", _has_second_source_factor),
    *PREVIOUS_STATE_ATTRIBUTES,
    PREVIOUS_MASK,
    *RENDER_STATE_ATTRIBUTES.values(),
    *INPUT_ATTRIBUTES,
)
