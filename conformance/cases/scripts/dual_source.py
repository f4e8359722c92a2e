"""Cases that combine dual-source blending with other state. Sweep batches test the SRC1 factors themselves."""

from collections.abc import Iterator
from functools import partial

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, MULTISAMPLE_TEMPLATE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.conformance.cases.states import STATE_A, STATE_B, make_symmetric_state
from blendcheck.references.capabilities import require_feature
from blendcheck.references.state import (
    DUAL_SOURCE_FACTORS,
    FACTOR_COLUMNS,
    BlendState,
    Factor,
    get_token,
)

GROUP = CaseGroup("dual_source", "The SRC1 factors, state changes to and from them, and their errors")
_DUAL_SOURCE_STATE = make_symmetric_state(Factor.SRC1_COLOR, Factor.ONE_MINUS_SRC1_ALPHA)
_SINGLE_SRC1_FACTOR_STATE = STATE_B._replace(src_rgb=Factor.SRC1_COLOR)


def _write_factor_change(script: ScriptBuilder, column: int, same_program: bool) -> None:
    """One factor changes to SRC1_ALPHA and back between draws."""
    script.create_framebuffer("rgba8")
    script.enable_blending()
    for state in (STATE_A, STATE_A.replace_parameter(column, Factor.SRC1_ALPHA), STATE_A):
        script.set_state(state)
        script.add_draw(dual_source=same_program or state != STATE_A)


def _write_masked_draw(script: ScriptBuilder) -> None:
    """The color mask applies to dual-source blending."""
    script.create_framebuffer("rgba8")
    script.enable_blending(_DUAL_SOURCE_STATE)
    script.set_color_mask(MASKS["rb"])
    script.add_draw(dual_source=True)


def _write_disabled_draw(script: ScriptBuilder) -> None:
    """With blending disabled, the first source color is written."""
    script.create_framebuffer("rgba8")
    script.enable_blending(_DUAL_SOURCE_STATE)
    script.set_capability(DISABLE)
    script.add_draw(dual_source=True)


def _write_indexed_state(script: ScriptBuilder) -> None:
    """The indexed blend calls accept SRC1 factors."""
    script.create_framebuffer("rgba8")
    script.enable_blending(_DUAL_SOURCE_STATE)
    script.set_state(STATE_B)
    script.set_state(_DUAL_SOURCE_STATE, 0)
    script.add_draw(dual_source=True)


def _write_multisample_draw(script: ScriptBuilder) -> None:
    """SRC1 factors apply to every sample of a multisample framebuffer."""
    script.create_framebuffer("rgba8", template=MULTISAMPLE_TEMPLATE)
    script.enable_blending(_DUAL_SOURCE_STATE)
    script.add_draw(dual_source=True)


def _write_too_many_buffers(
    script: ScriptBuilder, state: BlendState, buffer: int | None = None, is_blend_enabled: bool = True
) -> None:
    """A SRC1 factor with too many draw buffers makes a draw generate a GL error, even if blending is disabled."""
    require_feature(script.capabilities.supports_dual_source, "dual-source blending")
    script.create_framebuffer(*["rgba8"] * (script.capabilities.max_dual_source_draw_buffers + 1))
    script.enable_blending(STATE_B)
    script.set_state(state, buffer)
    if not is_blend_enabled:
        script.set_capability(DISABLE)
    script.add_draw(dual_source=True)


def _write_buffer_count_recovery(script: ScriptBuilder) -> None:
    """After the error for too many draw buffers, a dual-source draw to one draw buffer succeeds."""
    _write_too_many_buffers(script, _SINGLE_SRC1_FACTOR_STATE)
    script.check_error()
    script.set_draw_buffers(0)
    script.add_draw(dual_source=True)


def _write_missing_second_output(script: ScriptBuilder) -> None:
    """In WebGL, a draw with a SRC1 factor generates a GL error if the shader has no second output."""
    if not script.capabilities.is_webgl:
        raise UnsupportedError("outside WebGL, the result is undefined if the shader has no second source color")
    script.create_framebuffer("rgba8")
    script.enable_blending(_DUAL_SOURCE_STATE)
    script.add_draw()


def generate_cases() -> Iterator[ScriptCase]:
    for column, factor in zip(FACTOR_COLUMNS, DUAL_SOURCE_FACTORS, strict=True):
        slot = BlendState._fields[column]
        write_steps = partial(_write_factor_change, column=column, same_program=True)
        yield GROUP.create_case(f"switch.{slot}.same_program", write_steps, quick=slot == "dst_rgb")
        yield GROUP.create_case(
            f"switch.{slot}.new_program", partial(_write_factor_change, column=column, same_program=False)
        )
        write_steps = partial(_write_too_many_buffers, state=STATE_B.replace_parameter(column, factor))
        yield GROUP.create_case(f"error.too_many_buffers.{slot}.{get_token(factor)}", write_steps)
    yield GROUP.create_case(
        "error.too_many_buffers.disabled",
        partial(_write_too_many_buffers, state=_SINGLE_SRC1_FACTOR_STATE, is_blend_enabled=False),
    )
    yield GROUP.create_case(
        "error.too_many_buffers.buffer_0", partial(_write_too_many_buffers, state=_SINGLE_SRC1_FACTOR_STATE, buffer=0)
    )
    yield GROUP.create_case("error.too_many_buffers.then_one", _write_buffer_count_recovery)
    yield GROUP.create_case("error.no_second_output", _write_missing_second_output)
    yield GROUP.create_case("context.masked", _write_masked_draw)
    yield GROUP.create_case("context.disabled", _write_disabled_draw)
    yield GROUP.create_case("context.indexed", _write_indexed_state)
    yield GROUP.create_case("context.multisample", _write_multisample_draw)
