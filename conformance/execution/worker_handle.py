"""Starts, monitors and stops one worker process on behalf of the pool."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from multiprocessing.connection import Connection as Channel
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import blendcheck
from blendcheck.conformance.execution import system
from blendcheck.conformance.execution.attempts import Attempt
from blendcheck.conformance.execution.worker import WorkerFailure, WorkerRequest, WorkerSetup, map_shared_progress
from blendcheck.runners.failures import FailureKind, classify_exit
from blendcheck.runners.status_updates import StatusUpdate

_EXIT_TIMEOUT_SECONDS = 5.0
# The driver timeout is extended by this many seconds for each draw in `SharedProgress.pending_draw_count`.
_SECONDS_PER_PENDING_DRAW = 0.1
# Some drivers cache every compiled state, so a worker is replaced after its memory grows by this many bytes.
_MAX_MEMORY_GROWTH_BYTES = 200 << 20
_MEMORY_POLL_SECONDS = 1.0
# Replace the working directory in `sys.path` with the package's parent, so that user modules cannot shadow imports.
_BOOTSTRAP_CODE = (
    "import sys; sys.path[0] = sys.argv.pop(); from blendcheck.conformance.execution.worker import main; main()"
)


class WorkerHandle:
    def __init__(self, setup: WorkerSetup) -> None:
        self._temp_directory = Path(tempfile.mkdtemp(prefix="blendcheck-"))
        try:
            self._spawn_process(setup)
        except BaseException:
            shutil.rmtree(self._temp_directory, ignore_errors=True)
            raise
        self.is_ready = False
        self.attempts: deque[Attempt] = deque()  # The requests in flight, in execution order.
        self.is_retiring = False  # If true, the worker gets no new requests and is stopped when idle.
        self._last_position = (0, 0)
        self._reset_stall_timers()
        self._initial_memory: tuple[int, int] | None = None
        self._last_measurement_time = time.monotonic()
        self.send_message(setup)

    def _spawn_process(self, setup: WorkerSetup) -> None:
        # numpy would otherwise start a thread for each core in each worker.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        environment |= setup.factory.create_environment(self._temp_directory)
        self.channel: Channel[Any, Any]
        self.channel, child_channel = Pipe()
        self._progress = map_shared_progress(self._temp_directory)
        with child_channel:
            arguments = [child_channel.fileno(), self._temp_directory, Path(blendcheck.__file__).parents[1]]
            command = [sys.executable, "-c", _BOOTSTRAP_CODE, *map(str, arguments)]
            self._process_group = system.ProcessGroup(command, environment, child_channel.fileno())
        self._process = self._process_group.process

    def send_message(self, message: WorkerSetup | WorkerRequest | StatusUpdate) -> None:
        with contextlib.suppress(ConnectionError):  # `receive_message` detects that the worker has exited.
            self.channel.send(message)

    def _reset_stall_timers(self) -> None:
        self._seconds_in_driver = 0.0
        self._seconds_outside_driver = 0.0

    def send_attempt(self, attempt: Attempt) -> None:
        if not self.attempts:
            self._reset_stall_timers()
            self._progress.case_index = 0
            self._progress.pending_draw_count = 0
        self.attempts.append(attempt)
        self.send_message(attempt.request)

    def receive_message(self) -> object:
        self._reset_stall_timers()
        try:
            return self.channel.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_TIMEOUT_SECONDS)
        error = classify_exit("the driver's process", self._process.returncode or 0)
        return WorkerFailure(error.kind, str(error), self._progress.case_index)

    def check_timeouts(self, seconds: float, driver_timeout: float, stall_timeout: float) -> WorkerFailure | None:
        """Add `seconds` to the stall timers, and return a `WorkerFailure` if a timeout is exceeded.

        Time in the driver counts toward `driver_timeout`, and all other time toward `stall_timeout`.
        """
        progress = self._progress
        position = progress.case_index, progress.step_count
        if position != self._last_position:
            self._last_position = position
            self._reset_stall_timers()
        elif progress.is_in_driver:
            self._seconds_in_driver += seconds
        else:
            self._seconds_outside_driver += seconds
        driver_timeout += _SECONDS_PER_PENDING_DRAW * progress.pending_draw_count
        if self._seconds_in_driver > driver_timeout:
            reason = f"the driver made no progress for {driver_timeout:g} s"
            return WorkerFailure(FailureKind.TIMEOUT, reason, progress.case_index)
        if self._seconds_outside_driver > stall_timeout:
            reason = f"the worker, connection or browser tab stalled outside the driver for {stall_timeout:g} s"
            return WorkerFailure(FailureKind.EXTERNAL, reason, progress.case_index)
        return None

    def exceeds_memory_limit(self) -> bool:
        """Return whether a local process or the remote agent has grown by more than `_MAX_MEMORY_GROWTH_BYTES`."""
        if self._initial_memory and time.monotonic() - self._last_measurement_time < _MEMORY_POLL_SECONDS:
            local_memory = self._initial_memory[0]
        else:
            local_memory = self._process_group.measure_max_rss()
            self._last_measurement_time = time.monotonic()
        memory = local_memory, self._progress.agent_memory
        self._initial_memory = self._initial_memory or memory
        return any(
            size > initial + _MAX_MEMORY_GROWTH_BYTES
            for size, initial in zip(memory, self._initial_memory, strict=True)
        )

    def stop_process(self, *, graceful: bool) -> None:
        """Stop the worker. If `graceful`, first wait for it to exit, so that the driver can write its shader cache."""
        self.channel.close()
        try:
            if graceful:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_EXIT_TIMEOUT_SECONDS)
        finally:
            self._process_group.terminate_processes()
            del self._progress  # Windows cannot delete a memory-mapped file.
            shutil.rmtree(self._temp_directory, ignore_errors=True)
