"""Tests the public methods of the pools and their use of `BackendProperties`. test_retries.py tests the retries."""

import pytest
from fake_backend import FakeBackend, FakePool

from blendcheck.common.errors import NoDriverError
from blendcheck.conformance.cases.catalog import get_script_case
from blendcheck.conformance.execution.batch_runner import ScriptTask
from blendcheck.conformance.execution.pool import InProcessPool
from blendcheck.conformance.execution.worker import WorkerFailure
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.runners.backend import BackendProperties
from blendcheck.runners.failures import ExecutionError, FailureKind
from blendcheck.runners.status_updates import RunAbort, RunProgress

USER_STARTED = BackendProperties(max_worker_count=1, is_user_started=True, shows_status=True)


def create_task(color_format="rgba8", *, is_isolated=False):
    return ScriptTask(
        [get_script_case(f"control.{color_format}").build_script(get_default_capabilities("gl"), 0)], is_isolated
    )


def crash_on_rgba16(blend, write, snapshot):
    if blend.color_format.name == "rgba16":
        raise ExecutionError(FailureKind.CRASH, "planted crash")
    return blend


@pytest.mark.parametrize("create_pool", [InProcessPool, lambda backend: FakePool(backend, worker_count=2)])
def test_send_requests_returns_readbacks_in_request_order(create_pool):
    backend = FakeBackend()
    with create_pool(backend) as pool:
        replies = pool.send_requests(
            [create_task("rgba16"), create_task("rgba8", is_isolated=True), create_task("rgba32f")]
        )
    assert [readback.pixels[0, 0].dtype.name for (readback,) in replies] == ["uint16", "uint8", "float32"]
    assert [request.is_isolated for request in backend.requests] == [False, True, False]


def test_a_crash_fails_only_the_request_that_caused_it():
    with FakePool(FakeBackend(crash_on_rgba16)) as pool:
        failure, readbacks = pool.send_requests([create_task("rgba16"), create_task()])
    assert failure == WorkerFailure(FailureKind.CRASH, "planted crash")
    assert readbacks[0].error_message is None


def test_an_in_process_crash_ends_the_run():
    with InProcessPool(FakeBackend(crash_on_rgba16)) as pool, pytest.raises(NoDriverError, match="planted crash"):
        pool.send_request(create_task("rgba16"))


def test_cancel_drops_the_queued_requests():
    backend = FakeBackend()
    with FakePool(backend) as pool:
        pool.submit_request(create_task())
        pool.cancel_requests()
        assert list(pool.iter_results()) == []
    assert backend.requests == []


@pytest.mark.parametrize(("properties", "worker_count"), [(BackendProperties(), 2), (USER_STARTED, 1)])
def test_restart_replaces_a_worker_unless_the_user_started_it(properties, worker_count):
    with FakePool(FakeBackend(), properties=properties) as pool:
        pool.send_request(create_task())
        pool.restart_workers()
        pool.send_request(create_task())
    assert len(pool.created_workers) == worker_count


def test_max_worker_count_limits_jobs():
    with FakePool(FakeBackend(), worker_count=8, properties=BackendProperties(max_worker_count=3)) as pool:
        pool.send_requests([create_task() for _ in range(8)])
    assert len(pool.created_workers) == 3


@pytest.mark.parametrize("pipeline_depth", [1, 4])
def test_pipeline_depth_limits_the_requests_in_flight(pipeline_depth):
    in_flight_counts = []

    def count_requests_in_flight(blend, write, snapshot):
        in_flight_counts.append(len(pool.created_workers[0].attempts))
        return blend

    properties = BackendProperties(pipeline_depth=pipeline_depth)
    with FakePool(FakeBackend(count_requests_in_flight), properties=properties) as pool:
        pool.send_requests([create_task() for _ in range(6)])
    assert max(in_flight_counts) == pipeline_depth


@pytest.mark.parametrize(
    ("properties", "expected_updates"),
    [(BackendProperties(), []), (USER_STARTED, [RunProgress(1, 2), RunAbort("no context", 3)])],
)
def test_status_updates_reach_only_a_back_end_that_shows_them(properties, expected_updates):
    backend = FakeBackend()
    with pytest.raises(NoDriverError), FakePool(backend, properties=properties) as pool:
        pool.send_status_update(RunProgress(1, 2))
        raise NoDriverError("no context")
    assert backend.status_updates == expected_updates
