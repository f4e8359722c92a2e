"""Builds the skips-file regular expression that matches every case of one format."""

import re
from collections.abc import Iterator
from functools import cache

from blendcheck.conformance.cases.case import ScriptCase
from blendcheck.conformance.cases.catalog import get_handwritten_cases
from blendcheck.conformance.cases.scenes.dimensions import SECOND_FORMAT, SECOND_FORMAT_CHOICES


def _generate_shortest_prefixes(included_names: list[str], excluded_names: list[str]) -> Iterator[str]:
    """Yield the shortest whole-token prefixes that match all of `included_names` and none of `excluded_names`."""

    def list_prefixes(name: str) -> list[str]:
        tokens = name.split(".")
        return [".".join(tokens[:count]) for count in range(1, len(tokens) + 1)]

    excluded_prefixes = {prefix for name in excluded_names for prefix in list_prefixes(name)}
    yield from dict.fromkeys(
        next((prefix for prefix in list_prefixes(name) if prefix not in excluded_prefixes), name)
        for name in included_names
    )


@cache
def build_skip_pattern(format_name: str) -> str:
    token_pattern = rf"\.{format_name}(\.|$)"
    unmatched_cases: list[ScriptCase] = [
        case for case in get_handwritten_cases().values() if not re.search(token_pattern, case.name)
    ]
    included_names = [case.name for case in unmatched_cases if format_name in case.formats]
    excluded_names = [case.name for case in unmatched_cases if format_name not in case.formats]
    alternatives = [token_pattern]
    if included_names:
        prefix_pattern = "|".join(map(re.escape, _generate_shortest_prefixes(included_names, excluded_names)))
        alternatives.append(rf"^({prefix_pattern})(\.|$)")
    if format_name == SECOND_FORMAT:
        choice_tokens = "|".join(choice.token for choice in SECOND_FORMAT_CHOICES)
        alternatives.append(r"^(corpus|random)\.")  # These use RGBA8 in place of an unsupported format.
        alternatives.append(rf"^scene\..*\.({choice_tokens})(\.|$)")
    return "|".join(alternatives)
