"""Renders the summary of a run as Markdown, for the summary page of a CI job."""

import re
from collections.abc import Iterable, Iterator, Sequence

from blendcheck.common.formatting import escape_control_characters
from blendcheck.references.state import FACTOR_PARAMETER_NAMES
from blendcheck.reports.store.summary import Finding, Summary
from blendcheck.reports.views.factors import format_slot_verdict, group_by_factor, iter_factor_sentences
from blendcheck.reports.views.notices import ERROR_UNIT_LEGEND, STABILITY_DESCRIPTIONS, iter_notices
from blendcheck.reports.views.terminal import build_finding_rows, format_driver_lines, format_labeled_rows

_MAX_FINDINGS = 20
# Matches the characters that can start inline markup, a link, a mention or a reference. An underscore can do so only at
# a word boundary.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>&|~$!#@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=www)\.|:(?=//|[\w+-]+:)")


def _build_fence(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than the longest sequence of backticks in `text`."""
    return "`" * max(min_length, 1 + max(map(len, re.findall("`+", text)), default=0))


def format_code_span(text: str) -> str:
    """Wrap `text` in a code span, which disables markup, links and mentions."""
    fence = _build_fence(text, 1)
    return (
        f"{fence} {escape_control_characters(text)} {fence}"
        if len(fence) > 1 or not text
        else f"`{escape_control_characters(text)}`"
    )


def format_code_block(lines: Iterable[str], language: str = "text") -> list[str]:
    lines = list(lines)
    fence = _build_fence("\n".join(lines), 3)
    return [f"{fence}{language}", *lines, fence, ""]


def escape_markdown(text: str) -> str:
    return _MARKUP_PATTERN.sub(lambda match: f"\\{match[0]}", escape_control_characters(text))


def format_labeled_block(rows: Sequence[tuple[str, str]]) -> list[str]:
    return format_code_block(escape_control_characters(text) for text, _ in format_labeled_rows(rows, ""))


def _iter_table_lines(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for row in (headers, ["---"] * len(headers), *([escape_markdown(cell) for cell in row] for row in rows)):
        yield f"| {' | '.join(row)} |"
    yield ""


def _iter_finding_lines(finding_number: int, finding: Finding) -> Iterator[str]:
    yield f"### {finding_number}. {escape_markdown(finding.title)}\n"
    rows = build_finding_rows(finding)
    for example in finding.examples[:1]:
        rows += [("case", example.case), *example.pixel]
        if example.note and not example.pixel:
            rows.append(("note", example.note))
        if example.rerun:
            rows.append(("rerun", example.rerun))
    if STABILITY_DESCRIPTIONS.get(finding.stability):
        rows.append(("stability", STABILITY_DESCRIPTIONS[finding.stability]))
    yield from format_labeled_block(rows)


def _iter_summary_lines(summary: Summary) -> Iterator[str]:
    driver = summary.driver
    yield f"## blendcheck: {escape_markdown(summary.verdict)}\n"
    yield (
        f"{format_code_span(driver.renderer)}, {format_code_span(driver.version)}"
        f"{' (a software renderer)' if driver.software else ''}\n"
    )
    yield f"{format_code_span(summary.scope)}: {escape_markdown(summary.counts)}\n"
    if summary.factors or summary.all_findings:
        yield f"{ERROR_UNIT_LEGEND}\n"
    yield from (f"> {escape_markdown(notice)}\n" for notice in iter_notices(summary))
    if summary.factors:
        yield from (f"{escape_markdown(sentence)}\n" for sentence in iter_factor_sentences(summary, summary.factors))
    faulty_rows = {
        factor: factor_rows
        for factor, factor_rows in group_by_factor(summary.factors).items()
        if any(row.blamed for row in factor_rows)
    }
    if faulty_rows:
        rows = (
            [factor, *(format_slot_verdict(factor_rows, slot) for slot in FACTOR_PARAMETER_NAMES)]
            for factor, factor_rows in faulty_rows.items()
        )
        yield from _iter_table_lines(["Factor", *FACTOR_PARAMETER_NAMES], rows)
    for finding_number, finding in enumerate(summary.findings[:_MAX_FINDINGS], 1):
        yield from _iter_finding_lines(finding_number, finding)
    for finding_number, finding in enumerate(summary.known_findings[:_MAX_FINDINGS], len(summary.findings) + 1):
        yield f"Known finding {finding_number}: {escape_markdown(finding.summary)}\n"
    if driver.libraries:
        yield "<details><summary>Driver libraries</summary>\n"
        yield from format_code_block(text for text, _ in format_driver_lines(driver, list_all_libraries=True))
        yield "</details>\n"


def render_markdown(summary: Summary) -> str:
    return "\n".join(_iter_summary_lines(summary))
