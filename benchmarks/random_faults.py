"""Plants seeded random faults in a simulated GL driver, and prints the share of them that `standard` detects.

A *conjunction* fault has two or three predicates from the state table: first the variables are drawn, and then a class
of values of each. Where all predicates hold and take effect, the written color is off by an eighth of its range. Two
predicates are compatible if a sample of random cases has them together. Three are planted if they are pairwise
compatible, so some triples cannot occur at all, and their share is a lower bound.

A *stale* fault ignores a change of one variable if nothing else has changed since the previous draw.
"""

import argparse
import itertools
import random
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.batches import SweepBatch
from blendcheck.conformance.cases.catalog import get_script_case, load_profile_scenes
from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.coverage import iter_draw_coverage
from blendcheck.conformance.cases.generator.random_recipes import iter_hunt_names
from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.conformance.cases.generator.tiers import get_capability_tiers
from blendcheck.conformance.cases.generator.variable import ContextVariable, Scope
from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import Selection
from blendcheck.conformance.comparison.script_mismatches import find_pixel_mismatch
from blendcheck.references.gl import GL
from blendcheck.references.model import interpret_script
from blendcheck.references.reset import build_state_calls
from blendcheck.references.script import Draw, StateCall
from blendcheck.references.tolerances import SPEC_TOLERANCES
from blendcheck.references.trace import TileLocation
from blendcheck.runners.backend import CaseRequest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_backend import FakeBackend

CAPABILITIES = get_capability_tiers()["GL 4.6 with advanced equations"]
MAX_SIMULATED_DRAWS = 12  # A fault counts as missed if it is undetected in this many of the draws that trigger it.
# Hand-written cases and scenes use blend colors and depths that the table does not list.
EQUIVALENT_VALUES = {"blend_color=other": "blend_color=distinct", "depth=other": "depth=near"}


def iter_case_scripts(cases):
    for case in cases:
        try:
            yield case.build_script(CAPABILITIES, 0)
        except UnsupportedError:
            continue


def iter_profile_scripts(*, uses_scenes):
    """Yield the scripts of `standard`. With `uses_scenes`, all scenes of `exhaustive` replace the corpus."""
    for batch in plan_batches(Selection()):
        if isinstance(batch, SweepBatch):
            rows = np.flatnonzero(batch.variant_indices == 0).tolist()
            yield from (batch.build_script(row, CAPABILITIES, 0) for row in rows)
        elif not (uses_scenes and batch.group in ("corpus", "scene")):
            cases = map(batch.get_case, range(len(batch)))
            yield from iter_case_scripts(case for case in cases if not case.draws_image)
    if uses_scenes:
        yield from iter_case_scripts(load_profile_scenes().values())


class DrawIndex:
    """The checked draws of some scripts, indexed by the values that they test."""

    def __init__(self, scripts):
        self.draws = []
        self.indices_by_value = defaultdict(set)
        for script in scripts:
            for coverage in iter_draw_coverage(script, CAPABILITIES):
                if not coverage.no_write_cause:
                    for value in coverage.values:
                        self.indices_by_value[EQUIVALENT_VALUES.get(value, value)].add(len(self.draws))
                    self.draws.append(coverage.draw)

    def find_draws(self, values):
        indices = set.intersection(*(self.indices_by_value[value] for value in values))
        return [self.draws[index] for index in sorted(indices, reverse=True)[:MAX_SIMULATED_DRAWS]]


def index_random_cases(case_count):
    names = iter_hunt_names(CAPABILITIES, (), 1, case_count)
    return DrawIndex(iter_case_scripts(map(get_script_case, names)))


def generate_conjunctions(predicate_count, sample, rng):
    """Yield lists of `predicate_count` values. `sample` is the `DrawIndex` that shows which values are compatible."""
    while True:
        variables = rng.sample(list(state_table.VARIABLES.values()), predicate_count)
        values = [f"{item.key}={rng.choice(sorted(set(item.classes_by_token.values())))}" for item in variables]
        if all(sample.find_draws(pair) for pair in itertools.combinations(values, 2)):
            yield values


def simulate_script(script):
    (readback,) = FakeBackend(capabilities=CAPABILITIES).submit_cases([CaseRequest(script)])()
    return readback


def get_location(draw):
    return TileLocation(draw.snapshot.framebuffer_index, draw.attachment_index, draw.step.tile_index)


def has_mismatch(draw, readback):
    trace = interpret_script(draw.script, CAPABILITIES)
    return find_pixel_mismatch(draw.script, trace, readback, get_location(draw), SPEC_TOLERANCES) is not None


def is_offset_detected(draw):
    readback = simulate_script(draw.script)
    location = get_location(draw)
    blend = interpret_script(draw.script, CAPABILITIES).tiles[location].writes[-1].blend
    color_format = blend.color_format
    texels = readback.pixels[location[:2]][location.tile_index]
    full_range = (
        color_format.max_value if color_format.is_normalized else max(float(np.abs(texels.astype(float)).max()), 1)
    )
    offset = np.where(texels > full_range / 2, -full_range, full_range) / 8
    texels[:] = np.where(blend.get_write_mask(), color_format.round_to_nearest(texels + offset), texels)
    return has_mismatch(draw, readback)


def is_conjunction_detected(values, index):
    return any(map(is_offset_detected, index.find_draws(values)))


def list_stale_calls(variable, draw):
    """Return the calls that give `variable` the value that it had at the draw before `draw`."""
    previous_index = max(index for index in range(draw.step_index) if isinstance(draw.script.steps[index], Draw))
    previous = ResolvedDraw(draw.script, draw.snapshots, previous_index, draw.buffer_index)
    if isinstance(variable, ContextVariable):
        return [variable.build_call(variable.read_value(previous))]
    is_enabled, state, mask = previous.buffer
    return [
        StateCall("Enable" if is_enabled else "Disable", (GL.BLEND,), draw.buffer_index),
        *build_state_calls(state, draw.buffer_index),
        StateCall("ColorMask", mask, draw.buffer_index),
    ]


def is_stale_copy_detected(variable, index):
    for draw in index.find_draws([f"changed={variable.key}"]):
        steps = draw.script.steps
        stale_steps = (*steps[: draw.step_index], *list_stale_calls(variable, draw), *steps[draw.step_index :])
        if has_mismatch(draw, simulate_script(replace(draw.script, steps=stale_steps))):
            return True
    return False


def list_stale_variables():
    """Return the variables that GL calls set, except those whose value cannot affect a checked color."""
    invisible_variables = (state_table.DITHER, state_table.SAMPLE_SHADING, state_table.MIN_SAMPLE_SHADING)
    return [
        variable
        for variable in state_table.VARIABLES.values()
        if variable.scope in (Scope.CONTEXT, Scope.DRAW_BUFFER) and variable not in invisible_variables
    ]


def print_share(label, missed_faults, fault_count):
    caught_count = fault_count - len(missed_faults)
    print(f"{label}: {caught_count} of {fault_count} ({caught_count / fault_count:.1%})", flush=True)
    for fault in missed_faults[:8]:
        print(f"    missed: {fault}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--count", type=int, default=1000, help="the number of faults with two and with three predicates"
    )
    parser.add_argument("--scenes", action="store_true", help="also measure with the scenes in place of the corpus")
    arguments = parser.parse_args()
    sample = index_random_cases(4000)
    for uses_scenes in (False, True)[: 1 + arguments.scenes]:
        print("With the scenes:" if uses_scenes else "With the corpus:")
        index = DrawIndex(iter_profile_scripts(uses_scenes=uses_scenes))
        rng = random.Random(arguments.seed)
        for predicate_count in (2, 3):
            faults = itertools.islice(generate_conjunctions(predicate_count, sample, rng), arguments.count)
            missed_faults = [" and ".join(values) for values in faults if not is_conjunction_detected(values, index)]
            print_share(f"  {predicate_count} predicates", missed_faults, arguments.count)
        variables = list_stale_variables()
        missed_keys = [variable.key for variable in variables if not is_stale_copy_detected(variable, index)]
        print_share("  stale copies", missed_keys, len(variables))


if __name__ == "__main__":
    main()
