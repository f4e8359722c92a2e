"""Builds the rerun commands in reports. Each command fails unless it runs on the same driver as the original run."""

import re
import shlex
import sys

from blendcheck.reports.store.records import RunHeader

# Differs from the default --out, so that a rerun does not overwrite the original run.
_RERUN_OUTPUT_DIRECTORY = "blendcheck-rerun"


def _quote_for_cmd(argument: str) -> str:
    """Quote `argument` for cmd.exe. Double quotes and percent signs cannot be escaped there, and become "?"."""
    return '"' + re.sub('["%]', "?", argument) + '"'


def quote_command(arguments: list[str]) -> str:
    """Join `arguments`, quoted for cmd.exe on Windows and for a POSIX shell elsewhere."""
    if sys.platform == "win32":
        return " ".join(
            argument if re.fullmatch(r"[\w./-]+", argument) else _quote_for_cmd(argument) for argument in arguments
        )
    return shlex.join(arguments)


def format_program_prefix(header: RunHeader) -> str:
    settings = [f"{name}={value}" for name, value in header.variables.items()]
    if sys.platform == "win32":
        return "".join(f"set {_quote_for_cmd(setting)} && " for setting in settings) + "blendcheck"
    return quote_command(["env", *settings, "blendcheck"]) if settings else "blendcheck"


def list_run_options(header: RunHeader) -> list[str]:
    options = list(header.options)
    for path in header.skip_files:
        options += ["--skips", path]
    if header.selection.seed:
        options += ["--seed", str(header.selection.seed)]
    if not header.libraries:
        options += ["--require-renderer", f"^{re.escape(header.driver.renderer)}$"]  # No build was recorded.
    else:
        options += ["--require-driver", header.fingerprint]
    return [*options, "--out", _RERUN_OUTPUT_DIRECTORY]


def format_case_command(header: RunHeader, *cases: str) -> str:
    return f"{format_program_prefix(header)} run {quote_command([*cases, *list_run_options(header)])}"


def format_batch_command(header: RunHeader, batch_index: int) -> str:
    selection = header.selection
    arguments = [*selection.globs, "--profile", selection.profile]
    for name in selection.formats:
        arguments += ["--format", name]
    if selection.state:
        mode_rgb, src_rgb, dst_rgb, mode_alpha, src_alpha, dst_alpha = selection.state.split(".")
        arguments += [
            "--func",
            f"{src_rgb},{dst_rgb},{src_alpha},{dst_alpha}",
            "--equation",
            f"{mode_rgb},{mode_alpha}",
        ]
    return format_case_command(header, *arguments, "--batch", str(batch_index))
