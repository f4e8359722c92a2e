"""Writes results.csv and failures.csv in deqp-runner's format: sorted by name, with no header or quoting."""

from collections import deque
from typing import BinaryIO

import numpy as np

from blendcheck.case_names import format_variant_suffix, list_triple_names
from blendcheck.reports.store.journal import Result, SweepTable
from blendcheck.reports.store.status import FAILS_JOB, STATUS_LABELS

_CHUNK_ROW_COUNT = 1 << 16
_FAILING_LABELS = {label for label, fails_job in zip(STATUS_LABELS, FAILS_JOB, strict=True) if fails_job}


class CsvWriter:
    """Merges `script_results` with the sweep tables in name order. Call `write_table` in order of table prefix."""

    def __init__(self, results_file: BinaryIO, failures_file: BinaryIO, script_results: list[Result]) -> None:
        self._results_file = results_file
        self._failures_file = failures_file
        self._pending_scripts = deque(sorted(script_results))

    def _write_scripts_before(self, name: str | None) -> None:
        """Write the pending script results that sort before `name`, or all of them if `name` is None."""
        while self._pending_scripts and (name is None or self._pending_scripts[0].name < name):
            result = self._pending_scripts.popleft()
            self._results_file.write(f"{result.name},{result.status},{result.seconds:.6f}\n".encode())
            if result.status in _FAILING_LABELS:
                self._failures_file.write(f"{result.name},{result.status}\n".encode())

    def write_table(self, table: SweepTable) -> None:
        self._write_scripts_before(f"{table.prefix}.")
        # Joining four precomputed strings per line is several times faster than formatting each line.
        rgb_fields = np.array([f"{table.prefix}.{name}." for name in list_triple_names()], object)
        alpha_fields = np.array(list_triple_names(), object)
        status_fields = np.array(
            [f"{format_variant_suffix(variant)},{label}" for variant in table.variants for label in STATUS_LABELS],
            object,
        )
        duration_fields = np.array([f",{seconds:.6f}\n" for seconds in table.batch_seconds], object)
        batch_indices = np.arange(len(table.batch_sizes), dtype=np.int32).repeat(table.batch_sizes)
        statuses = table.cases["status"].copy()
        status_indices = table.cases["variant"].astype(np.uint16) * len(STATUS_LABELS) + statuses
        order = np.argsort(table.get_sort_keys(sorted(table.variants)))
        for start in range(0, len(order), _CHUNK_ROW_COUNT):
            rows = order[start : start + _CHUNK_ROW_COUNT]
            rgb, alpha = table.triple_indices[rows].T
            fields = np.stack(
                [
                    rgb_fields[rgb],
                    alpha_fields[alpha],
                    status_fields[status_indices[rows]],
                    duration_fields[batch_indices[rows]],
                ],
                axis=1,
            )
            self._results_file.write("".join(fields.ravel().tolist()).encode())
            failure_fields = fields[FAILS_JOB[statuses[rows]]]
            failure_fields[:, 3] = "\n"
            self._failures_file.write("".join(failure_fields.ravel().tolist()).encode())

    def write_remaining_scripts(self) -> None:
        self._write_scripts_before(None)
