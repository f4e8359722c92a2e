"""Cases for blending with DITHER enabled."""

from collections.abc import Iterator
from functools import partial

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import ENABLE, ScriptBuilder
from blendcheck.conformance.cases.states import COMMON_STATES, STATE_A, STATE_B
from blendcheck.references.gl import GL

GROUP = CaseGroup("dither", "Blending with dithering on")


def _write_dithered_draws(script: ScriptBuilder, format_name: str) -> None:
    """A dithered result is one of the two representable values adjacent to the blend result."""
    script.create_framebuffer(format_name)
    script.enable_blending()
    script.set_capability(ENABLE, GL.DITHER)
    for state, variant in ((STATE_A, ""), (STATE_B, "off_grid"), (COMMON_STATES["over"], "")):
        script.set_state(state)
        script.add_draw(variant)


def generate_cases() -> Iterator[ScriptCase]:
    for format_name in ("rgba8", "rgb565", "rgba4", "rgb5_a1", "rgb10_a2", "rgba16f"):
        yield GROUP.create_case(
            format_name,
            partial(_write_dithered_draws, format_name=format_name),
            formats=(format_name,),
            quick=format_name in ("rgba8", "rgb565"),
        )
