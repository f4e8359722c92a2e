"""Reductions that remove or renumber framebuffers, attachments and draw buffers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from blendcheck.conformance.diagnosis.observations.draws import DrawnTile
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.references.script import (
    BindFramebuffer,
    Clear,
    Draw,
    DrawBuffers,
    Framebuffer,
    GetError,
    Invalidate,
    Query,
    StateCall,
    Step,
)


def remove_framebuffers(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Send every step to the focus framebuffer, or else remove the framebuffers that no step uses."""
    focus = drawn_tile.focus
    script = focus.script
    used_indices = {drawn_tile.location.framebuffer_index}
    for step, snapshot in zip(script.steps, focus.snapshots, strict=False):
        if isinstance(step, BindFramebuffer):
            used_indices.add(step.framebuffer_index)
        elif not isinstance(step, StateCall | GetError | Query):
            used_indices.add(snapshot.framebuffer_index)
    new_indices = {old: new for new, old in enumerate(sorted(used_indices))}
    if len(script.framebuffers) > 1:
        steps = tuple(step for step in script.steps if not isinstance(step, BindFramebuffer))
        location = drawn_tile.location._replace(framebuffer_index=0)
        yield Experiment(replace(script, framebuffers=(focus.framebuffer,), steps=steps), location)
    if len(new_indices) < len(script.framebuffers):
        renumbered_steps = tuple(
            BindFramebuffer(new_indices[step.framebuffer_index]) if isinstance(step, BindFramebuffer) else step
            for step in script.steps
        )
        framebuffers = tuple(script.framebuffers[index] for index in new_indices)
        location = drawn_tile.location._replace(framebuffer_index=new_indices[drawn_tile.location.framebuffer_index])
        yield Experiment(replace(script, framebuffers=framebuffers, steps=renumbered_steps), location)


def _renumber_draw(draw: Draw, new_buffers: dict[int, int]) -> Draw:
    # A draw buffer that had no output gets a placeholder, which the shader does not declare.
    old_indices = list(new_buffers)
    while len(old_indices) > 1 and old_indices[-1] >= len(draw.outputs):
        old_indices.pop()
    outputs = tuple(draw.outputs[min(old, len(draw.outputs) - 1)] for old in old_indices)
    omitted_outputs = frozenset(new_buffers[old] for old in old_indices if not draw.has_output(old))
    return replace(draw, outputs=outputs, omitted_outputs=omitted_outputs)


def _renumber_step(step: Step, new_attachments: dict[int, int], new_buffers: dict[int, int]) -> Step | None:
    """Return `step` with the new indices, or None if it applies to a removed attachment or draw buffer."""
    match step:
        case Draw():
            return _renumber_draw(step, new_buffers)
        case DrawBuffers():
            targets = {
                buffer: new_attachments.get(old) for buffer, old in enumerate(step.attachments) if old is not None
            }
            return DrawBuffers(tuple(map(targets.get, new_buffers)))
        case Invalidate(attachment_index=index):
            return Invalidate(new_attachments[index]) if index in new_attachments else None
        case StateCall(buffer=int(buffer)) | Clear(buffer=int(buffer)) | Query(buffer=int(buffer)):
            return replace(step, buffer=new_buffers[buffer]) if buffer in new_buffers else None
    return step


def _select_attachments(framebuffer: Framebuffer, indices: Sequence[int]) -> Framebuffer:
    attachments = tuple(framebuffer.attachments[index] for index in indices if index < len(framebuffer.attachments))
    return replace(framebuffer, attachments=attachments or framebuffer.attachments[:1])


def select_buffers(experiment: Experiment, attachment_indices: list[int], buffer_indices: list[int]) -> Experiment:
    """Keep only the given attachments and draw buffers of every framebuffer, and renumber them in the given order."""
    script, location = experiment
    new_attachments = {old: new for new, old in enumerate(attachment_indices)}
    new_buffers = {old: new for new, old in enumerate(buffer_indices)}
    steps = list(filter(None, (_renumber_step(step, new_attachments, new_buffers) for step in script.steps)))
    mappings = {step for step in steps if isinstance(step, DrawBuffers)}
    if mappings == {DrawBuffers(tuple(range(len(attachment_indices))))}:
        steps = [step for step in steps if not isinstance(step, DrawBuffers)]
    framebuffers = tuple(_select_attachments(framebuffer, attachment_indices) for framebuffer in script.framebuffers)
    return Experiment(
        replace(script, framebuffers=framebuffers, steps=tuple(steps)),
        location._replace(attachment_index=new_attachments[location.attachment_index]),
    )


def _swap_indices(indices: list[int], first: int, second: int) -> list[int]:
    return [{first: second, second: first}.get(index, index) for index in indices]


def reorder_buffers(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Give the focus draw buffer and its attachment the same index, or else make it draw buffer 0."""
    focus = drawn_tile.focus
    indices = list(range(len(focus.framebuffer.attachments)))
    draw_buffers = focus.snapshot.draw_buffers
    if focus.attachment_index != drawn_tile.location.attachment_index or focus.buffer_index not in indices:
        return
    experiment = Experiment.from_tile(drawn_tile)
    if focus.attachment_index != focus.buffer_index and len(draw_buffers) <= len(indices):
        unused_buffers = (index for index in indices if index >= len(draw_buffers) or draw_buffers[index] is None)
        buffers = [draw_buffers.index(index) if index in draw_buffers else next(unused_buffers, 0) for index in indices]
        yield select_buffers(experiment, indices, buffers)
        yield select_buffers(experiment, _swap_indices(indices, focus.attachment_index, focus.buffer_index), indices)
    if focus.buffer_index:
        swapped_indices = _swap_indices(indices, 0, focus.buffer_index)
        yield select_buffers(experiment, swapped_indices, swapped_indices)


def remove_attachments(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Keep only the focus attachment, or else remove one attachment and the draw buffer with the same index."""
    focus = drawn_tile.focus
    experiment = Experiment.from_tile(drawn_tile)
    indices = range(len(focus.framebuffer.attachments))
    required_indices = sorted({drawn_tile.location.attachment_index, focus.buffer_index})
    removable_indices = [index for index in reversed(indices) if index not in required_indices]
    if len(indices) > 1:
        yield select_buffers(experiment, [drawn_tile.location.attachment_index], [focus.buffer_index])
    if len(required_indices) > 1 and len(removable_indices) > 1:
        yield select_buffers(experiment, required_indices, required_indices)
    for removed_index in removable_indices if len(indices) > 2 else ():
        kept_indices = [index for index in indices if index != removed_index]
        yield select_buffers(experiment, kept_indices, kept_indices)
