"""Sets a variable of the state table in a script. A `ContextVariable` or a `FieldVariable` needs no code here."""

from dataclasses import replace
from typing import Any

import numpy as np

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.variable import ContextVariable, FieldVariable, Scope, Variable
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, DrawState, get_state_group
from blendcheck.conformance.diagnosis.reduction.edits import set_calls
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.references.blending import ALL_CHANNELS
from blendcheck.references.script import (
    Draw,
    DrawBufferTracker,
    Framebuffer,
    Geometry,
    Script,
    ShaderVariant,
    StateCall,
)


def _get_draw_fields(draw: Draw, variable: Variable, value: Any, default_geometry: Geometry) -> dict[str, Any]:
    """Return the fields of `draw` that give `value` to `variable`. A Boolean variable can only be turned off."""
    if isinstance(variable, FieldVariable):
        return {variable.field_name: value}
    if variable is state_table.GEOMETRY:
        return {"geometry": value or default_geometry}
    if variable is state_table.OMITTED_OUTPUTS:
        return {"omitted_outputs": state_table.list_output_omissions(len(draw.outputs))[value]}
    fields_if_off: dict[Variable, dict[str, Any]] = {
        state_table.SECOND_OUTPUT: {"second_source": None},
        state_table.PARTIAL_OUTPUT: {"output_mask": ALL_CHANNELS},
        state_table.DISCARD: {"keep_mask": None},
        state_table.OVERLAP: {"outputs": tuple(passes[-1:] for passes in draw.outputs)},
    }
    return {} if value else fields_if_off[variable]


def _adapt_colors(draw: Draw) -> Draw:
    """Replace the colors of `draw` that its shader and its geometry cannot produce."""
    shader = draw.shader
    colors = np.array(draw.outputs)  # Shape (outputs, passes, pixels, 4).
    keep_mask = None if draw.geometry is Geometry.RECTANGLE else draw.keep_mask
    if not shader.reads_varying:
        colors[:] = colors[0, 0]
    if shader is ShaderVariant.UNIFORM or (draw.geometry is Geometry.RECTANGLE and not shader.reads_texture):
        colors[:] = colors[:, :, -1:]
    if shader is ShaderVariant.UNIFORM_AND_TEXEL:
        colors[..., :3] = colors[:, :, -1:, :3]
    if shader in (ShaderVariant.ALPHA_0, ShaderVariant.ALPHA_1):
        colors[..., 3] = shader is ShaderVariant.ALPHA_1
    if shader is ShaderVariant.LOWP:
        colors = np.clip(colors, 0, 1)
    return replace(draw, outputs=tuple(colors), keep_mask=keep_mask)


def _set_in_draws(script: Script, variable: Variable, value: Any, focus: DrawState | None) -> Script:
    tracker = DrawBufferTracker(script.framebuffers)
    steps = list(script.steps)
    for index, step in enumerate(steps):
        tracker.apply_step(step)
        if isinstance(step, Draw) and (focus is None or index == focus.step_index):
            default_geometry = Geometry.RECTANGLE if script.is_large else tracker.framebuffer.default_geometry
            draw = replace(step, **_get_draw_fields(step, variable, value, default_geometry))
            is_adapted = (draw.shader, draw.geometry) == (step.shader, step.geometry)
            steps[index] = draw if is_adapted else _adapt_colors(draw)
    return replace(script, steps=tuple(steps))


def _set_in_framebuffer(framebuffer: Framebuffer, variable: Variable, value: Any) -> Framebuffer:
    if isinstance(variable, FieldVariable):
        return replace(framebuffer, **{variable.field_name: value})
    assert variable is state_table.STORAGE
    attachments = tuple(item and replace(item, storage=None) for item in framebuffer.attachments)
    return replace(framebuffer, attachments=attachments, storage=value)


def _set_in_objects(script: Script, variable: Variable, value: Any, focus: DrawState | None) -> Script:
    """Set `variable` in the draw or the framebuffer of `focus`, or in all of them if `focus` is None."""
    if variable is state_table.LARGE_DRAW:
        return replace(script, is_large=value)
    if variable.scope is Scope.DRAW:
        return _set_in_draws(script, variable, value, focus)
    framebuffers = tuple(
        _set_in_framebuffer(item, variable, value) if focus is None or item is focus.framebuffer else item
        for item in script.framebuffers
    )
    return replace(script, framebuffers=framebuffers)


def reset_variable(script: Script, variable: Variable, focus: DrawState | None = None) -> Script:
    """Give `variable` its default value in the draw or the framebuffer of `focus`, or else in the whole script."""
    default_value = variable.values[variable.default_token]
    if not isinstance(variable, ContextVariable):
        return _set_in_objects(script, variable, default_value, focus)
    group = get_state_group(variable.build_call(default_value))
    steps = (step for step in script.steps if not isinstance(step, StateCall) or get_state_group(step) != group)
    return replace(script, steps=tuple(steps))


def set_variable(drawn_tile: DrawnTile, variable: Variable, value: Any) -> Experiment:
    focus = drawn_tile.focus
    if isinstance(variable, ContextVariable):
        return set_calls(drawn_tile, [variable.build_call(value)], focus.step_index)
    return Experiment(_set_in_objects(focus.script, variable, value, focus), drawn_tile.location)
