"""Launches Chromium or Firefox on a URL, with a temporary profile and with background network traffic disabled."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from blendcheck.common.errors import NoDriverError

_EXECUTABLE_NAMES = {
    "chromium": (
        "chromium",
        "chromium-browser",
        "google-chrome",
        "google-chrome-stable",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
        "C:/Program Files/Google/Chrome/Application/chrome.exe",
        "C:/Program Files (x86)/Microsoft/Edge/Application/msedge.exe",
    ),
    "firefox": (
        "firefox-esr",
        "firefox",
        "/Applications/Firefox.app/Contents/MacOS/firefox",
        "C:/Program Files/Mozilla Firefox/firefox.exe",
    ),
}
_CHROMIUM_FLAGS = (
    "--headless",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-breakpad",
    "--disable-extensions",
    # blendcheck enforces --timeout itself. Unlike the GPU watchdog, it does not expire while the run is suspended.
    "--disable-gpu-watchdog",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Chromium requires this flag to provide WebGL on a machine without a GPU.
    "--enable-unsafe-swiftshader",
)
_FIREFOX_PREFERENCES = {
    "webgl.sanitize-unmasked-renderer": False,
    "dom.max_script_run_time": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "browser.shell.checkDefaultBrowser": False,
    "browser.aboutwelcome.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
}


def _is_snap(executable: Path) -> bool:
    """On Ubuntu, a snap's executable is a symbolic link to `snap`, or a shell script that runs a file in /snap/bin."""
    if executable.resolve().name == "snap":
        return True
    with executable.open("rb") as file:
        header = file.read(4096)
    return header.startswith(b"#!") and b"/snap/bin/" in header


def find_browser(backend: str, path: str | None) -> str:
    candidates = (path,) if path else _EXECUTABLE_NAMES[backend]
    executable = next(filter(None, map(shutil.which, candidates)), None)
    if not executable:
        location = f"at {path}" if path else "on PATH"
        install_hint = f"sudo apt-get install {_EXECUTABLE_NAMES[backend][0]}, or set --browser-path to the executable"
        raise NoDriverError(f"{backend} was not found {location}. On Debian: {install_hint}")
    if _is_snap(Path(executable)):
        raise NoDriverError(
            f"{executable} is a snap, which cannot use a profile in the temporary directory. Install the "
            "package from Google or Mozilla, or set --browser-path to another build"
        )
    return executable


def _start_virtual_display() -> str:
    """Start Xvfb and return its DISPLAY value. Firefox requires an X display for WebGL, even with --headless.

    Xvfb is terminated with the process group of the current process.
    """
    if not shutil.which("Xvfb"):
        raise NoDriverError(
            "Xvfb was not found, and Firefox requires it for WebGL. On Debian or Ubuntu: sudo apt-get install xvfb"
        )
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert server.stdout
    return f":{server.stdout.readline().strip()}"


def launch_browser(
    backend: str, executable: str, flags: tuple[str, ...], url: str, home_directory: Path
) -> "subprocess.Popen[bytes]":
    """Start the browser with its profile, temporary files and browser.log in `home_directory`."""
    profile_directory = home_directory / "profile"
    profile_directory.mkdir()
    # HOME is overridden below, so point Mesa's shader cache and XAUTHORITY to their original paths.
    cache_directory = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    default_variables = {"MESA_SHADER_CACHE_DIR": cache_directory, "XAUTHORITY": str(Path.home() / ".Xauthority")}
    overridden_variables = dict.fromkeys(
        ("HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), str(home_directory)
    )
    environment = default_variables | dict(os.environ) | overridden_variables
    if backend == "chromium":
        arguments = [*_CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}"]
        if sys.platform == "linux" and os.geteuid() == 0:
            arguments.append("--no-sandbox")
    else:
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _FIREFOX_PREFERENCES.items())
        (profile_directory / "user.js").write_text("\n".join(lines))
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            environment["DISPLAY"] = _start_virtual_display()
        arguments = ["--headless", "--no-remote", "--profile", str(profile_directory)]
    with (home_directory / "browser.log").open("wb") as log:
        return subprocess.Popen([executable, *arguments, *flags, url], env=environment, stdout=log, stderr=log)
