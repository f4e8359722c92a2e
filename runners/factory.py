"""Creates the `BackendFactory` for a `ConnectionOptions`. The lowering modules are imported lazily."""

from dataclasses import dataclass, replace
from pathlib import Path

from blendcheck.runners.backend import Backend, BackendFactory, BackendProperties
from blendcheck.runners.browser.address import PageAddress, create_page_address
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_path import DriverOverride, resolve_driver_path
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.reproducer_request import ReproducerRequest, ReproducerSource

_NATIVE_PROPERTIES = BackendProperties()
# A remote device has one GPU. Pipelining overlaps the link's latency with the driver's work.
_AGENT_PROPERTIES = BackendProperties(default_worker_count=1, pipeline_depth=8, supports_in_process=False)
# Each browser runs several processes, so the default worker count is lower.
_BROWSER_PROPERTIES = BackendProperties(default_worker_count=4, has_child_processes=True, supports_in_process=False)
_MANUAL_BROWSER_PROPERTIES = replace(_BROWSER_PROPERTIES, max_worker_count=1, is_user_started=True, shows_status=True)


@dataclass(frozen=True)
class _GlBackendFactory:
    connection: ConnectionOptions
    driver_override: DriverOverride | None = None
    page_address: PageAddress | None = None  # Set only for --backend browser.

    @property
    def properties(self) -> BackendProperties:
        if self.connection.is_manual_browser:
            return _MANUAL_BROWSER_PROPERTIES
        if self.connection.is_browser:
            return _BROWSER_PROPERTIES
        return _AGENT_PROPERTIES if self.connection.remote else _NATIVE_PROPERTIES

    def prepare_start(self) -> BackendFactory:
        connection = self.connection
        if connection.driver_path:
            return replace(self, driver_override=resolve_driver_path(connection.driver_path, connection.backend))
        if connection.is_manual_browser:
            return replace(self, page_address=create_page_address(connection.port))
        return self

    def prepare_restart(self) -> BackendFactory:
        if self.page_address is None:
            return self
        return replace(self, page_address=self.page_address._replace(is_reconnection=True))

    def create_environment(self, temp_directory: Path) -> dict[str, str]:
        return self.driver_override.build_environment(temp_directory) if self.driver_override else {}

    def open_backend(self, temp_directory: Path, progress: SharedProgress) -> Backend:
        from blendcheck.runners.connect import open_executor
        from blendcheck.runners.gl_backend import GlBackend
        from blendcheck.runners.loaded_code import list_current_process_code

        initial_paths = list_current_process_code()
        executor = open_executor(self.connection, temp_directory, progress, self.driver_override, self.page_address)
        return GlBackend(executor, self.connection, self.driver_override, initial_paths)

    def generate_reproducer(self, request: ReproducerRequest) -> ReproducerSource:
        from blendcheck.runners.reproducers.generator import generate_reproducer

        return generate_reproducer(request, self.connection)


def create_backend_factory(connection: ConnectionOptions) -> BackendFactory:
    return _GlBackendFactory(connection)


def generate_agent_source() -> str:
    """Return the C source of the program that --remote starts."""
    from blendcheck.runners.remote.protocol import render_agent_source

    return render_agent_source()
