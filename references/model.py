"""A model of the GL state machine, which computes the expected effect of each step of a script."""

from dataclasses import replace
from typing import Any, cast

from blendcheck.references.blending import Color, ColorMask
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.context_state import INITIAL_ARGUMENTS, get_initial_capabilities
from blendcheck.references.gl import GL, STATE_QUERIES, GlError
from blendcheck.references.limits import LIMITS, get_required_minimum
from blendcheck.references.reset import build_initial_calls
from blendcheck.references.script import (
    Blit,
    Clear,
    Draw,
    DrawBufferTracker,
    GetError,
    InterleavedOperation,
    Invalidate,
    Query,
    Scissor,
    Script,
    StateCall,
    Step,
    Upload,
)
from blendcheck.references.state import (
    FACTOR_COLUMNS,
    PARAMETER_NAMES,
    Equation,
    Factor,
)
from blendcheck.references.trace import (
    BufferState,
    ExpectedQueryResult,
    StateSnapshot,
    Trace,
)
from blendcheck.references.validation import list_error_conditions
from blendcheck.references.writes import WriteRecorder


class _ExpectedGlError(Exception):
    """The step must set one of the GL `errors` and have no other effect (GL 4.6 section 2.3.1)."""

    def __init__(self, reason: str, *errors: GlError) -> None:
        self.reason = reason
        self.errors = errors


def interpret_script(script: Script, capabilities: Capabilities, *, records_snapshots: bool = False) -> Trace:
    return _ContextModel(script, capabilities).interpret_steps(records_snapshots=records_snapshots)


def _clamp_color(color: Color) -> Color:
    return cast(Color, tuple(min(max(component, 0.0), 1.0) for component in color))


class _ContextModel:
    def __init__(self, script: Script, capabilities: Capabilities) -> None:
        self.script = script
        self.capabilities = capabilities
        if script.needs_new_context and capabilities.requires_extension_enabling:
            self.capabilities = replace(capabilities, extensions=frozenset())
        self.buffer_tracker = DrawBufferTracker(script.framebuffers)
        self.write_recorder = WriteRecorder(script, self.buffer_tracker, capabilities)
        self.trace = Trace(tiles=self.write_recorder.tiles)
        self.buffers = [BufferState()] * capabilities.max_draw_buffers
        self.constant: Color = (0.0, 0.0, 0.0, 0.0)
        # Snapshots share these two values, so they are replaced instead of modified.
        self.enabled_capabilities = get_initial_capabilities(capabilities)
        self.arguments = INITIAL_ARGUMENTS
        self.optional_errors: tuple[int, ...] = ()  # The errors that the next GetError step may also return.
        self.step_index = 0

    def interpret_steps(self, *, records_snapshots: bool) -> Trace:
        for call in build_initial_calls(self.script, self.capabilities):
            self._apply_state_call(call)
        pending_errors: tuple[int, ...] = ()
        cause: Step | None = None
        previous_cause: Step | None = None  # The value of `cause` at the previous GetError step.
        reason = ""
        follows_other_draws = False
        for index, step in enumerate(self.script.steps):
            self.step_index = index
            if records_snapshots:
                self.trace.snapshots.append(self._take_snapshot())
            if isinstance(step, GetError):
                allowed_errors = dict.fromkeys((*(pending_errors or (GlError.NO_ERROR,)), *self.optional_errors))
                allowed_values = tuple((float(error),) for error in allowed_errors)
                self.trace.expected_queries.append(
                    ExpectedQueryResult(
                        step, index, allowed_values, cause, reason, follows_other_draws and not pending_errors
                    )
                )
                pending_errors = self.optional_errors = ()
                reason = ""
                follows_other_draws = False
                previous_cause = cause
                continue
            if not pending_errors and not isinstance(step, Query):
                follows_other_draws |= isinstance(cause, Draw) and cause is not previous_cause
                cause = step
            try:
                self._apply_step(step, cause)
            except _ExpectedGlError as expected_error:
                pending_errors += expected_error.errors
                cause = step
                reason = expected_error.reason
                if isinstance(step, Query):
                    self.trace.expected_queries.append(
                        ExpectedQueryResult(step, index, None if step.getter == "Enabled" else ((),), step)
                    )
        if records_snapshots:
            self.trace.snapshots.append(self._take_snapshot())
        return self.trace

    def _apply_step(self, step: Step, cause: Step | None) -> None:
        self.buffer_tracker.apply_step(step)
        match step:
            case StateCall():
                self._apply_state_call(step)
            case Query() if step.parameter in LIMITS:
                minimum = get_required_minimum(step.parameter, self.capabilities)
                self.trace.expected_queries.append(
                    ExpectedQueryResult(step, self.step_index, None, None, minimum=minimum)
                )
            case Query():
                self.trace.expected_queries.append(
                    ExpectedQueryResult(step, self.step_index, self._evaluate_query(step), cause)
                )
            case Scissor():
                self.write_recorder.fragment_tests.scissor = step
            case Upload():
                self.write_recorder.record_upload(step)
            case Blit():
                self.write_recorder.record_blit(step, self._take_snapshot(), self.step_index)
            case Invalidate():
                self.write_recorder.record_invalidation(step.attachment_index)
            case InterleavedOperation.CLEAR_DEPTH if GL.RASTERIZER_DISCARD not in self.enabled_capabilities:
                self.write_recorder.record_depth_stencil_clear(self._take_snapshot())
            case Draw() | Clear():
                self._apply_draw_or_clear(step)

    # State calls and queries.

    def _get_buffer_indices(self, buffer: int | None, suffix: str) -> range:
        """Return the indices of the draw buffers that a call affects: `buffer`, or all of them if it is None.

        An index of MAX_DRAW_BUFFERS or greater is a GL error (GL 4.6 section 17.3.6.1).
        """
        if buffer is None:
            return range(len(self.buffers))
        if 0 <= buffer < len(self.buffers):
            return range(buffer, buffer + 1)
        errors = [GlError.INVALID_VALUE]
        if suffix == "ARB" and not self.capabilities.is_version_at_least(gl=(4, 0)):
            errors.append(GlError.INVALID_ENUM)  # ARB_draw_buffers_blend specifies INVALID_ENUM.
        raise _ExpectedGlError("a draw buffer index >= MAX_DRAW_BUFFERS", *errors)

    def _apply_state_call(self, call: StateCall) -> None:
        buffer_indices = self._get_buffer_indices(call.buffer, call.suffix)
        arguments = cast(tuple[int, ...], call.arguments)
        match call.name:
            case "BlendFunc":
                self._set_factors(arguments * 2, buffer_indices)
            case "BlendFuncSeparate":
                self._set_factors(arguments, buffer_indices)
            case "BlendEquation" | "BlendEquationSeparate":
                self._set_equations(arguments, buffer_indices)
            case "Enable" | "Disable":
                self._set_capability(
                    arguments[0], call.name == "Enable", buffer_indices, is_indexed=call.buffer is not None
                )
            case "ColorMask":
                for index in buffer_indices:
                    enabled, state, _ = self.buffers[index]
                    self.buffers[index] = BufferState(enabled, state, cast(ColorMask, arguments))
            case "BlendColor":
                color = cast(Color, call.arguments)
                self.constant = _clamp_color(color) if self.capabilities.must_clamp_constant else color
            case "BlendBarrier":
                self.write_recorder.record_barrier(self.step_index)
            case "getExtension":
                self.capabilities = replace(
                    self.capabilities, extensions=self.capabilities.extensions | {str(call.arguments[0])}
                )
            case _:
                self.arguments = self.arguments | {call.name: call.arguments}

    def _set_factors(self, values: tuple[int, ...], buffer_indices: range) -> None:
        for index, (column, value) in enumerate(zip(FACTOR_COLUMNS, values, strict=True)):
            if not self.capabilities.accepts_factor(value, destination=index % 2 == 1):
                raise _ExpectedGlError(f"an invalid {PARAMETER_NAMES[column]}", GlError.INVALID_ENUM)
        if self.capabilities.forbids_factor_combination(list(values[:2])):
            raise _ExpectedGlError("constant color with constant alpha in the RGB factors", GlError.INVALID_OPERATION)
        src_rgb, dst_rgb, src_alpha, dst_alpha = map(Factor, values)
        self._update_blend_states(
            buffer_indices, src_rgb=src_rgb, dst_rgb=dst_rgb, src_alpha=src_alpha, dst_alpha=dst_alpha
        )

    def _set_equations(self, values: tuple[int, ...], buffer_indices: range) -> None:
        separate = len(values) == 2
        for name, value in zip(("modeRGB", "modeAlpha") if separate else ("mode",), values, strict=True):
            if not self.capabilities.accepts_equation(value, separate=separate):
                raise _ExpectedGlError(f"an invalid {name}", GlError.INVALID_ENUM)
        self._update_blend_states(buffer_indices, equation_rgb=Equation(values[0]), equation_alpha=Equation(values[-1]))

    def _update_blend_states(self, buffer_indices: range, **parameters: Any) -> None:
        old_state = new_state = None
        for index in buffer_indices:
            # Adjacent buffers usually have equal states, so reuse `new_state` while `old_state` is unchanged.
            if new_state is None or self.buffers[index] != old_state:
                old_state = self.buffers[index]
                new_state = BufferState(old_state.enabled, old_state.state._replace(**parameters), old_state.mask)
            self.buffers[index] = new_state

    def _set_capability(self, capability: int, is_enabled: bool, buffer_indices: range, *, is_indexed: bool) -> None:
        if capability == GL.BLEND:
            for index in buffer_indices:
                _, state, mask = self.buffers[index]
                self.buffers[index] = BufferState(is_enabled, state, mask)
        elif is_indexed:
            raise _ExpectedGlError("a capability other than BLEND", GlError.INVALID_ENUM)
        elif is_enabled:
            self.enabled_capabilities |= {GL(capability)}
        else:
            self.enabled_capabilities -= {GL(capability)}

    def _evaluate_query(self, query: Query) -> tuple[tuple[float, ...], ...]:
        if query.buffer is not None and not self.capabilities.list_indexed_suffixes("Enable"):
            raise _ExpectedGlError("a query whose extension is not enabled", GlError.INVALID_ENUM)
        # A non-indexed query returns the state of draw buffer 0.
        buffer = self.buffers[self._get_buffer_indices(query.buffer, query.suffix)[0]]
        if query.parameter in STATE_QUERIES:
            return ((buffer.state[STATE_QUERIES.index(query.parameter)],),)
        if query.parameter == GL.COLOR_WRITEMASK:
            return (buffer.mask,)
        if query.parameter == GL.BLEND_COLOR:
            if self.capabilities.may_clamp_constant:
                return (self.constant, _clamp_color(self.constant))
            return (self.constant,)
        if query.parameter == GL.BLEND:
            return ((buffer.enabled,),)
        return ((query.parameter in self.enabled_capabilities,),)

    # Draws and clears.

    def _take_snapshot(self) -> StateSnapshot:
        tracker = self.buffer_tracker
        draw_buffers = tracker.draw_buffers if self.script.framebuffers else ()
        return StateSnapshot(
            tuple(self.buffers),
            self.constant,
            tracker.bound_index,
            draw_buffers,
            self.enabled_capabilities,
            self.arguments,
        )

    def _apply_draw_or_clear(self, step: Draw | Clear) -> None:
        snapshot = self._take_snapshot()
        formats_by_buffer = {buffer: item.format for buffer, _, item in self.buffer_tracker.list_active_buffers()}
        conditions = list_error_conditions(step, formats_by_buffer, snapshot, self.capabilities)
        if required_errors := [condition.error for condition in conditions if condition.is_required]:
            self.trace.draw_errors[self.step_index] = required_errors
            raise _ExpectedGlError(required_errors[0].value, GlError.INVALID_OPERATION)
        if conditions:
            self.optional_errors = (GlError.INVALID_OPERATION,)
        if GL.RASTERIZER_DISCARD in self.enabled_capabilities:
            return
        if isinstance(step, Draw):
            self.write_recorder.record_draw(step, snapshot, self.step_index, may_fail=bool(conditions))
        else:
            self.write_recorder.record_clear(step, snapshot, self.step_index, may_fail=bool(conditions))
