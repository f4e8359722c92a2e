"""Reductions that remove, move or simplify steps. Each yields simpler experiments, the simplest first."""

from collections.abc import Iterator
from dataclasses import replace

from blendcheck.conformance.diagnosis.conditions.features import REQUIRED_CALLS, convert_to_separate
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, get_state_group
from blendcheck.conformance.diagnosis.reduction.edits import replace_steps
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.references.script import (
    WHOLE_TILE,
    BindFramebuffer,
    Blit,
    Draw,
    DrawBuffers,
    GetError,
    Scissor,
    StateCall,
    Step,
    Upload,
)


def _list_setup_indices(drawn_tile: DrawnTile) -> list[int]:
    """Return the indices of the steps whose state is still current at the focus."""
    focus = drawn_tile.focus
    indices_by_state: dict[tuple[object, ...], int] = {}
    for index, step in enumerate(focus.script.steps[: focus.step_index]):
        if isinstance(step, StateCall):
            state_group = step.arguments if step.name == "getExtension" else get_state_group(step)
            if step.buffer is None:
                indices_by_state = {key: value for key, value in indices_by_state.items() if key[0] != state_group}
            indices_by_state[state_group, step.buffer] = index
        is_on_focus_framebuffer = focus.snapshots[index].framebuffer_index == focus.snapshot.framebuffer_index
        if isinstance(step, BindFramebuffer) or (isinstance(step, Scissor | DrawBuffers) and is_on_focus_framebuffer):
            indices_by_state[type(step), None] = index
    return sorted(indices_by_state.values())


def isolate_focus(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Remove all steps but the focus and its set-up, or else those after the focus."""
    steps = drawn_tile.focus.script.steps
    focus_steps = steps[drawn_tile.focus.step_index : drawn_tile.focus.step_index + 1]
    setup_steps = [steps[index] for index in _list_setup_indices(drawn_tile)]
    for earlier_steps in (setup_steps, steps[: drawn_tile.focus.step_index]):
        if len(earlier_steps) + len(focus_steps) + 1 < len(steps):
            yield replace_steps(drawn_tile, [*earlier_steps, *focus_steps, GetError()])


def _list_removable_indices(drawn_tile: DrawnTile) -> list[int]:
    steps = drawn_tile.focus.script.steps
    call_names = [step.name if isinstance(step, StateCall) else "" for step in steps]
    snapshots = drawn_tile.focus.snapshots
    required_indices = {len(steps) - 1}
    # If the tile has another write, that one may be the cause, and it becomes the focus.
    if len({write.step_index for write in drawn_tile.writes if write.step}) < 2:
        required_indices.add(drawn_tile.focus.step_index)
    for index, name in enumerate(call_names):
        is_idle_barrier = name == "BlendBarrier" and not (
            snapshots[index].buffers[0].state.is_advanced and Draw in map(type, steps[index:][:2])
        )
        # With the initial blend color of zero, most faults in a constant factor are indistinguishable.
        is_only_constant = name == "BlendColor" and call_names.count(name) == 1 and index < drawn_tile.focus.step_index
        if (name in REQUIRED_CALLS and not is_idle_barrier) or is_only_constant:
            required_indices.add(index)
    return [index for index in range(len(steps)) if index not in required_indices]


def remove_steps(drawn_tile: DrawnTile, chunk_size: int, chunk_index: int) -> Experiment | None:
    """Remove one chunk of the removable steps, counted from the end. Return None if there is no such chunk."""
    removed_indices = set(_list_removable_indices(drawn_tile)[::-1][chunk_index * chunk_size :][:chunk_size])
    steps = [step for index, step in enumerate(drawn_tile.focus.script.steps) if index not in removed_indices]
    return replace_steps(drawn_tile, steps) if removed_indices else None


def simplify_calls(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Use the separate and the non-indexed entry points, and move calls in front of the first draw."""
    focus = drawn_tile.focus
    steps = focus.script.steps
    first_draw_index = min(focus.earlier_draw_indices, default=focus.step_index)
    for index in _list_setup_indices(drawn_tile):
        call = steps[index]
        if isinstance(call, StateCall) and call.name not in REQUIRED_CALLS and index > first_draw_index:
            moved_steps = [*steps[first_draw_index:index], *steps[index + 1 :]]
            yield replace_steps(drawn_tile, [*steps[:first_draw_index], call, *moved_steps])
    for index, step in enumerate(steps[: focus.step_index]):
        if isinstance(step, StateCall) and step.name not in REQUIRED_CALLS:
            for simpler_call in dict.fromkeys((replace(step, buffer=None, suffix=""), convert_to_separate(step))):
                if simpler_call != step:
                    yield replace_steps(drawn_tile, [*steps[:index], simpler_call, *steps[index + 1 :]])


def renumber_tiles(drawn_tile: DrawnTile) -> Iterator[Experiment]:
    """Renumber the tiles consecutively, with the focus tile at index 0. Then move other draws off the focus tile."""
    script = drawn_tile.focus.script
    tile_steps = Draw | Upload | Blit | Scissor
    old_indices = [
        drawn_tile.location.tile_index,
        *(step.tile_index for step in script.steps if isinstance(step, tile_steps)),
    ]
    new_indices = {old: new for new, old in enumerate(dict.fromkeys(old_indices))}
    if drawn_tile.location.tile_index or max(new_indices) >= len(new_indices):
        steps: list[Step] = [
            replace(step, tile_index=new_indices[step.tile_index]) if isinstance(step, tile_steps) else step
            for step in script.steps
        ]
        yield Experiment(replace(script, steps=tuple(steps)), drawn_tile.location._replace(tile_index=0))
    if script.is_large or any(framebuffer.size.visible_box != WHOLE_TILE for framebuffer in script.framebuffers):
        return  # There is only one tile.
    steps = list(script.steps)
    for write in drawn_tile.writes:
        if (
            isinstance(write.step, Draw)
            and write is not drawn_tile.focus
            and write.step_index != drawn_tile.focus.step_index
        ):
            steps[write.step_index] = replace(write.step, tile_index=max(old_indices) + 1)
    if steps != list(script.steps):
        yield replace_steps(drawn_tile, steps)
