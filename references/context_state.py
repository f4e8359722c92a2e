"""The initial values of the GL state that is not per draw buffer (GL 4.6 tables 23.11 and 23.20 to 23.22)."""

from typing import Any

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL, CompareFunction, LogicOp, StencilOp

CallArguments = tuple[Any, ...]

# For each `StateCall` name, the arguments that set its initial state.
INITIAL_ARGUMENTS: dict[str, CallArguments] = {
    "LogicOp": (LogicOp.COPY,),
    "DepthFunc": (CompareFunction.LESS,),
    "DepthMask": (True,),
    "StencilFunc": (CompareFunction.ALWAYS, 0, 0xFF),
    "StencilOp": (StencilOp.KEEP, StencilOp.KEEP, StencilOp.KEEP),
    "StencilMask": (0xFF,),
    "SampleCoverage": (1.0, False),
    "SampleMaski": (0, 0xFFFF),  # The bits of the highest tested sample count.
    "MinSampleShading": (0.0,),
}


def get_initial_capabilities(capabilities: Capabilities) -> frozenset[GL]:
    """Return the capabilities that are enabled in a new context. ES behaves as if MULTISAMPLE were always enabled."""
    enabled_capabilities = {GL.DITHER, GL.MULTISAMPLE}
    if capabilities.is_srgb_write_initially_enabled:
        enabled_capabilities.add(GL.FRAMEBUFFER_SRGB)
    return frozenset(enabled_capabilities)
