"""The script and the checks of a reproducer, independent of its programming language."""

from collections.abc import Sequence
from typing import NamedTuple

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.script import Script
from blendcheck.references.trace import TileLocation

# Two closed intervals, as (low, high, low, high). A value passes if it lies in either.
Bounds = tuple[float, ...]


class QueryCheck(NamedTuple):
    label: str
    component: int  # The index of the checked value in the query result.
    bounds: Bounds


class PixelCheck(NamedTuple):
    label: str
    location: TileLocation
    sample_index: int
    pixel_index: int
    channel_index: int
    bounds: Bounds  # In texel values.


class ReproducerRequest(NamedTuple):
    script: Script
    capabilities: Capabilities
    query_checks: Sequence[Sequence[QueryCheck]]  # One sequence for each `Query` and `GetError` of `script`.
    pixel_checks: Sequence[PixelCheck]
    header_lines: Sequence[str]  # The reproducer prints these before its verdict.


class ReproducerSource(NamedTuple):
    text: str
    suffix: str  # The file name extension, including the dot.
    usage: str  # Instructions for running the reproducer, for a bug report.
