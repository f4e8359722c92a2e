"""Batches: lists of cases that always run together, in order, starting from a known GL state."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from blendcheck.case_names import format_sweep_names
from blendcheck.conformance.cases.case import ScriptCase
from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.cases.inputs import generate_tile_inputs
from blendcheck.references.capabilities import Capabilities, require_feature
from blendcheck.references.gl import GL
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import Attachment, Draw, Framebuffer, GetError, Script, StateCall, Step, Sweep
from blendcheck.references.state import BlendState, StateArray

RowIndices = NDArray[np.intp]  # Row indices into a batch or another table.


@dataclass(frozen=True, eq=False)
class SweepBatch:
    group: str  # "blend" or "dual_source"
    format: str
    states: StateArray
    variants: tuple[str, ...] = ("",)
    # The index into `variants` of each row of `states`. None means that every row uses `variants[0]`.
    row_variants: NDArray[np.uint8] | None = None
    is_implicit = False

    def __len__(self) -> int:
        return len(self.states)

    @property
    def prefix(self) -> str:
        return f"{self.group}.{self.format}"

    @property
    def formats(self) -> set[str]:
        return {self.format}

    @property
    def variant_indices(self) -> NDArray[np.uint8]:
        return np.zeros(len(self), np.uint8) if self.row_variants is None else self.row_variants

    def list_names(self) -> list[str]:
        return format_sweep_names(self.prefix, self.states, self.variants, self.variant_indices)

    def select_rows(self, rows: RowIndices) -> "SweepBatch":
        return replace(self, states=self.states[rows], row_variants=self.variant_indices[rows])

    def iter_sweeps(
        self, rows: RowIndices, capabilities: Capabilities, seed: int
    ) -> Iterator[tuple[RowIndices, Sweep]]:
        """Split `rows` into runs that have the same input variant, and yield each run with its `Sweep`."""
        color_format = capabilities.resolve_format(self.format)
        require_feature(not capabilities.is_blending_unsupported(color_format), "EXT_float_blend")
        variant_indices = self.variant_indices[rows]
        for start, end in itertools.pairwise(
            [0, *(np.flatnonzero(variant_indices[1:] != variant_indices[:-1]) + 1), len(rows)]
        ):
            if start < end:
                inputs = generate_tile_inputs(color_format, self.variants[variant_indices[start]], seed)
                yield (
                    rows[start:end],
                    Sweep(color_format, self.states[rows[start:end]], inputs, self.group == "dual_source"),
                )

    def build_script(self, row: int, capabilities: Capabilities, seed: int, *, after_previous: bool = False) -> Script:
        """Convert `row` to a script.

        If `after_previous` is set and the previous row has the same variant, the script draws that row first.
        """
        rows = [row]
        if after_previous and row > 0 and self.variant_indices[row - 1] == self.variant_indices[row]:
            rows.insert(0, row - 1)
        _, sweep = next(self.iter_sweeps(np.array(rows), capabilities, seed))
        inputs = sweep.tile
        second_source = inputs.second_source if sweep.dual_source else None
        steps: list[Step] = [StateCall("Enable", (GL.BLEND,)), StateCall("BlendColor", inputs.constant)]
        for index, state in enumerate(map(BlendState.from_row, sweep.states)):
            steps += [*build_state_calls(state), Draw(index, (inputs.source[None],), second_source)]
        return Script((Framebuffer((Attachment(sweep.color_format, inputs.destination),)),), (*steps, GetError()))


@dataclass(frozen=True)
class ScriptBatch:
    """A batch of scripted cases. It stores only `case_names`, so it is cheap to send to a worker."""

    group: str
    case_names: tuple[str, ...]
    is_implicit: bool = False  # True for a control case that was not selected. It is reported only if it fails.

    def __len__(self) -> int:
        return len(self.case_names)

    def get_case(self, row: int) -> ScriptCase:
        return get_script_case(self.case_names[row])

    @cached_property
    def formats(self) -> set[str]:
        return {name for row in range(len(self)) for name in self.get_case(row).formats}

    def list_names(self) -> list[str]:
        return list(self.case_names)

    def select_rows(self, rows: RowIndices) -> "ScriptBatch":
        return replace(self, case_names=tuple(self.case_names[row] for row in rows))

    def build_script(self, row: int, capabilities: Capabilities, seed: int, *, after_previous: bool = False) -> Script:
        return self.get_case(row).build_script(capabilities, seed)


Batch = SweepBatch | ScriptBatch
