"""The interface between `conformance` and a driver: a `Backend` runs cases and returns readbacks.

A `BackendFactory` is created in the parent process and pickled to each worker, where it opens a `Backend`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.script import Script, Sweep
from blendcheck.runners.driver_build import LibraryInfo
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.reproducer_request import ReproducerRequest, ReproducerSource
from blendcheck.runners.status_updates import StatusUpdate


@dataclass(frozen=True)
class BackendProperties:
    """The properties of a back end that the worker pool needs before the back end is opened."""

    max_worker_count: int | None = None  # None if --jobs may have any value.
    default_worker_count: int = 16  # The default of --jobs, also limited by the number of CPU cores.
    pipeline_depth: int = 1  # The number of requests that one worker has in flight.
    is_user_started: bool = False  # If True, startup has no timeout, and a worker is replaced only after a failure.
    shows_status: bool = False  # True if `Backend.show_status` displays updates to a user.
    has_child_processes: bool = False  # Child processes use `temp_directory`, and must be terminated with the worker.
    supports_in_process: bool = True


class CaseRequest(NamedTuple):
    case: Sweep | Script
    first_row: int = 0  # The index of the first case in its batch, for `SharedProgress.case_index`.
    labels: Sequence[str] = ()  # KHR_debug labels: the name of the script, or of each state of the sweep.
    is_isolated: bool = False  # The script gets a new context and no warm-up draw, as in a reproducer.
    checks_each_state: bool = False  # If True, `Readback.query_results` has the GL error of each state of the sweep.


@dataclass
class Readback:
    """The pixels, query results and setup error of one case.

    `pixels` maps (framebuffer index, attachment index) to texel values of shape (tiles, samples * PIXELS_PER_TILE, 4).
    """

    pixels: dict[tuple[int, int], NDArray[Any]] = field(default_factory=dict)
    query_results: list[list[float]] = field(default_factory=list)
    error_message: str | None = None  # Set if the setup or the readback failed.
    is_framebuffer_unsupported: bool = False  # True if the framebuffer status is FRAMEBUFFER_UNSUPPORTED.
    has_gl_error: bool = False  # True if `error_message` reports an error from glGetError.
    is_unsupported: bool = False  # True if the case exceeds the driver's capabilities, and was not run.


class Backend(Protocol):
    """An open driver. Any method may raise `ExecutionError`, after which the back end must be replaced."""

    @property
    def display(self) -> str:
        """The name of the EGL display, or an empty string."""

    def query_capabilities(self) -> Capabilities:
        """Raise NoDriverError if the driver is unusable, or is an unintended software fallback."""

    def query_libraries(self) -> tuple[LibraryInfo, ...]:
        """Return the files that identify the driver's build. Call it after `query_capabilities`."""

    def get_sweep_capacity(self, sweep: Sweep) -> int:
        """Return the maximum number of states in one submitted sweep with the format of `sweep`."""

    def submit_cases(
        self, requests: Sequence[CaseRequest], *, resets_state: bool = False
    ) -> Callable[[], list[Readback]]:
        """Submit `requests`, and return a function that waits for one `Readback` per request.

        Up to `pipeline_depth` submissions may be pending, and they must be awaited in order. With `resets_state`, the
        state of every draw buffer is reset first.
        """

    def show_status(self, update: StatusUpdate) -> None:
        """Display `update` on the driver's side, such as in a browser tab, for a user who cannot see the terminal."""

    def close(self) -> None: ...


class BackendFactory(Protocol):
    @property
    def properties(self) -> BackendProperties: ...

    def prepare_start(self) -> "BackendFactory":
        """Return the factory for the initial workers. Raise InputError if the options do not identify a driver."""

    def prepare_restart(self) -> "BackendFactory":
        """Return the factory for the workers that replace those of this factory."""

    def create_environment(self, temp_directory: Path) -> dict[str, str]:
        """Return the environment variables to set before `open_backend`.

        The values may refer to files that this method creates in `temp_directory`.
        """

    def open_backend(self, temp_directory: Path, progress: SharedProgress) -> Backend:
        """Load the driver into the calling process, or connect to it. Call only in a process that may load it."""

    def generate_reproducer(self, request: ReproducerRequest) -> ReproducerSource:
        """Return the source of a standalone program for `request`. Requires neither a driver nor `prepare_start`."""
