"""Prepares a live run: selects its batches, creates its pool, and builds the header that identifies the driver."""

import re
import time
from dataclasses import replace

from blendcheck.case_names import CONTROL_GROUP_NAME
from blendcheck.common.errors import InputError, NoDriverError
from blendcheck.common.formatting import escape_invalid_utf8
from blendcheck.conformance.cases.batches import Batch
from blendcheck.conformance.cases.plan import compute_plan_digest, select_shard_batches
from blendcheck.conformance.execution import system
from blendcheck.conformance.execution.pool import InProcessPool, Pool, WorkerPool, create_worker_setup
from blendcheck.conformance.execution.run_options import RunOptions
from blendcheck.conformance.execution.scheduler import RecordLookup, Scheduler
from blendcheck.reports.store.headers import create_header
from blendcheck.reports.store.records import LibraryRecord, RunHeader
from blendcheck.runners.backend import BackendProperties
from blendcheck.runners.driver_build import get_driver_selection_variables

MAX_JOBS = BackendProperties.default_worker_count


class Session:
    """The constructor validates `options` and reads their files, so input errors are raised before a driver starts."""

    def __init__(self, options: RunOptions, batches: list[Batch]) -> None:
        self.options = options
        self.batches = batches
        self.started_at = time.perf_counter()
        self.expectations, self.tolerances = options.criteria.read_files(options.out)
        connection = options.connection
        if options.requires_named_software:
            connection = replace(connection, allow_software=True)
        self._setup = create_worker_setup(connection, options.selection.seed, self.tolerances)
        self._driver_variables = get_driver_selection_variables()
        self.batch_indices = select_shard_batches(batches, *options.shard)
        if options.only_batch is not None:
            if options.only_batch not in self.batch_indices:
                raise InputError(f"--batch {options.only_batch} is not a batch index of this selection")
            self.batch_indices = [options.only_batch]

    def create_pool(self, max_jobs: int | None = None) -> Pool:
        """Create a pool of at most `max_jobs` workers.

        `max_jobs` defaults to the number of batches. Control batches are too small to need a worker, and do not count.
        """
        options = self.options
        if options.in_process:
            return InProcessPool.from_setup(self._setup)
        default_worker_count = min(system.count_usable_cores(), self._setup.factory.properties.default_worker_count)
        max_worker_count = max_jobs or sum(
            self.batches[batch_index].group != CONTROL_GROUP_NAME for batch_index in self.batch_indices
        )
        return WorkerPool(
            self._setup, min(options.jobs or default_worker_count, max_worker_count or 1), options.timeout
        )

    def create_scheduler(self, pool: Pool, find_stored_record: RecordLookup = lambda _: None) -> Scheduler:
        return Scheduler(pool, self.batches, self.expectations, self.options.selection.seed, find_stored_record)

    def build_header(self, pool: Pool) -> RunHeader:
        """Build the run header. Raise `NoDriverError` if the driver fails --require-renderer or --require-driver."""
        options = self.options
        capabilities, libraries, _ = pool.startup_info
        header = create_header(
            options.selection,
            capabilities,
            self.tolerances,
            backend=options.connection.backend,
            api=options.connection.api,
            device=options.connection.device,
            options=tuple(map(escape_invalid_utf8, options.list_rerun_arguments())),
            skip_files=tuple(escape_invalid_utf8(str(path)) for path in options.criteria.skips),
            libraries=tuple(LibraryRecord(escape_invalid_utf8(path), build) for path, build in libraries),
            variables={name: escape_invalid_utf8(value) for name, value in self._driver_variables.items()},
            expectations=self.expectations.to_record(),
            batch_count=len(self.batches),
            batch_numbers=tuple(self.batch_indices),
            plan_digest=compute_plan_digest(self.batches),
            shard=tuple(options.shard),
            only_batch=options.only_batch,
        )
        if options.require_renderer and not re.search(options.require_renderer, capabilities.renderer, re.IGNORECASE):
            raise NoDriverError(
                f"the renderer {capabilities.renderer!r} does not match --require-renderer {options.require_renderer!r}"
            )
        if options.require_driver and options.require_driver.strip().lower() != header.fingerprint:
            raise NoDriverError(
                f"the current driver ({capabilities.renderer}, {capabilities.version}, "
                f"fingerprint {header.fingerprint}) does not match --require-driver {options.require_driver}. "
                "Select the driver of the original run, or omit --require-driver to test the current driver"
            )
        return header
