"""Compares the texel values that the driver wrote with the ranges that the reference allows."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.case_names import TRIPLE_COUNT, get_triple_indices
from blendcheck.references.blending import BlendOperation, ExpectedRange, SpecInterpretation, list_interpretations
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import BoolArray, ComponentType, FloatArray, Format
from blendcheck.references.script import Sweep
from blendcheck.references.tolerances import CORRECT_ROUNDING_MAX_ERROR, SPEC_TOLERANCES, Tolerances
from blendcheck.reports.store.records import CHANNEL_GROUP_BITS, PrecisionStatistics

CHANNEL_GROUPS = (slice(0, 3), slice(3, 4))  # RGB, alpha
CHANNEL_BITS = np.array([1, 2, 4, 8], np.uint8)
_MAX_ERROR = 1e30  # Replaces an infinite or NaN error, which JSON cannot represent.
# For each `SpecInterpretation` field, the description of its False and True values. Stored runs use these as keys.
_INTERPRETATION_DESCRIPTIONS = {
    "clamps_snorm_factors": ("snorm factors above 1 are kept", "snorm factors are clamped to 1"),
    "clamps_constant": ("the constant is clamped only when used", "the constant is clamped when set"),
    "applies_logic_op_to_srgb": ("a logic op has no effect on sRGB targets", "a logic op applies to sRGB targets"),
    "factored": ("", "on float targets, two factors of one operand share a multiplier, as in D + (S - D) * f"),
}


def _compute_acceptance_mask(expected: ExpectedRange, actual: FloatArray) -> BoolArray:
    is_in_range = (actual >= expected.low) & (actual <= expected.high)
    if np.isnan(actual).any():
        is_in_range |= np.isinf(expected.low) & np.isinf(expected.high)
    return is_in_range


@dataclass(frozen=True, eq=False)
class PixelComparison:
    """The result of comparing `actual` with the reference. All arrays have shape (rows, pixels, 4).

    Where the interpretations of the specification differ, `expected` holds the range that best fits `actual`.
    """

    color_format: Format
    actual: FloatArray
    expected: ExpectedRange
    mismatch_mask: BoolArray
    acceptance_masks: list[BoolArray]  # One mask per interpretation, true where it allows the actual value.
    interpretations: tuple[SpecInterpretation, ...] = ()

    @cached_property
    def error(self) -> FloatArray:
        """The signed difference between `actual` and the exact result, in codes or ULPs."""
        with np.errstate(invalid="ignore", over="ignore"):
            error = (self.actual - self.expected.exact) / self.expected.error_unit
        if self.color_format.component_type is ComponentType.FLOAT:
            error = np.fmax(np.fmin(error, _MAX_ERROR), -_MAX_ERROR)
        return error if self.color_format.channel_mask.all() else np.where(self.color_format.channel_mask, error, 0)

    @cached_property
    def severity(self) -> FloatArray:
        """A sort key per channel that increases with the error, and ranks mismatches above all passing channels."""
        magnitude = np.abs(self.error)
        return np.where(self.mismatch_mask, magnitude, -1 / (1 + magnitude)) if self.mismatch_mask.any() else magnitude

    def find_worst_channel(self, row: int) -> tuple[int, int]:
        """Return the pixel index and channel index with the highest severity in `row`."""
        pixel, channel = divmod(int(np.argmax(np.where(self.color_format.channel_mask, self.severity[row], -2))), 4)
        return pixel, channel

    def compute_max_errors(self, channel_group: slice) -> tuple[FloatArray, FloatArray]:
        """Return, per row, the absolute error and the allowed error of the most severe channel in `channel_group`."""
        rows = np.arange(len(self.actual))
        severity = np.where(self.color_format.channel_mask, self.severity, -2)[..., channel_group]
        pixels, channels = np.divmod(severity.reshape(len(rows), -1).argmax(axis=1), severity.shape[-1])
        worst_indices = rows, pixels, channels + channel_group.start
        low, exact, high, unit = (np.broadcast_to(array, self.actual.shape)[worst_indices] for array in self.expected)
        error = self.error[worst_indices]
        with np.errstate(invalid="ignore"):
            # Use the bound that a mismatch violated. For a passing value, use the bound farther from `exact`.
            uses_upper_bound = np.where(self.mismatch_mask[worst_indices], error > 0, high - exact > exact - low)
            allowed = np.maximum(np.where(uses_upper_bound, high - exact, exact - low) / unit, 0) + 0.0
        return np.abs(error), np.fmin(allowed, _MAX_ERROR)

    @cached_property
    def passing_channel_mask(self) -> BoolArray:
        """A mask of the format's channels in the rows that have no mismatch."""
        return np.asarray(~self.mismatch_mask.any(axis=(1, 2), keepdims=True) & self.color_format.channel_mask)

    def measure_precision(self) -> PrecisionStatistics:
        is_rounded = (self.expected.low < self.expected.high) & self.passing_channel_mask
        step_size = self.color_format.get_step_size(self.expected.exact)
        is_correctly_rounded = np.abs(self.actual - self.expected.exact) <= CORRECT_ROUNDING_MAX_ERROR * step_size
        errors = self.error[is_rounded]
        max_error = float(np.abs(errors).max(initial=0))
        return PrecisionStatistics(
            len(errors), max_error, float(errors.sum()), int(np.count_nonzero(is_correctly_rounded & is_rounded))
        )

    def count_interpretation_matches(self) -> Counter[str]:
        """Count, for each `SpecInterpretation` field, the passing channels that only one of its two values allows."""
        counts: Counter[str] = Counter()
        for field_name, descriptions in _INTERPRETATION_DESCRIPTIONS.items():
            masks_by_value: tuple[list[BoolArray], list[BoolArray]] = [], []
            for interpretation, accepted in zip(self.interpretations, self.acceptance_masks, strict=True):
                masks_by_value[getattr(interpretation, field_name)].append(accepted)
            if masks_by_value[1]:
                accepted_if_false, accepted_if_true = (
                    np.logical_or.reduce(masks) & self.passing_channel_mask for masks in masks_by_value
                )
                counts[descriptions[0]] = int(np.count_nonzero(accepted_if_false & ~accepted_if_true))
                counts[descriptions[1]] = int(np.count_nonzero(accepted_if_true & ~accepted_if_false))
        return +counts


def compare_pixels(actual: NDArray[Any], expected_ranges: list[ExpectedRange], color_format: Format) -> PixelComparison:
    values = actual.astype(np.float64)
    acceptance_masks = [_compute_acceptance_mask(expected, values) for expected in expected_ranges]
    best_range = expected_ranges[0]
    accepted = acceptance_masks[0]
    for candidate_range, candidate_accepted in zip(expected_ranges[1:], acceptance_masks[1:], strict=True):
        with np.errstate(invalid="ignore"):
            is_nearer = np.abs(values - candidate_range.exact) < np.abs(values - best_range.exact)
        # If two interpretations have the same exact result and both reject a value, report the wider range.
        is_wider = (
            (candidate_range.exact == best_range.exact)
            & ~accepted
            & ((candidate_range.low < best_range.low) | (candidate_range.high > best_range.high))
        )
        is_better = np.where(candidate_accepted == accepted, is_nearer | is_wider, candidate_accepted)
        best_range = ExpectedRange(
            *(np.where(is_better, new, old) for new, old in zip(candidate_range, best_range, strict=True))
        )
        accepted = accepted | candidate_accepted
    return PixelComparison(color_format, values, best_range, ~accepted & color_format.channel_mask, acceptance_masks)


def compare_chain(
    actual: NDArray[Any],
    blends: list[BlendOperation],
    initial_texels: FloatArray,
    color_format: Format,
    tolerances: Tolerances = SPEC_TOLERANCES,
) -> PixelComparison:
    """Compare `actual` with the result of applying `blends` in order to the texel values `initial_texels`.

    The factored interpretation doubles the cost, so it is computed only if the other interpretations give a mismatch.
    """
    interpretations = list_interpretations(blends, factored=False)
    comparison = compare_pixels(
        actual, tolerances.compute_expected_ranges(blends, initial_texels, color_format, factored=False), color_format
    )
    if comparison.mismatch_mask.any() and list_interpretations(blends) != interpretations:
        interpretations = list_interpretations(blends)
        comparison = compare_pixels(
            actual, tolerances.compute_expected_ranges(blends, initial_texels, color_format), color_format
        )
    return replace(comparison, interpretations=tuple(interpretations))


class SweepComparison(NamedTuple):
    mismatch_bits: NDArray[Any]  # Shape (states,), with one bit per channel.
    error: FloatArray  # Shape (states, 2), for RGB and alpha.
    allowed_error: FloatArray  # Shape (states, 2), for RGB and alpha.
    comparison: PixelComparison


def _find_representative_rows(sweep: Sweep, actual: NDArray[Any]) -> NDArray[np.intp]:
    """Return the index of the row to compare instead of each row, for RGB and for alpha, with shape (2, states).

    A large sweep repeats each (equation, source factor, destination factor) triple many times. A row whose texel
    values equal those of the first row with the same triple reuses the result of that row.
    """
    rows = np.arange(len(actual))
    representatives = np.empty((2, len(rows)), np.intp)
    for group_index, triples in enumerate(get_triple_indices(sweep.states).T):
        first_row_by_triple = np.empty(TRIPLE_COUNT, np.intp)
        first_row_by_triple[triples[::-1]] = rows[::-1]
        first_rows = first_row_by_triple[triples]
        # Viewing a pixel's four booleans as one uint32 is several times faster than reducing over three channels.
        packed_flags = (actual != actual[first_rows]).view(np.uint32)[..., 0]
        channel_differs = np.bitwise_or.reduce(packed_flags, axis=1).view(np.bool_).reshape(-1, 4)
        representatives[group_index] = np.where(
            channel_differs[:, CHANNEL_GROUPS[group_index]].any(axis=1), rows, first_rows
        )
    return representatives


def compare_sweep(
    sweep: Sweep, actual: NDArray[Any], capabilities: Capabilities, tolerances: Tolerances
) -> SweepComparison:
    """Compare the texel values `actual`, of shape (states, pixels, 4), with the reference for `sweep`."""
    actual = np.ascontiguousarray(actual)
    compared_rows, positions = np.unique(_find_representative_rows(sweep, actual), return_inverse=True)
    rgb_positions, alpha_positions = positions.reshape(2, -1)
    blend = replace(sweep, states=sweep.states[compared_rows]).build_blend(capabilities)
    comparison = compare_chain(actual[compared_rows], [blend], sweep.tile.destination, sweep.color_format, tolerances)
    mismatch_bits = np.zeros(len(compared_rows), np.uint8)
    if comparison.mismatch_mask.any():
        mismatch_bits = comparison.mismatch_mask.any(axis=1) @ CHANNEL_BITS
    (rgb_error, rgb_allowed), (alpha_error, alpha_allowed) = map(comparison.compute_max_errors, CHANNEL_GROUPS)
    return SweepComparison(
        (mismatch_bits[rgb_positions] & CHANNEL_GROUP_BITS[0])
        | (mismatch_bits[alpha_positions] & CHANNEL_GROUP_BITS[1]),
        np.stack([rgb_error[rgb_positions], alpha_error[alpha_positions]], axis=1),
        np.stack([rgb_allowed[rgb_positions], alpha_allowed[alpha_positions]], axis=1),
        comparison,
    )
