"""Creates the header of a run, and compares two headers for --resume and `merge`."""

from datetime import datetime, timezone
from typing import Any

from blendcheck.common.renderers import is_software_renderer
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.tolerances import Tolerances
from blendcheck.reports.store.records import (
    CapabilitiesRecord,
    RunHeader,
    SelectionRecord,
    TolerancesRecord,
    convert_record,
)
from blendcheck.reports.store.summary import DriverSummary

RELEASE = "0.3.0"


def create_header(
    selection: object, capabilities: Capabilities, tolerances: Tolerances, **other_fields: Any
) -> RunHeader:
    return RunHeader(
        release=RELEASE,
        date=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        selection=convert_record(selection, SelectionRecord),
        driver=convert_record(capabilities, CapabilitiesRecord),
        tolerances=convert_record(tolerances, TolerancesRecord),
        **other_fields,
    )


def build_driver_summary(header: RunHeader) -> DriverSummary:
    driver = header.driver
    is_software = is_software_renderer(driver.renderer)
    build_fields = (header.libraries, header.variables, header.fingerprint)
    return DriverSummary(driver.vendor, driver.renderer, driver.version, is_software, *build_fields)


def _describe_build_difference(first: RunHeader, second: RunHeader) -> str:
    common_build_ids = set(first.build_ids) & set(second.build_ids)
    library_names = {
        library.name
        for header in (first, second)
        for library in header.libraries
        if library.build not in common_build_ids
    }
    return f"the driver's build ({', '.join(sorted(library_names))})"


def list_header_differences(first: RunHeader, second: RunHeader) -> list[str]:
    """Name the differences that prevent combining the results of two runs.

    File paths are ignored, because they differ between machines.
    """
    if (first.release, first.format_version) != (second.release, second.format_version):
        return [f"the release of blendcheck ({first.release} and {second.release})"]
    differences = []
    for section in ("selection", "expectations"):
        first_section = getattr(first, section)
        second_section = getattr(second, section)
        differences += [
            name
            for name in first_section.__struct_fields__
            if getattr(first_section, name) != getattr(second_section, name)
        ]
    differences += [
        name for name in ("backend", "api", "driver", "tolerances") if getattr(first, name) != getattr(second, name)
    ]
    if first.build_ids != second.build_ids:
        differences.append(_describe_build_difference(first, second))
    if not differences and (first.plan_digest, first.hunt) != (second.plan_digest, second.hunt):
        differences.append("the cases in each batch")
    return differences
