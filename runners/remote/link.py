"""The host side of the connection to one agent. Calls are queued and sent together; only reading a reply blocks."""

import os
import re
import weakref
from collections import deque
from collections.abc import Iterable, Sequence

from blendcheck.common.errors import InternalError, NoDriverError
from blendcheck.runners.failures import classify_exit
from blendcheck.runners.native import libraries
from blendcheck.runners.native.libraries import SharedLibraries, decode_unsigned_integer
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.remote import protocol
from blendcheck.runners.remote.pipes import CHUNK_BYTES, ProcessPipes
from blendcheck.runners.remote.protocol import (
    FRAME_STRUCT,
    INT64_STRUCT,
    NO_SLOT,
    ArgumentType,
    FrameType,
    Opcode,
    ResultType,
    TypedArgument,
)
from blendcheck.runners.stream.signatures import PROTOCOL_VERSION

_MAX_HANDSHAKE_BYTES = 4096  # A login shell may print a banner before the handshake.
_MAX_STRING_BYTES = 1 << 20
_ALTERED_BYTES_MESSAGE = (
    "the --remote command alters the bytes that it transfers, as a terminal or a text-mode pipe does. Run the agent "
    "without a terminal (ssh -T, not -t; adb shell -T). adb on a Windows host always translates line endings"
)


class AgentReply:
    """The agent's reply to one operation. The agent retains a call's result in `slot` while this object exists."""

    def __init__(
        self, link: "AgentLink", result_type: ResultType, outputs: Sequence[bytearray] = (), slot: int = NO_SLOT
    ) -> None:
        self._link = link
        self.result_type = result_type
        self.outputs = outputs
        self.slot = slot
        self.value: int | str | None = None  # None until the reply is received.

    def wait_for_value(self) -> None:
        """Block until this reply, its output buffers and all earlier replies are received."""
        self._link.wait_for_reply(self)

    @property
    def integer_value(self) -> int:
        self.wait_for_value()
        assert isinstance(self.value, int)
        return self.value

    @property
    def string_value(self) -> str:
        self.wait_for_value()
        return str(self.value)


LinkArgument = protocol.WireArgument | libraries.LibraryArgument


def _convert_to_wire_argument(argument: LinkArgument) -> protocol.WireArgument:
    if isinstance(argument, int | bytes | bytearray | TypedArgument):
        return argument
    assert isinstance(argument, AgentReply)
    return TypedArgument(ArgumentType.SLOT_VALUE, INT64_STRUCT.pack(argument.slot))


def _select_output_buffers(arguments: Iterable[LinkArgument]) -> list[bytearray]:
    return [argument for argument in arguments if isinstance(argument, bytearray)]


class AgentLink(SharedLibraries):
    """Calls library functions in the agent. Data from the agent is untrusted, so every reply size is bounded."""

    def __init__(self, command: str, progress: SharedProgress) -> None:
        self._progress = progress
        self.max_pending_draw_count = 0  # The maximum number of draws before a readback in the awaited request.
        self._pipes = ProcessPipes(command, progress)
        self._agent_step_count = 0
        self._request_buffer = bytearray()
        self._receive_buffer = bytearray()
        self._reply_buffer = bytearray()
        self._pending_replies: deque[AgentReply] = deque()
        self._first_unsent_reply: AgentReply | None = None
        # The slot of each function name, or None if the driver does not have the function.
        self._function_slots: dict[str, int | None] = {}
        self._free_slots = list(range(protocol.SLOT_COUNT - 1, NO_SLOT, -1))
        try:
            self.pointer_size = self._read_handshake()
            self._check_link_integrity()
        except EOFError as error:
            raise NoDriverError(f"the --remote command did not start a blendcheck agent: {error}") from None

    def close(self) -> None:
        self._pipes.close()

    # Receiving replies.

    def _read_handshake(self) -> int:
        pattern = re.compile(protocol.HANDSHAKE.encode() + rb" (\d{1,9}) ([48])(\r*)\n")
        while not (match := pattern.search(bytes(self._receive_buffer))):
            if len(self._receive_buffer) > _MAX_HANDSHAKE_BYTES:
                raise EOFError(f"no handshake in the first {_MAX_HANDSHAKE_BYTES} bytes of its output")
            self._receive_buffer += self._pipes.receive_bytes()
        version, pointer_size, carriage_returns = int(match[1]), int(match[2]), match[3]
        if carriage_returns:
            raise NoDriverError(_ALTERED_BYTES_MESSAGE)
        if version != PROTOCOL_VERSION:
            raise NoDriverError(
                f"the agent uses protocol version {version}, but blendcheck requires version {PROTOCOL_VERSION}; "
                "rebuild the agent from the source that `blendcheck agent` writes"
            )
        del self._receive_buffer[: match.end()]
        return pointer_size

    def _check_link_integrity(self) -> None:
        self._pipes.send_bytes(protocol.LINK_TEST_PATTERN)
        for expected in protocol.LINK_TEST_PATTERN:
            if self._read_raw_bytes(1)[0] != expected:
                raise NoDriverError(_ALTERED_BYTES_MESSAGE)

    def _read_raw_bytes(self, size: int) -> bytearray:
        while len(self._receive_buffer) < size:
            self._receive_buffer += self._pipes.receive_bytes()
            if size > FRAME_STRUCT.size:
                self._progress.step_count += 1  # Reply data counts as progress; a heartbeat header does not.
        data = self._receive_buffer[:size]
        del self._receive_buffer[:size]
        return data

    def _read_frame(self) -> None:
        frame_type, frame_value = FRAME_STRUCT.unpack(self._read_raw_bytes(FRAME_STRUCT.size))
        self._progress.is_in_driver = frame_type in (FrameType.CALLING, FrameType.READING)
        if frame_type == FrameType.REPLY_DATA and 0 < frame_value <= CHUNK_BYTES:
            self._progress.step_count += 1
            self._reply_buffer += self._read_raw_bytes(frame_value)
        elif frame_type == FrameType.CHILD_EXITED and frame_value == protocol.EXIT_MALFORMED_REQUEST:
            raise InternalError("the agent received a malformed request or ran out of memory")
        elif frame_type == FrameType.CHILD_EXITED:
            raise classify_exit("the driver's process", frame_value)
        elif frame_type in (FrameType.IDLE, FrameType.CALLING, FrameType.READING):
            self._progress.step_count += frame_value != self._agent_step_count
            self._agent_step_count = frame_value
            self._progress.pending_draw_count = self.max_pending_draw_count if frame_type == FrameType.READING else 0
        else:
            raise EOFError(f"the agent sent an invalid frame header (type {frame_type}, value {frame_value})")

    def _read_reply_bytes(self, size: int) -> bytearray:
        while len(self._reply_buffer) < size:
            self._read_frame()
        data = self._reply_buffer[:size]
        del self._reply_buffer[:size]
        return data

    def _read_reply(self, reply: AgentReply) -> None:
        value_or_length = decode_unsigned_integer(self._read_reply_bytes(INT64_STRUCT.size))
        if reply.result_type is ResultType.STRING and value_or_length > _MAX_STRING_BYTES:
            raise EOFError(f"the agent sent a string of {value_or_length} bytes; the limit is {_MAX_STRING_BYTES}")
        reply.value = (
            self._read_reply_bytes(value_or_length).decode(errors="replace")
            if reply.result_type is ResultType.STRING
            else value_or_length
        )
        for output in reply.outputs:
            output[:] = self._read_reply_bytes(len(output))

    def wait_for_reply(self, reply: AgentReply) -> None:
        try:
            while reply.value is None:
                if self._pending_replies[0] is self._first_unsent_reply:
                    self.flush_queue()
                self._read_reply(self._pending_replies.popleft())
        except EOFError as error:
            raise NoDriverError(f"the connection to the agent was lost: {error}") from None

    # Sending requests.

    def flush_queue(self) -> None:
        """Send all queued operations as one request."""
        self._pipes.send_bytes(INT64_STRUCT.pack(len(self._request_buffer)) + self._request_buffer)
        self._request_buffer = bytearray()
        self._first_unsent_reply = None

    def queue_operations(self, operations: bytes) -> None:
        """Queue encoded `operations` that produce no reply."""
        self._request_buffer += operations

    def _queue_operation_with_reply(self, operation: bytes, reply: AgentReply) -> AgentReply:
        self._request_buffer += operation
        self._pending_replies.append(reply)
        self._first_unsent_reply = self._first_unsent_reply or reply
        return reply

    def allocate_slot(self) -> int:
        return self._free_slots.pop()

    def free_slot(self, slot: int) -> None:
        self._free_slots.append(slot)

    def get_function_slot(self, function: str) -> int | None:
        """Return the slot of `function`, or None if the driver does not have it.

        This blocks for one round trip, unless `find_missing_functions` has already resolved `function`.
        """
        if function not in self._function_slots:
            self.find_missing_functions([function])
        return self._function_slots[function]

    def encode_call(
        self,
        function: str,
        arguments: Iterable[LinkArgument],
        result_type: ResultType = ResultType.NO_RESULT,
        slot: int = NO_SLOT,
    ) -> bytes:
        function_slot = self.get_function_slot(function)
        if function_slot is None:
            raise NoDriverError(f"the driver has no entry point {function}")
        return protocol.encode_call(
            function_slot, result_type, slot, [_convert_to_wire_argument(argument) for argument in arguments]
        )

    def queue_call(
        self, function: str, arguments: Sequence[LinkArgument], result_type: ResultType = ResultType.NUMBER
    ) -> AgentReply:
        """Queue a call without allocating a result slot. The reply cannot be an argument of another call."""
        reply = AgentReply(self, result_type, _select_output_buffers(arguments))
        return self._queue_operation_with_reply(self.encode_call(function, arguments, result_type), reply)

    def hash_file(self, path: str) -> AgentReply:
        operation = protocol.encode_integers(Opcode.HASH_FILE) + protocol.encode_blob(os.fsencode(path) + b"\0")
        return self._queue_operation_with_reply(operation, AgentReply(self, ResultType.NUMBER))

    # The `SharedLibraries` interface.

    def open_library(self, name: str) -> str:
        operation = protocol.encode_integers(Opcode.OPEN_LIBRARY) + protocol.encode_string(name)
        self._function_slots = {function: slot for function, slot in self._function_slots.items() if slot is not None}
        return self._queue_operation_with_reply(operation, AgentReply(self, ResultType.STRING)).string_value

    def find_missing_functions(self, functions: Iterable[str]) -> list[str]:
        functions = list(functions)
        replies = {}
        for function in functions:
            if function not in self._function_slots:
                slot = self.allocate_slot()
                operation = protocol.encode_integers(Opcode.FIND_FUNCTION, slot) + protocol.encode_string(function)
                replies[function] = self._queue_operation_with_reply(
                    operation, AgentReply(self, ResultType.NUMBER, slot=slot)
                )
        for function, reply in replies.items():
            self._function_slots[function] = reply.slot if reply.integer_value else None
        return [function for function in functions if self._function_slots[function] is None]

    def call_async(self, function: str, *arguments: LinkArgument) -> AgentReply:
        outputs = _select_output_buffers(arguments)
        reply = AgentReply(self, ResultType.NUMBER, outputs, self.allocate_slot())
        weakref.finalize(reply, self.free_slot, reply.slot)
        return self._queue_operation_with_reply(
            self.encode_call(function, arguments, ResultType.NUMBER, reply.slot), reply
        )

    def call_string_function(self, function: str, *arguments: int | bytes) -> str:
        return self.queue_call(function, arguments, ResultType.STRING).string_value
