"""The public Python API, which the `blendcheck` package re-exports."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from blendcheck.common.errors import BlendcheckError, InputError, NoDriverError
from blendcheck.conformance.blend_arguments import (
    SOURCE_OVER_FACTORS,
    EnumNames,
    parse_array_blend,
    resolve_code_ambiguity,
)
from blendcheck.conformance.cases.plan import iter_case_names
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.conformance.defaults import DEFAULT_OUTPUT_DIRECTORY, DEFAULT_TIMEOUT
from blendcheck.conformance.execution.run_options import RunOptions
from blendcheck.conformance.runs.live_run import ProgressListener, run_selection
from blendcheck.conformance.runs.run_reader import Run, read_run
from blendcheck.references.arrays import AllowedRange
from blendcheck.reports.store.journal import Result

__all__ = [
    "AllowedRange",
    "BlendcheckError",
    "InputError",
    "NoDriverError",
    "Result",
    "Run",
    "allowed_range",
    "blend",
    "list_cases",
    "open_run",
    "run",
]

FilePath = str | os.PathLike[str]


def _convert_to_tuple(values: Any) -> tuple[Any, ...]:
    is_scalar = isinstance(values, str | os.PathLike) or not isinstance(values, Iterable)
    return (values,) if is_scalar else tuple(values)


def _decode_path(parameter_name: str, path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{parameter_name} takes a path; got {path!r}")
    return os.fsdecode(path)


def _parse_path(parameter_name: str, path: Any) -> Path:
    if not (text := _decode_path(parameter_name, path)):
        raise InputError(f"{parameter_name} is an empty path")
    return Path(text)


def blend(
    source: ArrayLike,
    destination: ArrayLike,
    func: EnumNames = SOURCE_OVER_FACTORS,
    equation: EnumNames = "add",
    *,
    constant: Sequence[float] = (0, 0, 0, 0),
    format: str = "rgba8",
    second_source: ArrayLike | None = None,
    stored: bool = False,
) -> NDArray[Any]:
    """Blend `source` with `destination` per the specification, and round to the nearest texel value of `format`.

    Colors have RGBA in the last axis, and broadcast against each other. Floats are linear values; 8- and 16-bit
    integers are normalized codes. `func` has two or four factors and `equation` one or two, as in the GL calls. The
    result contains integer codes for a normalized format and float32 for a float format, with 0 in channels that the
    format lacks. If `stored` is True, `destination` contains texel values in the same representation as the result.
    """
    array_blend = parse_array_blend(source, destination, func, equation, constant, format, second_source)
    return resolve_code_ambiguity(array_blend, stored=stored).compute_result()


def allowed_range(
    source: ArrayLike,
    destination: ArrayLike,
    func: EnumNames = SOURCE_OVER_FACTORS,
    equation: EnumNames = "add",
    *,
    constant: Sequence[float] = (0, 0, 0, 0),
    format: str = "rgba8",
    second_source: ArrayLike | None = None,
    stored: bool = False,
) -> AllowedRange:
    """Return the minimum, exact and maximum texel values that the specification allows. See `blend` for arguments."""
    array_blend = parse_array_blend(source, destination, func, equation, constant, format, second_source)
    return resolve_code_ambiguity(array_blend, stored=stored).compute_allowed_range()


def list_cases(*globs: str, profile: str = "standard", formats: str | Iterable[str] = ()) -> list[str]:
    """Return the names of the cases that `run` selects for the same `globs`, `profile` and `formats`."""
    selection = make_selection(globs, profile, _convert_to_tuple(formats), 0)
    return [name for names in iter_case_names(selection) for name in names]


def run(
    *globs: str,
    profile: str = "standard",
    formats: str | Iterable[str] = (),
    func: EnumNames | None = None,
    equation: EnumNames | None = None,
    seed: int = 0,
    out: FilePath = DEFAULT_OUTPUT_DIRECTORY,
    backend: str | None = None,
    api: str | None = None,
    device: int | None = None,
    driver_path: FilePath | None = None,
    remote: str | None = None,
    browser_path: FilePath | None = None,
    browser_flags: str | Iterable[str] = (),
    port: int = 0,
    allow_software: bool = False,
    require_renderer: str | None = None,
    require_driver: str | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    baseline: FilePath | None = None,
    skips: FilePath | Iterable[FilePath] = (),
    flakes: FilePath | Iterable[FilePath] = (),
    tolerances: FilePath | None = None,
    strict: bool = False,
    shard: tuple[int, int] = (1, 1),
    resume: bool = False,
    overwrite: bool = False,
    fail_fast: bool = False,
) -> Run:
    """Test a driver, as `blendcheck run` does with the options of the same names, and write the results to `out`.

    The driver runs in worker processes, so this is safe in a notebook and needs no `__main__` guard.
    """
    settings = dict(locals())
    for name in ("formats", "browser_flags"):
        settings[name] = _convert_to_tuple(settings[name])
    for name in ("skips", "flakes"):
        settings[name] = tuple(_parse_path(name, path) for path in _convert_to_tuple(settings[name]))
    for name in ("out", "baseline", "tolerances"):
        settings[name] = None if settings[name] is None else _parse_path(name, settings[name])
    for name in ("driver_path", "browser_path"):
        settings[name] = None if settings[name] is None else _decode_path(name, settings[name])
    result = run_selection(RunOptions.from_settings(**settings), ProgressListener())
    result.journal.detach_file()
    return result


def open_run(folder: FilePath) -> Run:
    """Read the run in the directory `folder`. Its files are parsed as data and are never executed."""
    result = read_run(_parse_path("folder", folder))
    result.journal.detach_file()
    return result
