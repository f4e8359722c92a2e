"""Lists the executable files that local processes have mapped."""

import contextlib
import os
import sys
from pathlib import Path

import psutil

from blendcheck.runners.driver_build import parse_executable_mappings


def _list_process_code(pid: int) -> set[Path]:
    """Return the real paths of the executable files that `pid` has mapped. macOS does not expose them: empty set."""
    with contextlib.suppress(OSError, psutil.Error):
        if sys.platform == "win32":
            mappings = psutil.Process(pid).memory_maps()
            return {Path(mapping.path) for mapping in mappings if mapping.path.lower().endswith(".dll")}
        return parse_executable_mappings(Path(f"/proc/{pid}/maps").read_bytes())
    return set()


def list_current_process_code() -> set[Path]:
    return _list_process_code(os.getpid())


def list_child_process_code() -> set[Path]:
    children = psutil.Process().children(recursive=True)
    return set().union(*(_list_process_code(child.pid) for child in children))
