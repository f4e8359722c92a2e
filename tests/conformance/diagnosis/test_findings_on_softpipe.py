"""The findings name the cause and the trigger of a fault in a real driver."""

from pathlib import Path

import pytest
from conftest import SOFTPIPE, get_fault_environment, read_summary, run_blendcheck


def collect_findings_with_fault(fault, *arguments):
    """Return the findings of a run with `fault`. The cases that have softpipe's own widespread bugs are skipped."""
    Path("skips.txt").write_text("integer\nsnorm\nlogic_\nclear_to_clear\n")
    environment = SOFTPIPE | get_fault_environment(fault)
    run_blendcheck("run", *arguments, "--skips", "skips.txt", "--out", "out", env=environment, expected_status=1)
    return read_summary(Path("out"))["findings"]


@pytest.mark.parametrize(
    ("fault", "glob", "expected_title"),
    [
        (
            "separate_only_if_factors_differ",
            "blend.rgba8.*",
            "alpha is blended with the RGB equation when srcRGB equals srcAlpha and dstRGB equals dstAlpha",
        ),
        (
            "rgb565_has_transparent_alpha",
            "blend.rgb565.*",
            "DST_ALPHA in the RGB factors acts as ZERO when the format is rgb565",
        ),
        (
            "float_constant_is_not_negative",
            "blend.rgba16f.*negative",
            "the constant is clamped at 0",
        ),
        ("srgb_is_blended_encoded", "blend.srgb8_alpha8.add.one.*", "sRGB conversion is skipped"),
        (
            "one_float_triple_is_reversed",
            "blend.rgba16f.reverse_subtract.dst_color.*",
            "FUNC_REVERSE_SUBTRACT in modeRGB acts as FUNC_SUBTRACT when the format is floating-point "
            "and srcRGB is DST_COLOR and dstRGB is ONE_MINUS_DST_COLOR",
        ),
        (
            "replace_ignores_the_equation",
            "blend.rgba8.*.one.zero.*.one.zero",
            "blending is skipped when srcRGB is ONE and dstRGB is ZERO and srcAlpha is ONE and dstAlpha is ZERO",
        ),
        ("mask_is_in_bgra_order", "mask.rgba8.*", "the color mask's red and blue are swapped"),
        (
            "constant_alpha_alone_is_not_sent",
            "sequence.*",
            "the draw takes the constant's alpha from stale state when glBlendColor follows an earlier draw",
        ),
        (
            "after_mipmap_inverts_a_factor",
            "scene.*.after_mipmap*",
            "ONE_MINUS_SRC_COLOR in dstRGB acts as SRC_COLOR "
            "when glGenerateMipmap on another texture precedes the draw",
        ),
        (
            "dithering_loses_the_destination",
            "scene.rgba8.over.*dither*",
            "ONE_MINUS_SRC_ALPHA in dstRGB acts as ZERO when DITHER is enabled",
        ),
        (
            "enums_are_cut_to_16_bits",
            "api.error.*",
            "glBlendFunc or glBlendFuncSeparate with an invalid dstAlpha, an invalid dstRGB, an invalid srcAlpha "
            "or an invalid srcRGB gives NO_ERROR instead of INVALID_ENUM",
        ),
    ],
)
def test_one_finding_states_the_cause_and_the_trigger(fault, glob, expected_title):
    assert [finding["title"] for finding in collect_findings_with_fault(fault, glob)] == [expected_title]


@pytest.mark.parametrize(
    ("fault", "glob", "expected_condition"),
    [
        ("upper_buffers_share_the_lower_ones_factors", "indexed.a*", "the draw buffer index is at least 4"),
        ("plain_call_is_dropped_if_buffer_0_has_it", "indexed.override.*", "glBlendFuncSeparate sets one draw buffer"),
        ("indexed_query_reads_buffer_0", "indexed.c*l*", "glBlendFuncSeparate sets one draw buffer"),
        ("depth_written_inverts_a_factor", "scene.rgba8.every_factor.depth_written", "DEPTH_TEST is enabled"),
        (
            "other_framebuffer_skips_blending",
            "scene.rgba8.over.dither.after_other_framebuffer",
            "the previous draw used another framebuffer",
        ),
        ("rb_mask_outlives_a_full_mask", "sequence.change.rgba8.mask", "the previous color mask is RB"),
    ],
)
def test_the_conditions_include_the_earlier_calls(fault, glob, expected_condition):
    assert expected_condition in collect_findings_with_fault(fault, glob)[0]["conditions"]


def test_independent_faults_are_separate_findings():
    findings = collect_findings_with_fault("two_faults", "blend.rgba8.add.dst_color.*", "blend.rgba16f.*.max.*")
    assert sorted(finding["title"] for finding in findings) == [
        "DST_COLOR in srcRGB acts as SRC_COLOR",
        "MAX in modeAlpha acts as MIN when the format is floating-point",
    ]


def test_a_new_bug_is_not_merged_into_the_drivers_own_on_the_same_format():
    scenes = [f"scene.r11f_g11f_b10f.{state}.scissored" for state in ("over", "additive", "multiply")]
    findings = collect_findings_with_fault("scissor_skips_blending_on_r11f", "blend.r11f*", *scenes)
    assert [(finding["title"].partition(" when ")[0], finding["cases"]) for finding in findings] == [
        ("SRC_ALPHA_SATURATE in the RGB factors acts as ZERO", 12),
        ("blending is skipped", 3),
    ]
    assert findings[1]["conditions"] == ["SCISSOR_TEST is enabled", "the format is r11f_g11f_b10f"]
