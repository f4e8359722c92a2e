"""The validated options of a run, shared by the command line, the Python API and the pytest plugin."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from blendcheck.common.errors import InputError
from blendcheck.common.renderers import is_software_renderer
from blendcheck.conformance.cases.selection import Selection, make_selection
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.comparison.tolerance_file import read_tolerances
from blendcheck.conformance.defaults import DEFAULT_OUTPUT_DIRECTORY, DEFAULT_TIMEOUT
from blendcheck.references.tolerances import Tolerances
from blendcheck.reports.store.stored_run import reject_run_file_paths
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.factory import create_backend_factory

_MAX_JOBS = 256
_SELECTION_FIELDS = ("globs", "profile", "formats", "seed", "func", "equation")


def _pop_settings(settings: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove the keys `names` from `settings`, and return the removed entries whose value is not None."""
    values = {name: settings.pop(name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def pop_selection(settings: dict[str, Any]) -> Selection:
    return make_selection(**_pop_settings(settings, _SELECTION_FIELDS))


def pop_connection_settings(settings: dict[str, Any]) -> dict[str, Any]:
    connection_settings = _pop_settings(settings, (option_field.name for option_field in fields(ConnectionOptions)))
    return {name: value for name, value in connection_settings.items() if value != () and value is not False}


@dataclass(frozen=True)
class PassCriteria:
    """The files and options that decide what counts as a failure."""

    baseline: Path | None = None
    skips: tuple[Path, ...] = ()
    flakes: tuple[Path, ...] = ()
    tolerances: Path | None = None
    strict: bool = False

    @classmethod
    def pop_from_settings(cls, settings: dict[str, Any]) -> "PassCriteria":
        return cls(**_pop_settings(settings, (option_field.name for option_field in fields(cls))))

    def read_files(self, output_directory: Path) -> tuple[Expectations, Tolerances]:
        reject_run_file_paths(output_directory, self.baseline, *self.skips, *self.flakes)
        expectations = Expectations.from_files(self.baseline, self.skips, self.flakes)
        return expectations, read_tolerances(self.tolerances, self.strict)


@dataclass(frozen=True)
class RunOptions:
    selection: Selection = field(default_factory=Selection)
    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    criteria: PassCriteria = field(default_factory=PassCriteria)
    out: Path = Path(DEFAULT_OUTPUT_DIRECTORY)
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    require_renderer: str | None = None
    require_driver: str | None = None
    shard: tuple[int, int] = (1, 1)
    only_batch: int | None = None
    resume: bool = False
    overwrite: bool = False
    fail_fast: bool = False
    in_process: bool = False

    @classmethod
    def from_settings(cls, **settings: Any) -> "RunOptions":
        """Build the options from `settings`, the Python names of `blendcheck run` options. None selects the default."""
        selection = pop_selection(settings)
        connection = ConnectionOptions(**pop_connection_settings(settings))
        criteria = PassCriteria.pop_from_settings(settings)
        return cls(selection, connection, criteria, **_pop_settings(settings, list(settings)))

    def __post_init__(self) -> None:
        is_pair = isinstance(self.shard, tuple | list) and list(map(type, self.shard)) == [int, int]
        if not is_pair or not 1 <= self.shard[0] <= self.shard[1]:
            raise InputError(f"--shard must be K/N, or (k, n) in Python, with K from 1 to N; got {self.shard!r}")
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < math.inf:
            raise InputError(f"--timeout must be a finite number of seconds above 0; got {self.timeout!r}")
        if self.jobs is not None and not (isinstance(self.jobs, int) and 1 <= self.jobs <= _MAX_JOBS):
            raise InputError(f"--jobs must be an integer from 1 to {_MAX_JOBS}; got {self.jobs!r}")
        properties = create_backend_factory(self.connection).properties
        if self.in_process and not properties.supports_in_process:
            raise InputError("--in-process requires a native back end; it does not support a browser or a remote agent")
        if self.in_process and self.timeout != DEFAULT_TIMEOUT:
            raise InputError("--in-process has no timeout; omit --timeout or --in-process")
        if self.jobs not in (None, 1) and (self.in_process or properties.max_worker_count == 1):
            raise InputError(f"--in-process and --backend browser have one worker; got --jobs {self.jobs}")
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite are mutually exclusive")
        for option, text in (("--require-renderer", self.require_renderer), ("--require-driver", self.require_driver)):
            if text is not None and not (isinstance(text, str) and text.strip()):
                raise InputError(f"{option} must be a non-empty string; got {text!r}")
        try:
            re.compile(self.require_renderer or "")
        except re.error as error:
            raise InputError(
                f"--require-renderer must be a regular expression; got {self.require_renderer!r}: {error}"
            ) from None

    @property
    def requires_named_software(self) -> bool:
        """Whether --require-driver or --require-renderer already rules out an unintended software renderer."""
        pattern = self.require_renderer or ""
        # A pattern with a negative look-around may name a software renderer in order to exclude it.
        has_negation = re.search(r"\(\?<?!", pattern)
        return bool(self.require_driver) or (is_software_renderer(pattern) and not has_negation)

    def list_rerun_arguments(self) -> list[str]:
        arguments = self.connection.to_arguments()
        if self.criteria.tolerances:
            arguments += ["--tolerances", str(self.criteria.tolerances)]
        if self.criteria.strict:
            arguments.append("--strict")
        if self.timeout != DEFAULT_TIMEOUT:
            arguments += ["--timeout", f"{self.timeout:g}"]
        return arguments
