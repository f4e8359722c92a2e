"""The `Fault` type, and the `FAULTS` table from which tests select a fault by name."""

from dataclasses import dataclass, field


@dataclass
class Fault:
    kind: str = ""  # The bug category.
    glob: str = "*"  # Selects the cases of the `standard` profile that must detect the fault.
    setting: str = ""  # If set, the corpus cases whose recipe has this text are selected instead.
    # Modifies the state of one draw. It is called for each draw buffer that has blending enabled.
    draw: object = lambda state, buffer, index: None
    # Returns the arguments to pass to the GL function, or None to drop the call.
    call: object = lambda function, arguments, state: arguments
    context_info: object = lambda info: info
    # Maps an entry point name to (signature, replacement function), or to None to remove the entry point.
    overrides: dict = field(default_factory=dict)


RENDER_STATE = "other render state"
FAULTS = {"none": Fault()}


def register_fault(name, kind="", glob="*", hook="draw"):
    """Return a decorator that adds `FAULTS[name]`, with the decorated function as its `hook` field."""

    def register_hook(function):
        FAULTS[name] = Fault(kind, glob, **{hook: function})
        return function

    return register_hook
