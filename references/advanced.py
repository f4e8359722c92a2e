"""The advanced blend equations (KHR_blend_equation_advanced revision 17; ES 3.2 section 15.1.5.3).

As in the specification, `s` and `d` are the source and destination RGB colors, not premultiplied by alpha.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from blendcheck.references.formats import IS_ALPHA, BoolArray, ComponentType, FloatArray, Format
from blendcheck.references.precision import FixedPrecision, Interval
from blendcheck.references.state import Equation

# Advanced equations require only the lower of the format's precision and float16 precision (ES 3.2 section 15.1.5.1).
_HALF_FLOAT_ULP = 2.0**-10
_MAX_SRGB_SLOPE = 2.3  # The slope of the sRGB decoding function at 1.


def _divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0)


def _blend_hard_light(s: FloatArray, d: FloatArray) -> FloatArray:
    return np.where(s <= 0.5, 2 * s * d, 1 - 2 * (1 - s) * (1 - d))


def _blend_color_dodge(s: FloatArray, d: FloatArray) -> FloatArray:
    return np.where(d <= 0, 0, np.where(s >= 1, 1, np.minimum(1, _divide_or_zero(d, 1 - s))))


def _blend_soft_light(s: FloatArray, d: FloatArray) -> FloatArray:
    lightened = np.where(d <= 0.25, d * ((16 * d - 12) * d + 3), np.sqrt(d) - d)
    return np.where(s <= 0.5, d - (1 - 2 * s) * d * (1 - d), d + (2 * s - 1) * lightened)


def _compute_luminosity(color: FloatArray) -> FloatArray:
    return np.asarray(color @ np.array([[0.30], [0.59], [0.11]]))


def _set_saturation(color: FloatArray, saturation_color: FloatArray) -> FloatArray:
    offset_from_min = color - color.min(axis=-1, keepdims=True)
    return _divide_or_zero(
        offset_from_min * np.ptp(saturation_color, axis=-1, keepdims=True), np.ptp(color, axis=-1, keepdims=True)
    )


def _set_luminosity(color: FloatArray, luminosity_color: FloatArray) -> FloatArray:
    luminosity = _compute_luminosity(luminosity_color)
    color = color + luminosity - _compute_luminosity(color)
    minimum, maximum = color.min(axis=-1, keepdims=True), color.max(axis=-1, keepdims=True)
    color = np.where(
        minimum < 0, luminosity + _divide_or_zero((color - luminosity) * luminosity, luminosity - minimum), color
    )
    return np.where(
        maximum > 1, luminosity + _divide_or_zero((color - luminosity) * (1 - luminosity), maximum - luminosity), color
    )


# The blend function f(s, d) of each advanced equation.
ADVANCED_BLEND_FUNCTIONS: dict[Equation, Callable[[FloatArray, FloatArray], FloatArray]] = {
    Equation.MULTIPLY: lambda s, d: s * d,
    Equation.SCREEN: lambda s, d: s + d - s * d,
    Equation.OVERLAY: lambda s, d: _blend_hard_light(d, s),
    Equation.DARKEN: np.minimum,
    Equation.LIGHTEN: np.maximum,
    Equation.COLORDODGE: _blend_color_dodge,
    Equation.COLORBURN: lambda s, d: 1 - _blend_color_dodge(1 - s, 1 - d),
    Equation.HARDLIGHT: _blend_hard_light,
    Equation.SOFTLIGHT: _blend_soft_light,
    Equation.DIFFERENCE: lambda s, d: np.abs(d - s),
    Equation.EXCLUSION: lambda s, d: s + d - 2 * s * d,
    Equation.HSL_HUE: lambda s, d: _set_luminosity(_set_saturation(s, d), d),
    Equation.HSL_SATURATION: lambda s, d: _set_luminosity(_set_saturation(d, s), d),
    Equation.HSL_COLOR: lambda s, d: _set_luminosity(s, d),
    Equation.HSL_LUMINOSITY: lambda s, d: _set_luminosity(d, s),
}
_DISCONTINUOUS_EQUATIONS = (Equation.COLORDODGE, Equation.COLORBURN)
HSL_EQUATIONS = (Equation.HSL_HUE, Equation.HSL_SATURATION, Equation.HSL_COLOR, Equation.HSL_LUMINOSITY)


def _get_quantization_step(color_format: Format) -> FloatArray:
    if color_format.component_type is ComponentType.FLOAT:
        format_step = color_format.get_step_size(np.ones(4))
    else:
        format_step = 1 / color_format.max_value
    return np.maximum(np.broadcast_to(format_step, 4), _HALF_FLOAT_ULP)


class PremultipliedColor(NamedTuple):
    interval: Interval  # Shape (pixels, 4).
    is_full: BoolArray  # Shape (pixels, 3). See `find_full_components`.


def find_full_components(colors: FloatArray, color_format: Format) -> BoolArray:
    """Return a mask of shape (pixels, 3) of the RGB components of `colors` that are exactly 1 when unpremultiplied.

    Such a component equals its alpha. COLORDODGE and COLORBURN are discontinuous there. Equal values stay equal at any
    precision only if RGB and alpha are converted alike, or if both are 1.
    """
    alpha = colors[..., 3:]
    is_converted_alike = len(set(color_format.bits)) == 1 and not color_format.srgb
    return np.asarray((colors[..., :3] == alpha) & (alpha > 0) & (is_converted_alike | (alpha == 1)))


def find_invalid_inputs(source: FloatArray, destination_texels: FloatArray, color_format: Format) -> BoolArray:
    """Return a mask of shape (pixels, 1) of the pixels whose source or destination is not a premultiplied color.

    A component may exceed a nonzero alpha by one quantization step, since the two are rounded separately.
    """
    step = _get_quantization_step(color_format)[:3] * (_MAX_SRGB_SLOPE if color_format.srgb else 1)
    is_invalid = np.zeros((), bool)
    for color in (color_format.clamp_color(source), color_format.decode_texels(destination_texels)):
        rgb, alpha = color[..., :3], color[..., 3:]
        is_invalid = is_invalid | (rgb < 0) | (rgb > np.where(alpha > 0, alpha + step, 0)) | (alpha < 0) | (alpha > 1)
    return np.asarray(is_invalid.any(axis=-1, keepdims=True))


def _unpremultiply_color(premultiplied: PremultipliedColor, step: FloatArray, equation: Equation) -> Interval:
    color, is_full = premultiplied
    low = _divide_or_zero(color.low[..., :3], color.high[..., 3:]) - step
    high = _divide_or_zero(color.high[..., :3], color.low[..., 3:]) + step * (color.high[..., :3] > 0)
    high = np.where((color.low[..., 3:] <= 0) & (color.high[..., 3:] > 0), np.maximum(high, 1.0), high)
    exact = _divide_or_zero(color.exact[..., :3], color.exact[..., 3:])
    # In a continuous function, `step` also covers the rounding of intermediate results.
    is_one = is_full & (color.low[..., 3:] > 0) & (equation in _DISCONTINUOUS_EQUATIONS)
    return Interval(np.where(is_one, 1.0, np.maximum(low, 0)), exact, np.where(is_one, 1.0, high))


def _evaluate_blend_function(equation: Equation, s: Interval, d: Interval) -> Interval:
    """Bound f(s, d) by evaluating it at every combination of the bounds of `s` and `d`.

    The HSL functions are not monotonic, so for them both intervals must be only one or two quantization steps wide.
    """
    if equation in HSL_EQUATIONS:
        corners = np.array(list(itertools.product((False, True), repeat=6)))
    else:
        corners = np.repeat(np.array(list(itertools.product((False, True), repeat=2))), 3, axis=1)
    corners = corners.reshape(len(corners), *[1] * (max(s.low.ndim, d.low.ndim) - 1), 6)
    values = ADVANCED_BLEND_FUNCTIONS[equation](
        np.where(corners[..., :3], s.high, s.low), np.where(corners[..., 3:], d.high, d.low)
    )
    exact = ADVANCED_BLEND_FUNCTIONS[equation](s.exact, d.exact)
    low = np.minimum(values.min(axis=0), exact)
    if equation is Equation.DIFFERENCE:
        low = np.where((s.low <= d.high) & (d.low <= s.high), 0.0, low)  # The minimum is at s = d, not at a bound.
    return Interval(low, exact, np.maximum(values.max(axis=0), exact))


def _find_undefined_pixels(equation: Equation, s: Interval, d: Interval, step: FloatArray) -> BoolArray:
    """Return a mask of shape (pixels, 1) of the pixels for which the HSL pseudocode may compute 0 / 0.

    When SetLum sets a gray color to luminosity 0 or 1, rounding can put the result just outside [0, 1]. ClipColor then
    divides by the difference between a component and the luminosity, which is 0 for gray. Setting black to luminosity 0
    involves no rounding, so it is excluded.
    """

    def is_possibly_gray(color: Interval) -> BoolArray:
        return np.asarray(color.low.max(axis=-1, keepdims=True) <= color.high.min(axis=-1, keepdims=True))

    base_color, luminosity_color = (d, s) if equation is Equation.HSL_LUMINOSITY else (s, d)
    is_gray = is_possibly_gray(base_color)
    is_black = (base_color.high.max(axis=-1, keepdims=True) == 0) & (
        luminosity_color.high.max(axis=-1, keepdims=True) == 0
    )
    is_extreme_luminosity = (_compute_luminosity(luminosity_color.low) <= 0) | (
        _compute_luminosity(luminosity_color.high) >= 1 - step.min()
    )
    if equation in (Equation.HSL_HUE, Equation.HSL_SATURATION):
        # At luminosity 0 or 1, `luminosity_color` has saturation 0, so SetLumSat passes exact black to SetLum. Rounding
        # then occurs only if `luminosity_color` is white.
        is_gray = np.ones_like(is_gray)
        is_black = luminosity_color.high.max(axis=-1, keepdims=True) == 0
    return np.asarray(is_gray & is_extreme_luminosity & ~is_black)


def blend_advanced(
    equation: Equation, source: PremultipliedColor, destination: PremultipliedColor, precision: FixedPrecision
) -> Interval:
    """Return the linear result of `equation` for premultiplied `source` and `destination` of shape (pixels, 4)."""
    step = _get_quantization_step(precision.color_format)
    s, d = (_unpremultiply_color(color, step[:3], equation) for color in (source, destination))
    source_alpha, destination_alpha = (
        color.interval.map_monotonic(lambda value: value[..., 3:]) for color in (source, destination)
    )
    source_complement, destination_complement = (
        alpha.compute_negation().map_monotonic(lambda value: 1 + value) for alpha in (source_alpha, destination_alpha)
    )
    total = Interval.from_value(np.zeros(4))
    for color, weight in (
        (_evaluate_blend_function(equation, s, d), source_alpha.multiply_by_interval(destination_alpha)),
        (s, source_alpha.multiply_by_interval(destination_complement)),
        (d, destination_alpha.multiply_by_interval(source_complement)),
    ):
        opaque_color = color.map_monotonic(lambda rgb: np.concatenate([rgb, np.ones_like(rgb[..., :1])], axis=-1))
        low, exact, high = opaque_color.multiply_by_interval(weight)
        # Each of the three terms may have a rounding error of one `step`, unless its `weight` is 0.
        max_error = step * (weight.high != 0)
        total = total.combine_monotonic(Interval(low - max_error, exact, high + max_error), np.add)
    if equation in HSL_EQUATIONS:
        is_undefined = _find_undefined_pixels(equation, s, d, step) & ~IS_ALPHA
        total = Interval(
            np.where(is_undefined, -np.inf, total.low), total.exact, np.where(is_undefined, np.inf, total.high)
        )
    return total
