"""`blendcheck merge`: merges the shards of one run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from blendcheck.common.errors import InputError
from blendcheck.common.formatting import format_list
from blendcheck.conformance.diagnosis.pipeline import diagnose_run
from blendcheck.conformance.runs.run_reader import Run
from blendcheck.conformance.runs.run_verdict import CompletionState
from blendcheck.conformance.runs.run_writer import RunWriter
from blendcheck.reports.store.headers import list_header_differences
from blendcheck.reports.store.journal import Journal
from blendcheck.reports.store.records import FORMAT_VERSION, FindingRecord
from blendcheck.reports.store.stored_run import read_summary
from blendcheck.reports.store.summary import EXIT_INTERRUPTED, NOT_RERUN

_MAX_LISTED_SHARDS = 20


def _validate_shards(directories: Sequence[Path], journals: list[Journal]) -> None:
    first_header = journals[0].header
    shard_count = first_header.shard[1]
    directories_by_shard: dict[int, list[str]] = defaultdict(list)
    for directory, journal in zip(directories, journals, strict=True):
        header = journal.header
        if header.hunt or header.only_batch is not None:
            raise InputError(f"{directory} contains {'a hunt' if header.hunt else 'a single batch'}, not a shard")
        differences = list_header_differences(first_header, header)
        if header.shard[1] != shard_count:
            differences.append("number of shards")
        if differences:
            raise InputError(
                f"{directory} and {directories[0]} are not shards of one run: they differ in {', '.join(differences)}"
            )
        directories_by_shard[header.shard[0]].append(str(directory))
    for shard, names in directories_by_shard.items():
        if len(names) > 1:
            raise InputError(f"shard {shard}/{shard_count} is given more than once: {', '.join(names)}")
    if missing_count := shard_count - len(directories_by_shard):
        # shard_count can be very large, so scan only enough indices to fill the list in the message.
        shard_indices = range(1, min(shard_count, len(directories_by_shard) + _MAX_LISTED_SHARDS + 1) + 1)
        names = [f"{shard}/{shard_count}" for shard in shard_indices if shard not in directories_by_shard]
        noun = "shard" if missing_count == 1 else "shards"
        raise InputError(f"missing {noun} {format_list(names, _MAX_LISTED_SHARDS, missing_count)}")
    batch_indices = sorted(index for journal in journals for index in journal.header.batch_numbers)
    if batch_indices != list(range(first_header.batch_count)):
        raise InputError("the shards do not contain every batch once: different versions of blendcheck wrote them")


def _copy_batches(journals: list[Journal], writer: RunWriter) -> None:
    for journal in journals:
        for batch_index in journal.header.batch_numbers:
            writer.append_record(journal.read_record(batch_index))
    # Append control failures from other shards last, so that they override the result of the control's assigned shard.
    for journal in journals:
        for batch_index in sorted(journal.stored_batch_indices - set(journal.header.batch_numbers)):
            writer.append_record(journal.read_record(batch_index))


def _collect_findings(shards: list[Journal], merged_journal: Journal) -> list[FindingRecord]:
    """Return the findings of all `shards`, or diagnose `merged_journal` if a shard has no finding records."""
    records: list[FindingRecord] = []
    for shard in shards:
        diagnosis = shard.read_diagnosis()
        if diagnosis is None or diagnosis.finding_records is None:
            return diagnose_run(merged_journal)
        records += diagnosis.finding_records
    return records


def merge_shards(directories: Sequence[Path], output_directory: Path, *, overwrite: bool) -> Run:
    if output_directory.resolve() in [directory.resolve() for directory in directories]:
        raise InputError(f"--out {output_directory} is one of the shards; choose another directory")
    journals = [Journal(directory) for directory in directories]
    summaries = [read_summary(journal) for journal in journals]
    _validate_shards(directories, journals)
    first_header = journals[0].header
    header = msgspec.structs.replace(
        first_header, format_version=FORMAT_VERSION, shard=(1, 1), batch_numbers=tuple(range(first_header.batch_count))
    )
    examples = (example for summary in summaries for finding in summary.findings for example in finding.examples)
    stability_by_case = {example.case: example.stability for example in examples}
    is_interrupted = any(summary.exit_status == EXIT_INTERRUPTED for summary in summaries)
    case_count = sum(sum(summary.totals.values()) for summary in summaries)
    with RunWriter(output_directory, case_count, protect_unfinished=not overwrite) as writer:
        writer.start_run(header)
        _copy_batches(journals, writer)
        return writer.finish_run(
            lambda: sum(summary.seconds for summary in summaries),
            summaries[0].unmatched,
            unmatched_count=summaries[0].unmatched_count,
            classify_stability=lambda record, row: stability_by_case.get(record.get_name(row), NOT_RERUN),
            diagnose=partial(_collect_findings, journals),
            completion_state=CompletionState.INTERRUPTED if is_interrupted else CompletionState.COMPLETED,
            unconfirmed=sum((Counter(summary.unconfirmed) for summary in summaries), Counter[str]()),
        )
