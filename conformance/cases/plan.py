"""Converts a `Selection` to batches. The result does not depend on the driver, the job count or the shard."""

import fnmatch
import heapq
import itertools
import re
import zlib
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from blendcheck.case_names import CONTROL_GROUP_NAME, format_control_name
from blendcheck.common.errors import InputError
from blendcheck.conformance.cases import states
from blendcheck.conformance.cases.batches import Batch, ScriptBatch, SweepBatch
from blendcheck.conformance.cases.case import ScriptCase
from blendcheck.conformance.cases.catalog import get_handwritten_cases, load_corpus, load_profile_scenes
from blendcheck.conformance.cases.generator import random_recipes
from blendcheck.conformance.cases.inputs import CONSTANT_VARIANTS, list_pixel_variants, list_variants
from blendcheck.conformance.cases.scenes.scene import GROUP_NAME as SCENE_GROUP_NAME
from blendcheck.conformance.cases.selection import (
    Selection,
    create_no_match_error,
    get_sweep_group,
    is_glob,
    parse_case_name,
)
from blendcheck.conformance.defaults import PROFILES
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import BLENDABLE_FORMATS, FORMATS, Format, parse_format
from blendcheck.references.state import (
    WEIGHTED_EQUATIONS,
    Operand,
    StateArray,
    is_member,
    parse_state_tokens,
    to_state_array,
    uses_operand,
)

_STATES_PER_BATCH = 128
_STATES_PER_SCRIPT = 3  # An approximate average, used by `estimate_cost`.


def _generate_sweep_batches(
    group: str, color_format: Format, sweep_states: StateArray, variants: tuple[str, ...]
) -> Iterator[SweepBatch]:
    """Yield batches of `sweep_states`. All `variants` of a state share a batch, so the driver compiles it once."""
    for start in range(0, len(sweep_states), _STATES_PER_BATCH):
        chunk = sweep_states[start : start + _STATES_PER_BATCH]
        constant_states = chunk[uses_operand(chunk, Operand.CONSTANT)]
        states_per_variant = [constant_states if variant in CONSTANT_VARIANTS else chunk for variant in variants]
        variant_indices = np.arange(len(variants), dtype=np.uint8).repeat([len(rows) for rows in states_per_variant])
        yield SweepBatch(group, color_format.name, np.concatenate(states_per_variant), variants, variant_indices)


def _generate_quick_batches(color_format: Format) -> Iterator[SweepBatch]:
    variants = ("", "out_of_range", "const_out_of_range") if color_format.has_alpha else ("",)
    yield from _generate_sweep_batches("blend", color_format, states.get_quick_states(color_format), variants)
    yield from _generate_sweep_batches(
        "dual_source", color_format, states.get_dual_source_states(color_format, quick=True), ("",)
    )


def _generate_standard_batches(color_format: Format, *, is_exhaustive: bool) -> Iterator[SweepBatch]:
    core_states = states.get_core_states(color_format)
    extra_states = states.get_extra_states(color_format)
    is_weighted = is_member(extra_states[:, 0], WEIGHTED_EQUATIONS) | is_member(extra_states[:, 3], WEIGHTED_EQUATIONS)
    yield from _generate_sweep_batches("blend", color_format, core_states, ("", *list_variants(color_format)))
    yield from _generate_sweep_batches("blend", color_format, extra_states[is_weighted], ("", "out_of_range"))
    yield from _generate_sweep_batches("blend", color_format, extra_states[~is_weighted], ("",))
    dual_source_states = states.get_dual_source_states(color_format, quick=False)
    yield from _generate_sweep_batches(
        "dual_source", color_format, dual_source_states, ("", *list_pixel_variants(color_format)[:2])
    )
    if is_exhaustive:
        for block in states.iter_exhaustive_blocks(np.concatenate([core_states, extra_states])):
            yield SweepBatch("blend", color_format.name, block)


def iter_script_batches(cases: Iterable[ScriptCase]) -> Iterator[ScriptBatch]:
    for group, group_cases in itertools.groupby(cases, key=lambda case: case.group):
        names = [case.name for case in group_cases]
        for start in range(0, len(names), group.cases_per_batch):
            yield ScriptBatch(group.name, tuple(names[start : start + group.cases_per_batch]))


def _generate_profile_batches(selection: Selection) -> Iterator[Batch]:
    """Yield the batches of `selection.profile`, without the control cases.

    `selection.formats` filters `quick` and `standard`. For `exhaustive`, it lists the formats to sweep exhaustively.
    """
    format_filter = set(selection.formats)
    exhaustive_formats: set[str] = set()
    if selection.profile == "exhaustive":
        exhaustive_formats = format_filter or {"rgba8"}
        format_filter = set()
        if scene_only_formats := exhaustive_formats - BLENDABLE_FORMATS.keys():
            raise InputError(
                f"--profile exhaustive does not support --format {min(scene_only_formats)}, which has only script cases"
            )
    # A format named in --format is tested even if `quick` has no case for it.
    unsampled_formats = {
        name
        for name in format_filter
        if name not in BLENDABLE_FORMATS or not len(states.get_quick_states(BLENDABLE_FORMATS[name]))
    }
    profiles = PROFILES[: PROFILES.index(selection.profile) + 1]

    # A glob that names the group selects from all scenes, although most are only in `exhaustive`.
    scene_profiles = PROFILES if any(glob.startswith(SCENE_GROUP_NAME) for glob in selection.globs) else profiles

    def is_selected(case: ScriptCase) -> bool:
        if case.group.name == CONTROL_GROUP_NAME or (format_filter and format_filter.isdisjoint(case.formats)):
            return False
        if case.group.name == SCENE_GROUP_NAME:
            return True
        if case.profile == "exhaustive":
            return exhaustive_formats.issuperset(case.formats)
        uses_unsampled_format = not (unsampled_formats - BLENDABLE_FORMATS.keys()).isdisjoint(case.formats)
        return case.profile in profiles or uses_unsampled_format

    cases = (*get_handwritten_cases().values(), *load_corpus().values(), *load_profile_scenes(scene_profiles).values())
    yield from iter_script_batches(filter(is_selected, cases))
    for name, color_format in BLENDABLE_FORMATS.items():
        if format_filter and name not in format_filter:
            continue
        if selection.profile == "quick" and name not in unsampled_formats:
            yield from _generate_quick_batches(color_format)
        else:
            yield from _generate_standard_batches(color_format, is_exhaustive=name in exhaustive_formats)


def _list_control_formats(selection: Selection) -> list[str]:
    return [name for name in FORMATS if not selection.filters_by_format or name in selection.formats]


def _generate_matching_batches(
    selection: Selection, globs: list[str], named_batches: dict[str, Batch]
) -> Iterator[Batch]:
    """Yield the profile's cases that match `globs` or are in `named_batches`, and remove them from `named_batches`."""
    unmatched_globs = {glob: re.compile(fnmatch.translate(glob)) for glob in globs}
    combined_pattern = re.compile("|".join(pattern.pattern for pattern in unmatched_globs.values()))
    control_batches = (
        ScriptBatch(CONTROL_GROUP_NAME, (format_control_name(name),)) for name in _list_control_formats(selection)
    )
    for batch in itertools.chain(control_batches, _generate_profile_batches(selection)):
        names = batch.list_names()
        rows = [row for row, name in enumerate(names) if name in named_batches or combined_pattern.match(name)]
        if not rows:
            continue
        yield batch if len(rows) == len(batch) else batch.select_rows(np.array(rows))
        for glob, pattern in list(unmatched_globs.items()):
            if any(pattern.match(names[row]) for row in rows):
                del unmatched_globs[glob]
        for name in named_batches.keys() & names:
            del named_batches[name]
    if unmatched_globs:
        raise create_no_match_error(next(iter(unmatched_globs)), selection.profile)


def _generate_state_batches(selection: Selection) -> Iterator[Batch]:
    """Yield the batches that test `selection.state` with every input variant of each selected format."""
    state = parse_state_tokens(selection.state.split("."))
    for color_format in map(parse_format, selection.formats or BLENDABLE_FORMATS):
        yield from _generate_sweep_batches(
            get_sweep_group(state), color_format, to_state_array(state), ("", *list_variants(color_format))
        )


def _select_batches(selection: Selection) -> list[Batch]:
    if selection.state:
        return list(_generate_state_batches(selection))
    if not selection.globs:
        return list(_generate_profile_batches(selection))
    globs = [text for text in selection.globs if is_glob(text)]
    single_case_batches = (parse_case_name(text) for text in selection.globs if not is_glob(text))
    named_batches = {batch.list_names()[0]: batch for batch in single_case_batches}
    for name, batch in named_batches.items():
        if selection.filters_by_format and batch.formats.isdisjoint(selection.formats):
            raise InputError(f"{name} does not use --format {' or '.join(selection.formats)}; omit one of the two")
    batches = list(_generate_matching_batches(selection, globs, named_batches)) if globs else []
    return batches + list(named_batches.values())


def build_control_batches(formats: Collection[str], requested_formats: Collection[str]) -> list[Batch]:
    """Return one control batch per format. A control not in `requested_formats` is reported only if it fails."""
    return [
        ScriptBatch(CONTROL_GROUP_NAME, (format_control_name(name),), name not in requested_formats)
        for name in FORMATS
        if name in formats
    ]


def plan_batches(selection: Selection) -> list[Batch]:
    """Return the batches of `selection` in run order, with the control batches first."""
    selected_batches = _select_batches(selection)
    used_formats = set().union(*(batch.formats for batch in selected_batches))
    if unused_formats := set(selection.formats) - used_formats:
        raise InputError(f"no selected case uses --format {min(unused_formats)}")
    requested_formats = used_formats
    if selection.globs or selection.state:
        requested_formats = {
            name for batch in selected_batches if batch.group == CONTROL_GROUP_NAME for name in batch.formats
        }
    return [
        *build_control_batches(used_formats, requested_formats),
        *(batch for batch in selected_batches if batch.group != CONTROL_GROUP_NAME),
    ]


def iter_case_names(selection: Selection) -> Iterator[list[str]]:
    """Yield the case names that a run of `selection` reports, as one list per batch."""
    return (batch.list_names() for batch in plan_batches(selection) if not batch.is_implicit)


def compute_plan_digest(batches: list[Batch]) -> str:
    """Return a CRC-32 of the cases in `batches`, used to check that two runs have the same plan."""
    digest = 0
    for batch in batches:
        if isinstance(batch, SweepBatch):
            digest = zlib.crc32(f"{batch.prefix}{batch.variants}".encode() + batch.states.tobytes(), digest)
        else:
            digest = zlib.crc32(" ".join(batch.case_names).encode(), digest)
    return f"{digest:08x}"


def estimate_cost(batch: Batch) -> int:
    """Estimate the number of blend states that the driver must compile for `batch`."""
    if isinstance(batch, ScriptBatch):
        return _STATES_PER_SCRIPT * len(batch)
    return max(1, int((batch.variant_indices == 0).sum()))


def select_shard_batches(batches: list[Batch], shard_number: int, shard_count: int) -> list[int]:
    """Return the indices of the batches in shard `shard_number` (1-based) of `shard_count`.

    Batches are assigned in order of decreasing cost, each to the shard with the lowest total cost so far.
    """
    loads = [(0, shard) for shard in range(1, min(shard_count, len(batches)) + 1)]
    batch_indices = []
    for index in sorted(range(len(batches)), key=lambda index: -estimate_cost(batches[index])):
        load, least_loaded_shard = heapq.heappop(loads)
        heapq.heappush(loads, (load + estimate_cost(batches[index]), least_loaded_shard))
        if least_loaded_shard == shard_number:
            batch_indices.append(index)
    return sorted(batch_indices)


def iter_hunt_batches(
    capabilities: Capabilities, selection: Selection, case_count: int | None
) -> Iterator[ScriptBatch]:
    """Return the batches of a hunt, which are infinitely many if `case_count` is None."""
    names = random_recipes.iter_hunt_names(capabilities, selection.formats, selection.seed, case_count)
    group = random_recipes.GROUP
    chunks = iter(lambda: tuple(itertools.islice(names, group.cases_per_batch)), ())
    return (ScriptBatch(group.name, chunk) for chunk in chunks)
