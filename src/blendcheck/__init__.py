"""Check that an OpenGL, OpenGL ES or WebGL driver blends as the specification says."""

import importlib
import os
from typing import TYPE_CHECKING

# In an editable install of a clone without symbolic links, the subpackages exist only in the repository root.
if not os.path.isdir(os.path.join(__path__[0], "conformance")):
    __path__.append(os.path.dirname(os.path.dirname(__path__[0])))

if TYPE_CHECKING:
    from blendcheck.conformance.api import (
        AllowedRange,
        BlendcheckError,
        InputError,
        NoDriverError,
        Result,
        Run,
        allowed_range,
        blend,
        list_cases,
        open_run,
        run,
    )
else:
    # Import the API lazily, because every pytest run in the environment imports this package to load its plugin.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("blendcheck.conformance.api"), name)

    def __dir__():
        return __all__


__all__ = [
    "AllowedRange",
    "BlendcheckError",
    "InputError",
    "NoDriverError",
    "Result",
    "Run",
    "allowed_range",
    "blend",
    "list_cases",
    "open_run",
    "run",
]
