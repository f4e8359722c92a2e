"""Exposes cases as pytest items. A whole batch is executed when its first item runs."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import pytest
from click.core import ParameterSource

from blendcheck.case_names import CONTROL_GROUP_NAME
from blendcheck.common.errors import BlendcheckError, InputError, NoDriverError
from blendcheck.common.formatting import escape_control_characters
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.commands.cli import run_cases
from blendcheck.conformance.comparison.pixel_details import describe_mismatch
from blendcheck.conformance.comparison.replay import replay_case
from blendcheck.conformance.comparison.script_mismatches import PixelMismatch
from blendcheck.conformance.execution.run_options import RunOptions
from blendcheck.conformance.execution.scheduler import Scheduler
from blendcheck.conformance.execution.session import Session
from blendcheck.reports.store.records import UNAVAILABLE_REASONS, BatchRecord
from blendcheck.reports.store.status import Status
from blendcheck.reports.views.terminal import format_labeled_rows

_NODE_ID_PREFIX = "blendcheck::"
_EXIT_NOTHING_TESTED = 2
# The options of `blendcheck run` that the plugin rejects, by parameter name, with the error message.
_UNSUPPORTED_OPTIONS = {
    "out": "--out: it writes no output directory; use pytest's --junitxml, or `blendcheck run`",
    "resume": "--resume: it writes no output directory; use pytest's --last-failed, or `blendcheck run`",
    "overwrite": "--overwrite: it writes no output directory",
    "fail_fast": "--fail-fast: use pytest's -x",
}


def _parse_run_options(arguments: str) -> RunOptions:
    context = run_cases.make_context("--blendcheck", shlex.split(arguments), help_option_names=[])
    for name, message in _UNSUPPORTED_OPTIONS.items():
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise InputError(f"the plugin does not support {message}")
    return RunOptions.from_settings(**context.params)


@contextlib.contextmanager
def _exit_pytest_on_error() -> Iterator[None]:
    try:
        yield
    except BlendcheckError as error:
        pytest.exit(f"blendcheck: {escape_control_characters(error)}", error.exit_status)


class BlendcheckPlugin:
    def __init__(self, arguments: str, config: pytest.Config) -> None:
        # A pytest-xdist worker uses jobs=1, and receives its batches incrementally, so it cannot schedule ahead.
        self._is_xdist_worker = hasattr(config, "workerinput")
        try:
            options = _parse_run_options(arguments)
            self._session = Session(
                replace(options, jobs=1) if self._is_xdist_worker else options, plan_batches(options.selection)
            )
        except (BlendcheckError, click.ClickException, ValueError) as error:
            raise pytest.UsageError(f"--blendcheck: {escape_control_characters(error)}") from None
        self._config = config
        self._resources = contextlib.ExitStack()
        self._scheduler: Scheduler | None = None
        self._record_stream: Iterator[BatchRecord] = iter(())
        self._records: dict[int, BatchRecord] = {}
        self._is_tested_values: set[bool] = set()

    def pytest_report_header(self) -> list[str]:
        return [
            f"blendcheck departs from the specification's range: {escape_control_characters(deviation)}"
            for deviation in self._session.tolerances.list_spec_deviations()
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        first_index = len(items)
        parent = _CaseCollector.from_parent(session, name="blendcheck", nodeid="blendcheck")
        for batch_index in self._session.batch_indices:
            for row, name in enumerate(self._session.batches[batch_index].list_names()):
                item = _CaseItem.from_parent(parent, name=name, nodeid=f"{_NODE_ID_PREFIX}batch{batch_index}::{name}")
                item.plugin = self
                item.batch_index = batch_index
                item.row = row
                session.ihook.pytest_itemcollected(item=item)
                items.append(item)
        report = pytest.CollectReport(parent.nodeid, "passed", None, [*items[first_index:]])
        session.ihook.pytest_collectreport(report=report)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        from xdist.scheduler import LoadScopeScheduling

        class BatchScopeScheduling(LoadScopeScheduling):  # type: ignore[misc,unused-ignore]
            def _split_scope(self, nodeid: str) -> str:
                return nodeid.rpartition("::")[0] if nodeid.startswith(_NODE_ID_PREFIX) else nodeid

        return BatchScopeScheduling(config, log) if config.getoption("dist") == "load" else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.nodeid.startswith(_NODE_ID_PREFIX):
            is_control = f"::{CONTROL_GROUP_NAME}." in report.nodeid
            is_implicit_control = is_control and self._session.batches[-1].group != CONTROL_GROUP_NAME
            is_executed = not report.skipped or hasattr(report, "wasxfail")
            self._is_tested_values.add(is_executed and not is_implicit_control)

    def pytest_sessionstart(self) -> None:
        # A pytest-xdist worker cannot exit with a message, so the controller validates the driver before they start.
        if self._config.getoption("numprocesses", None) and not self._is_xdist_worker:
            with _exit_pytest_on_error(), self._session.create_pool(1) as pool:
                self._session.build_header(pool)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._resources.close()
        if self._is_tested_values == {False} and not session.exitstatus and not self._is_xdist_worker:
            session.exitstatus = _EXIT_NOTHING_TESTED

    def _get_batch_record(self, item: "_CaseItem") -> BatchRecord:
        if self._scheduler is None:
            pool = self._resources.enter_context(self._session.create_pool())
            self._session.build_header(pool)
            self._capabilities = pool.capabilities
            self._scheduler = self._session.create_scheduler(pool)
            if not self._is_xdist_worker:
                batch_indices = (other.batch_index for other in item.session.items if isinstance(other, _CaseItem))
                self._record_stream = self._scheduler.run_planned_batches(dict.fromkeys(batch_indices))
        while item.batch_index not in self._records:
            record = next(self._record_stream, None) or next(self._scheduler.run_planned_batches([item.batch_index]))
            self._records[record.index] = record
        return self._records[item.batch_index]

    def check_case(self, item: "_CaseItem") -> None:
        with _exit_pytest_on_error():
            record = self._get_batch_record(item)
        # The record of an implicit control case has no row if that case passes or is skipped.
        if record.passed_control:
            return
        if not record.rows:
            pytest.skip(escape_control_characters(record.notes[0]))
        status = Status(record.cases["status"][item.row])
        if status is Status.PASS:
            return
        note = escape_control_characters(record.get_note(item.row))
        if record.get_reason(item.row) in UNAVAILABLE_REASONS:
            pytest.exit(f"blendcheck: {note}", NoDriverError.exit_status)
        if status is Status.SKIP:
            pytest.skip(note)
        if not status.fails_job:
            pytest.xfail(status.label)
        lines = [f"{status.label} {note}".strip()]
        if record.cases["raw"][item.row] == Status.FAIL:
            session = self._session
            replayed = replay_case(record, item.row, self._capabilities, session.options.selection.seed)
            mismatch = replayed.find_mismatch(session.tolerances)
            if isinstance(mismatch, PixelMismatch):
                lines += [text for text, _ in format_labeled_rows(describe_mismatch(replayed.trace, mismatch), "")]
        pytest.fail("\n".join(lines), pytrace=False)


class _CaseCollector(pytest.Collector):
    def collect(self) -> list[pytest.Item]:
        return []


class _CaseItem(pytest.Item):
    plugin: BlendcheckPlugin
    batch_index: int
    row: int

    def runtest(self) -> None:
        self.plugin.check_case(self)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        # Skip pytest's traceback formatting for a case failure: it takes much longer than running the case.
        if excinfo.errisinstance(pytest.fail.Exception):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
