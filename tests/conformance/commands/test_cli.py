"""Tests exit statuses and messages for invalid arguments, closed streams and memory exhaustion."""

import os
import resource
import shlex
import subprocess

import pytest
from conftest import BLENDCHECK_COMMAND, SOURCE_OVER_CASE, read_statuses, run_blendcheck, start_blendcheck


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["blend.rgba8.add.src_alhpa.one.add.one.one"], "did you mean 'src_alpha'"),
        (["blend.rgab8.*"], "did you mean 'rgba8'"),
        (["sequnce.*"], "did you mean 'sequence'"),
        (["indexed"], "did you mean 'indexed.*'"),
        (["--format", "rgb556"], "did you mean 'rgb565'"),
        (["--shard", "4/3"], "K from 1 to N"),
        (["--backend", "osmesa", "--api", "gles3"], "does not support --api"),
        (["--out", ""], "the path is empty"),
        (["--timeout", "nan"], "above 0"),
        (["--baseline", "absent"], "cannot read absent"),
        (["--driver-path", ""], "unset variable"),
        (["--require-renderer", ""], "must be a non-empty string"),
        (["blend.rgba8.src_alpha.one_minus_src_alpha"], f"did you mean '{SOURCE_OVER_CASE}'"),
        (["--func", "one,one,one"], "two or four"),
        (["--func", "one,one", "--func", "one,zero"], "--func takes one value"),
        (["--func", "one,one", "--profile", "exhaustive"], "omit --profile"),
        ([SOURCE_OVER_CASE, "--format", "rgb565"], "does not use --format rgb565"),
        (["blend.rgba8.*", "--format", "rgba8", "--format", "rgb565"], "no selected case uses --format rgb565"),
        (["control.rg*", "--format", "r8"], "no case of the standard profile"),
        (["--backend", "osmesa", "--device", "0"], "needs --backend egl"),
        (["--in-process", "--jobs", "2"], "have one worker"),
        (["--in-process", "--timeout", "5"], "has no timeout"),
        (["--resume", "--overwrite"], "mutually exclusive"),
        (["--backend", "browser", "--port", "70000"], "from 0 to 65535"),
        (["scene.rgba8.dither.over"], "'over' is misplaced"),
    ],
)
def test_invalid_arguments_exit_with_status_2(tmp_path, arguments, message):
    assert message in run_blendcheck("run", *arguments, expected_status=2).stderr
    assert not list(tmp_path.iterdir())


def test_broken_pipe_does_not_change_the_exit_status(tmp_path):
    process = start_blendcheck("run", SOURCE_OVER_CASE, "--out", "out")
    process.stdout.close()
    assert process.wait() == 0
    assert read_statuses(tmp_path / "out") == {SOURCE_OVER_CASE: "Pass"}


@pytest.mark.parametrize(("redirection", "status"), [(">&-", 0), ("2>&-", 0), (">&- 2>&-", 0), (">/dev/full", 4)])
def test_closed_or_full_streams_are_not_reported_as_driver_failures(redirection, status):
    process = subprocess.run(
        f"{shlex.join(BLENDCHECK_COMMAND)} run {SOURCE_OVER_CASE} {redirection}",
        shell=True,
        capture_output=True,
        text=True,
    )
    assert process.returncode == status
    assert "Traceback" not in process.stderr


def test_non_utf_8_file_names_are_accepted(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / f"{name}.toml").write_text("strict = false\n")
    run_blendcheck("run", SOURCE_OVER_CASE, "--tolerances", f"{name}.toml", "--out", name, expected_status=0)
    run_blendcheck("report", name, expected_status=0)
    run_blendcheck("run", SOURCE_OVER_CASE, "--baseline", f"{name}.absent", expected_status=2)


@pytest.mark.parametrize("megabytes", [60, 200])
def test_out_of_memory_is_not_reported_as_a_driver_failure(megabytes):
    process = subprocess.run(
        [*BLENDCHECK_COMMAND, "run", SOURCE_OVER_CASE],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2),
    )
    assert process.returncode in (3, 4), process.stderr
    assert "Traceback" not in process.stderr


def test_func_uses_the_parameter_order_of_gl_blend_func_separate(tmp_path):
    state = "--func", "GL_SRC_ALPHA,GL_ONE,GL_ZERO,GL_DST_ALPHA", "--equation", "add,subtract"
    run_blendcheck("run", *state, "--format", "rgba8", "--format", "rgba4", "--out", "out", expected_status=0)
    names = read_statuses(tmp_path / "out")
    assert {name.split(".")[1] for name in names} == {"rgba8", "rgba4"}
    assert all(".add.src_alpha.one.subtract.zero.dst_alpha" in name for name in names)
