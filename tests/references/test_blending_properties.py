"""Property tests that compare the reference with an independent scalar blender.

`s`, `d` and `c` are the source, destination and constant colors.
"""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blendcheck
from blendcheck.references.formats import BLENDABLE_FORMATS, FORMATS, ComponentType
from blendcheck.references.state import BASIC_EQUATIONS, BASIC_FACTORS, BlendState, Factor


def compute_factor(factor_name, channel, s, d, c):
    """Return the value of the factor `factor_name` in `channel`, derived only from the name."""
    if factor_name in ("ZERO", "ONE"):
        return s[0] * 0 + (factor_name == "ONE")
    if factor_name == "SRC_ALPHA_SATURATE":
        return s[0] * 0 + 1 if channel == 3 else min(s[3], 1 - d[3])
    operand, component = factor_name.removeprefix("ONE_MINUS_").split("_")
    value = {"SRC": s, "DST": d, "CONSTANT": c}[operand][3 if component == "ALPHA" else channel]
    return 1 - value if factor_name.startswith("ONE_MINUS") else value


def blend_channel(state, channel, s, d, c, round_value):
    equation, source_factor, destination_factor = (member.name for member in (state[3:] if channel == 3 else state[:3]))
    if equation in ("MIN", "MAX"):
        return {"MIN": min, "MAX": max}[equation](s[channel], d[channel])
    source_term = round_value(s[channel] * round_value(compute_factor(source_factor, channel, s, d, c)))
    destination_term = round_value(d[channel] * round_value(compute_factor(destination_factor, channel, s, d, c)))
    return {
        "FUNC_ADD": source_term + destination_term,
        "FUNC_SUBTRACT": source_term - destination_term,
        "FUNC_REVERSE_SUBTRACT": destination_term - source_term,
    }[equation]


triples = st.tuples(st.sampled_from(BASIC_EQUATIONS), st.sampled_from(BASIC_FACTORS), st.sampled_from(BASIC_FACTORS))
states = st.builds(lambda rgb, alpha: BlendState(*rgb, *alpha), triples, triples)
LINEAR_UNORM_FORMAT_NAMES = [
    format_name
    for format_name, color_format in BLENDABLE_FORMATS.items()
    if color_format.component_type is ComponentType.UNORM and not color_format.srgb
]


def generate_representable_colors(data, color_format):
    max_codes = [2 ** (bits or color_format.bits[0]) - 1 for bits in color_format.bits[:3]]
    max_codes.append(2 ** max(color_format.bits[3], 2) - 1)
    s, d, c = ([Fraction(data.draw(st.integers(0, max_code)), max_code) for max_code in max_codes] for _ in range(3))
    d[3] = d[3] if color_format.bits[3] > 1 else Fraction(round(d[3]) if color_format.has_alpha else 1)
    return s, d, c


def compute_allowed_range(state, s, d, c, format_name):
    s, d, c = (np.float32([float(value) for value in color]) for color in (s, d, c))
    return blendcheck.allowed_range(s, d, state.factors, state.equations, constant=c, format=format_name)


@given(states, st.sampled_from(LINEAR_UNORM_FORMAT_NAMES), st.data())
def test_range_contains_fixed_point_result_for_any_rounding_direction(state, format_name, data):
    color_format = FORMATS[format_name]
    s, d, c = generate_representable_colors(data, color_format)
    low, ideal, high = compute_allowed_range(state, s, d, c, format_name)
    for channel in np.flatnonzero(color_format.channel_mask):
        max_code = 2 ** color_format.bits[channel] - 1

        def round_value(value, max_code=max_code):
            return Fraction(data.draw(st.sampled_from([math.floor, math.ceil]))(value * max_code), max_code)

        result = min(max(round_value(blend_channel(state, channel, s, d, c, round_value)), 0), 1) * max_code
        exact = min(max(blend_channel(state, channel, s, d, c, lambda value: value), 0), 1) * max_code
        assert low[channel] <= result <= high[channel]
        assert ideal[channel] == pytest.approx(float(exact), abs=1e-6)


@given(states, st.sampled_from(["r8", "rgb8", "rgba8", "rgba4", "rgba16"]), st.data())
def test_range_is_within_two_codes_for_representable_inputs(state, format_name, data):
    low, ideal, high = compute_allowed_range(
        state, *generate_representable_colors(data, FORMATS[format_name]), format_name
    )
    # Each of the two products also has a float32 error of up to 2**-22, which can reach the next code only at 16 bits.
    margin = 2 * 2.0**-22 * 65535 if format_name == "rgba16" else 1e-6
    assert max((ideal - low).max(), (high - ideal).max()) <= 2 + margin


@given(
    st.sampled_from(LINEAR_UNORM_FORMAT_NAMES),
    st.sampled_from(BASIC_EQUATIONS),
    st.sampled_from([(0, 0), (0, 1), (1, 0)]),
    st.data(),
)
def test_factors_zero_and_one_produce_exact_results(format_name, equation, factor_pair, data):
    state = BlendState(*(equation, *map(Factor, factor_pair)) * 2)
    low, _, high = compute_allowed_range(state, *generate_representable_colors(data, FORMATS[format_name]), format_name)
    channels = slice(3 if FORMATS[format_name].bits[3] == 1 else 4)
    assert low[channels].tolist() == high[channels].tolist()


@given(states, st.sampled_from([("rgba16f", np.float16), ("rgba32f", np.float32)]), st.data())
def test_range_contains_float_result_at_format_precision(state, format_and_dtype, data):
    format_name, dtype = format_and_dtype
    s, d, c = ([dtype(data.draw(st.floats(-8, 8, width=dtype().itemsize * 8))) for _ in range(4)] for _ in range(3))
    low, _, high = compute_allowed_range(state, s, d, c, format_name)
    with np.errstate(under="ignore"):
        for channel in range(4):
            assert low[channel] <= float(blend_channel(state, channel, s, d, c, dtype)) <= high[channel]
