"""Replays an export on a desktop GL driver. This example does not import blendcheck, so you can port it.

python replay.py EXPORT CAPTURES
"""

import csv
import ctypes
import struct
import sys
from pathlib import Path

import glcontext
import moderngl

TEXTURE_2D, FRAMEBUFFER, COLOR_ATTACHMENT0 = 0x0DE1, 0x8D40, 0x8CE0
BLEND, DITHER, FRAMEBUFFER_SRGB, CLAMP_READ_COLOR = 0x0BE2, 0x0BD0, 0x8DB9, 0x891C
export_directory, captures_directory = map(Path, sys.argv[1:])

egl = glcontext.get_backend_by_name("egl")(mode="standalone", glversion=330, libegl="libEGL.so.1", libgl="libGL.so.1")
moderngl.init_context(egl)
context = moderngl.get_context()


def call_gl(name, *arguments):
    ctypes.CFUNCTYPE(None)(egl.load_opengl_function(name))(*arguments)


def read_csv_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


# Draw one point for each of the 32 pixels of the 8 by 4 tile, with its source color as a vertex attribute.
program = context.program(
    vertex_shader="""#version 330
        in vec4 color; flat out vec4 source;
        void main() {
            source = color;
            gl_Position = vec4((vec2(gl_VertexID % 8, gl_VertexID / 8) + 0.5) / vec2(4, 2) - 1.0, 0, 1);
        }""",
    fragment_shader="#version 330\nflat in vec4 source; out vec4 result; void main() { result = source; }",
)
color_buffer = context.buffer(reserve=32 * 16)
vertex_array = context.vertex_array(program, [(color_buffer, "4f", "color")], mode=moderngl.POINTS)
texture = ctypes.c_uint()
call_gl("glGenTextures", 1, ctypes.byref(texture))
call_gl("glBindTexture", TEXTURE_2D, texture)
context.simple_framebuffer((8, 4)).use()
call_gl("glDisable", DITHER)
call_gl("glEnable", BLEND)
call_gl("glEnable", FRAMEBUFFER_SRGB)
call_gl("glClampColor", CLAMP_READ_COLOR, 0)

captures_directory.mkdir(exist_ok=True)
(captures_directory / "driver.txt").write_text(
    "\n".join(context.info[f"GL_{key}"] for key in ("VENDOR", "RENDERER", "VERSION"))
)
for sweep in read_csv_rows(export_directory / "sweeps.csv"):
    if (sweep["storage"], sweep["read_by"]) != ("texture", "read_pixels"):
        sys.exit("This replayer requires an export that was created with --api gl")
    path_prefix = export_directory / "sweeps" / sweep["sweep"]
    source = Path(f"{path_prefix}.source.bin").read_bytes()
    destination = Path(f"{path_prefix}.destination.bin").read_bytes()
    upload_format_and_type = int(sweep["upload_format"]), int(sweep["upload_type"])
    call_gl("glTexImage2D", TEXTURE_2D, 0, int(sweep["internal_format"]), 8, 4, 0, *upload_format_and_type, None)
    call_gl("glFramebufferTexture2D", FRAMEBUFFER, COLOR_ATTACHMENT0, TEXTURE_2D, texture, 0)
    call_gl(
        "glBlendColor",
        *(ctypes.c_float(float(sweep[f"constant_{name}"])) for name in ("red", "green", "blue", "alpha")),
    )
    fill = Path(f"{path_prefix}.fill.bin").read_bytes() if sweep["filled_by"] == "draw" else None
    color_buffer.write(source)
    pixels = ctypes.create_string_buffer(int(sweep["tile_bytes"]))
    with (captures_directory / f"{sweep['sweep']}.bin").open("wb") as capture:
        for case in read_csv_rows(Path(f"{path_prefix}.csv")):
            if fill:
                call_gl("glDisable", BLEND)
                color_buffer.write(fill)
                vertex_array.render()
                color_buffer.write(source)
                call_gl("glEnable", BLEND)
            else:
                call_gl("glTexSubImage2D", TEXTURE_2D, 0, 0, 0, 8, 4, *upload_format_and_type, destination)
            call_gl("glBlendEquationSeparate", int(case["modeRGB"]), int(case["modeAlpha"]))
            call_gl("glBlendFuncSeparate", *(int(case[key]) for key in ("srcRGB", "dstRGB", "srcAlpha", "dstAlpha")))
            vertex_array.render()
            call_gl("glReadPixels", 0, 0, 8, 4, int(sweep["read_format"]), int(sweep["read_type"]), pixels)
            capture.write(struct.pack("<I", int(case["id"])) + pixels.raw)
