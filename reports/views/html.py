"""Renders report.html, a self-contained page that makes no network requests."""

import base64
import zlib
from collections import defaultdict
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from blendcheck.case_names import list_triple_names
from blendcheck.common.formatting import escape_control_characters, format_error, format_signed_number
from blendcheck.references.formats import FORMATS
from blendcheck.references.state import BASIC_EQUATIONS, FACTOR_PARAMETER_NAMES, Factor, get_token
from blendcheck.reports.store.journal import Journal, SweepTable, list_record_results
from blendcheck.reports.store.records import CHANNEL_GROUP_BITS, DiagnosisRecord
from blendcheck.reports.store.status import FAILS_JOB, IS_DRIVER_FAILURE, STATUS_LABELS, Status
from blendcheck.reports.store.summary import UNDETERMINED, FactorRow, Summary
from blendcheck.reports.views import rerun_commands
from blendcheck.reports.views.factors import format_slot_verdict, group_by_factor, iter_factor_sentences
from blendcheck.reports.views.heat_map import build_cells
from blendcheck.reports.views.notices import ERROR_UNIT_LEGEND, STABILITY_DESCRIPTIONS, is_biased, iter_notices
from blendcheck.reports.views.previews import encode_png, unpack_tile
from blendcheck.reports.views.terminal import build_finding_rows

_MAX_FINDINGS = 50
_MAX_LISTED_SKIPS = 20  # The maximum number of case names per skip reason.
# Limits on the size of report.html. They are not reached even if every case of `standard` fails, or every case of
# `exhaustive` on a few formats.
_MAX_LISTED_SCRIPTS = 40_000
_MAX_LISTED_BYTES = 5 << 20


def _encode_zlib_base64(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 3)).decode()


def _encode_array(values: NDArray[Any], dtype: str) -> str:
    return _encode_zlib_base64(values.astype(dtype).tobytes())


def _encode_image_uri(rgba: bytes, plane: str) -> str:
    """Return a PNG data URI of the tile `rgba`. If `plane` is "alpha", show the alpha channel as grayscale."""
    pixels = unpack_tile(rgba)
    rgb = pixels[..., 3:].repeat(3, axis=-1) if plane == "alpha" else pixels[..., :3]
    return "data:image/png;base64," + base64.b64encode(encode_png(np.ascontiguousarray(rgb))).decode()


def _format_matrix_cell(rows: list[FactorRow]) -> tuple[str, str, str]:
    """Return the CSS class, the text and the tooltip of the matrix cell for one factor and format."""
    if any(row.blamed for row in rows):
        is_known = all(row.known_mismatches == row.mismatches for row in rows if row.blamed)
        return ("known", "(✗)", "wrong (known failure)") if is_known else ("blamed", "✗", "wrong")
    if any(row.verdict == UNDETERMINED for row in rows):
        return "other", "?", UNDETERMINED
    if any(row.mismatches for row in rows):
        return "other", "○", "mismatches with another cause"
    error = max(row.worst_error for row in rows)
    return "right", f"{error:.1f}" if error < 9.95 else ">9", "right"


class HtmlReport:
    """Accumulates the page's data from one sweep table at a time, so that only one table is in memory."""

    def __init__(self, journal: Journal, diagnosis: DiagnosisRecord) -> None:
        self._journal = journal
        self._diagnosis = diagnosis
        self._heat_maps: dict[str, list[tuple[object, ...]]] = {}
        self._sweep_failures: list[dict[str, object]] = []
        self._listed_bytes = 0
        self._unlisted_count = 0
        self._skipped_names: dict[str, list[str]] = defaultdict(list)

    def add_table(self, table: SweepTable, finding_numbers: NDArray[np.uint16]) -> None:
        group = table.prefix.partition(".")[0]
        for (
            channel_group,
            triple,
            case_count,
            mismatch_count,
            error,
            allowed,
            other_triple,
            variant,
            status,
        ) in build_cells(table):
            entry = (
                triple,
                case_count,
                mismatch_count,
                format_error(error),
                format_error(allowed),
                group,
                other_triple,
                variant,
                status,
            )
            self._heat_maps.setdefault(f"{table.format.name} {channel_group}", []).append(entry)
        skipped_rows = np.flatnonzero(table.cases["raw"] == Status.SKIP)
        for note_index in np.unique(table.cases["note"][skipped_rows]).tolist():
            names = self._skipped_names[table.notes[note_index]]
            names += table.list_names(
                skipped_rows[table.cases["note"][skipped_rows] == note_index][: _MAX_LISTED_SKIPS - len(names)]
            )
        failing_rows = np.flatnonzero(IS_DRIVER_FAILURE[table.cases["raw"]])
        if self._listed_bytes > _MAX_LISTED_BYTES:
            self._unlisted_count += len(failing_rows)
        elif len(failing_rows):
            self._add_failures(table, failing_rows, finding_numbers)

    def _collect_pixel_descriptions(self, table: SweepTable, failing_rows: NDArray[np.intp]) -> dict[int, str]:
        """Return the stored descriptions of mismatching pixels, keyed by index into `failing_rows`."""
        descriptions: dict[int, str] = {}
        for batch_index, start in zip(table.batch_indices, np.cumsum([0, *table.batch_sizes]).tolist(), strict=False):
            batch_descriptions = self._diagnosis.pixels.get(batch_index, {})
            indices = np.searchsorted(failing_rows, [start + row for row in batch_descriptions]).tolist()
            descriptions.update(zip(indices, batch_descriptions.values(), strict=True))
        return descriptions

    def _add_failures(
        self, table: SweepTable, failing_rows: NDArray[np.intp], finding_numbers: NDArray[np.uint16]
    ) -> None:
        """Add `failing_rows` in column-major form, which compresses well even for a million cases."""
        cases = table.cases[failing_rows]
        errors = np.where(cases["wrong"][:, None] & np.array(CHANNEL_GROUP_BITS), cases["error"], 0)
        columns = {
            "rgb": _encode_array(table.triple_indices[failing_rows, 0], "<u2"),
            "alpha": _encode_array(table.triple_indices[failing_rows, 1], "<u2"),
            "variant": _encode_array(cases["variant"], "<u2"),
            "status": _encode_array(cases["status"], "<u2"),
            "note": _encode_array(cases["note"], "<u2"),
            "wrong": _encode_array(cases["wrong"], "<u2"),
            "finding": _encode_array(finding_numbers[failing_rows], "<u2"),
            # The upper 16 bits of the float32 are precise enough to display the error's magnitude.
            "error": _encode_array(np.maximum(errors[:, 0], errors[:, 1]).view(np.uint32) >> 16, "<u2"),
        }
        pixels = _encode_zlib_base64(msgspec.json.encode(self._collect_pixel_descriptions(table, failing_rows)))
        self._listed_bytes += sum(map(len, columns.values())) + len(pixels)
        metadata = {"prefix": table.prefix, "format": table.format.name, "unit": table.format.error_unit}
        self._sweep_failures.append(
            metadata | {"variants": table.variants, "notes": table.notes, "columns": columns, "pixels": pixels}
        )

    def _collect_script_failures(self) -> list[tuple[str, str, int, str]]:
        failures: list[tuple[str, str, int, str]] = []
        for record in self._journal.iter_records(""):
            cases = record.cases
            for row in np.flatnonzero(cases["raw"] == Status.SKIP).tolist():
                if len(names := self._skipped_names[record.get_note(row)]) < _MAX_LISTED_SKIPS:
                    names.append(record.script_names[row])
            contradicts_baseline = FAILS_JOB[cases["status"]] & (cases["status"] != cases["raw"])
            rows = np.flatnonzero(IS_DRIVER_FAILURE[cases["raw"]] | contradicts_baseline)
            if len(failures) > _MAX_LISTED_SCRIPTS:
                self._unlisted_count += len(rows)
            elif len(rows):
                finding_numbers = self._diagnosis.get_finding_numbers(record.index, len(cases))[rows].tolist()
                failures += [
                    (result.name, result.status, finding_number, result.note)
                    for result, finding_number in zip(list_record_results(record, rows), finding_numbers, strict=True)
                ]
        return failures

    def _encode_page_data(self, summary: Summary) -> Markup:
        header = self._journal.header
        program = rerun_commands.format_program_prefix(header)
        data = {
            "factors": [get_token(factor) for factor in Factor],
            "equations": [get_token(equation) for equation in BASIC_EQUATIONS],
            "triples": list_triple_names(),
            "statuses": STATUS_LABELS,
            "rerun": None
            if header.backend == "capture"
            else [f"{program} run", rerun_commands.quote_command(rerun_commands.list_run_options(header))],
            "explain": f"{program} explain",
            "findings": [finding.title for finding in summary.all_findings],
            "rows": [msgspec.structs.astuple(row) for row in summary.factors],
            "columns": FactorRow.__struct_fields__,
            "maps": self._heat_maps,
            "sweeps": self._sweep_failures,
            "scripts": _encode_zlib_base64(msgspec.json.encode(self._collect_script_failures())),
            "unlisted": self._unlisted_count,
        }
        return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))

    def render_page(self, summary: Summary) -> bytes:
        environment = jinja2.Environment(
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: value if isinstance(value, Markup) else escape_control_characters(value),
        )
        environment.filters |= {
            "format_error": format_error,
            "format_signed": format_signed_number,
            "encode_image_uri": _encode_image_uri,
            "format_integer": "{:,}".format,
        }
        environment.tests["biased"] = is_biased
        directory = files("blendcheck.reports.views")
        rows_by_factor = group_by_factor(summary.factors)
        formats = [name for name in FORMATS if any(row.format == name for row in summary.factors)]
        matrix = {}
        for factor, rows in rows_by_factor.items():
            rows_by_format = {name: [row for row in rows if row.format == name] for name in formats}
            matrix[factor] = {
                name: _format_matrix_cell(format_rows) for name, format_rows in rows_by_format.items() if format_rows
            }
        template = environment.from_string(directory.joinpath("report.html.j2").read_text(encoding="utf-8"))
        return template.render(
            run=summary,
            findings=summary.all_findings[:_MAX_FINDINGS],
            build_finding_rows=build_finding_rows,
            stability=STABILITY_DESCRIPTIONS,
            error_unit_legend=ERROR_UNIT_LEGEND,
            notices=list(iter_notices(summary)),
            factor_sentences=list(iter_factor_sentences(summary, summary.factors)),
            formats=formats,
            matrix=matrix,
            slots=FACTOR_PARAMETER_NAMES,
            slot_verdicts={
                factor: [format_slot_verdict(rows, slot) for slot in FACTOR_PARAMETER_NAMES]
                for factor, rows in rows_by_factor.items()
            },
            data=self._encode_page_data(summary),
            skipped_names=self._skipped_names,
            style=Markup(directory.joinpath("report.css").read_text(encoding="utf-8")),
            script=Markup(directory.joinpath("report.js").read_text(encoding="utf-8")),
        ).encode()
