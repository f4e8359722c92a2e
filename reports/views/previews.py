"""Encodes preview images as PNG."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.script import TILE_HEIGHT, TILE_WIDTH

_MAGNIFICATION = 16


def encode_png(pixels: NDArray[Any]) -> bytes:
    from PIL import Image  # Imported lazily, because most runs write no image.

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()


def unpack_tile(rgba: bytes) -> NDArray[np.uint8]:
    """Convert the bottom-up bytes `rgba` to an array of shape (height, width, 4) with the top row first."""
    return np.frombuffer(rgba, np.uint8).reshape(TILE_HEIGHT, TILE_WIDTH, 4)[::-1]


def encode_tile_png(rgba: bytes) -> bytes:
    return encode_png(unpack_tile(rgba).repeat(_MAGNIFICATION, axis=0).repeat(_MAGNIFICATION, axis=1))
