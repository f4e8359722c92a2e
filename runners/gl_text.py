"""Formats script steps and query results as GL calls and enum names."""

from enum import IntEnum

from blendcheck.references.formats import SizedFormat
from blendcheck.references.gl import GL, STATE_QUERIES, GlError, get_enum_name
from blendcheck.references.limits import LIMITS
from blendcheck.references.script import (
    BindFramebuffer,
    Blit,
    Clear,
    Draw,
    DrawBuffers,
    GetError,
    InterleavedOperation,
    Invalidate,
    Query,
    Scissor,
    StateCall,
    Step,
    Upload,
)
from blendcheck.references.state import EQUATION_COLUMNS, Equation, Factor


def describe_gl_error(error: int) -> str:
    return f"a valid GL call generated {get_enum_name(GlError, error)}"


def format_argument(value: object) -> str:
    if isinstance(value, IntEnum):
        return value.name
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return f"0x{value:04X}" if value > 255 else str(value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def get_entry_point(step: StateCall | Query) -> tuple[str, tuple[int | float | str, ...]]:
    """Return the GL function name and the arguments of `step`, without the output pointer of a query."""
    if isinstance(step, Query) and step.getter == "Internalformat":
        return "glGetInternalformativ", (GL.RENDERBUFFER, SizedFormat["RGBA8"], step.parameter, 1)
    if step.buffer is None:
        if isinstance(step, Query):
            return "glIsEnabled" if step.getter == "Enabled" else f"glGet{step.getter}v", (step.parameter,)
        return step.name if step.name == "getExtension" else f"gl{step.name}{step.suffix}", step.arguments
    if isinstance(step, Query):
        function = f"glIsEnabledi{step.suffix}" if step.getter == "Enabled" else f"glGet{step.getter}i_v"
        return function, (step.parameter, step.buffer)
    if step.name in ("Enable", "Disable"):
        return f"gl{step.name}i{step.suffix}", (*step.arguments, step.buffer)
    return f"gl{step.name}i{step.suffix}", (step.buffer, *step.arguments)


def format_step(step: Step) -> str:
    match step:
        case StateCall() | Query():
            name, arguments = get_entry_point(step)
            return f"{name}({', '.join(map(format_argument, arguments))})"
        case GetError():
            return "glGetError()"
        case Draw():
            return f"the draw on tile {step.tile_index}"
        case BindFramebuffer():
            return f"glBindFramebuffer(framebuffer {step.framebuffer_index})"
        case DrawBuffers():
            names = ["NONE" if index is None else f"COLOR_ATTACHMENT{index}" for index in step.attachments]
            return f"glDrawBuffers({', '.join(names)})"
        case Clear():
            function = "glClear" if step.buffer is None else f"glClearBuffer of buffer {step.buffer}"
            return f"{function} to ({', '.join(map(format_argument, step.color))})"
        case Upload():
            return f"glTexSubImage2D on tile {step.tile_index}"
        case Blit():
            return f"glBlitFramebuffer to tile {step.tile_index}"
        case Scissor():
            return f"glScissor{tuple(step.box)} within tile {step.tile_index}"
        case Invalidate():
            return f"glInvalidateFramebuffer of attachment {step.attachment_index}"
        case InterleavedOperation():
            return step.value


def format_query_result(step: Query | GetError, values: tuple[float, ...]) -> str:
    if not values:
        return "no value"
    is_single_integer = len(values) == 1 and float(values[0]).is_integer()
    if isinstance(step, GetError):
        return get_enum_name(GlError, int(values[0]))
    if step.parameter in LIMITS:
        return f"{values[0]:.0f}"
    if step.parameter in STATE_QUERIES and is_single_integer:
        enum_type = Equation if STATE_QUERIES.index(step.parameter) in EQUATION_COLUMNS else Factor
        return get_enum_name(enum_type, int(values[0]))
    is_color = step.parameter == GL.BLEND_COLOR
    texts = [f"{value:.6g}" if is_color or value not in (0, 1) else str(value == 1).upper() for value in values]
    return texts[0] if is_single_integer else f"({', '.join(texts)})"
