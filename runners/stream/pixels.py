"""The tile layout of a framebuffer, and the lossless upload and readback of each format's texel values.

Live runs and exports both use this module.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FORMATS, ComponentType, FloatArray, Format, SizedFormat
from blendcheck.references.gl import GL
from blendcheck.references.script import PIXELS_PER_TILE, TILE_HEIGHT, TILE_WIDTH, Box
from blendcheck.runners.stream.commands import ReadPixels

_PIXEL_TYPES = {
    "uint8": GL.UNSIGNED_BYTE,
    "int8": GL.BYTE,
    "uint16": GL.UNSIGNED_SHORT,
    "int16": GL.SHORT,
    "uint32": GL.UNSIGNED_INT,
    "int32": GL.INT,
    "float32": GL.FLOAT,
    "float16": GL.HALF_FLOAT_OES,
}
_PACKED_BITS = (10, 10, 10, 2)
_PACKED_SHIFTS = np.array([0, 10, 20, 30], np.uint32)


class TileGrid(NamedTuple):
    """A row-major grid of tiles. Its bottom left corner is (x, y), which may be outside the framebuffer."""

    column_count: int
    row_count: int
    x: int = 0
    y: int = 0

    @classmethod
    def from_tile_count(cls, tile_count: int, max_columns: int) -> "TileGrid":
        return cls(min(tile_count, max_columns), math.ceil(tile_count / max_columns))

    @property
    def tile_count(self) -> int:
        return self.column_count * self.row_count

    @property
    def bounding_box(self) -> Box:
        return Box(self.x, self.y, self.column_count * TILE_WIDTH, self.row_count * TILE_HEIGHT)

    @property
    def visible_box(self) -> Box:
        return clip_to_origin(self.bounding_box)

    def get_viewport(self, tile_index: int) -> Box:
        row, column = divmod(tile_index, self.column_count)
        return Box(self.x + column * TILE_WIDTH, self.y + row * TILE_HEIGHT, TILE_WIDTH, TILE_HEIGHT)


ONE_TILE = TileGrid(1, 1)


def clip_to_origin(box: Box) -> Box:
    """Return the part of `box` where x >= 0 and y >= 0."""
    return Box(max(box.x, 0), max(box.y, 0), box.width + min(box.x, 0), box.height + min(box.y, 0))


class TransferFormat(NamedTuple):
    """The arguments of glTexImage2D."""

    internal_format: int
    pixel_format: GL
    pixel_type: GL
    dtype: str


def get_transfer_format(color_format: Format, capabilities: Capabilities) -> TransferFormat:
    sized_format = SizedFormat(color_format.gl_enum)
    dtype = color_format.dtype
    if color_format.bits == _PACKED_BITS:
        return TransferFormat(sized_format, GL.RGBA, GL.UNSIGNED_INT_2_10_10_10_REV, "uint32")
    if color_format.bgra:
        # Desktop GL has no BGRA internal format, but drivers select one when the pixel format is BGRA.
        return TransferFormat(GL.RGBA if capabilities.is_desktop else GL.BGRA, GL.BGRA, GL.UNSIGNED_BYTE, dtype)
    pixel_format = (
        color_format.legacy_base_format or (GL.RED, GL.RG, GL.RGB, GL.RGBA)[int(color_format.channel_mask.sum()) - 1]
    )
    if color_format.is_integer:
        pixel_format = GL.RGBA_INTEGER
    if capabilities.supports_version_3_features or capabilities.needs_renderbuffer(color_format):
        return TransferFormat(sized_format, pixel_format, _PIXEL_TYPES[dtype], dtype)
    if color_format.srgb:
        pixel_format = GL.SRGB_ALPHA
    if color_format.component_type is ComponentType.FLOAT and color_format.bit_depth == 16:
        dtype = "float16"
    return TransferFormat(pixel_format, pixel_format, _PIXEL_TYPES[dtype], dtype)


def _get_channel_order(color_format: Format) -> list[int]:
    return [2, 1, 0, 3] if color_format.bgra else np.flatnonzero(color_format.channel_mask).tolist()


def pack_texels(
    color_format: Format, capabilities: Capabilities, texel_values: FloatArray, grid: TileGrid
) -> NDArray[Any]:
    """Return the texture data for `grid.visible_box`.

    `texel_values` contains either the pixels of every tile, or the pixels of one tile, which are repeated.
    """
    dtype = get_transfer_format(color_format, capabilities).dtype
    if color_format.bits == _PACKED_BITS:
        texels = np.bitwise_or.reduce(texel_values.astype(np.uint32) << _PACKED_SHIFTS, axis=-1, keepdims=True)
    else:
        # Round up, so that a channel of fewer bits gets the same code whether the driver rounds or truncates.
        scaled_values = (
            np.ceil(texel_values * np.iinfo(dtype).max / color_format.max_value)
            if color_format.is_packed
            else texel_values
        )
        texels = scaled_values.astype(dtype).take(_get_channel_order(color_format), axis=-1)
    component_count = texels.shape[-1]
    tiles = np.resize(texels, (grid.row_count, grid.column_count, TILE_HEIGHT, TILE_WIDTH, component_count))
    rows = tiles.swapaxes(1, 2).reshape(grid.bounding_box.height, grid.bounding_box.width, component_count)
    return np.ascontiguousarray(rows[-grid.visible_box.height :, -grid.visible_box.width :])


def get_readback_format(color_format: Format, capabilities: Capabilities) -> Format:
    """Return the format that glReadPixels reads for an attachment of `color_format`.

    If glReadPixels may clamp snorm values, a shader first copies them to an rgba32i framebuffer.
    """
    return (
        FORMATS["rgba32i"]
        if color_format.component_type is ComponentType.SNORM and not capabilities.supports_negative_snorm_readback
        else color_format
    )


def build_read_command(color_format: Format, capabilities: Capabilities, box: Box) -> ReadPixels:
    pixel_count = box.width * box.height
    if capabilities.half_float_read_type and color_format.component_type is ComponentType.FLOAT:
        return ReadPixels(box, GL.RGBA, GL(capabilities.half_float_read_type), "float16", pixel_count * 4)
    if color_format.bits == _PACKED_BITS:
        return ReadPixels(box, GL.RGBA, GL.UNSIGNED_INT_2_10_10_10_REV, "uint32", pixel_count)
    if color_format.is_integer:
        dtype = "int32" if color_format.is_signed else "uint32"
        return ReadPixels(box, GL.RGBA_INTEGER, _PIXEL_TYPES[dtype], dtype, pixel_count * 4)
    return ReadPixels(box, GL.RGBA, _PIXEL_TYPES[color_format.dtype], color_format.dtype, pixel_count * 4)


def unpack_tiles(color_format: Format, pixel_data: NDArray[Any], grid: TileGrid) -> NDArray[Any]:
    """Convert `pixel_data`, read from `grid.visible_box`, to texel values in a compact dtype.

    The result has shape (tiles, PIXELS_PER_TILE, 4).
    """
    bounding_box = grid.bounding_box
    visible_box = grid.visible_box
    rows = pixel_data.reshape(visible_box.height, visible_box.width, -1)
    if visible_box != bounding_box:
        rows = np.pad(
            rows, ((bounding_box.height - visible_box.height, 0), (bounding_box.width - visible_box.width, 0), (0, 0))
        )
    tiles = (
        rows.reshape(grid.row_count, TILE_HEIGHT, grid.column_count, -1)
        .swapaxes(1, 2)
        .reshape(grid.tile_count, PIXELS_PER_TILE, -1)
    )
    if tiles.dtype.kind == "f" and (is_nan := np.isnan(tiles)).any():
        # Uninitialized memory may contain signaling NaNs, for which every numpy conversion prints a warning.
        tiles = np.where(is_nan, tiles.dtype.type(np.nan), tiles)
    if color_format.bits == _PACKED_BITS:
        return np.asarray((tiles >> _PACKED_SHIFTS) & color_format.max_value.astype(np.uint32), np.uint16)
    if color_format.is_normalized and tiles.dtype == color_format.dtype:
        dtype_max = np.iinfo(tiles.dtype).max
        if color_format.is_signed:
            tiles = np.maximum(tiles, -dtype_max)  # The two most negative codes both mean -1.
        if np.any(color_format.max_value != dtype_max):
            tiles = np.rint(tiles * (color_format.max_value / dtype_max)).astype(tiles.dtype)
    return (
        tiles if color_format.channel_mask.all() else np.where(color_format.channel_mask, tiles, 0).astype(tiles.dtype)
    )


class ChannelLocation(NamedTuple):
    """The index (`position`) of a value in a reply, and its two allowed `ranges` in the reply's encoding.

    For a packed pixel, the value is `reply[position] >> shift & mask`.
    """

    position: int
    ranges: tuple[float, ...]
    shift: int = 0
    mask: int = 0


def locate_channel(
    color_format: Format,
    grid: TileGrid,
    tile_index: int,
    pixel_index: int,
    channel_index: int,
    bounds: tuple[float, ...],
) -> ChannelLocation:
    """Return the location of one channel in the glReadPixels data of `grid`.

    `bounds` is (low, high, low, high) in texel values, and is converted to the encoding of that data.
    """
    viewport = grid.get_viewport(tile_index)
    y, x = divmod(pixel_index, TILE_WIDTH)
    index = (viewport.y + y - grid.visible_box.y) * grid.visible_box.width + viewport.x + x - grid.visible_box.x
    max_value = float(np.broadcast_to(color_format.max_value, 4)[channel_index])
    if color_format.bits == _PACKED_BITS:
        return ChannelLocation(index, bounds, int(_PACKED_SHIFTS[channel_index]), int(max_value))
    encoded_bounds = np.array(bounds)
    if color_format.is_normalized:
        dtype_max = np.iinfo(color_format.dtype).max
        # Each range becomes the integers of `dtype` that round to a code within it.
        rounding_limits = (encoded_bounds + np.array([-0.5, 0.5, -0.5, 0.5])) * dtype_max / max_value
        encoded_bounds = np.floor(rounding_limits) + np.array([1, 0, 1, 0])
        encoded_bounds[::2] -= encoded_bounds[::2] <= -dtype_max  # The two most negative snorm codes both mean -1.
    return ChannelLocation(4 * index + channel_index, tuple(encoded_bounds.tolist()))
