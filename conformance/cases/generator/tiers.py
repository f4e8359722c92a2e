"""The capability tiers on which the corpus covers every feasible pair.

A pair is first covered in the lowest tier that has it. So a missing feature does not reduce the coverage of the others,
and a driver bug in a rare feature does not hide bugs in the common ones.
"""

from dataclasses import replace
from functools import cache
from typing import Any

from blendcheck.references.capabilities import Capabilities, FormatSupport
from blendcheck.references.default_capabilities import SAMPLE_COUNTS, get_default_capabilities
from blendcheck.references.formats import FORMATS, ComponentType

_ADVANCED = "KHR_blend_equation_advanced KHR_blend_equation_advanced_coherent"
_WEBGL_2 = "EXT_color_buffer_float OES_draw_buffers_indexed"
_ES = f"{_WEBGL_2} EXT_float_blend EXT_blend_func_extended EXT_sRGB_write_control EXT_texture_norm16"


def _build_tier(
    api: str, extensions: str, sample_counts: tuple[int, ...] = (4,), *, has_snorm: bool = False, **overrides: Any
) -> Capabilities:
    capabilities = replace(get_default_capabilities(api), extensions=frozenset(extensions.split()), **overrides)
    formats = [
        color_format
        for color_format in FORMATS.values()
        if capabilities.get_format_support(color_format) is not FormatSupport.UNSUPPORTED
        and (has_snorm or color_format.component_type is not ComponentType.SNORM)
    ]
    multisample_formats = [item for item in formats if not (item.is_integer or item.bgra or item.legacy_base_format)]
    window_formats = ("rgba8", "rgb8") if capabilities.is_webgl else capabilities.default_framebuffer_formats
    return replace(
        capabilities,
        format_bits={color_format.name: color_format.bits for color_format in formats},
        sample_counts={color_format.name: sample_counts for color_format in multisample_formats},
        default_framebuffer_formats=window_formats,
    )


@cache
def get_capability_tiers() -> dict[str, Capabilities]:
    return {
        "WebGL 1": _build_tier("webgl1", "EXT_blend_minmax", ()),
        "WebGL 2": _build_tier("webgl2", _WEBGL_2),
        "ES 3.1 with dual-source blending": _build_tier("gles3", _ES, api_version=(3, 1)),
        "ES 3.2": _build_tier("gles3", f"{_ES} {_ADVANCED}"),
        "GL 4.6 core, without snorm": _build_tier("gl", "", compatibility_profile=False),
        "GL 4.6 with advanced equations": _build_tier("gl", _ADVANCED, has_snorm=True),
        "GL 4.6 with every sample count": _build_tier("gl", _ADVANCED, SAMPLE_COUNTS, has_snorm=True),
        "WebGL 2 with more extensions": _build_tier(
            "webgl2", f"{_WEBGL_2} EXT_float_blend WEBGL_blend_func_extended WEBGL_render_shared_exponent"
        ),
    }
