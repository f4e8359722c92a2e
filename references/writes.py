"""Records the effect of draws, clears, blits and uploads on each tile, and marks the results that are undefined."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from blendcheck.references.advanced import HSL_EQUATIONS
from blendcheck.references.blending import ALL_CHANNELS, BlendOperation, get_used_source_components
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import IS_ALPHA, BoolArray, FloatArray, Format
from blendcheck.references.fragments import (
    FragmentTests,
    SampleCoverage,
    is_multisample_operation_active,
    repeat_per_sample,
)
from blendcheck.references.gl import GL
from blendcheck.references.precision import PrecisionQualifier
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    Blit,
    Clear,
    Draw,
    DrawBufferTracker,
    DrawCallType,
    Framebuffer,
    Script,
    Upload,
)
from blendcheck.references.state import DESTINATION_ALPHA_FACTORS, BlendState, Operand, StateArray, to_state_array
from blendcheck.references.support import is_exact_in_rgba8
from blendcheck.references.trace import StateSnapshot, TileLocation, TileTrace, TileWrite


@lru_cache(4096)
def _get_cached_state_array(state: BlendState) -> StateArray:
    return to_state_array(state)


def _has_defined_sources(draw: Draw, buffer: int, state: BlendState, blend: BlendOperation) -> bool:
    """Return whether the shader writes every component that `state` reads (GL 4.6 sections 15.2.3 and 17.3.6.4)."""
    if not draw.has_output(buffer):
        return False
    if state.uses_operand(Operand.SECOND_SOURCE) and draw.second_source is None and not state.is_advanced:
        return False
    if draw.output_mask == ALL_CHANNELS:
        return True
    used_components = get_used_source_components(state, blend.mask, blend.color_format)
    return all(is_written or not is_used for is_written, is_used in zip(draw.output_mask, used_components, strict=True))


def _has_defined_destination(state: BlendState, color_format: Format) -> bool:
    """Return False if `state` reads a destination channel whose value no specification defines.

    An HSL equation reads all of RGB, but only a missing alpha channel has a default (ES 3.2 section 15.1.5.5).
    """
    has_rgb = color_format.channel_mask[:3].all() and not color_format.legacy_base_format
    if state.equation_rgb in HSL_EQUATIONS and not has_rgb:
        return False
    reads_alpha = state.is_advanced or not DESTINATION_ALPHA_FACTORS.isdisjoint(state.factors)
    return not (color_format.intensity and reads_alpha)


def _get_output_precision(draw: Draw, framebuffer: Framebuffer, capabilities: Capabilities) -> PrecisionQualifier:
    """Return the precision of the outputs of `draw`. Its source texture is rgba8 if that format holds the colors."""
    qualifier = draw.get_precision_qualifier(framebuffer, capabilities)
    if qualifier is PrecisionQualifier.HIGHP and draw.shader.reads_texture and is_exact_in_rgba8(draw.outputs[0][0]):
        return PrecisionQualifier.HIGHP_FROM_UNORM
    return qualifier


def _find_mixed_pixels(coverage: SampleCoverage, framebuffer: Framebuffer) -> BoolArray:
    """Return a mask of the samples of each pixel whose samples may not all have the same coverage."""
    assert coverage.covered is not None
    covered = coverage.covered.reshape(-1, PIXELS_PER_TILE)
    is_mixed = covered.any(axis=0) & ~covered.all(axis=0)
    if coverage.uncertain is not None:
        is_mixed |= coverage.uncertain.reshape(-1, PIXELS_PER_TILE).any(axis=0)
    return np.asarray(repeat_per_sample(is_mixed, framebuffer))


class WriteRecorder:
    """Appends a `TileWrite` to `tiles` for each operation that modifies a color attachment.

    Each method takes the `snapshot` of the state in which its step runs, and the index of that step. With
    `may_fail`, the driver may reject the step with a GL error, so its writes are undefined.
    """

    def __init__(self, script: Script, buffer_tracker: DrawBufferTracker, capabilities: Capabilities) -> None:
        self._script = script
        self._buffer_tracker = buffer_tracker
        self._capabilities = capabilities
        self.fragment_tests = FragmentTests(script.framebuffers)
        self.tiles: dict[TileLocation, TileTrace] = {}
        self._barrier_index = -1  # The step index of the last glBlendBarrier.
        for framebuffer_index, framebuffer in enumerate(script.framebuffers):
            for attachment_index, attachment in framebuffer.attachments_by_index.items():
                self._initialize_tiles(framebuffer_index, attachment_index, attachment)

    def _initialize_tiles(self, framebuffer_index: int, attachment_index: int, attachment: Attachment) -> None:
        framebuffer = self._script.framebuffers[framebuffer_index]
        initial_texels = repeat_per_sample(attachment.destination, framebuffer)
        writes = []
        if attachment.format.srgb and framebuffer.is_filled_by_draw(attachment, self._capabilities):
            # Record the initializing draw as a write, because its sRGB encoding is not exact.
            colors = repeat_per_sample(attachment.get_fill_colors(), framebuffer)
            visible = repeat_per_sample(framebuffer.size.visible_box.get_pixel_mask(), framebuffer)
            states = _get_cached_state_array(BlendState())
            covered = None if visible.all() else visible
            fill = BlendOperation(attachment.format, states, colors, enabled=False, coverage_mask=covered)
            writes.append(TileWrite(fill, None, attachment_index, 0))
        for tile_index in range(self._script.tile_counts[framebuffer_index]):
            location = TileLocation(framebuffer_index, attachment_index, tile_index)
            self.tiles[location] = TileTrace(attachment.format, initial_texels, list(writes))

    def _list_tile_indices(self) -> range:
        return range(self._script.tile_counts[self._buffer_tracker.bound_index])

    def _find_tile(self, attachment_index: int, tile_index: int) -> TileTrace | None:
        """Return a tile of the bound framebuffer, or None if its attachment was invalidated."""
        return self.tiles.get(TileLocation(self._buffer_tracker.bound_index, attachment_index, tile_index))

    def _build_blend(
        self, color_format: Format, buffer: int, colors: FloatArray, snapshot: StateSnapshot, **fields: Any
    ) -> BlendOperation:
        """Build a `BlendOperation` from the state of `buffer`. `fields` sets the fields specific to the operation."""
        is_dithered = GL.DITHER in snapshot.enabled_capabilities
        return BlendOperation(
            color_format,
            _get_cached_state_array(snapshot.buffers[buffer].state),
            repeat_per_sample(colors, self._buffer_tracker.framebuffer),
            snapshot.constant,
            mask=snapshot.buffers[buffer].mask,
            srgb_writes=GL.FRAMEBUFFER_SRGB in snapshot.enabled_capabilities,
            dithers=is_dithered,
            logic_op_may_apply_to_srgb=self._capabilities.may_apply_logic_op_to_srgb,
            may_dither_one_code_lower=is_dithered and self._capabilities.may_dither_one_code_lower,
            may_clamp_constant=self._capabilities.has_clamped_constant,
            **fields,
        )

    def record_barrier(self, step_index: int) -> None:
        self._barrier_index = step_index

    def record_invalidation(self, attachment_index: int) -> None:
        for tile_index in self._list_tile_indices():
            self.tiles.pop(TileLocation(self._buffer_tracker.bound_index, attachment_index, tile_index), None)

    def record_upload(self, upload: Upload) -> None:
        if tile := self._find_tile(0, upload.tile_index):
            visible = self._buffer_tracker.framebuffer.size.visible_box.get_pixel_mask()
            tile.initial_texels = np.where(visible[:, None], upload.texel_values, tile.initial_texels)
            tile.writes = []

    def record_depth_stencil_clear(self, snapshot: StateSnapshot) -> None:
        for tile_index in self._list_tile_indices():
            self.fragment_tests.clear_depth_and_stencil(snapshot, tile_index)

    def record_clear(self, clear: Clear, snapshot: StateSnapshot, step_index: int, *, may_fail: bool) -> None:
        colors = np.tile(clear.color, (PIXELS_PER_TILE, 1))
        for buffer, attachment_index, attachment in self._buffer_tracker.list_active_buffers():
            if clear.buffer not in (None, buffer):
                continue
            for tile_index in self._list_tile_indices():
                covered = self.fragment_tests.get_writable_samples(snapshot, tile_index)
                tile = self._find_tile(attachment_index, tile_index)
                if tile is None or (covered is not None and not covered.any()):
                    continue
                blend = self._build_blend(
                    attachment.format, buffer, colors, snapshot, enabled=False, coverage_mask=covered
                )
                # glClear is undefined on an integer format (GL 4.6 section 17.4.3).
                if may_fail or (attachment.format.is_integer and clear.buffer is None):
                    blend = blend.mark_undefined()
                tile.writes.append(TileWrite(blend, clear, buffer, step_index))

    def record_blit(self, blit: Blit, snapshot: StateSnapshot, step_index: int) -> None:
        """Record the writes of `blit`, which ignores blending and the color mask (GL 4.6 section 18.3.1)."""
        covered = self.fragment_tests.get_writable_samples(snapshot, blit.tile_index)
        for buffer, attachment_index, attachment in self._buffer_tracker.list_active_buffers():
            colors = attachment.format.decode_texels(blit.texel_values)
            blend = self._build_blend(attachment.format, buffer, colors, snapshot, enabled=False, coverage_mask=covered)
            if attachment.format.srgb and not self._capabilities.is_srgb_blit_lossless(srgb_writes=blend.srgb_writes):
                blend = blend.mark_undefined()
            if tile := self._find_tile(attachment_index, blit.tile_index):
                blend = replace(blend, mask=ALL_CHANNELS, srgb_writes=True)
                tile.writes.append(TileWrite(blend, blit, buffer, step_index))

    def _is_advanced_result_defined(self, state: BlendState, tile: TileTrace) -> bool:
        write_indices = [write.step_index for write in tile.writes if write.step]
        # The range of an HSL equation is derived only for a destination that is known to within a code.
        if write_indices and state.equation_rgb in HSL_EQUATIONS:
            return False
        is_touched = bool(write_indices) and write_indices[-1] > self._barrier_index
        return self._capabilities.is_advanced_blend_coherent or not is_touched

    def _is_draw_defined(self, write: TileWrite, tile: TileTrace, snapshot: StateSnapshot) -> bool:
        blend, draw, buffer, _ = write
        assert isinstance(draw, Draw)
        is_blended = blend.enabled and not blend.color_format.is_integer
        state = snapshot.buffers[buffer].state if is_blended else BlendState()
        if not _has_defined_sources(draw, buffer, state, blend) or not _has_defined_destination(
            state, tile.color_format
        ):
            return False
        if state.is_advanced and not self._is_advanced_result_defined(state, tile):
            return False
        framebuffer = self._buffer_tracker.framebuffer
        # The specifications do not say whether SAMPLE_ALPHA_TO_ONE affects the second source.
        is_alpha_replaced = is_multisample_operation_active(GL.SAMPLE_ALPHA_TO_ONE, snapshot, framebuffer)
        return not (is_alpha_replaced and state.uses_operand(Operand.SECOND_SOURCE))

    def _mark_undefined_samples(
        self, blend: BlendOperation, coverage: SampleCoverage, tile: TileTrace, attachment: Attachment
    ) -> BlendOperation:
        framebuffer = self._buffer_tracker.framebuffer
        if coverage.undefined is not None:
            blend = blend.mark_undefined(coverage.undefined)
        if coverage.uncertain is not None:
            # One `SpecInterpretation` keeps or drops all uncertain samples, so it cannot describe two such draws.
            for earlier in tile.blends:
                if earlier.uncertain_coverage_mask is not None:
                    blend = blend.mark_undefined(coverage.uncertain & earlier.uncertain_coverage_mask)
        if framebuffer.sample_count and framebuffer.is_renderbuffer(attachment, self._capabilities):
            # Only the resolved image can be read.
            blend = blend.mark_undefined(_find_mixed_pixels(coverage, framebuffer))
            if blend.color_format.srgb and not self._capabilities.is_srgb_blit_lossless(srgb_writes=blend.srgb_writes):
                blend = blend.mark_undefined()
        return blend

    def record_draw(self, draw: Draw, snapshot: StateSnapshot, step_index: int, *, may_fail: bool) -> None:
        framebuffer = self._buffer_tracker.framebuffer
        pass_indices = list(range(len(draw.outputs[0])))
        if draw.call_type is DrawCallType.INSTANCED:
            pass_indices *= 2
        logic_op = snapshot.logic_op if GL.COLOR_LOGIC_OP in snapshot.enabled_capabilities else None
        second_source = np.zeros_like(draw.outputs[0][0]) if draw.second_source is None else draw.second_source
        is_alpha_replaced = is_multisample_operation_active(GL.SAMPLE_ALPHA_TO_ONE, snapshot, framebuffer)
        needs_alpha = is_multisample_operation_active(GL.SAMPLE_ALPHA_TO_COVERAGE, snapshot, framebuffer)
        is_coverage_undefined = may_fail or (needs_alpha and not (draw.has_output(0) and draw.output_mask[3]))
        qualifier = _get_output_precision(draw, framebuffer, self._capabilities)
        for pass_index in pass_indices:
            coverage = self.fragment_tests.compute_coverage(draw, draw.outputs[0][pass_index][:, 3], snapshot)
            for buffer, attachment_index, attachment in self._buffer_tracker.list_active_buffers():
                tile = self._find_tile(attachment_index, draw.tile_index)
                if tile is None:
                    continue
                colors = draw.outputs[buffer][pass_index] if draw.has_output(buffer) else np.zeros_like(second_source)
                if is_alpha_replaced and not attachment.format.is_integer:
                    colors = np.where(IS_ALPHA, 1.0, colors)
                blend = self._build_blend(
                    attachment.format,
                    buffer,
                    colors,
                    snapshot,
                    # A logic op disables blending, even on formats that it does not apply to (GL 4.6 section 17.3.9).
                    enabled=snapshot.buffers[buffer].enabled and logic_op is None,
                    logic_op=logic_op,
                    second_source=repeat_per_sample(second_source, framebuffer),
                    coverage_mask=coverage.covered,
                    uncertain_coverage_mask=coverage.uncertain,
                    qualifier=qualifier,
                )
                write = TileWrite(
                    self._mark_undefined_samples(blend, coverage, tile, attachment), draw, buffer, step_index
                )
                if is_coverage_undefined or not self._is_draw_defined(write, tile, snapshot):
                    write = write._replace(blend=blend.mark_undefined())
                tile.writes.append(write)
        if is_coverage_undefined:
            self.fragment_tests.mark_depth_and_stencil_unknown(snapshot, draw.tile_index)
