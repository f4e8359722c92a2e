"""The conditions under which a draw or a clear generates INVALID_OPERATION."""

from collections.abc import Iterator
from typing import NamedTuple

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import Format
from blendcheck.references.gl import GL
from blendcheck.references.script import Clear, Draw
from blendcheck.references.state import Operand
from blendcheck.references.trace import BufferState, DrawError, StateSnapshot


class ErrorCondition(NamedTuple):
    error: DrawError
    is_required: bool  # False if the specifications can be read both as requiring and as not requiring the error.


class _ActiveBuffer(NamedTuple):
    """A draw buffer that has an attachment."""

    buffer_index: int
    color_format: Format
    buffer: BufferState


def _check_dual_source(
    draw: Draw, active_buffers: list[_ActiveBuffer], snapshot: StateSnapshot, capabilities: Capabilities
) -> Iterator[ErrorCondition]:
    if not any(buffer.state.uses_operand(Operand.SECOND_SOURCE) for buffer in set(snapshot.buffers)):
        return
    users = [active.buffer for active in active_buffers if active.buffer.state.uses_operand(Operand.SECOND_SOURCE)]
    if active_buffers[-1].buffer_index >= capabilities.max_dual_source_draw_buffers:
        # The rule does not say whether the factors of a draw buffer that is NONE count.
        yield ErrorCondition(DrawError.DUAL_SOURCE_BUFFERS, bool(users))
    if capabilities.is_webgl and draw.second_source is None and any(buffer.enabled for buffer in users):
        is_written = any(buffer.enabled and any(buffer.mask) for buffer in users)
        yield ErrorCondition(DrawError.MISSING_SECOND_OUTPUT, is_written)


def _check_advanced_equations(
    draw: Draw, active_buffers: list[_ActiveBuffer], snapshot: StateSnapshot, capabilities: Capabilities
) -> Iterator[ErrorCondition]:
    """The texts differ on whether blending must be enabled (ES 3.2 section 15.1.5.3, KHR_blend_equation_advanced).

    The layout rule refers to the "current" equation, and does not exclude a draw buffer that is NONE.
    """
    if not any(buffer.state.is_advanced for buffer in set(snapshot.buffers)):
        return
    users = [active.buffer for active in active_buffers if active.buffer.state.is_advanced]
    is_blended = any(buffer.enabled for buffer in users) and GL.COLOR_LOGIC_OP not in snapshot.enabled_capabilities
    if users and active_buffers[-1].buffer_index > 0 and capabilities.is_advanced_blend_single_buffer:
        yield ErrorCondition(DrawError.ADVANCED_BUFFERS, is_blended)
    elif users and len({active.buffer.state.equations for active in active_buffers}) > 1:
        enabled_equations = {active.buffer.state.equations for active in active_buffers if active.buffer.enabled}
        yield ErrorCondition(DrawError.ADVANCED_MIXED_EQUATIONS, is_blended and len(enabled_equations) > 1)
    is_any_enabled = any(buffer.enabled for buffer in snapshot.buffers)
    if is_any_enabled and not draw.advanced_layout and capabilities.is_advanced_layout_required:
        yield ErrorCondition(DrawError.ADVANCED_LAYOUT, is_blended)


def _check_formats(
    active_buffers: list[_ActiveBuffer], snapshot: StateSnapshot, capabilities: Capabilities
) -> Iterator[ErrorCondition]:
    unblendable = [active for active in active_buffers if capabilities.is_blending_unsupported(active.color_format)]
    if unblendable and any(buffer.enabled for buffer in snapshot.buffers):
        # The rule does not say whether blending on another draw buffer counts.
        yield ErrorCondition(DrawError.FLOAT32_BLEND, any(active.buffer.enabled for active in unblendable))


def _check_webgl_rules(
    draw: Draw, active_buffers: list[_ActiveBuffer], snapshot: StateSnapshot, capabilities: Capabilities
) -> Iterator[ErrorCondition]:
    def has_mixed_constants(buffers: list[BufferState]) -> bool:
        return capabilities.forbids_factor_combination([item for buffer in buffers for item in buffer.state[1:3]])

    buffers = [active.buffer for active in active_buffers]
    if has_mixed_constants(buffers):
        is_required = has_mixed_constants([buffer for buffer in buffers if buffer.enabled])
        yield ErrorCondition(DrawError.MIXED_CONSTANTS, is_required)
    if any(any(active.buffer.mask) and not draw.has_output(active.buffer_index) for active in active_buffers):
        yield ErrorCondition(DrawError.MISSING_OUTPUT, GL.RASTERIZER_DISCARD not in snapshot.enabled_capabilities)


def _check_color_masks(active_buffers: list[_ActiveBuffer], capabilities: Capabilities) -> Iterator[ErrorCondition]:
    for _, color_format, buffer in active_buffers:
        if capabilities.may_forbid_color_mask(color_format, buffer.mask):
            is_required = capabilities.forbids_color_mask(color_format, buffer.mask)
            yield ErrorCondition(DrawError.SHARED_EXPONENT_MASK, is_required)


def list_error_conditions(
    step: Draw | Clear, formats_by_buffer: dict[int, Format], snapshot: StateSnapshot, capabilities: Capabilities
) -> list[ErrorCondition]:
    """Return the error conditions that `step` meets. `formats_by_buffer` has each draw buffer with an attachment."""
    active_buffers = [
        _ActiveBuffer(index, color_format, snapshot.buffers[index]) for index, color_format in formats_by_buffer.items()
    ]
    if isinstance(step, Clear):
        cleared_buffers = [active for active in active_buffers if step.buffer in (None, active.buffer_index)]
        conditions = list(_check_color_masks(cleared_buffers, capabilities))
        if (
            capabilities.is_webgl
            and step.buffer is None
            and any(item.is_integer for item in formats_by_buffer.values())
        ):
            conditions.append(ErrorCondition(DrawError.INTEGER_CLEAR, True))
        return conditions
    conditions = list(_check_advanced_equations(step, active_buffers, snapshot, capabilities))
    if active_buffers:
        conditions += _check_dual_source(step, active_buffers, snapshot, capabilities)
        conditions += _check_formats(active_buffers, snapshot, capabilities)
    if capabilities.is_webgl:
        conditions += _check_webgl_rules(step, active_buffers, snapshot, capabilities)
        conditions += _check_color_masks(active_buffers, capabilities)
    return conditions
