"""Queries the `Capabilities` of a context. A required query that fails raises NoDriverError."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from blendcheck.common.errors import NoDriverError
from blendcheck.references.capabilities import Capabilities, FormatSupport
from blendcheck.references.default_capabilities import SAMPLE_COUNTS
from blendcheck.references.formats import FORMATS, ChannelBits, ComponentType, Format
from blendcheck.references.gl import GL, GlError, get_enum_name
from blendcheck.references.limits import get_required_minimum
from blendcheck.references.script import TILE_WIDTH, DepthStencilFormat, Framebuffer, StorageType
from blendcheck.runners.gl_text import format_argument
from blendcheck.runners.stream import textures
from blendcheck.runners.stream.commands import Command, ContextConfig, Executor, Job, QueryCommand, build_call
from blendcheck.runners.stream.depth_stencil import has_texture_format
from blendcheck.runners.stream.job_builder import CHECK_FRAMEBUFFER, GET_ERROR, JobBuilder

_MAX_SAMPLE_COUNTS = 16
_DEFAULT_SAMPLE_COUNT = 4  # A driver that lists only higher sample counts rounds a request for 4 samples up.
_SIZE_LIMITS = (GL.MAX_TEXTURE_SIZE, GL.MAX_3D_TEXTURE_SIZE, GL.MAX_CUBE_MAP_TEXTURE_SIZE, GL.MAX_RENDERBUFFER_SIZE)
KeyT = TypeVar("KeyT")
QueryValues = Sequence[float]


def _execute_jobs(executor: Executor, jobs: list[Job]) -> list[list[QueryValues]]:
    results: list[list[QueryValues]] = []
    for replies in executor.execute_jobs(jobs):
        if isinstance(replies, str):
            raise NoDriverError(replies)
        results.append(list(replies))
    return results


def _run_queries(executor: Executor, queries: dict[KeyT, QueryCommand]) -> dict[KeyT, QueryValues]:
    """Return each query's values. Only a list of sample counts may be empty."""
    commands: list[Command] = [GET_ERROR]
    for query in queries.values():
        commands += [query, GET_ERROR]
    (replies,) = _execute_jobs(executor, [Job(ContextConfig(), commands)])
    for query, values, (error,) in zip(queries.values(), replies[1::2], replies[2::2], strict=True):
        if error or not (values or query.function == "glGetInternalformativ"):
            call = f"{query.function}({', '.join(map(format_argument, query.arguments))})"
            outcome = get_enum_name(GlError, int(error)) if error else "no value returned"
            raise NoDriverError(f"{call} failed ({outcome}), so the driver's capabilities are unknown")
    return dict(zip(queries, replies[1::2], strict=True))


def _probe_limits(executor: Executor, capabilities: Capabilities) -> Capabilities:
    limits = (GL.MAX_DRAW_BUFFERS, GL.MAX_DUAL_SOURCE_DRAW_BUFFERS, *_SIZE_LIMITS)
    queries = {
        limit: QueryCommand("glGetIntegerv", (limit,), 1)
        for limit in limits
        if get_required_minimum(limit, capabilities)
    }
    queries[GL.MAX_VIEWPORT_DIMS] = QueryCommand("glGetIntegerv", (GL.MAX_VIEWPORT_DIMS,), 2)
    if capabilities.supports_fragment_side_effects:
        limit = GL.MAX_COMBINED_SHADER_OUTPUT_RESOURCES
        queries[limit] = QueryCommand("glGetIntegerv", (limit,), 1)
    values = {limit: int(min(reply)) for limit, reply in _run_queries(executor, queries).items()}
    return replace(
        capabilities,
        max_draw_buffers=max(1, values.pop(GL.MAX_DRAW_BUFFERS, 1)),
        max_dual_source_draw_buffers=values.pop(GL.MAX_DUAL_SOURCE_DRAW_BUFFERS, 0),
        size_limits={limit.name: value for limit, value in values.items()},
    )


def _probe_blend_color_clamping(executor: Executor, capabilities: Capabilities) -> Capabilities:
    _execute_jobs(executor, [Job(ContextConfig(), [build_call("glBlendColor", 2.0, 2.0, 2.0, 2.0)])])
    (constant,) = _run_queries(executor, {GL.BLEND_COLOR: QueryCommand("glGetFloatv", (GL.BLEND_COLOR,), 4)}).values()
    return replace(capabilities, constant_reads_back_clamped=constant[0] == 1)


def _build_image_job(color_format: Format, layout: Framebuffer, capabilities: Capabilities) -> Job:
    """Return a job that creates an image of `color_format` with the storage and sample count of `layout`.

    Its replies are the framebuffer status, the GL error, the bit depth of each channel, and, on ES 2.0,
    IMPLEMENTATION_COLOR_READ_TYPE.
    """
    builder = JobBuilder(
        capabilities, ContextConfig(needs_compatibility_profile=color_format.legacy_base_format is not None)
    )
    builder.create_object("Framebuffer", GL.FRAMEBUFFER)
    is_renderbuffer = capabilities.needs_renderbuffer(color_format) or (
        layout.sample_count and not capabilities.supports_sample_access
    )
    storage = StorageType.RENDERBUFFER if is_renderbuffer else layout.storage
    image = textures.allocate_image(builder, color_format, storage, (TILE_WIDTH, TILE_WIDTH), layout.sample_count)
    textures.attach_image(builder, GL.COLOR_ATTACHMENT0, image)
    builder.commands += [CHECK_FRAMEBUFFER, GET_ERROR]
    for channel in range(4):
        if capabilities.is_es2:
            builder.commands.append(QueryCommand("glGetIntegerv", (GL.RED_BITS + channel,), 1))
        else:
            arguments = (GL.FRAMEBUFFER, GL.COLOR_ATTACHMENT0, GL.FRAMEBUFFER_ATTACHMENT_RED_SIZE + channel)
            builder.commands.append(QueryCommand("glGetFramebufferAttachmentParameteriv", arguments, 1))
    if capabilities.is_es2 and not capabilities.is_webgl:
        builder.commands.append(QueryCommand("glGetIntegerv", (GL.IMPLEMENTATION_COLOR_READ_TYPE,), 1))
    builder.commands.append(GET_ERROR)
    return builder.build_job()


def _parse_channel_bits(color_format: Format, replies: list[QueryValues]) -> ChannelBits | None:
    """Return the channel bit depths in `replies`, or None if the image is not renderable.

    A driver may allocate more bits than `color_format` has. Fewer bits are a driver bug: the nominal depth is returned,
    so that the pixel comparison detects it.
    """
    (status,), (error,), *depths = replies[:6]
    if (status, error) != (GL.FRAMEBUFFER_COMPLETE, GlError.NO_ERROR):
        return None
    if not all(depths):
        raise NoDriverError(f"the query for the bit depths of a complete {color_format.name} framebuffer failed")
    if color_format.is_integer:
        return color_format.bits
    valid_depths = (16, 32) if color_format.component_type is ComponentType.FLOAT else range(17)
    bits = []
    for nominal, depth_reply in zip(color_format.bits, depths, strict=True):
        actual = int(depth_reply[0])
        is_promoted = 0 < nominal < actual and actual in valid_depths
        bits.append(actual if is_promoted else nominal)
    return cast(ChannelBits, tuple(bits))


def _probe_formats(executor: Executor, capabilities: Capabilities) -> Capabilities:
    candidates = [
        color_format
        for color_format in FORMATS.values()
        if capabilities.get_format_support(color_format) is not FormatSupport.UNSUPPORTED
    ]
    jobs = [_build_image_job(color_format, Framebuffer(()), capabilities) for color_format in candidates]
    bits = {}
    read_type = 0
    for color_format, replies in zip(candidates, _execute_jobs(executor, jobs), strict=True):
        if actual_bits := _parse_channel_bits(color_format, replies):
            bits[color_format.name] = actual_bits
        if color_format.name == "rgba16f" and replies[6] in ([GL.HALF_FLOAT], [GL.HALF_FLOAT_OES]):
            read_type = int(replies[6][0])
    return replace(capabilities, format_bits=bits, half_float_read_type=read_type)


def _get_sample_limit(binding: GL, internal_format: int) -> GL:
    """Return the limit on the sample count, for a context that lacks glGetInternalformativ."""
    if any(color_format.is_integer and color_format.gl_enum == internal_format for color_format in FORMATS.values()):
        return GL.MAX_INTEGER_SAMPLES
    if binding is GL.RENDERBUFFER:
        return GL.MAX_SAMPLES
    is_depth_stencil = isinstance(internal_format, DepthStencilFormat)
    return GL.MAX_DEPTH_TEXTURE_SAMPLES if is_depth_stencil else GL.MAX_COLOR_TEXTURE_SAMPLES


def _list_sample_counts(
    executor: Executor, capabilities: Capabilities, binding: GL, internal_formats: list[int]
) -> dict[int, set[int]]:
    """Return the usable sample counts of each internal format, for images of `binding`."""
    queries = {}
    for internal_format in internal_formats:
        if capabilities.supports_sample_count_query:
            arguments = (binding, internal_format, GL.SAMPLES, _MAX_SAMPLE_COUNTS)
            queries[internal_format] = QueryCommand("glGetInternalformativ", arguments, _MAX_SAMPLE_COUNTS)
        else:
            queries[internal_format] = QueryCommand("glGetIntegerv", (_get_sample_limit(binding, internal_format),), 1)
    replies = _run_queries(executor, queries)
    counts = {}
    for internal_format, reply in replies.items():
        candidates = {_DEFAULT_SAMPLE_COUNT, *reply} if capabilities.supports_sample_count_query else SAMPLE_COUNTS
        counts[internal_format] = {
            count for count in SAMPLE_COUNTS if count in candidates and reply and count <= reply[0]
        }
    if capabilities.has_extension("NV_internalformat_sample_query"):
        conformance_queries = {
            (internal_format, count): QueryCommand(
                "glGetInternalformatSampleivNV", (binding, internal_format, count, GL.CONFORMANT_NV, 1), 1
            )
            for internal_format in internal_formats
            for count in counts[internal_format].intersection(replies[internal_format])
        }
        for (internal_format, count), (is_conformant,) in _run_queries(executor, conformance_queries).items():
            if not is_conformant:
                counts[internal_format].remove(count)
    return counts


def _probe_sample_counts(executor: Executor, capabilities: Capabilities) -> Capabilities:
    """Add to `capabilities` the sample counts that both textures and renderbuffers support."""
    renderable_formats = [FORMATS[name] for name in capabilities.format_bits]
    color_formats = [
        color_format
        for color_format in renderable_formats
        if not (color_format.bgra or color_format.legacy_base_format)
        and (capabilities.supports_sample_access or not color_format.is_integer)  # ES 3.0 has no integer samples.
    ]
    color_enums = [color_format.gl_enum for color_format in color_formats]
    usable_counts = _list_sample_counts(executor, capabilities, GL.RENDERBUFFER, [*DepthStencilFormat, *color_enums])
    if capabilities.supports_sample_access:
        depth_enums = [item for item in DepthStencilFormat if has_texture_format(item, capabilities)]
        texture_counts = _list_sample_counts(
            executor, capabilities, GL.TEXTURE_2D_MULTISAMPLE, [*depth_enums, *color_enums]
        )
        for internal_format, format_counts in texture_counts.items():
            usable_counts[internal_format] &= format_counts
    counts = {internal_format: tuple(sorted(values)) for internal_format, values in usable_counts.items()}
    depth_sample_counts = counts[DepthStencilFormat.DEPTH24_STENCIL8]
    return replace(
        capabilities,
        sample_counts={
            color_format.name: counts[color_format.gl_enum]
            for color_format in color_formats
            if counts[color_format.gl_enum]
        },
        depth_sample_counts=depth_sample_counts,
        depth_format_sample_counts={
            depth_stencil.name: counts[depth_stencil]
            for depth_stencil in DepthStencilFormat
            if counts[depth_stencil] != depth_sample_counts
        },
    )


def _generate_layouts(color_format: Format, capabilities: Capabilities) -> Iterator[Framebuffer]:
    """Yield the image layouts in which `color_format` may have other bit depths than in a 2D texture."""
    if (
        color_format.is_integer
        or color_format.bgra
        or color_format.legacy_base_format
        or not capabilities.supports_version_3_features
    ):
        return
    yield Framebuffer((), storage=StorageType.RENDERBUFFER)
    # Drivers promote the formats that the hardware lacks, which are those whose channels are not whole bytes.
    if not any(bits % 8 for bits in color_format.bits):
        return
    for storage in (StorageType.MIP_LEVEL, StorageType.CUBE_FACE, StorageType.ARRAY_LAYER, StorageType.SLICE):
        yield Framebuffer((), storage=storage)
    if capabilities.supports_immutable_textures:
        yield Framebuffer((), storage=StorageType.IMMUTABLE)
    if capabilities.supports_geometry_shaders:
        yield Framebuffer((), storage=StorageType.LAYERED)
    for sample_count in capabilities.sample_counts.get(color_format.name, ())[:1]:
        yield Framebuffer((), sample_count, StorageType.TEXTURE)
        yield Framebuffer((), sample_count, StorageType.RENDERBUFFER)


def _probe_image_bits(executor: Executor, capabilities: Capabilities) -> Capabilities:
    image_configs = [
        (FORMATS[name], layout)
        for name in capabilities.format_bits
        for layout in _generate_layouts(FORMATS[name], capabilities)
    ]
    jobs = [_build_image_job(color_format, layout, capabilities) for color_format, layout in image_configs]
    image_bits: dict[str, dict[str, ChannelBits]] = {}
    for (color_format, layout), replies in zip(image_configs, _execute_jobs(executor, jobs), strict=True):
        bits = _parse_channel_bits(color_format, replies)
        if bits and bits != capabilities.format_bits[color_format.name]:
            image_bits.setdefault(color_format.name, {})[layout.get_image_kind()] = bits
    return replace(capabilities, image_bits=image_bits)


def probe_capabilities(executor: Executor, api: str) -> Capabilities:
    capabilities = Capabilities(**executor.query_context_info()._asdict(), prefers_essl_100=api == "gles2")
    capabilities = _probe_limits(executor, capabilities)
    capabilities = _probe_formats(executor, capabilities)
    if capabilities.supports_version_3_features:
        capabilities = _probe_sample_counts(executor, capabilities)
    capabilities = _probe_image_bits(executor, capabilities)
    return _probe_blend_color_clamping(executor, capabilities)
