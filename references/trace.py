"""The result of interpreting a script: the expected query results and the expected writes to each tile."""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from blendcheck.references.blending import ALL_CHANNELS, BlendOperation, Color, ColorMask, ExpectedRange
from blendcheck.references.context_state import CallArguments
from blendcheck.references.formats import FloatArray, Format
from blendcheck.references.gl import GL, LogicOp
from blendcheck.references.script import GetError, Query, Step
from blendcheck.references.state import BlendState
from blendcheck.references.tolerances import SPEC_TOLERANCES, Tolerances


class DrawError(Enum):
    """The causes of INVALID_OPERATION from a draw or a clear."""

    # GL 4.6 section 17.3.6.3.
    DUAL_SOURCE_BUFFERS = "a SRC1 factor and more than MAX_DUAL_SOURCE_DRAW_BUFFERS draw buffers"
    # ES 3.2 section 15.1.5.3, and KHR_blend_equation_advanced.
    ADVANCED_BUFFERS = "an advanced equation and several draw buffers"
    ADVANCED_LAYOUT = "an advanced equation that the shader does not declare"
    # NVX_blend_equation_advanced_multi_draw_buffers.
    ADVANCED_MIXED_EQUATIONS = "an advanced equation, and a different equation on another draw buffer"
    # ES 3.2 section 15.1.5.
    FLOAT32_BLEND = "blending on a 32-bit float format without EXT_float_blend"
    # WebGL's OES_draw_buffers_indexed.
    MIXED_CONSTANTS = "constant color and constant alpha in the RGB factors of different draw buffers"
    # WEBGL_blend_func_extended.
    MISSING_SECOND_OUTPUT = "a SRC1 factor and no second shader output"
    # WEBGL_render_shared_exponent.
    SHARED_EXPONENT_MASK = "a color mask that differs in R, G and B on RGB9_E5"
    # WebGL 2.0, "Draw Buffers".
    INTEGER_CLEAR = "an integer draw buffer"
    MISSING_OUTPUT = "a draw buffer that is not masked and has no shader output"


class BufferState(NamedTuple):
    enabled: bool = False
    state: BlendState = BlendState()
    mask: ColorMask = ALL_CHANNELS


class StateSnapshot(NamedTuple):
    """The state of the context before one step."""

    buffers: tuple[BufferState, ...]
    constant: Color
    framebuffer_index: int
    draw_buffers: tuple[int | None, ...]  # The attachment index of each draw buffer of the bound framebuffer.
    enabled_capabilities: frozenset[GL]
    arguments: dict[str, CallArguments]  # The current value of each entry of `INITIAL_ARGUMENTS`.

    @property
    def logic_op(self) -> LogicOp:
        return LogicOp(self.arguments["LogicOp"][0])


class TileLocation(NamedTuple):
    framebuffer_index: int
    attachment_index: int
    tile_index: int


class TileWrite(NamedTuple):
    """The blend operation that `step` applies to one tile through the draw buffer `buffer`."""

    blend: BlendOperation
    step: Step | None  # None for the draw that initializes the destination.
    buffer: int
    step_index: int  # 0 if `step` is None.


class ExpectedQueryResult(NamedTuple):
    """The allowed results of a Query or GetError step.

    In `allowed_values`, () is the result of a query that raised a GL error. If `allowed_values` is None, every result
    is allowed.
    """

    step: Query | GetError
    step_index: int
    allowed_values: tuple[tuple[float, ...], ...] | None
    cause: Step | None  # The step that must raise the error. If no error is expected, the last call or draw.
    reason: str = ""  # The condition for which `cause` must raise the error.
    follows_other_draws: bool = False  # An unexpected error may originate from an unchecked draw before `cause`.
    minimum: int | None = None  # The required minimum of an implementation limit. `allowed_values` is then None.

    def accepts_values(self, values: tuple[float, ...]) -> bool:
        if self.minimum is not None:
            return bool(values) and values[0] >= self.minimum
        return self.allowed_values is None or values in self.allowed_values


@dataclass
class TileTrace:
    color_format: Format
    initial_texels: FloatArray  # The texel values before the first write, of shape (samples * pixels, 4).
    writes: list[TileWrite] = field(default_factory=list)

    @property
    def blends(self) -> list[BlendOperation]:
        return [write.blend for write in self.writes]

    @property
    def is_defined(self) -> bool:
        """Whether no write has an `undefined_mask`. A range may still be unbounded because of its input colors."""
        return all(write.blend.undefined_mask is None for write in self.writes)

    def has_defined_result(self) -> bool:
        """Return whether the last write covers a pixel that no `undefined_mask` has."""
        covered = self.writes[-1].blend.coverage_mask
        is_checked = np.ones(len(self.initial_texels), bool) if covered is None else covered
        for blend in self.blends:
            if blend.undefined_mask is not None:
                is_checked = is_checked & ~blend.undefined_mask
        return bool(is_checked.any())

    def compute_expected_ranges(self, tolerances: Tolerances = SPEC_TOLERANCES) -> list[ExpectedRange]:
        """Return the allowed texel values after all `writes`, one range per `SpecInterpretation`."""
        return tolerances.compute_expected_ranges(self.blends, self.initial_texels, self.color_format)


@dataclass
class Trace:
    expected_queries: list[ExpectedQueryResult] = field(default_factory=list)
    tiles: dict[TileLocation, TileTrace] = field(default_factory=dict)
    # The state before each step and after the last step. Empty unless `records_snapshots` is true.
    snapshots: list[StateSnapshot] = field(default_factory=list)
    # The causes of the error that a draw must generate, by step index.
    draw_errors: dict[int, list[DrawError]] = field(default_factory=dict)

    @property
    def is_defined(self) -> bool:
        return all(tile.is_defined for tile in self.tiles.values())
