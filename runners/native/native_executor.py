"""Executes GL commands on a context in the current process.

moderngl manages the programs and vertex buffers, and sets the blend states of a sweep. GL functions that moderngl does
not expose, or calls in a way that OpenGL ES rejects, are called through ctypes with the same function loader. That
includes the build of a program with `ProgramSource.output_locations`.
"""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_char_p, c_double, c_float, c_int, c_ubyte, c_uint
from functools import cached_property, partial
from typing import Any, NamedTuple

import moderngl
import numpy as np

from blendcheck.references.gl import GL, GlError
from blendcheck.references.script import TILE_HEIGHT, TILE_WIDTH
from blendcheck.references.state import EQUATION_COLUMNS, FACTOR_COLUMNS
from blendcheck.runners.failures import ExecutionError, FailureKind
from blendcheck.runners.native.platform import NativeContext, Platform
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.stream.commands import (
    CallCommand,
    Command,
    ContextConfig,
    CreateObject,
    DeleteObject,
    DrawTiles,
    Job,
    JobResults,
    LoadVertices,
    ObjectName,
    ProgramSource,
    QueryCommand,
    ReadPixels,
    Reply,
    UseProgram,
)
from blendcheck.runners.stream.contexts import (
    MAX_QUERY_VALUES,
    UNWRITTEN_SENTINEL,
    ContextExecutor,
    GlContext,
    JobFailedError,
)
from blendcheck.runners.stream.programs import (
    COLOR_UNIFORM,
    AssignResult,
    ProgramObjects,
    create_build_command,
    list_binding_calls,
)
from blendcheck.runners.stream.signatures import PARAMETER_TYPES, ParameterType

_CTYPES_BY_DTYPE: dict[str, Any] = {"int32": c_int, "float32": c_float, "uint8": c_ubyte}
_INTEGER_ONLY_FUNCTIONS = {
    function for function, parameter_types in PARAMETER_TYPES.items() if set(parameter_types) <= {ParameterType.INT}
}
_MAX_ERROR_FLAGS = 16
_MAX_LABEL_LENGTH = 200
_MAX_LOG_BYTES = 1024
_NO_OP_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_size_t)(lambda: 0)
_AttributeLocations = tuple[int | None, ...]


class _LinkedProgram(NamedTuple):
    vertex_buffer: moderngl.Buffer
    objects: ProgramObjects
    locations: _AttributeLocations
    color_location: int  # The location of the color uniform, or -1 if the program has none.


def _get_attribute_location(program: moderngl.Program, name: str) -> int | None:
    attribute = program.get(name, None)
    return attribute.location if isinstance(attribute, moderngl.Attribute) else None


class _NativeGlContext(GlContext):
    def __init__(self, context: NativeContext, progress: SharedProgress) -> None:
        self.context = context
        self.make_current = context.make_current
        self.release = context.release
        self._progress = progress
        self._functions: dict[str, Callable[..., Any]] = {}
        self._objects: dict[ObjectName, int] = {}
        self._programs: dict[ProgramSource, _LinkedProgram] = {}
        self._enabled_locations: _AttributeLocations = ()
        self._binding_calls: dict[tuple[ProgramObjects, _AttributeLocations], list[Callable[[], object]]] = {}
        self.job = Job(ContextConfig(), [])
        self.debug_suffix: str | None = None  # The suffix of the KHR_debug function names, or None without KHR_debug.
        version = self.query_strings("glGetString", [[GL.VERSION]])[0]
        if not version.startswith("OpenGL ES"):
            # By default glReadPixels clamps negative snorm values (GL 4.6 section 18.2.8).
            self._get_function("glClampColor")(GL.CLAMP_READ_COLOR, False)
            # A core profile requires a bound vertex array object for drawing. ES 2.0 has no such objects.
            self._get_function("glGenVertexArrays")(1, byref(vertex_array := c_uint()))
            self._get_function("glBindVertexArray")(vertex_array)

    def _get_function(self, name: str, result_type: Any = c_uint) -> Callable[..., Any]:
        if name not in self._functions:
            if not (address := self.context.get_proc_address(name)):
                raise JobFailedError(f"the driver has no entry point {name}")
            self._functions[name] = ctypes.CFUNCTYPE(result_type)(address)
        return self._functions[name]

    def query_strings(self, function: str, argument_lists: Sequence[Sequence[int]]) -> list[str]:
        values = (self._get_function(function, c_char_p)(*arguments) for arguments in argument_lists)
        return [(value or b"").decode(errors="replace") for value in values]

    @contextlib.contextmanager
    def enter_job(self, job: Job, debug_suffix: str | None) -> Iterator[None]:
        self.job = job
        self.debug_suffix = debug_suffix
        has_debug_group = len(job.labels) == 1 and debug_suffix is not None
        if has_debug_group:
            self._push_debug_group(job.labels[0])
        yield
        if has_debug_group:
            self._pop_debug_group()

    def load_opengl_function(self, name: str) -> int:
        """Return the address of `name` for moderngl's loader, or that of a no-op function.

        During initialization moderngl calls glBlendFunc, which would overwrite the initial blend state, and functions
        that OpenGL ES may not have. Both get the no-op.
        """
        address = 0 if name == "glBlendFunc" else self.context.get_proc_address(name)
        return address or ctypes.cast(_NO_OP_FUNCTION, ctypes.c_void_p).value or 0

    @cached_property
    def _moderngl_context(self) -> moderngl.Context:
        moderngl.init_context(self)
        return moderngl.get_context()

    def drain_errors(self) -> int:
        """Clear every error flag, and return the first."""
        get_error = self._get_function("glGetError")
        first_error = latest_error = int(get_error())
        for _ in range(_MAX_ERROR_FLAGS):
            if latest_error == GlError.CONTEXT_LOST:
                raise ExecutionError(FailureKind.CONTEXT_LOSS, "the GL context was lost")
            latest_error = latest_error and get_error()
            if not latest_error:
                break
        return first_error

    def _link_with_moderngl(self, program: ProgramSource, objects: ProgramObjects) -> _AttributeLocations:
        """Return the attribute locations that the linker assigns, because moderngl does not bind them."""
        try:
            linked_program = self._moderngl_context.program(
                vertex_shader=program.vertex, fragment_shader=program.fragment, geometry_shader=program.geometry
            )
        except moderngl.Error as error:
            raise JobFailedError(f"shader compilation or linking failed: {error}") from None
        self._objects[objects.program] = linked_program.glo
        return tuple(_get_attribute_location(linked_program, name) for name in program.attributes)

    def _query_info_log(self, name: ObjectName) -> str:
        log = ctypes.create_string_buffer(_MAX_LOG_BYTES)
        self._get_function(f"glGet{name.object_type}InfoLog")(self._objects[name], len(log), None, log)
        return log.value.decode(errors="replace")

    def _link_with_gl_calls(self, program: ProgramSource, objects: ProgramObjects) -> _AttributeLocations:
        build_command = create_build_command(program, objects)
        for command in build_command.commands:
            if isinstance(command, AssignResult):
                self._objects[command.name] = self._call_function(command.call)
            elif isinstance(command, CallCommand):
                self._call_function(command)
        is_linked = c_int()
        self._get_function("glGetProgramiv")(self._objects[objects.program], GL.LINK_STATUS, byref(is_linked))
        if not is_linked.value:
            logs = map(self._query_info_log, (*build_command.shaders, objects.program))
            raise JobFailedError(f"shader compilation or linking failed: {' '.join(logs)}")
        return tuple(range(len(program.attributes)))

    def _build_program(self, program: ProgramSource) -> None:
        objects = ProgramObjects.from_index(len(self._programs))
        link_program = self._link_with_gl_calls if program.output_locations else self._link_with_moderngl
        locations = link_program(program, objects)
        vertex_buffer = self._moderngl_context.buffer(reserve=4, dynamic=True)
        self._objects[objects.vertex_buffer] = vertex_buffer.glo
        get_uniform_location = self._get_function("glGetUniformLocation", c_int)
        color_location = get_uniform_location(self._objects[objects.program], COLOR_UNIFORM.encode())
        self._programs[program] = _LinkedProgram(vertex_buffer, objects, locations, color_location)
        # On OpenGL ES, moderngl's desktop-only queries set GL errors. No case has started yet, so discard them.
        self.drain_errors()

    def _use_program(self, program: ProgramSource, color: tuple[float, ...] | None) -> None:
        linked = self._programs[program]
        key = linked.objects, self._enabled_locations
        if key not in self._binding_calls:
            # A run switches programs thousands of times, so the arguments are converted only once.
            calls = list_binding_calls(linked.objects, linked.locations, self._enabled_locations)
            self._binding_calls[key] = [
                partial(self._get_function(call.function), *self._convert_arguments(call)) for call in calls
            ]
        for call_function in self._binding_calls[key]:
            call_function()
        self._enabled_locations = linked.locations
        if color:
            self._get_function("glUniform4fv")(linked.color_location, 1, (c_float * 4)(*color))

    def _call_function(self, command: CallCommand) -> int:
        return int(self._get_function(command.function)(*self._convert_arguments(command)))

    def _convert_arguments(self, command: CallCommand) -> Sequence[Any]:
        if command.function in _INTEGER_ONLY_FUNCTIONS:
            return command.arguments
        ctypes_arguments: list[Any] = []
        for parameter_type, argument in command.iter_typed_arguments():
            match parameter_type:
                case ParameterType.INT:
                    ctypes_arguments.append(argument)
                case ParameterType.OBJECT:
                    ctypes_arguments.append(self._objects[argument] if argument.label else 0)
                case ParameterType.FLOAT:
                    ctypes_arguments.append(c_float(argument))
                case ParameterType.DOUBLE:
                    ctypes_arguments.append(c_double(argument))
                case ParameterType.SIZE:
                    ctypes_arguments.append(ctypes.c_ssize_t(argument))
                case ParameterType.DATA:
                    ctypes_arguments.append(None if argument is None else argument.tobytes())
                case ParameterType.TEXT:
                    ctypes_arguments.append(argument.encode())
                case ParameterType.SOURCE:
                    ctypes_arguments += [1, byref(c_char_p(argument.encode())), None]
                case ParameterType.LIST:
                    ctypes_arguments += [len(argument), (c_uint * len(argument))(*argument)]
        return ctypes_arguments

    def _run_query(self, query: QueryCommand) -> list[float]:
        if query.function == "glGetError":
            return [self.drain_errors()]
        if not query.size:
            return [self._get_function(query.function, _CTYPES_BY_DTYPE[query.dtype])(*query.arguments)]
        values = (_CTYPES_BY_DTYPE[query.dtype] * MAX_QUERY_VALUES)(*[UNWRITTEN_SENTINEL] * query.size)
        self._get_function(query.function)(*query.arguments, values)
        return [] if values[0] == UNWRITTEN_SENTINEL else values[: query.size]

    def _push_debug_group(self, label: str) -> None:
        """Push a KHR_debug group named `label`, which apitrace and RenderDoc display."""
        self._get_function(self._get_debug_function_name("Push"))(
            GL.DEBUG_SOURCE_APPLICATION, 0, -1, label[:_MAX_LABEL_LENGTH].encode()
        )

    def _pop_debug_group(self) -> None:
        self._get_function(self._get_debug_function_name("Pop"))()

    def _get_debug_function_name(self, operation: str) -> str:
        return f"gl{operation}DebugGroup{self.debug_suffix}"

    def _draw_tiles(self, command: DrawTiles) -> None:
        set_viewport = self._get_function("glViewport")
        draw_arrays = self._get_function("glDrawArrays")
        draw_arguments = int(command.primitive), command.first_vertex, command.vertex_count
        rows, columns = np.divmod(np.arange(command.tile_count), command.column_count)
        tile_origins = zip((columns * TILE_WIDTH).tolist(), (rows * TILE_HEIGHT).tolist(), strict=True)
        if command.states is None:
            for x, y in tile_origins:
                set_viewport(x, y, TILE_WIDTH, TILE_HEIGHT)
                draw_arrays(*draw_arguments)
            return
        # The loop below runs about a million times in the `exhaustive` profile, so its inputs are precomputed.
        context = self._moderngl_context
        progress = self._progress
        state_columns = command.states.T.tolist()
        equations = zip(*(state_columns[column] for column in EQUATION_COLUMNS), strict=True)
        factors = zip(*(state_columns[column] for column in FACTOR_COLUMNS), strict=True)
        labels = self.job.labels if self.debug_suffix is not None else ()
        first_case = self.job.first_case_index
        for tile_index, (tile_equations, tile_factors, (x, y)) in enumerate(
            zip(equations, factors, tile_origins, strict=True)
        ):
            progress.case_index = first_case + tile_index
            if labels:
                self._push_debug_group(labels[tile_index])
            context.blend_equation = tile_equations
            context.blend_func = tile_factors
            set_viewport(x, y, TILE_WIDTH, TILE_HEIGHT)
            draw_arrays(*draw_arguments)
            if labels:
                self._pop_debug_group()

    def run_command(self, command: Command) -> Reply | None:
        self._progress.step_count += 1
        match command:
            case CallCommand():
                self._call_function(command)
            case QueryCommand():
                return self._run_query(command)
            case CreateObject(name):
                object_id = c_uint()
                self._get_function(f"glGen{name.plural_type_name}")(1, byref(object_id))
                self._objects[name] = object_id.value
            case DeleteObject(name):
                self._get_function(f"glDelete{name.plural_type_name}")(1, byref(c_uint(self._objects.pop(name))))
            case LoadVertices(program, vertices):
                if program not in self._programs:
                    self._build_program(program)
                buffer = self._programs[program].vertex_buffer
                buffer.orphan(vertices.nbytes)
                buffer.write(vertices)
            case UseProgram(program, color):
                self._use_program(program, color)
            case DrawTiles():
                self._draw_tiles(command)
            case ReadPixels(box, pixel_format, pixel_type, dtype, size):
                data = ctypes.create_string_buffer(size * np.dtype(dtype).itemsize)
                self._progress.pending_draw_count = self.job.draw_count
                self._get_function("glReadPixels")(*box, pixel_format, pixel_type, data)
                self._progress.pending_draw_count = 0
                return data.raw
        return None


class NativeExecutor(ContextExecutor):
    def __init__(self, platform: Platform, progress: SharedProgress) -> None:
        self._platform = platform
        self.display = platform.display
        self.machine = platform.machine
        super().__init__(
            platform.default_framebuffer_formats,
            progress,
            may_have_compatibility_profile=platform.has_compatibility_profile,
        )

    def _create_gl_context(self, context_config: ContextConfig) -> GlContext:
        return _NativeGlContext(self._platform.create_context(context_config), self._progress)

    def submit_jobs(self, jobs: Sequence[Job]) -> Callable[[], JobResults]:
        self._progress.is_in_driver = True
        try:
            return super().submit_jobs(jobs)
        except OSError as error:
            # On Windows, ctypes reports a crash in a foreign function as OSError("exception: ...").
            if str(error).startswith("exception: "):
                raise ExecutionError(FailureKind.CRASH, f"the driver crashed: {error}") from None
            raise
        finally:
            self._progress.is_in_driver = False
