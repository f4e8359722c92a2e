"""Stored keys are a file format: a renamed field must keep its key, with `msgspec.field(name=...)`."""

import dataclasses

import msgspec
import pytest

from blendcheck.conformance.cases.selection import Selection
from blendcheck.conformance.commands.export import ExportManifest
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.tolerances import ErrorLimit, Tolerances
from blendcheck.reports.store import journal, records, summary

STORED_KEYS = {
    records.RunHeader: "format_version release date selection backend api device options skip_files driver libraries "
    "variables tolerances expectations batches batch_numbers plan shard only_batch hunt",
    records.SelectionRecord: "globs profile formats seed state",
    records.ExpectationsRecord: "baseline skips flakes",
    records.LimitRecord: "max_error reason format equation factor",
    records.TolerancesRecord: "limits strict",
    records.CapabilitiesRecord: "vendor renderer version family level extensions max_draw_buffers "
    "max_dual_source_draw_buffers constant_reads_back_clamped half_float_read_type bits sample_counts image_bits "
    "depth_sample_counts depth_format_sample_counts size_limits windows compatibility_profile prefers_essl_100",
    records.LibraryRecord: "path build",
    records.BatchRecord: "index group format variants scripts passed_control finished seconds draws rows notes "
    "reasons captures precision readings",
    records.CaptureRecord: "rows images answers picked values",
    records.ImageRecord: "target attachment dtype tiles data",
    records.PrecisionStatistics: "samples worst total correctly_rounded",
    records.DiagnosisRecord: "is_diagnosis finding_records findings pixels",
    records.FindingRecord: "id severity title conditions evidence reduced_steps reproduced_count format_counts "
    "max_errors blamed_factors suspect_factors case_rows internal_error",
    journal._RecordKey: "index group format finished is_diagnosis",
    summary.Summary: "format_version release date journal_checksum verdict exit_status unfinished left_out driver "
    "backend api selection shard hunt seconds draws totals findings known_findings groups group_descriptions "
    "factors precision readings skips departures unmatched unmatched_count unconfirmed",
    summary.DriverSummary: "vendor renderer version software libraries variables fingerprint",
    summary.Finding: "id summary title formats conditions evidence reduced_case error remark cases known_cases "
    "explained stability examples",
    summary.FactorRow: "factor slot format unit blamed verdict cases mismatches other_mismatches known_mismatches "
    "worst_error allowed findings",
    summary.Example: "case batch note pixel pictures stability rerun",
    summary.TileImages: "expected actual difference pixel",
    summary.PrecisionRow: "format unit samples worst_error mean_error correctly_rounded",
    ExportManifest: "api selection format_version cases skips",
}

# Each value differs from the default of its field.
STORED_SELECTION = {"globs": ["api.*"], "profile": "quick", "formats": ["r8"], "seed": 7, "state": "add.one.one"}
STORED_LIMIT = {"max_error": 2.5, "reason": "Erratum 12", "format": "r8", "equation": "MIN", "factor": "ONE"}
STORED_TOLERANCES = {"limits": [STORED_LIMIT], "strict": True}
STORED_DRIVER = {
    "vendor": "Vendor",
    "renderer": "Renderer",
    "version": "OpenGL ES 3.1",
    "family": "es",
    "level": [3, 1],
    "extensions": ["EXT_float_blend"],
    "max_draw_buffers": 4,
    "max_dual_source_draw_buffers": 1,
    "constant_reads_back_clamped": True,
    "half_float_read_type": 0x8D61,
    "bits": {"rgba4": [8, 8, 8, 8]},
    "sample_counts": {"rgba4": [2, 4]},
    "image_bits": {"rgba4": {"renderbuffer": [4, 4, 4, 4]}},
    "depth_sample_counts": [4],
    "depth_format_sample_counts": {"STENCIL_INDEX8": [2]},
    "size_limits": {"MAX_TEXTURE_SIZE": 2048},
    "windows": ["rgb565"],
    "compatibility_profile": True,
    "prefers_essl_100": True,
}


def list_fields_at_default(instance):
    field_names = []
    for field in dataclasses.fields(instance):
        has_factory = field.default_factory is not dataclasses.MISSING
        default = field.default_factory() if has_factory else field.default
        if getattr(instance, field.name) == default:
            field_names.append(field.name)
    return field_names


@pytest.mark.parametrize("record_type", STORED_KEYS)
def test_record_has_expected_stored_keys(record_type):
    actual_keys = {field.encode_name for field in msgspec.structs.fields(record_type)}
    assert actual_keys == set(STORED_KEYS[record_type].split())


@pytest.mark.parametrize(
    ("live_type", "record_type", "stored_values"),
    [
        (Capabilities, records.CapabilitiesRecord, STORED_DRIVER),
        (Selection, records.SelectionRecord, STORED_SELECTION),
        (ErrorLimit, records.LimitRecord, STORED_LIMIT),
        (Tolerances, records.TolerancesRecord, STORED_TOLERANCES),
    ],
    ids=["driver", "selection", "limit", "tolerances"],
)
def test_round_trip_through_record_preserves_every_field(live_type, record_type, stored_values):
    record = msgspec.convert(stored_values, record_type)
    instance = records.convert_record(record, live_type)
    assert list_fields_at_default(instance) == []
    encoded_record = msgspec.json.encode(records.convert_record(instance, record_type))
    assert msgspec.json.decode(encoded_record) == stored_values
