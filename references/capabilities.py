"""The properties of a GL context, and the features that its version and extensions provide.

No feature depends on the vendor or renderer string.
"""

import sys
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal, get_args

from blendcheck.common.errors import UnsupportedError
from blendcheck.references.formats import FORMATS, ChannelBits, ComponentType, Format
from blendcheck.references.gl import GL
from blendcheck.references.state import (
    ADVANCED_EQUATIONS,
    BASIC_FACTORS,
    CONSTANT_FACTORS,
    DUAL_SOURCE_FACTORS,
    WEIGHTED_EQUATIONS,
    BlendState,
    Equation,
    Factor,
)

ApiFamily = Literal["gl", "es", "webgl"]
# ES 2.0 requires at least one of these formats to be color-renderable (section 4.4.5).
_ES2_FORMATS = ("rgba4", "rgb5_a1", "rgb565")
_SHARED_EXPONENT_EXTENSIONS = (
    "QCOM_render_shared_exponent",
    "WEBGL_render_shared_exponent",
    "APPLE_color_buffer_packed_float",
)


class FormatSupport(Enum):
    UNSUPPORTED = "absent"  # Using the format raises a GL error.
    OPTIONAL = "optional"  # The driver may report the format as not renderable.
    REQUIRED = "promised"  # The API version or an advertised extension requires the format.


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    vendor: str
    renderer: str
    version: str
    api_family: ApiFamily
    api_version: tuple[int, int]  # The actual GL or ES version. WebGL 1 is ES (2, 0), and WebGL 2 is ES (3, 0).
    extensions: frozenset[str] = frozenset()  # Extension names without the GL_ prefix.
    max_draw_buffers: int = 1
    max_dual_source_draw_buffers: int = 0
    constant_reads_back_clamped: bool = False
    half_float_read_type: int = 0  # ES 2.0 only: the driver's preferred glReadPixels type for RGBA16F.
    # The actual channel bit widths of each renderable format, by format name.
    format_bits: dict[str, ChannelBits] = field(default_factory=dict)
    # The supported sample counts greater than 1, by format name.
    sample_counts: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The bit widths that differ from `format_bits`, by format name and then by `Framebuffer.get_image_kind`.
    image_bits: dict[str, dict[str, ChannelBits]] = field(default_factory=dict)
    depth_sample_counts: tuple[int, ...] = ()  # The sample counts greater than 1 that DEPTH24_STENCIL8 supports.
    # The sample counts that differ from `depth_sample_counts`, by `DepthStencilFormat` name.
    depth_format_sample_counts: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Limit values by GL enum name. A missing key means no limit.
    size_limits: dict[str, int] = field(default_factory=dict)
    default_framebuffer_formats: tuple[str, ...] = ()  # The formats available for the default framebuffer.
    compatibility_profile: bool = False  # Whether a second context with the compatibility profile can be created.
    prefers_essl_100: bool = False  # An ES 2.0 context was requested, although `api_version` may be higher.

    def __post_init__(self) -> None:
        if self.api_family not in get_args(ApiFamily):
            raise ValueError(f"api_family must be one of {', '.join(get_args(ApiFamily))}; got {self.api_family!r}")

    def has_extension(self, *extensions: str) -> bool:
        """Return whether at least one of `extensions` is supported."""
        return not self.extensions.isdisjoint(extensions)

    def is_version_at_least(self, *, gl: tuple[int, int] | None = None, es: tuple[int, int] | None = None) -> bool:
        min_version = gl if self.is_desktop else es
        return min_version is not None and self.api_version >= min_version

    # API identity, for API-specific names and rules. To test for a feature, use a `supports_*` property instead.

    @property
    def is_desktop(self) -> bool:
        return self.api_family == "gl"

    @property
    def is_webgl(self) -> bool:
        return self.api_family == "webgl"

    @property
    def is_es2(self) -> bool:
        return self.api_version < (3, 0)

    # Blending.

    @property
    def supports_dual_source(self) -> bool:
        return self.is_desktop or self.has_extension("EXT_blend_func_extended", "WEBGL_blend_func_extended")

    @property
    def supports_min_max(self) -> bool:
        return not self.is_es2 or self.has_extension("EXT_blend_minmax")

    @property
    def supports_advanced_blend(self) -> bool:
        return self.is_version_at_least(es=(3, 2)) or self.has_extension("KHR_blend_equation_advanced")

    @property
    def supports_advanced_blend_shaders(self) -> bool:
        """False on ES 2.0, because blendcheck's GLSL ES 1.00 shaders cannot declare the blend_support qualifiers."""
        return self.supports_advanced_blend and not self.is_es2

    @property
    def is_advanced_blend_coherent(self) -> bool:
        return self.has_extension("KHR_blend_equation_advanced_coherent")

    @property
    def is_advanced_blend_single_buffer(self) -> bool:
        return not self.has_extension("NVX_blend_equation_advanced_multi_draw_buffers")

    @property
    def is_advanced_layout_required(self) -> bool:
        """False with NV_blend_equation_advanced, which provides the same equations without a layout qualifier."""
        return not self.has_extension("NV_blend_equation_advanced")

    @property
    def supports_float32_blend(self) -> bool:
        return self.is_desktop or self.has_extension("EXT_float_blend")

    @property
    def may_clamp_constant(self) -> bool:
        """Whether the specification lets glBlendColor clamp its arguments."""
        if self.api_family == "es":
            return self.is_es2 and not self.has_extension("EXT_color_buffer_half_float")
        return not self.is_version_at_least(gl=(4, 2))

    @property
    def must_clamp_constant(self) -> bool:
        return self.is_es2 and not self.has_extension("EXT_color_buffer_half_float", "WEBGL_color_buffer_float")

    @property
    def has_clamped_constant(self) -> bool:
        """Whether glBlendColor may clamp its arguments and the BLEND_COLOR query returns clamped values."""
        return self.may_clamp_constant and self.constant_reads_back_clamped

    # Pipeline stages before and after blending.

    @property
    def supports_srgb_write_control(self) -> bool:
        return self.is_desktop or self.has_extension("EXT_sRGB_write_control")

    @property
    def is_srgb_write_initially_enabled(self) -> bool:
        return not self.is_desktop

    @property
    def supports_logic_op(self) -> bool:
        return self.is_desktop

    @property
    def may_apply_logic_op_to_srgb(self) -> bool:
        """True on GL 3.3 to 4.1, which exempt only float formats. GL 4.2 section 4.1.10 also exempts sRGB formats."""
        return self.supports_logic_op and not self.is_version_at_least(gl=(4, 2))

    def is_srgb_blit_lossless(self, *, srgb_writes: bool) -> bool:
        """Return whether a blit between sRGB images preserves texel values when FRAMEBUFFER_SRGB is `srgb_writes`.

        A blit never decodes in GL 4.2 (section 4.3.2) and always decodes in GL 4.3 (section 18.3.1). In both versions,
        it encodes only if FRAMEBUFFER_SRGB is enabled.
        """
        return not self.is_desktop or self.api_version != ((4, 2) if srgb_writes else (4, 3))

    @property
    def supports_sample_count_query(self) -> bool:
        """Whether glGetInternalformativ exists."""
        return self.is_version_at_least(gl=(4, 2), es=(3, 0))

    @property
    def supports_alpha_to_one(self) -> bool:
        return self.is_desktop

    @property
    def supports_sample_access(self) -> bool:
        """Whether glSampleMaski and texelFetch on multisample textures are available."""
        return self.is_version_at_least(gl=(3, 2), es=(3, 1))

    @property
    def supports_sample_shading(self) -> bool:
        return self.is_version_at_least(gl=(4, 0), es=(3, 2))

    @property
    def may_dither_one_code_lower(self) -> bool:
        """Whether dithering may store one code less than an exactly representable value (ES 2.0 section 4.1.7)."""
        return self.is_es2

    @property
    def supports_draw_buffer_reordering(self) -> bool:
        return self.is_desktop

    @property
    def supports_unattached_draw_buffers(self) -> bool:
        """False before GL 4.1, where a draw buffer that has no attachment makes the framebuffer incomplete."""
        return self.is_version_at_least(gl=(4, 1), es=(3, 0))

    # Framebuffers, shaders and other operations.

    @property
    def supports_version_3_features(self) -> bool:
        """Whether the features that ES 3.0 added to ES 2.0 are available.

        These are sized, float, array and 3D textures, rendering to mip levels, blits, instancing and occlusion queries.
        """
        return not self.is_es2

    @property
    def supports_immutable_textures(self) -> bool:
        return self.is_version_at_least(gl=(4, 2), es=(3, 0)) or self.has_extension("ARB_texture_storage")

    @property
    def supports_texture_swizzle(self) -> bool:
        return self.supports_version_3_features and not self.is_webgl

    @property
    def supports_geometry_shaders(self) -> bool:
        return self.is_version_at_least(gl=(3, 2), es=(3, 2))

    @property
    def supports_invalidation(self) -> bool:
        return self.is_version_at_least(gl=(4, 3), es=(3, 0)) or self.has_extension("ARB_invalidate_subdata")

    @property
    def supports_packed_depth_stencil(self) -> bool:
        return self.supports_version_3_features or self.is_webgl or self.has_extension("OES_packed_depth_stencil")

    @property
    def supports_stencil_textures(self) -> bool:
        return self.is_version_at_least(gl=(4, 4), es=(3, 2))

    def get_depth_sample_counts(self, format_name: str) -> tuple[int, ...]:
        """Return the sample counts greater than 1 of the `DepthStencilFormat` named `format_name`."""
        return self.depth_format_sample_counts.get(format_name, self.depth_sample_counts)

    @property
    def supports_negative_snorm_readback(self) -> bool:
        """False on ES and before GL 4.2, where glReadPixels may clamp BYTE and SHORT results to [0, 1]."""
        return self.is_version_at_least(gl=(4, 2))

    @property
    def supports_output_binding_calls(self) -> bool:
        """Whether glBindFragDataLocationIndexed is available for shaders that declare their outputs."""
        return self.is_desktop or (not self.is_es2 and self.has_extension("EXT_blend_func_extended"))

    @property
    def supports_early_fragment_tests(self) -> bool:
        return self.is_version_at_least(gl=(4, 2), es=(3, 1))

    @property
    def supports_fragment_side_effects(self) -> bool:
        """Whether a fragment shader can write to one storage buffer and one image. ES 3.1 allows limits of 0."""
        return self.is_version_at_least(gl=(4, 3), es=(3, 2))

    @property
    def supports_essl_100(self) -> bool:
        return not self.is_desktop

    @property
    def requires_extension_enabling(self) -> bool:
        return self.is_webgl

    @property
    def supports_indexed_is_enabled(self) -> bool:
        return not self.is_webgl

    @property
    def supports_indexed_boolean_queries(self) -> bool:
        return self.api_family != "es" or self.is_version_at_least(es=(3, 1))

    def list_indexed_suffixes(self, function_name: str) -> list[str]:
        """Return the extension suffixes of the indexed variants of `function_name`, such as "BlendFunc"."""
        if self.is_desktop and not function_name.startswith("Blend"):
            return [""]
        suffixes = []
        if self.is_version_at_least(gl=(4, 0), es=(3, 2)):
            suffixes.append("")
        if self.is_desktop:
            if self.has_extension("ARB_draw_buffers_blend"):
                suffixes.append("ARB")
        elif not self.is_es2:
            suffixes += [vendor for vendor in ("OES", "EXT") if self.has_extension(f"{vendor}_draw_buffers_indexed")]
        return suffixes

    # Blend state validation.

    @property
    def supports_all_basic_states(self) -> bool:
        """Whether every combination of blend factors and non-advanced equations is valid."""
        return self.supports_dual_source and self.supports_min_max and not self.is_webgl

    def accepts_factor(self, value: int, *, destination: bool) -> bool:
        if value in DUAL_SOURCE_FACTORS or (value == Factor.SRC_ALPHA_SATURATE and destination and self.is_es2):
            return self.supports_dual_source
        return value in BASIC_FACTORS

    def accepts_equation(self, value: int, *, separate: bool) -> bool:
        if value in ADVANCED_EQUATIONS:
            return self.supports_advanced_blend and not separate
        return value in WEIGHTED_EQUATIONS or (value in (Equation.MIN, Equation.MAX) and self.supports_min_max)

    def forbids_factor_combination(self, factors: list[int]) -> bool:
        """Return whether the RGB `factors` mix constant color and constant alpha on WebGL (WebGL 1.0 section 6.15)."""
        return self.is_webgl and len({Factor(factor).is_alpha for factor in factors if factor in CONSTANT_FACTORS}) == 2

    def forbids_color_mask(self, color_format: Format, mask: tuple[bool, ...]) -> bool:
        """Return whether a draw or clear with `mask` is an error for `color_format` (WEBGL_render_shared_exponent)."""
        return self.is_webgl and color_format.has_shared_exponent and len(set(mask[:3])) > 1

    def may_forbid_color_mask(self, color_format: Format, mask: tuple[bool, ...]) -> bool:
        """Like `forbids_color_mask`, but by the extension's revision of June 2026, which also compares alpha."""
        return self.is_webgl and color_format.has_shared_exponent and len(set(mask)) > 1

    def get_unsupported_reason(self, state: BlendState) -> str | None:
        """Return the reason why the context does not support `state`, or None if it does."""
        for index, factor in enumerate(state.factors):
            if not self.accepts_factor(factor, destination=index % 2 == 1):
                if factor in DUAL_SOURCE_FACTORS:
                    return "SRC1 factors require the blend_func_extended extension"
                return f"{factor.name} as a destination factor requires the blend_func_extended extension"
        if state.is_advanced:
            return (
                None if self.supports_advanced_blend_shaders else "the driver does not support advanced blend equations"
            )
        if not all(self.accepts_equation(equation, separate=True) for equation in state.equations):
            return "MIN and MAX require EXT_blend_minmax"
        if self.forbids_factor_combination([state.src_rgb, state.dst_rgb]):
            return "WebGL does not allow constant color with constant alpha in the RGB factors"
        return None

    # Formats.

    def get_format_support(self, color_format: Format) -> FormatSupport:
        """Return whether rendering to `color_format` is required, optional or unsupported."""
        if color_format.legacy_base_format:
            return FormatSupport.OPTIONAL if self.compatibility_profile else FormatSupport.UNSUPPORTED
        if self.is_desktop:
            return self._get_desktop_support(color_format)
        if color_format.bgra:
            return (
                FormatSupport.OPTIONAL
                if self.has_extension("EXT_texture_format_BGRA8888")
                else FormatSupport.UNSUPPORTED
            )
        if self.is_es2:
            return self._get_es2_support(color_format)
        return self._get_es3_support(color_format)

    def _get_desktop_support(self, color_format: Format) -> FormatSupport:
        if color_format.bits == (5, 6, 5, 0) and not (
            self.api_version >= (4, 1) or self.has_extension("ARB_ES2_compatibility")
        ):
            return FormatSupport.UNSUPPORTED
        if color_format.bit_depth < 8 and self.api_version < (4, 2):
            return FormatSupport.OPTIONAL
        if color_format.component_type is ComponentType.SNORM or color_format.bgra or color_format.is_plain_rgb:
            return FormatSupport.OPTIONAL
        return FormatSupport.REQUIRED

    def _get_es3_support(self, color_format: Format) -> FormatSupport:
        if color_format.has_shared_exponent:
            is_renderable = self.has_extension(*_SHARED_EXPONENT_EXTENSIONS)
            return FormatSupport.REQUIRED if is_renderable else FormatSupport.UNSUPPORTED
        if color_format.component_type is ComponentType.FLOAT:
            if not color_format.is_plain_rgb and (
                self.api_version >= (3, 2) or self.has_extension("EXT_color_buffer_float")
            ):
                return FormatSupport.REQUIRED
            # EXT_color_buffer_half_float does not require any specific format to be renderable.
            if (
                color_format.bit_depth == 16
                and self.has_extension("EXT_color_buffer_half_float")
                and not color_format.is_plain_rgb
            ):
                return FormatSupport.OPTIONAL
            return FormatSupport.UNSUPPORTED
        if (
            color_format.is_normalized
            and color_format.bit_depth == 16
            and (color_format.is_plain_rgb or not self.has_extension("EXT_texture_norm16"))
        ):
            return FormatSupport.UNSUPPORTED
        if color_format.component_type is ComponentType.SNORM and not self.has_extension("EXT_render_snorm"):
            return FormatSupport.UNSUPPORTED
        return FormatSupport.REQUIRED

    def _get_es2_support(self, color_format: Format) -> FormatSupport:
        if self.is_webgl and color_format.name == "rgba8":
            return FormatSupport.REQUIRED
        if color_format.name in _ES2_FORMATS:
            has_required_format = any(name in self.format_bits for name in _ES2_FORMATS)
            return FormatSupport.OPTIONAL if has_required_format or self.is_webgl else FormatSupport.REQUIRED
        if (
            color_format.component_type is ComponentType.FLOAT
            and color_format.has_alpha
            and color_format.bit_depth == 16
        ):
            is_available = self.has_extension("EXT_color_buffer_half_float") and self.has_extension(
                "OES_texture_half_float"
            )
        elif color_format.component_type is ComponentType.FLOAT:
            is_available = color_format.has_alpha and self.has_extension("WEBGL_color_buffer_float")
        elif color_format.srgb:
            is_available = self.has_extension("EXT_sRGB")
        elif color_format.component_type is ComponentType.UNORM and color_format.bit_depth == 8:
            is_available = color_format.bits[2] > 0 or self.has_extension("EXT_texture_rg")
        else:
            is_available = False
        return FormatSupport.OPTIONAL if is_available else FormatSupport.UNSUPPORTED

    def resolve_format(self, name: str, image_kind: str = "") -> Format:
        """Return the format `name` with the bit widths that the driver allocates for it.

        `image_kind` is a key of `image_bits`; by default the widths are those of `format_bits`. Raise UnsupportedError
        if the format is not renderable.
        """
        nominal_format = FORMATS[name]
        if name not in self.format_bits and self.get_format_support(nominal_format) is not FormatSupport.REQUIRED:
            raise UnsupportedError(f"the driver cannot render to {name}")
        bits = self.image_bits.get(name, {}).get(image_kind) or self.format_bits.get(name, nominal_format.bits)
        return nominal_format if bits == nominal_format.bits else replace(nominal_format, bits=bits)

    def get_size_limit(self, limit: GL) -> int:
        return self.size_limits.get(limit.name, sys.maxsize)

    @property
    def default_format_name(self) -> str:
        """The name "rgba8", or that of a renderable 16-bit format if an ES 2.0 driver cannot render to RGBA8."""
        if not self.is_es2:
            return "rgba8"
        return next((name for name in ("rgba8", *_ES2_FORMATS) if name in self.format_bits), "rgba4")

    def needs_renderbuffer(self, color_format: Format) -> bool:
        """ES 2.0 textures have no sized formats, so only a renderbuffer guarantees a packed `color_format`."""
        return self.is_es2 and color_format.name in _ES2_FORMATS

    def is_blending_unsupported(self, color_format: Format) -> bool:
        """Return whether `color_format` is 32-bit float and cannot be blended (ES 3.2 section 15.1.5)."""
        return (
            color_format.component_type is ComponentType.FLOAT
            and color_format.bit_depth == 32
            and not self.supports_float32_blend
        )


def require_feature(is_supported: object, feature_name: str) -> None:
    if not is_supported:
        raise UnsupportedError(f"the driver does not support {feature_name}")
