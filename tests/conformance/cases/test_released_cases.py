"""A released case name keeps its inputs and GL calls, because stored runs contain neither.

stored/case-digests.txt has a digest of each sweep's inputs, each hand-written case and a sample of the other scripts,
as they were when first released. Lines are added at a release, and never changed.
"""

import case_digests
import pytest
from conftest import ROOT

from blendcheck.conformance.cases.catalog import get_handwritten_cases

# The digests of release 0.3.0. They detect a renamed enum member or value from which a name or a seed derives.
PROFILE_DIGESTS = {"quick": "5dd7ea8a", "standard": "a5b00eaf", "exhaustive": "3c1c3d34"}
HUNT_DIGESTS = {"gl": "32af012d", "webgl2": "84b7c534"}


def read_released_digests():
    lines = (ROOT / "tests/stored/case-digests.txt").read_text().splitlines()
    return dict(line.split() for line in lines)


def compute_digest(name):
    group, *parameters = name.split(".")
    if group == "inputs":
        return case_digests.compute_inputs_digest(*parameters)
    return case_digests.compute_script_digest(name)


def test_released_names_keep_their_inputs_and_gl_calls():
    expected_digests = read_released_digests()
    assert len(expected_digests) > 1000
    changed_names = [name for name, digest in expected_digests.items() if compute_digest(name) != digest]
    assert changed_names == []


def test_every_hand_written_case_has_a_digest():
    names = {name for name, case in get_handwritten_cases().items() if case.profile != "exhaustive"}
    assert names - read_released_digests().keys() == set()


@pytest.mark.parametrize("profile", PROFILE_DIGESTS)
def test_a_profile_keeps_its_case_names_and_blend_states(profile):
    assert case_digests.compute_profile_digest(profile) == PROFILE_DIGESTS[profile]


@pytest.mark.parametrize("api", HUNT_DIGESTS)
def test_a_hunt_seed_keeps_its_cases(api):
    assert case_digests.compute_hunt_digest(api, seed=1) == HUNT_DIGESTS[api]
