"""The color formats, and the conversions between linear values and texel values.

A *texel value* is the integer code for a normalized format, and the number itself for a float or integer format. Arrays
of texel values are float64, which represents all of them exactly. The last axis has the four channels, and a channel
that the format lacks is 0.
"""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from blendcheck.common.errors import create_unknown_name_error
from blendcheck.references.gl import GL
from blendcheck.references.state import normalize_token

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
ChannelBits = tuple[int, int, int, int]
CHANNEL_NAMES = ("red", "green", "blue", "alpha")
IS_ALPHA = np.array([False, False, False, True])


class ComponentType(Enum):
    UNORM = "unorm"
    SNORM = "snorm"
    FLOAT = "float"
    UINT = "unsigned integer"
    INT = "signed integer"


# Maps the bit width of a float channel to (mantissa bit count, exponent of the smallest normal number).
# The 9-bit mantissa of RGB9_E5 includes the leading one, which the other formats do not store.
_FLOAT_LAYOUTS = {32: (23, -126), 16: (10, -14), 11: (6, -14), 10: (5, -14), 9: (8, -14)}
_SHARED_MANTISSA_BITS = 9
_MIN_SHARED_STEP = 2.0**-24
_FLOAT64_EXPONENT_MASK = np.int64(0x7FF << 52)


def convert_srgb_to_linear(encoded: FloatArray) -> FloatArray:
    """Apply the sRGB decoding function of GL 4.6 section 8.24 to `encoded` values in [0, 1]."""
    return np.where(encoded <= 0.04045, encoded / 12.92, ((np.maximum(encoded, 0) + 0.055) / 1.055) ** 2.4)


def convert_linear_to_srgb(linear: FloatArray) -> FloatArray:
    """Apply the sRGB encoding function of GL 4.6 section 17.3.7 to `linear` values in [0, 1].

    The exponent is 1/2.4 instead of the specification's 0.41666, so that decoding and re-encoding preserves every code.
    """
    return np.where(linear < 0.0031308, linear * 12.92, 1.055 * np.maximum(linear, 0) ** (1 / 2.4) - 0.055)


def _floor_to_power_of_two(values: FloatArray) -> FloatArray:
    return (values.view(np.int64) & _FLOAT64_EXPONENT_MASK).view(np.float64)


def _compute_shared_step_size(max_channel: FloatArray) -> FloatArray:
    """Return the value of one mantissa unit of an RGB9_E5 texel whose largest channel is `max_channel`.

    The exponent increases if `max_channel` rounds up to a mantissa of 512 (GL 4.6 section 8.5.2).
    """
    step = np.maximum(_floor_to_power_of_two(max_channel) * 2.0 ** (1 - _SHARED_MANTISSA_BITS), _MIN_SHARED_STEP)
    return np.where(max_channel / step + 0.5 >= 2**_SHARED_MANTISSA_BITS, 2 * step, step)


def _create_channel_array(values: list[float]) -> FloatArray:
    # Return a scalar if all `values` are equal: numpy broadcasts a scalar several times faster than a 4-element array.
    return np.array(values[0] if len(set(values)) == 1 else values, np.float64)


@dataclass(frozen=True)
class Format:
    name: str
    gl_enum: int  # The sized internal format.
    component_type: ComponentType
    bits: ChannelBits
    srgb: bool = False
    bgra: bool = False
    legacy_base_format: GL | None = None  # The base internal format. Set only for compatibility-profile formats.
    intensity: bool = False  # The single channel is red. Some interpretations also use it as alpha.

    @cached_property
    def bit_depth(self) -> int:
        """The bit width of the first channel that the format has."""
        return next(filter(None, self.bits))

    @cached_property
    def linear_format(self) -> "Format":
        """A copy of this format with `srgb` set to False."""
        return replace(self, srgb=False) if self.srgb else self

    def __hash__(self) -> int:
        return hash(self.name)  # Hash only `name`, because formats are dictionary keys in hot loops.

    @property
    def is_plain_rgb(self) -> bool:
        """Whether the format is RGB with equal bit widths and no alpha, which GPUs either pad or do not support."""
        return self.bits == (self.bit_depth, self.bit_depth, self.bit_depth, 0)

    @property
    def is_packed(self) -> bool:
        """Whether the format is normalized and has a channel whose bit width is not a multiple of 8."""
        return self.is_normalized and any(bits % 8 for bits in self.bits)

    @cached_property
    def channel_mask(self) -> BoolArray:
        """A boolean array of shape (4,) that is True for each RGBA channel that the format has."""
        return np.array(self.bits) > 0

    @property
    def has_alpha(self) -> bool:
        return self.bits[3] > 0

    @property
    def has_shared_exponent(self) -> bool:
        """Whether the texels are RGB9_E5. False if the driver allocates wider channels for that format."""
        return self.component_type is ComponentType.FLOAT and self.bit_depth == _SHARED_MANTISSA_BITS

    @property
    def is_integer(self) -> bool:
        return self.component_type in (ComponentType.UINT, ComponentType.INT)

    @property
    def is_normalized(self) -> bool:
        return self.component_type in (ComponentType.UNORM, ComponentType.SNORM)

    @property
    def is_signed(self) -> bool:
        return self.component_type in (ComponentType.SNORM, ComponentType.INT) or (
            self.component_type is ComponentType.FLOAT and self.bit_depth >= 16
        )

    @property
    def error_unit(self) -> str:
        return "ulps" if self.component_type is ComponentType.FLOAT else "codes"

    @cached_property
    def dtype(self) -> str:
        """The name of the smallest common numpy dtype that represents every texel value of this format."""
        if self.component_type is ComponentType.FLOAT:
            return "float32"
        return f"{'' if self.is_signed else 'u'}int{next(width for width in (8, 16, 32) if width >= max(self.bits))}"

    @cached_property
    def _channel_widths(self) -> list[int]:
        # A missing channel is computed with `bit_depth` bits, and is excluded from comparisons.
        return [bits or self.bit_depth for bits in self.bits]

    @cached_property
    def max_value(self) -> FloatArray:
        """The largest finite texel value of each channel."""
        if self.component_type is ComponentType.FLOAT:
            layouts = (_FLOAT_LAYOUTS[width] for width in self._channel_widths)
            return _create_channel_array(
                [(2 - 2.0**-mantissa) * 2.0 ** (1 - exponent) for mantissa, exponent in layouts]
            )
        return _create_channel_array([2 ** (width - self.is_signed) - 1 for width in self._channel_widths])

    @cached_property
    def smallest_normal(self) -> float:
        return float(2.0 ** _FLOAT_LAYOUTS[self.bit_depth][1])

    @cached_property
    def _epsilon(self) -> FloatArray:
        return _create_channel_array([2.0 ** -_FLOAT_LAYOUTS[width][0] for width in self._channel_widths])

    def get_channel_ulp(self, values: FloatArray) -> FloatArray:
        """Return the ULP of each channel of a float format at `values`, regardless of the other channels."""
        return np.maximum(_floor_to_power_of_two(values), self.smallest_normal) * self._epsilon

    def get_step_size(self, texel_values: FloatArray) -> FloatArray:
        """Return the distance between adjacent representable values at `texel_values`: one code or one ULP."""
        if self.component_type is not ComponentType.FLOAT:
            return np.ones(())
        channel_ulp = self.get_channel_ulp(texel_values)
        if not self.has_shared_exponent:
            return channel_ulp
        max_channel = np.clip(texel_values[..., :3].max(axis=-1, keepdims=True), 0, self.max_value)
        return np.where(IS_ALPHA, channel_ulp, _compute_shared_step_size(max_channel))

    def clamp_color(self, linear: FloatArray) -> FloatArray:
        """Clamp `linear` to [0, 1] for unorm formats and [-1, 1] for snorm formats (GL 4.6 section 17.3.6)."""
        if not self.is_normalized:
            return linear
        return np.minimum(np.maximum(linear, -1.0 if self.is_signed else 0.0), 1.0)

    def decode_texels(self, texel_values: FloatArray) -> FloatArray:
        """Convert `texel_values` to linear values. A missing alpha is 1 (GL 4.6 sections 2.3.5.1 and 17.3.6.6)."""
        linear = self.clamp_color(texel_values / self.max_value) if self.is_normalized else texel_values.copy()
        if self.srgb:
            linear[..., :3] = convert_srgb_to_linear(linear[..., :3])
        if not self.has_alpha:
            linear[..., 3] = 1
        return linear

    def encode_color(self, linear: FloatArray) -> FloatArray:
        """Convert `linear` to texel values, with clamping but without rounding."""
        if not self.is_normalized:
            return linear if self.is_signed else np.maximum(linear, 0)
        clamped = self.clamp_color(linear)
        if self.srgb:
            clamped[..., :3] = convert_linear_to_srgb(clamped[..., :3])
        return clamped * self.max_value

    def round_to_nearest(self, unrounded: FloatArray) -> FloatArray:
        """Round `unrounded`, a result of `encode_color`, to the nearest representable texel values."""
        if self.component_type is not ComponentType.FLOAT:
            return np.asarray(np.rint(unrounded) * self.channel_mask + 0.0)
        if self.has_shared_exponent:
            # GL 4.6 section 8.5.2. The format has no infinity or NaN, and ties round up.
            clamped = np.clip(np.nan_to_num(unrounded), 0, self.max_value)
            step = self.get_step_size(clamped)
            return np.asarray(np.floor(clamped / step + 0.5) * step * self.channel_mask)
        # Clamp finite values to `max_value`, which every float format allows (GL 4.6 section 2.3.4).
        finite = np.clip(unrounded, -self.max_value, self.max_value)
        step = self.get_step_size(finite)
        rounded = np.where(np.isinf(unrounded), unrounded, np.rint(finite / step) * step)
        return np.asarray(np.where(self.channel_mask, rounded, 0) + 0.0)

    def quantize_color(self, linear: FloatArray) -> FloatArray:
        return self.round_to_nearest(self.encode_color(linear))


_BLENDABLE_TABLE = (
    Format("r8", 0x8229, ComponentType.UNORM, (8, 0, 0, 0)),
    Format("rg8", 0x822B, ComponentType.UNORM, (8, 8, 0, 0)),
    Format("rgb8", 0x8051, ComponentType.UNORM, (8, 8, 8, 0)),
    Format("rgba8", 0x8058, ComponentType.UNORM, (8, 8, 8, 8)),
    Format("bgra8", 0x93A1, ComponentType.UNORM, (8, 8, 8, 8), bgra=True),
    Format("srgb8_alpha8", 0x8C43, ComponentType.UNORM, (8, 8, 8, 8), srgb=True),
    Format("rgb565", 0x8D62, ComponentType.UNORM, (5, 6, 5, 0)),
    Format("rgba4", 0x8056, ComponentType.UNORM, (4, 4, 4, 4)),
    Format("rgb5_a1", 0x8057, ComponentType.UNORM, (5, 5, 5, 1)),
    Format("rgb10_a2", 0x8059, ComponentType.UNORM, (10, 10, 10, 2)),
    Format("r16", 0x822A, ComponentType.UNORM, (16, 0, 0, 0)),
    Format("rg16", 0x822C, ComponentType.UNORM, (16, 16, 0, 0)),
    Format("rgba16", 0x805B, ComponentType.UNORM, (16, 16, 16, 16)),
    Format("r8_snorm", 0x8F94, ComponentType.SNORM, (8, 0, 0, 0)),
    Format("rg8_snorm", 0x8F95, ComponentType.SNORM, (8, 8, 0, 0)),
    Format("rgba8_snorm", 0x8F97, ComponentType.SNORM, (8, 8, 8, 8)),
    Format("r16_snorm", 0x8F98, ComponentType.SNORM, (16, 0, 0, 0)),
    Format("rg16_snorm", 0x8F99, ComponentType.SNORM, (16, 16, 0, 0)),
    Format("rgba16_snorm", 0x8F9B, ComponentType.SNORM, (16, 16, 16, 16)),
    Format("r11f_g11f_b10f", 0x8C3A, ComponentType.FLOAT, (11, 11, 10, 0)),
    Format("r16f", 0x822D, ComponentType.FLOAT, (16, 0, 0, 0)),
    Format("rg16f", 0x822F, ComponentType.FLOAT, (16, 16, 0, 0)),
    Format("rgba16f", 0x881A, ComponentType.FLOAT, (16, 16, 16, 16)),
    Format("r32f", 0x822E, ComponentType.FLOAT, (32, 0, 0, 0)),
    Format("rg32f", 0x8230, ComponentType.FLOAT, (32, 32, 0, 0)),
    Format("rgba32f", 0x8814, ComponentType.FLOAT, (32, 32, 32, 32)),
)
_INTEGER_TABLE = (
    Format("rgba8ui", 0x8D7C, ComponentType.UINT, (8, 8, 8, 8)),
    Format("rgba8i", 0x8D8E, ComponentType.INT, (8, 8, 8, 8)),
    Format("rgba16ui", 0x8D76, ComponentType.UINT, (16, 16, 16, 16)),
    Format("rgba16i", 0x8D88, ComponentType.INT, (16, 16, 16, 16)),
    Format("rgba32ui", 0x8D70, ComponentType.UINT, (32, 32, 32, 32)),
    Format("rgba32i", 0x8D82, ComponentType.INT, (32, 32, 32, 32)),
)
# Few drivers can render to these formats, so they have script cases but no sweep cases.
_RARE_TABLE = (
    Format("rgb16", 0x8054, ComponentType.UNORM, (16, 16, 16, 0)),
    Format("rgb16f", 0x881B, ComponentType.FLOAT, (16, 16, 16, 0)),
    Format("rgb32f", 0x8815, ComponentType.FLOAT, (32, 32, 32, 0)),
    Format("luminance8", 0x8040, ComponentType.UNORM, (8, 0, 0, 0), legacy_base_format=GL.LUMINANCE),
    Format("luminance8_alpha8", 0x8045, ComponentType.UNORM, (8, 0, 0, 8), legacy_base_format=GL.LUMINANCE_ALPHA),
    Format("alpha8", 0x803C, ComponentType.UNORM, (0, 0, 0, 8), legacy_base_format=GL.ALPHA),
    Format("intensity8", 0x804B, ComponentType.UNORM, (8, 0, 0, 0), legacy_base_format=GL.LUMINANCE, intensity=True),
    Format("rgb9_e5", 0x8C3D, ComponentType.FLOAT, (9, 9, 9, 0)),
)
FORMATS = {color_format.name: color_format for color_format in (*_BLENDABLE_TABLE, *_INTEGER_TABLE, *_RARE_TABLE)}
SizedFormat = IntEnum("SizedFormat", {name.upper(): color_format.gl_enum for name, color_format in FORMATS.items()})  # type: ignore[misc]
BLENDABLE_FORMATS = {color_format.name: color_format for color_format in _BLENDABLE_TABLE}
RARE_FORMATS = {color_format.name: color_format for color_format in _RARE_TABLE}


def parse_format(text: str, *, allow_rare: bool = False) -> Format:
    """Return the blendable format named `text`. `allow_rare` also accepts the names in `RARE_FORMATS`."""
    name = normalize_token(str(text))
    valid_formats = BLENDABLE_FORMATS | RARE_FORMATS if allow_rare else BLENDABLE_FORMATS
    if name not in valid_formats:
        raise create_unknown_name_error("format", name, valid_formats)
    return valid_formats[name]
