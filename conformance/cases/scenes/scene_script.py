"""Converts a scene to a script.

Each blend state is drawn once. If the scene has interleaved operations, `drawn_again` or a depth/stencil buffer, the
operations and a second draw follow. A scene with a logic op then draws once more with it enabled. The history draws
follow the last state.
"""

from functools import partial
from itertools import islice
from typing import cast

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.inputs import compute_history_constant, round_to_float32, round_to_format_grid
from blendcheck.conformance.cases.scenes import dimensions, rules
from blendcheck.conformance.cases.scenes.dimensions import Choice, Dimension
from blendcheck.conformance.cases.scenes.scene import GROUP_NAME, Scene
from blendcheck.conformance.cases.script_builder import DISABLE, ENABLE, ScriptBuilder, rotate_pixels
from blendcheck.conformance.cases.scripts.common import MASKS
from blendcheck.conformance.cases.states import STATE_A, STATE_B, build_factor_cover, build_triple_cover
from blendcheck.references.blending import ALL_CHANNELS, Color, ColorMask, get_used_source_components
from blendcheck.references.formats import FORMATS, FloatArray
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Blit,
    Box,
    Clear,
    DepthStencilFormat,
    Draw,
    DrawCallType,
    Framebuffer,
    FramebufferSize,
    InterleavedOperation,
    Invalidate,
    Scissor,
    ShaderVariant,
    StorageType,
    Upload,
)
from blendcheck.references.state import BlendState, Operand

GROUP = CaseGroup(
    GROUP_NAME, "Blend states combined with framebuffer types, fragment tests, shaders, draw calls and history"
)
_SCISSOR_BOX = Box(1, 0, 7, 4)
_CLEARED_BOX = Box(3, 1, 5, 3)
_KEEP_MASK = np.arange(PIXELS_PER_TILE) % 3 > 0
_FAR_DEPTH = 0.625
_NEAR_DEPTH = 0.375
_SECOND_DRAW_OFFSET = 11  # The pixel rotation that gives a second draw to the same tile different source colors.
_REPEATED_HISTORY_COUNT = 4  # A history ends by repeating this many of its first blend colors or states.


class _SceneWriter:
    def __init__(self, script: ScriptBuilder, scene: Scene, states: list[BlendState]) -> None:
        self.script = script
        self.scene = scene
        self.state = states[0]
        self.mask: ColorMask = scene.get_value(Dimension.MASK, ALL_CHANNELS)
        self._destination_variant = "premultiplied" if any(state.is_advanced for state in states) else ""
        self._tile_counts: dict[int, int] = {}
        self._auxiliary_index: int | None = None

    # Framebuffer and tile allocation.

    def bind_new_framebuffer(self) -> None:
        scene = self.scene
        format_names = [scene.format]
        if scene.get_choice(Dimension.BUFFERS):
            format_names.append(dimensions.SECOND_FORMAT)
        draw_buffers = tuple(range(len(format_names)))
        if dimensions.INVALIDATE in scene:
            format_names.append(dimensions.SECOND_FORMAT)
        template = Framebuffer(
            (),
            scene.get_value(Dimension.SAMPLES, 0),
            scene.get_value(Dimension.STORAGE, StorageType.TEXTURE),
            scene.get_value(Dimension.SIZE, FramebufferSize.FITTED),
            DepthStencilFormat.DEPTH24_STENCIL8 if rules.has_depth_stencil(scene) else None,
        )
        framebuffer_index = self.script.create_framebuffer(
            *format_names, variant=self._destination_variant, template=template
        )
        if framebuffer_index:
            self.script.bind_framebuffer(framebuffer_index)
        if dimensions.INVALIDATE in scene:
            self.script.set_draw_buffers(*draw_buffers)

    def _bind_auxiliary_framebuffer(self) -> int:
        """Bind the auxiliary RGBA8 framebuffer, and return the index of the previously bound framebuffer."""
        previous_index = self.script.draw_buffer_tracker.bound_index
        if self._auxiliary_index is None:
            self._auxiliary_index = self.script.create_framebuffer(
                dimensions.SECOND_FORMAT, variant=self._destination_variant
            )
        self.script.bind_framebuffer(self._auxiliary_index)
        return previous_index

    def _allocate_tile(self) -> int:
        """Return the index of an unused tile of the bound framebuffer, or 0 if the framebuffer has only one tile."""
        bound_index = self.script.draw_buffer_tracker.bound_index
        tile_count = self._tile_counts.get(bound_index, 0)
        self._tile_counts[bound_index] = tile_count + 1
        return 0 if bound_index != self._auxiliary_index and rules.has_one_tile(self.scene) else tile_count

    def _allocate_unused_tile(self, *, needs_unused_framebuffer: bool = False) -> int:
        """Return the index of an unused tile, and bind a new framebuffer first if the bound one has none.

        `needs_unused_framebuffer` also forces a new framebuffer if the bound one was drawn to. The default framebuffer
        is never replaced.
        """
        is_framebuffer_used = self.script.draw_buffer_tracker.bound_index in self._tile_counts
        if (
            is_framebuffer_used
            and (needs_unused_framebuffer or rules.has_one_tile(self.scene))
            and dimensions.WINDOW not in self.scene
        ):
            self.bind_new_framebuffer()
        return self._allocate_tile()

    # Draws.

    def _get_input_variant(self) -> str:
        return "premultiplied" if self.state.is_advanced else str(self.scene.get_value(Dimension.INPUTS, ""))

    def _build_source_colors(self, attachment: int, shader: ShaderVariant, pixel_offset: int) -> FloatArray:
        """Return the colors that `shader` outputs to `attachment` in one pass, rotated by `pixel_offset`."""
        capabilities = self.script.capabilities
        colors = rotate_pixels(
            self.script.get_tile_inputs(self._get_input_variant(), attachment).source, pixel_offset
        ).copy()
        if shader.reads_texture and not capabilities.supports_version_3_features:
            colors = round_to_float32(round_to_format_grid(FORMATS["rgba8"], colors))
        # Alpha-to-coverage is implementation-defined for a fractional alpha. Such a sample can be checked only if it is
        # read individually and drawn once, so otherwise restrict alpha to 0 and 1.
        needs_exact_coverage = rules.has_overdraw(self.scene) or rules.is_read_resolved(self.scene, capabilities)
        if (
            dimensions.ALPHA_TO_COVERAGE in self.scene
            and self.script.draw_buffer_tracker.framebuffer.sample_count
            and needs_exact_coverage
        ):
            colors[:, 3] = np.arange(PIXELS_PER_TILE) % 4 != 1
        if shader is ShaderVariant.UNIFORM:
            colors[:] = colors[-1]
        elif shader is ShaderVariant.UNIFORM_AND_TEXEL:
            colors[:, :3] = colors[-1, :3]
        elif shader in (ShaderVariant.ALPHA_0, ShaderVariant.ALPHA_1):
            colors[:, 3] = shader is ShaderVariant.ALPHA_1
        return colors

    def _build_outputs(self, shader: ShaderVariant, pixel_offset: int) -> tuple[FloatArray, ...]:
        passes = range(2 if dimensions.OVERLAP_IN_DRAW in self.scene else 1)
        outputs = []
        for buffer, attachment, _ in self.script.draw_buffer_tracker.list_active_buffers():
            if shader.reads_varying:
                colors = [
                    self._build_source_colors(attachment, shader, pixel_offset + 8 * buffer + 5 * pass_index)
                    for pass_index in passes
                ]
            else:
                colors = [self._build_source_colors(0, shader, pixel_offset) for _ in passes]
            outputs.append(np.array(colors))
        return tuple(outputs)

    def _get_output_mask(self) -> ColorMask:
        if dimensions.USED_CHANNELS not in self.scene:
            return ALL_CHANNELS
        used_components = np.zeros(4, bool)
        for buffer, _, attachment in self.script.draw_buffer_tracker.list_active_buffers():
            state = STATE_B if buffer and dimensions.PER_BUFFER in self.scene else self.state
            used_components |= get_used_source_components(state, self.mask, attachment.format)
        if dimensions.ALPHA_TO_COVERAGE in self.scene or not used_components.any():
            used_components[3] = True
        return cast(ColorMask, tuple(used_components.tolist()))

    def add_draw(self, tile_index: int, *, is_second_draw: bool = False, shader: ShaderVariant | None = None) -> None:
        script = self.script
        scene = self.scene
        shader = shader or scene.get_value(Dimension.SHADER, ShaderVariant.WHOLE)
        if dimensions.SCISSORED in scene:
            script.add_steps(Scissor(tile_index, _SCISSOR_BOX))
        if self.state.is_advanced and not script.capabilities.is_advanced_blend_coherent:
            script.add_barrier()
        is_dual_source = self.state.uses_operand(Operand.SECOND_SOURCE)
        step = Draw(
            tile_index,
            self._build_outputs(shader, _SECOND_DRAW_OFFSET if is_second_draw and rules.has_overdraw(scene) else 0),
            script.get_tile_inputs(self._get_input_variant()).second_source if is_dual_source else None,
            scene.get_value(Dimension.GEOMETRY, script.draw_buffer_tracker.framebuffer.default_geometry),
            shader,
            _KEEP_MASK if dimensions.DISCARD in scene else None,
            self.state.is_advanced,
            self._get_output_mask(),
            scene.get_value(Dimension.DRAW_CALL, DrawCallType.ARRAYS),
            _NEAR_DEPTH if is_second_draw else _FAR_DEPTH,
        )
        script.add_steps(step)

    # Interleaved operations.

    def _build_replacement_texels(self) -> FloatArray:
        return rotate_pixels(self.script.get_tile_inputs(self._destination_variant, 0).destination, 7)

    def _get_clear_color(self) -> Color:
        color_format = self.script.draw_buffer_tracker.framebuffer.attachments_by_index[0].format
        texel_value = self.script.get_tile_inputs("premultiplied", 0).destination[-1]
        return cast(Color, tuple(round_to_float32(color_format.decode_texels(texel_value)).tolist()))

    def _add_scissored_clear(self, tile_index: int) -> None:
        if dimensions.SCISSORED not in self.scene:
            self.script.set_capability(ENABLE, GL.SCISSOR_TEST)
        self.script.add_steps(Scissor(tile_index, _CLEARED_BOX), Clear(self._get_clear_color()))
        if dimensions.SCISSORED not in self.scene:
            self.script.set_capability(DISABLE, GL.SCISSOR_TEST)

    def _add_interleaved_operation(self, choice: Choice, tile_index: int) -> None:
        """Add the steps of `choice`. `tile_index` is the tile of the next draw."""
        script = self.script
        framebuffer = script.draw_buffer_tracker.framebuffer
        if dimensions.SCISSORED in self.scene:
            script.add_steps(Scissor(tile_index, _SCISSOR_BOX))
        match choice:
            case dimensions.CLEAR:
                script.add_steps(Clear(self._get_clear_color()))
            case dimensions.CLEAR_TO_ZERO:
                script.add_steps(Clear((0.0, 0.0, 0.0, 0.0)))
            case dimensions.CLEAR_BUFFER:
                script.add_steps(Clear(self._get_clear_color(), 0))
            case dimensions.MASKED_CLEAR:
                script.set_color_mask(MASKS["ra"])
                script.add_steps(Clear(self._get_clear_color()))
                script.set_color_mask(self.mask)
            case dimensions.SCISSORED_CLEAR:
                self._add_scissored_clear(tile_index)
            case dimensions.BLIT_IN:
                script.add_steps(Blit(tile_index, self._build_replacement_texels()))
            case dimensions.UPLOAD if framebuffer.supports_upload(
                framebuffer.attachments_by_index[0], script.capabilities
            ):
                script.add_steps(Upload(tile_index, self._build_replacement_texels()))
            case dimensions.UPLOAD:
                script.add_steps(InterleavedOperation.UPLOAD_OTHER_TEXTURE)
            case dimensions.INVALIDATE:
                script.add_steps(Invalidate(max(framebuffer.attachments_by_index)))
            case dimensions.OTHER_PROGRAM:
                scene_shader = self.scene.get_value(Dimension.SHADER)
                self.add_draw(
                    self._allocate_tile(),
                    shader=ShaderVariant.WHOLE if scene_shader is ShaderVariant.UNIFORM else ShaderVariant.UNIFORM,
                )
            case dimensions.OTHER_FRAMEBUFFER:
                previous_index = self._bind_auxiliary_framebuffer()
                self.add_draw(self._allocate_tile())
                script.bind_framebuffer(previous_index)
            case _:
                script.add_steps(choice.value)

    # Draw sequences.

    def set_state(self, state: BlendState) -> None:
        self.state = state
        self.script.set_state(state)
        if dimensions.PER_BUFFER in self.scene:
            self.script.set_state(STATE_B, 1)

    def write_state_draws(self, state: BlendState) -> None:
        scene = self.scene
        self.set_state(state)
        tile_index = self._allocate_unused_tile(needs_unused_framebuffer=scene.has_any_choice(*rules.CLEAR_CHOICES))
        self.add_draw(tile_index)
        interleaved_choices = [
            choice for choice in scene.sorted_choices if choice.dimension is Dimension.INTERLEAVED_OPERATION
        ]
        if interleaved_choices or dimensions.DRAWN_AGAIN in scene or rules.has_depth_stencil(scene):
            if dimensions.DRAWN_AGAIN not in scene:
                tile_index = self._allocate_tile()
            for choice in interleaved_choices:
                self._add_interleaved_operation(choice, tile_index)
            self.add_draw(tile_index, is_second_draw=True)
        if operation := scene.get_value(Dimension.LOGIC_OP):
            # A logic op uses the destination's bit pattern, so it needs a tile whose contents are known exactly.
            tile_index = self._allocate_unused_tile(needs_unused_framebuffer=scene.has_any_choice(*rules.CLEAR_CHOICES))
            self.script.set_capability(ENABLE, GL.COLOR_LOGIC_OP)
            self.script.add_call("LogicOp", operation)
            self.add_draw(tile_index)
            self.script.set_capability(DISABLE, GL.COLOR_LOGIC_OP)

    def write_constant_history(self, count: int) -> None:
        if self.state.is_advanced or not self.state.uses_operand(Operand.CONSTANT):
            self.set_state(STATE_A)
        for index in (*range(count), *range(_REPEATED_HISTORY_COUNT)):
            self.script.set_blend_color(compute_history_constant(index))
            self.add_draw(self._allocate_unused_tile())

    def write_state_history(self, count: int, first_state: BlendState) -> None:
        """Draw `count` states to the auxiliary framebuffer, then draw `first_state` to the scene's framebuffer.

        The history draws use RGBA8 with no color mask, dithering or scissor, so the driver can reuse code that it
        compiled for the sweep cases.
        """
        script = self.script
        previous_index = self._bind_auxiliary_framebuffer()
        script.set_color_mask(ALL_CHANNELS)
        script.set_capability(DISABLE, GL.DITHER)
        if dimensions.SCISSORED in self.scene:
            script.set_capability(DISABLE, GL.SCISSOR_TEST)
        candidates = [*build_factor_cover(0), *build_factor_cover(1), *build_triple_cover()[:count]]
        states = list(islice(script.filter_supported_states(candidates), count))
        for state in (*states, *states[:_REPEATED_HISTORY_COUNT]):
            script.set_state(state)
            script.add_steps(Draw(self._allocate_tile(), (script.get_tile_inputs().source[None],)))
        script.bind_framebuffer(previous_index)
        self.enable_choices()
        self.set_state(first_state)
        self.add_draw(self._allocate_unused_tile())

    def enable_choices(self) -> None:
        for choice in self.scene.sorted_choices:
            self.script.add_steps(*choice.calls)


def write_scene(script: ScriptBuilder, scene: Scene) -> None:
    capabilities = script.capabilities
    if unsupported_reason := rules.get_unsupported_reason(scene, capabilities):
        raise UnsupportedError(unsupported_reason)
    states = []
    for state in scene.states:
        unsupported_reason = rules.get_state_unsupported_reason(scene, state, capabilities)
        if unsupported_reason and not scene.has_every_factor:
            raise UnsupportedError(unsupported_reason)
        if not unsupported_reason:
            states.append(state)
    writer = _SceneWriter(script, scene, states)
    writer.bind_new_framebuffer()
    writer.enable_choices()
    script.set_capability(ENABLE)
    script.set_blend_color(script.get_tile_inputs().constant)
    for state in states:
        writer.write_state_draws(state)
    if scene.has_any_choice(dimensions.CONSTANTS_24, dimensions.CONSTANTS_300):
        writer.write_constant_history(scene.get_value(Dimension.HISTORY))
    elif scene.has_any_choice(dimensions.STATES_24, dimensions.STATES_300):
        writer.write_state_history(scene.get_value(Dimension.HISTORY), states[0])


def create_scene_case(scene: Scene, profile: str = "standard") -> ScriptCase:
    formats = [scene.format]
    if scene.format != dimensions.SECOND_FORMAT and scene.has_any_choice(*dimensions.SECOND_FORMAT_CHOICES):
        formats.append(dimensions.SECOND_FORMAT)
    conditions = (
        "; ".join(choice.description for choice in scene.sorted_choices) or "all other render state is the default"
    )
    description = f"Blending on {scene.format}, where {conditions}."
    return ScriptCase(scene.name, GROUP, description, tuple(formats), profile, partial(write_scene, scene=scene))
