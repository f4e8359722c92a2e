"""Applies the reference blender to user-supplied arrays, for `blendcheck.blend` and `blendcheck.allowed_range`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.blending import BlendOperation, Color, ExpectedRange
from blendcheck.references.formats import FloatArray, Format
from blendcheck.references.state import BlendState, to_state_array
from blendcheck.references.write_ranges import compute_chain_ranges, compute_exact_result

# The number of pixels per chunk, chosen so that the intermediate arrays fit in the CPU cache.
_CHUNK_PIXEL_COUNT = 4096


class AllowedRange(NamedTuple):
    """The inclusive bounds `low` and `high` and the unrounded result `ideal`, as float64 texel values."""

    low: FloatArray
    ideal: FloatArray
    high: FloatArray


def convert_to_linear(colors: NDArray[Any]) -> FloatArray:
    """Convert `colors` to float64. 8-bit and 16-bit integers are divided by the maximum value of their dtype."""
    is_normalized_integer = colors.dtype.kind != "f" and colors.itemsize <= 2
    return colors / np.iinfo(colors.dtype).max if is_normalized_integer else colors.astype(np.float64)


@dataclass(frozen=True, eq=False)
class ArrayBlend:
    """One blend state applied to `source`, `destination` and `second_source`, each of shape (pixels, 4)."""

    color_format: Format
    state: BlendState
    constant: Color
    source: NDArray[Any]
    destination: NDArray[Any]
    second_source: NDArray[Any] | None
    shape: tuple[int, ...]
    has_texel_destination: bool = False  # `destination` contains texel values of `color_format`.

    def iter_chunks(self) -> Iterator[slice]:
        return (slice(start, start + _CHUNK_PIXEL_COUNT) for start in range(0, len(self.source), _CHUNK_PIXEL_COUNT))

    def get_destination_texels(self, rows: slice) -> FloatArray:
        """Return `destination[rows]` as texel values. For an sRGB format, integer input is already sRGB-encoded."""
        if self.has_texel_destination:
            return self.color_format.round_to_nearest(self.destination[rows].astype(np.float64))
        values = convert_to_linear(self.destination[rows])
        if self.color_format.srgb and self.destination.dtype.kind != "f":
            return self.color_format.round_to_nearest(np.clip(values, 0, 1) * self.color_format.max_value)
        return self.color_format.quantize_color(values)

    def build_blend(self, rows: slice) -> BlendOperation:
        second_source = np.zeros(4) if self.second_source is None else convert_to_linear(self.second_source[rows])
        return BlendOperation(
            self.color_format,
            to_state_array(self.state),
            convert_to_linear(self.source[rows]),
            self.constant,
            second_source,
        )

    def compute_expected_ranges(self, rows: slice) -> list[ExpectedRange]:
        return compute_chain_ranges([self.build_blend(rows)], self.get_destination_texels(rows), self.color_format)

    def compute_result(self) -> NDArray[Any]:
        """Return the exact result rounded to the nearest texel values, as an array of shape `self.shape`."""
        result = np.empty(self.source.shape, self.color_format.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in self.iter_chunks():
                result[rows] = self.color_format.round_to_nearest(
                    compute_exact_result(self.build_blend(rows), self.get_destination_texels(rows))
                )
        return result.reshape(self.shape)

    def compute_allowed_range(self) -> AllowedRange:
        """Return the smallest range that contains the expected range of every `SpecInterpretation`."""
        range_values = np.empty((3, *self.source.shape))
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in self.iter_chunks():
                lows, exact_values, highs, _ = zip(*self.compute_expected_ranges(rows), strict=True)
                range_values[:, rows] = np.where(
                    self.color_format.channel_mask,
                    np.concatenate([np.min(lows, 0), exact_values[0], np.max(highs, 0)]),
                    0,
                )
        range_values += 0.0  # Adding 0.0 converts -0.0 to +0.0.
        return AllowedRange(*range_values.reshape(3, *self.shape))
