"""Classifies executor failures. The local, remote and browser executors all use these types.

`conformance/execution/pool.py` uses `FailureKind` to decide whether a failure is attributed to the driver. A lost
connection to an agent has no `FailureKind`: it raises NoDriverError, which stops the run.
"""

from enum import Enum, auto

# These signal numbers are the same on every Unix, so they also apply to an agent's machine.
_EXTERNAL_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 9: "SIGKILL", 15: "SIGTERM"}
_FATAL_SIGNALS = {4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
SHELL_SIGNAL_OFFSET = 128  # A shell reports termination by signal N as exit status 128 + N.
_MIN_WINDOWS_EXCEPTION_STATUS = 0x80000000


class FailureKind(Enum):
    CRASH = auto()  # The driver process faulted or aborted.
    CONTEXT_LOSS = auto()  # The context was lost or reset, or its process exited, for an unknown reason.
    TIMEOUT = auto()
    EXTERNAL = auto()  # A kill signal, out of memory, another context's GPU reset, or a reloaded or suspended tab.


class ExecutionError(Exception):
    """The executor cannot continue, and must be replaced."""

    def __init__(self, kind: FailureKind, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


def classify_exit(process_name: str, exit_status: int) -> ExecutionError:
    """Return the `ExecutionError` for `exit_status`. A negative value is a signal number, as in `subprocess`."""
    signal_number = -exit_status if exit_status < 0 else exit_status - SHELL_SIGNAL_OFFSET
    if signal_number in _EXTERNAL_SIGNALS:
        return ExecutionError(FailureKind.EXTERNAL, f"{process_name} was killed by {_EXTERNAL_SIGNALS[signal_number]}")
    if signal_number in _FATAL_SIGNALS:
        reason = f"{process_name} ended with signal {signal_number} ({_FATAL_SIGNALS[signal_number]})"
        return ExecutionError(FailureKind.CRASH, reason)
    if exit_status >= _MIN_WINDOWS_EXCEPTION_STATUS:
        return ExecutionError(FailureKind.CRASH, f"{process_name} ended with exception {exit_status:#x}")
    cause = f"signal {signal_number}" if exit_status < 0 else f"exit status {exit_status}"
    return ExecutionError(FailureKind.CONTEXT_LOSS, f"{process_name} ended with {cause}")
