"""Tests --shard and `blendcheck merge`."""

from conftest import SOFTPIPE, SOURCE_OVER_CASE, get_fault_environment, read_statuses, read_summary, run_blendcheck

import blendcheck as api
from blendcheck.reports.store import headers


def test_merged_shards_equal_the_unsharded_run(tmp_path):
    arguments = "run", "--format", "r11f_g11f_b10f", "--format", "r8_snorm"
    run_blendcheck(*arguments, "--out", "unsharded", env=SOFTPIPE, expected_status=1)
    for shard in (1, 2, 3):
        run_blendcheck(*arguments, "--shard", f"{shard}/3", "--out", shard, env=SOFTPIPE)
    assert "missing shard 2/3" in run_blendcheck("merge", 1, 3, "--out", "all", expected_status=2).stderr
    assert "more than once" in run_blendcheck("merge", 1, 1, 2, 3, "--out", "all", expected_status=2).stderr
    assert "is one of the shards" in run_blendcheck("merge", 1, 2, 3, "--out", 1, expected_status=2).stderr
    run_blendcheck("run", SOURCE_OVER_CASE, "--shard", "2/3", "--seed", 4, "--out", "other")
    assert (
        "differ in globs, formats, seed, driver"
        in run_blendcheck("merge", 1, "other", 3, "--out", "all", expected_status=2).stderr
    )
    run_blendcheck("merge", 3, 1, 2, "--out", "all", expected_status=1)
    assert read_statuses(tmp_path / "all") == read_statuses(tmp_path / "unsharded")
    merged, unsharded = read_summary(tmp_path / "all"), read_summary(tmp_path / "unsharded")
    assert [(finding["title"], finding["cases"]) for finding in merged["findings"]] == [
        (finding["title"], finding["cases"]) for finding in unsharded["findings"]
    ]
    assert merged["factors"] == unsharded["factors"]
    assert "except shard 2/3" in read_summary(tmp_path / "2")["left_out"][0]
    assert merged["left_out"] == unsharded["left_out"]


def test_shards_of_different_releases_are_rejected(tmp_path, monkeypatch):
    for shard, release in ((1, headers.RELEASE), (2, "0.3.99")):
        monkeypatch.setattr(headers, "RELEASE", release)
        api.run(SOURCE_OVER_CASE, shard=(shard, 2), out=str(shard))
    assert "the release of blendcheck" in run_blendcheck("merge", 1, 2, "--out", "all", expected_status=2).stderr


def test_control_failure_in_any_shard_fails_the_merged_run(tmp_path):
    selection = "run", "blend.rgba4.*"
    run_blendcheck(
        *selection,
        "--shard",
        "1/2",
        "--out",
        1,
        env=SOFTPIPE | get_fault_environment("rgba4_uploads_fail"),
        expected_status=1,
    )
    run_blendcheck(*selection, "--shard", "2/2", "--out", 2, env=SOFTPIPE)
    run_blendcheck("merge", 1, 2, "--out", "all", expected_status=1)
    assert read_statuses(tmp_path / "all")["control.rgba4"] == "Fail"
    run_blendcheck("baseline", "all", "fails.txt", expected_status=0)
    run_blendcheck(*selection, "--out", "fixed", env=SOFTPIPE, expected_status=0)
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", "elsewhere", env=SOFTPIPE, expected_status=0)
    assert "Fixes: 0" in run_blendcheck("compare", "all", "elsewhere", expected_status=1).stdout
    assert "Fixes: 1" in run_blendcheck("compare", "all", "fixed", expected_status=0).stdout
    assert (
        "out of date" in run_blendcheck(*selection, "--baseline", "fails.txt", env=SOFTPIPE, expected_status=1).stdout
    )
