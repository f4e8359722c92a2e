"""Parses and validates the blend states, colors and arrays that a user passes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blendcheck.common.errors import InputError
from blendcheck.references.arrays import ArrayBlend, convert_to_linear
from blendcheck.references.blending import Color
from blendcheck.references.formats import Format, parse_format
from blendcheck.references.state import BlendState, Operand, parse_equation, parse_factor

EnumNames = str | int | Sequence[str | int]
SOURCE_OVER_FACTORS = "src_alpha,one_minus_src_alpha"


def _split_enum_names(names: EnumNames) -> list[str | int]:
    if isinstance(names, str):
        return [*names.split(",")]
    if isinstance(names, Iterable):
        return list(names)
    return [names]


def parse_state(func: EnumNames, equation: EnumNames) -> BlendState:
    factors = [parse_factor(name) for name in _split_enum_names(func)]
    equations = [parse_equation(name) for name in _split_enum_names(equation)]
    if len(factors) not in (2, 4) or len(equations) not in (1, 2):
        raise InputError(
            "a blend state takes two or four factors, and one or two equations; "
            f"got {len(factors)} and {len(equations)}"
        )
    return BlendState(equations[0], factors[0], factors[1], equations[-1], factors[-2], factors[-1])


def parse_color(parameter_name: str, color: str | Sequence[float]) -> Color:
    try:
        if isinstance(color, str):
            values = np.array(color.split(","), np.float64)
        else:
            values = convert_to_linear(np.array(color))
    except (ValueError, TypeError):
        values = np.zeros(0)
    if values.shape != (4,) or not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise InputError(f"the {parameter_name} must be four finite numbers, such as 0.2,0.4,0.6,1; got {color!r}")
    return cast(Color, tuple(values.astype(np.float32).tolist()))


def _parse_color_array(parameter_name: str, colors: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(colors)
    except ValueError:
        raise InputError(f"the {parameter_name} is a ragged array: its nested lists differ in length") from None
    if not array.ndim or array.shape[-1] != 4 or array.dtype.kind not in "fiu":
        raise InputError(
            f"the {parameter_name} must be numbers with RGBA in the last axis; "
            f"it is {array.dtype}, of shape {array.shape}"
        )
    if array.dtype.kind != "f" and array.itemsize > 2 and (np.abs(array) > 1).any():
        raise InputError(
            f"the {parameter_name} has {array.dtype} values above 1; use uint8 or uint16 for codes, or floats"
        )
    return array


def _has_ambiguous_codes(colors: NDArray[Any], color_format: Format) -> bool:
    """Return whether `colors` could be either texel codes of a packed `color_format` or normalized to its dtype."""
    if not color_format.is_packed or colors.dtype != color_format.dtype:
        return False
    return bool(colors.any() and (colors <= color_format.max_value * color_format.channel_mask).all())


def _reject_ambiguous_codes(parameter_name: str, colors: NDArray[Any], color_format: Format, suggestion: str) -> None:
    if _has_ambiguous_codes(colors, color_format):
        raise InputError(
            f"the {parameter_name} could be either codes of {color_format.name} or fractions of "
            f"{np.iinfo(colors.dtype).max}; {suggestion}"
        )


def parse_array_blend(
    source: ArrayLike,
    destination: ArrayLike,
    func: EnumNames,
    equation: EnumNames,
    constant: str | Sequence[float],
    format_name: str,
    second_source: ArrayLike | None = None,
) -> ArrayBlend:
    state = parse_state(func, equation)
    arrays = [_parse_color_array("source", source), _parse_color_array("destination", destination)]
    if second_source is not None:
        arrays.append(_parse_color_array("second source", second_source))
    elif state.uses_operand(Operand.SECOND_SOURCE):
        raise InputError("SRC1 factors need a second source")
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise InputError(
            f"the color arrays' shapes differ: {', '.join(str(array.shape) for array in arrays)}"
        ) from None
    flat_arrays = [np.broadcast_to(array, shape).reshape(-1, 4) for array in arrays]
    flat_second_source = None if second_source is None else flat_arrays[2]
    color_format = parse_format(format_name)
    constant_color = parse_color("constant", constant)
    return ArrayBlend(color_format, state, constant_color, flat_arrays[0], flat_arrays[1], flat_second_source, shape)


def resolve_code_ambiguity(array_blend: ArrayBlend, *, stored: bool) -> ArrayBlend:
    """Mark the destination as texel values if `stored`. Raise InputError if another input could be texel codes."""
    color_format = array_blend.color_format
    _reject_ambiguous_codes("source", array_blend.source, color_format, "pass it as floats")
    if not stored:
        suggestion = "add stored=True for codes, or pass it as floats"
        _reject_ambiguous_codes("destination", array_blend.destination, color_format, suggestion)
        return array_blend
    if color_format.is_normalized and (np.abs(array_blend.destination) > color_format.max_value).any():
        raise InputError(f"with stored=True the destination must contain codes of {color_format.name}")
    return replace(array_blend, has_texel_destination=True)
