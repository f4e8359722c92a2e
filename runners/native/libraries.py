"""Calls functions in a driver's shared libraries, in the current process or in a remote agent."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

INT_BYTES = 4


class CallResult(Protocol):
    """The return value of a call that may be pending. Passing it as an argument to another call does not block."""

    @property
    def integer_value(self) -> int:
        """The pointer-sized return value. For a narrower return type, the upper bits are undefined."""


# An `int` is an integer or an address, `bytes` is an input buffer, and `bytearray` is an output buffer.
LibraryArgument = int | bytes | bytearray | CallResult


def decode_unsigned_integer(output: bytes | bytearray) -> int:
    return int.from_bytes(output, "little")


class SharedLibraries(ABC):
    """Resolves a function name in the first opened library that exports it, and otherwise with eglGetProcAddress."""

    pointer_size: int

    @abstractmethod
    def open_library(self, name: str) -> str:
        """Load the library `name`. Return the loader's error message, or an empty string on success."""

    @abstractmethod
    def find_missing_functions(self, functions: Iterable[str]) -> list[str]: ...

    @abstractmethod
    def call_async(self, function: str, *arguments: LibraryArgument) -> CallResult:
        """Call `function` without blocking. Its output buffers are valid once its result, or a later one, is read."""

    @abstractmethod
    def call_string_function(self, function: str, *arguments: int | bytes) -> str: ...

    def call_function(self, function: str, *arguments: LibraryArgument) -> int:
        return self.call_async(function, *arguments).integer_value

    def call_for_int32(self, function: str, *arguments: LibraryArgument) -> int:
        return ctypes.c_int32(self.call_function(function, *arguments)).value

    def decode_pointers(self, output: bytearray, count: bytearray) -> list[int]:
        """Decode the pointer array `output`, whose length an EGL function has written to `count`."""
        pointer_bytes = output[: decode_unsigned_integer(count) * self.pointer_size]
        return [
            decode_unsigned_integer(pointer_bytes[start : start + self.pointer_size])
            for start in range(0, len(pointer_bytes), self.pointer_size)
        ]


@dataclass(frozen=True)
class _ImmediateResult:
    integer_value: int


def _convert_to_ctypes(argument: LibraryArgument) -> Any:
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, bytearray):
        return (ctypes.c_char * len(argument)).from_buffer(argument)
    return ctypes.c_void_p(argument if isinstance(argument, int) else argument.integer_value)


class LocalLibraries(SharedLibraries):
    pointer_size = ctypes.sizeof(ctypes.c_void_p)

    def __init__(self) -> None:
        self._libraries: list[ctypes.CDLL] = []
        self._addresses: dict[str, int] = {}

    def open_library(self, name: str) -> str:
        try:
            self._libraries.append(ctypes.CDLL(name, ctypes.RTLD_GLOBAL))
            self._addresses.clear()
        except OSError as error:
            return str(error)
        return ""

    def get_proc_address(self, function: str) -> int:
        if not self._addresses.get(function):
            self._addresses[function] = self._resolve_function(function)
        return self._addresses[function]

    def _resolve_function(self, function: str) -> int:
        for library in self._libraries:
            if hasattr(library, function):
                return ctypes.cast(getattr(library, function), ctypes.c_void_p).value or 0
        if function == "eglGetProcAddress" or not self.get_proc_address("eglGetProcAddress"):
            return 0
        return self.call_function("eglGetProcAddress", function.encode())

    def find_missing_functions(self, functions: Iterable[str]) -> list[str]:
        return [function for function in functions if not self.get_proc_address(function)]

    def call_async(self, function: str, *arguments: LibraryArgument) -> CallResult:
        function_pointer = ctypes.CFUNCTYPE(ctypes.c_size_t)(self.get_proc_address(function))
        return _ImmediateResult(function_pointer(*map(_convert_to_ctypes, arguments)))

    def call_string_function(self, function: str, *arguments: int | bytes) -> str:
        address = self.call_function(function, *arguments)
        return ctypes.string_at(address).decode(errors="replace") if address else ""
