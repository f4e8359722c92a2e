"""Runs a selection of cases, or a hunt (fuzzing), on a live driver."""

import itertools
import time
from collections.abc import Iterator
from functools import partial

import msgspec

from blendcheck.common.errors import NoDriverError
from blendcheck.conformance.cases.batches import Batch, SweepBatch
from blendcheck.conformance.cases.plan import build_control_batches, iter_hunt_batches, plan_batches
from blendcheck.conformance.comparison.record_builder import build_missing_record
from blendcheck.conformance.diagnosis.pipeline import diagnose_run
from blendcheck.conformance.diagnosis.reduction.experiments import ExperimentRunner
from blendcheck.conformance.execution.pool import Pool
from blendcheck.conformance.execution.run_options import RunOptions
from blendcheck.conformance.execution.session import MAX_JOBS, Session
from blendcheck.conformance.runs.reruns import StabilityClassifier
from blendcheck.conformance.runs.run_reader import Run
from blendcheck.conformance.runs.run_verdict import CompletionState
from blendcheck.conformance.runs.run_writer import RunWriter
from blendcheck.references.formats import FORMATS
from blendcheck.reports.store.records import BatchRecord, NoteReason, RunHeader
from blendcheck.reports.store.status import FAILS_JOB, IS_DRIVER_FAILURE
from blendcheck.runners.status_updates import HuntProgress, RunProgress, RunVerdict

_STOP_REASON_INTERRUPTED = "the run was interrupted"
_STOP_REASON_FAIL_FAST = "--fail-fast stopped the run at its first failure"
_MAX_STATUS_UPDATE_FINDINGS = 12
_HUNT_CASE_COUNT_ESTIMATE = 20_000  # A hunt starts only if the disk has space for this many cases.


class ProgressListener:
    """Receives the progress of a run. `completed` and `total` count cases, or seconds for a hunt."""

    def on_start(self, header: RunHeader, completed: int, total: int) -> None: ...

    def on_progress(self, completed: int) -> None: ...

    def on_finish(self) -> None: ...


def _has_unexpected_failure(record: BatchRecord) -> bool:
    return bool((IS_DRIVER_FAILURE[record.cases["raw"]] & FAILS_JOB[record.cases["status"]]).any())


def _write_records(
    records: Iterator[BatchRecord], writer: RunWriter, pool: Pool, listener: ProgressListener, *, fail_fast: bool
) -> str:
    """Append `records` to the journal. Return the reason for an early stop, or "" if all were written."""
    try:
        for record in records:
            writer.append_record(record)
            if fail_fast and _has_unexpected_failure(record):
                pool.cancel_requests()
                return _STOP_REASON_FAIL_FAST
    except KeyboardInterrupt:
        return _STOP_REASON_INTERRUPTED
    except NoDriverError as error:
        return str(error)
    finally:
        listener.on_finish()
    return ""


def _build_missing_record(batch_index: int, batch: Batch, stop_reason: str) -> BatchRecord:
    is_stopped_by_user = stop_reason in (_STOP_REASON_INTERRUPTED, _STOP_REASON_FAIL_FAST)
    reason = NoteReason.OTHER if is_stopped_by_user else NoteReason.DRIVER_UNAVAILABLE
    return build_missing_record(batch_index, batch, stop_reason, reason)


def _finalize_run(
    session: Session, writer: RunWriter, pool: Pool, stop_reason: str, unmatched_entries: list[str]
) -> Run:
    has_driver = stop_reason in ("", _STOP_REASON_FAIL_FAST)
    run = writer.finish_run(
        lambda: time.perf_counter() - session.started_at,
        unmatched_entries,
        diagnose=partial(diagnose_run, runner=ExperimentRunner(pool, session.tolerances) if has_driver else None),
        classify_stability=StabilityClassifier(pool) if has_driver else None,
        unconfirmed=pool.unconfirmed_failures.copy(),
        completion_state=CompletionState.INTERRUPTED
        if stop_reason == _STOP_REASON_INTERRUPTED
        else CompletionState.COMPLETED,
    )
    summary = run.summary
    finding_lines = [
        f"{finding_number}. {finding.summary}"
        for finding_number, finding in enumerate(summary.findings[:_MAX_STATUS_UPDATE_FINDINGS], 1)
    ]
    pool.send_status_update(RunVerdict(summary.verdict, (summary.counts, *finding_lines), summary.exit_status))
    return run


def _get_fail_fast_priority(batch: Batch) -> int:
    """Return the sort key of `batch` under --fail-fast; lower values run first.

    The first sweep of a format has every factor in every parameter, and that of RGBA8 exposes the most bugs.
    """
    is_first_sweep = isinstance(batch, SweepBatch) and len(batch.variants) > 2
    if is_first_sweep and batch.formats == {"rgba8"}:
        return 0
    return 1 if is_first_sweep else 2


def run_selection(options: RunOptions, listener: ProgressListener) -> Run:
    session = Session(options, plan_batches(options.selection))
    batches = session.batches
    case_counts = [0 if batch.is_implicit else len(batch) for batch in batches]
    total_count = sum(case_counts[index] for index in session.batch_indices)
    keeps_unfinished = not (options.resume or options.overwrite)
    with (
        RunWriter(options.out, total_count, protect_unfinished=keeps_unfinished) as writer,
        session.create_pool() as pool,
    ):
        header = session.build_header(pool)
        journal = writer.resume_run(header) if options.resume else writer.start_run(header)
        finished_indices = journal.finished_batch_indices
        pending_indices = [index for index in session.batch_indices if index not in finished_indices]
        if options.fail_fast:
            pending_indices.sort(key=lambda index: _get_fail_fast_priority(batches[index]))

        def generate_records() -> Iterator[BatchRecord]:
            completed_count = total_count - sum(case_counts[index] for index in pending_indices)
            listener.on_start(header, completed_count, total_count)
            for record in session.create_scheduler(pool, journal.find_record).run_planned_batches(pending_indices):
                yield record
                completed_count = min(completed_count + case_counts[record.index], total_count)
                listener.on_progress(completed_count)
                pool.send_status_update(RunProgress(completed_count, total_count))

        stop_reason = _write_records(generate_records(), writer, pool, listener, fail_fast=options.fail_fast)
        if stop_reason:
            for index in sorted(set(pending_indices) - writer.open_journal().stored_batch_indices):
                writer.append_record(_build_missing_record(index, batches[index], stop_reason))
        return _finalize_run(session, writer, pool, stop_reason, session.expectations.list_unmatched_entries(batches))


def run_hunt(options: RunOptions, seconds: float, case_count: int | None, listener: ProgressListener) -> Run:
    """Run random cases until `seconds` or `case_count` is reached.

    On a given driver, the same seed generates the same cases.
    """
    formats = (*options.selection.formats, "rgba8") if options.selection.formats else tuple(FORMATS)
    session = Session(options, build_control_batches(formats, requested_formats=()))
    control_batches = session.batches
    with (
        RunWriter(options.out, _HUNT_CASE_COUNT_ESTIMATE, protect_unfinished=not options.overwrite) as writer,
        session.create_pool(MAX_JOBS) as pool,
    ):
        header = msgspec.structs.replace(session.build_header(pool), hunt=True, batch_numbers=())
        batches = iter_hunt_batches(pool.capabilities, options.selection, case_count)
        writer.start_run(header)
        scheduler = session.create_scheduler(pool)
        pending_batches: dict[int, Batch] = {}

        def get_elapsed_seconds() -> float:
            return time.perf_counter() - session.started_at

        def iter_batches_until_limit() -> Iterator[tuple[int, Batch]]:
            for index, batch in enumerate(batches, len(control_batches)):
                pending_batches[index] = batch
                session.expectations.record_pattern_matches(batch)
                yield index, batch
                if get_elapsed_seconds() >= seconds or scheduler.is_hang_limit_reached:
                    return

        def generate_records() -> Iterator[BatchRecord]:
            listener.on_start(header, 0, round(seconds))
            for record in itertools.chain(
                scheduler.run_planned_batches(range(len(control_batches))),
                scheduler.run_batches(iter_batches_until_limit()),
            ):
                yield record
                pending_batches.pop(record.index, None)
                completed_seconds = min(round(get_elapsed_seconds()), round(seconds))
                listener.on_progress(completed_seconds)
                pool.send_status_update(HuntProgress(completed_seconds, seconds))

        stop_reason = _write_records(generate_records(), writer, pool, listener, fail_fast=options.fail_fast)
        if stop_reason:
            stored_indices = writer.open_journal().stored_batch_indices
            for index, batch in (pending_batches or dict(enumerate(control_batches))).items():
                if index not in stored_indices:
                    writer.append_record(_build_missing_record(index, batch, stop_reason))
        return _finalize_run(session, writer, pool, stop_reason, session.expectations.list_unused_patterns())
