"""The operations that can precede a draw. Each leaves the state of the table as it was.

An operation that the driver or the framebuffer does not support adds no step.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.blend_calls import CALL_GROUPS, build_group_calls
from blendcheck.conformance.cases.generator.framebuffers import get_input_variant
from blendcheck.conformance.cases.generator.script_writer import ScriptWriter
from blendcheck.conformance.cases.inputs import compute_history_constant, round_to_float32
from blendcheck.conformance.cases.script_builder import DISABLE, ENABLE, rotate_pixels
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.conformance.cases.states import STATE_B
from blendcheck.references.blending import Color
from blendcheck.references.formats import FloatArray
from blendcheck.references.gl import GL
from blendcheck.references.script import Blit, Box, Clear, InterleavedOperation, Invalidate, Scissor, Upload
from blendcheck.references.state import Equation, Factor
from blendcheck.references.trace import BufferState

HISTORY_LENGTH = 20  # Exceeds the 16 variants of a state that some drivers keep, each with its own blend color.
_CLEARED_BOX = Box(3, 1, 5, 3)
_REPLACEMENT_OFFSET = 7


def _get_clear_color(writer: ScriptWriter, attachment_index: int) -> Color:
    color_format = writer.framebuffer.attachments_by_index[attachment_index].format
    texel_value = writer.script.get_tile_inputs("premultiplied", attachment_index).destination[-1]
    return cast(Color, tuple(round_to_float32(color_format.decode_texels(texel_value)).tolist()))


def _clear_one_buffer(writer: ScriptWriter) -> None:
    if active_buffers := writer.script.draw_buffer_tracker.list_active_buffers():
        buffer_index, attachment_index, _ = writer.rng.choose_item(active_buffers)
        writer.add_step_if_supported(Clear(_get_clear_color(writer, attachment_index), buffer_index))


def _clear_all_buffers(writer: ScriptWriter, color: Color | None = None) -> None:
    attachments = writer.framebuffer.attachments_by_index
    float_indices = [index for index, attachment in attachments.items() if not attachment.format.is_integer]
    if float_indices:
        writer.script.add_steps(Clear(color or _get_clear_color(writer, float_indices[0])))


def _clear_with_mask(writer: ScriptWriter) -> None:
    buffers = writer.buffers
    writer.set_state([buffer._replace(mask=MASKS["ra"]) for buffer in buffers], {})
    _clear_all_buffers(writer)
    writer.set_state(buffers, {})


def _clear_with_scissor(writer: ScriptWriter) -> None:
    was_enabled = writer.context_values[state_table.SCISSOR_TEST]
    writer.set_state(writer.buffers, {state_table.SCISSOR_TEST: True})
    writer.script.add_steps(Scissor(writer.tile_index, _CLEARED_BOX))
    _clear_all_buffers(writer)
    writer.set_state(writer.buffers, {state_table.SCISSOR_TEST: was_enabled})


def _get_replacement_texels(writer: ScriptWriter) -> FloatArray:
    inputs = writer.script.get_tile_inputs(get_input_variant(writer.settings), 0)
    return rotate_pixels(inputs.destination, _REPLACEMENT_OFFSET)


def _blit_to_tile(writer: ScriptWriter) -> None:
    writer.add_step_if_supported(Blit(writer.tile_index, _get_replacement_texels(writer)))


def _upload_to_tile(writer: ScriptWriter) -> None:
    if not writer.add_step_if_supported(Upload(writer.tile_index, _get_replacement_texels(writer))):
        writer.script.add_steps(InterleavedOperation.UPLOAD_OTHER_TEXTURE)


def _invalidate_last_attachment(writer: ScriptWriter) -> None:
    if last_index := len(writer.framebuffer.attachments) - 1:
        writer.add_step_if_supported(Invalidate(last_index))


def _add_interleaved_operation(operation: InterleavedOperation, writer: ScriptWriter) -> None:
    writer.add_step_if_supported(operation)


def _add_barrier(writer: ScriptWriter) -> None:
    if writer.script.capabilities.supports_advanced_blend:
        writer.script.add_barrier()


def _repeat_calls(writer: ScriptWriter) -> None:
    for group in writer.rng.shuffle_items(CALL_GROUPS):
        values = list(map(group.get_value, writer.buffers))
        calls = build_group_calls(group, [None] * len(values), values, writer.script.capabilities, writer.rng)
        writer.script.add_steps(*calls)


def _change_and_restore_state(writer: ScriptWriter) -> None:
    """Give one draw buffer, or all of them, another state, and restore it without a draw in between."""
    buffers = writer.buffers
    blend_color = writer.context_values[state_table.BLEND_COLOR]
    changed_indices = [writer.rng.choose_item(range(len(buffers)))]
    if not writer.script.capabilities.list_indexed_suffixes("BlendFunc") or writer.rng.generate_bool(0.5):
        changed_indices = list(range(len(buffers)))
    other_buffers = [
        BufferState(not buffer.enabled, STATE_B, MASKS["gb"]) if index in changed_indices else buffer
        for index, buffer in enumerate(buffers)
    ]
    writer.set_state(other_buffers, {state_table.BLEND_COLOR: compute_history_constant(0)})
    writer.set_state(buffers, {state_table.BLEND_COLOR: blend_color})


def _make_invalid_call(writer: ScriptWriter) -> None:
    """Make a call that has valid arguments before or after an invalid one. It must change nothing."""
    script = writer.script
    script.check_error()
    call_name, arguments, invalid_value = writer.rng.choose_item(
        [
            ("BlendFuncSeparate", STATE_B.factors, Equation.FUNC_ADD),
            ("BlendEquationSeparate", STATE_B.equations, Factor.ONE),
        ]
    )
    buffer_indices: list[int | None] = [None]
    if script.capabilities.list_indexed_suffixes("BlendFunc"):
        buffer_indices += [writer.rng.choose_item(range(len(writer.buffers))), script.capabilities.max_draw_buffers]
    buffer_index = writer.rng.choose_item(buffer_indices)
    values = list(map(int, arguments))
    if buffer_index != script.capabilities.max_draw_buffers:
        values[writer.rng.choose_item(range(len(values)))] = int(invalid_value)
    script.add_call(call_name, *values, buffer=buffer_index)
    script.check_error()


def _query_state(writer: ScriptWriter) -> None:
    writer.script.query_blend_state()
    if writer.script.capabilities.list_indexed_suffixes("Enable"):
        writer.script.query_blend_state(writer.rng.choose_item(range(len(writer.buffers))))


def _draw_with_rasterizer_discard(writer: ScriptWriter) -> None:
    if writer.script.capabilities.supports_version_3_features:
        writer.script.set_capability(ENABLE, GL.RASTERIZER_DISCARD)
        writer.add_draw(writer.tile_index)
        writer.script.set_capability(DISABLE, GL.RASTERIZER_DISCARD)


def _draw_with_many_blend_colors(writer: ScriptWriter) -> None:
    blend_color = writer.context_values[state_table.BLEND_COLOR]
    for index in range(HISTORY_LENGTH):
        writer.set_state(writer.buffers, {state_table.BLEND_COLOR: compute_history_constant(index)})
        writer.add_draw(writer.allocate_tile())
    writer.set_state(writer.buffers, {state_table.BLEND_COLOR: blend_color})


class Operation(NamedTuple):
    write_steps: Callable[[ScriptWriter], None]
    supports_large_draw: bool = True  # False if it affects only one repetition of a large draw's tile.


NEW_FRAMEBUFFER = "new_framebuffer"  # Binds a new framebuffer with the same settings, before the state calls.
OPERATIONS = {
    "clear": Operation(_clear_all_buffers),
    "clear_to_zero": Operation(partial(_clear_all_buffers, color=(0.0, 0.0, 0.0, 0.0))),
    "clear_buffer": Operation(_clear_one_buffer),
    "masked_clear": Operation(_clear_with_mask),
    "scissored_clear": Operation(_clear_with_scissor, False),
    "blit_in": Operation(_blit_to_tile, False),
    "upload": Operation(_upload_to_tile, False),
    "invalidate": Operation(_invalidate_last_attachment),
    **{
        operation.name.lower(): Operation(partial(_add_interleaved_operation, operation))
        for operation in InterleavedOperation
        if operation is not InterleavedOperation.UPLOAD_OTHER_TEXTURE
    },
    "barrier": Operation(_add_barrier),
    "redundant_calls": Operation(_repeat_calls),
    "restored_state": Operation(_change_and_restore_state),
    "invalid_call": Operation(_make_invalid_call),
    "query": Operation(_query_state),
    "discarded_draw": Operation(_draw_with_rasterizer_discard),
    "blend_color_history": Operation(_draw_with_many_blend_colors, False),
    NEW_FRAMEBUFFER: Operation(lambda writer: None),
}
