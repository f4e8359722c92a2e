"""The byte layout of exported inputs and of capture files. It matches the GL pixel transfers of a live run."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import Format
from blendcheck.references.script import WHOLE_TILE, Attachment, Framebuffer, Sweep
from blendcheck.runners.stream import pixels


class SweepTransfers(NamedTuple):
    """How a replay creates, fills and reads the framebuffer of a sweep. The fields are columns of sweeps.csv."""

    internal_format: int
    upload_format: int
    upload_type: int
    read_format: int
    read_type: int
    tile_bytes: int
    storage: str
    filled_by: str
    read_by: str


def describe_transfers(sweep: Sweep, capabilities: Capabilities) -> SweepTransfers:
    attachment = Attachment(sweep.color_format, sweep.tile.destination)
    framebuffer = Framebuffer((attachment,))
    upload_format = pixels.get_transfer_format(sweep.color_format, capabilities)
    readback_format = pixels.get_readback_format(sweep.color_format, capabilities)
    read_command = pixels.build_read_command(readback_format, capabilities, WHOLE_TILE)
    return SweepTransfers(
        internal_format=int(upload_format.internal_format),
        upload_format=int(upload_format.pixel_format),
        upload_type=int(upload_format.pixel_type),
        read_format=int(read_command.pixel_format),
        read_type=int(read_command.pixel_type),
        tile_bytes=read_command.size * np.dtype(read_command.dtype).itemsize,
        storage="renderbuffer" if framebuffer.is_renderbuffer(attachment, capabilities) else "texture",
        filled_by="draw" if framebuffer.is_filled_by_draw(attachment, capabilities) else "upload",
        read_by="read_pixels" if readback_format == sweep.color_format else "integer_copy",
    )


def encode_destination(sweep: Sweep, capabilities: Capabilities) -> bytes:
    """Return the texture data of one tile."""
    return pixels.pack_texels(sweep.color_format, capabilities, sweep.tile.destination, pixels.ONE_TILE).tobytes()


def get_capture_dtype(readback_format: Format, capabilities: Capabilities) -> np.dtype[Any]:
    """Return the record dtype of a capture file: the case `id`, and the `pixels` that glReadPixels wrote."""
    read_command = pixels.build_read_command(readback_format, capabilities, WHOLE_TILE)
    return np.dtype([("id", "<u4"), ("pixels", read_command.dtype, read_command.size)])


def decode_captured_tiles(readback_format: Format, captured_pixels: NDArray[Any]) -> NDArray[Any]:
    """Return texel values of shape (cases, PIXELS_PER_TILE, 4), from the `pixels` field of capture records."""
    return pixels.unpack_tiles(readback_format, captured_pixels, pixels.TileGrid(1, len(captured_pixels)))
