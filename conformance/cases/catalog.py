"""The registry of case groups and of the scripted cases in the profiles."""

from functools import cache, lru_cache
from importlib.resources import files

from blendcheck.conformance.cases import values
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.generator import random_recipes
from blendcheck.conformance.cases.generator.generated_case import create_generated_case
from blendcheck.conformance.cases.generator.recipe import parse_recipe
from blendcheck.conformance.cases.scenes import scene_script
from blendcheck.conformance.cases.scenes.scene import parse_scene
from blendcheck.conformance.cases.scripts import (
    advanced,
    api,
    control,
    dither,
    dual_source,
    indexed,
    mask,
    multisample,
    sequence,
    source,
    srgb,
    target,
)
from blendcheck.conformance.defaults import PROFILES

_CASE_CACHE_SIZE = 4096  # Exceeds the script count of `standard`, and bounds the memory use of a long hunt.
BLEND_GROUP = CaseGroup("blend", "Every factor, equation, constant and format, one state at a time")
CORPUS_GROUP = CaseGroup("corpus", "Generated call sequences that cover every pair of state values")
_GROUP_MODULES = (
    control,
    api,
    indexed,
    mask,
    sequence,
    dual_source,
    advanced,
    target,
    source,
    multisample,
    srgb,
    dither,
    values,
)
GROUPS: dict[str, CaseGroup] = {
    group.name: group
    for group in (
        BLEND_GROUP,
        *(module.GROUP for module in _GROUP_MODULES),
        CORPUS_GROUP,
        random_recipes.GROUP,
        scene_script.GROUP,
    )
}


@cache
def get_handwritten_cases() -> dict[str, ScriptCase]:
    return {case.name: case for module in _GROUP_MODULES for case in module.generate_cases()}


def _read_case_list(package: str, file_name: str) -> list[list[str]]:
    """Return the fields of each line: the smallest profile that has a case, its name, and optionally more text."""
    lines = files(f"blendcheck.conformance.cases.{package}").joinpath(file_name).read_text("ascii").splitlines()
    return [line.split(maxsplit=2) for line in lines if not line.startswith("#")]


@cache
def load_profile_scenes(profiles: tuple[str, ...] = PROFILES) -> dict[str, ScriptCase]:
    rows = _read_case_list("scenes", "profiles.txt")
    return {
        name: scene_script.create_scene_case(parse_scene(name), profile)
        for profile, name in rows
        if profile in profiles
    }


@cache
def load_corpus() -> dict[str, ScriptCase]:
    """Load the cases that scripts/build_corpus.py selects."""
    rows = _read_case_list("generator", "corpus.txt")
    return {
        name: create_generated_case(name, CORPUS_GROUP, parse_recipe(text), profile) for profile, name, text in rows
    }


@lru_cache(_CASE_CACHE_SIZE)
def get_script_case(name: str) -> ScriptCase:
    """Return the case `name`. A scene or a random case is built from its name, so it need not be in a profile."""
    match name.partition(".")[0]:
        case scene_script.GROUP.name:
            return scene_script.create_scene_case(parse_scene(name))
        case random_recipes.GROUP.name:
            return random_recipes.create_random_case(name)
        case CORPUS_GROUP.name:
            return load_corpus()[name]
    return get_handwritten_cases()[name]
