"""Writes a reproducer file. If an existing file was edited, a numbered file name is used instead."""

import itertools
from pathlib import Path
from typing import NamedTuple

from blendcheck.common.formatting import escape_control_characters
from blendcheck.conformance.comparison.checks import list_pixel_checks, list_query_checks
from blendcheck.conformance.comparison.script_mismatches import Mismatch
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Script
from blendcheck.references.tolerances import Tolerances
from blendcheck.reports.store.output_directory import OutputDirectory
from blendcheck.reports.store.stored_run import get_file_stem
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.factory import create_backend_factory
from blendcheck.runners.reproducer_request import ReproducerRequest


class ReproducerFile(NamedTuple):
    path: Path
    source: str
    usage: str
    note: str = ""


def write_reproducer(
    output_directory: Path,
    name: str,
    script: Script,
    capabilities: Capabilities,
    connection: ConnectionOptions,
    mismatch: Mismatch | None,
    tolerances: Tolerances,
    description_lines: list[str],
) -> ReproducerFile:
    trace = interpret_script(script, capabilities)
    query_checks = [list_query_checks(query) for query in trace.expected_queries]
    pixel_checks = list_pixel_checks(script, trace, mismatch, tolerances)
    request = ReproducerRequest(
        script, capabilities, query_checks, pixel_checks, list(map(escape_control_characters, description_lines))
    )
    source, suffix, usage = create_backend_factory(connection).generate_reproducer(request)
    stem = f"reproducers/{get_file_stem(name)}"
    with OutputDirectory(output_directory, names=("reproducers/",)) as directory:
        names = itertools.chain([stem + suffix], (f"{stem}-{index}{suffix}" for index in itertools.count(2)))
        file_name = next(filter(directory.can_replace_source, names))
        directory.write_source(file_name, source)
    note = ""
    if file_name != stem + suffix:
        note = f"{output_directory / (stem + suffix)} may have been edited, and was not overwritten."
    return ReproducerFile(output_directory / file_name, source, usage, note)
