"""The reference blender. Its stages follow GL 4.6 section 17.3.6: inputs, factors, equation, encoding."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.advanced import PremultipliedColor, blend_advanced, find_full_components
from blendcheck.references.formats import IS_ALPHA, BoolArray, ComponentType, FloatArray, Format
from blendcheck.references.gl import LogicOp
from blendcheck.references.precision import (
    FixedPrecision,
    Interval,
    PrecisionQualifier,
    get_min_precision,
    list_finer_precisions,
)
from blendcheck.references.state import (
    WEIGHTED_EQUATIONS,
    BlendState,
    Equation,
    Factor,
    Operand,
    StateArray,
    to_state_array,
)

ColorMask = tuple[bool, bool, bool, bool]
Color = tuple[float, float, float, float]
RawTriple = tuple[int, int, int]  # GL enum values of (equation, source factor, destination factor).
ALL_CHANNELS: ColorMask = (True, True, True, True)


class SpecInterpretation(NamedTuple):
    """One flag for each behavior on which the specifications disagree, or which they leave to the implementation."""

    # Factors are clamped to [-1, 1] on snorm formats, where 1 - x can reach 2. The GL specification clamps them;
    # Direct3D and dEQP do not.
    clamps_snorm_factors: bool = False
    # glBlendColor clamps the constant to [0, 1] even for float formats, as in older GL versions.
    clamps_constant: bool = False
    factored: bool = False  # Two factors with the same operand use one multiplication, as in D + (S - D) * f.
    drops_uncertain: bool = False  # Alpha-to-coverage discards the samples whose alpha is strictly between 0 and 1.
    # The logic op applies to sRGB formats, as before GL 4.2. Later versions exempt sRGB formats.
    applies_logic_op_to_srgb: bool = False


@dataclass(frozen=True, eq=False)
class BlendOperation:
    """The inputs and state that determine the effect of one draw on one color buffer.

    If `states` has n rows, the operation represents n independent draws on identical destinations.
    """

    color_format: Format
    states: StateArray  # Shape (n, 6).
    source: FloatArray  # The linear fragment shader output, of shape (pixels, 4).
    constant: Color = (0.0, 0.0, 0.0, 0.0)
    second_source: FloatArray = field(default_factory=lambda: np.zeros(4))
    enabled: bool = True
    mask: ColorMask = ALL_CHANNELS
    coverage_mask: BoolArray | None = None  # Coverage mask of shape (pixels,). None means that every pixel is covered.
    # The subset of `coverage_mask` that a fractional coverage value may discard.
    uncertain_coverage_mask: BoolArray | None = None
    # The pixels whose unmasked channels may get any value, even outside `coverage_mask`. None means no pixel.
    undefined_mask: BoolArray | None = None
    srgb_writes: bool = True
    qualifier: PrecisionQualifier = PrecisionQualifier.HIGHP
    dithers: bool = False
    # Dithering may store one code less than an exactly representable value (ES 2.0 section 4.1.7).
    may_dither_one_code_lower: bool = False
    may_clamp_constant: bool = False
    logic_op: LogicOp | None = None
    logic_op_may_apply_to_srgb: bool = False
    # Per-pixel blend constants of shape (pixels, 4). Overrides `constant` when the pixels belong to several draws.
    constants: FloatArray | None = None

    @property
    def effective_format(self) -> Format:
        return self.color_format if self.srgb_writes else self.color_format.linear_format

    @property
    def constant_values(self) -> FloatArray:
        return np.array(self.constant, np.float64) if self.constants is None else self.constants

    def mark_undefined(self, pixel_mask: BoolArray | None = None) -> "BlendOperation":
        """Return a copy whose result is also undefined at `pixel_mask`, or by default at every pixel."""
        if pixel_mask is None:
            pixel_mask = np.ones(len(self.source), bool)
        if not pixel_mask.any() or not (self.color_format.channel_mask & self.mask).any():
            return self
        if self.undefined_mask is not None:
            pixel_mask = pixel_mask | self.undefined_mask
        # The channels of a texel with a shared exponent are encoded together.
        mask = ALL_CHANNELS if self.color_format.has_shared_exponent else self.mask
        return replace(self, undefined_mask=pixel_mask, mask=mask)

    def get_write_mask(self, *, drops_uncertain: bool = False) -> BoolArray:
        """Return a mask of the channels that the draw writes: shape (pixels, 4), or (4,) if `coverage_mask` is None."""
        mask: BoolArray = np.array(self.mask)
        if self.coverage_mask is None:
            return mask
        if drops_uncertain and self.uncertain_coverage_mask is not None:
            return np.asarray(mask & (self.coverage_mask & ~self.uncertain_coverage_mask)[:, None])
        return np.asarray(mask & self.coverage_mask[:, None])

    def get_ambiguous_fields(self) -> set[str]:
        """Return the names of the `SpecInterpretation` fields that can affect the result of this operation."""
        field_names = set()
        if self.color_format.component_type is ComponentType.SNORM:
            field_names.add("clamps_snorm_factors")
        if self.may_clamp_constant and not 0 <= self.constant_values.min() <= self.constant_values.max() <= 1:
            field_names.add("clamps_constant")
        if self.color_format.component_type is ComponentType.FLOAT and self.enabled:
            field_names.add("factored")
        if self.uncertain_coverage_mask is not None and self.uncertain_coverage_mask.any():
            field_names.add("drops_uncertain")
        if self.logic_op is not None and self.logic_op_may_apply_to_srgb and self.effective_format.srgb:
            field_names.add("applies_logic_op_to_srgb")
        return field_names


def list_interpretations(blends: list[BlendOperation], *, factored: bool = True) -> list[SpecInterpretation]:
    """Return every combination of the `SpecInterpretation` flags that can affect `blends`, with the default first."""
    ambiguous_fields = set().union(*(blend.get_ambiguous_fields() for blend in blends))
    if not factored:
        ambiguous_fields.discard("factored")
    interpretations = [SpecInterpretation()]
    for field_name in SpecInterpretation._fields:
        if field_name in ambiguous_fields:
            interpretations += [interpretation._replace(**{field_name: True}) for interpretation in interpretations]
    return interpretations


def get_used_source_components(state: BlendState, mask: ColorMask, color_format: Format) -> ColorMask:
    """Return a mask of the source components that can affect the texel values written under `state` and `mask`."""
    red, green, blue, alpha = (np.array(mask) & color_format.channel_mask).tolist()
    if state.is_advanced:
        return ALL_CHANNELS
    for factor in (state.src_rgb, state.dst_rgb):
        if factor.operand is Operand.SATURATE or (factor.operand is Operand.SOURCE and factor.is_alpha):
            alpha = True
    return red, green, blue, alpha


class ExpectedRange(NamedTuple):
    """The allowed texel values, as arrays of shape (n, pixels, 4).

    `low` and `high` are inclusive bounds, and `exact` is the unrounded result. `error_unit` is the size of the code or
    ULP in which errors are measured.
    """

    low: FloatArray
    exact: FloatArray
    high: FloatArray
    error_unit: FloatArray

    @property
    def interval(self) -> Interval:
        return Interval(self.low, self.exact, self.high)


def _stack_intervals(intervals: list[Interval], shape: tuple[int, ...]) -> Interval:
    stacked = np.empty((3, len(intervals), *shape))
    for index, interval in enumerate(intervals):
        stacked[0, index], stacked[1, index], stacked[2, index] = interval
    return Interval(*stacked)


class Blender:
    """Evaluates the blend stages for the inputs of `blend`, on all four channels and for many factors at once."""

    def __init__(
        self,
        blend: BlendOperation,
        destination_texels: Interval,
        interpretation: SpecInterpretation,
        precision: FixedPrecision | None = None,
    ) -> None:
        self._blend = blend
        self._interpretation = interpretation
        self.precision = precision or get_min_precision(blend.effective_format)
        self.source = self._convert_shader_output(blend.source)
        self._destination_texels = destination_texels
        self.destination = self.precision.decode_destination(destination_texels)

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.broadcast(self.source.low, self.destination.low).shape

    def _convert_shader_output(self, color: FloatArray) -> Interval:
        converted = self.precision.convert_input(color)
        max_error = self._blend.qualifier.get_max_error(color, self._blend.color_format)
        if max_error is None:
            return converted
        return Interval(
            self.precision.convert_input(color - max_error).low,
            converted.exact,
            self.precision.convert_input(color + max_error).high,
        )

    @cached_property
    def constant(self) -> Interval:
        constant = self._blend.constant_values
        return self.precision.convert_input(
            np.clip(constant, 0, 1) if self._interpretation.clamps_constant else constant
        )

    @cached_property
    def second_source(self) -> Interval:
        return self._convert_shader_output(self._blend.second_source)

    def compute_factor(self, factor: Factor) -> Interval:
        """Return the RGBA value of `factor`, as defined in GL 4.6 table 17.2."""
        match factor.operand:
            case Operand.ZERO:
                return Interval.from_value(np.full(4, float(factor.is_inverted)))
            case Operand.SATURATE:
                limit = self.compute_factor(Factor.SRC_ALPHA).combine_monotonic(
                    self.compute_factor(Factor.ONE_MINUS_DST_ALPHA), np.minimum
                )
                return limit.map_monotonic(lambda value: np.where(IS_ALPHA, 1.0, value))
            case Operand.SOURCE:
                value = self.source
            case Operand.SECOND_SOURCE:
                value = self.second_source
            case Operand.DESTINATION:
                value = self.destination
            case Operand.CONSTANT:
                value = self.constant
        if factor.is_alpha and factor.operand is Operand.DESTINATION and not self._blend.color_format.has_alpha:
            return self.compute_factor(Factor.ZERO if factor.is_inverted else Factor.ONE)
        if factor.is_alpha:
            value = value.map_monotonic(lambda color: color[..., 3:].repeat(4, axis=-1))
        if factor.is_inverted:
            value = self.precision.compute_complement(value)
        if self._interpretation.clamps_snorm_factors:
            value = value.map_monotonic(self._blend.color_format.clamp_color)
        return value

    def compute_terms(self, color: Interval, factors: list[int]) -> Interval:
        """Multiply `color` by each of `factors`. The result has shape (factors, pixels, 4)."""
        factor_indices = {factor: index for index, factor in enumerate(dict.fromkeys(factors))}
        weights = self.precision.round_interval_outward(
            _stack_intervals([self.compute_factor(Factor(factor)) for factor in factor_indices], self._shape)
        )
        products = self.precision.compute_product(color, weights)
        if len(factor_indices) == len(factors):
            return products
        rows = np.array([factor_indices[factor] for factor in factors])
        return products.map_monotonic(lambda value: value[rows])

    def apply_equation(self, equation: Equation, source_term: Interval, destination_term: Interval) -> Interval:
        """Combine `source_term` and `destination_term` with `equation`, as defined in GL 4.6 table 17.1."""
        match equation:
            case Equation.FUNC_ADD:
                return self.precision.compute_sum(source_term, destination_term)
            case Equation.FUNC_SUBTRACT:
                return self.precision.compute_sum(source_term, destination_term.compute_negation())
            case Equation.FUNC_REVERSE_SUBTRACT:
                return self.precision.compute_sum(destination_term, source_term.compute_negation())
            case Equation.MIN:
                return self.precision.compute_min_max(self.source, self.destination, np.minimum)
            case Equation.MAX:
                return self.precision.compute_min_max(self.source, self.destination, np.maximum)
        color_format = self._blend.effective_format
        is_known = (self._destination_texels.low == self._destination_texels.high).all(axis=-1, keepdims=True)
        source = PremultipliedColor(self.source, find_full_components(self._blend.source, color_format))
        destination_colors = color_format.decode_texels(self._destination_texels.exact)
        destination = PremultipliedColor(
            self.destination, find_full_components(destination_colors, color_format) & is_known
        )
        return blend_advanced(equation, source, destination, self.precision)

    def apply_factored_equation(
        self, equation: Equation, source_factor: Factor, destination_factor: Factor
    ) -> Interval:
        """Evaluate `equation` with a single multiplication, as in D + (S - D) * f.

        GL 4.6 section 2.3.4.1 does not specify the order of operations, so drivers may use this form.
        """
        precision = self.precision
        source = self.source.compute_negation() if equation is Equation.FUNC_REVERSE_SUBTRACT else self.source
        destination = self.destination.compute_negation() if equation is Equation.FUNC_SUBTRACT else self.destination

        def compute_weighted_sum(first: Interval, second: Interval, factor: Factor) -> Interval:
            return precision.compute_product(
                precision.round_interval_outward(first.combine_monotonic(second, np.add)),
                precision.round_interval_outward(self.compute_factor(factor)),
            )

        if source_factor.is_inverted == destination_factor.is_inverted:
            return compute_weighted_sum(source, destination, source_factor)
        from_destination = destination.combine_monotonic(
            compute_weighted_sum(source, destination.compute_negation(), source_factor), np.add
        )
        from_source = source.combine_monotonic(
            compute_weighted_sum(destination, source.compute_negation(), destination_factor), np.add
        )
        return from_destination.compute_hull(from_source)

    def _include_factored_results(self, result: FloatArray, triples: list[RawTriple]) -> None:
        """Widen `result` in place to include the factored form of each triple whose two factors share an operand.

        `result` has shape (3, triples, pixels, 4), and its first axis is (low, exact, high).
        """
        for row, (equation, *factors) in enumerate(triples):
            source_factor, destination_factor = map(Factor, factors)
            if equation not in WEIGHTED_EQUATIONS or source_factor.operand is not destination_factor.operand:
                continue
            if source_factor.operand is Operand.ZERO:
                continue
            # In the alpha channel, a *_COLOR factor equals the corresponding *_ALPHA factor.
            is_shared = IS_ALPHA | (source_factor.is_alpha == destination_factor.is_alpha)
            low, _, high = self.apply_factored_equation(Equation(equation), source_factor, destination_factor)
            result[0, row] = np.where(is_shared, np.minimum(result[0, row], low), result[0, row])
            result[2, row] = np.where(is_shared, np.maximum(result[2, row], high), result[2, row])

    def blend_triples(self, triples: list[RawTriple]) -> ExpectedRange:
        """Return the allowed texel values for each (equation, source factor, destination factor) in `triples`."""
        equations, source_factors, destination_factors = (list(column) for column in zip(*triples, strict=True))
        source_terms = self.compute_terms(self.source, source_factors)
        destination_terms = self.compute_terms(self.destination, destination_factors)
        result = np.empty((3, len(triples), *self._shape))
        for equation in set(equations):
            rows = [row for row, row_equation in enumerate(equations) if row_equation == equation]
            row_selector = slice(None) if len(rows) == len(triples) else np.array(rows)
            terms = [
                Interval(term.low[row_selector], term.exact[row_selector], term.high[row_selector])
                for term in (source_terms, destination_terms)
            ]
            result[0, row_selector], result[1, row_selector], result[2, row_selector] = self.apply_equation(
                Equation(equation), *terms
            )
        if self._interpretation.factored and self._blend.color_format.component_type is ComponentType.FLOAT:
            self._include_factored_results(result, triples)
        encoded = self.precision.encode_result(Interval(*result))
        if self._blend.color_format.component_type is not ComponentType.FLOAT:
            return ExpectedRange(*encoded, np.ones(()))
        # Measure the ULP at the magnitude of the terms, because cancellation can make the result much smaller.
        magnitude = np.abs(source_terms.exact) + np.abs(destination_terms.exact)
        is_unweighted = np.array([equation not in WEIGHTED_EQUATIONS for equation in equations])
        magnitude[is_unweighted] = encoded.exact[is_unweighted]
        return ExpectedRange(*encoded, self._blend.color_format.get_step_size(magnitude))


def _compute_triple_ranges(
    blend: BlendOperation, destination: Interval, interpretation: SpecInterpretation, triples: list[RawTriple]
) -> ExpectedRange:
    blender = Blender(blend, destination, interpretation)
    base_range = blender.blend_triples(triples)
    precisions = list_finer_precisions(blend.effective_format, dithers=blend.dithers)
    if not precisions:
        return base_range
    widened = base_range.interval
    for precision in precisions:
        widened = widened.compute_hull(
            Blender(blend, destination, interpretation, precision).blend_triples(triples).interval
        )
    # A float16 value differs slightly from the code that it represents, so dithering may select the adjacent code (ES
    # 3.2 section 15.1.7). Below 8 bits, that error is too small to change a destination value.
    if blend.dithers and blend.color_format.bit_depth >= 8:
        return base_range._replace(low=widened.low, high=widened.high)
    # Multiplication by 0 or 1 is exact at every precision, so do not widen a result that equals one of the inputs.
    equals_input = base_range.low == destination.exact
    if not blend.dithers:
        equals_input = equals_input | (base_range.low == np.rint(blend.color_format.encode_color(blender.source.exact)))
    is_exact = (base_range.low == base_range.high) & equals_input
    return base_range._replace(
        low=np.where(is_exact, base_range.low, widened.low), high=np.where(is_exact, base_range.high, widened.high)
    )


def find_distinct_triples(states: StateArray) -> tuple[list[RawTriple], NDArray[np.intp]]:
    """Return the distinct triples of `states`, and each state's RGB and alpha triple indices, of shape (n, 2)."""
    triple_indices: dict[RawTriple, int] = {}
    rows = [
        triple_indices.setdefault((equation, source, destination), len(triple_indices))
        for equation, source, destination in states.reshape(-1, 3).tolist()
    ]
    return list(triple_indices), np.array(rows).reshape(-1, 2)


def _gather_state_values(triple_values: FloatArray, triple_indices: NDArray[np.intp]) -> FloatArray:
    if not triple_values.ndim:
        return triple_values
    merged = triple_values[triple_indices[:, 0]]
    merged[..., 3] = triple_values[triple_indices[:, 1], ..., 3]
    return merged


def compute_blend_range(
    blend: BlendOperation, destination: Interval, interpretation: SpecInterpretation
) -> ExpectedRange:
    """Return the allowed texel values of blending alone, for each of `blend.states`."""
    states = blend.states if blend.enabled else to_state_array([BlendState()] * len(blend.states))
    triples, triple_indices = find_distinct_triples(states)
    with np.errstate(invalid="ignore", over="ignore"):
        triple_ranges = _compute_triple_ranges(blend, destination, interpretation, triples)
        return ExpectedRange(*(_gather_state_values(values, triple_indices) for values in triple_ranges))
