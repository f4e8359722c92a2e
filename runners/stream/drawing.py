"""Prepares and submits draws."""

from typing import NamedTuple

import numpy as np

from blendcheck.references.blending import Color
from blendcheck.references.formats import FORMATS, ComponentType, FloatArray, SizedFormat
from blendcheck.references.gl import GL
from blendcheck.references.reset import WARM_UP_STATE, build_state_calls
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    TILE_HEIGHT,
    TILE_WIDTH,
    Box,
    Draw,
    DrawCallType,
    Framebuffer,
    SideEffect,
    StateCall,
    StorageType,
)
from blendcheck.references.support import is_exact_in_rgba8
from blendcheck.runners.stream import meshes, shaders, textures
from blendcheck.runners.stream.commands import Primitive, UseProgram
from blendcheck.runners.stream.job_builder import JobBuilder
from blendcheck.runners.stream.pixels import ONE_TILE, TileGrid

_STORAGE_BUFFER_BYTES = 16
_WARM_UP_DRAW = Draw(0, (np.zeros((1, PIXELS_PER_TILE, 4)),))


class VertexRange(NamedTuple):
    """The arguments of glDrawArrays."""

    primitive: Primitive
    first_vertex: int
    vertex_count: int


def _create_source_texture(builder: JobBuilder, colors: FloatArray, grid: TileGrid) -> None:
    """Create a texture with `colors`: rgba8 if that format represents them exactly, otherwise rgba32f."""
    texture_format = FORMATS["rgba32f"]
    texel_values = colors
    if is_exact_in_rgba8(colors):
        texture_format = FORMATS["rgba8"]
        texel_values = texture_format.quantize_color(colors)
    textures.create_texture(builder, texture_format, grid, texel_values)
    textures.set_nearest_filter(builder)
    if grid != ONE_TILE:
        # In ES 2.0, the default wrap mode REPEAT requires power-of-two dimensions.
        for parameter in (GL.TEXTURE_WRAP_S, GL.TEXTURE_WRAP_T):
            builder.add_call("glTexParameteri", GL.TEXTURE_2D, parameter, GL.CLAMP_TO_EDGE)


def _bind_side_effect_object(builder: JobBuilder, side_effect: SideEffect) -> None:
    """Create the object that the fragment shader writes to, and bind it to binding point 0."""
    if side_effect is SideEffect.STORAGE_BUFFER:
        buffer = builder.create_object("Buffer", GL.SHADER_STORAGE_BUFFER)
        builder.add_call("glBufferData", GL.SHADER_STORAGE_BUFFER, _STORAGE_BUFFER_BYTES, None, GL.DYNAMIC_DRAW)
        builder.add_call("glBindBufferBase", GL.SHADER_STORAGE_BUFFER, 0, buffer)
    elif side_effect is SideEffect.IMAGE:
        image = textures.allocate_image(builder, FORMATS["rgba8"], StorageType.IMMUTABLE, (1, 1))
        builder.add_call("glBindImageTexture", 0, image.name, 0, False, 0, GL.WRITE_ONLY, SizedFormat["RGBA8"])


def _bind_program(
    builder: JobBuilder, draw: Draw, program_key: shaders.ProgramKey, repeat_counts: tuple[int, int] = (1, 1)
) -> VertexRange:
    color = tuple(draw.outputs[0][0, 0].tolist()) if draw.shader.reads_uniform else None
    mesh = meshes.build_vertices(draw, repeat_counts, has_extra_attribute=program_key.has_extra_attribute)
    first_vertex = builder.use_program(UseProgram(shaders.generate_program(program_key), color), mesh)
    return VertexRange(meshes.PRIMITIVES[draw.geometry], first_vertex, len(mesh))


def prepare_draw(
    builder: JobBuilder,
    draw: Draw,
    framebuffer: Framebuffer,
    component_types: list[ComponentType | None],
    repeat_counts: tuple[int, int] = (1, 1),
) -> VertexRange:
    """Bind the program, vertices and texture of `draw`, and return its vertex range.

    `component_types` has the component type of each output's attachment. `repeat_counts` is the number of times that
    the source texture repeats in x and y.
    """
    _bind_side_effect_object(builder, draw.side_effect)
    if draw.shader.reads_texture:
        _create_source_texture(builder, draw.outputs[0][0], ONE_TILE)
    program_key = shaders.get_program_key(
        draw,
        component_types,
        builder.capabilities,
        is_essl_100=draw.is_essl_100(framebuffer, builder.capabilities),
        has_depth=framebuffer.depth_stencil is not None,
        is_layered=framebuffer.storage is StorageType.LAYERED,
    )
    return _bind_program(builder, draw, program_key, repeat_counts)


def prepare_setup_draw(
    builder: JobBuilder, draw: Draw, component_types: list[ComponentType | None], *, is_layered: bool = False
) -> VertexRange:
    """Like `prepare_draw`, for a setup draw. It uses GLSL ES 1.00, which is less precise, only on ES 2.0."""
    program_key = shaders.get_program_key(
        draw, component_types, builder.capabilities, is_essl_100=builder.capabilities.is_es2, is_layered=is_layered
    )
    return _bind_program(builder, draw, program_key)


def submit_draw(builder: JobBuilder, call_type: DrawCallType, vertices: VertexRange, viewport: Box) -> None:
    builder.add_call("glViewport", *viewport)
    match call_type:
        case DrawCallType.ARRAYS:
            builder.add_call("glDrawArrays", *vertices)
        case DrawCallType.INSTANCED:
            builder.add_call("glDrawArraysInstanced", *vertices, 2)
        case DrawCallType.INDEXED:
            indices = np.arange(vertices.first_vertex, vertices.first_vertex + vertices.vertex_count, dtype=np.uint16)
            builder.create_object("Buffer", GL.ELEMENT_ARRAY_BUFFER)
            builder.add_call("glBufferData", GL.ELEMENT_ARRAY_BUFFER, indices.nbytes, indices, GL.STATIC_DRAW)
            builder.add_call("glDrawElements", vertices.primitive, vertices.vertex_count, GL.UNSIGNED_SHORT, None)
        case DrawCallType.QUERIED:
            builder.add_call("glBeginQuery", GL.ANY_SAMPLES_PASSED, builder.create_object("Query", None))
            builder.add_call("glDrawArrays", *vertices)
            builder.add_call("glEndQuery", GL.ANY_SAMPLES_PASSED)


def draw_image(builder: JobBuilder, draw: Draw, grid: TileGrid, *, is_essl_100: bool = False) -> None:
    """Draw one rectangle that covers `grid`, with a source color per pixel from a texture."""
    _create_source_texture(builder, draw.outputs[0][0], grid)
    program_key = shaders.get_program_key(
        draw, [None], builder.capabilities, is_essl_100=is_essl_100 or builder.capabilities.is_es2
    )
    submit_draw(builder, DrawCallType.ARRAYS, _bind_program(builder, draw, program_key), grid.bounding_box)


def draw_warm_up(builder: JobBuilder, constant: Color) -> None:
    """Draw twice on a scratch framebuffer with `WARM_UP_STATE`, which changes all blend state.

    Blending stays enabled, with `constant` as the blend color.
    """
    capabilities = builder.capabilities
    textures.create_scratch_framebuffer(
        builder, capabilities.resolve_format(capabilities.default_format_name), (TILE_WIDTH, TILE_HEIGHT)
    )
    primitive, first_vertex, _ = prepare_setup_draw(builder, _WARM_UP_DRAW, [None])
    builder.add_call("glViewport", *ONE_TILE.bounding_box)
    builder.add_state_calls([StateCall("Enable", (GL.BLEND,)), *build_state_calls(WARM_UP_STATE)])
    for color in ((0.5, 0.5, 0.5, 0.5), constant):
        builder.add_call("glBlendColor", *color)
        builder.add_call("glDrawArrays", primitive, first_vertex, 1)
