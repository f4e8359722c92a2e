"""The user's case selection, and the parsing of full case names."""

import difflib
import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from blendcheck.common.errors import InputError, create_unknown_name_error
from blendcheck.conformance.blend_arguments import SOURCE_OVER_FACTORS, EnumNames, parse_state
from blendcheck.conformance.cases.batches import Batch, ScriptBatch, SweepBatch
from blendcheck.conformance.cases.catalog import CORPUS_GROUP, get_handwritten_cases, get_script_case, load_corpus
from blendcheck.conformance.cases.generator import random_recipes
from blendcheck.conformance.cases.inputs import list_variants
from blendcheck.conformance.cases.scenes.dimensions import CHOICES
from blendcheck.conformance.cases.scenes.scene import EVERY_FACTOR, GROUP_NAME, NAMED_STATES, parse_scene
from blendcheck.conformance.defaults import PROFILES
from blendcheck.references.formats import BLENDABLE_FORMATS, FORMATS, parse_format
from blendcheck.references.state import (
    BASIC_EQUATIONS,
    BlendState,
    Factor,
    Operand,
    get_token,
    normalize_token,
    parse_state_tokens,
    to_state_array,
)

_SWEEP_GROUPS = ("blend", "dual_source")
_WILDCARD = re.compile(r"[*?[]")
_STATE_TOKEN_COUNT = len(BlendState._fields)


@dataclass(frozen=True)
class Selection:
    globs: tuple[str, ...] = ()
    profile: str = "standard"
    formats: tuple[str, ...] = ()
    seed: int = 0
    state: str = ""  # The six dot-separated tokens of one blend state. If set, it replaces `profile`.

    @property
    def filters_by_format(self) -> bool:
        """Whether `formats` excludes other formats' cases. With `exhaustive`, it adds cases instead."""
        return bool(self.formats) and self.profile != "exhaustive"


def is_glob(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def normalize_case_name(text: str) -> str:
    return ".".join(part.lower() if is_glob(part) else normalize_token(part) for part in text.strip().split("."))


def make_selection(
    globs: Iterable[str] = (),
    profile: str = "standard",
    formats: Iterable[str] = (),
    seed: int = 0,
    func: EnumNames | None = None,
    equation: EnumNames | None = None,
) -> Selection:
    state = ""
    if func is not None or equation is not None:
        if globs:
            raise InputError("--func and --equation cannot be combined with a case name or glob")
        if profile != "standard":
            raise InputError(f"--func and --equation replace the profile; omit --profile {profile}")
        factors = SOURCE_OVER_FACTORS if func is None else func
        equations = "add" if equation is None else equation
        state = ".".join(map(get_token, parse_state(factors, equations)))
    if profile not in PROFILES:
        raise create_unknown_name_error("profile", str(profile), PROFILES)
    if not all(isinstance(text, str) for text in (*globs, *formats)):
        raise InputError("every item of `globs` and `formats` must be a string")
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"the seed must be an integer from 0 to {2**63 - 1}; got {seed!r}")
    format_names = tuple(sorted({parse_format(name, allow_rare=True).name for name in formats}))
    return Selection(tuple(dict.fromkeys(map(normalize_case_name, globs))), profile, format_names, int(seed), state)


def get_sweep_group(state: BlendState) -> str:
    return "dual_source" if state.uses_operand(Operand.SECOND_SOURCE) else "blend"


def format_sweep_name(format_name: str, state: BlendState) -> str:
    return SweepBatch(get_sweep_group(state), format_name, to_state_array(state)).list_names()[0]


def _parse_state_in_call_order(tokens: list[str]) -> BlendState | None:
    """Parse 2 or 4 factors in GL argument order, with up to 2 equations before or after. Return None on failure."""
    equations = [token for token in tokens if token in map(get_token, BASIC_EQUATIONS)] or ["add"]
    factors = [token for token in tokens if token in map(get_token, Factor)]
    if len(factors) not in (2, 4) or len(equations) > 2 or not set(tokens) <= {*equations, *factors}:
        return None
    return parse_state_tokens([equations[0], *factors[:2], equations[-1], *factors[-2:]])


def _parse_sweep_name(name: str) -> SweepBatch:
    group, format_name, *tokens = name.split(".")
    is_name_order = (
        len(tokens) >= _STATE_TOKEN_COUNT
        and tokens[3] not in map(get_token, Factor)
        and tokens[0] not in map(get_token, Factor)
    )
    if not is_name_order and format_name in BLENDABLE_FORMATS and (state := _parse_state_in_call_order(tokens)):
        raise InputError(
            f"no case is named {name!r}; did you mean {format_sweep_name(format_name, state)!r}? "
            "--func and --equation accept the arguments in GL call order"
        )
    if len(tokens) not in (_STATE_TOKEN_COUNT, _STATE_TOKEN_COUNT + 1):
        raise create_no_match_error(name)
    color_format = parse_format(format_name)
    state = parse_state_tokens(tokens[:_STATE_TOKEN_COUNT])
    variants = tokens[_STATE_TOKEN_COUNT:]
    if variants and variants[0] not in list_variants(color_format):
        raise create_unknown_name_error(f"variant of {color_format.name}", variants[0], list_variants(color_format))
    if group != get_sweep_group(state):
        corrected_name = ".".join([get_sweep_group(state), format_name, *tokens])
        raise InputError(f"{name} belongs to the group {get_sweep_group(state)}; did you mean {corrected_name!r}?")
    return SweepBatch(group, color_format.name, to_state_array(state), tuple(variants) or ("",))


def parse_case_name(name: str) -> Batch:
    """Return a batch with the single case `name`, which can specify any legal blend state or any scene."""
    group, _, suffix = name.partition(".")
    if name in get_handwritten_cases() or (group == CORPUS_GROUP.name and name in load_corpus()):
        return ScriptBatch(group, (name,))
    if group == random_recipes.GROUP.name and suffix:
        return ScriptBatch(group, (get_script_case(name).name,))
    if group == GROUP_NAME and suffix:
        return ScriptBatch(group, (parse_scene(name).name,))
    if group in _SWEEP_GROUPS and suffix:
        return _parse_sweep_name(name)
    raise create_no_match_error(name)


def create_no_match_error(glob: str, profile: str = "") -> InputError:
    known_tokens = {part for name in (*get_handwritten_cases(), *load_corpus()) for part in name.split(".")}
    known_tokens |= {*_SWEEP_GROUPS, GROUP_NAME, EVERY_FACTOR, *FORMATS, *CHOICES, *NAMED_STATES}
    known_tokens |= {*map(get_token, Factor), *map(get_token, BASIC_EQUATIONS)}
    known_tokens |= {variant for color_format in BLENDABLE_FORMATS.values() for variant in list_variants(color_format)}
    for part in glob.split("."):
        if not fnmatch.filter(known_tokens, part):
            token_error = create_unknown_name_error("name component", part.strip("*"), known_tokens)
            return InputError(f"no case matches {glob!r}: {token_error}")
    if profile:
        return InputError(f"no case of the {profile} profile matches {glob!r}; `blendcheck list` shows its cases")
    close_matches = difflib.get_close_matches(glob, [*get_handwritten_cases(), *load_corpus()], n=1, cutoff=0.8)
    return InputError(f"no case is named {glob!r}; did you mean {(close_matches or [glob + '.*'])[0]!r}?")
