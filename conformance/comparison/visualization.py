"""Maps texel values and errors to 8-bit RGBA, for display."""

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.formats import BoolArray, FloatArray, Format


def convert_to_rgba8(color_format: Format, texel_values: FloatArray) -> NDArray[np.uint8]:
    """Convert `texel_values` to 8-bit RGBA. Fixed-point and integer ranges are scaled, and floats clamped to [0, 1]."""
    normalized = (
        texel_values / color_format.max_value if color_format.is_normalized or color_format.is_integer else texel_values
    )
    if color_format.is_signed and (color_format.is_normalized or color_format.is_integer):
        normalized = (normalized + 1) / 2
    normalized = np.where(color_format.channel_mask, np.clip(np.nan_to_num(normalized), 0, 1), [0, 0, 0, 1])
    return np.asarray(np.rint(normalized * 255), np.uint8)


def render_difference(mismatch_mask: BoolArray, error: FloatArray) -> NDArray[np.uint8]:
    """Render passing pixels black, and mismatches from orange to yellow as `error` grows to 64 codes or ULPs."""
    magnitude = np.where(mismatch_mask, np.abs(error), 0).max(axis=-1, keepdims=True)
    intensity = np.minimum(np.log2(1 + magnitude) / 6, 1)
    color = np.array([230, 120, 0, 255]) + intensity * np.array([25, 115, 60, 0])
    return np.asarray(np.where(mismatch_mask.any(axis=-1, keepdims=True), color, [0, 0, 0, 255]), np.uint8)
