"""Generates the GLSL programs that output the source colors of a draw unchanged.

The shaders are minimal, because a driver that blends in the shader recompiles them for each blend state. Every
attribute is a vec4. `position.xy` is the vertex position, and `position.zw` the texture coordinates. `extra.x` is the
depth, and `extra.y` is 0 for a fragment to discard and otherwise 1.
"""

import itertools
from functools import cache
from typing import NamedTuple

from blendcheck.references.blending import ALL_CHANNELS, ColorMask
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import ComponentType
from blendcheck.references.script import DEPTH_SCALE, Draw, OutputBinding, ShaderVariant, SideEffect
from blendcheck.runners.stream.commands import OutputLocation, Primitive, ProgramSource
from blendcheck.runners.stream.meshes import PRIMITIVES
from blendcheck.runners.stream.textures import DRAWN_LAYER

_OUTPUT_TYPES: dict[ComponentType | None, str] = {ComponentType.UINT: "uvec4", ComponentType.INT: "ivec4"}
# For each primitive: the geometry shader's input layout, output layout and vertex count.
_GEOMETRY_LAYOUTS = {
    Primitive.POINTS: ("points", "points", 1),
    Primitive.LINES: ("lines", "line_strip", 2),
    Primitive.TRIANGLES: ("triangles", "triangle_strip", 3),
    Primitive.TRIANGLE_STRIP: ("triangles", "triangle_strip", 3),
}
_MIN_DESKTOP_VERSION = 330
# For each side effect: the declaration of the object at binding point 0, and the statement that writes to it.
_SIDE_EFFECT_SOURCES = {
    SideEffect.STORAGE_BUFFER: (
        "layout(std430, binding = 0) buffer Storage { float stored_value; };",
        "stored_value = 1.0;",
    ),
    SideEffect.IMAGE: (
        "layout(rgba8, binding = 0) writeonly uniform highp image2D stored_image;",
        "imageStore(stored_image, ivec2(0), vec4(1.0));",
    ),
}


class ProgramKey(NamedTuple):
    """The parameters that determine the source of a program."""

    version: int  # A GLSL ES version if it is less than _MIN_DESKTOP_VERSION.
    outputs: tuple[str, ...] = ("vec4",)  # The GLSL type of each color output.
    shader: ShaderVariant = ShaderVariant.WHOLE
    output_mask: ColorMask = ALL_CHANNELS
    has_dual_source: bool = False
    has_discard: bool = False
    has_advanced_layout: bool = False
    has_depth: bool = False
    geometry_input: Primitive | None = None  # The input primitive of the geometry shader, or None without one.
    omitted_outputs: frozenset[int] = frozenset()
    output_binding: OutputBinding = OutputBinding.LAYOUT
    side_effect: SideEffect = SideEffect.NONE
    has_early_fragment_tests: bool = False

    @property
    def is_es(self) -> bool:
        return self.version < _MIN_DESKTOP_VERSION

    @property
    def is_essl_100(self) -> bool:
        return self.version == 100

    @property
    def version_directive(self) -> str:
        if self.is_essl_100:
            return "#version 100"
        return f"#version {self.version} {'es' if self.is_es else 'core'}"

    @property
    def has_extra_attribute(self) -> bool:
        return self.has_discard or self.has_depth

    @property
    def color_attributes(self) -> list[str]:
        names = []
        if self.shader.reads_varying:
            names += [f"color{index}" for index in range(len(self.outputs))]
        if self.has_dual_source:
            names.append("second_source")
        return names

    @property
    def attributes(self) -> tuple[str, ...]:
        return (
            ("position", "extra", *self.color_attributes)
            if self.has_extra_attribute
            else ("position", *self.color_attributes)
        )

    @property
    def varyings(self) -> list[str]:
        names = self.color_attributes
        if self.has_discard:
            names.append("extra")
        if self.shader.reads_texture:
            names.append("position")
        return names


class _Output(NamedTuple):
    """A color output of the fragment shader."""

    name: str
    glsl_type: str
    location: int
    source_index: int = 0  # 1 for the second source.


def _select_glsl_version(capabilities: Capabilities, *, es: int, gl: int = _MIN_DESKTOP_VERSION) -> int:
    return gl if capabilities.is_desktop else es


def _get_min_glsl_version(draw: Draw, capabilities: Capabilities, *, is_layered: bool) -> int:
    """Return the lowest version above GLSL ES 1.00 that has every feature of `draw`."""
    versions = [_select_glsl_version(capabilities, es=300)]
    if is_layered or (draw.advanced_layout and not capabilities.has_extension("KHR_blend_equation_advanced")):
        versions.append(_select_glsl_version(capabilities, es=320))
    if draw.early_fragment_tests:
        versions.append(_select_glsl_version(capabilities, es=310, gl=420))
    if draw.side_effect is not SideEffect.NONE:
        versions.append(_select_glsl_version(capabilities, es=310, gl=430))
    return max(versions)


def get_program_key(
    draw: Draw,
    component_types: list[ComponentType | None],
    capabilities: Capabilities,
    *,
    is_essl_100: bool,
    has_depth: bool = False,
    is_layered: bool = False,
) -> ProgramKey:
    return ProgramKey(
        100 if is_essl_100 else _get_min_glsl_version(draw, capabilities, is_layered=is_layered),
        tuple(_OUTPUT_TYPES.get(component_type, "vec4") for component_type in component_types),
        draw.shader,
        draw.output_mask,
        has_dual_source=draw.second_source is not None,
        has_discard=draw.keep_mask is not None,
        has_advanced_layout=draw.advanced_layout,
        has_depth=has_depth,
        geometry_input=PRIMITIVES[draw.geometry] if is_layered else None,
        omitted_outputs=draw.omitted_outputs,
        output_binding=draw.output_binding,
        side_effect=draw.side_effect,
        has_early_fragment_tests=draw.early_fragment_tests,
    )


def _generate_precision_statements(key: ProgramKey) -> list[str]:
    if key.is_essl_100:
        float_precision = (
            "#ifdef GL_FRAGMENT_PRECISION_HIGH\nprecision highp float;\n#else\nprecision mediump float;\n#endif"
        )
        return [float_precision, "precision mediump sampler2D;"]
    if key.is_es:
        return ["precision highp float;", "precision highp int;", "precision highp sampler2D;"]
    return []


def _format_precision_qualifier(key: ProgramKey) -> str:
    return f"{key.shader.value} " if key.shader in (ShaderVariant.MEDIUMP, ShaderVariant.LOWP) else ""


def _declare_varying(key: ProgramKey, direction: str, prefix: str, name: str) -> str:
    """Return the GLSL declaration of the varying `name`, without the semicolon."""
    if key.is_essl_100:
        return f"varying {_format_precision_qualifier(key)}vec4 {prefix}{name}"
    if name == "position":
        return f"{direction} vec4 {prefix}{name}"
    return f"flat {direction} {_format_precision_qualifier(key)}vec4 {prefix}{name}"


def _generate_vertex_shader(key: ProgramKey) -> str:
    prefix = "v_" if key.geometry_input is None else "g_"
    lines = [key.version_directive]
    lines += [f"{'attribute' if key.is_essl_100 else 'in'} vec4 {name};" for name in key.attributes]
    lines += [f"{_declare_varying(key, 'out', prefix, name)};" for name in key.varyings]
    lines.append("void main() {")
    lines.append(f"  gl_Position = vec4(position.xy, {'extra.x' if key.has_depth else '0.0'}, 1.0);")
    if key.is_es:
        lines.append("  gl_PointSize = 1.0;")
    lines += [f"  {prefix}{name} = {name};" for name in key.varyings]
    return "\n".join([*lines, "}"])


def _generate_geometry_shader(key: ProgramKey) -> str | None:
    if key.geometry_input is None:
        return None
    input_layout, output_layout, vertex_count = _GEOMETRY_LAYOUTS[key.geometry_input]
    lines = [
        key.version_directive,
        f"layout({input_layout}) in;",
        f"layout({output_layout}, max_vertices = {vertex_count}) out;",
    ]
    for name in key.varyings:
        lines += [f"{_declare_varying(key, 'in', 'g_', name)}[];", f"{_declare_varying(key, 'out', 'v_', name)};"]
    lines += ["void main() {", f"  for (int i = 0; i < {vertex_count}; i++) {{"]
    lines += [f"    v_{name} = g_{name}[i];" for name in key.varyings]
    lines += [f"    gl_Layer = {DRAWN_LAYER};", "    gl_Position = gl_in[i].gl_Position;", "    EmitVertex();"]
    return "\n".join([*lines, "  }", "}"])


def _generate_color_expression(key: ProgramKey, index: int) -> str:
    texel = f"{'texture2D' if key.is_essl_100 else 'texture'}(image, v_position.zw)"
    match key.shader:
        case ShaderVariant.UNIFORM:
            return "color"
        case ShaderVariant.TEXTURE:
            return texel
        case ShaderVariant.UNIFORM_AND_TEXEL:
            return f"vec4(color.rgb, {texel}.a)"
        case ShaderVariant.ALPHA_0:
            return f"vec4(v_color{index}.rgb, 0.0)"
        case ShaderVariant.ALPHA_1:
            return f"vec4(v_color{index}.rgb, 1.0)"
    return f"v_color{index}"


def _get_output_names(key: ProgramKey) -> tuple[list[str], str]:
    """Return the GLSL names of the color outputs, and the name of the second source output."""
    indices = range(len(key.outputs))
    if key.is_essl_100 and key.shader in (ShaderVariant.ARRAY, ShaderVariant.ESSL_100_ARRAY):
        return ["gl_FragData[0]"], "gl_SecondaryFragDataEXT[0]"
    if key.is_essl_100:
        return ["gl_FragColor"], "gl_SecondaryFragColorEXT"
    if key.shader is ShaderVariant.ARRAY:
        return [f"outs[{index}]" for index in indices], "out_second"
    return [f"out{index}" for index in indices], "out_second"


def _list_written_outputs(key: ProgramKey) -> list[_Output]:
    names, second_name = _get_output_names(key)
    outputs = [
        _Output(name, glsl_type, location)
        for location, (name, glsl_type) in enumerate(zip(names, key.outputs, strict=True))
        if location not in key.omitted_outputs
    ]
    if key.has_dual_source:
        outputs.append(_Output(second_name, key.outputs[0], 0, 1))
    return outputs


def _list_declared_outputs(key: ProgramKey) -> list[_Output]:
    """Return the output variables. An array has the name `outs`, and the location of its first element."""
    if key.is_essl_100:
        return []
    outputs = _list_written_outputs(key)
    if key.shader is ShaderVariant.ARRAY:
        return [outputs[0]._replace(name="outs"), *outputs[len(key.outputs) :]]
    return outputs


def _declare_output(key: ProgramKey, output: _Output) -> str:
    is_array = key.shader is ShaderVariant.ARRAY and not output.source_index
    array_size = f"[{len(key.outputs)}]" if is_array else ""
    declaration = f"out {_format_precision_qualifier(key)}{output.glsl_type} {output.name}{array_size};"
    if key.output_binding is OutputBinding.API_CALL:
        return declaration
    index_qualifier = ", index = 1" if output.source_index else ""
    return f"layout(location = {output.location}{index_qualifier}) {declaration}"


def _list_output_locations(key: ProgramKey) -> tuple[OutputLocation, ...]:
    if key.output_binding is OutputBinding.LAYOUT:
        return ()
    function = "glBindFragDataLocationIndexedEXT" if key.is_es else "glBindFragDataLocationIndexed"
    return tuple(
        OutputLocation(function, output.location, output.source_index, output.name)
        for output in _list_declared_outputs(key)
    )


def _generate_output_assignments(key: ProgramKey, output: _Output) -> list[str]:
    value = "v_second_source" if output.source_index else _generate_color_expression(key, output.location)
    if output.glsl_type != "vec4":
        value = f"{output.glsl_type}({value})"
    if output.source_index or (key.output_mask == ALL_CHANNELS and key.shader is not ShaderVariant.IN_PARTS):
        return [f"  {output.name} = {value};"]
    if key.output_mask == ALL_CHANNELS:
        swizzles = ["a", "gb", "r"]
    else:
        swizzles = ["".join(itertools.compress("rgba", key.output_mask))]
    return [f"  {output.name}.{swizzle} = {value}.{swizzle};" for swizzle in swizzles if swizzle]


def _generate_extension_directives(key: ProgramKey) -> list[str]:
    lines = []
    # Without this extension, GLSL ES requires a layout qualifier on each of several outputs.
    if key.is_es and (key.has_dual_source or key.output_binding is OutputBinding.API_CALL):
        lines.append("#extension GL_EXT_blend_func_extended : require")
    if key.has_advanced_layout and key.version != 320:
        lines.append("#extension GL_KHR_blend_equation_advanced : require")
    return lines


def _generate_fragment_declarations(key: ProgramKey) -> list[str]:
    lines = [f"{_declare_varying(key, 'in', 'v_', name)};" for name in key.varyings]
    if key.shader.reads_uniform:
        lines.append("uniform vec4 color;")
    if key.shader.reads_texture:
        lines.append("uniform sampler2D image;")
    lines += [_declare_output(key, output) for output in _list_declared_outputs(key)]
    if key.has_advanced_layout:
        lines.append("layout(blend_support_all_equations) out;")
    if key.has_early_fragment_tests:
        lines.append("layout(early_fragment_tests) in;")
    if key.side_effect is not SideEffect.NONE:
        declaration, _ = _SIDE_EFFECT_SOURCES[key.side_effect]
        lines.append(declaration)
    return lines


def _generate_fragment_shader(key: ProgramKey) -> str:
    lines = [key.version_directive]
    lines += _generate_extension_directives(key)
    lines += _generate_precision_statements(key)
    lines += _generate_fragment_declarations(key)
    lines.append("void main() {")
    if key.side_effect is not SideEffect.NONE:
        _, statement = _SIDE_EFFECT_SOURCES[key.side_effect]
        lines.append(f"  {statement}")
    if key.has_discard:
        lines.append("  if (v_extra.y < 0.5) discard;")
    for output in _list_written_outputs(key):
        lines += _generate_output_assignments(key, output)
    if key.shader is ShaderVariant.WRITES_DEPTH:
        lines.append(f"  gl_FragDepth = gl_FragCoord.z * {DEPTH_SCALE};")
    return "\n".join([*lines, "}"])


@cache
def generate_program(key: ProgramKey) -> ProgramSource:
    return ProgramSource(
        _generate_vertex_shader(key),
        _generate_fragment_shader(key),
        key.attributes,
        _generate_geometry_shader(key),
        _list_output_locations(key),
    )


def _generate_fetch_program(version: int, sampler: str, output: str, value: str) -> ProgramSource:
    key = ProgramKey(version, shader=ShaderVariant.UNIFORM)
    fragment = [
        key.version_directive,
        *_generate_precision_statements(key),
        f"uniform highp {sampler} image;",
        "uniform vec4 color;",
        f"out {output} out0;",
        f"void main() {{ ivec2 coord = ivec2(gl_FragCoord.xy); out0 = {value}; }}",
    ]
    return generate_program(key)._replace(fragment="\n".join(fragment))


def generate_sample_fetch_program(component_type: ComponentType, capabilities: Capabilities) -> ProgramSource:
    """Return a program that copies one sample of a multisample texture. The uniform `color.x` is the sample index."""
    output_type = _OUTPUT_TYPES.get(component_type, "vec4")
    sampler_type = output_type.replace("vec4", "sampler2DMS")
    version = _select_glsl_version(capabilities, es=310)
    return _generate_fetch_program(version, sampler_type, output_type, "texelFetch(image, coord, int(color.x))")


def generate_code_fetch_program(capabilities: Capabilities) -> ProgramSource:
    """Return a program that copies the integer codes of a normalized texture to an integer framebuffer.

    The uniform `color` is the maximum code.
    """
    return _generate_fetch_program(
        _select_glsl_version(capabilities, es=300),
        "sampler2D",
        "ivec4",
        "ivec4(round(texelFetch(image, coord, 0) * color))",
    )
