"""Control cases. A failure is attributed to blending only if upload, draw and readback pass without blending."""

from collections.abc import Iterator
from functools import partial

from blendcheck.case_names import CONTROL_GROUP_NAME
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.script_builder import ScriptBuilder
from blendcheck.references.formats import FORMATS, ComponentType

GROUP = CaseGroup(CONTROL_GROUP_NAME, "Upload, draw and readback of each format, with blending off", cases_per_batch=1)


def _write_control(script: ScriptBuilder, format_name: str) -> None:
    """Upload, draw and readback of the format are correct with blending disabled."""
    script.capabilities.resolve_format(format_name)
    script.create_framebuffer(format_name)
    # The second framebuffer is never drawn to, so it tests only the upload and the readback.
    script.create_framebuffer(
        format_name,
        variant="negative" if FORMATS[format_name].component_type in (ComponentType.SNORM, ComponentType.FLOAT) else "",
    )
    script.add_draw()


def generate_cases() -> Iterator[ScriptCase]:
    for format_name in FORMATS:
        yield GROUP.create_case(format_name, partial(_write_control, format_name=format_name), formats=(format_name,))
