"""A fault-injection layer that wraps a real driver's entry points. It shares no code with the reference's state model.

The layer replaces function pointers, so it intercepts the GL calls of both moderngl and the executor.
"""

import ctypes
import re
from dataclasses import dataclass, field, replace

import numpy as np

from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL
from blendcheck.references.state import Equation, Factor

FORMAT_BY_ENUM = {entry.gl_enum: entry for entry in FORMATS.values()}
FACTORS = set(Factor)
EQUATIONS = set(Equation)
BUFFER_COUNT = 8
CTYPES_BY_CODE = {"i": ctypes.c_int, "f": ctypes.c_float, "p": ctypes.c_void_p, "b": ctypes.c_ubyte}
DRAW_SIGNATURES = {"glDrawArrays": "iii", "glDrawArraysInstanced": "iiii", "glDrawElements": "iiip"}
SIGNATURES = DRAW_SIGNATURES | {
    "glBlendFunc": "ii",
    "glBlendFuncSeparate": "iiii",
    "glBlendEquation": "i",
    "glBlendEquationSeparate": "ii",
    "glColorMask": "bbbb",
    "glEnable": "i",
    "glDisable": "i",
    "glBlendFunci": "iii",
    "glBlendFuncSeparatei": "iiiii",
    "glBlendEquationi": "ii",
    "glBlendEquationSeparatei": "iii",
    "glColorMaski": "ibbbb",
    "glEnablei": "ii",
    "glDisablei": "ii",
    "glBlendColor": "ffff",
    "glDepthMask": "b",
    "glViewport": "iiii",
    "glClear": "i",
    "glGenerateMipmap": "i",
    "glGetIntegeri_v": "iip",
    "glBindFramebuffer": "ii",
    "glTexImage2D": "iiiiiiiip",
    "glTexImage3D": "iiiiiiiiip",
    "glTexStorage2D": "iiiii",
    "glTexImage2DMultisample": "iiiiib",
    "glTexStorage2DMultisample": "iiiiib",
    "glRenderbufferStorage": "iiii",
    "glRenderbufferStorageMultisample": "iiiii",
    "glFramebufferTexture": "iiii",
    "glFramebufferTexture2D": "iiiii",
    "glFramebufferTextureLayer": "iiiii",
    "glFramebufferRenderbuffer": "iiii",
    "glShaderSource": "iipp",
    "glLinkProgram": "i",
    "glUseProgram": "i",
    "glBufferSubData": "ippp",
}
SETTER_PATTERN = re.compile(r"gl(BlendFunc|BlendEquation|ColorMask|Enable|Disable)(?:Separate)?(i?)")


@dataclass
class TrackedImage:
    format: object = FORMATS["rgba8"]
    width: int = 256
    binding: int = GL.TEXTURE_2D
    multisample: bool = False


@dataclass
class TrackedBuffer:
    is_enabled: bool = False
    equations: list = field(default_factory=lambda: [Equation.FUNC_ADD] * 2)
    factors: list = field(default_factory=lambda: [Factor.ONE, Factor.ZERO] * 2)
    mask: list = field(default_factory=lambda: [True] * 4)
    image: TrackedImage = None

    @property
    def format(self):
        return self.image and self.image.format

    def replace_factor(self, slots, old, new):
        self.factors = [new if slot in slots and factor == old else factor for slot, factor in enumerate(self.factors)]

    def copy(self):
        return TrackedBuffer(self.is_enabled, self.equations[:], self.factors[:], self.mask[:], self.image)


@dataclass
class TrackedState:
    buffers: list = field(default_factory=lambda: [TrackedBuffer() for _ in range(BUFFER_COUNT)])
    constant: list = field(default_factory=lambda: [0.0] * 4)
    enabled_capabilities: set = field(default_factory=set)
    depth_mask: bool = True
    area: int = 0
    viewport: tuple = ()
    shader: str = ""
    max_attribute: float = 0
    draw: tuple = ()  # The name of the current draw function, followed by its arguments.
    calls: set = field(default_factory=set)  # The names of the GL functions called since the last draw.
    constant_count: int = 0  # The number of glBlendColor calls since the draw framebuffer was bound.
    previous_state: object = None
    fault_data: dict = field(default_factory=dict)  # Persists across the draws of a context, for a fault's own use.

    def copy(self):
        buffers = [buffer.copy() for buffer in self.buffers]
        return replace(
            self, buffers=buffers, constant=self.constant[:], enabled_capabilities=set(self.enabled_capabilities)
        )


class FaultLayer:
    """Wraps the entry points of one context. `active_fault` is a one-element list, so the caller can swap the fault."""

    def __init__(self, get_proc_address, active_fault):
        self._get_real_address = get_proc_address
        self._active_fault = active_fault
        self._callbacks = {}
        self._real_functions = {}
        self._state = TrackedState()
        self._last_image = None
        self._bound_framebuffer = 0
        self._attachments_by_framebuffer = {}
        self._shader_sources = []
        self._source_by_program = {}

    def _create_override(self, name, signature, function):
        """Return a function pointer that calls `function(real_function, *arguments)`. `real_function` may be null."""
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *(CTYPES_BY_CODE[type_code] for type_code in signature))
        real_function = prototype(self._get_real_address(name) or 0)
        self._callbacks[name] = prototype(lambda *arguments: function(real_function, *arguments) or 0)
        return ctypes.cast(self._callbacks[name], ctypes.c_void_p).value

    def get_proc_address(self, name):
        if name in (overrides := self._active_fault[0].overrides):
            if name in self._callbacks:
                return ctypes.cast(self._callbacks[name], ctypes.c_void_p).value
            return self._create_override(name, *overrides[name]) if overrides[name] else 0
        core_name = re.sub("(?<=i)(ARB|OES|EXT)$", "", name)
        if core_name not in SIGNATURES or not self._get_real_address(name):
            return self._get_real_address(name)
        if name not in self._callbacks:
            self._callbacks[name] = self._create_prototype(core_name)(
                lambda *arguments: self._intercept_call(core_name, arguments)
            )
        return ctypes.cast(self._callbacks[name], ctypes.c_void_p).value

    def _create_prototype(self, function):
        return ctypes.CFUNCTYPE(None, *(CTYPES_BY_CODE[type_code] for type_code in SIGNATURES[function]))

    def _call_driver(self, function, *arguments):
        if function not in self._real_functions:
            self._real_functions[function] = self._create_prototype(function)(self._get_real_address(function))
        self._real_functions[function](*arguments)

    def _intercept_call(self, function, arguments):
        if function in DRAW_SIGNATURES:
            self._intercept_draw(function, arguments)
            return
        arguments = self._active_fault[0].call(function, arguments, self._state)
        if arguments is not None:
            self._state.calls.add(function)
            self._track_objects(function, arguments)
            self._track_state(function, arguments)
            self._call_driver(function, *arguments)

    def _track_objects(self, function, arguments):
        state = self._state
        if function == "glBindFramebuffer" and arguments[0] != GL.READ_FRAMEBUFFER:
            self._bound_framebuffer = arguments[1]
            state.constant_count = 0
        elif function.startswith(("glTexImage", "glTexStorage", "glRenderbufferStorage")):
            internal_format, width = arguments[1:3] if function == "glRenderbufferStorage" else arguments[2:4]
            self._last_image = TrackedImage(
                FORMAT_BY_ENUM.get(internal_format, FORMATS["rgba8"]), width, arguments[0], "Multisample" in function
            )
        elif (
            function.startswith("glFramebuffer") and 0 <= (index := arguments[1] - GL.COLOR_ATTACHMENT0) < BUFFER_COUNT
        ):
            # Framebuffer names are reused and attachments are created in index order, so drop the higher attachments.
            lower_attachments = {
                other_index: image
                for other_index, image in self._attachments_by_framebuffer.get(self._bound_framebuffer, {}).items()
                if other_index < index
            }
            self._attachments_by_framebuffer[self._bound_framebuffer] = lower_attachments | {index: self._last_image}
        elif function == "glShaderSource":
            self._shader_sources.append(ctypes.cast(arguments[2], ctypes.POINTER(ctypes.c_char_p))[0].decode())
        elif function == "glLinkProgram":
            self._source_by_program[arguments[0]] = "\n".join(self._shader_sources)
            self._shader_sources = []
        elif function == "glUseProgram":
            state.shader = self._source_by_program.get(arguments[0], "")
        elif function == "glBufferSubData":
            max_value = np.frombuffer(ctypes.string_at(arguments[3], arguments[2]), np.float32).max()
            state.max_attribute = max(max_value, state.max_attribute if "glUseProgram" not in state.calls else 0)

    def _track_state(self, function, arguments):
        state = self._state
        if function == "glBlendColor":
            state.constant = list(arguments)
            state.constant_count += 1
        elif function == "glViewport":
            state.area = arguments[2] * arguments[3]
            state.viewport = arguments
        elif function == "glDepthMask":
            state.depth_mask = bool(arguments[0])
        elif function == "glEnable":
            state.enabled_capabilities.add(arguments[0])
        elif function == "glDisable":
            state.enabled_capabilities.discard(arguments[0])
        if match := SETTER_PATTERN.fullmatch(function):
            self._track_setter(*match.groups(), arguments)

    def _track_setter(self, setter_name, indexed, arguments):
        is_enable_or_disable = setter_name.endswith("able")
        values = list(arguments[::-1] if is_enable_or_disable else arguments)
        index = values.pop(0) if indexed else None
        for buffer in (
            tracked_buffer
            for buffer_index, tracked_buffer in enumerate(self._state.buffers)
            if index in (None, buffer_index)
        ):
            if setter_name == "BlendFunc" and FACTORS.issuperset(values):
                buffer.factors = (values * 2)[:4]
            elif setter_name == "BlendEquation" and EQUATIONS.issuperset(values):
                buffer.equations = (values * 2)[:2]
            elif setter_name == "ColorMask":
                buffer.mask = list(map(bool, values))
            elif is_enable_or_disable and values == [GL.BLEND]:
                buffer.is_enabled = setter_name == "Enable"

    def _intercept_draw(self, function, arguments):
        requested_state = self._state
        images = self._attachments_by_framebuffer.get(self._bound_framebuffer, {0: TrackedImage()})
        requested_state.draw = (function, *arguments)
        for index, buffer in enumerate(requested_state.buffers):
            buffer.image = images.get(index)
        faulty_state = requested_state.copy()
        for index, buffer in enumerate(faulty_state.buffers):
            if buffer.image and buffer.is_enabled:
                self._active_fault[0].draw(faulty_state, buffer, index)
        self._apply_state_difference(requested_state, faulty_state, indexed=len(images) > 1)
        self._call_driver(function, *arguments)
        self._apply_state_difference(faulty_state, requested_state, indexed=len(images) > 1)
        requested_state.previous_state = replace(requested_state.copy(), previous_state=None)
        requested_state.calls = set()

    def _apply_state_difference(self, old_state, new_state, *, indexed):
        if old_state.constant != new_state.constant:
            self._call_driver("glBlendColor", *new_state.constant)
        for capability in old_state.enabled_capabilities ^ new_state.enabled_capabilities:
            self._call_driver("glEnable" if capability in new_state.enabled_capabilities else "glDisable", capability)
        for index, (old_buffer, new_buffer) in enumerate(zip(old_state.buffers, new_state.buffers, strict=True)):
            suffix, index_arguments = ("i", [index]) if indexed else ("", [])
            if old_buffer.is_enabled != new_buffer.is_enabled:
                self._call_driver(
                    f"gl{'Enable' if new_buffer.is_enabled else 'Disable'}{suffix}", GL.BLEND, *index_arguments
                )
            if old_buffer.factors != new_buffer.factors:
                self._call_driver(f"glBlendFuncSeparate{suffix}", *index_arguments, *new_buffer.factors)
            if old_buffer.equations != new_buffer.equations and new_buffer.equations[0] == new_buffer.equations[1]:
                self._call_driver(f"glBlendEquation{suffix}", *index_arguments, new_buffer.equations[0])
            elif old_buffer.equations != new_buffer.equations:
                self._call_driver(f"glBlendEquationSeparate{suffix}", *index_arguments, *new_buffer.equations)
            if old_buffer.mask != new_buffer.mask:
                self._call_driver(f"glColorMask{suffix}", *index_arguments, *new_buffer.mask)


class FaultyPlatform:
    def __init__(self, platform, active_fault):
        self._platform = platform
        self._active_fault = active_fault
        self.display = platform.display
        self.machine = platform.machine
        self.default_framebuffer_formats = platform.default_framebuffer_formats
        self.has_compatibility_profile = platform.has_compatibility_profile

    def create_context(self, surface):
        context = self._platform.create_context(surface)
        return context._replace(
            get_proc_address=FaultLayer(context.get_proc_address, self._active_fault).get_proc_address
        )
