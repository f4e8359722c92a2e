"""Describes the intermediate values of each blend stage for one pixel."""

from collections.abc import Iterator

import numpy as np

from blendcheck.conformance.comparison.pixel_details import (
    LabeledLine,
    describe_inputs,
    describe_range,
    format_texel,
    format_vector,
)
from blendcheck.conformance.comparison.script_mismatches import PixelMismatch
from blendcheck.references.blending import Blender, BlendOperation, SpecInterpretation
from blendcheck.references.formats import IS_ALPHA
from blendcheck.references.precision import Interval, get_min_precision
from blendcheck.references.state import WEIGHTED_EQUATIONS, BlendState, Equation, Factor, Operand
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.trace import TileLocation, TileTrace
from blendcheck.references.write_ranges import compute_chain_ranges

_SPEC_SECTIONS = "GL 4.6 section 17.3.6, tables 17.1 and 17.2; ES 3.0 section 4.1.7"
_OPERAND_SYMBOLS = {Operand.SOURCE: "S", Operand.SECOND_SOURCE: "S1", Operand.DESTINATION: "D", Operand.CONSTANT: "C"}
_FORMULAS = {
    Equation.FUNC_ADD: "{S} * {source} + {D} * {destination}",
    Equation.FUNC_SUBTRACT: "{S} * {source} - {D} * {destination}",
    Equation.FUNC_REVERSE_SUBTRACT: "{D} * {destination} - {S} * {source}",
    Equation.MIN: "min({S}, {D}), ignoring the factors",
    Equation.MAX: "max({S}, {D}), ignoring the factors",
}


_LOGIC_OP_REASON = (
    "a logic op operates on the bits of codes, and writes the source unchanged to a float or sRGB format; the source "
    "may first be rounded up or down (GL 4.6 sections 2.3.5.2 and 17.3.9)"
)


def _format_factor_formula(factor: Factor, channels: str) -> str:
    if factor.operand is Operand.ZERO:
        return str(int(factor.is_inverted))
    if factor.operand is Operand.SATURATE:
        return "1" if channels == "a" else "min(S.a, 1 - D.a)"
    value = f"{_OPERAND_SYMBOLS[factor.operand]}.{'a' if factor.is_alpha else channels}"
    return f"(1 - {value})" if factor.is_inverted else value


def describe_formulas(state: BlendState) -> Iterator[LabeledLine]:
    """Yield the formulas of `state`. S is the source, S1 the second source, D the destination and C the constant."""
    if state.is_advanced:
        formula = "f(s, d) Sa Da + s Sa (1 - Da) + d Da (1 - Sa), with s and d not premultiplied"
        yield state.equation_rgb.name, f"{formula} (ES 3.2 section 15.1.5.3)"
        return
    for label, channels, (equation, source, destination) in (("RGB", "rgb", state[:3]), ("alpha", "a", state[3:])):
        factors = {
            "source": _format_factor_formula(source, channels),
            "destination": _format_factor_formula(destination, channels),
        }
        yield f"{label} formula", _FORMULAS[equation].format(S=f"S.{channels}", D=f"D.{channels}", **factors)


def _combine_rgb_and_alpha(rgb: Interval, alpha: Interval) -> Interval:
    return rgb.combine_monotonic(alpha, lambda rgb_value, alpha_value: np.where(IS_ALPHA, alpha_value, rgb_value))


def _describe_stages(blend: BlendOperation, destination: Interval, pixel: int) -> Iterator[LabeledLine]:
    """Yield the inputs, factors and terms of `blend` at `pixel`, as linear values."""
    state = BlendState.from_row(blend.states[0])
    blender = Blender(blend, destination, SpecInterpretation())

    def format_interval(interval: Interval) -> str:
        low, exact, high = (
            format_vector(np.broadcast_to(bound, destination.low.shape)[pixel][blend.color_format.channel_mask])
            for bound in interval
        )
        return exact if low == high else f"{exact}, rounded to {low} to {high}"

    yield from describe_formulas(state)
    yield "source, linear", format_interval(blender.source)
    yield "destination, linear", format_interval(blender.destination)
    if not set(state.equations) & set(WEIGHTED_EQUATIONS):
        return
    operands = {
        "source": (blender.source, state.src_rgb, state.src_alpha),
        "destination": (blender.destination, state.dst_rgb, state.dst_alpha),
    }
    for operand_name, (color, rgb_factor, alpha_factor) in operands.items():
        factor_interval = _combine_rgb_and_alpha(
            blender.compute_factor(rgb_factor), blender.compute_factor(alpha_factor)
        )
        yield f"{operand_name} factor", f"{rgb_factor.name}, {alpha_factor.name} = {format_interval(factor_interval)}"
        terms = (
            blender.compute_terms(color, [factor]).map_monotonic(lambda value: value[0])
            for factor in (rgb_factor, alpha_factor)
        )
        yield f"{operand_name} term", format_interval(_combine_rgb_and_alpha(*terms))


def explain_pixel(
    tile: TileTrace, location: TileLocation, pixel: int, tolerances: Tolerances, mismatch: PixelMismatch | None
) -> Iterator[LabeledLine]:
    color_format = tile.color_format
    blends = tile.blends
    yield from describe_inputs(tile, location, pixel)
    if blends and blends[-1].enabled and not color_format.is_integer:
        previous_range = compute_chain_ranges(blends[:-1], tile.initial_texels, color_format)[0]
        destination = previous_range.interval.map_monotonic(lambda value: value[0])
        is_unbounded = np.isinf(destination.low) | np.isinf(destination.high)
        is_undefined = blends[-1].undefined_mask is not None and blends[-1].undefined_mask[pixel]
        if not is_undefined and not is_unbounded[pixel][color_format.channel_mask].any():
            bounded_destination = destination.map_monotonic(lambda value: np.where(is_unbounded, 0.0, value))
            yield from _describe_stages(blends[-1], bounded_destination, pixel)
    ranges = dict.fromkeys(
        tuple(describe_range(color_format, expected_range, pixel))
        for expected_range in tile.compute_expected_ranges(tolerances)
    )
    for index, lines in enumerate(ranges):
        yield from ((f"or, {label}" if index else label, value) for label, value in lines)
    if len(ranges) > 1:
        yield "interpretations", "the specifications allow two interpretations, and either result is accepted"
    if mismatch:
        repeat_index = mismatch.find_worst_channel()[0]
        verdict = "wrong" if mismatch.comparison.mismatch_mask[repeat_index, pixel].any() else "allowed"
        yield (
            "the driver stored",
            f"{format_texel(color_format, mismatch.comparison.actual[repeat_index, pixel])}: {verdict}",
        )
    if blends and blends[-1].logic_op is not None:
        yield "range rationale", _LOGIC_OP_REASON
    elif blends and not color_format.is_integer:
        yield "range rationale", get_min_precision(blends[-1].effective_format).reason
    yield from (("deviation", deviation) for deviation in tolerances.list_spec_deviations())
    yield "specification", _SPEC_SECTIONS
