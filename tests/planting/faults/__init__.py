"""Faults that tests inject in front of a real driver. Importing this package registers all of them in `FAULTS`.

Imports are relative, because tests import this package as `planting.faults` and workers import it as `faults`.
"""

from . import blending, execution
from .execution import MARKUP
from .registry import FAULTS

__all__ = ["FAULTS", "MARKUP", "blending", "execution"]
