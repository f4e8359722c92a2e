"""Usage: first_catches.py API FAULT...

Prints, for each FAULT, the first case of the standard profile that passes without the fault and fails with it.
"""

import sys
from functools import cache

import numpy as np
from faults import FAULTS
from layer import FaultyPlatform

from blendcheck.conformance.cases.batches import ScriptBatch, SweepBatch
from blendcheck.conformance.cases.catalog import load_corpus
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import Selection
from blendcheck.conformance.execution.batch_runner import BatchRunner, BatchTask
from blendcheck.reports.store.status import Status
from blendcheck.runners.connect import open_platform
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.gl_backend import GlBackend
from blendcheck.runners.native.native_executor import NativeExecutor
from blendcheck.runners.progress import SharedProgress

api, *fault_names = sys.argv[1:]
active_fault = [FAULTS["none"]]
connection = ConnectionOptions("egl", api, allow_software=True)
executor = NativeExecutor(FaultyPlatform(open_platform(connection, None), active_fault), SharedProgress())
runner = BatchRunner(GlBackend(executor, connection))


@cache
def plan_sorted_batches(glob):
    """Plan the batches of `glob`. Sweeps with fewer than 4 input variants come last, since they detect fewer faults."""
    return sorted(
        plan_batches(Selection((glob,))), key=lambda batch: isinstance(batch, SweepBatch) and len(batch.variants) < 4
    )


def run_with_fault(batch, fault_name):
    active_fault[0] = FAULTS[fault_name]
    return runner.submit_batch(BatchTask(0, batch, np.arange(len(batch))))().cases["raw"]


def list_batches(fault):
    if not fault.setting:
        return plan_sorted_batches(fault.glob)
    cases = [case for case in load_corpus().values() if fault.setting in case.description]
    return [ScriptBatch(case.group.name, (case.name,)) for case in cases]


def find_first_failing_case(fault_name):
    for batch in list_batches(FAULTS[fault_name]):
        is_failing = run_with_fault(batch, fault_name) == Status.FAIL
        if not is_failing.any():
            continue
        rows = np.flatnonzero(is_failing & (run_with_fault(batch, "none") == Status.PASS))
        if len(rows):
            return batch.list_names()[rows[0]]
    return ""


for fault_name in fault_names:
    print(f"{fault_name},{find_first_failing_case(fault_name)}", flush=True)
