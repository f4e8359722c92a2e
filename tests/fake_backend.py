"""A `Backend` that needs no driver. It computes readbacks with the reference, and has hooks that inject faults.

def skip_blending_on_rgb565(blend, write, snapshot):
    return replace(blend, enabled=False) if blend.color_format.name == "rgb565" else blend

run = run_on_fake_backend(FakeBackend(write_hook=skip_blending_on_rgb565), tmp_path, "blend.rgb565.*")
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.execution.batch_runner import BatchRunner
from blendcheck.conformance.execution.pool import WorkerPool
from blendcheck.conformance.execution.run_options import RunOptions
from blendcheck.conformance.execution.scheduler import Scheduler
from blendcheck.conformance.execution.session import Session
from blendcheck.conformance.execution.worker import WorkerFailure, WorkerSetup, identify_backend, submit_request
from blendcheck.conformance.runs.live_run import ProgressListener, run_selection
from blendcheck.references.blending import BlendOperation
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.gl import GL
from blendcheck.references.model import interpret_script
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    Attachment,
    Draw,
    Framebuffer,
    GetError,
    Script,
    StateCall,
    Sweep,
)
from blendcheck.references.state import BlendState
from blendcheck.references.tolerances import SPEC_TOLERANCES
from blendcheck.references.trace import ExpectedQueryResult, StateSnapshot, TileWrite
from blendcheck.references.write_ranges import compute_chain_ranges, compute_exact_chain
from blendcheck.reports.store.journal import list_record_results
from blendcheck.runners.backend import BackendProperties, Readback
from blendcheck.runners.driver_build import LibraryInfo
from blendcheck.runners.failures import ExecutionError
from blendcheck.runners.gl_text import describe_gl_error

# Returns the `BlendOperation` to compute for a write, or raises `ExecutionError` for a crash or a hang.
WriteHook = Callable[[BlendOperation, TileWrite, StateSnapshot], BlendOperation]
# Gets the correct result of a `Query` or a `GetError`, and returns the result to report.
QueryHook = Callable[[list[float], ExpectedQueryResult, StateSnapshot], list[float]]
_SWEEP_CAPACITY = 4096


def _compute_texels_per_state(blend, texel_values):
    """Return the texel values nearest to the exact result, with shape (states, pixels, 4)."""
    expected = compute_chain_ranges([blend], texel_values, blend.color_format)[0]
    return blend.color_format.round_to_nearest(expected.exact)


def _compute_write(blend, texel_values):
    exact = compute_exact_chain([blend], texel_values)
    return (
        _compute_texels_per_state(blend, texel_values)[0]
        if exact is None
        else blend.color_format.round_to_nearest(exact)
    )


def _get_correct_result(expected_query):
    if expected_query.minimum is not None:
        return [expected_query.minimum]
    return list(expected_query.allowed_values[0]) if expected_query.allowed_values else [0]


def _convert_sweep_to_script(sweep):
    """Draw state i of `sweep` on tile i, with an error check after each draw."""
    second_source = sweep.tile.second_source if sweep.dual_source else None
    steps = [StateCall("Enable", (GL.BLEND,)), StateCall("BlendColor", sweep.tile.constant)]
    for tile, state in enumerate(sweep.states):
        steps += build_state_calls(BlendState.from_row(state))
        steps += [Draw(tile, (sweep.tile.source[None],), second_source), GetError()]
    return Script((Framebuffer((Attachment(sweep.color_format, sweep.tile.destination),)),), tuple(steps))


class FakeBackend:
    """Implements `Backend` with the reference. For the hooks, a sweep is one script that draws its states in order."""

    display = ""

    def __init__(
        self,
        write_hook: WriteHook | None = None,
        query_hook: QueryHook | None = None,
        *,
        api="gl",
        capabilities=None,
    ):
        self.api = api
        self.capabilities = capabilities or replace(get_default_capabilities(api), vendor="blendcheck", renderer="fake")
        self.write_hook = write_hook
        self.query_hook = query_hook
        self.libraries = (LibraryInfo("libfake.so", "1"),)
        self.current_row = 0  # The batch row that is running, like `SharedProgress.case_index`.
        self.requests = []  # Every `CaseRequest` that has started, in order.
        self.status_updates = []

    def query_capabilities(self):
        return self.capabilities

    def query_libraries(self):
        return self.libraries

    def get_sweep_capacity(self, sweep):
        return _SWEEP_CAPACITY

    def submit_cases(self, requests, *, resets_state=False):
        with np.errstate(invalid="ignore", over="ignore"):
            readbacks = [self._run_case(request) for request in requests]
        return lambda: readbacks

    def show_status(self, update):
        self.status_updates.append(update)

    def close(self):
        pass

    def _run_case(self, request):
        self.requests.append(request)
        self.current_row = request.first_row
        return self._run_sweep(request) if isinstance(request.case, Sweep) else self._run_script(request.case)

    def _apply_write_hook(self, write, trace):
        if not self.write_hook:
            return write.blend
        return self.write_hook(write.blend, write, trace.snapshots[write.step_index])

    def _compute_query_results(self, trace):
        hook = self.query_hook or (lambda values, expected_query, snapshot: values)
        return [
            hook(_get_correct_result(query), query, trace.snapshots[query.step_index])
            for query in trace.expected_queries
        ]

    def _run_script(self, script):
        trace = interpret_script(script, self.capabilities, records_snapshots=True)
        pixels = {}
        for framebuffer_index, framebuffer in enumerate(script.framebuffers):
            for attachment_index, attachment in framebuffer.attachments_by_index.items():
                pixel_count = max(framebuffer.sample_count, 1) * len(attachment.destination)
                shape = script.tile_counts[framebuffer_index], pixel_count, 4
                pixels[framebuffer_index, attachment_index] = np.zeros(shape, attachment.format.dtype)
        for location, tile in trace.tiles.items():
            texel_values = tile.initial_texels
            for write in tile.writes:
                texel_values = _compute_write(self._apply_write_hook(write, trace), texel_values)
            pixels[location.framebuffer_index, location.attachment_index][location.tile_index] = texel_values
        return Readback(pixels, self._compute_query_results(trace))

    def _run_sweep(self, request):
        sweep = request.case
        # All states are computed at once, and a state is recomputed only if `write_hook` changes it.
        tiles = np.empty((len(sweep.states), PIXELS_PER_TILE, 4), sweep.color_format.dtype)
        tiles[:] = _compute_texels_per_state(sweep.build_blend(self.capabilities), sweep.tile.destination)
        errors = [[0]] * len(sweep.states)
        if self.write_hook or self.query_hook:
            script = _convert_sweep_to_script(sweep)
            trace = interpret_script(script, self.capabilities, records_snapshots=True)
            errors = self._compute_query_results(trace)
            for location, tile in trace.tiles.items():
                self.current_row = request.first_row + location.tile_index
                blend = self._apply_write_hook(tile.writes[-1], trace)
                if blend is not tile.writes[-1].blend:
                    tiles[location.tile_index] = _compute_write(blend, tile.initial_texels)
        if request.checks_each_state:
            return Readback({(0, 0): tiles}, errors)
        if first_error := next((error for (error,) in errors if error), None):
            return Readback(error_message=describe_gl_error(int(first_error)), has_gl_error=True)
        return Readback({(0, 0): tiles})


@dataclass(frozen=True)
class _FakeFactory:
    """The part of `BackendFactory` that `WorkerPool` uses in the parent process."""

    backend: FakeBackend
    properties: BackendProperties

    def prepare_restart(self):
        return self


class FakeWorker:
    """Replaces `WorkerHandle`: it runs its requests in this process, and reports an `ExecutionError` as a failure."""

    def __init__(self, setup):
        self.channel = self
        self.is_ready = False
        self.is_retiring = False
        self.attempts = deque()
        self._backend = setup.factory.backend
        self._runner = BatchRunner(self._backend, setup.seed, setup.tolerances)

    def send_attempt(self, attempt):
        self.attempts.append(attempt)

    def send_message(self, update):
        self._backend.show_status(update)

    def receive_message(self):
        if not self.is_ready:
            return identify_backend(self._backend)
        if not self.attempts:
            return None
        try:
            return submit_request(self._runner, self.attempts[0].request)()
        except ExecutionError as error:
            return WorkerFailure(error.kind, str(error), self._backend.current_row)

    def exceeds_memory_limit(self):
        return False

    def close(self):
        pass

    def stop_process(self, *, graceful):
        pass


class FakePool(WorkerPool):
    """A `WorkerPool` with the real retry logic, whose `FakeWorker`s need no subprocess and never wait."""

    def __init__(self, backend, seed=0, tolerances=SPEC_TOLERANCES, *, worker_count=1, properties=None):
        self.created_workers = []
        super().__init__(
            WorkerSetup(_FakeFactory(backend, properties or BackendProperties()), seed, tolerances), worker_count
        )

    def _create_worker(self, setup):
        self.created_workers.append(FakeWorker(setup))
        return self.created_workers[-1]

    def _wait_for_messages(self):
        return [worker.channel for worker in self._workers]


def list_results(backend, *globs, jobs=1):
    """Run the cases of `globs` on `backend`, without diagnosis or output files, and return the result of each case."""
    batches = plan_batches(make_selection(globs))
    with FakePool(backend, worker_count=jobs) as pool:
        scheduler = Scheduler(pool, batches, Expectations({}), 0, find_stored_record=lambda _: None)
        return [
            result
            for record in scheduler.run_planned_batches(range(len(batches)))
            for result in list_record_results(record)
        ]


def run_on_fake_backend(backend, output_directory, *globs, **settings):
    """Run and diagnose the cases of `globs` on `backend`, and return the `Run`.

    `settings` is passed to `RunOptions.from_settings`.
    """
    connection = {"backend": "chromium" if backend.api.startswith("webgl") else "egl", "api": backend.api}
    options = RunOptions.from_settings(globs=globs, out=output_directory, **connection, **settings)

    def create_pool(session, *_):
        return FakePool(backend, options.selection.seed, session.tolerances)

    with mock.patch.object(Session, "create_pool", create_pool):
        return run_selection(options, ProgressListener())
