"""Identifies the driver libraries that a process has loaded, and the environment variables that selected them."""

import hashlib
import os
import plistlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from blendcheck.runners.elf import read_build_id

# Only these variables are recorded, because other variables may contain secrets.
DRIVER_SELECTION_VARIABLES = (
    "ANGLE_DEFAULT_PLATFORM",
    "DRI_PRIME",
    "EGL_PLATFORM",
    "GALLIUM_DRIVER",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LIBGL_ALWAYS_SOFTWARE",
    "LIBGL_DRIVERS_PATH",
    "MESA_D3D12_DEFAULT_ADAPTER_NAME",
    "MESA_EXTENSION_OVERRIDE",
    "MESA_GLES_VERSION_OVERRIDE",
    "MESA_GLSL_VERSION_OVERRIDE",
    "MESA_GL_VERSION_OVERRIDE",
    "MESA_LOADER_DRIVER_OVERRIDE",
    "MESA_VK_DEVICE_SELECT",
    "VK_DRIVER_FILES",
    "VK_ICD_FILENAMES",
    "__EGL_VENDOR_LIBRARY_DIRS",
    "__EGL_VENDOR_LIBRARY_FILENAMES",
    "__GLX_VENDOR_LIBRARY_NAME",
    "__NV_PRIME_RENDER_OFFLOAD",
)
# Libraries to exclude from the driver's identity: general-purpose dependencies and Python extension modules. They do
# not affect blending, and differ between CI machines.
_GENERAL_PURPOSE_PATTERN = re.compile(
    r"lib(X|xcb|xshm|wayland|icu|nss_)|ld-linux|.*\.(cpython-|abi3)"
    r"|lib(atomic|bsd|bz2|c|cap|dl|edit|elf[-.\d]*|expat|ffi|gcc_s|iconv|lzma|m|md|pciaccess|pthread|rt|sensors|stdc\+\+"
    r"|tinfo|udev|xml2|z|z3|zstd)\.so"
)
# A browser loads hundreds of libraries, so only these and the browser executable are recorded.
_GRAPHICS_PATTERN = re.compile(r"lib(EGL|GLES|GLX|GL\.|vk_|vulkan_|gallium|LLVM|nvidia-|mali|xul)|.*_dri\.so")

_WINDOWS_GRAPHICS_PATTERN = re.compile(r"DriverStore|opengl32|gallium|libEGL|libGLES|vk_swiftshader", re.IGNORECASE)
_MACOS_VERSION_FILE = Path("/System/Library/CoreServices/SystemVersion.plist")
_MACOS_OPENGL = "/System/Library/Frameworks/OpenGL.framework"
_MAX_REMOTE_LIBRARIES = 256


class LibraryInfo(NamedTuple):
    path: str
    build: str  # The GNU build ID, or "METHOD:VALUE", such as "sha256:" and the hash of the file.


def get_driver_selection_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in DRIVER_SELECTION_VARIABLES if name in os.environ}


def parse_executable_mappings(maps: bytes) -> set[Path]:
    """Return the paths of the executable mappings in `maps`, the contents of /proc/PID/maps."""
    rows = (line.split(maxsplit=5) for line in maps.splitlines())
    paths = {row[5] for row in rows if len(row) == 6 and b"x" in row[1] and row[5].startswith(b"/")}
    return {Path(os.fsdecode(path)) for path in paths if not path.endswith(b" (deleted)")}


def _get_build_id(path: Path) -> str:
    try:
        return read_build_id(path) or f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    except OSError:
        return "unreadable"  # The file was removed after it was loaded.


def identify_library(path: Path) -> LibraryInfo:
    return LibraryInfo(str(path), _get_build_id(path))


def select_remote_libraries(loaded_paths: set[Path]) -> list[str]:
    """Return the driver libraries among `loaded_paths`, the files that an agent has loaded."""
    paths = sorted(
        path.as_posix() for path in loaded_paths if ".so" in path.name and not _GENERAL_PURPOSE_PATTERN.match(path.name)
    )
    return paths[:_MAX_REMOTE_LIBRARIES]


def _identify_macos_driver() -> LibraryInfo:
    """Use the macOS build version, because Apple's OpenGL and GPU drivers have no separate library files."""
    system_version = plistlib.loads(_MACOS_VERSION_FILE.read_bytes())
    return LibraryInfo(_MACOS_OPENGL, f"macos:{system_version['ProductBuildVersion']}")


def identify_driver_libraries(loaded_paths: Iterable[Path], *, in_browser: bool) -> tuple[LibraryInfo, ...]:
    """Return the path and build ID of each file in `loaded_paths` that belongs to a driver."""
    if sys.platform == "darwin":
        return (_identify_macos_driver(),)
    if sys.platform == "win32":
        driver_paths = [path for path in loaded_paths if _WINDOWS_GRAPHICS_PATTERN.search(str(path))]
    elif in_browser:
        driver_paths = [path for path in loaded_paths if _GRAPHICS_PATTERN.match(path.name)]
    else:
        driver_paths = [path for path in loaded_paths if not _GENERAL_PURPOSE_PATTERN.match(path.name)]
    return tuple(map(identify_library, sorted(driver_paths)))
