"""Runs edited scripts on the driver, up to `_MAX_EXPERIMENTS` experiments and `_MAX_CRASHES` crashes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from blendcheck.conformance.comparison.prefilter import DrawnPixels, is_certain_to_pass
from blendcheck.conformance.comparison.script_mismatches import (
    PixelMismatch,
    find_pixel_mismatch,
    iter_query_mismatches,
)
from blendcheck.conformance.diagnosis.observations.draws import DrawnTile, resolve_last_draw, resolve_tile
from blendcheck.conformance.diagnosis.observations.observation import (
    PIXEL_SYMPTOMS,
    Observation,
    Symptom,
    SymptomKind,
    describe_required_error,
    get_query_symptom,
    is_tile_affected,
    observe_pixels,
    observe_query,
    observe_symptom,
)
from blendcheck.conformance.execution.batch_runner import ScriptTask
from blendcheck.conformance.execution.pool import Pool
from blendcheck.conformance.execution.worker import WorkerFailure
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL, GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.script import (
    WHOLE_TILE,
    BindFramebuffer,
    Blit,
    Clear,
    Draw,
    DrawBufferTracker,
    Framebuffer,
    GetError,
    InterleavedOperation,
    Scissor,
    Script,
    StorageType,
)
from blendcheck.references.support import supports_framebuffer, supports_step
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.trace import TileLocation, Trace
from blendcheck.runners.backend import Readback
from blendcheck.runners.failures import FailureKind

# The limit is a count instead of a duration, so that the findings are independent of machine speed.
_MAX_EXPERIMENTS = 8000
_MAX_CRASHES = 24  # Each costs two worker starts.
_SCRIPTS_PER_TASK = 8


class ExperimentLimitError(Exception):
    """The `_MAX_EXPERIMENTS` or `_MAX_CRASHES` limit was reached, or an experiment timed out."""


class CrashLimitError(Exception):
    """No more experiments may look for a crash. Other failures can still be investigated."""


class Experiment(NamedTuple):
    script: Script
    location: TileLocation  # The tile to compare, for a pixel symptom.

    @classmethod
    def from_tile(cls, tile: DrawnTile) -> "Experiment":
        return cls(tile.focus.script, tile.location)


class ResolvedExperiment(NamedTuple):
    script: Script
    trace: Trace
    tile: DrawnTile


def _has_scissor_boxes(script: Script, trace: Trace) -> bool:
    """Return whether every step under the scissor test has a box on its own framebuffer."""
    has_box = False
    for step, snapshot in zip(script.steps, trace.snapshots, strict=False):
        if isinstance(step, Scissor | BindFramebuffer):
            has_box = isinstance(step, Scissor)
        elif (
            isinstance(step, Draw | Clear | Blit | InterleavedOperation)
            and GL.SCISSOR_TEST in snapshot.enabled_capabilities
            and not has_box
        ):
            return False
    return True


def _has_allocated_formats(framebuffer: Framebuffer, capabilities: Capabilities) -> bool:
    """Return whether each format has the bit widths that the driver allocates for its storage."""
    return framebuffer.storage is StorageType.WINDOW or all(
        item.format == capabilities.resolve_format(item.format.name, framebuffer.get_image_kind(item.storage))
        for item in framebuffer.attachments_by_index.values()
    )


def _is_supported(script: Script, capabilities: Capabilities) -> bool:
    for framebuffer, tile_count in zip(script.framebuffers, script.tile_counts, strict=True):
        if not supports_framebuffer(framebuffer, capabilities) or not _has_allocated_formats(framebuffer, capabilities):
            return False
        if tile_count > 1 and framebuffer.size.visible_box != WHOLE_TILE:
            return False
    tracker = DrawBufferTracker(script.framebuffers)
    for step in script.steps if script.framebuffers else ():
        tracker.apply_step(step)
        if not supports_step(step, tracker.framebuffer, capabilities):
            return False
    return True


def _has_valid_integer_sources(tile: DrawnTile) -> bool:
    """Return whether an integer format can represent each source value. The model assumes this."""
    color_format = tile.color_format
    if not color_format.is_integer:
        return True
    max_value = float(color_format.max_value)
    min_value = -max_value - 1 if color_format.is_signed else 0
    sources = [write.blend.source for write in tile.writes if write.blend.undefined_mask is None]
    return all(np.array_equal(source, np.rint(source).clip(min_value, max_value)) for source in sources)


def resolve_experiment(
    experiment: Experiment, symptom: Symptom, capabilities: Capabilities
) -> ResolvedExperiment | None:
    """Return None if the driver does not support `experiment`, or if the result at its focus is undefined."""
    script, location = experiment
    if not _is_supported(script, capabilities):
        return None
    trace = interpret_script(script, capabilities, records_snapshots=True)
    if not _has_scissor_boxes(script, trace):
        return None
    if symptom.kind is SymptomKind.GL_ERROR and (required_error := symptom.detail[1:]):
        # A script that must not raise the error says nothing about whether the driver raises it.
        error_checks = (query for query in trace.expected_queries if isinstance(query.step, GetError))
        if required_error not in map(describe_required_error, error_checks):
            return None
    if symptom.kind not in PIXEL_SYMPTOMS:
        return ResolvedExperiment(script, trace, resolve_last_draw(script, trace))
    if location not in trace.tiles:
        return None
    tile = resolve_tile(script, trace, location)
    is_bound = tile.focus.snapshot.framebuffer_index == location.framebuffer_index
    if is_bound and _has_valid_integer_sources(tile) and tile.defined_fractions.any():
        return ResolvedExperiment(script, trace, tile)
    return None


def _has_optional_error(trace: Trace) -> bool:
    return any(
        isinstance(query.step, GetError)
        and len(query.allowed_values or ()) > 1
        and query.accepts_values((GlError.NO_ERROR,))
        for query in trace.expected_queries
    )


class ExperimentRunner:
    def __init__(self, pool: Pool, tolerances: Tolerances) -> None:
        self.capabilities = pool.capabilities
        self._pool = pool
        self._tolerances = tolerances
        self._experiment_count = 0
        self._crash_counts = Counter[bool]()  # By whether the experiment was looking for a crash.

    def _find_mismatch(self, resolved_experiment: ResolvedExperiment, readback: Readback) -> PixelMismatch | None:
        script, trace, tile = resolved_experiment
        framebuffer_index, attachment_index, tile_index = tile.location
        actual = readback.pixels[framebuffer_index, attachment_index][tile_index]
        pixels = DrawnPixels(tile.color_format, tile.focus.destination, [write.blend for write in tile.writes], actual)
        # The prefilter does not test the repeated tiles of a large draw.
        if not script.is_large and is_certain_to_pass(pixels, self._tolerances):
            return None
        return find_pixel_mismatch(script, trace, readback, tile.location, self._tolerances)

    def _compare_readback(
        self, resolved_experiment: ResolvedExperiment, readback: Readback, symptom: Symptom
    ) -> Observation | None:
        script, trace, tile = resolved_experiment
        if readback.error_message:
            return None
        query_mismatches = list(iter_query_mismatches(trace, readback))
        for query_mismatch in query_mismatches:
            if get_query_symptom(query_mismatch) == symptom:
                return observe_query(script, trace, query_mismatch)
        if symptom.kind is SymptomKind.GL_ERROR and not symptom.detail[1:] and _has_optional_error(trace):
            return None
        if symptom.kind in PIXEL_SYMPTOMS:
            if any(is_tile_affected(trace, tile.location, mismatch) for mismatch in query_mismatches):
                return None
            if mismatch := self._find_mismatch(resolved_experiment, readback):
                return observe_pixels(script, trace, mismatch)
        return observe_symptom(tile, Symptom(SymptomKind.NONE))

    def _count_worker_failure(self, failure: WorkerFailure, symptom: Symptom) -> None:
        failure.raise_if_external()
        is_expected = symptom.kind is SymptomKind.CRASH
        # A lost context may be a GPU reset, which also affects other programs, so the first one ends the attempts.
        self._crash_counts[is_expected] += _MAX_CRASHES if failure.kind is FailureKind.CONTEXT_LOSS else 1
        if failure.kind is FailureKind.TIMEOUT:
            raise ExperimentLimitError
        if self._crash_counts[is_expected] >= _MAX_CRASHES:
            raise CrashLimitError if is_expected else ExperimentLimitError

    def run_experiments(
        self, experiments: Sequence[ResolvedExperiment], symptom: Symptom, *, is_isolated: bool
    ) -> list[Observation | None]:
        """Run `experiments` and check each for `symptom`. An entry is None if its experiment has no result.

        With `is_isolated`, each runs on a new context.
        """
        self._experiment_count += len(experiments)
        if self._experiment_count > _MAX_EXPERIMENTS:
            raise ExperimentLimitError
        indices_by_task: dict[ScriptTask, range] = {}
        for start in range(0, len(experiments), _SCRIPTS_PER_TASK):
            indices = range(start, min(start + _SCRIPTS_PER_TASK, len(experiments)))
            task = ScriptTask([experiments[index].script for index in indices], is_isolated)
            indices_by_task[task] = indices
            self._pool.submit_request(task)
        observations: list[Observation | None] = [None] * len(experiments)
        for task, reply in self._pool.iter_results():
            indices = indices_by_task[task]
            if not isinstance(reply, WorkerFailure):
                for index, readback in zip(indices, reply, strict=True):
                    observations[index] = self._compare_readback(experiments[index], readback, symptom)
                continue
            self._count_worker_failure(reply, symptom)
            if len(indices) == 1 and symptom.kind is SymptomKind.CRASH:
                observations[indices[0]] = observe_symptom(experiments[indices[0]].tile, symptom)
        return observations

    def cancel_experiments(self) -> None:
        self._pool.cancel_requests()
