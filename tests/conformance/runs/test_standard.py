"""Tests the findings of the `standard` profile on Mesa's drivers."""

from conftest import read_statuses, read_summary, run_blendcheck
from PIL import Image


def test_llvmpipe_snorm_alpha_bug_is_reported_as_one_finding(llvmpipe_run):
    assert read_statuses(llvmpipe_run)["blend.rgba8_snorm.add.one.one.add.one.one_minus_src_alpha.negative"] == "Fail"
    (finding,) = [
        finding
        for finding in read_summary(llvmpipe_run)["findings"]
        if "snorm" in finding["summary"] and "far outside the allowed range" in finding["summary"]
    ]
    assert finding["title"].startswith("blending gives alpha far outside")
    assert {"the format is snorm", "an alpha factor is neither ZERO nor ONE"} <= set(finding["conditions"])
    assert finding["stability"] == "steady"
    for image_kind in ("expected", "actual", "difference"):
        with Image.open(llvmpipe_run / "images" / f"{finding['examples'][0]['case']}.{image_kind}.png") as image:
            assert len(image.getcolors()) > 1


def test_softpipe_snorm_clamp_bug_is_identified(softpipe_run):
    assert "clamped to [0, 1] when the format is snorm" in read_summary(softpipe_run)["findings"][0]["summary"]


def test_output_size_is_bounded_with_thousands_of_failures(softpipe_run):
    assert read_summary(softpipe_run)["totals"]["Fail"] > 1000
    assert len(run_blendcheck("report", softpipe_run, expected_status=0).stdout.splitlines()) < 150
    assert len(list((softpipe_run / "images").iterdir())) <= 90
