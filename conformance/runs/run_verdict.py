"""Computes the verdict of a run, and lists the coverage that the run omitted."""

from enum import Enum

from blendcheck.case_names import CONTROL_GROUP_NAME
from blendcheck.common.errors import NoDriverError
from blendcheck.common.formatting import format_count, format_list
from blendcheck.conformance.cases.catalog import GROUPS
from blendcheck.conformance.cases.generator import random_recipes
from blendcheck.references.formats import BLENDABLE_FORMATS
from blendcheck.reports.store.records import RunHeader
from blendcheck.reports.store.statistics import RunStatistics
from blendcheck.reports.store.status import Status
from blendcheck.reports.store.summary import EXIT_INTERRUPTED

_MAX_LISTED_NAMES = 7
_NON_DRIVER_FAILURE_STATUSES = {Status.MISSING, Status.IMPROVED_TO_PASS, Status.IMPROVED_TO_SKIP}


class CompletionState(Enum):
    """How the process of a run ended. Except for COMPLETED, the value is the prefix of the verdict string."""

    COMPLETED = ""
    INTERRUPTED = "Interrupted"
    KILLED = "Incomplete: the run was killed or is still running"


def _describe_tested_subset(header: RunHeader) -> str:
    """Name the subset of cases that the run tested, or return "" if it covers the whole `standard` profile."""
    selection = header.selection
    if header.hunt:
        return "the hunted cases"
    if header.only_batch is not None:
        return f"batch {header.only_batch}"
    if header.shard[1] > 1:
        return "shard {}/{}".format(*header.shard)
    if header.backend == "capture":
        return "the exported cases"
    if selection.globs or selection.state:
        return "the chosen cases"
    if selection.formats and selection.profile != "exhaustive":
        return "the chosen formats"
    return "the quick profile" if selection.profile == "quick" else ""


def list_omitted_coverage(header: RunHeader, statistics: RunStatistics) -> list[str]:
    """Describe the parts of the `standard` profile that the run did not test."""
    omissions = []
    if header.hunt:
        omissions.append("all predefined cases, which `blendcheck run` tests")
    elif subset := _describe_tested_subset(header):
        omissions.append(f"the standard profile except {subset}")
        standard_groups = [name for name in GROUPS if name not in (CONTROL_GROUP_NAME, random_recipes.GROUP.name)]
        if groups := [name for name in standard_groups if name not in statistics.group_counts]:
            omissions.append(f"all cases of {format_list(groups, _MAX_LISTED_NAMES)}")
        has_sweeps = bool(statistics.swept_formats - {""})
        formats = [name for name in BLENDABLE_FORMATS if name not in statistics.swept_formats]
        if has_sweeps and formats:
            omissions.append(f"the factors on {format_list(formats, _MAX_LISTED_NAMES)}")
    if statistics.listed_skip_count:
        omissions.append(f"{format_count(statistics.listed_skip_count, 'case')} excluded by --skips")
    return omissions


def compute_verdict(header: RunHeader, statistics: RunStatistics, completion_state: CompletionState) -> tuple[str, int]:
    """Return the verdict string and the exit status."""
    totals = statistics.totals
    if completion_state is not CompletionState.COMPLETED:
        if header.hunt:
            return completion_state.value, EXIT_INTERRUPTED
        missing_count = totals[Status.MISSING.label]
        missing_clause = f", with {format_count(missing_count, 'case')} not run" if missing_count else ""
        return f"{completion_state.value}{missing_clause}; --resume finishes it", EXIT_INTERRUPTED
    failing_statuses = {status for status in Status if status.fails_job and totals[status.label]}
    if failing_statuses - _NON_DRIVER_FAILURE_STATUSES:
        return "Does not conform", 1
    if statistics.unavailable_count:
        resume_hint = "" if header.hunt else "; --resume finishes it"
        return f"Incomplete: the driver became unavailable{resume_hint}", NoDriverError.exit_status
    if failing_statuses:
        return (
            "Incomplete: cases are missing" if Status.MISSING in failing_statuses else "The baseline is out of date",
            1,
        )
    if not statistics.tested_count:
        return "Nothing was tested", 2
    subset = _describe_tested_subset(header)
    clauses = [f"Conforms in {subset} alone" if subset else "Conforms"]
    if known_failure_count := totals[Status.EXPECTED_FAIL.label] + totals[Status.KNOWN_FLAKE.label]:
        clauses.append(f"apart from {format_count(known_failure_count, 'known failure')}")
    if statistics.listed_skip_count:
        clauses.append(f"with {format_count(statistics.listed_skip_count, 'case')} skipped by request")
    if header.tolerances.limits or header.tolerances.strict:
        clauses.append("under the given tolerances")
    return ", ".join(clauses), 0
