"""Loads libEGL and selects an EGL display, in the current process or in a remote agent."""

from dataclasses import dataclass
from pathlib import Path

from blendcheck.common.errors import DisplayError, NoDriverError, NoSuchDeviceError
from blendcheck.common.renderers import is_software_renderer
from blendcheck.references.gl import GL
from blendcheck.runners.gpu_detection import GPU_NODES
from blendcheck.runners.native.displays import (
    EglPlatform,
    get_display,
    is_software_device,
    list_displays,
    select_existing_files,
)
from blendcheck.runners.native.egl_contexts import EglContextFactory
from blendcheck.runners.native.libraries import LocalLibraries, SharedLibraries
from blendcheck.runners.native.platform import MESA_PACKAGES, NativeContext
from blendcheck.runners.stream.commands import ContextConfig

# Vendor driver packages and Android use the library names without a version suffix.
_EGL_LIBRARY_NAMES = ("libEGL.so.1", "libEGL.so")
GLES_LIBRARY_NAMES = ("libGLESv2.so.2", "libGLESv2.so")
_REQUIRED_FUNCTIONS = (
    "eglGetProcAddress",
    "eglBindAPI",
    "eglChooseConfig",
    "eglCreateContext",
    "eglCreatePbufferSurface",
    "eglDestroyContext",
    "eglDestroySurface",
    "eglGetConfigAttrib",
    "eglGetDisplay",
    "eglGetError",
    "eglInitialize",
    "eglMakeCurrent",
    "eglQueryString",
)
_EGL_VERSION = 0x3054
_NO_DISPLAY_MESSAGE = (
    "EGL has no device: no vendor file in /usr/share/glvnd/egl_vendor.d (or __EGL_VENDOR_LIBRARY_FILENAMES) names a "
    f"working driver. For Mesa: {MESA_PACKAGES}. An NVIDIA container needs NVIDIA_DRIVER_CAPABILITIES=graphics and the "
    "vendor file 10_nvidia.json"
)


@dataclass(frozen=True)
class _EglMachine:
    """Implements `Machine` with libc calls in the process that loaded libEGL."""

    libraries: SharedLibraries
    is_software_device_selected: bool

    def find_gpu(self) -> str | None:
        return next(iter(select_existing_files(self.libraries, GPU_NODES)), None)

    def get_variable(self, name: str) -> str:
        return self.libraries.call_string_function("getenv", f"{name}\0".encode())


class EglLoader:
    def __init__(self, api: str, device: int | None, libraries: SharedLibraries, library: Path | None) -> None:
        """`device` is the value of --device. If it is None, a hardware driver is preferred to a software renderer."""
        self._api = api
        self._libraries = libraries
        self._library_directory = library.parent if library else Path()
        name = self._open_first_library([str(library)] if library else list(_EGL_LIBRARY_NAMES))
        if missing_functions := libraries.find_missing_functions(_REQUIRED_FUNCTIONS):
            raise NoSuchDeviceError(f"{name} is not a usable driver: it does not export {missing_functions[0]}")
        self._displays = list_displays(libraries)
        self._context_factories: dict[int, EglContextFactory] = {}
        is_device_selected = device is not None
        if device is None:
            device = self._select_default_device()
        if device >= len(self._displays):
            raise NoSuchDeviceError(
                f"there is no EGL device {device}: --device must be less than {len(self._displays)}. "
                "Run `blendcheck devices` to list the devices"
            )
        self.context_factory = self._get_context_factory(device)
        self.display = str(self._displays[device])
        self.machine = _EglMachine(
            libraries, is_device_selected and is_software_device(libraries, self._displays[device])
        )
        self.default_framebuffer_formats = self.context_factory.default_framebuffer_formats
        self.has_compatibility_profile = api == "gl"

    def _open_first_library(self, names: list[str]) -> str:
        load_errors = []
        for name in names:
            load_errors.append(self._libraries.open_library(name))
            if not load_errors[-1]:
                return name
        raise NoSuchDeviceError(f"cannot load {names[0]} ({load_errors[0]}). On Debian or Ubuntu: {MESA_PACKAGES}")

    def _initialize_display(self, device: int, display_name: str) -> int:
        display = get_display(self._libraries, self._displays[device])
        if not display and len(self._displays) == 1:
            raise NoSuchDeviceError(_NO_DISPLAY_MESSAGE)
        if not display or not self._libraries.call_for_int32("eglInitialize", display, 0, 0):
            hint = f"Check access to /dev/dri and that the GPU driver is installed; for Mesa: {MESA_PACKAGES}"
            if self._displays[device].platform is EglPlatform.DEFAULT:
                hint = "This display may require an X or Wayland server"
            error = self._libraries.call_for_int32("eglGetError")
            raise DisplayError(f"cannot initialize {display_name}: EGL error {error:#x}. {hint}")
        return display

    def _get_context_factory(self, device: int) -> EglContextFactory:
        if device not in self._context_factories:
            display_name = f"EGL device {device} ({self._displays[device]})"
            display = self._initialize_display(device, display_name)
            context_factory = EglContextFactory(self._libraries, display, self._api, display_name)
            is_before_egl_1_5 = self._libraries.call_string_function("eglQueryString", display, _EGL_VERSION) < "1.5"
            can_resolve_core_functions = (
                not is_before_egl_1_5 or "EGL_KHR_get_all_proc_addresses" in context_factory.extensions
            )
            if not can_resolve_core_functions and self._api != "gl":
                self._open_first_library([str(self._library_directory / name) for name in GLES_LIBRARY_NAMES])
            self._context_factories[device] = context_factory
        return self._context_factories[device]

    def _has_software_renderer(self, device: int) -> bool:
        context_factory = self._get_context_factory(device)
        # Creating a software renderer's context can take 0.1 s, so check the driver name first.
        if is_software_renderer(context_factory.get_driver_name()):
            return True
        context = context_factory.create_context(ContextConfig())
        context.check_context_created()
        renderer = self._libraries.call_string_function("glGetString", GL.RENDERER)
        context.release()
        return is_software_renderer(renderer)

    def _select_default_device(self) -> int:
        """Return the index of the first usable GPU. Select a software renderer only if no GPU was detected."""
        if len(self._displays) == 1:
            return 0
        software_devices = []
        errors: list[NoDriverError] = []
        for device, display in enumerate(self._displays):
            try:
                if not self._has_software_renderer(device):
                    return device
                software_devices.append(device)
            except NoDriverError as error:
                if display.indicates_gpu or not isinstance(error, DisplayError):
                    errors.append(error)
        if errors and software_devices:
            raise NoDriverError(
                f"{errors[0]}. To test the software renderer instead, add --device {software_devices[0]}"
            )
        if errors:
            raise errors[0]
        return software_devices[0] if software_devices else 0


class LocalEgl(EglLoader):
    def __init__(self, api: str, device: int | None, library: Path | None) -> None:
        self._local_libraries = LocalLibraries()
        super().__init__(api, device, self._local_libraries, library)

    def create_context(self, context_config: ContextConfig) -> NativeContext:
        context = self.context_factory.create_context(context_config)
        context.check_context_created()
        return NativeContext(self._local_libraries.get_proc_address, context.make_current, context.release)
