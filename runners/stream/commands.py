"""The command set to which every case is lowered. The native, remote and browser executors and reproducers run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from blendcheck.references.capabilities import ApiFamily
from blendcheck.references.gl import GL, GlError
from blendcheck.references.script import Box
from blendcheck.references.state import StateArray
from blendcheck.runners.driver_build import LibraryInfo
from blendcheck.runners.failures import ExecutionError, FailureKind
from blendcheck.runners.gpu_detection import LocalMachine, Machine
from blendcheck.runners.status_updates import StatusUpdate
from blendcheck.runners.stream.signatures import OBJECT_TYPE_PLURALS, PARAMETER_TYPES, QUERY_DTYPES, ParameterType

_DRAW_FUNCTIONS = ("glDrawArrays", "glDrawArraysInstanced", "glDrawElements")
_OUT_OF_MEMORY_REPLY: list[float] = [GlError.OUT_OF_MEMORY]


class Primitive(IntEnum):
    POINTS = 0
    LINES = 1
    TRIANGLES = 4
    TRIANGLE_STRIP = 5


class ObjectName(NamedTuple):
    """A reference to a GL object. An empty `label` refers to object 0."""

    object_type: str
    label: str

    @property
    def plural_type_name(self) -> str:
        """The suffix of the glGen* and glDelete* functions, such as "Textures"."""
        return OBJECT_TYPE_PLURALS[self.object_type]


class OutputLocation(NamedTuple):
    """A call of `function`, a variant of glBindFragDataLocationIndexed, that precedes the link."""

    function: str
    location: int
    source_index: int  # 1 for the second source, otherwise 0.
    name: str


class ProgramSource(NamedTuple):
    vertex: str
    fragment: str
    attributes: tuple[str, ...]  # The names of the vec4 attributes, in their interleaved order.
    geometry: str | None = None
    output_locations: tuple[OutputLocation, ...] = ()


CommandArgument = int | float | str | None | ObjectName | list[int] | NDArray[Any]


class CallCommand(NamedTuple):
    function: str
    arguments: tuple[CommandArgument, ...]

    def iter_typed_arguments(self) -> Iterator[tuple[ParameterType, Any]]:
        return zip(PARAMETER_TYPES[self.function], self.arguments, strict=True)


class QueryCommand(NamedTuple):
    """A GL query. Its reply is the return value if `size` is 0, otherwise the values written to its output pointer."""

    function: str
    arguments: tuple[int, ...] = ()
    size: int = 0

    @property
    def dtype(self) -> str:
        return QUERY_DTYPES[self.function]


class CreateObject(NamedTuple):
    name: ObjectName


class DeleteObject(NamedTuple):
    name: ObjectName


class LoadVertices(NamedTuple):
    """Builds `program` if the context does not have it, and uploads `vertices` to its vertex buffer."""

    program: ProgramSource
    vertices: NDArray[Any]


class UseProgram(NamedTuple):
    program: ProgramSource
    color: tuple[float, ...] | None = None  # The value of the color uniform, if the program has one.


class DrawTiles(NamedTuple):
    """Draws the same vertices in each of `tile_count` tiles. `states`, if set, has one blend state per tile."""

    tile_count: int
    column_count: int
    primitive: Primitive
    first_vertex: int
    vertex_count: int
    states: StateArray | None = None


class ReadPixels(NamedTuple):
    """A glReadPixels call. Its reply is the pixel data as bytes."""

    box: Box
    pixel_format: int
    pixel_type: int
    dtype: str
    size: int  # In elements of `dtype`.


class SwitchContext(NamedTuple):
    """Makes another context current, enables blending with (ZERO, ZERO) there, and restores the current context."""


Command = (
    CallCommand
    | QueryCommand
    | CreateObject
    | DeleteObject
    | LoadVertices
    | UseProgram
    | DrawTiles
    | ReadPixels
    | SwitchContext
)
Reply = list[float] | bytes
JobResults = list[list[Reply] | str]  # For each job: its replies, or an error message such as a shader info log.


class ContextConfig(NamedTuple):
    default_framebuffer_format: str | None = None  # The default framebuffer's format, if one is needed.
    needs_new_context: bool = False  # If True, the job gets a context on which no GL call has been made.
    skips_webgl_extensions: bool = False  # If True, no WebGL extension is enabled.
    needs_compatibility_profile: bool = False  # If False, desktop GL uses the core profile.


@dataclass(frozen=True)
class Job:
    context_config: ContextConfig
    commands: list[Command]
    first_case_index: int = 0  # The index of the job's first case in its batch.
    labels: Sequence[str] = ()  # KHR_debug labels: the name of the script, or of each case of the sweep.

    @cached_property
    def draw_count(self) -> int:
        """The number of draws that may trigger a shader compilation in the driver."""
        count = 0
        for command in self.commands:
            if isinstance(command, DrawTiles):
                count += 1 if command.states is None else command.tile_count
            elif isinstance(command, CallCommand) and command.function in _DRAW_FUNCTIONS:
                count += 1
        return count


class ContextInfo(NamedTuple):
    """The identification strings, version and extensions of a context, queried before any job runs."""

    vendor: str
    renderer: str
    version: str
    api_family: ApiFamily
    api_version: tuple[int, int]
    extensions: frozenset[str]
    default_framebuffer_formats: tuple[str, ...]
    compatibility_profile: bool = False


class Executor(ABC):
    display = ""  # The name of the EGL display, or an empty string.
    machine: Machine = LocalMachine()  # The machine that the driver runs on.

    @abstractmethod
    def query_context_info(self) -> ContextInfo: ...

    @abstractmethod
    def submit_jobs(self, jobs: Sequence[Job]) -> Callable[[], JobResults]:
        """Submit `jobs`, and return a function that waits for their results.

        Several submissions may be pending, and they must be awaited in order.
        """

    def execute_jobs(self, jobs: Sequence[Job]) -> JobResults:
        return self.submit_jobs(jobs)()

    def list_libraries(self) -> tuple[LibraryInfo, ...]:
        """Return the driver files that are not in the local process maps: an agent's libraries, or the browser."""
        return ()

    def show_status(self, update: StatusUpdate) -> None:  # noqa: B027
        """See `Backend.show_status`."""

    def close(self) -> None:  # noqa: B027
        """Release the executor's resources. Native contexts need no cleanup, because they end with the process."""


def check_out_of_memory(jobs: Sequence[Job], results: JobResults) -> None:
    """Raise ExecutionError if a glGetError reply in `results` is OUT_OF_MEMORY.

    Any call may generate this error, after which the context's state is undefined (GL 4.6 section 2.3.1).
    """
    for job, replies in zip(jobs, results, strict=True):
        if isinstance(replies, str) or _OUT_OF_MEMORY_REPLY not in replies:
            continue
        queries = [command for command in job.commands if isinstance(command, QueryCommand | ReadPixels)]
        if (QueryCommand("glGetError"), _OUT_OF_MEMORY_REPLY) in zip(queries, replies, strict=True):
            raise ExecutionError(FailureKind.EXTERNAL, "a GL call generated OUT_OF_MEMORY")


def build_call(function: str, *arguments: CommandArgument) -> CallCommand:
    return CallCommand(function, arguments)


def list_profile_setup_calls(context_config: ContextConfig) -> list[CallCommand]:
    """Return the calls that make a new context with `context_config` blend like a core-profile context.

    The compatibility profile initially clamps fragment colors and the BLEND_COLOR query to [0, 1] if all color buffers
    are fixed-point, which includes snorm (GL 4.6 compatibility profile, sections 15.2.3 and 18.1.1).
    """
    if not context_config.needs_compatibility_profile:
        return []
    return [build_call("glClampColor", GL.CLAMP_FRAGMENT_COLOR, False)]
