"""Tests of the coverage of each profile, and that the case inputs distinguish different blend states."""

import itertools
import re
from collections import defaultdict

import numpy as np
import pytest

import blendcheck
from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.batches import SweepBatch
from blendcheck.conformance.cases.catalog import get_handwritten_cases, load_corpus
from blendcheck.conformance.cases.inputs import generate_tile_inputs, list_variants
from blendcheck.conformance.cases.plan import estimate_cost, plan_batches, select_shard_batches
from blendcheck.conformance.cases.selection import Selection, parse_case_name
from blendcheck.conformance.cases.states import TRIPLES
from blendcheck.references.blending import BlendOperation
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import BLENDABLE_FORMATS, IS_ALPHA, ComponentType
from blendcheck.references.model import interpret_script
from blendcheck.references.state import (
    BASIC_EQUATIONS,
    BASIC_FACTORS,
    FACTOR_COLUMNS,
    WEIGHTED_EQUATIONS,
    to_state_array,
)
from blendcheck.references.write_ranges import compute_chain_ranges
from blendcheck.runners.connection_options import APIS
from blendcheck.runners.stream.job_builder import ReplyPurpose
from blendcheck.runners.stream.lowering import lower_script


def collect_default_variant_states(profile):
    states = defaultdict(set)
    for batch in plan_batches(Selection(profile=profile)):
        if isinstance(batch, SweepBatch) and batch.group == "blend":
            states[batch.format] |= set(map(tuple, batch.states[batch.variant_indices == 0].tolist()))
    return states


STANDARD_STATES = collect_default_variant_states("standard")


def is_parameter_effective(state, column):
    return column % 3 == 0 or state[column // 3 * 3] in WEIGHTED_EQUATIONS


@pytest.mark.parametrize(("format_name", "is_symmetric"), [("rgba8", True), ("rgba8", False), ("rgba16f", False)])
@pytest.mark.parametrize("channel_group", [slice(0, 3), slice(3, 6)])
def test_standard_covers_every_equation_and_factor_triple(format_name, is_symmetric, channel_group):
    assert {
        state[channel_group] for state in STANDARD_STATES[format_name] if (state[:3] == state[3:]) == is_symmetric
    } == set(TRIPLES)


@pytest.mark.parametrize(("first_column", "second_column"), list(itertools.combinations(range(6), 2)))
def test_standard_covers_every_pair_of_parameter_values(first_column, second_column):
    def get_effective_values(column, other_column):
        if column % 3:
            return BASIC_FACTORS
        return WEIGHTED_EQUATIONS if other_column // 3 == column // 3 else BASIC_EQUATIONS

    covered_pairs = {
        (state[first_column], state[second_column])
        for state in STANDARD_STATES["rgba8"]
        if is_parameter_effective(state, first_column) and is_parameter_effective(state, second_column)
    }
    assert covered_pairs >= set(
        itertools.product(
            get_effective_values(first_column, second_column), get_effective_values(second_column, first_column)
        )
    )


@pytest.mark.parametrize("parameter_index", range(3))
def test_standard_covers_states_whose_rgb_and_alpha_differ_in_one_parameter(parameter_index):
    single_difference_states = [
        state
        for state in STANDARD_STATES["rgba8"]
        if [i for i in range(3) if state[i] != state[i + 3]] == [parameter_index]
        and is_parameter_effective(state, parameter_index)
    ]
    for column in (parameter_index, parameter_index + 3):
        assert {state[column] for state in single_difference_states} == set(
            BASIC_FACTORS if parameter_index else BASIC_EQUATIONS
        )


@pytest.mark.parametrize("format_name", BLENDABLE_FORMATS)
def test_every_format_has_every_factor_in_every_slot_under_every_equation(format_name):
    for column in FACTOR_COLUMNS:
        covered_pairs = {(state[column // 3 * 3], state[column]) for state in STANDARD_STATES[format_name]}
        assert covered_pairs >= set(itertools.product(WEIGHTED_EQUATIONS, BASIC_FACTORS))


def test_quick_covers_every_factor_equation_and_group():
    states = collect_default_variant_states("quick")["rgba8"]
    for column in range(6):
        assert {state[column] for state in states if is_parameter_effective(state, column)} == set(
            BASIC_FACTORS if column % 3 else BASIC_EQUATIONS
        )
    groups = [
        {name.partition(".")[0] for name in blendcheck.list_cases(profile=profile)} for profile in ("quick", "standard")
    ]
    assert groups[0] == groups[1]


def test_exhaustive_has_every_state_once():
    batches = [
        batch
        for batch in plan_batches(Selection(profile="exhaustive"))
        if isinstance(batch, SweepBatch) and batch.prefix == "blend.rgba8"
    ]
    states = np.concatenate([batch.states[batch.variant_indices == 0] for batch in batches])
    assert len(states) == len(set(states.view("V12").ravel().tolist())) == 15**4 * 5**2


# MIN and MAX ignore the factors, so only one triple is kept for each of these equations.
DISTINCT_TRIPLES = [triple for triple in TRIPLES if triple[0] in WEIGHTED_EQUATIONS or triple[1:] == TRIPLES[0][1:]]


def compute_ranges(color_format, source, destination, constant):
    """Return the low, correctly rounded and high results of every triple: shape (3, triples, pixels, 4)."""
    blend = BlendOperation(
        color_format, to_state_array([(*triple, *triple) for triple in DISTINCT_TRIPLES]), source, constant
    )
    interpretations = compute_chain_ranges([blend], destination, color_format)
    low = np.min([interpretation.low for interpretation in interpretations], axis=0)
    high = np.max([interpretation.high for interpretation in interpretations], axis=0)
    return np.array([low, color_format.round_to_nearest(interpretations[0].exact), high], np.float32)


def select_indistinguishable_pairs(pairs, ranges, channels):
    """Return the `pairs` (requested, actual) where the rounded result of `actual` is in the range of `requested`."""
    low, rounded, high = ranges[..., channels].reshape(3, len(DISTINCT_TRIPLES), -1).transpose(0, 2, 1)
    requested, actual = pairs
    # Most pairs are eliminated by the first few columns, so filter after each column to reduce the work.
    for column in reversed(range(len(low))):
        values = rounded[column][actual]
        is_accepted = (values >= low[column][requested]) & (values <= high[column][requested])
        if not is_accepted.all():
            requested, actual = requested[is_accepted], actual[is_accepted]
    return np.array([requested, actual])


@pytest.mark.parametrize("format_name", BLENDABLE_FORMATS)
def test_inputs_distinguish_all_states_that_the_format_can_distinguish(format_name):
    """Pairs that the case inputs do not distinguish must also be indistinguishable with random pixels and constants."""
    color_format, rng = BLENDABLE_FORMATS[format_name], np.random.default_rng(7)
    indices = np.arange(len(DISTINCT_TRIPLES))
    channel_groups = [
        channels
        for channels in (color_format.channel_mask & ~IS_ALPHA, color_format.channel_mask & IS_ALPHA)
        if channels.any()
    ]
    indistinguishable_pairs = [np.array(np.meshgrid(indices, indices)).reshape(2, -1) for _ in channel_groups]
    for inputs in (generate_tile_inputs(color_format, variant, 0) for variant in ("", *list_variants(color_format))):
        ranges = compute_ranges(color_format, inputs.source, inputs.destination, inputs.constant)
        indistinguishable_pairs = [
            select_indistinguishable_pairs(pairs, ranges, channels)
            for pairs, channels in zip(indistinguishable_pairs, channel_groups, strict=True)
        ]
    min_value = 0 if color_format.component_type is ComponentType.UNORM else -1
    for _ in range(3):
        source, destination, constant = (rng.uniform(min_value, 1, (count, 4)) for count in (64, 64, 1))
        for colors in (source, constant) if color_format.is_normalized else ():
            colors[:, 3] = colors[:, 3] if color_format.bits[3] > 2 else np.rint(colors[:, 3] * 3) / 3
            colors[:, :3] = (np.rint(colors * color_format.max_value) / color_format.max_value)[:, :3]
        ranges = compute_ranges(color_format, source, color_format.quantize_color(destination), tuple(constant[0]))
        for pairs, channels in zip(indistinguishable_pairs, channel_groups, strict=True):
            assert select_indistinguishable_pairs(pairs, ranges, channels).shape == pairs.shape


def test_case_names_are_unique_lowercase_and_round_trip():
    names = blendcheck.list_cases()
    assert len(names) == len(set(names))
    assert all(re.fullmatch(r"[a-z0-9_]+(\.[a-z0-9_]+)+", name) for name in names)
    assert all(parse_case_name(name).list_names() == [name] for name in names[::7])


def test_no_handwritten_case_name_has_a_sweep_prefix():
    prefixes = tuple(f"{group}.{name}." for group in ("blend", "dual_source") for name in BLENDABLE_FORMATS)
    assert not [name for name in get_handwritten_cases() if name.startswith(prefixes)]


@pytest.mark.parametrize("api", APIS)
def test_every_script_builds_or_raises_a_skip_reason(api):
    capabilities, built_count = get_default_capabilities(api), 0
    for case in (*get_handwritten_cases().values(), *list(load_corpus().values())[::8]):
        if case.profile == "exhaustive":
            continue
        try:
            script = case.build_script(capabilities, 0)
        except UnsupportedError as reason:
            assert str(reason)
            continue
        built_count += 1
        trace = interpret_script(script, capabilities)
        assert trace.is_defined or case.group.name == "corpus", case.name
        # An undeclared format would let the case run even if that format's control case failed.
        assert {color_format.name for color_format in script.formats} <= set(case.formats), case.name
        assert case.description, case.name
        assert lower_script(script, capabilities).purposes.count(ReplyPurpose.QUERY_RESULT) == len(
            trace.expected_queries
        )
    assert built_count > 250


@pytest.mark.parametrize("shard_count", [2, 3, 8])
def test_shards_are_complete_balanced_and_disjoint(shard_count):
    batches = plan_batches(Selection())
    shards = [select_shard_batches(batches, shard_number, shard_count) for shard_number in range(1, shard_count + 1)]
    assert sorted(itertools.chain(*shards)) == list(range(len(batches)))
    loads = [sum(estimate_cost(batches[batch_index]) for batch_index in shard) for shard in shards]
    assert max(loads) < 1.05 * min(loads)


def test_the_seed_changes_the_inputs():
    color_format = BLENDABLE_FORMATS["rgba8"]
    assert not np.array_equal(
        generate_tile_inputs(color_format, "", 0).source, generate_tile_inputs(color_format, "", 1).source
    )
