"""Tests the failure note that `RecordBuilder` writes for a full-image draw."""

import numpy as np

from blendcheck.conformance.cases.batches import ScriptBatch
from blendcheck.conformance.comparison.record_builder import RecordBuilder
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.tolerances import SPEC_TOLERANCES
from blendcheck.runners.backend import Readback


def compute_failure_note(faulty_alpha):
    """Return the note for a readback that is incorrect where the 8-bit source alpha equals `faulty_alpha`."""
    capabilities = get_default_capabilities("gl")
    batch = ScriptBatch("values", ("values.rgba8.pairs.over",))
    script = batch.build_script(0, capabilities, 0)
    source = script.steps[-2].outputs[0][0]
    alpha = source[:, 3:]
    weight = np.where(np.rint(alpha * 255) == faulty_alpha, alpha + 3 / 255, alpha)
    destination = script.framebuffers[0].attachments_by_index[0].destination
    texel_values = np.rint(255 * source * weight + destination * (1 - weight)).astype(np.uint8)
    builder = RecordBuilder(0, batch)
    builder.add_scripts(
        [(0, script, Readback({(0, 0): texel_values}, [[0.0]]))], capabilities, SPEC_TOLERANCES, describe_inputs=True
    )
    return builder.build_record().get_note(0)


def test_the_failure_note_names_the_failing_input_values():
    assert compute_failure_note(faulty_alpha=-1) == ""
    assert compute_failure_note(faulty_alpha=128).endswith("mismatches occur where source alpha is 128/255")
