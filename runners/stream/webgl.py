"""Translates commands to WebGL method calls, for the browser page and for HTML reproducers."""

from blendcheck.runners.stream.commands import CallCommand, CommandArgument, QueryCommand

_QUERY_METHODS = {
    "glGetFramebufferAttachmentParameteriv": "getFramebufferAttachmentParameter",
    "glGetInternalformativ": "getInternalformatParameter",
}
# The extensions that are enabled when a context is created, unless `ContextConfig.skips_webgl_extensions` is set. Other
# extensions do not
# affect the tested behavior.
EXTENSIONS = (
    "EXT_blend_minmax",
    "EXT_color_buffer_float",
    "EXT_color_buffer_half_float",
    "EXT_float_blend",
    "EXT_render_snorm",
    "EXT_sRGB",
    "EXT_texture_norm16",
    "OES_draw_buffers_indexed",
    "OES_texture_float",
    "OES_texture_half_float",
    "WEBGL_blend_func_extended",
    "WEBGL_color_buffer_float",
    "WEBGL_render_shared_exponent",
)
TYPED_ARRAYS = {
    "uint8": "Uint8Array",
    "int8": "Int8Array",
    "uint16": "Uint16Array",
    "int16": "Int16Array",
    "uint32": "Uint32Array",
    "int32": "Int32Array",
    "float16": "Uint16Array",
    "float32": "Float32Array",
}


def get_method_name(function: str) -> str:
    """Return the WebGL name of `function`. Methods that end in OES belong to the OES_draw_buffers_indexed object."""
    return function[2].lower() + function[3:] if function.startswith("gl") else function


def translate_call(command: CallCommand) -> tuple[str, tuple[CommandArgument, ...]]:
    """Return the WebGL method name and arguments for `command`."""
    function, arguments = command
    match function:
        case "glBufferData":
            return "bufferData", (arguments[0], *arguments[2:])  # WebGL has no size parameter.
        case "glUniform4fv":
            return "uniform4fv", (arguments[0], arguments[2])
        case "glDrawElements":
            return "drawElements", (*arguments[:3], 0)
        case "glClearDepthf":
            return "clearDepth", arguments
    return get_method_name(function), arguments


def translate_query(query: QueryCommand) -> tuple[str, tuple[int, ...]]:
    if query.function in _QUERY_METHODS:
        return _QUERY_METHODS[query.function], query.arguments[:3]
    if not query.size:
        return get_method_name(query.function), query.arguments
    return "getIndexedParameter" if query.function.endswith("i_v") else "getParameter", query.arguments


def get_context_attributes(default_framebuffer_format: str | None) -> dict[str, bool]:
    return {
        "alpha": default_framebuffer_format != "rgb8",
        "antialias": False,
        "depth": False,
        "premultipliedAlpha": False,
        "preserveDrawingBuffer": True,
    }
