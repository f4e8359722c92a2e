"""Migrates records of earlier format versions. Each step converts raw data from one version to the next."""

import hashlib
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from blendcheck.case_names import format_control_name
from blendcheck.common.errors import InputError
from blendcheck.common.redaction import redact_arguments
from blendcheck.references.default_capabilities import SAMPLE_COUNTS
from blendcheck.references.formats import Format
from blendcheck.reports.store.records import (
    CASE_DTYPE,
    FORMAT_VERSION,
    BatchRecord,
    NoteReason,
    RunHeader,
    compute_baseline_digest,
)
from blendcheck.reports.store.status import IS_TESTED
from blendcheck.reports.store.summary import EXIT_INTERRUPTED, RIGHT, UNDETERMINED, WRONG, Summary

RawRecord = dict[str, Any]
_SHELL_TOKEN = re.compile(r"""(?:'[^']*'|"[^"]*"|[^\s'"])+""")
RecordT = TypeVar("RecordT")


class VersionRecord(msgspec.Struct):
    format_version: int

    def check_version(self, path: Path) -> int:
        if self.format_version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {self.format_version}, which is newer than this blendcheck's "
                f"{FORMAT_VERSION}; upgrade blendcheck to open it"
            )
        if self.format_version < 1:
            raise InputError(f"{path} is damaged: it has format version {self.format_version}")
        return self.format_version


def _migrate_header_from_v1(header: RawRecord) -> None:
    header["release"] = "0.1.0"
    header["driver"]["sample_counts"] = {name: [4] for name in header["driver"].pop("multisample")}
    header["expectations"]["baseline"] = compute_baseline_digest(header["expectations"]["baseline"])


def _migrate_batch_from_v1(record: RawRecord) -> None:
    # Version 1 has no `group` or `reasons` field. Derive them from the case names and the note text.
    record["group"], _, record["format"] = record.pop("prefix").partition(".")
    if record["scripts"]:
        record["group"] = record["scripts"][0].partition(".")[0]
    # Version 1 has no `passed_control`, but it tested a sweep only after the format's control had passed.
    if record["format"] and IS_TESTED[np.frombuffer(record["rows"], CASE_DTYPE)["raw"]].any():
        record["passed_control"] = format_control_name(record["format"])
    reasons_by_suffix = {
        "listed in the skips file": NoteReason.SKIP_LISTED,
        "failed: the format does not work with blending off": NoteReason.CONTROL_FAILED,
        "in its batch, but with no case alone": NoteReason.BATCH_DEPENDENT,
    }
    notes = enumerate(record["notes"])
    record["reasons"] = {
        note_index: reason.value
        for note_index, note in notes
        for suffix, reason in reasons_by_suffix.items()
        if note.endswith(suffix)
    }


def _migrate_summary_from_v1(summary: RawRecord) -> None:
    summary["release"] = "0.1.0"
    summary["unmatched_count"] = len(summary["unmatched"])
    # The version 1 factor table aggregates all formats, so it is discarded and rebuilt from the cases.
    summary["factors"] = []
    for finding in summary["findings"]:
        finding["title"] = finding["summary"]


def _migrate_header_from_v2(header: RawRecord) -> None:
    # Version 2 assumed that depth buffers have every sample count.
    header["driver"]["depth_sample_counts"] = SAMPLE_COUNTS
    # Version 2 stored --remote and --browser-flag unredacted. Their values must not appear in new reports.
    header["options"] = redact_arguments(header["options"])


def _redact_command(command: str) -> str:
    tokens = _SHELL_TOKEN.findall(command)
    arguments = [token.strip("'\"") for token in tokens]
    triples = zip(tokens, arguments, redact_arguments(arguments), strict=True)
    return " ".join(token if redacted == argument else shlex.quote(redacted) for token, argument, redacted in triples)


def _migrate_summary_from_v2(summary: RawRecord) -> None:
    summary["unfinished"] = summary["exit_status"] == EXIT_INTERRUPTED
    for row in summary["factors"]:
        if row["blamed"]:
            row["verdict"] = WRONG
        else:
            row["verdict"] = RIGHT if row["cases"] > row["mismatches"] else UNDETERMINED
    for finding in summary.get("known_findings", []):
        finding["known_cases"] = finding["cases"]
    for finding in summary["findings"] + summary.get("known_findings", []):
        # Version 2 stored conditions as text, so this `id` never equals the id of a finding of a later version.
        finding["id"] = hashlib.sha256(repr((finding["title"], finding.get("conditions"))).encode()).hexdigest()[:8]
        for example in finding["examples"]:
            example["rerun"] = _redact_command(example["rerun"])


# Maps a record type and a source version to its migration. A version that left the type unchanged has no entry.
_MIGRATION_STEPS: dict[type, dict[int, Callable[[RawRecord], None]]] = {
    RunHeader: {1: _migrate_header_from_v1, 2: _migrate_header_from_v2},
    BatchRecord: {1: _migrate_batch_from_v1},
    Summary: {1: _migrate_summary_from_v1, 2: _migrate_summary_from_v2},
}


def needs_migration(version: int, record_type: type) -> bool:
    return any(source_version >= version for source_version in _MIGRATION_STEPS.get(record_type, {}))


def migrate_record(data: RawRecord, version: int, record_type: type[RecordT]) -> RecordT:
    try:
        for source_version, step in _MIGRATION_STEPS.get(record_type, {}).items():
            if source_version >= version:
                step(data)
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.ValidationError(f"the record does not match format version {version}: {error}") from None
    return msgspec.convert(data, record_type)


def is_derived_batch(batch_index: int) -> bool:
    """Version 2 stored the diagnosis's derived cases under a negative `batch_index`. The verdict ignores them."""
    return batch_index < 0


def get_unusable_sweep_reason(row: dict[str, str], color_format: Format) -> str:
    """Return why the capture for `row` of an export's sweeps.csv cannot be compared, or "" if it can.

    Export format version 1 could list an unsized internal format for a packed `color_format`, which does not
    guarantee its bit depths.
    """
    if color_format.is_packed and int(row["internal_format"]) != color_format.gl_enum:
        return "release 0.1.0 exported this format as an unsized one, so the capture has 8 bits; export it again"
    return ""
