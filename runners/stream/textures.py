"""Creates, fills and attaches the textures and renderbuffers of a framebuffer."""

from typing import NamedTuple

from blendcheck.references.formats import FloatArray, Format, SizedFormat
from blendcheck.references.gl import GL
from blendcheck.references.script import StorageType
from blendcheck.runners.stream import pixels
from blendcheck.runners.stream.commands import ObjectName
from blendcheck.runners.stream.job_builder import JobBuilder
from blendcheck.runners.stream.pixels import TileGrid

Extent = tuple[int, int]
LAYER_COUNT = 3
DRAWN_LAYER = 1
_DRAWN_FACE = GL.TEXTURE_CUBE_MAP_NEGATIVE_Y
_BINDINGS = {
    StorageType.CUBE_FACE: GL.TEXTURE_CUBE_MAP,
    StorageType.ARRAY_LAYER: GL.TEXTURE_2D_ARRAY,
    StorageType.LAYERED: GL.TEXTURE_2D_ARRAY,
    StorageType.SLICE: GL.TEXTURE_3D,
}


class GlImage(NamedTuple):
    name: ObjectName
    format: Format
    storage: StorageType
    binding: GL

    @property
    def mip_level(self) -> int:
        return 1 if self.storage is StorageType.MIP_LEVEL else 0

    @property
    def has_layers(self) -> bool:
        return self.binding in (GL.TEXTURE_2D_ARRAY, GL.TEXTURE_3D)

    @property
    def image_target(self) -> GL:
        """The `target` argument of glTexSubImage2D and glFramebufferTexture2D."""
        return _DRAWN_FACE if self.storage is StorageType.CUBE_FACE else self.binding


def set_nearest_filter(builder: JobBuilder, binding: GL = GL.TEXTURE_2D) -> None:
    for parameter in (GL.TEXTURE_MIN_FILTER, GL.TEXTURE_MAG_FILTER):
        builder.add_call("glTexParameteri", binding, parameter, GL.NEAREST)


def create_texture(
    builder: JobBuilder, color_format: Format, grid: TileGrid, texel_values: FloatArray | None = None
) -> GlImage:
    """Create and bind a mutable 2D texture with the size of `grid`, and upload `texel_values` if set."""
    name = builder.create_object("Texture", GL.TEXTURE_2D)
    internal_format, pixel_format, pixel_type, _ = pixels.get_transfer_format(color_format, builder.capabilities)
    data = None if texel_values is None else pixels.pack_texels(color_format, builder.capabilities, texel_values, grid)
    builder.add_call(
        "glTexImage2D", GL.TEXTURE_2D, 0, internal_format, *grid.bounding_box[2:], 0, pixel_format, pixel_type, data
    )
    return GlImage(name, color_format, StorageType.TEXTURE, GL.TEXTURE_2D)


def create_renderbuffer(builder: JobBuilder, internal_format: int, extent: Extent, sample_count: int = 0) -> ObjectName:
    name = builder.create_object("Renderbuffer", GL.RENDERBUFFER)
    if sample_count:
        builder.add_call("glRenderbufferStorageMultisample", GL.RENDERBUFFER, sample_count, internal_format, *extent)
    else:
        builder.add_call("glRenderbufferStorage", GL.RENDERBUFFER, internal_format, *extent)
    return name


def create_multisample_texture(
    builder: JobBuilder, internal_format: int, extent: Extent, sample_count: int, storage: StorageType
) -> ObjectName:
    name = builder.create_object("Texture", GL.TEXTURE_2D_MULTISAMPLE)
    is_mutable = builder.capabilities.is_desktop and storage is not StorageType.IMMUTABLE
    function = "glTexImage2DMultisample" if is_mutable else "glTexStorage2DMultisample"
    builder.add_call(function, GL.TEXTURE_2D_MULTISAMPLE, sample_count, internal_format, *extent, True)
    return name


def allocate_image(
    builder: JobBuilder, color_format: Format, storage: StorageType, extent: Extent, sample_count: int = 0
) -> GlImage:
    sized_format = SizedFormat(color_format.gl_enum)
    if storage is StorageType.RENDERBUFFER:
        return GlImage(
            create_renderbuffer(builder, sized_format, extent, sample_count), color_format, storage, GL.RENDERBUFFER
        )
    if sample_count:
        name = create_multisample_texture(builder, sized_format, extent, sample_count, storage)
        return GlImage(name, color_format, storage, GL.TEXTURE_2D_MULTISAMPLE)
    binding = _BINDINGS.get(storage, GL.TEXTURE_2D)
    image = GlImage(builder.create_object("Texture", binding), color_format, storage, binding)
    internal_format, pixel_format, pixel_type, _ = pixels.get_transfer_format(color_format, builder.capabilities)
    width, height = extent
    if storage is StorageType.IMMUTABLE:
        builder.add_call("glTexStorage2D", binding, 1, sized_format, width, height)
    elif image.has_layers:
        builder.add_call(
            "glTexImage3D", binding, 0, internal_format, width, height, LAYER_COUNT, 0, pixel_format, pixel_type, None
        )
    elif storage is StorageType.CUBE_FACE:
        for face_index in range(6):
            face_target = GL.TEXTURE_CUBE_MAP_POSITIVE_X + face_index
            builder.add_call(
                "glTexImage2D", face_target, 0, internal_format, width, height, 0, pixel_format, pixel_type, None
            )
    elif storage is StorageType.MIP_LEVEL:
        builder.add_call("glTexParameteri", binding, GL.TEXTURE_MAX_LEVEL, 1)
        builder.add_call(
            "glTexImage2D", binding, 0, internal_format, 2 * width, 2 * height, 0, pixel_format, pixel_type, None
        )
        builder.add_call("glTexImage2D", binding, 1, internal_format, width, height, 0, pixel_format, pixel_type, None)
    else:
        builder.add_call("glTexImage2D", binding, 0, internal_format, width, height, 0, pixel_format, pixel_type, None)
    set_nearest_filter(builder, binding)
    if storage is StorageType.SWIZZLED:
        # A texture swizzle affects only sampling, so it must not change blending.
        builder.add_call("glTexParameteri", binding, GL.TEXTURE_SWIZZLE_R, GL.ALPHA)
        builder.add_call("glTexParameteri", binding, GL.TEXTURE_SWIZZLE_A, GL.RED)
    return image


def upload_texels(builder: JobBuilder, image: GlImage, grid: TileGrid, texel_values: FloatArray) -> None:
    _, pixel_format, pixel_type, _ = pixels.get_transfer_format(image.format, builder.capabilities)
    data = pixels.pack_texels(image.format, builder.capabilities, texel_values, grid)
    x, y, width, height = grid.visible_box
    builder.add_call("glBindTexture", image.binding, image.name)
    builder.add_call("glPixelStorei", GL.UNPACK_ALIGNMENT, 1)
    if image.has_layers:
        builder.add_call(
            "glTexSubImage3D", image.binding, 0, x, y, DRAWN_LAYER, width, height, 1, pixel_format, pixel_type, data
        )
    else:
        builder.add_call(
            "glTexSubImage2D", image.image_target, image.mip_level, x, y, width, height, pixel_format, pixel_type, data
        )


def attach_image(builder: JobBuilder, attachment_point: int, image: GlImage) -> None:
    """Attach `image` to `attachment_point` of the bound framebuffer."""
    if image.storage is StorageType.RENDERBUFFER:
        builder.add_call("glFramebufferRenderbuffer", GL.FRAMEBUFFER, attachment_point, GL.RENDERBUFFER, image.name)
    elif image.storage is StorageType.LAYERED:
        builder.add_call("glFramebufferTexture", GL.FRAMEBUFFER, attachment_point, image.name, 0)
    elif image.has_layers:
        builder.add_call("glFramebufferTextureLayer", GL.FRAMEBUFFER, attachment_point, image.name, 0, DRAWN_LAYER)
    else:
        builder.add_call(
            "glFramebufferTexture2D", GL.FRAMEBUFFER, attachment_point, image.image_target, image.name, image.mip_level
        )


def create_scratch_framebuffer(builder: JobBuilder, color_format: Format, extent: Extent) -> tuple[ObjectName, GlImage]:
    """Create and bind a framebuffer with one uninitialized color attachment."""
    framebuffer = builder.create_object("Framebuffer", GL.FRAMEBUFFER)
    storage = StorageType.RENDERBUFFER if builder.capabilities.needs_renderbuffer(color_format) else StorageType.TEXTURE
    image = allocate_image(builder, color_format, storage, extent)
    attach_image(builder, GL.COLOR_ATTACHMENT0, image)
    return framebuffer, image
