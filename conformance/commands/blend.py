"""`blendcheck blend`: blends two image files with the reference implementation, and optionally with a driver."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blendcheck.common.errors import InputError, NoDriverError, UnsupportedError
from blendcheck.common.formatting import escape_control_characters
from blendcheck.conformance.blend_arguments import parse_array_blend
from blendcheck.conformance.commands.image_files import read_images
from blendcheck.conformance.comparison.prefilter import DrawnPixels, compute_errors
from blendcheck.conformance.comparison.visualization import convert_to_rgba8, render_difference
from blendcheck.conformance.defaults import DEFAULT_TIMEOUT
from blendcheck.conformance.execution.batch_runner import ScriptTask
from blendcheck.conformance.execution.pool import Pool, WorkerPool, create_worker_setup
from blendcheck.conformance.execution.worker import WorkerFailure
from blendcheck.references.arrays import ArrayBlend, convert_to_linear
from blendcheck.references.capabilities import require_feature
from blendcheck.references.formats import FORMATS, Format
from blendcheck.references.gl import GL
from blendcheck.references.model import interpret_script
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    Draw,
    Framebuffer,
    Geometry,
    Script,
    ShaderVariant,
    StateCall,
    Step,
)
from blendcheck.references.tolerances import SPEC_TOLERANCES
from blendcheck.reports.store.output_directory import OutputDirectory
from blendcheck.reports.views.previews import encode_png
from blendcheck.reports.views.terminal import StyledLine
from blendcheck.runners.backend import Readback
from blendcheck.runners.connection_options import ConnectionOptions

_OUTPUT_FILE_NAMES = ("expected.png", "expected.npy", "actual.png", "actual.npy", "difference.png")
_PIXELS_PER_DRAW = 512 * 512
_TIMEOUT = 6 * DEFAULT_TIMEOUT


def _build_script(array_blend: ArrayBlend, pixel_range: slice, *, has_float_textures: bool) -> Script:
    """Build a script that blends `pixel_range`. An image must exceed one tile, so a small range is repeated."""
    source = convert_to_linear(array_blend.source[pixel_range])
    if not has_float_textures:
        source = FORMATS["rgba8"].quantize_color(source) / 255
    pixel_count = max(len(source), 2 * PIXELS_PER_TILE)
    source, texel_values = (
        np.resize(colors, (pixel_count, 4)) for colors in (source, array_blend.get_destination_texels(pixel_range))
    )
    draw = Draw(0, (source[None],), None, Geometry.RECTANGLE, ShaderVariant.TEXTURE)
    steps: tuple[Step, ...] = (
        StateCall("Enable", (GL.BLEND,)),
        *build_state_calls(array_blend.state),
        StateCall("BlendColor", array_blend.constant),
        draw,
    )
    return Script((Framebuffer((Attachment(array_blend.color_format, texel_values),)),), steps)


def _run_script(script: Script, pool: Pool) -> Readback:
    reply = pool.send_request(ScriptTask([script]))
    readback = Readback(error_message=reply.reason) if isinstance(reply, WorkerFailure) else reply[0]
    if readback.is_unsupported:
        raise UnsupportedError(readback.error_message)
    if readback.error_message:
        raise NoDriverError(f"the driver could not blend the images: {readback.error_message}")
    return readback


def _blend_on_driver(array_blend: ArrayBlend, pool: Pool) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return the driver's texel values, and an RGBA8 difference image that marks the mismatched pixels."""
    capabilities = pool.capabilities
    require_feature(not capabilities.is_blending_unsupported(array_blend.color_format), "EXT_float_blend")
    if reason := capabilities.get_unsupported_reason(array_blend.state):
        raise UnsupportedError(reason)
    actual = np.empty(array_blend.source.shape, array_blend.color_format.dtype)
    difference_image = np.full(array_blend.source.shape, (0, 0, 0, 255), np.uint8)
    for start in range(0, len(actual), _PIXELS_PER_DRAW):
        pixel_range = slice(start, start + _PIXELS_PER_DRAW)
        pixel_count = len(actual[pixel_range])
        script = _build_script(array_blend, pixel_range, has_float_textures=capabilities.supports_version_3_features)
        readback = _run_script(script, pool)
        actual[pixel_range] = readback.pixels[0, 0].reshape(-1, 4)[:pixel_count]
        (tile,) = interpret_script(script, capabilities).tiles.values()
        drawn_pixels = DrawnPixels(
            tile.color_format, tile.initial_texels, tile.blends[-1:], readback.pixels[0, 0].reshape(-1, 4)
        )
        errors = compute_errors(drawn_pixels.select_pixels(slice(pixel_count)), SPEC_TOLERANCES)
        if errors.any():
            difference_image[pixel_range] = render_difference(errors > 0, errors)
    return actual, difference_image


def _encode_image_files(stem: str, texel_values: NDArray[Any], color_format: Format) -> dict[str, bytes]:
    if color_format.bits == (8, 8, 8, 8) and not color_format.is_signed:
        return {f"{stem}.png": encode_png(texel_values)}
    # An 8-bit PNG cannot represent this format exactly, so also write the texel values as .npy.
    file = io.BytesIO()
    np.save(file, texel_values)
    rgba8_rows = [convert_to_rgba8(color_format, row.astype(np.float64)) for row in texel_values]
    return {f"{stem}.png": encode_png(np.array(rgba8_rows)), f"{stem}.npy": file.getvalue()}


def _read_array_blend(
    source: Path, destination: Path, func: str, equation: str, constant: str, format_name: str | None
) -> ArrayBlend:
    images = read_images(source, destination)
    if images[0].shape != images[1].shape:
        sizes = [f"{image.shape[1]} by {image.shape[0]}" for image in images]
        raise InputError(f"the images differ in size: {source} is {sizes[0]}, and {destination} is {sizes[1]}")
    format_name = format_name or ("rgba16" if any(image.itemsize > 1 for image in images) else "rgba8")
    return parse_array_blend(images[0], images[1], func, equation, constant, format_name)


def blend_files(
    source: Path,
    destination: Path,
    func: str,
    equation: str,
    constant: str,
    format_name: str | None,
    connection: ConnectionOptions | None,
    output_directory: Path,
) -> tuple[list[StyledLine], bool]:
    """Write the images to `output_directory`. Return the terminal lines, and whether any driver pixel mismatches."""
    if {source.resolve(), destination.resolve()} & {(output_directory / name).resolve() for name in _OUTPUT_FILE_NAMES}:
        raise InputError(f"an input image would be replaced by a result in {output_directory}; choose another --out")
    array_blend = _read_array_blend(source, destination, func, equation, constant, format_name)
    lines: list[StyledLine] = [(f"{array_blend.color_format.name}: {array_blend.state}", "")]
    mismatch_count = 0
    with ThreadPoolExecutor() as executor, OutputDirectory(output_directory, names=_OUTPUT_FILE_NAMES) as directory:
        futures = []
        if connection:
            with WorkerPool(create_worker_setup(connection), 1, _TIMEOUT) as pool:
                array_blend = replace(
                    array_blend, color_format=pool.capabilities.resolve_format(array_blend.color_format.name)
                )
                actual, difference_image = _blend_on_driver(array_blend, pool)
            futures.append(
                executor.submit(
                    _encode_image_files, "actual", actual.reshape(array_blend.shape), array_blend.color_format
                )
            )
            futures.append(
                executor.submit(lambda: {"difference.png": encode_png(difference_image.reshape(array_blend.shape))})
            )
            mismatch_count = int(np.count_nonzero(difference_image[:, 0]))
            verdict = (
                f"{pool.capabilities.renderer}: "
                f"{mismatch_count:,} of {len(actual):,} pixels are outside the allowed range"
            )
            lines.append((verdict, "bold red" if mismatch_count else "bold green"))
        files = _encode_image_files("expected", array_blend.compute_result(), array_blend.color_format)
        for future in futures:
            files |= future.result()
        directory.remove_files(*_OUTPUT_FILE_NAMES)
        for name, data in files.items():
            directory.write_file(name, data)
    lines.append((f"Wrote {', '.join(str(output_directory / name) for name in files)}", ""))
    return [(escape_control_characters(text), style) for text, style in lines], bool(mismatch_count)
