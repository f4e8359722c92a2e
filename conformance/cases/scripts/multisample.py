"""Cases for framebuffers with four samples per pixel."""

import itertools
from collections.abc import Iterator
from functools import partial

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import ENABLE, MULTISAMPLE_TEMPLATE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import FACTOR_COVER_PARTS, MASKS, draw_factor_cover_part
from blendcheck.conformance.cases.scripts.source import write_discard
from blendcheck.conformance.cases.states import STATE_A, STATE_B
from blendcheck.references.capabilities import require_feature
from blendcheck.references.gl import GL
from blendcheck.references.script import Clear, Geometry

GROUP = CaseGroup("multisample", "Per-sample blending, shared edges, sample masks and alpha to one")


def _set_up_multisample_blending(script: ScriptBuilder, *format_names: str) -> None:
    script.create_framebuffer(*format_names, template=MULTISAMPLE_TEMPLATE)
    script.enable_blending()


def _write_factor_cover(script: ScriptBuilder, format_name: str, part: int) -> None:
    """The blend factors and equations apply to every sample."""
    script.create_framebuffer(format_name, template=MULTISAMPLE_TEMPLATE)
    draw_factor_cover_part(script, part)


def _write_shared_edge(script: ScriptBuilder, format_name: str) -> None:
    """A sample on the edge between two triangles is blended once."""
    _set_up_multisample_blending(script, format_name)
    script.add_draw(geometry=Geometry.RECTANGLE)


def _write_sample_masks(script: ScriptBuilder, format_name: str) -> None:
    """With SAMPLE_MASK enabled, each sample is blended only by the draws whose mask includes it."""
    _set_up_multisample_blending(script, format_name)
    require_feature(script.capabilities.supports_sample_access, "per-sample access")
    script.set_capability(ENABLE, GL.SAMPLE_MASK)
    for mask, state in ((0b0011, STATE_A), (0b0101, STATE_B)):
        script.add_call("SampleMaski", 0, mask)
        script.set_state(state)
        script.add_draw(reuse_tile=True)


def _write_alpha_to_one(script: ScriptBuilder) -> None:
    """SAMPLE_ALPHA_TO_ONE replaces source alpha before blending."""
    _set_up_multisample_blending(script, "rgba8")
    require_feature(script.capabilities.supports_alpha_to_one, "SAMPLE_ALPHA_TO_ONE")
    script.set_capability(ENABLE, GL.SAMPLE_ALPHA_TO_ONE)
    script.add_draw()


def _write_draw_after_clear(script: ScriptBuilder) -> None:
    """A draw after a clear blends every sample with the clear color."""
    _set_up_multisample_blending(script, "rgba8")
    script.add_steps(Clear((0.0, 1.0, 1.0, 0.0)))
    script.add_draw()


def _write_masked_draw(script: ScriptBuilder) -> None:
    """The color mask applies to every sample."""
    _set_up_multisample_blending(script, "rgba8")
    script.set_color_mask(MASKS["rb"])
    script.add_draw()


def _write_overlapping_triangles(script: ScriptBuilder) -> None:
    """Triangles that overlap within a draw are blended in order."""
    _set_up_multisample_blending(script, "rgba8")
    script.add_draw(pass_count=2)


def _write_per_buffer_states(script: ScriptBuilder) -> None:
    """Two multisample draw buffers have different blend states."""
    _set_up_multisample_blending(script, "rgba8", "rgba8")
    script.set_state(STATE_B, 1)
    script.add_draw()


def generate_cases() -> Iterator[ScriptCase]:
    for format_name, part in itertools.product(("rgba8", "rgba16f"), FACTOR_COVER_PARTS):
        yield GROUP.create_case(
            f"{format_name}.factors_{part}",
            partial(_write_factor_cover, format_name=format_name, part=part),
            formats=(format_name,),
        )
    for format_name in ("rgba8", "rgba16f", "srgb8_alpha8", "rgb565", "rgb10_a2"):
        for label, write_steps in (("shared_edge", _write_shared_edge), ("per_sample", _write_sample_masks)):
            yield GROUP.create_case(
                f"{format_name}.{label}",
                partial(write_steps, format_name=format_name),
                formats=(format_name,),
                quick=format_name == "rgba8",
            )
    yield GROUP.create_case("rgba8.alpha_to_one", _write_alpha_to_one)
    yield GROUP.create_case("rgba8.cleared", _write_draw_after_clear)
    yield GROUP.create_case("rgba8.masked", _write_masked_draw, quick=True)
    yield GROUP.create_case("rgba8.overlap", _write_overlapping_triangles)
    yield GROUP.create_case("rgba8.per_buffer", _write_per_buffer_states)
    yield GROUP.create_case("rgba8.discard", partial(write_discard, state=STATE_A, template=MULTISAMPLE_TEMPLATE))
