"""The notices and labels that the terminal, Markdown and HTML reports share."""

from collections.abc import Iterator

from blendcheck.common.formatting import format_count, format_list, format_signed_number
from blendcheck.reports.store.summary import INTERMITTENT, NOT_RERUN, ORDER_DEPENDENT, STEADY, PrecisionRow, Summary

# A mean error of at least this many codes (LSBs) or ulps accumulates visibly under repeated blending.
_BIAS_THRESHOLD = 0.2
_MIN_BIAS_SAMPLE_COUNT = 500
_MAX_LISTED_UNMATCHED = 10
_MAX_LISTED_BIASED_FORMATS = 4
ERROR_UNIT_LEGEND = "Errors are in codes (LSBs) for fixed-point formats, and in ulps for float formats."
STABILITY_DESCRIPTIONS = {
    STEADY: "fails on every rerun, also in isolation",
    ORDER_DEPENDENT: "fails only after the other cases of its batch",
    INTERMITTENT: "passes on some reruns, which suggests a race condition",
    NOT_RERUN: "",
}


def is_biased(row: PrecisionRow) -> bool:
    return abs(row.mean_error) >= _BIAS_THRESHOLD and row.samples >= _MIN_BIAS_SAMPLE_COUNT


def iter_notices(summary: Summary) -> Iterator[str]:
    """Yield the caveats that are printed with the verdict."""
    if summary.left_out:
        yield f"Not tested: {'; '.join(summary.left_out)}"
    for deviation in summary.departures:
        yield f"Departs from the specification's range: {deviation}"
    if summary.unmatched:
        yield (
            "Baseline, skip or flake entries that match no selected case: "
            f"{format_list(summary.unmatched, _MAX_LISTED_UNMATCHED, summary.unmatched_count)}"
        )
    for reason, count in summary.unconfirmed.items():
        yield f"Not counted as a driver failure, because a retry passed: {reason} ({format_count(count, 'time')})"
    for interpretation in summary.readings:
        yield f"Behavior where the specifications allow several results: {interpretation}"
    biased_formats = [
        f"{row.format} ({format_signed_number(row.mean_error)} {row.unit})"
        for row in summary.precision
        if is_biased(row)
    ]
    if biased_formats:
        format_names = format_list(biased_formats, _MAX_LISTED_BIASED_FORMATS)
        yield f"Within the allowed range, but the mean error is biased on {format_names}"
