"""The resolved state of a draw, and the chain of writes to one tile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from blendcheck.conformance.cases.batches import RowIndices
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.comparison.comparator import CHANNEL_GROUPS
from blendcheck.references.blending import BlendOperation, ExpectedRange
from blendcheck.references.formats import FORMATS, FloatArray, Format
from blendcheck.references.reset import WARM_UP_CONSTANT, WARM_UP_STATE
from blendcheck.references.script import PIXELS_PER_TILE, Draw, Script, StateCall
from blendcheck.references.state import ADVANCED_EQUATIONS, Operand, StateArray, to_state_array
from blendcheck.references.trace import BufferState, StateSnapshot, TileLocation, Trace
from blendcheck.references.write_ranges import compute_chain_ranges


@dataclass(frozen=True, eq=False)
class DrawState(ResolvedDraw):
    """A `ResolvedDraw` with the blend operation that it performs on one tile.

    For a sweep, `blend.states` and `sweep_previous_states` have one row per case. Otherwise there is one row.
    """

    blend: BlendOperation
    destination: FloatArray  # Texel values of shape (pixels, 4), before the first write.
    sweep_previous_states: StateArray | None = None

    @cached_property
    def earlier_draw_indices(self) -> list[int]:
        return [index for index, step in enumerate(self.script.steps[: self.step_index]) if isinstance(step, Draw)]

    @cached_property
    def previous_index(self) -> int | None:
        """The step index of the previous draw, or else of the last call that overrides an earlier call."""
        if self.earlier_draw_indices:
            return self.earlier_draw_indices[-1]
        earlier_steps = enumerate(self.script.steps[: self.step_index])
        state_groups = {index: get_state_group(step) for index, step in earlier_steps if isinstance(step, StateCall)}
        first_indices = {group: index for index, group in reversed(state_groups.items())}
        return max(state_groups.keys() - first_indices.values(), default=None)

    @cached_property
    def earlier_snapshots(self) -> list[StateSnapshot]:
        """The state at `previous_index` and at each draw before it, latest first, or else the warm-up draw's."""
        if self.previous_index is not None:
            return [self.snapshots[index] for index in (self.previous_index, *self.earlier_draw_indices[-2::-1])]
        warm_up_buffers = (BufferState(True, WARM_UP_STATE),) * len(self.snapshot.buffers)
        return [self.snapshot._replace(buffers=warm_up_buffers, constant=WARM_UP_CONSTANT)]

    @property
    def previous_buffer(self) -> BufferState:
        return self.earlier_snapshots[0].buffers[self.buffer_index]

    @cached_property
    def previous_states(self) -> StateArray:
        if self.sweep_previous_states is None:
            return to_state_array(self.previous_buffer.state)
        return self.sweep_previous_states


@dataclass(frozen=True, eq=False)
class DrawnTile:
    """The writes to one tile. Conditions are evaluated on `focus`, which is the last draw, or else the last write."""

    location: TileLocation
    writes: tuple[DrawState, ...]
    focus: DrawState

    def __len__(self) -> int:
        return len(self.focus.blend.states)

    @property
    def color_format(self) -> Format:
        return self.focus.blend.color_format

    @property
    def has_overlapping_draws(self) -> bool:
        """Whether several writes read the destination. Fitting hypotheses to such a tile is about ten times slower."""
        return sum(write.blend.enabled or write.blend.logic_op is not None for write in self.writes) > 1

    def compute_ranges(self, blends: list[BlendOperation]) -> list[ExpectedRange]:
        """Return the result of `blends` in place of the writes, for each interpretation of the specification.

        The factored interpretation is omitted: it differs too little from the unfactored one to distinguish hypotheses.
        """
        return compute_chain_ranges(blends, self.focus.destination, self.color_format, factored=False)

    @cached_property
    def allowed_ranges(self) -> list[ExpectedRange]:
        return self.compute_ranges([write.blend for write in self.writes])

    @cached_property
    def defined_fractions(self) -> FloatArray:
        """For RGB and alpha, the fraction of the pixels that the focus covers whose allowed range is bounded."""
        blends = [write.blend for write in self.writes]
        covered = self.focus.blend.coverage_mask
        if covered is not None and not covered.any():
            covered = None
        if not any(blend.undefined_mask is not None or _is_advanced(blend) for blend in blends):
            return np.ones(2)
        is_bounded = np.logical_and.reduce([np.isfinite(expected.high[0]) for expected in self.allowed_ranges])
        is_bounded &= self.color_format.channel_mask
        is_bounded = is_bounded if covered is None else is_bounded[covered]
        return np.array([is_bounded[:, channels].any(axis=1).mean() for channels in CHANNEL_GROUPS])

    def list_suspects(self) -> list["DrawnTile"]:
        """Return this tile with each step that may have caused its failure as the focus, latest first.

        These are its draws, and then its other writes. For a crash or a GL error, they are all earlier draws.
        """
        focus = self.focus
        if not self.writes:
            indices = focus.earlier_draw_indices[::-1] if isinstance(focus.step, Draw) else []
            return [self, *(resolve_step(focus.script, focus.snapshots, index) for index in indices)]
        writes_by_step = {write.step_index: write for write in self.writes if write.step}
        writes_by_step.pop(focus.step_index, None)
        writes = sorted(
            writes_by_step.values(), key=lambda write: (not isinstance(write.step, Draw), -write.step_index)
        )
        return [self, *(replace(self, focus=write) for write in writes)]

    def replace_states(self, states: StateArray, previous_states: StateArray) -> "DrawnTile":
        """Return the tile of a sweep that draws once with each row of `states`."""
        focus = replace(
            self.focus, blend=replace(self.focus.blend, states=states), sweep_previous_states=previous_states
        )
        return DrawnTile(self.location, (focus,), focus)

    def select_rows(self, rows: RowIndices) -> "DrawnTile":
        if len(rows) == len(self):
            return self
        return self.replace_states(self.focus.blend.states[rows], self.focus.previous_states[rows])


def _is_advanced(blend: BlendOperation) -> bool:
    return blend.enabled and int(blend.states[0, 0]) in ADVANCED_EQUATIONS


def get_state_group(call: StateCall) -> str:
    """Return the name of the state that `call` sets. Calls with the same name override each other."""
    if call.name in ("Enable", "Disable"):
        return f"Enable({call.arguments[0]})"
    return call.name.removesuffix("Separate")


def _resolve_buffer(draw: ResolvedDraw, color_format: Format, destination: FloatArray) -> DrawState:
    """Return the state of `draw` for a step that writes no pixel."""
    is_enabled, state, mask = draw.buffer
    source = np.zeros_like(destination)
    constant = draw.snapshot.constant
    blend = BlendOperation(color_format, to_state_array(state), source, constant, enabled=is_enabled, mask=mask)
    return DrawState(draw.script, draw.snapshots, draw.step_index, draw.buffer_index, blend, destination)


def _has_restricted_state(draw: ResolvedDraw) -> bool:
    return draw.buffer.state.is_advanced or draw.buffer.state.uses_operand(Operand.SECOND_SOURCE)


def resolve_step(script: Script, snapshots: Sequence[StateSnapshot], step_index: int) -> DrawnTile:
    """Return the state of one draw buffer at a step, as a tile with no writes.

    This is the first buffer whose state draw validation restricts, or else the first buffer that has an attachment.
    """
    snapshot = snapshots[step_index]
    draws = [ResolvedDraw(script, snapshots, step_index, index) for index in range(len(snapshot.draw_buffers) or 1)]
    draw = min(draws, key=lambda draw: (draw.attachment is None, not _has_restricted_state(draw)))
    attachments = draw.framebuffer.attachments_by_index
    attachment_index = draw.attachment_index if draw.attachment_index in attachments else min(attachments, default=0)
    color_format = attachments[attachment_index].format if attachments else FORMATS["rgba8"]
    tile_index = draw.step.tile_index if isinstance(draw.step, Draw) else 0
    location = TileLocation(snapshot.framebuffer_index, attachment_index, tile_index)
    return DrawnTile(location, (), _resolve_buffer(draw, color_format, np.zeros((PIXELS_PER_TILE, 4))))


def resolve_last_draw(script: Script, trace: Trace) -> DrawnTile:
    """Return the state at the last draw. A script with no draw gives its final state."""
    indices = [index for index, step in enumerate(script.steps) if isinstance(step, Draw)]
    return resolve_step(script, trace.snapshots, max(indices, default=len(script.steps)))


def _resolve_unwritten_tile(script: Script, trace: Trace, location: TileLocation) -> DrawState:
    """Return the state at the last draw that must not modify `location`, or else when it was last bound."""
    bound_indices = [
        index
        for index, snapshot in enumerate(trace.snapshots)
        if snapshot.framebuffer_index == location.framebuffer_index
    ]
    draw_indices = [
        index
        for index, step in enumerate(script.steps)
        if isinstance(step, Draw) and step.tile_index == location.tile_index and index in bound_indices
    ]
    step_index = max(draw_indices or bound_indices, default=len(script.steps))
    buffers_by_attachment = {item: index for index, item in enumerate(trace.snapshots[step_index].draw_buffers)}
    draw = ResolvedDraw(script, trace.snapshots, step_index, buffers_by_attachment.get(location.attachment_index, 0))
    return _resolve_buffer(draw, trace.tiles[location].color_format, trace.tiles[location].initial_texels)


def resolve_tile(script: Script, trace: Trace, location: TileLocation) -> DrawnTile:
    tile = trace.tiles[location]
    writes = []
    for blend, step, buffer_index, step_index in tile.writes:
        # The draw that initializes the destination has no step.
        step_index = step_index if step else len(script.steps)
        writes.append(DrawState(script, trace.snapshots, step_index, buffer_index, blend, tile.initial_texels))
    candidates = [write for write in writes if isinstance(write.step, Draw)] or [
        write for write in writes if write.step
    ]
    focus = candidates[-1] if candidates else _resolve_unwritten_tile(script, trace, location)
    return DrawnTile(location, tuple(writes), focus)
