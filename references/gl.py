"""GL's tokens, other than factors, equations and formats, which have tables of their own."""

from enum import IntEnum


class GlError(IntEnum):
    NO_ERROR = 0
    INVALID_ENUM = 0x0500
    INVALID_VALUE = 0x0501
    INVALID_OPERATION = 0x0502
    OUT_OF_MEMORY = 0x0505
    INVALID_FRAMEBUFFER_OPERATION = 0x0506
    CONTEXT_LOST = 0x0507


class Primitive(IntEnum):
    POINTS = 0
    TRIANGLES = 4


class GL(IntEnum):
    NONE = 0

    # Switches.
    BLEND = 0x0BE2
    DITHER = 0x0BD0
    COLOR_LOGIC_OP = 0x0BF2
    FRAMEBUFFER_SRGB = 0x8DB9
    SAMPLE_MASK = 0x8E51
    SAMPLE_ALPHA_TO_ONE = 0x809F

    # Blend state.
    BLEND_EQUATION_RGB = 0x8009
    BLEND_SRC_RGB = 0x80C9
    BLEND_DST_RGB = 0x80C8
    BLEND_EQUATION_ALPHA = 0x883D
    BLEND_SRC_ALPHA = 0x80CB
    BLEND_DST_ALPHA = 0x80CA
    BLEND_COLOR = 0x8005
    COLOR_WRITEMASK = 0x0C23

    # Identity and limits.
    VENDOR = 0x1F00
    RENDERER = 0x1F01
    VERSION = 0x1F02
    EXTENSIONS = 0x1F03
    NUM_EXTENSIONS = 0x821D
    MAX_DRAW_BUFFERS = 0x8824
    MAX_DUAL_SOURCE_DRAW_BUFFERS = 0x88FC
    SAMPLES = 0x80A9
    MAX_COLOR_TEXTURE_SAMPLES = 0x910E
    RED_BITS = 0x0D52
    FRAMEBUFFER_ATTACHMENT_RED_SIZE = 0x8212

    # Framebuffers and textures.
    FRAMEBUFFER = 0x8D40
    READ_FRAMEBUFFER = 0x8CA8
    RENDERBUFFER = 0x8D41
    FRAMEBUFFER_COMPLETE = 0x8CD5
    FRAMEBUFFER_UNSUPPORTED = 0x8CDD
    COLOR_ATTACHMENT0 = 0x8CE0
    COLOR = 0x1800
    COLOR_BUFFER_BIT = 0x4000
    TEXTURE_2D = 0x0DE1
    TEXTURE_2D_MULTISAMPLE = 0x9100
    TEXTURE_MAG_FILTER = 0x2800
    TEXTURE_MIN_FILTER = 0x2801
    TEXTURE_WRAP_S = 0x2802
    TEXTURE_WRAP_T = 0x2803
    CLAMP_TO_EDGE = 0x812F
    NEAREST = 0x2600
    IMPLEMENTATION_COLOR_READ_TYPE = 0x8B9A
    CLAMP_READ_COLOR = 0x891C

    # Data.
    ARRAY_BUFFER = 0x8892
    RED = 0x1903
    RG = 0x8227
    RGB = 0x1907
    RGBA = 0x1908
    BGRA = 0x80E1
    RGBA_INTEGER = 0x8D99
    SRGB_ALPHA = 0x8C42
    BYTE = 0x1400
    UNSIGNED_BYTE = 0x1401
    SHORT = 0x1402
    UNSIGNED_SHORT = 0x1403
    INT = 0x1404
    UNSIGNED_INT = 0x1405
    FLOAT = 0x1406
    HALF_FLOAT = 0x140B
    HALF_FLOAT_OES = 0x8D61
    UNSIGNED_INT_2_10_10_10_REV = 0x8368


# In the order of a blend state's fields.
STATE_QUERIES = (
    GL.BLEND_EQUATION_RGB,
    GL.BLEND_SRC_RGB,
    GL.BLEND_DST_RGB,
    GL.BLEND_EQUATION_ALPHA,
    GL.BLEND_SRC_ALPHA,
    GL.BLEND_DST_ALPHA,
)


def enum_name(group: type[IntEnum], value: int) -> str:
    """The name of `value` within its own group, or its number if it has none there."""
    return next((member.name for member in group if member == value), f"0x{value:04X}")
