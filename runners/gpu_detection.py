"""Rejects an unintended fallback from a GPU to a software renderer. All back ends use this check."""

import ctypes
import os
import re
import sys
from typing import Protocol

from blendcheck.common.errors import NoDriverError
from blendcheck.common.renderers import is_software_renderer
from blendcheck.runners.connection_options import ConnectionOptions

MAX_DRM_NODES = 16
RENDER_NODES = [f"/dev/dri/renderD{128 + index}" for index in range(MAX_DRM_NODES)]
# Includes the nodes of kernel drivers that have no render node: NVIDIA, Mali, Adreno, Vivante, PowerVR and WSL.
GPU_NODES = [
    *RENDER_NODES,
    *(f"/dev/{name}" for name in ("nvidiactl", "mali", "mali0", "kgsl-3d0", "galcore", "pvrsrvkm", "dxg")),
]
# An environment variable selects a software renderer if its value matches the pattern.
_SOFTWARE_VARIABLES = {
    "LIBGL_ALWAYS_SOFTWARE": "^(1|true|yes|y|t)$",
    "GALLIUM_DRIVER": "llvmpipe|softpipe",
    "MESA_LOADER_DRIVER_OVERRIDE": "swrast",
    "ANGLE_DEFAULT_PLATFORM": "swiftshader",
    "VK_DRIVER_FILES": "^[^:]*(lvp_|swiftshader)[^:]*$",
    "VK_ICD_FILENAMES": "^[^:]*(lvp_|swiftshader)[^:]*$",
}
_SOFTWARE_BROWSER_FLAG = re.compile(r"--use-(angle|gl|vulkan)=swiftshader.*|--disable-gpu")
# Matches the device ID of a display adapter, except vendor IDs 0000 and 1414 (Microsoft's virtual adapters).
_WINDOWS_GPU_ID = re.compile(r"(PCI|ACPI)\\VEN_(?!0000|1414)", re.IGNORECASE)


class Machine(Protocol):
    """The machine that the driver runs on: the local machine or an agent's machine."""

    @property
    def is_software_device_selected(self) -> bool:
        """True if --device selects an EGL display that is a software renderer by design."""

    def find_gpu(self) -> str | None:
        """Return a description of one GPU, or None if the machine has none."""

    def get_variable(self, name: str) -> str:
        """Return the value of an environment variable, or "" if it is not set."""


class _WindowsDisplayDevice(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("name", ctypes.c_wchar * 32),
        ("description", ctypes.c_wchar * 128),
        ("flags", ctypes.c_uint32),
        ("id", ctypes.c_wchar * 128),
        ("key", ctypes.c_wchar * 128),
    )


class LocalMachine:
    is_software_device_selected = False

    def find_gpu(self) -> str | None:
        if sys.platform == "darwin":
            return "assumed on macOS"
        if sys.platform == "win32":
            device = _WindowsDisplayDevice(ctypes.sizeof(_WindowsDisplayDevice))
            index = 0
            while ctypes.WinDLL("user32").EnumDisplayDevicesW(None, index, ctypes.byref(device), 0):
                if _WINDOWS_GPU_ID.match(device.id) and not is_software_renderer(device.description):
                    return str(device.description)
                index += 1
            return None
        return next((node for node in GPU_NODES if os.access(node, os.F_OK)), None)

    def get_variable(self, name: str) -> str:
        return os.environ.get(name, "")


def _is_software_requested(connection: ConnectionOptions, machine: Machine) -> bool:
    if connection.allow_software or connection.backend == "osmesa" or machine.is_software_device_selected:
        return True
    if any(map(_SOFTWARE_BROWSER_FLAG.fullmatch, connection.browser_flags)):
        return True
    variables = _SOFTWARE_VARIABLES.items()
    return any(re.search(pattern, machine.get_variable(name), re.IGNORECASE) for name, pattern in variables)


def check_software_fallback(renderer: str, connection: ConnectionOptions, machine: Machine) -> None:
    """Raise NoDriverError if `renderer` is software, the machine has a GPU, and software was not requested."""
    if not is_software_renderer(renderer) or _is_software_requested(connection, machine):
        return
    if gpu := machine.find_gpu():
        raise NoDriverError(
            f"GL_RENDERER is {renderer!r}, a software renderer, but the machine has a GPU ({gpu}). Check the GPU "
            "driver and its permissions, or add --allow-software to test the software renderer"
        )
