"""The wire protocol between the host and the agent. The constants in agent.c are generated from this module."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from importlib.resources import files
from typing import NamedTuple

from blendcheck.runners.stream.signatures import PROTOCOL_VERSION

HANDSHAKE = "blendcheck agent"
# The agent echoes these bytes, which a terminal or a text-mode pipe would alter. The last byte terminates the echo.
LINK_TEST_PATTERN = b"\r\n\n~.\x03\x04\x11\x13\x1a\x7f\x00\n\xff"
SLOT_COUNT = 16384  # Each slot in the agent stores a function pointer, a return value or a GL object name.
NO_SLOT = 0  # The slot that receives discarded return values.
MAX_MESSAGE_BYTES = 256 << 20  # The limit for one request or reply. The largest batch uses about a tenth of it.
EXIT_MALFORMED_REQUEST = 65  # The agent's exit status when it cannot parse or allocate a request.


class Opcode(IntEnum):
    OPEN_LIBRARY = 1  # Operand: the library name. Reply: the dlerror() message, or an empty string.
    FIND_FUNCTION = 2  # Operands: a slot and a function name. Reply: 1 if dlsym or eglGetProcAddress resolves it.
    # Operands: the function's slot, a `ResultType`, the result slot, the argument count, and an `ArgumentType` and a
    # value for each argument.
    CALL = 3
    HASH_FILE = 4  # Operand: a file path. Reply: a 64-bit hash of the whole file, or 0 if it is unreadable.


class ArgumentType(IntEnum):
    INTEGER = 11
    FLOAT = 12
    DOUBLE = 13
    DATA = 14
    STRING_LIST = 15
    SLOT_VALUE = 16
    SLOT_ADDRESS = 17
    SLOT_INT = 18  # The 32-bit integer that a function wrote through a SLOT_ADDRESS argument.
    OUTPUT = 19  # An output buffer: its size and initial bytes. The reply has its contents after the result.


class ResultType(IntEnum):
    NO_RESULT = 21
    NUMBER = 22
    STRING = 23
    FIRST_ERROR = 24  # For glGetError: the agent repeats the call until it returns 0, and replies with the first error.


class FrameType(IntEnum):
    """The first int64 of a frame header from the agent. The meaning of the second int64 depends on this type."""

    REPLY_DATA = 31  # The value is the number of reply bytes that follow.
    # Heartbeats. The value is a counter that changes when the agent starts a call or receives part of a request.
    IDLE = 35  # The agent is not in a call.
    CALLING = 32
    READING = 33  # The call has an output buffer, so the driver may be completing earlier draws.
    CHILD_EXITED = 34  # The value is the child process's exit status, or its negated signal number.


class TypedArgument(NamedTuple):
    """An argument whose `ArgumentType` is explicit, because it is not an `int`, `bytes` or `bytearray`."""

    argument_type: ArgumentType
    value: bytes  # Already encoded in the wire format.


WireArgument = int | bytes | bytearray | TypedArgument
INT64_STRUCT = struct.Struct("<q")
DOUBLE_STRUCT = struct.Struct("<d")
FRAME_STRUCT = struct.Struct("<qq")
_INTEGER_ARGUMENT_STRUCT = struct.Struct("<qQ")
_MAX_INITIAL_BYTES = 1024  # A larger output buffer is zero-initialized, and its initial bytes are not sent.


def encode_integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def encode_blob(data: bytes) -> bytes:
    return INT64_STRUCT.pack(len(data)) + data + bytes(-len(data) % INT64_STRUCT.size)


def encode_string(text: str) -> bytes:
    return encode_blob(text.encode() + b"\0")


def _encode_argument(argument: WireArgument) -> bytes:
    if isinstance(argument, int):
        return _INTEGER_ARGUMENT_STRUCT.pack(ArgumentType.INTEGER, argument % (1 << 64))
    if isinstance(argument, bytes):
        return INT64_STRUCT.pack(ArgumentType.DATA) + encode_blob(argument)
    if isinstance(argument, bytearray):
        initial_bytes = bytes(argument) if len(argument) <= _MAX_INITIAL_BYTES else b""
        return encode_integers(ArgumentType.OUTPUT, len(argument)) + encode_blob(initial_bytes.rstrip(b"\0"))
    return INT64_STRUCT.pack(argument.argument_type) + argument.value


def encode_call(
    function_slot: int, result_type: ResultType, result_slot: int, arguments: Sequence[WireArgument]
) -> bytes:
    return encode_integers(Opcode.CALL, function_slot, result_type, result_slot, len(arguments)) + b"".join(
        map(_encode_argument, arguments)
    )


def render_agent_source() -> str:
    import jinja2

    template = files("blendcheck.runners.remote").joinpath("agent.c.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    return environment.from_string(template).render(
        version=PROTOCOL_VERSION,
        handshake=HANDSHAKE,
        link_test=LINK_TEST_PATTERN,
        enums=(Opcode, ArgumentType, ResultType, FrameType),
        slot_count=SLOT_COUNT,
        max_bytes=MAX_MESSAGE_BYTES,
        exit_malformed_request=EXIT_MALFORMED_REQUEST,
    )
