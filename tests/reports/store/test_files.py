"""Tests the output directory of a run and the files in it."""

import os
import re
import resource
import shutil
import subprocess

import pytest
from conftest import BLENDCHECK_COMMAND, SNORM_CASE, SOFTPIPE, SOURCE_OVER_CASE, run_blendcheck
from junitparser import JUnitXml


def test_csv_and_junit_files_are_well_formed(softpipe_run):
    lines = (softpipe_run / "results.csv").read_text().splitlines()
    assert lines == sorted(lines, key=lambda line: line.split(",")[0])
    assert all(re.fullmatch(r"[a-z0-9_.]+,(Pass|Fail|Skip),\d+\.\d+", line) for line in lines)
    assert (softpipe_run / "failures.csv").read_text().splitlines() == [
        line.rpartition(",")[0] for line in lines if ",Fail," in line
    ]
    xml = JUnitXml.fromfile(str(softpipe_run / "junit.xml"))
    assert 100 < xml.failures < xml.tests < 500


def test_user_files_in_output_directory_are_preserved(tmp_path):
    (tmp_path / "out" / "images").mkdir(parents=True)
    user_files = [tmp_path / "out" / name for name in ("notes.txt", "images/holiday.png", "report.html")]
    for path in user_files:
        path.write_text("user data")
    assert (
        "report.html was not written by blendcheck"
        in run_blendcheck("run", SOURCE_OVER_CASE, "--out", "out", expected_status=2).stderr
    )
    assert user_files[-1].read_text() == "user data"
    user_files.pop().unlink()
    run_blendcheck("run", SNORM_CASE, "--out", "out", env=SOFTPIPE, expected_status=1)
    assert len(list((tmp_path / "out" / "images").iterdir())) == 4
    user_files.append(tmp_path / "outside")
    user_files[-1].write_text("user data")
    with (tmp_path / "out" / "blendcheck-files.txt").open("a") as manifest:
        manifest.write("images/../../outside\n")
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", "out", expected_status=0)
    assert [path.name for path in (tmp_path / "out" / "images").iterdir()] == ["holiday.png"]
    assert [path.read_text() for path in user_files] == ["user data"] * 3


def test_unwritable_directory_or_full_disk_reports_an_error(tmp_path):
    (tmp_path / "file").touch()
    assert "not a directory" in run_blendcheck("run", "--out", "file", expected_status=2).stderr
    assert "cannot write to" in run_blendcheck("run", "--out", "/proc/blendcheck", expected_status=2).stderr
    result = subprocess.run(
        [*BLENDCHECK_COMMAND, "run", "api.[a-k]*", "blend.r8.*", "--out", "out"],
        # Disable .pyc files, which RLIMIT_FSIZE could truncate.
        env=os.environ | SOFTPIPE | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000)),
    )
    assert result.returncode == 2
    assert "cannot write out/cases.bin" in result.stderr
    run_blendcheck("run", "api.[a-k]*", "blend.r8.*", "--out", "out", "--resume", env=SOFTPIPE, expected_status=0)


@pytest.mark.parametrize(
    ("name", "corrupt_data", "message"),
    [
        ("cases.bin", lambda data: data[: len(data) // 2], "damaged"),
        ("cases.bin", lambda data: data[:50_000] + bytes([data[50_000] ^ 1]) + data[50_001:], "damaged"),
        ("cases.bin", lambda data: b"\x80\x04cos\nsystem\n", "damaged"),
        ("run.json", lambda data: data[:100], "damaged"),
        ("run.json", lambda data: data.replace(b'"format_version": 3', b'"format_version": 99'), "newer"),
    ],
)
def test_corrupt_or_newer_run_is_rejected(tmp_path, softpipe_run, name, corrupt_data, message):
    shutil.copytree(softpipe_run, tmp_path / "run")
    (tmp_path / "run" / name).write_bytes(corrupt_data((tmp_path / "run" / name).read_bytes()))
    for command in (["report", "run"], ["compare", "run", softpipe_run], ["merge", "run", "--out", "merged"]):
        assert message in run_blendcheck(*command, expected_status=2).stderr


def test_run_files_are_rejected_as_baseline_or_output_path(tmp_path):
    run_blendcheck("run", SNORM_CASE, "--out", "out", env=SOFTPIPE, expected_status=1)
    original_contents = {path: path.read_bytes() for path in (tmp_path / "out").glob("*.*")}
    for command in (
        ["run", SNORM_CASE, "--out", "out", "--baseline", "out/failures.csv"],
        ["baseline", "out", "out/results.csv"],
        ["report", "out", "-o", "out/cases.bin"],
    ):
        assert "is one of the files of the run" in run_blendcheck(*command, expected_status=2).stderr
    assert original_contents == {path: path.read_bytes() for path in original_contents}


def test_report_regenerates_identical_files_without_a_driver(tmp_path, softpipe_run):
    no_driver_environment = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json"}
    for report_format, name in (("html", "report.html"), ("junit", "junit.xml")):
        run_blendcheck(
            "report", softpipe_run, "--format", report_format, "-o", name, env=no_driver_environment, expected_status=0
        )
        assert (tmp_path / name).read_bytes() == (softpipe_run / name).read_bytes()
    assert (
        "| srcRGB |"
        in run_blendcheck(
            "report", softpipe_run, "--format", "markdown", env=no_driver_environment, expected_status=0
        ).stdout
    )


def test_summary_from_another_run_is_rejected(tmp_path):
    run_blendcheck("run", SNORM_CASE, "--out", "failing", env=SOFTPIPE, expected_status=1)
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", "passing", env=SOFTPIPE, expected_status=0)
    shutil.copy("passing/run.json", "failing")
    assert "does not belong" in run_blendcheck("report", "failing", expected_status=2).stderr


def test_run_can_be_resumed_after_header_write_failure():
    result = subprocess.run(
        [*BLENDCHECK_COMMAND, "run", SOURCE_OVER_CASE, "--out", "out"],
        env=os.environ | SOFTPIPE | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert result.returncode == 2
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", "out", "--resume", env=SOFTPIPE, expected_status=0)
