"""Cases that change state between draws, with no intermediate state reset or readback."""

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, ENABLE, ScriptBuilder
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.conformance.cases.scripts.indexed import FORMAT_SENSITIVE_STATE
from blendcheck.conformance.cases.states import (
    COMMON_STATES,
    STATE_A,
    STATE_B,
    build_factor_cover,
    make_symmetric_state,
)
from blendcheck.references.blending import Color
from blendcheck.references.capabilities import require_feature
from blendcheck.references.formats import CHANNEL_NAMES
from blendcheck.references.script import Clear, Draw, Geometry, ShaderVariant, Upload
from blendcheck.references.state import (
    CONSTANT_FACTORS,
    FACTOR_COLUMNS,
    BlendState,
    Equation,
    Factor,
    Operand,
    get_token,
)

GROUP = CaseGroup("sequence", "State that changes between draws, overlapping primitives and repeated draws")
_CONSTANT_COMPONENTS = {f"constant_{channel}": index for index, channel in enumerate(CHANNEL_NAMES)}
# The state parameters that a case can change independently.
_PARAMETERS = (*BlendState._fields, *_CONSTANT_COMPONENTS, "mask", "enable")
_FILLER_STATE_COUNT = 4200
# The factors that every API accepts in every parameter and combination.
_UNRESTRICTED_FACTORS = [
    factor for factor in Factor if factor.operand in (Operand.ZERO, Operand.SOURCE, Operand.DESTINATION)
]
_CLEAR_COLORS: dict[str, Color | None] = {
    "colour": None,
    "black": (0.0, 0.0, 0.0, 1.0),
    "clear": (0.0, 0.0, 0.0, 0.0),
    "white": (1.0, 1.0, 1.0, 1.0),
}


def _invert_component(constant: Color, component: int) -> Color:
    return cast(Color, tuple(1 - value if index == component else value for index, value in enumerate(constant)))


def _set_parameter(script: ScriptBuilder, parameter: str, is_modified: bool, buffer: int | None = None) -> None:
    """Set `parameter` with one GL call: to an alternative value if `is_modified`, otherwise to its base value.

    The base values are STATE_A, the default blend color, a full color mask and blending enabled.
    """
    if parameter == "enable":
        script.set_capability(DISABLE if is_modified else ENABLE, buffer=buffer)
    elif parameter == "mask":
        script.set_color_mask(MASKS["rb" if is_modified else "rgba"], buffer)
    elif parameter in _CONSTANT_COMPONENTS:
        constant = script.get_tile_inputs().constant
        script.set_blend_color(
            _invert_component(constant, _CONSTANT_COMPONENTS[parameter]) if is_modified else constant
        )
    else:
        column = BlendState._fields.index(parameter)
        state = STATE_A.replace_parameter(column, STATE_B[column]) if is_modified else STATE_A
        if column not in FACTOR_COLUMNS:
            script.add_call("BlendEquationSeparate", *state.equations, buffer=buffer)
        else:
            script.add_call("BlendFuncSeparate", *state.factors, buffer=buffer)


def _write_change_and_restore(
    script: ScriptBuilder, format_name: str, parameter: str, buffer: int | None = None
) -> None:
    """One parameter changes between draws, and is then restored."""
    script.create_framebuffer(*[format_name] * (1 if buffer is None else 2))
    script.enable_blending()
    script.add_draw()
    for is_modified in (True, False):
        _set_parameter(script, parameter, is_modified, buffer)
        script.add_draw()


def _add_initial_draw(script: ScriptBuilder, framebuffer_count: int = 1) -> None:
    for _ in range(framebuffer_count):
        script.create_framebuffer("rgba8")
    script.enable_blending()
    script.add_draw()


def _write_change_while_disabled(script: ScriptBuilder, parameter: str, draw_while_disabled: bool) -> None:
    """A state change made while blending is disabled applies after blending is enabled."""
    _add_initial_draw(script)
    script.set_capability(DISABLE)
    _set_parameter(script, parameter, is_modified=True)
    if draw_while_disabled:
        script.add_draw()
    script.set_capability(ENABLE)
    script.add_draw()


def _write_change_while_masked(script: ScriptBuilder, parameter: str) -> None:
    """A state change made while all channels are masked applies after they are unmasked."""
    _add_initial_draw(script)
    script.set_color_mask(MASKS["none"])
    _set_parameter(script, parameter, is_modified=True)
    script.add_draw()
    script.set_color_mask(MASKS["rgba"])
    script.add_draw()


def _write_change_across_framebuffers(script: ScriptBuilder, parameter: str) -> None:
    """A state change made while a second framebuffer is bound also applies to the first."""
    _add_initial_draw(script, framebuffer_count=2)
    script.bind_framebuffer(1)
    _set_parameter(script, parameter, is_modified=True)
    script.add_draw()
    script.bind_framebuffer(0)
    script.add_draw()


def _write_change_across_programs(script: ScriptBuilder, parameter: str) -> None:
    """A state change first drawn with a second program also applies to the first program."""
    _add_initial_draw(script)
    _set_parameter(script, parameter, is_modified=True)
    script.add_draw(geometry=Geometry.RECTANGLE, shader=ShaderVariant.UNIFORM)
    script.add_draw()


def _write_change_before_clear(script: ScriptBuilder, parameter: str) -> None:
    """A state change made before a clear still applies after it."""
    _add_initial_draw(script)
    _set_parameter(script, parameter, is_modified=True)
    script.add_steps(Clear(script.get_tile_inputs("const_grey").constant))
    script.add_draw()


def _write_constant_changes(script: ScriptBuilder, column: int, factor: Factor) -> None:
    """Only the blend color changes between draws."""
    script.create_framebuffer("rgba8")
    script.enable_blending(make_symmetric_state(Factor.SRC_ALPHA, Factor.DST_COLOR).replace_parameter(column, factor))
    for variant in ("", "const_grey", "const_black", "const_white"):
        script.set_blend_color(script.get_tile_inputs(variant).constant)
        script.add_draw()


def _write_unused_constant_change(script: ScriptBuilder, component: int) -> None:
    """A blend color that is set while no factor uses it applies to a later draw."""
    script.create_framebuffer("rgba8")
    script.enable_blending()
    script.add_draw()
    script.set_state(STATE_B)
    script.set_blend_color(_invert_component(script.get_tile_inputs().constant, component))
    script.add_draw()
    script.set_state(STATE_A)
    script.add_draw()


def _write_fast_path_transition(script: ScriptBuilder, state: BlendState, use_non_separate_calls: bool) -> None:
    """The blend state changes to and from a state that a driver may optimize."""
    script.create_framebuffer("rgba8")
    script.enable_blending()
    script.add_draw()
    script.set_state(state)
    script.add_draw()
    # Restore the factors before the equation, because a driver may drop them while the equation is MIN or MAX.
    if use_non_separate_calls:
        script.add_call("BlendFunc", STATE_A.src_rgb, STATE_A.dst_rgb)
    else:
        script.add_call("BlendFuncSeparate", *STATE_A.factors)
    script.add_draw()
    if use_non_separate_calls:
        script.add_call("BlendEquation", STATE_B.equation_rgb)
    else:
        script.add_call("BlendEquationSeparate", *STATE_A.equations)
    script.add_draw()


def _write_framebuffer_changes(
    script: ScriptBuilder, first_formats: tuple[str, ...], second_formats: tuple[str, ...]
) -> None:
    """Format-dependent blend state is updated when the framebuffer binding changes, without any blend call."""
    script.create_framebuffer(*first_formats)
    script.create_framebuffer(*second_formats)
    script.enable_blending(FORMAT_SENSITIVE_STATE, "const_out_of_range")
    for framebuffer_index in (0, 1, 0):
        script.bind_framebuffer(framebuffer_index)
        script.add_draw()


def _write_draw_after_upload(script: ScriptBuilder, format_name: str) -> None:
    """A draw blends with the texels of the preceding texture upload."""
    script.create_framebuffer(format_name)
    script.enable_blending(STATE_B)
    script.add_steps(Upload(script.add_draw(), script.get_tile_inputs("off_grid").destination))
    script.add_draw(reuse_tile=True)


def _write_draw_after_draw(script: ScriptBuilder, format_name: str) -> None:
    """A draw blends with the result of a preceding draw that had blending disabled."""
    script.create_framebuffer(format_name)
    script.enable_blending(STATE_B)
    script.set_capability(DISABLE)
    script.add_draw(pass_count=2)
    script.set_capability(ENABLE)
    script.add_draw(reuse_tile=True)


def _write_draw_after_clear(
    script: ScriptBuilder, format_name: str, color: Color | None, state: BlendState = STATE_B
) -> None:
    """A draw blends with the color of the preceding clear."""
    script.create_framebuffer(format_name)
    script.enable_blending(state)
    script.add_steps(Clear(color or script.get_tile_inputs("const_clear").constant))
    script.add_draw(reuse_tile=True)


def _write_overlapping_primitives(
    script: ScriptBuilder, format_name: str, state: BlendState, geometry: Geometry
) -> None:
    """Primitives that overlap within a draw are blended in order."""
    script.create_framebuffer(format_name)
    script.enable_blending(state)
    script.add_draw(pass_count=3, geometry=geometry)


def _write_repeated_draws(script: ScriptBuilder, format_name: str, state: BlendState) -> None:
    """The result of six draws to the same pixels is within the allowed range."""
    script.create_framebuffer(format_name)
    script.enable_blending(state)
    for _ in range(6):
        script.add_draw(reuse_tile=True)


def _write_random_walk(script: ScriptBuilder, walk_index: int) -> None:
    """One randomly selected parameter changes before each of 12 draws."""
    require_feature(walk_index % 2 == 0 or script.capabilities.list_indexed_suffixes("BlendFunc"), "per-buffer state")
    next_random = random.Random(f"walk {walk_index} {script.seed}").random
    buffers: list[int | None] = [None, 0, 1] if walk_index % 2 else [None]
    script.create_framebuffer(*["rgba8"] * (1 + walk_index % 2))
    script.enable_blending()
    modified_parameters: set[str] = set()
    for _ in range(12):
        parameter = _PARAMETERS[int(next_random() * len(_PARAMETERS))]
        modified_parameters ^= {parameter}
        _set_parameter(script, parameter, parameter in modified_parameters, buffers[int(next_random() * len(buffers))])
        script.add_draw()


def _draw_states(script: ScriptBuilder, states: list[BlendState]) -> None:
    for state in script.filter_supported_states(states):
        script.set_state(state)
        script.add_draw()


def _write_state_cache_overflow(script: ScriptBuilder) -> None:
    """Blend states are correct when they are used again after more than 4,096 other states."""
    script.create_framebuffer("rgba8")
    framebuffer = script.draw_buffer_tracker.framebuffer
    require_feature(framebuffer.supports_upload(framebuffer.attachments_by_index[0], script.capabilities), "uploads")
    inputs = script.get_tile_inputs()
    # MIN and MAX ignore the factors, so a driver compiles code for only one of these states.
    factor_rows = itertools.islice(itertools.product(_UNRESTRICTED_FACTORS, repeat=4), _FILLER_STATE_COUNT)
    filler_states = [BlendState._make((Equation.MIN, *row[:2], Equation.MAX, *row[2:])) for row in factor_rows]
    repeated_states = [*build_factor_cover(), *filler_states[:4]]
    script.enable_blending()
    _draw_states(script, repeated_states)
    script.set_state(filler_states[0])
    filler_draw = Draw(script.add_draw(), (inputs.source[None],))
    for state in filler_states[1:]:
        script.add_call("BlendFuncSeparate", *state.factors)
        script.add_steps(filler_draw)
    # The upload replaces the result of the filler draws, whose range would take seconds to compute.
    script.add_steps(Upload(filler_draw.tile_index, inputs.destination))
    _draw_states(script, repeated_states)
    _draw_states(script, build_factor_cover(1))


def _generate_interleaved_cases() -> Iterator[ScriptCase]:
    # Maps a label to its step writer and to the parameter that the writer itself sets, which is therefore not tested.
    operations: dict[str, tuple[Callable[..., None], str | None]] = {
        "disabled": (partial(_write_change_while_disabled, draw_while_disabled=False), "enable"),
        "disabled_draw": (partial(_write_change_while_disabled, draw_while_disabled=True), "enable"),
        "masked": (_write_change_while_masked, "mask"),
        "framebuffer": (_write_change_across_framebuffers, None),
        "program": (_write_change_across_programs, None),
        "clear": (_write_change_before_clear, None),
    }
    for label, (write_steps, excluded_parameter) in operations.items():
        for parameter in ("equation_rgb", "src_rgb", "dst_alpha", "constant_red", "mask", "enable"):
            if parameter != excluded_parameter:
                yield GROUP.create_case(
                    f"across.{label}.{parameter}",
                    partial(write_steps, parameter=parameter),
                    quick=parameter == "src_rgb",
                )


def _generate_change_cases() -> Iterator[ScriptCase]:
    for parameter in _PARAMETERS:
        for format_name in ("rgba8", "rgba16f"):
            write_steps = partial(_write_change_and_restore, format_name=format_name, parameter=parameter)
            yield GROUP.create_case(
                f"change.{format_name}.{parameter}", write_steps, formats=(format_name,), quick=format_name == "rgba8"
            )
        if parameter not in _CONSTANT_COMPONENTS:
            yield GROUP.create_case(
                f"change.buffer_1.{parameter}",
                partial(_write_change_and_restore, format_name="rgba8", parameter=parameter, buffer=1),
            )
    yield from _generate_interleaved_cases()
    for column, factor in itertools.product(FACTOR_COLUMNS, CONSTANT_FACTORS):
        write_steps = partial(_write_constant_changes, column=column, factor=factor)
        yield GROUP.create_case(f"constant.{BlendState._fields[column]}.{get_token(factor)}", write_steps)
    for index, channel in enumerate(CHANNEL_NAMES):
        yield GROUP.create_case(
            f"unused_constant.{channel}", partial(_write_unused_constant_change, component=index), quick=index == 0
        )
    fast_path_states = {format_name: COMMON_STATES[format_name] for format_name in ("replace", "keep", "over")}
    for equation in (Equation.MIN, Equation.MAX):
        fast_path_states[get_token(equation)] = make_symmetric_state(
            Factor.SRC_ALPHA, Factor.ONE_MINUS_SRC_ALPHA, equation
        )
    for label, state in fast_path_states.items():
        yield GROUP.create_case(
            f"through.{label}.separate_calls",
            partial(_write_fast_path_transition, state=state, use_non_separate_calls=False),
        )
        yield GROUP.create_case(
            f"through.{label}.short_calls",
            partial(_write_fast_path_transition, state=state, use_non_separate_calls=True),
        )


def _generate_destination_cases(format_name: str) -> Iterator[ScriptCase]:
    create_case = partial(GROUP.create_case, formats=(format_name,), quick=format_name == "rgba8")
    yield create_case(f"destination.{format_name}.upload", partial(_write_draw_after_upload, format_name=format_name))
    yield create_case(f"destination.{format_name}.draw", partial(_write_draw_after_draw, format_name=format_name))
    for label, color in _CLEAR_COLORS.items():
        yield create_case(
            f"destination.{format_name}.clear_to_{label}",
            partial(_write_draw_after_clear, format_name=format_name, color=color),
        )
    for geometry in (Geometry.POINTS, Geometry.CELLS):
        yield create_case(
            f"overlap.{format_name}.{geometry.value}",
            partial(_write_overlapping_primitives, format_name=format_name, state=STATE_A, geometry=geometry),
        )


def generate_cases() -> Iterator[ScriptCase]:
    yield from _generate_change_cases()
    for other_formats in (("rgb8",), ("rgb565",), ("rgba16f",), ("srgb8_alpha8",), ("rgba8ui",), ("rgba8", "rgba8")):
        for first_formats, second_formats in ((("rgba8",), other_formats), (other_formats, ("rgba8",))):
            case_name = f"framebuffers.{'_'.join(first_formats)}.{'_'.join(second_formats)}"
            write_steps = partial(
                _write_framebuffer_changes, first_formats=first_formats, second_formats=second_formats
            )
            yield GROUP.create_case(
                case_name, write_steps, formats=(*first_formats, *second_formats), quick=other_formats == ("rgb565",)
            )
    for format_name in ("rgba8", "rgb8", "rgba16f", "srgb8_alpha8"):
        yield from _generate_destination_cases(format_name)
    # A deferred clear may incorrectly retain the clear alpha for a format that has no alpha channel.
    for format_name in ("rg8", "rgb565", "r16f", "luminance8"):
        write_steps = partial(
            _write_draw_after_clear, format_name=format_name, color=_CLEAR_COLORS["clear"], state=COMMON_STATES["under"]
        )
        yield GROUP.create_case(f"destination.{format_name}.clear_to_clear", write_steps, formats=(format_name,))
    for format_name, label in itertools.product(("rgba8", "rgb565", "rgba16f"), ("keep", "additive", "over")):
        write_steps = partial(_write_repeated_draws, format_name=format_name, state=COMMON_STATES[label])
        yield GROUP.create_case(f"repeat.{format_name}.{label}", write_steps, formats=(format_name,))
    for walk_index in range(6):
        yield GROUP.create_case(f"walk.{walk_index}", partial(_write_random_walk, walk_index=walk_index))
    yield GROUP.create_case("state_cache", _write_state_cache_overflow)
