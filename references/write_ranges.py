"""The allowed texel values after one write or a chain of writes: blending, then the logic op and the write mask."""

import numpy as np

from blendcheck.references.advanced import find_invalid_inputs
from blendcheck.references.blending import (
    Blender,
    BlendOperation,
    ExpectedRange,
    SpecInterpretation,
    compute_blend_range,
    list_interpretations,
)
from blendcheck.references.formats import IS_ALPHA, BoolArray, ComponentType, FloatArray, Format
from blendcheck.references.gl import LogicOp
from blendcheck.references.precision import (
    Interval,
    get_exact_precision,
    round_to_shared_exponent,
)
from blendcheck.references.state import (
    ADVANCED_EQUATIONS,
    BlendState,
)


def _apply_logic_op(
    operation: LogicOp, source: ExpectedRange, destination: Interval, color_format: Format
) -> ExpectedRange:
    """Apply `operation` to the bits of the `source` and `destination` codes (GL 4.6 section 17.3.9).

    If either input has more than one allowed code, or `color_format` is snorm, every result code is allowed.
    """
    if operation is LogicOp.COPY:
        return source
    source_codes = np.rint(source.exact).astype(np.int64)
    destination_codes = np.rint(destination.exact).astype(np.int64)
    bits = np.zeros_like(source_codes)
    for bit_index, minterm in enumerate(
        (
            source_codes & destination_codes,
            source_codes & ~destination_codes,
            ~source_codes & destination_codes,
            ~source_codes & ~destination_codes,
        )
    ):
        if operation >> bit_index & 1:
            bits |= minterm
    # For a signed integer format, `bits` is already the sign-extended result.
    is_snorm = color_format.component_type is ComponentType.SNORM
    if color_format.component_type is not ComponentType.INT:
        bits &= color_format.max_value.astype(np.int64)
    result = bits.astype(np.float64)
    is_determinate = (source.low == source.high) & (destination.low == destination.high) & (not is_snorm)
    min_code = -color_format.max_value - 1 if color_format.is_signed else 0
    return ExpectedRange(
        np.where(is_determinate, result, min_code),
        result,
        np.where(is_determinate, result, color_format.max_value),
        source.error_unit,
    )


def _write_shared_exponent(
    result: ExpectedRange, destination: Interval, write_mask: BoolArray, color_format: Format
) -> ExpectedRange:
    """Apply `write_mask` to `result`, and encode all three channels of each written texel with one exponent.

    A masked channel is encoded again, and its blend result may affect the exponent (QCOM_render_shared_exponent).
    """
    merged = result.interval.combine_monotonic(destination, lambda new, old: np.where(write_mask, new, old))
    encoded = round_to_shared_exponent(merged, np.maximum(merged.high, result.high), color_format)
    is_undefined = np.isinf(merged.low[..., :3]).any(axis=-1, keepdims=True)
    encoded = _remove_bounds(ExpectedRange(*encoded, result.error_unit), np.asarray(is_undefined)).interval
    is_written = write_mask[..., :3].any(axis=-1, keepdims=True)
    return ExpectedRange(
        *encoded.combine_monotonic(merged, lambda new, old: np.where(is_written, new, old)), result.error_unit
    )


def _compute_fragment_range(
    blend: BlendOperation, destination: Interval, interpretation: SpecInterpretation
) -> ExpectedRange:
    """Return the allowed texel values after blending and the logic op, as if every channel were written."""
    if blend.color_format.is_integer:
        source = np.broadcast_to(blend.source, (len(blend.states), *destination.low.shape))
        result = ExpectedRange(source, source, source, np.ones(()))
    else:
        result = compute_blend_range(blend, destination, interpretation)
    if blend.may_dither_one_code_lower and blend.color_format.component_type is ComponentType.UNORM:
        result = result._replace(low=np.maximum(np.minimum(result.low, np.ceil(result.exact) - 1), 0))
    is_exempt = blend.effective_format.srgb and not interpretation.applies_logic_op_to_srgb
    is_float = blend.color_format.component_type is ComponentType.FLOAT
    if blend.logic_op is not None and not is_float and not is_exempt:
        result = _apply_logic_op(blend.logic_op, result, destination, blend.color_format)
    return result


def _remove_bounds(result: ExpectedRange, is_undefined: BoolArray) -> ExpectedRange:
    return result._replace(
        low=np.where(is_undefined, -np.inf, result.low), high=np.where(is_undefined, np.inf, result.high)
    )


def compute_expected_range(
    blend: BlendOperation, destination: Interval, interpretation: SpecInterpretation
) -> ExpectedRange:
    """Return the allowed texel values after `blend`. `destination` has the previous values, of shape (pixels, 4).

    The range of an undefined value is infinite. Blending with such a destination gives another undefined value.
    """
    is_unbounded = np.isinf(destination.low) | np.isinf(destination.high)
    if is_unbounded.any():
        bounded_destination = destination.map_monotonic(lambda value: np.where(is_unbounded, 0.0, value))
        result = _compute_fragment_range(blend, bounded_destination, interpretation)
        if (blend.enabled and not blend.color_format.is_integer) or blend.logic_op is not None:
            is_read_unbounded = (is_unbounded & blend.color_format.channel_mask).any(axis=-1, keepdims=True)
            result = _remove_bounds(result, np.asarray(is_read_unbounded))
    else:
        result = _compute_fragment_range(blend, destination, interpretation)
    if blend.enabled and int(blend.states[0, 0]) in ADVANCED_EQUATIONS and not blend.color_format.is_integer:
        is_invalid = find_invalid_inputs(blend.source, destination.exact, blend.effective_format)
        result = _remove_bounds(result, is_invalid)
    write_mask = blend.get_write_mask(drops_uncertain=interpretation.drops_uncertain)
    if blend.color_format.has_shared_exponent:
        result = _write_shared_exponent(result, destination, write_mask, blend.color_format)
    elif not all(blend.mask) or blend.coverage_mask is not None:
        merged = result.interval.combine_monotonic(destination, lambda new, old: np.where(write_mask, new, old))
        result = ExpectedRange(*merged, result.error_unit)
    if blend.undefined_mask is not None:
        result = _remove_bounds(result, blend.undefined_mask[:, None] & blend.mask)
    return result


def compute_exact_result(blend: BlendOperation, destination: FloatArray) -> FloatArray:
    """Return the unrounded texel values of applying the first state of `blend` to `destination`."""
    blender = Blender(
        blend, Interval.from_value(destination), SpecInterpretation(), get_exact_precision(blend.effective_format)
    )
    state = BlendState.from_row(blend.states[0]) if blend.enabled else BlendState()
    rgb, *alpha = (
        blender.apply_equation(
            equation,
            blender.source.multiply_by_interval(blender.compute_factor(source_factor)),
            blender.destination.multiply_by_interval(blender.compute_factor(destination_factor)),
        ).exact
        for equation, source_factor, destination_factor in dict.fromkeys((state[:3], state[3:]))
    )
    return blend.effective_format.encode_color(np.where(IS_ALPHA, alpha[0], rgb) if alpha else rgb)


def compute_exact_chain(blends: list[BlendOperation], destination: FloatArray) -> FloatArray | None:
    """Return the unrounded texel values of applying `blends`, which have one state each, to `destination` in order.

    Intermediate results are rounded to the nearest texel value. Return None if an operation has a logic op, uncertain
    coverage or an integer format, because there is then no single exact result.
    """
    for index, blend in enumerate(blends):
        if blend.logic_op is not None or blend.uncertain_coverage_mask is not None or blend.color_format.is_integer:
            return None
        if index:
            destination = blend.color_format.round_to_nearest(destination)
        result = compute_exact_result(blend, destination)
        is_unmasked = all(blend.mask) and blend.coverage_mask is None
        destination = result if is_unmasked else np.where(blend.get_write_mask(), result, destination)
    return destination


def compute_chain_ranges(
    blends: list[BlendOperation], destination: FloatArray, color_format: Format, *, factored: bool = True
) -> list[ExpectedRange]:
    """Return the allowed texel values after applying `blends` to `destination`, one range per `SpecInterpretation`.

    Only the last of `blends` may have more than one state.
    """
    results = []
    for interpretation in list_interpretations(blends, factored=factored):
        result = ExpectedRange(*Interval.from_value(destination[None]), color_format.get_step_size(destination[None]))
        for blend in blends:
            result = compute_expected_range(
                blend, result.interval.map_monotonic(lambda value: value[0]), interpretation
            )
        results.append(result)
    return results
