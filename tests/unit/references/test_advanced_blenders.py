"""Tests the allowed ranges of the advanced equations with a per-pixel blender that shares no reference code."""

import numpy as np
import pytest

from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.comparison.comparator import compare_chain
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.model import interpret_script
from blendcheck.references.state import ADVANCED_EQUATIONS

MODE_NAMES = [equation.name.lower() for equation in ADVANCED_EQUATIONS]


def compute_soft_light(s, d):
    if s <= 0.5:
        return d - (1 - 2 * s) * d * (1 - d)
    if d <= 0.25:
        return d + (2 * s - 1) * d * ((16 * d - 12) * d + 3)
    return d + (2 * s - 1) * (np.sqrt(d) - d)


SEPARABLE_MODES = {
    "multiply": lambda s, d: s * d,
    "screen": lambda s, d: s + d - s * d,
    "overlay": lambda s, d: 2 * s * d if d <= 0.5 else 1 - 2 * (1 - s) * (1 - d),
    "darken": min,
    "lighten": max,
    "colordodge": lambda s, d: 0 if d <= 0 else 1 if s >= 1 else min(1, d / (1 - s)),
    "colorburn": lambda s, d: 1 if d >= 1 else 0 if s <= 0 else 1 - min(1, (1 - d) / s),
    "hardlight": lambda s, d: 2 * s * d if s <= 0.5 else 1 - 2 * (1 - s) * (1 - d),
    "softlight": compute_soft_light,
    "difference": lambda s, d: abs(d - s),
    "exclusion": lambda s, d: s + d - 2 * s * d,
}


def compute_luminosity(color):
    return 0.30 * color[0] + 0.59 * color[1] + 0.11 * color[2]


def set_luminosity(color, reference):
    color = color + (compute_luminosity(reference) - compute_luminosity(color))
    luminosity, minimum, maximum = compute_luminosity(color), color.min(), color.max()
    if minimum < 0:
        color = luminosity + (color - luminosity) * luminosity / (luminosity - minimum)
    if maximum > 1:
        color = luminosity + (color - luminosity) * (1 - luminosity) / (maximum - luminosity)
    return color


def set_saturation(color, reference):
    if color.max() == color.min():
        return color * 0
    return (color - color.min()) * (reference.max() - reference.min()) / (color.max() - color.min())


HSL_MODES = {
    "hsl_hue": lambda s, d: set_luminosity(set_saturation(s, d), d),
    "hsl_saturation": lambda s, d: set_luminosity(set_saturation(d, s), d),
    "hsl_color": set_luminosity,
    "hsl_luminosity": lambda s, d: set_luminosity(d, s),
}


def blend_pixel(mode, source, destination, *, unpremultiplies):
    source_alpha, destination_alpha = source[3], destination[3]
    s, d = (color[:3] / color[3] if color[3] and unpremultiplies else color[:3] for color in (source, destination))
    blended_rgb = (
        HSL_MODES[mode](s, d) if mode in HSL_MODES else np.array(list(map(SEPARABLE_MODES[mode], s, d)), s.dtype)
    )
    weights = (
        source_alpha * destination_alpha,
        source_alpha * (1 - destination_alpha),
        destination_alpha * (1 - source_alpha),
    )
    return [*(blended_rgb * weights[0] + s * weights[1] + d * weights[2]), sum(weights)]


def count_mismatches(mode, format_name, seed, dtype, *, unpremultiplies=True):
    capabilities = get_default_capabilities("gl")
    (tile,) = interpret_script(
        get_script_case(f"advanced.{format_name}.{mode}").build_script(capabilities, seed), capabilities
    ).tiles.values()
    scale = 1 if format_name == "rgba16f" else 255
    destinations = tile.initial_texels / scale
    if format_name == "rgb8":
        destinations[:, 3] = 1
    pairs = zip(tile.blends[-1].source.astype(dtype), destinations.astype(dtype), strict=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        result = np.nan_to_num([blend_pixel(mode, *pair, unpremultiplies=unpremultiplies) for pair in pairs])
    texel_values = np.float16(result) if scale == 1 else np.rint(np.clip(result.astype(float), 0, 1) * scale)
    return np.count_nonzero(
        compare_chain(texel_values[None], tile.blends, tile.initial_texels, tile.color_format).mismatch_mask
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("format_name", ["rgba8", "rgb8", "rgba16f"])
def test_conformant_blender_has_no_mismatches(format_name, dtype):
    counts = {
        (mode, seed): count_mismatches(mode, format_name, seed, dtype) for mode in MODE_NAMES for seed in range(5)
    }
    assert {key: count for key, count in counts.items() if count} == {}


def test_missing_unpremultiplication_causes_mismatches():
    assert all(count_mismatches(mode, "rgba8", 0, np.float32, unpremultiplies=False) for mode in MODE_NAMES)
