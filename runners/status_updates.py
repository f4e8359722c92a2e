"""The progress and result messages of a run, for a back end that displays them to the user."""

from typing import NamedTuple


class RunProgress(NamedTuple):
    finished_case_count: int
    case_count: int


class HuntProgress(NamedTuple):
    elapsed_seconds: int
    max_seconds: float


class RunVerdict(NamedTuple):
    verdict: str
    details: tuple[str, ...]
    exit_status: int


class RunAbort(NamedTuple):
    """An error ended the run before it had a verdict."""

    message: str
    exit_status: int


FinalStatus = RunVerdict | RunAbort
StatusUpdate = RunProgress | HuntProgress | FinalStatus
