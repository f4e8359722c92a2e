"""Tests backward compatibility with the files that each release wrote, and with the example programs of 0.1.0."""

import html
import json
import os
import subprocess
import sys

import pytest
from conftest import ROOT, SOFTPIPE, read_statuses, read_summary, run_blendcheck

import blendcheck as api

FIRST_RELEASE = ROOT / "tests/stored/release-1"
SECOND_RELEASE = ROOT / "tests/stored/release-2"


@pytest.fixture(params=[FIRST_RELEASE, SECOND_RELEASE], ids=["0.1.0", "0.2.0"])
def release_directory(request):
    return request.param


def test_stored_run_loads_all_results_and_findings(release_directory):
    run = api.open_run(release_directory / "run")
    assert {result.name: result.status for result in run.results()} == read_statuses(release_directory / "run")
    stored_summary = json.loads((release_directory / "run/run.json").read_text())
    assert [finding.summary for finding in run.summary.findings] == [
        finding["summary"] for finding in stored_summary["findings"]
    ]
    assert run.summary.findings[0].title in html.unescape(run.html().decode())
    assert {row.format for row in run.summary.factors} >= {"r8_snorm", "r11f_g11f_b10f"}


@pytest.mark.parametrize("view", ["terminal", "markdown", "junit", "html"])
def test_stored_run_renders_in_each_report_format(release_directory, view):
    assert (
        "cleared_and_masked"
        in run_blendcheck("report", release_directory / "run", "--format", view, expected_status=0).stdout
    )


def test_explain_prints_the_stored_pixel_of_each_example(release_directory):
    for finding in read_summary(release_directory / "run")["findings"][:2]:
        example = finding["examples"][0]
        text = run_blendcheck(
            "explain",
            example["case"],
            "--run",
            release_directory / "run",
            "--out",
            ".",
            env=SOFTPIPE,
            expected_status=0,
        ).stdout
        assert f"{dict(example['pixel'])['result'].partition(':')[0]}: wrong" in text


def test_merge_compare_and_baseline_accept_stored_runs(tmp_path, release_directory):
    run_blendcheck(
        "merge", release_directory / "shard-1", release_directory / "shard-2", "--out", "merged", expected_status=1
    )
    assert read_statuses(tmp_path / "merged") == read_statuses(release_directory / "run")
    assert "Regressions: 0" in run_blendcheck("compare", release_directory / "run", "merged", expected_status=0).stdout
    run_blendcheck("baseline", release_directory / "run", "fails.txt", expected_status=0)
    failing = [f"{name},Fail" for name, status in read_statuses(release_directory / "run").items() if status == "Fail"]
    assert (tmp_path / "fails.txt").read_text().splitlines() == failing


def test_stored_captures_keep_their_statuses(tmp_path, release_directory):
    run_blendcheck(
        "judge", release_directory / "export", release_directory / "captures", "--out", "out", expected_status=1
    )
    lines = (release_directory / "judged.csv").read_text().splitlines()
    assert read_statuses(tmp_path / "out") == dict(line.split(",")[:2] for line in lines)


def test_first_release_replayer_accepts_the_current_export_format():
    run_blendcheck("export", "--profile", "quick", "--out", "export", expected_status=0)
    subprocess.run(
        [sys.executable, FIRST_RELEASE / "replay.py", "export", "captures"], env=os.environ | SOFTPIPE, check=True
    )
    run_blendcheck("judge", "export", "captures", expected_status=0)


@pytest.mark.parametrize("name", ["example_1.py", "example_2.py"])
def test_first_release_examples_print_the_documented_output(name):
    stdout = subprocess.run([sys.executable, FIRST_RELEASE / name], capture_output=True, text=True, check=True).stdout
    expected_lines = [
        line.partition(")  # ")[2] for line in (FIRST_RELEASE / name).read_text().splitlines() if ")  # " in line
    ]
    assert stdout.splitlines() == expected_lines


def test_stored_hunt_loads_all_results_and_reduced_cases():
    hunt_directory = SECOND_RELEASE / "hunt"
    assert {result.name: result.status for result in api.open_run(hunt_directory).results()} == read_statuses(
        hunt_directory
    )
    # The example is a reduced case, which release 0.2.0 stored in a diagnosis batch and not among the results.
    example = read_summary(hunt_directory)["findings"][0]["examples"][0]["case"]
    assert (
        "the driver stored"
        in run_blendcheck("explain", example, "--run", hunt_directory, "--out", ".", expected_status=0).stdout
    )


def test_report_compare_and_baseline_accept_a_stored_hunt(tmp_path):
    hunt_directory = SECOND_RELEASE / "hunt"
    failing_names = [name for name, status in read_statuses(hunt_directory).items() if status == "Fail"]
    for view in ("terminal", "markdown", "junit", "html"):
        assert "rgba8_snorm" in run_blendcheck("report", hunt_directory, "--format", view, expected_status=0).stdout
    assert "Regressions: 0" in run_blendcheck("compare", hunt_directory, hunt_directory, expected_status=0).stdout
    run_blendcheck("baseline", hunt_directory, "fails.txt", expected_status=0)
    assert (tmp_path / "fails.txt").read_text().splitlines() == [f"{name},Fail" for name in failing_names]


def test_stored_baseline_still_matches_its_known_failures(release_directory):
    globs = read_summary(release_directory / "run")["selection"]["globs"]
    run_blendcheck(
        "run", *globs, "--baseline", release_directory / "baseline.txt", "--out", "out", env=SOFTPIPE, expected_status=0
    )
    assert "Regressions: 0" in run_blendcheck("compare", release_directory / "run", "out", expected_status=0).stdout


def test_truncated_journal_of_an_earlier_release_is_reported_as_incomplete(tmp_path):
    journal = (SECOND_RELEASE / "run/cases.bin").read_bytes()
    (tmp_path / "cases.bin").write_bytes(journal[: len(journal) // 2])
    assert "Incomplete: the run was killed" in run_blendcheck("report", ".", expected_status=0).stdout


def test_stored_secret_is_redacted_from_new_reports():
    assert b"hunter2" in (SECOND_RELEASE / "remote/cases.bin").read_bytes()
    for view in ("terminal", "markdown", "junit", "html"):
        assert (
            "hunter2"
            not in run_blendcheck("report", SECOND_RELEASE / "remote", "--format", view, expected_status=0).stdout
        )
