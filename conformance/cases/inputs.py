"""The input colors of a case. They depend only on the format, the variant and the seed.

Stored runs contain the driver's pixels but not the inputs, so the inputs of a released variant must never change.
"""

import random
from functools import cache
from typing import cast

import numpy as np

from blendcheck.references.blending import Color
from blendcheck.references.formats import FORMATS, ComponentType, FloatArray, Format
from blendcheck.references.precision import get_alpha_step_count
from blendcheck.references.script import PIXELS_PER_TILE, TileInputs

# Each component is far from the other components, from their complements, and from 0, 1/2 and 1.
_DEFAULT_CONSTANT = (0.15, 0.6, 0.8, 0.3)
_CONSTANT_BY_VARIANT = {
    "const_black": (0, 0, 0, 0),
    "const_white": (1, 1, 1, 1),
    "const_opaque": (0.7, 0.2, 0.4, 1),
    "const_clear": (0.9, 0.3, 0.6, 0),
    "const_grey": (0.7, 0.7, 0.7, 0.7),
    "const_out_of_range": (1.6, -0.4, 2.3, 1.3),
    "const_negative": (-0.3, 0.6, -1.7, -0.6),
}
CONSTANT_VARIANTS = tuple(_CONSTANT_BY_VARIANT)
# (source, destination) bounds under which addition, subtraction and reverse subtraction do not saturate.
_INPUT_RANGES = (((0.1, 0.5), (0.1, 0.5)), ((0.55, 0.95), (0.05, 0.45)), ((0.05, 0.45), (0.55, 0.95)), ((0, 1), (0, 1)))
_BOUNDARY_PIXEL_COUNT = 14
_OFF_GRID_VARIANTS = ("off_grid", "negative_off_grid")


def list_pixel_variants(color_format: Format) -> tuple[str, ...]:
    """List the variants that change the pixels of `color_format`. `CONSTANT_VARIANTS` apply to every format."""
    applicability = {
        "off_grid": color_format.bit_depth < 32,
        "out_of_range": True,
        "negative": color_format.component_type is not ComponentType.UNORM,
        "negative_off_grid": color_format.component_type is ComponentType.SNORM,
        "denormal": color_format.component_type is ComponentType.FLOAT,
        "knee": color_format.srgb,
    }
    return tuple(name for name, applies in applicability.items() if applies)


def list_variants(color_format: Format) -> tuple[str, ...]:
    return (*list_pixel_variants(color_format), *CONSTANT_VARIANTS)


def round_to_float32(values: FloatArray) -> FloatArray:
    return values.astype(np.float32).astype(np.float64)


def round_to_format_grid(color_format: Format, colors: FloatArray) -> FloatArray:
    """Round `colors` to the nearest values that reach the blender unchanged at any permitted input precision."""
    if color_format.is_normalized:
        steps = np.append(np.broadcast_to(color_format.max_value, 4)[:3], get_alpha_step_count(color_format))
        return np.asarray(np.rint(colors * steps) / steps)
    step = color_format.get_step_size(colors)
    return np.asarray(np.rint(colors / step) * step)


def compute_history_constant(index: int) -> Color:
    """Return the blend color at `index` of a history. Consecutive colors are far apart, and none is gray."""
    steps = np.array([0.6180339887, 0.4142135624, 0.7320508076, 0.2360679775])
    return cast(Color, tuple(round_to_float32(0.05 + 0.9 * ((index + 1) * steps % 1)).tolist()))


class _ColorGenerator:
    def __init__(self, *key: object) -> None:
        # Python guarantees the same `random()` sequence in every version; numpy does not.
        self._random = random.Random(repr(key)).random

    def generate_uniform(self, low: float, high: float, pixel_count: int = PIXELS_PER_TILE) -> FloatArray:
        fractions = np.fromiter(iter(self._random, None), np.float64, 4 * pixel_count)
        return low + (high - low) * fractions.reshape(pixel_count, 4)

    def generate_signs(self) -> FloatArray:
        signs: FloatArray = np.sign(self.generate_uniform(-1, 1))
        signs[-4:] = -1
        return signs


def _generate_base_colors(color_format: Format, rng: _ColorGenerator) -> tuple[FloatArray, FloatArray]:
    source = rng.generate_uniform(0.1, 0.9)
    destination = rng.generate_uniform(0.1, 0.9)
    for first_row, (source_bounds, destination_bounds) in enumerate(_INPUT_RANGES, _BOUNDARY_PIXEL_COUNT):
        rows = slice(first_row, None, len(_INPUT_RANGES))
        source[rows] = rng.generate_uniform(*source_bounds)[rows]
        destination[rows] = rng.generate_uniform(*destination_bounds)[rows]
    source[0:2] = [[0], [1]]
    destination[2:4] = [[0], [1]]
    source[4:6, 3] = 0, 1
    destination[6:8, 3] = 0, 1
    # Each channel gets all four (source, destination) pairs of 0 and 1, which are exact even in a 1-bit channel.
    source[8:12] = [(0, 1, 1, 0), (1, 0, 1, 1), (1, 1, 0, 0), (0, 0, 0, 1)]
    destination[8:12] = [(1, 0, 1, 0), (1, 1, 0, 0), (0, 1, 1, 1), (0, 0, 0, 1)]
    step = np.broadcast_to(1 / color_format.max_value if color_format.is_normalized else 2.0**-6, 4)
    source[12:14] = step, 1 - step
    destination[12:14] = 1 - step, step
    return source, destination


def _generate_related_colors(color_format: Format, rng: _ColorGenerator) -> tuple[FloatArray, FloatArray]:
    """Return premultiplied colors with the relations that formulas branch on.

    Unpremultiplied, each source component is 0, 1/2, 1 or arbitrary, and meets each of those in the destination. In
    the last rows, the source equals the destination, then its RGB or its alpha does, and then alpha is 1/2.
    """
    source_ratios, destination_ratios = (rng.generate_uniform(0.1, 0.9) for _ in range(2))
    pair_indices = np.arange(4 * PIXELS_PER_TILE).reshape(-1, 4) * 3 // 4
    colors = []
    for ratios, kinds in ((source_ratios, pair_indices % 4), (destination_ratios, pair_indices // 4 % 4)):
        ratios = np.choose(kinds, [np.zeros(4), np.ones(4), np.full(4, 0.5), ratios])
        ratios[:, 3] = 1
        alpha = rng.generate_uniform(0.25, 1)
        alpha[::7] = 1
        alpha[-2:] = 0.5
        colors.append(ratios * round_to_format_grid(color_format, alpha)[:, 3:])
    source, destination = colors
    source[-8:-5] = destination[-8:-5]
    source[-5, :3] = np.minimum(destination[-5, :3], source[-5, 3])
    source[-4:-2] *= destination[-4:-2, 3:] / source[-4:-2, 3:]
    return source, destination


def _generate_integer_inputs(color_format: Format, rng: _ColorGenerator) -> TileInputs:
    # Colors are passed as float32, which represents integers exactly up to 2**24.
    max_value = min(float(color_format.max_value), 2.0**24 - 1)
    source, destination = (
        np.rint(rng.generate_uniform(-max_value * color_format.is_signed, max_value)) for _ in range(2)
    )
    source[:3] = [[0], [1], [max_value]]
    return TileInputs(source, source, destination, _DEFAULT_CONSTANT)


@cache
def generate_tile_inputs(color_format: Format, variant: str, seed: int) -> TileInputs:
    """Generate one tile's inputs. The variant "" has boundary and mid-range values in [0, 1], on the format's grid."""
    changes_pixels = variant and variant not in _CONSTANT_BY_VARIANT
    rng = _ColorGenerator(color_format.name, variant if changes_pixels else "", seed)
    if color_format.is_integer:
        return _generate_integer_inputs(color_format, rng)
    source, destination = _generate_base_colors(color_format, rng)
    second_source = rng.generate_uniform(0, 1)
    second_source[14:16] = [[0], [1]]
    constant = np.array([_DEFAULT_CONSTANT]) + rng.generate_uniform(-0.03, 0.03, 1)
    if variant in _CONSTANT_BY_VARIANT:
        constant = np.array([_CONSTANT_BY_VARIANT[variant]], np.float64)
    elif variant == "out_of_range":
        source = rng.generate_uniform(-1.5, 2.5)
        second_source = rng.generate_uniform(-1.5, 2.5)
        source[-2:] *= 40
        destination = destination if color_format.is_normalized else rng.generate_uniform(-1.5, 2.5)
    elif variant == "negative":
        source *= rng.generate_signs()
        destination *= rng.generate_signs()
        second_source *= rng.generate_signs()
    elif variant == "negative_off_grid":
        # Omit boundary values, so that a driver's small errors at the boundaries do not mask a large error here.
        source, destination, second_source = (rng.generate_uniform(0.55, 0.95) * rng.generate_signs() for _ in range(3))
        constant = np.array([_DEFAULT_CONSTANT]) * (-1, 1, -1, -1)
    elif variant == "denormal":
        source[::2] *= 2 * color_format.smallest_normal
        destination[::3] *= 2 * color_format.smallest_normal
    elif variant == "knee":
        source[:, :3] *= 0.008
        destination[:, :3] *= 0.008
    elif variant == "premultiplied":
        source[:, :3] *= round_to_format_grid(color_format, source)[:, 3:]
        destination[:, :3] *= color_format.decode_texels(color_format.quantize_color(destination))[:, 3:]
    elif variant == "related":
        source, destination = _generate_related_colors(color_format, rng)
    elif variant == "texels":
        source = round_to_format_grid(FORMATS["rgba8"], round_to_format_grid(color_format, source))
    if variant not in (*_OFF_GRID_VARIANTS, "knee", "texels"):
        source = round_to_format_grid(color_format, source)
    if variant not in _OFF_GRID_VARIANTS:
        second_source = round_to_format_grid(color_format, second_source)
        constant = round_to_format_grid(color_format, constant)
    blend_color: Color = tuple(round_to_float32(constant)[0].tolist())
    return TileInputs(
        round_to_float32(source), round_to_float32(second_source), color_format.quantize_color(destination), blend_color
    )
