"""The record types of cases.bin (see docs/files.md). A change needs a new FORMAT_VERSION and a migration."""

import hashlib
import zlib
from enum import Enum, IntEnum
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from blendcheck.case_names import format_sweep_names
from blendcheck.references.capabilities import ApiFamily
from blendcheck.references.state import StateArray

FORMAT_VERSION = 3
MAX_CAPTURES = 128  # The maximum number of failing cases per sweep whose pixels are stored.

# One row per case. `error` and `allowed` are (RGB, alpha) pairs, in codes (LSBs) or ulps, at the pixel with the largest
# error.
CASE_DTYPE = np.dtype(
    [
        ("state", "<u2", 6),  # The blend state. For a script, the state of the first mismatching draw.
        ("variant", "u1"),
        ("raw", "u1"),  # The status before the baseline and the flakes are applied.
        ("status", "u1"),
        ("wrong", "u1"),  # A bit mask of the channels that are outside the allowed range.
        ("note", "<u2"),
        ("error", "<f4", 2),
        ("allowed", "<f4", 2),
    ]
)
CHANNEL_GROUP_BITS = (0b0111, 0b1000)  # The masks that select RGB and alpha in the `wrong` column.
CaseArray = NDArray[Any]
ConvertedT = TypeVar("ConvertedT")


def convert_record(value: object, result_type: type[ConvertedT]) -> ConvertedT:
    """Convert a runtime object to its record type, or the reverse, by copying the fields with equal names."""
    return msgspec.convert(value, result_type, from_attributes=True)


def compute_baseline_digest(baseline: dict[str, str]) -> str:
    return hashlib.sha256(msgspec.json.encode(baseline, order="sorted")).hexdigest() if baseline else ""


class NoteReason(IntEnum):
    """The machine-readable category of a note. The values are stored in cases.bin, so they must not change."""

    OTHER = 0
    SKIP_LISTED = 1
    CONTROL_FAILED = 2
    BATCH_DEPENDENT = 3  # The batch crashed or timed out, but no single case reproduces that.
    LIKELY_TO_HANG = 4
    DRIVER_UNAVAILABLE = 5  # Missing because of a lost connection, a killed process or an out-of-memory error.
    NOT_ISOLATED = 6  # Missing because the batch caused a worker failure and the driver could not be restarted.
    INTERMITTENT = 7  # A crash or a GL error that a retry did not reproduce.
    UNLOCATED_ERROR = 8  # The case's sweep raised a GL error, and its states have not been checked one by one.
    REJECTED_STATE = 9  # The blend state of this case raised a GL error.
    CRASH_NOT_ISOLATED = 10  # Like NOT_ISOLATED, but for a crash, which is a failure even if it does not recur.


# The reasons for status Missing that indicate neither a driver bug nor an error in the expectations.
UNAVAILABLE_REASONS = (NoteReason.DRIVER_UNAVAILABLE, NoteReason.NOT_ISOLATED, NoteReason.CRASH_NOT_ISOLATED)


class SelectionRecord(msgspec.Struct, frozen=True):
    globs: tuple[str, ...] = ()
    profile: str = "standard"
    formats: tuple[str, ...] = ()
    seed: int = 0
    state: str = ""


class ExpectationsRecord(msgspec.Struct, frozen=True):
    baseline: str = ""  # The result of `compute_baseline_digest`.
    skips: tuple[str, ...] = ()
    flakes: tuple[str, ...] = ()


class LimitRecord(msgspec.Struct, frozen=True):
    max_error: float
    reason: str
    format: str | None = None
    equation: str | None = None
    factor: str | None = None


class TolerancesRecord(msgspec.Struct, frozen=True):
    limits: tuple[LimitRecord, ...] = ()
    strict: bool = False


class CapabilitiesRecord(msgspec.Struct, frozen=True, kw_only=True):
    vendor: str
    renderer: str
    version: str
    api_family: ApiFamily = msgspec.field(name="family")
    api_version: tuple[int, int] = msgspec.field(name="level")
    extensions: frozenset[str]
    max_draw_buffers: int
    max_dual_source_draw_buffers: int
    constant_reads_back_clamped: bool
    half_float_read_type: int
    format_bits: dict[str, tuple[int, int, int, int]] = msgspec.field(name="bits")
    sample_counts: dict[str, tuple[int, ...]]
    image_bits: dict[str, dict[str, tuple[int, int, int, int]]] = {}
    depth_sample_counts: tuple[int, ...]
    depth_format_sample_counts: dict[str, tuple[int, ...]] = {}
    size_limits: dict[str, int] = {}
    default_framebuffer_formats: tuple[str, ...] = msgspec.field(name="windows")
    compatibility_profile: bool = False
    prefers_essl_100: bool = False


class LibraryRecord(msgspec.Struct, frozen=True):
    path: str
    build: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class RunHeader(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    release: str  # The version of blendcheck that wrote the run.
    date: str = ""  # The start time in UTC, in ISO 8601 format.
    selection: SelectionRecord
    backend: str  # "capture" if `blendcheck judge` read the pixels from files.
    api: str
    device: int | None = 0  # None if blendcheck selected the device automatically.
    options: tuple[str, ...] = ()  # The command-line options to print in rerun commands.
    skip_files: tuple[str, ...] = ()  # The values of --skips, to print in rerun commands.
    driver: CapabilitiesRecord
    libraries: tuple[LibraryRecord, ...] = ()
    variables: dict[str, str] = {}  # The environment variables that select the driver, for display only.
    tolerances: TolerancesRecord = TolerancesRecord()
    expectations: ExpectationsRecord = ExpectationsRecord()
    batch_count: int = msgspec.field(name="batches")  # The number of batches in all shards.
    # The batch indices of this run. Empty for a hunt, which generates batches as it runs.
    batch_numbers: tuple[int, ...]
    plan_digest: str = msgspec.field(default="", name="plan")  # A digest of the cases in each batch.
    shard: tuple[int, int] = (1, 1)
    only_batch: int | None = None
    hunt: bool = False

    @property
    def build_ids(self) -> list[str]:
        """The sorted build IDs of the driver's libraries, which do not depend on the installation path."""
        return sorted(library.build for library in self.libraries)

    @property
    def fingerprint(self) -> str:
        driver = self.driver
        identifying_fields = (driver.renderer, driver.version, sorted(driver.extensions), self.build_ids)
        return hashlib.sha256(msgspec.json.encode(identifying_fields)).hexdigest()[:10]


class ImageRecord(msgspec.Struct, frozen=True):
    """Texel values of shape (tiles, pixels, 4), compressed with zlib."""

    framebuffer_index: int = msgspec.field(name="target")
    attachment_index: int = msgspec.field(name="attachment")
    dtype: Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32"]
    tile_count: int = msgspec.field(name="tiles")
    data: bytes

    @classmethod
    def from_pixels(cls, image_key: tuple[int, int], pixels: NDArray[Any]) -> "ImageRecord":
        return cls(*image_key, pixels.dtype.name, len(pixels), zlib.compress(pixels.tobytes(), 1))  # type: ignore[arg-type]

    def decompress_pixels(self) -> NDArray[Any]:
        return np.frombuffer(zlib.decompress(self.data), self.dtype).reshape(self.tile_count, -1, 4)


class CaptureRecord(msgspec.Struct, frozen=True):
    """The readback of failing cases: one tile per entry of `rows` for a sweep, or all images of one script."""

    rows: list[int]
    images: list[ImageRecord]
    query_results: list[list[float]] = msgspec.field(default_factory=list, name="answers")
    # For an image larger than a tile: the indices of the PIXELS_PER_TILE pixels that are stored.
    selected_pixels: list[int] = msgspec.field(default_factory=list, name="picked")
    # The conditions that the inputs of all mismatching pixels satisfy.
    input_conditions: list[str] = msgspec.field(default_factory=list, name="values")


class PrecisionStatistics(msgspec.Struct):
    """Error statistics of passing cases without a variant, over the channels whose exact result needs rounding."""

    sample_count: int = msgspec.field(default=0, name="samples")
    max_error: float = msgspec.field(default=0.0, name="worst")
    error_sum: float = msgspec.field(default=0.0, name="total")
    correctly_rounded_count: int = msgspec.field(default=0, name="correctly_rounded")

    def merge_statistics(self, other: "PrecisionStatistics") -> None:
        self.sample_count += other.sample_count
        self.max_error = max(self.max_error, other.max_error)
        self.error_sum += other.error_sum
        self.correctly_rounded_count += other.correctly_rounded_count


class BatchRecord(msgspec.Struct, kw_only=True):
    index: int
    group: str = ""
    format: str = ""  # The color format of a sweep batch. Empty for a script batch.
    variants: tuple[str, ...] = ()
    script_names: tuple[str, ...] = msgspec.field(default=(), name="scripts")
    # The name of an implicit control case that passed. Such a control has a row only if it fails. If it is skipped,
    # `notes[0]` contains the reason.
    passed_control: str = ""
    is_finished: bool = msgspec.field(default=True, name="finished")
    seconds: float = 0.0
    # The number of script draws that were compared with the reference.
    draw_count: int = msgspec.field(default=0, name="draws")
    rows: bytes = b""
    notes: list[str] = msgspec.field(default_factory=lambda: [""])
    reasons: dict[int, NoteReason] = {}  # Keyed by the index into `notes`.
    captures: list[CaptureRecord] = []
    precision: PrecisionStatistics = msgspec.field(default_factory=PrecisionStatistics)
    readings: dict[str, int] = {}

    @property
    def prefix(self) -> str:
        return f"{self.group}.{self.format}" if self.format else ""

    @property
    def cases(self) -> CaseArray:
        return np.frombuffer(self.rows, CASE_DTYPE)

    @property
    def states(self) -> StateArray:
        return self.cases["state"]

    def get_note(self, row: int) -> str:
        return self.notes[int(self.cases["note"][row])]

    def get_reason(self, row: int) -> NoteReason:
        return self.reasons.get(int(self.cases["note"][row]), NoteReason.OTHER)

    def find_rows(self, reason: NoteReason) -> NDArray[np.intp]:
        note_indices = [note_index for note_index, note_reason in self.reasons.items() if note_reason is reason]
        return np.flatnonzero(np.isin(self.cases["note"], note_indices)) if note_indices else np.zeros(0, np.intp)

    def get_name(self, row: int) -> str:
        return self.list_names(np.array([row]))[0]

    def list_names(self, rows: NDArray[np.intp] | slice = slice(None)) -> list[str]:
        if self.format:
            cases = self.cases[rows]
            return format_sweep_names(self.prefix, cases["state"], self.variants, cases["variant"])
        return list(self.script_names[rows]) if isinstance(rows, slice) else [self.script_names[row] for row in rows]


class Evidence(Enum):
    """The source of the title and the conditions of a finding."""

    EXPERIMENT = "experiment"  # A case was reduced and varied on the live driver.
    CORRELATION = "correlation"  # Inferred from which cases of the run passed and failed.
    NOTE = "note"  # Copied from the note of the failing cases.


class FindingRecord(msgspec.Struct, kw_only=True):
    """A finding before the baseline and flakes are applied. `blendcheck merge` combines records with equal `id`."""

    id: str
    severity: int  # A lower value is more severe.
    title: str
    conditions: list[str] = []
    evidence: Evidence = Evidence.NOTE
    reduced_steps: list[str] = []
    reproduced_count: int = 0  # The number of cases whose pixels the hypothesis reproduces.
    format_counts: dict[str, int] = {}  # The mismatch count per format.
    max_errors: dict[str, float] = {}  # The largest error per format, in codes (LSBs) or ulps.
    blamed_factors: list[tuple[str, int, int]] = []  # Each entry is (format name, state column, factor).
    suspect_factors: list[tuple[str, int, int]] = []  # These may be faulty. The entries have the same form.
    case_rows: dict[int, bytes] = {}  # Maps a batch index to a zlib-compressed bitmap of the finding's rows.
    internal_error: str = ""  # The exception that ended the diagnosis before it had examined these cases.

    def get_rows(self, batch_index: int) -> NDArray[np.intp]:
        bitmap = zlib.decompress(self.case_rows[batch_index]) if batch_index in self.case_rows else b""
        return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8)))

    def add_cases(self, batch_index: int, rows: NDArray[np.intp]) -> None:
        is_member = np.bincount(np.concatenate([self.get_rows(batch_index), rows])) > 0
        self.case_rows[batch_index] = zlib.compress(np.packbits(is_member).tobytes(), 1)


class DiagnosisRecord(msgspec.Struct, kw_only=True):
    """The diagnosis of a run, stored after the last batch record."""

    is_diagnosis: bool = True
    finding_records: list[FindingRecord] | None = None  # Ordered by finding number. None before format version 3.
    # Maps a batch index to a zlib-compressed uint16 array of each case's finding number (0 for none).
    findings: dict[int, bytes] = {}
    # Maps a batch index and a row of a sweep to the description of one mismatching pixel.
    pixels: dict[int, dict[int, str]] = {}

    def get_finding_numbers(self, batch_index: int, case_count: int) -> NDArray[np.uint16]:
        if batch_index not in self.findings:
            return np.zeros(case_count, np.uint16)
        return np.frombuffer(zlib.decompress(self.findings[batch_index]), "<u2")

    def set_finding_numbers(self, batch_index: int, finding_numbers: NDArray[np.uint16]) -> None:
        self.findings[batch_index] = zlib.compress(finding_numbers.astype("<u2").tobytes(), 1)
