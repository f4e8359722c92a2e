"""Formats status updates for display in page.html."""

from typing import NamedTuple

from blendcheck.common.errors import NoDriverError
from blendcheck.runners.status_updates import HuntProgress, RunAbort, RunProgress, RunVerdict, StatusUpdate


class PageStatus(NamedTuple):
    """The argument of `showStatus` in page.html."""

    headline: str
    lines: tuple[str, ...] = ()
    finished_case_count: int = 0
    case_count: int = 0
    exit_status: int | None = None  # None until the run ends.


def format_page_status(update: StatusUpdate) -> PageStatus:
    match update:
        case RunProgress(finished_case_count, case_count):
            return PageStatus("Running", finished_case_count=finished_case_count, case_count=case_count)
        case HuntProgress(elapsed_seconds, max_seconds):
            return PageStatus(f"Hunting: {elapsed_seconds} of {max_seconds:g} s. Keep this tab open.")
        case RunVerdict(verdict, details, exit_status):
            return PageStatus(verdict, details, exit_status=exit_status)
        case RunAbort(message, exit_status):
            headline = "No usable driver" if exit_status == NoDriverError.exit_status else "No verdict"
            return PageStatus(headline, (message,), exit_status=exit_status)
