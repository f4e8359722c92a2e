import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from forked_cli import run_cli
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

from blendcheck.runners.browser.launch import find_browser

ROOT = Path(__file__).parents[1]
BLENDCHECK_COMMAND = [sys.executable, "-m", "blendcheck"]
_PLANTING_PATH = os.pathsep.join(filter(None, (str(ROOT / "tests" / "planting"), os.environ.get("PYTHONPATH"))))
SOFTPIPE = {"GALLIUM_DRIVER": "softpipe"}
PLAIN_ES2 = {"MESA_GLES_VERSION_OVERRIDE": "2.0", "MESA_EXTENSION_OVERRIDE": "-GL_ARB_blend_func_extended"}
ZINK = {"GALLIUM_DRIVER": "zink", "MESA_LOADER_DRIVER_OVERRIDE": "zink"}
NO_SOFTWARE_REQUEST = {"LIBGL_ALWAYS_SOFTWARE": "", "GALLIUM_DRIVER": ""}
NO_DRIVER = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json"}
SNORM_CASE = "blend.rgba8_snorm.add.one.one.add.one.one.negative"  # Fails on softpipe.
SNORM_ALPHA_CASE = "blend.rgba8_snorm.add.one.one.add.one.one_minus_src_alpha.negative"  # Fails on llvmpipe too.
# The --timeout, in seconds, of tests that inject a hang. A softpipe call takes milliseconds, and a timeout is reported
# only if it recurs, so this short value is safe.
TIMEOUT = 2
STRICT_CC_COMMAND = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SOURCE_OVER_CASE = "blend.rgba8.add.src_alpha.one_minus_src_alpha.add.src_alpha.one_minus_src_alpha"
# Each of these cases has a different format, and is therefore in a separate batch.
FOUR_BATCH_CASES = [SOURCE_OVER_CASE.replace("rgba8", name) for name in ("rgba8", "rgb8", "rgb565", "rgba4")]
# llvmpipe compiles every state, so the tests run only the groups in which it has bugs, and a sample of the rest.
LLVMPIPE_GLOBS = (
    "blend.rgba8_snorm.*",
    "blend.r32f.add.*",
    "blend.rgba8.add.one.*",
    "advanced.[es]*.*[re]",
    "dual_source.error.*",
    "multisample.rgba8.per_sample",
    "api.limits.*",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=120_000)

# The tests are written for Mesa's software drivers, also on a machine that has a GPU.
os.environ["LIBGL_ALWAYS_SOFTWARE"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# A shell's background job ignores SIGINT. Restore the handler, or the runs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def get_fault_environment(fault):
    """Return the environment variables that inject `planting.faults.FAULTS[fault]` into every worker."""
    return {"PYTHONPATH": _PLANTING_PATH, "PLANTED_FAULT": fault}


def get_page_fault_environment(script):
    return {"PYTHONPATH": _PLANTING_PATH, "PLANTED_SCRIPT": script}


def enable_gate(environment):
    """Return `environment` with a gate that blocks each worker at its third non-control batch until `open_gate`."""
    return environment | {"PYTHONPATH": _PLANTING_PATH, "PLANTED_GATE": "1"}


def wait_for_gate():
    wait_until(Path("gate-reached").exists)


def open_gate():
    Path("gate-open").touch()


def suspend_past_timeout(processes, resume_interval=0):
    """Suspend `processes` at the gate, open it, and resume them in order after more than 2 * TIMEOUT seconds."""
    assert processes
    for process in processes:
        process.suspend()
    open_gate()
    time.sleep(2 * TIMEOUT + 1)
    for process in processes:
        process.resume()
        time.sleep(resume_interval)


def run_blendcheck(*arguments, env=None, expected_status=None):
    result = run_cli(list(map(str, arguments)), os.environ | (env or {}))
    result.output = result.stdout + result.stderr
    assert "Traceback" not in result.output, result.output
    assert "Warning:" not in result.output, result.output
    assert expected_status in (None, result.returncode), result.output
    return result


def start_blendcheck(*arguments, env=None):
    command = [*BLENDCHECK_COMMAND, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | (env or {}), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def find_system_library(name):
    return next(Path("/usr/lib").glob(f"*/{name}"))


def read_statuses(directory):
    return dict(line.split(",")[:2] for line in (directory / "results.csv").read_text().splitlines())


def read_summary(directory):
    return json.loads((directory / "run.json").read_text())


def find_marked_processes(marker):
    """Return the other running processes whose environment or command line contains `marker`."""
    processes = []
    for process in psutil.process_iter(["environ", "cmdline", "status"]):
        strings = [*(process.info["environ"] or {}).values(), *(process.info["cmdline"] or [])]
        if (
            process.pid != os.getpid()
            and process.info["status"] != "zombie"
            and any(marker in string for string in strings)
        ):
            processes.append(process)
    return processes


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_printed_command(command, env=None):
    """Run the shell `command` from a report, with this interpreter's `blendcheck` first on PATH."""
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, env=os.environ | path | (env or {}), capture_output=True, text=True)


def compile_and_run(source, env=None):
    subprocess.run(["cc", "-Wall", "-Werror", source, "-o", "reproducer", "-lEGL", "-ldl"], check=True)
    return subprocess.run(["./reproducer"], capture_output=True, text=True, env=os.environ | (env or {}))


def get_shared_run(tmp_path_factory, name, *arguments, env=None):
    """Return the output directory of the failing run `name`. The first pytest-xdist worker that needs it creates it."""
    base_directory = tmp_path_factory.getbasetemp()
    output_directory = (base_directory.parent if os.environ.get("PYTEST_XDIST_WORKER") else base_directory) / name
    with FileLock(f"{output_directory}.lock"):
        if not (output_directory / "run.json").exists():
            run_blendcheck("run", *arguments, "--jobs", 2, "--out", output_directory, env=env, expected_status=1)
    return output_directory


@pytest.fixture(scope="session")
def softpipe_run(tmp_path_factory):
    return get_shared_run(tmp_path_factory, "softpipe", env=SOFTPIPE)


@pytest.fixture(scope="session")
def llvmpipe_run(tmp_path_factory):
    return get_shared_run(tmp_path_factory, "llvmpipe", *LLVMPIPE_GLOBS)


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    directory = tmp_path_factory.mktemp("agent")
    run_blendcheck("agent", "--out", directory, expected_status=0)
    subprocess.run([*STRICT_CC_COMMAND, directory / "agent.c", "-o", directory / "agent", "-ldl"], check=True)
    return directory / "agent"


@pytest.fixture(scope="session")
def chromium():
    """The system's Chromium, launched through Playwright with SwiftShader."""
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--use-angle=swiftshader"]
        yield playwright.chromium.launch(executable_path=find_browser("chromium", None), args=flags)


@pytest.fixture
def page(chromium):
    errors = []
    with chromium.new_context() as context:
        context.set_default_timeout(120_000)
        browser_page = context.new_page()
        browser_page.on("pageerror", lambda error: errors.append(error))
        yield browser_page
    assert not errors
