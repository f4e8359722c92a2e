"""Tests the allowed ranges with conformant and nonconformant simulated blenders that share no reference code."""

import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest

from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.cases.inputs import generate_tile_inputs, list_variants
from blendcheck.conformance.cases.states import get_core_states, get_dual_source_states, get_extra_states
from blendcheck.conformance.comparison.comparator import compare_chain, compare_sweep
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Sweep, TileInputs
from blendcheck.references.state import BlendState
from blendcheck.references.tolerances import SPEC_TOLERANCES

TERM_SIGNS = {"FUNC_ADD": (1, 1), "FUNC_SUBTRACT": (1, -1), "FUNC_REVERSE_SUBTRACT": (-1, 1)}
MAX_STATE_COUNT = 150


def copy_values(values):
    return np.array(values)


def round_to_float32(values):
    return np.float32(values).astype(float)


def round_to_float16(values):
    return np.float16(values).astype(float)


def truncate_to_float16(values):
    nearest = np.float16(values)
    return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, np.float16(0)), nearest).astype(float)


def create_fixed_point_rounder(step_count, rounding=np.rint):
    return lambda values: rounding(values * step_count) / step_count


def pack_unsigned_floats(values, rounding):
    """Round `values` to R11F_G11F_B10F, which has 6, 6 and 5 mantissa bits and no sign bit."""
    values = np.clip(values, 0, 65024)
    steps = 2.0 ** (np.maximum(np.frexp(values)[1] - 1, -14) - np.array([6, 6, 5, 6]))
    return rounding(values / steps) * steps * (1, 1, 1, 0)


def create_dither(amplitude):
    """Return a rounding function that applies a 4x4 ordered dither of `amplitude` codes to a tile."""
    bayer = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
    offsets = ((np.tile(bayer, 2).reshape(-1, 1) + 0.5) / 16 - 0.5) * amplitude
    return lambda codes: np.floor(codes + 0.5 + offsets)


def decode_srgb(encoded):
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def encode_srgb(linear):
    return np.where(linear < 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


@dataclass
class SimulatedBlender:
    round_input: object = round_to_float32
    round_operation: object = round_to_float32
    round_result: object = np.rint  # Rounds the result to a code.
    uses_lerp: bool = False  # Compute D + (S - D) * f if the factors are f and 1 - f.
    uses_lerp_for_one_zero: bool = False
    max_factor: float = np.inf
    convert_shader_output: object = copy_values  # Applied to the shader outputs before `round_input`.
    clamps_factors: bool = False
    clamps_second_source: bool = True
    min_snorm: float = -1.0

    def compute_factor(self, name, s, d, c, s1):
        if name in ("ZERO", "ONE"):
            return np.full(s.shape, min(float(name == "ONE"), self.max_factor))
        if name == "SRC_ALPHA_SATURATE":
            return np.where(np.arange(4) == 3, 1, np.minimum(s[:, 3:], self.round_operation(1 - d[:, 3:])))
        operand, component = name.removeprefix("ONE_MINUS_").split("_")
        value = {"SRC": s, "DST": d, "CONSTANT": c, "SRC1": s1}[operand]
        value = value[:, [3, 3, 3, 3]] if component == "ALPHA" else value
        return self.round_operation(1 - value) if name.startswith("ONE_MINUS") else value

    def blend_triple(self, equation, source, destination, s, d, get_factor):
        round_value = self.round_operation
        if equation in ("MIN", "MAX"):
            return np.minimum(s, d) if equation == "MIN" else np.maximum(s, d)
        weights = [get_factor(source), get_factor(destination)]
        if self.clamps_factors:
            weights = np.clip(weights, -1, 1)
        uses_lerp = self.uses_lerp and destination == f"ONE_MINUS_{source}"
        uses_lerp |= self.uses_lerp_for_one_zero and (source, destination) == ("ONE", "ZERO")
        if uses_lerp and equation == "FUNC_ADD":
            return round_value(d + round_value(round_value(s - d) * weights[0]))
        signs = TERM_SIGNS[equation]
        return round_value(signs[0] * round_value(s * weights[0]) + signs[1] * round_value(d * weights[1]))

    def blend_tile(self, format_name, inputs, states):
        """Return the texel values of blending `inputs` with each of `states`, with shape (states, pixels, 4)."""
        color_format = FORMATS[format_name]
        is_float = format_name.endswith("f")
        is_signed = format_name.endswith("snorm")
        min_value = self.min_snorm if is_signed else 0
        max_codes = 1 if is_float else np.array([2 ** ((bits or 8) - is_signed) - 1 for bits in color_format.bits])
        s, s1 = self.convert_shader_output(inputs.source), self.convert_shader_output(inputs.second_source)
        c = np.tile(inputs.constant, (len(inputs.source), 1))
        if not is_float:
            s, c = np.clip(s, min_value, 1), np.clip(c, min_value, 1)
            s1 = np.clip(s1, min_value, 1) if self.clamps_second_source else s1
        d = inputs.destination / max_codes
        if color_format.srgb:
            d[:, :3] = decode_srgb(d[:, :3])
        if not color_format.bits[3]:
            d[:, 3] = 1
        operands = [self.round_input(color) for color in (s, d, c, s1)]
        get_factor = cache(lambda factor_name: self.compute_factor(factor_name, *operands))
        get_triple_result = cache(lambda *triple: self.blend_triple(*triple, *operands[:2], get_factor))
        state_names = [[member.name for member in BlendState.from_row(state)] for state in states]
        rgb = np.array([get_triple_result(*names[:3]) for names in state_names])
        alpha = np.array([get_triple_result(*names[3:]) for names in state_names])
        result = np.concatenate([rgb[..., :3], alpha[..., 3:]], axis=-1)
        if format_name == "r11f_g11f_b10f":
            return pack_unsigned_floats(result, self.round_result).astype(np.float32)
        if is_float:
            return result.astype(f"float{color_format.bits[0]}").astype(np.float32)
        result = np.clip(result, min_value, 1)
        if color_format.srgb:
            result[..., :3] = encode_srgb(result[..., :3])
        codes = np.clip(self.round_result(round_to_float32(result * max_codes)), min_value * max_codes, max_codes)
        return np.where(color_format.bits, codes, 0).astype(color_format.dtype)


def count_sweep_mismatches(blender, format_name, seed, *, dual_source=False):
    color_format = FORMATS[format_name]
    states = np.concatenate([get_core_states(color_format), get_extra_states(color_format)])[:MAX_STATE_COUNT]
    if dual_source:
        states = get_dual_source_states(color_format, quick=False)[:MAX_STATE_COUNT]
    mismatch_count = 0
    for variant in ("", *list_variants(color_format)[:3], "const_grey"):
        inputs = generate_tile_inputs(color_format, variant, seed)
        with np.errstate(over="ignore", invalid="ignore"):
            texel_values = blender.blend_tile(format_name, inputs, states)
        comparison = compare_sweep(
            Sweep(color_format, states, inputs, dual_source),
            texel_values,
            get_default_capabilities("gl"),
            SPEC_TOLERANCES,
        )
        mismatch_count += np.count_nonzero(comparison.mismatch_bits)
    return mismatch_count


def count_dither_mismatches(blender, case_name, seed):
    capabilities = get_default_capabilities("gl")
    mismatch_count = 0
    for trace in interpret_script(
        get_script_case(case_name).build_script(capabilities, seed), capabilities
    ).tiles.values():
        (blend,) = trace.blends
        inputs = TileInputs(blend.source, blend.second_source, trace.initial_texels, blend.constant)
        texel_values = blender.blend_tile(trace.color_format.name, inputs, blend.states[:1])
        mismatch_count += np.count_nonzero(
            compare_chain(texel_values, [blend], trace.initial_texels, trace.color_format).mismatch_mask
        )
    return mismatch_count


CONFORMANT_BLENDERS = {
    "single precision": (SimulatedBlender(), "rgba8 rgb565 rgb10_a2 rgba16 srgb8_alpha8 rgba16f rgba32f"),
    "half-float arithmetic": (SimulatedBlender(round_to_float16, round_to_float16), "rgba8 rgba4 rgb10_a2 rgba16f"),
    "truncated half-float inputs": (SimulatedBlender(truncate_to_float16), "rgba8 rgb565 rgb10_a2 rgba16f"),
    "truncated result": (SimulatedBlender(round_result=lambda codes: np.floor(codes + 1e-6)), "rgba8 rgba4"),
    "8-bit fixed point": (
        SimulatedBlender(create_fixed_point_rounder(255), create_fixed_point_rounder(255)),
        "rgba8 rgb565",
    ),
    "12-bit linear fixed point": (SimulatedBlender(copy_values, create_fixed_point_rounder(4095)), "srgb8_alpha8"),
    "one multiplier": (SimulatedBlender(uses_lerp=True), "rgba8 rgba32f"),
    "one half-float multiplier": (SimulatedBlender(round_to_float16, round_to_float16, uses_lerp=True), "rgba16f"),
    "snorm in single precision": (SimulatedBlender(), "rgba8_snorm rg16_snorm"),
    "snorm with clamped factors": (SimulatedBlender(clamps_factors=True), "rgba8_snorm rgba16_snorm"),
    "snorm in half floats": (SimulatedBlender(round_to_float16, round_to_float16), "rgba8_snorm r8_snorm"),
    "unsigned floats, to nearest": (SimulatedBlender(), "r11f_g11f_b10f"),
    "unsigned floats, toward zero": (SimulatedBlender(round_result=np.floor), "r11f_g11f_b10f"),
    "unsigned floats in half floats": (SimulatedBlender(round_to_float16, round_to_float16), "r11f_g11f_b10f"),
}
NONCONFORMANT_BLENDERS = {
    "half floats on 16-bit codes": (SimulatedBlender(round_to_float16, round_to_float16), "rgba16"),
    "half floats on 32-bit floats": (SimulatedBlender(round_to_float16, round_to_float16), "rgba32f"),
    "8-bit fixed point on a 10-bit format": (
        SimulatedBlender(create_fixed_point_rounder(255), create_fixed_point_rounder(255)),
        "rgb10_a2",
    ),
    "7-bit fixed point on an 8-bit format": (
        SimulatedBlender(create_fixed_point_rounder(127), create_fixed_point_rounder(127)),
        "rgba8",
    ),
    "8-bit linear fixed point on sRGB": (
        SimulatedBlender(create_fixed_point_rounder(255), create_fixed_point_rounder(255)),
        "srgb8_alpha8",
    ),
    "ONE is 255/256": (SimulatedBlender(round_result=np.floor, max_factor=255 / 256), "rgba8"),
    "ONE and ZERO as a lerp": (SimulatedBlender(uses_lerp_for_one_zero=True), "rgba32f"),
    "snorm clamped to [0, 1]": (SimulatedBlender(min_snorm=0), "rgba8_snorm"),
    "unsigned floats in 4-bit fixed point": (
        SimulatedBlender(create_fixed_point_rounder(15), create_fixed_point_rounder(15)),
        "r11f_g11f_b10f",
    ),
}


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("blender_name", CONFORMANT_BLENDERS)
def test_conformant_blender_has_no_mismatches(blender_name, seed):
    blender, format_names = CONFORMANT_BLENDERS[blender_name]
    assert {
        format_name: mismatch_count
        for format_name in format_names.split()
        if (mismatch_count := count_sweep_mismatches(blender, format_name, seed))
    } == {}


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("blender_name", NONCONFORMANT_BLENDERS)
def test_nonconformant_blender_has_mismatches(blender_name, seed):
    assert count_sweep_mismatches(*NONCONFORMANT_BLENDERS[blender_name], seed)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_conformant_dual_source_blenders_have_no_mismatches(seed):
    for blender in (
        SimulatedBlender(),
        SimulatedBlender(round_to_float16, round_to_float16),
        SimulatedBlender(truncate_to_float16),
        SimulatedBlender(uses_lerp=True),
    ):
        for format_name in ("rgba8", "rgba16f", "rgb565", "rgb10_a2"):
            assert count_sweep_mismatches(blender, format_name, seed, dual_source=True) == 0, format_name


def test_unclamped_second_source_causes_mismatches():
    assert count_sweep_mismatches(SimulatedBlender(clamps_second_source=False), "rgba8", 0, dual_source=True)


@pytest.mark.parametrize(
    "base_blender",
    [
        SimulatedBlender(),
        SimulatedBlender(convert_shader_output=truncate_to_float16),
        SimulatedBlender(round_to_float16, round_to_float16),
    ],
)
@pytest.mark.parametrize("format_name", ["rgba8", "rgb565", "rgba4", "rgb5_a1", "rgb10_a2"])
def test_conformant_dithering_has_no_mismatches(format_name, base_blender):
    blender = replace(base_blender, round_result=create_dither(1))
    for case_name, seed in itertools.product(
        (f"dither.{format_name}", f"scene.{format_name}.every_factor.dither"), range(3)
    ):
        assert count_dither_mismatches(blender, case_name, seed) == 0, (case_name, seed)


@pytest.mark.parametrize("format_name", ["rgba8", "rgb565", "rgb10_a2"])
def test_dither_amplitude_of_two_codes_causes_mismatches(format_name):
    assert count_dither_mismatches(SimulatedBlender(round_result=create_dither(2)), f"dither.{format_name}", 0)
