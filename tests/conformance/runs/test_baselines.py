"""The checked-in baselines match Mesa's drivers. The GitHub workflow runs all of `standard` against each."""

import itertools
import math
import os
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT, ZINK, read_statuses, read_summary, run_blendcheck

import blendcheck as api

BASELINES = ROOT / "baselines"
BASELINE_MESA_VERSION = "Mesa 22.3."
# llvmpipe and zink compile code for every new blend state, which is slow, so only a sample of cases runs.
MAX_ENTRIES_PER_PREFIX = 2
PROFILE_SAMPLE_SIZE = 80


def read_baseline(path):
    lines = path.read_text().splitlines()
    return dict(line.split(",") for line in lines if not line.startswith("#"))


def sample_items_evenly(items, max_count):
    return items[:: math.ceil(len(items) / max_count)]


def get_prefix(name):
    group, format_name, *_ = name.split(".")
    return group if group == "corpus" else f"{group}.{format_name}"


def sample_case_names(baseline):
    """Return entries of each prefix in `baseline`, such as blend.r32f, and a sample of the whole profile."""
    names = sample_items_evenly(api.list_cases(), PROFILE_SAMPLE_SIZE)
    for _, prefix_names in itertools.groupby(sorted(baseline), key=get_prefix):
        names += sample_items_evenly(list(prefix_names), MAX_ENTRIES_PER_PREFIX)
    return names


def check_mesa_version(run_directory):
    version = read_summary(run_directory)["driver"]["version"]
    assert BASELINE_MESA_VERSION in version, f"the baselines need Debian 12's {BASELINE_MESA_VERSION}x; got {version}"


def check_against_baseline(run_directory, baseline):
    check_mesa_version(run_directory)
    actual_statuses = read_statuses(run_directory)
    actual_failures = {name: status for name, status in actual_statuses.items() if status not in ("Pass", "Skip")}
    assert actual_failures == {name: status for name, status in baseline.items() if name in actual_statuses}


def test_softpipe_baseline_matches_full_run(softpipe_run):
    baseline = read_baseline(BASELINES / "softpipe-gl.txt")
    assert baseline.keys() <= read_statuses(softpipe_run).keys()
    check_against_baseline(softpipe_run, baseline)


def test_llvmpipe_baseline_matches_shared_run(llvmpipe_run):
    check_against_baseline(llvmpipe_run, read_baseline(BASELINES / "llvmpipe-gl.txt"))


@pytest.mark.parametrize(
    ("driver_name", "api_name", "environment", "flake_options"),
    [("llvmpipe", "gles3", {}, []), ("zink", "gl", ZINK, ["--flakes", BASELINES / "zink-flakes.txt"])],
    ids=["llvmpipe-gles3", "zink-gl"],
)
def test_baseline_matches_sampled_cases(tmp_path, driver_name, api_name, environment, flake_options):
    """Use the pytest plugin, because it skips the diagnosis, which takes most of a run's time on zink."""
    driver_options = ["--api", api_name, "--require-renderer", f"^{driver_name}"]
    run_blendcheck("run", "control.rgba8", *driver_options, "--out", "out", env=environment, expected_status=0)
    check_mesa_version(tmp_path / "out")

    baseline_path = BASELINES / f"{driver_name}-{api_name}.txt"
    baseline = read_baseline(baseline_path)
    case_names = sample_case_names(baseline)
    # With a glob among the arguments, named cases share the profile's batches.
    arguments = ["api.limits.*", *case_names, *driver_options, "--baseline", baseline_path, *flake_options]
    command = [sys.executable, "-m", "pytest", "-q", f"--blendcheck={shlex.join(map(str, arguments))}"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f" {len(baseline.keys() & case_names)} xfailed" in result.stdout
