"""Cases for glColorMask, with blending enabled and disabled, and per draw buffer."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import cast

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.conformance.cases.states import COMMON_STATES, STATE_B, make_symmetric_state
from blendcheck.references.blending import ColorMask
from blendcheck.references.capabilities import require_feature
from blendcheck.references.formats import BLENDABLE_FORMATS
from blendcheck.references.script import Clear
from blendcheck.references.state import (
    BlendState,
    Equation,
    Factor,
)

GROUP = CaseGroup("mask", "All 16 color masks, with blending on and off, and per buffer")
_FAST_PATH_STATES = {
    "replace": COMMON_STATES["replace"],
    "over": COMMON_STATES["over"],
    "max": make_symmetric_state(Factor.ONE, Factor.ONE, Equation.MAX),
}


def _write_masked_draw(script: ScriptBuilder, format_name: str, mask: ColorMask, state: BlendState | None) -> None:
    """Masked channels are unchanged, and blend factors still read their values."""
    script.create_framebuffer(format_name)
    script.enable_blending(state or STATE_B)
    if state is None:
        script.set_capability(DISABLE)
    else:
        require_feature(
            not script.capabilities.is_blending_unsupported(BLENDABLE_FORMATS[format_name]), "EXT_float_blend"
        )
    script.set_color_mask(mask)
    script.add_draw()


def _write_complementary_masks(script: ScriptBuilder, mask: ColorMask, is_blend_enabled: bool) -> None:
    """Two draw buffers have complementary color masks."""
    script.create_framebuffer("rgba8", "rgba8")
    script.enable_blending(STATE_B)
    if not is_blend_enabled:
        script.set_capability(DISABLE)
    script.set_color_mask(cast(ColorMask, tuple(not is_written for is_written in mask)), 0)
    script.set_color_mask(mask, 1)
    script.add_draw()


def _write_distinct_masks(script: ScriptBuilder) -> None:
    """Every draw buffer has a different color mask."""
    script.create_framebuffer(*["rgba8"] * max(script.buffer_count, 2))
    script.enable_blending(STATE_B)
    for buffer in range(script.buffer_count):
        script.set_color_mask(list(MASKS.values())[(7 * buffer + 1) % 16], buffer)
    script.query_buffers()
    script.add_draw()


def _write_masked_clear(script: ScriptBuilder) -> None:
    """The color mask applies to a clear, and a later unmasked draw writes every channel."""
    script.create_framebuffer("rgba8")
    script.enable_blending(STATE_B)
    script.set_color_mask(MASKS["ra"])
    script.add_steps(Clear(script.get_tile_inputs("const_grey").constant))
    script.set_color_mask(MASKS["rgba"])
    script.add_draw()


def _generate_format_cases(format_name: str) -> Iterator[ScriptCase]:
    uses_all_masks = format_name in ("rgba8", "rgba16f")
    for letters, mask in MASKS.items():
        # For every two channels, one of the masks "rg", "rb" and "ba" enables exactly one of them.
        if (
            uses_all_masks
            or letters in ("rg", "rb", "ba")
            or (letters == "rgb" and BLENDABLE_FORMATS[format_name].has_alpha)
        ):
            write_steps = partial(_write_masked_draw, format_name=format_name, mask=mask, state=STATE_B)
            yield GROUP.create_case(
                f"{format_name}.{letters}.blend", write_steps, formats=(format_name,), quick=format_name == "rgba8"
            )
        if format_name == "rgba8" or (uses_all_masks and letters in ("rb", "ga")):
            write_steps = partial(_write_masked_draw, format_name=format_name, mask=mask, state=None)
            yield GROUP.create_case(
                f"{format_name}.{letters}.no_blend", write_steps, formats=(format_name,), quick=letters == "rb"
            )


def generate_cases() -> Iterator[ScriptCase]:
    for format_name in BLENDABLE_FORMATS:
        yield from _generate_format_cases(format_name)
    for (label, state), letters in itertools.product(_FAST_PATH_STATES.items(), ("rgb", "a", "g")):
        yield GROUP.create_case(
            f"rgba8.{letters}.{label}",
            partial(_write_masked_draw, format_name="rgba8", mask=MASKS[letters], state=state),
        )
    for letters, mask in MASKS.items():
        write_steps = partial(_write_complementary_masks, mask=mask, is_blend_enabled=True)
        yield GROUP.create_case(f"per_buffer.{letters}.blend", write_steps, quick=letters == "rb")
    for letters in ("rb", "none", "rgba"):
        yield GROUP.create_case(
            f"per_buffer.{letters}.no_blend",
            partial(_write_complementary_masks, mask=MASKS[letters], is_blend_enabled=False),
        )
    yield GROUP.create_case("every_buffer", _write_distinct_masks)
    yield GROUP.create_case("clear", _write_masked_clear)
