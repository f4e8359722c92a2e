"""Times commands, and prints the rows of the benchmark's tables."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

CACHE_NAMES = (f"cache{index}" for index in itertools.count())
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Measurement(NamedTuple):
    seconds: float
    megabytes: float  # The peak resident set size of the largest process.


def measure_commands(*commands, env=None, repeat_count=1, allowed_statuses=(0, 1)):
    """Run `commands` concurrently, `repeat_count` times, and return the fastest measurement."""
    measurements = []
    for _ in range(repeat_count):
        start_time, peak_kilobytes = time.perf_counter(), 0
        popen_options = DISCARD_OUTPUT | {"env": os.environ | (env or {})}
        # Measure memory with /usr/bin/time, because a direct child would inherit the peak RSS of this process.
        timed_commands = (f"/usr/bin/time -q -f %M -o peak{index} {command}" for index, command in enumerate(commands))
        for index, process in enumerate(
            [subprocess.Popen(command, shell=True, **popen_options) for command in timed_commands]
        ):
            if process.wait() not in allowed_statuses:
                sys.exit(f"exit status {process.returncode} from {process.args}")
            peak_kilobytes = max(peak_kilobytes, int(Path(f"peak{index}").read_text()))
        measurements.append(Measurement(time.perf_counter() - start_time, peak_kilobytes / 1024))
    return min(measurements)


def create_cache_environment():
    return {"MESA_SHADER_CACHE_DIR": os.path.abspath(next(CACHE_NAMES))}


def print_row(workload, measured_text, ratio=""):
    print(f"| {workload} | {measured_text} | {ratio} |", flush=True)


def print_ratio(workload, measurement, reference_measurement, reference_name):
    ratio = measurement.seconds / reference_measurement.seconds
    print_row(
        workload,
        f"{measurement.seconds:.2f} s",
        f"{ratio:.2f} x {reference_name} ({reference_measurement.seconds:.2f} s)",
    )


def print_duration(workload, measurement):
    print_row(workload, f"{measurement.seconds:.2f} s")


class ProcessSample(NamedTuple):
    elapsed_seconds: float  # Measured from the start of the command.
    pid: int
    command: str
    cpu_seconds: float
    megabytes: float


def sample_processes(command, interval_seconds, env=None):
    """Run `command`, and yield a sample of each process in its tree every `interval_seconds` until it exits."""
    start_time = time.perf_counter()
    root_process = psutil.Popen(command, shell=True, env=os.environ | (env or {}), **DISCARD_OUTPUT)
    while root_process.poll() is None:
        for process in [root_process, *root_process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                cpu_times = process.cpu_times()
                usage = cpu_times.user + cpu_times.system, process.memory_info().rss / 2**20
                yield ProcessSample(time.perf_counter() - start_time, process.pid, " ".join(process.cmdline()), *usage)
        time.sleep(interval_seconds)
