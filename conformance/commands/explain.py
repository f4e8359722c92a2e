"""`blendcheck explain`: shows the blend arithmetic and the driver's result for one pixel, and writes a reproducer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from blendcheck.common.errors import InputError, NoDriverError, UnsupportedError
from blendcheck.common.formatting import escape_control_characters, format_error
from blendcheck.conformance.blend_arguments import SOURCE_OVER_FACTORS, parse_color, parse_state
from blendcheck.conformance.cases.application_states import format_state_uses
from blendcheck.conformance.cases.batches import Batch, ScriptBatch, SweepBatch
from blendcheck.conformance.cases.selection import format_sweep_name, normalize_case_name, parse_case_name
from blendcheck.conformance.commands.explanation import explain_pixel
from blendcheck.conformance.commands.reproducer_files import ReproducerFile, write_reproducer
from blendcheck.conformance.comparison.large_draws import reduce_to_pixels
from blendcheck.conformance.comparison.pixel_details import LabeledLine
from blendcheck.conformance.comparison.replay import rebuild_batch, replay_case
from blendcheck.conformance.comparison.script_mismatches import Mismatch, PixelMismatch, QueryMismatch
from blendcheck.conformance.defaults import DEFAULT_OUTPUT_DIRECTORY
from blendcheck.conformance.diagnosis.findings.investigation import Investigation
from blendcheck.conformance.diagnosis.observations.observation import (
    Observation,
    Symptom,
    SymptomKind,
    observe_pixels,
    observe_query,
)
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment, ExperimentLimitError, ExperimentRunner
from blendcheck.conformance.execution.pool import WorkerPool, create_worker_setup
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import parse_format
from blendcheck.references.model import interpret_script
from blendcheck.references.script import PIXELS_PER_TILE, Attachment, Draw, Framebuffer, Script, StateCall, Step
from blendcheck.references.state import BlendState
from blendcheck.references.tolerances import SPEC_TOLERANCES, Tolerances
from blendcheck.references.trace import Trace
from blendcheck.reports.store.journal import Journal, list_record_results
from blendcheck.reports.store.status import Status
from blendcheck.reports.views import markdown
from blendcheck.reports.views.terminal import BLANK_LINE, StyledLine, format_labeled_rows
from blendcheck.runners.connection_options import BACKENDS, BROWSER_APIS, DEFAULT_BACKEND, ConnectionOptions
from blendcheck.runners.factory import create_backend_factory
from blendcheck.runners.gl_text import format_query_result, format_step

_MAX_STEPS = 40


@dataclass(frozen=True)
class ExplainOptions:
    case: str | None
    run_directory: Path | None
    out: Path | None
    pixel: int | None
    markdown: bool
    func: str | None
    equation: str | None
    formats: tuple[str, ...]
    source: str | None
    destination: str | None
    constant: str | None
    seed: int | None
    connection_settings: dict[str, Any]  # Only the `ConnectionOptions` fields that are set on the command line.

    @property
    def has_custom_colors(self) -> bool:
        return any(color is not None for color in (self.source, self.destination, self.constant))

    def list_case_names(self) -> list[str]:
        has_state = self.func is not None or self.equation is not None
        if has_state == (self.case is not None) or (self.formats and not has_state):
            raise InputError("specify either a CASE, or a blend state with --func, --equation and --format")
        if self.case is not None:
            return parse_case_name(normalize_case_name(self.case)).list_names()
        state = parse_state(self.func or SOURCE_OVER_FACTORS, self.equation or "add")
        return [format_sweep_name(parse_format(name).name, state) for name in self.formats or ("rgba8",)]


@dataclass
class _ExplainedCase:
    name: str
    batch: Batch
    script: Script
    capabilities: Capabilities
    connection: ConnectionOptions
    tolerances: Tolerances = SPEC_TOLERANCES
    mismatch: Mismatch | None = None
    result_lines: list[LabeledLine] = field(default_factory=list)  # The driver, status and error in the stored run.
    script_with_previous_draw: Script | None = None


def _build_connection_options(settings: dict[str, Any]) -> ConnectionOptions:
    """Build the connection options. If `settings` has no back end, use the default back end for its API."""
    api = settings.get("api", "gl")
    backend = "chromium" if api in BROWSER_APIS else "egl"
    if api in BACKENDS[DEFAULT_BACKEND] and "remote" not in settings:
        backend = DEFAULT_BACKEND
    return ConnectionOptions(**{"backend": backend, **settings})


def _reduce_to_tile(script: Script) -> Script:
    """Reduce a `script` that is larger than one tile to PIXELS_PER_TILE evenly spaced pixels."""
    if script.pixel_count <= PIXELS_PER_TILE:
        return script
    pixel_indices = np.linspace(script.pixel_count - 1, script.pixel_count // 3, PIXELS_PER_TILE).astype(int)
    return reduce_to_pixels(script, pixel_indices.tolist())


def _load_stored_case(name: str, directory: Path, settings: dict[str, Any]) -> _ExplainedCase:
    journal = Journal(directory, allow_partial=True)
    header = journal.header
    if not (record_and_row := journal.find_case(name)):
        raise InputError(f"the run in {directory} has no case {name}")
    record, row = record_and_row
    (result,) = list_record_results(record, np.array([row]))
    case = record.cases[row]
    result_lines = [
        ("driver", f"{header.driver.renderer}, {header.driver.version}"),
        ("API", f"{header.api} on {header.backend}"),
    ]
    result_lines += [("set", f"{variable}={value}") for variable, value in header.variables.items()]
    result_lines.append(("status", result.status))
    if result.note:
        result_lines.append(("note", result.note))
    if record.format and case["raw"] in (Status.PASS, Status.FAIL):
        errors = zip(("RGB", "alpha"), case["error"], case["allowed"], strict=True)
        error_text = "; ".join(
            f"{channel_group} {format_error(error)} where {format_error(allowed_error)} is allowed"
            for channel_group, error, allowed_error in errors
        )
        result_lines.append(("worst error", error_text))
    # Never take a program or library path from a stored run, which is untrusted; only the command line sets those.
    stored_settings: dict[str, Any] = {"api": header.api}
    if header.backend != "capture":
        stored_settings["backend"] = header.backend
    if header.backend == settings.get("backend", header.backend) == "egl":
        stored_settings["device"] = header.device
    replayed = replay_case(record, row, journal.capabilities, journal.seed)
    batch = rebuild_batch(record)
    explained_case = _ExplainedCase(
        name,
        batch,
        _reduce_to_tile(replayed.script),
        journal.capabilities,
        _build_connection_options(stored_settings | settings),
    )
    if isinstance(batch, SweepBatch):
        explained_case.script_with_previous_draw = batch.build_script(
            row, journal.capabilities, journal.seed, after_previous=True
        )
    return replace(
        explained_case,
        tolerances=journal.tolerances,
        mismatch=replayed.find_mismatch(journal.tolerances),
        result_lines=result_lines,
    )


def _apply_custom_colors(script: Script, options: ExplainOptions) -> Script:
    """Return the sweep case `script` with --source, --destination and --constant applied to every pixel."""
    attachment = script.framebuffers[0].attachments_by_index[0]
    if options.destination is not None:
        colors = np.tile(parse_color("destination", options.destination), (PIXELS_PER_TILE, 1))
        attachment = Attachment(attachment.format, attachment.format.quantize_color(colors))
    steps: list[Step] = []
    for step in script.steps:
        if isinstance(step, Draw) and options.source is not None:
            step = replace(step, outputs=(np.tile(parse_color("source", options.source), (1, PIXELS_PER_TILE, 1)),))
        elif isinstance(step, StateCall) and step.name == "BlendColor" and options.constant is not None:
            step = StateCall(step.name, parse_color("constant", options.constant))
        steps.append(step)
    return Script((Framebuffer((attachment,)),), tuple(steps))


def _build_explained_case(name: str, options: ExplainOptions) -> _ExplainedCase:
    if options.run_directory and options.has_custom_colors:
        raise InputError("--run uses the stored run's colors; omit --run, or --source, --destination and --constant")
    if options.run_directory and options.seed is not None:
        raise InputError("--run uses the stored run's seed; omit --run or --seed")
    if options.run_directory:
        return _load_stored_case(name, options.run_directory, options.connection_settings)
    connection = _build_connection_options(options.connection_settings)
    capabilities = get_default_capabilities(connection.api)
    batch = parse_case_name(name)
    script = _reduce_to_tile(batch.build_script(0, capabilities, options.seed or 0))
    if options.has_custom_colors and isinstance(batch, ScriptBatch):
        raise InputError("--source, --destination and --constant require --func or a case of the blend group")
    if options.has_custom_colors:
        script = _apply_custom_colors(script, options)
    return _ExplainedCase(name, batch, script, capabilities, connection)


def _describe_expected_errors(trace: Trace) -> Iterator[LabeledLine]:
    error_queries = [query for query in trace.expected_queries if query.reason]
    for query in error_queries[:_MAX_STEPS]:
        errors = " or ".join(format_query_result(query.step, values) for values in query.allowed_values or ())
        yield (
            "must raise",
            f"{format_step(query.cause or query.step)} has {query.reason}: {errors} (GL 4.6 section 2.3.1)",
        )


def _describe_framebuffer(framebuffer: Framebuffer) -> str:
    attachments = (
        f"{item.format.name} {framebuffer.get_storage(item).value}" if item else "none"
        for item in framebuffer.attachments
    )
    depth_stencil_names = [framebuffer.depth_stencil.name] if framebuffer.depth_stencil else []
    samples_suffix = f", with {framebuffer.sample_count} samples" if framebuffer.sample_count else ""
    return ", ".join([*attachments, *depth_stencil_names]) + samples_suffix


def _describe_steps(script: Script) -> Iterator[LabeledLine]:
    if len(script.formats) > 1:
        for index, framebuffer in enumerate(script.framebuffers[:_MAX_STEPS]):
            yield f"framebuffer {index}", _describe_framebuffer(framebuffer)
    for index, step in enumerate(script.steps[:_MAX_STEPS]):
        yield "" if index else "steps", format_step(step)
    if len(script.steps) > _MAX_STEPS:
        yield "", f"and {len(script.steps) - _MAX_STEPS} more"


def _describe_state_uses(explained_case: _ExplainedCase, trace: Trace) -> Iterator[LabeledLine]:
    """Name the software that sets the state of a sweep case, or of the last draw to a script's failing tile."""
    batch, mismatch = explained_case.batch, explained_case.mismatch
    if isinstance(batch, SweepBatch):
        row = batch.states[batch.list_names().index(explained_case.name)]
    elif (
        isinstance(mismatch, PixelMismatch) and (blends := trace.tiles[mismatch.location].blends) and blends[-1].enabled
    ):
        row = blends[-1].states[0]
    else:
        return
    if uses := format_state_uses(BlendState.from_row(row)):
        yield "used by", uses


def _describe_case(explained_case: _ExplainedCase, pixel: int | None) -> Iterator[LabeledLine]:
    if isinstance(explained_case.batch, ScriptBatch):
        yield (
            "checks",
            explained_case.batch.get_case(explained_case.batch.list_names().index(explained_case.name)).description,
        )
    trace = interpret_script(explained_case.script, explained_case.capabilities)
    yield from _describe_state_uses(explained_case, trace)
    yield from explained_case.result_lines
    mismatch = explained_case.mismatch
    drawn_locations = [location for location, tile in trace.tiles.items() if tile.writes]
    drawn_locations.sort(key=lambda location: trace.tiles[location].has_defined_result())
    if isinstance(mismatch, PixelMismatch):
        pixel_index = mismatch.find_worst_channel()[1] if pixel is None else pixel
        yield from explain_pixel(
            trace.tiles[mismatch.location], mismatch.location, pixel_index, explained_case.tolerances, mismatch
        )
    elif drawn_locations and not isinstance(mismatch, QueryMismatch):
        pixel_index = PIXELS_PER_TILE - 1 if pixel is None else pixel
        yield from explain_pixel(
            trace.tiles[drawn_locations[-1]], drawn_locations[-1], pixel_index, explained_case.tolerances, None
        )
    if not isinstance(mismatch, PixelMismatch):
        yield from _describe_expected_errors(trace)


def _reduce_mismatch(
    runner: ExperimentRunner, scripts: list[Script], explained_case: _ExplainedCase
) -> Observation | None:
    """Reduce the first of `scripts` that reproduces the case's mismatch on a new context, as a reproducer must."""
    trace = interpret_script(explained_case.script, explained_case.capabilities, records_snapshots=True)
    if isinstance(explained_case.mismatch, PixelMismatch):
        observation = observe_pixels(explained_case.script, trace, explained_case.mismatch)
    else:
        assert explained_case.mismatch
        observation = observe_query(explained_case.script, trace, explained_case.mismatch)
    location = observation.tile.location
    seeds = [Experiment(scripts[0], location)]
    seeds += [Experiment(script, location._replace(tile_index=script.tile_counts[0] - 1)) for script in scripts[1:]]
    kind, channel_group = min((kind, index) for index, kind in enumerate(observation.kinds[0].tolist()) if kind)
    investigation = Investigation(runner, Symptom(SymptomKind(kind), observation.detail), channel_group)
    return investigation.reduce_seed(seeds, is_isolated=True)


def _reduce_on_driver(explained_case: _ExplainedCase) -> str:
    """Reduce `explained_case` in place if the current driver matches the run's driver. Return a status message."""
    prefix = "It was not reduced or confirmed"
    if create_backend_factory(explained_case.connection).properties.is_user_started:
        return f"{prefix}: reduction does not support --backend browser."
    try:
        # allow_software is safe: the renderer comparison below rejects a software fallback for a GPU run.
        with WorkerPool(create_worker_setup(replace(explained_case.connection, allow_software=True))) as pool:
            current_driver = (pool.capabilities.renderer, pool.capabilities.version)
            if current_driver != (explained_case.capabilities.renderer, explained_case.capabilities.version):
                return f"{prefix}: the current driver is not the run's driver."
            scripts = list(filter(None, (explained_case.script, explained_case.script_with_previous_draw)))
            if reduced := _reduce_mismatch(ExperimentRunner(pool, explained_case.tolerances), scripts, explained_case):
                step_counts = f"{len(reduced.tile.focus.script.steps)} steps, from {len(explained_case.script.steps)}"
                explained_case.script = reduced.tile.focus.script
                explained_case.mismatch = reduced.mismatch
                explained_case.capabilities = pool.capabilities
                return f"It is reduced to {step_counts}, and fails on the current driver."
    except (NoDriverError, ExperimentLimitError) as error:
        return f"{prefix}: {str(error) or 'the driver hangs or crashes repeatedly'}."
    return f"{prefix}: the case passes in isolation on the current driver."


def _format_bug_report(
    explained_case: _ExplainedCase, rows: list[LabeledLine], reproducer: ReproducerFile, reduction_note: str
) -> list[str]:
    title = f"{explained_case.name}: {explained_case.mismatch}" if explained_case.mismatch else explained_case.name
    escaped_note = markdown.escape_markdown(reduction_note)
    return [
        f"## {markdown.escape_markdown(title)}",
        "",
        *markdown.format_labeled_block(rows),
        f"The reproducer does not depend on blendcheck. {reproducer.usage} {escaped_note}".strip(),
        "",
        "<details><summary>Reproducer</summary>",
        "",
        *markdown.format_code_block(reproducer.source.splitlines(), reproducer.path.suffix[1:]),
        "</details>",
    ]


def _explain_case(name: str, options: ExplainOptions) -> Iterator[StyledLine]:
    try:
        explained_case = _build_explained_case(name, options)
    except UnsupportedError as error:
        raise InputError(f"{name} is not supported: {error}") from None
    rows = list(_describe_case(explained_case, options.pixel))
    reduction_note = _reduce_on_driver(explained_case) if explained_case.mismatch else ""
    rows += _describe_steps(explained_case.script)
    description_lines = [
        f"Case: {name}",
        *(f"Seen on: {text}" for label, text in explained_case.result_lines if label == "driver"),
    ]
    if explained_case.mismatch:
        description_lines.append(f"Mismatch: {explained_case.mismatch}")
    reproducer = write_reproducer(
        options.out or options.run_directory or Path(DEFAULT_OUTPUT_DIRECTORY),
        f"{name}.own_colours" if options.has_custom_colors else name,
        explained_case.script,
        explained_case.capabilities,
        explained_case.connection,
        explained_case.mismatch,
        explained_case.tolerances,
        description_lines,
    )
    if options.markdown:
        yield from ((line, "") for line in _format_bug_report(explained_case, rows, reproducer, reduction_note))
        return
    yield name, "bold"
    yield from format_labeled_rows(rows, "  ")
    yield f"Reproducer: {reproducer.path}", "bold"
    yield from ((text, "") for text in (reduction_note, reproducer.note) if text)


def explain_cases(options: ExplainOptions) -> Iterator[StyledLine]:
    for index, name in enumerate(options.list_case_names()):
        if index:
            yield BLANK_LINE
        yield from ((escape_control_characters(text), style) for text, style in _explain_case(name, options))
