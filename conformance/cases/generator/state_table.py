"""The table of the state that draw validation and the per-fragment pipeline read (GL 4.6 tables 23.11 to 23.25).

The generator draws values from this table, coverage is measured in its terms, and a finding's conditions are predicates
on it. State that is not in the table is held fixed. Case names of a hunt depend on the order of variables and values.
"""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any, cast

import numpy as np

from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.variable import (
    ContextVariable,
    Scope,
    Variable,
    define_call,
    define_capability,
    define_field,
)
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.references.blending import ALL_CHANNELS
from blendcheck.references.context_state import INITIAL_ARGUMENTS
from blendcheck.references.default_capabilities import SAMPLE_COUNTS
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL, CompareFunction, LogicOp, StencilOp
from blendcheck.references.script import (
    Attachment,
    DepthStencilFormat,
    Draw,
    DrawCallType,
    FramebufferSize,
    Geometry,
    OutputBinding,
    ShaderVariant,
    SideEffect,
    StateCall,
    StorageType,
)
from blendcheck.references.state import (
    BASIC_EQUATIONS,
    EQUATION_COLUMNS,
    PARAMETER_NAMES,
    BlendState,
    Equation,
    Factor,
    get_token,
)

_OFF_ON = {"off": False, "on": True}


def _list_members(members: Iterable[Enum]) -> dict[str, Any]:
    return {member.name.lower(): member for member in members}


def _get_draw(draw: ResolvedDraw) -> Draw:
    return cast(Draw, draw.step)


def _get_attachment(draw: ResolvedDraw) -> Attachment:
    return cast(Attachment, draw.attachment)


# The state of each draw buffer.

_ADVANCED_CLASSES = {
    "advanced_continuous": ("multiply", "screen", "darken", "lighten", "difference", "exclusion"),
    "advanced_branching": ("overlay", "colordodge", "colorburn", "hardlight", "softlight"),
    "advanced_hsl": ("hsl_hue", "hsl_saturation", "hsl_color", "hsl_luminosity"),
}


def _define_parameter(column: int) -> Variable:
    members: Iterable[Equation | Factor] = Factor
    if column in EQUATION_COLUMNS:
        members = BASIC_EQUATIONS if column else Equation  # An advanced RGB equation is also the alpha equation.
    values = {get_token(member): member for member in (BlendState()[column], *members)}

    def read_parameter(draw: ResolvedDraw) -> Equation | Factor:
        state = draw.buffer.state
        return Equation.FUNC_ADD if column == EQUATION_COLUMNS[1] and state.is_advanced else state[column]

    classes = {} if column else _ADVANCED_CLASSES
    key = BlendState._fields[column]
    return Variable(key, PARAMETER_NAMES[column], Scope.DRAW_BUFFER, values, read_parameter, classes)


BLEND = Variable("blend", "BLEND", Scope.DRAW_BUFFER, _OFF_ON, lambda draw: draw.buffer.enabled)
PARAMETERS = tuple(map(_define_parameter, range(len(BlendState._fields))))
COLOR_MASK = Variable(
    "color_mask",
    "the color mask",
    Scope.DRAW_BUFFER,
    {"rgba": ALL_CHANNELS, **MASKS},
    lambda draw: draw.buffer.mask,
    {"some_rgb": ("r", "g", "b", "rg", "rb", "gb"), "some_rgb_and_alpha": ("ra", "ga", "ba", "rga", "rba", "gba")},
)

# The state of the context.

# Multiples of 1/15 are exact in channels of 4, 8 and 16 bits, and multiples of 1/3 also in a 2-bit alpha.
_BLEND_COLORS_IN_FIFTEENTHS = {
    "zero": (0, 0, 0, 0),
    "first": (2, 9, 12, 5),
    "first_with_other_alpha": (2, 9, 12, 10),
    "second": (11, 4, 7, 10),
    "one": (15, 15, 15, 15),
    "opaque": (11, 3, 6, 15),
    "transparent": (13, 4, 9, 0),
    "gray": (10, 10, 10, 10),
    "out_of_range": (24, -6, 35, 20),
}
BLEND_COLOR = ContextVariable(
    "blend_color",
    "the blend color",
    Scope.CONTEXT,
    {
        token: tuple((np.array(color) / 15).astype(np.float32).tolist())
        for token, color in _BLEND_COLORS_IN_FIFTEENTHS.items()
    },
    lambda draw: draw.snapshot.constant,
    {"distinct": ("first", "first_with_other_alpha", "second"), "extreme_alpha": ("opaque", "transparent")},
    build_call=lambda color: StateCall("BlendColor", color),
    is_supported=lambda capabilities: True,
)
DITHER = define_capability(GL.DITHER)
FRAMEBUFFER_SRGB = define_capability(
    GL.FRAMEBUFFER_SRGB, lambda capabilities: capabilities.supports_srgb_write_control, is_enabled=True
)
COLOR_LOGIC_OP = define_capability(GL.COLOR_LOGIC_OP, lambda capabilities: capabilities.supports_logic_op)
LOGIC_OP = define_call(
    "logic_op",
    "the logic op",
    "LogicOp",
    {operation.name.lower(): (operation,) for operation in (LogicOp.COPY, *LogicOp)},
    COLOR_LOGIC_OP.is_supported,
    {
        "constant": ("clear", "set"),
        "binary": (
            "and",
            "and_reverse",
            "and_inverted",
            "xor",
            "or",
            "nor",
            "equiv",
            "or_reverse",
            "or_inverted",
            "nand",
        ),
    },
)
SCISSOR_TEST = define_capability(GL.SCISSOR_TEST)
DEPTH_TEST = define_capability(GL.DEPTH_TEST)
DEPTH_FUNC = define_call(
    "depth_func",
    "the depth function",
    "DepthFunc",
    {function.name.lower(): (function,) for function in (CompareFunction.LESS, *CompareFunction)},
    classes={
        "nearer": ("less", "lequal"),
        "farther": ("greater", "gequal"),
        "unordered": ("always", "notequal", "equal", "never"),
    },
)
DEPTH_MASK = define_call("depth_mask", "the depth mask", "DepthMask", {"on": (True,), "off": (False,)})
STENCIL_TEST = define_capability(GL.STENCIL_TEST)
# Most stencil values are 0 and one column has 128. With these references, each function but NEVER passes on some.
_STENCIL_REFERENCES = {CompareFunction.ALWAYS: 0, CompareFunction.EQUAL: 0, CompareFunction.NOTEQUAL: 128}
STENCIL_FUNC = define_call(
    "stencil_func",
    "the stencil function",
    "StencilFunc",
    {
        function.name.lower(): (function, _STENCIL_REFERENCES.get(function, 64), 0xFF)
        for function in (CompareFunction.ALWAYS, *CompareFunction)
    },
    classes={"ordered": ("less", "lequal", "greater", "gequal"), "unordered": ("equal", "notequal", "never")},
)
STENCIL_OP = define_call(
    "stencil_op",
    "the stencil operation",
    "StencilOp",
    {
        **{operation.name.lower(): (StencilOp.KEEP, StencilOp.KEEP, operation) for operation in StencilOp},
        "on_stencil_fail": (StencilOp.INVERT, StencilOp.KEEP, StencilOp.KEEP),
        "on_depth_fail": (StencilOp.KEEP, StencilOp.INCR, StencilOp.KEEP),
    },
    classes={
        "on_pass": ("zero", "replace", "incr", "decr", "invert", "incr_wrap", "decr_wrap"),
        "on_fail": ("on_stencil_fail", "on_depth_fail"),
    },
)
STENCIL_MASK = define_call("stencil_mask", "the stencil mask", "StencilMask", {"on": (0xFF,), "off": (0,)})
MULTISAMPLE = define_capability(GL.MULTISAMPLE, lambda capabilities: capabilities.is_desktop, is_enabled=True)
ALPHA_TO_COVERAGE = define_capability(GL.SAMPLE_ALPHA_TO_COVERAGE)
ALPHA_TO_ONE = define_capability(GL.SAMPLE_ALPHA_TO_ONE, lambda capabilities: capabilities.supports_alpha_to_one)
SAMPLE_COVERAGE = define_capability(GL.SAMPLE_COVERAGE)
SAMPLE_COVERAGE_VALUE = define_call(
    "sample_coverage_value",
    "the sample coverage value",
    "SampleCoverage",
    {"one": (1.0, False), "inverted_zero": (0.0, True), "half": (0.5, False)},
    classes={"full": ("one", "inverted_zero")},
)
SAMPLE_MASK = define_capability(GL.SAMPLE_MASK, lambda capabilities: capabilities.supports_sample_access)
SAMPLE_MASK_VALUE = define_call(
    "sample_mask_value",
    "the sample mask",
    "SampleMaski",
    {"all": INITIAL_ARGUMENTS["SampleMaski"], "partial": (0, 0x6DB6)},
    SAMPLE_MASK.is_supported,
)
SAMPLE_SHADING = define_capability(GL.SAMPLE_SHADING, lambda capabilities: capabilities.supports_sample_shading)
MIN_SAMPLE_SHADING = define_call(
    "min_sample_shading",
    "the minimum sample shading",
    "MinSampleShading",
    {"zero": (0.0,), "one": (1.0,)},
    SAMPLE_SHADING.is_supported,
)

# The framebuffer and its attachments.

FORMAT = Variable(
    "format",
    "the format",
    Scope.ATTACHMENT,
    {name: name for name in ("rgba8", *FORMATS)},
    lambda draw: _get_attachment(draw).format.name,
    {
        "unorm8_without_blue": ("r8", "rg8"),
        "narrow_alpha": ("rgba4", "rgb5_a1"),
        "unorm16": ("r16", "rg16", "rgb16", "rgba16"),
        "snorm": tuple(name for name in FORMATS if name.endswith("snorm")),
        "float16_without_alpha": ("r16f", "rg16f", "rgb16f"),
        "float32": ("r32f", "rg32f", "rgb32f", "rgba32f"),
        "unsigned_integer": ("rgba8ui", "rgba16ui", "rgba32ui"),
        "signed_integer": ("rgba8i", "rgba16i", "rgba32i"),
        "compatibility": tuple(name for name, entry in FORMATS.items() if entry.legacy_base_format),
    },
)
STORAGE = Variable(
    "storage",
    "the attachment's storage",
    Scope.ATTACHMENT,
    _list_members(StorageType),
    lambda draw: draw.framebuffer.get_storage(_get_attachment(draw)),
)
ATTACHMENT_COUNT = Variable(
    "attachments",
    "the number of color attachments",
    Scope.FRAMEBUFFER,
    {str(count): count for count in (1, 2, 3, 4, 8)},
    lambda draw: len(draw.framebuffer.attachments),
    {"3_or_4": ("3", "4")},
)
SAMPLES = replace(
    define_field(
        "samples", "the sample count", Scope.FRAMEBUFFER, "sample_count", {str(n): n for n in (0, *SAMPLE_COUNTS)}
    ),
    classes={"multisample": tuple(map(str, SAMPLE_COUNTS))},
)
SIZE = define_field("size", "the framebuffer size", Scope.FRAMEBUFFER, "size", _list_members(FramebufferSize))
DEPTH_STENCIL = define_field(
    "depth_stencil",
    "the depth-stencil format",
    Scope.FRAMEBUFFER,
    "depth_stencil",
    {"none": None, **_list_members(DepthStencilFormat)},
)


def list_draw_buffer_mappings(attachment_count: int) -> dict[str, tuple[int | None, ...]]:
    """Return the glDrawBuffers arguments by token, with None for GL_NONE."""
    indices = tuple(range(attachment_count))
    return {
        "in_order": indices,
        "reversed": indices[::-1],
        "rotated": (*indices[1:], 0),
        "none": (None,),
        "first_only": (0,),
        "last_only": (attachment_count - 1,),
        "without_first": (None, *indices[1:]),
        "without_second": (0, None, *indices[2:])[:attachment_count],
        "reversed_without_last": (None, *indices[-2::-1]),
    }


def _read_draw_buffer_mapping(draw: ResolvedDraw) -> str | None:
    mappings = list_draw_buffer_mappings(len(draw.framebuffer.attachments))
    return next((token for token, mapping in mappings.items() if mapping == draw.snapshot.draw_buffers), None)


DRAW_BUFFERS = Variable(
    "draw_buffers",
    "the draw buffer mapping",
    Scope.FRAMEBUFFER,
    {token: token for token in list_draw_buffer_mappings(1)},
    _read_draw_buffer_mapping,
    {"permuted": ("reversed", "rotated"), "gap": ("without_first", "without_second")},
)
# The single tile of such a script is repeated over a large area, so a draw covers whole bins of a tile-based GPU.
LARGE_DRAW = Variable("large_draw", "a large draw", Scope.FRAMEBUFFER, _OFF_ON, lambda draw: draw.script.is_large)

# The shader and the draw call.


def list_output_omissions(output_count: int) -> dict[str, frozenset[int]]:
    """Return the indices of the outputs that a shader does not declare, by token."""
    indices = range(output_count)
    omissions = {"none": (), "all": indices, "first": (0,), "all_but_first": indices[1:], "last": indices[-1:]}
    return {token: frozenset(omitted) for token, omitted in omissions.items()}


def _read_output_omission(draw: ResolvedDraw) -> str | None:
    step = _get_draw(draw)
    omissions = list_output_omissions(len(step.outputs))
    return next((token for token, omitted in omissions.items() if omitted == step.omitted_outputs), None)


def _read_geometry(draw: ResolvedDraw) -> Geometry | None:
    geometry = _get_draw(draw).geometry
    default_geometry = Geometry.RECTANGLE if draw.script.is_large else draw.framebuffer.default_geometry
    return None if geometry is default_geometry else geometry


def _read_overdraw(draw: ResolvedDraw) -> bool:
    for index in reversed(range(draw.step_index)):
        step = draw.script.steps[index]
        if isinstance(step, Draw) and draw.snapshots[index].framebuffer_index == draw.snapshot.framebuffer_index:
            return step.tile_index == _get_draw(draw).tile_index
    return False


def _read_inputs(draw: ResolvedDraw) -> str:
    """Classify the colors that the shader writes to the draw buffer."""
    step = _get_draw(draw)
    if not step.has_output(draw.buffer_index) or (draw.attachment and draw.attachment.format.is_integer):
        return "plain"
    colors = step.outputs[draw.buffer_index][0]
    if colors.min() < 0 or colors.max() > 1:
        return "out_of_range"
    rgb, alpha = colors[:, :3], colors[:, 3:]
    if (rgb - alpha).max() > 1 / 30:  # Half a step of the coarsest format.
        return "plain"
    return "related" if np.count_nonzero((rgb == alpha) & (alpha > 0)) >= len(colors) // 2 else "premultiplied"


_define_draw_field = partial(define_field, scope=Scope.DRAW)
SHADER = _define_draw_field("shader", "the shader variant", field_name="shader", values=_list_members(ShaderVariant))
SECOND_OUTPUT = Variable(
    "second_output",
    "a second source output",
    Scope.DRAW,
    _OFF_ON,
    lambda draw: _get_draw(draw).second_source is not None,
)
ADVANCED_LAYOUT = _define_draw_field(
    "advanced_layout", "a blend_support layout qualifier", field_name="advanced_layout", values=_OFF_ON
)
OMITTED_OUTPUTS = Variable(
    "omitted_outputs",
    "the set of omitted outputs",
    Scope.DRAW,
    {token: token for token in list_output_omissions(1)},
    _read_output_omission,
    {"later": ("all_but_first", "last")},
)
PARTIAL_OUTPUT = Variable(
    "partial_output",
    "a shader that writes only the used components",
    Scope.DRAW,
    _OFF_ON,
    lambda draw: _get_draw(draw).output_mask != ALL_CHANNELS,
)
OUTPUT_BINDING = _define_draw_field(
    "output_binding", "the output binding", field_name="output_binding", values=_list_members(OutputBinding)
)
SIDE_EFFECT = _define_draw_field(
    "side_effect", "the shader's side effect", field_name="side_effect", values=_list_members(SideEffect)
)
EARLY_FRAGMENT_TESTS = _define_draw_field(
    "early_fragment_tests", "early_fragment_tests", field_name="early_fragment_tests", values=_OFF_ON
)
DISCARD = Variable("discard", "discard", Scope.DRAW, _OFF_ON, lambda draw: _get_draw(draw).keep_mask is not None)
GEOMETRY = Variable(
    "geometry",
    "the geometry",
    Scope.DRAW,
    {"default": None, **_list_members(geometry for geometry in Geometry if geometry is not Geometry.POINTS)},
    _read_geometry,
)
DRAW_CALL = _define_draw_field("draw_call", "the draw call", field_name="call_type", values=_list_members(DrawCallType))
DEPTH = _define_draw_field(
    "depth", "the fragment depth", field_name="depth", values={"middle": 0.5, "near": 0.25, "far": 0.75}
)
OVERLAP = Variable(
    "overlap", "overlap within one draw call", Scope.DRAW, _OFF_ON, lambda draw: len(_get_draw(draw).outputs[0]) > 1
)
OVERDRAW = Variable("overdraw", "overlap with the previous draw", Scope.DRAW, _OFF_ON, _read_overdraw)
INPUTS = Variable(
    "inputs",
    "the class of the input colors",
    Scope.DRAW,
    {token: token for token in ("plain", "premultiplied", "related", "out_of_range")},
    _read_inputs,
)

VARIABLES: dict[str, Variable] = {
    variable.key: variable
    for variable in (
        *(FORMAT, STORAGE, ATTACHMENT_COUNT, SAMPLES, SIZE, DEPTH_STENCIL, DRAW_BUFFERS, LARGE_DRAW),
        *(BLEND, *PARAMETERS, COLOR_MASK),
        *(BLEND_COLOR, DITHER, FRAMEBUFFER_SRGB, COLOR_LOGIC_OP, LOGIC_OP, SCISSOR_TEST),
        *(DEPTH_TEST, DEPTH_FUNC, DEPTH_MASK, STENCIL_TEST, STENCIL_FUNC, STENCIL_OP, STENCIL_MASK),
        *(MULTISAMPLE, ALPHA_TO_COVERAGE, ALPHA_TO_ONE, SAMPLE_COVERAGE, SAMPLE_COVERAGE_VALUE),
        *(SAMPLE_MASK, SAMPLE_MASK_VALUE, SAMPLE_SHADING, MIN_SAMPLE_SHADING),
        *(SECOND_OUTPUT, ADVANCED_LAYOUT, SHADER, OMITTED_OUTPUTS, PARTIAL_OUTPUT, OUTPUT_BINDING, SIDE_EFFECT),
        *(EARLY_FRAGMENT_TESTS, GEOMETRY, DISCARD, DRAW_CALL, DEPTH, OVERLAP, OVERDRAW, INPUTS),
    )
}
