"""Rebuilds the script of a stored case, and pairs it with the stored readback."""

from typing import NamedTuple

from blendcheck.conformance.cases.batches import Batch, ScriptBatch, SweepBatch
from blendcheck.conformance.comparison.large_draws import reduce_to_pixels
from blendcheck.conformance.comparison.script_mismatches import Mismatch, find_first_mismatch
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Script
from blendcheck.references.tolerances import Tolerances
from blendcheck.references.trace import Trace
from blendcheck.reports.store.records import BatchRecord
from blendcheck.runners.backend import Readback


class ReplayedCase(NamedTuple):
    script: Script
    trace: Trace
    readback: Readback | None  # None if the run kept no pixels or query results of the case.

    def find_mismatch(self, tolerances: Tolerances) -> Mismatch | None:
        return find_first_mismatch(self.script, self.trace, self.readback, tolerances) if self.readback else None


def rebuild_batch(record: BatchRecord) -> Batch:
    if record.format:
        return SweepBatch(record.group, record.format, record.states, record.variants, record.cases["variant"])
    return ScriptBatch(record.group, record.script_names)


def replay_case(record: BatchRecord, row: int, capabilities: Capabilities, seed: int) -> ReplayedCase:
    script = rebuild_batch(record).build_script(row, capabilities, seed)
    capture = next((capture for capture in record.captures if row in capture.rows), None)
    readback = None
    if capture:
        pixels = {
            (image.framebuffer_index, image.attachment_index): image.decompress_pixels() for image in capture.images
        }
        readback = Readback(pixels, capture.query_results)
        if capture.selected_pixels:
            script = reduce_to_pixels(script, capture.selected_pixels)
        if record.format:
            tile_index = capture.rows.index(row)
            readback = Readback({(0, 0): pixels[0, 0][tile_index : tile_index + 1]}, [[float(GlError.NO_ERROR)]])
    return ReplayedCase(script, interpret_script(script, capabilities, records_snapshots=True), readback)
