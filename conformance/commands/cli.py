"""The click commands. Each command imports its dependencies when it runs, so that --help is fast."""

import errno
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from blendcheck.common.errors import BlendcheckError, InputError, InternalError, NoDriverError
from blendcheck.conformance.commands import arguments
from blendcheck.conformance.commands.arguments import PATH_TYPE
from blendcheck.conformance.commands.console import open_closed_streams, print_line, print_styled_lines
from blendcheck.conformance.defaults import DEFAULT_HUNT_SECONDS, DEFAULT_OUTPUT_DIRECTORY
from blendcheck.runners.connection_options import APIS, ConnectionOptions

if TYPE_CHECKING:
    from blendcheck.conformance.runs.run_reader import Run

_EXIT_INTERRUPTED = 130
_MAX_HUNT_SECONDS = 7 * 24 * 3600
_VIEWS = ("terminal", "html", "markdown", "junit")
_RESOURCE_ERRNOS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN)


def _print_summary_and_exit(run: "Run", output_directory: Path, *, show_driver: bool = True) -> NoReturn:
    from blendcheck.common.formatting import escape_control_characters
    from blendcheck.reports.views.terminal import format_driver_lines, format_summary_lines

    *lines, verdict = format_summary_lines(run.summary)
    driver_lines = format_driver_lines(run.summary.driver) if show_driver else []
    report_line = (escape_control_characters(f"Report: {output_directory / 'report.html'}"), "")
    print_styled_lines([*driver_lines, *lines, report_line, verdict])
    sys.exit(run.summary.exit_status)


@click.group(
    cls=arguments.StrictGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)
@click.version_option(package_name="blendcheck")
def cli() -> None:
    """Check that an OpenGL, OpenGL ES or WebGL driver blends as the specification says.

    Exit status: 0 conforms; 1 does not; 2 bad usage or input, or nothing was tested; 3 no usable driver, or it
    became unavailable; 4 blendcheck itself failed.

    In reports, a code is an integer texel value, so an error of 1 code is 1 LSB. A slot is a parameter of
    glBlendFuncSeparate: srcRGB, dstRGB, srcAlpha or dstAlpha.
    """


@cli.command("run")
@arguments.selection_options
@arguments.create_out_option(DEFAULT_OUTPUT_DIRECTORY)
@arguments.connection_options
@arguments.execution_options
@arguments.criteria_options
@click.option("--shard", default="1/1", callback=arguments.parse_shard, metavar="K/N", help="Run shard K of N.")
@click.option("--batch", "only_batch", type=int, metavar="N", help="Run only batch N of the selection.")
@click.option("--resume", is_flag=True, help="Resume the unfinished run in --out.")
@arguments.overwrite_option
def run_cases(**settings: Any) -> None:
    """Test a driver. A GLOB selects cases of the profile; a full case name runs any legal state or any scene."""
    from blendcheck.conformance.commands.progress import ProgressDisplay
    from blendcheck.conformance.execution.run_options import RunOptions
    from blendcheck.conformance.runs.live_run import run_selection

    options = RunOptions.from_settings(**settings)
    _print_summary_and_exit(run_selection(options, ProgressDisplay()), options.out, show_driver=False)


@cli.command("hunt")
@click.option("--seconds", default=DEFAULT_HUNT_SECONDS, metavar="N", help="Time limit for generating cases.")
@click.option(
    "--cases",
    "case_count",
    type=click.IntRange(1),
    metavar="N",
    help="Stop after N cases, or at the time limit.",
)
@click.option("--seed", type=int, metavar="N", help="Random seed for the cases and their pixels.  [default: random]")
@arguments.create_format_option("Select only this format.")
@arguments.create_out_option(DEFAULT_OUTPUT_DIRECTORY)
@arguments.connection_options
@arguments.execution_options
@arguments.criteria_options
@arguments.overwrite_option
def hunt_failures(seconds: float, case_count: int | None, seed: int | None, **settings: Any) -> None:
    """Hunt for failures (fuzzing): test random call sequences, and reduce each failure. Intended for a nightly job."""
    import secrets

    from blendcheck.conformance.commands.progress import ProgressDisplay
    from blendcheck.conformance.execution.run_options import RunOptions
    from blendcheck.conformance.runs import live_run

    if not 0 < seconds <= _MAX_HUNT_SECONDS:
        raise InputError(f"--seconds takes a number above 0, and up to {_MAX_HUNT_SECONDS:,}; got {seconds:g}")
    if seed is None:
        seed = secrets.randbelow(1_000_000)
    options = RunOptions.from_settings(seed=seed, **settings)
    _print_summary_and_exit(
        live_run.run_hunt(options, seconds, case_count, ProgressDisplay()), options.out, show_driver=False
    )


@cli.command("list")
@arguments.selection_options
def list_cases(**settings: Any) -> None:
    """Print the names of the selected cases."""
    from blendcheck.conformance.cases.plan import iter_case_names
    from blendcheck.conformance.cases.selection import make_selection

    for names in iter_case_names(make_selection(**settings)):
        print_line("\n".join(names))


@cli.command("devices")
@click.option("--driver-path", metavar="PATH", help="Load this driver build.")
@click.option(
    "--remote", metavar="COMMAND", help="List the remote devices of the agent that this shell command starts."
)
def list_devices(driver_path: str | None, remote: str | None) -> None:
    """List each back end and EGL device, with its capabilities or the reason that it is unusable."""
    from blendcheck.conformance.commands.devices import probe_backends

    lines, has_usable_backend = probe_backends(driver_path, remote)
    print_styled_lines(lines)
    sys.exit(0 if has_usable_backend else NoDriverError.exit_status)


@cli.command("agent")
@arguments.create_out_option("blendcheck-agent-source", "Output directory for agent.c.")
def write_agent_source(out: Path) -> None:
    """Write the C source of the agent, through which --remote tests a machine that has no Python."""
    from blendcheck.reports.store.output_directory import OutputDirectory
    from blendcheck.runners.factory import generate_agent_source

    with OutputDirectory(out) as directory:
        if not directory.can_replace_source("agent.c"):
            raise InputError(f"{out / 'agent.c'} may have been edited; move or delete it, or choose another --out")
        directory.write_source("agent.c", generate_agent_source())
    print_line(f"Wrote {out / 'agent.c'}. Build it with: $CC agent.c -o blendcheck-agent -ldl")


@cli.command("explain")
@click.argument("case", required=False)
@click.option(
    "--run",
    "run_directory",
    type=PATH_TYPE,
    metavar="DIR",
    help="A stored run, whose result is shown with the allowed range.",
)
@click.option(
    "--out",
    type=PATH_TYPE,
    metavar="DIR",
    help=f"Parent directory of reproducers/.  [default: --run, or {DEFAULT_OUTPUT_DIRECTORY}]",
)
@click.option(
    "--pixel",
    type=click.IntRange(0, 31),
    metavar="N",
    help="Pixel index.  [default: the pixel with the largest error, or a typical pixel]",
)
@click.option("--markdown", is_flag=True, help="Print a Markdown bug report that includes the reproducer.")
@arguments.state_options
@arguments.create_format_option("Framebuffer format for --func.  [default: rgba8]")
@click.option("--source", metavar="R,G,B,A", help="Custom source color, as linear values.")
@click.option("--destination", metavar="R,G,B,A", help="Custom destination color.")
@click.option("--constant", metavar="R,G,B,A", help="Custom blend color.")
@click.option("--seed", type=int, metavar="N", help="Random seed for the input pixels, without --run.  [default: 0]")
@arguments.connection_options
def explain_case(**settings: Any) -> None:
    """Show the blend arithmetic for one pixel of CASE, or of the state in --func, and write a reproducer."""
    from blendcheck.conformance.commands.explain import ExplainOptions, explain_cases
    from blendcheck.conformance.execution.run_options import pop_connection_settings

    connection_settings = pop_connection_settings(settings)
    print_styled_lines(explain_cases(ExplainOptions(connection_settings=connection_settings, **settings)))


@cli.command("report")
@click.argument("run_directory", type=PATH_TYPE, metavar="DIR")
@click.option(
    "--format",
    "view",
    type=arguments.create_choice_type(_VIEWS),
    help="Report format.  [default: from the suffix of --output, or terminal]",
)
@click.option("--output", "-o", type=PATH_TYPE, metavar="FILE", help="Output file.  [default: standard output]")
@click.option(
    "--factors",
    "show_all_factors",
    is_flag=True,
    help="In the terminal, print the full table of factors by slot (parameter).",
)
@click.option("--on", "formats", multiple=True, metavar="FORMAT", help="Print the factor table for this format only.")
def render_report(**settings: Any) -> None:
    """Render a report of a stored run. No driver is needed."""
    from blendcheck.conformance.commands.report import write_report

    write_report(**settings)


@cli.command("compare")
@click.argument("before", type=PATH_TYPE)
@click.argument("after", type=PATH_TYPE)
@click.option("--all", "list_all", is_flag=True, help="List every case that changed.")
def compare_runs(before: Path, after: Path, list_all: bool) -> None:
    """Show what changed between two stored runs, by cause. Exits 1 on a regression or lost coverage."""
    from blendcheck.conformance.runs.run_reader import read_run
    from blendcheck.reports.views.run_diff import RunDiff

    run_diff = RunDiff(read_run(before), read_run(after), list_all=list_all)
    print_styled_lines(run_diff.format_lines())
    sys.exit(int(run_diff.is_worse))


@cli.command("merge")
@click.argument("shard_directories", type=PATH_TYPE, nargs=-1, required=True, metavar="DIR...")
@arguments.create_out_option(None)
@arguments.overwrite_option
def merge_runs(shard_directories: tuple[Path, ...], out: Path, overwrite: bool) -> None:
    """Merge the shards of a run, and exit with the status of the complete run."""
    from blendcheck.conformance.commands.merge import merge_shards

    _print_summary_and_exit(merge_shards(shard_directories, out, overwrite=overwrite), out)


@cli.command("baseline")
@click.argument("run_directory", type=PATH_TYPE, metavar="DIR")
@click.argument("file", type=PATH_TYPE)
def write_baseline(run_directory: Path, file: Path) -> None:
    """Write or update the baseline FILE from the run in DIR, keeping its comments."""
    from blendcheck.conformance.commands.baseline import update_baseline

    changes = update_baseline(run_directory, file)
    print_line(
        f"{changes.added_count:,} entries added, {changes.changed_count:,} changed, {changes.removed_count:,} removed"
    )
    if changes.not_run_count:
        print_line(
            "The run is incomplete: the baseline is unchanged for the "
            f"{changes.not_run_count:,} cases that did not run.",
            err=True,
        )


@cli.command("reference")
@arguments.selection_options
@arguments.create_out_option("blendcheck-reference", "Output directory for the images.")
def write_reference_images(out: Path, **settings: Any) -> None:
    """Write the expected images and allowed ranges of the selected cases. No driver is needed."""
    from blendcheck.conformance.cases.selection import make_selection
    from blendcheck.conformance.commands.reference import write_expected_images

    case_count = write_expected_images(make_selection(**settings), out)
    print_line(f"Wrote the expected images of {case_count:,} cases to {out}")


@cli.command("blend")
@click.argument("source", type=PATH_TYPE, metavar="SRC")
@click.argument("destination", type=PATH_TYPE, metavar="DST")
@click.option(
    "--func",
    default="src_alpha,one_minus_src_alpha",
    metavar="FACTORS",
    help="Two or four comma-separated blend factors.",
)
@click.option("--equation", default="add", metavar="EQUATIONS", help="One or two comma-separated blend equations.")
@click.option("--constant", default="0,0,0,0", metavar="R,G,B,A", help="The constant blend color.")
@click.option(
    "--format", "format_name", metavar="NAME", help="Framebuffer format.  [default: rgba8, or rgba16 for 16-bit images]"
)
@click.option("--on-driver", is_flag=True, help="Blend on the driver too, and write a difference image.")
@arguments.create_out_option("blendcheck-blend", "Output directory for the images.")
@arguments.connection_options
def blend_images(on_driver: bool, out: Path, **settings: Any) -> None:
    """Blend the image file SRC onto the image file DST."""
    from blendcheck.conformance.commands.blend import blend_files
    from blendcheck.conformance.execution.run_options import pop_connection_settings

    connection_settings = pop_connection_settings(settings)
    connection = ConnectionOptions(**connection_settings) if on_driver or connection_settings else None
    lines, has_mismatch = blend_files(connection=connection, output_directory=out, **settings)
    print_styled_lines(lines)
    sys.exit(int(has_mismatch))


@cli.command("export")
@arguments.selection_options
@click.option(
    "--api", type=arguments.create_choice_type(APIS), default="gl", help="The API whose specification applies."
)
@arguments.skips_option
@arguments.create_out_option("blendcheck-export", "Output directory for the export.")
def export_cases(api: str, out: Path, skips: tuple[Path, ...], **settings: Any) -> None:
    """Export the blend group's states and inputs, for replay on a system without Python."""
    from blendcheck.conformance.cases.selection import make_selection
    from blendcheck.conformance.commands.export import write_export

    case_count = write_export(make_selection(**settings), api, skips, out)
    print_line(f"Exported {case_count:,} cases to {out}")


@cli.command("judge")
@click.argument("export_directory", type=PATH_TYPE, metavar="EXPORT")
@click.argument("captures", type=PATH_TYPE)
@arguments.create_out_option(DEFAULT_OUTPUT_DIRECTORY)
@arguments.criteria_options
@arguments.overwrite_option
def check_captures(export_directory: Path, captures: Path, out: Path, overwrite: bool, **settings: Any) -> None:
    """Compare the pixels in CAPTURES, from a replay of EXPORT, with the reference, as `run` does."""
    from blendcheck.conformance.commands.judge import compare_captures
    from blendcheck.conformance.execution.run_options import PassCriteria

    _print_summary_and_exit(
        compare_captures(export_directory, captures, out, PassCriteria(**settings), overwrite=overwrite), out
    )


def _report_error(error: object, exit_status: int) -> int:
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(error))
    print_line(f"blendcheck: {text}", err=True)
    return exit_status


def _run_command() -> int:
    """Return the exit status. Catch every exception: Python would exit with 1, which means a driver failure."""
    try:
        return int(cli(prog_name="blendcheck", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return InputError.exit_status
    except (click.Abort, KeyboardInterrupt):
        return _report_error(
            "stopped. If a run had begun, repeat its command with --resume to finish it.", _EXIT_INTERRUPTED
        )
    except BlendcheckError as error:
        return _report_error(error, error.exit_status)
    except MemoryError:
        return _report_error("out of memory. Reduce --jobs or select fewer cases.", InternalError.exit_status)
    except ImportError as error:
        cause = str(error).strip().splitlines()[-1]
        return _report_error(
            f"cannot load a module, for lack of memory or a broken install: {cause}", InternalError.exit_status
        )
    except OSError as error:
        is_resource_error = error.errno in _RESOURCE_ERRNOS
        return _report_error(error, InternalError.exit_status if is_resource_error else InputError.exit_status)
    except Exception:
        print_line(traceback.format_exc(), err=True, nl=False)
        return _report_error(
            "this is an internal error in blendcheck, not a driver failure.", InternalError.exit_status
        )


def main() -> None:
    open_closed_streams()
    # CI systems cancel a job with SIGTERM. Handle it like SIGINT, so that the finished batches are saved.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # OpenBLAS threads slow down the import of numpy, and blendcheck does not use them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.exit(_run_command())
