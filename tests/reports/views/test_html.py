"""Tests report.html in a real browser."""

import pytest
from conftest import (
    SNORM_ALPHA_CASE,
    SOFTPIPE,
    SOURCE_OVER_CASE,
    compile_and_run,
    get_fault_environment,
    read_statuses,
    read_summary,
    run_blendcheck,
)
from junitparser import JUnitXml
from planting.faults import MARKUP
from playwright.sync_api import expect


def test_markup_in_renderer_string_is_escaped(tmp_path, page):
    env = SOFTPIPE | get_fault_environment("markup")
    result = run_blendcheck("run", SOURCE_OVER_CASE, SNORM_ALPHA_CASE, "--out", "out", env=env, expected_status=1)
    escaped_renderer = MARKUP.replace("\x1b", "\\x1b")
    assert escaped_renderer in result.stdout
    assert read_summary(tmp_path / "out")["driver"]["renderer"] == MARKUP
    page.goto((tmp_path / "out" / "report.html").as_uri())
    assert page.title() == f"blendcheck: Does not conform · {escaped_renderer}"
    assert page.inner_text("#renderer") == escaped_renderer
    assert escaped_renderer in [
        item.value for suite in JUnitXml.fromfile("out/junit.xml") for item in suite.properties()
    ]
    assert f"`` {escaped_renderer} ``" in run_blendcheck("report", "out", "--format", "markdown").stdout
    run_blendcheck("explain", SNORM_ALPHA_CASE, "--run", "out", env=env, expected_status=0)
    assert escaped_renderer in compile_and_run(f"out/reproducers/{SNORM_ALPHA_CASE}.c", SOFTPIPE).stdout


def test_heat_map_initially_selects_a_failing_case(page, softpipe_run):
    report = softpipe_run / "report.html"
    assert report.stat().st_size < 2_000_000
    assert "http:" not in report.read_text()
    assert "https:" not in report.read_text()
    page.goto(report.as_uri())
    assert read_statuses(softpipe_run)[page.inner_text("#selected-case dt:text('worst case') + dd")] == "Fail"


def test_failing_cases_are_reachable_by_search_and_url_fragment(page, softpipe_run):
    failing_cases = [name for name, status in read_statuses(softpipe_run).items() if status == "Fail"]
    # Some cases of these groups fail on a query or a GL error, so they have no pixel mismatch.
    failing_cases = [name for name in failing_cases if not name.startswith(("api.", "corpus."))]
    page.goto((softpipe_run / "report.html").as_uri())
    for name in (*failing_cases[:: len(failing_cases) // 8], failing_cases[-1]):
        page.fill("#search", name)
        expect(page.locator("#case dd").first).to_have_text(name)
        expect(page.locator("#case")).to_contain_text("allowed")
        expect(page.locator("#case a")).to_have_count(1)
    page.fill("#search", SOURCE_OVER_CASE)
    expect(page.locator("#hit-count")).to_contain_text("No failing cases")
    page.goto("about:blank")
    page.goto(f"{(softpipe_run / 'report.html').as_uri()}#case={failing_cases[700]}")
    expect(page.locator("#case dd").first).to_have_text(failing_cases[700])


def test_clicking_matrix_cell_shows_parameters_cases_and_finding(page, softpipe_run):
    page.goto((softpipe_run / "report.html").as_uri())
    page.click("#matrix button.blamed")
    expect(page.locator("#cell h3")).to_have_text("SRC_ALPHA_SATURATE on r11f_g11f_b10f")
    expect(page.locator("#cell td.bad")).to_have_count(2)
    expect(page.locator("#cell")).to_contain_text("acts as ZERO")
    expect(page.locator("#cell li").first).to_contain_text("blend.r11f_g11f_b10f.")


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (1100, "screen"), (1600, "screen"), (700, "print")])
def test_page_fits_viewport_width(page, softpipe_run, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto((softpipe_run / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    matrix = page.locator("#matrix")
    if width == 390:
        matrix.evaluate("table => table.parentElement.scrollLeft = 1000")
        assert matrix.locator("tbody th").first.bounding_box()["x"] >= 0
    else:
        box = matrix.bounding_box()
        assert box["x"] + box["width"] <= width
