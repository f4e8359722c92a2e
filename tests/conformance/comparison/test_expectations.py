"""Tests the parsing of baseline, skips, flakes and tolerance files, and their effect on the statuses of a run."""

import re

import numpy as np
import pytest
from conftest import (
    SNORM_CASE,
    SOFTPIPE,
    SOURCE_OVER_CASE,
    get_fault_environment,
    read_statuses,
    read_summary,
    run_blendcheck,
)
from junitparser import JUnitXml

from blendcheck.common.errors import InputError
from blendcheck.conformance.cases.batches import ScriptBatch
from blendcheck.conformance.comparison.expectation_files import read_baseline, read_patterns
from blendcheck.conformance.comparison.expectations import Expectations
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.conformance.comparison.tolerance_file import read_tolerances
from blendcheck.reports.store.status import STATUS_LABELS, Status

IMPROVEMENT = "UnexpectedImprovement"


def test_a_baseline_accepts_known_failures_and_rejects_new_ones(tmp_path, softpipe_run):
    run_blendcheck("baseline", softpipe_run, "fails.txt", expected_status=0)
    result = run_blendcheck(
        "run", "*.r11f*", "--baseline", "fails.txt", "--out", "clean", env=SOFTPIPE, expected_status=0
    )
    assert read_summary(tmp_path / "clean")["findings"] == []
    assert "SRC_ALPHA_SATURATE is wrong" in result.stdout
    assert "(known finding" in result.stdout
    known_failures = [
        name for name, status in read_statuses(softpipe_run).items() if ".r11f" in name and status == "Fail"
    ]
    assert read_summary(tmp_path / "clean")["totals"]["ExpectedFail"] == len(known_failures) > 0
    env = SOFTPIPE | get_fault_environment("constant_alpha_alone_is_not_sent")
    run_blendcheck(
        "run",
        "sequence.*",
        "blend.r8_snorm.*",
        "--baseline",
        "fails.txt",
        "--out",
        "faulty",
        env=env,
        expected_status=1,
    )
    assert "stale state" in read_summary(tmp_path / "faulty")["findings"][0]["summary"]


def test_updating_a_baseline_keeps_comments_and_other_cases(tmp_path):
    (tmp_path / "fails.txt").write_text(
        f"# why\n{SOURCE_OVER_CASE},Fail\n\n{SNORM_CASE},Crash,a note\nblend.gone,Fail\n"
    )
    result = run_blendcheck(
        "run", SOURCE_OVER_CASE, SNORM_CASE, "--baseline", "fails.txt", "--out", "out", env=SOFTPIPE, expected_status=1
    )
    assert read_statuses(tmp_path / "out") == {
        SOURCE_OVER_CASE: f"{IMPROVEMENT}(Pass)",
        SNORM_CASE: f"{IMPROVEMENT}(Fail)",
    }
    assert "match no selected case: blend.gone" in result.stdout
    assert (
        "0 entries added, 1 changed, 1 removed"
        in run_blendcheck("baseline", "out", "fails.txt", expected_status=0).stdout
    )
    assert (tmp_path / "fails.txt").read_text() == f"# why\n\n{SNORM_CASE},Fail,a note\nblend.gone,Fail\n"


@pytest.mark.parametrize(
    ("actual_status", "expected_statuses"),
    [
        ("Pass", [f"{IMPROVEMENT}(Pass)"] * 4 + ["Pass"] * 3),
        ("Skip", [f"{IMPROVEMENT}(Skip)"] * 4 + ["Skip"] * 3),
        (
            "Fail",
            ["ExpectedFail", f"{IMPROVEMENT}(Fail)", f"{IMPROVEMENT}(Fail)", "Fail", "Fail", "ExpectedFail", "Fail"],
        ),
        ("Crash", ["Crash", "ExpectedFail", "Crash", "Crash", "Crash", "ExpectedFail", "Crash"]),
        ("Timeout", ["Timeout", "Timeout", "ExpectedFail"] + ["Timeout"] * 4),
    ],
)
def test_actual_and_baseline_statuses_determine_the_reported_status(actual_status, expected_statuses):
    baseline_statuses = ("Fail", "Crash", "Timeout", "Missing", "Warn", "ExpectedFail", "Pass")
    builder = RecordBuilder(0, ScriptBatch("api", baseline_statuses))
    builder.set_status(np.arange(len(baseline_statuses)), Status(STATUS_LABELS.index(actual_status)))
    record = Expectations(dict(zip(baseline_statuses, baseline_statuses, strict=True))).apply_to_record(
        builder.build_record()
    )
    assert [STATUS_LABELS[status] for status in record.cases["status"]] == expected_statuses


def test_skip_and_flake_patterns_set_the_status_of_matching_cases(tmp_path):
    (tmp_path / "more.txt").write_text("src_alpha\n")
    (tmp_path / "skips.txt").write_text("# none of these\nmore.txt\nnothing_like_it\n")
    (tmp_path / "flakes.txt").write_text("snorm.*negative$\n")
    list_options = "--skips", "skips.txt", "--flakes", "flakes.txt"
    result = run_blendcheck(
        "run", SOURCE_OVER_CASE, SNORM_CASE, *list_options, "--out", "out", env=SOFTPIPE, expected_status=0
    )
    assert read_statuses(tmp_path / "out") == {SOURCE_OVER_CASE: "Skip", SNORM_CASE: "KnownFlake"}
    assert "/nothing_like_it/" in result.stdout
    assert (
        "Nothing was tested"
        in run_blendcheck("run", SOURCE_OVER_CASE, *list_options, "--out", "out", expected_status=2).stdout
    )
    assert JUnitXml.fromfile(str(tmp_path / "out" / "junit.xml")).failures == 1


TOLERANCE_TOML = '# ours\n[[limit]]\nformat = "rgba8"\nfactor = "src_alpha"\nmax_error = 3\nreason = "Why"\n'
READERS = [
    (read_baseline, "# known\na.b,Fail\nc.d,Crash\n"),
    (lambda path: [pattern.lower() for pattern in read_patterns(path)], "# slow\n^a\\.b\nc.*d\n"),
    (lambda path: str(read_tolerances(path, False)).lower(), TOLERANCE_TOML),
]
FORMATTING_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "upper case": str.upper,
    "spaces": lambda text: re.sub("(?m)^(.+)$", "  \\1 \t", text).replace(",", " , "),
    "blank lines": lambda text: text.replace("\n", "\n \n\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("variant", FORMATTING_VARIANTS)
@pytest.mark.parametrize(("read_file", "text"), READERS)
def test_parsing_ignores_bom_line_endings_case_and_whitespace(tmp_path, read_file, text, variant):
    (tmp_path / "clean").write_text(text)
    (tmp_path / "saved").write_bytes(FORMATTING_VARIANTS[variant](text).encode())
    assert read_file(tmp_path / "saved") == read_file(tmp_path / "clean")


@pytest.mark.parametrize(
    ("reader_index", "content", "message"),
    [
        (0, b"a,Fail\n\nb\n", "file:3: expected a name"),
        (0, b"a,Fial\n", "file:1: .*did you mean 'Fail'"),
        (0, b"a,Fail\nA,Crash\n", "file:2: a is listed twice"),
        (0, "a,Fail\n".encode("utf-16"), "not UTF-8"),
        (1, b"fine\na.b,Fail\n", "file:2: this is a baseline line"),
        (1, b"#\n*.snorm\n", "file:2: invalid regular expression"),
        (1, b"^(?!control)\n", "file:1: invalid regular.*look-around"),
        (1, b"absent.txt\n", "file:1: cannot include"),
        (2, b"\n[[limit]\n", "file: .*line 2"),
        (2, b"\n\nstrikt = true\n", "file: .*strikt"),
        (2, TOLERANCE_TOML.encode() + b"[[limit]]\nmax_error = 1\n", "file: .*limit.* number 2: .*reason"),
        (2, TOLERANCE_TOML.replace("src_alpha", "src_alfa").encode(), "file: .* number 1: .*did you mean 'src_alpha'"),
        (2, TOLERANCE_TOML.replace("3", "nan").encode(), "file: .* number 1: .*max_error"),
    ],
)
def test_a_parse_error_reports_the_file_and_line(tmp_path, reader_index, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        READERS[reader_index][0](tmp_path / "file")


def test_custom_tolerances_change_statuses_and_appear_in_every_report(tmp_path):
    run_blendcheck("run", SOURCE_OVER_CASE, "--strict", env=SOFTPIPE, expected_status=0)
    run_blendcheck("run", "blend.rgba8.*", "--profile", "quick", "--strict", expected_status=1)
    (tmp_path / "tight.toml").write_text(TOLERANCE_TOML.replace("3", "0.1"))
    unlimited_case = "blend.rgba8.add.dst_alpha.src_color.add.dst_alpha.src_color"
    run_blendcheck(
        "run", SOURCE_OVER_CASE, unlimited_case, "--tolerances", "tight.toml", "--out", "out", expected_status=1
    )
    assert read_statuses(tmp_path / "out") == {SOURCE_OVER_CASE: "Fail", unlimited_case: "Pass"}
    (tmp_path / "loose.toml").write_text('[[limit]]\nformat = "rgba8_snorm"\nmax_error = 254\nreason = "Erratum 12"\n')
    result = run_blendcheck(
        "run", SNORM_CASE, "--tolerances", "loose.toml", "--out", "out", env=SOFTPIPE, expected_status=0
    )
    reports = [(tmp_path / "out" / name).read_text() for name in ("run.json", "report.html", "junit.xml")]
    assert all(
        "Erratum 12" in report
        for report in (*reports, result.stdout, run_blendcheck("report", "out", "--format", "markdown").stdout)
    )


def test_skipping_every_non_control_case_exits_with_status_2(tmp_path):
    (tmp_path / "skips.txt").write_text("^[^c]\n^corpus\n")
    run_blendcheck("run", "--profile", "quick", "--skips", "skips.txt", expected_status=2)
    run_blendcheck("run", "control.*", expected_status=0)


def test_skip_patterns_avoid_catastrophic_backtracking(tmp_path):
    (tmp_path / "skips.txt").write_text(r"^(\w+\.?)+\.denormal$")
    run_blendcheck(
        "run", "blend.rg16f.add.one.*", "--skips", "skips.txt", "--out", "out", env=SOFTPIPE, expected_status=0
    )
    assert all(
        (status == "Skip") == name.endswith("denormal") for name, status in read_statuses(tmp_path / "out").items()
    )


def test_unmatched_baseline_entries_are_truncated_in_the_summary(tmp_path):
    (tmp_path / "fails.txt").write_text("".join(f"gone.{index},Fail\n" for index in range(100_000)))
    assert (
        "99,990 more"
        in run_blendcheck("run", SOURCE_OVER_CASE, "--baseline", "fails.txt", "--out", "out", expected_status=0).stdout
    )
    assert (tmp_path / "out" / "run.json").stat().st_size < 30_000
