"""Decides when the worker failures of a request are final, and which of them are attributed to the driver.

A request that causes a worker failure is retried with the other workers idle. docs/command-line.md lists the rules.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from blendcheck.conformance.execution.worker import WorkerFailure, WorkerRequest
from blendcheck.runners.failures import FailureKind


class DispatchMode(Enum):
    CONCURRENT = auto()
    EXCLUSIVE = auto()  # The request runs next, with every other worker idle.
    CONFIRMATION = auto()  # Like EXCLUSIVE, for a request that already failed before the run was resumed.


@dataclass
class Attempt:
    request: WorkerRequest
    dispatch: DispatchMode = DispatchMode.CONCURRENT
    failures: list[WorkerFailure] = field(default_factory=list)

    @property
    def is_exclusive(self) -> bool:
        return self.dispatch is not DispatchMode.CONCURRENT or bool(self.failures)

    @property
    def crash(self) -> WorkerFailure | None:
        return next((failure for failure in self.failures if failure.kind is FailureKind.CRASH), None)

    def add_failure(self, failure: WorkerFailure) -> bool:
        """Record `failure`, and return True if it is final or False if the request must be retried."""
        is_external = failure.kind is FailureKind.EXTERNAL
        has_recurred = any(
            (previous_failure.kind is FailureKind.EXTERNAL) == is_external for previous_failure in self.failures
        )
        is_exclusive_crash = self.is_exclusive and failure.kind is FailureKind.CRASH
        is_confirmation = self.dispatch is DispatchMode.CONFIRMATION and not is_external
        self.failures.append(failure)
        return has_recurred or is_exclusive_crash or is_confirmation


class RetryResults:
    """Buffers the results of retried requests until every request that failed concurrently has been retried."""

    def __init__(self, unconfirmed_failures: Counter[str]) -> None:
        self._unconfirmed_failures = unconfirmed_failures
        self.results: list[tuple[Attempt, object]] = []

    def add_result(self, attempt: Attempt, result: object) -> None:
        """Buffer `result`, which is the reply to the last retry of `attempt` or its final `WorkerFailure`."""
        self.results.append((attempt, result))

    def release_results(self, *, shares_gpu: bool) -> list[tuple[WorkerRequest, object]]:
        """Empty the buffer, and return each request with its final result.

        A crash is reported even if its retry passes, unless `shares_gpu` is true and another request has a recurring
        driver failure, which may have reset the GPU.
        """
        may_have_reset_gpu = shares_gpu and any(_is_driver_failure(result) for _, result in self.results)
        final_results = []
        for attempt, result in self.results:
            if _is_driver_failure(result):
                final_results.append((attempt.request, result))
            elif attempt.crash and not may_have_reset_gpu:
                final_results.append((attempt.request, attempt.crash._replace(is_intermittent=True)))
            else:
                self._unconfirmed_failures.update(failure.reason for failure in attempt.failures if failure != result)
                final_results.append((attempt.request, result))
        self.results.clear()
        return final_results


def _is_driver_failure(result: object) -> bool:
    return isinstance(result, WorkerFailure) and result.kind is not FailureKind.EXTERNAL
