"""Reads the samples of an image file without loss, and rejects a file for which that is not possible."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from blendcheck.common.errors import InputError

MAX_PIXELS = 8192 * 8192
# Only these formats are opened, because Pillow runs external programs to decode some others.
_FILE_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "TGA")
_EIGHT_BIT_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX")
_BLACK_IS_ZERO = 1
_RGB = 2
_ASSOCIATED_ALPHA = 1
# For each EXIF orientation: whether to swap the axes, and then the steps along the rows and the columns.
_ORIENTATIONS = {2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1), 5: (True, 1, 1), 6: (True, 1, -1)}
_ORIENTATIONS |= {7: (True, -1, -1), 8: (True, -1, 1)}


def _expand_to_rgba(samples: NDArray[Any]) -> NDArray[Any]:
    """Expand grayscale or RGB `samples`, with or without alpha, to RGBA. A missing alpha is opaque."""
    samples = np.atleast_3d(samples)
    channel_count = samples.shape[-1]
    rgba = np.full((*samples.shape[:2], 4), np.iinfo(samples.dtype).max, samples.dtype)
    rgba[..., :3] = samples[..., :3] if channel_count >= 3 else samples[..., :1]
    if channel_count in (2, 4):
        rgba[..., 3] = samples[..., -1]
    return rgba


def _apply_orientation(rgba: NDArray[Any], orientation: int) -> NDArray[Any]:
    is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (rgba.swapaxes(0, 1) if is_transposed else rgba)[::row_step, ::column_step]


def _decode_with_libvips(path: Path, loader: str) -> NDArray[Any]:
    """Return the samples at the file's bit depth, with a PNG color key converted to alpha."""
    import pyvips

    try:
        return np.asarray(pyvips.Operation.call(loader, path.read_bytes(), access="sequential", fail_on="error"))
    except pyvips.Error as error:
        raise ValueError(" ".join(error.detail.split()) or error.message) from None


def _decode_premultiplied_tiff(path: Path) -> NDArray[Any]:
    """Return the stored samples, channels last. Pillow and libvips both divide the color by alpha."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        return np.moveaxis(page.asarray(), page.axes.index("S"), -1)


def _decode_tiff_samples(image: TiffImagePlugin.TiffImageFile, path: Path) -> NDArray[Any] | None:
    """Return the TIFF's samples, or None if Pillow decodes them without loss.

    Pillow truncates 16-bit color to 8 bits, and divides premultiplied color by alpha.
    """
    tags = image.tag_v2
    bit_depths = set(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    extra_samples = tags.get(TiffImagePlugin.EXTRASAMPLES, ())
    if set(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))) != {1} or max(bit_depths) > 16:
        raise InputError(
            f"{path} contains floats, or signed or 32-bit integers; blend those as arrays, with blendcheck.blend"
        )
    if max(bit_depths) <= 8 and _ASSOCIATED_ALPHA not in extra_samples:
        return None
    if bit_depths not in ({8}, {16}) or tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) not in (
        _BLACK_IS_ZERO,
        _RGB,
    ):
        raise InputError(f"{path} contains neither grayscale nor RGB samples of 8 or 16 bits; save it as PNG")
    if _ASSOCIATED_ALPHA in extra_samples:
        samples = _decode_premultiplied_tiff(path)
    else:
        samples = _decode_with_libvips(path, "tiffload_buffer")
    # Drop an extra sample whose ExtraSamples value is 0 (unspecified): it is not alpha.
    color_channel_count = 3 if tags[TiffImagePlugin.PHOTOMETRIC_INTERPRETATION] == _RGB else 1
    channel_count = color_channel_count if extra_samples[:1] == (0,) else color_channel_count + 1
    return np.atleast_3d(samples)[..., :channel_count]


def _decode_lossless_samples(image: Image.Image, path: Path) -> NDArray[Any] | None:
    """Return the samples of `image` at the file's bit depth, or None if Pillow decodes them without loss."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return _decode_tiff_samples(image, path)
    if image.format == "PNG":
        return _decode_with_libvips(path, "pngload_buffer")
    if image.format == "PPM" and image.mode == "I" and image.tile[0].args == "I;16B":  # type: ignore[attr-defined]
        return np.asarray(image).astype(np.uint16)
    if image.format == "PPM" and image.mode != "1":
        arguments = image.tile[0].args  # type: ignore[attr-defined]
        if isinstance(arguments, tuple) and image.tile[0].codec_name != "raw" and arguments[-1] != 255:  # type: ignore[attr-defined]
            raise InputError(f"{path} has maxval {arguments[-1]}, which would be rescaled; save it as PNG")
    return None


def _decode_image(path: Path) -> NDArray[Any]:
    with Image.open(path, formats=_FILE_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        samples = _decode_lossless_samples(image, path)
        if samples is not None:
            has_exif = image.format == "TIFF" or "exif" in image.info
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
            return _apply_orientation(_expand_to_rgba(samples), orientation)
        if image.mode not in _EIGHT_BIT_MODES:
            raise InputError(f"{path} contains {image.mode} values, not RGB or grayscale samples; save it as PNG")
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image.convert("RGBA"))


def read_image(path: Path) -> NDArray[Any]:
    """Return the RGBA samples of `path` as a uint8 or uint16 array of shape (height, width, 4)."""
    try:
        return _decode_image(path)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} is larger than the limit of {MAX_PIXELS:,} pixels (8192 by 8192)") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or f"{error}; it must be a complete {', '.join(_FILE_FORMATS)} file"
        raise InputError(f"cannot read {path}: {reason}") from None


def read_images(*paths: Path) -> list[NDArray[Any]]:
    with warnings.catch_warnings(), ThreadPoolExecutor() as executor:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is below Pillow's limit.
        return list(executor.map(read_image, paths))
