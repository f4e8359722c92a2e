"""Injected crashes, hangs, order-dependent failures and driver limitations, for tests of how a run executes."""

import ctypes
import os
import random
import signal
import time
from pathlib import Path

import numpy as np

from blendcheck.references.gl import GL, GlError
from blendcheck.references.script import DepthStencilFormat
from blendcheck.references.state import Equation as E
from blendcheck.references.state import Factor as F
from blendcheck.runners.stream.commands import Primitive

from .registry import FAULTS, Fault, register_fault

MARKUP = "<img src=x onerror=document.title='owned'></script>\x1b[31m|`*/ \"&\\"


def _is_trigger(buffer):
    triple = buffer.equations[0], *buffer.factors[:2]
    return buffer.format.name == "rgba8" and triple == (E.FUNC_SUBTRACT, F.SRC_ALPHA, F.DST_ALPHA)


def _is_after_subtract_draw(state):
    return state.previous_state is not None and state.previous_state.buffers[0].equations[0] == E.FUNC_SUBTRACT


@register_fault("crash")
def abort_on_trigger(state, buffer, index):
    if _is_trigger(buffer):
        os.abort()


@register_fault("hang")
def hang_on_trigger(state, buffer, index):
    if _is_trigger(buffer):
        time.sleep(1000)


@register_fault("crash_after_a_neighbour")
def abort_after_subtract_draw(state, buffer, index):
    if _is_trigger(buffer) and _is_after_subtract_draw(state):
        os.abort()


@register_fault("wrong_after_a_neighbour")
def disable_blending_after_subtract_draw(state, buffer, index):
    buffer.is_enabled = not (_is_trigger(buffer) and _is_after_subtract_draw(state))


@register_fault("crash_beside_a_fault_that_needs_its_batch")
def abort_on_trigger_and_disable_repeated_subtract(state, buffer, index):
    if _is_trigger(buffer):
        os.abort()
    if state.previous_state is not None:
        equations = {buffer.equations[0], state.previous_state.buffers[0].equations[0]}
        buffer.is_enabled = equations != {E.FUNC_SUBTRACT}


_RACE_RNG = random.Random(1)


@register_fault("race")
def disable_blending_randomly(state, buffer, index):
    buffer.is_enabled = _RACE_RNG.random() > 0.03


@register_fault("rgba4_uploads_fail", hook="call")
def corrupt_rgba4_uploads(function, arguments, state):
    if function == "glTexImage2D" and arguments[2] == 0x8056 and arguments[-1]:
        ctypes.memset(arguments[-1], 0, 64)
    return arguments


@register_fault("first_rgba4_upload_crashes", hook="call")
def abort_on_first_rgba4_upload(function, arguments, state):
    if function == "glTexImage2D" and arguments[2] == 0x8056 and arguments[-1] and not Path("crashed").exists():
        Path("crashed").touch()
        os.abort()
    return arguments


# Failures that the driver does not cause, and drivers that are unusual but legal.


def _count_occurrence():
    """Increment a counter in a file that all workers of the run share, and return its new value."""
    with open("occurrences", "a") as file:
        file.write(".")
        return file.tell()


@register_fault("killed_twice")
def kill_worker_twice(state, buffer, index):
    if _is_trigger(buffer) and _count_occurrence() <= 2:
        os.kill(os.getpid(), signal.SIGKILL)


@register_fault("always_killed")
def kill_worker_on_trigger(state, buffer, index):
    if _is_trigger(buffer):
        os.kill(os.getpid(), signal.SIGKILL)


@register_fault("stalls_once")
def hang_on_first_trigger(state, buffer, index):
    if _is_trigger(buffer) and _count_occurrence() == 1:
        time.sleep(1000)


@register_fault("blocks_until_gate_opens")
def wait_for_gate_on_trigger(state, buffer, index):
    if _is_trigger(buffer):
        Path("gate-reached").touch()
        while not Path("gate-open").exists():
            time.sleep(0.01)


@register_fault("rejects_saturate_as_dst_rgb", hook="call")
def reject_saturate_as_dst_rgb(function, arguments, state):
    is_rejected = function == "glBlendFuncSeparate" and arguments[1] == F.SRC_ALPHA_SATURATE
    return (arguments[0], 2, *arguments[2:]) if is_rejected else arguments


def _write_int(address, value):
    ctypes.c_int.from_address(address).value = value


def _override_limits(limits):
    """Return a glGetIntegerv override. `limits` maps a parameter to its value, or to None to raise a GL error."""

    def get_integer(real_function, parameter, output):
        if parameter not in limits:
            return real_function(parameter, output)
        return real_function(0, output) if limits[parameter] is None else _write_int(output, limits[parameter])

    return {"glGetIntegerv": ("ip", get_integer)}


def _create_out_of_memory_overrides():
    errors = []

    def set_blend_factors(real_function, *factors):
        if factors[:2] == (F.SRC_ALPHA, F.DST_ALPHA):
            errors.append(GlError.OUT_OF_MEMORY)
        real_function(*factors)

    return {
        "glBlendFuncSeparate": ("iiii", set_blend_factors),
        "glGetError": ("", lambda real_function: errors.pop() if errors else real_function()),
    }


def _limit_texture_size(max_size):
    def upload_texture(real_function, target, level, internal_format, width, height, *remaining_arguments):
        real_function(
            target,
            level,
            internal_format,
            width if max(width, height) <= max_size else -1,
            height,
            *remaining_arguments,
        )

    limits = dict.fromkeys((GL.MAX_TEXTURE_SIZE, GL.MAX_CUBE_MAP_TEXTURE_SIZE), max_size)
    return _override_limits(limits) | {"glTexImage2D": ("iiiiiiiip", upload_texture)}


def _promote_rgb565_renderbuffers(real_function, target, internal_format, width, height):
    real_function(target, 0x8051 if internal_format == 0x8D62 else internal_format, width, height)


def _omit_depth_sample_counts(real_function, target, internal_format, parameter, size, output):
    if internal_format not in tuple(DepthStencilFormat):
        real_function(target, internal_format, parameter, size, output)


def _report_rgba16f_nonconformant(real_function, target, internal_format, samples, parameter, size, output):
    _write_int(output, internal_format != 0x881A)


def _drop_lines(real_function, primitive, first, count):
    if primitive != Primitive.LINES:
        real_function(primitive, first, count)


def _shift_blit(real_function, *arguments):
    """Shift the blit by one pixel, which simulates an extremely wide multisample resolve filter."""
    real_function(1, arguments[1], arguments[2], arguments[3], 0, arguments[5], arguments[6] - 1, *arguments[7:])


def _read_garbage_floats(real_function, x, y, width, height, pixel_format, component_type, output):
    """Simulate uninitialized memory: fill `output` with a signaling NaN, infinities, extreme values and a denormal."""
    real_function(x, y, width, height, pixel_format, component_type, output)
    if component_type == GL.FLOAT:
        patterns = np.array([0x7F800001, 0x7F800000, 0xFF800000, 0x7F7FFFFF, 0xFF7FFFFF, 1, 0], np.uint32)
        ctypes.memmove(output, np.resize(patterns, width * height * 4).tobytes(), width * height * 16)


FAULTS |= {
    "markup": Fault(context_info=lambda info: info._replace(renderer=MARKUP)),
    "out_of_memory": Fault(overrides=_create_out_of_memory_overrides()),
    "no_mipmap_entry_point": Fault(overrides={"glGenerateMipmap": None}),
    "draw_buffer_query_fails": Fault(overrides=_override_limits({GL.MAX_DRAW_BUFFERS: None})),
    "two_draw_buffers": Fault(overrides=_override_limits({GL.MAX_DRAW_BUFFERS: 2})),
    "small_textures": Fault(overrides=_limit_texture_size(64)),
    "rgb565_renderbuffers_have_8_bits": Fault(
        overrides={"glRenderbufferStorage": ("iiii", _promote_rgb565_renderbuffers)}
    ),
    "no_multisample_depth": Fault(overrides={"glGetInternalformativ": ("iiiip", _omit_depth_sample_counts)}),
    "nonconformant_rgba16f_samples": Fault(
        context_info=lambda info: info._replace(extensions=info.extensions | {"NV_internalformat_sample_query"}),
        overrides={"glGetInternalformatSampleivNV": ("iiiiip", _report_rgba16f_nonconformant)},
    ),
    "lines_give_no_fragment": Fault(overrides={"glDrawArrays": ("iii", _drop_lines)}),
    "wide_resolve_filter": Fault(overrides={"glBlitFramebuffer": ("iiiiiiiiii", _shift_blit)}),
    "floats_read_as_garbage": Fault(overrides={"glReadPixels": ("iiiiiip", _read_garbage_floats)}),
}
