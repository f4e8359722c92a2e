"""Runs scripts that are not in the case catalog on a Mesa driver, which a child process loads."""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from blendcheck.runners.backend import CaseRequest
from blendcheck.runners.factory import create_backend_factory
from blendcheck.runners.progress import SharedProgress


def _run_in_current_process(scripts, connection, environment):
    os.environ.update(environment)
    backend = create_backend_factory(connection).open_backend(Path.cwd(), SharedProgress())
    with contextlib.closing(backend):
        readbacks = backend.submit_cases([CaseRequest(script) for script in scripts.values()])()
    return dict(zip(scripts, readbacks, strict=True))


def run_scripts(scripts, connection, environment=None):
    """Run the values of the dictionary `scripts` in order, and return their readbacks under the same keys."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_run_in_current_process, scripts, connection, environment or {}).result()
