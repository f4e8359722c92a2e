"""Tests `blendcheck compare`."""

from conftest import SOFTPIPE, SOURCE_OVER_CASE, read_statuses, run_blendcheck


def test_compare_reports_status_and_precision_changes(tmp_path, softpipe_run, llvmpipe_run):
    assert "Regressions: 0" in run_blendcheck("compare", softpipe_run, softpipe_run, expected_status=0).stdout
    output = run_blendcheck("compare", llvmpipe_run, softpipe_run, expected_status=1).stdout
    for expected_text in ("not run -> Fail", "Pass -> Skip", "Fail -> Pass", "rgba8: worst error"):
        assert expected_text in output
    assert "clamped to [0, 1]" in output
    full_output = run_blendcheck("compare", llvmpipe_run, softpipe_run, "--all", expected_status=1).stdout
    old_statuses, new_statuses = read_statuses(llvmpipe_run), read_statuses(softpipe_run)
    assert full_output.count("Pass -> Fail") == sum(
        (old_statuses[name], new_statuses[name]) == ("Pass", "Fail") for name in old_statuses
    )
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", "one", env=SOFTPIPE)
    assert "Pass -> not run" in run_blendcheck("compare", softpipe_run, "one", expected_status=1).stdout


def test_compare_reports_increased_error_as_regression():
    case = "blend.rgba8_snorm.add.src_alpha.one_minus_src_alpha.add.src_alpha.one_minus_src_alpha.negative"
    run_blendcheck("run", case, "--out", "small-error", expected_status=1)
    run_blendcheck("run", case, "--out", "large-error", env=SOFTPIPE, expected_status=1)
    assert "Fail -> Fail (error " in run_blendcheck("compare", "small-error", "large-error", expected_status=1).stdout
    run_blendcheck("compare", "large-error", "small-error", expected_status=0)
