"""Operating-system support for workers: process groups, memory measurement and termination of child processes."""

import contextlib
import ctypes
import multiprocessing.connection
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import psutil

_TERMINATION_TIMEOUT_SECONDS = 2.0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Windows' JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE set.
_EXTENDED_LIMITS_CLASS = 9
_KILL_ON_CLOSE = struct.pack("<16xI124x" if sys.maxsize > 1 << 32 else "<16xI92x", 0x2000)


def count_usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _measure_max_rss(processes: Iterable[psutil.Process]) -> int:
    sizes = [0]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_info().rss)
    return max(sizes)


if sys.platform == "win32":

    class ProcessGroup:
        """A process and its descendants in a job object, which Windows terminates when this process exits."""

        def __init__(self, command: list[str], environment: dict[str, str], channel: int) -> None:
            os.set_handle_inheritable(channel, True)
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=2,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [channel]}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            self._kernel32 = ctypes.WinDLL("kernel32")
            self._kernel32.CreateJobObjectW.restype = ctypes.c_void_p
            self._job = ctypes.c_void_p(self._kernel32.CreateJobObjectW(None, None))
            self._kernel32.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS_CLASS, _KILL_ON_CLOSE, len(_KILL_ON_CLOSE)
            )
            self._kernel32.AssignProcessToJobObject(self._job, ctypes.c_void_p(int(self.process._handle)))

        def measure_max_rss(self) -> int:
            with contextlib.suppress(psutil.Error):
                root_process = psutil.Process(self.process.pid)
                return _measure_max_rss([root_process, *root_process.children(recursive=True)])
            return 0

        def terminate_processes(self) -> None:
            self._kernel32.CloseHandle(self._job)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_TERMINATION_TIMEOUT_SECONDS)

    def open_inherited_channel(handle: int) -> Any:
        return multiprocessing.connection.PipeConnection(handle)

    def _terminate_current_group() -> None:
        """Do nothing, because the job object terminates the processes on Windows."""

else:

    def _iter_group_processes(group_id: int) -> Iterator[psutil.Process]:
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid != os.getpid() and os.getpgid(pid) == group_id:
                    process = psutil.Process(pid)
                    if process.status() != psutil.STATUS_ZOMBIE:
                        yield process

    def _terminate_group(group_id: int) -> None:
        """Send SIGTERM before SIGKILL, so that a browser or an X server can remove its sockets and lock files."""
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _TERMINATION_TIMEOUT_SECONDS
            for process in _iter_group_processes(group_id):
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal_number)
            while any(_iter_group_processes(group_id)) and time.monotonic() < deadline:
                time.sleep(0.01)

    class ProcessGroup:
        """A process and its descendants in a new session. They do not receive Ctrl-C, and their stdout is stderr."""

        def __init__(self, command: list[str], environment: dict[str, str], channel: int) -> None:
            self.process = subprocess.Popen(
                command, env=environment, pass_fds=[channel], stdin=subprocess.DEVNULL, stdout=2, start_new_session=True
            )

        def measure_max_rss(self) -> int:
            """Return the largest resident set size of any process in the group, in bytes."""
            return _measure_max_rss(_iter_group_processes(self.process.pid))

        def terminate_processes(self) -> None:
            _terminate_group(self.process.pid)
            self.process.poll()

    def open_inherited_channel(handle: int) -> Any:
        return multiprocessing.connection.Connection(handle)

    def _terminate_current_group() -> None:
        _terminate_group(os.getpgrp())


def _terminate_when_orphaned(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)


def set_parent_death_signal() -> None:
    """Request SIGTERM when the parent exits. The signal ends this process even while it is blocked in the driver.

    On Windows, the job object terminates this process instead.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    elif sys.platform != "win32":
        threading.Thread(target=_terminate_when_orphaned, args=(os.getppid(),), daemon=True).start()


def set_child_subreaper() -> None:
    """Adopt orphaned browser processes, because a container may have no init process to reap them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def terminate_children() -> None:
    """Terminate the rest of this process group, then kill and reap other descendants (a browser's crash handler)."""
    _terminate_current_group()
    children = psutil.Process().children(recursive=True)
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.kill()
    psutil.wait_procs(children, _TERMINATION_TIMEOUT_SECONDS)
