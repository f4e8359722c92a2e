"""Tests `blendcheck blend` and its image file decoding."""

import os
import struct
import zlib

import numpy as np
import pytest
import pyvips
import tifffile
from conftest import get_fault_environment, run_blendcheck
from PIL import Image


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def create_palette_image():
    image = Image.new("P", (5, 3), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    image.info["transparency"] = bytes([0, 51])
    return image


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("rgba.png", Image.new("RGBA", (5, 3), (200, 100, 50, 51)), (120, 100, 90, 214)),
        ("rgb.png", Image.new("RGB", (5, 3), (200, 100, 50)), (200, 100, 50, 255)),
        ("gray.png", Image.new("LA", (5, 3), (200, 51)), (120, 120, 120, 214)),
        ("palette.png", create_palette_image(), (120, 100, 90, 214)),
        ("gray16.png", Image.new("I;16", (5, 3), 0x8001), (128, 128, 128, 255)),
        ("PHOTO.JPG", Image.new("L", (5, 3), 64), (64, 64, 64, 255)),
    ],
)
def test_common_image_modes_blend_to_the_expected_color(tmp_path, name, image, expected):
    image.save(name)
    Image.new("RGB", (5, 3), (100, 100, 100)).save("destination.png")
    run_blendcheck(
        "blend",
        name,
        "destination.png",
        "--func",
        "GL_SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA",
        "--out",
        "out",
        expected_status=0,
    )
    assert read_pixels("out/expected.png").reshape(-1, 4).tolist() == [list(expected)] * 15
    if name == "gray16.png":
        assert np.load("out/expected.npy")[0, 0].tolist() == [0x8001] * 3 + [0xFFFF]


@pytest.mark.parametrize("options", [[], ["--format", "srgb8_alpha8"], ["--format", "rgba16f", "--api", "gles3"]])
def test_on_driver_matches_the_reference_and_detects_an_injected_fault(options):
    rng = np.random.default_rng(1)
    for name in ("a.png", "b.png"):
        Image.fromarray(rng.integers(0, 256, (411, 701, 4), np.uint8)).save(name)
    arguments = (
        "blend",
        "a.png",
        "b.png",
        "--on-driver",
        "--func",
        "constant_color,dst_alpha",
        "--constant",
        ".2,.4,.6,.8",
        *options,
    )
    assert ": 0 of 288,111 pixels" in run_blendcheck(*arguments, "--out", "out", expected_status=0).stdout
    assert np.abs(read_pixels("out/actual.png").astype(int) - read_pixels("out/expected.png")).max() <= 2
    run_blendcheck(
        *arguments, "--out", "out", env=get_fault_environment("constant_green_and_alpha_swapped"), expected_status=1
    )
    assert read_pixels("out/difference.png")[..., 0].mean() > 100


def test_invalid_images_are_rejected(tmp_path):
    Image.new("1", (4, 4)).save("small.png")
    Image.new("1", (5, 4)).save("wider.png")
    Image.new("1", (9000, 9000)).save("huge.png")
    (tmp_path / "text.png").write_text("no")
    for name, message in (
        ("wider.png", "differ in size"),
        ("huge.png", "limit"),
        ("text.png", "cannot read"),
        ("x", "No such"),
    ):
        assert message in run_blendcheck("blend", name, "small.png", expected_status=2).stderr


def write_png(name, row, color_type, *chunks):
    """Write a PNG with one `row` of 16-bit samples. `chunks` are extra (type, data) pairs."""

    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", len(row), 1, 16, color_type, 0, 0, 0))
    data = encode_chunk(b"IDAT", zlib.compress(b"\0" + np.array(row, ">u2").tobytes()))
    with open(name, "wb") as file:
        file.write(
            b"\x89PNG\r\n\x1a\n"
            + header
            + b"".join(encode_chunk(*extra_chunk) for extra_chunk in chunks)
            + data
            + encode_chunk(b"IEND", b"")
        )


def decode_first_row(name):
    run_blendcheck("blend", name, name, "--func", "one,zero", "--out", "out", expected_status=0)
    has_npy = os.path.exists("out/expected.npy")
    image = np.load("out/expected.npy") if has_npy else read_pixels("out/expected.png")
    return image[0].tolist()


def test_samples_are_decoded_without_loss(tmp_path):
    write_png("rgba.png", [(4863, 255, 32769, 1)], 6)
    assert decode_first_row("rgba.png") == [[4863, 255, 32769, 1]]
    write_png("keyed.png", [(258, 3, 4), (259, 3, 4)], 2, (b"tRNS", struct.pack(">3H", 258, 3, 4)))
    assert decode_first_row("keyed.png") == [[258, 3, 4, 0], [259, 3, 4, 65535]]
    premultiplied = np.full((2, 2, 4), (100, 50, 25, 128), np.uint8)
    tifffile.imwrite("premultiplied.tif", premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    assert decode_first_row("premultiplied.tif")[0] == [100, 50, 25, 128]
    samples = np.full((2, 2, 3), (4863, 255, 32769), np.uint16)
    pyvips.Image.new_from_array(samples, interpretation="rgb16").tiffsave("lzw.tif", compression="lzw")
    assert decode_first_row("lzw.tif")[0] == [4863, 255, 32769, 65535]


def test_corrupt_or_32_bit_images_are_rejected(tmp_path):
    Image.new("I", (2, 2), 100_000).save("wide.tif")
    (tmp_path / "damaged.ppm").write_bytes(b"P6 2 x2 255\n")
    write_png("oversized_text.png", [(1, 2, 3)], 2, (b"zTXt", b"key\0\0" + zlib.compress(bytes(3 << 20))))
    write_png("truncated.png", np.random.default_rng(0).integers(0, 65536, (99, 3)), 2)
    os.truncate("truncated.png", 300)
    assert "32-bit" in run_blendcheck("blend", "wide.tif", "wide.tif", expected_status=2).stderr
    for name in ("damaged.ppm", "oversized_text.png", "truncated.png"):
        assert "cannot read" in run_blendcheck("blend", name, name, expected_status=2).stderr
