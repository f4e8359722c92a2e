"""Factors, equations and the six parameters that make a blend state (GL 4.6 tables 17.1 and 17.2)."""

import re
from enum import Enum, IntEnum
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from blendcheck.common.errors import InputError, create_unknown_name_error

# Shape (n, 6). Each row is one blend state, as GL enum values in the field order of `BlendState`.
StateArray = NDArray[np.uint16]


class Operand(Enum):
    """The blend input from which a factor is computed."""

    ZERO = "zero"
    SOURCE = "the source"
    SECOND_SOURCE = "the second source"
    DESTINATION = "the destination"
    CONSTANT = "the constant"
    SATURATE = "saturate"


class Factor(IntEnum):
    operand: Operand
    is_alpha: bool  # The operand's alpha is used in every channel.
    is_inverted: bool  # The factor is one minus the operand.

    def __new__(
        cls, value: int, operand: Operand = Operand.ZERO, is_alpha: bool = False, is_inverted: bool = False
    ) -> "Factor":
        factor = int.__new__(cls, value)
        factor._value_ = value
        factor.operand = operand
        factor.is_alpha = is_alpha
        factor.is_inverted = is_inverted
        return factor

    @property
    def complement(self) -> "Factor":
        """The factor that equals one minus this factor. SRC_ALPHA_SATURATE has no complement and returns itself."""
        candidates = (other for other in Factor if (other.operand, other.is_alpha) == (self.operand, self.is_alpha))
        return next((other for other in candidates if other is not self), self)

    ZERO = 0, Operand.ZERO, False, False
    ONE = 1, Operand.ZERO, False, True
    SRC_COLOR = 0x0300, Operand.SOURCE, False, False
    ONE_MINUS_SRC_COLOR = 0x0301, Operand.SOURCE, False, True
    SRC_ALPHA = 0x0302, Operand.SOURCE, True, False
    ONE_MINUS_SRC_ALPHA = 0x0303, Operand.SOURCE, True, True
    DST_ALPHA = 0x0304, Operand.DESTINATION, True, False
    ONE_MINUS_DST_ALPHA = 0x0305, Operand.DESTINATION, True, True
    DST_COLOR = 0x0306, Operand.DESTINATION, False, False
    ONE_MINUS_DST_COLOR = 0x0307, Operand.DESTINATION, False, True
    SRC_ALPHA_SATURATE = 0x0308, Operand.SATURATE, False, False
    CONSTANT_COLOR = 0x8001, Operand.CONSTANT, False, False
    ONE_MINUS_CONSTANT_COLOR = 0x8002, Operand.CONSTANT, False, True
    CONSTANT_ALPHA = 0x8003, Operand.CONSTANT, True, False
    ONE_MINUS_CONSTANT_ALPHA = 0x8004, Operand.CONSTANT, True, True
    SRC1_COLOR = 0x88F9, Operand.SECOND_SOURCE, False, False
    ONE_MINUS_SRC1_COLOR = 0x88FA, Operand.SECOND_SOURCE, False, True
    SRC1_ALPHA = 0x8589, Operand.SECOND_SOURCE, True, False
    ONE_MINUS_SRC1_ALPHA = 0x88FB, Operand.SECOND_SOURCE, True, True


class Equation(IntEnum):
    FUNC_ADD = 0x8006
    FUNC_SUBTRACT = 0x800A
    FUNC_REVERSE_SUBTRACT = 0x800B
    MIN = 0x8007
    MAX = 0x8008
    MULTIPLY = 0x9294
    SCREEN = 0x9295
    OVERLAY = 0x9296
    DARKEN = 0x9297
    LIGHTEN = 0x9298
    COLORDODGE = 0x9299
    COLORBURN = 0x929A
    HARDLIGHT = 0x929B
    SOFTLIGHT = 0x929C
    DIFFERENCE = 0x929E
    EXCLUSION = 0x92A0
    HSL_HUE = 0x92AD
    HSL_SATURATION = 0x92AE
    HSL_COLOR = 0x92AF
    HSL_LUMINOSITY = 0x92B0


def list_factors(operand: Operand) -> tuple[Factor, ...]:
    return tuple(factor for factor in Factor if factor.operand is operand)


DUAL_SOURCE_FACTORS = list_factors(Operand.SECOND_SOURCE)
CONSTANT_FACTORS = list_factors(Operand.CONSTANT)
DESTINATION_ALPHA_FACTORS = frozenset((Factor.DST_ALPHA, Factor.ONE_MINUS_DST_ALPHA, Factor.SRC_ALPHA_SATURATE))
BASIC_FACTORS = tuple(factor for factor in Factor if factor not in DUAL_SOURCE_FACTORS)
WEIGHTED_EQUATIONS = (Equation.FUNC_ADD, Equation.FUNC_SUBTRACT, Equation.FUNC_REVERSE_SUBTRACT)
BASIC_EQUATIONS = (*WEIGHTED_EQUATIONS, Equation.MIN, Equation.MAX)
ADVANCED_EQUATIONS = tuple(equation for equation in Equation if equation not in BASIC_EQUATIONS)

# The GL parameter name of each column of `StateArray`.
PARAMETER_NAMES = ("modeRGB", "srcRGB", "dstRGB", "modeAlpha", "srcAlpha", "dstAlpha")
EQUATION_COLUMNS = (0, 3)
FACTOR_COLUMNS = (1, 2, 4, 5)
FACTOR_PARAMETER_NAMES = tuple(PARAMETER_NAMES[column] for column in FACTOR_COLUMNS)


class BlendState(NamedTuple):
    """The blend equations and factors. The defaults are GL's initial state, which writes the source unchanged."""

    equation_rgb: Equation = Equation.FUNC_ADD
    src_rgb: Factor = Factor.ONE
    dst_rgb: Factor = Factor.ZERO
    equation_alpha: Equation = Equation.FUNC_ADD
    src_alpha: Factor = Factor.ONE
    dst_alpha: Factor = Factor.ZERO

    @classmethod
    def from_row(cls, row: "StateArray | list[int]") -> "BlendState":
        equation_rgb, src_rgb, dst_rgb, equation_alpha, src_alpha, dst_alpha = map(int, row)
        return cls(
            Equation(equation_rgb),
            Factor(src_rgb),
            Factor(dst_rgb),
            Equation(equation_alpha),
            Factor(src_alpha),
            Factor(dst_alpha),
        )

    @property
    def factors(self) -> tuple[Factor, Factor, Factor, Factor]:
        """The four factors, in the argument order of glBlendFuncSeparate."""
        return self.src_rgb, self.dst_rgb, self.src_alpha, self.dst_alpha

    @property
    def equations(self) -> tuple[Equation, Equation]:
        return self.equation_rgb, self.equation_alpha

    @property
    def is_advanced(self) -> bool:
        return self.equation_rgb in ADVANCED_EQUATIONS

    def replace_parameter(self, column: int, value: Factor | Equation) -> "BlendState":
        return BlendState.from_row([*self[:column], value, *self[column + 1 :]])

    def uses_operand(self, operand: Operand) -> bool:
        return any(factor.operand is operand for factor in self.factors)

    def __str__(self) -> str:
        equations, factors = (", ".join(part.name for part in parts) for parts in (self.equations, self.factors))
        if self.is_advanced:
            return f"glBlendEquation({self.equation_rgb.name})"
        return f"glBlendEquationSeparate({equations}), glBlendFuncSeparate({factors})"


def to_state_array(states: object) -> StateArray:
    return np.asarray(states, np.uint16).reshape(-1, 6)


def is_member(values: NDArray[np.uint16], members: tuple[int, ...]) -> NDArray[np.bool_]:
    """Equivalent to `np.isin(values, members)` for 16-bit GL enums, but uses a faster lookup table."""
    table = np.zeros(1 << 16, bool)
    table[list(members)] = True
    return table[values]


def uses_operand(states: StateArray, operand: Operand) -> NDArray[np.bool_]:
    """Return, for each row of `states`, whether any of its four factors is computed from `operand`."""
    return np.asarray(is_member(states[:, FACTOR_COLUMNS], list_factors(operand)).any(axis=1))


def get_token(member: IntEnum) -> str:
    """Return the case name token of `member`: its lowercase name without the `func_` prefix."""
    return member.name.lower().removeprefix("func_")


def normalize_token(text: str) -> str:
    """Normalize `text` to a case name token: `GL_SRC_ALPHA`, `gl.SRC_ALPHA` and `src-alpha` become `src_alpha`."""
    return re.sub(r"^(gl|moderngl)[._]|_(ext|oes|khr|webgl)$", "", re.sub(r"[-\s]+", "_", text.strip().lower()))


EnumT = TypeVar("EnumT", Factor, Equation)


@cache
def _get_members_by_token(enum_type: type[EnumT]) -> dict[str, EnumT]:
    return {
        text: member
        for member in enum_type
        for text in (get_token(member), str(int(member)), f"{member:#06x}", f"{member:#x}")
    }


def _parse_enum(category: str, text: str | int, enum_type: type[EnumT]) -> EnumT:
    members_by_token: dict[str, EnumT] = _get_members_by_token(enum_type)
    token = str(int(text)) if isinstance(text, int | np.integer) else str(text)
    if token not in members_by_token:
        token = normalize_token(token).removeprefix("func_")
    if token not in members_by_token:
        raise create_unknown_name_error(category, token, map(get_token, enum_type))
    return members_by_token[token]


def parse_factor(text: str | int) -> Factor:
    return _parse_enum("factor", text, Factor)


def parse_state_tokens(tokens: list[str]) -> BlendState:
    """Parse the six `tokens` of a case name, which are in the field order of `BlendState`."""
    return BlendState._make(
        parse_factor(text) if column in FACTOR_COLUMNS else parse_equation(text) for column, text in enumerate(tokens)
    )


def parse_equation(text: str | int) -> Equation:
    equation = _parse_enum("equation", text, Equation)
    if equation in ADVANCED_EQUATIONS:
        raise InputError(f"{equation.name} is an advanced equation; use the `advanced.*` cases to test it")
    return equation
