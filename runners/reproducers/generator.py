"""Lowers a `ReproducerRequest`: its script to a job, and its checks to positions in the job's replies."""

from dataclasses import replace

from blendcheck.references.capabilities import Capabilities, FormatSupport
from blendcheck.references.gl import GL, GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Query, Script, StateCall
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.reproducer_request import PixelCheck, ReproducerRequest, ReproducerSource
from blendcheck.runners.reproducers.source_renderer import ReplyCheck, render_reproducer
from blendcheck.runners.stream.job_builder import ImageRead, JobBuilder, ReplyPurpose
from blendcheck.runners.stream.lowering import lower_script
from blendcheck.runners.stream.pixels import ChannelLocation, locate_channel

_HTML_USAGE = "Open this page in the browser. It shows FAIL or PASS."
_C_USAGE = "The build command is in the first comment. The exit status is 1 if a check fails."


def _list_required_extensions(script: Script, capabilities: Capabilities) -> list[str]:
    """Return the extensions of `capabilities` without which `script` behaves differently, or cannot be set up."""

    def summarize_behavior(candidate: Capabilities) -> object:
        allowed_results = [
            expected_query.allowed_values for expected_query in interpret_script(script, candidate).expected_queries
        ]
        has_indexed_step = any(isinstance(step, StateCall | Query) and step.buffer is not None for step in script.steps)
        is_format_unsupported = [
            candidate.get_format_support(color_format) is FormatSupport.UNSUPPORTED for color_format in script.formats
        ]
        return allowed_results, is_format_unsupported, has_indexed_step and candidate.list_indexed_suffixes("Enable")

    full_behavior = summarize_behavior(capabilities)
    return [
        name
        for name in sorted(capabilities.extensions)
        if summarize_behavior(replace(capabilities, extensions=capabilities.extensions - {name})) != full_behavior
    ]


def _is_in_read(check: PixelCheck, image_read: ImageRead) -> bool:
    location = check.location
    return (location.framebuffer_index, location.attachment_index, check.sample_index) == (
        image_read.framebuffer_index,
        image_read.attachment_index,
        image_read.sample_index,
    )


def _lower_pixel_check(check: PixelCheck, image_read: ImageRead) -> ReplyCheck:
    channel_location = locate_channel(
        image_read.format,
        image_read.grid,
        check.location.tile_index,
        check.pixel_index,
        check.channel_index,
        check.bounds,
    )
    return ReplyCheck(check.label, channel_location)


def _create_setup_check(purpose: ReplyPurpose) -> ReplyCheck:
    expected = GL.FRAMEBUFFER_COMPLETE if purpose is ReplyPurpose.FRAMEBUFFER_STATUS else GlError.NO_ERROR
    return ReplyCheck(f"the {purpose.value} of the setup or the readback", ChannelLocation(0, (expected,) * 4))


def _lower_checks(request: ReproducerRequest, builder: JobBuilder) -> list[list[ReplyCheck]]:
    """Return the list of checks for each reply of the job in `builder`."""
    query_checks = iter(request.query_checks)
    checks = []
    for purpose in builder.purposes:
        if isinstance(purpose, ImageRead):
            pixel_checks = [check for check in request.pixel_checks if _is_in_read(check, purpose)]
            checks.append([_lower_pixel_check(check, purpose) for check in pixel_checks])
        elif purpose is ReplyPurpose.QUERY_RESULT:
            checks.append(
                [
                    ReplyCheck(check.label, ChannelLocation(check.component, check.bounds))
                    for check in next(query_checks)
                ]
            )
        elif purpose is ReplyPurpose.UNUSED:
            checks.append([])
        else:
            checks.append([_create_setup_check(purpose)])
    return checks


def generate_reproducer(request: ReproducerRequest, connection: ConnectionOptions) -> ReproducerSource:
    builder = lower_script(request.script, request.capabilities, is_isolated=True)
    checks = _lower_checks(request, builder)
    extensions = _list_required_extensions(request.script, request.capabilities) if connection.is_browser else []
    text = render_reproducer(builder.build_job(), checks, connection, list(request.header_lines), extensions)
    if connection.is_browser:
        return ReproducerSource(text, ".html", _HTML_USAGE)
    return ReproducerSource(text, ".c", _C_USAGE)
