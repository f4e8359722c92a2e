"""The append-only file cases.bin: a header, one record per finished batch, and then the diagnosis."""

import mmap
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from blendcheck.case_names import TRIPLE_COUNT, format_sweep_names, get_triple_indices
from blendcheck.common.errors import InputError
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FORMATS, Format
from blendcheck.references.tolerances import Tolerances
from blendcheck.reports.store.migrations import VersionRecord, is_derived_batch, migrate_record, needs_migration
from blendcheck.reports.store.output_directory import open_atomic_file
from blendcheck.reports.store.records import (
    CASE_DTYPE,
    BatchRecord,
    CaseArray,
    DiagnosisRecord,
    RunHeader,
    convert_record,
)
from blendcheck.reports.store.status import STATUS_LABELS

JOURNAL_FILE_NAME = "cases.bin"
_MAGIC = b"blendcheck cases\n"
_FRAME_HEADER = struct.Struct("<II")  # The byte length and the CRC-32 of the MessagePack payload that follows.
_MAX_VARIANTS = 256
RecordT = TypeVar("RecordT")


def _encode_frame(record: msgspec.Struct) -> bytes:
    payload = msgspec.msgpack.encode(record)
    return _FRAME_HEADER.pack(len(payload), zlib.crc32(payload)) + payload


def start_journal(path: Path, header: RunHeader) -> None:
    """Write `header` atomically, so that every existing journal has a complete header and can be resumed."""
    with open_atomic_file(path) as file:
        file.write(_MAGIC + _encode_frame(header))


def append_record(path: Path, record: BatchRecord | DiagnosisRecord) -> None:
    try:
        with path.open("ab") as file:
            file.write(_encode_frame(record))
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Free disk space, then repeat the command with --resume"
        ) from None


class Result(NamedTuple):
    """The result of one case. `raw_status` is the status before the baseline and flakes are applied."""

    name: str
    status: str
    raw_status: str
    note: str
    seconds: float


def list_record_results(record: BatchRecord, rows: NDArray[np.intp] | slice = slice(None)) -> list[Result]:
    cases = record.cases[rows]
    seconds = record.seconds / max(len(record.cases), 1)
    columns = (cases[column].tolist() for column in ("status", "raw", "note"))
    return [
        Result(name, STATUS_LABELS[status], STATUS_LABELS[raw_status], record.notes[note_index], seconds)
        for name, status, raw_status, note_index in zip(record.list_names(rows), *columns, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class SweepTable:
    """All the sweep cases of one group and format."""

    prefix: str
    format: Format
    cases: CaseArray  # The `variant` column indexes `variants`, and the `note` column indexes `notes`.
    variants: list[str]
    notes: list[str]
    batch_indices: list[int]
    batch_sizes: list[int]  # The case count of each batch.
    batch_seconds: list[float]  # The mean duration per case of each batch.

    @cached_property
    def triple_indices(self) -> NDArray[np.int32]:
        return get_triple_indices(self.cases["state"])

    @cached_property
    def is_base(self) -> NDArray[np.bool_]:
        """A mask of the cases that have no variant."""
        return np.asarray(np.array([not variant for variant in self.variants], bool)[self.cases["variant"]])

    def get_sort_keys(self, variants: list[str]) -> NDArray[np.int32]:
        """Return one integer per case that sorts like the case's name.

        `variants` must be sorted and include every entry of `self.variants`.
        """
        variant_ranks = np.array([variants.index(variant) for variant in self.variants], np.int32)
        state_keys = self.triple_indices[:, 0] * TRIPLE_COUNT + self.triple_indices[:, 1]
        return np.asarray(state_keys * _MAX_VARIANTS + variant_ranks[self.cases["variant"]])

    def list_names(self, rows: NDArray[np.intp]) -> list[str]:
        cases = self.cases[rows]
        return format_sweep_names(self.prefix, cases["state"], self.variants, cases["variant"])

    def get_finding_numbers(self, diagnosis: DiagnosisRecord) -> NDArray[np.uint16]:
        numbers_per_batch = [
            diagnosis.get_finding_numbers(batch_index, case_count)
            for batch_index, case_count in zip(self.batch_indices, self.batch_sizes, strict=True)
        ]
        return np.concatenate([np.zeros(0, np.uint16), *numbers_per_batch])


class _RecordKey(msgspec.Struct):
    """The fields of a record that are decoded to build the journal's index."""

    index: int = 0
    group: str = ""
    format: str = ""
    is_finished: bool = msgspec.field(default=True, name="finished")
    is_diagnosis: bool = False

    @property
    def prefix(self) -> str:
        return f"{self.group}.{self.format}" if self.format else ""


class _FrameLocation(NamedTuple):
    position: int
    length: int


def _iter_valid_frames(file: BinaryIO, file_size: int) -> Iterator[tuple[_FrameLocation, int, bytes]]:
    """Yield the location, checksum and payload of each frame, and stop at the first truncated or corrupt one."""
    while file.tell() + _FRAME_HEADER.size <= file_size:
        length, checksum = _FRAME_HEADER.unpack(file.read(_FRAME_HEADER.size))
        frame = _FrameLocation(file.tell(), length)
        if not 0 < length <= file_size - frame.position:
            return
        payload = file.read(length)
        if zlib.crc32(payload) != checksum:
            return
        yield frame, checksum, payload


class Journal:
    """Reads records on demand, so that memory does not grow with the run."""

    def __init__(self, directory: Path, *, allow_partial: bool = False) -> None:
        self.path = directory / JOURNAL_FILE_NAME
        self._entries: dict[int, tuple[_RecordKey, _FrameLocation]] = {}
        self._derived_frames: list[_FrameLocation] = []
        self._diagnosis_frame: _FrameLocation | None = None
        self._in_memory_records: dict[int, BatchRecord] = {}
        self._snapshot: mmap.mmap | None = None
        if not self.path.is_file():
            raise InputError(f"{directory} contains no blendcheck run: it has no {JOURNAL_FILE_NAME}")
        try:
            self._build_index()
        except (msgspec.DecodeError, StopIteration) as error:
            raise InputError(f"{self.path} is damaged, or was not written by blendcheck. {error}".strip()) from None
        if not allow_partial and (missing_indices := set(self.header.batch_numbers) - self._entries.keys()):
            raise InputError(
                f"{self.path} is damaged, or its run was killed: "
                f"{len(missing_indices)} of {len(self.header.batch_numbers)} batches are missing. "
                "Repeat the run's command with --resume"
            )

    def _decode_record(self, payload: bytes, record_type: type[RecordT]) -> RecordT:
        if not needs_migration(self.version, record_type):
            return msgspec.msgpack.decode(payload, type=record_type)
        return migrate_record(msgspec.msgpack.decode(payload), self.version, record_type)

    def _decode_key(self, payload: bytes) -> _RecordKey:
        if not needs_migration(self.version, BatchRecord):
            return msgspec.msgpack.decode(payload, type=_RecordKey)
        return convert_record(self._decode_record(payload, BatchRecord), _RecordKey)

    def _build_index(self) -> None:
        with self.path.open("rb") as file:
            has_magic = file.read(len(_MAGIC)) == _MAGIC
            frames = _iter_valid_frames(file, self.path.stat().st_size if has_magic else 0)
            frame, self.checksum, payload = next(frames)
            self.version = msgspec.msgpack.decode(payload, type=VersionRecord).check_version(self.path)
            self.header = self._decode_record(payload, RunHeader)
            self.valid_byte_count = frame.position + frame.length
            for frame, checksum, payload in frames:
                key = self._decode_key(payload)
                if key.is_diagnosis:
                    self._diagnosis_frame = frame
                elif is_derived_batch(key.index):
                    self._derived_frames.append(frame)
                else:
                    # After --resume, a later record replaces the unfinished record with the same index.
                    self._entries[key.index] = key, frame
                self.valid_byte_count = frame.position + frame.length
                self.checksum = zlib.crc32(checksum.to_bytes(4, "little"), self.checksum)

    def _read_frame(self, frame: _FrameLocation, record_type: type[RecordT]) -> RecordT:
        try:
            return self._decode_record(self._read_payload(frame), record_type)
        except msgspec.DecodeError as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def _read_payload(self, frame: _FrameLocation) -> bytes:
        if self._snapshot is not None:
            return self._snapshot[frame.position : frame.position + frame.length]
        with self.path.open("rb") as file:
            file.seek(frame.position)
            return file.read(frame.length)

    def detach_file(self) -> None:
        """Switch to a private copy of the file, so that a later run in the same directory does not affect reads."""
        with self.path.open("rb") as source, tempfile.TemporaryFile() as temporary_file:
            shutil.copyfileobj(source, temporary_file)
            temporary_file.flush()
            self._snapshot = mmap.mmap(temporary_file.fileno(), 0, access=mmap.ACCESS_READ)

    def truncate_partial_frame(self) -> None:
        with self.path.open("r+b") as file:
            file.truncate(self.valid_byte_count)

    @cached_property
    def capabilities(self) -> Capabilities:
        return convert_record(self.header.driver, Capabilities)

    @cached_property
    def tolerances(self) -> Tolerances:
        return convert_record(self.header.tolerances, Tolerances)

    @property
    def seed(self) -> int:
        return self.header.selection.seed

    def read_diagnosis(self) -> DiagnosisRecord | None:
        return self._diagnosis_frame and self._read_frame(self._diagnosis_frame, DiagnosisRecord)

    @property
    def stored_batch_indices(self) -> set[int]:
        return set(self._entries)

    @property
    def finished_batch_indices(self) -> set[int]:
        return {index for index in self.stored_batch_indices if self._entries[index][0].is_finished}

    @property
    def prefixes(self) -> list[str]:
        return sorted(
            {self._entries[index][0].prefix for index in self.stored_batch_indices} - {""}, key=lambda name: f"{name}."
        )

    def get_group(self, index: int) -> str:
        return self._entries[index][0].group

    def add_in_memory(self, record: BatchRecord) -> None:
        """Add `record` for a batch that the file lacks, without modifying the file."""
        self._in_memory_records[record.index] = record
        self._entries[record.index] = convert_record(record, _RecordKey), _FrameLocation(0, 0)

    def find_record(self, index: int) -> BatchRecord | None:
        return self.read_record(index) if index in self._entries else None

    def read_record(self, index: int) -> BatchRecord:
        return self._in_memory_records.get(index) or self._read_frame(self._entries[index][1], BatchRecord)

    def iter_records(self, prefix: str | None = None) -> Iterator[BatchRecord]:
        """Yield the records whose prefix is `prefix` (None: all; "": script batches), ordered by batch index."""
        for index in sorted(self.stored_batch_indices):
            if prefix in (None, self._entries[index][0].prefix):
                yield self.read_record(index)

    def list_script_results(self) -> list[Result]:
        return [result for record in self.iter_records("") for result in list_record_results(record)]

    def read_sweep_table(self, prefix: str) -> SweepTable:
        variants: dict[str, int] = {}
        notes: dict[str, int] = {}
        row_bytes = bytearray()
        batch_indices = []
        batch_sizes = []
        batch_seconds = []
        for record in self.iter_records(prefix):
            cases = np.frombuffer(bytearray(record.rows), CASE_DTYPE)
            for column, record_strings, table_indices in (
                ("variant", record.variants, variants),
                ("note", record.notes, notes),
            ):
                index_map = [table_indices.setdefault(text, len(table_indices)) for text in record_strings]
                if index_map != list(range(len(index_map))):
                    cases[column] = np.array(index_map)[cases[column]]
            row_bytes += cases.data
            batch_indices.append(record.index)
            batch_sizes.append(len(cases))
            batch_seconds.append(record.seconds / len(cases))
        color_format = FORMATS[prefix.partition(".")[2]]
        return SweepTable(
            prefix,
            color_format,
            np.frombuffer(row_bytes, CASE_DTYPE),
            list(variants),
            list(notes),
            batch_indices,
            batch_sizes,
            batch_seconds,
        )

    def find_case(self, name: str) -> tuple[BatchRecord, int] | None:
        """Return the record that contains the case `name` and the case's row index, or None."""
        prefix = ".".join(name.split(".")[:2])
        derived_records = (self._read_frame(frame, BatchRecord) for frame in self._derived_frames)
        for records in (self.iter_records(prefix if prefix in self.prefixes else ""), derived_records):
            for record in records:
                if name in (names := record.list_names()):
                    return record, names.index(name)
        return None
