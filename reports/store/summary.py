"""The schema of run.json: the verdict, the findings and the tables."""

import msgspec

from blendcheck.reports.store.records import FORMAT_VERSION, LibraryRecord, SelectionRecord

SUMMARY_FILE_NAME = "run.json"
EXIT_INTERRUPTED = 130
NOT_RERUN = "not rerun"
STEADY = "steady"
ORDER_DEPENDENT = "order-dependent"
INTERMITTENT = "intermittent"

# The values of `FactorRow.verdict`.
RIGHT = "right"
WRONG = "wrong"
UNDETERMINED = "undetermined"
_MAX_GLOBS_SHOWN = 3


class DriverSummary(msgspec.Struct):
    vendor: str
    renderer: str
    version: str
    software: bool
    libraries: tuple[LibraryRecord, ...] = ()
    variables: dict[str, str] = {}
    fingerprint: str = ""


class TileImages(msgspec.Struct):
    """Images of one tile as 8-bit RGBA, with the bottom row first."""

    expected: bytes
    actual: bytes
    difference: bytes
    pixel: int | None = None  # The index of the pixel that `Example.pixel` describes.


class Example(msgspec.Struct):
    case: str
    batch: int
    note: str = ""
    # (label, text) pairs that describe one mismatching pixel: the state, the inputs, the allowed range and the result.
    pixel: list[tuple[str, str]] = []
    pictures: TileImages | None = None
    stability: str = NOT_RERUN
    rerun: str = ""


class Finding(msgspec.Struct, kw_only=True):
    id: str  # Derived from the cause and the conditions, so it is the same in every run that has the bug.
    summary: str  # `title`, `cases`, `formats`, `error` and `remark` in one sentence.
    title: str
    formats: list[str] = []
    conditions: list[str] = []
    evidence: str = ""  # The value of an `Evidence`. Empty before version 3.
    reduced_case: list[str] = []  # The steps of the reduced case.
    error: str = ""  # The magnitude of the error, as text.
    remark: str = ""  # States how well the title and the conditions match the failures.
    cases: int
    known_cases: int = 0  # How many of `cases` the baseline or the flakes file lists.
    explained: int = 0  # The number of cases whose pixels the stated cause reproduces.
    stability: str = NOT_RERUN
    examples: list[Example] = []


class FactorRow(msgspec.Struct, kw_only=True):
    factor: str
    slot: str  # The parameter of glBlendFuncSeparate, for example "srcRGB".
    format: str
    unit: str  # "codes" (LSBs) for a fixed-point format, "ulps" for a float format.
    blamed: bool  # True if a finding identifies `factor` in `slot` as its cause.
    verdict: str  # RIGHT, WRONG or UNDETERMINED.
    cases: int
    mismatches: int
    other_mismatches: int  # How many of `mismatches` have a cause other than this factor.
    known_mismatches: int  # How many of `mismatches` the baseline or the flakes file lists.
    # The largest error of the mismatches that the factor causes if `blamed`, and otherwise of the passing cases.
    worst_error: float
    allowed: float
    # The 1-based finding numbers of the mismatches. Findings that this factor causes are first.
    findings: list[int] = []


class PrecisionRow(msgspec.Struct):
    format: str
    unit: str
    samples: int
    worst_error: float
    mean_error: float
    correctly_rounded: float  # The fraction of `samples`, from 0 to 1.


class Summary(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    release: str
    date: str = ""
    journal_checksum: int | None = None  # `Journal.checksum` of the run's cases.bin.
    verdict: str
    exit_status: int
    unfinished: bool = False  # True if the run was killed or interrupted, or the driver became unavailable.
    left_out: list[str] = []  # The parts of the `standard` profile that the run did not test.
    driver: DriverSummary
    backend: str
    api: str
    selection: SelectionRecord
    shard: tuple[int, int]
    hunt: bool = False
    seconds: float
    draws: int = 0  # The number of script draws that were compared with the reference.
    totals: dict[str, int]
    findings: list[Finding]
    # The findings whose failures the baseline or the flakes file lists. Their numbers continue after `findings`.
    known_findings: list[Finding] = []
    groups: dict[str, dict[str, int]]
    group_descriptions: dict[str, str] = {}
    factors: list[FactorRow]
    precision: list[PrecisionRow]
    readings: list[str]  # The interpretation that the driver follows where the specifications disagree.
    skips: dict[str, int]  # The number of skipped cases per reason.
    departures: list[str]  # The tolerance settings that deviate from the specification's allowed range.
    unmatched: list[str]  # The first entries of the baseline, skips and flakes that match no case of the selection.
    unmatched_count: int = 0
    unconfirmed: dict[str, int] = {}  # The number of worker failures that a retry did not reproduce, per reason.

    @property
    def scope(self) -> str:
        """A one-line description of the run's profile, API, back end and case filters."""
        selection = self.selection
        parts = ["hunt (fuzzing)" if self.hunt else f"{selection.profile} profile", f"{self.api} on {self.backend}"]
        parts += [*selection.formats, *selection.globs[:_MAX_GLOBS_SHOWN]]
        if len(selection.globs) > _MAX_GLOBS_SHOWN:
            parts.append("...")
        if selection.state:
            parts.append(selection.state)
        if selection.seed or self.hunt:
            parts.append(f"seed {selection.seed}")
        if self.shard[1] > 1:
            parts.append("shard {}/{}".format(*self.shard))
        return ", ".join(parts)

    @property
    def counts(self) -> str:
        return ", ".join(f"{count:,} {label}" for label, count in self.totals.items() if count) or "no cases"

    @property
    def statuses(self) -> list[str]:
        return [label for label, count in self.totals.items() if count]

    @property
    def all_findings(self) -> list[Finding]:
        """The new findings, then the known ones. A finding's number is its index in this list plus 1."""
        return [*self.findings, *self.known_findings]
