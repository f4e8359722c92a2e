"""Cases require only what the specification and the driver's reported limits guarantee; minimum limits are checked."""

from dataclasses import replace

import pytest
from conftest import (
    SOFTPIPE,
    SOURCE_OVER_CASE,
    compile_and_run,
    get_fault_environment,
    read_statuses,
    read_summary,
    run_blendcheck,
)

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.catalog import get_script_case, load_profile_scenes
from blendcheck.conformance.cases.scenes import rules
from blendcheck.conformance.cases.scenes.dimensions import CHOICES
from blendcheck.conformance.cases.scenes.scene import parse_scene
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.runners.stream.commands import CallCommand, CreateObject, DeleteObject
from blendcheck.runners.stream.lowering import lower_script


def assert_statuses(directory, expected, *options, env):
    run_blendcheck("run", *expected, *options, "--out", directory, env=env)
    assert read_statuses(directory) == expected


def test_softpipe_max_samples_is_below_required_minimum(tmp_path):
    run_blendcheck(
        "run", "multisample.*", "api.limits.*", "--api", "gles3", "--out", "out", env=SOFTPIPE, expected_status=1
    )
    titles = [finding["title"] for finding in read_summary(tmp_path / "out")["findings"]]
    assert "glGetIntegerv of MAX_SAMPLES returns 1 instead of at least 4" in titles
    run_blendcheck("explain", "api.limits.max_samples", "--run", "out", env=SOFTPIPE, expected_status=0)
    reproducer_path = "out/reproducers/api.limits.max_samples.c"
    assert compile_and_run(reproducer_path, SOFTPIPE).returncode == 1
    assert compile_and_run(reproducer_path).returncode == 0


def test_low_max_draw_buffers_fails_limit_case_and_skips_dependent_cases(tmp_path):
    expected = {"api.limits.max_draw_buffers": "Fail", "indexed.shared.4": "Skip", "indexed.shared.2": "Pass"}
    assert_statuses(tmp_path, expected, env=SOFTPIPE | get_fault_environment("two_draw_buffers"))


def test_failed_capability_query_exits_3():
    result = run_blendcheck(
        "run", SOURCE_OVER_CASE, env=SOFTPIPE | get_fault_environment("draw_buffer_query_fails"), expected_status=3
    )
    assert "glGetIntegerv(MAX_DRAW_BUFFERS) failed (INVALID_ENUM)" in result.stderr


def test_sweeps_fit_small_size_limits_and_large_scenes_are_skipped(tmp_path):
    large_scene = "scene.rgba8.over.large"
    run_blendcheck(
        "run",
        "blend.rgba8.*",
        large_scene,
        "--out",
        "out",
        env=SOFTPIPE | get_fault_environment("small_textures"),
        expected_status=0,
    )
    assert {name: status for name, status in read_statuses(tmp_path / "out").items() if status != "Pass"} == {
        large_scene: "Skip"
    }


def test_bit_depths_are_queried_separately_for_textures_and_renderbuffers(tmp_path):
    expected = dict.fromkeys(("scene.rgb565.every_factor.renderbuffer", "scene.rgb565.every_factor"), "Pass")
    assert_statuses(tmp_path, expected, env=SOFTPIPE | get_fault_environment("rgb565_renderbuffers_have_8_bits"))
    assert b"renderbuffer\x94\x08\x08\x08\x00" in (tmp_path / "cases.bin").read_bytes()


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("nonconformant_rgba16f_samples", "scene.rgba16f.over.samples_4"),
        ("no_multisample_depth", "scene.rgba8.over.samples_4.depth_tested"),
        ("lines_give_no_fragment", "scene.rgba8.over.lines"),
        ("wide_resolve_filter", "scene.rgba8.over.renderbuffer.samples_4"),
    ],
)
def test_implementation_defined_behavior_skips_only_dependent_cases(tmp_path, fault, case):
    assert_statuses(tmp_path, {case: "Skip", "scene.rgba8.over.samples_4": "Pass"}, env=get_fault_environment(fault))


def test_blend_fault_is_detected_with_lines_and_multisample_resolve(tmp_path):
    cases = "scene.rgba8.separate.lines", "scene.rgba8.separate.renderbuffer.samples_4"
    assert_statuses(
        tmp_path, dict.fromkeys(cases, "Fail"), env=get_fault_environment("constant_green_and_alpha_swapped")
    )


def test_logic_op_may_apply_to_srgb_only_before_gl_4_2(tmp_path):
    """softpipe applies the logic op to sRGB formats regardless of the GL version that it reports."""
    case = "scene.srgb8_alpha8.over.logic_or"
    assert_statuses(tmp_path, {case: "Pass"}, env=SOFTPIPE)
    assert_statuses(tmp_path, {case: "Fail"}, env=SOFTPIPE | {"MESA_GL_VERSION_OVERRIDE": "4.2"})


@pytest.mark.parametrize(("choice", "skipped_version"), [("", (4, 2)), (".srgb_off", (4, 3))])
def test_srgb_blit_is_skipped_only_on_versions_with_one_way_conversion(choice, skipped_version):
    case = get_script_case(f"scene.srgb8_alpha8.over{choice}.after_blit_in")
    skipped_versions = []
    for version in ((3, 3), (4, 1), (4, 2), (4, 3), (4, 4)):
        try:
            case.build_script(replace(get_default_capabilities("gl"), api_version=version), 0)
        except UnsupportedError:
            skipped_versions.append(version)
    assert skipped_versions == [skipped_version]


def measure_peak_texels(job):
    """Return the maximum total texel count of the 2D textures that exist simultaneously during `job`."""
    texel_counts = {}
    peak_texel_count = 0
    for command in job.commands:
        if isinstance(command, CreateObject):
            texture = command.name
        elif isinstance(command, DeleteObject):
            texel_counts.pop(command.name, None)
        elif isinstance(command, CallCommand) and command.function == "glTexImage2D":
            texel_counts[texture] = texel_counts.get(texture, 0) + command.arguments[3] * command.arguments[4]
            peak_texel_count = max(peak_texel_count, sum(texel_counts.values()))
    return peak_texel_count


def test_large_cube_map_scenes_have_bounded_peak_texture_memory():
    capabilities = get_default_capabilities("gl")
    choices = {CHOICES["cube_face"], CHOICES["large"]}
    scenes = [scene for scene in map(parse_scene, load_profile_scenes()) if choices <= scene.choices]
    scripts = [
        get_script_case(scene.name).build_script(capabilities, 0)
        for scene in scenes
        if not rules.get_unsupported_reason(scene, capabilities)
    ]
    assert max(len(script.framebuffers) for script in scripts) > 20
    assert max(measure_peak_texels(lower_script(script, capabilities).build_job()) for script in scripts) * 4 < 33 << 20
