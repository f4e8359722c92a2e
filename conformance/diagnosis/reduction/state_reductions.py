"""Reductions that reset a piece of state, or simplify a framebuffer, a shader or an input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.variable import Scope, Variable
from blendcheck.conformance.diagnosis.conditions.features import FORMAT_CLASSES, list_format_classes
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile
from blendcheck.conformance.diagnosis.reduction import edits
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.conformance.diagnosis.reduction.variable_edits import reset_variable
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FloatArray
from blendcheck.references.script import (
    StateCall,
)
from blendcheck.references.state import BlendState

# The parameters that are reset together: each channel group, each parameter, then each in both channel groups.
_RESET_COLUMNS = ((3, 4, 5), (0, 1, 2), (0,), (1,), (2,), (3,), (4,), (5,), (0, 3), (1, 4), (2, 5))


def reset_object_variable(variable: Variable, drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Reset a variable of the draws or the framebuffers: in all of them, or else at the focus."""
    focus = drawn_tile.focus
    script = focus.script
    step_indices = {focus.step_index, *focus.earlier_draw_indices}
    changed_indices = {
        step_index
        for step_index in step_indices
        for buffer_index in range(len(focus.snapshots[step_index].draw_buffers) if variable.is_indexed else 1)
        if variable.read_token(ResolvedDraw(script, focus.snapshots, step_index, buffer_index))
        != variable.default_token
    }
    if changed_indices:
        yield Experiment(reset_variable(script, variable), drawn_tile.location)
    is_in_other_objects = len(changed_indices) > 1 and (variable.scope is Scope.DRAW or len(script.framebuffers) > 1)
    if is_in_other_objects and focus.step_index in changed_indices and variable is not state_table.LARGE_DRAW:
        yield Experiment(reset_variable(script, variable, focus), drawn_tile.location)


def reuse_context(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    if drawn_tile.focus.script.needs_new_context:
        yield Experiment(replace(drawn_tile.focus.script, needs_new_context=False), drawn_tile.location)


def reset_blend_states(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Reset parameters to their initial values: in the state at the focus, then in the previous state."""
    for step_index in (drawn_tile.focus.step_index, drawn_tile.focus.previous_index):
        if step_index is None:
            continue
        state = edits.get_blend_state(drawn_tile, step_index)
        simpler_states = {}
        for columns in _RESET_COLUMNS:
            simpler = BlendState.from_row(
                [BlendState()[column] if column in columns else state[column] for column in range(6)]
            )
            if simpler != state and (simpler.equation_rgb == simpler.equation_alpha or not state.is_advanced):
                simpler_states[simpler] = edits.set_blend_state(drawn_tile, simpler, step_index)
        yield from simpler_states.values()


def _list_simpler_inputs(current_input: FloatArray, standard_inputs: list[FloatArray]) -> Iterator[FloatArray]:
    """Yield those of `standard_inputs` that come before `current_input`."""
    for standard in standard_inputs:
        if np.array_equal(standard, current_input):
            return
        yield standard


def simplify_inputs(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    focus = drawn_tile.focus
    if not drawn_tile.writes:
        return
    tiles = edits.list_input_tiles(drawn_tile).values()
    destination = focus.framebuffer.attachments_by_index[drawn_tile.location.attachment_index].destination
    for texels in _list_simpler_inputs(destination, [inputs.destination for inputs in tiles]):
        yield edits.replace_destination(drawn_tile, texels)
    if draw := edits.get_editable_draw(drawn_tile):
        for source in _list_simpler_inputs(draw.outputs[focus.buffer_index][0], [inputs.source for inputs in tiles]):
            yield edits.replace_focus_draw(drawn_tile, edits.replace_source(draw, focus.buffer_index, source))
        if draw.second_source is not None:
            for source in _list_simpler_inputs(draw.second_source, [inputs.second_source for inputs in tiles]):
                yield edits.replace_focus_draw(drawn_tile, replace(draw, second_source=source))
    plain_constant = edits.list_constants(drawn_tile)[0]
    if focus.blend.constant != plain_constant:
        yield edits.set_calls(drawn_tile, [StateCall("BlendColor", plain_constant)], focus.step_index)


def simplify_formats(capabilities: Capabilities, drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Use the default format. Another attachment that needs its format gets one that is in fewer classes."""
    framebuffer = drawn_tile.focus.framebuffer
    for index, attachment in framebuffer.attachments_by_index.items():
        is_focus = index == drawn_tile.location.attachment_index
        names = [capabilities.default_format_name]
        if not is_focus and len(classes := list_format_classes(attachment.format)) > 1:
            names += [FORMAT_CLASSES[name][0] for name in classes]
        for name in names if attachment.format.name != names[0] else ():
            color_format = edits.resolve_format(framebuffer, index, name, capabilities)
            if color_format and is_focus:
                yield edits.set_format(drawn_tile, color_format)
            elif color_format:
                texels = color_format.quantize_color(attachment.format.decode_texels(attachment.destination))
                simpler = replace(attachment, format=color_format, destination=texels)
                yield edits.replace_attachment(drawn_tile, index, simpler)
