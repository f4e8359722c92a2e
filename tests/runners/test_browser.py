"""Tests of the WebGL back ends in Chromium and Firefox."""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import tempfile
import time

import psutil
import pytest
from conftest import (
    FOUR_BATCH_CASES,
    SOURCE_OVER_CASE,
    TIMEOUT,
    enable_gate,
    find_marked_processes,
    get_page_fault_environment,
    open_gate,
    read_statuses,
    read_summary,
    run_blendcheck,
    start_blendcheck,
    suspend_past_timeout,
    wait_for_gate,
    wait_until,
)
from playwright.sync_api import expect

import blendcheck
from blendcheck.runners.browser.address import PageAddress, create_token
from blendcheck.runners.browser.launch import launch_browser
from blendcheck.runners.browser.server import MAX_REQUEST_BYTES, PageServer
from blendcheck.runners.progress import SharedProgress

SWAPPED_CONSTANT_SCRIPT = """{
  const prototype = WebGL2RenderingContext.prototype, original = prototype.blendColor;
  prototype.blendColor = function(r, g, b, a) { original.call(this, r, a, b, g); };
}"""
FAILING_CASE = "blend.rgba8.add.dst_color.zero.add.dst_color.zero"
# Selects a batch in which FAILING_CASE is not the first case.
FAILING_BATCH = "blend.rgba8.add.*.zero.*", "--profile", "quick"
LOSE_CONTEXT_SCRIPT = 'this.getExtension("WEBGL_lose_context").loseContext();'
CHROMIUM_OPTIONS = ("--backend", "chromium", "--browser-flag=--use-angle=swiftshader")


def build_fault_script(statement):
    """Return a script that runs `statement` whenever the page sets the factors of FAILING_CASE."""
    return f"""{{
      const prototype = WebGL2RenderingContext.prototype, original = prototype.blendFuncSeparate;
      prototype.blendFuncSeparate = function(...factors) {{
        if (factors.join() === [this.DST_COLOR, this.ZERO, this.DST_COLOR, this.ZERO].join()) {{ {statement} }}
        original.call(this, ...factors);
      }};
    }}"""


@pytest.fixture
def tmpdir_environment():
    """An environment with a private TMPDIR. Teardown checks that no file remains in it and no process refers to it.

    The path is short, because browsers create Unix sockets in TMPDIR.
    """
    with tempfile.TemporaryDirectory(prefix="bc") as directory:
        yield {"TMPDIR": directory}
        wait_until(lambda: not find_marked_processes(directory) and not os.listdir(directory))


@pytest.mark.parametrize("api", ["webgl1", "webgl2"])
def test_quick_profile_passes_on_swiftshader(tmp_path, tmpdir_environment, api):
    run_blendcheck(
        "run",
        *CHROMIUM_OPTIONS,
        "--api",
        api,
        "--profile",
        "quick",
        "--out",
        tmp_path,
        env=tmpdir_environment,
        expected_status=0,
    )
    statuses = read_statuses(tmp_path)
    assert "SwiftShader" in read_summary(tmp_path)["driver"]["renderer"]
    assert statuses["target.window.rgb8.factors_0"] == statuses["api.before_extensions"] == "Pass"
    for name in (
        "indexed.example",
        "indexed.initial",
        "indexed.call.func_separate.oes",
        "indexed.error.past_limit.mask.oes",
    ):
        assert statuses[name] == ("Pass" if api == "webgl2" else "Skip")


def test_chromium_enforces_constant_factor_restrictions(tmp_path, tmpdir_environment):
    run_blendcheck(
        "run",
        "*.constant_pair.*",
        "indexed.constants_across*",
        *CHROMIUM_OPTIONS,
        "--out",
        tmp_path,
        env=tmpdir_environment,
        expected_status=0,
    )
    assert set(read_statuses(tmp_path).values()) == {"Pass"}


def test_firefox_runs_without_display_and_removes_its_profile(tmp_path, tmpdir_environment):
    (home := tmp_path / "home").mkdir()
    run_blendcheck(
        "run",
        SOURCE_OVER_CASE,
        "indexed.example",
        "scene.rgb565.over.after_copy",
        "--backend",
        "firefox",
        "--jobs",
        "1",
        "--out",
        tmp_path,
        env=tmpdir_environment | {"DISPLAY": "", "HOME": str(home)},
        expected_status=0,
    )
    assert "Firefox" in read_summary(tmp_path)["driver"]["version"]
    assert all(
        "mesa_shader_cache" in path.name or path.name == ".cache" for path in [*home.glob("*"), *home.glob("*/*")]
    )


def test_injected_fault_is_detected_and_html_reproducer_fails(tmp_path, tmpdir_environment, page):
    env = tmpdir_environment | get_page_fault_environment(SWAPPED_CONSTANT_SCRIPT)
    run_blendcheck(
        "run", "blend.rgba8.*", *CHROMIUM_OPTIONS, "--profile", "quick", "--out", "out", env=env, expected_status=1
    )
    finding = read_summary(tmp_path / "out")["findings"][0]
    assert "green and alpha are swapped" in finding["summary"]
    run_blendcheck("explain", finding["examples"][0]["case"], "--run", "out", env=env, expected_status=0)
    (reproducer,) = (tmp_path / "out" / "reproducers").iterdir()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(reproducer.as_uri())
    expect(page.locator("#verdict")).to_contain_text("PASS")
    page.add_init_script(SWAPPED_CONSTANT_SCRIPT)
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("FAIL")
    expect(page.locator("body")).to_contain_text("SwiftShader")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    "case",
    [
        "indexed.example",
        "indexed.initial",
        "multisample.rgb10_a2.shared_edge",
        "target.window.rgb8.masked",
        "scene.rgba8.over.cube_face.depth_written.scissored.indexed.after_other_context",
    ],
)
def test_html_reproducer_passes_in_conformant_browser(tmp_path, page, case):
    run_blendcheck("explain", case, "--api", "webgl2", "--out", tmp_path, expected_status=0)
    page.goto((tmp_path / "reproducers" / f"{case}.html").as_uri())
    expect(page.locator("#verdict")).to_contain_text("PASS")


@pytest.mark.parametrize("process_flag", ["--headless", "--type=gpu-process"])
@pytest.mark.browser_recovery
def test_killed_browser_is_restarted_without_crash_status(tmp_path, tmpdir_environment, process_flag):
    process = start_blendcheck(
        "run", *FOUR_BATCH_CASES, *CHROMIUM_OPTIONS, "--jobs", "1", "--out", "out", env=enable_gate(tmpdir_environment)
    )
    wait_for_gate()
    browser_processes = find_marked_processes(tmpdir_environment["TMPDIR"])
    next(child for child in browser_processes if process_flag in " ".join(child.info["cmdline"])).kill()
    open_gate()
    process.communicate()
    assert read_statuses(tmp_path / "out") == dict.fromkeys(FOUR_BATCH_CASES, "Pass")
    assert len(read_summary(tmp_path / "out")["unconfirmed"]) == 1


@pytest.mark.browser_recovery
def test_blocking_webgl_call_times_out(tmp_path, tmpdir_environment):
    env = tmpdir_environment | get_page_fault_environment(build_fault_script("for (;;);"))
    secret_flag = "--browser-flag=--proxy-credentials=hunter2"
    result = run_blendcheck(
        "run", FAILING_CASE, *CHROMIUM_OPTIONS, secret_flag, "--timeout", TIMEOUT, "--out", "out", env=env
    )
    assert read_statuses(tmp_path / "out") == {FAILING_CASE: "Timeout"}
    assert "--browser-flag=--use-angle=swiftshader '--browser-flag=<flag>'" in result.stdout
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "out").glob("*.*"))


def test_browser_flags_are_redacted_from_log(tmp_path):
    (tmp_path / "browser").write_text('#!/bin/sh\necho "cannot use $*"\nexit 1\n')
    (tmp_path / "browser").chmod(0o755)
    result = run_blendcheck(
        "run",
        SOURCE_OVER_CASE,
        *CHROMIUM_OPTIONS,
        "--browser-path",
        "./browser",
        "--browser-flag=--key=hunter2",
        expected_status=3,
    )
    assert "<flag>" in result.stderr
    assert "hunter2" not in result.output


def test_failed_job_does_not_leak_gl_state(tmp_path, tmpdir_environment):
    failing_case = "scene.rgba8.over.scissored.after_mipmap"
    env = tmpdir_environment | get_page_fault_environment("delete WebGL2RenderingContext.prototype.generateMipmap")
    run_blendcheck(
        "run",
        failing_case,
        SOURCE_OVER_CASE,
        *CHROMIUM_OPTIONS,
        "--jobs",
        1,
        "--out",
        "out",
        env=env,
        expected_status=1,
    )
    assert read_statuses(tmp_path / "out") == {failing_case: "Fail", SOURCE_OVER_CASE: "Pass"}


@pytest.mark.parametrize("repeats_signal", [False, True])
@pytest.mark.browser_recovery
def test_killing_blendcheck_terminates_browser(tmp_path, tmpdir_environment, repeats_signal):
    """The kernel sends the parent-death signal once for each parent thread to which the worker is reparented."""
    process = start_blendcheck(
        "run", *FOUR_BATCH_CASES, *CHROMIUM_OPTIONS, "--jobs", "1", "--out", "out", env=enable_gate(tmpdir_environment)
    )
    wait_for_gate()
    assert any(
        "chromium" in " ".join(child.info["cmdline"]) for child in find_marked_processes(tmpdir_environment["TMPDIR"])
    )
    (worker,) = psutil.Process(process.pid).children()
    process.kill()
    deadline = time.monotonic() + 10
    with contextlib.suppress(psutil.NoSuchProcess):
        while repeats_signal and worker.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            worker.terminate()
            time.sleep(0.002)
    process.communicate()


def start_manual_browser_run(page, *arguments, env=None):
    process = start_blendcheck("run", *arguments, "--backend", "browser", "--out", "out", env=env)
    page.goto(re.search(r"http://\S+", process.stdout.readline())[0].rstrip("/"))
    return process


@pytest.mark.parametrize(
    ("script", "case", "expected_status", "expected_texts"),
    [
        ("", SOURCE_OVER_CASE, 0, ["Conforms", "1 Pass", "SwiftShader"]),
        (
            SWAPPED_CONSTANT_SCRIPT,
            "mask.clear sequence.constant.src_rgb.*",
            1,
            ["Does not conform", "Fail", "1. the constant's green and alpha are swapped (4 cases on rgba8"],
        ),
        ("", "advanced.rgba8.screen", 2, ["Nothing was tested"]),
        (
            "HTMLCanvasElement.prototype.getContext = () => null",
            SOURCE_OVER_CASE,
            3,
            ["No usable driver", "cannot create a webgl2 context"],
        ),
        (build_fault_script(LOSE_CONTEXT_SCRIPT), FAILING_CASE, 1, ["Does not conform", "1 Crash"]),
    ],
    ids=["pass", "failure", "no cases", "no WebGL", "lost context"],
)
def test_page_shows_final_status(page, script, case, expected_status, expected_texts):
    page.add_init_script(script)
    process = start_manual_browser_run(page, *case.split())
    process.communicate()
    assert process.returncode == expected_status
    for expected_text in expected_texts:
        expect(page.locator("body")).to_contain_text(expected_text)


@pytest.mark.parametrize(
    ("stop_signal", "expected_status", "expected_text"),
    [(signal.SIGINT, 130, "Interrupted"), (signal.SIGKILL, -9, "Stopped")],
)
@pytest.mark.browser_recovery
def test_page_shows_progress_and_interruption(page, stop_signal, expected_status, expected_text):
    process = start_manual_browser_run(page, "blend.rgba8.*", env=enable_gate({}))
    wait_for_gate()
    expect(page.locator("#lines")).to_contain_text(re.compile(r"\d of [\d,]+ cases"))
    process.send_signal(stop_signal)
    open_gate()
    process.communicate()
    assert process.returncode == expected_status
    expect(page.locator("#status")).to_contain_text(expected_text)


def test_run_continues_after_tab_reload(tmp_path, page):
    process = start_manual_browser_run(page, *FOUR_BATCH_CASES, env=enable_gate({}))
    wait_for_gate()
    page.reload()
    open_gate()
    process.communicate()
    assert (process.returncode, set(read_statuses(tmp_path / "out").values())) == (0, {"Pass"})


@pytest.mark.browser_recovery
def test_reconnection_from_different_browser_is_rejected(tmp_path, chromium, page):
    process = start_manual_browser_run(page, *FOUR_BATCH_CASES, env=enable_gate({}))
    wait_for_gate()
    url = page.url
    page.close()
    with chromium.new_context(user_agent="Another browser") as context:
        other_page = context.new_page()
        other_page.goto(url)
        open_gate()
        assert "different driver" in process.communicate()[0]
        expect(other_page.locator("#status")).to_contain_text("Incomplete")
    assert process.returncode == 3
    assert [read_statuses(tmp_path / "out")[case] for case in FOUR_BATCH_CASES] == [
        "Pass",
        "Pass",
        "Missing",
        "Missing",
    ]


@pytest.mark.browser_recovery
def test_suspended_tab_does_not_time_out(tmp_path, page):
    process = start_manual_browser_run(page, *FOUR_BATCH_CASES, "--timeout", TIMEOUT, env=enable_gate({}))
    wait_for_gate()
    renderers = [child for child in psutil.Process().children(True) if "--type=renderer" in " ".join(child.cmdline())]
    suspend_past_timeout(renderers)
    process.communicate()
    assert (process.returncode, read_summary(tmp_path / "out")["unconfirmed"]) == (0, {})


@pytest.mark.browser_recovery
def test_context_loss_is_attributed_to_triggering_case(tmp_path, page):
    page.add_init_script(build_fault_script(LOSE_CONTEXT_SCRIPT))
    start_manual_browser_run(page, *FAILING_BATCH).communicate()
    statuses = read_statuses(tmp_path / "out")
    assert blendcheck.list_cases(FAILING_BATCH[0], profile="quick").index(FAILING_CASE) > 0
    assert statuses == {name: "Crash" if name.startswith(FAILING_CASE) else "Pass" for name in statuses}


@pytest.mark.browser_recovery
def test_resume_advances_when_context_creation_fails_after_crash(tmp_path, page):
    """Chromium disables WebGL for a page that has crashed the GPU process."""
    page.add_init_script(
        build_fault_script(LOSE_CONTEXT_SCRIPT + "HTMLCanvasElement.prototype.getContext = () => null;")
    )
    attempts = []
    for _ in range(3):
        process = start_manual_browser_run(
            page, "control.rg8", "control.rgba8", FAILING_CASE, SOURCE_OVER_CASE, "--resume"
        )
        process.communicate()
        summary = read_summary(tmp_path / "out")
        expect(page.locator("#status")).to_have_text(summary["verdict"])
        attempts.append((process.returncode, summary["totals"]["Pass"], summary["totals"]["Crash"]))
    assert attempts == [(3, 2, 0), (1, 2, 1), (1, 3, 1)]


@pytest.mark.browser_recovery
def test_closed_tab_is_not_reported_as_driver_crash(tmp_path, page):
    process = start_manual_browser_run(page, *FOUR_BATCH_CASES, env=enable_gate({}))
    wait_for_gate()
    page.close()
    open_gate()
    process.communicate()
    assert read_summary(tmp_path / "out")["verdict"].startswith("Incomplete")
    assert set(read_statuses(tmp_path / "out").values()) == {"Pass", "Missing"}


def test_snap_browser_is_rejected_with_install_hint(tmp_path):
    (tmp_path / "firefox").write_text('#!/bin/sh\nexec /snap/bin/firefox "$@"\n')
    (tmp_path / "firefox").chmod(0o755)
    assert (
        "is a snap"
        in run_blendcheck("run", "--backend", "firefox", "--browser-path", "./firefox", expected_status=3).stderr
    )


def test_missing_browser_or_webgl_exits_3(tmpdir_environment):
    assert (
        "apt-get install chromium"
        in run_blendcheck("run", *CHROMIUM_OPTIONS, env={"PATH": "/nonexistent"}, expected_status=3).stderr
    )
    result = run_blendcheck(
        "run",
        SOURCE_OVER_CASE,
        *CHROMIUM_OPTIONS,
        "--browser-flag=--disable-3d-apis",
        env=tmpdir_environment,
        expected_status=3,
    )
    assert "cannot create a webgl2 context" in result.stderr


def test_no_sandbox_flag_is_passed_only_as_root(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: command)
    for user_id in (0, 1000):
        monkeypatch.setattr(os, "geteuid", lambda user_id=user_id: user_id)
        (home := tmp_path / str(user_id)).mkdir()
        assert ("--no-sandbox" in launch_browser("chromium", "chromium", (), "about:blank", home)) == (user_id == 0)


def test_server_rejects_invalid_token_host_and_content_length():
    server = PageServer(PageAddress(0, create_token()), SharedProgress())

    def get_http_status(method, path, **headers):
        connection = http.client.HTTPConnection(*server.server_address, timeout=300)
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        with connection.getresponse() as response:
            connection.close()
            return response.status

    try:
        assert server.server_address[0] == "127.0.0.1"
        assert get_http_status("GET", f"/{server.token}/") == 200
        assert get_http_status("GET", f"/{server.token}/", Host="localhost:1234") == 200
        assert (
            get_http_status("GET", "/")
            == get_http_status("GET", f"/{server.token[:-1]}/")
            == get_http_status("POST", "/x/next")
            == 403
        )
        assert get_http_status("GET", f"/{server.token}/", Host="rebound.example") == 403
        assert get_http_status("POST", f"/{server.token}/next", Content_Length=str(MAX_REQUEST_BYTES + 1)) == 413
    finally:
        server.shutdown()
        server.server_close()
