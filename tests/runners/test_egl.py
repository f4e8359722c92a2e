"""Tests with mock vendor EGL libraries, loaded locally, through the agent and by a reproducer."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import (
    FOUR_BATCH_CASES,
    NO_SOFTWARE_REQUEST,
    PLAIN_ES2,
    ROOT,
    SOFTPIPE,
    SOURCE_OVER_CASE,
    TIMEOUT,
    find_system_library,
    read_statuses,
    read_summary,
    run_blendcheck,
)

SATURATE_CASE = "blend.rgba8.add.src_alpha_saturate.one.add.src_alpha_saturate.one"  # Triggers BOARD_FAULT.
TRANSPORTS = ("local", "agent")


def build_mock_egl(directory, source, name):
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", f'-DSYSTEM_EGL="{find_system_library("libEGL.so.1")}"']
    subprocess.run(["cc", *flags, ROOT / "tests/runners" / source, "-o", directory / name, "-ldl"], check=True)
    return directory


@pytest.fixture(scope="module")
def bare_egl_directory(tmp_path_factory):
    directory = build_mock_egl(tmp_path_factory.mktemp("bare"), "bare_egl.c", "libEGL.so")
    shutil.copy(find_system_library("libGLESv2.so.2"), directory / "libGLESv2.so")
    return directory


@pytest.fixture(scope="module")
def board_egl_directory(tmp_path_factory):
    directory = build_mock_egl(tmp_path_factory.mktemp("board"), "board_egl.c", "libEGL.so.1")
    for name in ("libEGL.so", "libgbm.so.1"):
        (directory / name).symlink_to("libEGL.so.1")
    return directory


@pytest.fixture(params=TRANSPORTS)
def board_runner(request, board_egl_directory, agent):
    """A function that runs blendcheck with the mock board EGL in LD_LIBRARY_PATH, locally or through the agent."""

    def run_with_board_egl(*arguments, expected_status, **variables):
        remote_options = ["--remote", agent] if request.param == "agent" else []
        return run_blendcheck(
            *arguments,
            *remote_options,
            env=SOFTPIPE | {"LD_LIBRARY_PATH": str(board_egl_directory), **variables},
            expected_status=expected_status,
        )

    return run_with_board_egl


def build_and_run_reproducer(directory, case, api, *arguments, **variables):
    run_blendcheck("explain", case, "--api", api, "--out", "explained", expected_status=0)
    (source,) = Path("explained/reproducers").iterdir()
    subprocess.run(
        ["cc", "-Wall", "-Werror", source, "-o", "reproducer", f"-L{directory}", "-lEGL", "-ldl"], check=True
    )
    env = os.environ | SOFTPIPE | {"LD_LIBRARY_PATH": str(directory), **variables}
    return subprocess.run(["./reproducer", *arguments], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("api", ["gles2", "gles3"])
def test_quick_profile_passes_on_minimal_egl_1_4(tmp_path, bare_egl_directory, api):
    env = SOFTPIPE | PLAIN_ES2 if api == "gles2" else SOFTPIPE
    run_blendcheck(
        "run",
        "--profile",
        "quick",
        "--api",
        api,
        "--driver-path",
        bare_egl_directory,
        "--out",
        "out",
        env=env,
        expected_status=0,
    )
    libraries = [library["path"] for library in read_summary(tmp_path / "out")["driver"]["libraries"]]
    assert {str(bare_egl_directory / "libEGL.so"), str(bare_egl_directory / "libGLESv2.so")} <= set(libraries)


def test_reproducer_passes_on_minimal_egl_1_4(bare_egl_directory):
    assert build_and_run_reproducer(bare_egl_directory, SOURCE_OVER_CASE, "gles2").stdout.endswith("PASS\n")


def test_default_device_is_gpu_and_software_requires_device_option(tmp_path, board_runner):
    board_runner(
        "run",
        SOURCE_OVER_CASE,
        "scene.rgba8.over.after_other_context",
        "--api",
        "gles3",
        "--out",
        "out",
        expected_status=0,
    )
    assert read_summary(tmp_path / "out")["driver"]["renderer"] == "Board GPU"
    board_runner("run", SOURCE_OVER_CASE, "--device", 0, "--require-renderer", "softpipe", expected_status=0)
    assert "add --api gles3" in board_runner("run", SOURCE_OVER_CASE, expected_status=3).stderr


def test_gpu_initialization_failure_does_not_fall_back_to_software(board_runner):
    message = board_runner("run", SOURCE_OVER_CASE, "--api", "gles2", expected_status=3, BOARD_DENIES_ACCESS="1").stderr
    assert "cannot initialize EGL device 1 (the GBM platform, on /dev/dri/renderD129)" in message
    assert "add --device 0" in message


def test_context_creation_failure_during_run_marks_case_missing(tmp_path, board_runner):
    case = "scene.rgba8.over.after_other_context"
    board_runner("run", case, "--api", "gles3", "--out", "out", expected_status=3, BOARD_FAULT="one_context")
    assert read_statuses(tmp_path / "out") == {case: "Missing"}


def test_devices_lists_every_display(board_egl_directory, agent):
    text = run_blendcheck(
        "devices", "--remote", agent, env=SOFTPIPE | {"LD_LIBRARY_PATH": str(board_egl_directory)}, expected_status=0
    ).stdout
    assert "softpipe (a software renderer), on the device platform" in text
    assert "--device 1 --api gles2\n  Board GPU, on the GBM platform, on /dev/dri/renderD129" in text


def test_reproducer_selects_same_display_as_run(board_egl_directory):
    gpu_result = build_and_run_reproducer(board_egl_directory, SATURATE_CASE, "gles3", BOARD_FAULT="incorrect_factor")
    assert (gpu_result.returncode, "Board GPU" in gpu_result.stdout) == (1, True)
    assert (
        build_and_run_reproducer(
            board_egl_directory, SATURATE_CASE, "gles3", "0", BOARD_FAULT="incorrect_factor"
        ).returncode
        == 0
    )
    assert (
        build_and_run_reproducer(board_egl_directory, SATURATE_CASE, "gles3", BOARD_DENIES_ACCESS="1").returncode == 2
    )
    assert build_and_run_reproducer(board_egl_directory, SATURATE_CASE, "gl").returncode == 2


@pytest.mark.parametrize(
    ("fault", "status", "exit_status"),
    [("reset", "Crash", 1), ("crash", "Crash", 1), ("hang", "Timeout", 1), ("innocent_reset", "Missing", 3)],
)
def test_gpu_failure_affects_only_triggering_case(tmp_path, board_runner, fault, status, exit_status):
    # Each case is a separate batch, so with the agent the adjacent batches are in flight with the failing one.
    other_cases = [
        SOURCE_OVER_CASE.replace("rgba8", name) for name in ("r8", "rg8", "rgb8", "rgba4", "rgb565", "rgb5_a1")
    ]
    cases = [*other_cases[:3], SATURATE_CASE, *other_cases[3:]]
    variables = {"BOARD_FAULT": fault, "MESA_EXTENSION_OVERRIDE": "+GL_KHR_robustness"}
    board_runner(
        "run", *cases, "--api", "gles3", "--timeout", TIMEOUT, "--out", "out", expected_status=exit_status, **variables
    )
    assert read_statuses(tmp_path / "out") == dict.fromkeys(other_cases, "Pass") | {SATURATE_CASE: status}


def test_slow_gpu_does_not_time_out(board_runner):
    board_runner(
        "run",
        "scene.rgba8.over.constants_24",
        "--api",
        "gles3",
        "--timeout",
        TIMEOUT,
        expected_status=0,
        BOARD_FAULT="slow",
    )


def test_remote_build_is_recorded_and_resume_rejects_different_build(tmp_path, board_egl_directory, agent):
    shutil.copytree(board_egl_directory, "copy", symlinks=True)
    arguments = "run", SOURCE_OVER_CASE, "--api", "gles3", "--remote", f"LD_LIBRARY_PATH=copy {agent}", "--out", "out"
    run_blendcheck(*arguments, env=SOFTPIPE, expected_status=0)
    library = tmp_path / "copy/libEGL.so.1"
    assert str(library) in [entry["path"] for entry in read_summary(tmp_path / "out")["driver"]["libraries"]]
    with library.open("ab") as file:
        file.write(bytes(1 << 20))
    run_blendcheck(*arguments, env=SOFTPIPE, expected_status=0)
    # Changing the last byte preserves the build ID, the file size and the first megabyte.
    library.write_bytes(library.read_bytes()[:-1] + b"\1")
    assert "the driver's build" in run_blendcheck(*arguments, "--resume", env=SOFTPIPE, expected_status=2).stderr


def test_software_fallback_on_render_node_is_rejected(board_runner):
    arguments = "run", SOURCE_OVER_CASE, "--api", "gles3"
    variables = NO_SOFTWARE_REQUEST | {"BOARD_FAULT": "software"}
    for device_options in ((), ("--device", 1)):
        assert (
            "has a GPU (/dev/dri/renderD129)"
            in board_runner(*arguments, *device_options, expected_status=3, **variables).stderr
        )
    board_runner(*arguments, "--require-renderer", "^(?!softpipe)", expected_status=3, **variables)
    board_runner(*arguments, "--device", 0, expected_status=0, **variables)
    board_runner(*arguments, "--require-renderer", "llvmpipe", expected_status=0, **variables)


def test_pbuffer_is_created_when_surfaceless_context_is_unsupported(board_runner):
    board_runner(
        "run",
        SOURCE_OVER_CASE,
        "--api",
        "gles3",
        "--require-renderer",
        "Board GPU",
        expected_status=0,
        BOARD_NEEDS_SURFACE="1",
    )


def test_agent_is_restarted_when_it_exceeds_memory_limit(tmp_path, board_egl_directory, agent):
    # setsid moves the agent out of the worker's process group, as on a remote machine.
    remote = f"echo >> starts; BOARD_FAULT=leak LD_LIBRARY_PATH={board_egl_directory} setsid -w {agent}"
    # The number of batches after the leak exceeds the pipeline depth.
    other_cases = [
        case + suffix for case in FOUR_BATCH_CASES for suffix in ("", ".off_grid", ".out_of_range", ".const_grey")
    ]
    run_blendcheck(
        "run", SATURATE_CASE, *other_cases, "--api", "gles3", "--remote", remote, env=SOFTPIPE, expected_status=0
    )
    assert (tmp_path / "starts").read_text() == "\n\n"
