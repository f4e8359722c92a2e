"""Builds the GL calls that set a blend state, and the calls that reset the context before each case."""

from blendcheck.references.blending import ALL_CHANNELS, Color
from blendcheck.references.capabilities import Capabilities
from blendcheck.references.gl import GL
from blendcheck.references.script import Script, StateCall, StorageType
from blendcheck.references.state import BlendState, Equation, Factor

# The blend state of the warm-up draw that precedes each case. If a driver fails to apply a state change, it then blends
# with this known state instead of the state of the previous case.
WARM_UP_STATE = BlendState(
    Equation.FUNC_ADD, Factor.CONSTANT_COLOR, Factor.DST_COLOR, Equation.FUNC_ADD, Factor.CONSTANT_ALPHA, Factor.ONE
)
WARM_UP_CONSTANT: Color = (0.96875, 0.03125, 0.21875, 0.90625)


def build_state_calls(state: BlendState, buffer: int | None = None, suffix: str = "") -> list[StateCall]:
    factor_call = StateCall("BlendFuncSeparate", state.factors, buffer, suffix)
    if state.is_advanced:
        return [StateCall("BlendEquation", (state.equation_rgb,), buffer, suffix), factor_call]
    return [StateCall("BlendEquationSeparate", state.equations, buffer, suffix), factor_call]


def build_reset_calls(capabilities: Capabilities, *, is_default_framebuffer: bool = False) -> list[StateCall]:
    """Return the calls that restore GL's initial blend state, disable DITHER and enable FRAMEBUFFER_SRGB.

    On desktop GL, FRAMEBUFFER_SRGB is disabled instead if `is_default_framebuffer` is true, because the window system
    determines the color encoding of the default framebuffer.
    """
    calls = [StateCall("Disable", (GL.BLEND,)), StateCall("Disable", (GL.DITHER,)), *build_state_calls(BlendState())]
    calls += [StateCall("BlendColor", (0.0, 0.0, 0.0, 0.0)), StateCall("ColorMask", ALL_CHANNELS)]
    if capabilities.supports_srgb_write_control:
        is_encoding_unknown = is_default_framebuffer and capabilities.is_desktop
        calls.append(StateCall("Disable" if is_encoding_unknown else "Enable", (GL.FRAMEBUFFER_SRGB,)))
    if capabilities.supports_logic_op:
        calls.append(StateCall("Disable", (GL.COLOR_LOGIC_OP,)))
    if capabilities.supports_alpha_to_one:
        calls.append(StateCall("Disable", (GL.SAMPLE_ALPHA_TO_ONE,)))
    if capabilities.supports_sample_access:
        calls.append(StateCall("Disable", (GL.SAMPLE_MASK,)))
    return calls


def build_initial_calls(script: Script, capabilities: Capabilities) -> list[StateCall]:
    if not script.needs_new_context:
        is_default_framebuffer = any(framebuffer.storage is StorageType.WINDOW for framebuffer in script.framebuffers)
        return build_reset_calls(capabilities, is_default_framebuffer=is_default_framebuffer)
    return [StateCall("Disable", (GL.DITHER,))] if script.framebuffers else []
