"""Decides whether a driver supports a framebuffer, a draw or an operation.

These rules say what can be executed and read back. Whether the result is defined, and whether a draw generates a GL
error with the current state, is the model's decision. Each `_iter_*_requirements` function yields conditions that must
all be true. They are evaluated lazily, so a condition may rely on the earlier ones.
"""

from collections.abc import Iterator

import numpy as np

from blendcheck.references.blending import ALL_CHANNELS
from blendcheck.references.capabilities import Capabilities, FormatSupport
from blendcheck.references.formats import FORMATS, ComponentType, FloatArray
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    Attachment,
    Blit,
    Clear,
    DepthStencilFormat,
    Draw,
    DrawBuffers,
    DrawCallType,
    Framebuffer,
    FramebufferSize,
    Geometry,
    InterleavedOperation,
    Invalidate,
    OutputBinding,
    ShaderVariant,
    SideEffect,
    StateCall,
    Step,
    StorageType,
    Upload,
)

_ESSL_100_SHADERS = (ShaderVariant.ESSL_100, ShaderVariant.ESSL_100_ARRAY)
# Integer values need highp outputs of their own type, each with a separate color attribute.
_INTEGER_SHADERS = (ShaderVariant.WHOLE, ShaderVariant.IN_PARTS, ShaderVariant.WRITES_DEPTH)
_MULTISAMPLE_STORAGES = (StorageType.TEXTURE, StorageType.RENDERBUFFER)
_WHOLE_FRAMEBUFFER_STORAGES = (StorageType.LAYERED, StorageType.WINDOW)


def supports_storage(storage: StorageType, capabilities: Capabilities) -> bool:
    match storage:
        case StorageType.TEXTURE | StorageType.CUBE_FACE:
            return True
        case StorageType.IMMUTABLE:
            return capabilities.supports_immutable_textures
        case StorageType.SWIZZLED:
            return capabilities.supports_texture_swizzle
        case StorageType.LAYERED:
            return capabilities.supports_geometry_shaders
        case StorageType.WINDOW:
            return bool(capabilities.default_framebuffer_formats)
    return capabilities.supports_version_3_features


def _supports_depth_stencil_format(depth_stencil: DepthStencilFormat, capabilities: Capabilities) -> bool:
    match depth_stencil:
        case DepthStencilFormat.DEPTH_COMPONENT16 | DepthStencilFormat.STENCIL_INDEX8:
            return True
        case DepthStencilFormat.DEPTH_COMPONENT24:
            return capabilities.supports_version_3_features or capabilities.has_extension("OES_depth24")
        case DepthStencilFormat.DEPTH24_STENCIL8:
            return capabilities.supports_packed_depth_stencil
    return capabilities.supports_version_3_features


def _iter_multisample_requirements(
    attachment: Attachment, framebuffer: Framebuffer, capabilities: Capabilities
) -> Iterator[bool]:
    color_format = attachment.format
    yield framebuffer.get_storage(attachment) in _MULTISAMPLE_STORAGES
    yield not (color_format.bgra or color_format.legacy_base_format)
    yield framebuffer.sample_count in capabilities.sample_counts.get(color_format.name, ())
    # The samples are read through a single-sample texture, or else by a resolve, which may round 32-bit floats.
    yield color_format == capabilities.resolve_format(color_format.name)
    if framebuffer.is_renderbuffer(attachment, capabilities):
        yield color_format.is_integer or color_format.bit_depth < 32


def _iter_attachment_requirements(
    attachment: Attachment, framebuffer: Framebuffer, capabilities: Capabilities
) -> Iterator[bool]:
    color_format = attachment.format
    storage = framebuffer.get_storage(attachment)
    if storage is not framebuffer.storage:
        yield storage not in _WHOLE_FRAMEBUFFER_STORAGES and framebuffer.storage not in _WHOLE_FRAMEBUFFER_STORAGES
    yield supports_storage(storage, capabilities)
    if storage is StorageType.WINDOW:
        yield color_format.name in capabilities.default_framebuffer_formats
        return
    yield color_format.name in capabilities.format_bits
    if storage is not StorageType.TEXTURE:
        yield not capabilities.needs_renderbuffer(color_format)
        # BGRA8 has no sized internal format.
        is_unsized = capabilities.is_desktop and storage not in (StorageType.IMMUTABLE, StorageType.RENDERBUFFER)
        yield is_unsized or not color_format.bgra
    if color_format.component_type is ComponentType.SNORM and not capabilities.supports_negative_snorm_readback:
        # Negative values are then read with a shader, which samples a 2D texture.
        yield storage in (StorageType.TEXTURE, StorageType.IMMUTABLE) and not framebuffer.sample_count
    if framebuffer.sample_count:
        yield from _iter_multisample_requirements(attachment, framebuffer, capabilities)


def _iter_framebuffer_requirements(framebuffer: Framebuffer, capabilities: Capabilities) -> Iterator[bool]:
    yield bool(framebuffer.attachments_by_index)
    yield len(framebuffer.attachments) <= capabilities.max_draw_buffers
    if framebuffer.storage is StorageType.WINDOW:
        yield len(framebuffer.attachments) == 1 and framebuffer.size is FramebufferSize.FITTED
        yield not (framebuffer.sample_count or framebuffer.depth_stencil)
    for attachment in framebuffer.attachments_by_index.values():
        yield from _iter_attachment_requirements(attachment, framebuffer, capabilities)
    if depth_stencil := framebuffer.depth_stencil:
        yield _supports_depth_stencil_format(depth_stencil, capabilities)
        yield framebuffer.sample_count in (0, *capabilities.get_depth_sample_counts(depth_stencil.name))
        if framebuffer.storage is StorageType.LAYERED:
            yield depth_stencil.has_depth or capabilities.supports_stencil_textures


def supports_framebuffer(framebuffer: Framebuffer, capabilities: Capabilities) -> bool:
    return all(_iter_framebuffer_requirements(framebuffer, capabilities))


def is_framebuffer_required(framebuffer: Framebuffer, capabilities: Capabilities) -> bool:
    """Return whether the status FRAMEBUFFER_UNSUPPORTED is a driver bug for `framebuffer` (GL 4.6 section 9.4.3).

    ES 2.0 requires no particular combination of attachments. WebGL 1.0 requires RGBA8 alone and with a depth buffer.
    """
    if capabilities.is_es2 and not capabilities.is_webgl and framebuffer.depth_stencil:
        return False
    is_stencil_only = framebuffer.depth_stencil is DepthStencilFormat.STENCIL_INDEX8
    if is_stencil_only and not capabilities.is_version_at_least(gl=(4, 4), es=(3, 2)):
        return False
    return all(
        capabilities.get_format_support(attachment.format) is FormatSupport.REQUIRED
        for attachment in framebuffer.attachments_by_index.values()
    )


def is_exact_in_rgba8(colors: FloatArray) -> bool:
    """Return whether sampling an rgba8 texture can produce `colors` exactly, in float32."""
    rgba8 = FORMATS["rgba8"]
    sampled_colors = rgba8.decode_texels(rgba8.quantize_color(colors))
    return np.array_equal(sampled_colors.astype(np.float32), colors.astype(np.float32))


def _iter_interface_requirements(draw: Draw, capabilities: Capabilities) -> Iterator[bool]:
    locations = list(filter(draw.has_output, range(len(draw.outputs))))
    yield 0 < len(draw.outputs) <= capabilities.max_draw_buffers
    if draw.second_source is not None:
        yield capabilities.supports_dual_source
        # With an output at a higher location, the link fails (GL 4.6 section 15.2.3).
        yield max(locations, default=0) < max(capabilities.max_dual_source_draw_buffers, 1)
    yield not draw.advanced_layout or capabilities.supports_advanced_blend_shaders
    yield draw.output_binding is OutputBinding.LAYOUT or capabilities.supports_output_binding_calls
    yield not draw.early_fragment_tests or capabilities.supports_early_fragment_tests
    if draw.side_effect is not SideEffect.NONE:
        yield capabilities.supports_fragment_side_effects
        resource_count = len(locations) + (draw.second_source is not None) + 1
        yield resource_count <= capabilities.get_size_limit(GL.MAX_COMBINED_SHADER_OUTPUT_RESOURCES)


def _iter_variant_requirements(draw: Draw, framebuffer: Framebuffer, capabilities: Capabilities) -> Iterator[bool]:
    if draw.shader in _ESSL_100_SHADERS or capabilities.is_es2:
        yield capabilities.supports_essl_100
        yield len(draw.outputs) == 1 and framebuffer.storage is not StorageType.LAYERED
        yield not (draw.advanced_layout or draw.has_extended_interface)
        yield draw.shader is not ShaderVariant.WRITES_DEPTH
    if any(attachment.format.is_integer for attachment in framebuffer.attachments_by_index.values()):
        yield draw.shader in _INTEGER_SHADERS
    if draw.shader is ShaderVariant.ARRAY:
        yield not draw.omitted_outputs
    if draw.shader.reads_texture and not capabilities.supports_version_3_features:
        yield is_exact_in_rgba8(draw.outputs[0][0])  # Other colors need a float texture.
    if draw.output_mask != ALL_CHANNELS:
        yield any(draw.output_mask) and draw.shader is not ShaderVariant.IN_PARTS


def _iter_draw_requirements(draw: Draw, framebuffer: Framebuffer, capabilities: Capabilities) -> Iterator[bool]:
    yield from _iter_interface_requirements(draw, capabilities)
    yield from _iter_variant_requirements(draw, framebuffer, capabilities)
    if draw.geometry in (Geometry.POINTS, Geometry.LINES):
        yield framebuffer.default_geometry is Geometry.POINTS
    if draw.call_type in (DrawCallType.INSTANCED, DrawCallType.QUERIED):
        yield capabilities.supports_version_3_features


def _iter_draw_buffers_requirements(
    step: DrawBuffers, framebuffer: Framebuffer, capabilities: Capabilities
) -> Iterator[bool]:
    indices = [index for index in step.attachments if index is not None]
    yield capabilities.supports_version_3_features and framebuffer.storage is not StorageType.WINDOW
    yield 0 < len(step.attachments) <= capabilities.max_draw_buffers
    yield len(set(indices)) == len(indices) and max(indices, default=0) < capabilities.max_draw_buffers
    is_in_order = all(index in (None, buffer) for buffer, index in enumerate(step.attachments))
    yield is_in_order or capabilities.supports_draw_buffer_reordering
    if not capabilities.supports_unattached_draw_buffers:
        yield all(index in framebuffer.attachments_by_index for index in indices)


def _iter_blit_requirements(framebuffer: Framebuffer, capabilities: Capabilities) -> Iterator[bool]:
    """The blit's source is a 2D texture with the format of attachment 0."""
    yield capabilities.supports_version_3_features and not framebuffer.sample_count
    yield len(framebuffer.attachments) == 1 and framebuffer.storage not in _WHOLE_FRAMEBUFFER_STORAGES
    color_format = framebuffer.attachments_by_index[0].format
    yield color_format == capabilities.resolve_format(color_format.name)


def _iter_copy_requirements(framebuffer: Framebuffer, capabilities: Capabilities) -> Iterator[bool]:
    """The copy's source is the first attachment."""
    yield not framebuffer.sample_count
    if not capabilities.is_desktop:
        # ES copies only linear unorm formats, and only between equal bit depths.
        color_format = next(iter(framebuffer.attachments_by_index.values())).format
        yield color_format.component_type is ComponentType.UNORM and not (color_format.srgb or color_format.bgra)
        yield framebuffer.storage is not StorageType.WINDOW or color_format.bit_depth >= 8


def _supports_state_call(call: StateCall, capabilities: Capabilities) -> bool:
    """Return whether the API has the state that `call` sets, if that is not blend state."""
    state = call.arguments[0] if call.name in ("Enable", "Disable") else call.name
    match state:
        case GL.RASTERIZER_DISCARD:
            return capabilities.supports_version_3_features
        case GL.MULTISAMPLE:
            return capabilities.is_desktop
        case GL.FRAMEBUFFER_SRGB:
            return capabilities.supports_srgb_write_control
        case GL.SAMPLE_ALPHA_TO_ONE:
            return capabilities.supports_alpha_to_one
        case GL.COLOR_LOGIC_OP | "LogicOp":
            return capabilities.supports_logic_op
        case GL.SAMPLE_MASK | "SampleMaski":
            return capabilities.supports_sample_access
        case GL.SAMPLE_SHADING | "MinSampleShading":
            return capabilities.supports_sample_shading
    return True


def _iter_step_requirements(step: Step, framebuffer: Framebuffer, capabilities: Capabilities) -> Iterator[bool]:
    match step:
        case StateCall():
            yield _supports_state_call(step, capabilities)
        case Draw():
            yield from _iter_draw_requirements(step, framebuffer, capabilities)
        case DrawBuffers():
            yield from _iter_draw_buffers_requirements(step, framebuffer, capabilities)
        case Clear(buffer=int(buffer)):
            yield capabilities.supports_version_3_features and buffer < capabilities.max_draw_buffers
        case Upload():
            yield 0 in framebuffer.attachments_by_index
            yield framebuffer.supports_upload(framebuffer.attachments_by_index[0], capabilities)
        case Blit():
            yield from _iter_blit_requirements(framebuffer, capabilities)
        case Invalidate():
            yield capabilities.supports_invalidation and framebuffer.storage is not StorageType.WINDOW
            yield step.attachment_index < capabilities.max_draw_buffers
        case InterleavedOperation.BLIT_OUT:
            yield capabilities.supports_version_3_features
        case InterleavedOperation.COPY_OUT:
            yield from _iter_copy_requirements(framebuffer, capabilities)
        case InterleavedOperation.READ:
            yield not framebuffer.sample_count


def supports_step(step: Step, framebuffer: Framebuffer, capabilities: Capabilities) -> bool:
    """Return whether `step` can run while `framebuffer`, a supported framebuffer, is bound.

    A query or a call that sets blend state always can, even if it generates a GL error.
    """
    return all(_iter_step_requirements(step, framebuffer, capabilities))
