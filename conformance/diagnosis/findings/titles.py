"""Formats a `Cause` as a title that states the effect and its conditions."""

from collections.abc import Iterable

from blendcheck.common.formatting import format_list
from blendcheck.conformance.comparison.comparator import CHANNEL_GROUPS
from blendcheck.conformance.comparison.script_mismatches import PixelMismatch, QueryMismatch
from blendcheck.conformance.diagnosis.findings.cause import Cause
from blendcheck.conformance.diagnosis.findings.grouping import FailureGroup
from blendcheck.conformance.diagnosis.observations.observation import SymptomKind
from blendcheck.references.gl import GlError, get_enum_name
from blendcheck.references.script import Draw, Query, StateCall
from blendcheck.runners.gl_text import format_query_result, get_entry_point

SYMPTOM_TEXTS = {
    SymptomKind.CRASH: "the driver crashes",
    SymptomKind.TIMEOUT: "the driver hangs",
    SymptomKind.POSITION_DEPENDENCE: "equal inputs give different results at different positions, with dithering off",
}
_MAX_LISTED_NAMES = 4


def _format_names(names: Iterable[str]) -> str:
    *first_names, last_name = sorted(set(filter(None, names))) or [""]
    if len(first_names) >= _MAX_LISTED_NAMES:
        return format_list([*first_names, last_name], _MAX_LISTED_NAMES - 1)
    return f"{', '.join(first_names)} or {last_name}" if first_names else last_name


def _get_function_name(step: object) -> str:
    if isinstance(step, StateCall | Query):
        return get_entry_point(step)[0]
    return "a draw" if isinstance(step, Draw) else ""


def _describe_error(cause: Cause, mismatches: list[QueryMismatch]) -> str:
    actual_error = get_enum_name(GlError, int(str(cause.symptom.detail[0])))
    if len(cause.symptom.detail) == 1:
        return f"a legal call or draw raises {actual_error}"
    functions = _format_names(_get_function_name(mismatch.expected.cause) for mismatch in mismatches)
    reasons = _format_names(mismatch.expected.reason for mismatch in mismatches)
    return f"{functions} with {reasons} gives {actual_error} instead of {mismatches[0].expected_text}"


def _describe_query(mismatches: list[QueryMismatch]) -> str:
    queries = [mismatch.expected.step for mismatch in mismatches if isinstance(mismatch.expected.step, Query)]
    functions = _format_names(map(_get_function_name, queries))
    parameters = _format_names(query.parameter.name for query in queries)
    values = f"{format_query_result(queries[0], mismatches[0].actual)} instead of {mismatches[0].expected_text}"
    if len({(mismatch.actual, mismatch.expected_text) for mismatch in mismatches}) > 1:
        values = f"a wrong value, such as {values},"
    return f"{functions} of {parameters} returns {values}"


def _describe_pixels(cause: Cause) -> str:
    channels = " and ".join(name for name, flag in zip(("RGB", "alpha"), cause.channel_groups, strict=True) if flag)
    if not cause.example.tile.writes:
        return "pixels that no draw writes differ from the uploaded values"
    if cause.symptom.kind is SymptomKind.PRECISION_ERROR:
        text = f"rounding errors in {channels} exceed the allowed range"
    else:
        text = f"blending gives {channels} far outside the allowed range"
    if not isinstance(cause.example.mismatch, PixelMismatch) or not cause.is_reduced:
        return text
    comparison = cause.example.mismatch.comparison
    group_channels = CHANNEL_GROUPS[cause.example.match_symptom(cause.symptom)[0].argmax()]
    badness = comparison.severity[:, :, group_channels]
    actual = comparison.actual[:, :, group_channels].flat[badness.argmax()]
    exact = comparison.color_format.round_to_nearest(comparison.expected.exact)[:, :, group_channels]
    return f"{text} (such as {actual:.9g} instead of {exact.flat[badness.argmax() % exact.size]:.9g})"


def describe_effect(group: FailureGroup) -> str:
    """Return a description of the effect of `group.cause`."""
    cause = group.cause
    if cause.hypothesis:
        return cause.hypothesis.text
    observations = [cause.example, *(failure.observation for failure in group.members)]
    mismatches = [
        observation.mismatch for observation in observations if isinstance(observation.mismatch, QueryMismatch)
    ]
    if cause.symptom.kind is SymptomKind.GL_ERROR:
        return _describe_error(cause, mismatches)
    if cause.symptom.kind is SymptomKind.QUERY:
        return _describe_query(mismatches)
    return SYMPTOM_TEXTS.get(cause.symptom.kind) or _describe_pixels(cause)


def format_title(effect: str, cause: Cause) -> str:
    if cause.is_state_irregular:
        effect += " under some blend states"
    if cause.conditions:
        conditions = " and ".join(map(str, cause.conditions))
        return f"{effect} when {conditions}" if cause.is_reduced else f"{effect}, seen only when {conditions}"
    group_name, _, format_kind = cause.scope.partition("/")
    if group_name:
        effect += f" in the {group_name} group"
    return f"{effect} on {format_kind} formats" if format_kind else effect.removesuffix(",")
