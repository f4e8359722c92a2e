"""Encodes commands as GL calls for the agent. Commands do not block; calling a `PendingReply` waits for its reply."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from blendcheck.references.gl import GL, GlError
from blendcheck.references.script import TILE_HEIGHT, TILE_WIDTH
from blendcheck.references.state import EQUATION_COLUMNS, FACTOR_COLUMNS
from blendcheck.runners.failures import ExecutionError, FailureKind
from blendcheck.runners.native.egl_contexts import EglContext
from blendcheck.runners.native.libraries import INT_BYTES
from blendcheck.runners.remote import protocol
from blendcheck.runners.remote.link import AgentLink, AgentReply, LinkArgument
from blendcheck.runners.remote.protocol import INT64_STRUCT, NO_SLOT, ArgumentType, ResultType, TypedArgument
from blendcheck.runners.stream.commands import (
    CallCommand,
    Command,
    CreateObject,
    DeleteObject,
    DrawTiles,
    ObjectName,
    QueryCommand,
    ReadPixels,
    Reply,
)
from blendcheck.runners.stream.contexts import (
    MAX_QUERY_VALUES,
    UNWRITTEN_SENTINEL,
    GlContext,
    JobFailedError,
    PendingReply,
)
from blendcheck.runners.stream.programs import AssignResult, BuildProgram, LoweredCommand, ProgramLowering
from blendcheck.runners.stream.signatures import OBJECT_TYPE_PLURALS, PARAMETER_TYPES, QUERY_DTYPES, ParameterType

_MAX_LOG_BYTES = 1024
_INTERNAL_FUNCTIONS = """
    glBindVertexArray glGenVertexArrays glGetProgramInfoLog glGetProgramiv glGetShaderInfoLog glGetString glGetStringi
    glReadPixels
"""
# Every GL function that this module can call. `RemoteExecutor` resolves them in one round trip at startup.
GL_FUNCTIONS = [
    *PARAMETER_TYPES,
    *QUERY_DTYPES,
    *(f"gl{verb}{plural}" for verb in ("Gen", "Delete") for plural in OBJECT_TYPE_PLURALS.values()),
    *_INTERNAL_FUNCTIONS.split(),
]


class _LinkStatus(NamedTuple):
    last_query: AgentReply
    is_linked: bytearray
    logs: list[bytearray]

    def check_link_status(self) -> None:
        self.last_query.wait_for_value()
        if not any(self.is_linked):
            messages = (log.partition(b"\0")[0].decode(errors="replace") for log in self.logs)
            raise JobFailedError(f"shader compilation or linking failed: {' '.join(messages)}")


def _decode_query_reply(query: QueryCommand, reply: AgentReply) -> Reply:
    result_bytes = reply.integer_value.to_bytes(INT64_STRUCT.size, "little")
    if query.size:
        values: list[float] = np.frombuffer(reply.outputs[0], query.dtype).tolist()
        return [] if values[0] == UNWRITTEN_SENTINEL else values[: query.size]
    value = np.frombuffer(result_bytes, query.dtype)[0].item()
    if reply.result_type is ResultType.FIRST_ERROR and value == GlError.CONTEXT_LOST:
        raise ExecutionError(FailureKind.CONTEXT_LOSS, "the GL context was lost")
    return [value]


def _wait_for_pixels(reply: AgentReply) -> Reply:
    reply.wait_for_value()
    return bytes(reply.outputs[0])


class RemoteGlContext(GlContext):
    def __init__(self, link: AgentLink, context: EglContext, api: str) -> None:
        self._link = link
        self._context = context
        self._slots: dict[ObjectName, int] = {}
        self._return_values: dict[ObjectName, AgentReply] = {}
        self._link_statuses: dict[ObjectName, _LinkStatus] = {}
        self._program_lowering = ProgramLowering()
        self.make_current = context.make_current
        self.release = self._release_context
        if api == "gl":
            vertex_array = ObjectName("VertexArray", "array")
            self._queue_call("glClampColor", GL.CLAMP_READ_COLOR, False)
            self._generate_object("glGenVertexArrays", vertex_array)
            self._queue_call("glBindVertexArray", self._get_object_argument(vertex_array))

    def check_context_created(self) -> None:
        self._context.check_context_created()

    def _release_context(self) -> None:
        self._context.release()
        while self._slots:
            self._link.free_slot(self._slots.popitem()[1])

    def _require_function_slot(self, function: str) -> int:
        if (slot := self._link.get_function_slot(function)) is None:
            raise JobFailedError(f"the driver has no entry point {function}")
        return slot

    def _queue_call(self, function: str, *arguments: LinkArgument) -> None:
        self._require_function_slot(function)
        self._link.queue_operations(self._link.encode_call(function, arguments))

    def _queue_query(
        self, function: str, *arguments: LinkArgument, result_type: ResultType = ResultType.NUMBER
    ) -> AgentReply:
        self._require_function_slot(function)
        return self._link.queue_call(function, arguments, result_type)

    def _generate_object(self, function: str, name: ObjectName) -> None:
        self._slots[name] = self._link.allocate_slot()
        self._queue_call(function, 1, TypedArgument(ArgumentType.SLOT_ADDRESS, INT64_STRUCT.pack(self._slots[name])))

    def _get_object_argument(self, name: ObjectName) -> LinkArgument:
        if name in self._return_values:
            return self._return_values[name]
        return TypedArgument(ArgumentType.SLOT_INT, INT64_STRUCT.pack(self._slots[name])) if name.label else 0

    def query_strings(self, function: str, argument_lists: Sequence[Sequence[int]]) -> list[str]:
        replies = [
            self._queue_query(function, *arguments, result_type=ResultType.STRING) for arguments in argument_lists
        ]
        return [reply.string_value for reply in replies]

    def _query_link_status(self, build_command: BuildProgram) -> _LinkStatus:
        logs = []
        for shader in build_command.shaders:
            logs.append(bytearray(_MAX_LOG_BYTES))
            self._queue_query("glGetShaderInfoLog", self._get_object_argument(shader), _MAX_LOG_BYTES, 0, logs[-1])
        program = self._get_object_argument(build_command.name)
        is_linked = bytearray(INT_BYTES)
        self._queue_query("glGetProgramiv", program, GL.LINK_STATUS, is_linked)
        logs.append(bytearray(_MAX_LOG_BYTES))
        last_query = self._queue_query("glGetProgramInfoLog", program, _MAX_LOG_BYTES, 0, logs[-1])
        return _LinkStatus(last_query, is_linked, logs)

    def _build_program(self, build_command: BuildProgram) -> PendingReply:
        if build_command.name not in self._link_statuses:
            for command in build_command.commands:
                self._run_lowered_command(command)
            self._link_statuses[build_command.name] = self._query_link_status(build_command)
            for shader in build_command.shaders:
                del self._return_values[shader]  # Dropping the last reference to the reply frees its slot.
        return self._link_statuses[build_command.name].check_link_status

    def _convert_argument(self, parameter_type: ParameterType, argument: Any) -> list[LinkArgument]:
        match parameter_type:
            case ParameterType.FLOAT:
                return [TypedArgument(ArgumentType.FLOAT, protocol.DOUBLE_STRUCT.pack(argument))]
            case ParameterType.DOUBLE:
                return [TypedArgument(ArgumentType.DOUBLE, protocol.DOUBLE_STRUCT.pack(argument))]
            case ParameterType.OBJECT:
                return [self._get_object_argument(argument)]
            case ParameterType.DATA:
                return [0 if argument is None else argument.tobytes()]
            case ParameterType.TEXT:
                return [f"{argument}\0".encode()]
            case ParameterType.SOURCE:
                return [1, TypedArgument(ArgumentType.STRING_LIST, protocol.encode_string(argument)), 0]
            case ParameterType.LIST:
                return [len(argument), np.array(argument, "<u4").tobytes()]
        return [argument]

    def _convert_arguments(self, command: CallCommand) -> list[LinkArgument]:
        link_arguments = []
        for parameter_type, argument in command.iter_typed_arguments():
            link_arguments += self._convert_argument(parameter_type, argument)
        return link_arguments

    def _queue_query_command(self, query: QueryCommand) -> AgentReply:
        if not query.size:
            result_type = ResultType.FIRST_ERROR if query.function == "glGetError" else ResultType.NUMBER
            return self._queue_query(query.function, *query.arguments, result_type=result_type)
        output = bytearray(np.full(MAX_QUERY_VALUES, UNWRITTEN_SENTINEL, query.dtype).data)
        return self._queue_query(query.function, *query.arguments, output)

    def _draw_tiles(self, command: DrawTiles) -> None:
        """Queue the GL calls of all tiles as one int64 array with a row per tile, since a sweep has thousands."""
        rows, columns = np.divmod(np.arange(command.tile_count), command.column_count)
        calls: dict[str, list[object]] = {}
        if command.states is not None:
            calls["glBlendEquationSeparate"] = [command.states[:, column] for column in EQUATION_COLUMNS]
            calls["glBlendFuncSeparate"] = [command.states[:, column] for column in FACTOR_COLUMNS]
        calls["glViewport"] = [columns * TILE_WIDTH, rows * TILE_HEIGHT, TILE_WIDTH, TILE_HEIGHT]
        calls["glDrawArrays"] = [command.primitive, command.first_vertex, command.vertex_count]
        fields: list[object] = []
        for function, arguments in calls.items():
            fields += [
                protocol.Opcode.CALL,
                self._require_function_slot(function),
                ResultType.NO_RESULT,
                NO_SLOT,
                len(arguments),
            ]
            for argument in arguments:
                fields += [ArgumentType.INTEGER, argument]
        encoded_calls = np.empty((command.tile_count, len(fields)), "<i8")
        for field_index, field in enumerate(fields):
            encoded_calls[:, field_index] = field
        self._link.queue_operations(encoded_calls.tobytes())

    def run_command(self, command: Command) -> PendingReply | None:
        pending_reply = None
        for lowered_command in self._program_lowering.lower_command(command):
            pending_reply = self._run_lowered_command(lowered_command) or pending_reply
        return pending_reply

    def _run_lowered_command(self, command: LoweredCommand) -> PendingReply | None:
        match command:
            case CallCommand():
                self._queue_call(command.function, *self._convert_arguments(command))
            case QueryCommand():
                return partial(_decode_query_reply, command, self._queue_query_command(command))
            case CreateObject(name):
                self._generate_object(f"glGen{name.plural_type_name}", name)
            case DeleteObject(name):
                self._queue_call(
                    f"glDelete{name.plural_type_name}",
                    1,
                    TypedArgument(ArgumentType.SLOT_ADDRESS, INT64_STRUCT.pack(self._slots[name])),
                )
                self._link.free_slot(self._slots.pop(name))
            case AssignResult(name, call):
                self._return_values[name] = self._link.call_async(call.function, *self._convert_arguments(call))
            case BuildProgram():
                return self._build_program(command)
            case DrawTiles():
                self._draw_tiles(command)
            case ReadPixels(box, pixel_format, pixel_type, dtype, size):
                pixels = bytearray(size * np.dtype(dtype).itemsize)
                return partial(
                    _wait_for_pixels, self._queue_query("glReadPixels", *box, pixel_format, pixel_type, pixels)
                )
        return None
