"""Tests the verdicts and counts of the per-factor table."""

import pytest
from conftest import SOFTPIPE, get_fault_environment, read_summary, run_blendcheck


def test_the_factor_table_omits_factors_that_cannot_affect_the_result(tmp_path):
    names = (
        "blend.rgba8.min.dst_color.dst_color.add.src_alpha.zero",
        "blend.rgb8.add.src_alpha.one.add.dst_alpha.dst_alpha",
    )
    run_blendcheck("run", *names, "--out", tmp_path, expected_status=0)
    case_counts = {(row["factor"], row["slot"]): row["cases"] for row in read_summary(tmp_path)["factors"]}
    assert case_counts == {
        ("SRC_ALPHA", "srcAlpha"): 1,
        ("ZERO", "dstAlpha"): 1,
        ("SRC_ALPHA", "srcRGB"): 1,
        ("ONE", "dstRGB"): 1,
    }


def read_blamed_factors(directory):
    return {(row["format"], row["factor"], row["slot"]) for row in read_summary(directory)["factors"] if row["blamed"]}


def test_a_format_bug_blames_no_factor(llvmpipe_run):
    assert read_blamed_factors(llvmpipe_run) == set()
    rows = [row for row in read_summary(llvmpipe_run)["factors"] if row["mismatches"]]
    assert rows
    assert all(row["other_mismatches"] == row["mismatches"] and row["findings"] for row in rows)


def test_only_src_alpha_saturate_is_blamed_on_softpipe(softpipe_run):
    assert read_blamed_factors(softpipe_run) == {
        ("r11f_g11f_b10f", "SRC_ALPHA_SATURATE", slot) for slot in ("srcRGB", "dstRGB")
    }
    table = run_blendcheck("report", softpipe_run, "--on", "r11f_g11f_b10f", expected_status=0).stdout
    assert table.count(" YES ") == 2
    assert "\nrgba8 " not in table
    markdown = run_blendcheck("report", softpipe_run, "--format", "markdown").stdout
    assert "| SRC_ALPHA_SATURATE | WRONG on r11f_g11f_b10f | WRONG on r11f_g11f_b10f | right | right |" in markdown
    assert "&#" not in markdown


@pytest.mark.parametrize(
    ("fault", "factor", "slots"),
    [
        ("one_minus_dst_color_reads_source", "ONE_MINUS_DST_COLOR", ["dstRGB"]),
        ("saturate_in_alpha_is_source_alpha", "SRC_ALPHA_SATURATE", ["srcAlpha", "dstAlpha"]),
        ("saturate_as_destination_is_zero", "SRC_ALPHA_SATURATE", ["dstRGB"]),
        ("source_one_is_a_code_short", "ONE", ["srcAlpha"]),
        ("constant_green_and_alpha_swapped", None, []),
        ("separate_only_if_factors_differ", None, []),
    ],
)
def test_exactly_the_planted_factor_and_slots_are_blamed(tmp_path, fault, factor, slots):
    run_blendcheck(
        "run", "blend.rgba8.*", "--out", tmp_path, env=SOFTPIPE | get_fault_environment(fault), expected_status=1
    )
    assert read_blamed_factors(tmp_path) == {("rgba8", factor, slot) for slot in slots}
