"""Tests the table of application states, and the cases that draw them."""

import pytest
from conftest import run_blendcheck

from blendcheck.conformance.blend_arguments import parse_state
from blendcheck.conformance.cases.application_states import APPLICATION_STATES, PRESET_STATES, format_state_uses
from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.cases.states import get_core_states, get_dual_source_states, get_extra_states
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.script import StateCall


def test_state_counts_match_the_docs():
    assert (len(set(APPLICATION_STATES)), len(set(PRESET_STATES))) == (106, 54)


@pytest.mark.parametrize(("format_name", "states"), [("bgra8", APPLICATION_STATES), ("rgb565", PRESET_STATES)])
def test_standard_sweeps_have_the_states(format_name, states):
    color_format = FORMATS[format_name]
    arrays = (
        get_core_states(color_format),
        get_extra_states(color_format),
        get_dual_source_states(color_format, quick=False),
    )
    assert set(states) <= {tuple(row) for array in arrays for row in array.tolist()}


def test_explain_names_the_software_that_sets_a_state():
    assert (
        "SDL (MOD)"
        in run_blendcheck("explain", "blend.rgba8.add.zero.src_color.add.zero.one", expected_status=0).stdout
    )
    assert format_state_uses(parse_state("constant_alpha,dst_color", "subtract")) == ""


def test_state_cache_case_sets_more_than_4096_states():
    script = get_script_case("sequence.state_cache").build_script(get_default_capabilities("webgl1"), 0)
    calls = {step for step in script.steps if isinstance(step, StateCall) and step.name == "BlendFuncSeparate"}
    assert len(calls) > 4096
