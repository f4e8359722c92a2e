"""Measures the lower bound on a run's time: only its draws, without planning, comparison or reports.

Usage: python floor.py JOBS_FILE [SHARD_INDEX SHARD_COUNT]

Executes the pickled jobs in JOBS_FILE. With SHARD_INDEX and SHARD_COUNT, it then draws that shard of all blend states
in a plain moderngl loop.
"""

import itertools
import pickle
import sys
from pathlib import Path

import moderngl
import numpy as np

from blendcheck.references.script import PIXELS_PER_TILE, TILE_HEIGHT, TILE_WIDTH
from blendcheck.references.state import BASIC_EQUATIONS, BASIC_FACTORS
from blendcheck.runners.connect import open_executor
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.progress import SharedProgress


def draw_all_states(shard_index, shard_count):
    context = moderngl.create_context(standalone=True, backend="egl", libegl="libEGL.so.1", libgl="libGL.so.1")
    program = context.program(
        vertex_shader="#version 330\nin vec2 p; in vec4 c; flat out vec4 v;"
        "void main() { v = c; gl_Position = vec4(p, 0, 1); }",
        fragment_shader="#version 330\nflat in vec4 v; out vec4 o; void main() { o = v; }",
    )
    y, x = np.divmod(np.arange(PIXELS_PER_TILE), TILE_WIDTH)
    positions = np.stack([(x + 0.5) / TILE_WIDTH, (y + 0.5) / TILE_HEIGHT], axis=1) * 2 - 1
    vertices = np.hstack([positions, np.random.default_rng(0).random((PIXELS_PER_TILE, 4))]).astype("f4")
    vertex_array = context.vertex_array(program, [(context.buffer(vertices), "2f 4f", "p", "c")]).mglo
    framebuffer = context.simple_framebuffer((64 * TILE_WIDTH, 18 * TILE_HEIGHT))
    framebuffer.use()
    context.enable(context.BLEND)
    triples = [tuple(map(int, triple)) for triple in itertools.product(BASIC_EQUATIONS, BASIC_FACTORS, BASIC_FACTORS)]
    viewports = [(i % 64 * TILE_WIDTH, i // 64 * TILE_HEIGHT, TILE_WIDTH, TILE_HEIGHT) for i in range(len(triples))]
    native_context, native_framebuffer = context.mglo, framebuffer.mglo
    for mode_rgb, src_rgb, dst_rgb in triples[shard_index::shard_count]:
        for (mode_alpha, src_alpha, dst_alpha), viewport in zip(triples, viewports, strict=True):
            native_context.blend_equation = mode_rgb, mode_alpha
            native_context.blend_func = src_rgb, dst_rgb, src_alpha, dst_alpha
            native_framebuffer.viewport = viewport
            vertex_array.render(moderngl.POINTS, PIXELS_PER_TILE, 0, 1)
    context.finish()


def execute_stored_jobs(path):
    open_executor(ConnectionOptions(), Path(), SharedProgress()).execute_jobs(pickle.loads(Path(path).read_bytes()))


execute_stored_jobs(sys.argv[1])
if sys.argv[2:]:
    draw_all_states(*map(int, sys.argv[2:]))
