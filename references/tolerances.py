"""User-defined error limits, which replace the specification's range in the channels that they match."""

from dataclasses import dataclass

import numpy as np

from blendcheck.references.blending import BlendOperation, ExpectedRange
from blendcheck.references.formats import IS_ALPHA, BoolArray, ComponentType, FloatArray, Format
from blendcheck.references.state import WEIGHTED_EQUATIONS, Equation, Factor, is_member
from blendcheck.references.write_ranges import compute_chain_ranges

_LIMIT_EPSILON = 1e-9  # Absorbs float64 rounding error when an error is exactly equal to its limit.
CORRECT_ROUNDING_MAX_ERROR = 0.5 + _LIMIT_EPSILON


@dataclass(frozen=True)
class ErrorLimit:
    """Allows `max_error` codes or ULPs of error in the channels that match `format`, `equation` and `factor`.

    A field that is None matches every channel.
    """

    max_error: float
    reason: str
    format: str | None = None
    equation: str | None = None
    factor: str | None = None

    def __str__(self) -> str:
        scope = ", ".join(filter(None, (self.format, self.equation, self.factor))) or "all cases"
        return f"{scope}: at most {self.max_error:g} codes or ulps ({self.reason})"

    def match_channels(self, blend: BlendOperation) -> BoolArray:
        """Return a mask of shape (states, 1, 4) of the channels of `blend` to which this limit applies."""
        triples = blend.states.reshape(-1, 2, 3)
        matches = np.full(triples.shape[:2], self.format in (None, blend.color_format.name))
        if self.equation:
            matches &= (triples[..., 0] == Equation[self.equation]) & blend.enabled
        if self.factor:
            is_weighted = is_member(triples[..., 0], WEIGHTED_EQUATIONS) & blend.enabled
            matches &= (triples[..., 1:] == Factor[self.factor]).any(axis=-1) & is_weighted
        return matches[:, None, IS_ALPHA.astype(int)]


@dataclass(frozen=True)
class Tolerances:
    limits: tuple[ErrorLimit, ...] = ()  # If several limits match a channel, the last one takes precedence.
    strict: bool = False  # Require correct rounding in the channels that no limit matches.

    def list_spec_deviations(self) -> list[str]:
        deviations = [str(limit) for limit in self.limits]
        if self.strict:
            deviations.insert(0, "strict: every result must be correctly rounded")
        return deviations

    def compute_expected_ranges(
        self, blends: list[BlendOperation], initial_texels: FloatArray, color_format: Format, *, factored: bool = True
    ) -> list[ExpectedRange]:
        """Return the allowed texel values after applying `blends`, one range per `SpecInterpretation`."""
        spec_ranges = compute_chain_ranges(blends, initial_texels, color_format, factored=factored)
        if not (self.limits or self.strict) or not blends or color_format.is_integer:
            return spec_ranges
        return [self._apply_limits(expected, blends) for expected in spec_ranges]

    def _apply_limits(self, expected: ExpectedRange, blends: list[BlendOperation]) -> ExpectedRange:
        last_blend = blends[-1]
        max_error = np.full(expected.exact.shape, np.nan)
        if self.strict:
            max_error[...] = CORRECT_ROUNDING_MAX_ERROR * last_blend.color_format.get_step_size(expected.exact)
        for limit in self.limits:
            max_error = np.where(
                limit.match_channels(last_blend), (limit.max_error + _LIMIT_EPSILON) * expected.error_unit, max_error
            )
        has_limit = ~np.isnan(max_error) & last_blend.get_write_mask()
        if last_blend.color_format.component_type is ComponentType.FLOAT:
            has_limit &= np.isfinite(expected.low) & np.isfinite(expected.high)
        low = expected.exact - max_error * len(blends)
        high = expected.exact + max_error * len(blends)
        if len(blends) > 1 or last_blend.logic_op is not None:
            # The errors of the inputs are unknown here, so a limit may only widen the specification's range.
            low = np.minimum(low, expected.low)
            high = np.maximum(high, expected.high)
        return expected._replace(
            low=np.where(has_limit, low, expected.low), high=np.where(has_limit, high, expected.high)
        )


SPEC_TOLERANCES = Tolerances()
