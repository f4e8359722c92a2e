"""Cases for the advanced blend equations, glBlendBarrier and their GL errors."""

import itertools
from collections.abc import Iterator
from functools import partial

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, MULTISAMPLE_TEMPLATE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.conformance.cases.states import STATE_A, STATE_B
from blendcheck.references.capabilities import require_feature
from blendcheck.references.script import Framebuffer
from blendcheck.references.state import (
    ADVANCED_EQUATIONS,
    Equation,
    get_token,
)

GROUP = CaseGroup("advanced", "The 15 advanced equations, their barrier and their errors")
_INPUT_VARIANT = "premultiplied"


def _set_up_advanced_blending(
    script: ScriptBuilder,
    equation: Equation,
    *format_names: str,
    template: Framebuffer | None = None,
    buffer: int | None = None,
) -> None:
    require_feature(script.capabilities.supports_advanced_blend_shaders, "advanced blend equations")
    script.create_framebuffer(*format_names, variant=_INPUT_VARIANT, template=template)
    # An advanced equation must ignore the factors of STATE_B.
    script.enable_blending(STATE_B)
    script.add_call("BlendEquation", equation, buffer=buffer)
    script.add_barrier()


def _write_equation(
    script: ScriptBuilder, equation: Equation, format_name: str, template: Framebuffer | None = None
) -> None:
    """Queries return the advanced equation, and the blend result matches its formula."""
    _set_up_advanced_blending(script, equation, format_name, template=template)
    script.query_blend_state()
    script.add_draw(_INPUT_VARIANT, advanced=True)


def _write_overlap_with_barrier(script: ScriptBuilder) -> None:
    """After glBlendBarrier, a draw blends with the result of the previous draw."""
    _set_up_advanced_blending(script, Equation.SCREEN, "rgba8")
    script.add_draw(_INPUT_VARIANT, advanced=True)
    script.add_barrier()
    script.add_call("BlendEquation", Equation.MULTIPLY)
    script.add_draw(_INPUT_VARIANT, advanced=True, reuse_tile=True)


def _write_coherent_overlap(script: ScriptBuilder) -> None:
    """With KHR_blend_equation_advanced_coherent, overlapping primitives of one draw are blended in order."""
    _set_up_advanced_blending(script, Equation.SCREEN, "rgba8")
    require_feature(script.capabilities.is_advanced_blend_coherent, "KHR_blend_equation_advanced_coherent")
    script.add_draw(_INPUT_VARIANT, advanced=True, pass_count=2)


def _write_equation_changes(script: ScriptBuilder, use_separate_call: bool) -> None:
    """The equation changes between draws from OVERLAY to DARKEN, to FUNC_ADD, and back to DARKEN."""
    _set_up_advanced_blending(script, Equation.OVERLAY, "rgba8")
    script.add_draw(_INPUT_VARIANT, advanced=True)
    for equation in (Equation.DARKEN, Equation.FUNC_ADD, Equation.DARKEN):
        if use_separate_call and equation is Equation.FUNC_ADD:
            script.add_call("BlendEquationSeparate", *STATE_A.equations)
        else:
            script.add_call("BlendEquation", equation)
        script.add_draw(_INPUT_VARIANT, advanced=True)


def _write_masked_draw(script: ScriptBuilder) -> None:
    """The color mask applies to an advanced equation."""
    _set_up_advanced_blending(script, Equation.HARDLIGHT, "rgba8")
    script.set_color_mask(MASKS["rb"])
    script.add_draw(_INPUT_VARIANT, advanced=True)


def _write_disabled_draw(script: ScriptBuilder) -> None:
    """With blending disabled, an advanced equation has no effect."""
    _set_up_advanced_blending(script, Equation.HARDLIGHT, "rgba8")
    script.set_capability(DISABLE)
    script.add_draw(_INPUT_VARIANT, advanced=True)


def _write_indexed_equation(script: ScriptBuilder) -> None:
    """glBlendEquationi accepts an advanced equation."""
    _set_up_advanced_blending(script, Equation.HARDLIGHT, "rgba8", buffer=0)
    script.add_draw(_INPUT_VARIANT, advanced=True)


def _write_separate_call_errors(script: ScriptBuilder, buffer: int | None) -> None:
    """glBlendEquationSeparate and its indexed form reject every advanced equation, on all drivers."""
    script.set_state(STATE_A)
    for equation in ADVANCED_EQUATIONS:
        for pair in ((equation, equation), (equation, Equation.FUNC_ADD), (Equation.FUNC_ADD, equation)):
            script.add_call("BlendEquationSeparate", *pair, buffer=buffer)
            script.check_error()
    script.query_blend_state(buffer)


def _write_missing_layout_qualifier(script: ScriptBuilder) -> None:
    """A draw generates a GL error if the shader has no layout qualifier for the advanced equation."""
    _set_up_advanced_blending(script, Equation.MULTIPLY, "rgba8")
    if not script.capabilities.is_advanced_layout_required:
        raise UnsupportedError("NV_blend_equation_advanced does not require a layout qualifier")
    script.add_draw(_INPUT_VARIANT)


def _write_two_buffer_error(script: ScriptBuilder) -> None:
    """A draw to two draw buffers with an advanced equation generates a GL error."""
    _set_up_advanced_blending(script, Equation.MULTIPLY, "rgba8", "rgba8")
    if not script.capabilities.is_advanced_blend_single_buffer:
        raise UnsupportedError("NVX_blend_equation_advanced_multi_draw_buffers allows several draw buffers")
    script.add_draw(_INPUT_VARIANT, advanced=True)


def generate_cases() -> Iterator[ScriptCase]:
    for format_name, equation in itertools.product(("rgba8", "rgba16f", "srgb8_alpha8", "rgb8"), ADVANCED_EQUATIONS):
        write_steps = partial(_write_equation, equation=equation, format_name=format_name)
        yield GROUP.create_case(
            f"{format_name}.{get_token(equation)}", write_steps, formats=(format_name,), quick=format_name == "rgba8"
        )
    yield GROUP.create_case(
        "multisample",
        partial(_write_equation, equation=Equation.OVERLAY, format_name="rgba8", template=MULTISAMPLE_TEMPLATE),
    )
    yield GROUP.create_case("overlap.barrier", _write_overlap_with_barrier, quick=True)
    yield GROUP.create_case("overlap.coherent", _write_coherent_overlap)
    yield GROUP.create_case("switch.equation", partial(_write_equation_changes, use_separate_call=False))
    yield GROUP.create_case("switch.equation_separate", partial(_write_equation_changes, use_separate_call=True))
    yield GROUP.create_case("context.masked", _write_masked_draw)
    yield GROUP.create_case("context.disabled", _write_disabled_draw)
    yield GROUP.create_case("context.indexed", _write_indexed_equation)
    yield GROUP.create_case(
        "error.equation_separate", partial(_write_separate_call_errors, buffer=None), formats=(), quick=True
    )
    yield GROUP.create_case(
        "error.equation_separate_indexed", partial(_write_separate_call_errors, buffer=0), formats=()
    )
    yield GROUP.create_case("error.no_layout_qualifier", _write_missing_layout_qualifier)
    yield GROUP.create_case("error.two_buffers", _write_two_buffer_error)
