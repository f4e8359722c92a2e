"""The click options and parameter types that several commands share."""

import copy
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from blendcheck.conformance.defaults import DEFAULT_TIMEOUT, PROFILES
from blendcheck.runners.connection_options import APIS, BACKENDS, DEFAULT_BACKEND

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _NonEmptyPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


class StrictCommand(click.Command):
    """Rejects a single-valued option that is repeated with different values. By default, click uses the last value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        parameters = [copy.copy(parameter) for parameter in self.get_params(ctx)]
        options = [
            parameter
            for parameter in parameters
            if isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag)
        ]
        for option in options:
            option.multiple = True
        parser = click.Command(self.name, params=parameters, add_help_option=False).make_parser(ctx)
        values, _, _ = parser.parse_args(list(args))
        for option in options:
            value_count = len(set(values.get(option.name or "", ())))
            if value_count > 1:
                raise click.UsageError(f"{option.opts[0]} takes one value; got {value_count}", ctx)
        return super().parse_args(ctx, args)


class StrictGroup(click.Group):
    command_class = StrictCommand


def parse_shard(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
        raise click.BadParameter(f"expected K/N, such as 1/4; got {text!r}")
    return int(match[1]), int(match[2])


PATH_TYPE = _NonEmptyPath(path_type=Path)


def _compose_decorators(*decorators: Decorator) -> Decorator:
    def apply_decorators(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_decorators


def create_choice_type(choices: Iterable[str]) -> "click.Choice[str]":
    return click.Choice(list(choices), case_sensitive=False)


def create_out_option(default: str | None, help_text: str = "Output directory for the results.") -> Decorator:
    settings: dict[str, Any] = {"default": default} if default else {"required": True}
    return click.option("--out", type=PATH_TYPE, metavar="DIR", help=help_text, **settings)


def create_format_option(help_text: str) -> Decorator:
    return click.option("--format", "formats", multiple=True, metavar="NAME", help=help_text)


state_options = _compose_decorators(
    click.option(
        "--func",
        metavar="FACTORS",
        help="Select one blend state: two or four factors, in the order of glBlendFuncSeparate's parameters.",
    ),
    click.option("--equation", metavar="EQUATIONS", help="One or two blend equations for that state.  [default: add]"),
)
selection_options = _compose_decorators(
    click.argument("globs", nargs=-1, metavar="[GLOB]..."),
    click.option(
        "--profile",
        type=create_choice_type(PROFILES),
        default="standard",
        help="The set of cases that GLOB selects from.",
    ),
    create_format_option("Select only this format; with --profile exhaustive, every blend state on it."),
    state_options,
    click.option("--seed", default=0, help="Random seed for the input pixels."),
)
connection_options = _compose_decorators(
    click.option(
        "--backend",
        type=create_choice_type(BACKENDS),
        help=f"The interface that loads the driver.  [default: {DEFAULT_BACKEND}]",
    ),
    click.option(
        "--api", type=create_choice_type(APIS), help="The graphics API.  [default: gl, or webgl2 in a browser]"
    ),
    click.option(
        "--device", type=int, metavar="INDEX", help="EGL device index, from `blendcheck devices`.  [default: a GPU]"
    ),
    click.option("--driver-path", metavar="PATH", help="Load this driver build: a prefix, a library or a vendor file."),
    click.option(
        "--remote", metavar="COMMAND", help="Test a remote driver through the agent that this shell command starts."
    ),
    click.option("--browser-path", metavar="FILE", help="The browser to start, if it is not on PATH."),
    click.option(
        "--browser-flag", "browser_flags", multiple=True, metavar="FLAG", help="Pass this flag to the browser."
    ),
    click.option("--port", type=int, metavar="N", help="HTTP port for --backend browser.  [default: any]"),
    click.option("--allow-software", is_flag=True, help="Accept a software renderer even if a GPU is present."),
)
execution_options = _compose_decorators(
    click.option("--require-renderer", metavar="REGEX", help="Exit 3 unless GL_RENDERER matches."),
    click.option(
        "--require-driver", metavar="FINGERPRINT", help="Exit 3 unless the driver build has this fingerprint."
    ),
    click.option(
        "--jobs", "-j", type=int, metavar="N", help="Number of worker processes.  [default: the CPU count, up to 16]"
    ),
    click.option("--timeout", default=DEFAULT_TIMEOUT, metavar="SECONDS", help="Timeout for one driver call."),
    click.option("--in-process", is_flag=True, help="Run in one process with no timeout, for debugging."),
    click.option("--fail-fast", is_flag=True, help="Stop at the first failure."),
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Discard an unfinished run in --out.")
skips_option = click.option(
    "--skips", type=PATH_TYPE, multiple=True, metavar="FILE", help="Regular expressions of cases to skip."
)
criteria_options = _compose_decorators(
    click.option("--baseline", type=PATH_TYPE, metavar="FILE", help="Known failures, as `name,Status` lines."),
    skips_option,
    click.option(
        "--flakes", type=PATH_TYPE, multiple=True, metavar="FILE", help="Regular expressions of cases that may fail."
    ),
    click.option("--tolerances", type=PATH_TYPE, metavar="FILE", help="Custom error tolerances, in TOML."),
    click.option("--strict", is_flag=True, help="Require correct rounding."),
)
