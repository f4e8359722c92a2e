"""Tests RGB9_E5 against values computed by hand from GL 4.6 section 8.5.2."""

from dataclasses import replace

import numpy as np
import pytest

from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.comparison.comparator import compare_chain
from blendcheck.conformance.comparison.prefilter import DrawnPixels, compute_errors
from blendcheck.references.blending import BlendOperation
from blendcheck.references.capabilities import FormatSupport
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.state import BlendState, Factor, to_state_array
from blendcheck.references.tolerances import SPEC_TOLERANCES
from blendcheck.references.write_ranges import compute_chain_ranges, compute_exact_result

RGB9_E5 = FORMATS["rgb9_e5"]
ADDITIVE = to_state_array(BlendState(dst_rgb=Factor.ONE))


def compute_additive_bounds(source, destination, **fields):
    blend = BlendOperation(RGB9_E5, ADDITIVE, np.array([[*source, 1.0]]), **fields)
    expected = compute_chain_ranges([blend], np.array([[*destination, 0.0]]), RGB9_E5)[0]
    return expected.low[0, 0, :3].tolist(), expected.high[0, 0, :3].tolist()


def create_capabilities(api, extension):
    return replace(get_default_capabilities(api), extensions=frozenset([extension]))


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ((1, 0.3, 0.001), (1, 77 / 256, 0)),
        ((0.5, 0.3, 0.001), (0.5, 154 / 512, 1 / 512)),
        # Red rounds up to a mantissa of 512, so the step doubles to 1/256, and blue's tie rounds up.
        ((511.5 / 512, 0.3, 1 / 512), (1, 77 / 256, 1 / 256)),
        ((np.inf, -1, 100), (65408, 0, 128)),
        ((np.nan, 2.0**-24, 2.0**-26), (0, 2.0**-24, 0)),
    ],
)
def test_largest_channel_sets_the_step(color, expected):
    assert RGB9_E5.quantize_color(np.array([*color, 9.0])).tolist() == [*expected, 0]


def test_range_has_the_step_of_the_largest_channel():
    # The sum is (4, 0.3125, 1/256), and the step at 4 is 1/64.
    low, high = compute_additive_bounds((3, 0.0625, 0), (1, 0.25, 1 / 256))
    assert (low, high) == ([4, 0.3125, 0], [4, 0.3125, 1 / 64])


def test_masked_channel_is_encoded_again_only_if_the_texel_is_written():
    source, destination = (3, 9, 0), (1, 0.25, 1 / 256)
    # Green's blend result, 9.25, may select the step 1/32, although green is masked.
    low, high = compute_additive_bounds(source, destination, mask=(True, False, False, True))
    assert (low, high) == ([4, 0.25, 0], [4, 0.25, 1 / 32])
    low, high = compute_additive_bounds(source, destination, mask=(False, False, False, True))
    assert low == high == list(destination)


def test_prefilter_agrees_with_the_range():
    rng = np.random.default_rng(0)
    source, destination = 2.0 ** rng.uniform(-9, 1, (2, 2000, 4))
    destination = RGB9_E5.quantize_color(destination)
    blend = BlendOperation(RGB9_E5, ADDITIVE, source)
    exact = compute_exact_result(blend, destination)
    actual = RGB9_E5.quantize_color(exact + rng.uniform(-2, 2, exact.shape) * RGB9_E5.get_step_size(exact))
    expected_mask = compare_chain(actual[None], [blend], destination, RGB9_E5).mismatch_mask[0]
    assert 0.1 < expected_mask.any(axis=1).mean() < 0.9
    errors = compute_errors(DrawnPixels(RGB9_E5, destination, [blend], actual), SPEC_TOLERANCES)
    assert np.array_equal(errors > 0, expected_mask)


@pytest.mark.parametrize(
    ("api", "extension", "expected"),
    [
        ("gl", "", FormatSupport.OPTIONAL),
        ("gles3", "EXT_color_buffer_float", FormatSupport.UNSUPPORTED),
        ("gles3", "QCOM_render_shared_exponent", FormatSupport.REQUIRED),
        ("gles3", "APPLE_color_buffer_packed_float", FormatSupport.REQUIRED),
        ("webgl2", "WEBGL_render_shared_exponent", FormatSupport.REQUIRED),
    ],
)
def test_support_follows_the_extensions(api, extension, expected):
    assert create_capabilities(api, extension).get_format_support(RGB9_E5) is expected


@pytest.mark.parametrize(
    ("api", "extension", "expected_error_count"),
    [("gles3", "QCOM_render_shared_exponent", 0), ("webgl2", "WEBGL_render_shared_exponent", 8)],
)
def test_only_webgl_rejects_a_mask_that_differs_in_rgb(api, extension, expected_error_count):
    capabilities = create_capabilities(api, extension)
    trace = interpret_script(get_script_case("target.rgb9_e5.masked").build_script(capabilities, 0), capabilities)
    allowed_values = [query.allowed_values for query in trace.expected_queries]
    # Four of the case's masks differ in R, G and B, and each has a clear and a draw.
    assert allowed_values.count(((GlError.INVALID_OPERATION,),)) == expected_error_count
