"""The blend states that real software sets. Drivers have specialized code for such states.

Released case names depend on the order of `APPLICATION_STATES` and `PRESET_STATES`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from blendcheck.conformance.blend_arguments import parse_state
from blendcheck.references.state import BlendState

# The premultiplied (source, destination) factors of Porter and Duff, "Compositing Digital Images" (1984).
_PORTER_DUFF_FACTORS = {
    "clear": "zero,zero",
    "source": "one,zero",
    "destination": "zero,one",
    "source-over": "one,one_minus_src_alpha",
    "destination-over": "one_minus_dst_alpha,one",
    "source-in": "dst_alpha,zero",
    "destination-in": "zero,src_alpha",
    "source-out": "one_minus_dst_alpha,zero",
    "destination-out": "zero,one_minus_src_alpha",
    "source-atop": "dst_alpha,one_minus_src_alpha",
    "destination-atop": "one_minus_dst_alpha,src_alpha",
    "xor": "one_minus_dst_alpha,one_minus_src_alpha",
    "plus": "one,one",
}
# The usual alpha factors other than those of the operator.
_ALPHA_TREATMENTS = {"kept": "zero,one", "replaced": "one,zero", "added": "one,one", "over": "one,one_minus_src_alpha"}

# Maps (project, source file) to its presets, including those of earlier releases. Each preset is its factors, and then
# its equations unless they are FUNC_ADD, in the syntax of --func and --equation.
_PRESETS = {
    ("Skia", "src/gpu/BlendFormula.cpp"): {
        **_PORTER_DUFF_FACTORS,
        "modulate": "zero,src_color",
        "screen": "one,one_minus_src_color",
        "clear with coverage": "dst_color,one reverse_subtract",
        "source with coverage": "one,one_minus_src1_alpha",
        "source-in with coverage": "dst_alpha,one_minus_src1_alpha",
        "source-out with coverage": "one_minus_dst_alpha,one_minus_src1_alpha",
        "LCD source-over": "one,one_minus_src1_color",
        "LCD source-atop": "dst_alpha,one_minus_src1_color",
        "LCD xor": "one_minus_dst_alpha,one_minus_src1_color",
        "LCD destination-out": "zero,one_minus_src_color",
    },
    ("WebRender", "webrender/src/device/gl.rs"): {
        "alpha": "src_alpha,one_minus_src_alpha,one,one_minus_src_alpha",
        "premultiplied_alpha": "one,one_minus_src_alpha",
        "premultiplied_dest_out": "zero,one_minus_src_alpha",
        "multiply": "zero,src_color,zero,src_alpha",
        "screen": "one,one_minus_src_color,one,one_minus_src_alpha",
        "exclusion": "one_minus_dst_color,one_minus_src_color,one,one_minus_src_alpha",
        "plus_lighter": "one,one",
        "max": "one,one max,add",
        "min": "one,one min,add",
        "subpixel_pass0": "zero,one_minus_src_color",
        "subpixel_with_bg_color_pass0": "zero,one_minus_src_color,zero,one",
        "subpixel_with_bg_color_pass1": "one_minus_dst_alpha,one,zero,one",
        "subpixel_with_bg_color_pass2": "one,one,one,one_minus_src_alpha",
        "subpixel_constant_text_color": "constant_color,one_minus_src_color",
        "subpixel_dual_source": "one,one_minus_src1_color,one,one_minus_src1_alpha",
    },
    ("WebRender", "swgl/src/gl.cc"): {"alpha, earlier": "src_alpha,one_minus_src_alpha,one,one"},
    ("SDL", "src/render/SDL_render.c"): {
        "BLEND": "src_alpha,one_minus_src_alpha,one,one_minus_src_alpha",
        "BLEND_PREMULTIPLIED": "one,one_minus_src_alpha",
        "ADD": "src_alpha,one,zero,one",
        "ADD_PREMULTIPLIED": "one,one,zero,one",
        "MOD": "zero,src_color,zero,one",
        "MUL": "dst_color,one_minus_src_alpha,zero,one",
    },
    ("Qt", "qopenglpaintengine.cpp"): _PORTER_DUFF_FACTORS,
    ("Godot", "drivers/gles3/rasterizer_canvas_gles3.cpp"): {
        "MIX": "src_alpha,one_minus_src_alpha,one,one_minus_src_alpha",
        "MIX on an opaque target": "src_alpha,one_minus_src_alpha,zero,one",
        "ADD": "src_alpha,one",
        "ADD on an opaque target": "src_alpha,one,zero,one",
        "SUB": "src_alpha,one reverse_subtract",
        "SUB on an opaque target": "src_alpha,one,zero,one reverse_subtract",
        "MUL": "dst_color,zero,dst_alpha,zero",
        "MUL on an opaque target": "dst_color,zero,zero,one",
        "PMALPHA": "one,one_minus_src_alpha",
        "PMALPHA on an opaque target": "one,one_minus_src_alpha,zero,one",
        "LCD": "constant_color,one_minus_src_color,one,one_minus_src_alpha",
        "LCD on an opaque target": "constant_color,one_minus_src_color,zero,one",
    },
    ("three.js", "src/renderers/webgl/WebGLState.js"): {
        "NormalBlending": "src_alpha,one_minus_src_alpha,one,one_minus_src_alpha",
        "NormalBlending, premultiplied": "one,one_minus_src_alpha",
        "AdditiveBlending": "src_alpha,one,one,one",
        "AdditiveBlending, premultiplied": "one,one",
        "SubtractiveBlending": "zero,one_minus_src_color,zero,one",
        "MultiplyBlending": "dst_color,one_minus_src_alpha,zero,one",
    },
    ("PixiJS", "src/rendering/renderers/gl/state/mapWebGLBlendModesToPixi.ts"): {
        "normal": "one,one_minus_src_alpha",
        "add": "one,one",
        "multiply": "dst_color,one_minus_src_alpha,one,one_minus_src_alpha",
        "screen": "one,one_minus_src_color,one,one_minus_src_alpha",
        "none": "zero,zero",
        "normal-npm": "src_alpha,one_minus_src_alpha,one,one_minus_src_alpha",
        "add-npm": "src_alpha,one,one,one",
        "screen-npm": "src_alpha,one_minus_src_color,one,one_minus_src_alpha",
        "erase": "zero,one_minus_src_alpha",
        "min": "one,one min",
        "max": "one,one max",
    },
    ("Dear ImGui", "backends/imgui_impl_opengl3.cpp"): {
        "default": "src_alpha,one_minus_src_alpha,one,one_minus_src_alpha"
    },
    ("Dear ImGui", "backends/imgui_impl_opengl2.cpp"): {"OpenGL 2": "src_alpha,one_minus_src_alpha"},
}


class StateUse(NamedTuple):
    origin: str  # A project, or "Porter-Duff".
    name: str
    state: BlendState


def _parse_preset(text: str) -> BlendState:
    factors, _, equations = text.partition(" ")
    return parse_state(factors, equations or "add")


def _generate_preset_uses() -> Iterator[StateUse]:
    for (project, _), presets in _PRESETS.items():
        for name, text in presets.items():
            yield StateUse(project, name, _parse_preset(text))


def _generate_porter_duff_uses() -> Iterator[StateUse]:
    for operator, factors in _PORTER_DUFF_FACTORS.items():
        rgb_factors_by_name = {operator: factors}
        source_factor, destination_factor = factors.split(",")
        # A straight source is multiplied by its alpha. One factor can express that product only in place of ONE.
        if source_factor == "one":
            rgb_factors_by_name[f"straight {operator}"] = f"src_alpha,{destination_factor}"
        for name, rgb_factors in rgb_factors_by_name.items():
            yield StateUse("Porter-Duff", name, _parse_preset(f"{rgb_factors},{factors}"))
            yield StateUse("Porter-Duff", f"{name}, alpha as RGB", _parse_preset(rgb_factors))
            for treatment, alpha_factors in _ALPHA_TREATMENTS.items():
                state = _parse_preset(f"{rgb_factors},{alpha_factors}")
                yield StateUse("Porter-Duff", f"{name}, alpha {treatment}", state)


_PRESET_USES = tuple(_generate_preset_uses())
_ALL_USES = (*_PRESET_USES, *_generate_porter_duff_uses())
PRESET_STATES: tuple[BlendState, ...] = tuple(dict.fromkeys(use.state for use in _PRESET_USES))
APPLICATION_STATES: tuple[BlendState, ...] = tuple(dict.fromkeys(use.state for use in _ALL_USES))


def format_state_uses(state: BlendState) -> str:
    """Return each origin of `state` with its first name for it, such as "SDL (MOD)", or "" if there is none."""
    name_by_origin: dict[str, str] = {}
    for use in _ALL_USES:
        if use.state == state:
            name_by_origin.setdefault(use.origin, use.name)
    return ", ".join(f"{origin} ({name})" for origin, name in name_by_origin.items())
