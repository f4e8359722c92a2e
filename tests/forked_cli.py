"""Runs the command line in a process forked from a fork server that has already imported blendcheck.

This saves almost one second of import time per test. Worker processes still start as they do in production.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_TIMEOUT_SECONDS = 600
_CONTEXT = multiprocessing.get_context("forkserver")
_COMMAND_MODULES = ("cli", "progress", "explain", "report", "merge", "judge", "baseline", "blend")
_CONTEXT.set_forkserver_preload(
    [*(f"blendcheck.conformance.commands.{name}" for name in _COMMAND_MODULES), "filelock", "rich.table"]
)


def _run_main(arguments, environment, working_directory, output_paths):
    from blendcheck.conformance.commands.cli import main
    from blendcheck.conformance.execution import system

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    # The tests already keep every core busy, so a second worker would only add startup time. `--jobs` still applies.
    system.count_usable_cores = lambda: 1
    sys.argv = ["blendcheck", *arguments]
    main()


def run_cli(arguments, environment):
    with tempfile.TemporaryDirectory() as directory:
        output_paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_run_main, args=(arguments, environment, os.getcwd(), output_paths))
        process.start()
        process.join(_TIMEOUT_SECONDS)
        process.kill()
        process.join()
        outputs = [path.read_text(errors="replace") for path in output_paths]
    return subprocess.CompletedProcess(arguments, process.exitcode, *outputs)
