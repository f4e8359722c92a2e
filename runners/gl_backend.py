"""The `Backend` for OpenGL, OpenGL ES and WebGL: lowers each case to a job, and runs the jobs on an `Executor`."""

from collections.abc import Callable, Sequence, Set
from functools import cached_property
from pathlib import Path

from blendcheck.common.errors import UnsupportedError
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.script import Sweep
from blendcheck.runners.backend import CaseRequest, Readback
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_build import LibraryInfo, identify_driver_libraries
from blendcheck.runners.driver_path import DriverOverride
from blendcheck.runners.gpu_detection import check_software_fallback
from blendcheck.runners.loaded_code import list_child_process_code, list_current_process_code
from blendcheck.runners.status_updates import StatusUpdate
from blendcheck.runners.stream.commands import Executor
from blendcheck.runners.stream.job_builder import JobBuilder
from blendcheck.runners.stream.lowering import build_reset_job, get_sweep_capacity, lower_script, lower_sweep
from blendcheck.runners.stream.probe import probe_capabilities


class GlBackend:
    def __init__(
        self,
        executor: Executor,
        connection: ConnectionOptions,
        driver_override: DriverOverride | None = None,
        initial_paths: Set[Path] = frozenset(),
    ) -> None:
        """`initial_paths` contains the files that this process had mapped before `executor` loaded the driver."""
        self.display = executor.display
        self._executor = executor
        self._connection = connection
        self._driver_override = driver_override
        self._initial_paths = initial_paths

    @cached_property
    def _capabilities(self) -> Capabilities:
        return probe_capabilities(self._executor, self._connection.api)

    def query_capabilities(self) -> Capabilities:
        check_software_fallback(self._capabilities.renderer, self._connection, self._executor.machine)
        return self._capabilities

    def query_libraries(self) -> tuple[LibraryInfo, ...]:
        if self._connection.remote:
            return self._executor.list_libraries()
        in_browser = self._connection.is_browser
        loaded_paths = list_child_process_code() if in_browser else list_current_process_code()
        if self._driver_override:
            self._driver_override.check_library_loaded(loaded_paths)
        executor_libraries = self._executor.list_libraries()
        new_paths = loaded_paths - self._initial_paths
        return executor_libraries + identify_driver_libraries(new_paths, in_browser=in_browser)

    def get_sweep_capacity(self, sweep: Sweep) -> int:
        return get_sweep_capacity(sweep, self._capabilities)

    def _lower_case_request(self, request: CaseRequest) -> JobBuilder:
        if isinstance(request.case, Sweep):
            return lower_sweep(request.case, self._capabilities, checks_each_state=request.checks_each_state)
        return lower_script(request.case, self._capabilities, is_isolated=request.is_isolated)

    def submit_cases(
        self, requests: Sequence[CaseRequest], *, resets_state: bool = False
    ) -> Callable[[], list[Readback]]:
        readbacks: dict[int, Readback] = {}
        builders: dict[int, JobBuilder] = {}
        for index, request in enumerate(requests):
            try:
                builders[index] = self._lower_case_request(request)
            except UnsupportedError as error:
                readbacks[index] = Readback(error_message=str(error), is_unsupported=True)
        jobs = [
            builder.build_job(requests[index].first_row, requests[index].labels) for index, builder in builders.items()
        ]
        reset_jobs = [build_reset_job(self._capabilities)] if resets_state and jobs else []
        wait_for_results = self._executor.submit_jobs(reset_jobs + jobs)

        def wait_for_readbacks() -> list[Readback]:
            results = wait_for_results()[len(reset_jobs) :]
            for (index, builder), replies in zip(builders.items(), results, strict=True):
                readbacks[index] = builder.decode_readback(replies)
            return [readbacks[index] for index in range(len(requests))]

        return wait_for_readbacks

    def show_status(self, update: StatusUpdate) -> None:
        self._executor.show_status(update)

    def close(self) -> None:
        self._executor.close()
