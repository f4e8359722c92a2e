"""Tests `Scheduler`: control cases, resumed runs, and the isolation of a case that causes a worker failure."""

from dataclasses import replace

import pytest
from fake_backend import FakeBackend, FakePool, list_results, run_on_fake_backend

from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.execution.scheduler import Scheduler
from blendcheck.references.gl import GlError
from blendcheck.references.script import Sweep
from blendcheck.references.state import BlendState, Equation, Factor
from blendcheck.reports.store.journal import list_record_results
from blendcheck.runners.failures import ExecutionError, FailureKind

TWO_FORMATS = ("blend.rgba8.add.dst_color.zero.*", "blend.rgb565.add.dst_color.zero.*")
MULTIPLY = BlendState(*(Equation.FUNC_ADD, Factor.DST_COLOR, Factor.ZERO) * 2)
MULTIPLY_CASE = "blend.rgba8.add.dst_color.zero.add.dst_color.zero"


def list_labels(backend):
    """Return the case names that reached `backend`, in order."""
    return [label for request in backend.requests for label in request.labels]


def invert_rgb565_source(blend, write, snapshot):
    return replace(blend, source=1 - blend.source) if blend.color_format.name == "rgb565" else blend


def test_controls_run_before_every_other_case():
    backend = FakeBackend()
    list_results(backend, *TWO_FORMATS, jobs=3)
    labels = list_labels(backend)
    assert sorted(labels[:2]) == ["control.rgb565", "control.rgba8"]
    assert {label.split(".")[0] for label in labels[2:]} == {"blend"}


def test_a_failed_control_blocks_only_its_format():
    backend = FakeBackend(invert_rgb565_source)
    results = list_results(backend, *TWO_FORMATS)
    outcomes = {(*result.name.split(".")[:2], result.status) for result in results}
    assert outcomes == {("control", "rgb565", "Fail"), ("blend", "rgb565", "Missing"), ("blend", "rgba8", "Pass")}
    assert all("control.rgb565 failed" in result.note for result in results if result.status == "Missing")
    assert not [label for label in list_labels(backend) if label.startswith("blend.rgb565")]


def test_a_stored_control_failure_still_blocks_its_format():
    batches = plan_batches(make_selection(TWO_FORMATS))
    with FakePool(FakeBackend(invert_rgb565_source)) as pool:
        records = Scheduler(pool, batches, Expectations({}), 0, {}.get).run_planned_batches(range(len(batches)))
        stored_controls = {record.index: record for record in records if batches[record.index].group == "control"}
    backend = FakeBackend()
    remaining_indices = [index for index in range(len(batches)) if index not in stored_controls]
    with FakePool(backend) as pool:
        records = list(
            Scheduler(pool, batches, Expectations({}), 0, stored_controls.get).run_planned_batches(remaining_indices)
        )
    outcomes = {(record.format, result.status) for record in records for result in list_record_results(record)}
    assert outcomes == {("rgb565", "Missing"), ("rgba8", "Pass")}
    assert all(label.startswith("blend.rgba8.") for label in list_labels(backend))


def test_a_resumed_run_submits_only_the_unfinished_batches(tmp_path):
    def kill_worker_on_rgb565(blend, write, snapshot):
        if blend.enabled and blend.color_format.name == "rgb565":
            raise ExecutionError(FailureKind.EXTERNAL, "killed")
        return blend

    first_run = run_on_fake_backend(FakeBackend(kill_worker_on_rgb565), tmp_path, *TWO_FORMATS)
    assert "Missing" in first_run.summary.counts
    backend = FakeBackend()
    resumed_run = run_on_fake_backend(backend, tmp_path, *TWO_FORMATS, resume=True)
    assert resumed_run.summary.exit_status == 0
    assert {label.split(".")[1] for label in list_labels(backend)} == {"rgb565"}


@pytest.mark.parametrize(("kind", "status"), [(FailureKind.CRASH, "Crash"), (FailureKind.TIMEOUT, "Timeout")])
def test_a_worker_failure_is_isolated_to_its_case(kind, status):
    def fail_on_multiply(blend, write, snapshot):
        if BlendState.from_row(blend.states[0]) == MULTIPLY:
            raise ExecutionError(kind, "planted")
        return blend

    globs = (MULTIPLY_CASE, "blend.rgba8.add.dst_color.one.*")
    statuses = {result.name: result.status for result in list_results(FakeBackend(fail_on_multiply), *globs)}
    assert statuses.pop(MULTIPLY_CASE) == status
    assert set(statuses.values()) == {"Pass"}


def test_a_batch_dependent_crash_is_attributed_to_one_case():
    def crash_on_second_draw(blend, write, snapshot):
        if blend.enabled and write.step.tile_index == 1:
            raise ExecutionError(FailureKind.CRASH, "planted")
        return blend

    pattern = "blend.rgba8.add.dst_color.[oz]*"
    sweep_batch_count = sum(batch.group == "blend" for batch in plan_batches(make_selection([pattern])))
    results = list_results(FakeBackend(crash_on_second_draw), pattern)
    crash_notes = [result.note for result in results if result.status == "Crash"]
    assert crash_notes == ["planted in its batch, but not when the cases run individually"] * sweep_batch_count


def test_a_gl_error_in_a_sweep_is_located_by_a_second_run():
    def reject_multiply(values, answer, snapshot):
        return [GlError.INVALID_ENUM] if snapshot.buffers[0].state == MULTIPLY else values

    backend = FakeBackend(query_hook=reject_multiply)
    results = list_results(backend, MULTIPLY_CASE, "blend.rgba8.add.dst_color.one.*")
    failures = {result.name: result.note for result in results if result.status != "Pass"}
    assert failures == {MULTIPLY_CASE: "a valid GL call generated INVALID_ENUM"}
    assert any(request.checks_each_state for request in backend.requests)


def test_a_sweep_is_split_at_the_capacity_of_the_back_end():
    backend = FakeBackend()
    backend.get_sweep_capacity = lambda sweep: 2
    results = list_results(backend, "blend.rgba8.add.dst_color.*")
    assert {result.status for result in results} == {"Pass"}
    assert max(len(request.case.states) for request in backend.requests if isinstance(request.case, Sweep)) == 2
