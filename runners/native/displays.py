"""Enumerates the candidate EGL displays. The value of `--device` is an index into this list."""

from enum import IntEnum
from typing import NamedTuple

from blendcheck.runners.gpu_detection import MAX_DRM_NODES, RENDER_NODES
from blendcheck.runners.native.libraries import INT_BYTES, SharedLibraries

EGL_EXTENSIONS = 0x3055
MAX_DEVICES = 64
GBM_LIBRARIES = ("libgbm.so.1", "libgbm.so")
# Groups of DRM nodes in order of preference. Card nodes are used only if no render node exists, as with some embedded
# drivers.
_DRM_NODE_GROUPS = (
    RENDER_NODES,
    [f"/dev/dri/card{index}" for index in range(MAX_DRM_NODES)],
)
_F_OK = 0
_O_RDWR = 2


class EglPlatform(IntEnum):
    DEFAULT = 0
    DEVICE = 0x313F
    GBM = 0x31D7
    SURFACELESS = 0x31DD


class DisplayCandidate(NamedTuple):
    platform: EglPlatform
    device: int = 0
    node: str = ""

    @property
    def indicates_gpu(self) -> bool:
        """Whether this display implies a GPU, even if eglInitialize fails. A card node may be a display controller."""
        return self.platform is EglPlatform.DEVICE or "render" in self.node

    def __str__(self) -> str:
        if self.platform is EglPlatform.DEFAULT:
            return "the default display"
        if self.platform is EglPlatform.GBM:
            return f"the GBM platform, on {self.node}"
        return f"the {self.platform.name.lower()} platform"


def _query_devices(libraries: SharedLibraries) -> list[int]:
    devices = bytearray(MAX_DEVICES * libraries.pointer_size)
    device_count = bytearray(INT_BYTES)
    libraries.call_function("eglQueryDevicesEXT", MAX_DEVICES, devices, device_count)
    return libraries.decode_pointers(devices, device_count)


def select_existing_files(libraries: SharedLibraries, paths: list[str]) -> list[str]:
    """Return the `paths` that exist on the driver's machine. libEGL links to libc, which provides access()."""
    if libraries.find_missing_functions(["access"]):
        return []
    results = {path: libraries.call_async("access", f"{path}\0".encode(), _F_OK) for path in paths}
    return [path for path, result in results.items() if not result.integer_value & 1]


def _list_drm_nodes(libraries: SharedLibraries) -> list[str]:
    for paths in _DRM_NODE_GROUPS:
        if existing_paths := select_existing_files(libraries, paths):
            return existing_paths
    return []


def is_software_device(libraries: SharedLibraries, display: DisplayCandidate) -> bool:
    """Return whether `display` is a software device, as opposed to a GPU whose driver fell back to software."""
    if display.platform is not EglPlatform.DEVICE:
        return False
    if libraries.find_missing_functions(["eglQueryDeviceStringEXT"]):
        return True
    extensions = libraries.call_string_function("eglQueryDeviceStringEXT", display.device, EGL_EXTENSIONS).split()
    return "EGL_EXT_device_drm" not in extensions


def list_displays(libraries: SharedLibraries) -> list[DisplayCandidate]:
    """Return the candidates in the order device, GBM, surfaceless, default, without initializing any of them."""
    extensions = set(libraries.call_string_function("eglQueryString", 0, EGL_EXTENSIONS).split())
    if libraries.find_missing_functions(["eglGetPlatformDisplayEXT"]):
        extensions.clear()
    displays = []
    if "EGL_EXT_platform_device" in extensions and not libraries.find_missing_functions(["eglQueryDevicesEXT"]):
        displays += [DisplayCandidate(EglPlatform.DEVICE, device) for device in _query_devices(libraries)]
    if extensions & {"EGL_KHR_platform_gbm", "EGL_MESA_platform_gbm"}:
        displays += [DisplayCandidate(EglPlatform.GBM, node=node) for node in _list_drm_nodes(libraries)]
    if "EGL_MESA_platform_surfaceless" in extensions:
        displays.append(DisplayCandidate(EglPlatform.SURFACELESS))
    return [*displays, DisplayCandidate(EglPlatform.DEFAULT)]


def _create_gbm_device(libraries: SharedLibraries, node: str) -> int:
    """Return the address of a new gbm_device for the DRM node path `node`, or 0. The device is never destroyed."""
    load_errors = (libraries.open_library(name) for name in GBM_LIBRARIES)
    if all(load_errors):
        return 0
    file_descriptor = libraries.call_for_int32("open", f"{node}\0".encode(), _O_RDWR)
    return libraries.call_function("gbm_create_device", file_descriptor) if file_descriptor >= 0 else 0


def get_display(libraries: SharedLibraries, display: DisplayCandidate) -> int:
    """Return the EGLDisplay handle for `display`, or 0 (EGL_NO_DISPLAY)."""
    if display.platform is EglPlatform.DEFAULT:
        return libraries.call_function("eglGetDisplay", 0)
    native_display = display.device
    if display.platform is EglPlatform.GBM:
        native_display = _create_gbm_device(libraries, display.node)
        if not native_display:
            return 0
    return libraries.call_function("eglGetPlatformDisplayEXT", display.platform, native_display, 0)
