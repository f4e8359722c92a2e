"""The `Executor` for --remote, which runs jobs through an agent process."""

from collections.abc import Callable, Sequence

from blendcheck.common.errors import NoDriverError
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_build import LibraryInfo, parse_executable_mappings, select_remote_libraries
from blendcheck.runners.native.egl import EglLoader
from blendcheck.runners.native.libraries import decode_unsigned_integer
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.remote.link import AgentLink
from blendcheck.runners.remote.remote_context import GL_FUNCTIONS, RemoteGlContext
from blendcheck.runners.stream.commands import ContextConfig, Job, JobResults
from blendcheck.runners.stream.contexts import ContextExecutor, GlContext

_MAPS_CHUNK_BYTES = 16 << 10
_MAX_MAPS_BYTES = 16 << 20
# The agent resolves these libc functions through libEGL, which links to libc.
_LIBC_FUNCTIONS = ("access", "fclose", "fopen", "fread", "getenv", "getrusage")
_RUSAGE_SELF = 0
_RUSAGE_BYTES = 256  # An upper bound on sizeof(struct rusage).
# The index of ru_maxrss (in KiB) in `struct rusage`, viewed as an array of longs. Two timevals precede it.
_MAXRSS_INDEX = 4


class RemoteExecutor(ContextExecutor):
    def __init__(self, connection: ConnectionOptions, progress: SharedProgress) -> None:
        assert connection.remote
        self._api = connection.api
        self._link = AgentLink(connection.remote, progress)
        self._egl = EglLoader(connection.api, connection.device, self._link, None)
        if missing_functions := self._link.find_missing_functions(_LIBC_FUNCTIONS):
            raise NoDriverError(f"the agent's C library does not export {missing_functions[0]}")
        self._link.find_missing_functions(GL_FUNCTIONS)
        self.display = self._egl.display
        self.machine = self._egl.machine
        super().__init__(
            self._egl.default_framebuffer_formats,
            progress,
            may_have_compatibility_profile=self._egl.has_compatibility_profile,
        )

    def _create_gl_context(self, context_config: ContextConfig) -> GlContext:
        return RemoteGlContext(self._link, self._egl.context_factory.create_context(context_config), self._api)

    def submit_jobs(self, jobs: Sequence[Job]) -> Callable[[], JobResults]:
        decode_results = super().submit_jobs(jobs)
        # Replies arrive in order, so this reply proves that the driver did not crash in any call of `jobs`.
        rusage_reply = self._link.queue_call("getrusage", [_RUSAGE_SELF, bytearray(_RUSAGE_BYTES)])
        self._link.flush_queue()

        def wait_for_results() -> JobResults:
            self._progress.case_index = 0
            self._link.max_pending_draw_count = max((job.draw_count for job in jobs), default=0)
            rusage_reply.wait_for_value()
            self._progress.agent_memory = self._parse_peak_memory(rusage_reply.outputs[0])
            return decode_results()

        return wait_for_results

    def _parse_peak_memory(self, rusage: bytearray) -> int:
        start = _MAXRSS_INDEX * self._link.pointer_size
        return decode_unsigned_integer(rusage[start : start + self._link.pointer_size]) << 10

    def _read_process_maps(self) -> bytes:
        link = self._link
        file = link.call_async("fopen", b"/proc/self/maps\0", b"rb\0")
        if not file.integer_value:
            raise NoDriverError("the agent cannot read /proc/self/maps, so the driver build cannot be identified")
        maps = bytearray()
        chunk = bytearray(_MAPS_CHUNK_BYTES)
        while len(maps) < _MAX_MAPS_BYTES:
            size = link.call_function("fread", chunk, 1, len(chunk), file)
            if not size:
                break
            maps += chunk[:size]
        link.call_async("fclose", file)
        return bytes(maps)

    def list_libraries(self) -> tuple[LibraryInfo, ...]:
        paths = select_remote_libraries(parse_executable_mappings(self._read_process_maps()))
        hash_replies = {path: self._link.hash_file(path) for path in paths}
        if unreadable_paths := [path for path, reply in hash_replies.items() if not reply.integer_value]:
            raise NoDriverError(
                f"the agent cannot read {unreadable_paths[0]}, so the driver build cannot be identified"
            )
        return tuple(LibraryInfo(path, f"hash64:{reply.integer_value:016x}") for path, reply in hash_replies.items())

    def close(self) -> None:
        self._link.close()
