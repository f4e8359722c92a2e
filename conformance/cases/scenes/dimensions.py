"""The render state dimensions of a scene. In each dimension, a scene has a `Choice` or uses the default.

A choice's `token` is part of case names, so its behavior must never change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.default_capabilities import SAMPLE_COUNTS
from blendcheck.references.gl import GL, CompareFunction, LogicOp, StencilOp
from blendcheck.references.script import (
    DrawCallType,
    FramebufferSize,
    Geometry,
    InterleavedOperation,
    ShaderVariant,
    StateCall,
    StorageType,
)


class Dimension(Enum):
    STORAGE = "attachment storage"
    SIZE = "framebuffer size"
    SAMPLES = "sample count"
    BUFFERS = "draw buffers"
    DEPTH = "depth test"
    STENCIL = "stencil test"
    SCISSOR = "scissor test"
    COVERAGE = "multisample operations"
    DISCARD = "discard"
    SHADER = "fragment shader"
    INPUTS = "source colors"
    GEOMETRY = "primitive type"
    DRAW_CALL = "draw call"
    OVERLAP = "overlap"
    SRGB = "sRGB writes"
    DITHER = "dithering"
    MASK = "color mask"
    LOGIC_OP = "logic op"
    # The only dimension in which a scene can have several choices.
    INTERLEAVED_OPERATION = "operation between two draws"
    HISTORY = "previous draws"

    __hash__ = object.__hash__  # Faster than `Enum.__hash__`, which hashes the member name.


def _is_always_supported(capabilities: Capabilities) -> bool:
    return True


def _has_version_3_features(capabilities: Capabilities) -> bool:
    return capabilities.supports_version_3_features


@dataclass(frozen=True, eq=False)
class Choice:
    dimension: Dimension
    token: str
    description: str  # A clause for case descriptions and skip notes, such as "the scissor test is on".
    value: Any = None  # The dimension-specific value that scene_script.py uses, such as a sample count.
    is_supported: Callable[[Capabilities], object] = _is_always_supported
    calls: tuple[StateCall, ...] = ()  # The GL calls that enable the choice.


CHOICES: dict[str, Choice] = {}


def _register_choice(
    dimension: Dimension,
    token: str,
    description: str,
    value: Any = None,
    is_supported: Callable[[Capabilities], object] = _is_always_supported,
    calls: tuple[StateCall, ...] = (),
) -> Choice:
    CHOICES[token] = Choice(dimension, token, description, value, is_supported, calls)
    return CHOICES[token]


def _build_enable_call(capability: GL) -> StateCall:
    return StateCall("Enable", (capability,))


def _register_storage_choice(
    storage: StorageType, image_description: str, is_supported: Callable[[Capabilities], object] = _is_always_supported
) -> Choice:
    return _register_choice(
        Dimension.STORAGE, storage.value, f"the render target is {image_description}", storage, is_supported
    )


IMMUTABLE = _register_storage_choice(
    StorageType.IMMUTABLE, "an immutable texture", lambda capabilities: capabilities.supports_immutable_textures
)
SWIZZLED = _register_storage_choice(
    StorageType.SWIZZLED, "a swizzled texture", lambda capabilities: capabilities.supports_texture_swizzle
)
RENDERBUFFER = _register_storage_choice(StorageType.RENDERBUFFER, "a renderbuffer", _has_version_3_features)
_register_storage_choice(StorageType.MIP_LEVEL, "a mip level above 0", _has_version_3_features)
_register_storage_choice(StorageType.CUBE_FACE, "a face of a cube map")
_register_storage_choice(StorageType.ARRAY_LAYER, "a layer of an array texture", _has_version_3_features)
_register_storage_choice(StorageType.SLICE, "a slice of a 3D texture", _has_version_3_features)
LAYERED = _register_storage_choice(
    StorageType.LAYERED, "layered", lambda capabilities: capabilities.supports_geometry_shaders
)
WINDOW = _register_storage_choice(
    StorageType.WINDOW, "the default framebuffer", lambda capabilities: capabilities.default_framebuffer_formats
)

_register_choice(Dimension.SIZE, "odd_size", "the framebuffer's width and height are odd", FramebufferSize.ODD)
_register_choice(Dimension.SIZE, "large", "the framebuffer is large", FramebufferSize.LARGE)
TINY = _register_choice(Dimension.SIZE, "tiny", "the framebuffer is 3 by 3 pixels", FramebufferSize.TINY)
ONE_PIXEL = _register_choice(Dimension.SIZE, "one_pixel", "the framebuffer is one pixel", FramebufferSize.ONE_PIXEL)

for _count in SAMPLE_COUNTS:
    _register_choice(
        Dimension.SAMPLES, f"samples_{_count}", f"the framebuffer has {_count} samples", _count, _has_version_3_features
    )

TWO_BUFFERS = _register_choice(
    Dimension.BUFFERS, "two_buffers", "there are several draw buffers", is_supported=_has_version_3_features
)
PER_BUFFER = _register_choice(
    Dimension.BUFFERS,
    "per_buffer",
    "the draw buffers have different blend states",
    is_supported=lambda capabilities: capabilities.list_indexed_suffixes("BlendFunc"),
)


def _register_depth_stencil_choice(dimension: Dimension, token: str, description: str, *calls: StateCall) -> Choice:
    return _register_choice(
        dimension,
        token,
        description,
        is_supported=lambda capabilities: capabilities.supports_packed_depth_stencil,
        calls=calls,
    )


_DEPTH_TEST = (_build_enable_call(GL.DEPTH_TEST), StateCall("DepthFunc", (CompareFunction.LEQUAL,)))
_STENCIL_TEST = (_build_enable_call(GL.STENCIL_TEST), StateCall("StencilFunc", (CompareFunction.GREATER, 64, 0xFF)))
_register_depth_stencil_choice(Dimension.DEPTH, "depth_attached", "the framebuffer has a depth buffer")
_register_depth_stencil_choice(
    Dimension.DEPTH, "depth_tested", "the depth test is on", *_DEPTH_TEST, StateCall("DepthMask", (False,))
)
_register_depth_stencil_choice(Dimension.DEPTH, "depth_written", "depth is tested and written", *_DEPTH_TEST)
_register_depth_stencil_choice(Dimension.STENCIL, "stencil_tested", "the stencil test is on", *_STENCIL_TEST)
_register_depth_stencil_choice(
    Dimension.STENCIL,
    "stencil_written",
    "stencil is tested and written",
    *_STENCIL_TEST,
    StateCall("StencilOp", (StencilOp.KEEP, StencilOp.KEEP, StencilOp.INCR)),
)
SCISSORED = _register_choice(
    Dimension.SCISSOR, "scissored", "the scissor test is on", calls=(_build_enable_call(GL.SCISSOR_TEST),)
)


def _register_coverage_choice(
    token: str, capability: GL, is_supported: Callable[[Capabilities], object], *calls: StateCall
) -> Choice:
    return _register_choice(
        Dimension.COVERAGE,
        token,
        f"{capability.name} is on",
        None,
        is_supported,
        (_build_enable_call(capability), *calls),
    )


ALPHA_TO_COVERAGE = _register_coverage_choice("alpha_to_coverage", GL.SAMPLE_ALPHA_TO_COVERAGE, _is_always_supported)
ALPHA_TO_ONE = _register_coverage_choice(
    "alpha_to_one", GL.SAMPLE_ALPHA_TO_ONE, lambda capabilities: capabilities.supports_alpha_to_one
)
# The initial coverage value, 1.0, covers every sample.
_register_coverage_choice("sample_coverage", GL.SAMPLE_COVERAGE, _is_always_supported)
_register_coverage_choice(
    "sample_shading",
    GL.SAMPLE_SHADING,
    lambda capabilities: capabilities.supports_sample_shading,
    StateCall("MinSampleShading", (1.0,)),
)
SAMPLE_MASK = _register_coverage_choice(
    "sample_mask",
    GL.SAMPLE_MASK,
    lambda capabilities: capabilities.supports_sample_access,
    StateCall("SampleMaski", (0, 0x6DB6)),
)

DISCARD = _register_choice(Dimension.DISCARD, "discard", "the shader discards")


def _register_shader_choice(
    shader: ShaderVariant, description: str, is_supported: Callable[[Capabilities], object] = _is_always_supported
) -> Choice:
    return _register_choice(Dimension.SHADER, f"shader_{shader.value}", description, shader, is_supported)


_register_shader_choice(ShaderVariant.UNIFORM, "the source comes from a uniform")
_register_shader_choice(ShaderVariant.TEXTURE, "the source comes from a texture")
_register_shader_choice(
    ShaderVariant.UNIFORM_AND_TEXEL, "the shader combines RGB from a uniform with alpha from a texture"
)
_register_shader_choice(ShaderVariant.IN_PARTS, "the shader writes its output components in separate statements")
USED_CHANNELS = _register_choice(
    Dimension.SHADER, "shader_used_channels", "the shader writes only the channels that are used", ShaderVariant.WHOLE
)
ALPHA_0 = _register_shader_choice(ShaderVariant.ALPHA_0, "the shader's alpha is a literal 0")
ALPHA_1 = _register_shader_choice(ShaderVariant.ALPHA_1, "the shader's alpha is a literal 1")
_register_shader_choice(ShaderVariant.MEDIUMP, "the shader's output is mediump")
LOWP = _register_shader_choice(ShaderVariant.LOWP, "the shader's output is lowp")
_register_shader_choice(ShaderVariant.ARRAY, "the shader's output is an array")
_register_shader_choice(ShaderVariant.WRITES_DEPTH, "the shader writes gl_FragDepth", _has_version_3_features)
ESSL_100 = _register_shader_choice(
    ShaderVariant.ESSL_100, "the shader is in GLSL ES 1.00", lambda capabilities: capabilities.supports_essl_100
)
FRAG_DATA = _register_shader_choice(
    ShaderVariant.ESSL_100_ARRAY, "the shader writes gl_FragData", lambda capabilities: capabilities.supports_essl_100
)

OUT_OF_RANGE = _register_choice(Dimension.INPUTS, "out_of_range", "a source color is outside [0, 1]", "out_of_range")

LINES = _register_choice(Dimension.GEOMETRY, "lines", "lines are drawn", Geometry.LINES)
_register_choice(Dimension.GEOMETRY, "triangles", "triangles are drawn", Geometry.CELLS)
_register_choice(Dimension.GEOMETRY, "strip", "a triangle strip is drawn", Geometry.STRIP)

_register_choice(Dimension.DRAW_CALL, "indexed", "the draw is indexed", DrawCallType.INDEXED)
INSTANCED = _register_choice(
    Dimension.DRAW_CALL, "instanced", "the draw is instanced", DrawCallType.INSTANCED, _has_version_3_features
)
_register_choice(
    Dimension.DRAW_CALL, "queried", "an occlusion query is active", DrawCallType.QUERIED, _has_version_3_features
)

OVERLAP_IN_DRAW = _register_choice(Dimension.OVERLAP, "overlap_in_draw", "primitives overlap")
DRAWN_AGAIN = _register_choice(Dimension.OVERLAP, "drawn_again", "the pixels were drawn to before")

SRGB_OFF = _register_choice(
    Dimension.SRGB,
    "srgb_off",
    "FRAMEBUFFER_SRGB is off",
    is_supported=lambda capabilities: capabilities.supports_srgb_write_control,
    calls=(StateCall("Disable", (GL.FRAMEBUFFER_SRGB,)),),
)
DITHER = _register_choice(Dimension.DITHER, "dither", "DITHER is on", calls=(_build_enable_call(GL.DITHER),))

for _letters in ("rgb", "a", "rb", "ga"):
    _mask = MASKS[_letters]
    _description = f"the color mask is {_letters.upper()}"
    _register_choice(Dimension.MASK, f"mask_{_letters}", _description, _mask, calls=(StateCall("ColorMask", _mask),))

for _operation in LogicOp:
    _token = f"logic_{_operation.name.lower()}"
    _register_choice(
        Dimension.LOGIC_OP,
        _token,
        f"the logic op is {_operation.name}",
        _operation,
        lambda capabilities: capabilities.supports_logic_op,
    )


def _register_interleaved_choice(
    token: str,
    operation_description: str,
    value: Any = None,
    is_supported: Callable[[Capabilities], object] = _is_always_supported,
) -> Choice:
    return _register_choice(
        Dimension.INTERLEAVED_OPERATION,
        f"after_{token}",
        f"{operation_description} comes between two draws",
        value,
        is_supported,
    )


CLEAR = _register_interleaved_choice("clear", "a clear")
CLEAR_TO_ZERO = _register_interleaved_choice("clear_to_zero", "a clear to zero")
CLEAR_BUFFER = _register_interleaved_choice("clear_buffer", "glClearBufferfv", is_supported=_has_version_3_features)
MASKED_CLEAR = _register_interleaved_choice("masked_clear", "a masked clear")
SCISSORED_CLEAR = _register_interleaved_choice("scissored_clear", "a scissored clear")
DEPTH_CLEAR = _register_interleaved_choice(
    "depth_clear",
    "a depth clear",
    InterleavedOperation.CLEAR_DEPTH,
    lambda capabilities: capabilities.supports_packed_depth_stencil,
)
BLIT_IN = _register_interleaved_choice("blit_in", "a blit to the framebuffer", is_supported=_has_version_3_features)
BLIT_OUT = _register_interleaved_choice(
    "blit_out", "a blit from the framebuffer", InterleavedOperation.BLIT_OUT, _has_version_3_features
)
RESOLVE = _register_interleaved_choice("resolve", "a resolve", InterleavedOperation.BLIT_OUT, _has_version_3_features)
COPY = _register_interleaved_choice("copy", "glCopyTexSubImage2D", InterleavedOperation.COPY_OUT)
UPLOAD = _register_interleaved_choice("upload", "a texture upload")
_register_interleaved_choice("mipmap", "glGenerateMipmap", InterleavedOperation.MIPMAP)
READ = _register_interleaved_choice("read", "glReadPixels", InterleavedOperation.READ)
_register_interleaved_choice("flush", "glFlush", InterleavedOperation.FLUSH)
_register_interleaved_choice("finish", "glFinish", InterleavedOperation.FINISH)
INVALIDATE = _register_interleaved_choice(
    "invalidate",
    "invalidating another attachment",
    is_supported=lambda capabilities: capabilities.supports_invalidation,
)
OTHER_PROGRAM = _register_interleaved_choice("other_program", "a draw with another program")
OTHER_FRAMEBUFFER = _register_interleaved_choice("other_framebuffer", "a draw to another framebuffer")
_register_interleaved_choice("other_context", "a context switch", InterleavedOperation.OTHER_CONTEXT)

CONSTANTS_24 = _register_choice(Dimension.HISTORY, "constants_24", "24 blend colors were used before", 24)
CONSTANTS_300 = _register_choice(Dimension.HISTORY, "constants_300", "300 blend colors were used before", 300)
STATES_24 = _register_choice(Dimension.HISTORY, "states_24", "24 blend states were used before", 24)
STATES_300 = _register_choice(Dimension.HISTORY, "states_300", "300 blend states were used before", 300)

# The choices in `SECOND_FORMAT_CHOICES` add a framebuffer or attachment of this format, regardless of `Scene.format`.
SECOND_FORMAT = "rgba8"
SECOND_FORMAT_CHOICES = (TWO_BUFFERS, PER_BUFFER, INVALIDATE, OTHER_FRAMEBUFFER, STATES_24, STATES_300)
