"""Finds the mismatches among many pixels. Allowed ranges are computed only for pixels that fail a cheaper test.

numpy's per-call overhead dominates the cost of one tile, so tiles with the same draw state are joined and tested once.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.conformance.comparison.comparator import compare_chain
from blendcheck.references.blending import BlendOperation
from blendcheck.references.formats import BoolArray, FloatArray, Format
from blendcheck.references.state import BlendState, Operand
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.write_ranges import compute_exact_chain

_PIXELS_PER_CHUNK = 4096  # Small enough for the arrays of one chunk to fit in the CPU cache.
# The error, in steps, below which a value passes the prefilter. The margin to 1 exceeds the rounding error of a float32
# source value, measured in 16-bit codes.
_MAX_PASSING_ERROR = 0.98
# The per-pixel masks of a `BlendOperation`, each with the value that None stands for.
_PIXEL_MASK_DEFAULTS = {"coverage_mask": True, "uncertain_coverage_mask": False, "undefined_mask": False}


def _select_blend_pixels(blend: BlendOperation, pixels: slice | NDArray[np.intp]) -> BlendOperation:
    """Return a copy of `blend` with each per-pixel array indexed by `pixels`."""
    optional_arrays = {name: getattr(blend, name) for name in ("constants", *_PIXEL_MASK_DEFAULTS)}
    return replace(
        blend,
        source=blend.source[pixels],
        second_source=blend.second_source[pixels] if blend.second_source.ndim > 1 else blend.second_source,
        **{name: array[pixels] for name, array in optional_arrays.items() if array is not None},
    )


class DrawnPixels(NamedTuple):
    """A set of pixels: their initial values, the single-state blends applied to them, and the driver's results."""

    color_format: Format
    initial_texels: FloatArray  # (pixels, 4)
    blends: list[BlendOperation]
    actual: NDArray[Any]  # (pixels, 4)

    def select_pixels(self, pixels: slice | NDArray[np.intp]) -> "DrawnPixels":
        blends = [_select_blend_pixels(blend, pixels) for blend in self.blends]
        return DrawnPixels(self.color_format, self.initial_texels[pixels], blends, self.actual[pixels])


def _find_candidate_pixels(drawn_pixels: DrawnPixels) -> BoolArray:
    """Return a mask of the pixels that need a full comparison, because they are not within one step of the result.

    Every range that the specification allows contains both texel values adjacent to the exact result, and the exact
    result is ten times cheaper to compute than the range.
    """
    color_format = drawn_pixels.color_format
    values = drawn_pixels.actual.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        exact = compute_exact_chain(drawn_pixels.blends, drawn_pixels.initial_texels)
        if exact is None:
            return np.ones(len(values), bool)
        step_size = np.minimum(color_format.get_step_size(exact), color_format.get_step_size(values))
        is_near = (np.abs(values - exact) < _MAX_PASSING_ERROR * step_size) | ~color_format.channel_mask
    return np.asarray(~(is_near[:, 0] & is_near[:, 1] & is_near[:, 2] & is_near[:, 3]))


def is_certain_to_pass(drawn_pixels: DrawnPixels, tolerances: Tolerances) -> bool:
    """Return True if no pixel needs a full comparison."""
    return not tolerances.list_spec_deviations() and not _find_candidate_pixels(drawn_pixels).any()


def compute_errors(drawn_pixels: DrawnPixels, tolerances: Tolerances) -> FloatArray:
    """Return the absolute error of each mismatched channel, and 0 for each passing channel, with shape (pixels, 4)."""
    pixel_count = len(drawn_pixels.initial_texels)
    is_candidate = np.ones(pixel_count, bool)
    if not tolerances.list_spec_deviations():
        for offset in range(0, pixel_count, _PIXELS_PER_CHUNK):
            chunk = slice(offset, offset + _PIXELS_PER_CHUNK)
            is_candidate[chunk] = _find_candidate_pixels(
                drawn_pixels.select_pixels(chunk) if pixel_count > _PIXELS_PER_CHUNK else drawn_pixels
            )
    errors = np.zeros((pixel_count, 4))
    pixels = np.flatnonzero(is_candidate)
    for offset in range(0, len(pixels), _PIXELS_PER_CHUNK):
        rows = pixels[offset : offset + _PIXELS_PER_CHUNK]
        color_format, initial_texels, blends, actual = drawn_pixels.select_pixels(rows)
        comparison = compare_chain(actual[None], blends, initial_texels, color_format, tolerances)
        if comparison.mismatch_mask.any():
            magnitude = np.maximum(np.abs(comparison.error[0]), np.finfo(float).tiny)
            errors[rows] = np.where(comparison.mismatch_mask[0], magnitude, 0)
    return errors


def get_join_key(blend: BlendOperation) -> Hashable:
    """Return the fields of `blend` that cannot vary per pixel. Blends with equal keys can be joined."""
    state = blend.states.tobytes() if blend.enabled else None
    flags = blend.srgb_writes, blend.dithers, blend.may_dither_one_code_lower, blend.may_clamp_constant
    return state, blend.mask, blend.qualifier, blend.logic_op, blend.uncertain_coverage_mask is None, flags


def _join_blends(blends: tuple[BlendOperation, ...]) -> BlendOperation:
    first_blend = blends[0]
    pixel_counts = [len(blend.source) for blend in blends]
    second_source: FloatArray = np.zeros(4)
    if first_blend.enabled and BlendState.from_row(first_blend.states[0]).uses_operand(Operand.SECOND_SOURCE):
        second_source = np.concatenate([blend.second_source for blend in blends])
    joined_masks: dict[str, Any] = {}
    for name, default in _PIXEL_MASK_DEFAULTS.items():
        masks = [getattr(blend, name) for blend in blends]
        if any(mask is not None for mask in masks):
            sized_masks = zip(masks, pixel_counts, strict=True)
            joined_masks[name] = np.concatenate(
                [np.full(count, default) if mask is None else mask for mask, count in sized_masks]
            )
    return replace(
        first_blend,
        source=np.concatenate([blend.source for blend in blends]),
        second_source=second_source,
        constants=np.repeat([blend.constant for blend in blends], pixel_counts, axis=0),
        **joined_masks,
    )


def join_tiles(tiles: list[DrawnPixels]) -> DrawnPixels:
    if len(tiles) == 1:
        return tiles[0]
    color_formats, initial_texels, chains, actual_texels = zip(*tiles, strict=True)
    blends = [_join_blends(parallel_blends) for parallel_blends in zip(*chains, strict=True)]
    return DrawnPixels(color_formats[0], np.concatenate(initial_texels), blends, np.concatenate(actual_texels))


def find_mismatched_tiles(tiles: list[DrawnPixels], tolerances: Tolerances) -> BoolArray:
    """Return a mask with one element per tile, true if the tile has a mismatched pixel."""
    indices_by_key: dict[Hashable, list[int]] = defaultdict(list)
    for index, tile in enumerate(tiles):
        indices_by_key[tile.color_format, tuple(map(get_join_key, tile.blends))].append(index)
    has_mismatch = np.zeros(len(tiles), bool)
    for tile_indices in indices_by_key.values():
        group_tiles = [tiles[index] for index in tile_indices]
        errors = compute_errors(join_tiles(group_tiles), tolerances)
        if errors.any():
            tile_index_by_pixel = np.repeat(tile_indices, [len(tile.initial_texels) for tile in group_tiles])
            has_mismatch[tile_index_by_pixel[errors.any(axis=1)]] = True
    return has_mismatch
