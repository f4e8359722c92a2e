"""Tests the GL state machine model against expected values derived from the specifications."""

from dataclasses import replace

import numpy as np
import pytest

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.references.capabilities import FormatSupport
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL, CompareFunction, GlError, LogicOp, StencilOp
from blendcheck.references.model import interpret_script
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    Blit,
    Box,
    Clear,
    DepthStencilFormat,
    Draw,
    DrawBuffers,
    Framebuffer,
    GetError,
    Query,
    Scissor,
    Script,
    ShaderVariant,
    StateCall,
)
from blendcheck.references.state import Equation, Factor
from blendcheck.references.trace import TileLocation

GL46 = get_default_capabilities("gl")
GRAY_ATTACHMENT = Attachment(FORMATS["rgba8"], np.full((PIXELS_PER_TILE, 4), 100.0))
ADDITIVE_BLEND_CALLS = (StateCall("Enable", (GL.BLEND,)), StateCall("BlendFunc", (Factor.ONE, Factor.ONE)))


def create_draw(code, *, output_count=1, **options):
    return Draw(0, (np.full((1, PIXELS_PER_TILE, 4), code / 255),) * output_count, **options)


def compute_exact_texels(steps, framebuffer=None, attachment_index=0):
    """Interpret `steps` and return the exact texel values of tile 0 of the attachment `attachment_index`."""
    tile = interpret_script(Script((framebuffer or Framebuffer((GRAY_ATTACHMENT,)),), tuple(steps)), GL46).tiles[
        TileLocation(0, attachment_index, 0)
    ]
    return tile.compute_expected_ranges()[0].exact[0].round(3)


def list_allowed_query_values(steps, capabilities=GL46, framebuffers=()):
    return [
        query.allowed_values
        for query in interpret_script(Script(framebuffers, tuple(steps)), capabilities).expected_queries
    ]


def test_invalid_call_sets_error_once_and_preserves_state():
    steps = StateCall("BlendFuncSeparate", (Factor.DST_COLOR, 2, 1, 1)), GetError(), GetError(), Query(GL.BLEND_SRC_RGB)
    assert list_allowed_query_values(steps) == [((0x0500,),), ((0,),), ((1,),)]


def test_non_indexed_call_sets_all_buffers_and_query_reads_buffer_zero():
    queries = Query(GL.BLEND_DST_ALPHA), Query(GL.BLEND_DST_ALPHA, buffer=1), Query(GL.BLEND_DST_ALPHA, buffer=7)
    steps = StateCall("BlendFunc", (1, 0x0302)), StateCall("BlendFunc", (1, 0x0306), buffer=1), *queries
    assert list_allowed_query_values(steps) == [((0x0302,),), ((0x0306,),), ((0x0302,),)]
    assert list_allowed_query_values([StateCall("BlendFunc", (1, 1), buffer=8), GetError()]) == [((0x0501,),)]


@pytest.mark.parametrize(("api", "error"), [("gles3", 0), ("webgl2", 0x0502)])
def test_only_webgl_rejects_constant_color_with_constant_alpha(api, error):
    steps = StateCall("BlendFunc", (Factor.CONSTANT_COLOR, Factor.CONSTANT_ALPHA)), GetError()
    assert list_allowed_query_values(steps, get_default_capabilities(api)) == [((error,),)]


def test_indexed_state_applies_by_draw_buffer_index():
    steps = (
        *ADDITIVE_BLEND_CALLS,
        StateCall("Disable", (GL.BLEND,), buffer=0),
        DrawBuffers((1, 0)),
        create_draw(20, output_count=2),
    )
    assert [
        compute_exact_texels(steps, Framebuffer((GRAY_ATTACHMENT, GRAY_ATTACHMENT)), attachment_index)[0, 0]
        for attachment_index in (0, 1)
    ] == [120, 20]


def test_clear_applies_mask_and_scissor_and_blit_ignores_mask():
    mask = StateCall("ColorMask", (True, False, False, True))
    steps = (
        *ADDITIVE_BLEND_CALLS,
        mask,
        StateCall("Enable", (GL.SCISSOR_TEST,)),
        Scissor(0, Box(1, 0, 2, 1)),
        Clear((0.2, 0.2, 0.2, 1)),
    )
    assert compute_exact_texels(steps)[:4].tolist() == [[100] * 4, [51, 100, 100, 255], [51, 100, 100, 255], [100] * 4]
    assert (
        compute_exact_texels([*ADDITIVE_BLEND_CALLS, mask, Blit(0, np.full((PIXELS_PER_TILE, 4), 7.0))])[0].tolist()
        == [7] * 4
    )


@pytest.mark.parametrize(("depth_mask", "expected"), [(True, 110), (False, 130)])
def test_occluded_draw_is_blended_only_with_depth_writes_disabled(depth_mask, expected):
    state_calls = StateCall("Enable", (GL.DEPTH_TEST,)), StateCall("DepthMask", (depth_mask,))
    steps = *ADDITIVE_BLEND_CALLS, *state_calls, create_draw(10, depth=0.25), create_draw(20, depth=0.75)
    # Column 6 is initialized to depth 0, so both draws fail the depth test there.
    assert compute_exact_texels(
        steps, Framebuffer((GRAY_ATTACHMENT,), depth_stencil=DepthStencilFormat.DEPTH24_STENCIL8)
    )[5:8, 0].tolist() == [
        expected,
        100,
        expected,
    ]


def test_shader_depth_output_is_written_to_depth_buffer():
    state_calls = StateCall("Enable", (GL.DEPTH_TEST,)), StateCall("DepthFunc", (CompareFunction.LEQUAL,))
    steps = (
        *ADDITIVE_BLEND_CALLS,
        *state_calls,
        create_draw(10, depth=0.5, shader=ShaderVariant.WRITES_DEPTH),
        create_draw(20, depth=0.5),
    )
    assert (
        compute_exact_texels(steps, Framebuffer((GRAY_ATTACHMENT,), depth_stencil=DepthStencilFormat.DEPTH24_STENCIL8))[
            0, 0
        ]
        == 110
    )


def test_stencil_test_uses_values_from_previous_draws():
    state_calls = (
        StateCall("StencilFunc", (CompareFunction.GREATER, 2, 0xFF)),
        StateCall("StencilOp", (StencilOp.KEEP, StencilOp.KEEP, StencilOp.INCR)),
    )
    steps = (
        *ADDITIVE_BLEND_CALLS,
        StateCall("Enable", (GL.STENCIL_TEST,)),
        *state_calls,
        create_draw(1),
        create_draw(10),
        create_draw(50),
    )
    # The reference value 2 passes GREATER against stencil 0 and 1, but not 2. Column 2 is initialized to stencil 128.
    assert compute_exact_texels(
        steps, Framebuffer((GRAY_ATTACHMENT,), depth_stencil=DepthStencilFormat.DEPTH24_STENCIL8)
    )[1:3, 0].tolist() == [
        111,
        100,
    ]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [("XOR", 0b01101000), ("AND_REVERSE", 0b00001000), ("OR_INVERTED", 0b11110111), ("NOOP", 0b01100100)],
)
def test_logic_op_overrides_blending(operation, expected):
    # The source is 0b00001100, and the destination 0b01100100.
    steps = (
        *ADDITIVE_BLEND_CALLS,
        StateCall("Enable", (GL.COLOR_LOGIC_OP,)),
        StateCall("LogicOp", (LogicOp[operation],)),
        create_draw(12),
    )
    assert compute_exact_texels(steps)[0, 0] == expected


def test_sample_mask_and_alpha_to_one_apply_before_blending():
    enable_calls = (StateCall("Enable", (capability,)) for capability in (GL.SAMPLE_MASK, GL.SAMPLE_ALPHA_TO_ONE))
    state = StateCall("Enable", (GL.BLEND,)), StateCall("BlendFunc", (Factor.SRC_ALPHA, Factor.ONE))
    steps = *state, *enable_calls, StateCall("SampleMaski", (0, 0b0110)), create_draw(51)
    assert compute_exact_texels(steps, Framebuffer((GRAY_ATTACHMENT,), sample_count=4))[
        ::PIXELS_PER_TILE, 0
    ].tolist() == [100, 151, 151, 100]


@pytest.mark.parametrize(
    ("capability", "draw_buffers", "expected_alphas"),
    [
        (GL.SAMPLE_ALPHA_TO_COVERAGE, (0, 1), [100, 100]),
        (GL.SAMPLE_ALPHA_TO_COVERAGE, (1, 0), [0, 0]),
        (GL.SAMPLE_ALPHA_TO_ONE, (0, 1), [255, 0]),
        (GL.SAMPLE_ALPHA_TO_ONE, (1, 0), [0, 0]),
    ],
)
def test_integer_draw_buffer_zero_skips_alpha_operations(capability, draw_buffers, expected_alphas):
    framebuffer = Framebuffer((GRAY_ATTACHMENT, replace(GRAY_ATTACHMENT, format=FORMATS["rgba8ui"])), sample_count=4)
    steps = StateCall("Enable", (capability,)), DrawBuffers(draw_buffers), create_draw(0, output_count=2)
    assert [compute_exact_texels(steps, framebuffer, index)[0, 3] for index in (0, 1)] == expected_alphas


@pytest.mark.parametrize(
    ("extension", "case_name"),
    [
        ("NVX_blend_equation_advanced_multi_draw_buffers", "advanced.error.two_buffers"),
        ("NV_blend_equation_advanced", "advanced.error.no_layout_qualifier"),
    ],
)
def test_error_case_is_skipped_when_extension_allows_the_draw(extension, case_name):
    script = get_script_case(case_name).build_script(GL46, 0)
    assert interpret_script(script, GL46).expected_queries[-1].allowed_values == ((GlError.INVALID_OPERATION,),)
    with pytest.raises(UnsupportedError, match=extension):
        get_script_case(case_name).build_script(replace(GL46, extensions=GL46.extensions | {extension}), 0)


def test_blend_equation_separate_rejects_advanced_equation():
    assert list_allowed_query_values([StateCall("BlendEquationSeparate", (Equation.MULTIPLY,) * 2), GetError()]) == [
        ((0x0500,),)
    ]


def test_formats_not_required_by_specification_are_optional():
    es3 = replace(
        get_default_capabilities("gles3"), api_version=(3, 0), extensions=frozenset(["EXT_color_buffer_half_float"])
    )
    assert es3.get_format_support(FORMATS["rgba16f"]) is FormatSupport.OPTIONAL
    es2 = get_default_capabilities("gles2")
    assert (
        replace(es2, format_bits={"rgb565": (5, 6, 5, 0)}).get_format_support(FORMATS["rgba4"])
        is FormatSupport.OPTIONAL
    )
    assert replace(es2, format_bits={}).get_format_support(FORMATS["rgba4"]) is FormatSupport.REQUIRED


@pytest.mark.parametrize(
    ("format_name", "equation", "is_defined"),
    [("rgb8", Equation.HSL_COLOR, True), ("rg8", Equation.HSL_COLOR, False), ("rg8", Equation.MULTIPLY, True)],
)
def test_hsl_equation_is_undefined_without_blue_channel(format_name, equation, is_defined):
    framebuffer = Framebuffer((replace(GRAY_ATTACHMENT, format=FORMATS[format_name]),))
    calls = StateCall("Enable", (GL.BLEND,)), StateCall("BlendEquation", (equation,))
    script = Script((framebuffer,), (*calls, create_draw(20, advanced_layout=True)))
    assert interpret_script(script, GL46).is_defined == is_defined


@pytest.mark.parametrize(("buffer", "errors"), [(0, [0x0502]), (1, [0, 0x0502])])
def test_missing_layout_qualifier_is_optional_error_if_advanced_draw_buffer_is_none(buffer, errors):
    calls = StateCall("Enable", (GL.BLEND,)), StateCall("BlendEquation", (Equation.MULTIPLY,), buffer=buffer)
    steps = *calls, create_draw(20), GetError()
    (allowed_values,) = list_allowed_query_values(steps, framebuffers=(Framebuffer((GRAY_ATTACHMENT,)),))
    assert [error for (error,) in allowed_values] == errors


@pytest.mark.parametrize(
    ("second_buffer_call", "errors"),
    [
        (StateCall("BlendEquation", (Equation.MULTIPLY,), buffer=1), [0]),
        (StateCall("BlendEquation", (Equation.SCREEN,), buffer=1), [0x0502]),
        (StateCall("BlendEquation", (Equation.FUNC_ADD,), buffer=1), [0x0502]),
        (StateCall("Disable", (GL.BLEND,), buffer=1), [0, 0x0502]),
    ],
)
def test_advanced_blending_on_several_draw_buffers_requires_equal_equations(second_buffer_call, errors):
    capabilities = replace(GL46, extensions=GL46.extensions | {"NVX_blend_equation_advanced_multi_draw_buffers"})
    calls = StateCall("Enable", (GL.BLEND,)), StateCall("BlendEquation", (Equation.MULTIPLY,), buffer=0)
    steps = *calls, second_buffer_call, create_draw(20, output_count=2, advanced_layout=True), GetError()
    (allowed_values,) = list_allowed_query_values(steps, capabilities, (Framebuffer((GRAY_ATTACHMENT,) * 2),))
    assert [error for (error,) in allowed_values] == errors
