"""The parameter and result types of every GL function that a command may call, for all executors and reproducers."""

from enum import Enum

# The version of the command set and its wire encoding. Increment it when existing agent builds become incompatible.
PROTOCOL_VERSION = 2


class ParameterType(Enum):
    INT = "any integer of up to 32 bits: an enum, a size or a boolean"
    FLOAT = "GLfloat"
    DOUBLE = "GLdouble"
    SIZE = "GLsizeiptr or a buffer offset, which is as wide as a pointer"
    OBJECT = "an `ObjectName`"
    DATA = "a pointer to an array, or None for a null pointer"
    TEXT = "a string"
    SOURCE = "a string, passed as glShaderSource takes it: a count of 1, a list of strings, and no lengths"
    LIST = "a list of integers, passed as a count and a pointer"


def _make_int_types(count: int) -> tuple[ParameterType, ...]:
    return (ParameterType.INT,) * count


_COLOR_TYPES = (ParameterType.FLOAT,) * 4
_INDEXED_SUFFIXES = ("", "ARB", "EXT", "OES")
# The integer parameter count of each function that also has an indexed form, which adds a draw buffer index.
_INDEXED_FUNCTIONS = {
    "glBlendEquation": 1,
    "glBlendEquationSeparate": 2,
    "glBlendFunc": 2,
    "glBlendFuncSeparate": 4,
    "glColorMask": 4,
    "glDisable": 1,
    "glEnable": 1,
}

# The parameter types of each function of a `CallCommand`.
PARAMETER_TYPES: dict[str, tuple[ParameterType, ...]] = {
    **{function: _make_int_types(count) for function, count in _INDEXED_FUNCTIONS.items()},
    **{
        f"{name}i{suffix}": _make_int_types(count + 1)
        for name, count in _INDEXED_FUNCTIONS.items()
        for suffix in _INDEXED_SUFFIXES
    },
    "glAttachShader": (ParameterType.OBJECT, ParameterType.OBJECT),
    "glBeginQuery": (ParameterType.INT, ParameterType.OBJECT),
    "glBindAttribLocation": (ParameterType.OBJECT, ParameterType.INT, ParameterType.TEXT),
    "glBindBuffer": (ParameterType.INT, ParameterType.OBJECT),
    "glBindBufferBase": (*_make_int_types(2), ParameterType.OBJECT),
    **{
        f"glBindFragDataLocationIndexed{suffix}": (ParameterType.OBJECT, *_make_int_types(2), ParameterType.TEXT)
        for suffix in ("", "EXT")
    },
    "glBindFramebuffer": (ParameterType.INT, ParameterType.OBJECT),
    "glBindImageTexture": (ParameterType.INT, ParameterType.OBJECT, *_make_int_types(5)),
    "glBindRenderbuffer": (ParameterType.INT, ParameterType.OBJECT),
    "glBindTexture": (ParameterType.INT, ParameterType.OBJECT),
    "glBlendBarrier": (),
    "glBlendBarrierKHR": (),
    "glBlendColor": _COLOR_TYPES,
    "glBlitFramebuffer": _make_int_types(10),
    "glBufferData": (ParameterType.INT, ParameterType.SIZE, ParameterType.DATA, ParameterType.INT),
    "glClampColor": _make_int_types(2),
    "glClear": _make_int_types(1),
    "glClearBufferfv": (*_make_int_types(2), ParameterType.DATA),
    "glClearBufferiv": (*_make_int_types(2), ParameterType.DATA),
    "glClearBufferuiv": (*_make_int_types(2), ParameterType.DATA),
    "glClearColor": _COLOR_TYPES,
    "glClearDepth": (ParameterType.DOUBLE,),
    "glClearDepthf": (ParameterType.FLOAT,),
    "glClearStencil": _make_int_types(1),
    "glCompileShader": (ParameterType.OBJECT,),
    "glCopyTexSubImage2D": _make_int_types(8),
    "glCreateProgram": (),
    "glCreateShader": _make_int_types(1),
    "glDepthFunc": _make_int_types(1),
    "glDepthMask": _make_int_types(1),
    "glDisableVertexAttribArray": _make_int_types(1),
    "glDrawArrays": _make_int_types(3),
    "glDrawArraysInstanced": _make_int_types(4),
    "glDrawBuffers": (ParameterType.LIST,),
    "glDrawElements": (*_make_int_types(3), ParameterType.DATA),
    "glEnableVertexAttribArray": _make_int_types(1),
    "glEndQuery": _make_int_types(1),
    "glFinish": (),
    "glFlush": (),
    "glFramebufferRenderbuffer": (*_make_int_types(3), ParameterType.OBJECT),
    "glFramebufferTexture": (*_make_int_types(2), ParameterType.OBJECT, ParameterType.INT),
    "glFramebufferTexture2D": (*_make_int_types(3), ParameterType.OBJECT, ParameterType.INT),
    "glFramebufferTextureLayer": (*_make_int_types(2), ParameterType.OBJECT, *_make_int_types(2)),
    "glGenerateMipmap": _make_int_types(1),
    "glGetUniformLocation": (ParameterType.OBJECT, ParameterType.TEXT),
    "glInvalidateFramebuffer": (ParameterType.INT, ParameterType.LIST),
    "glLinkProgram": (ParameterType.OBJECT,),
    "glLogicOp": _make_int_types(1),
    "glMinSampleShading": (ParameterType.FLOAT,),
    "glPixelStorei": _make_int_types(2),
    "glReadBuffer": _make_int_types(1),
    "glRenderbufferStorage": _make_int_types(4),
    "glRenderbufferStorageMultisample": _make_int_types(5),
    "glSampleCoverage": (ParameterType.FLOAT, ParameterType.INT),
    "glSampleMaski": _make_int_types(2),
    "glScissor": _make_int_types(4),
    "glShaderSource": (ParameterType.OBJECT, ParameterType.SOURCE),
    "glStencilFunc": _make_int_types(3),
    "glStencilMask": _make_int_types(1),
    "glStencilOp": _make_int_types(3),
    "glTexImage2D": (*_make_int_types(8), ParameterType.DATA),
    "glTexImage2DMultisample": _make_int_types(6),
    "glTexImage3D": (*_make_int_types(9), ParameterType.DATA),
    "glTexParameteri": _make_int_types(3),
    "glTexStorage2D": _make_int_types(5),
    "glTexStorage2DMultisample": _make_int_types(6),
    "glTexSubImage2D": (*_make_int_types(8), ParameterType.DATA),
    "glTexSubImage3D": (*_make_int_types(10), ParameterType.DATA),
    "glUniform4fv": (ParameterType.OBJECT, ParameterType.INT, ParameterType.DATA),
    "glUseProgram": (ParameterType.OBJECT,),
    "glVertexAttribPointer": (*_make_int_types(5), ParameterType.SIZE),
    "glViewport": _make_int_types(4),
}

# The numpy dtype of the result of each function of a `QueryCommand`. All their arguments are integers.
QUERY_DTYPES: dict[str, str] = {
    "glCheckFramebufferStatus": "int32",
    "glGetBooleani_v": "uint8",
    "glGetBooleanv": "uint8",
    "glGetError": "int32",
    "glGetFloatv": "float32",
    "glGetFramebufferAttachmentParameteriv": "int32",
    **{f"glGetGraphicsResetStatus{suffix}": "int32" for suffix in ("", "ARB", "EXT", "KHR")},
    "glGetIntegeri_v": "int32",
    "glGetIntegerv": "int32",
    "glGetInternalformativ": "int32",
    "glGetInternalformatSampleivNV": "int32",
    "glIsEnabled": "uint8",
    **{f"glIsEnabledi{suffix}": "uint8" for suffix in _INDEXED_SUFFIXES},
}

# The suffix of the glGen* and glDelete* functions for each object type of `CreateObject` and `DeleteObject`.
OBJECT_TYPE_PLURALS = {
    "Buffer": "Buffers",
    "Framebuffer": "Framebuffers",
    "Query": "Queries",
    "Renderbuffer": "Renderbuffers",
    "Texture": "Textures",
}
