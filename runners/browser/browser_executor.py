"""The `Executor` for WebGL, which sends jobs to page.html and decodes its replies."""

import contextlib
import os
import queue
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import psutil

from blendcheck.common.errors import InputError, InternalError, NoDriverError
from blendcheck.common.redaction import redact_browser_log
from blendcheck.references.gl import GL
from blendcheck.references.script import TILE_HEIGHT, TILE_WIDTH, WINDOW_SIZE
from blendcheck.runners.browser.address import PageAddress, create_token
from blendcheck.runners.browser.launch import find_browser, launch_browser
from blendcheck.runners.browser.page_status import PageStatus, format_page_status
from blendcheck.runners.browser.server import PageEvent, PageServer
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_build import LibraryInfo, identify_library
from blendcheck.runners.failures import ExecutionError, FailureKind, classify_exit
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.status_updates import StatusUpdate
from blendcheck.runners.stream import webgl
from blendcheck.runners.stream.commands import (
    CallCommand,
    CommandArgument,
    ContextConfig,
    ContextInfo,
    CreateObject,
    DeleteObject,
    DrawTiles,
    Executor,
    Job,
    JobResults,
    ObjectName,
    QueryCommand,
    ReadPixels,
    SwitchContext,
    check_out_of_memory,
)
from blendcheck.runners.stream.programs import AssignResult, BuildProgram, LoweredCommand, ProgramLowering

_LENGTH_STRUCT = struct.Struct("<I")
_RECONNECT_TIMEOUT_SECONDS = 15.0  # Applies to a manually opened tab, after a reload or a server restart.
_HEARTBEAT_TIMEOUT_SECONDS = 0.6  # The page sends a heartbeat every 0.2 s while it executes commands.
_POLL_SECONDS = 0.1
_MAX_LOG_LENGTH = 300
_FINAL_REQUEST_TIMEOUT_SECONDS = 3.0
_WEBGL_HINTS = {
    "chromium": "For software rendering, add --browser-flag=--use-angle=swiftshader; for a driver on Chromium's "
    "blocklist, add --browser-flag=--ignore-gpu-blocklist",
    "firefox": "Firefox requires a display and a GL driver: sudo apt-get install xvfb libgl1 libegl1 libgl1-mesa-dri",
    "browser": "Enable WebGL in the browser, or try --api webgl1",
}


class _CommandEncoder:
    """Encodes commands as JSON values, and appends their array arguments to `array_bytes`, which follows the JSON."""

    def __init__(self) -> None:
        self.array_bytes = bytearray()

    def _encode_argument(self, argument: CommandArgument) -> object:
        if isinstance(argument, ObjectName):
            return {"label": argument.label}
        if isinstance(argument, np.ndarray):
            start = len(self.array_bytes)
            self.array_bytes += argument.tobytes()
            return {"array": webgl.TYPED_ARRAYS[argument.dtype.name], "start": start, "end": len(self.array_bytes)}
        return argument

    def encode_command(self, command: LoweredCommand) -> list[object]:
        match command:
            case CallCommand():
                method, arguments = webgl.translate_call(command)
                return ["callMethod", method, *map(self._encode_argument, arguments)]
            case QueryCommand():
                method, values = webgl.translate_query(command)
                return ["runQuery", method, *values]
            case CreateObject(name):
                return ["createObject", *name]
            case DeleteObject(name):
                return ["deleteObject", *name]
            case AssignResult(name, call):
                method, arguments = webgl.translate_call(call)
                return ["assignResult", name.label, method, *map(self._encode_argument, arguments)]
            case BuildProgram(name, shaders, commands):
                return [
                    "buildProgram",
                    name.label,
                    [shader.label for shader in shaders],
                    list(map(self.encode_command, commands)),
                ]
            case DrawTiles(tile_count, column_count, primitive, first_vertex, vertex_count, states):
                return [
                    "drawTiles",
                    tile_count,
                    column_count,
                    TILE_WIDTH,
                    TILE_HEIGHT,
                    primitive,
                    first_vertex,
                    vertex_count,
                    self._encode_argument(states),
                ]
            case ReadPixels(box, pixel_format, pixel_type, dtype, size):
                return ["readPixels", *box, pixel_format, pixel_type, webgl.TYPED_ARRAYS[dtype], size]
            case SwitchContext():
                return ["switchContext"]
        raise TypeError(f"{type(command).__name__} must be lowered by ProgramLowering")


class BrowserExecutor(Executor):
    def __init__(
        self, connection: ConnectionOptions, home_directory: Path, progress: SharedProgress, address: PageAddress | None
    ) -> None:
        """If `address` is None, launch a browser. Otherwise the user opens `address` in a browser."""
        self._connection = connection
        self._home_directory = home_directory
        self._progress = progress
        self._status = PageStatus("Running" if address and address.is_reconnection else "Starting")
        self._browser = None
        self._program_lowering = ProgramLowering(GL.DYNAMIC_DRAW)
        try:
            self._server = PageServer(address or PageAddress(0, create_token()), progress)
        except OSError as error:
            raise InputError(f"cannot listen on port {address and address.port}: {error.strerror}") from None
        if address is None:
            executable = find_browser(connection.backend, connection.browser_path)
            self._browser = launch_browser(
                connection.backend, executable, connection.browser_flags, self._server.url, home_directory
            )
        elif address.is_reconnection:
            self._wait_for_tab("the browser tab did not reconnect")
        else:
            print(f"Open this URL in the browser under test: {self._server.url}", file=sys.stderr, flush=True)

    def _encode_context_config(self, context_config: ContextConfig) -> dict[str, object]:
        return {
            "type": "webgl2" if self._connection.api == "webgl2" else "webgl",
            "size": WINDOW_SIZE,
            "attributes": webgl.get_context_attributes(context_config.default_framebuffer_format),
            "extensions": () if context_config.skips_webgl_extensions else webgl.EXTENSIONS,
            "needsNewContext": context_config.needs_new_context,
        }

    def _wait_for_tab(self, message: str) -> None:
        """Raise NoDriverError with `message` if no tab connects within `_RECONNECT_TIMEOUT_SECONDS`."""
        self._progress.is_in_driver = False
        for _ in range(round(_RECONNECT_TIMEOUT_SECONDS / _POLL_SECONDS)):
            with contextlib.suppress(queue.Empty):
                if self._server.events.get(timeout=_POLL_SECONDS) is PageEvent.CONNECTED:
                    return
        raise NoDriverError(message)

    def _classify_disconnection(self) -> ExecutionError:
        if self._browser is None:
            # The new tab may be in a different browser, so a new worker must identify the driver again.
            self._wait_for_tab("the browser tab was closed")
            return ExecutionError(FailureKind.EXTERNAL, "the browser tab was reloaded")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._browser.wait(_HEARTBEAT_TIMEOUT_SECONDS)
        if self._browser.returncode is None:
            return ExecutionError(FailureKind.CONTEXT_LOSS, "the browser tab disconnected")
        error = classify_exit("the browser", self._browser.returncode)
        log = (self._home_directory / "browser.log").read_text(errors="replace")
        log = redact_browser_log(log, self._connection.browser_flags)
        return ExecutionError(error.kind, f"{error}: {log.strip()[-_MAX_LOG_LENGTH:]}".removesuffix(": "))

    def _send_and_wait_for_reply(self, request: bytes) -> bytes:
        self._server.send_request(request)
        while not (self._browser and self._browser.poll() is not None):
            self._progress.is_in_driver = (
                time.monotonic() - self._server.last_heartbeat_time < _HEARTBEAT_TIMEOUT_SECONDS
            )
            try:
                event = self._server.events.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(event, bytes):
                self._progress.is_in_driver = False
                return event
            if event is PageEvent.DISCONNECTED:
                break
        raise self._classify_disconnection()

    def _encode_request(self, jobs: list[dict[str, object]], array_bytes: bytes | bytearray = b"") -> bytes:
        header = msgspec.json.encode({"jobs": jobs, "status": self._status._asdict()})
        return _LENGTH_STRUCT.pack(len(header)) + header + array_bytes

    def _run_encoded_jobs(self, jobs: list[dict[str, object]], array_bytes: bytes | bytearray = b"") -> list[Any]:
        """Run `jobs` in the page. Return a list of replies for each job, or an error message for a job that failed."""
        message = self._send_and_wait_for_reply(self._encode_request(jobs, array_bytes))
        offset = _LENGTH_STRUCT.size + _LENGTH_STRUCT.unpack_from(message)[0]
        header = msgspec.json.decode(message[_LENGTH_STRUCT.size : offset])
        if header["isContextLost"]:
            raise ExecutionError(FailureKind.CONTEXT_LOSS, "the WebGL context was lost")
        results: list[Any] = []
        for result in header["results"]:
            if isinstance(result, dict):
                if not result["hasContext"]:
                    raise ExecutionError(FailureKind.CONTEXT_LOSS, result["errorMessage"])
                offset += sum(result["arrayLengths"])
                results.append(result["errorMessage"])
                continue
            for index, reply in enumerate(result):
                # An integer reply is the byte length of the next array after the JSON header.
                if isinstance(reply, int):
                    result[index] = message[offset : offset + reply]
                    offset += reply
            results.append(result)
        return results

    def query_context_info(self) -> ContextInfo:
        job: dict[str, object] = {
            "contextConfig": self._encode_context_config(ContextConfig()),
            "commands": [["queryContextInfo"]],
        }
        try:
            context_info = self._run_encoded_jobs([job])[0][0]
        except ExecutionError as error:
            if error.kind is FailureKind.EXTERNAL:
                raise
            message = f"{error}. {_WEBGL_HINTS[self._connection.backend]}"
            if self._browser and (display := os.environ.get("DISPLAY")):
                message += f". If no X server is running on DISPLAY {display}, unset DISPLAY"
            raise NoDriverError(message) from None
        vendor, renderer, version = (str(context_info[key]) for key in ("vendor", "renderer", "version"))
        api_version = (3, 0) if self._connection.api == "webgl2" else (2, 0)
        return ContextInfo(
            vendor, renderer, version, "webgl", api_version, frozenset(context_info["extensions"]), ("rgba8", "rgb8")
        )

    def _encode_job(self, job: Job, encoder: _CommandEncoder) -> dict[str, object]:
        commands: list[LoweredCommand] = []
        for command in job.commands:
            commands += self._program_lowering.lower_command(command)
        # The page may run the next job on a different or new context, so leave no attribute array enabled.
        commands += self._program_lowering.disable_attribute_arrays()
        return {
            "contextConfig": self._encode_context_config(job.context_config),
            "commands": list(map(encoder.encode_command, commands)),
        }

    def submit_jobs(self, jobs: Sequence[Job]) -> Callable[[], JobResults]:
        encoder = _CommandEncoder()
        encoded_jobs = [self._encode_job(job, encoder) for job in jobs]
        # The page reports no progress within a request, so all draws of `jobs` count as pending.
        self._progress.pending_draw_count = sum(job.draw_count for job in jobs)
        results = self._run_encoded_jobs(encoded_jobs, encoder.array_bytes)
        self._progress.pending_draw_count = 0
        check_out_of_memory(jobs, results)
        return lambda: results

    def list_libraries(self) -> tuple[LibraryInfo, ...]:
        if self._browser is None:
            return ()
        # The launched command may be a wrapper script, so identify the executable of the running process.
        return (identify_library(Path(psutil.Process(self._browser.pid).exe())),)

    def show_status(self, update: StatusUpdate) -> None:
        """Store `update`. It is sent to the page with the next request, or by `close`."""
        self._status = format_page_status(update)

    def close(self) -> None:
        # After an ExecutionError the tab gets no final message, so that it reconnects to the next worker.
        if self._connection.is_manual_browser and not isinstance(sys.exc_info()[1], ExecutionError):
            if self._status.exit_status is None:
                message = "blendcheck exited without a verdict. See its terminal output for the reason."
                self._status = PageStatus("Stopped", (message,), exit_status=InternalError.exit_status)
            self._server.send_final_request(self._encode_request([]), _FINAL_REQUEST_TIMEOUT_SECONDS)
        self._server.shutdown()
