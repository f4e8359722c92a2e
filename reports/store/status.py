"""The case statuses, which are those of deqp-runner."""

from enum import IntEnum

import numpy as np


class Status(IntEnum):
    """The values are stored in cases.bin, so they must not change."""

    PASS = 0
    SKIP = 1
    WARN = 2
    EXPECTED_FAIL = 3
    FLAKE = 4
    KNOWN_FLAKE = 5
    FAIL = 6
    CRASH = 7
    TIMEOUT = 8
    MISSING = 9
    IMPROVED_TO_PASS = 10
    IMPROVED_TO_FAIL = 11
    IMPROVED_TO_WARN = 12
    IMPROVED_TO_SKIP = 13

    @property
    def label(self) -> str:
        base_label = self.name.removeprefix("IMPROVED_TO_").title().replace("_", "")
        return f"UnexpectedImprovement({base_label})" if self >= Status.IMPROVED_TO_PASS else base_label

    @property
    def fails_job(self) -> bool:
        return self >= Status.FAIL


STATUS_LABELS = [status.label for status in Status]
FAILS_JOB = np.array([status.fails_job for status in Status])
# Indexed by raw status, that is, the status before the baseline is applied.
IS_DRIVER_FAILURE = np.array([status in (Status.FAIL, Status.CRASH, Status.TIMEOUT) for status in Status])
IS_TESTED = IS_DRIVER_FAILURE | (np.arange(len(Status)) == Status.PASS)
