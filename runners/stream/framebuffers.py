"""Creates the framebuffers of a script, and fills them with the destination values."""

from dataclasses import dataclass, field

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import ComponentType
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    Draw,
    Framebuffer,
    FramebufferSize,
    Geometry,
    ShaderVariant,
    StorageType,
)
from blendcheck.runners.stream import textures
from blendcheck.runners.stream.commands import DrawTiles, ObjectName
from blendcheck.runners.stream.depth_stencil import attach_depth_stencil, fill_depth_stencil
from blendcheck.runners.stream.drawing import draw_image, prepare_setup_draw
from blendcheck.runners.stream.job_builder import CHECK_FRAMEBUFFER, JobBuilder, ReplyPurpose
from blendcheck.runners.stream.pixels import TileGrid
from blendcheck.runners.stream.textures import Extent, GlImage

# The origin of the tile grid. With ODD, the grid ends at the framebuffer's edges. With LARGE, it crosses a corner
# between the bins of a tile-based GPU.
_GRID_ORIGINS = {FramebufferSize.ODD: (5, 3), FramebufferSize.LARGE: (508, 254)}
_LARGE_MARGIN = 8
_SIZE_LIMITS = {
    StorageType.RENDERBUFFER: GL.MAX_RENDERBUFFER_SIZE,
    StorageType.CUBE_FACE: GL.MAX_CUBE_MAP_TEXTURE_SIZE,
    StorageType.SLICE: GL.MAX_3D_TEXTURE_SIZE,
}
# The allocation size of an attachment, in multiples of the drawn image. MIP_LEVEL adds 4 for its base level.
_IMAGE_COUNTS = {
    StorageType.CUBE_FACE: 6,
    StorageType.MIP_LEVEL: 5,
    **dict.fromkeys((StorageType.ARRAY_LAYER, StorageType.LAYERED, StorageType.SLICE), textures.LAYER_COUNT),
}
_DEPTH_STENCIL_BYTES = 4


@dataclass
class GlFramebuffer:
    """The GL objects and the tile grid of a `Framebuffer`."""

    description: Framebuffer
    name: ObjectName
    grid: TileGrid
    extent: Extent
    images: dict[int, GlImage] = field(default_factory=dict)

    @property
    def read_attachment(self) -> Attachment:
        """The attachment that is the read buffer during the steps of a script."""
        return next(iter(self.description.attachments_by_index.values()))

    def bind_framebuffer(self, builder: JobBuilder, binding: GL = GL.FRAMEBUFFER) -> None:
        builder.add_call("glBindFramebuffer", binding, self.name)


def _list_storages(framebuffer: Framebuffer) -> list[StorageType]:
    return list(map(framebuffer.get_storage, framebuffer.attachments_by_index.values()))


def _compute_layout(framebuffer: Framebuffer, grid: TileGrid) -> tuple[TileGrid, Extent]:
    """Return `grid` moved to its origin in `framebuffer`, and the width and height of `framebuffer`."""
    visible_box = framebuffer.size.visible_box
    x, y = _GRID_ORIGINS.get(framebuffer.size, (-visible_box.x, -visible_box.y))
    width = x + grid.bounding_box.width
    height = y + grid.bounding_box.height
    if framebuffer.size is FramebufferSize.LARGE:
        width += _LARGE_MARGIN
        height += _LARGE_MARGIN
    if StorageType.CUBE_FACE in _list_storages(framebuffer):
        width = height = max(width, height)
    return grid._replace(x=x, y=y), (width, height)


def get_max_side(framebuffer: Framebuffer, capabilities: Capabilities) -> int:
    """Return the largest width or height that the driver's limits allow for `framebuffer`."""
    storages = _list_storages(framebuffer)
    limits = {GL.MAX_VIEWPORT_DIMS, GL.MAX_TEXTURE_SIZE}
    limits.update(_SIZE_LIMITS[storage] for storage in storages if storage in _SIZE_LIMITS)
    if framebuffer.depth_stencil or any(
        framebuffer.is_renderbuffer(attachment, capabilities)
        for attachment in framebuffer.attachments_by_index.values()
    ):
        limits.add(GL.MAX_RENDERBUFFER_SIZE)
    max_side = min(map(capabilities.get_size_limit, limits))
    return max_side // 2 if StorageType.MIP_LEVEL in storages else max_side


def estimate_bytes(framebuffer: Framebuffer, grid: TileGrid) -> int:
    """Return the approximate memory size of the images of `framebuffer`, in bytes."""
    _, (width, height) = _compute_layout(framebuffer, grid)
    pixel_bytes = sum(
        4 * np.dtype(attachment.format.dtype).itemsize for attachment in framebuffer.attachments_by_index.values()
    )
    pixel_bytes += _DEPTH_STENCIL_BYTES * bool(framebuffer.depth_stencil)
    image_count = max(_IMAGE_COUNTS.get(storage, 1) for storage in _list_storages(framebuffer))
    return width * height * pixel_bytes * max(framebuffer.sample_count, 1) * image_count


def set_draw_buffers(builder: JobBuilder, attachments: tuple[int | None, ...]) -> None:
    builder.add_call(
        "glDrawBuffers", [GL.NONE if index is None else GL.COLOR_ATTACHMENT0 + index for index in attachments]
    )


def _create_color_image(
    builder: JobBuilder, gl_framebuffer: GlFramebuffer, attachment: Attachment, *, is_uploaded: bool
) -> GlImage:
    framebuffer = gl_framebuffer.description
    storage = (
        StorageType.RENDERBUFFER
        if framebuffer.is_renderbuffer(attachment, builder.capabilities)
        else framebuffer.get_storage(attachment)
    )
    texel_values = attachment.destination if is_uploaded else None
    has_grid_size = gl_framebuffer.grid.bounding_box == (0, 0, *gl_framebuffer.extent)
    if storage is StorageType.TEXTURE and has_grid_size and not framebuffer.sample_count:
        return textures.create_texture(builder, attachment.format, gl_framebuffer.grid, texel_values)
    image = textures.allocate_image(
        builder, attachment.format, storage, gl_framebuffer.extent, framebuffer.sample_count
    )
    if texel_values is not None:
        textures.upload_texels(builder, image, gl_framebuffer.grid, texel_values)
    return image


def _fill_attachments_by_draw(
    builder: JobBuilder, gl_framebuffer: GlFramebuffer, drawn_indices: list[int], tile_count: int
) -> None:
    framebuffer = gl_framebuffer.description
    outputs = []
    component_types: list[ComponentType | None] = []
    for index in range(max(drawn_indices) + 1):
        attachment = framebuffer.attachments_by_index[index if index in drawn_indices else drawn_indices[0]]
        outputs.append(attachment.get_fill_colors()[None])
        component_types.append(attachment.format.component_type)
    if outputs[0].shape[1] > PIXELS_PER_TILE:
        draw_image(
            builder, Draw(0, tuple(outputs), None, Geometry.RECTANGLE, ShaderVariant.TEXTURE), gl_framebuffer.grid
        )
        return
    draw = Draw(0, tuple(outputs), geometry=framebuffer.default_geometry)
    vertex_range = prepare_setup_draw(
        builder, draw, component_types, is_layered=framebuffer.storage is StorageType.LAYERED
    )
    if gl_framebuffer.grid.x == gl_framebuffer.grid.y == 0:
        builder.commands.append(DrawTiles(tile_count, gl_framebuffer.grid.column_count, *vertex_range))
        return
    for tile_index in range(tile_count):
        builder.add_call("glViewport", *gl_framebuffer.grid.get_viewport(tile_index))
        builder.add_call("glDrawArrays", *vertex_range)


def create_framebuffer(builder: JobBuilder, framebuffer: Framebuffer, grid: TileGrid, tile_count: int) -> GlFramebuffer:
    """Create and bind `framebuffer`. Fill the first `tile_count` tiles with each attachment's destination values."""
    capabilities = builder.capabilities
    drawn_indices = [
        index
        for index, attachment in framebuffer.attachments_by_index.items()
        if framebuffer.is_filled_by_draw(attachment, capabilities)
    ]
    grid, extent = _compute_layout(framebuffer, grid)
    if max(extent) > (max_side := get_max_side(framebuffer, capabilities)):
        raise UnsupportedError(f"the case needs a framebuffer larger than the driver's limit of {max_side} pixels")
    if framebuffer.storage is StorageType.WINDOW:
        gl_framebuffer = GlFramebuffer(framebuffer, ObjectName("Framebuffer", ""), grid, extent)
        gl_framebuffer.bind_framebuffer(builder)
    else:
        gl_framebuffer = GlFramebuffer(framebuffer, builder.create_object("Framebuffer", GL.FRAMEBUFFER), grid, extent)
        for index, attachment in framebuffer.attachments_by_index.items():
            gl_framebuffer.images[index] = _create_color_image(
                builder, gl_framebuffer, attachment, is_uploaded=index not in drawn_indices
            )
            # Index 0 keeps the enum type, so that a reproducer prints its name.
            attachment_point = GL.COLOR_ATTACHMENT0 + index if index else GL.COLOR_ATTACHMENT0
            textures.attach_image(builder, attachment_point, gl_framebuffer.images[index])
    if framebuffer.depth_stencil:
        attach_depth_stencil(builder, framebuffer, extent)
    attachment_indices = range(len(framebuffer.attachments))
    has_multiple_attachments = len(attachment_indices) > 1
    if has_multiple_attachments:
        builder.add_call("glReadBuffer", GL.COLOR_ATTACHMENT0 + min(framebuffer.attachments_by_index))
        set_draw_buffers(
            builder, tuple(index if index in framebuffer.attachments_by_index else None for index in attachment_indices)
        )
    builder.add_query(CHECK_FRAMEBUFFER, ReplyPurpose.FRAMEBUFFER_STATUS)
    if framebuffer.depth_stencil:
        fill_depth_stencil(builder, grid)
    if drawn_indices and has_multiple_attachments:
        set_draw_buffers(
            builder, tuple(index if index in drawn_indices else None for index in range(max(drawn_indices) + 1))
        )
    if drawn_indices:
        _fill_attachments_by_draw(builder, gl_framebuffer, drawn_indices, tile_count)
    if drawn_indices and has_multiple_attachments:
        set_draw_buffers(
            builder, tuple(index if index in framebuffer.attachments_by_index else None for index in attachment_indices)
        )
    return gl_framebuffer
