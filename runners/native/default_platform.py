"""Creates contexts through glcontext on the operating system's default GL interface: GLX, WGL or CGL."""

import os
import sys
from ctypes import c_void_p
from pathlib import Path

import glcontext

from blendcheck.common.errors import NoDriverError
from blendcheck.runners.gpu_detection import LocalMachine
from blendcheck.runners.native.platform import GL_VERSIONS, NativeContext, load_library
from blendcheck.runners.stream.commands import ContextConfig

_DISPLAY_HINT = (
    "--backend native requires an X display: run under xvfb-run (sudo apt-get install xvfb libgl1), "
    "or use --backend egl"
)


def _open_x11_display() -> None:
    """Open $DISPLAY, or raise NoDriverError: glcontext would fall back to :0, which may belong to another user.

    The connection stays open, so that the X server does not reset before glcontext connects.
    """
    display = os.environ.get("DISPLAY")
    if not display:
        raise NoDriverError(f"DISPLAY is not set. {_DISPLAY_HINT}")
    x11 = load_library("libX11.so.6", ("XOpenDisplay",), "sudo apt-get install libx11-6")
    x11.XOpenDisplay.restype = c_void_p
    if not x11.XOpenDisplay(None):
        raise NoDriverError(f"cannot open DISPLAY {display}. {_DISPLAY_HINT}")


class DefaultPlatform:
    display = ""
    machine = LocalMachine()
    default_framebuffer_formats: tuple[str, ...] = ()
    has_compatibility_profile = False

    def __init__(self, library: Path | None) -> None:
        # GLCONTEXT_* environment variables would override the arguments passed to glcontext.
        for name in [name for name in os.environ if name.startswith("GLCONTEXT_")]:
            del os.environ[name]
        self._library_arguments = {}
        if sys.platform == "linux":
            _open_x11_display()
            self._library_arguments = {"libgl": str(library or "libGL.so.1"), "libx11": "libX11.so.6"}

    def create_context(self, context_config: ContextConfig) -> NativeContext:
        last_error = None
        for major, minor in GL_VERSIONS:
            try:
                version = major * 100 + minor * 10
                context = glcontext.default_backend()(mode="standalone", glversion=version, **self._library_arguments)
            except Exception as error:  # glcontext raises plain Exception.
                last_error = error
            else:
                return NativeContext(context.load_opengl_function, context.__enter__, context.release)
        hint = _DISPLAY_HINT if sys.platform == "linux" else "Install the GPU driver"
        raise NoDriverError(f"cannot create an OpenGL 3.3 context ({last_error}). {hint}")
