"""The interface that the EGL, OSMesa and glcontext platforms implement to create native contexts."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from blendcheck.common.errors import NoSuchDeviceError
from blendcheck.runners.gpu_detection import Machine
from blendcheck.runners.stream.commands import ContextConfig

MESA_PACKAGES = "sudo apt-get install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri"
# Some drivers create exactly the requested version, so the highest version is tried first.
GL_VERSIONS = ((4, 6), (4, 5), (4, 4), (4, 3), (4, 2), (4, 1), (4, 0), (3, 3))


class NativeContext(NamedTuple):
    get_proc_address: Callable[[str], int]
    make_current: Callable[[], object]
    release: Callable[[], object]


class Platform(Protocol):
    display: str  # The name of the EGL display, or an empty string on other platforms.
    default_framebuffer_formats: tuple[str, ...]
    has_compatibility_profile: bool  # Whether the platform can request that profile. The driver may still reject it.

    @property
    def machine(self) -> Machine: ...

    def create_context(self, context_config: ContextConfig) -> NativeContext:
        """Create a context for `context_config` and make it current."""


def load_library(name: str, required_functions: tuple[str, ...], install_hint: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise NoSuchDeviceError(f"cannot load {name} ({error}). On Debian or Ubuntu: {install_hint}") from None
    for function in required_functions:
        if not hasattr(library, function):
            raise NoSuchDeviceError(f"{name} is not a usable driver: it does not export {function}")
    return library


def create_int_array(*values: int) -> Any:
    return (ctypes.c_int * len(values))(*values)
