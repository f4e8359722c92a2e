"""Lowers the clear, upload, blit and interleaved-operation steps of a script."""

import numpy as np

from blendcheck.references.formats import FORMATS, ComponentType
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Blit,
    Clear,
    DrawBufferTracker,
    InterleavedOperation,
    Upload,
)
from blendcheck.runners.stream import pixels, textures
from blendcheck.runners.stream.commands import SwitchContext
from blendcheck.runners.stream.framebuffers import GlFramebuffer
from blendcheck.runners.stream.job_builder import JobBuilder, ReplyPurpose
from blendcheck.runners.stream.pixels import ONE_TILE, TileGrid
from blendcheck.runners.stream.readback import blit_framebuffer

_CLEAR_TYPES = {ComponentType.INT: ("i", "int32"), ComponentType.UINT: ("ui", "uint32")}
_SCRATCH_TEXELS = np.full((PIXELS_PER_TILE, 4), 100.0)


def _get_single_tile_grid(gl_framebuffer: GlFramebuffer, tile_index: int) -> TileGrid:
    viewport = gl_framebuffer.grid.get_viewport(tile_index)
    return TileGrid(1, 1, viewport.x, viewport.y)


def lower_clear(builder: JobBuilder, step: Clear, draw_buffer_tracker: DrawBufferTracker) -> None:
    if step.buffer is None:
        builder.add_call("glClearColor", *step.color)
        builder.add_call("glClear", GL.COLOR_BUFFER_BIT)
        return
    component_types = {
        buffer: attachment.format.component_type for buffer, _, attachment in draw_buffer_tracker.list_active_buffers()
    }
    type_suffix, dtype = _CLEAR_TYPES.get(component_types.get(step.buffer, ComponentType.FLOAT), ("f", "float32"))
    builder.add_call(f"glClearBuffer{type_suffix}v", GL.COLOR, step.buffer, np.array(step.color, dtype))


def lower_upload(builder: JobBuilder, step: Upload, gl_framebuffer: GlFramebuffer) -> None:
    textures.upload_texels(
        builder, gl_framebuffer.images[0], _get_single_tile_grid(gl_framebuffer, step.tile_index), step.texel_values
    )


def lower_blit(builder: JobBuilder, step: Blit, gl_framebuffer: GlFramebuffer) -> None:
    builder.create_object("Framebuffer", GL.FRAMEBUFFER)
    image = textures.create_texture(
        builder, gl_framebuffer.description.attachments_by_index[0].format, ONE_TILE, step.texel_values
    )
    textures.attach_image(builder, GL.COLOR_ATTACHMENT0, image)
    gl_framebuffer.bind_framebuffer(builder, GL.DRAW_FRAMEBUFFER)
    blit_framebuffer(
        builder,
        gl_framebuffer.description.size.visible_box,
        _get_single_tile_grid(gl_framebuffer, step.tile_index).visible_box,
    )
    gl_framebuffer.bind_framebuffer(builder)


def lower_interleaved_operation(builder: JobBuilder, step: InterleavedOperation, gl_framebuffer: GlFramebuffer) -> None:
    color_format = gl_framebuffer.read_attachment.format
    first_tile = _get_single_tile_grid(gl_framebuffer, 0).visible_box
    match step:
        case InterleavedOperation.BLIT_OUT:
            textures.create_scratch_framebuffer(builder, color_format, gl_framebuffer.extent)
            gl_framebuffer.bind_framebuffer(builder, GL.READ_FRAMEBUFFER)
            blit_framebuffer(builder, gl_framebuffer.grid.visible_box, gl_framebuffer.grid.visible_box)
            gl_framebuffer.bind_framebuffer(builder)
        case InterleavedOperation.COPY_OUT:
            if builder.capabilities.needs_renderbuffer(color_format):
                color_format = FORMATS["rgba8" if color_format.has_alpha else "rgb8"]
            textures.create_texture(builder, color_format, ONE_TILE)
            builder.add_call("glCopyTexSubImage2D", GL.TEXTURE_2D, 0, 0, 0, *first_tile)
        case InterleavedOperation.READ:
            builder.add_query(
                pixels.build_read_command(color_format, builder.capabilities, first_tile), ReplyPurpose.UNUSED
            )
        case InterleavedOperation.UPLOAD_OTHER_TEXTURE:
            image = textures.create_texture(builder, FORMATS["rgba8"], ONE_TILE)
            textures.upload_texels(builder, image, ONE_TILE, _SCRATCH_TEXELS)
        case InterleavedOperation.MIPMAP:
            textures.create_texture(builder, FORMATS["rgba8"], ONE_TILE, _SCRATCH_TEXELS)
            builder.add_call("glGenerateMipmap", GL.TEXTURE_2D)
        case InterleavedOperation.CLEAR_DEPTH:
            builder.add_call("glClear", GL.DEPTH_BUFFER_BIT | GL.STENCIL_BUFFER_BIT)
        case InterleavedOperation.FLUSH:
            builder.add_call("glFlush")
        case InterleavedOperation.FINISH:
            builder.add_call("glFinish")
        case InterleavedOperation.OTHER_CONTEXT:
            builder.commands.append(SwitchContext())
