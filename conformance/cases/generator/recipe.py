"""A recipe is the driver-independent description of a generated case: for each draw, its settings and operations.

As text, the draws are separated by `;`. Each lists the settings that differ from the previous draw, such as `dither=on`
or `src_rgb.1=one` for draw buffer 1, and its operations, such as `+flush`.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from blendcheck.conformance.cases.generator.state_table import ATTACHMENT_COUNT, FORMAT, VARIABLES
from blendcheck.conformance.cases.generator.variable import Variable


class SettingKey(NamedTuple):
    variable: Variable
    # The draw buffer or attachment. None applies to all of them that have no setting of their own.
    item_index: int | None = None

    def __str__(self) -> str:
        return self.variable.key if self.item_index is None else f"{self.variable.key}.{self.item_index}"


Settings = dict[SettingKey, str]  # The token of each setting.


@dataclass(frozen=True)
class DrawRecipe:
    changes: Settings = field(default_factory=dict)
    operations: tuple[str, ...] = ()  # The tokens of the operations between the state calls and the draw.

    def __str__(self) -> str:
        settings = [f"{key}={token}" for key, token in self.changes.items()]
        return " ".join([*settings, *(f"+{token}" for token in self.operations)])


Recipe = tuple[DrawRecipe, ...]


def get_token(settings: Settings, variable: Variable, item_index: int | None = None) -> str:
    # A plain tuple equals a `SettingKey`, and is several times faster to create.
    keys: Any = settings
    return str(keys.get((variable, item_index)) or keys.get((variable, None), variable.default_token))


def get_value(settings: Settings, variable: Variable, item_index: int | None = None) -> Any:
    return variable.values[get_token(settings, variable, item_index)]


def list_draw_settings(recipe: Recipe) -> list[Settings]:
    """Return all settings that are current at each draw of `recipe`."""
    draw_settings: list[Settings] = [{}]
    for draw in recipe:
        draw_settings.append(draw_settings[-1] | draw.changes)
    return draw_settings[1:]


def list_formats(recipe: Recipe) -> tuple[str, ...]:
    """Return the formats that `recipe` requests, in the order of their first use."""
    names = [
        get_token(settings, FORMAT, index)
        for settings in list_draw_settings(recipe)
        for index in range(get_value(settings, ATTACHMENT_COUNT))
    ]
    return tuple(dict.fromkeys(names))


def format_recipe(recipe: Recipe) -> str:
    return "; ".join(map(str, recipe))


def _parse_draw(text: str) -> DrawRecipe:
    changes = {}
    operations = []
    for word in text.split():
        if word.startswith("+"):
            operations.append(word[1:])
            continue
        name, _, token = word.partition("=")
        key, _, item_index = name.partition(".")
        changes[SettingKey(VARIABLES[key], int(item_index) if item_index else None)] = token
    return DrawRecipe(changes, tuple(operations))


def parse_recipe(text: str) -> Recipe:
    return tuple(map(_parse_draw, text.split(";")))
