"""Creates headless contexts on one EGL display, in the current process or in a remote agent."""

import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from blendcheck.common.errors import NoDriverError
from blendcheck.references.formats import FORMATS
from blendcheck.references.script import WINDOW_SIZE
from blendcheck.runners.native.displays import EGL_EXTENSIONS
from blendcheck.runners.native.libraries import (
    INT_BYTES,
    CallResult,
    LibraryArgument,
    SharedLibraries,
    decode_unsigned_integer,
)
from blendcheck.runners.native.platform import GL_VERSIONS
from blendcheck.runners.stream.commands import ContextConfig

_DEFAULT_FRAMEBUFFER_FORMATS = ("rgba8", "rgb8", "rgb565")
_VERSIONS_BY_API = {"gl": GL_VERSIONS, "gles3": ((3, 2), (3, 1), (3, 0)), "gles2": ((2, 0),)}
_MAX_CONFIGS = 1024
_PBUFFER_BIT = 1
_RENDERABLE_BITS = {"gl": 0x8, "gles3": 0x40, "gles2": 0x4}
_CORE_PROFILE_BIT = 1
_COMPATIBILITY_PROFILE_BIT = 2


class _EGL(IntEnum):
    ALPHA_SIZE = 0x3021
    BLUE_SIZE = 0x3022
    GREEN_SIZE = 0x3023
    RED_SIZE = 0x3024
    SURFACE_TYPE = 0x3033
    NONE = 0x3038
    RENDERABLE_TYPE = 0x3040
    HEIGHT = 0x3056
    WIDTH = 0x3057
    CONTEXT_MAJOR_VERSION = 0x3098
    OPENGL_ES_API = 0x30A0
    OPENGL_API = 0x30A2
    CONTEXT_MINOR_VERSION = 0x30FB
    CONTEXT_OPENGL_PROFILE_MASK = 0x30FD
    CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT = 0x3138
    CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY = 0x31BD
    LOSE_CONTEXT_ON_RESET = 0x31BF


class EglContext(NamedTuple):
    make_current: Callable[[], object]
    release: Callable[[], object]
    # Waits for eglCreateContext and eglMakeCurrent, and raises NoDriverError if either failed.
    check_context_created: Callable[[], None]


def _pack_attributes(*values: int) -> bytes:
    return struct.pack(f"<{len(values) + 1}i", *values, _EGL.NONE)


class EglContextFactory:
    def __init__(self, libraries: SharedLibraries, display: int, api: str, display_name: str) -> None:
        """`display` is an initialized EGLDisplay. `display_name` identifies it in error messages."""
        self._libraries = libraries
        self._display = display
        self._api = api
        self._display_name = display_name
        self.extensions = libraries.call_string_function("eglQueryString", display, EGL_EXTENSIONS).split()
        self._pbuffer_configs = self._index_configs_by_bit_depths(self._choose_configs(_PBUFFER_BIT))
        # The GBM platform has no pbuffer configs, so fall back to a config with any surface type.
        self._default_config = next(iter(self._pbuffer_configs.values() or self._choose_configs(0)), 0)
        self._needs_pbuffer = "EGL_KHR_surfaceless_context" not in self.extensions
        self._is_surfaceless_tested = False
        # The attribute list that eglCreateContext accepted, keyed by `is_compatibility_profile`.
        self._accepted_attributes: dict[bool, bytes] = {}
        self.default_framebuffer_formats = tuple(
            name for name in _DEFAULT_FRAMEBUFFER_FORMATS if FORMATS[name].bits in self._pbuffer_configs
        )

    def get_driver_name(self) -> str:
        """Return the name from EGL_MESA_query_driver, or an empty string without that extension."""
        if "EGL_MESA_query_driver" not in self.extensions:
            return ""
        return self._libraries.call_string_function("eglGetDisplayDriverName", self._display)

    def _choose_configs(self, surface_bits: int) -> list[int]:
        attributes = _pack_attributes(
            _EGL.SURFACE_TYPE, surface_bits, _EGL.RENDERABLE_TYPE, _RENDERABLE_BITS[self._api]
        )
        pointers = bytearray(_MAX_CONFIGS * self._libraries.pointer_size)
        config_count = bytearray(INT_BYTES)
        self._libraries.call_function(
            "eglChooseConfig", self._display, attributes, pointers, _MAX_CONFIGS, config_count
        )
        return self._libraries.decode_pointers(pointers, config_count)

    def _index_configs_by_bit_depths(self, configs: list[int]) -> dict[tuple[int, ...], int]:
        """Map each tuple of RGBA bit depths to the first matching config, which EGL's sort order makes the simplest."""
        channels = (_EGL.RED_SIZE, _EGL.GREEN_SIZE, _EGL.BLUE_SIZE, _EGL.ALPHA_SIZE)
        depth_outputs = {config: [bytearray(INT_BYTES) for _ in channels] for config in configs}
        for config, outputs in depth_outputs.items():
            for channel, output in zip(channels, outputs, strict=True):
                self._libraries.call_async("eglGetConfigAttrib", self._display, config, channel, output)
        # A synchronous call, so that the preceding output buffers are filled.
        self._libraries.call_function("eglGetError")
        configs_by_depths: dict[tuple[int, ...], int] = {}
        for config, outputs in depth_outputs.items():
            configs_by_depths.setdefault(tuple(map(decode_unsigned_integer, outputs)), config)
        return configs_by_depths

    def _iter_attribute_lists(self, *, is_compatibility_profile: bool) -> Iterator[bytes]:
        """Yield attribute lists for eglCreateContext, highest version first.

        Reset notification is requested where it is available, because it does not otherwise affect the context.
        """
        reset_strategy_attribute = _EGL.CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT
        if self._api == "gl":
            reset_strategy_attribute = _EGL.CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY
        for major, minor in _VERSIONS_BY_API[self._api]:
            attributes: list[int] = [_EGL.CONTEXT_MAJOR_VERSION, major]
            if minor:  # EGL 1.4 does not define EGL_CONTEXT_MINOR_VERSION.
                attributes += [_EGL.CONTEXT_MINOR_VERSION, minor]
            if self._api == "gl":
                profile = _COMPATIBILITY_PROFILE_BIT if is_compatibility_profile else _CORE_PROFILE_BIT
                attributes += [_EGL.CONTEXT_OPENGL_PROFILE_MASK, profile]
            if "EGL_EXT_create_context_robustness" in self.extensions:
                yield _pack_attributes(*attributes, reset_strategy_attribute, _EGL.LOSE_CONTEXT_ON_RESET)
            yield _pack_attributes(*attributes)

    def _create_context_error(self, function: str, error: CallResult) -> NoDriverError:
        error_code = error.integer_value & 0xFFFF
        message = f"{function} failed on {self._display_name} for --api {self._api}: EGL error {error_code:#x}"
        if self._api == "gl":
            message += ". OpenGL 3.3 is required; if the driver supports only OpenGL ES, add --api gles3 or gles2"
        return NoDriverError(message)

    def _create_context_handle(self, config: int, *, is_compatibility_profile: bool) -> CallResult:
        """Call eglCreateContext. Only the first context of each profile waits for the result."""
        call_async = self._libraries.call_async
        call_async("eglBindAPI", _EGL.OPENGL_API if self._api == "gl" else _EGL.OPENGL_ES_API)
        if is_compatibility_profile in self._accepted_attributes:
            return call_async(
                "eglCreateContext", self._display, config, 0, self._accepted_attributes[is_compatibility_profile]
            )
        for attributes in self._iter_attribute_lists(is_compatibility_profile=is_compatibility_profile):
            context = call_async("eglCreateContext", self._display, config, 0, attributes)
            if context.integer_value:
                self._accepted_attributes[is_compatibility_profile] = attributes
                return context
        raise self._create_context_error("eglCreateContext", call_async("eglGetError"))

    def create_context(self, context_config: ContextConfig) -> EglContext:
        """Create a context for `context_config` and make it current."""
        call_async = self._libraries.call_async
        display = self._display
        config = (
            self._pbuffer_configs[FORMATS[context_config.default_framebuffer_format].bits]
            if context_config.default_framebuffer_format
            else self._default_config
        )
        context = self._create_context_handle(
            config, is_compatibility_profile=context_config.needs_compatibility_profile
        )
        creation_error = call_async("eglGetError")
        pbuffer: LibraryArgument = 0
        if not (self._needs_pbuffer or self._is_surfaceless_tested):
            # EGL_KHR_surfaceless_context is not sufficient: an ES context also requires OES_surfaceless_context.
            self._needs_pbuffer = not call_async("eglMakeCurrent", display, 0, 0, context).integer_value & 1
            self._is_surfaceless_tested = True
        if context_config.default_framebuffer_format or self._needs_pbuffer:
            size_attributes = _pack_attributes(_EGL.WIDTH, WINDOW_SIZE, _EGL.HEIGHT, WINDOW_SIZE)
            pbuffer = call_async("eglCreatePbufferSurface", display, config, size_attributes)

        def make_current() -> CallResult:
            return call_async("eglMakeCurrent", display, pbuffer, pbuffer, context)

        def release_context() -> None:
            call_async("eglMakeCurrent", display, 0, 0, 0)
            call_async("eglDestroyContext", display, context)
            if pbuffer:
                call_async("eglDestroySurface", display, pbuffer)

        is_current = make_current()
        make_current_error = call_async("eglGetError")

        def check_context_created() -> None:
            if not context.integer_value:
                raise self._create_context_error("eglCreateContext", creation_error)
            if not is_current.integer_value & 1:
                raise self._create_context_error("eglMakeCurrent", make_current_error)

        return EglContext(make_current, release_context, check_context_created)
