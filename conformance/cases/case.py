"""The metadata of a scripted case and of its group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from blendcheck.conformance.cases.script_builder import ScriptBuilder
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.script import Script


@dataclass(frozen=True)
class CaseGroup:
    name: str
    description: str
    cases_per_batch: int = 24

    def create_case(
        self,
        name: str,
        write_steps: Callable[[ScriptBuilder], None],
        *,
        formats: tuple[str, ...] = ("rgba8",),
        quick: bool = False,
        profile: str = "standard",
        draws_image: bool = False,
    ) -> "ScriptCase":
        """Create a case whose description is the first docstring line of `write_steps`, or of the function it wraps."""
        function = write_steps.func if isinstance(write_steps, partial) else write_steps
        description = (function.__doc__ or "").partition("\n")[0]
        unique_formats = tuple(dict.fromkeys(formats))
        smallest_profile = "quick" if quick else profile
        return ScriptCase(
            f"{self.name}.{name}", self, description, unique_formats, smallest_profile, write_steps, draws_image
        )


@dataclass(frozen=True)
class ScriptCase:
    name: str
    group: CaseGroup
    description: str
    formats: tuple[str, ...]  # The formats of its color attachments. Their control cases run first.
    profile: str  # The smallest profile that includes the case.
    write_steps: Callable[[ScriptBuilder], None]
    draws_image: bool = False  # True if the case draws one large image instead of tiles.

    def build_script(self, capabilities: Capabilities, seed: int) -> Script:
        builder = ScriptBuilder(capabilities, seed, self.formats)
        self.write_steps(builder)
        return builder.build_script()
