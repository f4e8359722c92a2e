"""Tests the pytest plugin by running pytest in a subprocess."""

import os
import re
import subprocess
import sys

import pytest
from conftest import SOFTPIPE, SOURCE_OVER_CASE, get_fault_environment


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-v", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | SOFTPIPE)


def test_plugin_imports_no_dependencies_without_its_option(tmp_path):
    (tmp_path / "test_it.py").write_text("import sys\ndef test(): print('\\nLOADED', *sys.modules)\n")
    loaded_modules = next(line for line in run_pytest("-s").stdout.splitlines() if line.startswith("LOADED")).split()
    blendcheck_modules = {name for name in loaded_modules if name.startswith("blendcheck")}
    assert blendcheck_modules == {"blendcheck", "blendcheck.conformance", "blendcheck.conformance.pytest_plugin"}
    assert not {"numpy", "moderngl", "click"}.intersection(loaded_modules)


@pytest.mark.parametrize("option", ["--out results", "--resume"])
def test_unsupported_options_are_rejected(option):
    assert "writes no output directory" in run_pytest(f"--blendcheck={SOURCE_OVER_CASE} {option}").stderr


def test_plugin_maps_statuses_to_pytest_outcomes(tmp_path):
    known_failure, new_failure = (
        f"blend.rgba8_snorm.add.one.{factor}.add.one.one.negative" for factor in ("one", "zero")
    )
    (tmp_path / "fails.txt").write_text(f"{known_failure},Fail\n")
    process = run_pytest(
        f"--blendcheck={SOURCE_OVER_CASE} {known_failure} {new_failure} advanced.rgba8.screen --baseline fails.txt"
    )
    assert "1 failed, 3 passed, 1 skipped, 1 xfailed" in process.stdout
    assert "allowed" in process.stdout
    assert run_pytest("--blendcheck=advanced.rgba8.screen").returncode == 2
    assert "did you mean" in run_pytest("--blendcheck=sequnce.*").stderr


def test_xdist_assigns_each_batch_to_one_worker():
    process = run_pytest("--blendcheck=--profile quick blend.rg*8.*", "-n", "2")
    assert process.returncode == 0
    worker_batch_pairs = set(re.findall(r"\[(gw\d)\] .* blendcheck::(batch\d+)::", process.stdout))
    assert {worker for worker, _ in worker_batch_pairs} == {"gw0", "gw1"}
    rejected_process = run_pytest("--blendcheck=--profile quick --require-renderer radeon", "-n", "2")
    assert (
        rejected_process.returncode,
        "does not match --require-renderer 'radeon'" in rejected_process.stdout + rejected_process.stderr,
    ) == (3, True)
    assert len(worker_batch_pairs) == len({batch for _, batch in worker_batch_pairs})


def test_skipped_control_is_not_reported_as_passed():
    process = run_pytest("--blendcheck=scene.luminance8.over --api gles3")
    assert "2 skipped" in process.stdout
    assert "PASSED" not in process.stdout


def test_unavailable_driver_exits_with_status_3(monkeypatch):
    for name, value in get_fault_environment("always_killed").items():
        monkeypatch.setenv(name, value)
    process = run_pytest("--blendcheck=blend.rgba8.subtract.src_alpha.dst_alpha.add.one.one")
    assert (process.returncode, "FAILED" in process.stdout) == (3, False)
