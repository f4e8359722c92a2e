"""The GL state that one draw buffer has at one step of a script."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from blendcheck.references.script import Attachment, Framebuffer, Script, Step
from blendcheck.references.trace import BufferState, StateSnapshot

_NO_FRAMEBUFFER = Framebuffer(())


@dataclass(frozen=True, eq=False)
class ResolvedDraw:
    script: Script
    snapshots: Sequence[StateSnapshot]  # The state before each step, and after the last.
    step_index: int
    buffer_index: int

    @cached_property
    def snapshot(self) -> StateSnapshot:
        return self.snapshots[self.step_index]

    @cached_property
    def step(self) -> Step | None:
        return self.script.steps[self.step_index] if self.step_index < len(self.script.steps) else None

    @cached_property
    def framebuffer(self) -> Framebuffer:
        framebuffers = self.script.framebuffers
        return framebuffers[self.snapshot.framebuffer_index] if framebuffers else _NO_FRAMEBUFFER

    @cached_property
    def buffer(self) -> BufferState:
        return self.snapshot.buffers[self.buffer_index]

    @cached_property
    def attachment_index(self) -> int | None:
        draw_buffers = self.snapshot.draw_buffers
        return draw_buffers[self.buffer_index] if self.buffer_index < len(draw_buffers) else None

    @cached_property
    def attachment(self) -> Attachment | None:
        return (
            None if self.attachment_index is None else self.framebuffer.attachments_by_index.get(self.attachment_index)
        )
