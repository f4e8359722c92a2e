"""Reads back each color attachment, either directly or through a copy of the image or of each sample."""

from collections.abc import Iterator

from blendcheck.references.formats import Format
from blendcheck.references.gl import GL
from blendcheck.references.reset import build_reset_calls
from blendcheck.references.script import StorageType
from blendcheck.runners.stream import meshes, pixels, shaders, textures
from blendcheck.runners.stream.commands import Primitive, ProgramSource, UseProgram
from blendcheck.runners.stream.framebuffers import GlFramebuffer
from blendcheck.runners.stream.job_builder import GET_ERROR, ImageRead, JobBuilder, ReplyPurpose


def _copy_image_with_shader(
    builder: JobBuilder, gl_framebuffer: GlFramebuffer, fetch_program: ProgramSource, uniform_value: float
) -> None:
    builder.add_state_calls(build_reset_calls(builder.capabilities))
    first_vertex = builder.use_program(UseProgram(fetch_program, (uniform_value,) * 4), meshes.RECTANGLE_VERTICES)
    builder.add_call("glViewport", *gl_framebuffer.grid.bounding_box)
    builder.add_call("glDrawArrays", Primitive.TRIANGLES, first_vertex, len(meshes.RECTANGLE_VERTICES))


def blit_framebuffer(builder: JobBuilder, source: tuple[int, ...], destination: tuple[int, ...]) -> None:
    """Blit from the bound read framebuffer to the bound draw framebuffer. Each box is (x, y, width, height)."""
    corners = [(x, y, x + width, y + height) for x, y, width, height in (source, destination)]
    builder.add_call("glBlitFramebuffer", *corners[0], *corners[1], GL.COLOR_BUFFER_BIT, GL.NEAREST)


def _make_srgb_blit_lossless(builder: JobBuilder) -> None:
    """Set FRAMEBUFFER_SRGB if the API version preserves the texel values of an sRGB blit with only one setting."""
    if not builder.capabilities.is_srgb_blit_lossless(srgb_writes=True):
        builder.add_call("glDisable", GL.FRAMEBUFFER_SRGB)
    elif not builder.capabilities.is_srgb_blit_lossless(srgb_writes=False):
        builder.add_call("glEnable", GL.FRAMEBUFFER_SRGB)


def _iter_readable_samples(
    builder: JobBuilder, gl_framebuffer: GlFramebuffer, attachment_index: int, readback_format: Format
) -> Iterator[int]:
    """For each sample of an attachment, bind a framebuffer that contains that sample, and yield the sample index."""
    framebuffer = gl_framebuffer.description
    color_format = framebuffer.attachments_by_index[attachment_index].format
    if framebuffer.storage is StorageType.LAYERED:
        # glReadPixels reads layer 0 of a layered framebuffer, so attach the drawn layer separately.
        builder.create_object("Framebuffer", GL.FRAMEBUFFER)
        textures.attach_image(
            builder,
            GL.COLOR_ATTACHMENT0,
            gl_framebuffer.images[attachment_index]._replace(storage=StorageType.ARRAY_LAYER),
        )
    if not framebuffer.sample_count and readback_format == color_format:
        yield 0
        return
    image = gl_framebuffer.images[attachment_index]
    scratch_framebuffer, _ = textures.create_scratch_framebuffer(builder, readback_format, gl_framebuffer.extent)
    if image.storage is StorageType.RENDERBUFFER:
        if color_format.srgb:
            _make_srgb_blit_lossless(builder)
        gl_framebuffer.bind_framebuffer(builder, GL.READ_FRAMEBUFFER)
        blit_framebuffer(builder, gl_framebuffer.grid.visible_box, gl_framebuffer.grid.visible_box)
        builder.add_call("glBindFramebuffer", GL.FRAMEBUFFER, scratch_framebuffer)
        # A shader cannot fetch samples from a renderbuffer, so the resolved image is read for every sample.
        yield from range(framebuffer.sample_count)
        return
    builder.add_call("glBindTexture", image.binding, image.name)
    if not framebuffer.sample_count:
        textures.set_nearest_filter(builder)
        _copy_image_with_shader(
            builder,
            gl_framebuffer,
            shaders.generate_code_fetch_program(builder.capabilities),
            float(color_format.max_value),
        )
        yield 0
        return
    fetch_program = shaders.generate_sample_fetch_program(color_format.component_type, builder.capabilities)
    for sample_index in range(framebuffer.sample_count):
        _copy_image_with_shader(builder, gl_framebuffer, fetch_program, float(sample_index))
        yield sample_index


def read_framebuffers(builder: JobBuilder, framebuffers: dict[int, GlFramebuffer]) -> None:
    """Read back every color attachment of `framebuffers`, which is keyed by the framebuffer index in the script."""
    capabilities = builder.capabilities
    # The default framebuffer may be sRGB, so it is read before another readback can enable FRAMEBUFFER_SRGB.
    indices = sorted(framebuffers, key=lambda index: framebuffers[index].description.storage is not StorageType.WINDOW)
    for framebuffer_index in indices:
        gl_framebuffer = framebuffers[framebuffer_index]
        framebuffer = gl_framebuffer.description
        for attachment_index, attachment in framebuffer.attachments_by_index.items():
            gl_framebuffer.bind_framebuffer(builder)
            if len(framebuffer.attachments) > 1:
                builder.add_call("glReadBuffer", GL.COLOR_ATTACHMENT0 + attachment_index)
            readback_format = pixels.get_readback_format(attachment.format, capabilities)
            command = pixels.build_read_command(readback_format, capabilities, gl_framebuffer.grid.visible_box)
            for sample_index in _iter_readable_samples(builder, gl_framebuffer, attachment_index, readback_format):
                if readback_format.srgb and capabilities.is_desktop:
                    # Some drivers convert sRGB to linear in glReadPixels while FRAMEBUFFER_SRGB is enabled.
                    builder.add_call("glDisable", GL.FRAMEBUFFER_SRGB)
                image_read = ImageRead(
                    framebuffer_index,
                    attachment_index,
                    sample_index,
                    readback_format,
                    command.dtype,
                    gl_framebuffer.grid,
                    framebuffer.size.visible_box,
                    attachment.destination,
                )
                builder.add_query(command, image_read)
    builder.add_query(GET_ERROR, ReplyPurpose.ERROR)
