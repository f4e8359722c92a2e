"""Cases for the origin of the source color (uniform, texture or vertex attribute), and for discard."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from blendcheck.conformance.cases.application_states import APPLICATION_STATES, PRESET_STATES
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import ScriptBuilder
from blendcheck.conformance.cases.scripts.common import TYPICAL_STATES
from blendcheck.references.script import PIXELS_PER_TILE, Framebuffer, Geometry, ShaderVariant
from blendcheck.references.state import (
    BlendState,
    Operand,
)

GROUP = CaseGroup("source", "Color from a uniform, a texture and a vertex; discard")
_SHADERS = {"uniform": ShaderVariant.UNIFORM, "texture": ShaderVariant.TEXTURE, "vertex": ShaderVariant.WHOLE}
# The indices of the source pixels with alpha 0, alpha 1 and a random alpha.
_PIXEL_INDICES = (4, 5, PIXELS_PER_TILE - 1)
_APPLICATION_STATES_PER_CASE = 25


def _write_rectangles(script: ScriptBuilder, format_name: str, state: BlendState, shader: ShaderVariant) -> None:
    """Rectangles are blended correctly with a source color from a uniform, a texture or a vertex attribute."""
    script.create_framebuffer(format_name)
    script.enable_blending(state)
    for pixel in _PIXEL_INDICES[-1:] if shader is ShaderVariant.TEXTURE else _PIXEL_INDICES:
        script.add_draw(geometry=Geometry.RECTANGLE, shader=shader, pixel_index=pixel)


def _write_application_states(script: ScriptBuilder, states: list[BlendState], shader: ShaderVariant) -> None:
    """The blend states of real software apply to rectangles, for which a driver may have specialized code."""
    script.create_framebuffer("rgba8")
    script.enable_blending()
    for state in script.filter_supported_states(states):
        script.set_state(state)
        script.add_draw(geometry=Geometry.RECTANGLE, shader=shader)


def _generate_application_cases(origin: str, states: tuple[BlendState, ...]) -> Iterator[ScriptCase]:
    single_source_states = [state for state in states if not state.uses_operand(Operand.SECOND_SOURCE)]
    for part, start in enumerate(range(0, len(single_source_states), _APPLICATION_STATES_PER_CASE)):
        part_states = single_source_states[start : start + _APPLICATION_STATES_PER_CASE]
        write_steps = partial(_write_application_states, states=part_states, shader=_SHADERS[origin])
        yield GROUP.create_case(f"{origin}.rgba8.applications_{part}", write_steps)


def write_discard(script: ScriptBuilder, state: BlendState, template: Framebuffer | None = None) -> None:
    """A discarded fragment does not change its pixel."""
    script.create_framebuffer("rgba8", template=template)
    script.enable_blending(state)
    script.add_draw(geometry=Geometry.CELLS, keep_mask=np.arange(PIXELS_PER_TILE) % 3 > 0)


def generate_cases() -> Iterator[ScriptCase]:
    for (origin, shader), (label, state) in itertools.product(_SHADERS.items(), TYPICAL_STATES.items()):
        for format_name in ("rgba8", "rgba16f") if label in ("over", "separate") else ("rgba8",):
            write_steps = partial(_write_rectangles, format_name=format_name, state=state, shader=shader)
            quick = (format_name, label) == ("rgba8", "over")
            yield GROUP.create_case(f"{origin}.{format_name}.{label}", write_steps, formats=(format_name,), quick=quick)
    for label in ("replace", "separate"):
        yield GROUP.create_case(f"discard.{label}", partial(write_discard, state=TYPICAL_STATES[label]))
    yield from _generate_application_cases("texture", APPLICATION_STATES)
    yield from _generate_application_cases("uniform", PRESET_STATES)
