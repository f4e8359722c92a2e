"""The merge rule: a mismatch is assigned to a finding only if it meets the finding's conditions and is verified.

If the finding has a hypothesis, that must reproduce the pixels. Otherwise the script must still fail when it is reduced
to the finding's conditions. A sweep case is a plain draw, so it is already in that form. Where other state alters a
script's pixels, it is enough that the hypothesis reproduces its reduced form.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from blendcheck.conformance.comparison.script_mismatches import QueryMismatch
from blendcheck.conformance.diagnosis.findings.cause import Cause, explain_pixels, match_writes
from blendcheck.conformance.diagnosis.findings.verification import is_reproduced_when_reduced, reduce_to_conditions
from blendcheck.conformance.diagnosis.observations.failures import Failure
from blendcheck.conformance.diagnosis.observations.observation import WORKER_FAILURES, Observation
from blendcheck.conformance.diagnosis.reduction.experiments import (
    ExperimentRunner,
    ResolvedExperiment,
)
from blendcheck.references.formats import BoolArray


class Seed(NamedTuple):
    """One mismatch from which a cause is derived."""

    failure: Failure
    row: int
    channel_group: int


@dataclass(eq=False)
class FailureGroup:
    cause: Cause
    # Maps each failure to a mask of its rows and channel groups that are assigned to this group.
    members: dict[Failure, BoolArray] = field(default_factory=dict)
    # The members whose pixels the hypothesis reproduces only in their reduced form.
    reduced_members: set[Failure] = field(default_factory=set)
    reduction_candidates: set[Failure] = field(default_factory=set)  # The failures that have been tested for that.

    def add_members(self, failure: Failure, member_mask: BoolArray) -> None:
        if member_mask.any():
            self.members[failure] = member_mask | self.members.get(failure, False)
            failure.is_pending &= ~member_mask

    def remove_members(self, failure: Failure, member_mask: BoolArray) -> None:
        self.add_members(failure, self.members.pop(failure, np.zeros_like(member_mask)) & ~member_mask)


def _find_matching_draw(cause: Cause, failure: Failure) -> Observation | None:
    """Return a script's failure with the first draw that has the conditions of `cause` as its focus."""
    observation = failure.observation
    mismatch = observation.mismatch
    is_focus_known = isinstance(mismatch, QueryMismatch) and not mismatch.expected.follows_other_draws
    for tile in [observation.tile] if is_focus_known else observation.tile.list_suspects():
        suspect = replace(observation, tile=tile)
        if (cause.match_observation(suspect) & failure.is_pending).any():
            return suspect
    return None


def _get_case_key(failure: Failure) -> tuple[int, int]:
    return failure.batch_index, int(failure.case_rows[0])


def assign_by_conditions(group: FailureGroup, failures: Sequence[Failure], runner: ExperimentRunner | None) -> None:
    """Apply the merge rule for a finding that has no hypothesis."""
    cause = group.cause
    # Run one experiment per case, on its first matching tile.
    experiments: dict[tuple[int, int], ResolvedExperiment | None] = {}
    matches = defaultdict(list)
    for failure in [failure for failure in failures if failure.is_pending.any()]:
        if failure.batch is not None:
            group.add_members(failure, cause.match_observation(failure.observation) & failure.is_pending)
        elif observation := _find_matching_draw(cause, failure):
            member_mask = cause.match_observation(observation) & failure.is_pending
            # Run no experiment for a worker failure, which restarts a worker, or for a tile with no writes.
            if runner is None or cause.symptom.kind in WORKER_FAILURES or not observation.tile.writes:
                group.add_members(failure, member_mask)
                continue
            case = _get_case_key(failure)
            matches[case].append((failure, member_mask))
            if case not in experiments:
                experiments[case] = reduce_to_conditions(cause, observation, runner.capabilities)
    defined = {case: experiment for case, experiment in experiments.items() if experiment}
    results = runner.run_experiments(list(defined.values()), cause.symptom, is_isolated=False) if runner else []
    for case, result in zip(defined, results, strict=True):
        for failure, member_mask in matches[case] if result and cause.match_observation(result).any() else ():
            group.add_members(failure, member_mask)


def assign_by_reduced_pixels(groups: Sequence[FailureGroup], failure: Failure, runner: ExperimentRunner) -> None:
    """Apply the merge rule to the reduced form of a script's `failure`, for each finding that has a hypothesis."""
    for group in groups if failure.batch is None else ():
        cause = group.cause
        if not cause.hypothesis or failure in group.reduction_candidates:
            continue
        group.reduction_candidates.add(failure)
        observation = _find_matching_draw(cause, failure)
        if observation and is_reproduced_when_reduced(cause, observation, runner):
            group.add_members(failure, failure.is_pending.copy())
            group.reduced_members.add(failure)
            return


def _merge_subsumed_groups(groups: list[FailureGroup]) -> None:
    """Merge into `groups[-1]` each earlier group whose example and members its hypothesis reproduces."""
    newest = groups[-1]

    def is_explained(observation: Observation, member_mask: BoolArray) -> bool:
        return bool(np.all(explain_pixels([newest.cause], observation).get(newest.cause, False) >= member_mask))

    for group in groups[:-1]:
        example = group.cause.example
        has_explained_members = (
            is_explained(failure.observation, member_mask) for failure, member_mask in group.members.items()
        )
        if is_explained(example, example.kinds != 0) and all(has_explained_members):
            groups.remove(group)
            for failure, member_mask in group.members.items():
                newest.add_members(failure, member_mask)


def assign_by_hypothesis(groups: list[FailureGroup], failures: Sequence[Failure]) -> None:
    """Apply the merge rule for `groups[-1]`. The other groups are used when two bugs affect one draw."""
    groups_by_cause = {group.cause: group for group in groups}
    # Reproduced pixels are stronger evidence than matching conditions, so these groups can lose members.
    weaker_groups = [group for group in groups if not group.cause.hypothesis]
    for failure in failures:
        observation = failure.observation
        weak_flags = [group.members[failure] for group in weaker_groups if failure in group.members]
        is_available = np.logical_or.reduce([failure.is_pending, *weak_flags])
        if not is_available.any() or not match_writes(groups[-1].cause, observation)[0].any():
            continue
        for cause, member_mask in explain_pixels(list(groups_by_cause), observation).items():
            for group in weaker_groups:
                group.remove_members(failure, member_mask)
            groups_by_cause[cause].add_members(failure, member_mask & is_available)
    _merge_subsumed_groups(groups)


def assign_to_cause(
    groups: list[FailureGroup], cause: Cause, seed: Seed, failures: Sequence[Failure], runner: ExperimentRunner
) -> None:
    """Assign `seed` to `cause`, which was derived from it. If `cause` is new, apply the merge rule to `failures`."""
    group = next((group for group in groups if group.cause.id == cause.id), None)
    if group is None:
        group = FailureGroup(cause)
        groups.append(group)
        if cause.hypothesis:
            assign_by_hypothesis(groups, failures)
        else:
            assign_by_conditions(group, failures, runner)
    failure, row, channel_group = seed
    if failure.is_pending[row, channel_group] and cause.hypothesis:
        group.reduced_members.add(failure)
    seed_mask = np.zeros_like(failure.is_pending)
    seed_mask[row, channel_group] = True
    group.add_members(failure, seed_mask)
    if failure.batch is None and not cause.hypothesis:
        # The reduction has checked this case, so its other tiles need only match.
        for sibling in failures:
            if _get_case_key(sibling) == _get_case_key(failure):
                group.add_members(sibling, cause.match_observation(sibling.observation) & sibling.is_pending)
