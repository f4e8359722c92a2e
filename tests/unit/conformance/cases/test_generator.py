"""Tests the conversion of recipes to scripts, and the coverage that is measured on those scripts."""

import pytest

from blendcheck.common.errors import InputError, UnsupportedError
from blendcheck.conformance.cases.catalog import CORPUS_GROUP, get_script_case
from blendcheck.conformance.cases.generator.coverage import iter_draw_coverage, list_covered_pairs
from blendcheck.conformance.cases.generator.generated_case import create_generated_case
from blendcheck.conformance.cases.generator.operations import OPERATIONS
from blendcheck.conformance.cases.generator.random_recipes import iter_hunt_names
from blendcheck.conformance.cases.generator.recipe import format_recipe, parse_recipe
from blendcheck.conformance.cases.generator.tiers import get_capability_tiers
from blendcheck.conformance.cases.selection import parse_case_name
from blendcheck.references.default_capabilities import get_default_capabilities

GL46 = get_default_capabilities("gl")
WEBGL1 = get_capability_tiers()["WebGL 1"]


def build_script(recipe_text, capabilities=GL46):
    return create_generated_case("", CORPUS_GROUP, parse_recipe(recipe_text)).build_script(capabilities, 0)


def list_values(recipe_text, capabilities=GL46):
    """Return the set of values of each checked draw buffer of each draw."""
    return [set(item.values) for item in iter_draw_coverage(build_script(recipe_text, capabilities), capabilities)]


def test_recipe_text_round_trips():
    text = "attachments=2 src_rgb.1=dst_color +flush; ; dither=on +clear +finish"
    assert format_recipe(parse_recipe(text)) == text


def test_indexed_settings_reach_their_draw_buffer_and_attachment():
    first, second = list_values("attachments=2 draw_buffers=reversed format.0=rgba8ui blend=on src_rgb.0=dst_color")
    assert {"format=rgba8", "src_rgb=dst_color", "attachment_at_buffer_index=integer"} <= first
    assert {"format=unsigned_integer", "blend=ignored"} <= second


def test_state_without_an_effect_counts_as_ignored():
    (values,) = list_values("blend=on equation_rgb=min src_rgb=src_alpha dst_alpha=one depth_func=greater")
    assert {"equation_rgb=min", "src_rgb=ignored", "dst_alpha=one", "depth_func=ignored"} <= values
    assert "src_rgb=src_alpha" not in values


def test_overwritten_and_undefined_draws_cover_nothing():
    assert ["dither=on" in values for values in list_values("dither=on; dither=off +clear")] == [False]
    assert list_values("omitted_outputs=all") == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("dither=on", "changed=dither"),
        ("format=r8", "changed=format"),
        ("src_rgb=zero dst_rgb=one", "changed=factors"),
        ("dither=on discard=on", "changed=several"),
        ("blend_color=gray", "changed=unused_state"),
        ("", "after=draw"),
    ],
)
def test_the_change_since_the_previous_draw_is_read_from_the_script(change, expected):
    assert expected in list_values(f"blend=on; {change}")[-1]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_is_recognized_and_restores_the_state(operation):
    attachment_count = 2 if operation == "invalidate" else 1
    assert f"after={operation}" in list_values(f"blend=on attachments={attachment_count}; +{operation}")[-1]


def test_an_error_is_paired_only_if_it_has_one_cause():
    recipe_text = "blend=on equation_rgb=multiply attachments=2"
    assert list_covered_pairs(build_script(recipe_text), GL46) == set()
    pairs = list_covered_pairs(build_script(f"{recipe_text} advanced_layout=on"), GL46)
    assert ("attachments=2", "error=advanced_buffers") in pairs
    assert all("error=advanced_buffers" in pair for pair in pairs)


def test_unsupported_settings_keep_their_defaults_but_the_first_format_is_required():
    (values,) = list_values("blend=on attachments=2 color_logic_op=on src_rgb=src1_color dst_rgb=one", WEBGL1)
    assert {"attachments=1", "color_logic_op=off", "src_rgb=one", "dst_rgb=one"} <= values
    with pytest.raises(UnsupportedError, match="cannot render to rgba16"):
        build_script("format=rgba16", WEBGL1)


def test_a_hunt_is_deterministic_and_its_names_list_every_format():
    def list_names(seed):
        return list(iter_hunt_names(GL46, ("r8", "rgba16f", "rgba8ui"), seed, 12))

    assert list_names(1) == list_names(1) != list_names(2)
    for name in list_names(1):
        assert parse_case_name(name).list_names() == [name]
        format_names = {item.name for item in get_script_case(name).build_script(GL46, 0).formats}
        assert format_names <= {"rgba8", *name.split(".")}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("random.rgba8", "is named like"),
        ("random.rgba8.x", "is named like"),
        ("random.rgab8.1", "did you mean 'rgba8'"),
    ],
)
def test_an_invalid_random_name_is_rejected(name, message):
    with pytest.raises(InputError, match=message):
        parse_case_name(name)
