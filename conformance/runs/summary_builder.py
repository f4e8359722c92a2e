"""Builds a run's summary from its journal and its diagnosis."""

from blendcheck.common.formatting import format_count
from blendcheck.conformance.cases.catalog import GROUPS
from blendcheck.conformance.runs import run_verdict
from blendcheck.conformance.runs.factor_table import build_factor_rows
from blendcheck.conformance.runs.findings import ReportedFindings
from blendcheck.conformance.runs.run_verdict import CompletionState
from blendcheck.reports.store.headers import RELEASE, build_driver_summary
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.statistics import RunStatistics
from blendcheck.reports.store.summary import Summary


def build_summary(
    journal: Journal, findings: ReportedFindings, completion_state: CompletionState, seconds: float
) -> Summary:
    """Build the summary. The caller sets `unmatched`, `unmatched_count` and `unconfirmed`, which `journal` lacks."""
    header = journal.header
    statistics = RunStatistics(journal)
    verdict, exit_status = run_verdict.compute_verdict(header, statistics, completion_state)
    return Summary(
        release=RELEASE,
        date=header.date,
        journal_checksum=journal.checksum,
        verdict=verdict,
        exit_status=exit_status,
        unfinished=completion_state is not CompletionState.COMPLETED or statistics.unavailable_count > 0,
        left_out=run_verdict.list_omitted_coverage(header, statistics),
        driver=build_driver_summary(header),
        backend=header.backend,
        api=header.api,
        selection=header.selection,
        shard=header.shard,
        hunt=header.hunt,
        seconds=round(seconds, 3),
        draws=statistics.draw_count,
        totals=statistics.totals,
        findings=findings.new,
        known_findings=findings.known,
        groups={group: dict(counts) for group, counts in sorted(statistics.group_counts.items())},
        group_descriptions={name: GROUPS[name].description for name in sorted(statistics.group_counts)},
        factors=build_factor_rows(journal, findings.diagnosis),
        precision=statistics.build_precision_rows(),
        readings=[
            f"{text} (observed in {format_count(count, 'channel')})"
            for text, count in statistics.interpretation_counts.most_common()
        ],
        skips=dict(statistics.skip_counts.most_common()),
        departures=journal.tolerances.list_spec_deviations(),
        unmatched=[],
    )
