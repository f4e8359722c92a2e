"""Tests the rules of `references.support` against the specifications."""

from dataclasses import replace

import numpy as np
import pytest

from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    DepthStencilFormat,
    Draw,
    DrawBuffers,
    Framebuffer,
    SideEffect,
    StateCall,
    StorageType,
    Upload,
)
from blendcheck.references.support import is_framebuffer_required, supports_framebuffer, supports_step

COLORS = np.zeros((1, PIXELS_PER_TILE, 4))
ATTACHMENT = Attachment(FORMATS["rgba8"], COLORS[0])
FRAMEBUFFER = Framebuffer((None, ATTACHMENT))
TWO_OUTPUT_DRAW = Draw(0, (COLORS, COLORS))
GL_46 = get_default_capabilities("gl")
GL_33 = replace(GL_46, api_version=(3, 3))


@pytest.mark.parametrize(
    ("capabilities", "depth_stencil", "is_required"),
    [
        (GL_46, DepthStencilFormat.STENCIL_INDEX8, True),
        (GL_33, DepthStencilFormat.STENCIL_INDEX8, False),
        (GL_33, DepthStencilFormat.DEPTH32F_STENCIL8, True),
        (get_default_capabilities("gles2"), DepthStencilFormat.DEPTH_COMPONENT16, False),
        (get_default_capabilities("webgl1"), DepthStencilFormat.DEPTH_COMPONENT16, True),
        (get_default_capabilities("webgl1"), DepthStencilFormat.STENCIL_INDEX8, False),
    ],
)
def test_required_framebuffers(capabilities, depth_stencil, is_required):
    framebuffer = Framebuffer((ATTACHMENT,), depth_stencil=depth_stencil)
    assert supports_framebuffer(framebuffer, capabilities)
    assert is_framebuffer_required(framebuffer, capabilities) == is_required


def test_sample_counts_depend_on_the_depth_format():
    capabilities = replace(GL_46, depth_format_sample_counts={"DEPTH32F_STENCIL8": (2,)})
    for depth_stencil in DepthStencilFormat:
        is_supported = supports_framebuffer(Framebuffer((ATTACHMENT,), 4, depth_stencil=depth_stencil), capabilities)
        assert is_supported == (depth_stencil is not DepthStencilFormat.DEPTH32F_STENCIL8)


def test_a_layered_framebuffer_has_only_layered_attachments():
    framebuffer = Framebuffer((replace(ATTACHMENT, storage=StorageType.RENDERBUFFER),))
    assert supports_framebuffer(framebuffer, GL_46)
    assert not supports_framebuffer(replace(framebuffer, storage=StorageType.LAYERED), GL_46)


@pytest.mark.parametrize(
    ("step", "supporting_capabilities", "other_capabilities"),
    [
        (DrawBuffers((0, 1)), GL_46, GL_33),
        (StateCall("Disable", (GL.MULTISAMPLE,)), GL_33, get_default_capabilities("gles3")),
        (replace(TWO_OUTPUT_DRAW, second_source=COLORS[0]), replace(GL_46, max_dual_source_draw_buffers=2), GL_46),
        (
            replace(TWO_OUTPUT_DRAW, side_effect=SideEffect.IMAGE),
            replace(GL_46, size_limits={"MAX_COMBINED_SHADER_OUTPUT_RESOURCES": 3}),
            replace(GL_46, size_limits={"MAX_COMBINED_SHADER_OUTPUT_RESOURCES": 2}),
        ),
    ],
)
def test_step_support_depends_on_capabilities(step, supporting_capabilities, other_capabilities):
    assert supports_step(step, FRAMEBUFFER, supporting_capabilities)
    assert not supports_step(step, FRAMEBUFFER, other_capabilities)


def test_an_upload_needs_attachment_0():
    assert supports_step(Upload(0, COLORS[0]), Framebuffer((ATTACHMENT,)), GL_46)
    assert not supports_step(Upload(0, COLORS[0]), FRAMEBUFFER, GL_46)
