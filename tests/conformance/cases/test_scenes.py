"""Tests of scene names and of the coverage of the `values` group."""

import itertools

import numpy as np
import pytest

from blendcheck.common.errors import InputError
from blendcheck.conformance.cases.catalog import get_handwritten_cases, get_script_case, load_profile_scenes
from blendcheck.conformance.cases.scenes.dimensions import CHOICES
from blendcheck.conformance.cases.scenes.scene import parse_scene
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.formats import BLENDABLE_FORMATS
from blendcheck.references.script import Draw

GL46_CAPABILITIES = get_default_capabilities("gl")


def test_profile_scenes_use_every_choice():
    assert {choice.token for name in load_profile_scenes() for choice in parse_scene(name).choices} == set(CHOICES)


def test_scene_names_round_trip_and_invalid_names_are_rejected():
    assert all(parse_scene(name).name == name for name in load_profile_scenes())
    assert parse_scene("scene.rgba8.over.dither.scissored").name == "scene.rgba8.over.scissored.dither"
    for name, message in (
        ("over.scisored", "did you mean 'scissored'"),
        ("over.tiny.large", "mutually exclusive"),
        ("tiny", "no blend state"),
    ):
        with pytest.raises(InputError, match=message):
            parse_scene(f"scene.rgba8.{name}")


def get_input_texel_values(case_name):
    """Return the source and the destination of the case `case_name`, as texel values of its attachment's format."""
    script = get_script_case(case_name).build_script(GL46_CAPABILITIES, 0)
    attachment = script.framebuffers[0].attachments_by_index[0]
    (source,) = (step.outputs[0][0] for step in script.steps if isinstance(step, Draw))
    scale = attachment.format.max_value if attachment.format.is_normalized else 1
    return attachment.format.round_to_nearest(source * scale), attachment.destination


@pytest.mark.parametrize(
    "name", [name for name, color_format in BLENDABLE_FORMATS.items() if color_format.bit_depth <= 16]
)
def test_every_code_is_a_source_and_a_destination(name):
    color_format = BLENDABLE_FORMATS[name]
    for codes in get_input_texel_values(f"values.{name}.{'pairs' if color_format.bit_depth == 8 else 'codes'}.over"):
        for channel in np.flatnonzero(color_format.channel_mask):
            # 1 in 32 float bit patterns is not finite. A signed format has two encodings of 0 (float) or -1 (snorm).
            expected_count = (
                2 ** color_format.bits[channel] * (1 if color_format.is_normalized else 31 / 32)
                - color_format.is_signed
            )
            assert len(np.unique(codes[:, channel])) == expected_count


def test_rgba8_pairs_every_alpha_code_with_every_color_code():
    source, destination = get_input_texel_values("values.rgba8.pairs.over")
    for colors, channel in itertools.product((source, destination), range(3)):
        assert len(np.unique(source[:, 3] * 256 + colors[:, channel])) == 256 * 256


def test_exhaustive_has_every_triple_of_codes():
    is_covered = np.zeros(1 << 24, bool)
    for name in (name for name in get_handwritten_cases() if name.startswith("values.rgba8.triples.over.")):
        source, destination = get_input_texel_values(name)
        is_covered[((source[:, 3:] * 256 + source[:, :3]) * 256 + destination[:, :3]).astype(int)] = True
    assert is_covered.all()
