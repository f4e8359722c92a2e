"""Request pools: `WorkerPool` runs the driver in replaceable worker processes, and `InProcessPool` in this process."""

import contextlib
import itertools
import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from blendcheck.common.errors import BlendcheckError, NoDriverError
from blendcheck.common.renderers import is_software_renderer
from blendcheck.conformance.defaults import DEFAULT_TIMEOUT
from blendcheck.conformance.execution.attempts import Attempt, DispatchMode, RetryResults
from blendcheck.conformance.execution.batch_runner import BatchRunner
from blendcheck.conformance.execution.worker import (
    StartupInfo,
    WorkerFailure,
    WorkerRequest,
    WorkerSetup,
    identify_backend,
    submit_request,
)
from blendcheck.conformance.execution.worker_handle import WorkerHandle
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.tolerances import SPEC_TOLERANCES, Tolerances
from blendcheck.runners.backend import Backend
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.factory import create_backend_factory
from blendcheck.runners.failures import ExecutionError, FailureKind
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.status_updates import FinalStatus, RunAbort, StatusUpdate

# The minimum timeout for worker startup, and for a worker that makes no progress outside the driver.
_STALL_TIMEOUT_SECONDS = 60.0
_POLL_SECONDS = 0.1
_MAX_START_RETRIES = 2  # How many consecutive workers are replaced after being killed during startup.
# Count at most 0.5 s per poll toward the timeout, so that SIGSTOP or a VM pause is not reported as a driver hang.
_MAX_SECONDS_PER_POLL = 0.5


def create_worker_setup(
    connection: ConnectionOptions, seed: int = 0, tolerances: Tolerances = SPEC_TOLERANCES
) -> WorkerSetup:
    return WorkerSetup(create_backend_factory(connection).prepare_start(), seed, tolerances)


class Pool(ABC):
    worker_count = 1
    pipeline_depth = 1  # The maximum number of requests in flight per worker.

    def __init__(self) -> None:
        self._queue: deque[Attempt] = deque()
        # The number of worker failures that a retry did not reproduce, keyed by `WorkerFailure.reason`.
        self.unconfirmed_failures: Counter[str] = Counter()
        self._retry_results = RetryResults(self.unconfirmed_failures)
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    @abstractmethod
    def startup_info(self) -> StartupInfo:
        """The driver's capabilities and libraries. Blocks until the first worker has started."""

    @property
    def capabilities(self) -> Capabilities:
        return self.startup_info.capabilities

    @abstractmethod
    def iter_results(self) -> Iterator[tuple[Any, Any]]:
        """Yield each pending request with its reply or `WorkerFailure`. Requests may be submitted during iteration."""

    def send_status_update(self, update: StatusUpdate) -> None:  # noqa: B027
        """Send `update` to a back end that shows the status of the run."""

    def restart_workers(self) -> None:  # noqa: B027
        """Restart the workers, if the pool supports it, to discard all driver state. No request may be pending."""

    def submit_request(self, request: WorkerRequest, dispatch: DispatchMode = DispatchMode.CONCURRENT) -> None:
        attempt = Attempt(request, dispatch)
        if attempt.is_exclusive:
            self._queue.appendleft(attempt)
        else:
            self._queue.append(attempt)

    def list_unreported_failures(self) -> list[tuple[Any, WorkerFailure]]:
        """Return each request that has failed, and whose result `iter_results` has not yielded."""
        attempts = [*self._queue, *(attempt for attempt, _ in self._retry_results.results)]
        return [(attempt.request, attempt.crash or attempt.failures[-1]) for attempt in attempts if attempt.failures]

    def cancel_requests(self) -> None:
        """Discard all pending requests and buffered retry results."""
        self._queue.clear()
        self._retry_results.results.clear()

    def send_requests(self, requests: list[Any]) -> list[Any]:
        """Submit `requests`, wait for all of them, and return their replies in the same order."""
        for request in requests:
            self.submit_request(request)
        replies = {id(request): reply for request, reply in self.iter_results()}
        return [replies[id(request)] for request in requests]

    def send_request(self, request: WorkerRequest) -> Any:
        return self.send_requests([request])[0]


class InProcessPool(Pool):
    """Runs the driver in this process, for debugging. There is no timeout, and a driver crash ends the process."""

    def __init__(self, backend: Backend, seed: int = 0, tolerances: Tolerances = SPEC_TOLERANCES) -> None:
        """The caller owns `backend` and must close it."""
        super().__init__()
        self._startup_info = identify_backend(backend)
        self._runner = BatchRunner(backend, seed, tolerances)

    @classmethod
    def from_setup(cls, setup: WorkerSetup) -> "InProcessPool":
        """Open the back end of `setup` in this process. It is closed with the pool."""
        with contextlib.ExitStack() as resources:
            temp_directory = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="blendcheck-")))
            os.environ.update(setup.factory.create_environment(temp_directory))
            backend = resources.enter_context(
                contextlib.closing(setup.factory.open_backend(temp_directory, SharedProgress()))
            )
            pool = cls(backend, setup.seed, setup.tolerances)
            pool._resources = resources.pop_all()
        return pool

    @property
    def startup_info(self) -> StartupInfo:
        return self._startup_info

    def iter_results(self) -> Iterator[tuple[Any, Any]]:
        while self._queue:
            request = self._queue.popleft().request
            try:
                reply = submit_request(self._runner, request)()
            except ExecutionError as error:
                raise NoDriverError(f"{error}; the driver cannot be restarted with --in-process") from None
            yield request, reply


class WorkerPool(Pool):
    """Starts `worker_count` worker processes on construction, and retries a request that causes a worker failure."""

    def __init__(self, setup: WorkerSetup, worker_count: int = 1, timeout: float = DEFAULT_TIMEOUT) -> None:
        super().__init__()
        self._properties = setup.factory.properties
        self.worker_count = min(worker_count, self._properties.max_worker_count or worker_count)
        self.pipeline_depth = self._properties.pipeline_depth
        self._timeout = timeout
        self._startup_info: StartupInfo | None = None
        self._start_error: Exception = NoDriverError("no worker started")
        self._start_retry_count = 0
        self._last_poll_time = time.monotonic()
        # Workers that have no usable driver, but can still show the final status.
        self._status_workers: list[WorkerHandle] = []
        self._workers = [self._create_worker(setup) for _ in range(self.worker_count)]
        self._restart_setup = setup._replace(factory=setup.factory.prepare_restart())

    def __exit__(self, *exception: object) -> None:
        if isinstance(error := exception[1], BlendcheckError):
            self.send_status_update(RunAbort(str(error), error.exit_status))
        for worker in self._workers:
            worker.channel.close()
        with contextlib.ExitStack() as stack:
            for worker in self._workers:
                stack.callback(worker.stop_process, graceful=worker.is_ready and not worker.attempts)
            for worker in self._status_workers:
                stack.callback(worker.stop_process, graceful=True)

    @property
    def startup_info(self) -> StartupInfo:
        while self._startup_info is None:
            self._poll_workers(min_worker_count=1)
        return self._startup_info

    @property
    def _in_flight_attempts(self) -> list[Attempt]:
        return [attempt for worker in self._workers for attempt in worker.attempts]

    @property
    def _shares_gpu(self) -> bool:
        """Whether one worker's failure can reset the other workers' contexts."""
        return self._startup_info is not None and not is_software_renderer(self._startup_info.capabilities.renderer)

    def iter_results(self) -> Iterator[tuple[Any, Any]]:
        while self._queue or self._in_flight_attempts:
            yield from self._poll_workers()

    def send_status_update(self, update: StatusUpdate) -> None:
        if not self._properties.shows_status:
            return
        if isinstance(update, FinalStatus) and self._startup_info:
            self.cancel_requests()
            with contextlib.suppress(BlendcheckError):
                while not any(worker.is_ready for worker in self._workers):
                    self._poll_workers(min_worker_count=1)
        for worker in (*self._workers, *self._status_workers):
            worker.send_message(update)

    def cancel_requests(self) -> None:
        super().cancel_requests()
        if self._properties.is_user_started:
            with contextlib.suppress(NoDriverError):
                list(self.iter_results())
            super().cancel_requests()
            return
        for worker in [worker for worker in self._workers if worker.attempts]:
            self._retire_worker(worker)

    def restart_workers(self) -> None:
        if not self._properties.is_user_started:
            for worker in list(self._workers):
                self._retire_worker(worker, graceful=worker.is_ready)

    def _create_worker(self, setup: WorkerSetup) -> WorkerHandle:
        return WorkerHandle(setup)

    def _wait_for_messages(self) -> list[Any]:
        """Return the channels that are readable, after at most `_POLL_SECONDS`."""
        return wait([worker.channel for worker in self._workers], _POLL_SECONDS)

    def _start_workers(self, min_worker_count: int) -> None:
        worker_count = max(len(self._queue) + len(self._in_flight_attempts), min_worker_count)
        next_attempts = [*self._in_flight_attempts, *itertools.islice(self._queue, 1)]
        if self._shares_gpu and any(attempt.is_exclusive for attempt in next_attempts):
            worker_count = 1  # If the retry resets the GPU, any additional worker would have to be replaced unused.
        while len(self._workers) < min(worker_count, self.worker_count):
            self._workers.append(self._create_worker(self._restart_setup))

    def _select_worker(self, attempt: Attempt) -> WorkerHandle | None:
        """Return the least loaded worker that may take `attempt` now."""
        in_flight = self._in_flight_attempts
        if in_flight and (attempt.is_exclusive or in_flight[0].is_exclusive):
            return None
        available_workers = [
            worker
            for worker in self._workers
            if worker.is_ready and not worker.is_retiring and len(worker.attempts) < self.pipeline_depth
        ]
        return min(available_workers, key=lambda worker: len(worker.attempts), default=None)

    def _dispatch_requests(self, min_worker_count: int = 0) -> None:
        for worker in [worker for worker in self._workers if worker.is_retiring and not worker.attempts]:
            self._retire_worker(worker, graceful=worker.is_ready)
        self._start_workers(min_worker_count)
        while self._queue and (selected_worker := self._select_worker(self._queue[0])):
            selected_worker.send_attempt(self._queue.popleft())

    def _retire_worker(self, worker: WorkerHandle, *, graceful: bool = False) -> None:
        self._workers.remove(worker)
        worker.stop_process(graceful=graceful)

    def _reject_worker(self, worker: WorkerHandle, error: Exception) -> None:
        """Remove `worker` without replacing it. The other workers continue, since a driver may limit its contexts."""
        self._start_error = error
        self.worker_count -= 1
        if self._properties.shows_status:
            self._workers.remove(worker)
            self._status_workers.append(worker)
        else:
            self._retire_worker(worker)

    def _handle_start(self, worker: WorkerHandle, message: object) -> None:
        if isinstance(message, StartupInfo):
            self._startup_info = self._startup_info or message
            if message.identity == self._startup_info.identity:
                worker.is_ready = True
                self._start_retry_count = 0
                return
            driver_description = f"{message.capabilities.renderer}, {message.capabilities.version}"
            self._reject_worker(
                worker, NoDriverError(f"a new worker connected to a different driver or build: {driver_description}")
            )
        elif not isinstance(message, WorkerFailure):
            assert isinstance(message, Exception)
            self._reject_worker(worker, message)
        elif message.kind is FailureKind.EXTERNAL and self._start_retry_count < _MAX_START_RETRIES:
            self._start_retry_count += 1
            self._retire_worker(worker)
        else:
            self._reject_worker(worker, NoDriverError(f"the driver did not start: {message.reason}"))

    def _handle_failure(self, worker: WorkerHandle, failure: WorkerFailure) -> None:
        self._retire_worker(worker)
        if self._shares_gpu:
            for other_worker in self._workers:
                other_worker.is_retiring = True
        if not worker.attempts:
            return
        attempt = worker.attempts.popleft()
        self._queue.extendleft(reversed(worker.attempts))  # Requeue the requests that have not started.
        if attempt.add_failure(failure):
            self._retry_results.add_result(attempt, failure)
        else:
            self._queue.appendleft(attempt)

    def _handle_reply(self, worker: WorkerHandle, reply: object) -> list[tuple[WorkerRequest, object]]:
        attempt = worker.attempts.popleft()
        if not self._properties.is_user_started and worker.exceeds_memory_limit():
            worker.is_retiring = True
        if not attempt.failures:
            return [(attempt.request, reply)]
        self._retry_results.add_result(attempt, reply)
        return []

    def _check_timeouts(self, worker: WorkerHandle, elapsed_seconds: float) -> WorkerFailure | None:
        stall_timeout = max(_STALL_TIMEOUT_SECONDS, self._timeout)
        if not worker.is_ready:
            if self._properties.is_user_started:
                return None
            return worker.check_timeouts(elapsed_seconds, stall_timeout, stall_timeout)
        return worker.check_timeouts(elapsed_seconds, self._timeout, stall_timeout) if worker.attempts else None

    def _poll_workers(self, min_worker_count: int = 0) -> list[tuple[WorkerRequest, object]]:
        """Wait at most `_POLL_SECONDS` for worker messages, and return each completed request with its result."""
        self._dispatch_requests(min_worker_count)
        if not self._workers:
            raise self._start_error
        was_exclusive = any(attempt.is_exclusive for attempt in self._in_flight_attempts)
        readable_channels = self._wait_for_messages()
        now = time.monotonic()
        elapsed_seconds = min(now - self._last_poll_time, _MAX_SECONDS_PER_POLL)
        self._last_poll_time = now
        results = []
        for worker in list(self._workers):
            message = (
                worker.receive_message()
                if worker.channel in readable_channels
                else self._check_timeouts(worker, elapsed_seconds)
            )
            if message is None:
                continue
            if not worker.is_ready:
                self._handle_start(worker, message)
            elif isinstance(message, WorkerFailure):
                self._handle_failure(worker, message)
            elif isinstance(message, Exception):
                # An internal error, a lost connection or a closed browser tab is not a driver failure.
                self._queue.extendleft(worker.attempts)
                self._reject_worker(worker, message)
                raise message
            else:
                results += self._handle_reply(worker, message)
        if self._retry_results.results and not any(
            attempt.failures for attempt in (*self._queue, *self._in_flight_attempts)
        ):
            results += self._retry_results.release_results(shares_gpu=self._shares_gpu)
        # After an exclusive request, the caller may submit another, which would have to drain the workers again.
        if not was_exclusive:
            self._dispatch_requests()
        return results
