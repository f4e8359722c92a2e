"""Formats the summary of a run as styled lines for a terminal."""

import io
from collections.abc import Iterable, Iterator, Sequence

from blendcheck.common.formatting import escape_control_characters, format_count, format_error, format_list
from blendcheck.references.formats import FORMATS
from blendcheck.references.state import FACTOR_PARAMETER_NAMES
from blendcheck.reports.store.status import FAILS_JOB, STATUS_LABELS
from blendcheck.reports.store.summary import DriverSummary, FactorRow, Finding, Summary
from blendcheck.reports.views.factors import format_slot_verdict, group_by_factor, iter_factor_sentences
from blendcheck.reports.views.notices import ERROR_UNIT_LEGEND, STABILITY_DESCRIPTIONS, iter_notices

_MAX_FINDINGS = 8
_MAX_DETAILED_FINDINGS = 4
_MAX_FORMATS = 5
_MAX_SKIP_REASONS = 3
_MAX_LIBRARIES = 4
_CONSOLE_WIDTH = 400  # Wider than any table, because Rich truncates the cells of a table that does not fit.

# The text of a line and its Rich style.
StyledLine = tuple[str, str]
BLANK_LINE: StyledLine = ("", "")


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> list[str]:
    """Return one line for `headers` and one per row. The columns after the first `text_columns` are right-aligned."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column_index, title in enumerate(headers):
        table.add_column(Text(title), justify="left" if column_index < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    file = io.StringIO()
    Console(file=file, width=_CONSOLE_WIDTH, color_system=None, force_terminal=False, force_jupyter=False).print(table)
    return [line.rstrip() for line in file.getvalue().splitlines()]


def format_labeled_rows(rows: Sequence[tuple[str, str]], indent: str) -> Iterator[StyledLine]:
    width = max((len(label) for label, _ in rows), default=0)
    for label, value in rows:
        yield f"{indent}{label:<{width}}  {value}".rstrip(), ""


def format_driver_lines(driver: DriverSummary, *, list_all_libraries: bool = False) -> list[StyledLine]:
    lines = [(f"Renderer: {driver.renderer}", "bold"), (f"Vendor:   {driver.vendor}", "")]
    lines.append((f"Version:  {driver.version}", ""))
    if driver.libraries and list_all_libraries:
        lines += [(f"Library:  {library.path} ({library.build})", "") for library in driver.libraries]
    elif driver.libraries:
        # Reverse order lists the driver modules (such as swrast_dri.so) before the less specific lib* files.
        names = sorted((library.name for library in driver.libraries), reverse=True)
        lines.append((f"Build:    {driver.fingerprint}, of {format_list(names, _MAX_LIBRARIES)}", ""))
    if driver.variables:
        lines.append((f"Env:      {' '.join(f'{name}={value}' for name, value in driver.variables.items())}", ""))
    if driver.software:
        lines.append(("This is a software renderer: no GPU is being tested.", "yellow"))
    return [(escape_control_characters(text), style) for text, style in lines]


def list_other_conditions(finding: Finding) -> list[str]:
    """Return the conditions that the title does not state."""
    return [condition for condition in finding.conditions if condition not in finding.title]


def build_finding_rows(finding: Finding) -> list[tuple[str, str]]:
    """Return the (label, text) pairs that are printed below the title of `finding`."""
    rows = [("id", finding.id)]
    rows += [("and" if index else "when", text) for index, text in enumerate(list_other_conditions(finding))]
    if finding.formats:
        rows.append(("formats", format_list(finding.formats, _MAX_FORMATS)))
    rows.append(
        ("affects", "; ".join(filter(None, (format_count(finding.cases, "case"), finding.error, finding.remark))))
    )
    return rows


def _iter_finding_lines(finding_number: int, finding: Finding) -> Iterator[StyledLine]:
    yield f"{finding_number}. {finding.title}", "bold red"
    rows = build_finding_rows(finding)
    for example in finding.examples[:1]:
        if finding_number <= _MAX_DETAILED_FINDINGS and example.pixel:
            rows += [("case", example.case), *example.pixel]
        elif finding_number <= _MAX_DETAILED_FINDINGS:
            rows.append(("case", example.case))
            if example.note and example.note not in finding.title:
                rows.append(("note", example.note))
        if example.rerun:
            rows.append(("rerun", example.rerun))
        if STABILITY_DESCRIPTIONS.get(finding.stability):
            rows.append(("stability", STABILITY_DESCRIPTIONS[finding.stability]))
    yield from format_labeled_rows(rows, "   ")
    yield BLANK_LINE


def _iter_findings_section(summary: Summary) -> Iterator[StyledLine]:
    if summary.findings:
        yield "Findings", "bold"
    for finding_number, finding in enumerate(summary.findings[:_MAX_FINDINGS], 1):
        yield from _iter_finding_lines(finding_number, finding)
    if len(summary.findings) > _MAX_FINDINGS:
        yield f"report.html has {format_count(len(summary.findings) - _MAX_FINDINGS, 'more finding')}.", ""
        yield BLANK_LINE
    if summary.known_findings:
        yield "Known findings (listed in the baseline or the flakes file)", "bold"
        for finding_number, finding in enumerate(summary.known_findings[:_MAX_FINDINGS], len(summary.findings) + 1):
            yield f"{finding_number}. {finding.summary}", "dim"
        yield BLANK_LINE


def _format_error_cell(row: FactorRow) -> str:
    return f"{format_error(row.worst_error)} / {format_error(row.allowed)}"


def _iter_max_error_table(rows_by_factor: dict[str, list[FactorRow]]) -> Iterator[StyledLine]:
    rows = []
    for factor, factor_rows in rows_by_factor.items():
        cells = [factor]
        for unit in ("codes", "ulps"):
            max_error_row = max(
                (row for row in factor_rows if row.unit == unit), key=lambda row: row.worst_error, default=None
            )
            cells += [_format_error_cell(max_error_row), max_error_row.format] if max_error_row else ["", ""]
        rows.append(cells)
    header_line, *lines = format_table(["Worst error / allowed", "codes", "on", "ulps", "on"], rows)
    yield header_line, "dim"
    yield from ((line, "") for line in lines)


def _iter_faulty_factor_table(rows_by_factor: dict[str, list[FactorRow]]) -> Iterator[StyledLine]:
    faulty_rows = {
        factor: factor_rows for factor, factor_rows in rows_by_factor.items() if any(row.blamed for row in factor_rows)
    }
    rows = [
        [factor, *(format_slot_verdict(factor_rows, slot) for slot in FACTOR_PARAMETER_NAMES)]
        for factor, factor_rows in faulty_rows.items()
    ]
    header_line, *lines = format_table(
        ["", *FACTOR_PARAMETER_NAMES], rows, text_columns=1 + len(FACTOR_PARAMETER_NAMES)
    )
    yield header_line, "dim"
    yield from ((line, "red") for line in lines)


def _iter_full_factor_table(rows: list[FactorRow]) -> Iterator[StyledLine]:
    headers = [
        "Format",
        "Factor",
        "Slot (parameter)",
        "Faulty",
        "Cases",
        "Mismatches",
        "Other cause",
        "Known",
        "Error / allowed",
        "Findings",
    ]
    for format_name in (format_name for format_name in FORMATS if any(row.format == format_name for row in rows)):
        format_rows = [row for row in rows if row.format == format_name]
        cells = []
        for row in format_rows:
            counts = (f"{count:,}" for count in (row.cases, row.mismatches, row.other_mismatches, row.known_mismatches))
            error = f"{_format_error_cell(row)} {row.unit}"
            findings = " ".join(map(str, row.findings))
            cells.append([format_name, row.factor, row.slot, "YES" if row.blamed else "no", *counts, error, findings])
        header_line, *lines = format_table(headers, cells, text_columns=4)
        yield header_line, "dim"
        yield from ((line, "red" if row.blamed else "") for line, row in zip(lines, format_rows, strict=True))


def _iter_factors_section(
    summary: Summary, only_formats: Sequence[str], *, show_full_table: bool
) -> Iterator[StyledLine]:
    rows = [row for row in summary.factors if row.format in only_formats or not only_formats]
    if not rows:
        if only_formats:
            yield f"The run has no sweep cases on {format_list(only_formats, _MAX_FORMATS)}.", "yellow"
        return
    yield "Factors", "bold"
    yield from ((sentence, "") for sentence in iter_factor_sentences(summary, rows))
    if show_full_table:
        yield from _iter_full_factor_table(rows)
    elif any(row.blamed for row in rows):
        yield from _iter_faulty_factor_table(group_by_factor(rows))
    elif not summary.findings:
        yield from _iter_max_error_table(group_by_factor(rows))
    yield BLANK_LINE


def _iter_failing_group_table(summary: Summary) -> Iterator[StyledLine]:
    failing_labels = {label for label, fails_job in zip(STATUS_LABELS, FAILS_JOB, strict=True) if fails_job}
    groups = {group: counts for group, counts in summary.groups.items() if failing_labels & counts.keys()}
    if groups:
        rows = [
            [group, *(f"{counts.get(label, 0):,}" for label in summary.statuses)] for group, counts in groups.items()
        ]
        header_line, *lines = format_table(["Group", *summary.statuses], rows)
        yield header_line, "bold"
        yield from ((line, "") for line in lines)
        yield BLANK_LINE


def _iter_skip_lines(summary: Summary) -> Iterator[StyledLine]:
    reasons = list(summary.skips.items())
    for reason, count in reasons[:_MAX_SKIP_REASONS]:
        yield f"Skipped {count:,}: {reason}", "dim"
    if omitted_reasons := reasons[_MAX_SKIP_REASONS:]:
        omitted_count = sum(count for _, count in omitted_reasons)
        yield f"Skipped {omitted_count:,} for {format_count(len(omitted_reasons), 'other reason')}", "dim"


def format_summary_lines(
    summary: Summary, *, show_all_factors: bool = False, only_formats: Sequence[str] = ()
) -> list[StyledLine]:
    """Return the summary without the driver description. The last line is the verdict."""
    lines = [BLANK_LINE]
    if summary.factors or summary.all_findings:
        lines += [(ERROR_UNIT_LEGEND, "dim"), BLANK_LINE]
    lines += [
        *_iter_findings_section(summary),
        *_iter_factors_section(summary, only_formats, show_full_table=show_all_factors or bool(only_formats)),
    ]
    lines += [*_iter_failing_group_table(summary), *_iter_skip_lines(summary)]
    lines += [(notice, "yellow") for notice in iter_notices(summary)]
    draw_clause = f", with {format_count(summary.draws, 'checked draw')}," if summary.hunt else ""
    lines.append((f"{summary.scope}: {summary.counts}{draw_clause} in {summary.seconds:.1f} s", ""))
    lines.append((summary.verdict, "bold red" if summary.exit_status else "bold green"))
    return [(escape_control_characters(text), style) for text, style in lines]
