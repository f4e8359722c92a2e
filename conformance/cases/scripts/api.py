"""Cases for the initial state, limits, queries, glBlendFunc, glBlendEquation and GL errors."""

import itertools
from collections.abc import Iterator
from functools import partial

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import DISABLE, ENABLE, ScriptBuilder
from blendcheck.conformance.cases.states import STATE_A, STATE_B
from blendcheck.references.capabilities import require_feature
from blendcheck.references.formats import BLENDABLE_FORMATS
from blendcheck.references.gl import GL
from blendcheck.references.limits import LIMITS, get_required_minimum
from blendcheck.references.script import Query
from blendcheck.references.state import (
    BASIC_EQUATIONS,
    BASIC_FACTORS,
    CONSTANT_FACTORS,
    Equation,
    Factor,
    get_token,
)

GROUP = CaseGroup(
    "api", "Initial state, limits, queries, the non-separate calls, and an invalid value in each argument"
)
# Values adjacent to each valid enum range, enums of another type, and values that are valid if truncated to 16 bits.
INVALID_FACTORS = (2, 0x02FF, 0x0309, 0x8000, GL.BLEND_COLOR, Equation.FUNC_ADD, 0x88F8, 0x10000 + Factor.SRC_ALPHA)
INVALID_EQUATIONS = (
    0,
    1,
    GL.BLEND_COLOR,
    GL.BLEND_EQUATION_RGB,
    0x800C,
    Factor.SRC_ALPHA,
    0x929D,
    0x10000 + Equation.MIN,
)
# Maps a GL call to its token in case names, its parameter names, and arguments that differ from STATE_A.
BLEND_CALLS = {
    "BlendFunc": ("func", ("src", "dst"), STATE_B.factors[:2]),
    "BlendFuncSeparate": ("func_separate", ("src_rgb", "dst_rgb", "src_alpha", "dst_alpha"), STATE_B.factors),
    "BlendEquation": ("equation", ("mode",), STATE_B.equations[:1]),
    "BlendEquationSeparate": ("equation_separate", ("mode_rgb", "mode_alpha"), STATE_B.equations),
}


def _write_initial_state_queries(script: ScriptBuilder) -> None:
    """A new context has the initial blend state."""
    script.needs_new_context = True
    script.query_blend_state()
    script.add_steps(Query(GL.DITHER, "Enabled"))
    if script.capabilities.supports_srgb_write_control:
        script.add_steps(Query(GL.FRAMEBUFFER_SRGB, "Enabled"))


def _write_initial_state_draws(script: ScriptBuilder) -> None:
    """Draws in a new context use the initial blend factors and blend color."""
    script.needs_new_context = True
    script.create_framebuffer("rgba8")
    script.add_draw()
    script.set_capability(ENABLE)
    script.add_draw()
    script.add_call("BlendFunc", Factor.ONE_MINUS_CONSTANT_COLOR, Factor.CONSTANT_COLOR)
    script.add_draw()


def _write_factor_queries(script: ScriptBuilder, factor: Factor) -> None:
    """Queries return the factor after it is set in each of the four factor parameters.

    If the API does not allow `factor` in a parameter, the reference model expects a GL error.
    """
    for slot in range(4):
        factors = list(STATE_B.factors)
        factors[slot] = factor
        script.add_call("BlendFuncSeparate", *factors)
        script.check_error()
        script.query_blend_state()


def _write_equation_queries(script: ScriptBuilder, equation: Equation) -> None:
    """Queries return the RGB equation, combined with each alpha equation."""
    for alpha_equation in BASIC_EQUATIONS:
        script.add_call("BlendEquationSeparate", equation, alpha_equation)
        script.check_error()
        script.query_blend_state()


def _write_constant_query(script: ScriptBuilder, format_name: str, variant: str) -> None:
    """The BLEND_COLOR query returns the value set by glBlendColor."""
    script.create_framebuffer(format_name)
    script.set_blend_color(script.get_tile_inputs(variant).constant)
    script.query_blend_state()


def _write_typed_queries(script: ScriptBuilder) -> None:
    """The integer, float and boolean getters return the blend state."""
    script.set_state(STATE_B)
    for call_name in (ENABLE, DISABLE):
        script.set_capability(call_name)
        script.query_blend_state(getter="Float")
        script.add_steps(*(Query(GL.BLEND, getter) for getter in ("Integer", "Float", "Boolean")))


def _write_mask_queries(script: ScriptBuilder) -> None:
    """The COLOR_WRITEMASK query returns each of the 16 color masks."""
    for red, green, blue, alpha in itertools.product((False, True), repeat=4):
        script.set_color_mask((red, green, blue, alpha))
        script.add_steps(Query(GL.COLOR_WRITEMASK, "Boolean"), Query(GL.COLOR_WRITEMASK, "Integer"))


def _write_non_separate_call(script: ScriptBuilder, call_name: str, arguments: tuple[int, ...]) -> None:
    """glBlendFunc or glBlendEquation sets both the RGB and the alpha parameters.

    The call must set the alpha parameters even if the RGB parameters already equal `arguments`.
    """
    script.create_framebuffer("rgba8")
    script.enable_blending()
    separate_arguments = (*arguments, *(STATE_B.factors[2:] if call_name == "BlendFunc" else STATE_A.equations[1:]))
    for calls in ([(call_name, arguments)], [(f"{call_name}Separate", separate_arguments), (call_name, arguments)]):
        for call, values in calls:
            script.add_call(call, *values)
            script.check_error()
        script.query_blend_state()
        script.add_draw()


def write_invalid_argument(
    script: ScriptBuilder, call_name: str, argument_index: int, buffer: int | None = None
) -> None:
    """An invalid enum in one argument generates a GL error and changes no state.

    The other arguments are valid and differ from the current state, so a partially applied call is detected.
    """
    script.create_framebuffer(*["rgba8"] * (1 + (buffer or 0)))
    script.enable_blending()
    for invalid_value in INVALID_FACTORS if "Func" in call_name else INVALID_EQUATIONS:
        if (call_name, invalid_value) == ("BlendEquation", 0) and script.capabilities.has_extension(
            "NV_blend_equation_advanced"
        ):
            continue  # NV_blend_equation_advanced defines ZERO as a valid equation.
        arguments: list[int] = list(BLEND_CALLS[call_name][2])
        arguments[argument_index] = int(invalid_value)
        script.add_call(call_name, *arguments, buffer=buffer)
        script.check_error()
        script.query_blend_state(buffer)
    script.add_draw()


def write_constant_pair(script: ScriptBuilder, source: Factor, destination: Factor, buffer: int | None = None) -> None:
    """WebGL rejects constant color with constant alpha in the RGB factors only. GL and ES accept every pair."""
    script.create_framebuffer(*["rgba8"] * (1 + (buffer or 0)))
    script.enable_blending(STATE_B)
    for arguments in (
        (source, destination),
        (source, destination, Factor.ONE, Factor.ZERO),
        (Factor.ONE, Factor.ZERO, source, destination),
        (source, Factor.ZERO, Factor.ONE, destination),
    ):
        script.add_call("BlendFunc" if len(arguments) == 2 else "BlendFuncSeparate", *arguments, buffer=buffer)
        script.check_error()
        script.query_blend_state(buffer)
    script.add_draw()


def _write_extension_enabling(script: ScriptBuilder) -> None:
    """The enums of a WebGL extension are valid only after getExtension enables it."""
    if not script.capabilities.requires_extension_enabling:
        raise UnsupportedError("only WebGL has extensions that must be enabled")
    script.needs_new_context = True
    for extension in (None, "EXT_blend_minmax", "WEBGL_blend_func_extended"):
        if extension and script.capabilities.has_extension(extension):
            script.add_call("getExtension", extension)
        for factor in (Factor.SRC_ALPHA_SATURATE, Factor.SRC1_COLOR):
            script.add_call("BlendFunc", Factor.ONE, factor)
            script.check_error()
        script.add_call("BlendEquation", Equation.MAX)
        script.check_error()
        script.query_blend_state()


def _write_disabled_draws(script: ScriptBuilder, format_name: str) -> None:
    """With blending disabled, the source color is written."""
    script.capabilities.resolve_format(format_name)
    script.create_framebuffer(format_name)
    script.enable_blending()
    script.set_capability(DISABLE)
    script.add_draw()
    script.add_draw("out_of_range")


def _write_float32_draw(script: ScriptBuilder) -> None:
    """Without EXT_float_blend, a blended draw to a 32-bit float format generates a GL error."""
    script.create_framebuffer("rgba32f")
    script.enable_blending()
    script.add_draw()


def _write_logic_op_draws(script: ScriptBuilder, format_name: str) -> None:
    """Enabling COLOR_LOGIC_OP disables blending."""
    require_feature(script.capabilities.supports_logic_op, "logic op")
    script.create_framebuffer(format_name)
    script.enable_blending()
    for call_name in (ENABLE, DISABLE):
        script.set_capability(call_name, GL.COLOR_LOGIC_OP)
        script.add_draw()


def _write_limit_query(script: ScriptBuilder, limit: GL) -> None:
    """An implementation limit is at least the API's minimum. A lower value would cause other cases to be skipped."""
    require_feature(get_required_minimum(limit, script.capabilities), f"query for {limit.name}")
    script.add_steps(Query(limit, "Internalformat" if limit is GL.SAMPLES else "Integer"))


CONSTANT_PAIRS = [
    (source, destination)
    for source, destination in itertools.product(CONSTANT_FACTORS, repeat=2)
    if source.is_alpha != destination.is_alpha
]


def _generate_query_cases() -> Iterator[ScriptCase]:
    for factor in Factor:
        yield GROUP.create_case(
            f"query.factor.{get_token(factor)}", partial(_write_factor_queries, factor=factor), formats=(), quick=True
        )
    for equation in BASIC_EQUATIONS:
        write_steps = partial(_write_equation_queries, equation=equation)
        yield GROUP.create_case(f"query.equation.{get_token(equation)}", write_steps, formats=(), quick=True)
    for format_name, variant in itertools.product(("rgba8", "rgba16f"), ("const_opaque", "const_out_of_range")):
        write_steps = partial(_write_constant_query, format_name=format_name, variant=variant)
        yield GROUP.create_case(
            f"query.constant.{format_name}.{variant}", write_steps, formats=(format_name,), quick=format_name == "rgba8"
        )
    yield GROUP.create_case("query.types", _write_typed_queries, formats=(), quick=True)
    yield GROUP.create_case("query.mask", _write_mask_queries, formats=())


def _generate_call_cases() -> Iterator[ScriptCase]:
    for equation in BASIC_EQUATIONS:
        write_steps = partial(_write_non_separate_call, call_name="BlendEquation", arguments=(equation,))
        yield GROUP.create_case(f"equation.{get_token(equation)}", write_steps)
    for index, source in enumerate(BASIC_FACTORS):
        destination = BASIC_FACTORS[(index + 4) % len(BASIC_FACTORS)]
        write_steps = partial(_write_non_separate_call, call_name="BlendFunc", arguments=(source, destination))
        yield GROUP.create_case(
            f"func.{get_token(source)}.{get_token(destination)}", write_steps, quick=source is Factor.SRC_ALPHA
        )
    for call_name, (call_token, arguments, _) in BLEND_CALLS.items():
        for argument_index, argument in enumerate(arguments):
            write_steps = partial(write_invalid_argument, call_name=call_name, argument_index=argument_index)
            yield GROUP.create_case(f"error.{call_token}.{argument}", write_steps, quick=True)
    for index, (source, destination) in enumerate(CONSTANT_PAIRS):
        write_steps = partial(write_constant_pair, source=source, destination=destination)
        yield GROUP.create_case(
            f"constant_pair.{get_token(source)}.{get_token(destination)}", write_steps, quick=index == 0
        )


def generate_cases() -> Iterator[ScriptCase]:
    yield GROUP.create_case("initial.state", _write_initial_state_queries, formats=(), quick=True)
    yield GROUP.create_case("initial.draw", _write_initial_state_draws, quick=True)
    yield GROUP.create_case("before_extensions", _write_extension_enabling, formats=(), quick=True)
    yield from _generate_query_cases()
    yield from _generate_call_cases()
    for format_name in BLENDABLE_FORMATS:
        yield GROUP.create_case(
            f"disabled.{format_name}",
            partial(_write_disabled_draws, format_name=format_name),
            formats=(format_name,),
            quick=format_name == "rgba8",
        )
    yield GROUP.create_case("float32_draw", _write_float32_draw, formats=("rgba32f",))
    for format_name in ("rgba8", "rgba16f"):
        yield GROUP.create_case(
            f"logic_op.{format_name}", partial(_write_logic_op_draws, format_name=format_name), formats=(format_name,)
        )
    for limit in LIMITS:
        yield GROUP.create_case(f"limits.{limit.name.lower()}", partial(_write_limit_query, limit=limit), formats=())
