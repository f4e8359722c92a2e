"""Defines `Hypothesis`, and evaluates hypotheses against observed pixels."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from blendcheck.conformance.comparison.comparator import CHANNEL_GROUPS, compare_pixels
from blendcheck.conformance.comparison.prefilter import DrawnPixels, get_join_key, join_tiles
from blendcheck.conformance.diagnosis.observations.draws import DrawState
from blendcheck.conformance.diagnosis.observations.observation import Observation
from blendcheck.references.blending import BlendOperation, ExpectedRange, list_interpretations
from blendcheck.references.formats import BoolArray, FloatArray, Format
from blendcheck.references.precision import Interval
from blendcheck.references.state import StateArray
from blendcheck.references.write_ranges import compute_chain_ranges, compute_exact_chain, compute_expected_range

# A hypothesis can fit merely by having a wider range. So its exact result must be within this fraction of the
# distance from the driver's result to the specified one.
_MAX_DISTANCE_RATIO = 0.6
_MIN_PREFILTERED_COUNT = 8  # Fewer hypotheses are the survivors of earlier tests, so most of them would pass.
_ChainsByIndex = dict[int, list[BlendOperation]]  # The writes to a tile under each hypothesis.
_GROUP_STARTS = [channels.start for channels in CHANNEL_GROUPS]


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A change to the reference's input or result that may reproduce the driver's pixels."""

    key: str  # Part of finding ids, so it never changes.
    text: str
    change_states: Callable[[DrawState], StateArray] | None = None
    change_blend: Callable[[DrawState], BlendOperation] | None = None
    change_result: Callable[[Format, FloatArray], FloatArray] | None = None
    blames_factors: bool = False  # The factors that it replaces are at fault.
    exempt_step_indices: frozenset[int] = frozenset()  # The writes of one script that it leaves unchanged.

    def apply_to_write(self, write: DrawState) -> BlendOperation:
        if write.step_index in self.exempt_step_indices:
            return write.blend
        if self.change_states:
            return replace(write.blend, states=self.change_states(write))
        return self.change_blend(write) if self.change_blend else write.blend


def _reduce_to_groups(flags: BoolArray) -> BoolArray:
    return np.logical_or.reduceat(flags.any(axis=1), _GROUP_STARTS, axis=1)


def _is_nearer(exact: FloatArray, observation: Observation) -> BoolArray:
    """Return for each row and channel group whether `exact` is much nearer to the mismatches than the reference."""
    specified = observation.comparison
    with np.errstate(invalid="ignore", over="ignore"):
        predicted_distance, specified_distance = (
            np.add.reduceat(
                np.where(specified.mismatch_mask, np.abs(specified.actual - values), 0).sum(axis=1),
                _GROUP_STARTS,
                axis=1,
            )
            for values in (exact, specified.expected.exact)
        )
    return np.asarray(predicted_distance < _MAX_DISTANCE_RATIO * specified_distance)


@dataclass(frozen=True, eq=False)
class Prediction:
    """The ranges that hypotheses predict for `observation`. The flags have shape (rows, 2), for RGB and alpha."""

    ranges: list[ExpectedRange]
    observation: Observation

    @cached_property
    def is_visible(self) -> BoolArray:
        """Whether a predicted value is outside the allowed range."""
        tile = self.observation.tile
        are_disjoint = [(a.low > b.high) | (a.high < b.low) for a in tile.allowed_ranges for b in self.ranges]
        return _reduce_to_groups(np.logical_and.reduce(are_disjoint) & tile.color_format.channel_mask)

    @cached_property
    def is_reproduced(self) -> BoolArray:
        """Whether the driver's values are inside the predicted range, and nearer to its exact result."""
        observation = self.observation
        if observation.actual is None:
            return np.zeros((len(self.ranges[0].low), 2), bool)
        comparison = compare_pixels(observation.actual, self.ranges, observation.tile.color_format)
        # An undefined prediction accepts every value, so it reproduces no mismatch.
        is_undefined = observation.comparison.mismatch_mask & np.isinf(comparison.expected.high)
        is_refuted = _reduce_to_groups(comparison.mismatch_mask | is_undefined)
        return _is_nearer(comparison.expected.exact, observation) & ~is_refuted


def predict_rows(hypotheses: Sequence[Hypothesis], observation: Observation) -> Prediction:
    """Evaluate all `hypotheses` together on each row of `observation`."""
    tile = observation.tile
    writes = tile.writes
    for hypothesis in hypotheses:
        writes = tuple(replace(write, blend=hypothesis.apply_to_write(write)) for write in writes)
    blends = [write.blend for write in writes]
    ranges = []
    for interpretation in list_interpretations(blends, factored=False):
        interval = Interval.from_value(tile.focus.destination[None])
        for blend in blends:
            interval = compute_expected_range(
                blend, interval.map_monotonic(lambda bound: bound[0]), interpretation
            ).interval
            for change_result in filter(None, (hypothesis.change_result for hypothesis in hypotheses)):
                interval = interval.map_monotonic(partial(change_result, tile.color_format))
        ranges.append(ExpectedRange(*interval, np.ones(())))
    return Prediction(ranges, observation)


def _get_inputs_key(blend: BlendOperation) -> Hashable:
    return blend.source.tobytes(), blend.second_source.tobytes(), blend.constant, blend.coverage_mask is None


def _join_chains(chains: Sequence[list[BlendOperation]], observation: Observation) -> DrawnPixels:
    """Concatenate `chains`, which differ only in their inputs, along the pixel axis."""
    start = observation.tile.focus.destination
    return join_tiles([DrawnPixels(observation.tile.color_format, start, chain, start) for chain in chains])


def _select_near_chains(chains: _ChainsByIndex, observation: Observation) -> _ChainsByIndex:
    """Drop the `chains` that cannot reproduce `observation`. An exact result is far cheaper to compute than a range."""
    joined = _join_chains(list(chains.values()), observation)
    if len(list_interpretations(joined.blends, factored=False)) > 1:
        return chains
    with np.errstate(invalid="ignore", over="ignore"):
        exact = compute_exact_chain(joined.blends, joined.initial_texels)
    if exact is None:
        return chains
    is_near = np.asarray(_is_nearer(exact.reshape(len(chains), -1, 4), observation).any(axis=1))
    return dict(itertools.compress(chains.items(), is_near.tolist()))


def _predict_input_changes(chains: list[list[BlendOperation]], observation: Observation) -> Prediction:
    tile = observation.tile
    start = tile.focus.destination
    joined = _join_chains(chains, observation)
    ranges = compute_chain_ranges(joined.blends, joined.initial_texels, tile.color_format, factored=False)
    shape = (len(chains), *start.shape)
    split_ranges = [
        ExpectedRange(*expected.interval.map_monotonic(lambda bound: bound.reshape(shape)), np.ones(()))
        for expected in ranges
    ]
    return Prediction(split_ranges, observation)


def _iter_predictions(
    hypotheses: Sequence[Hypothesis], observation: Observation, *, skips_distant: bool
) -> Iterator[tuple[list[int], Prediction]]:
    """Yield indices of `hypotheses`, with a prediction that has a row for each. `observation` has one row.

    Per-call overhead dominates the reference's run time, so similar `hypotheses` are batched into one call.
    """
    writes = observation.tile.writes
    blends = [write.blend for write in writes]
    blended_writes = [write for write in writes if write.blend.enabled]
    specified_keys = [(get_join_key(blend), _get_inputs_key(blend)) for blend in blends]
    last_states: dict[int, StateArray] = {}
    chains: dict[Hashable, _ChainsByIndex] = defaultdict(dict)
    for index, hypothesis in enumerate(hypotheses):
        if hypothesis.change_result:
            yield [index], predict_rows([hypothesis], observation)
        elif hypothesis.change_states and blended_writes == list(writes[-1:]):
            last_states[index] = hypothesis.change_states(writes[-1])
        elif blended_writes or not hypothesis.change_states:
            chain = list(map(hypothesis.apply_to_write, writes))
            if [(get_join_key(blend), _get_inputs_key(blend)) for blend in chain] != specified_keys:
                chains[tuple(map(get_join_key, chain))][index] = chain
    for group in chains.values():
        if selected := _select_near_chains(group, observation) if skips_distant else group:
            yield list(selected), _predict_input_changes(list(selected.values()), observation)
    if last_states:
        sweep = replace(blends[-1], states=np.concatenate(list(last_states.values())))
        ranges = observation.tile.compute_ranges([*blends[:-1], sweep])
        yield list(last_states), Prediction(ranges, observation)


def check_reproduction(hypotheses: Sequence[Hypothesis], observation: Observation) -> BoolArray:
    """Return `Prediction.is_reproduced` of each hypothesis, for an observation of one row."""
    flags = np.zeros((len(hypotheses), 2), bool)
    if observation.actual is not None:
        for indices, prediction in _iter_predictions(
            hypotheses, observation, skips_distant=len(hypotheses) >= _MIN_PREFILTERED_COUNT
        ):
            flags[indices] = prediction.is_reproduced
    return flags


def check_visibility(hypotheses: Sequence[Hypothesis], observation: Observation) -> BoolArray:
    """Return `Prediction.is_visible` of each hypothesis, for an observation of one row."""
    flags = np.zeros((len(hypotheses), 2), bool)
    for indices, prediction in _iter_predictions(hypotheses, observation, skips_distant=False):
        flags[indices] = prediction.is_visible
    return flags
