"""Interval arithmetic at the minimum precision that a driver may use. docs/allowed-range.md derives each rule."""

from collections.abc import Callable
from enum import Enum
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from blendcheck.references.formats import FORMATS, IS_ALPHA, ComponentType, FloatArray, Format

# Absorbs float64 rounding error when a value is rounded to a code. A product of two 16-bit codes that is not itself a
# code differs from the nearest code by at least 1/65535, so this epsilon cannot change a bound.
_CODE_EPSILON = 1e-7
# The maximum float32 error of a result in [0, 2]. GL 4.6 section 2.3.4.1 allows a much larger error per operation.
_MAX_FLOAT32_ERROR = 2.0**-22
_DARKEST_SRGB_STEP = 1 / (255 * 12.92)  # The linear value of sRGB code 1.


class PrecisionQualifier(Enum):
    """The precision of a shader's output (GLSL ES 1.00 section 4.5.2; 3.00 section 4.5.1)."""

    HIGHP = "highp"
    MEDIUMP = "mediump"
    LOWP = "lowp"
    HIGHP_FROM_UNORM = "highp_from_unorm"  # A highp output that was sampled from a fixed-point texture.

    def get_max_error(self, color: FloatArray, color_format: Format) -> FloatArray | None:
        """Return the maximum error of the shader output `color`, or None if it is negligible in `color_format`."""
        if self is PrecisionQualifier.LOWP:
            return np.full(color.shape, 2.0**-8)
        if self is PrecisionQualifier.MEDIUMP and color_format.bit_depth > 10:
            return np.abs(color) * 2.0**-10 + 2.0**-14
        if self is PrecisionQualifier.HIGHP_FROM_UNORM and color_format.bit_depth > 16:
            # The division of a code by 255 need not be correctly rounded (GL 4.6 sections 2.3.4.1 and 2.3.5.1).
            return np.where(color == 1, 0.0, color * _MAX_FLOAT32_ERROR)
        return None


class Interval(NamedTuple):
    """The `exact` value of a quantity, and the `low` and `high` bounds of its value in a conforming driver."""

    low: FloatArray
    exact: FloatArray
    high: FloatArray

    @classmethod
    def from_value(cls, value: FloatArray) -> "Interval":
        return cls(value, value, value)

    @property
    def is_exact(self) -> bool:
        """Whether `low` and `high` are the same array object, so that an operation needs only one evaluation."""
        return self.low is self.high

    def map_monotonic(self, increasing_function: Callable[[FloatArray], FloatArray]) -> "Interval":
        if self.is_exact:
            return Interval.from_value(increasing_function(self.exact))
        return Interval(increasing_function(self.low), increasing_function(self.exact), increasing_function(self.high))

    def combine_monotonic(
        self, other: "Interval", increasing_function: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> "Interval":
        if self.is_exact and other.is_exact:
            return Interval.from_value(increasing_function(self.exact, other.exact))
        return Interval(*map(increasing_function, self, other))

    def compute_hull(self, other: "Interval") -> "Interval":
        """Return the smallest interval that contains `self` and `other`, with the `exact` value of `self`."""
        return Interval(np.minimum(self.low, other.low), self.exact, np.maximum(self.high, other.high))

    def compute_negation(self) -> "Interval":
        return Interval(self.high, self.exact, self.low).map_monotonic(np.negative)

    def multiply_by_interval(self, other: "Interval") -> "Interval":
        if self.is_exact and other.is_exact:
            return Interval.from_value(self.exact * other.exact)
        bounds = (self.exact,) if self.is_exact else (self.low, self.high)
        bound_products = [bound * other_bound for bound in bounds for other_bound in (other.low, other.high)]
        return Interval(
            reduce(np.minimum, bound_products), self.exact * other.exact, reduce(np.maximum, bound_products)
        )


def _floor_to_code(codes: FloatArray) -> FloatArray:
    return np.floor(codes + _CODE_EPSILON)


def _ceil_to_code(codes: FloatArray) -> FloatArray:
    return np.ceil(codes - _CODE_EPSILON)


def get_alpha_step_count(color_format: Format) -> float:
    """Return the number of quantization steps in [0, 1] that a source or constant alpha must have.

    If `color_format` has fewer than 2 alpha bits, 2 bits are sufficient (GL 4.6 section 2.3.5).
    """
    return float(np.broadcast_to(color_format.max_value, 4)[3]) if color_format.bits[3] >= 2 else 3.0


class FixedPrecision:
    """Fixed-point precision: each input, factor and product may be rounded to either adjacent code of the format.

    See GL 4.6 sections 17.3.6.1 and 2.3.5.2.
    """

    reason = (
        "the source, the constant, each factor and each product may be rounded to either adjacent code of the "
        "format (GL 4.6 sections 2.3.5.2, 15.2.3 and 17.3.6.1; ES 3.0 sections 2.1.6.2 and 4.1.7.1)"
    )

    def __init__(self, color_format: Format) -> None:
        self.color_format = color_format
        self._step_counts = color_format.max_value
        self._input_step_counts = np.append(
            np.broadcast_to(color_format.max_value, 4)[:3], get_alpha_step_count(color_format)
        )

    def convert_input(self, value: FloatArray) -> Interval:
        """Return the bounds of the source or constant color `value` after conversion to the blender's precision."""
        clamped = self.color_format.clamp_color(value)
        step_counts = self._input_step_counts
        # GL receives colors as float32, so treat the float32 value nearest to a code as exactly that code.
        nearest = np.rint(clamped * step_counts) / step_counts
        exact = np.where(nearest.astype(np.float32) == clamped.astype(np.float32), nearest, clamped)
        return Interval(
            _floor_to_code(exact * step_counts) / step_counts, exact, _ceil_to_code(exact * step_counts) / step_counts
        )

    def decode_destination(self, texel_values: Interval) -> Interval:
        return texel_values.map_monotonic(self.color_format.decode_texels)

    def round_interval_outward(self, value: Interval) -> Interval:
        """Round `value.low` down and `value.high` up to values that are representable at this precision."""
        step_counts = self._step_counts
        return Interval(
            _floor_to_code(value.low * step_counts) / step_counts,
            value.exact,
            _ceil_to_code(value.high * step_counts) / step_counts,
        )

    def compute_complement(self, value: Interval) -> Interval:
        return Interval(value.high, value.exact, value.low).map_monotonic(lambda bound: 1 - bound)

    def compute_product(self, color: Interval, factor: Interval) -> Interval:
        # Unless the product is 0 or the factor is an integer, float32 error may move the product off an exact code.
        low, exact, high = color.multiply_by_interval(factor)
        max_error = _MAX_FLOAT32_ERROR * ((exact != 0) & (factor.exact != np.rint(factor.exact)))
        return self.round_interval_outward(Interval(low - max_error, exact, high + max_error))

    def compute_sum(self, first: Interval, second: Interval) -> Interval:
        """Add `first` and `second`. Only x + 0 is exact; other sums may be truncated to the next code toward 0."""
        low, exact, high = first.combine_monotonic(second, np.add)
        max_error = _MAX_FLOAT32_ERROR * ((first.exact != 0) & (second.exact != 0) & (exact != 0))
        if self.color_format.is_signed:
            high = np.maximum(high, exact + max_error * (exact < 0))
        return Interval(np.minimum(low, exact - max_error), exact, high)

    def compute_min_max(
        self, first: Interval, second: Interval, select: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> Interval:
        """Apply `select`, which is `np.minimum` or `np.maximum`, to `first` and `second`."""
        return first.combine_monotonic(second, select)

    def encode_result(self, result: Interval) -> Interval:
        """Convert the linear `result` to texel values. The bounds are rounded outward, and `exact` is not rounded."""
        low, exact, high = result.map_monotonic(self.color_format.encode_color)
        return Interval(_floor_to_code(low), exact, _ceil_to_code(high))


class ExactPrecision(FixedPrecision):
    """Clamps inputs but does not quantize them, for computing exact results."""

    def convert_input(self, value: FloatArray) -> Interval:
        return Interval.from_value(self.color_format.clamp_color(value))

    def compute_sum(self, first: Interval, second: Interval) -> Interval:
        return first.combine_monotonic(second, np.add)


class WidenedPrecision(FixedPrecision):
    """Blends a packed format at 8 or 16 bits (GL 4.6 section 17.3.6.1 specifies only a minimum precision).

    8-bit and 16-bit fixed point cannot represent the codes of a 5-, 6- or 10-bit channel exactly, so the higher
    precision can produce a larger error.
    """

    def __init__(self, color_format: Format) -> None:
        super().__init__(color_format)
        self._step_counts = np.array(float(np.iinfo(color_format.dtype).max))

    def convert_input(self, value: FloatArray) -> Interval:
        # `value` may first be converted to float16, whose step size is smaller than that of a 10-bit channel.
        return self.round_interval_outward(
            get_min_precision(FORMATS["rgba16f"]).convert_input(super().convert_input(value).exact)
        )

    def decode_destination(self, texel_values: Interval) -> Interval:
        return self.round_interval_outward(super().decode_destination(texel_values))


class HalfFloatPrecision(FixedPrecision):
    """Blends a format of up to 10 bits in float16, whose step size in [0, 1] is smaller than one code."""

    def __init__(self, color_format: Format) -> None:
        super().__init__(color_format)
        self._float16_precision = get_min_precision(FORMATS["rgba16f"])

    def convert_input(self, value: FloatArray) -> Interval:
        return self.round_interval_outward(Interval.from_value(super().convert_input(value).exact))

    def decode_destination(self, texel_values: Interval) -> Interval:
        return self.round_interval_outward(super().decode_destination(texel_values))

    def round_interval_outward(self, value: Interval) -> Interval:
        return self._float16_precision.round_interval_outward(value)

    def compute_product(self, color: Interval, factor: Interval) -> Interval:
        return self.round_interval_outward(color.multiply_by_interval(factor))

    def compute_sum(self, first: Interval, second: Interval) -> Interval:
        return self.round_interval_outward(first.combine_monotonic(second, np.add))


class SrgbPrecision(FixedPrecision):
    """Allows an sRGB decoding error of half an encoded code. The bound is from Direct3D 11; GL specifies none."""

    reason = (
        "a decoded color may have an error of half an sRGB code (the bound of Direct3D 11.3; GL 4.6 sections 8.24 and "
        "17.3.7 specify none), a product may have an error of the linear value of code 1, and the result may be "
        "either adjacent code"
    )

    def _decode_with_tolerance(self, codes: Interval) -> Interval:
        # 0 and 1 convert exactly (GL 4.6 section 17.3.6.1), and alpha is linear.
        half_code = np.array([0.5, 0.5, 0.5, 0.0])
        low = np.minimum(
            _floor_to_code(codes.low), codes.low - half_code * (codes.low < self.color_format.max_value - _CODE_EPSILON)
        )
        high = np.maximum(_ceil_to_code(codes.high), codes.high + half_code * (codes.high > 0))
        return Interval(low, codes.exact, high).map_monotonic(self.color_format.decode_texels)

    def convert_input(self, value: FloatArray) -> Interval:
        exact = super().convert_input(value).exact
        return self._decode_with_tolerance(Interval.from_value(self.color_format.encode_color(exact)))._replace(
            exact=exact
        )

    def decode_destination(self, texel_values: Interval) -> Interval:
        return self._decode_with_tolerance(texel_values)

    def compute_complement(self, value: Interval) -> Interval:
        # A source alpha may be converted to float16. That error is negligible in the alpha channel, but not relative to
        # the step between dark sRGB codes.
        float16_value = get_min_precision(FORMATS["rgba16f"]).round_interval_outward(value)
        return super().compute_complement(
            float16_value.combine_monotonic(value, lambda color, alpha: np.where(IS_ALPHA, alpha, color))
        )

    def round_interval_outward(self, value: Interval) -> Interval:
        alpha = super().round_interval_outward(value)
        return alpha.combine_monotonic(value, lambda rounded, linear: np.where(IS_ALPHA, rounded, linear))

    def compute_product(self, color: Interval, factor: Interval) -> Interval:
        # Linear fixed point is allowed if it distinguishes the darkest sRGB codes, so a product may have an error of
        # `_DARKEST_SRGB_STEP`.
        low, exact, high = super().compute_product(color, factor)
        is_inexact = (exact != 0) & (factor.exact != 1) & ~IS_ALPHA
        max_error = _DARKEST_SRGB_STEP * is_inexact
        return Interval(low - max_error, exact, high + max_error)


class FloatPrecision(FixedPrecision):
    """Allows one ULP of the format per conversion and operation, and allows denormals to be flushed to zero."""

    reason = (
        "each conversion and operation may have an error of one ULP of the format, and denormals may be flushed "
        "(GL 4.6 sections 2.3.4 and 17.3.6.1; ES 3.0 sections 2.1.2 and 4.1.7.1)"
    )

    def __init__(self, color_format: Format) -> None:
        self.color_format = color_format

    def _round_down(self, value: FloatArray) -> FloatArray:
        step = self.color_format.get_channel_ulp(value)
        max_value = self.color_format.max_value
        rounded = np.minimum(np.floor(value / step) * step, max_value)
        rounded[(rounded > 0) & (rounded < self.color_format.smallest_normal)] = 0
        rounded[rounded < -max_value] = -np.inf
        return rounded

    def round_interval_outward(self, value: Interval) -> Interval:
        return Interval(self._round_down(value.low), value.exact, -self._round_down(-value.high))

    def convert_input(self, value: FloatArray) -> Interval:
        return self.round_interval_outward(Interval.from_value(value))

    def decode_destination(self, texel_values: Interval) -> Interval:
        return self.round_interval_outward(texel_values.map_monotonic(self.color_format.decode_texels))

    def compute_complement(self, value: Interval) -> Interval:
        # The order of operations is unspecified: c * (1 - x) may be computed as c - c * x, whose error is one ULP of
        # the larger term.
        max_error = self.color_format.get_channel_ulp(np.maximum(np.abs(value.exact), 1.0))
        return Interval(1 - value.high - max_error, 1 - value.exact, 1 - value.low + max_error)

    def compute_product(self, color: Interval, factor: Interval) -> Interval:
        # x * 0 and x * 1 are exact (GL 4.6 section 2.3.4.1).
        is_inexact = (factor.low != factor.high) | ((factor.low != 0) & (factor.low != 1))
        low, exact, high = color.multiply_by_interval(factor)
        max_error = self.color_format.get_channel_ulp(exact) * (is_inexact & ((low != 0) | (high != 0)))
        low = low - max_error
        high = high + max_error
        smallest_normal = self.color_format.smallest_normal
        max_value = self.color_format.max_value
        low[(low > 0) & (low < smallest_normal)] = 0
        high[(high < 0) & (high > -smallest_normal)] = 0
        low[low < -max_value] = -np.inf
        high[high > max_value] = np.inf
        return Interval(low, exact, high)

    def compute_sum(self, first: Interval, second: Interval) -> Interval:
        # `encode_result` rounds the sum, so it is not rounded here.
        return first.combine_monotonic(second, np.add)

    def compute_min_max(
        self, first: Interval, second: Interval, select: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> Interval:
        # Two denormals compare equal if the driver flushes them to zero, so it may select either one.
        low, exact, high = super().compute_min_max(first, second, select)
        are_both_denormal = np.maximum(np.abs(first.exact), np.abs(second.exact)) < self.color_format.smallest_normal
        hull = Interval(np.minimum(first.low, second.low), exact, np.maximum(first.high, second.high))
        return hull.combine_monotonic(
            Interval(low, exact, high), lambda wide, narrow: np.where(are_both_denormal, wide, narrow)
        )

    def encode_result(self, result: Interval) -> Interval:
        encoded = result.map_monotonic(self.color_format.encode_color)
        low, exact, high = self.round_interval_outward(encoded)
        # Infinity and NaN leave the result unspecified (GL 4.6 section 2.3.4.1).
        is_undefined = np.isnan(low) | np.isnan(high)
        return Interval(np.where(is_undefined, -np.inf, low), exact, np.where(is_undefined, np.inf, high))


def round_to_shared_exponent(texel_values: Interval, max_values: FloatArray, color_format: Format) -> Interval:
    """Round `texel_values` outward to the step of the exponent that `max_values` selects (GL 4.6 section 8.5.2).

    Each smaller step divides that step, so the result also bounds the texels that have a smaller exponent.
    """
    step = color_format.get_step_size(np.clip(max_values, 0, color_format.max_value))
    low = np.floor(np.clip(texel_values.low, 0, color_format.max_value) / step) * step
    high = np.ceil(np.clip(texel_values.high, 0, color_format.max_value) / step) * step
    return Interval(low, texel_values.exact, high)


@cache
def list_finer_precisions(color_format: Format, *, dithers: bool = False) -> tuple[FixedPrecision, ...]:
    """Return the higher precisions that cannot represent the codes of `color_format` exactly.

    Their results can lie outside the range of `get_min_precision`. For 4-bit and 8-bit formats, rounding to nearest
    removes the float16 error, so float16 is included only if `dithers` is true.
    """
    if color_format.component_type is not ComponentType.UNORM:
        return ()
    if dithers and color_format.bit_depth in (4, 8) and not color_format.srgb:
        return (HalfFloatPrecision(color_format),)
    if color_format.bit_depth not in (5, 6, 10):
        return ()
    if color_format.bit_depth == 10:
        return WidenedPrecision(color_format), HalfFloatPrecision(color_format)
    return (WidenedPrecision(color_format),)


@cache
def get_exact_precision(color_format: Format) -> FixedPrecision:
    return ExactPrecision(color_format)


@cache
def get_min_precision(color_format: Format) -> FixedPrecision:
    if color_format.component_type is ComponentType.FLOAT:
        return FloatPrecision(color_format)
    return SrgbPrecision(color_format) if color_format.srgb else FixedPrecision(color_format)
