"""Injects the faults that the PLANTED_* environment variables select.

Python imports this module at startup when its directory is on PYTHONPATH, so it runs in every worker process.
"""

import itertools
import os
import sys
import time
from pathlib import Path


def inject_driver_fault(fault_name):
    from faults import FAULTS
    from layer import FaultyPlatform

    from blendcheck.runners import connect
    from blendcheck.runners.native.native_executor import NativeExecutor

    open_platform = connect.open_platform
    query_context_info = NativeExecutor.query_context_info
    connect.open_platform = lambda *arguments: FaultyPlatform(open_platform(*arguments), [FAULTS[fault_name]])
    NativeExecutor.query_context_info = lambda executor: FAULTS[fault_name].context_info(query_context_info(executor))


def inject_page_script(script):
    from blendcheck.runners.browser.server import _Handler

    send_http_response = _Handler._send_http_response

    def send_response_with_script(handler, status, body=b"", content_type="application/octet-stream"):
        if content_type.startswith("text/html"):
            body = body.replace(b"<script>", f"<script>{script}</script><script>".encode(), 1)
        send_http_response(handler, status, body, content_type)

    _Handler._send_http_response = send_response_with_script


def install_gate():
    from blendcheck.conformance.execution.batch_runner import BatchRunner

    submit_batch = BatchRunner.submit_batch
    batch_counter = itertools.count(1)

    def submit_batch_after_gate(runner, task):
        if task.batch.group != "control" and next(batch_counter) == 3:
            Path("gate-reached").touch()
            while not Path("gate-open").exists():
                time.sleep(0.01)
        return submit_batch(runner, task)

    BatchRunner.submit_batch = submit_batch_after_gate


def inject_comparison_delay(seconds):
    from blendcheck.conformance.comparison import record_builder

    compare_sweep = record_builder.compare_sweep
    record_builder.compare_sweep = lambda *arguments: time.sleep(seconds) or compare_sweep(*arguments)


# Only worker processes are started with `python -c`.
if sys.argv[:1] == ["-c"]:
    if os.environ.get("PLANTED_GATE"):
        install_gate()
    if os.environ.get("PLANTED_COMPARISON_SECONDS"):
        inject_comparison_delay(float(os.environ["PLANTED_COMPARISON_SECONDS"]))
    if os.environ.get("PLANTED_FAULT"):
        inject_driver_fault(os.environ["PLANTED_FAULT"])
    if os.environ.get("PLANTED_SCRIPT"):
        inject_page_script(os.environ["PLANTED_SCRIPT"])
