"""Tests `blendcheck hunt` (fuzzing with random cases)."""

from conftest import (
    SOFTPIPE,
    enable_gate,
    get_fault_environment,
    read_statuses,
    read_summary,
    run_blendcheck,
    run_printed_command,
    start_blendcheck,
    wait_for_gate,
    wait_until,
)


def build_case_limit_options(case_count):
    """Return options that end a hunt after `case_count` cases, regardless of the machine's speed."""
    return "--seconds", 3600, "--cases", case_count


def test_hunt_reduces_and_groups_failures_and_prints_a_rerun_command(tmp_path):
    arguments = "hunt", *build_case_limit_options(64), "--seed", 1, "--format", "rgba8", "--out", "out"
    fault_environment = get_fault_environment("dithering_loses_the_destination")
    run_blendcheck(*arguments, env=SOFTPIPE | fault_environment, expected_status=1)
    summary = read_summary(tmp_path / "out")
    (finding,) = [finding for finding in summary["findings"] if "DITHER is enabled" in finding["conditions"]]
    assert 1 < finding["cases"] <= summary["totals"]["Fail"] < summary["totals"]["Pass"]
    example = finding["examples"][0]
    assert example["case"].startswith("random.rgba8.")
    enable_steps = [step for step in finding["reduced_case"] if step.startswith("glEnable")]
    assert sorted(enable_steps) == ["glEnable(BLEND)", "glEnable(DITHER)"]
    assert len(finding["reduced_case"]) <= 5
    assert run_printed_command(example["rerun"], fault_environment).returncode == 1
    assert read_statuses(tmp_path / "blendcheck-rerun") == {example["case"]: "Fail"}
    assert run_printed_command(example["rerun"]).returncode == 0


def test_passing_hunt_reports_its_scope_and_unmatched_skips(tmp_path):
    (tmp_path / "skips.txt").write_text("0$\nmispelt\n")
    arguments = "hunt", *build_case_limit_options(20), "--seed", 2, "--format", "rg8", "--skips", "skips.txt"
    assert "Conforms in the hunted cases alone" in run_blendcheck(*arguments, env=SOFTPIPE, expected_status=0).stdout
    summary = read_summary(tmp_path / "blendcheck-results")
    assert sum(summary["totals"].values()) == 20
    assert "/mispelt/" in summary["unmatched"]
    assert "/0$/" not in summary["unmatched"]
    assert "above 0" in run_blendcheck("hunt", "--seconds", 0, expected_status=2).stderr


def test_hunt_rejects_unsupported_format_listed_with_supported_format():
    result = run_blendcheck(
        "hunt", "--api", "gles3", "--format", "rgba8", "--format", "luminance8", env=SOFTPIPE, expected_status=2
    )
    assert "--format luminance8 cannot be hunted" in result.stderr


def test_killed_hunt_is_reported_and_not_overwritten():
    arguments = "hunt", *build_case_limit_options(1000), "--seed", 1, "--format", "rgba8", "--jobs", 1, "--out", "out"
    process = start_blendcheck(*arguments, env=enable_gate(SOFTPIPE))
    wait_for_gate()
    # The worker can reach the gate before the parent has stored its results.
    wait_until(lambda: " Pass" in run_blendcheck("report", "out").stdout)
    process.kill()
    process.communicate()
    report = run_blendcheck("report", "out", expected_status=0).stdout
    assert " Pass" in report
    assert report.endswith("Incomplete: the run was killed or is still running\n")
    assert "--resume" not in report + run_blendcheck("baseline", "out", "fails.txt", expected_status=2).stderr
    assert "killed hunt" in run_blendcheck(*arguments, env=SOFTPIPE, expected_status=2).stderr
