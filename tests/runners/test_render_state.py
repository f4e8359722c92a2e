"""Tests the execution of framebuffers, shader interfaces and state calls against hand-computed pixels."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from conftest import SOFTPIPE
from script_runner import run_scripts

from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL, CompareFunction, GlError
from blendcheck.references.script import (
    DEPTH_TEST_COLUMN,
    PIXELS_PER_TILE,
    STENCIL_TEST_COLUMN,
    Attachment,
    BindFramebuffer,
    Box,
    DepthStencilFormat,
    Draw,
    Framebuffer,
    FramebufferSize,
    Geometry,
    GetError,
    OutputBinding,
    Query,
    Scissor,
    Script,
    ShaderVariant,
    SideEffect,
    StateCall,
    StorageType,
)
from blendcheck.references.state import Factor
from blendcheck.references.trace import TileLocation
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.reproducer_request import PixelCheck, ReproducerRequest
from blendcheck.runners.reproducers.generator import generate_reproducer
from blendcheck.runners.stream.job_builder import ReplyPurpose
from blendcheck.runners.stream.lowering import lower_script

INITIAL_VALUE = 100
SAMPLE_COUNT = 4
WHITE = np.ones((1, PIXELS_PER_TILE, 4))
WHITE_DRAW = Draw(0, (WHITE,), geometry=Geometry.RECTANGLE)
SCISSOR_BOX = Box(1, 1, 2, 2)


def create_attachment(format_name, storage=None):
    return Attachment(FORMATS[format_name], np.full((PIXELS_PER_TILE, 4), float(INITIAL_VALUE)), storage)


def enable_capability(capability):
    return StateCall("Enable", (capability,))


def get_red_values(readback, attachment_index=0, framebuffer_index=0):
    assert readback.error_message is None
    return readback.pixels[framebuffer_index, attachment_index][0, :, 0]


RGBA8_FRAMEBUFFER = Framebuffer((create_attachment("rgba8"),))
MULTISAMPLE_FRAMEBUFFER = replace(RGBA8_FRAMEBUFFER, sample_count=SAMPLE_COUNT)
DEPTH_STENCIL_STEPS = (
    enable_capability(GL.DEPTH_TEST),
    enable_capability(GL.STENCIL_TEST),
    StateCall("StencilFunc", (CompareFunction.EQUAL, 0, 0xFF)),
    WHITE_DRAW,
)
# The result is 255 * 0.2 = 51 only if both outputs are bound to the right indices.
DUAL_SOURCE_SCRIPT = Script(
    (RGBA8_FRAMEBUFFER,),
    (
        enable_capability(GL.BLEND),
        StateCall("BlendFunc", (Factor.SRC1_COLOR, Factor.ZERO)),
        StateCall("SampleCoverage", (0.5, True)),
        replace(
            WHITE_DRAW,
            second_source=WHITE[0] * 0.2,
            shader=ShaderVariant.ARRAY,
            output_binding=OutputBinding.API_CALL,
            side_effect=SideEffect.STORAGE_BUFFER,
        ),
    ),
)


def build_mixed_storage_script():
    attachments = (
        None,
        create_attachment("rgba8", StorageType.CUBE_FACE),
        create_attachment("rgba16i", StorageType.RENDERBUFFER),
        create_attachment("rgba8ui"),
    )
    draw = replace(
        WHITE_DRAW,
        outputs=(WHITE, WHITE, WHITE * -7, WHITE),
        shader=ShaderVariant.IN_PARTS,
        omitted_outputs=frozenset({0}),
        output_binding=OutputBinding.API_CALL,
        side_effect=SideEffect.IMAGE,
        early_fragment_tests=True,
    )
    steps = (enable_capability(GL.SCISSOR_TEST), Scissor(0, SCISSOR_BOX), draw)
    return Script((Framebuffer(attachments),), steps)


def build_llvmpipe_scripts():
    integer_attachments = (create_attachment("rgba8i"), create_attachment("rgba8ui", StorageType.RENDERBUFFER))
    leaking_steps = (
        enable_capability(GL.RASTERIZER_DISCARD),
        StateCall("SampleMaski", (0, 0)),
        StateCall("SampleCoverage", (0.0, False)),
    )
    enabling_steps = tuple(map(enable_capability, (GL.SAMPLE_MASK, GL.SAMPLE_COVERAGE, GL.SCISSOR_TEST)))
    coverage_steps = (enable_capability(GL.SAMPLE_COVERAGE), StateCall("SampleCoverage", (0.25, True)), WHITE_DRAW)
    return {
        "dual source": DUAL_SOURCE_SCRIPT,
        "mixed storage": build_mixed_storage_script(),
        "integer samples": Script((Framebuffer(integer_attachments, SAMPLE_COUNT),), ()),
        "changed state": Script((MULTISAMPLE_FRAMEBUFFER,), leaking_steps),
        "default state": Script((MULTISAMPLE_FRAMEBUFFER,), (*enabling_steps, WHITE_DRAW)),
        "sample coverage": Script((MULTISAMPLE_FRAMEBUFFER,), coverage_steps),
    }


@pytest.mark.parametrize(("api", "is_remote"), [("gl", False), ("gles3", True)])
def test_shader_interfaces_and_multisample_state(api, is_remote, agent):
    connection = ConnectionOptions(api=api, remote=str(agent) if is_remote else None)
    readbacks = run_scripts(build_llvmpipe_scripts(), connection)
    assert set(get_red_values(readbacks["dual source"])) == {51}
    for attachment_index, drawn_value in ((1, 255), (2, -7), (3, 1)):
        expected = np.where(SCISSOR_BOX.get_pixel_mask(), drawn_value, INITIAL_VALUE)
        assert get_red_values(readbacks["mixed storage"], attachment_index).tolist() == expected.tolist()
    for attachment_index in range(2):
        assert set(get_red_values(readbacks["integer samples"], attachment_index)) == {INITIAL_VALUE}
    assert set(get_red_values(readbacks["changed state"])) == {INITIAL_VALUE}
    assert set(get_red_values(readbacks["default state"])) == {255}
    assert np.mean(get_red_values(readbacks["sample coverage"]) == 255) == 0.75


def build_softpipe_scripts():
    scripts = {}
    for depth_stencil in DepthStencilFormat:
        framebuffer = replace(RGBA8_FRAMEBUFFER, depth_stencil=depth_stencil)
        scripts[depth_stencil] = Script((framebuffer,), (StateCall("StencilMask", (0,)), *DEPTH_STENCIL_STEPS))
    window = replace(RGBA8_FRAMEBUFFER, storage=StorageType.WINDOW)
    srgb_framebuffer = Framebuffer((create_attachment("srgb8_alpha8", StorageType.RENDERBUFFER),))
    scripts["window"] = Script((srgb_framebuffer, window), ())
    odd_framebuffer = replace(RGBA8_FRAMEBUFFER, size=FramebufferSize.ODD)
    scissor_steps = (enable_capability(GL.SCISSOR_TEST), Scissor(0, SCISSOR_BOX), BindFramebuffer(1), WHITE_DRAW)
    scripts["scissor"] = Script((RGBA8_FRAMEBUFFER, odd_framebuffer), scissor_steps)
    scripts["no output"] = Script(
        (RGBA8_FRAMEBUFFER,),
        (replace(WHITE_DRAW, shader=ShaderVariant.UNIFORM, omitted_outputs=frozenset({0})), GetError()),
    )
    return scripts


def test_depth_stencil_formats_and_multiple_framebuffers():
    readbacks = run_scripts(build_softpipe_scripts(), ConnectionOptions(), SOFTPIPE)
    for depth_stencil in DepthStencilFormat:
        is_rejected = DEPTH_TEST_COLUMN.get_pixel_mask() & depth_stencil.has_depth
        is_rejected |= STENCIL_TEST_COLUMN.get_pixel_mask() & depth_stencil.has_stencil
        assert get_red_values(readbacks[depth_stencil]).tolist() == np.where(is_rejected, INITIAL_VALUE, 255).tolist()
    for framebuffer_index in range(2):
        assert set(get_red_values(readbacks["window"], 0, framebuffer_index)) == {INITIAL_VALUE}
    is_drawn = get_red_values(readbacks["scissor"], 0, 1) == 255
    assert is_drawn.tolist() == SCISSOR_BOX.get_pixel_mask().tolist()
    assert readbacks["no output"].query_results == [[GlError.NO_ERROR]]


def test_c_reproducer_binds_outputs_and_side_effect_objects(tmp_path):
    check = PixelCheck("red", TileLocation(0, 0, 0), 0, 0, 0, (51,) * 4)
    request = ReproducerRequest(DUAL_SOURCE_SCRIPT, get_default_capabilities("gl"), [], [check], [])
    (tmp_path / "reproducer.c").write_text(generate_reproducer(request, ConnectionOptions()).text)
    subprocess.run(["cc", "-Wall", "-Werror", "reproducer.c", "-o", "reproducer", "-lEGL", "-ldl"], check=True)
    subprocess.run(["./reproducer"], check=True)


@pytest.mark.parametrize(("steps", "pass_count"), [((GetError(),), 2), ((GetError(), GetError()), 1)])
def test_only_a_script_with_one_final_query_runs_in_passes(steps, pass_count):
    framebuffer = Framebuffer((create_attachment("rgba32f"),), 8, size=FramebufferSize.LARGE)
    builder = lower_script(Script((framebuffer,) * 2, (WHITE_DRAW, *steps)), get_default_capabilities("gl"))
    # Each pass checks for errors after its set-up and its readback. Later passes also check the final GetError.
    assert builder.purposes.count(ReplyPurpose.ERROR) == 3 * pass_count - 1


def test_compatibility_context_does_not_clamp_fragment_colors():
    steps = StateCall("BlendColor", (2.0, -1.0, 0.5, 1.0)), Query(GL.BLEND_COLOR, "Float")
    script = Script((Framebuffer((create_attachment("luminance8"),)),), steps)
    readback = run_scripts({"query": script}, ConnectionOptions(), SOFTPIPE)["query"]
    assert readback.query_results == [[2.0, -1.0, 0.5, 1.0]]
    request = ReproducerRequest(script, get_default_capabilities("gl"), [[]], [], [])
    assert "glClampColor(GL_CLAMP_FRAGMENT_COLOR, " in generate_reproducer(request, ConnectionOptions()).text
