"""Cases for the FRAMEBUFFER_SRGB capability."""

import itertools
from collections.abc import Iterator
from functools import partial

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, ENABLE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import FACTOR_COVER_PARTS, draw_factor_cover_part
from blendcheck.references.capabilities import require_feature
from blendcheck.references.gl import GL

GROUP = CaseGroup("srgb", "FRAMEBUFFER_SRGB on and off")


def _write_srgb_disabled_draws(script: ScriptBuilder, part: int) -> None:
    """With FRAMEBUFFER_SRGB disabled, an sRGB attachment is blended as if it were linear."""
    require_feature(script.capabilities.supports_srgb_write_control, "FRAMEBUFFER_SRGB capability")
    script.create_framebuffer("srgb8_alpha8")
    script.set_capability(DISABLE, GL.FRAMEBUFFER_SRGB)
    draw_factor_cover_part(script, part)


def _write_srgb_toggle(script: ScriptBuilder, format_name: str, is_blend_enabled: bool) -> None:
    """A change of FRAMEBUFFER_SRGB applies to the next draw, and affects only sRGB attachments."""
    require_feature(script.capabilities.supports_srgb_write_control, "FRAMEBUFFER_SRGB capability")
    script.create_framebuffer(format_name)
    script.enable_blending()
    if not is_blend_enabled:
        script.set_capability(DISABLE)
    for call_name in (ENABLE, DISABLE, ENABLE):
        script.set_capability(call_name, GL.FRAMEBUFFER_SRGB)
        script.add_draw()


def generate_cases() -> Iterator[ScriptCase]:
    for part in FACTOR_COVER_PARTS:
        yield GROUP.create_case(
            f"off.factors_{part}", partial(_write_srgb_disabled_draws, part=part), formats=("srgb8_alpha8",)
        )
    for format_name, is_blend_enabled in itertools.product(("srgb8_alpha8", "rgba8"), (True, False)):
        label = "blend" if is_blend_enabled else "no_blend"
        write_steps = partial(_write_srgb_toggle, format_name=format_name, is_blend_enabled=is_blend_enabled)
        yield GROUP.create_case(
            f"toggle.{format_name}.{label}", write_steps, formats=(format_name,), quick=is_blend_enabled
        )
