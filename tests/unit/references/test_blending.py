"""Tests the reference blender against precomputed expected values."""

import numpy as np
import pytest

import blendcheck
from blendcheck.references.advanced import ADVANCED_BLEND_FUNCTIONS
from blendcheck.references.blending import BlendOperation
from blendcheck.references.formats import FORMATS
from blendcheck.references.state import BlendState, Equation, Factor, to_state_array
from blendcheck.references.write_ranges import compute_chain_ranges

SOURCE, DESTINATION, CONSTANT, SECOND_SOURCE = (
    (0.2, 0.4, 0.6, 0.8),
    (0.9, 0.7, 0.1, 0.3),
    (0.15, 0.35, 0.55, 0.75),
    (0.05, 0.25, 0.45, 0.65),
)
EXPECTED_FACTOR_VALUES = {
    "zero": (0, 0, 0, 0),
    "one": (1, 1, 1, 1),
    "src_color": (0.2, 0.4, 0.6, 0.8),
    "one_minus_src_color": (0.8, 0.6, 0.4, 0.2),
    "src_alpha": (0.8, 0.8, 0.8, 0.8),
    "one_minus_src_alpha": (0.2, 0.2, 0.2, 0.2),
    "dst_color": (0.9, 0.7, 0.1, 0.3),
    "one_minus_dst_color": (0.1, 0.3, 0.9, 0.7),
    "dst_alpha": (0.3, 0.3, 0.3, 0.3),
    "one_minus_dst_alpha": (0.7, 0.7, 0.7, 0.7),
    "constant_color": (0.15, 0.35, 0.55, 0.75),
    "one_minus_constant_color": (0.85, 0.65, 0.45, 0.25),
    "constant_alpha": (0.75, 0.75, 0.75, 0.75),
    "one_minus_constant_alpha": (0.25, 0.25, 0.25, 0.25),
    "src_alpha_saturate": (0.7, 0.7, 0.7, 1),
    "src1_color": (0.05, 0.25, 0.45, 0.65),
    "one_minus_src1_color": (0.95, 0.75, 0.55, 0.35),
    "src1_alpha": (0.65, 0.65, 0.65, 0.65),
    "one_minus_src1_alpha": (0.35, 0.35, 0.35, 0.35),
}


@pytest.mark.parametrize("parameter_index", range(4))
@pytest.mark.parametrize("factor", EXPECTED_FACTOR_VALUES)
def test_factor_value_is_correct_for_each_parameter(factor, parameter_index):
    func = ["zero"] * 4
    func[parameter_index] = factor
    color = DESTINATION if parameter_index % 2 else SOURCE
    channel_mask = (0, 0, 0, 1) if parameter_index > 1 else (1, 1, 1, 0)
    expected = np.multiply(color, EXPECTED_FACTOR_VALUES[factor]) * channel_mask
    arguments = {"constant": CONSTANT, "second_source": SECOND_SOURCE, "format": "rgba32f"}
    assert blendcheck.blend(SOURCE, DESTINATION, func, **arguments) == pytest.approx(expected, abs=1e-6)
    assert blendcheck.allowed_range(SOURCE, DESTINATION, func, **arguments).ideal == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("add,min", (0.34, 0.46, 0.5, 0.3)),
        ("subtract,max", (-0.02, 0.18, 0.46, 0.8)),
        ("reverse_subtract,add", (0.02, -0.18, -0.46, 0.7)),
        ("min,subtract", (0.2, 0.4, 0.1, 0.58)),
        ("max,reverse_subtract", (0.9, 0.7, 0.6, -0.58)),
    ],
)
def test_basic_equations_produce_expected_values(equation, expected):
    assert blendcheck.blend(SOURCE, DESTINATION, equation=equation, format="rgba32f") == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("format_name", "source", "destination", "func", "expected"),
    [
        # The source is clamped before it is used as a factor: 1 * 1 + 0, not 2 * 2.
        ("rgba8", (0.4, 2, -1, 2), (0.2, 0.2, 0.2, 0.2), "src_alpha,one_minus_src_alpha", (102, 255, 0, 255)),
        (
            "rgba16f",
            (0.5, 2, -1, 2),
            (0.25, 0.25, 0.25, 0.25),
            "src_alpha,one_minus_src_alpha",
            (0.75, 3.75, -2.25, 3.75),
        ),
        ("rgba8_snorm", (-2, -0.5, 0.5, 1), (-0.5, 1, 1, -1), "one,one", (-127, 64, 127, 0)),
        ("r11f_g11f_b10f", (-1, 0.5, 3, 1), (0.5, 0.5, 0.5, 0), "one,one", (0, 1, 3.5, 0)),
        # The destination alpha is 1 if the format has no alpha channel.
        ("rgb565", (1, 1, 1, 1), (0, 0, 0, 0), "dst_alpha,zero", (31, 63, 31, 0)),
        ("rg8", (1, 1, 1, 1), (0, 0, 0, 0), "src_alpha_saturate,zero", (0, 0, 0, 0)),
        # Linear 0.5 is sRGB code 187.5, 0.25 is 137.0 and 0.002 is 6.6; alpha is not encoded.
        ("srgb8_alpha8", (0.5, 0.25, 0.002, 0.2), (0, 0, 0, 0), "one,zero", (188, 137, 7, 51)),
        # Code 188 is linear 0.5029, and half of that is code 137.3.
        ("srgb8_alpha8", (0, 0, 0, 0.5), np.uint8([188, 188, 188, 200]), "zero,src_alpha", (137, 137, 137, 100)),
    ],
)
def test_blend_applies_format_clamping_and_encoding(format_name, source, destination, func, expected):
    assert blendcheck.blend(source, destination, func, format=format_name).tolist() == list(expected)


def test_range_allows_rounding_of_each_product():
    # The red products are 100 * 128/255 = 50.2 and 200 * 127/255 = 99.6. Each may be rounded up or down.
    low, ideal, high = blendcheck.allowed_range(np.uint8([100, 0, 255, 128]), np.uint8([200, 0, 255, 0]))
    assert (low[0], high[0]) == (149, 151)
    assert ideal[0] == pytest.approx(149.804, abs=1e-3)
    # 255 * 128/255 and 255 * 127/255 are integers, but only multiplication by 0 or 1 must be exact.
    assert (low[1:3].tolist(), high[1:3].tolist()) == ([0, 253], [0, 255])


def test_range_allows_8_bit_blending_of_6_bit_channel():
    # The 6-bit codes 10 and 12 are 40.5 and 48.6 at 8 bits. Truncated to 40 and 48, their sum is 21.7 at 6 bits.
    low, _, high = blendcheck.allowed_range((0, 10 / 63, 0, 1), (0, 12 / 63, 0, 1), "one,one", format="rgb565")
    assert (low[1], high[1]) == (21, 23)


def test_clamped_and_unclamped_snorm_factors_have_disjoint_ranges():
    state = BlendState(dst_alpha=Factor.ONE_MINUS_SRC_ALPHA, dst_rgb=Factor.ONE)
    blend = BlendOperation(FORMATS["rgba8_snorm"], to_state_array(state), np.full((1, 4), -50 / 127))
    expected_ranges = compute_chain_ranges([blend], np.full((1, 4), 127.0), blend.color_format)
    assert [(bounds.low[0, 0, 3], bounds.high[0, 0, 3]) for bounds in expected_ranges] == [(126, 127), (76, 77)]


def test_range_allows_denormal_flush_and_is_unbounded_for_nan():
    low, _, high = blendcheck.allowed_range((2.0**-20, 0.5, np.nan, 1), (0, 0, 0, 0), "one,zero", format="rgba16f")
    assert (low.tolist(), high.tolist()) == ([0, 0.5, -np.inf, 1], [2.0**-20, 0.5, np.inf, 1])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("MULTIPLY", (0.16, 0.12, 0.4)),
        ("SCREEN", (0.84, 0.68, 0.9)),
        ("OVERLAY", (0.68, 0.24, 0.8)),
        ("HARDLIGHT", (0.32, 0.36, 0.8)),
        ("DARKEN", (0.2, 0.2, 0.5)),
        ("LIGHTEN", (0.8, 0.6, 0.8)),
        ("COLORDODGE", (1, 0.5, 1)),
        ("COLORBURN", (0, 0, 0.375)),
        ("SOFTLIGHT", (0.704, 0.2496, 0.624264)),
        ("DIFFERENCE", (0.6, 0.4, 0.3)),
        ("EXCLUSION", (0.68, 0.56, 0.5)),
        # Luminosity is 0.502 for the source and 0.413 for the destination; both have saturation 0.6.
        ("HSL_HUE", (0.111, 0.511, 0.711)),
        ("HSL_COLOR", (0.111, 0.511, 0.711)),
        ("HSL_SATURATION", (0.8, 0.2, 0.5)),
        ("HSL_LUMINOSITY", (0.889, 0.289, 0.589)),
    ],
)
def test_advanced_equations_produce_expected_values(mode, expected):
    assert ADVANCED_BLEND_FUNCTIONS[Equation[mode]](
        np.array([0.2, 0.6, 0.8]), np.array([0.8, 0.2, 0.5])
    ) == pytest.approx(expected, abs=1e-6)


def test_hsl_hue_and_saturation_rescale_unequal_saturations():
    # The source has saturation 0.2 and luminosity 0.481; the destination 0.6 and 0.413.
    source, destination = np.array([0.4, 0.5, 0.6]), np.array([0.8, 0.2, 0.5])
    # The source at saturation 0.6 is (0, 0.3, 0.6), with luminosity 0.243.
    assert ADVANCED_BLEND_FUNCTIONS[Equation.HSL_HUE](source, destination) == pytest.approx((0.17, 0.47, 0.77))
    # The destination at saturation 0.2 is (0.2, 0, 0.1), with luminosity 0.071.
    assert ADVANCED_BLEND_FUNCTIONS[Equation.HSL_SATURATION](source, destination) == pytest.approx(
        (0.542, 0.342, 0.442)
    )


@pytest.mark.parametrize(("destination", "is_undefined"), [((255, 255, 255, 255), True), ((200, 90, 30, 255), False)])
def test_rgb_is_unconstrained_when_hsl_divides_zero_by_zero(destination, is_undefined):
    state = BlendState(Equation.HSL_COLOR, equation_alpha=Equation.HSL_COLOR)
    blend = BlendOperation(FORMATS["rgba8"], to_state_array(state), np.array([[0.4, 0.4, 0.4, 1]]))
    (expected,) = compute_chain_ranges([blend], np.array([destination], float), blend.color_format)
    assert ((expected.high - expected.low)[0, 0] == 255).tolist() == [is_undefined] * 3 + [False]


def test_range_allows_sum_truncated_by_one_code():
    low, _, high = blendcheck.allowed_range(np.uint8([100, 0, 7, 0]), np.uint8([50, 9, 0, 0]), "one,one")
    assert (low.tolist(), high.tolist()) == ([149, 9, 7, 0], [150, 9, 7, 0])


def test_packed_destination_codes_require_stored_flag():
    result = blendcheck.blend((40 / 1023, 80 / 1023, 120 / 1023, 1), (0, 0, 0, 0), format="rgb10_a2")
    assert result.tolist() == [40, 80, 120, 3]
    with pytest.raises(blendcheck.InputError, match="stored=True"):
        blendcheck.blend((0, 0, 0, 0), result, format="rgb10_a2")
    assert blendcheck.blend((0, 0, 0, 0), result, format="rgb10_a2", stored=True).tolist() == [40, 80, 120, 3]


@pytest.mark.parametrize(
    "options", [{"timeout": "10"}, {"shard": "1/2"}, {"jobs": 1.5}, {"out": 3}, {"driver_path": ""}]
)
def test_run_rejects_invalid_options(options):
    with pytest.raises(blendcheck.InputError):
        blendcheck.run(**options)


def test_float16_result_is_outside_float32_range():
    low, _, high = blendcheck.allowed_range(SOURCE, DESTINATION, format="rgba32f")
    float16_result = blendcheck.blend(SOURCE, DESTINATION, format="rgba16f")
    # Blue is exactly 0.5 at both precisions, so only three channels differ.
    assert ((float16_result < low) | (float16_result > high)).sum() == 3


@pytest.mark.parametrize("text", ["GL_SRC_ALPHA", "gl.SRC_ALPHA", "src-alpha", " Src Alpha ", "0x0302", "770", 0x0302])
def test_blend_accepts_alternative_factor_spellings(text):
    assert blendcheck.blend(SOURCE, DESTINATION, [text, "zero"], "GL_FUNC_ADD").tolist() == [41, 82, 122, 163]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"func": "src_alhpa,one"}, "did you mean 'src_alpha'"),
        ({"format": "rgba16ff"}, "did you mean 'rgba16f'"),
        ({"func": "one"}, "two or four"),
        ({"func": "src1_color,one"}, "second source"),
        ({"constant": (1, 2, 3)}, "four finite numbers"),
        ({"source": (1, 2, 3)}, "last axis"),
        ({"source": [(1, 1, 1, 1), (1, 1, 1)]}, "ragged"),
        ({"source": (255, 0, 0, 128)}, "use uint8"),
        ({"source": np.zeros((3, 4)), "destination": np.zeros((2, 4))}, "shapes differ"),
    ],
)
def test_blend_rejects_invalid_arguments(arguments, message):
    with pytest.raises(blendcheck.InputError, match=message):
        blendcheck.blend(**{"source": SOURCE, "destination": DESTINATION} | arguments)
