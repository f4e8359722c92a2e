"""Tests `blendcheck export`, the example replayers and `blendcheck judge`."""

import csv
import os
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest
from conftest import PLAIN_ES2, ROOT, SOFTPIPE, STRICT_CC_COMMAND, read_statuses, read_summary, run_blendcheck


def test_export_replay_and_judge_agree_with_a_live_run(tmp_path, softpipe_run):
    glob = "blend.*.add.one*"  # Selects every format and variant, and a subset of the blend states.
    run_blendcheck("export", glob, "--out", "export", expected_status=0)
    subprocess.run(
        [sys.executable, ROOT / "docs/examples/replay.py", "export", "captures"], env=os.environ | SOFTPIPE, check=True
    )
    run_blendcheck("judge", "export", "captures", "--out", "results", expected_status=1)
    live_statuses = {name: status for name, status in read_statuses(softpipe_run).items() if fnmatchcase(name, glob)}
    assert read_statuses(tmp_path / "results") == live_statuses
    assert read_summary(tmp_path / "results")["driver"]["renderer"] == "softpipe"
    assert "clamped to [0, 1]" in read_summary(tmp_path / "results")["findings"][0]["summary"]


def test_c_replayer_passes_on_es_2_without_extensions(tmp_path):
    formats = [f"--format={name}" for name in ("rgba8", "rgb8", "rgb565", "rgba4", "rgb5_a1")]
    run_blendcheck("export", "--api", "gles2", *formats, "--out", "export", expected_status=0)
    subprocess.run(
        [*STRICT_CC_COMMAND, ROOT / "docs/examples/replay.c", "-o", "replay", "-lEGL", "-lGLESv2"], check=True
    )
    (tmp_path / "captures").mkdir()
    env = os.environ | SOFTPIPE | PLAIN_ES2 | {"EGL_PLATFORM": "surfaceless"}
    subprocess.run(["./replay", "export", "captures"], env=env, check=True)
    run_blendcheck("judge", "export", "captures", "--out", "results", expected_status=0)
    assert read_summary(tmp_path / "results")["totals"]["Pass"] > 4000
    assert "OpenGL ES 2.0" in read_summary(tmp_path / "results")["driver"]["version"]


def test_invalid_captures_are_reported_and_never_pass(tmp_path):
    for directory, seed in (("export", 0), ("reseeded", 1)):
        run_blendcheck(
            "export", "--profile", "quick", "--format", "rgba8", "--format", "r8", "--seed", seed, "--out", directory
        )
    subprocess.run(
        [sys.executable, ROOT / "docs/examples/replay.py", "export", "captures"], env=os.environ | SOFTPIPE, check=True
    )
    run_blendcheck("judge", "export", "captures", "--out", "results", expected_status=0)
    run_blendcheck("judge", "reseeded", "captures", "--out", "results", expected_status=1)
    assert set(read_statuses(tmp_path / "results").values()) == {"Missing"}
    truncated, swapped, renamed = sorted((tmp_path / "captures").glob("*rgba8*"))
    truncated.write_bytes(truncated.read_bytes()[:-1])
    swapped.write_bytes((data := swapped.read_bytes())[132:264] + data[:132] + data[264:])
    renamed.rename(tmp_path / "captures" / "unexpected.bin")
    text = run_blendcheck("judge", "export", "captures", "--out", "results", expected_status=1).stdout
    for expected_text in (
        f"{truncated.name} is truncated",
        f"{swapped.name} contains misplaced",
        f"no capture {renamed.name}",
        "unexpected.bin",
    ):
        assert expected_text in text


def export_sweep_table(*options):
    run_blendcheck("export", "--profile", "quick", *options, "--out", "export", expected_status=0)
    with open("export/sweeps.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("api", ["gles2", "webgl1"])
def test_packed_formats_are_sized_on_es_2(api):
    storage_formats = {
        (row["format"], int(row["internal_format"]), row["storage"]) for row in export_sweep_table("--api", api)
    }
    assert storage_formats >= {("rgb565", 0x8D62, "renderbuffer"), ("rgba4", 0x8056, "renderbuffer")}


def test_snorm_is_read_by_integer_copy_on_es_to_avoid_clamping():
    assert {row["read_by"] for row in export_sweep_table("--api", "gles3", "--format", "r8_snorm")} == {"integer_copy"}


def test_export_applies_skips_and_the_verdict_reports_them(tmp_path):
    (tmp_path / "skips.txt").write_text(r"\.(min|max)\.")
    export_sweep_table("--format", "rgba8", "--skips", "skips.txt")
    subprocess.run([sys.executable, ROOT / "docs/examples/replay.py", "export", "captures"], check=True)
    assert (
        "skipped by request" in run_blendcheck("judge", "export", "captures", "--out", "out", expected_status=0).stdout
    )
    assert all((status == "Skip") == (".m" in name) for name, status in read_statuses(tmp_path / "out").items())
