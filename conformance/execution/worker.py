"""The worker process, which hosts the driver and sends one reply for each request from the pool."""

import contextlib
import ctypes
import gc
import mmap
import queue
import shutil
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import Connection as Channel
from pathlib import Path
from typing import NamedTuple

from blendcheck.common.errors import BlendcheckError, InternalError, NoDriverError
from blendcheck.conformance.execution import system
from blendcheck.conformance.execution.batch_runner import BatchRunner, BatchTask, ScriptTask
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.tolerances import Tolerances
from blendcheck.reports.store.records import BatchRecord
from blendcheck.reports.store.status import Status
from blendcheck.runners.backend import Backend, BackendFactory, Readback
from blendcheck.runners.driver_build import LibraryInfo
from blendcheck.runners.failures import SHELL_SIGNAL_OFFSET, ExecutionError, FailureKind
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.status_updates import StatusUpdate

WorkerRequest = BatchTask | ScriptTask


class WorkerSetup(NamedTuple):
    factory: BackendFactory
    seed: int
    tolerances: Tolerances


class StartupInfo(NamedTuple):
    """The handshake message that a worker sends after it has opened the back end."""

    capabilities: Capabilities
    libraries: tuple[LibraryInfo, ...]
    display: str

    @property
    def identity(self) -> tuple[Capabilities, list[str]]:
        """The capabilities, driver strings and library builds, which must be equal for all workers of a run."""
        return self.capabilities, sorted(library.build for library in self.libraries)


class WorkerFailure(NamedTuple):
    kind: FailureKind
    reason: str
    case_index: int = 0  # The batch row that was running when the failure occurred.
    is_intermittent: bool = False  # True if a retry did not reproduce the failure.

    @property
    def status(self) -> Status:
        """The status of the case to which this failure is attributed."""
        return Status.TIMEOUT if self.kind is FailureKind.TIMEOUT else Status.CRASH

    def raise_if_external(self) -> None:
        """Raise `NoDriverError` for an external failure, so that the caller does not treat it as driver behavior."""
        if self.kind is FailureKind.EXTERNAL:
            raise NoDriverError(self.reason)


def identify_backend(backend: Backend) -> StartupInfo:
    return StartupInfo(backend.query_capabilities(), backend.query_libraries(), backend.display)


def submit_request(runner: BatchRunner, request: WorkerRequest) -> Callable[[], BatchRecord | list[Readback]]:
    """Return the function that waits for the reply to `request`."""
    return runner.submit_batch(request) if isinstance(request, BatchTask) else runner.submit_scripts(request)


def _serve_sequential_requests(channel: Channel, runner: BatchRunner) -> None:
    while True:
        message = channel.recv()
        if isinstance(message, StatusUpdate):
            runner.backend.show_status(message)
        else:
            channel.send(submit_request(runner, message)())


def _serve_pipelined_requests(channel: Channel, runner: BatchRunner) -> None:
    """Submit all received requests before waiting for the oldest, to overlap connection latency with execution."""
    message_queue: queue.Queue[WorkerRequest | StatusUpdate | None] = queue.Queue()

    def receive_messages() -> None:
        # Runs in a thread. Otherwise the pool and this worker could deadlock, with both blocked in `send`.
        with contextlib.suppress(EOFError, OSError):
            while True:
                message_queue.put(channel.recv())
        message_queue.put(None)

    threading.Thread(target=receive_messages, daemon=True).start()
    pending_replies: deque[Callable[[], object]] = deque()
    while True:
        if pending_replies and message_queue.empty():
            channel.send(pending_replies.popleft()())
        elif (message := message_queue.get()) is None:
            return
        elif isinstance(message, StatusUpdate):
            runner.backend.show_status(message)
        else:
            pending_replies.append(submit_request(runner, message))


def _forward_status_updates(channel: Channel, backend: Backend) -> None:
    """Pass each `StatusUpdate` from `channel` to `backend`, until the pool closes `channel`."""
    while True:
        if isinstance(message := channel.recv(), StatusUpdate):
            backend.show_status(message)


def _serve_backend(channel: Channel, setup: WorkerSetup, temp_directory: Path, progress: SharedProgress) -> None:
    properties = setup.factory.properties
    progress.is_in_driver = True
    with contextlib.closing(setup.factory.open_backend(temp_directory, progress)) as backend:
        try:
            startup_info = identify_backend(backend)
            runner = BatchRunner(backend, setup.seed, setup.tolerances)
            if not properties.has_child_processes:
                # The driver has read its files from `temp_directory`, and may crash this process before the clean-up.
                shutil.rmtree(temp_directory, ignore_errors=True)
            gc.freeze()
            progress.is_in_driver = False
            channel.send(startup_info)
            serve_requests = _serve_pipelined_requests if properties.pipeline_depth > 1 else _serve_sequential_requests
            serve_requests(channel, runner)
        except BlendcheckError as error:
            if not properties.shows_status:
                raise
            channel.send(error)
            _forward_status_updates(channel, backend)


def _serve_and_report_errors(
    channel: Channel, setup: WorkerSetup, temp_directory: Path, progress: SharedProgress
) -> None:
    try:
        _serve_backend(channel, setup, temp_directory, progress)
    except (EOFError, ConnectionError):
        raise
    except ExecutionError as error:
        channel.send(WorkerFailure(error.kind, str(error), progress.case_index))
    except BlendcheckError as error:
        channel.send(error)
    except MemoryError:
        channel.send(InternalError("a worker ran out of memory"))
    except Exception:
        channel.send(RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))


def _handle_sigterm(*_: object) -> None:
    # The parent's exit can deliver SIGTERM several times, and a second signal must not interrupt the cleanup.
    _ignore_sigterm()
    sys.exit(SHELL_SIGNAL_OFFSET + signal.SIGTERM)


def _ignore_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)


def _serve_and_terminate_children(
    channel: Channel, setup: WorkerSetup, temp_directory: Path, progress: SharedProgress
) -> None:
    """Serve requests, then terminate the child processes, which the pool cannot do if its process was killed."""
    signal.signal(signal.SIGTERM, _handle_sigterm)
    system.set_child_subreaper()
    try:
        try:
            _serve_and_report_errors(channel, setup, temp_directory, progress)
        finally:
            # The first SIGTERM may raise SystemExit here, so `terminate_children` is in the outer `finally`.
            _ignore_sigterm()
    finally:
        system.terminate_children()


def map_shared_progress(temp_directory: Path) -> SharedProgress:
    """Memory-map the `SharedProgress` file in `temp_directory`, which the pool and the worker share."""
    with (temp_directory / "progress").open("a+b") as file:
        if not file.tell():
            file.truncate(ctypes.sizeof(SharedProgress))
        return SharedProgress.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(SharedProgress)))


def main() -> None:
    channel = system.open_inherited_channel(int(sys.argv[1]))
    temp_directory = Path(sys.argv[2])
    progress = map_shared_progress(temp_directory)
    system.set_parent_death_signal()
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            setup: WorkerSetup = channel.recv()
            serve_backend = (
                _serve_and_terminate_children
                if setup.factory.properties.has_child_processes
                else _serve_and_report_errors
            )
            serve_backend(channel, setup, temp_directory, progress)
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)
