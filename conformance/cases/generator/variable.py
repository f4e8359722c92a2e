"""The types of the entries of the state table. Each reads its value from a `ResolvedDraw`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from functools import cached_property
from typing import Any

from blendcheck.conformance.cases.generator.resolved_draw import ResolvedDraw
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL
from blendcheck.references.script import Draw, StateCall

UNLISTED_TOKEN = "other"  # The token of a value that only a hand-written case uses.


class Scope(Enum):
    """The object that has a variable."""

    CONTEXT = "context"
    DRAW_BUFFER = "draw buffer"
    FRAMEBUFFER = "framebuffer"
    ATTACHMENT = "attachment"
    DRAW = "draw"


@dataclass(frozen=True, eq=False)
class Variable:
    """One piece of state. `key` and the tokens are stored in the corpus, so they never change."""

    key: str
    text: str  # A noun phrase, such as "the depth function".
    scope: Scope
    values: dict[str, Any]  # The values by token. The first is the default.
    read_value: Callable[[ResolvedDraw], Any]
    # The tokens of each class of values that coverage treats as one. Any other token is a class of its own.
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def default_token(self) -> str:
        return next(iter(self.values))

    @cached_property
    def _tokens_by_value(self) -> dict[Any, str]:
        return {value: token for token, value in self.values.items()}

    @cached_property
    def classes_by_token(self) -> dict[str, str]:
        grouped = {token: name for name, tokens in self.classes.items() for token in tokens}
        return {token: grouped.get(token, token) for token in self.values}

    @property
    def is_indexed(self) -> bool:
        return self.scope in (Scope.DRAW_BUFFER, Scope.ATTACHMENT)

    def read_token(self, draw: ResolvedDraw) -> str:
        """Return the token of the value in `draw`, or the default if `draw` lacks the object that has the variable."""
        lacks_draw = not isinstance(draw.step, Draw) and self.scope is Scope.DRAW
        if lacks_draw or (draw.attachment is None and self.scope is Scope.ATTACHMENT):
            return self.default_token
        return self._tokens_by_value.get(self.read_value(draw), UNLISTED_TOKEN)

    def format_token(self, token: str) -> str:
        """Return the text that follows "`self.text` is", such as "enabled" or the name of a GL enum."""
        if self.values.keys() == {"off", "on"}:
            texts = ("disabled", "enabled") if self.scope in (Scope.CONTEXT, Scope.DRAW_BUFFER) else ("unused", "used")
            return texts[token == "on"]
        value = self.values.get(token)
        first_argument = value[0] if isinstance(value, tuple) else value
        if isinstance(value, IntEnum):
            return value.name
        return token.upper() if isinstance(first_argument, IntEnum | bool) else token


@dataclass(frozen=True, eq=False, kw_only=True)
class ContextVariable(Variable):
    """A variable that one GL call sets."""

    build_call: Callable[[Any], StateCall]
    is_supported: Callable[[Capabilities], bool]


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldVariable(Variable):
    """A variable that is the field `field_name` of a `Draw` or of a `Framebuffer`."""

    field_name: str


def _is_always_supported(capabilities: Capabilities) -> bool:
    return True


def define_capability(
    capability: GL, is_supported: Callable[[Capabilities], bool] = _is_always_supported, *, is_enabled: bool = False
) -> ContextVariable:
    """Define the variable of a glEnable capability. `is_enabled` is its value at the start of a script."""
    return ContextVariable(
        capability.name.lower(),
        capability.name,
        Scope.CONTEXT,
        {"on": True, "off": False} if is_enabled else {"off": False, "on": True},
        lambda draw: capability in draw.snapshot.enabled_capabilities,
        build_call=lambda value: StateCall("Enable" if value else "Disable", (capability,)),
        is_supported=is_supported,
    )


def define_call(
    key: str,
    text: str,
    call_name: str,
    values: dict[str, tuple[Any, ...]],
    is_supported: Callable[[Capabilities], bool] = _is_always_supported,
    classes: dict[str, tuple[str, ...]] | None = None,
) -> ContextVariable:
    """Define the variable whose `values` are the arguments of the `StateCall` named `call_name`."""
    return ContextVariable(
        key,
        text,
        Scope.CONTEXT,
        values,
        lambda draw: draw.snapshot.arguments[call_name],
        classes or {},
        build_call=lambda arguments: StateCall(call_name, arguments),
        is_supported=is_supported,
    )


def define_field(key: str, text: str, scope: Scope, field_name: str, values: dict[str, Any]) -> FieldVariable:
    def read_field(draw: ResolvedDraw) -> Any:
        return getattr(draw.step if scope is Scope.DRAW else draw.framebuffer, field_name)

    return FieldVariable(key, text, scope, values, read_field, field_name=field_name)
