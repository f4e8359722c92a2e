"""Tests which results the model leaves undefined, and which draws must or may generate an error."""

from dataclasses import replace

import numpy as np
import pytest

from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL, CompareFunction, GlError, LogicOp, StencilOp
from blendcheck.references.model import interpret_script
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    DepthStencilFormat,
    Draw,
    DrawBuffers,
    Framebuffer,
    GetError,
    Script,
    ShaderVariant,
    StateCall,
)
from blendcheck.references.state import Equation, Factor
from blendcheck.references.trace import TileLocation

GL46 = get_default_capabilities("gl")
ENABLE_BLEND = StateCall("Enable", (GL.BLEND,))
ADDITIVE = (ENABLE_BLEND, StateCall("BlendFunc", (Factor.ONE, Factor.ONE)))
MULTIPLY = (ENABLE_BLEND, StateCall("BlendEquation", (Equation.MULTIPLY,)))
UNDEFINED = (-np.inf, np.inf)


def create_framebuffer(*format_names, texel=(100, 100, 100, 200), **options):
    destination = np.tile(np.array(texel, float), (PIXELS_PER_TILE, 1))
    return Framebuffer(tuple(Attachment(FORMATS[name], destination) for name in format_names or ["rgba8"]), **options)


def create_draw(*codes, scale=255, output_count=1, **options):
    color = np.float32(np.array(codes or (10, 10, 10, 20)) / scale)
    return Draw(0, (np.tile(color.astype(float), (1, PIXELS_PER_TILE, 1)),) * output_count, **options)


def compute_bounds(steps, framebuffer=None, *, attachment_index=0, pixel=0, capabilities=GL46):
    """Return the (low, high) bounds of each channel of one pixel."""
    trace = interpret_script(Script((framebuffer or create_framebuffer(),), tuple(steps)), capabilities)
    expected = trace.tiles[TileLocation(0, attachment_index, 0)].compute_expected_ranges()[0]
    return list(zip(expected.low[0, pixel].tolist(), expected.high[0, pixel].tolist(), strict=True))


def list_allowed_errors(steps, framebuffer, capabilities=GL46):
    (query,) = interpret_script(Script((framebuffer,), (*steps, GetError())), capabilities).expected_queries
    return {error for (error,) in query.allowed_values}


def test_an_omitted_output_leaves_only_its_unmasked_channels_undefined():
    framebuffer = create_framebuffer("rgba8", "rgba8")
    steps = (
        StateCall("ColorMask", (True, False, True, True)),
        create_draw(output_count=2, omitted_outputs=frozenset([0])),
    )
    assert compute_bounds(steps, framebuffer) == [UNDEFINED, (100, 100), UNDEFINED, UNDEFINED]
    assert compute_bounds(steps, framebuffer, attachment_index=1) == [(10, 10), (100, 100), (10, 10), (20, 20)]


def test_an_undefined_pixel_stays_undefined_until_it_is_replaced():
    undefined_draw = create_draw(omitted_outputs=frozenset([0]))
    assert compute_bounds([undefined_draw, *ADDITIVE, create_draw()])[0] == UNDEFINED
    assert compute_bounds([undefined_draw, create_draw()])[0] == (10, 10)


def test_advanced_overdraw_needs_a_barrier_unless_it_is_coherent():
    incoherent = replace(GL46, extensions=frozenset(["KHR_blend_equation_advanced"]))
    draw = create_draw(advanced_layout=True)
    assert compute_bounds([*MULTIPLY, draw, draw], capabilities=incoherent)[0] == UNDEFINED
    assert compute_bounds([*MULTIPLY, draw, StateCall("BlendBarrier"), draw], capabilities=incoherent)[0] != UNDEFINED
    assert compute_bounds([*MULTIPLY, draw, draw])[0] != UNDEFINED


def test_an_advanced_equation_needs_premultiplied_colors():
    assert compute_bounds([*MULTIPLY, create_draw(90, 10, 10, 20, advanced_layout=True)])[1] == UNDEFINED


def test_color_burn_is_tight_where_the_destination_equals_its_alpha():
    # f = 1 for d = 1, even with s = 0. So red is 1 * 0.4 + 0 = 102; a quotient just below 1 would give f = 0.
    steps = (
        ENABLE_BLEND,
        StateCall("BlendEquation", (Equation.COLORBURN,)),
        create_draw(0, 0, 0, 255, advanced_layout=True),
    )
    low, high = compute_bounds(steps, create_framebuffer(texel=(102, 102, 102, 102)))[0]
    assert 98 <= low <= 102 <= high <= 106


@pytest.mark.parametrize(("format_name", "expected"), [("rgba8ui", 0b11111001), ("rgba8i", -7)])
def test_a_logic_op_applies_to_integer_formats(format_name, expected):
    steps = (
        StateCall("Enable", (GL.COLOR_LOGIC_OP,)),
        StateCall("LogicOp", (LogicOp.EQUIV,)),
        create_draw(5, 5, 5, 5, scale=1),
    )
    assert compute_bounds(steps, create_framebuffer(format_name, texel=(3, 3, 3, 3)))[0] == (expected, expected)


@pytest.mark.parametrize(("has_early_tests", "expected"), [(False, 110), (True, 100)])
def test_early_fragment_tests_write_depth_for_discarded_fragments(has_early_tests, expected):
    discarded = create_draw(keep_mask=np.zeros(PIXELS_PER_TILE, bool), early_fragment_tests=has_early_tests, depth=0.25)
    steps = *ADDITIVE, StateCall("Enable", (GL.DEPTH_TEST,)), discarded, create_draw()
    framebuffer = create_framebuffer(depth_stencil=DepthStencilFormat.DEPTH_COMPONENT16)
    assert compute_bounds(steps, framebuffer)[0] == pytest.approx((expected, expected), abs=1)


@pytest.mark.parametrize(
    ("depth_stencil", "write_mask", "expected"),
    [
        (DepthStencilFormat.STENCIL_INDEX8, 0xFF, 110),  # The first draw wraps the stencil value to 255.
        (DepthStencilFormat.STENCIL_INDEX8, 0, 120),
        (DepthStencilFormat.DEPTH_COMPONENT24, 0xFF, 120),  # Without a stencil buffer, the test passes.
    ],
)
def test_the_stencil_test_follows_the_format_and_the_write_mask(depth_stencil, write_mask, expected):
    steps = (
        *ADDITIVE,
        StateCall("Enable", (GL.STENCIL_TEST,)),
        StateCall("StencilFunc", (CompareFunction.EQUAL, 0, 0xFF)),
        StateCall("StencilOp", (StencilOp.KEEP, StencilOp.KEEP, StencilOp.DECR_WRAP)),
        StateCall("StencilMask", (write_mask,)),
        create_draw(),
        create_draw(),
    )
    assert compute_bounds(steps, create_framebuffer(depth_stencil=depth_stencil))[0] == pytest.approx(
        (expected, expected), abs=1
    )


def test_one_advanced_buffer_beside_a_basic_one_is_an_error_if_it_blends():
    framebuffer = create_framebuffer("rgba8", "rgba8")
    advanced = StateCall("BlendEquation", (Equation.MULTIPLY,), 1)
    draw = create_draw(advanced_layout=True, output_count=2)
    assert list_allowed_errors([ENABLE_BLEND, advanced, draw], framebuffer) == {GlError.INVALID_OPERATION}
    assert list_allowed_errors([advanced, draw], framebuffer) == {GlError.NO_ERROR, GlError.INVALID_OPERATION}
    assert list_allowed_errors([ENABLE_BLEND, advanced, DrawBuffers((0,)), draw], framebuffer) == {GlError.NO_ERROR}


def test_only_webgl_rejects_an_unmasked_buffer_without_an_output():
    framebuffer = create_framebuffer("rgba8", "rgba8")
    webgl = get_default_capabilities("webgl2")
    mask_call = StateCall("ColorMask", (False,) * 4, 1, "OES")
    assert list_allowed_errors([create_draw()], framebuffer, webgl) == {GlError.INVALID_OPERATION}
    assert list_allowed_errors([mask_call, create_draw()], framebuffer, webgl) == {GlError.NO_ERROR}
    assert list_allowed_errors([create_draw()], framebuffer) == {GlError.NO_ERROR}


def test_only_a_source_from_an_8_bit_texture_is_inexact_on_float32():
    framebuffer = create_framebuffer("rgba32f")
    source = np.float32(63 / 255)
    sampled_draw = create_draw(63, 63, 0, 255, shader=ShaderVariant.TEXTURE)
    (low, high), _, blue, alpha = compute_bounds([sampled_draw], framebuffer)
    assert source * (1 - 1e-6) < low < source < high < source * (1 + 1e-6)
    assert (blue, alpha) == ((0, 0), (1, 1))
    assert compute_bounds([sampled_draw])[0] == (63, 63)
    float_texture_draw = create_draw(63, 63, 0.5, 255, shader=ShaderVariant.TEXTURE)
    assert compute_bounds([float_texture_draw], framebuffer)[0] == (source, source)
    assert compute_bounds([create_draw(63, 63, 0, 255)], framebuffer)[0] == (source, source)
