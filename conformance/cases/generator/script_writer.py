"""Tracks the GL state of a generated script, and adds the calls that change it."""

from collections import Counter
from typing import Any

from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.blend_calls import list_buffer_state_calls, resolve_buffer_states
from blendcheck.conformance.cases.generator.draws import build_draw
from blendcheck.conformance.cases.generator.framebuffers import FramebufferFactory, FramebufferKey, get_framebuffer_key
from blendcheck.conformance.cases.generator.recipe import Settings, get_token, get_value
from blendcheck.conformance.cases.generator.stable_random import StableRandom
from blendcheck.conformance.cases.generator.variable import ContextVariable, Scope, Variable
from blendcheck.conformance.cases.script_builder import ScriptBuilder
from blendcheck.references.script import WHOLE_TILE, Box, DrawBuffers, Framebuffer, Scissor, Step
from blendcheck.references.support import supports_step
from blendcheck.references.trace import BufferState

_SCISSOR_BOX = Box(1, 0, 7, 4)
_CONTEXT_VARIABLES = [item for item in state_table.VARIABLES.values() if isinstance(item, ContextVariable)]
# Every repetition of a large draw's tile must be equal, which these variables would prevent.
_POSITION_DEPENDENT_VARIABLES = (state_table.DITHER, state_table.SCISSOR_TEST)


class ScriptWriter:
    def __init__(self, script: ScriptBuilder, buffer_count: int) -> None:
        """`buffer_count` is the number of draw buffers whose state matters."""
        self.script = script
        self.rng = StableRandom("")
        self.settings: Settings = {}
        self.buffers = [BufferState()] * buffer_count
        self.context_values: dict[ContextVariable, Any] = {item: get_value({}, item) for item in _CONTEXT_VARIABLES}
        self.tile_index = 0  # The tile of the next draw.
        self._framebuffer_factory = FramebufferFactory(script.capabilities, script.seed)
        self._framebuffer_indices: dict[FramebufferKey, int] = {}
        self._tile_counts = Counter[int]()  # By framebuffer index.
        self._last_tile_indices: dict[int, int] = {}  # By framebuffer index.
        self._draw_counts = Counter[tuple[int, int]]()  # By framebuffer index and tile index.

    @property
    def framebuffer(self) -> Framebuffer:
        return self.script.draw_buffer_tracker.framebuffer

    @property
    def framebuffer_index(self) -> int:
        return self.script.draw_buffer_tracker.bound_index

    def add_step_if_supported(self, step: Step) -> bool:
        if is_supported := supports_step(step, self.framebuffer, self.script.capabilities):
            self.script.add_steps(step)
        return is_supported

    def bind_framebuffer(self, *, needs_new_object: bool) -> None:
        """Bind a framebuffer that has the current settings: an earlier one if there is one, or else a new one."""
        framebuffer = self._framebuffer_factory.build_framebuffer(self.settings, is_large=self.script.is_large)
        key = get_framebuffer_key(framebuffer, self.settings)
        if framebuffer is self._framebuffer_factory.default_framebuffer and self._framebuffer_indices:
            self._framebuffer_indices[key] = 0
        elif needs_new_object or key not in self._framebuffer_indices:
            self._framebuffer_indices[key] = self.script.add_framebuffer(framebuffer)
        if self._framebuffer_indices[key] != self.framebuffer_index:
            self.script.bind_framebuffer(self._framebuffer_indices[key])
        mappings = state_table.list_draw_buffer_mappings(len(framebuffer.attachments))
        mapping = mappings[get_token(self.settings, state_table.DRAW_BUFFERS)]
        if not supports_step(DrawBuffers(mapping), framebuffer, self.script.capabilities):
            mapping = mappings[state_table.DRAW_BUFFERS.default_token]
        if mapping != self.script.draw_buffer_tracker.draw_buffers:
            self.script.set_draw_buffers(*mapping)

    def is_settable(self, variable: ContextVariable) -> bool:
        if self.script.is_large and variable in _POSITION_DEPENDENT_VARIABLES:
            return False
        # The color encoding of the default framebuffer is unknown, so its scripts do not change FRAMEBUFFER_SRGB.
        if variable is state_table.FRAMEBUFFER_SRGB and self._framebuffer_factory.default_framebuffer:
            return False
        return variable.is_supported(self.script.capabilities)

    def set_state(self, buffers: list[BufferState], context_values: dict[ContextVariable, Any]) -> None:
        """Add the calls that set `buffers` and `context_values`, in a random order. Unchanged state needs no call."""
        call_lists = list_buffer_state_calls(self.buffers, buffers, self.script.capabilities, self.rng)
        self.buffers = buffers
        for variable, value in context_values.items():
            if value != self.context_values[variable] and self.is_settable(variable):
                call_lists.append([variable.build_call(value)])
                self.context_values[variable] = value
        for calls in self.rng.shuffle_items(call_lists):
            self.script.add_steps(*calls)

    def apply_settings(self, changed_variables: list[Variable]) -> None:
        buffers = self.buffers
        if any(variable.scope is Scope.DRAW_BUFFER for variable in changed_variables):
            buffers = resolve_buffer_states(self.settings, len(self.buffers), self.script.capabilities)
        context_variables = [variable for variable in _CONTEXT_VARIABLES if variable in changed_variables]
        self.set_state(buffers, {variable: get_value(self.settings, variable) for variable in context_variables})

    def allocate_tile(self) -> int:
        """Return an unused tile of the bound framebuffer, or 0 if it has only one tile."""
        if self.script.is_large or self.framebuffer.size.visible_box != WHOLE_TILE:
            return 0
        self._tile_counts[self.framebuffer_index] += 1
        return self._tile_counts[self.framebuffer_index] - 1

    def select_tile(self) -> None:
        if not (get_value(self.settings, state_table.OVERDRAW) and self.framebuffer_index in self._last_tile_indices):
            self._last_tile_indices[self.framebuffer_index] = self.allocate_tile()
        self.tile_index = self._last_tile_indices[self.framebuffer_index]

    def add_scissor_box(self, tile_index: int) -> None:
        if self.context_values[state_table.SCISSOR_TEST]:
            self.script.add_steps(Scissor(tile_index, _SCISSOR_BOX))

    def add_draw(self, tile_index: int) -> None:
        script = self.script
        self.add_scissor_box(tile_index)
        if self.buffers[0].state.is_advanced and not script.capabilities.is_advanced_blend_coherent:
            script.add_barrier()
        overdraw_count = self._draw_counts[self.framebuffer_index, tile_index]
        self._draw_counts[self.framebuffer_index, tile_index] += 1
        script.add_steps(build_draw(script, self.settings, self.buffers, tile_index, overdraw_count))
