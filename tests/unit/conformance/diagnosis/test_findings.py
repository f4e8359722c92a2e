"""The diagnosis, on a fake back end with planted faults."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from fake_backend import FakeBackend, run_on_fake_backend

from blendcheck.references.gl import GL
from blendcheck.references.state import Factor
from blendcheck.runners.failures import ExecutionError, FailureKind

# Added to the source, this is an error that no hypothesis describes.
OFFSET = np.array([0.21, 0.13, 0.17, 0])
OVER = "add.src_alpha.one_minus_src_alpha.add.src_alpha.one_minus_src_alpha"
CASES = (
    "blend.rgba8.add.dst_color.src_*",
    "blend.rgba8.add.one.one_minus_src_alpha.add.*",
    f"blend.rgb565.{OVER}",
    f"blend.rgba16f.{OVER}",
    *(f"scene.rgba8.{state}.{choice}" for state in ("over", "multiply") for choice in ("scissored", "dither")),
    "scene.rgb565.over.scissored",
    "scene.rgba8.over.scissored.dither",
)


def replace_src_rgb(blend, old, new):
    states = blend.states.copy()
    states[:, 1] = np.where(states[:, 1] == old, new, states[:, 1])
    return blend if np.array_equal(states, blend.states) else replace(blend, states=states)


def read_source_for_dst_color(blend, snapshot):
    return replace_src_rgb(blend, Factor.DST_COLOR, Factor.SRC_COLOR)


def skip_blending_under_scissor(blend, snapshot):
    return replace(blend, enabled=False) if GL.SCISSOR_TEST in snapshot.enabled_capabilities else blend


def skip_blending_under_dither(blend, snapshot):
    return replace(blend, enabled=False) if GL.DITHER in snapshot.enabled_capabilities else blend


def offset_source_on_rgb565(blend, snapshot):
    is_triggered = blend.enabled and blend.color_format.name == "rgb565"
    return replace(blend, source=blend.source + OFFSET) if is_triggered else blend


def offset_source_under_dither(blend, snapshot):
    return replace(blend, source=blend.source + OFFSET) if GL.DITHER in snapshot.enabled_capabilities else blend


def swap_source_channels_on_float(blend, snapshot):
    is_triggered = blend.enabled and blend.color_format.component_type.value == "float"
    return replace(blend, source=blend.source[:, [2, 1, 0, 3]]) if is_triggered else blend


def offset_source_on_float(blend, snapshot):
    is_triggered = blend.enabled and blend.color_format.component_type.value == "float"
    return replace(blend, source=blend.source + OFFSET) if is_triggered else blend


# For each fault: a part of its title, and its conditions that are not about the blend state.
EXPECTED_FINDINGS = {
    read_source_for_dst_color: ("DST_COLOR in srcRGB acts as SRC_COLOR", []),
    skip_blending_under_scissor: ("blending is skipped", ["SCISSOR_TEST is enabled"]),
    skip_blending_under_dither: ("blending is skipped", ["DITHER is enabled"]),
    offset_source_on_rgb565: ("gives RGB far outside", ["the format is rgb565"]),
    offset_source_under_dither: ("gives RGB far outside", ["DITHER is enabled"]),
    offset_source_on_float: ("gives RGB far outside", ["the format is floating-point"]),
    swap_source_channels_on_float: ("source's red and blue are swapped", ["the format is floating-point"]),
}
# Two faults with the same trigger are one symptom.
FAULT_PAIRS = [
    (first, second)
    for first, second in itertools.combinations(EXPECTED_FINDINGS, 2)
    if EXPECTED_FINDINGS[first][1] != EXPECTED_FINDINGS[second][1]
]
# The same effect under two triggers, with and without a hypothesis, is the likeliest to be merged.
SIMILAR_PAIRS = [
    (skip_blending_under_scissor, skip_blending_under_dither),
    (offset_source_on_rgb565, offset_source_on_float),
]


def run_with_faults(output_directory, faults, cases=CASES, **settings):
    def apply_faults(blend, write, snapshot):
        for fault in faults:
            blend = fault(blend, snapshot)
        return blend

    return run_on_fake_backend(FakeBackend(apply_faults), output_directory, *cases, **settings).summary


def is_finding_of(finding, fault):
    text, conditions = EXPECTED_FINDINGS[fault]
    render_conditions = [text for text in finding.conditions if not any(word in text for word in ("RGB", "factor"))]
    return text in finding.title and render_conditions == conditions


@pytest.mark.parametrize(
    "faults",
    list(dict.fromkeys(SIMILAR_PAIRS + random.Random(0).sample(FAULT_PAIRS, 1))),
    ids=lambda pair: "+".join(fault.__name__ for fault in pair),
)
def test_two_faults_give_separate_findings(tmp_path, faults):
    findings = run_with_faults(tmp_path, faults).findings
    titles = [finding.title for finding in findings]
    assert [sum(is_finding_of(finding, fault) for finding in findings) for fault in faults] == [1, 1], titles
    assert len(findings) == 2, titles


def describe_diagnosis(summary):
    """Return everything that a baseline must not change."""
    findings = {(finding.id, finding.title, *finding.conditions, finding.cases) for finding in summary.all_findings}
    return findings, [(row.format, row.factor, row.slot, row.verdict) for row in summary.factors]


def test_a_baseline_labels_findings_and_does_not_change_them(tmp_path):
    faults = (read_source_for_dst_color, skip_blending_under_scissor)
    without_baseline = run_with_faults(tmp_path / "first", faults)
    failures = (tmp_path / "first/failures.csv").read_text().splitlines()
    # All failures of the sweeps are known, and only one of those under the scissor test.
    known = [line for line in failures if "scissored" not in line or line.startswith("scene.rgba8.multiply")]
    (tmp_path / "baseline.txt").write_text("\n".join(known))
    with_baseline = run_with_faults(tmp_path / "second", faults, baseline=tmp_path / "baseline.txt")
    assert describe_diagnosis(with_baseline) == describe_diagnosis(without_baseline)
    (new,), (known_finding,) = with_baseline.findings, with_baseline.known_findings
    assert is_finding_of(new, skip_blending_under_scissor)
    assert new.known_cases == 1
    assert is_finding_of(known_finding, read_source_for_dst_color)


def test_the_id_depends_on_neither_the_selection_nor_the_seed(tmp_path):
    first = run_with_faults(tmp_path / "first", [skip_blending_under_scissor], ["scene.rgba8.over.scissored"])
    cases = ["scene.rgb565.multiply.scissored.dither"]
    second = run_with_faults(tmp_path / "second", [skip_blending_under_scissor], cases, seed=5)
    # Stored baselines and bug trackers refer to ids, so this value must not change.
    assert [finding.id for finding in (*first.findings, *second.findings)] == ["3e3f2398"] * 2


def test_a_race_gets_no_conditions(tmp_path):
    rng = random.Random(1)

    def skip_most_draws(blend, snapshot):
        return replace(blend, enabled=False) if rng.random() < 0.8 else blend

    findings = run_with_faults(tmp_path, [skip_most_draws], ["blend.rgba8.add.dst_color.src_color.add.*"]).findings
    assert findings
    assert {(finding.evidence, *finding.conditions) for finding in findings} == {("correlation",)}


def test_a_factor_with_no_passing_case_is_undetermined(tmp_path):
    summary = run_with_faults(tmp_path, [offset_source_on_rgb565], [f"blend.rgb565.{OVER}", f"blend.rgba8.{OVER}"])
    verdicts = {(row.format, row.verdict) for row in summary.factors}
    assert verdicts == {("rgb565", "undetermined"), ("rgba8", "right")}


def test_a_fault_with_a_hypothesis_is_not_absorbed_by_one_without(tmp_path):
    def offset_source_under_src_alpha(blend, snapshot):
        return offset_source_on_rgb565(blend, snapshot) if blend.states[0, 1] == Factor.SRC_ALPHA else blend

    def read_source_on_rgb565(blend, snapshot):
        return read_source_for_dst_color(blend, snapshot) if blend.color_format.name == "rgb565" else blend

    cases = ["blend.rgb565.add.src_alpha.one.*", "blend.rgb565.add.dst_color.*"]
    summary = run_with_faults(tmp_path, [offset_source_under_src_alpha, read_source_on_rgb565], cases)
    first, second = sorted(summary.findings, key=lambda finding: finding.explained)
    assert "srcRGB is SRC_ALPHA" in first.conditions
    assert second.title == "DST_COLOR in srcRGB acts as SRC_COLOR when the format is rgb565"
    assert {(row.factor, row.slot) for row in summary.factors if row.blamed} == {
        ("SRC_ALPHA", "srcRGB"),
        ("DST_COLOR", "srcRGB"),
    }


def test_a_lost_context_is_not_reduced_and_does_not_end_the_diagnosis(tmp_path):
    def lose_context_or_skip_blending(blend, snapshot):
        if GL.SCISSOR_TEST in snapshot.enabled_capabilities:
            raise ExecutionError(FailureKind.CONTEXT_LOSS, "the GPU was reset")
        return replace(blend, enabled=False) if blend.dithers else blend

    cases = ["scene.rgba8.over.scissored", "scene.rgba8.over.dither"]
    crash, mismatch = run_with_faults(tmp_path, [lose_context_or_skip_blending], cases).findings
    assert (crash.evidence, mismatch.evidence) == ("correlation", "experiment")
    assert mismatch.conditions == ["DITHER is enabled"]


def test_a_crash_keeps_the_format_and_the_factor_that_it_needs(tmp_path):
    def crash_under_scissor(blend, snapshot):
        is_triggered = blend.color_format.name == "rgb565" and blend.states[0, 1] == Factor.SRC_ALPHA
        if is_triggered and GL.SCISSOR_TEST in snapshot.enabled_capabilities:
            raise ExecutionError(FailureKind.CRASH, "SIGSEGV")
        return blend

    (finding,) = run_with_faults(tmp_path, [crash_under_scissor], ["scene.rgb565.over.scissored.dither"]).findings
    assert finding.conditions == ["SCISSOR_TEST is enabled", "the format is rgb565", "srcRGB is SRC_ALPHA"]
