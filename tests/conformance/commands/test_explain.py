"""Tests `blendcheck explain`, its reproducers, and `blendcheck reference`."""

import re

import numpy as np
import pytest
from conftest import PLAIN_ES2, SNORM_ALPHA_CASE, SOFTPIPE, SOURCE_OVER_CASE, compile_and_run, run_blendcheck


def test_snorm_alpha_reproducer_fails_on_llvmpipe(tmp_path, llvmpipe_run):
    text = run_blendcheck(
        "explain", SNORM_ALPHA_CASE, "--run", llvmpipe_run, "--out", tmp_path, expected_status=0
    ).stdout
    for expected_text in (
        "destination term",
        "the driver stored",
        "interpretations",
        "range rationale",
        "section 17.3.6",
    ):
        assert expected_text in text
    process = compile_and_run(tmp_path / "reproducers" / f"{SNORM_ALPHA_CASE}.c")
    assert process.returncode == 1
    assert "WRONG: alpha" in process.stdout


def test_reduced_reproducer_fails_only_on_the_faulty_driver(softpipe_run):
    case = "indexed.integer.rgba8i.cleared_and_masked"
    text = run_blendcheck("explain", case, "--run", softpipe_run, "--out", ".", env=SOFTPIPE, expected_status=0).stdout
    reduced_count, original_count = map(int, re.search(r"It is reduced to (\d+) steps, from (\d+)", text).groups())
    assert reduced_count < original_count - 2
    assert [compile_and_run(f"reproducers/{case}.c", env).returncode for env in (SOFTPIPE, {})] == [1, 0]


def test_edited_reproducer_is_not_overwritten(tmp_path):
    for _ in range(2):
        run_blendcheck("explain", SOURCE_OVER_CASE, "--out", ".", expected_status=0)
    (path,) = (tmp_path / "reproducers").iterdir()
    path.write_text(edited_source := "// user edit\n" + path.read_text())
    assert (
        f"{SOURCE_OVER_CASE}-2.c" in run_blendcheck("explain", SOURCE_OVER_CASE, "--out", ".", expected_status=0).stdout
    )
    assert path.read_text() == edited_source


def test_markdown_bug_report_includes_driver_state_and_reproducer(llvmpipe_run):
    text = run_blendcheck(
        "explain", SNORM_ALPHA_CASE, "--run", llvmpipe_run, "--out", ".", "--markdown", expected_status=0
    ).stdout
    for expected_text in (
        "llvmpipe",
        "glBlendFuncSeparate(ONE, ONE",
        "allowed",
        "the driver stored",
        "section 17.3.6",
        "```c",
    ):
        assert expected_text in text


def test_explain_uses_custom_state_and_colors():
    colors = "--source", "0.4,0.8,0,0.2", "--destination", "0.2,0.2,0.2,1"
    text = run_blendcheck("explain", "--func", "src_alpha,one", *colors, "--out", ".", expected_status=0).stdout
    assert "S.rgb * S.a + D.rgb * 1" in text
    assert "(71.4, 91.8, 51, 255)" in text


@pytest.mark.parametrize(
    ("case", "api_name"),
    [
        (SOURCE_OVER_CASE, "gl"),
        (SOURCE_OVER_CASE.replace("rgba8", "rgb10_a2"), "gles3"),
        (SOURCE_OVER_CASE.replace("rgba8", "rgb565"), "gles2"),
        (SOURCE_OVER_CASE.replace("rgba8", "rgba16f") + ".denormal", "gl"),
        ("api.disabled.rg8_snorm", "gles3"),
        ("api.error.func_separate.dst_alpha", "gles3"),
        ("api.initial.state", "gl"),
        ("indexed.call.mask.oes", "gles3"),
        ("indexed.gap.reordered", "gl"),
        ("multisample.rgba8.per_sample", "gl"),
        ("target.window.rgb565.masked", "gl"),
        ("source.uniform.rgba8.over", "gles3"),
        ("source.texture.rgba8.over", "gl"),
        ("scene.rgba8.over.layered.depth_written.scissored.indexed.after_other_context", "gl"),
        ("scene.rgba4.separate.tiny.stencil_written.shader_essl_100.queried.after_blit_in", "gles3"),
        ("scene.luminance8_alpha8.over.logic_xor", "gl"),
        ("values.rgba8.pairs.over", "gl"),
    ],
)
def test_reproducer_passes_on_a_conformant_driver(case, api_name):
    run_blendcheck("explain", case, "--api", api_name, "--out", ".", expected_status=0)
    process = compile_and_run(f"reproducers/{case}.c", PLAIN_ES2 if api_name == "gles2" else {})
    assert (process.returncode, process.stdout.splitlines()[-1]) == (0, "PASS"), process.stdout


def test_reference_images_need_no_driver(tmp_path):
    run_blendcheck(
        "reference",
        SOURCE_OVER_CASE,
        "indexed.example",
        "--out",
        "out",
        env={"__EGL_VENDOR_LIBRARY_FILENAMES": "/none"},
        expected_status=0,
    )
    assert len(list((tmp_path / "out").glob("*.png"))) == 3
    with np.load(tmp_path / "out" / f"{SOURCE_OVER_CASE}.npz") as arrays:
        alpha = arrays["source"][..., 3:]
        assert arrays["ideal"] == pytest.approx(
            255 * arrays["source"] * alpha + arrays["destination"] * (1 - alpha), abs=1e-4
        )


def test_gl_error_after_several_draws_is_not_attributed_to_the_last_call():
    case = "scene.rgba8.dual_colour.logic_equiv.after_clear_to_zero.after_invalidate"
    process = run_blendcheck("run", case, expected_status=1)
    assert "a draw or a call, up to glDisable(COLOR_LOGIC_OP), gave INVALID_OPERATION" in process.stdout
    assert "Running 1 case" in process.stderr
    assert "bits of codes" in run_blendcheck("explain", case, expected_status=0).stdout
