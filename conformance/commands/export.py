"""`blendcheck export`: writes sweeps as CSV and binary files, for replay on a system without Python."""

import zlib
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from blendcheck.common.errors import InputError, UnsupportedError
from blendcheck.conformance.cases.batches import SweepBatch
from blendcheck.conformance.cases.catalog import BLEND_GROUP
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import Selection
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.script import Attachment, Sweep
from blendcheck.references.state import PARAMETER_NAMES
from blendcheck.reports.store.output_directory import OutputDirectory
from blendcheck.reports.store.records import FORMAT_VERSION, NoteReason, SelectionRecord, convert_record
from blendcheck.reports.store.status import Status
from blendcheck.runners.export_layout import describe_transfers, encode_destination

MANIFEST_FILE_NAME = "export.json"
SWEEPS_FILE_NAME = "sweeps.csv"
SKIPPED_FILE_NAME = "skipped.csv"
CONSTANT_COLUMNS = ("constant_red", "constant_green", "constant_blue", "constant_alpha")
_BYTES_PER_CASE = 140


class ExportManifest(msgspec.Struct):
    api: Literal["gl", "gles3", "gles2", "webgl2", "webgl1"]
    selection: SelectionRecord
    format_version: int = FORMAT_VERSION
    cases: int | None = None  # The total case count of all sweeps. None in format version 1.
    skips: tuple[str, ...] = ()  # The --skips patterns that the export applied.


def compute_case_ids(names: list[str], seed: int) -> NDArray[np.uint32]:
    """Return the CRC-32 of each name, salted with `seed`, so that a capture of another case or seed is detected."""
    salt = zlib.crc32(f"1 {seed}".encode())
    return np.array([zlib.crc32(name.encode(), salt) for name in names], np.uint32)


def build_input_files(sweep: Sweep, capabilities: Capabilities) -> dict[str, bytes]:
    """Return the contents of the source and destination files of `sweep`, keyed by file name suffix."""
    return {
        "source.bin": sweep.tile.source.astype("<f4").tobytes(),
        "destination.bin": encode_destination(sweep, capabilities),
    }


def _build_sweep_columns(sweep: Sweep, capabilities: Capabilities) -> dict[str, object]:
    """Return the sweeps.csv columns that specify how to create, fill and read the framebuffer, as a live run does."""
    transfers = describe_transfers(sweep, capabilities)
    return {
        "format": sweep.color_format.name,
        "internal_format": transfers.internal_format,
        "upload_format": transfers.upload_format,
        "upload_type": transfers.upload_type,
        "read_format": transfers.read_format,
        "read_type": transfers.read_type,
        "tile_bytes": transfers.tile_bytes,
        "cases": len(sweep.states),
        **{column: f"{value:.9g}" for column, value in zip(CONSTANT_COLUMNS, sweep.tile.constant, strict=True)},
        "storage": transfers.storage,
        "filled_by": transfers.filled_by,
        "read_by": transfers.read_by,
    }


def _write_sweep(
    directory: OutputDirectory, label: str, sweep: Sweep, names: list[str], capabilities: Capabilities, seed: int
) -> dict[str, object]:
    """Write the state table and input files of `sweep`, and return its row of sweeps.csv."""
    rows = zip(compute_case_ids(names, seed).tolist(), *sweep.states.T.tolist(), names, strict=True)
    lines = "".join(map("%d,%d,%d,%d,%d,%d,%d,%s\n".__mod__, rows))
    directory.write_file(f"sweeps/{label}.csv", f"id,{','.join(PARAMETER_NAMES)},name\n{lines}".encode())
    columns = _build_sweep_columns(sweep, capabilities)
    files = build_input_files(sweep, capabilities)
    if columns["filled_by"] == "draw":
        fill_colors = Attachment(sweep.color_format, sweep.tile.destination).get_fill_colors()
        files["fill.bin"] = fill_colors.astype("<f4").tobytes()
    for suffix, data in files.items():
        directory.write_file(f"sweeps/{label}.{suffix}", data)
    return {"sweep": label, **columns}


def _format_skipped_lines(builder: RecordBuilder) -> list[str]:
    record = builder.build_record()
    rows = np.flatnonzero(record.cases["raw"] == Status.SKIP)
    reasons = (
        "" if record.get_reason(row) is NoteReason.SKIP_LISTED else record.get_note(row).replace(",", "")
        for row in rows.tolist()
    )
    return [f"{name},{reason}\n" for name, reason in zip(record.list_names(rows), reasons, strict=True)]


def write_export(selection: Selection, api: str, skips: tuple[Path, ...], output_directory: Path) -> int:
    """Export the blend group's cases in `selection` to `output_directory`, and return the exported case count."""
    expectations = Expectations.from_files(None, skips, ())
    capabilities = get_default_capabilities(api)
    sweep_entries = []
    skipped_lines = []
    batches = [
        batch for batch in plan_batches(selection) if isinstance(batch, SweepBatch) and batch.group == BLEND_GROUP.name
    ]
    if not batches:
        raise InputError("the selection has no case of the blend group; no other group can be exported")
    for batch_index, batch in enumerate(batches):
        builder = RecordBuilder(batch_index, batch)
        rows = builder.skip_illegal_states(batch, expectations.apply_skips(batch, builder), capabilities)
        try:
            sweep_entries += [
                (batch_index, batch, sweep_rows, sweep)
                for sweep_rows, sweep in batch.iter_sweeps(rows, capabilities, selection.seed)
            ]
        except UnsupportedError:
            builder.set_status(rows, Status.SKIP, f"{api} cannot blend on {batch.format}")
        skipped_lines += _format_skipped_lines(builder)
    case_count = sum(len(rows) for _, _, rows, _ in sweep_entries)
    if not case_count:
        raise InputError(f"--api {api} and --skips exclude all selected cases")
    with OutputDirectory(
        output_directory,
        names=(MANIFEST_FILE_NAME, SWEEPS_FILE_NAME, SKIPPED_FILE_NAME, "sweeps/"),
        required_bytes=_BYTES_PER_CASE * case_count,
    ) as directory:
        directory.remove_files(MANIFEST_FILE_NAME, "sweeps")
        table = []
        for batch_index, batch, rows, sweep in sweep_entries:
            variant = batch.variants[batch.variant_indices[rows[0]]] or "base"
            label = f"{batch_index:04}-{batch.format}-{variant}"
            names = batch.select_rows(rows).list_names()
            table.append(_write_sweep(directory, label, sweep, names, capabilities, selection.seed))
        lines: list[list[object]] = [[*table[0]], *([*row.values()] for row in table)]
        directory.write_file(SWEEPS_FILE_NAME, "".join(f"{','.join(map(str, line))}\n" for line in lines).encode())
        directory.write_file(SKIPPED_FILE_NAME, "".join(["name,reason\n", *skipped_lines]).encode())
        settings = {"api": api, "selection": selection, "cases": case_count, "skips": expectations.to_record().skips}
        manifest_json = msgspec.json.encode(convert_record(settings, ExportManifest))
        directory.write_file(MANIFEST_FILE_NAME, msgspec.json.format(manifest_json) + b"\n")
    return case_count
