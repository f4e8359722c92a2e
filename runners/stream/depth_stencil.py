"""Creates, attaches and initializes the depth-stencil image of a framebuffer."""

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    DEPTH_TEST_COLUMN,
    STENCIL_COLUMN_VALUE,
    STENCIL_TEST_COLUMN,
    TILE_HEIGHT,
    TILE_WIDTH,
    DepthStencilFormat,
    Framebuffer,
    StorageType,
)
from blendcheck.runners.stream import textures
from blendcheck.runners.stream.job_builder import JobBuilder
from blendcheck.runners.stream.pixels import TileGrid
from blendcheck.runners.stream.textures import Extent

# The `format` and `type` arguments of glTexImage3D (ES 3.2 table 8.2).
_TRANSFER_FORMATS = {
    DepthStencilFormat.DEPTH_COMPONENT16: (GL.DEPTH_COMPONENT, GL.UNSIGNED_SHORT),
    DepthStencilFormat.DEPTH_COMPONENT24: (GL.DEPTH_COMPONENT, GL.UNSIGNED_INT),
    DepthStencilFormat.DEPTH_COMPONENT32F: (GL.DEPTH_COMPONENT, GL.FLOAT),
    DepthStencilFormat.DEPTH24_STENCIL8: (GL.DEPTH_STENCIL, GL.UNSIGNED_INT_24_8),
    DepthStencilFormat.DEPTH32F_STENCIL8: (GL.DEPTH_STENCIL, GL.FLOAT_32_UNSIGNED_INT_24_8_REV),
    DepthStencilFormat.STENCIL_INDEX8: (GL.STENCIL_INDEX, GL.UNSIGNED_BYTE),
}


def has_texture_format(depth_stencil: DepthStencilFormat, capabilities: Capabilities) -> bool:
    return depth_stencil.has_depth or capabilities.supports_stencil_textures


def _get_attachment_point(depth_stencil: DepthStencilFormat) -> GL:
    if depth_stencil.has_depth and depth_stencil.has_stencil:
        return GL.DEPTH_STENCIL_ATTACHMENT
    return GL.DEPTH_ATTACHMENT if depth_stencil.has_depth else GL.STENCIL_ATTACHMENT


def _attach_layered_texture(builder: JobBuilder, depth_stencil: DepthStencilFormat, extent: Extent) -> None:
    name = builder.create_object("Texture", GL.TEXTURE_2D_ARRAY)
    size = (*extent, textures.LAYER_COUNT)
    transfer_format = _TRANSFER_FORMATS[depth_stencil]
    builder.add_call("glTexImage3D", GL.TEXTURE_2D_ARRAY, 0, depth_stencil, *size, 0, *transfer_format, None)
    builder.add_call("glFramebufferTexture", GL.FRAMEBUFFER, _get_attachment_point(depth_stencil), name, 0)


def _attach_multisample_texture(
    builder: JobBuilder, depth_stencil: DepthStencilFormat, extent: Extent, sample_count: int
) -> None:
    name = textures.create_multisample_texture(builder, depth_stencil, extent, sample_count, StorageType.TEXTURE)
    attachment_point = _get_attachment_point(depth_stencil)
    builder.add_call("glFramebufferTexture2D", GL.FRAMEBUFFER, attachment_point, GL.TEXTURE_2D_MULTISAMPLE, name, 0)


def _attach_renderbuffer(
    builder: JobBuilder, depth_stencil: DepthStencilFormat, extent: Extent, sample_count: int
) -> None:
    capabilities = builder.capabilities
    internal_format: int = depth_stencil
    attachment_points = [_get_attachment_point(depth_stencil)]
    if attachment_points == [GL.DEPTH_STENCIL_ATTACHMENT]:
        if not capabilities.is_webgl:
            attachment_points = [GL.DEPTH_ATTACHMENT, GL.STENCIL_ATTACHMENT]  # ES 2.0 has no combined attachment point.
        elif capabilities.is_es2:
            internal_format = GL.DEPTH_STENCIL
    name = textures.create_renderbuffer(builder, internal_format, extent, sample_count)
    for attachment_point in attachment_points:
        builder.add_call("glFramebufferRenderbuffer", GL.FRAMEBUFFER, attachment_point, GL.RENDERBUFFER, name)


def attach_depth_stencil(builder: JobBuilder, framebuffer: Framebuffer, extent: Extent) -> None:
    """Attach an image of the format `framebuffer.depth_stencil` to the bound framebuffer.

    The image is a texture if the first color image is layered or a multisample texture, otherwise a renderbuffer.
    """
    capabilities = builder.capabilities
    depth_stencil = framebuffer.depth_stencil
    assert depth_stencil
    first_attachment = next(iter(framebuffer.attachments_by_index.values()))
    is_color_texture = not framebuffer.is_renderbuffer(first_attachment, capabilities)
    if framebuffer.storage is StorageType.LAYERED:
        _attach_layered_texture(builder, depth_stencil, extent)
    elif framebuffer.sample_count and is_color_texture and has_texture_format(depth_stencil, capabilities):
        _attach_multisample_texture(builder, depth_stencil, extent, framebuffer.sample_count)
    else:
        _attach_renderbuffer(builder, depth_stencil, extent, framebuffer.sample_count)


def _set_clear_depth(builder: JobBuilder, depth: float) -> None:
    builder.add_call("glClearDepth" if builder.capabilities.is_desktop else "glClearDepthf", depth)


def fill_depth_stencil(builder: JobBuilder, grid: TileGrid) -> None:
    """Clear to depth 1 and stencil 0, except for `DEPTH_TEST_COLUMN` and `STENCIL_TEST_COLUMN` of each tile in `grid`.

    The clear values are restored to their defaults, 1 and 0.
    """
    builder.add_call("glClear", GL.DEPTH_BUFFER_BIT | GL.STENCIL_BUFFER_BIT)
    builder.add_call("glEnable", GL.SCISSOR_TEST)
    _set_clear_depth(builder, 0.0)
    builder.add_call("glClearStencil", STENCIL_COLUMN_VALUE)
    for column in range(grid.column_count):
        for column_box, buffer_bit in (
            (DEPTH_TEST_COLUMN, GL.DEPTH_BUFFER_BIT),
            (STENCIL_TEST_COLUMN, GL.STENCIL_BUFFER_BIT),
        ):
            builder.add_call(
                "glScissor", grid.x + column * TILE_WIDTH + column_box.x, grid.y, 1, grid.row_count * TILE_HEIGHT
            )
            builder.add_call("glClear", buffer_bit)
    _set_clear_depth(builder, 1.0)
    builder.add_call("glClearStencil", 0)
    builder.add_call("glDisable", GL.SCISSOR_TEST)
