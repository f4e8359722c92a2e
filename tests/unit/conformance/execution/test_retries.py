"""Tests the pool's retries and the scheduler's failure isolation, with fake workers that need no driver."""

from collections import deque
from dataclasses import replace

import numpy as np
import pytest

from blendcheck.common.errors import NoDriverError
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.conformance.execution import pool as pool_module
from blendcheck.conformance.execution.pool import WorkerPool, create_worker_setup
from blendcheck.conformance.execution.scheduler import Scheduler
from blendcheck.conformance.execution.worker import StartupInfo, WorkerFailure
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.gl import GL
from blendcheck.reports.store.journal import list_record_results
from blendcheck.reports.store.status import Status
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_build import LibraryInfo
from blendcheck.runners.failures import ExecutionError, FailureKind, classify_exit
from blendcheck.runners.stream.contexts import _check_reset_status

GPU_STARTUP_INFO = StartupInfo(
    replace(get_default_capabilities("gl"), renderer="GPU"), (LibraryInfo("libGPU.so", "1"),), ""
)
TRIGGER_CASE = "blend.rgba8.add.dst_color.zero.add.dst_color.zero"


class FakeWorker:
    """A worker that replies immediately.

    `select_failure` takes the task's case names and the other workers' tasks. It returns a `FailureKind`, or None to
    pass all the cases.
    """

    def __init__(self, workers, select_failure, startup_message):
        self.channel = self
        self.is_ready = False
        self.is_retiring = False
        self.attempts = deque()
        self._workers = workers
        self._select_failure = select_failure
        self._startup_message = startup_message

    def send_attempt(self, attempt):
        self.attempts.append(attempt)

    def receive_message(self):
        if not self.is_ready:
            return self._startup_message
        if not self.attempts:
            return None
        task = self.attempts[0].request
        other_tasks = [attempt.request for worker in self._workers if worker is not self for attempt in worker.attempts]
        if kind := self._select_failure(task.batch.select_rows(task.rows).list_names(), other_tasks):
            return WorkerFailure(kind, kind.name)
        builder = RecordBuilder(task.batch_index, task.batch)
        builder.set_status(task.rows, Status.PASS)
        return builder.build_record()

    def exceeds_memory_limit(self):
        return False

    def close(self):
        pass

    def stop_process(self, *, graceful):
        self._workers.remove(self)


@pytest.fixture
def fake_runner(monkeypatch):
    def run_batches(select_failure, *, jobs=4, restart_message=GPU_STARTUP_INFO, stored_records=None):
        """Return the result of each case that does not pass, by name.

        `restart_message` is the handshake of each replacement worker. `stored_records` supplies the records to resume
        from, and receives the new records.
        """
        stored_records = {} if stored_records is None else stored_records
        previous_records = dict(stored_records)
        workers = []
        initial_messages = iter([GPU_STARTUP_INFO] * jobs)

        def create_worker(setup):
            workers.append(FakeWorker(workers, select_failure, next(initial_messages, restart_message)))
            return workers[-1]

        monkeypatch.setattr(pool_module, "WorkerHandle", create_worker)
        monkeypatch.setattr(pool_module, "wait", lambda channels, seconds: channels)
        batches = plan_batches(make_selection(["blend.rgba8.add.[dz]*"]))
        with WorkerPool(create_worker_setup(ConnectionOptions()), jobs) as pool:
            scheduler = Scheduler(pool, batches, Expectations({}), 0, previous_records.get)
            indices = [
                index
                for index in range(len(batches))
                if index not in previous_records or not previous_records[index].is_finished
            ]
            for record in scheduler.run_planned_batches(indices):
                stored_records[record.index] = record
        results = [result for record in stored_records.values() for result in list_record_results(record)]
        assert len(results) == sum(map(len, batches[1:]))
        return {result.name: result for result in results if result.status != "Pass"}

    return run_batches


def get_statuses(results):
    return {name: result.status for name, result in results.items()}


@pytest.mark.parametrize("kind", list(FailureKind))
def test_a_gpu_reset_is_attributed_only_to_the_case_that_caused_it(fake_runner, kind):
    reset_cases = []  # The case names of each task that was in flight during a reset.
    affected_tasks = []

    def select_failure(names, other_tasks):
        if TRIGGER_CASE in names:
            reset_cases.extend(task.batch.select_rows(task.rows).list_names() for task in other_tasks)
            return FailureKind.CRASH
        if names in reset_cases:
            reset_cases.remove(names)
            affected_tasks.append(names)
            return kind
        return None

    assert get_statuses(fake_runner(select_failure)) == {TRIGGER_CASE: "Crash"}
    assert affected_tasks


def test_a_timeout_under_load_is_retried_with_the_other_workers_idle(fake_runner):
    assert fake_runner(lambda names, other_tasks: FailureKind.TIMEOUT if other_tasks else None) == {}


@pytest.mark.parametrize(
    ("kind", "statuses"),
    [(FailureKind.CRASH, ["Crash"]), (FailureKind.CONTEXT_LOSS, []), (FailureKind.TIMEOUT, [])],
)
def test_a_non_recurring_failure_is_reported_only_if_it_is_a_crash(fake_runner, kind, statuses):
    results = fake_runner(create_failure_sequence(kind))
    assert [result.status for result in results.values()] == statuses


def test_a_guilty_reset_status_is_not_counted_if_the_retry_passes(fake_runner):
    with pytest.raises(ExecutionError) as reset:
        _check_reset_status([GL.GUILTY_CONTEXT_RESET])
    assert fake_runner(create_failure_sequence(reset.value.kind)) == {}
    results = fake_runner(lambda names, _: reset.value.kind if TRIGGER_CASE in names else None)
    assert get_statuses(results) == {TRIGGER_CASE: "Crash"}


def test_no_worker_starts_on_a_gpu_while_a_retry_is_running(fake_runner, monkeypatch):
    receive_message = FakeWorker.receive_message
    worker_counts = []

    def receive_message_after_delay(worker):
        if worker.attempts and worker.attempts[0].failures and len(worker_counts) < 3:
            worker_counts.append(len(worker._workers))
            return None
        return receive_message(worker)

    monkeypatch.setattr(FakeWorker, "receive_message", receive_message_after_delay)
    fake_runner(create_failure_sequence(FailureKind.CONTEXT_LOSS))
    assert worker_counts == [1, 1, 1]


def create_failure_sequence(*kinds, case=TRIGGER_CASE):
    """Return a `select_failure` function that fails successive tasks containing `case` with successive `kinds`."""
    remaining_kinds = list(kinds)
    return lambda names, _: remaining_kinds.pop(0) if case in names and remaining_kinds else None


@pytest.mark.parametrize(
    ("kinds", "statuses"),
    [
        ([FailureKind.CRASH, FailureKind.EXTERNAL], ["Crash"]),
        ([FailureKind.CRASH, FailureKind.EXTERNAL, FailureKind.EXTERNAL], ["Crash"]),
        ([FailureKind.EXTERNAL, FailureKind.TIMEOUT], []),
        ([FailureKind.EXTERNAL, FailureKind.EXTERNAL, FailureKind.TIMEOUT], []),
    ],
)
def test_an_external_failure_neither_discards_a_crash_nor_confirms_a_timeout(fake_runner, kinds, statuses):
    assert [result.status for result in fake_runner(create_failure_sequence(*kinds)).values()] == statuses


def test_concurrent_non_recurring_crashes_are_both_reported(fake_runner):
    crashes = [FailureKind.CRASH] * 2
    results = fake_runner(lambda names, _: crashes.pop() if len(names) > 1 and crashes else None)
    assert [result.status for result in results.values()] == ["Crash", "Crash"]


def test_a_crash_is_stored_when_the_driver_does_not_restart(fake_runner):
    stored_records = {}
    with pytest.raises(NoDriverError):
        fake_runner(
            create_failure_sequence(FailureKind.CRASH),
            jobs=1,
            restart_message=NoDriverError("no link"),
            stored_records=stored_records,
        )
    assert [
        result.status for result in fake_runner(create_failure_sequence(), stored_records=stored_records).values()
    ] == ["Crash"]


def test_an_aborted_resume_preserves_the_stored_failures(fake_runner):
    killed_case = TRIGGER_CASE + ".off_grid"
    kinds = {TRIGGER_CASE: FailureKind.CRASH, killed_case: FailureKind.EXTERNAL}
    stored_records = {}
    fake_runner(
        lambda names, _: next((kinds[name] for name in kinds if name in names), None), stored_records=stored_records
    )
    with pytest.raises(NoDriverError):
        fake_runner(
            create_failure_sequence(FailureKind.EXTERNAL),
            jobs=1,
            restart_message=NoDriverError("no link"),
            stored_records=stored_records,
        )
    assert "Crash" in [result.status for record in stored_records.values() for result in list_record_results(record)]


def test_a_case_is_missing_if_its_full_batch_never_completes(fake_runner):
    results = fake_runner(lambda names, _: FailureKind.EXTERNAL if TRIGGER_CASE in names and len(names) > 1 else None)
    assert results[TRIGGER_CASE].status == "Missing"


def test_repeated_external_failures_abort_the_run(fake_runner):
    with pytest.raises(NoDriverError, match="stopped after 24 failed retries"):
        fake_runner(lambda names, _: FailureKind.EXTERNAL)


def test_a_reconnection_to_another_build_stops_the_run(fake_runner):
    other_build = GPU_STARTUP_INFO._replace(libraries=(LibraryInfo("libGPU.so", "2"),))
    with pytest.raises(NoDriverError, match="different driver or build"):
        fake_runner(
            lambda names, _: FailureKind.EXTERNAL if TRIGGER_CASE in names else None,
            jobs=1,
            restart_message=other_build,
        )


def test_repeated_timeouts_mark_similar_cases_as_missing(fake_runner):
    def select_failure(names, other_tasks):
        return FailureKind.TIMEOUT if any(name.startswith("blend.rgba8.add.dst_color.") for name in names) else None

    results = fake_runner(select_failure, jobs=1)
    statuses = np.array([result.status for result in results.values()])
    assert 6 <= np.count_nonzero(statuses == "Timeout") <= 24 < np.count_nonzero(statuses == "Missing")
    assert all(name.startswith("blend.rgba8.add.dst_color.") for name in results)
    assert all("srcRGB is DST_COLOR" in result.note for result in results.values() if result.status == "Missing")


@pytest.mark.parametrize(
    ("exit_status", "kind"),
    [
        (-11, FailureKind.CRASH),
        (134, FailureKind.CRASH),
        (0xC0000005, FailureKind.CRASH),
        (-9, FailureKind.EXTERNAL),
        (143, FailureKind.EXTERNAL),
        (1, FailureKind.CONTEXT_LOSS),
    ],
)
def test_exit_statuses_are_classified(exit_status, kind):
    assert classify_exit("process", exit_status).kind is kind
