"""Converts a recipe to a case."""

from functools import partial

from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.framebuffers import is_framebuffer_variable
from blendcheck.conformance.cases.generator.operations import NEW_FRAMEBUFFER, OPERATIONS
from blendcheck.conformance.cases.generator.recipe import (
    Recipe,
    format_recipe,
    get_value,
    list_draw_settings,
    list_formats,
)
from blendcheck.conformance.cases.generator.script_writer import ScriptWriter
from blendcheck.conformance.cases.generator.stable_random import StableRandom
from blendcheck.conformance.cases.script_builder import ScriptBuilder


def write_recipe(script: ScriptBuilder, recipe: Recipe) -> None:
    """Add the steps of `recipe`. A setting or an operation that the driver does not support is omitted."""
    draw_settings = list_draw_settings(recipe)
    attachment_count = max(get_value(settings, state_table.ATTACHMENT_COUNT) for settings in draw_settings)
    script.is_large = get_value(draw_settings[0], state_table.LARGE_DRAW)
    writer = ScriptWriter(script, min(attachment_count, script.buffer_count))
    for draw_index, (draw, settings) in enumerate(zip(recipe, draw_settings, strict=True)):
        writer.rng = StableRandom(str(draw))
        writer.settings = settings
        changed_variables = [key.variable for key in draw.changes]
        needs_new_framebuffer = NEW_FRAMEBUFFER in draw.operations
        if draw_index == 0 or needs_new_framebuffer or any(map(is_framebuffer_variable, changed_variables)):
            writer.bind_framebuffer(needs_new_object=needs_new_framebuffer)
        writer.apply_settings(changed_variables)
        writer.select_tile()
        for token in draw.operations:
            if OPERATIONS[token].supports_large_draw or not script.is_large:
                writer.add_scissor_box(writer.tile_index)
                OPERATIONS[token].write_steps(writer)
        writer.add_draw(writer.tile_index)
        if draw_index < len(recipe) - 1:  # Every script ends with an error check.
            script.check_error()


def create_generated_case(name: str, group: CaseGroup, recipe: Recipe, profile: str = "standard") -> ScriptCase:
    description = f"Draws with these settings, as far as the driver supports them: {format_recipe(recipe)}."
    # The default format replaces those that the driver does not support.
    formats = tuple(dict.fromkeys((*list_formats(recipe), state_table.FORMAT.default_token)))
    return ScriptCase(name, group, description, formats, profile, partial(write_recipe, recipe=recipe))
