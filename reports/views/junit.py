"""Renders junit.xml, in a size that CI servers can load.

Each group has one test case per failure, up to MAX_FAILURES_PER_GROUP, and one per status for its remaining cases.
"""

from collections import Counter
from xml.etree import ElementTree

import numpy as np

from blendcheck.common.formatting import escape_control_characters, format_count
from blendcheck.reports.store.journal import Result, list_record_results
from blendcheck.reports.store.status import FAILS_JOB, STATUS_LABELS, Status
from blendcheck.reports.store.stored_run import StoredRun
from blendcheck.reports.store.summary import Summary

MAX_FAILURES_PER_GROUP = 100


def _add_element(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, tag, {key: escape_control_characters(value) for key, value in attributes.items()}
    )


def _collect_failures(run: StoredRun) -> dict[str, list[Result]]:
    """Return the first MAX_FAILURES_PER_GROUP failures of each group.

    A failure without a note gets the description of a mismatching pixel as its note.
    """
    failures: dict[str, list[Result]] = {}
    for record in run.journal.iter_records():
        rows = np.flatnonzero(FAILS_JOB[record.cases["status"]])
        if not len(rows):
            continue
        group_failures = failures.setdefault(record.group, [])
        rows = rows[: MAX_FAILURES_PER_GROUP - len(group_failures)]
        pixel_descriptions = run.diagnosis.pixels.get(record.index, {})
        for row, result in zip(rows.tolist(), list_record_results(record, rows), strict=True):
            group_failures.append(result._replace(note=result.note or pixel_descriptions.get(row, "")))
    return failures


def _add_test_suite(
    root: ElementTree.Element, group: str, counts: dict[str, int], failures: list[Result], summary: Summary
) -> None:
    suite = _add_element(root, "testsuite", name=f"blendcheck.{group}")
    properties = _add_element(suite, "properties")
    property_values = [("renderer", summary.driver.renderer), ("version", summary.driver.version), ("api", summary.api)]
    property_values += [("verdict", summary.verdict), *(("left out", text) for text in summary.left_out)]
    property_values += [("library", f"{library.path} {library.build}") for library in summary.driver.libraries]
    property_values += [
        *summary.driver.variables.items(),
        *(("departure", departure) for departure in summary.departures),
    ]
    for name, value in property_values:
        _add_element(properties, "property", name=name, value=value)
    for result in failures:
        case = _add_element(suite, "testcase", classname=group, name=result.name, time=f"{result.seconds:.6f}")
        _add_element(case, "failure", type=result.status, message=result.note or result.status)
    # Test names contain no counts, so that a CI server can match them between runs.
    for label, count in (Counter(counts) - Counter(result.status for result in failures)).items():
        status = Status(STATUS_LABELS.index(label))
        case = _add_element(
            suite,
            "testcase",
            classname=group,
            name=f"{group}: other {label}" if status.fails_job else f"{group}: {label}",
            time=0,
        )
        if status.fails_job or status is Status.SKIP:
            _add_element(
                case, "failure" if status.fails_job else "skipped", type=label, message=format_count(count, "case")
            )
        else:
            _add_element(case, "system-out").text = format_count(count, "case")


def render_junit(run: StoredRun) -> bytes:
    summary = run.summary
    root = ElementTree.Element("testsuites", name="blendcheck", time=f"{summary.seconds:.3f}")
    failures = _collect_failures(run)
    for group, counts in summary.groups.items():
        _add_test_suite(root, group, counts, failures.get(group, []), summary)
    if summary.exit_status and not failures:
        case = _add_element(
            _add_element(root, "testsuite", name="blendcheck"), "testcase", classname="run", name="verdict", time=0
        )
        _add_element(case, "failure", type="Missing", message=summary.verdict)
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
