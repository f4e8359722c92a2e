"""The standard profile detects each planted fault, on desktop GL and on ES."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from conftest import ROOT, SOFTPIPE, get_fault_environment, run_blendcheck
from planting.faults import FAULTS
from planting.faults.registry import RENDER_STATE

FAULT_COUNTS_BY_KIND = Counter(fault.kind for fault in FAULTS.values() if fault.kind)
BLEND_STATE_FAULTS = [name for name, fault in FAULTS.items() if fault.kind not in ("", RENDER_STATE)]
RENDER_STATE_FAULTS = [name for name, fault in FAULTS.items() if fault.kind == RENDER_STATE]
# softpipe compiles no code for a state, so it runs every fault whose feature it has.
LLVMPIPE_FAULTS = {
    "overlay_is_hardlight",
    "multisample_alpha_is_replaced",
    "samples_4_inverts_a_factor",
    "sample_shading_inverts_a_factor",
}


def test_every_kind_has_two_faults():
    assert [count >= 2 for count in FAULT_COUNTS_BY_KIND.values()] == [True] * 17


@pytest.mark.parametrize(
    ("api", "faults"),
    [("gl", BLEND_STATE_FAULTS), ("gles3", BLEND_STATE_FAULTS), ("gl", RENDER_STATE_FAULTS)],
    ids=["gl", "gles3", "render_state"],
)
@pytest.mark.parametrize("driver", ["softpipe", "llvmpipe"])
def test_each_fault_adds_a_failure(driver, api, faults):
    faults = [fault for fault in faults if (fault in LLVMPIPE_FAULTS) == (driver == "llvmpipe")]
    command = [sys.executable, ROOT / "tests/planting/first_catches.py", api, *faults]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GALLIUM_DRIVER": driver})
    assert (process.returncode, process.stderr) == (0, "")
    failing_case_by_fault = dict(line.split(",") for line in process.stdout.splitlines())
    assert [fault for fault in faults if not failing_case_by_fault[fault]] == []


def test_the_fault_layer_without_a_fault_adds_no_failure():
    run_blendcheck("run", "--profile", "quick", env=SOFTPIPE | get_fault_environment("none"), expected_status=0)
