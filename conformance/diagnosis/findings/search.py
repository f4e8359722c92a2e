"""Investigates the simplest pending failure, until none remains or an experiment limit is reached."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from blendcheck.conformance.diagnosis.findings.derivation import derive_cause
from blendcheck.conformance.diagnosis.findings.grouping import (
    FailureGroup,
    Seed,
    assign_by_reduced_pixels,
    assign_to_cause,
)
from blendcheck.conformance.diagnosis.findings.investigation import Investigation
from blendcheck.conformance.diagnosis.hypotheses.hypothesis import Hypothesis
from blendcheck.conformance.diagnosis.hypotheses.selection import find_fitting_hypotheses
from blendcheck.conformance.diagnosis.observations.failures import Failure
from blendcheck.conformance.diagnosis.observations.observation import Symptom, SymptomKind
from blendcheck.conformance.diagnosis.reduction.experiments import CrashLimitError, Experiment, ExperimentRunner
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.script import Script
from blendcheck.references.state import BlendState, to_state_array
from blendcheck.references.trace import TileLocation

_MAX_UNREPEATABLE_PER_BATCH = 2  # A batch is skipped after this many non-reproducible failures.


def _list_seeds(failures: Sequence[Failure]) -> Iterator[Seed]:
    """Yield each pending mismatch.

    Formats with more failures sort first, since other experiments trigger their bugs. Simple cases, sorted next, are
    the fastest to reduce and the least likely to have two bugs.
    """
    counts_by_format = Counter[str]()
    for failure in failures:
        counts_by_format[failure.observation.tile.color_format.name] += len(failure.case_rows)

    def rank_failure(failure: Failure) -> tuple[object, ...]:
        tile = failure.observation.tile
        has_no_pixels = failure.observation.actual is None
        return (
            has_no_pixels,
            failure.batch is None,
            failure.batch is None and len(tile.writes) > 1,
            -counts_by_format[tile.color_format.name],
            len(tile.focus.script.steps),
        )

    ordered_failures = sorted(failures, key=rank_failure)
    for kind in SymptomKind:
        for failure in ordered_failures if kind is not SymptomKind.TIMEOUT else ():
            complexity = (failure.observation.tile.focus.blend.states != to_state_array(BlendState())).sum(axis=1)
            mismatches = np.argwhere((failure.observation.kinds == kind) & failure.is_pending)
            for row, channel_group in mismatches[np.argsort(complexity[mismatches[:, 0]], kind="stable")].tolist():
                if failure.is_pending[row, channel_group]:
                    yield Seed(failure, row, channel_group)


@lru_cache(1024)
def _fit_hypotheses(seed: Seed) -> list[Hypothesis]:
    observation = seed.failure.observation.select_rows(np.array([seed.row]))
    return [] if observation.tile.has_overlapping_draws else find_fitting_hypotheses(observation, seed.channel_group)


def _list_seeds_with_hypothesis(
    failures: Sequence[Failure], needs_investigation: Callable[[Seed], bool]
) -> Iterator[Seed]:
    """Yield the seeds that some hypothesis fits, until one on the same format fits none.

    These are investigated first, so that their failures are not misassigned to a finding without a hypothesis.
    """
    skipped_formats = set()
    for seed in _list_seeds(failures):
        observation = seed.failure.observation
        key = observation.tile.color_format, seed.failure.batch is None
        if key in skipped_formats or observation.actual is None or observation.tile.has_overlapping_draws:
            continue
        if not needs_investigation(seed):
            continue
        if _fit_hypotheses(seed):
            yield seed
        else:
            skipped_formats.add(key)


def _build_seed_experiments(failure: Failure, row: int, capabilities: Capabilities, seed: int) -> list[Experiment]:
    """Return the seed experiments for `row` of `failure`. A sweep case is tried without and with the previous draw."""
    tile = failure.observation.tile
    if failure.batch is None:
        return [Experiment(tile.focus.script, tile.location)]
    case_row = int(failure.case_rows[row])
    scripts: list[Script] = [
        failure.batch.build_script(case_row, capabilities, seed, after_previous=flag) for flag in (False, True)
    ]
    return [Experiment(script, TileLocation(0, 0, script.tile_counts[0] - 1)) for script in scripts]


def search_causes(
    groups: list[FailureGroup], failures: Sequence[Failure], runner: ExperimentRunner, input_seed: int
) -> None:
    """Append each new cause to `groups`, which retains its entries if an exception is raised."""
    unrepeatable_counts = Counter[int]()
    skipped_kinds: set[SymptomKind] = set()

    def needs_investigation(seed: Seed) -> bool:
        if seed.failure.observation.kinds[seed.row, seed.channel_group] in skipped_kinds:
            return False
        if unrepeatable_counts[seed.failure.batch_index] >= _MAX_UNREPEATABLE_PER_BATCH:
            return False
        assign_by_reduced_pixels(groups, seed.failure, runner)
        return bool(seed.failure.is_pending[seed.row, seed.channel_group])

    seeds = (
        _list_seeds_with_hypothesis(failures, needs_investigation),
        filter(needs_investigation, _list_seeds(failures)),
    )
    for seed in itertools.chain(*seeds):
        failure, row, channel_group = seed
        hypotheses = None if failure.observation.actual is None else _fit_hypotheses(seed)
        symptom = Symptom(SymptomKind(failure.observation.kinds[row, channel_group]), failure.observation.detail)
        investigation = Investigation(runner, symptom, channel_group, [group.cause for group in groups], hypotheses)
        try:
            cause = derive_cause(investigation, _build_seed_experiments(failure, row, runner.capabilities, input_seed))
        except CrashLimitError:
            runner.cancel_experiments()
            skipped_kinds.add(SymptomKind.CRASH)
            continue
        if cause:
            assign_to_cause(groups, cause, seed, failures, runner)
        else:
            unrepeatable_counts[failure.batch_index] += 1
