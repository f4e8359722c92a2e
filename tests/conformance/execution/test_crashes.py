"""Tests how a run on a real driver handles injected crashes, hangs, failed controls and signals."""

import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from conftest import (
    SOFTPIPE,
    SOURCE_OVER_CASE,
    TIMEOUT,
    enable_gate,
    find_marked_processes,
    get_fault_environment,
    read_statuses,
    read_summary,
    run_blendcheck,
    run_printed_command,
    start_blendcheck,
    suspend_past_timeout,
    wait_for_gate,
    wait_until,
)

import blendcheck as api

TRIGGER_PREFIX = "blend.rgba8.subtract.src_alpha.dst_alpha."
TRIGGER_BATCH_GLOB = "blend.rgba8.subtract.src_alpha.*"
TRIGGER_CASE = TRIGGER_PREFIX + "subtract.src_alpha.dst_alpha"


def test_a_crash_affects_only_the_cases_that_trigger_it(tmp_path):
    env = SOFTPIPE | get_fault_environment("crash") | {"MARK": str(tmp_path)}
    run_blendcheck("run", TRIGGER_BATCH_GLOB, "--out", "out", env=env, expected_status=1)
    statuses = read_statuses(tmp_path / "out")
    assert statuses == {name: "Crash" if name.startswith(TRIGGER_PREFIX) else "Pass" for name in statuses}
    assert "srcRGB is SRC_ALPHA" not in (summary := read_summary(tmp_path / "out")["findings"][0]["summary"])
    assert "dstRGB is DST_ALPHA" in summary
    assert not find_marked_processes(str(tmp_path))


def test_a_hang_affects_only_the_case_that_triggers_it(tmp_path):
    env = SOFTPIPE | get_fault_environment("hang") | {"MARK": str(tmp_path)}
    run_blendcheck(
        "run", SOURCE_OVER_CASE, TRIGGER_CASE, "--timeout", TIMEOUT, "--out", "out", env=env, expected_status=1
    )
    assert read_statuses(tmp_path / "out") == {SOURCE_OVER_CASE: "Pass", TRIGGER_CASE: "Timeout"}
    assert not find_marked_processes(str(tmp_path))


def test_a_non_recurring_timeout_is_reported_without_failing_the_run():
    result = run_blendcheck(
        "run",
        TRIGGER_CASE,
        "--timeout",
        TIMEOUT,
        env=SOFTPIPE | get_fault_environment("stalls_once"),
        expected_status=0,
    )
    assert "because a retry passed: the driver made no progress" in result.stdout


def test_comparison_time_does_not_count_toward_the_timeout(tmp_path):
    env = SOFTPIPE | get_fault_environment("none") | {"PLANTED_COMPARISON_SECONDS": str(TIMEOUT + 1)}
    run_blendcheck("run", SOURCE_OVER_CASE, "--timeout", TIMEOUT, env=env, expected_status=0)


def test_cases_pass_after_their_worker_is_killed_twice(tmp_path):
    run_blendcheck(
        "run",
        TRIGGER_BATCH_GLOB,
        "--jobs",
        1,
        "--out",
        "out",
        env=SOFTPIPE | get_fault_environment("killed_twice"),
        expected_status=0,
    )
    assert set(read_statuses(tmp_path / "out").values()) == {"Pass"}


@pytest.mark.parametrize(("fault", "note"), [("always_killed", "SIGKILL"), ("out_of_memory", "OUT_OF_MEMORY")])
def test_a_persistent_external_failure_leaves_its_case_missing(tmp_path, fault, note):
    arguments = "run", SOURCE_OVER_CASE, TRIGGER_CASE, "--out", "out"
    assert note in run_blendcheck(*arguments, env=SOFTPIPE | get_fault_environment(fault), expected_status=3).stdout
    assert read_statuses(tmp_path / "out") == {SOURCE_OVER_CASE: "Pass", TRIGGER_CASE: "Missing"}
    assert "--resume" in run_blendcheck(*arguments, env=SOFTPIPE, expected_status=2).stderr
    run_blendcheck(*arguments, "--resume", env=SOFTPIPE | get_fault_environment("none"), expected_status=0)


def test_a_rejected_factor_fails_only_its_cases_and_is_diagnosed(tmp_path):
    env = SOFTPIPE | get_fault_environment("rejects_saturate_as_dst_rgb")
    result = run_blendcheck("run", "blend.rgba8.*", "--profile", "quick", "--out", "out", env=env, expected_status=1)
    statuses = read_statuses(tmp_path / "out")
    assert statuses == {name: "Fail" if name.split(".")[4] == "src_alpha_saturate" else "Pass" for name in statuses}
    assert "SRC_ALPHA_SATURATE is wrong in dstRGB on rgba8" in result.stdout
    (finding,) = read_summary(tmp_path / "out")["findings"]
    assert "raises INVALID_ENUM when dstRGB is SRC_ALPHA_SATURATE" in finding["title"]
    assert "INVALID_ENUM" in finding["examples"][0]["note"]


def test_an_aborted_script_does_not_leak_gl_state(tmp_path):
    failing_case = "scene.rgba8.over.depth_written.stencil_tested.scissored.after_mipmap"
    env = SOFTPIPE | get_fault_environment("no_mipmap_entry_point")
    run_blendcheck("run", failing_case, SOURCE_OVER_CASE, "--jobs", 1, "--out", "out", env=env, expected_status=1)
    assert read_statuses(tmp_path / "out") == {failing_case: "Fail", SOURCE_OVER_CASE: "Pass"}


def test_garbage_floats_cause_no_numpy_warning(tmp_path):
    (tmp_path / "skips.txt").write_text("^control")
    env = SOFTPIPE | get_fault_environment("floats_read_as_garbage")
    globs = "blend.r11f*.add.one.*", "blend.rgba32f.add.one.*", "values.r16f.*", "mask.rgba16f.r*"
    result = run_blendcheck(
        "run", *globs, "scene.rgba16f.over.dither", "--skips", "skips.txt", env=env, expected_status=1
    )
    assert "Warning" not in result.stderr


def test_a_batch_dependent_crash_is_reported_as_order_dependent(tmp_path):
    run_blendcheck(
        "run",
        TRIGGER_BATCH_GLOB,
        "--out",
        tmp_path,
        env=SOFTPIPE | get_fault_environment("crash_after_a_neighbour"),
        expected_status=1,
    )
    assert read_summary(tmp_path)["totals"]["Crash"]
    assert read_summary(tmp_path)["findings"][0]["stability"] == "order-dependent"


def test_batch_dependent_failures_are_detected_despite_a_crash(tmp_path):
    env = SOFTPIPE | get_fault_environment("crash_beside_a_fault_that_needs_its_batch")
    run_blendcheck(
        "run",
        TRIGGER_PREFIX + "*",
        "blend.rgba8.subtract.src_alpha.src_*",
        "--out",
        tmp_path,
        env=env,
        expected_status=1,
    )
    assert read_summary(tmp_path)["totals"]["Crash"]
    assert read_summary(tmp_path)["totals"]["Fail"] >= 8


@pytest.mark.parametrize(
    ("fault", "stability"),
    [
        ("constant_green_and_alpha_swapped", "steady"),
        ("wrong_after_a_neighbour", "order-dependent"),
        ("race", "intermittent"),
    ],
)
def test_reruns_classify_stability_and_the_rerun_command_reproduces_the_failure(tmp_path, fault, stability):
    env = SOFTPIPE | get_fault_environment(fault)
    run_blendcheck("run", "blend.rgba8.subtract.*", "--seed", "5", "--out", "out", env=env, expected_status=1)
    finding = read_summary(tmp_path / "out")["findings"][0]
    assert finding["stability"] == stability
    # A case keeps the status Fail even if its rerun passes.
    assert {read_statuses(tmp_path / "out")[example["case"]] for example in finding["examples"]} == {"Fail"}
    if stability != "intermittent":
        example = finding["examples"][0]
        assert run_printed_command(example["rerun"], get_fault_environment(fault)).returncode == 1
        assert read_statuses(tmp_path / "blendcheck-rerun")[example["case"]] == "Fail"


def test_cases_blocked_by_a_failed_control_are_missing_unless_skipped(tmp_path):
    env = SOFTPIPE | get_fault_environment("rgba4_uploads_fail")
    arguments = "run", "blend.rgba4.*", SOURCE_OVER_CASE, "--out", "out"
    blocked_case = SOURCE_OVER_CASE.replace("rgba8", "rgba4")
    (tmp_path / "fails.txt").write_text(f"{blocked_case},Fail\n")
    stdout = run_blendcheck(*arguments, env=env, expected_status=1).stdout
    statuses = read_statuses(tmp_path / "out")
    assert (statuses.pop("control.rgba4"), statuses.pop(SOURCE_OVER_CASE), set(statuses.values())) == (
        "Fail",
        "Pass",
        {"Missing"},
    )

    run_blendcheck("baseline", "out", "fails.txt", expected_status=0)
    assert (tmp_path / "fails.txt").read_text() == f"{blocked_case},Fail\ncontrol.rgba4,Fail\n"
    assert "Incomplete" in run_blendcheck(*arguments, "--baseline", "fails.txt", env=env, expected_status=1).stdout
    (tmp_path / "skips.txt").write_text(stdout.split("--skips file: ")[1].splitlines()[0])
    assert "skipped by request" in run_blendcheck(*arguments, "--skips", "skips.txt", env=env, expected_status=0).stdout


def test_an_intermittent_control_crash_does_not_block_its_format(tmp_path):
    (tmp_path / "flakes.txt").write_text(r"^control\.")
    env = SOFTPIPE | get_fault_environment("first_rgba4_upload_crashes")
    run_blendcheck("run", "blend.rgba4.*", "--flakes", "flakes.txt", "--out", "out", env=env, expected_status=0)
    statuses = read_statuses(tmp_path / "out")
    assert (statuses.pop("control.rgba4"), set(statuses.values())) == ("KnownFlake", {"Pass"})


def test_a_suspended_run_does_not_time_out(tmp_path):
    env = SOFTPIPE | get_fault_environment("blocks_until_gate_opens")
    process = start_blendcheck("run", TRIGGER_CASE, "--timeout", 2 * TIMEOUT, "--out", "out", env=env)
    wait_for_gate()
    parent = psutil.Process(process.pid)
    suspend_past_timeout([parent, *parent.children(recursive=True)], resume_interval=0.15)
    process.communicate()
    assert read_statuses(tmp_path / "out") == {TRIGGER_CASE: "Pass"}
    assert read_summary(tmp_path / "out")["unconfirmed"] == {}


def test_in_process_loads_the_driver_into_the_main_process(tmp_path):
    script = f"""
import psutil, sys
from blendcheck.conformance.commands.cli import main
sys.argv[1:] = ["run", "{SOURCE_OVER_CASE}", "--in-process"]
try:
    main()
finally:
    print([area.path for area in psutil.Process().memory_maps()])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "_dri.so" in result.stdout or "gallium" in result.stdout


def test_fail_fast_stops_at_the_first_failure(tmp_path):
    env = SOFTPIPE | get_fault_environment("one_minus_dst_color_reads_source")
    run_blendcheck("run", "--fail-fast", "--jobs", 1, "--out", tmp_path, env=env, expected_status=1)
    totals = read_summary(tmp_path)["totals"]
    assert totals["Fail"]
    assert totals["Missing"] > 10 * totals["Pass"]
    # A --fail-fast run counts as finished, so a new run can replace it without --overwrite.
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", tmp_path, env=SOFTPIPE, expected_status=0)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_statuses(tmp_path, softpipe_run, stop_signal):
    arguments = "run", "values.rgb565.*", "blend.rgb565.*", "blend.r11f*", "--out", "out"
    process = start_blendcheck(*arguments, "--jobs", "1", env=enable_gate(SOFTPIPE) | {"MARK": str(tmp_path)})
    wait_for_gate()
    process.send_signal(stop_signal)
    process.communicate()
    assert process.returncode == (130 if stop_signal == signal.SIGINT else -stop_signal)
    journal_bytes = (tmp_path / "out/cases.bin").read_bytes()
    assert re.search(
        r"[\d,]+ Pass, .*Missing.*\n.*--resume finishes it", run_blendcheck("report", "out", expected_status=0).stdout
    )
    assert not api.open_run("out").conforms
    assert "--overwrite" in run_blendcheck(*arguments, env=SOFTPIPE, expected_status=2).stderr
    assert (
        "differs in seed"
        in run_blendcheck(*arguments, "--resume", "--seed", "1", env=SOFTPIPE, expected_status=2).output
    )
    assert (tmp_path / "out/cases.bin").read_bytes() == journal_bytes
    wait_until(lambda: not find_marked_processes(str(tmp_path)))
    run_blendcheck("merge", "out", "--out", "merged", expected_status=130 if stop_signal == signal.SIGINT else 2)
    shutil.copytree("out", "discarded")
    run_blendcheck("run", SOURCE_OVER_CASE, "--overwrite", "--out", "discarded", env=SOFTPIPE, expected_status=0)
    assert "are done" in run_blendcheck(*arguments, "--resume", env=SOFTPIPE, expected_status=1).output
    prefixes = ("values.rgb565.", "blend.rgb565.", "blend.r11f")
    expected = {name: status for name, status in read_statuses(softpipe_run).items() if name.startswith(prefixes)}
    assert read_statuses(tmp_path / "out") == expected
