"""Lowers a sweep or a script to a job."""

import math
from typing import cast

from blendcheck.references.blending import ALL_CHANNELS
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.context_state import INITIAL_ARGUMENTS
from blendcheck.references.gl import GL
from blendcheck.references.reset import WARM_UP_CONSTANT, build_initial_calls, build_reset_calls, build_state_calls
from blendcheck.references.script import (
    PIXELS_PER_TILE,
    TILE_HEIGHT,
    TILE_WIDTH,
    WINDOW_SIZE,
    Attachment,
    BindFramebuffer,
    Blit,
    Clear,
    Draw,
    DrawBuffers,
    DrawBufferTracker,
    DrawCallType,
    Framebuffer,
    FramebufferSize,
    GetError,
    InterleavedOperation,
    Invalidate,
    Query,
    Script,
    StateCall,
    Step,
    StorageType,
    Sweep,
    Upload,
)
from blendcheck.references.state import BlendState
from blendcheck.runners.gl_text import get_entry_point
from blendcheck.runners.stream import drawing, operations
from blendcheck.runners.stream.commands import ContextConfig, DrawTiles, Job, QueryCommand
from blendcheck.runners.stream.framebuffers import (
    GlFramebuffer,
    create_framebuffer,
    estimate_bytes,
    get_max_side,
    set_draw_buffers,
)
from blendcheck.runners.stream.job_builder import GET_ERROR, JobBuilder, ReplyPurpose, lower_call
from blendcheck.runners.stream.pixels import TileGrid
from blendcheck.runners.stream.readback import read_framebuffers
from blendcheck.runners.stream.scissor import ScissorLowering

_MAX_COLUMNS = 64  # The maximum number of tile columns for a sweep or an image.
_MAX_PASS_BYTES = 32 << 20  # The memory limit for the large framebuffers of one pass.
_WINDOW_GRID = TileGrid(WINDOW_SIZE // TILE_WIDTH, WINDOW_SIZE // TILE_HEIGHT)
# State that `build_reset_calls` does not reset, because few scripts change it. A script that changes it restores the
# default at its end.
_RARELY_ENABLED_CAPABILITIES = (
    GL.SCISSOR_TEST,
    GL.DEPTH_TEST,
    GL.STENCIL_TEST,
    GL.SAMPLE_ALPHA_TO_COVERAGE,
    GL.SAMPLE_COVERAGE,
    GL.SAMPLE_SHADING,
    GL.RASTERIZER_DISCARD,
)
_DISABLE_SRGB = StateCall("Disable", (GL.FRAMEBUFFER_SRGB,))


def _build_restore_calls(script: Script) -> list[StateCall]:
    calls = []
    for step in script.steps:
        if not isinstance(step, StateCall):
            continue
        if step.name in INITIAL_ARGUMENTS and step.name != "SampleMaski":  # `_build_reset_calls` resets that.
            calls.append(StateCall(step.name, INITIAL_ARGUMENTS[step.name]))
        elif step.name == "Enable" and step.arguments[0] in _RARELY_ENABLED_CAPABILITIES:
            calls.append(StateCall("Disable", step.arguments))
        elif step == StateCall("Disable", (GL.MULTISAMPLE,)):
            calls.append(StateCall("Enable", step.arguments))
    return list(dict.fromkeys(calls))


def _build_reset_calls(script: Script, capabilities: Capabilities) -> list[StateCall]:
    """Return `build_initial_calls`, and a reset of the sample mask value if `script` may depend on it."""
    calls = build_initial_calls(script, capabilities)
    if capabilities.supports_sample_access and StateCall("Enable", (GL.SAMPLE_MASK,)) in script.steps:
        calls.append(StateCall("SampleMaski", INITIAL_ARGUMENTS["SampleMaski"]))
    return calls


def _lower_query(query: Query) -> QueryCommand:
    function, arguments = get_entry_point(query)
    if query.getter == "Enabled":
        size = 0
    elif query.parameter in (GL.BLEND_COLOR, GL.COLOR_WRITEMASK):
        size = 4
    else:
        size = 1
    return QueryCommand(function, cast(tuple[int, ...], arguments), size)


def _lower_draw(
    builder: JobBuilder,
    draw: Draw,
    script: Script,
    draw_buffer_tracker: DrawBufferTracker,
    gl_framebuffer: GlFramebuffer,
) -> None:
    if script.pixel_count > PIXELS_PER_TILE:
        drawing.draw_image(
            builder,
            draw,
            gl_framebuffer.grid,
            is_essl_100=draw.is_essl_100(gl_framebuffer.description, builder.capabilities),
        )
        return
    types_by_buffer = {
        buffer: attachment.format.component_type for buffer, _, attachment in draw_buffer_tracker.list_active_buffers()
    }
    component_types = [types_by_buffer.get(buffer) for buffer in range(len(draw.outputs))]
    if script.is_large:
        vertices = drawing.prepare_draw(
            builder,
            draw,
            gl_framebuffer.description,
            component_types,
            (gl_framebuffer.grid.column_count, gl_framebuffer.grid.row_count),
        )
        drawing.submit_draw(builder, draw.call_type, vertices, gl_framebuffer.grid.bounding_box)
    else:
        vertices = drawing.prepare_draw(builder, draw, gl_framebuffer.description, component_types)
        drawing.submit_draw(builder, draw.call_type, vertices, gl_framebuffer.grid.get_viewport(draw.tile_index))


def _lower_framebuffer_step(
    builder: JobBuilder,
    step: Step,
    script: Script,
    draw_buffer_tracker: DrawBufferTracker,
    gl_framebuffer: GlFramebuffer,
) -> None:
    match step:
        case Draw():
            _lower_draw(builder, step, script, draw_buffer_tracker, gl_framebuffer)
        case BindFramebuffer():
            gl_framebuffer.bind_framebuffer(builder)
        case DrawBuffers():
            set_draw_buffers(builder, step.attachments)
        case Clear():
            operations.lower_clear(builder, step, draw_buffer_tracker)
        case Upload():
            operations.lower_upload(builder, step, gl_framebuffer)
        case Blit():
            operations.lower_blit(builder, step, gl_framebuffer)
        case Invalidate():
            builder.add_call("glInvalidateFramebuffer", GL.FRAMEBUFFER, [GL.COLOR_ATTACHMENT0 + step.attachment_index])
        case InterleavedOperation():
            operations.lower_interleaved_operation(builder, step, gl_framebuffer)


def _lower_steps(
    builder: JobBuilder, script: Script, framebuffers: dict[int, GlFramebuffer], query_purpose: ReplyPurpose
) -> None:
    """Lower the steps of `script`, except those that act on a framebuffer that is not in `framebuffers`."""
    draw_buffer_tracker = DrawBufferTracker(script.framebuffers)
    scissor_lowering = ScissorLowering(builder)
    for step in script.steps:
        draw_buffer_tracker.apply_step(step)
        gl_framebuffer = framebuffers.get(draw_buffer_tracker.bound_index)
        scissor_lowering.apply_step(step, gl_framebuffer)
        if isinstance(step, StateCall):
            builder.commands.append(lower_call(step))
        elif isinstance(step, Query):
            builder.add_query(_lower_query(step), query_purpose)
        elif isinstance(step, GetError):
            builder.add_query(GET_ERROR, query_purpose)
        elif gl_framebuffer:
            _lower_framebuffer_step(builder, step, script, draw_buffer_tracker, gl_framebuffer)


def get_context_config(script: Script, *, is_isolated: bool = False) -> ContextConfig:
    default_framebuffer_formats = [
        framebuffer.attachments_by_index[0].format.name
        for framebuffer in script.framebuffers
        if framebuffer.storage is StorageType.WINDOW
    ]
    return ContextConfig(
        default_framebuffer_format=default_framebuffer_formats[0] if default_framebuffer_formats else None,
        needs_new_context=script.needs_new_context or is_isolated,
        skips_webgl_extensions=script.needs_new_context,
        needs_compatibility_profile=any(color_format.legacy_base_format for color_format in script.formats),
    )


def _compute_grid(tile_count: int, max_columns: int, framebuffer: Framebuffer, capabilities: Capabilities) -> TileGrid:
    column_limit = min(max_columns, get_max_side(framebuffer, capabilities) // TILE_WIDTH)
    return TileGrid.from_tile_count(tile_count, max(column_limit, 1))


def _list_grids(script: Script, capabilities: Capabilities) -> list[TileGrid]:
    """Return the tile grid of each framebuffer of `script`."""
    if script.is_large:
        return [_WINDOW_GRID] * len(script.framebuffers)
    if script.pixel_count > PIXELS_PER_TILE:
        return [
            _compute_grid(math.ceil(script.pixel_count / PIXELS_PER_TILE), _MAX_COLUMNS, framebuffer, capabilities)
            for framebuffer in script.framebuffers
        ]
    return [
        _compute_grid(tile_count, _WINDOW_GRID.column_count, framebuffer, capabilities)
        for framebuffer, tile_count in zip(script.framebuffers, script.tile_counts, strict=True)
    ]


def _has_intermediate_query(script: Script) -> bool:
    """Return whether `script` has a `Query`, or a `GetError` before its last step."""
    steps = script.steps[:-1] if script.steps[-1:] == (GetError(),) else script.steps
    return any(isinstance(step, Query | GetError) for step in steps)


def _split_into_passes(script: Script, grids: list[TileGrid]) -> list[list[int]]:
    """Return the framebuffer indices of each pass. Every pass includes all framebuffers that are not LARGE.

    Framebuffers are independent, so a script can run once per group of LARGE framebuffers. A pass omits draws, and
    their GL errors with them, so a script is split only if it has no query but a final glGetError, as a scene does.
    That query must then return NO_ERROR in every pass.
    """
    large_indices = [
        index for index, framebuffer in enumerate(script.framebuffers) if framebuffer.size is FramebufferSize.LARGE
    ]
    other_indices = [index for index in range(len(script.framebuffers)) if index not in large_indices]
    if len(large_indices) < 2 or _has_intermediate_query(script):
        return [list(range(len(script.framebuffers)))]
    framebuffer_bytes = max(estimate_bytes(script.framebuffers[index], grids[index]) for index in large_indices)
    group_size = max(_MAX_PASS_BYTES // framebuffer_bytes, 1)
    starts = range(0, len(large_indices), group_size)
    return [sorted(large_indices[start : start + group_size] + other_indices) for start in starts]


def _begin_pass(
    builder: JobBuilder, script: Script, grids: dict[int, TileGrid], reset_calls: list[StateCall]
) -> dict[int, GlFramebuffer]:
    """Create the framebuffers whose indices are keys of `grids`, and set the initial state of `script`."""
    builder.delete_objects()
    builder.add_state_calls(reset_calls)
    framebuffers = {}
    for index, grid in grids.items():
        tile_count = grid.tile_count if script.is_large else script.tile_counts[index]
        framebuffer = script.framebuffers[index]
        # The fill draw outputs linear colors, so it needs the sRGB encoding even if the script starts without it.
        needs_encoding = _DISABLE_SRGB in reset_calls and any(
            attachment.format.srgb for attachment in framebuffer.attachments_by_index.values()
        )
        if needs_encoding:
            builder.add_call("glEnable", GL.FRAMEBUFFER_SRGB)
        framebuffers[index] = create_framebuffer(builder, framebuffer, grid, tile_count)
        if needs_encoding:
            builder.add_state_calls([_DISABLE_SRGB])
    if framebuffers and not builder.context_config.needs_new_context:
        drawing.draw_warm_up(builder, WARM_UP_CONSTANT)
        builder.add_state_calls(reset_calls)
    if 0 in framebuffers:
        framebuffers[0].bind_framebuffer(builder)
    builder.add_query(GET_ERROR, ReplyPurpose.ERROR)
    return framebuffers


def lower_script(script: Script, capabilities: Capabilities, *, is_isolated: bool = False) -> JobBuilder:
    """Lower `script`. With `is_isolated`, it gets a new context and no warm-up draw, as in a reproducer."""
    builder = JobBuilder(capabilities, get_context_config(script, is_isolated=is_isolated))
    reset_calls = _build_reset_calls(script, capabilities)
    # A new context needs only the calls that may change its default state: DITHER and FRAMEBUFFER_SRGB.
    first_pass_reset_calls = [
        call for call in reset_calls if not is_isolated or call.arguments in ((GL.DITHER,), (GL.FRAMEBUFFER_SRGB,))
    ]
    grids = _list_grids(script, capabilities)
    unread_indices = set(range(len(script.framebuffers)))
    for pass_index, indices in enumerate(_split_into_passes(script, grids)):
        pass_grids = {index: grids[index] for index in indices}
        framebuffers = _begin_pass(builder, script, pass_grids, reset_calls if pass_index else first_pass_reset_calls)
        _lower_steps(builder, script, framebuffers, ReplyPurpose.ERROR if pass_index else ReplyPurpose.QUERY_RESULT)
        builder.add_state_calls(_build_restore_calls(script))
        read_framebuffers(
            builder, {index: framebuffer for index, framebuffer in framebuffers.items() if index in unread_indices}
        )
        unread_indices -= set(indices)
    return builder


def _get_sweep_framebuffer(sweep: Sweep) -> Framebuffer:
    return Framebuffer((Attachment(sweep.color_format, sweep.tile.destination),))


def get_sweep_capacity(sweep: Sweep, capabilities: Capabilities) -> int:
    """Return the maximum number of states that fit in one framebuffer, within the driver's size limits."""
    max_side = get_max_side(_get_sweep_framebuffer(sweep), capabilities)
    return max(min(_MAX_COLUMNS, max_side // TILE_WIDTH) * (max_side // TILE_HEIGHT), 1)


def _draw_states_with_error_checks(
    builder: JobBuilder, sweep: Sweep, grid: TileGrid, vertices: drawing.VertexRange
) -> None:
    builder.add_query(GET_ERROR, ReplyPurpose.ERROR)
    for tile_index, state in enumerate(map(BlendState.from_row, sweep.states)):
        builder.add_state_calls(build_state_calls(state))
        drawing.submit_draw(builder, DrawCallType.ARRAYS, vertices, grid.get_viewport(tile_index))
        builder.add_query(GET_ERROR, ReplyPurpose.QUERY_RESULT)


def lower_sweep(sweep: Sweep, capabilities: Capabilities, *, checks_each_state: bool = False) -> JobBuilder:
    """Lower `sweep`. With `checks_each_state`, the job has one query result per state: its GL error."""
    builder = JobBuilder(capabilities)
    tile_count = len(sweep.states)
    framebuffer = _get_sweep_framebuffer(sweep)
    builder.add_state_calls(build_reset_calls(capabilities))
    gl_framebuffer = create_framebuffer(
        builder, framebuffer, _compute_grid(tile_count, _MAX_COLUMNS, framebuffer, capabilities), tile_count
    )
    drawing.draw_warm_up(builder, sweep.tile.constant)
    gl_framebuffer.bind_framebuffer(builder)
    draw = Draw(0, (sweep.tile.source[None],), sweep.tile.second_source if sweep.dual_source else None)
    vertices = drawing.prepare_draw(builder, draw, framebuffer, [sweep.color_format.component_type])
    if checks_each_state:
        _draw_states_with_error_checks(builder, sweep, gl_framebuffer.grid, vertices)
    else:
        builder.commands.append(DrawTiles(tile_count, gl_framebuffer.grid.column_count, *vertices, sweep.states))
    read_framebuffers(builder, {0: gl_framebuffer})
    return builder


def build_reset_job(capabilities: Capabilities) -> Job:
    """Return a job that resets the blend state of each draw buffer with indexed calls.

    It isolates a batch from the previous one, even if the driver's non-indexed calls skip some draw buffers.
    """
    calls: list[StateCall] = []
    for buffer in range(capabilities.max_draw_buffers):
        for suffix in capabilities.list_indexed_suffixes("Enable")[:1]:
            calls += [
                StateCall("Disable", (GL.BLEND,), buffer, suffix),
                StateCall("ColorMask", ALL_CHANNELS, buffer, suffix),
            ]
        for suffix in capabilities.list_indexed_suffixes("BlendFunc")[:1]:
            calls += build_state_calls(BlendState(), buffer, suffix)
    return Job(ContextConfig(), [*map(lower_call, calls), GET_ERROR])
