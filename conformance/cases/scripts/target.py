"""Cases for the default framebuffer, for RGB9_E5 and for large draws."""

import itertools
from collections.abc import Iterator
from functools import partial

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DEFAULT_FRAMEBUFFER_TEMPLATE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import (
    FACTOR_COVER_PARTS,
    MASKS,
    TYPICAL_STATES,
    draw_factor_cover_part,
)
from blendcheck.conformance.cases.states import STATE_B, build_factor_cover
from blendcheck.references.script import Clear, Geometry, ShaderVariant
from blendcheck.references.state import (
    BlendState,
)

GROUP = CaseGroup(
    "target", "The default framebuffer, RGB9_E5, and large draws in which equal inputs must give equal results"
)


def _write_window_factor_cover(script: ScriptBuilder, format_name: str, part: int) -> None:
    """The blend factors and equations apply to the default framebuffer."""
    script.create_framebuffer(format_name, template=DEFAULT_FRAMEBUFFER_TEMPLATE)
    draw_factor_cover_part(script, part)


def _write_window_masks(script: ScriptBuilder, format_name: str) -> None:
    """Color masks apply to the default framebuffer, for which a browser may also mask alpha internally."""
    script.create_framebuffer(format_name, template=DEFAULT_FRAMEBUFFER_TEMPLATE)
    script.enable_blending(STATE_B)
    for letters in ("ga", "rgba"):
        script.set_color_mask(MASKS[letters])
        script.add_draw()
    script.add_draw(reuse_tile=True)
    script.query_blend_state()


def _write_window_and_texture(script: ScriptBuilder, format_name: str) -> None:
    """Blending is correct after the binding changes between the default framebuffer and a texture."""
    script.create_framebuffer(format_name, template=DEFAULT_FRAMEBUFFER_TEMPLATE)
    script.create_framebuffer("rgba8")
    script.enable_blending(STATE_B)
    for framebuffer_index in (0, 1, 0):
        script.bind_framebuffer(framebuffer_index)
        script.add_draw()


def _write_large_rectangle(script: ScriptBuilder, format_name: str, state: BlendState, shader: ShaderVariant) -> None:
    """In a large rectangle, equal inputs give equal results at every position."""
    script.is_large = True
    script.create_framebuffer(format_name)
    script.enable_blending(state)
    script.add_draw(geometry=Geometry.RECTANGLE, shader=shader)


def _write_shared_exponent_factors(script: ScriptBuilder, variant: str) -> None:
    """The blend factors and equations apply to RGB9_E5, whose channels share an exponent."""
    script.create_framebuffer("rgb9_e5", variant=variant)
    for part in FACTOR_COVER_PARTS:
        draw_factor_cover_part(script, part, variant)


def _write_shared_exponent_masks(script: ScriptBuilder) -> None:
    """A masked RGB9_E5 channel is only encoded again. WebGL rejects a mask that differs in R, G and B."""
    for letters in ("rba", "g", "rg", "ba", "none"):
        script.bind_framebuffer(script.create_framebuffer("rgb9_e5"))
        script.enable_blending(STATE_B)
        script.set_color_mask(MASKS[letters])
        script.add_steps(Clear(script.get_tile_inputs().constant))
        script.check_error()
        script.add_draw()
        script.check_error()


def _generate_shared_exponent_cases() -> Iterator[ScriptCase]:
    create_case = partial(GROUP.create_case, formats=("rgb9_e5",))
    for variant in ("", "off_grid", "out_of_range", "denormal"):
        yield create_case(f"rgb9_e5.{variant or 'factors'}", partial(_write_shared_exponent_factors, variant=variant))
    yield create_case("rgb9_e5.masked", _write_shared_exponent_masks)


def generate_cases() -> Iterator[ScriptCase]:
    yield from _generate_shared_exponent_cases()
    for format_name in ("rgba8", "rgb8", "rgb565"):
        for part in FACTOR_COVER_PARTS:
            write_steps = partial(_write_window_factor_cover, format_name=format_name, part=part)
            yield GROUP.create_case(
                f"window.{format_name}.factors_{part}", write_steps, formats=(format_name,), quick=part == 0
            )
        yield GROUP.create_case(
            f"window.{format_name}.masked",
            partial(_write_window_masks, format_name=format_name),
            formats=(format_name,),
        )
        write_steps = partial(_write_window_and_texture, format_name=format_name)
        yield GROUP.create_case(f"window.{format_name}.and_texture", write_steps, formats=(format_name, "rgba8"))
    for format_name, labels in (
        ("rgba8", ("replace", "additive", "over", "premultiplied_over", "separate")),
        ("bgra8", ("over", "premultiplied_over")),
        ("rgb565", ("over",)),
        ("rgba16f", ("separate",)),
    ):
        for label, shader in itertools.product(labels, (ShaderVariant.TEXTURE, ShaderVariant.UNIFORM)):
            write_steps = partial(
                _write_large_rectangle, format_name=format_name, state=TYPICAL_STATES[label], shader=shader
            )
            quick = (format_name, label, shader) == ("rgba8", "over", ShaderVariant.TEXTURE)
            yield GROUP.create_case(
                f"large.{format_name}.{label}.{shader.value}", write_steps, formats=(format_name,), quick=quick
            )
    # A driver may also have a fast path for fully covered tiles with uncommon blend states.
    for state_index, state in enumerate(build_factor_cover()):
        yield GROUP.create_case(
            f"large.rgba8.factors_{state_index}",
            partial(_write_large_rectangle, format_name="rgba8", state=state, shader=ShaderVariant.TEXTURE),
        )
