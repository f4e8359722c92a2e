"""The fake back end passes without a hook, so any failure in a unit test comes from the injected fault."""

from dataclasses import replace

import pytest
from fake_backend import FakeBackend, list_results

from blendcheck.references.gl import GL
from blendcheck.references.script import Query


@pytest.mark.parametrize("api", ["gl", "gles2", "webgl2"])
def test_sweeps_and_scripts_pass_without_a_hook(api):
    globs = ["blend.rgba8.add.one.*", "api.*", "mask.rgba8.*", "scene.rgba8.over.s*"]
    statuses = {result.status for result in list_results(FakeBackend(api=api), *globs)}
    assert statuses - {"Skip"} == {"Pass"}


def test_a_write_hook_fails_only_the_writes_that_it_changes():
    def disable_blending_on_rgb565(blend, write, snapshot):
        return replace(blend, enabled=False) if blend.color_format.name == "rgb565" else blend

    backend = FakeBackend(disable_blending_on_rgb565)
    results = list_results(backend, "blend.rgba8.add.zero.*", "blend.rgb565.add.zero.*")
    assert {result.name.split(".")[1] for result in results if result.status == "Fail"} == {"rgb565"}


def test_a_query_hook_changes_the_reported_value():
    def zero_blend_color(values, expected_query, snapshot):
        is_blend_color = isinstance(expected_query.step, Query) and expected_query.step.parameter == GL.BLEND_COLOR
        return [0, 0, 0, 0] if is_blend_color else values

    results = list_results(FakeBackend(query_hook=zero_blend_color), "api.*")
    notes = [result.note for result in results if result.status == "Fail"]
    assert notes
    assert all("BLEND_COLOR" in note for note in notes)
