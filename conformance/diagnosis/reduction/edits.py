"""Edits that change one property of an observed script. The reducer and the variations are built from them."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from blendcheck.conformance.cases.inputs import CONSTANT_VARIANTS, generate_tile_inputs, list_pixel_variants
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, get_state_group
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FORMATS, FloatArray, Format
from blendcheck.references.gl import GL
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import (
    Attachment,
    Blit,
    Draw,
    Framebuffer,
    Geometry,
    ShaderVariant,
    StateCall,
    Step,
    StorageType,
    TileInputs,
    Upload,
)
from blendcheck.references.state import BlendState

# The fixed seed of experiment inputs, so that finding ids are independent of the run's seed.
_INPUT_SEED = 0


def replace_steps(drawn_tile: DrawnTile, steps: Iterable[Step]) -> Experiment:
    return Experiment(replace(drawn_tile.focus.script, steps=tuple(steps)), drawn_tile.location)


def change_draws(drawn_tile: DrawnTile, change: Callable[[Draw], Draw]) -> Experiment:
    return replace_steps(
        drawn_tile, (change(step) if isinstance(step, Draw) else step for step in drawn_tile.focus.script.steps)
    )


def replace_framebuffer(drawn_tile: DrawnTile, framebuffer: Framebuffer) -> Experiment:
    framebuffers = list(drawn_tile.focus.script.framebuffers)
    framebuffers[drawn_tile.location.framebuffer_index] = framebuffer
    return Experiment(replace(drawn_tile.focus.script, framebuffers=tuple(framebuffers)), drawn_tile.location)


def replace_attachment(drawn_tile: DrawnTile, index: int, attachment: Attachment) -> Experiment:
    attachments = list(drawn_tile.focus.framebuffer.attachments)
    attachments[index] = attachment
    return replace_framebuffer(drawn_tile, replace(drawn_tile.focus.framebuffer, attachments=tuple(attachments)))


def set_calls(drawn_tile: DrawnTile, calls: Iterable[StateCall], step_index: int) -> Experiment:
    """Make the state that `calls` set current at `step_index`.

    The call that set the old value is edited in place, since one more call might hide stale state.
    """
    steps = list(drawn_tile.focus.script.steps)
    new_calls = []
    for call in calls:
        for index in reversed(range(step_index)):
            old_call = steps[index]
            is_same_group = isinstance(old_call, StateCall) and get_state_group(old_call) == get_state_group(call)
            if (
                is_same_group
                and isinstance(old_call, StateCall)
                and old_call.buffer in (None, drawn_tile.focus.buffer_index)
            ):
                steps[index] = replace(call, buffer=old_call.buffer, suffix=old_call.suffix)
                break
        else:
            new_calls.append(call)
    return replace_steps(drawn_tile, [*new_calls, *steps])


def get_blend_state(drawn_tile: DrawnTile, step_index: int) -> BlendState:
    return drawn_tile.focus.snapshots[step_index].buffers[drawn_tile.focus.buffer_index].state


def set_blend_state(drawn_tile: DrawnTile, state: BlendState, step_index: int) -> Experiment:
    old_calls = build_state_calls(get_blend_state(drawn_tile, step_index))
    return set_calls(drawn_tile, [call for call in build_state_calls(state) if call not in old_calls], step_index)


def _has_advanced_draw(drawn_tile: DrawnTile) -> bool:
    return any(write.buffer.state.is_advanced for write in (drawn_tile.focus, *drawn_tile.writes))


def list_input_tiles(drawn_tile: DrawnTile, color_format: Format | None = None) -> dict[str, TileInputs]:
    """Return the standard inputs by variant, the default first. An advanced equation needs premultiplied colors."""
    color_format = color_format or drawn_tile.color_format
    if _has_advanced_draw(drawn_tile) and not color_format.is_integer:
        variants: tuple[str, ...] = ("premultiplied", "related")
    else:
        variants = ("",) if color_format.is_integer else ("", *list_pixel_variants(color_format))
    return {variant: generate_tile_inputs(color_format, variant, _INPUT_SEED) for variant in variants}


def list_constants(drawn_tile: DrawnTile) -> list[tuple[float, ...]]:
    """Return the standard blend constants, with that of the default variant first."""
    color_format = FORMATS["rgba8"] if drawn_tile.color_format.is_integer else drawn_tile.color_format
    return [generate_tile_inputs(color_format, variant, _INPUT_SEED).constant for variant in ("", *CONSTANT_VARIANTS)]


def get_editable_draw(drawn_tile: DrawnTile) -> Draw | None:
    """Return the focus draw if each of its pixels may have any color."""
    draw = drawn_tile.focus.step
    if (
        not isinstance(draw, Draw)
        or not drawn_tile.writes
        or GL.SAMPLE_ALPHA_TO_COVERAGE in drawn_tile.focus.snapshot.enabled_capabilities
    ):
        return None
    return draw if draw.shader is ShaderVariant.WHOLE and draw.geometry is not Geometry.RECTANGLE else None


def replace_source(draw: Draw, buffer_index: int, source: FloatArray) -> Draw:
    outputs = list(draw.outputs)
    outputs[buffer_index] = np.array([source] * len(outputs[buffer_index]))
    return replace(draw, outputs=tuple(outputs))


def replace_focus_draw(drawn_tile: DrawnTile, draw: Draw) -> Experiment:
    steps = list(drawn_tile.focus.script.steps)
    steps[drawn_tile.focus.step_index] = draw
    return replace_steps(drawn_tile, steps)


def resolve_format(framebuffer: Framebuffer, index: int, name: str, capabilities: Capabilities) -> Format | None:
    """Return the format `name` as attachment `index` would have it, or None if the driver cannot render to it."""
    if framebuffer.storage is StorageType.WINDOW:
        return FORMATS[name] if name in capabilities.default_framebuffer_formats else None
    image_kind = framebuffer.get_image_kind(framebuffer.attachments_by_index[index].storage)
    return capabilities.resolve_format(name, image_kind) if name in capabilities.format_bits else None


def replace_destination(drawn_tile: DrawnTile, texels: FloatArray) -> Experiment:
    index = drawn_tile.location.attachment_index
    attachment = drawn_tile.focus.framebuffer.attachments_by_index[index]
    return replace_attachment(drawn_tile, index, replace(attachment, destination=texels))


def set_format(drawn_tile: DrawnTile, new_format: Format) -> Experiment:
    """A standard input becomes the same variant for `new_format`. Any other input keeps its linear values."""
    old_attachment = drawn_tile.focus.framebuffer.attachments_by_index[drawn_tile.location.attachment_index]
    old_format = drawn_tile.color_format
    new_tiles = list_input_tiles(drawn_tile, new_format)
    tile_pairs = [(old, new_tiles[key]) for key, old in list_input_tiles(drawn_tile).items() if key in new_tiles]

    def convert_color(color: FloatArray, get_input: Callable[[TileInputs], FloatArray]) -> FloatArray:
        return next((get_input(new) for old, new in tile_pairs if np.array_equal(color, get_input(old))), color)

    def convert_texels(texels: FloatArray) -> FloatArray:
        standard_texels = convert_color(texels, lambda inputs: inputs.destination)
        return (
            new_format.quantize_color(old_format.decode_texels(texels))
            if standard_texels is texels
            else standard_texels
        )

    def convert_step(index: int, step: Step) -> Step:
        if (
            isinstance(step, Upload | Blit)
            and drawn_tile.focus.snapshots[index].framebuffer_index == drawn_tile.location.framebuffer_index
        ):
            return replace(step, texel_values=convert_texels(step.texel_values))
        if index == drawn_tile.focus.step_index and (draw := get_editable_draw(drawn_tile)):
            source = convert_color(draw.outputs[drawn_tile.focus.buffer_index][0], lambda inputs: inputs.source)
            return replace_source(draw, drawn_tile.focus.buffer_index, source)
        return step

    attachment = replace(old_attachment, format=new_format, destination=convert_texels(old_attachment.destination))
    script, location = replace_attachment(drawn_tile, drawn_tile.location.attachment_index, attachment)
    steps = tuple(convert_step(index, step) for index, step in enumerate(script.steps))
    return Experiment(replace(script, steps=steps), location)
