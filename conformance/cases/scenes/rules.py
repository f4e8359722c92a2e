"""The rules that decide whether a driver supports a scene, and whether the scene's result is defined."""

from collections.abc import Iterator

from blendcheck.conformance.cases.scenes import dimensions
from blendcheck.conformance.cases.scenes.dimensions import Dimension
from blendcheck.conformance.cases.scenes.scene import Scene
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FORMATS, ComponentType
from blendcheck.references.script import ShaderVariant, StorageType
from blendcheck.references.state import DESTINATION_ALPHA_FACTORS, BlendState, Operand

# These choices overwrite the results of earlier draws.
CLEAR_CHOICES = (dimensions.CLEAR, dimensions.CLEAR_TO_ZERO, dimensions.CLEAR_BUFFER, dimensions.MASKED_CLEAR)


def has_depth_stencil(scene: Scene) -> bool:
    return bool(
        scene.get_choice(Dimension.DEPTH) or scene.get_choice(Dimension.STENCIL) or dimensions.DEPTH_CLEAR in scene
    )


def has_one_tile(scene: Scene) -> bool:
    return scene.has_any_choice(dimensions.TINY, dimensions.ONE_PIXEL)


def has_overlap_in_draw(scene: Scene) -> bool:
    return scene.has_any_choice(dimensions.OVERLAP_IN_DRAW, dimensions.INSTANCED)


def has_overdraw(scene: Scene) -> bool:
    """Whether a pixel may be drawn to more than once."""
    return has_overlap_in_draw(scene) or dimensions.DRAWN_AGAIN in scene or has_one_tile(scene)


def is_read_resolved(scene: Scene, capabilities: Capabilities) -> bool:
    return bool(scene.get_choice(Dimension.SAMPLES)) and (
        dimensions.RENDERBUFFER in scene or not capabilities.supports_sample_access
    )


def _generate_framebuffer_reasons(scene: Scene, capabilities: Capabilities) -> Iterator[str]:
    color_format = FORMATS[scene.format]
    storage = scene.get_value(Dimension.STORAGE, StorageType.TEXTURE)
    has_multiple_attachments = scene.get_choice(Dimension.BUFFERS) or dimensions.INVALIDATE in scene
    if storage is StorageType.WINDOW:
        if scene.format not in capabilities.default_framebuffer_formats:
            yield f"the driver does not support {scene.format} default framebuffer"
        if (
            has_multiple_attachments
            or has_depth_stencil(scene)
            or scene.get_choice(Dimension.SIZE)
            or dimensions.BLIT_IN in scene
        ):
            yield "the default framebuffer has a fixed size and only one color buffer"
        return
    if scene.format not in capabilities.format_bits:
        yield f"the driver cannot render to {scene.format}"
    if capabilities.is_blending_unsupported(color_format):
        yield "the driver does not support EXT_float_blend"
    if capabilities.needs_renderbuffer(color_format) and storage is not StorageType.TEXTURE:
        yield "ES 2.0 supports packed formats only as renderbuffers"
    needs_sized_format = not capabilities.is_desktop or storage in (StorageType.IMMUTABLE, StorageType.RENDERBUFFER)
    if color_format.bgra and storage is not StorageType.TEXTURE and needs_sized_format:
        yield "BGRA8 has no sized internal format"
    is_plain_texture = storage in (StorageType.TEXTURE, StorageType.IMMUTABLE) and not scene.get_choice(
        Dimension.SAMPLES
    )
    if (
        color_format.component_type is ComponentType.SNORM
        and not capabilities.supports_negative_snorm_readback
        and not is_plain_texture
    ):
        yield "this driver can read negative snorm values only from a single-sample 2D texture"


def _generate_multisample_reasons(scene: Scene, capabilities: Capabilities) -> Iterator[str]:
    sample_count = scene.get_value(Dimension.SAMPLES)
    if not sample_count:
        if dimensions.RESOLVE in scene:
            yield "a resolve needs a multisample framebuffer"
        return
    formats = {scene.format}
    if scene.get_choice(Dimension.BUFFERS) or dimensions.INVALIDATE in scene:
        formats.add("rgba8")
    for name in sorted(formats):
        if sample_count not in capabilities.sample_counts.get(name, ()):
            yield f"the driver does not support {name} framebuffer with {sample_count} samples"
    if has_depth_stencil(scene) and sample_count not in capabilities.depth_sample_counts:
        yield f"the driver does not support depth buffer with {sample_count} samples"
    if scene.get_value(Dimension.STORAGE, StorageType.TEXTURE) not in (StorageType.TEXTURE, StorageType.RENDERBUFFER):
        yield "a multisample attachment must be a 2D texture or a renderbuffer"
    if scene.has_any_choice(dimensions.BLIT_IN, dimensions.BLIT_OUT, dimensions.COPY, dimensions.READ):
        yield "a multisample framebuffer can be resolved, but not otherwise blitted, copied or read"
    if dimensions.LINES in scene:
        yield "the sample coverage of a line is implementation-defined"
    if is_read_resolved(scene, capabilities) and (
        dimensions.SAMPLE_MASK in scene or FORMATS[scene.format].bit_depth == 32
    ):
        yield "a resolve does not preserve the exact sample values of this framebuffer"


def _generate_combination_reasons(scene: Scene, capabilities: Capabilities) -> Iterator[str]:
    color_format = FORMATS[scene.format]
    shader = scene.get_value(Dimension.SHADER, ShaderVariant.WHOLE)
    if scene.has_any_choice(dimensions.ESSL_100, dimensions.FRAG_DATA) and (
        scene.get_choice(Dimension.BUFFERS) or dimensions.LAYERED in scene
    ):
        yield "GLSL ES 1.00 has one output and no geometry shader"
    if dimensions.OUT_OF_RANGE in scene and (
        dimensions.LOWP in scene or (shader.reads_texture and not capabilities.supports_version_3_features)
    ):
        yield "this shader cannot output colors outside [0, 1]"
    if dimensions.BLIT_IN in scene and (scene.get_choice(Dimension.BUFFERS) or dimensions.LAYERED in scene):
        yield "the blit would also write to another draw buffer or layer"
    image_kind = scene.get_value(Dimension.STORAGE, StorageType.TEXTURE).value
    if dimensions.BLIT_IN in scene and image_kind in capabilities.image_bits.get(scene.format, {}):
        yield f"the blit's source texture and the framebuffer have different {scene.format} bit depths"
    blits_srgb = color_format.srgb and (dimensions.BLIT_IN in scene or is_read_resolved(scene, capabilities))
    if blits_srgb and not capabilities.is_srgb_blit_lossless(srgb_writes=dimensions.SRGB_OFF not in scene):
        yield "on GL 4.2 and 4.3, this sRGB blit converts in one direction only"
    if (
        dimensions.COPY in scene
        and not capabilities.is_desktop
        and (color_format.component_type is not ComponentType.UNORM or color_format.srgb or color_format.bgra)
    ):
        yield "ES copies only linear unorm formats"
    if (
        dimensions.COPY in scene
        and dimensions.WINDOW in scene
        and not capabilities.is_desktop
        and color_format.bit_depth < 8
    ):
        yield "ES copies only between formats with equal bit depths"
    if dimensions.LINES in scene and has_one_tile(scene):
        yield "a line adjacent to the framebuffer may be rasterized inside it (GL 4.6 section 14.5.1)"
    if scene.get_choice(Dimension.LOGIC_OP) and color_format.component_type is ComponentType.SNORM:
        yield "the bit pattern of a negative snorm value is implementation-defined"


def get_unsupported_reason(scene: Scene, capabilities: Capabilities) -> str | None:
    """Return the reason why `scene` cannot run regardless of its blend states, or None if it can."""
    for choice in scene.sorted_choices:
        if not choice.is_supported(capabilities):
            return f"the driver does not support the scene choice `{choice.token}`"
    for generate_reasons in (
        _generate_framebuffer_reasons,
        _generate_multisample_reasons,
        _generate_combination_reasons,
    ):
        if reason := next(generate_reasons(scene, capabilities), None):
            return reason
    return None


def _get_advanced_unsupported_reason(scene: Scene, capabilities: Capabilities) -> str | None:
    color_format = FORMATS[scene.format]
    if (
        not color_format.bits[2]
        or color_format.bit_depth < 8
        or color_format.bits[3] in (1, 2)
        or color_format.component_type is ComponentType.SNORM
    ):
        return f"{scene.format} cannot represent premultiplied colors"
    if scene.has_any_choice(dimensions.ESSL_100, dimensions.FRAG_DATA):
        return "blendcheck does not support advanced equations with GLSL ES 1.00"
    if has_overlap_in_draw(scene) and not capabilities.is_advanced_blend_coherent:
        return "the driver does not support KHR_blend_equation_advanced_coherent"
    is_masked_overdraw = scene.get_choice(Dimension.MASK) and (
        has_overdraw(scene) or scene.get_choice(Dimension.INTERLEAVED_OPERATION)
    )
    is_alpha_independent = scene.get_value(Dimension.SHADER) in (
        ShaderVariant.ALPHA_0,
        ShaderVariant.UNIFORM_AND_TEXEL,
        ShaderVariant.LOWP,
    )
    if (
        is_masked_overdraw
        or is_alpha_independent
        or scene.has_any_choice(dimensions.MASKED_CLEAR, dimensions.OUT_OF_RANGE)
    ):
        return "an advanced equation needs premultiplied colors"
    return None


def get_state_unsupported_reason(scene: Scene, state: BlendState, capabilities: Capabilities) -> str | None:
    """Return the reason why `state` cannot be drawn in `scene`, or None if it can."""
    if reason := capabilities.get_unsupported_reason(state):
        return reason
    is_dual_source = state.uses_operand(Operand.SECOND_SOURCE)
    if (is_dual_source or state.is_advanced) and scene.get_choice(Dimension.BUFFERS):
        return "a dual-source or advanced blend state allows only one draw buffer"
    if is_dual_source and dimensions.ALPHA_TO_ONE in scene:
        return "the specifications do not define whether SAMPLE_ALPHA_TO_ONE affects the second source color"
    if FORMATS[scene.format].intensity and any(factor in DESTINATION_ALPHA_FACTORS for factor in state.factors):
        return "the specifications do not define the destination alpha of an intensity format"
    return _get_advanced_unsupported_reason(scene, capabilities) if state.is_advanced else None
