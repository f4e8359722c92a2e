"""Tests the coverage of the corpus, as measured on its scripts, and plants a few random faults."""

import itertools
import random
import sys

import pytest
from conftest import ROOT

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.catalog import get_script_case, load_corpus
from blendcheck.conformance.cases.generator.coverage import list_covered_pairs
from blendcheck.conformance.cases.generator.random_recipes import iter_hunt_names
from blendcheck.conformance.cases.generator.state_table import BLEND_COLOR, COLOR_MASK, VARIABLES
from blendcheck.conformance.cases.generator.tiers import get_capability_tiers
from blendcheck.conformance.cases.generator.variable import Scope

sys.path.insert(0, str(ROOT / "benchmarks"))
import random_faults

# The figures of docs/cases.md, for the tiers with the fewest and the most values.
PAIR_COUNTS = {"WebGL 1": 22_000, "GL 4.6 with advanced equations": 57_900}


def collect_pairs(cases, capabilities):
    pairs = set()
    for case in cases:
        try:
            pairs |= list_covered_pairs(case.build_script(capabilities, 0), capabilities)
        except UnsupportedError:
            continue
    return pairs


@pytest.mark.parametrize("tier_name", PAIR_COUNTS)
def test_the_corpus_keeps_its_pairs_and_has_those_of_random_cases(tier_name):
    capabilities = get_capability_tiers()[tier_name]
    corpus_pairs = collect_pairs(load_corpus().values(), capabilities)
    assert len(corpus_pairs) >= PAIR_COUNTS[tier_name]
    random_pairs = collect_pairs(map(get_script_case, iter_hunt_names(capabilities, (), 7, 100)), capabilities)
    assert len(random_pairs) > len(corpus_pairs) / 4
    if capabilities.is_desktop:
        values = set(itertools.chain(*corpus_pairs))
        call_variables = [item for item in VARIABLES.values() if item.scope in (Scope.CONTEXT, Scope.DRAW_BUFFER)]
        assert {f"changed={variable.key}" for variable in call_variables} <= values
    # The corpus builder finds feasible pairs by search, so it can miss a few.
    assert len(random_pairs - corpus_pairs) < len(random_pairs) / 200


@pytest.mark.parametrize("kind", ["advanced", "dual_source"])
def test_a_multiple_buffer_error_is_caused_by_each_position_alone(kind):
    cases = [case for case in load_corpus().values() if ": attachments=2 blend=on" in case.description]
    pairs = collect_pairs(cases, get_capability_tiers()["ES 3.2"])
    positions = ("first", "later", "several")
    assert {(f"{kind}_buffers={position}", f"error={kind}_buffers") for position in positions} <= pairs


def test_the_corpus_uses_every_value_of_the_table():
    words = {word.rstrip(";.") for case in load_corpus().values() for word in case.description.split()}
    settings = {(word.partition("=")[0].partition(".")[0], word.partition("=")[2]) for word in words}
    expected = {(key, token) for key, variable in VARIABLES.items() for token in list(variable.values)[1:]}
    assert expected - settings == set()


def test_random_faults_are_detected_only_by_cases_that_trigger_them():
    cases = [case for case in load_corpus().values() if case.profile == "quick"]
    index = random_faults.DrawIndex(random_faults.iter_case_scripts(cases))
    faults = itertools.islice(random_faults.generate_conjunctions(2, index, random.Random(0)), 20)
    assert all(random_faults.is_conjunction_detected(values, index) for values in faults)
    assert not random_faults.is_conjunction_detected(["format=snorm", "dither=on"], index)


@pytest.mark.parametrize("variable", [BLEND_COLOR, COLOR_MASK], ids=lambda variable: variable.key)
def test_a_stale_copy_is_detected(variable):
    cases = [case for case in load_corpus().values() if f"; {variable.key}=" in case.description][:8]
    index = random_faults.DrawIndex(random_faults.iter_case_scripts(cases))
    assert random_faults.is_stale_copy_detected(variable, index)
