"""Tests that blendcheck loads and identifies the driver that the options select, and never substitutes another."""

import contextlib
import os
import plistlib
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import (
    BLENDCHECK_COMMAND,
    NO_SOFTWARE_REQUEST,
    ROOT,
    SNORM_CASE,
    SOFTPIPE,
    SOURCE_OVER_CASE,
    find_system_library,
    get_fault_environment,
    read_statuses,
    read_summary,
    run_blendcheck,
    run_printed_command,
)

from blendcheck.common.errors import InputError, NoDriverError
from blendcheck.runners import driver_build
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.driver_path import resolve_driver_path
from blendcheck.runners.elf import read_build_id
from blendcheck.runners.gpu_detection import check_software_fallback


def test_missing_driver_exits_3_and_preserves_previous_results(tmp_path):
    run_blendcheck("run", SOURCE_OVER_CASE, "--out", tmp_path, expected_status=0)
    no_driver_environment = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json"}
    assert (
        "libegl-mesa0" in run_blendcheck("run", "--out", tmp_path, env=no_driver_environment, expected_status=3).stderr
    )
    assert "no EGL device 40" in run_blendcheck("run", "--device", "40", "--out", tmp_path, expected_status=3).stderr
    assert (
        "llvmpipe" in run_blendcheck("run", "--require-renderer", "radeon", "--out", tmp_path, expected_status=3).stderr
    )
    assert read_statuses(tmp_path) == {SOURCE_OVER_CASE: "Pass"}


def test_driver_is_loaded_from_driver_path(tmp_path):
    no_driver_environment = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json"}
    run_blendcheck(
        "run",
        SOURCE_OVER_CASE,
        "--driver-path",
        "/usr",
        "--require-renderer",
        "LLVM",
        env=no_driver_environment,
        expected_status=0,
    )
    assert (
        "contains none of"
        in run_blendcheck("run", SOURCE_OVER_CASE, "--driver-path", tmp_path, expected_status=2).stderr
    )


def test_devices_lists_available_and_unavailable_backends():
    text = run_blendcheck("devices", env={"DISPLAY": "", "PATH": "/nonexistent"}, expected_status=0).stdout
    for expected_text in (
        "--backend egl --device 0 --api gles3",
        "dual source",
        "xvfb-run",
        "apt-get install chromium",
    ):
        assert expected_text in text


def create_install_prefix(directory, *names):
    """Copy the system libraries `names` to `directory`/lib, and return `directory` as an install prefix."""
    for name in names:
        (directory / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(find_system_library(name), directory / "lib" / name)
    return directory


def copy_mesa_build(directory):
    modules = [f"dri/{path.name}" for path in Path("/usr/lib").glob("*/dri/swrast_dri.so")]
    modules += [path.name for path in Path("/usr/lib").glob("*/libgallium*.so")]
    return create_install_prefix(directory, "libEGL_mesa.so.0", *modules)


def change_build_id(prefix):
    """Flip one bit of the build ID of libEGL_mesa.so.0 in `prefix`."""
    library = prefix / "lib" / "libEGL_mesa.so.0"
    data = bytearray(library.read_bytes())
    data[data.index(b"\x14\0\0\0\x03\0\0\0GNU\0") + 12] ^= 1
    library.write_bytes(data)


@pytest.mark.parametrize(
    ("backend", "library", "message"),
    [
        ("egl", "libEGL_mesa.so.0", "only part of a driver"),
        ("osmesa", "libEGL_mesa.so.0", "contains none of"),
        ("native", "libEGL_mesa.so.0", "contains none of"),
    ],
)
def test_prefix_without_driver_is_rejected(tmp_path, backend, library, message):
    result = run_blendcheck(
        "run",
        SOURCE_OVER_CASE,
        "--backend",
        backend,
        "--driver-path",
        create_install_prefix(tmp_path / "prefix", library),
    )
    assert result.returncode in (2, 3)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("backend", "name"), [("osmesa", "libOSMesa.so.8"), ("egl", "libEGL.so"), ("egl", "libEGL_x.so.0")]
)
def test_invalid_library_does_not_fall_back_to_system_library(tmp_path, backend, name):
    (tmp_path / name).write_text("not an ELF file")
    for path in (tmp_path, tmp_path / name):
        run_blendcheck(
            "run", SOURCE_OVER_CASE, "--backend", backend, "--driver-path", path, "--out", "out", expected_status=3
        )


def test_library_without_egl_symbols_exits_3(tmp_path):
    shutil.copy(find_system_library("libz.so.1"), tmp_path / "libEGL.so.1")
    assert (
        "does not export eglGetProcAddress"
        in run_blendcheck("run", SOURCE_OVER_CASE, env={"LD_LIBRARY_PATH": str(tmp_path)}, expected_status=3).stderr
    )


def test_glcontext_variables_do_not_override_the_native_backend(tmp_path):
    environment = os.environ | SOFTPIPE | {"GLCONTEXT_LINUX_LIBGL": "/nonexistent/libGL.so.1"}
    command = ["xvfb-run", "-a", *BLENDCHECK_COMMAND, "run", SOURCE_OVER_CASE, "--backend", "native", "--out", "out"]
    subprocess.run(command, env=environment, check=True)
    assert read_statuses(tmp_path / "out") == {SOURCE_OVER_CASE: "Pass"}


def test_unreachable_display_does_not_fall_back_to_display_0():
    assert (
        "DISPLAY :987"
        in run_blendcheck(
            "run", SOURCE_OVER_CASE, "--backend", "native", env={"DISPLAY": ":987"}, expected_status=3
        ).stderr
    )


def test_build_is_recorded_and_resume_and_merge_reject_different_builds(tmp_path):
    original_prefix, relocated_prefix, modified_prefix = (
        copy_mesa_build(tmp_path / name) for name in ("first", "moved", "changed")
    )
    change_build_id(modified_prefix)
    arguments = "run", "blend.rgba8.add.one.*", "--shard"
    env = SOFTPIPE | {"SECRET_TOKEN": "hunter2"}
    run_blendcheck(*arguments, "1/2", "--driver-path", original_prefix, "--out", "1", env=env, expected_status=0)
    driver = read_summary(tmp_path / "1")["driver"]
    assert str(original_prefix / "lib/libEGL_mesa.so.0") in [library["path"] for library in driver["libraries"]]
    assert driver["variables"]["GALLIUM_DRIVER"] == "softpipe"
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "1").glob("*.*"))
    assert str(original_prefix) in (tmp_path / "1" / "report.html").read_text()

    result = run_blendcheck(
        *arguments, "1/2", "--driver-path", modified_prefix, "--out", "1", "--resume", env=env, expected_status=2
    )
    assert "the driver's build (libEGL_mesa" in result.stderr
    for prefix, status in ((modified_prefix, 2), (relocated_prefix, 0)):
        run_blendcheck(*arguments, "2/2", "--driver-path", prefix, "--out", "2", env=env, expected_status=0)
        run_blendcheck("merge", "1", "2", "--out", "all", expected_status=status)


def test_rerun_command_uses_same_driver_or_exits_3(tmp_path):
    run_blendcheck("run", SNORM_CASE, "--out", "out", env=SOFTPIPE, expected_status=1)
    command = read_summary(tmp_path / "out")["findings"][0]["examples"][0]["rerun"]
    assert run_printed_command(command).returncode == 1
    assert read_summary(tmp_path / "blendcheck-rerun")["driver"]["renderer"] == "softpipe"
    assert run_printed_command(command.replace("GALLIUM_DRIVER=softpipe", "")).returncode == 3


def write_bisect_script(directory, *, build_succeeds):
    script = re.search(r"(?s)```sh\n(#!/bin/sh.*?)```", (ROOT / "docs/vendors.md").read_text())[1]
    (directory / "bisect.sh").write_text(script)
    (directory / "ninja").write_text(f"#!/bin/sh\nexit {int(not build_succeeds)}\n")
    (directory / "ninja").chmod(0o755)


@pytest.mark.parametrize(
    ("build_succeeds", "case", "status"),
    [
        (True, SOURCE_OVER_CASE, 0),
        (True, SNORM_CASE, 1),
        (False, SOURCE_OVER_CASE, 125),
        ("a library that does not load", SOURCE_OVER_CASE, 125),
    ],
)
def test_bisect_script_returns_git_bisect_exit_status(tmp_path, build_succeeds, case, status):
    write_bisect_script(tmp_path, build_succeeds=build_succeeds)
    copy_mesa_build(tmp_path / "install")
    if isinstance(build_succeeds, str):
        (tmp_path / "install/lib/libEGL_mesa.so.0").write_text("not an ELF file")
    path_environment = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert run_printed_command(f"sh bisect.sh {case}", SOFTPIPE | path_environment).returncode == status


def test_bisect_script_skips_commit_when_driver_becomes_unavailable(tmp_path):
    write_bisect_script(tmp_path, build_succeeds=True)
    copy_mesa_build(tmp_path / "install")
    env = SOFTPIPE | {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = "sh bisect.sh blend.rgba8.subtract.src_alpha.dst_alpha.add.one.one"
    assert run_printed_command(command, env | get_fault_environment("always_killed")).returncode == 125
    assert run_printed_command(command, env).returncode == 0


def test_rerun_command_includes_skips_option(tmp_path):
    (tmp_path / "skips.txt").write_text("^control")
    result = run_blendcheck("run", SNORM_CASE, "--skips", "skips.txt", env=SOFTPIPE, expected_status=1)
    assert "--skips skips.txt" in result.stdout


def test_vendor_file_with_library_outside_prefix_is_rejected(tmp_path):
    (tmp_path / "50_mesa.json").write_text('{"ICD": {"library_path": "libEGL_mesa.so.0"}}')
    assert (
        "which is not in"
        in run_blendcheck("run", SOURCE_OVER_CASE, "--driver-path", "50_mesa.json", expected_status=2).stderr
    )


def test_directory_with_two_vendor_libraries_is_rejected(tmp_path):
    for name in ("libEGL_mesa.so.0", "libEGL_vendor.so.0"):
        shutil.copy(find_system_library("libEGL_mesa.so.0"), tmp_path / name)
    assert (
        "libEGL_vendor.so.0" in run_blendcheck("run", SOURCE_OVER_CASE, "--driver-path", ".", expected_status=2).stderr
    )


def test_multilib_prefix_resolves_to_host_architecture(tmp_path):
    library_bytes = find_system_library("libEGL_mesa.so.0").read_bytes()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libEGL_mesa.so.0").write_bytes(
        library_bytes[:4] + bytes([3 - library_bytes[4]]) + library_bytes[5:]
    )
    with pytest.raises(InputError, match="another architecture"):
        resolve_driver_path(str(tmp_path), "egl")
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64/libEGL_mesa.so.0").write_bytes(library_bytes)
    assert resolve_driver_path(str(tmp_path), "egl").library == tmp_path / "lib64/libEGL_mesa.so.0"


def test_read_build_id_matches_linker_option(tmp_path):
    (tmp_path / "empty.c").write_text("int x;")
    for option, expected in (("0x0123456789", "0123456789"), ("none", None)):
        subprocess.run(["cc", "-shared", "empty.c", f"-Wl,--build-id={option}", "-o", "empty.so"], check=True)
        assert read_build_id(tmp_path / "empty.so") == expected


def test_macos_records_os_build_version(tmp_path, monkeypatch):
    (tmp_path / "version.plist").write_bytes(plistlib.dumps({"ProductBuildVersion": "24A335"}))
    monkeypatch.setattr(driver_build, "_MACOS_VERSION_FILE", tmp_path / "version.plist")
    monkeypatch.setattr(driver_build, "sys", SimpleNamespace(platform="darwin"))
    assert [library.build for library in driver_build.identify_driver_libraries((), in_browser=False)] == [
        "macos:24A335"
    ]


@pytest.fixture(scope="module")
def gpu_machine_environment(tmp_path_factory):
    """Environment variables that simulate a render node and do not request software rendering."""
    directory = tmp_path_factory.mktemp("gpu")
    (directory / "node.c").write_text(
        "#include <fcntl.h>\n#include <string.h>\n#include <unistd.h>\n"
        "int access(const char *path, int mode) {\n"
        '    return strcmp(path, "/dev/dri/renderD128") ? faccessat(AT_FDCWD, path, mode, 0) : 0;\n'
        "}\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", directory / "node.c", "-o", directory / "node.so"], check=True)
    return NO_SOFTWARE_REQUEST | {"LD_PRELOAD": str(directory / "node.so")}


def test_native_software_renderer_requires_opt_in_on_gpu_machine(gpu_machine_environment):
    def run_native_backend(*options):
        command = ["xvfb-run", "-a", *BLENDCHECK_COMMAND, "run", SOURCE_OVER_CASE, "--backend", "native", *options]
        return subprocess.run(command, env=os.environ | gpu_machine_environment, capture_output=True).returncode

    assert (run_native_backend(), run_native_backend("--allow-software")) == (3, 0)


def test_chromium_swiftshader_requires_opt_in_on_gpu_machine(gpu_machine_environment):
    result = run_blendcheck(
        "run", SOURCE_OVER_CASE, "--backend", "chromium", env=gpu_machine_environment, expected_status=3
    )
    assert "--allow-software" in result.stderr


@pytest.mark.parametrize(
    ("options", "variables", "is_requested"),
    [
        ({}, {}, False),
        ({}, {"LIBGL_ALWAYS_SOFTWARE": "0"}, False),
        ({}, {"GALLIUM_DRIVER": "zink"}, False),
        ({}, {"LIBGL_ALWAYS_SOFTWARE": "true"}, True),
        ({}, {"GALLIUM_DRIVER": "softpipe"}, True),
        ({"backend": "osmesa"}, {}, True),
        ({"backend": "chromium", "browser_flags": ("--enable-unsafe-swiftshader",)}, {}, False),
        ({"backend": "chromium", "browser_flags": ("--use-angle=swiftshader",)}, {}, True),
    ],
)
def test_software_renderer_is_accepted_only_when_requested(options, variables, is_requested):
    machine = SimpleNamespace(
        is_software_device_selected=False, find_gpu=lambda: "a GPU", get_variable=lambda name: variables.get(name, "")
    )
    check_software_fallback("A hardware renderer", ConnectionOptions(**options), machine)
    with contextlib.nullcontext() if is_requested else pytest.raises(NoDriverError):
        check_software_fallback("llvmpipe", ConnectionOptions(**options), machine)
