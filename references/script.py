"""The data types of the two kinds of case, `Sweep` and `Script`.

A runner executes them, and `references.model` computes the expected results of a script.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from blendcheck.references.blending import ALL_CHANNELS, BlendOperation, Color, ColorMask
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import BoolArray, FloatArray, Format
from blendcheck.references.gl import GL
from blendcheck.references.precision import PrecisionQualifier
from blendcheck.references.state import StateArray

TILE_WIDTH = 8
TILE_HEIGHT = 4
PIXELS_PER_TILE = TILE_WIDTH * TILE_HEIGHT
WINDOW_SIZE = 256
PIXEL_Y, PIXEL_X = np.divmod(np.arange(PIXELS_PER_TILE), TILE_WIDTH)


class Box(NamedTuple):
    """A rectangle in pixels, with the origin at the bottom left."""

    x: int
    y: int
    width: int
    height: int

    def get_pixel_mask(self) -> BoolArray:
        """Return a mask of the tile pixels that are inside this box. The array is cached and read-only."""
        return _compute_pixel_mask(self)


@cache
def _compute_pixel_mask(box: Box) -> BoolArray:
    column_mask = (box.x <= PIXEL_X) & (box.x + box.width > PIXEL_X)
    mask = column_mask & (box.y <= PIXEL_Y) & (box.y + box.height > PIXEL_Y)
    mask.flags.writeable = False
    return mask


WHOLE_TILE = Box(0, 0, TILE_WIDTH, TILE_HEIGHT)
# Depth is initialized to 1 and stencil to 0, except in one column of each tile per buffer, where the test can fail.
DEPTH_TEST_COLUMN = Box(6, 0, 1, TILE_HEIGHT)  # Initialized to depth 0.
STENCIL_TEST_COLUMN = Box(2, 0, 1, TILE_HEIGHT)  # Initialized to the stencil value STENCIL_COLUMN_VALUE.
STENCIL_COLUMN_VALUE = 128
DEPTH_SCALE = 0.75  # `ShaderVariant.WRITES_DEPTH` multiplies the fragment depth by this factor.


@dataclass(frozen=True, eq=False)
class TileInputs:
    """The blend inputs of one tile. Arrays have shape (PIXELS_PER_TILE, 4). Colors are linear and exact in float32."""

    source: FloatArray
    second_source: FloatArray
    destination: FloatArray  # Texel values, not linear values.
    constant: Color


@dataclass(frozen=True, eq=False)
class Sweep:
    """Draws `tile` once with each of `states`, at adjacent positions in one framebuffer."""

    color_format: Format
    states: StateArray
    tile: TileInputs
    dual_source: bool

    def build_blend(self, capabilities: Capabilities) -> BlendOperation:
        uses_essl_100 = capabilities.is_es2 or capabilities.prefers_essl_100
        return BlendOperation(
            self.color_format,
            self.states,
            self.tile.source,
            self.tile.constant,
            self.tile.second_source,
            qualifier=PrecisionQualifier.MEDIUMP if uses_essl_100 else PrecisionQualifier.HIGHP,
            may_clamp_constant=capabilities.has_clamped_constant,
        )


class StorageType(Enum):
    """The type of image that is attached to a framebuffer."""

    TEXTURE = "texture"  # Falls back to a renderbuffer if the API does not support the texture.
    IMMUTABLE = "immutable"
    SWIZZLED = "swizzled"
    RENDERBUFFER = "renderbuffer"
    MIP_LEVEL = "mip_level"
    CUBE_FACE = "cube_face"
    ARRAY_LAYER = "array_layer"
    SLICE = "slice"  # One slice of a 3D texture.
    LAYERED = "layered"  # A geometry shader sends the draws to the second layer.
    WINDOW = "window"  # The default framebuffer.


class DepthStencilFormat(IntEnum):
    """The sized internal format of a depth, stencil or depth-stencil attachment."""

    DEPTH_COMPONENT16 = 0x81A5
    DEPTH_COMPONENT24 = 0x81A6
    DEPTH_COMPONENT32F = 0x8CAC
    DEPTH24_STENCIL8 = 0x88F0
    DEPTH32F_STENCIL8 = 0x8CAD
    STENCIL_INDEX8 = 0x8D48

    @property
    def has_depth(self) -> bool:
        return self is not DepthStencilFormat.STENCIL_INDEX8

    @property
    def has_stencil(self) -> bool:
        packed_formats = (DepthStencilFormat.DEPTH24_STENCIL8, DepthStencilFormat.DEPTH32F_STENCIL8)
        return self in packed_formats or not self.has_depth


class FramebufferSize(Enum):
    FITTED = "fitted"  # The minimum size that contains all tiles.
    ODD = "odd"
    LARGE = "large"
    TINY = "tiny"  # TINY and ONE_PIXEL contain only the top right corner of one tile.
    ONE_PIXEL = "one_pixel"

    @property
    def visible_box(self) -> Box:
        """The region of a tile that is inside the framebuffer."""
        if self is FramebufferSize.TINY:
            return Box(5, 1, 3, 3)
        if self is FramebufferSize.ONE_PIXEL:
            return Box(7, 3, 1, 1)
        return WHOLE_TILE


@dataclass(frozen=True, eq=False)
class Attachment:
    format: Format
    destination: FloatArray  # The initial texel values of every tile, of shape (pixels, 4).
    # Overrides `Framebuffer.storage`. Neither may be LAYERED or WINDOW, which apply to all attachments.
    storage: StorageType | None = None

    def get_fill_colors(self) -> FloatArray:
        """Return the linear colors of a draw that writes `destination`.

        If `format` has no alpha, alpha is 0.25 instead of 1, to detect a driver that reads a padding channel as alpha.
        """
        colors = self.format.decode_texels(self.destination).astype(np.float32).astype(np.float64)
        if not self.format.has_alpha:
            colors[:, 3] = 0.25
        return colors


@dataclass(frozen=True, eq=False)
class Framebuffer:
    attachments: tuple[Attachment | None, ...]
    sample_count: int = 0
    storage: StorageType = StorageType.TEXTURE
    size: FramebufferSize = FramebufferSize.FITTED
    depth_stencil: DepthStencilFormat | None = None

    @cached_property
    def attachments_by_index(self) -> dict[int, Attachment]:
        return {index: attachment for index, attachment in enumerate(self.attachments) if attachment}

    @property
    def default_geometry(self) -> "Geometry":
        """POINTS, or CELLS if the framebuffer is multisampled or smaller than a tile.

        Points do not cover every sample, and drivers round points that are just outside the framebuffer into it.
        """
        return Geometry.CELLS if self.sample_count or self.size.visible_box != WHOLE_TILE else Geometry.POINTS

    def get_storage(self, attachment: Attachment) -> StorageType:
        return attachment.storage or self.storage

    def get_image_kind(self, storage: StorageType | None = None) -> str:
        """Return the key in `Capabilities.image_bits` of an attachment whose `Attachment.storage` is `storage`."""
        storage_name = (storage or self.storage).value
        return f"multisample_{storage_name}" if self.sample_count else storage_name

    def is_renderbuffer(self, attachment: Attachment, capabilities: Capabilities) -> bool:
        if self.storage is StorageType.WINDOW:
            return False
        if self.sample_count and not capabilities.supports_sample_access:
            return True
        is_requested = self.get_storage(attachment) is StorageType.RENDERBUFFER
        return is_requested or capabilities.needs_renderbuffer(attachment.format)

    def supports_upload(self, attachment: Attachment, capabilities: Capabilities) -> bool:
        return not (
            self.sample_count or self.storage is StorageType.WINDOW or self.is_renderbuffer(attachment, capabilities)
        )

    def is_filled_by_draw(self, attachment: Attachment, capabilities: Capabilities) -> bool:
        """Return whether `attachment` is initialized by a draw instead of an upload.

        A draw is required if uploads are unsupported, and to write the padding channel of a format without alpha.
        """
        return not (self.supports_upload(attachment, capabilities) and attachment.format.has_alpha)


@dataclass(frozen=True)
class StateCall:
    """A GL state call. `name` omits the `gl` prefix.

    If `buffer` is not None, the indexed variant is called, with the extension suffix `suffix`.
    """

    name: str
    arguments: tuple[int | float | str, ...] = ()
    buffer: int | None = None
    suffix: str = ""


@dataclass(frozen=True)
class Query:
    """A GL state query for `parameter`.

    `getter` is "Integer", "Float" or "Boolean" for glGet, "Enabled" for glIsEnabled, or "Internalformat" for
    glGetInternalformativ of an RGBA8 renderbuffer.
    """

    parameter: GL
    getter: str = "Integer"
    buffer: int | None = None
    suffix: str = ""


@dataclass(frozen=True)
class GetError:
    """Reads and clears all GL error flags with glGetError."""


class Geometry(Enum):
    POINTS = "points"  # One point per pixel.
    LINES = "lines"  # One line per pixel.
    CELLS = "cells"  # Two triangles per pixel.
    STRIP = "strip"  # Two triangles per pixel, drawn as a triangle strip.
    RECTANGLE = "rectangle"  # Two triangles over the whole tile.


class ShaderVariant(Enum):
    """How the fragment shader reads and writes its color. The input is a varying unless the variant names another."""

    WHOLE = "whole"
    UNIFORM = "uniform"
    TEXTURE = "texture"
    UNIFORM_AND_TEXEL = "uniform_and_texel"  # The uniform's RGB, with the texel's alpha.
    IN_PARTS = "in_parts"
    ALPHA_0 = "alpha_0"  # Alpha is a literal.
    ALPHA_1 = "alpha_1"
    MEDIUMP = "mediump"
    LOWP = "lowp"
    ARRAY = "array"
    WRITES_DEPTH = "writes_depth"
    ESSL_100 = "essl_100"
    ESSL_100_ARRAY = "essl_100_array"  # gl_FragData

    @property
    def reads_uniform(self) -> bool:
        return self in (ShaderVariant.UNIFORM, ShaderVariant.UNIFORM_AND_TEXEL)

    @property
    def reads_texture(self) -> bool:
        return self in (ShaderVariant.TEXTURE, ShaderVariant.UNIFORM_AND_TEXEL)

    @property
    def reads_varying(self) -> bool:
        return not (self.reads_uniform or self.reads_texture)


class DrawCallType(Enum):
    ARRAYS = "arrays"
    INDEXED = "indexed"
    INSTANCED = "instanced"  # Two instances that cover the same pixels.
    QUERIED = "queried"  # The draw is issued while an occlusion query is active.


class OutputBinding(Enum):
    """How the fragment outputs get their locations and indices."""

    LAYOUT = "layout"
    API_CALL = "api_call"  # glBindFragDataLocationIndexed


class SideEffect(Enum):
    """A memory write of the fragment shader. Its result is not read, but it disables some driver optimizations."""

    NONE = "none"
    STORAGE_BUFFER = "storage_buffer"
    IMAGE = "image"


@dataclass(frozen=True, eq=False)
class Draw:
    tile_index: int
    # One array of shape (passes, pixels, 4) per fragment output. All passes cover the same pixels in one draw call.
    outputs: tuple[FloatArray, ...]
    second_source: FloatArray | None = None
    geometry: Geometry = Geometry.POINTS
    shader: ShaderVariant = ShaderVariant.WHOLE
    keep_mask: BoolArray | None = None  # Shape (PIXELS_PER_TILE,). The shader discards the pixels that are False.
    advanced_layout: bool = False  # The shader declares blend_support_all_equations.
    output_mask: ColorMask = ALL_CHANNELS  # The components that the shader writes.
    call_type: DrawCallType = DrawCallType.ARRAYS
    depth: float = 0.5
    omitted_outputs: frozenset[int] = frozenset()  # The indices in `outputs` that the shader does not declare.
    output_binding: OutputBinding = OutputBinding.LAYOUT
    side_effect: SideEffect = SideEffect.NONE
    early_fragment_tests: bool = False

    @property
    def fragment_depth(self) -> float:
        """The depth that is tested. Early fragment tests ignore gl_FragDepth (GL 4.6 section 14.9.4)."""
        is_replaced = self.shader is ShaderVariant.WRITES_DEPTH and not self.early_fragment_tests
        return self.depth * DEPTH_SCALE if is_replaced else self.depth

    @property
    def has_extended_interface(self) -> bool:
        """Whether the shader has a declaration that GLSL ES 1.00 cannot express."""
        has_custom_outputs = bool(self.omitted_outputs) or self.output_binding is not OutputBinding.LAYOUT
        return has_custom_outputs or self.side_effect is not SideEffect.NONE or self.early_fragment_tests

    def has_output(self, buffer: int) -> bool:
        return buffer < len(self.outputs) and buffer not in self.omitted_outputs

    def is_essl_100(self, framebuffer: Framebuffer, capabilities: Capabilities) -> bool:
        """Return whether the shader uses GLSL ES 1.00. With `prefers_essl_100`, it does unless the draw needs 3.00."""
        if capabilities.is_es2 or self.shader in (ShaderVariant.ESSL_100, ShaderVariant.ESSL_100_ARRAY):
            return True
        if not capabilities.prefers_essl_100 or len(self.outputs) > 1 or self.advanced_layout:
            return False
        if self.shader is ShaderVariant.WRITES_DEPTH or framebuffer.storage is StorageType.LAYERED:
            return False
        if self.has_extended_interface:
            return False
        return not any(attachment.format.is_integer for attachment in framebuffer.attachments_by_index.values())

    def get_precision_qualifier(self, framebuffer: Framebuffer, capabilities: Capabilities) -> PrecisionQualifier:
        """Return the precision of the shader output. Desktop GL ignores precision qualifiers, so it is HIGHP there."""
        if capabilities.is_desktop:
            return PrecisionQualifier.HIGHP
        if self.shader is ShaderVariant.LOWP:
            return PrecisionQualifier.LOWP
        if self.shader is ShaderVariant.MEDIUMP or self.is_essl_100(framebuffer, capabilities):
            return PrecisionQualifier.MEDIUMP
        return PrecisionQualifier.HIGHP


@dataclass(frozen=True)
class BindFramebuffer:
    framebuffer_index: int


@dataclass(frozen=True)
class DrawBuffers:
    """A glDrawBuffers call. `attachments` has the attachment index of each draw buffer, or None for GL_NONE."""

    attachments: tuple[int | None, ...]


@dataclass(frozen=True)
class Scissor:
    tile_index: int
    box: Box


@dataclass(frozen=True)
class Clear:
    color: Color
    buffer: int | None = None  # The draw buffer index for glClearBuffer, or None for glClear.


@dataclass(frozen=True, eq=False)
class Upload:
    """Uploads `texel_values` to the tile `tile_index` of attachment 0."""

    tile_index: int
    texel_values: FloatArray


@dataclass(frozen=True, eq=False)
class Blit:
    """Blits `texel_values` from a framebuffer of the same format to the tile `tile_index` of the only draw buffer."""

    tile_index: int
    texel_values: FloatArray


@dataclass(frozen=True)
class Invalidate:
    attachment_index: int


class InterleavedOperation(Enum):
    """An operation that must not modify the color attachments or the blend state."""

    BLIT_OUT = "glBlitFramebuffer to another framebuffer"  # Resolves a multisample framebuffer.
    COPY_OUT = "glCopyTexSubImage2D"
    READ = "glReadPixels"
    UPLOAD_OTHER_TEXTURE = "glTexSubImage2D on another texture"
    MIPMAP = "glGenerateMipmap on another texture"
    CLEAR_DEPTH = "glClear of depth and stencil"
    FLUSH = "glFlush"
    FINISH = "glFinish"
    OTHER_CONTEXT = "a switch to another context and back"


Step = (
    StateCall
    | Query
    | GetError
    | Draw
    | BindFramebuffer
    | DrawBuffers
    | Scissor
    | Clear
    | Upload
    | Blit
    | Invalidate
    | InterleavedOperation
)


class DrawBufferTracker:
    """Tracks the bound framebuffer and the attachment index of each of its draw buffers."""

    def __init__(self, framebuffers: "list[Framebuffer] | tuple[Framebuffer, ...]") -> None:
        self._framebuffers = framebuffers
        self._draw_buffers_by_framebuffer: dict[int, tuple[int | None, ...]] = {}
        self.bound_index = 0

    def apply_step(self, step: Step) -> None:
        if isinstance(step, BindFramebuffer):
            self.bound_index = step.framebuffer_index
        elif isinstance(step, DrawBuffers):
            self._draw_buffers_by_framebuffer[self.bound_index] = step.attachments

    @property
    def framebuffer(self) -> Framebuffer:
        return self._framebuffers[self.bound_index]

    @property
    def draw_buffers(self) -> tuple[int | None, ...]:
        if self.bound_index not in self._draw_buffers_by_framebuffer:
            attachments = enumerate(self.framebuffer.attachments)
            self._draw_buffers_by_framebuffer[self.bound_index] = tuple(
                index if attachment else None for index, attachment in attachments
            )
        return self._draw_buffers_by_framebuffer[self.bound_index]

    def list_active_buffers(self) -> list[tuple[int, int, Attachment]]:
        """Return (draw buffer index, attachment index, attachment) for each draw buffer that has an attachment."""
        attachments = self.framebuffer.attachments_by_index
        return [
            (buffer, index, attachments[index])
            for buffer, index in enumerate(self.draw_buffers)
            if index in attachments
        ]


@dataclass(frozen=True, eq=False)
class Script:
    """A sequence of `steps`, executed after `reset.build_initial_calls` with framebuffer 0 bound.

    Every attachment is read back once, after the last step.
    """

    framebuffers: tuple[Framebuffer, ...]
    steps: tuple[Step, ...]
    is_large: bool = False  # The script has one tile, repeated over WINDOW_SIZE x WINDOW_SIZE pixels.
    needs_new_context: bool = False  # Run `steps` in a new context, with no WebGL extension enabled.

    @property
    def pixel_count(self) -> int:
        """The number of pixels per tile. If it exceeds PIXELS_PER_TILE, the script is one draw of a whole image."""
        return max(
            (
                len(attachment.destination)
                for framebuffer in self.framebuffers
                for attachment in framebuffer.attachments_by_index.values()
            ),
            default=0,
        )

    @property
    def formats(self) -> list[Format]:
        return [
            attachment.format
            for framebuffer in self.framebuffers
            for attachment in framebuffer.attachments_by_index.values()
        ]

    @cached_property
    def tile_counts(self) -> list[int]:
        """The number of tiles in each of `framebuffers`."""
        counts = [1] * len(self.framebuffers)
        buffer_tracker = DrawBufferTracker(self.framebuffers)
        for step in self.steps:
            buffer_tracker.apply_step(step)
            if isinstance(step, Draw | Upload | Blit | Scissor):
                counts[buffer_tracker.bound_index] = max(counts[buffer_tracker.bound_index], step.tile_index + 1)
        return counts
