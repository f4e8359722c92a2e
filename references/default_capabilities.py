"""The capabilities of a fully featured driver for each API, for operations that run without a GL context."""

from dataclasses import replace

from blendcheck.references.capabilities import ApiFamily, Capabilities, FormatSupport
from blendcheck.references.formats import FORMATS

_FORMAT_EXTENSIONS = (
    "EXT_color_buffer_float EXT_color_buffer_half_float EXT_float_blend EXT_texture_norm16 EXT_render_snorm"
)
_ES2_EXTENSIONS = "EXT_blend_minmax EXT_color_buffer_half_float OES_texture_half_float EXT_sRGB"
_ADVANCED_BLEND_EXTENSIONS = "KHR_blend_equation_advanced KHR_blend_equation_advanced_coherent"
# Maps each --api value to (API family, version, space-separated extension names).
_APIS: dict[str, tuple[ApiFamily, tuple[int, int], str]] = {
    "gl": ("gl", (4, 6), f"ARB_draw_buffers_blend {_ADVANCED_BLEND_EXTENSIONS}"),
    "gles3": (
        "es",
        (3, 2),
        f"{_FORMAT_EXTENSIONS} {_ADVANCED_BLEND_EXTENSIONS} OES_draw_buffers_indexed EXT_draw_buffers_indexed "
        "EXT_blend_func_extended EXT_sRGB_write_control EXT_texture_format_BGRA8888",
    ),
    "gles2": ("es", (2, 0), f"{_ES2_EXTENSIONS} EXT_texture_rg EXT_texture_format_BGRA8888 OES_packed_depth_stencil"),
    "webgl2": ("webgl", (3, 0), f"{_FORMAT_EXTENSIONS} OES_draw_buffers_indexed WEBGL_blend_func_extended"),
    "webgl1": (
        "webgl",
        (2, 0),
        f"{_ES2_EXTENSIONS} WEBGL_color_buffer_float EXT_float_blend WEBGL_blend_func_extended",
    ),
}
SAMPLE_COUNTS: tuple[int, ...] = (2, 4, 8, 16)


def get_default_capabilities(api: str) -> Capabilities:
    api_family, api_version, extensions = _APIS[api]
    capabilities = Capabilities(
        vendor="unknown",
        renderer="unknown",
        version=api,
        api_family=api_family,
        api_version=api_version,
        extensions=frozenset(extensions.split()),
        max_draw_buffers=1 if api_version < (3, 0) else 8,
        max_dual_source_draw_buffers=1,
        depth_sample_counts=SAMPLE_COUNTS,
        compatibility_profile=api_family == "gl",
    )
    format_bits = {
        name: color_format.bits
        for name, color_format in FORMATS.items()
        if capabilities.get_format_support(color_format) is not FormatSupport.UNSUPPORTED
    }
    sample_counts = dict.fromkeys(format_bits, SAMPLE_COUNTS) if capabilities.supports_version_3_features else {}
    return replace(
        capabilities,
        format_bits=format_bits,
        sample_counts=sample_counts,
        default_framebuffer_formats=("rgba8", "rgb8", "rgb565"),
    )
