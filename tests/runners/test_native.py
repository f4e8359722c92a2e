"""Command-line tests of the native back ends on Mesa drivers."""

import subprocess

import pytest
from conftest import (
    BLENDCHECK_COMMAND,
    PLAIN_ES2,
    SOFTPIPE,
    SOURCE_OVER_CASE,
    read_statuses,
    read_summary,
    run_blendcheck,
)


@pytest.mark.parametrize(
    ("options", "env", "version"),
    [
        ([], {}, "Core Profile"),
        (["--backend", "osmesa", "--seed", "11"], SOFTPIPE, "Core Profile"),
        (["--api", "gles3"], SOFTPIPE, "OpenGL ES 3"),
        (["--api", "gles2"], SOFTPIPE | PLAIN_ES2, "OpenGL ES 2.0"),
    ],
)
def test_quick_profile_passes_on_mesa(tmp_path, options, env, version):
    """llvmpipe recompiles every blend state for each API and back end, so only the default configuration uses it."""
    result = run_blendcheck("run", "--profile", "quick", "--out", tmp_path, *options, env=env, expected_status=0)
    summary = read_summary(tmp_path)
    assert version in summary["driver"]["version"]
    assert summary["totals"]["Pass"] > 250
    assert (tmp_path / "failures.csv").read_text() == ""
    assert "software renderer" in result.stdout
    assert "ONE_MINUS_CONSTANT_ALPHA" in result.stdout
    assert len(result.stdout.splitlines()) <= 45
    assert summary["verdict"] == "Conforms in the quick profile alone"
    assert "rgba8_snorm" in summary["left_out"][-1]
    assert list(read_statuses(tmp_path)) == sorted(run_blendcheck("list", "--profile", "quick").stdout.split())


def test_native_backend_passes_under_xvfb(tmp_path):
    subprocess.run(
        ["xvfb-run", "-a", *BLENDCHECK_COMMAND, "run", "--profile", "quick", "--backend", "native", "--out", tmp_path],
        check=True,
    )
    assert read_summary(tmp_path)["totals"]["Pass"] > 500


def test_es2_without_extensions_skips_only_unsupported_cases(tmp_path):
    saturate_case = "blend.rgba8.add.one.src_alpha_saturate.add.one.zero"
    case_names = saturate_case, SOURCE_OVER_CASE, "api.query.factor.src_alpha_saturate"
    run_blendcheck("run", *case_names, "--api", "gles2", "--out", tmp_path, env=PLAIN_ES2, expected_status=0)
    assert [read_statuses(tmp_path)[name] for name in case_names] == ["Skip", "Pass", "Pass"]
    run_blendcheck("run", saturate_case, "--api", "gles2", "--out", tmp_path, env=PLAIN_ES2, expected_status=2)
    run_blendcheck("run", saturate_case, "--api", "gles2", "--out", tmp_path, expected_status=0)


def test_gles2_uses_glsl_es_1_00_on_es_3_context(tmp_path):
    env = {"MESA_SHADER_CAPTURE_PATH": str(tmp_path)}
    run_blendcheck("run", SOURCE_OVER_CASE, "--api", "gles2", "--out", "out", env=env, expected_status=0)
    assert "OpenGL ES 3" in read_summary(tmp_path / "out")["driver"]["version"]
    assert any("gl_FragColor" in path.read_text() for path in tmp_path.glob("*.shader_test"))
