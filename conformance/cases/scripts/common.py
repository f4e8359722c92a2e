"""Color masks, blend states and draw sequences that several case groups share."""

import itertools
from typing import cast

from blendcheck.conformance.cases.script_builder import ScriptBuilder
from blendcheck.conformance.cases.states import COMMON_STATES, STATE_A, STATE_B, build_factor_cover
from blendcheck.references.blending import ColorMask
from blendcheck.references.state import Equation

# The 16 color masks, keyed by the letters of their enabled channels.
MASKS = {
    "".join(itertools.compress("rgba", mask)) or "none": cast(ColorMask, mask)
    for mask in itertools.product((True, False), repeat=4)
}
TYPICAL_STATES = COMMON_STATES | {"separate": STATE_A}
_FACTOR_COVER_STATES = [
    *build_factor_cover(),
    STATE_B._replace(equation_rgb=Equation.MIN, equation_alpha=Equation.MAX),
    STATE_B._replace(equation_rgb=Equation.MAX, equation_alpha=Equation.MIN),
    COMMON_STATES["over"],
]
FACTOR_COVER_PARTS = range(3)


def draw_factor_cover_part(script: ScriptBuilder, part: int, variant: str = "") -> None:
    """Draw the states of `part`. Together, `FACTOR_COVER_PARTS` use every equation and every factor in each slot."""
    script.enable_blending()
    for state in script.filter_supported_states(_FACTOR_COVER_STATES[part :: len(FACTOR_COVER_PARTS)]):
        script.set_state(state)
        script.add_draw(variant)
