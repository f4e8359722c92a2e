"""`blendcheck devices`: lists each back end with its capabilities, or the reason that it is unusable."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from blendcheck.common.errors import DisplayError, InputError, NoDriverError, NoSuchDeviceError
from blendcheck.common.formatting import escape_control_characters, format_count
from blendcheck.common.renderers import is_software_renderer
from blendcheck.conformance.execution.pool import WorkerPool, create_worker_setup
from blendcheck.conformance.execution.worker import StartupInfo
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import BLENDABLE_FORMATS
from blendcheck.reports.views.terminal import StyledLine
from blendcheck.runners.connection_options import BACKENDS, ConnectionOptions

_MAX_CONCURRENT_PROBES = 4
_MAX_DEVICES = 64
ProbeResult = StartupInfo | NoDriverError | InputError


def _format_features(capabilities: Capabilities) -> str:
    features = {
        format_count(len(capabilities.format_bits.keys() & BLENDABLE_FORMATS), "format"): True,
        format_count(capabilities.max_draw_buffers, "draw buffer"): True,
        "MIN and MAX": capabilities.supports_min_max,
        "per-buffer state": capabilities.list_indexed_suffixes("BlendFunc"),
        "dual source": capabilities.supports_dual_source,
        "advanced equations": capabilities.supports_advanced_blend,
        "32-bit float blending": capabilities.supports_float32_blend and "rgba32f" in capabilities.format_bits,
        "multisampling": capabilities.sample_counts,
        "default framebuffer": capabilities.default_framebuffer_formats,
    }
    return ", ".join(name for name, is_supported in features.items() if is_supported)


def _probe_connection(connection: ConnectionOptions) -> ProbeResult:
    try:
        with WorkerPool(create_worker_setup(replace(connection, allow_software=True))) as pool:
            return pool.startup_info
    except (NoDriverError, InputError) as error:
        return error


def _format_probe_result(connection: ConnectionOptions, result: ProbeResult) -> list[StyledLine]:
    device_option = f" --device {connection.device}" if connection.backend == "egl" else ""
    title = f"--backend {connection.backend}{device_option} --api {connection.api}"
    if not isinstance(result, StartupInfo):
        return [(f"{title}: unusable", "bold yellow"), (f"  {result}", "")]
    capabilities = result.capabilities
    software_suffix = " (a software renderer)" if is_software_renderer(capabilities.renderer) else ""
    display_suffix = f", on {result.display}" if result.display else ""
    return [
        (title, "bold"),
        (f"  {capabilities.renderer}{software_suffix}{display_suffix}", ""),
        (f"  {capabilities.version}", ""),
        (f"  {_format_features(capabilities)}", ""),
    ]


def _probe_egl_devices(
    driver_path: str | None, remote: str | None, executor: ThreadPoolExecutor
) -> dict[ConnectionOptions, ProbeResult]:
    results: dict[ConnectionOptions, ProbeResult] = {}
    for device in range(_MAX_DEVICES):
        connections = [ConnectionOptions("egl", api, device, driver_path, remote=remote) for api in BACKENDS["egl"]]
        device_results = list(executor.map(_probe_connection, connections))
        if isinstance(device_results[0], NoSuchDeviceError | InputError):
            # This index is past the last device. Report the error only if there is no device at all.
            return results or {connections[0]: device_results[0]}
        if isinstance(device_results[0], DisplayError):
            results[connections[0]] = device_results[0]  # A display error does not depend on the API.
            continue
        results |= zip(connections, device_results, strict=True)
        if remote and not any(isinstance(result, StartupInfo) for result in device_results):
            break  # The remote connection may be broken, so do not probe more devices.
    return results


def probe_backends(driver_path: str | None, remote: str | None) -> tuple[list[StyledLine], bool]:
    """Return the terminal lines, and whether at least one back end is usable."""
    other_backends = () if remote else ("osmesa", "native", "chromium", "firefox")
    other_connections = [
        ConnectionOptions(name, api, driver_path=driver_path) for name in other_backends for api in BACKENDS[name]
    ]
    with ThreadPoolExecutor(_MAX_CONCURRENT_PROBES) as executor:
        results = _probe_egl_devices(driver_path, remote, executor)
        results |= zip(other_connections, executor.map(_probe_connection, other_connections), strict=True)
    if all(isinstance(result, InputError) for result in results.values()):
        raise next(result for result in results.values() if isinstance(result, InputError))
    lines = [line for connection, result in results.items() for line in _format_probe_result(connection, result)]
    if not remote:
        lines += [("--backend browser", "bold"), ("  prints a URL to open in any browser with WebGL", "")]
    has_usable_backend = any(isinstance(result, StartupInfo) for result in results.values())
    return [(escape_control_characters(text), style) for text, style in lines], has_usable_backend
