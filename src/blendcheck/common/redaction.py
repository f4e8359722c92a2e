"""Redacts the values of `--remote` and `--browser-flag`, which may contain secrets, from run files and messages."""

import re
from collections.abc import Iterable

REMOTE_PLACEHOLDER = "<command>"
FLAG_PLACEHOLDER = "<flag>"
# The flags that select a driver (docs/webgl.md) are not redacted: they contain no arbitrary text, and rerun commands
# require them.
_PUBLIC_FLAG = re.compile(
    r"--use-angle=(swiftshader|gl|gles|gl-egl|gles-egl|vulkan|metal|d3d11)"
    r"|--ignore-gpu-blocklist|--disable-gpu|--disable-gpu-driver-bug-workarounds"
)
_FLAG_OPTION = "--browser-flag="
_MIN_SECRET_LENGTH = 4  # Replacing a shorter value, such as "1", would corrupt unrelated log text.


def redact_browser_log(log: str, flags: Iterable[str]) -> str:
    """Replace each non-public flag of `flags`, and its value, with FLAG_PLACEHOLDER in `log`."""
    for flag in flags:
        for text in (flag, flag.partition("=")[2]):
            if len(text) >= _MIN_SECRET_LENGTH and not _PUBLIC_FLAG.fullmatch(flag):
                log = log.replace(text, FLAG_PLACEHOLDER)
    return log


def redact_arguments(arguments: list[str]) -> list[str]:
    """Return the `blendcheck run` `arguments` with the remote command and non-public browser flags redacted."""
    redacted = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous == "--remote":
            redacted.append(REMOTE_PLACEHOLDER)
        elif argument.startswith(_FLAG_OPTION) and not _PUBLIC_FLAG.fullmatch(argument.removeprefix(_FLAG_OPTION)):
            redacted.append(_FLAG_OPTION + FLAG_PLACEHOLDER)
        else:
            redacted.append(argument)
    return redacted
