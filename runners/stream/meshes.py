"""Builds the vertex data of a draw: positions, texture coordinates and source colors."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.formats import FloatArray
from blendcheck.references.script import (
    PIXEL_X,
    PIXEL_Y,
    PIXELS_PER_TILE,
    TILE_HEIGHT,
    TILE_WIDTH,
    Draw,
    Geometry,
    ShaderVariant,
)
from blendcheck.runners.stream.commands import Primitive

PRIMITIVES = {
    Geometry.POINTS: Primitive.POINTS,
    Geometry.LINES: Primitive.LINES,
    Geometry.CELLS: Primitive.TRIANGLES,
    Geometry.STRIP: Primitive.TRIANGLE_STRIP,
    Geometry.RECTANGLE: Primitive.TRIANGLES,
}
_TWO_TRIANGLES = [(0, 0), (1, 0), (0, 1), (0, 1), (1, 0), (1, 1)]
# The vertex offsets of one pixel's primitives, relative to the pixel's bottom left corner.
_VERTEX_OFFSETS = {
    Geometry.POINTS: [(0.5, 0.5)],
    # The line exits its pixel's diamond and ends inside the next one, so the diamond-exit rule has no tie.
    Geometry.LINES: [(0.25, 0.5), (1.25, 0.5)],
    Geometry.CELLS: _TWO_TRIANGLES,
    # The duplicated first and last vertices join adjacent pixels with degenerate triangles.
    Geometry.STRIP: [(0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (1, 1)],
}


@cache
def _compute_vertex_coordinates(geometry: Geometry) -> tuple[FloatArray, NDArray[np.intp]]:
    """Return (x, y, s, t) for each vertex of `geometry`, and the index of the pixel that supplies its color."""
    if geometry is Geometry.RECTANGLE:
        corners = np.array(_TWO_TRIANGLES, np.float64)
        return np.hstack([corners * 2 - 1, corners]), np.zeros(len(corners), np.intp)
    offsets = np.tile(np.array(_VERTEX_OFFSETS[geometry], np.float64), (PIXELS_PER_TILE, 1, 1))
    if geometry is Geometry.LINES:
        # Lines in the last column point left, so that they are not clipped.
        offsets[PIXEL_X == TILE_WIDTH - 1, :, 0] = (0.75, -0.25)
    pixel_corners = np.stack([PIXEL_X, PIXEL_Y], axis=1)[:, None]
    tile_size = (TILE_WIDTH, TILE_HEIGHT)
    positions = (pixel_corners + offsets) / tile_size * 2 - 1
    centers = np.broadcast_to((pixel_corners + 0.5) / tile_size, positions.shape)
    coordinates = np.concatenate([positions, centers], axis=-1).reshape(-1, 4)
    return coordinates, np.arange(PIXELS_PER_TILE).repeat(offsets.shape[1])


def build_vertices(
    draw: Draw, repeat_counts: tuple[int, int] = (1, 1), *, has_extra_attribute: bool = False
) -> NDArray[Any]:
    """Return one float32 row per vertex, with the attributes in the order of `ProgramKey.attributes`.

    `repeat_counts` is the number of times that the source texture repeats in x and y.
    """
    coordinates, pixel_indices = _compute_vertex_coordinates(draw.geometry)
    attributes = [coordinates * (1, 1, *repeat_counts)]
    if has_extra_attribute:
        extra = np.zeros((len(pixel_indices), 4))
        extra[:, 0] = 2 * draw.depth - 1
        extra[:, 1] = 1 if draw.keep_mask is None else draw.keep_mask[pixel_indices]
        attributes.append(extra)
    if draw.shader.reads_varying:
        attributes += [colors[:, pixel_indices] for colors in draw.outputs]
    if draw.second_source is not None:
        attributes.append(draw.second_source[pixel_indices])
    rows = np.empty((len(draw.outputs[0]), len(pixel_indices), len(attributes), 4), np.float32)
    for index, values in enumerate(attributes):
        rows[:, :, index] = values
    return rows.reshape(-1, 4 * len(attributes))


RECTANGLE_VERTICES = build_vertices(
    Draw(0, (np.zeros((1, PIXELS_PER_TILE, 4)),), None, Geometry.RECTANGLE, ShaderVariant.UNIFORM)
)
