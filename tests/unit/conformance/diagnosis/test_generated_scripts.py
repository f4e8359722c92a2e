"""The diagnosis of generated scripts, on a fake back end with planted faults."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from fake_backend import FakeBackend, run_on_fake_backend

from blendcheck.conformance.cases.generator import random_recipes, state_table
from blendcheck.conformance.cases.generator.generated_case import create_generated_case
from blendcheck.conformance.cases.generator.recipe import parse_recipe
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.diagnosis import pipeline
from blendcheck.conformance.diagnosis.conditions.attributes import RENDER_STATE_VARIABLES
from blendcheck.conformance.diagnosis.observations.observation import Symptom, SymptomKind
from blendcheck.conformance.diagnosis.reduction.experiments import Experiment, resolve_experiment
from blendcheck.conformance.diagnosis.reduction.variable_edits import reset_variable
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.references.gl import GL, GlError
from blendcheck.references.model import interpret_script
from blendcheck.references.script import Clear, Draw, SideEffect
from blendcheck.references.trace import TileLocation

CAPABILITIES = get_default_capabilities("gl")
OVER = "blend=on src_rgb=src_alpha dst_rgb=one_minus_src_alpha"


@pytest.fixture
def diagnose_recipes(tmp_path, monkeypatch):
    """Return a function that runs each recipe text as a random case, and returns the run's summary."""

    def run_recipes(backend, *texts):
        # Cases are cached by name, so each text gets its own seed.
        recipes = {zlib.crc32(text.encode()): parse_recipe(text) for text in texts}
        monkeypatch.setattr(random_recipes, "generate_recipe", lambda format_names, seed: recipes[seed])
        return run_on_fake_backend(backend, tmp_path, *(f"random.rgba8.{seed}" for seed in recipes)).summary

    return run_recipes


def build_script(text):
    return create_generated_case("test", random_recipes.GROUP, parse_recipe(text)).build_script(CAPABILITIES, 0)


def list_titles(summary):
    return [finding.title for finding in summary.findings]


def skip_logic_op(blend, write, snapshot):
    return blend if snapshot.buffers[write.buffer].enabled else replace(blend, logic_op=None)


def skip_blending_with_images(blend, write, snapshot):
    is_triggered = isinstance(write.step, Draw) and write.step.side_effect is SideEffect.IMAGE
    return replace(blend, enabled=False) if is_triggered else blend


@pytest.mark.parametrize("variable", RENDER_STATE_VARIABLES, ids=lambda variable: variable.key)
def test_each_render_state_variable_can_be_reset(variable):
    def read_token(script):
        snapshots = interpret_script(script, CAPABILITIES, records_snapshots=True).snapshots
        return variable.read_token(ResolvedDraw(script, snapshots, len(script.steps) - 2, 0))

    script = build_script(f"format=rg8 {variable.key}={list(variable.values)[1]}")
    assert read_token(script) != variable.default_token
    assert read_token(reset_variable(script, variable)) == variable.default_token


def test_only_an_experiment_with_an_undefined_focus_is_rejected():
    script = build_script(f"{OVER}; omitted_outputs=all; omitted_outputs=none equation_rgb=multiply advanced_layout=on")
    (advanced_draw,) = [step for step in script.steps if isinstance(step, Draw) and step.advanced_layout]
    advanced_draw.outputs[0][:] = (1, 1, 1, 0.5)  # These colors are not premultiplied.
    experiments = [Experiment(script, TileLocation(0, 0, tile_index)) for tile_index in range(3)]
    resolved = [resolve_experiment(item, Symptom(SymptomKind.LARGE_ERROR), CAPABILITIES) for item in experiments]
    assert list(map(bool, resolved)) == [True, False, False]


def test_a_condition_can_be_that_blending_is_disabled(diagnose_recipes):
    summary = diagnose_recipes(
        FakeBackend(skip_logic_op),
        "color_logic_op=on logic_op=xor attachments=3 draw_buffers=rotated format.1=rgba8ui stencil_test=on",
        "format=rgb565 omitted_outputs=all; omitted_outputs=none color_logic_op=on logic_op=invert +flush",
    )
    assert list_titles(summary) == ["the logic op is skipped when COLOR_LOGIC_OP is enabled and BLEND is disabled"]


def test_an_earlier_draw_on_the_tile_is_blamed_with_its_own_state(diagnose_recipes):
    summary = diagnose_recipes(
        FakeBackend(skip_blending_with_images),
        f"{OVER} side_effect=image storage=mip_level early_fragment_tests=on; side_effect=none overdraw=on dither=on",
    )
    assert list_titles(summary) == ["blending is skipped when the shader's side effect is image"]


def test_reordered_draw_buffers_are_reduced_to_two_attachments(diagnose_recipes):
    class IndexingBackend(FakeBackend):
        """Decides whether a draw buffer is integer from the attachment that has the same index."""

        def _run_script(self, script):
            def skip_blending(blend, write, snapshot):
                attachment = script.framebuffers[snapshot.framebuffer_index].attachments_by_index.get(write.buffer)
                return replace(blend, enabled=False) if attachment and attachment.format.is_integer else blend

            self.write_hook = skip_blending
            return super()._run_script(script)

    summary = diagnose_recipes(
        IndexingBackend(),
        f"{OVER}; attachments=8 draw_buffers=reversed format.6=rgba16i storage.2=cube_face +clear_buffer",
        f"{OVER} attachments=3 draw_buffers=rotated format=rg8 format.0=rgba8ui",
    )
    (finding,) = summary.findings
    assert finding.cases == 2
    assert finding.conditions == [
        "the draw buffers are reordered",
        "the attachment with the draw buffer's index is integer",
    ]


def test_a_missing_draw_error_does_not_hide_the_other_draws(diagnose_recipes):
    def omit_draw_errors(values, query, snapshot):
        return [GlError.NO_ERROR] if isinstance(query.cause, Draw) else values

    summary = diagnose_recipes(
        FakeBackend(skip_blending_with_images, omit_draw_errors),
        "blend=on equation_rgb=multiply inputs=premultiplied; advanced_layout=on side_effect=image",
    )
    assert [title.partition(" when ")[0] for title in list_titles(summary)] == [
        "blending is skipped",
        "a draw with an advanced equation that the shader does not declare gives NO_ERROR instead of INVALID_OPERATION",
    ]


def test_a_faulty_clear_is_one_finding_with_or_without_a_draw_on_it(diagnose_recipes):
    def skip_dithered_clears(blend, write, snapshot):
        is_triggered = isinstance(write.step, Clear) and GL.DITHER in snapshot.enabled_capabilities
        return replace(blend, mask=(False,) * 4) if is_triggered else blend

    summary = diagnose_recipes(
        FakeBackend(skip_dithered_clears), f"{OVER} dither=on +clear", f"{OVER}; dither=on +clear"
    )
    assert list_titles(summary) == ["a clear has no effect when DITHER is enabled and the operation is glClear"]


def test_a_fault_without_a_hypothesis_is_one_finding_for_each_trigger(diagnose_recipes):
    def offset_source(blend, write, snapshot):
        is_triggered = (
            GL.DITHER in snapshot.enabled_capabilities or write.step.depth == state_table.DEPTH.values["near"]
        )
        return replace(blend, source=blend.source + np.array([0.21, 0.13, 0.17, 0])) if is_triggered else blend

    summary = diagnose_recipes(FakeBackend(offset_source), "dither=on", "dither=on geometry=strip", "depth=near")
    assert [(finding.conditions, finding.cases) for finding in summary.findings] == [
        (["DITHER is enabled"], 2),
        (["the fragment depth is near"], 1),
    ]


@pytest.mark.parametrize(("function_name", "evidence"), [("search_causes", "correlation"), ("load_failures", "note")])
def test_an_internal_error_keeps_the_reports_and_the_exit_status(
    diagnose_recipes, monkeypatch, tmp_path, function_name, evidence
):
    monkeypatch.setattr(pipeline, function_name, lambda *arguments: 1 / 0)
    summary = diagnose_recipes(FakeBackend(skip_logic_op), "color_logic_op=on logic_op=xor")
    (finding,) = summary.findings
    assert (summary.exit_status, finding.evidence) == (1, evidence)
    assert "internal error of blendcheck: ZeroDivisionError" in finding.summary
    assert (tmp_path / "report.html").exists()
