"""`blendcheck judge`: compares the captures of a replayed export with the reference.

The cases are read from the export's files, not planned again from its selection.
"""

import csv
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from blendcheck.common.errors import InputError, UnsupportedError
from blendcheck.conformance.cases.batches import RowIndices, SweepBatch
from blendcheck.conformance.cases.catalog import BLEND_GROUP
from blendcheck.conformance.cases.selection import parse_case_name
from blendcheck.conformance.commands.export import (
    CONSTANT_COLUMNS,
    MANIFEST_FILE_NAME,
    SKIPPED_FILE_NAME,
    SWEEPS_FILE_NAME,
    ExportManifest,
    build_input_files,
    compute_case_ids,
)
from blendcheck.conformance.comparison.expectation_files import read_text
from blendcheck.conformance.comparison.expectations import SKIP_LISTED_NOTE
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.conformance.execution.run_options import PassCriteria
from blendcheck.conformance.runs.run_reader import Run
from blendcheck.conformance.runs.run_writer import RunWriter
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import FORMATS, Format
from blendcheck.references.gl import GL
from blendcheck.references.script import Sweep
from blendcheck.references.state import PARAMETER_NAMES, to_state_array
from blendcheck.references.tolerances import Tolerances
from blendcheck.reports.store.headers import create_header
from blendcheck.reports.store.migrations import VersionRecord, get_unusable_sweep_reason
from blendcheck.reports.store.records import NoteReason
from blendcheck.reports.store.status import Status
from blendcheck.runners.backend import Readback
from blendcheck.runners.export_layout import decode_captured_tiles, get_capture_dtype

_DRIVER_FILE_NAME = "driver.txt"


class _ExportedSweep(NamedTuple):
    label: str
    batch: SweepBatch
    sweep: Sweep
    readback_format: Format
    unusable_reason: str  # Why its capture cannot be compared, or "" if it can.


def _read_manifest(path: Path) -> ExportManifest:
    try:
        text = read_text(path)
        msgspec.json.decode(text, type=VersionRecord).check_version(path)
        return msgspec.json.decode(text, type=ExportManifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def _read_table(path: Path) -> list[dict[str, str]]:
    lines = filter(None, map(str.strip, read_text(path).lower().split("\n")))
    return list(csv.DictReader(lines, skipinitialspace=True))


def _read_batch(path: Path) -> SweepBatch:
    _, *lines = read_text(path).split()
    first_case = parse_case_name(lines[0].rpartition(",")[2])
    assert isinstance(first_case, SweepBatch)
    states = np.loadtxt(lines, np.uint16, delimiter=",", usecols=range(1, 1 + len(PARAMETER_NAMES)), ndmin=2)
    return replace(first_case, states=to_state_array(states))


def _read_sweep(directory: Path, row: dict[str, str], capabilities: Capabilities, seed: int) -> _ExportedSweep:
    """Read the sweep that `row` of sweeps.csv describes.

    A stored run regenerates its inputs from the case names and `seed`, so raise ValueError if the export's differ.
    """
    label = row["sweep"]
    batch = _read_batch(directory / f"{label}.csv")
    ((_, sweep),) = batch.iter_sweeps(np.arange(len(batch)), capabilities, seed)
    constant = np.array([float(row[column]) for column in CONSTANT_COLUMNS], np.float32)
    if (row["format"], int(row["cases"])) != (batch.format, len(batch)) or (constant != sweep.tile.constant).any():
        raise ValueError(f"this line does not agree with {label}.csv")
    for suffix, data in build_input_files(sweep, capabilities).items():
        if (directory / f"{label}.{suffix}").read_bytes() != data:
            raise ValueError(f"{label}.{suffix} does not contain the inputs of its cases")
    readback_format = FORMATS["rgba32i"] if int(row["read_format"]) == GL.RGBA_INTEGER else sweep.color_format
    return _ExportedSweep(label, batch, sweep, readback_format, get_unusable_sweep_reason(row, sweep.color_format))


def _read_sweeps(export_directory: Path, manifest: ExportManifest, capabilities: Capabilities) -> list[_ExportedSweep]:
    directory = export_directory / "sweeps"
    table_path = export_directory / SWEEPS_FILE_NAME
    sweeps = []
    for line_number, row in enumerate(_read_table(table_path), 2):
        try:
            sweeps.append(_read_sweep(directory, row, capabilities, manifest.selection.seed))
        except (AssertionError, IndexError, KeyError, TypeError, ValueError, OSError, UnsupportedError) as error:
            raise InputError(f"{table_path}:{line_number}: the export is damaged: {error}") from None
    labels = sorted(sweep.label for sweep in sweeps)
    has_all_cases = manifest.cases in (None, sum(len(sweep.batch) for sweep in sweeps))
    if not has_all_cases or labels != sorted(path.stem for path in directory.glob("[0-9]*.csv")):
        raise InputError(f"{export_directory} is damaged: {SWEEPS_FILE_NAME} does not list each of its sweeps once")
    return sweeps


def _read_skipped_batches(path: Path) -> Iterator[tuple[SweepBatch, str]]:
    """Yield (batch, skip reason) for consecutive cases in `path` that have the same format, variant and reason."""
    cases = [(parse_case_name(row["name"]), row["reason"]) for row in _read_table(path)] if path.exists() else []
    sweeps = [
        (batch, reason) for batch, reason in cases if isinstance(batch, SweepBatch) and batch.group == BLEND_GROUP.name
    ]
    for (_, _, reason), group in itertools.groupby(sweeps, lambda pair: (pair[0].format, pair[0].variants, pair[1])):
        batches = [batch for batch, _ in group]
        yield replace(batches[0], states=np.concatenate([batch.states for batch in batches])), reason


def _read_capture_capabilities(api: str, capture_directory: Path) -> Capabilities:
    """Return the default capabilities of `api`, with the vendor, renderer and version lines of driver.txt, if any."""
    capabilities = get_default_capabilities(api)
    path = capture_directory / _DRIVER_FILE_NAME
    lines = list(filter(None, map(str.strip, read_text(path).splitlines()))) if path.exists() else []
    defaults = [capabilities.vendor, capabilities.renderer, capabilities.version]
    vendor, renderer, version, *_ = lines + defaults[len(lines) :]
    return replace(capabilities, vendor=vendor, renderer=renderer, version=version)


def _compare_sweep_capture(
    exported_sweep: _ExportedSweep,
    path: Path,
    rows: RowIndices,
    builder: RecordBuilder,
    capabilities: Capabilities,
    tolerances: Tolerances,
    seed: int,
) -> None:
    capture_dtype = get_capture_dtype(exported_sweep.readback_format, capabilities)
    expected_size = capture_dtype.itemsize * len(exported_sweep.batch)
    if exported_sweep.unusable_reason:
        builder.set_status(rows, Status.MISSING, exported_sweep.unusable_reason)
        return
    if not path.is_file():
        builder.set_status(rows, Status.MISSING, f"there is no capture {path.name}")
        return
    if (actual_size := path.stat().st_size) != expected_size:
        size_error = "truncated" if actual_size < expected_size else "too long"
        note = f"{path.name} is {size_error}: it has {actual_size:,} bytes, not {expected_size:,}"
        builder.set_status(rows, Status.MISSING, note)
        return
    captures = np.fromfile(path, capture_dtype)
    has_expected_id = captures["id"][rows] == compute_case_ids(exported_sweep.batch.list_names(), seed)[rows]
    if not has_expected_id.all():
        note = f"{path.name} contains misplaced captures: their ids do not match the ids of its cases, in order"
        builder.set_status(rows[~has_expected_id], Status.MISSING, note)
    valid_rows = rows[has_expected_id]
    if len(valid_rows):
        tiles = decode_captured_tiles(exported_sweep.readback_format, captures["pixels"][valid_rows])
        sweep = replace(exported_sweep.sweep, states=exported_sweep.sweep.states[valid_rows])
        builder.add_sweep(valid_rows, sweep, Readback({(0, 0): tiles}), capabilities, tolerances)


def compare_captures(
    export_directory: Path, capture_directory: Path, output_directory: Path, criteria: PassCriteria, *, overwrite: bool
) -> Run:
    start_time = time.perf_counter()
    manifest = _read_manifest(export_directory / MANIFEST_FILE_NAME)
    if not capture_directory.is_dir():
        raise InputError(f"CAPTURES must be a directory; got {capture_directory}")
    expectations, tolerances = criteria.read_files(output_directory)
    capabilities = _read_capture_capabilities(manifest.api, capture_directory)
    sweeps = _read_sweeps(export_directory, manifest, capabilities)
    skipped_batches = list(_read_skipped_batches(export_directory / SKIPPED_FILE_NAME))
    batches = [*(sweep.batch for sweep in sweeps), *(batch for batch, _ in skipped_batches)]
    header = create_header(
        manifest.selection,
        capabilities,
        tolerances,
        backend="capture",
        api=manifest.api,
        expectations=expectations.to_record(),
        batch_count=len(batches),
        batch_numbers=tuple(range(len(batches))),
    )
    with RunWriter(output_directory, sum(map(len, batches)), protect_unfinished=not overwrite) as writer:
        writer.start_run(header)
        for batch_index, sweep in enumerate(sweeps):
            builder = RecordBuilder(batch_index, sweep.batch)
            rows = expectations.apply_skips(sweep.batch, builder)
            path = capture_directory / f"{sweep.label}.bin"
            _compare_sweep_capture(sweep, path, rows, builder, capabilities, tolerances, manifest.selection.seed)
            writer.append_record(expectations.apply_to_record(builder.build_record()))
        for batch_index, (batch, reason) in enumerate(skipped_batches, len(sweeps)):
            builder = RecordBuilder(batch_index, batch)
            note_reason = NoteReason.OTHER if reason else NoteReason.SKIP_LISTED
            builder.set_status(slice(None), Status.SKIP, reason or SKIP_LISTED_NOTE, note_reason)
            writer.append_record(expectations.apply_to_record(builder.build_record()))
        expected_files = {f"{sweep.label}.bin" for sweep in sweeps}
        unexpected_files = {path.name for path in capture_directory.glob("*.bin")} - expected_files
        unmatched_entries = [*sorted(unexpected_files), *expectations.list_unmatched_entries(batches)]
        return writer.finish_run(lambda: time.perf_counter() - start_time, unmatched_entries)
