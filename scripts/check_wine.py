"""Tests the Windows port in Wine. scripts/check-platforms runs them, with WINE_PYTHON set to a Windows Python."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, SNORM_ALPHA_CASE, find_marked_processes, read_statuses, wait_for_gate, wait_until

TRIGGER_CASE_PREFIX = "blend.rgba8.subtract.src_alpha.dst_alpha."  # The cases that trigger the injected fault "crash".


@pytest.fixture(autouse=True)
def _process_leak_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    wait_until(lambda: not any("python" in process.name() for process in find_marked_processes(str(tmp_path))), 20)


def start_in_wine(*arguments, **variables):
    command = ["wine", os.environ["WINE_PYTHON"], "-m", "blendcheck", *arguments]
    env = os.environ | {"MARK": os.getcwd(), "PYTHONPATH": ""} | variables
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=env, errors="replace", **pipes)


def wait_for_exit(process, expected_status):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == expected_status, output
    return output


def test_quick_profile_conforms():
    assert "Conforms" in wait_for_exit(start_in_wine("run", "--profile", "quick"), 0)


def test_crash_affects_only_the_triggering_cases():
    fault_environment = {"PYTHONPATH": f"Z:{ROOT}/tests/planting", "PLANTED_FAULT": "crash"}
    wait_for_exit(start_in_wine("run", "blend.rgba8.subtract.src_alpha.*", "--out", "out", **fault_environment), 1)
    statuses = read_statuses(Path("out"))
    assert statuses == {name: "Crash" if name.startswith(TRIGGER_CASE_PREFIX) else "Pass" for name in statuses}


def test_run_interrupted_by_sigint_can_be_resumed():
    arguments = "run", "blend.rgba8.*", "--out", "out"
    process = start_in_wine(*arguments, "--jobs", "1", PYTHONPATH=f"Z:{ROOT}/tests/planting", PLANTED_GATE="1")
    wait_for_gate()
    process.send_signal(signal.SIGINT)
    wait_for_exit(process, 130)
    assert set(read_statuses(Path("out")).values()) == {"Pass", "Missing"}
    wait_for_exit(start_in_wine(*arguments, "--resume"), 0)
    assert set(read_statuses(Path("out")).values()) == {"Pass"}


@pytest.mark.parametrize(
    ("case", "expected_status"), [("scene.rgba8.over.after_other_context", 0), (SNORM_ALPHA_CASE, 1)]
)
def test_reproducer_compiles_and_exits_with_expected_status(case, expected_status):
    wait_for_exit(start_in_wine("explain", case, "--out", "out"), 0)
    (source,) = Path("out/reproducers").iterdir()
    libraries = ["-lopengl32", "-lgdi32", "-luser32"]
    subprocess.run(["x86_64-w64-mingw32-gcc", "-Wall", "-Werror", source, "-o", "check.exe", *libraries], check=True)
    assert subprocess.run(["wine", "check.exe"], capture_output=True).returncode == expected_status
