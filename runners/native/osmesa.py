"""Creates contexts with OSMesa, Mesa's off-screen rendering library."""

import ctypes
import itertools
from ctypes import c_void_p
from enum import IntEnum
from pathlib import Path

from blendcheck.common.errors import NoDriverError
from blendcheck.references.gl import GL
from blendcheck.references.script import WINDOW_SIZE
from blendcheck.runners.gpu_detection import LocalMachine
from blendcheck.runners.native.platform import NativeContext, create_int_array, load_library
from blendcheck.runners.stream.commands import ContextConfig

_REQUIRED_FUNCTIONS = (
    "OSMesaCreateContextAttribs",
    "OSMesaGetProcAddress",
    "OSMesaMakeCurrent",
    "OSMesaDestroyContext",
)


class _OSMESA(IntEnum):
    FORMAT = 0x22
    DEPTH_BITS = 0x30
    PROFILE = 0x33
    CORE_PROFILE = 0x34
    COMPAT_PROFILE = 0x35
    CONTEXT_MAJOR_VERSION = 0x36
    CONTEXT_MINOR_VERSION = 0x37


class OsMesa:
    display = ""
    machine = LocalMachine()
    default_framebuffer_formats: tuple[str, ...] = ("rgba8",)
    has_compatibility_profile = True

    def __init__(self, library: Path | None) -> None:
        install_hint = "sudo apt-get install libosmesa6 (OSMesa was removed in Mesa 25.1)"
        self._library = load_library(str(library or "libOSMesa.so.8"), _REQUIRED_FUNCTIONS, install_hint)
        self._library.OSMesaCreateContextAttribs.restype = c_void_p
        self._library.OSMesaGetProcAddress.restype = c_void_p

    def create_context(self, context_config: ContextConfig) -> NativeContext:
        library = self._library
        attribute_values = {
            _OSMESA.FORMAT: GL.RGBA,
            _OSMESA.DEPTH_BITS: 0,
            _OSMESA.PROFILE: _OSMESA.COMPAT_PROFILE
            if context_config.needs_compatibility_profile
            else _OSMESA.CORE_PROFILE,
            _OSMESA.CONTEXT_MAJOR_VERSION: 3,
            _OSMESA.CONTEXT_MINOR_VERSION: 3,
        }
        attributes = create_int_array(*itertools.chain.from_iterable(attribute_values.items()), 0)
        context = c_void_p(library.OSMesaCreateContextAttribs(attributes, None))
        color_buffer = ctypes.create_string_buffer(WINDOW_SIZE * WINDOW_SIZE * 4)

        def make_current() -> int:
            return int(library.OSMesaMakeCurrent(context, color_buffer, GL.UNSIGNED_BYTE, WINDOW_SIZE, WINDOW_SIZE))

        if not context or not make_current():
            raise NoDriverError("OSMesa cannot create an OpenGL 3.3 context")
        return NativeContext(
            lambda name: library.OSMesaGetProcAddress(name.encode()) or 0,
            make_current,
            lambda: library.OSMesaDestroyContext(context),
        )
