"""Reduces a full-image draw to one tile of mismatched pixels, and describes the inputs that they have in common."""

from dataclasses import replace

import numpy as np

from blendcheck.references.formats import BoolArray, FloatArray, Format
from blendcheck.references.script import PIXELS_PER_TILE, Attachment, Draw, Framebuffer, Script, Step

# Report an input range only if at most this fraction of all input values lies in it.
_MAX_RANGE_FRACTION = 0.35
_MAX_LISTED_VALUES = 3


def select_representative_pixels(errors: FloatArray) -> list[int]:
    """Return `PIXELS_PER_TILE` indices of mismatched pixels: the largest of `errors`, then evenly spaced ones."""
    mismatched_pixels = np.flatnonzero(errors.any(axis=1))
    sampled_pixels = mismatched_pixels[np.linspace(0, len(mismatched_pixels) - 1, PIXELS_PER_TILE - 1).astype(np.intp)]
    return [int(errors.max(axis=1).argmax()), *sampled_pixels.tolist()]


def reduce_to_pixels(script: Script, pixels: list[int]) -> Script:
    """Return a single-tile copy of `script` that draws only the pixels at the indices `pixels`."""
    attachment = script.framebuffers[0].attachments_by_index[0]
    steps: list[Step] = []
    for step in script.steps:
        steps.append(replace(step, outputs=(step.outputs[0][:, pixels],)) if isinstance(step, Draw) else step)
    return Script((Framebuffer((Attachment(attachment.format, attachment.destination[pixels]),)),), tuple(steps))


def _format_value(value: float, max_code: float | None) -> str:
    if max_code and abs(value * max_code - round(value * max_code)) < 0.01:
        return f"{round(value * max_code)}/{max_code:g}"
    if 0 < 1 - value < 0.01:
        return f"1 - {1 - value:.3g}"
    return f"{value:.4g}"


def _describe_mismatch_range(
    name: str, values: FloatArray, mismatch_mask: BoolArray, max_code: float | None
) -> tuple[float, str]:
    """Describe the set or range of `values[mismatch_mask]`. Return the fraction of `values` in it, and the text."""
    unique_values = np.unique(values[mismatch_mask])
    if len(unique_values) <= _MAX_LISTED_VALUES:
        value_list = " or ".join(_format_value(value, max_code) for value in unique_values.tolist())
        return float(np.isin(values, unique_values).mean()), f"{name} is {value_list}"
    low = float(unique_values[0])
    high = float(unique_values[-1])
    fraction = float(((values >= low) & (values <= high)).mean())
    return fraction, f"{name} is from {_format_value(low, max_code)} to {_format_value(high, max_code)}"


def describe_failing_inputs(
    source: FloatArray, initial_texels: FloatArray, mismatch_mask: BoolArray, color_format: Format
) -> list[str]:
    """Describe the narrowest input range that contains all mismatches, or return [] if no range is narrow enough.

    `source`, `initial_texels` and `mismatch_mask` have shape (pixels, 4).
    """
    has_uniform_depth = len(set(filter(None, color_format.bits))) == 1
    max_code = float(np.max(color_format.max_value)) if color_format.is_normalized and has_uniform_depth else None
    destination = initial_texels / color_format.max_value if color_format.is_normalized else initial_texels
    pixel_mask = np.asarray(mismatch_mask.any(axis=1))
    rgb_mask = color_format.channel_mask[:3]
    candidates = [_describe_mismatch_range("source alpha", source[:, 3], pixel_mask, max_code)]
    if color_format.has_alpha:
        candidates.append(_describe_mismatch_range("destination alpha", destination[:, 3], pixel_mask, max_code))
    if mismatch_mask[:, :3].any():
        for name, values in (("the source color", source), ("the destination color", destination)):
            candidates.append(
                _describe_mismatch_range(name, values[:, :3][:, rgb_mask], mismatch_mask[:, :3][:, rgb_mask], max_code)
            )
    fraction, text = min(candidates)
    return [text] if fraction <= _MAX_RANGE_FRACTION else []
