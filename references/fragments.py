"""The per-fragment tests that determine which samples are blended (GL 4.6 sections 14.9 and 17.3.1 to 17.3.4)."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.formats import BoolArray, FloatArray
from blendcheck.references.gl import GL, CompareFunction, StencilOp
from blendcheck.references.script import (
    DEPTH_TEST_COLUMN,
    PIXELS_PER_TILE,
    STENCIL_COLUMN_VALUE,
    STENCIL_TEST_COLUMN,
    WHOLE_TILE,
    Draw,
    Framebuffer,
    Scissor,
)
from blendcheck.references.trace import StateSnapshot

StencilArray = NDArray[np.int64]
_MAX_STENCIL = 0xFF
_ALPHA_OPERATIONS = (GL.SAMPLE_ALPHA_TO_COVERAGE, GL.SAMPLE_ALPHA_TO_ONE)


class SampleCoverage(NamedTuple):
    """Boolean masks of shape (samples * PIXELS_PER_TILE,)."""

    covered: BoolArray | None = None  # None means that every sample is covered.
    uncertain: BoolArray | None = None  # The subset of `covered` that the driver may discard. None means no sample.
    undefined: BoolArray | None = None  # The subset of `covered` whose test results are unknown. None means no sample.


def repeat_per_sample(pixels: Any, framebuffer: Framebuffer) -> Any:
    """Repeat `pixels` once per sample of `framebuffer`, in sample-major order."""
    return np.concatenate([pixels] * framebuffer.sample_count) if framebuffer.sample_count else pixels


def _is_first_draw_buffer_integer(snapshot: StateSnapshot, framebuffer: Framebuffer) -> bool:
    attachment_index = snapshot.draw_buffers[0]
    attachments = framebuffer.attachments_by_index
    return attachment_index in attachments and attachments[attachment_index].format.is_integer


def is_multisample_operation_active(capability: GL, snapshot: StateSnapshot, framebuffer: Framebuffer) -> bool:
    """The two alpha operations are skipped if draw buffer 0 has an integer format (GL 4.6 section 17.3.1)."""
    if capability in _ALPHA_OPERATIONS and _is_first_draw_buffer_integer(snapshot, framebuffer):
        return False
    return bool(framebuffer.sample_count) and {capability, GL.MULTISAMPLE} <= snapshot.enabled_capabilities


def _compare_values(function: CompareFunction, incoming: float, stored: NDArray[Any]) -> BoolArray:
    passes_less, passes_equal, passes_greater = (bool(function >> bit_index & 1) for bit_index in range(3))
    return np.where(incoming < stored, passes_less, np.where(incoming == stored, passes_equal, passes_greater))


def _apply_stencil_op(operation: StencilOp, stencil: StencilArray, reference: int) -> StencilArray:
    match operation:
        case StencilOp.KEEP:
            return stencil
        case StencilOp.ZERO:
            return np.zeros_like(stencil)
        case StencilOp.REPLACE:
            return np.full_like(stencil, reference)
        case StencilOp.INCR:
            return np.minimum(stencil + 1, _MAX_STENCIL)
        case StencilOp.DECR:
            return np.maximum(stencil - 1, 0)
        case StencilOp.INVERT:
            return stencil ^ _MAX_STENCIL
        case StencilOp.INCR_WRAP:
            return (stencil + 1) & _MAX_STENCIL
        case StencilOp.DECR_WRAP:
            return (stencil - 1) & _MAX_STENCIL


def is_depth_tested(snapshot: StateSnapshot, framebuffer: Framebuffer) -> bool:
    has_depth = framebuffer.depth_stencil is not None and framebuffer.depth_stencil.has_depth
    return has_depth and GL.DEPTH_TEST in snapshot.enabled_capabilities


def is_stencil_tested(snapshot: StateSnapshot, framebuffer: Framebuffer) -> bool:
    has_stencil = framebuffer.depth_stencil is not None and framebuffer.depth_stencil.has_stencil
    return has_stencil and GL.STENCIL_TEST in snapshot.enabled_capabilities


@dataclass
class _DepthStencilTile:
    """The depth and stencil values of the samples of one tile."""

    depth: FloatArray
    stencil: StencilArray
    is_unknown: BoolArray  # True where a draw may or may not have updated the values.

    @classmethod
    def create_initial(cls, framebuffer: Framebuffer) -> "_DepthStencilTile":
        depth = repeat_per_sample(np.where(DEPTH_TEST_COLUMN.get_pixel_mask(), 0.0, 1.0), framebuffer)
        stencil = repeat_per_sample(STENCIL_TEST_COLUMN.get_pixel_mask() * STENCIL_COLUMN_VALUE, framebuffer)
        return cls(depth, stencil, np.zeros(len(depth), bool))

    def write_stencil(self, values: StencilArray, samples: BoolArray, snapshot: StateSnapshot) -> None:
        (write_mask,) = snapshot.arguments["StencilMask"]
        self.stencil = np.where(samples, values & write_mask | self.stencil & ~write_mask, self.stencil)

    def write_depth(self, depth: float, samples: BoolArray, snapshot: StateSnapshot) -> None:
        (is_writable,) = snapshot.arguments["DepthMask"]
        self.depth = np.where(samples & is_writable, depth, self.depth)

    def test_samples(
        self, covered: BoolArray, depth: float, snapshot: StateSnapshot, framebuffer: Framebuffer
    ) -> BoolArray:
        """Apply the stencil and depth tests to the `covered` samples, and return those that pass both."""
        passes_stencil = passes_both = covered
        stencil_function, reference, compare_mask = snapshot.arguments["StencilFunc"]
        if is_stencil_tested(snapshot, framebuffer):
            is_passing = _compare_values(stencil_function, reference & compare_mask, self.stencil & compare_mask)
            passes_stencil = passes_both = covered & is_passing
        if is_depth_tested(snapshot, framebuffer):
            passes_both = passes_stencil & _compare_values(snapshot.arguments["DepthFunc"][0], depth, self.depth)
            self.write_depth(depth, passes_both, snapshot)
        if is_stencil_tested(snapshot, framebuffer):
            outcomes = (covered & ~passes_stencil, passes_stencil & ~passes_both, passes_both)
            for operation, samples in zip(snapshot.arguments["StencilOp"], outcomes, strict=True):
                self.write_stencil(_apply_stencil_op(operation, self.stencil, reference), samples, snapshot)
        return passes_both


def _compute_coverage_fractions(snapshot: StateSnapshot, framebuffer: Framebuffer) -> FloatArray:
    """Return each sample's coverage by SAMPLE_MASK and SAMPLE_COVERAGE: 0, 1, or a fraction if the driver decides."""
    fractions = repeat_per_sample(np.ones(PIXELS_PER_TILE), framebuffer)
    if is_multisample_operation_active(GL.SAMPLE_MASK, snapshot, framebuffer):
        _, sample_mask = snapshot.arguments["SampleMaski"]
        fractions *= np.repeat(sample_mask >> np.arange(framebuffer.sample_count) & 1, PIXELS_PER_TILE)
    if is_multisample_operation_active(GL.SAMPLE_COVERAGE, snapshot, framebuffer):
        value, is_inverted = snapshot.arguments["SampleCoverage"]
        fractions *= 1 - value if is_inverted else value
    return cast(FloatArray, fractions)


class FragmentTests:
    """The scissor box, and the depth and stencil values of each tile."""

    def __init__(self, framebuffers: tuple[Framebuffer, ...]) -> None:
        self._framebuffers = framebuffers
        self.scissor: Scissor | None = None  # None means that the scissor box contains the whole framebuffer.
        self._depth_stencil_tiles: dict[tuple[int, int], _DepthStencilTile] = {}

    def get_writable_samples(self, snapshot: StateSnapshot, tile_index: int) -> BoolArray | None:
        """Return a mask of the samples that are inside the framebuffer and the scissor box, or None if all are.

        These are the only two tests that apply to clears and blits.
        """
        framebuffer = self._framebuffers[snapshot.framebuffer_index]
        is_scissored = self.scissor is not None and GL.SCISSOR_TEST in snapshot.enabled_capabilities
        if not is_scissored and framebuffer.size.visible_box == WHOLE_TILE:
            return None
        writable_mask = framebuffer.size.visible_box.get_pixel_mask()
        if self.scissor and is_scissored:
            writable_mask = writable_mask & self.scissor.box.get_pixel_mask() & (self.scissor.tile_index == tile_index)
        return cast(BoolArray, repeat_per_sample(writable_mask, framebuffer))

    def _get_depth_stencil_tile(self, framebuffer_index: int, tile_index: int) -> _DepthStencilTile:
        if (framebuffer_index, tile_index) not in self._depth_stencil_tiles:
            tile = _DepthStencilTile.create_initial(self._framebuffers[framebuffer_index])
            self._depth_stencil_tiles[framebuffer_index, tile_index] = tile
        return self._depth_stencil_tiles[framebuffer_index, tile_index]

    def clear_depth_and_stencil(self, snapshot: StateSnapshot, tile_index: int) -> None:
        """Clear depth to 1 and stencil to 0, subject to the scissor box and the write masks."""
        tile = self._get_depth_stencil_tile(snapshot.framebuffer_index, tile_index)
        samples = self.get_writable_samples(snapshot, tile_index)
        if samples is None:
            samples = np.ones(len(tile.depth), bool)
        tile.write_stencil(np.zeros_like(tile.stencil), samples, snapshot)
        tile.write_depth(1.0, samples, snapshot)

    def mark_depth_and_stencil_unknown(self, snapshot: StateSnapshot, tile_index: int) -> None:
        self._get_depth_stencil_tile(snapshot.framebuffer_index, tile_index).is_unknown[:] = True

    def compute_coverage(self, draw: Draw, alpha: FloatArray, snapshot: StateSnapshot) -> SampleCoverage:
        """Apply the fragment tests to one pass of `draw`. `alpha` is the alpha of fragment output 0."""
        framebuffer = self._framebuffers[snapshot.framebuffer_index]
        rasterized = self.get_writable_samples(snapshot, draw.tile_index)
        has_tests = is_depth_tested(snapshot, framebuffer) or is_stencil_tested(snapshot, framebuffer)
        if draw.keep_mask is None and not framebuffer.sample_count and not has_tests:
            return SampleCoverage(rasterized)
        fixed_fractions = _compute_coverage_fractions(snapshot, framebuffer)
        if rasterized is None:
            rasterized = np.ones(len(fixed_fractions), bool)
        fractions = fixed_fractions * rasterized
        if draw.keep_mask is not None:
            fractions *= repeat_per_sample(draw.keep_mask, framebuffer)
        if is_multisample_operation_active(GL.SAMPLE_ALPHA_TO_COVERAGE, snapshot, framebuffer):
            # The specification defines the coverage only for alpha 0 and alpha 1.
            fractions *= repeat_per_sample(np.clip(alpha, 0, 1), framebuffer)
        covered = fractions > 0
        uncertain = covered & (fractions < 1)
        undefined = np.zeros_like(covered)
        if has_tests:
            tile = self._get_depth_stencil_tile(snapshot.framebuffer_index, draw.tile_index)
            undefined = covered & tile.is_unknown
            # Early tests precede discard and alpha-to-coverage. Versions differ on whether they precede SAMPLE_MASK.
            tested = rasterized if draw.early_fragment_tests else covered
            tile.is_unknown |= rasterized & (fixed_fractions < 1) if draw.early_fragment_tests else uncertain
            covered &= tile.test_samples(tested.copy(), draw.fragment_depth, snapshot, framebuffer) | undefined
            uncertain &= covered
        return SampleCoverage(covered, uncertain if uncertain.any() else None, undefined if undefined.any() else None)
