"""The script reducer: applies reductions while an `ExperimentTest` accepts the result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from blendcheck.conformance.cases.generator.variable import Scope
from blendcheck.conformance.diagnosis.conditions.attributes import RENDER_STATE_VARIABLES
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile
from blendcheck.conformance.diagnosis.observations.observation import Observation
from blendcheck.conformance.diagnosis.reduction import buffer_reductions, state_reductions, step_reductions
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment
from blendcheck.conformance.diagnosis.reduction.isolation import list_isolated_draws
from blendcheck.references.capabilities import Capabilities

Reduction = Callable[[DrawnTile], Iterator[Experiment]]
# Returns the observation of an experiment that still has the property of interest, and otherwise None.
ExperimentTest = Callable[[Experiment], Observation | None]

# These reductions preserve the blend state, the format and the inputs. Removing its calls resets a context variable.
RENDER_STATE_REDUCTIONS: tuple[Reduction, ...] = (
    buffer_reductions.remove_framebuffers,
    step_reductions.renumber_tiles,
    buffer_reductions.remove_attachments,
    buffer_reductions.reorder_buffers,
    *(
        partial(state_reductions.reset_object_variable, variable)
        for variable in RENDER_STATE_VARIABLES
        if variable.scope is not Scope.CONTEXT
    ),
    state_reductions.reuse_context,
    step_reductions.simplify_calls,
)
# Reductions can undo each other in a script that no case has, so the number of accepted edits is bounded.
_MAX_ROUNDS = 4
_MAX_EDITS_PER_ROUND = 32
# The cost of delta debugging is quadratic in the number of steps that a failure needs.
_MAX_REDUCIBLE_STEPS = 2000


def list_reductions(capabilities: Capabilities) -> list[Reduction]:
    simplify_formats = partial(state_reductions.simplify_formats, capabilities)
    simplify_inputs = state_reductions.simplify_inputs
    return [*RENDER_STATE_REDUCTIONS, simplify_inputs, simplify_formats, state_reductions.reset_blend_states]


def is_too_long_to_reduce(observation: Observation) -> bool:
    return len(observation.tile.focus.script.steps) > _MAX_REDUCIBLE_STEPS


def _apply_reduction(reduction: Reduction, observation: Observation, test_experiment: ExperimentTest) -> Observation:
    """Apply each edit of `reduction` that is accepted. A rejected edit is tried again only in the next round."""
    rejected_count = 0
    for _ in range(_MAX_EDITS_PER_ROUND):
        for experiment in itertools.islice(reduction(observation.tile), rejected_count, None):
            if simpler := test_experiment(experiment):
                observation = simpler
                break
            rejected_count += 1
        else:
            break
    return observation


def _minimize_steps(observation: Observation, test_experiment: ExperimentTest) -> Observation:
    """Delta debugging: remove chunks of steps, and halve the chunk size until single steps have been tried."""
    chunk_size = len(observation.tile.focus.script.steps)
    while chunk_size > 1:
        chunk_size //= 2
        chunk_index = 0
        while experiment := step_reductions.remove_steps(observation.tile, chunk_size, chunk_index):
            if shorter := test_experiment(experiment):
                observation = shorter
            else:
                chunk_index += 1
    return observation


def reduce_script(
    observation: Observation, reductions: Sequence[Reduction], test_experiment: ExperimentTest
) -> Observation:
    """Apply step removals and `reductions` to `observation` until `test_experiment` accepts no more of them."""
    observation = next(filter(None, map(test_experiment, list_isolated_draws(observation.tile))), observation)
    passes: list[Callable[[Observation, ExperimentTest], Observation]] = [
        partial(_apply_reduction, step_reductions.isolate_focus),
        _minimize_steps,
        *(partial(_apply_reduction, reduction) for reduction in reductions),
    ]
    unchanged_count = 0
    for index, apply_pass in enumerate(passes * _MAX_ROUNDS):
        if unchanged_count == len(passes) or (index and is_too_long_to_reduce(observation)):
            break
        simpler = apply_pass(observation, test_experiment)
        unchanged_count = unchanged_count + 1 if simpler is observation else 0
        observation = simpler
    return observation
