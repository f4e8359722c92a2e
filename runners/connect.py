"""Opens the executor for a `ConnectionOptions`. Use this module only in a process that may load the driver."""

from pathlib import Path

from blendcheck.runners.browser.address import PageAddress
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_path import DriverOverride
from blendcheck.runners.native.platform import Platform
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.stream.commands import Executor

# The imports are inside the functions, so that a worker imports only the back end that it uses.


def open_platform(connection: ConnectionOptions, library: Path | None) -> Platform:
    if connection.backend == "egl":
        from blendcheck.runners.native.egl import LocalEgl

        return LocalEgl(connection.api, connection.device, library)
    if connection.backend == "osmesa":
        from blendcheck.runners.native.osmesa import OsMesa

        return OsMesa(library)
    from blendcheck.runners.native.default_platform import DefaultPlatform

    return DefaultPlatform(library)


def open_executor(
    connection: ConnectionOptions,
    temp_directory: Path,
    progress: SharedProgress,
    driver_override: DriverOverride | None = None,
    page_address: PageAddress | None = None,
) -> Executor:
    if connection.is_browser:
        from blendcheck.runners.browser.browser_executor import BrowserExecutor

        return BrowserExecutor(connection, temp_directory, progress, page_address)
    if connection.remote:
        from blendcheck.runners.remote.remote_executor import RemoteExecutor

        return RemoteExecutor(connection, progress)
    from blendcheck.runners.native.native_executor import NativeExecutor

    front_library = driver_override.front_library if driver_override else None
    return NativeExecutor(open_platform(connection, front_library), progress)
