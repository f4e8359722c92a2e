"""Writes all report files of a run, reading each sweep table once."""

from blendcheck.reports.store.output_directory import OutputDirectory, open_atomic_file
from blendcheck.reports.store.stored_run import StoredRun, encode_summary, get_file_stem
from blendcheck.reports.store.summary import SUMMARY_FILE_NAME, Finding
from blendcheck.reports.views.csv_files import CsvWriter
from blendcheck.reports.views.html import HtmlReport
from blendcheck.reports.views.junit import render_junit
from blendcheck.reports.views.previews import encode_tile_png

_MAX_EXAMPLES_WITH_IMAGES = 30


def render_html(run: StoredRun) -> bytes:
    report = HtmlReport(run.journal, run.diagnosis)
    for table in map(run.journal.read_sweep_table, run.journal.prefixes):
        report.add_table(table, table.get_finding_numbers(run.diagnosis))
    return report.render_page(run.summary)


def _write_example_images(directory: OutputDirectory, findings: list[Finding]) -> None:
    # Sort by example index, so that the limit drops second examples before any first example.
    ranked_examples = [(rank, example) for finding in findings for rank, example in enumerate(finding.examples)]
    (directory.path / "images").mkdir(exist_ok=True)
    for _, example in sorted(ranked_examples, key=lambda pair: pair[0])[:_MAX_EXAMPLES_WITH_IMAGES]:
        for image_kind in ("expected", "actual", "difference") if example.pictures else ():
            name = f"images/{get_file_stem(example.case)}.{image_kind}.png"
            if not directory.is_foreign_file(name):
                directory.write_file(name, encode_tile_png(getattr(example.pictures, image_kind)))


def write_views(directory: OutputDirectory, run: StoredRun) -> None:
    journal = run.journal
    report = HtmlReport(journal, run.diagnosis)
    with (
        open_atomic_file(directory.reserve_path("results.csv")) as results_file,
        open_atomic_file(directory.reserve_path("failures.csv")) as failures_file,
    ):
        writer = CsvWriter(results_file, failures_file, journal.list_script_results())
        for table in map(journal.read_sweep_table, journal.prefixes):
            finding_numbers = table.get_finding_numbers(run.diagnosis)
            writer.write_table(table)
            report.add_table(table, finding_numbers)
        writer.write_remaining_scripts()
    _write_example_images(directory, run.summary.findings)
    directory.write_file("junit.xml", render_junit(run))
    directory.write_file("report.html", report.render_page(run.summary))
    directory.write_file(SUMMARY_FILE_NAME, encode_summary(run.summary))
