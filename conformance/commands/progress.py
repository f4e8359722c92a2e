"""Shows a progress bar if stderr is a terminal, and otherwise prints periodic progress lines."""

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from blendcheck.common.formatting import format_count
from blendcheck.conformance.commands.console import print_line, print_styled_lines
from blendcheck.conformance.runs.live_run import ProgressListener
from blendcheck.reports.store.headers import build_driver_summary
from blendcheck.reports.store.records import RunHeader
from blendcheck.reports.views.terminal import format_driver_lines

if TYPE_CHECKING:
    from rich.progress import Progress

_LOG_INTERVAL_SECONDS = (5, 10, 15, 30, 60)


class ProgressDisplay(ProgressListener):
    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._logged_line_count = 0

    def on_start(self, header: RunHeader, completed_count: int, total_count: int) -> None:
        print_styled_lines(format_driver_lines(build_driver_summary(header)))
        self._unit = "seconds" if header.hunt else "cases"
        self._initial_count = completed_count
        self._total_count = total_count
        self._start_time = self._last_log_time = time.monotonic()
        if not sys.stderr.isatty():
            resumed_text = f" ({completed_count:,} are done)" if completed_count else ""
            remaining_text = format_count(total_count - completed_count, self._unit.removesuffix("s"))
            print_line(f"{'Hunting for' if header.hunt else 'Running'} {remaining_text}{resumed_text}", err=True)
            return
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self._bar = Progress(*columns, console=Console(stderr=True), transient=True)
        self._task_id = self._bar.add_task(
            "Hunting" if header.hunt else "Running", total=total_count, completed=completed_count
        )
        self._bar.start()

    def on_progress(self, completed_count: int) -> None:
        now = time.monotonic()
        if self._bar:
            self._bar.update(self._task_id, completed=completed_count)
        elif completed_count == self._total_count:
            return
        elif now - self._last_log_time >= self._get_log_interval():
            self._last_log_time = now
            self._logged_line_count += 1
            remaining_seconds = (
                (now - self._start_time)
                * (self._total_count - completed_count)
                / max(completed_count - self._initial_count, 1)
            )
            remaining_time = timedelta(seconds=round(remaining_seconds))
            print_line(
                f"{completed_count:,} of {self._total_count:,} {self._unit}, about {remaining_time} left",
                err=True,
            )

    def _get_log_interval(self) -> int:
        return _LOG_INTERVAL_SECONDS[min(self._logged_line_count, len(_LOG_INTERVAL_SECONDS) - 1)]

    def on_finish(self) -> None:
        if self._bar:
            self._bar.stop()
