"""The options that select a driver and a back end. The CLI imports this module for --help, so avoid slow imports."""

import sys
from dataclasses import dataclass
from pathlib import Path

from blendcheck.common.errors import InputError, create_unknown_name_error
from blendcheck.common.redaction import FLAG_PLACEHOLDER, REMOTE_PLACEHOLDER, redact_arguments

BROWSER_APIS = ("webgl2", "webgl1")
# The first API of each back end is its default.
BACKENDS = {
    "egl": ("gl", "gles3", "gles2"),
    "osmesa": ("gl",),
    "native": ("gl",),
    "chromium": BROWSER_APIS,
    "firefox": BROWSER_APIS,
    "browser": BROWSER_APIS,
}
DEFAULT_BACKEND = "egl" if sys.platform == "linux" else "native"
MAX_PORT = 65535
APIS = tuple(dict.fromkeys(api for apis in BACKENDS.values() for api in apis))


@dataclass(frozen=True)
class ConnectionOptions:
    backend: str = ""  # Empty for the platform's default.
    api: str = ""  # Empty for the back end's default.
    device: int | None = None  # The EGL device index. None selects a GPU, if there is one.
    driver_path: str | None = None
    browser_path: str | None = None
    browser_flags: tuple[str, ...] = ()
    port: int = 0
    remote: str | None = None  # A shell command that starts an agent.
    allow_software: bool = False  # Accept a software renderer on a machine that has a GPU.

    def __post_init__(self) -> None:
        object.__setattr__(self, "backend", self.backend or ("egl" if self.remote else DEFAULT_BACKEND))
        if self.backend not in BACKENDS:
            raise create_unknown_name_error("back end", str(self.backend), BACKENDS)
        apis = BACKENDS[self.backend]
        object.__setattr__(self, "api", self.api or apis[0])
        if self.api not in apis:
            raise InputError(f"--backend {self.backend} does not support --api {self.api!r}; use {', '.join(apis)}")
        is_valid_index = isinstance(self.device, int) and self.device >= 0
        if self.device is not None and not (is_valid_index and self.backend == "egl"):
            raise InputError(
                f"--device must be a non-negative EGL device index, and needs --backend egl; got --device "
                f"{self.device!r} with --backend {self.backend}"
            )
        for option, path in (("--driver-path", self.driver_path), ("--browser-path", self.browser_path)):
            if path is not None and not path.strip():
                raise InputError(f"{option} must be a non-empty path; got {path!r}. Check for an unset variable")
        if (self.browser_path or self.browser_flags) and self.backend not in ("chromium", "firefox"):
            raise InputError("--browser-path and --browser-flag need --backend chromium or firefox")
        if self.remote is not None and not (isinstance(self.remote, str) and self.remote.strip()):
            raise InputError(f"--remote must be a non-empty shell command; got {self.remote!r}")
        if self.remote == REMOTE_PLACEHOLDER or FLAG_PLACEHOLDER in self.browser_flags:
            raise InputError(
                f"{REMOTE_PLACEHOLDER} and {FLAG_PLACEHOLDER} are placeholders; replace them with the values of "
                "--remote and --browser-flag from the original run"
            )
        if self.remote and (self.backend != "egl" or self.driver_path):
            raise InputError(
                "--remote needs --backend egl, and cannot be combined with --driver-path. To select a driver build, "
                "set LD_LIBRARY_PATH in the --remote command"
            )
        if self.driver_path and sys.platform != "linux":
            raise InputError("--driver-path works only on Linux")
        if not isinstance(self.port, int) or not 0 <= self.port <= MAX_PORT:
            raise InputError(f"--port must be an integer from 0 to {MAX_PORT}; got {self.port!r}")
        if self.port and not self.is_manual_browser:
            raise InputError("--port needs --backend browser")
        if self.driver_path and self.is_manual_browser:
            raise InputError("--driver-path cannot be used with --backend browser, because you start that browser")
        if self.driver_path and not Path(self.driver_path).exists():
            raise InputError(f"--driver-path {self.driver_path} does not exist")

    @property
    def is_browser(self) -> bool:
        return self.api in BROWSER_APIS

    @property
    def is_manual_browser(self) -> bool:
        """True for --backend browser: the user opens one browser, and blendcheck cannot restart it."""
        return self.backend == "browser"

    def to_arguments(self) -> list[str]:
        """Return the equivalent command-line arguments, with a placeholder for each value that may be a secret."""
        arguments = []
        if self.backend != DEFAULT_BACKEND:
            arguments += ["--backend", self.backend]
        if self.api != BACKENDS[self.backend][0]:
            arguments += ["--api", self.api]
        if self.device is not None:
            arguments += ["--device", str(self.device)]
        if self.driver_path:
            arguments += ["--driver-path", self.driver_path]
        if self.remote:
            arguments += ["--remote", self.remote]
        if self.allow_software:
            arguments.append("--allow-software")
        if self.browser_path:
            arguments += ["--browser-path", self.browser_path]
        return redact_arguments(arguments + [f"--browser-flag={flag}" for flag in self.browser_flags])
