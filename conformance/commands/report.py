"""`blendcheck report`: renders a stored run as terminal text, HTML, Markdown or JUnit XML."""

from pathlib import Path

from blendcheck.common.errors import InputError
from blendcheck.conformance.commands.console import print_line, print_styled_lines
from blendcheck.conformance.runs.run_reader import read_run
from blendcheck.references.formats import parse_format
from blendcheck.reports.store.output_directory import open_atomic_file
from blendcheck.reports.store.stored_run import reject_run_file_paths
from blendcheck.reports.views.junit import render_junit
from blendcheck.reports.views.markdown import render_markdown
from blendcheck.reports.views.terminal import format_driver_lines, format_summary_lines

_VIEW_BY_SUFFIX = {".html": "html", ".md": "markdown", ".xml": "junit"}
_RUN_FILE_BY_VIEW = {"html": "report.html", "junit": "junit.xml"}


def write_report(
    run_directory: Path, view: str | None, output: Path | None, show_all_factors: bool, formats: tuple[str, ...]
) -> None:
    view = view or _VIEW_BY_SUFFIX.get(output.suffix.lower() if output else "", "terminal")
    if (show_all_factors or formats) and view != "terminal":
        raise InputError(f"--factors and --on require --format terminal; got {view}")
    only_formats = [parse_format(name).name for name in formats]
    run = read_run(run_directory)
    if output and output.name != _RUN_FILE_BY_VIEW.get(view):
        reject_run_file_paths(run_directory, output)
    if view == "terminal":
        lines = format_driver_lines(run.summary.driver, list_all_libraries=True)
        lines += format_summary_lines(run.summary, show_all_factors=show_all_factors, only_formats=only_formats)
        if not output:
            print_styled_lines(lines)
            return
        data = "".join(f"{text}\n" for text, _ in lines).encode()
    elif view == "markdown":
        data = render_markdown(run.summary).encode()
    else:
        data = render_junit(run) if view == "junit" else run.html()
    if output:
        with open_atomic_file(output) as file:
            file.write(data)
    else:
        print_line(data, nl=False)
