"""Generates random recipes for a hunt. The name `random.FORMAT....SEED` determines the recipe, on every driver.

Each recipe varies only a random subset of the variables and operations (swarm testing), because a feature that is
always present hides bugs too. Most draws differ from the previous one in one setting, since caches and dirty flags fail
on small changes.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from blendcheck.common.errors import InputError, UnsupportedError, create_unknown_name_error
from blendcheck.conformance.cases.application_states import APPLICATION_STATES
from blendcheck.conformance.cases.case import CaseGroup, ScriptCase
from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.framebuffers import FramebufferFactory
from blendcheck.conformance.cases.generator.generated_case import create_generated_case
from blendcheck.conformance.cases.generator.operations import OPERATIONS
from blendcheck.conformance.cases.generator.recipe import DrawRecipe, Recipe, SettingKey, Settings, get_token, get_value
from blendcheck.conformance.cases.generator.stable_random import StableRandom
from blendcheck.conformance.cases.generator.variable import Variable
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FORMATS
from blendcheck.references.state import ADVANCED_EQUATIONS, DUAL_SOURCE_FACTORS, BlendState, Operand

GROUP = CaseGroup("random", "Random call sequences of a hunt", cases_per_batch=16)
_NAME_PATTERN = re.compile(rf"{GROUP.name}\.(?P<formats>.+)\.(?P<seed>[0-9]{{1,20}})")
_DRAW_COUNTS = range(3, 11)
_MAX_FEATURE_PROBABILITY = 0.5  # The probability of each feature is sampled from up to this value, once per recipe.
_CHANGE_COUNTS = (0, 1, 1, 1, 1, 2, 3, 6)
_OPERATION_COUNTS = (0, 0, 1, 1, 2)
_RESTORE_PROBABILITY = 0.25  # The probability that a change restores an earlier value.
_LEGAL_PROBABILITY = 0.85  # The probability that dual-source or advanced blending gets the state that it requires.
_FORMAT_COUNTS = (1, 1, 2, 2, 3, 4)
_RGBA8_WEIGHT = 4  # The extra weight of RGBA8 among the format classes.
# These are slow, or they override much other state, so they are that much less likely.
_RARE_PROBABILITY = 0.25
_RARE_VARIABLES = (
    state_table.LARGE_DRAW,
    state_table.OMITTED_OUTPUTS,
    state_table.SECOND_OUTPUT,
    state_table.ADVANCED_LAYOUT,
)
_RARE_TOKENS = ("none", "never", "window", "8", "large", "other_context", "blend_color_history")
# Variables that take effect only together form one feature.
_VARIABLE_GROUPS = (
    (state_table.COLOR_LOGIC_OP, state_table.LOGIC_OP),
    (state_table.DEPTH_STENCIL, state_table.DEPTH_TEST, state_table.DEPTH_FUNC, state_table.DEPTH),
    (state_table.DEPTH_STENCIL, state_table.STENCIL_TEST, state_table.STENCIL_FUNC, state_table.STENCIL_OP),
    (state_table.SAMPLE_COVERAGE, state_table.SAMPLE_COVERAGE_VALUE),
    (state_table.SAMPLE_MASK, state_table.SAMPLE_MASK_VALUE),
    (state_table.SAMPLE_SHADING, state_table.MIN_SAMPLE_SHADING),
    (state_table.ATTACHMENT_COUNT, state_table.BLEND, state_table.COLOR_MASK),
    (state_table.ATTACHMENT_COUNT, state_table.DRAW_BUFFERS),
)
_ALWAYS_VARIED = (*state_table.PARAMETERS, state_table.BLEND_COLOR)


def convert_state_to_settings(state: BlendState, buffer_index: int | None = None) -> Settings:
    return {
        SettingKey(variable, buffer_index): next(token for token, item in variable.values.items() if item is value)
        for variable, value in zip(state_table.PARAMETERS, state, strict=True)
    }


class _RecipeGenerator:
    def __init__(self, format_names: Sequence[str], seed: int) -> None:
        self._rng = rng = StableRandom(str(seed))
        self._format_names = format_names
        probability = rng.generate_fraction() * _MAX_FEATURE_PROBABILITY
        variables = [
            variable
            for variable in state_table.VARIABLES.values()
            if rng.generate_bool(probability * (_RARE_PROBABILITY if variable in _RARE_VARIABLES else 1))
        ]
        for group in _VARIABLE_GROUPS:
            variables += group if rng.generate_bool(probability / 2) else ()
        self._variables = [
            item for item in dict.fromkeys([*_ALWAYS_VARIED, *variables]) if item is not state_table.FORMAT
        ]
        if len(format_names) > 1:
            self._variables.append(state_table.FORMAT)
        self._operations = [token for token in OPERATIONS if rng.generate_bool(probability)]
        self._has_indexed_state = rng.generate_bool(0.5)
        self._uses_dual_source = rng.generate_bool(probability / 2)
        self._uses_advanced = not self._uses_dual_source and rng.generate_bool(probability / 2)
        self._uses_application_states = rng.generate_bool(0.4)
        self._settings: Settings = {}
        self._earlier_settings: list[tuple[SettingKey, str]] = []

    def _choose_token(self, tokens: list[str]) -> str:
        token = self._rng.choose_item(tokens)
        is_rejected = token in _RARE_TOKENS and not self._rng.generate_bool(_RARE_PROBABILITY)
        return self._rng.choose_item(tokens) if is_rejected else token

    def _choose_other_value(self, key: SettingKey) -> str:
        """Choose a class of values and then one of its values, other than the current value of `key`."""
        variable = key.variable
        if variable is state_table.FORMAT:
            return self._rng.choose_item(
                [name for name in self._format_names if name != get_token(self._settings, *key)]
            )
        excluded_values = {
            *(() if self._uses_dual_source else DUAL_SOURCE_FACTORS),
            *(() if self._uses_advanced else ADVANCED_EQUATIONS),
        }
        tokens_by_class: dict[str, list[str]] = {}
        for token, value in variable.values.items():
            is_excluded = variable in state_table.PARAMETERS and value in excluded_values
            if token != get_token(self._settings, *key) and not is_excluded:
                tokens_by_class.setdefault(variable.classes_by_token[token], []).append(token)
        return self._rng.choose_item(tokens_by_class[self._choose_token(list(tokens_by_class))])

    def _list_item_indices(self, variable: Variable) -> list[int | None]:
        attachment_count = get_value(self._settings, state_table.ATTACHMENT_COUNT)
        is_indexed = variable.is_indexed and (self._has_indexed_state or variable is state_table.FORMAT)
        return [None, *range(attachment_count)] if is_indexed and attachment_count > 1 else [None]

    def _choose_application_state(self, buffer_index: int | None) -> Settings:
        states = APPLICATION_STATES
        if not self._uses_dual_source:
            states = tuple(state for state in states if not state.uses_operand(Operand.SECOND_SOURCE))
        return convert_state_to_settings(self._rng.choose_item(states), buffer_index)

    def _list_requirements(self) -> Settings:
        """Return the settings that make dual-source or advanced blending legal and defined."""
        requirements = {}
        if self._uses_dual_source:
            requirements[state_table.SECOND_OUTPUT] = "on"
        if self._uses_advanced:
            requirements[state_table.ADVANCED_LAYOUT] = "on"
            requirements[state_table.INPUTS] = self._rng.choose_item(["premultiplied", "related"])
        if requirements:
            requirements[state_table.ATTACHMENT_COUNT] = "1"
        return {
            SettingKey(variable): token
            for variable, token in requirements.items()
            if self._rng.generate_bool(_LEGAL_PROBABILITY)
        }

    def _generate_first_draw(self) -> DrawRecipe:
        settings = self._settings
        settings[SettingKey(state_table.BLEND)] = "on"
        for variable in self._variables:
            if self._rng.generate_bool(0.3 if variable is state_table.BLEND else 0.85):
                settings[SettingKey(variable)] = self._choose_other_value(SettingKey(variable))
        settings |= self._list_requirements()
        if self._uses_application_states:
            settings |= self._choose_application_state(None)
        for variable in self._variables:
            for item_index in self._list_item_indices(variable)[1:]:
                if self._rng.generate_bool(0.5):
                    key = SettingKey(variable, item_index)
                    settings[key] = self._choose_other_value(key)
        settings[SettingKey(state_table.FORMAT, 0 if len(self._format_names) > 1 else None)] = self._format_names[0]
        return DrawRecipe(dict(settings), self._choose_operations())

    def _choose_operations(self) -> tuple[str, ...]:
        count = self._rng.choose_item(_OPERATION_COUNTS) if self._operations else 0
        return tuple(self._choose_token(self._operations) for _ in range(count))

    def _choose_change(self) -> Settings:
        if self._earlier_settings and self._rng.generate_bool(_RESTORE_PROBABILITY):
            return dict([self._rng.choose_item(self._earlier_settings[-3:])])
        variable = self._rng.choose_item(self._variables)
        key = SettingKey(variable, self._rng.choose_item(self._list_item_indices(variable)))
        if key.item_index is None and SettingKey(variable, 0) in self._settings:
            key = SettingKey(variable, 0)
        if variable in state_table.PARAMETERS and self._uses_application_states:
            return self._choose_application_state(key.item_index)
        self._earlier_settings.append((key, get_token(self._settings, *key)))
        return {key: self._choose_other_value(key)}

    def generate_recipe(self) -> Recipe:
        draws = [self._generate_first_draw()]
        for _ in range(self._rng.choose_item(_DRAW_COUNTS) - 1):
            changes: Settings = {}
            for _ in range(self._rng.choose_item(_CHANGE_COUNTS)):
                changes |= self._choose_change()
                self._settings |= changes
            draws.append(DrawRecipe(changes, self._choose_operations()))
        return tuple(draws)


def generate_recipe(format_names: Sequence[str], seed: int) -> Recipe:
    """Return a recipe that uses only `format_names`, and starts with the first."""
    return _RecipeGenerator(format_names, seed).generate_recipe()


def create_random_case(name: str) -> ScriptCase:
    match = _NAME_PATTERN.fullmatch(name)
    if not match:
        raise InputError(f"no case is named {name!r}; a random case is named like {GROUP.name}.rgba8.r8.12345")
    format_names = list(dict.fromkeys(match["formats"].split(".")))
    for format_name in format_names:
        if format_name not in FORMATS:
            raise create_unknown_name_error("format", format_name, FORMATS)
    return create_generated_case(name, GROUP, generate_recipe(format_names, int(match["seed"])))


def _is_supported(recipe: Recipe, capabilities: Capabilities) -> bool:
    settings = recipe[0].changes
    is_large = get_value(settings, state_table.LARGE_DRAW)
    try:
        FramebufferFactory(capabilities, 0).build_framebuffer(settings, is_large=is_large)
    except UnsupportedError:
        return False
    return True


def _generate_names(capabilities: Capabilities, format_names: list[str], hunt_seed: int) -> Iterator[str]:
    rng = StableRandom(f"hunt {hunt_seed}")
    names_by_class: dict[str, list[str]] = {}
    for name in format_names:
        names_by_class.setdefault(state_table.FORMAT.classes_by_token[name], []).append(name)
    weighted_classes = [*names_by_class.values(), *[["rgba8"]] * _RGBA8_WEIGHT * ("rgba8" in format_names)]
    while True:
        format_count = rng.choose_item(_FORMAT_COUNTS)
        case_formats = list(
            dict.fromkeys(rng.choose_item(rng.choose_item(weighted_classes)) for _ in range(format_count))
        )
        seed = rng.choose_item(range(10**12))
        if _is_supported(generate_recipe(case_formats, seed), capabilities):
            yield ".".join([GROUP.name, *case_formats, str(seed)])


def iter_hunt_names(
    capabilities: Capabilities, requested_formats: tuple[str, ...], hunt_seed: int, case_count: int | None = None
) -> Iterator[str]:
    """Return the names of `case_count` cases that the driver supports, or of infinitely many if it is None.

    They use `requested_formats`, or every renderable format if that is empty.
    """
    for format_name in requested_formats:
        if format_name not in capabilities.format_bits:
            raise InputError(f"--format {format_name} cannot be hunted: the driver cannot render to {format_name}")
    format_names = list(requested_formats or capabilities.format_bits)
    if not format_names:
        raise InputError("the driver does not support rendering to any format")
    return itertools.islice(_generate_names(capabilities, format_names, hunt_seed), case_count)
