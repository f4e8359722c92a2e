"""Injected blending bugs: at least two per category of real driver bug, and some that need other render state."""

import numpy as np

from blendcheck.references.formats import ComponentType
from blendcheck.references.gl import GL
from blendcheck.references.state import CONSTANT_FACTORS
from blendcheck.references.state import Equation as E
from blendcheck.references.state import Factor as F
from blendcheck.runners.stream.commands import Primitive

from .registry import FAULTS, RENDER_STATE, Fault, register_fault

RGB_SLOTS = (0, 1)
ALPHA_SLOTS = (2, 3)
ALL_SLOTS = (0, 1, 2, 3)


@register_fault("one_minus_dst_color_reads_source", "incorrect factor or equation", "blend.rgba8.*")
def read_source_for_one_minus_dst_color(state, buffer, index):
    buffer.replace_factor([1], F.ONE_MINUS_DST_COLOR, F.ONE_MINUS_SRC_COLOR)


@register_fault("alpha_min_is_max", "incorrect factor or equation", "blend.rgba8.*")
def replace_alpha_min_with_max(state, buffer, index):
    if buffer.equations[1] == E.MIN:
        buffer.equations[1] = E.MAX


@register_fault("overlay_is_hardlight", "incorrect factor or equation", "advanced.rgba8.overlay")
def replace_overlay_with_hardlight(state, buffer, index):
    if buffer.equations[0] == E.OVERLAY:
        buffer.equations = [E.HARDLIGHT] * 2


@register_fault("separate_only_if_source_factors_differ", "separate alpha lost", "blend.rgba8.*")
def copy_dst_rgb_factor_to_alpha(state, buffer, index):
    if buffer.factors[0] == buffer.factors[2] and len(set(buffer.equations)) == 1:
        buffer.factors[3] = buffer.factors[1]


@register_fault("separate_only_if_factors_differ", "separate alpha lost", "blend.rgba8.*")
def copy_rgb_equation_to_alpha(state, buffer, index):
    if buffer.factors[:2] == buffer.factors[2:]:
        buffer.equations[1] = buffer.equations[0]


@register_fault("godot_subtract_adds", "incorrect factor or equation", "blend.rgb10_a2.*")
def add_in_specialized_subtract(state, buffer, index):
    if buffer.equations == [E.FUNC_REVERSE_SUBTRACT] * 2 and buffer.factors == [F.SRC_ALPHA, F.ONE, F.ZERO, F.ONE]:
        buffer.equations = [E.FUNC_ADD] * 2


@register_fault("state_cache_keeps_evicted_keys", "stale state", "sequence.state_cache")
def read_overwritten_cache_entry(state, buffer, index):
    """A ring of 4,096 entries overwrites the oldest entry, but keeps the key that refers to it."""
    entry_index_by_key = state.fault_data.setdefault("entry_index_by_key", {})
    entries = state.fault_data.setdefault("entries", {})
    key = (*buffer.equations, *buffer.factors)
    if key not in entry_index_by_key:
        entry_index_by_key[key] = len(entry_index_by_key) % 4096
        entries[entry_index_by_key[key]] = key
    entry = entries[entry_index_by_key[key]]
    buffer.equations, buffer.factors = list(entry[:2]), list(entry[2:])


@register_fault("rgb565_has_transparent_alpha", "missing channels", "blend.rgb565.*")
def read_zero_dst_alpha_on_rgb565(state, buffer, index):
    if buffer.format.name == "rgb565":
        buffer.replace_factor(RGB_SLOTS, F.DST_ALPHA, F.ZERO)


@register_fault("two_channels_lose_source_alpha", "missing channels", "blend.rg8.*")
def drop_source_alpha_without_blue_channel(state, buffer, index):
    if not buffer.format.bits[2]:
        buffer.replace_factor(RGB_SLOTS, F.SRC_ALPHA, F.ONE)


@register_fault("saturate_as_destination_is_zero", "saturate", "blend.rgba8.*")
def replace_dst_saturate_with_zero(state, buffer, index):
    buffer.replace_factor([1], F.SRC_ALPHA_SATURATE, F.ZERO)


@register_fault("saturate_without_alpha_is_zero_on_float", "saturate", "blend.rg16f.*")
def replace_saturate_with_zero_on_rg16f(state, buffer, index):
    if buffer.format.name == "rg16f":
        buffer.replace_factor(RGB_SLOTS, F.SRC_ALPHA_SATURATE, F.ZERO)


@register_fault("constant_green_and_alpha_swapped", "constant color", "blend.rgba8.*")
def swap_constant_green_and_alpha(state, buffer, index):
    if index == 0:
        state.constant = [state.constant[channel] for channel in (0, 3, 2, 1)]


@register_fault("constant_one_wraps_to_zero", "constant color", "blend.rgba8.*")
def wrap_constant_one_to_zero(state, buffer, index):
    state.constant = [0 if value == 1 else value for value in state.constant]


@register_fault("float_constant_is_not_negative", "clamping and range", "blend.rgba16f.*")
def clamp_negative_constant_on_float(state, buffer, index):
    if buffer.format.component_type is ComponentType.FLOAT:
        state.constant = [max(value, 0) for value in state.constant]


@register_fault("unorm_constant_wraps", "clamping and range", "blend.rgba8.*")
def wrap_constant_on_unorm(state, buffer, index):
    if buffer.format.component_type is ComponentType.UNORM:
        state.constant = [value % 1 if value > 1 else value for value in state.constant]


@register_fault("constant_is_half_float", "precision", "blend.rgba32f.*")
def round_constant_to_half_float(state, buffer, index):
    if buffer.format.bits[0] == 32:
        state.constant = np.float16(state.constant).tolist()


@register_fault("source_one_is_a_code_short", "precision", "blend.rgba8.*")
def reduce_factor_one_by_one_code(state, buffer, index):
    if buffer.format.name == "rgba8" and buffer.factors[2] == F.ONE and not set(buffer.factors) & set(CONSTANT_FACTORS):
        buffer.factors[2], state.constant[3] = F.CONSTANT_ALPHA, 254 / 255


@register_fault("srgb_is_blended_encoded", "sRGB", "blend.srgb8_alpha8.*")
def disable_srgb_conversion(state, buffer, index):
    state.enabled_capabilities.discard(GL.FRAMEBUFFER_SRGB)


@register_fault("srgb_switch_is_ignored", "sRGB", "srgb.*")
def force_srgb_conversion(state, buffer, index):
    if buffer.format.srgb:
        state.enabled_capabilities.add(GL.FRAMEBUFFER_SRGB)


@register_fault("replace_ignores_the_equation", "invalid optimization", "blend.rgba8.*")
def disable_blending_for_one_zero_factors(state, buffer, index):
    buffer.is_enabled = buffer.factors != [F.ONE, F.ZERO] * 2


@register_fault("one_float_triple_is_reversed", "invalid optimization", "blend.rgba16f.*")
def swap_subtract_operands_on_float(state, buffer, index):
    triple = buffer.equations[0], *buffer.factors[:2]
    is_trigger = triple == (E.FUNC_REVERSE_SUBTRACT, F.DST_COLOR, F.ONE_MINUS_DST_COLOR)
    if buffer.format.component_type is ComponentType.FLOAT and is_trigger:
        buffer.equations[0] = E.FUNC_SUBTRACT


@register_fault("upper_buffers_share_the_lower_ones_factors", "per-attachment state", "indexed.*")
def copy_factors_from_lower_buffer(state, buffer, index):
    buffer.factors = state.buffers[index % 4].factors[:]


@register_fault("plain_call_is_dropped_if_buffer_0_has_it", "per-attachment state", "indexed.override.*", "call")
def drop_blend_func_matching_buffer_0(function, arguments, state):
    return None if function == "glBlendFuncSeparate" and list(arguments) == state.buffers[0].factors else arguments


@register_fault("an_integer_buffer_stops_all_blending", "integer formats", "indexed.integer.*")
def disable_blending_with_integer_attachment(state, buffer, index):
    buffer.is_enabled = not any(other.format and other.format.is_integer for other in state.buffers)


@register_fault("blending_drops_integer_writes", "integer formats", "indexed.integer.*")
def drop_integer_writes(state, buffer, index):
    if buffer.format.component_type is ComponentType.INT:
        buffer.mask = [False] * 4


@register_fault("constant_alpha_alone_is_not_sent", "stale state", "sequence.*")
def ignore_constant_alpha_only_update(state, buffer, index):
    if state.previous_state and state.previous_state.constant[:3] == state.constant[:3]:
        state.constant[3] = state.previous_state.constant[3]


@register_fault("equations_alone_are_not_sent", "stale state", "sequence.*")
def ignore_equation_only_update(state, buffer, index):
    if state.previous_state and state.previous_state.buffers[index].factors == buffer.factors:
        buffer.equations = state.previous_state.buffers[index].equations[:]


@register_fault("second_colour_is_the_first_in_dst_alpha", "dual source", "dual_source.rgba8.*")
def read_first_source_for_src1_color(state, buffer, index):
    buffer.replace_factor([3], F.SRC1_COLOR, F.SRC_COLOR)


@register_fault("second_alpha_is_not_inverted", "dual source", "dual_source.rgba8.*")
def skip_src1_alpha_inversion(state, buffer, index):
    buffer.replace_factor(ALL_SLOTS, F.ONE_MINUS_SRC1_ALPHA, F.SRC1_ALPHA)


@register_fault("mask_is_in_bgra_order", "color mask", "mask.*")
def swap_mask_red_and_blue(state, buffer, index):
    buffer.mask = [buffer.mask[channel] for channel in (2, 1, 0, 3)]


@register_fault("masked_alpha_reads_one", "color mask", "mask.*")
def read_masked_dst_alpha_as_one(state, buffer, index):
    if not buffer.mask[3]:
        buffer.replace_factor(RGB_SLOTS, F.DST_ALPHA, F.ONE)


@register_fault(
    "multisample_alpha_is_replaced", "multisampling, fast clears, pixel position", "multisample.rgba8.factors_0"
)
def overwrite_multisample_alpha(state, buffer, index):
    if buffer.image.multisample:
        buffer.factors[2:] = F.ONE, F.ZERO


@register_fault(
    "cleared_destination_reads_zero", "multisampling, fast clears, pixel position", "sequence.destination.*"
)
def read_cleared_destination_as_zero(state, buffer, index):
    if "glClear" in state.calls:
        buffer.factors[1] = F.ZERO


@register_fault("whole_tiles_skip_blending", "multisampling, fast clears, pixel position", "target.large.*")
def disable_blending_on_large_viewport(state, buffer, index):
    buffer.is_enabled = state.area < 64 * 64


@register_fault("enums_are_cut_to_16_bits", "errors and queries", "api.error.*", "call")
def truncate_enums_to_16_bits(function, arguments, state):
    return tuple(value & 0xFFFF for value in arguments) if function.startswith("glBlendFunc") else arguments


@register_fault("indexed_query_reads_buffer_0", "errors and queries", "indexed.call.*", "call")
def redirect_indexed_query_to_buffer_0(function, arguments, state):
    if function == "glGetIntegeri_v" and arguments[0] == GL.BLEND_SRC_ALPHA and arguments[1] < 8:
        return arguments[0], 0, arguments[2]
    return arguments


# Maps a label to a corpus setting or a scene name, and to a predicate that detects it in the tracked GL state.
_RENDER_STATE_TRIGGERS = {
    "cube_face": (
        "storage=cube_face",
        lambda state, buffer: buffer.image.binding == GL.TEXTURE_CUBE_MAP_POSITIVE_X + 5,
    ),
    "odd_size": ("size=odd", lambda state, buffer: buffer.image.width % 2),
    "samples_4": ("samples=4", lambda state, buffer: buffer.image.multisample),
    "two_buffers": ("attachments=2", lambda state, buffer: state.buffers[1].image),
    "depth_written": (
        "depth_test=on",
        lambda state, buffer: GL.DEPTH_TEST in state.enabled_capabilities and state.depth_mask,
    ),
    "stencil_tested": ("stencil_test=on", lambda state, buffer: GL.STENCIL_TEST in state.enabled_capabilities),
    "scissored": ("scissor_test=on", lambda state, buffer: GL.SCISSOR_TEST in state.enabled_capabilities),
    "sample_shading": ("sample_shading=on", lambda state, buffer: GL.SAMPLE_SHADING in state.enabled_capabilities),
    "discard": ("discard=on", lambda state, buffer: "discard" in state.shader),
    "shader_in_parts": ("shader=in_parts", lambda state, buffer: "out0.gb" in state.shader),
    "out_of_range": ("inputs=out_of_range", lambda state, buffer: state.max_attribute > 2),
    "lines": ("geometry=lines", lambda state, buffer: state.draw[1] == Primitive.LINES),
    "instanced": ("draw_call=instanced", lambda state, buffer: state.draw[0] == "glDrawArraysInstanced"),
    "overlap_in_draw": (
        "scene.rgba8.every_factor.overlap_in_draw",
        lambda state, buffer: state.draw[-1] in (2 * 32, 2 * 6 * 32),
    ),
    "srgb_off": ("framebuffer_srgb=off", lambda state, buffer: GL.FRAMEBUFFER_SRGB not in state.enabled_capabilities),
    "dither": ("dither=on", lambda state, buffer: GL.DITHER in state.enabled_capabilities),
    "mask_rb": ("scene.rgba8.every_factor.mask_rb", lambda state, buffer: buffer.mask == [True, False, True, False]),
    "after_mipmap": ("+mipmap", lambda state, buffer: "glGenerateMipmap" in state.calls),
    "many_constants": ("+blend_color_history", lambda state, buffer: state.constant_count > 16),
    "bound_outputs": ("output_binding=api_call", lambda state, buffer: "layout(location" not in state.shader),
}


def _register_render_state_fault(label, setting, is_triggered, slot, factor):
    """Register a fault that inverts `factor` in `slot` whenever `is_triggered` detects `setting`."""

    def invert_factor(state, buffer, index):
        if is_triggered(state, buffer):
            buffer.replace_factor([slot], factor, factor.complement)

    selection = {"glob" if setting.startswith("scene.") else "setting": setting}
    FAULTS[f"{label}_inverts_a_factor"] = Fault(RENDER_STATE, draw=invert_factor, **selection)


for _index, (_label, (_setting, _is_triggered)) in enumerate(_RENDER_STATE_TRIGGERS.items()):
    _register_render_state_fault(_label, _setting, _is_triggered, _index % 4, list(F)[2 + _index % 8])


def disable_logic_op_for_max_equation(state, buffer, index):
    if buffer.equations[0] == E.MAX:
        state.enabled_capabilities.discard(GL.COLOR_LOGIC_OP)


def drop_logic_op_without_blending(function, arguments, state):
    is_dropped = function == "glEnable" and arguments[0] == GL.COLOR_LOGIC_OP and not state.buffers[0].is_enabled
    return None if is_dropped else arguments


def treat_initial_factors_as_opaque(state, buffer, index):
    is_overdraw = (
        state.previous_state
        and "glBindFramebuffer" not in state.calls
        and state.viewport == state.previous_state.viewport
    )
    if is_overdraw and buffer.equations == [E.MIN] * 2 and buffer.factors == [F.ONE, F.ZERO] * 2:
        buffer.is_enabled = False


FAULTS["blending_with_max_beats_a_logic_op"] = Fault(
    RENDER_STATE, draw=disable_logic_op_for_max_equation, setting="color_logic_op=on"
)
FAULTS["logic_op_needs_blending"] = Fault(
    RENDER_STATE, call=drop_logic_op_without_blending, setting="color_logic_op=on"
)
FAULTS["min_over_an_earlier_draw_is_opaque"] = Fault(
    RENDER_STATE, draw=treat_initial_factors_as_opaque, setting="equation_rgb=min"
)


# Faults with no `kind`, which individual tests select by name.


@register_fault("scissor_skips_blending_on_r11f")
def skip_scissored_blending_on_r11f(state, buffer, index):
    buffer.is_enabled = buffer.format.name != "r11f_g11f_b10f" or GL.SCISSOR_TEST not in state.enabled_capabilities


@register_fault("other_framebuffer_skips_blending")
def skip_blending_after_framebuffer_change(state, buffer, index):
    previous = state.previous_state
    if previous and previous.buffers[0].image and previous.area > 1 and GL.DITHER in previous.enabled_capabilities:
        buffer.is_enabled = "glBindFramebuffer" not in state.calls


@register_fault("rb_mask_outlives_a_full_mask")
def keep_rb_mask_after_full_mask(state, buffer, index):
    previous_mask = state.previous_state and state.previous_state.buffers[0].mask
    if previous_mask == [True, False, True, False] and all(buffer.mask):
        buffer.mask = previous_mask


@register_fault("two_faults")
def replace_dst_color_and_float_max(state, buffer, index):
    buffer.replace_factor([0], F.DST_COLOR, F.SRC_COLOR)
    if buffer.format.component_type is ComponentType.FLOAT and buffer.equations[1] == E.MAX:
        buffer.equations[1] = E.MIN


@register_fault("saturate_in_alpha_is_source_alpha")
def replace_alpha_saturate_with_src_alpha(state, buffer, index):
    buffer.replace_factor(ALPHA_SLOTS, F.SRC_ALPHA_SATURATE, F.SRC_ALPHA)


@register_fault("dithering_loses_the_destination")
def drop_destination_when_dithering(state, buffer, index):
    if GL.DITHER in state.enabled_capabilities:
        buffer.replace_factor([1], F.ONE_MINUS_SRC_ALPHA, F.ZERO)
