"""Console output: styled on a terminal, and plain text when redirected."""

import os
import sys
from collections.abc import Iterable

import click

from blendcheck.common.errors import InternalError


def open_closed_streams() -> None:
    """Open closed standard streams on /dev/null, so that a file opened later cannot reuse their file descriptors."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "r" if name == "stdin" else "w"))


def print_line(text: str | bytes, *, err: bool = False, nl: bool = True) -> None:
    """Print `text`. A broken pipe, as with `| head`, neither stops the run nor changes its exit status."""
    stream = sys.stderr if err else sys.stdout
    try:
        if isinstance(text, str):
            text = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        click.echo(text, err=err, nl=nl)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not err and not isinstance(error, BrokenPipeError):
            raise InternalError(f"cannot write to standard output: {error.strerror}") from None


def print_styled_lines(lines: Iterable[tuple[str, str]]) -> None:
    """Print each (text, style) pair of `lines`. A style is in Rich's syntax, such as "bold red"."""
    from rich.style import Style  # Imported here to keep --help fast.

    print_line("\n".join(Style.parse(style).render(text) for text, style in lines))
