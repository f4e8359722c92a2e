"""Features: the steps and draw buffers that a script adds to one draw. Reduction keeps only the required ones."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from blendcheck.conformance.diagnosis.observations.draws import DrawState, get_state_group
from blendcheck.references.formats import ComponentType, Format
from blendcheck.references.gl import GL
from blendcheck.references.script import (
    BindFramebuffer,
    Blit,
    Clear,
    Draw,
    DrawBuffers,
    InterleavedOperation,
    Invalidate,
    StateCall,
    Step,
    Upload,
)
from blendcheck.references.state import ADVANCED_EQUATIONS

# By kind. The kinds are part of finding ids, so they never change.
_DRAW_TEXTS = {
    "operation": "the operation is {subject}",
    "advanced": "the equation is an advanced one",
}
_BUFFER_TEXTS = {
    "attachments": "there are at least {count} color attachments",
    "buffer_index": "the draw buffer index is at least {count}",
    "different_states": "the draw buffers have different blend states",
    "reordered": "the draw buffers are reordered",
    "same_index_format": "the attachment with the draw buffer's index is {subject}",
    "other_format": "another attachment is {subject}",
}
_SEQUENCE_TEXTS = {
    "previous_advanced": "the previous equation is an advanced one",
    "rasterizer_discard": "RASTERIZER_DISCARD is enabled",
    "new_context": "the context is new",
    "per_buffer": "{subject} sets one draw buffer",
    "entry_point": "the entry point is {subject}",
    "overridden": "at least {count} earlier {subject} calls are overridden",
    "earlier_draws": "at least {count} draws precede it",
    "same_pixels": "an earlier draw wrote the same pixels",
    "other_framebuffer": "the previous draw used another framebuffer",
    "after_draw": "{subject} follows an earlier draw",
    "before": "{subject} precedes the draw",
    "after": "{subject} follows it",
}
FEATURE_TEXTS = _DRAW_TEXTS | _BUFFER_TEXTS | _SEQUENCE_TEXTS
BUFFER_KINDS = frozenset(_BUFFER_TEXTS)
SINGULAR_TEXTS = {"overridden": "an earlier {subject} is overridden", "earlier_draws": "another draw precedes it"}
# The specification requires these calls for other steps to be legal.
REQUIRED_CALLS = ("BlendBarrier", "getExtension")
# The classes that describe the format of another attachment, each with a format that is in no other class.
FORMAT_CLASSES: dict[str, tuple[str, Callable[[Format], bool]]] = {
    "integer": ("rgba8ui", lambda color_format: color_format.is_integer),
    "without alpha": ("rgb8", lambda color_format: not color_format.has_alpha),
    "sRGB": ("srgb8_alpha8", lambda color_format: color_format.srgb),
    "floating-point": ("rgba16f", lambda color_format: color_format.component_type is ComponentType.FLOAT),
    "snorm": ("rgba8_snorm", lambda color_format: color_format.component_type is ComponentType.SNORM),
}
_OPERATION_NAMES = {
    Draw: "a draw",
    Upload: "glTexSubImage2D",
    Blit: "glBlitFramebuffer",
    Invalidate: "glInvalidateFramebuffer",
    DrawBuffers: "glDrawBuffers",
    BindFramebuffer: "glBindFramebuffer",
}


class Feature(NamedTuple):
    kind: str
    subject: str = ""  # A GL name or a case name token.


def convert_to_separate(call: StateCall) -> StateCall:
    """Return the glBlendFuncSeparate or glBlendEquationSeparate that is equivalent to `call`, or else `call`."""
    if call.name in ("BlendFunc", "BlendEquation") and call.arguments[0] not in ADVANCED_EQUATIONS:
        return StateCall(f"{call.name}Separate", call.arguments * 2, call.buffer, call.suffix)
    return call


def _format_call(call: StateCall) -> str:
    if call.name in ("Enable", "Disable"):
        return f"gl{call.name}({getattr(call.arguments[0], 'name', call.arguments[0])})"
    return f"gl{convert_to_separate(call).name}"


def _format_operation(step: Step) -> str | None:
    if isinstance(step, Clear):
        return "glClear" if step.buffer is None else "glClearBuffer"
    if isinstance(step, InterleavedOperation):
        return str(step.value)
    return _OPERATION_NAMES.get(type(step))


def list_format_classes(color_format: Format) -> list[str]:
    classes = [name for name, (_, is_member) in FORMAT_CLASSES.items() if is_member(color_format)]
    return classes or ([] if color_format.name == "rgba8" else [color_format.name])


def _list_buffer_features(draw: DrawState) -> Iterator[Feature]:
    attachments = draw.framebuffer.attachments_by_index
    if len(draw.framebuffer.attachments) > 1:
        yield from [Feature("attachments")] * len(draw.framebuffer.attachments)
        yield from [Feature("buffer_index")] * draw.buffer_index
    if len(set(draw.snapshot.buffers[: len(draw.framebuffer.attachments)])) > 1:
        yield Feature("different_states")
    if draw.attachment_index not in (None, draw.buffer_index):
        yield Feature("reordered")
        if draw.buffer_index in attachments:
            classes = list_format_classes(attachments[draw.buffer_index].format)
            yield from (Feature("same_index_format", name) for name in classes)
    other_formats = [attachment.format for attachment in attachments.values()]
    if draw.blend.color_format in other_formats:
        other_formats.remove(draw.blend.color_format)
    yield from {Feature("other_format", name) for other in other_formats for name in list_format_classes(other)}


def _list_draw_features(draw: DrawState) -> Iterator[Feature]:
    if isinstance(draw.step, Clear | Blit):
        yield Feature("operation", str(_format_operation(draw.step)))
    if draw.buffer.state.is_advanced:
        yield Feature("advanced")
    elif draw.previous_buffer.state.is_advanced:
        yield Feature("previous_advanced")
    if GL.RASTERIZER_DISCARD in draw.snapshot.enabled_capabilities:
        yield Feature("rasterizer_discard")
    if draw.script.needs_new_context:
        yield Feature("new_context")


def _list_call_features(draw: DrawState) -> Iterator[Feature]:
    first_draw_index = min(draw.earlier_draw_indices, default=draw.step_index)
    for index, call in enumerate(draw.script.steps[: draw.step_index]):
        if not isinstance(call, StateCall) or call.name in REQUIRED_CALLS:
            continue
        if call.buffer is not None:
            yield Feature("per_buffer", _format_call(call))
        if call != convert_to_separate(call):
            yield Feature("entry_point", f"gl{call.name}")
        if index > first_draw_index:
            yield Feature("after_draw", _format_call(call))


def _list_operation_features(draw: DrawState) -> Iterator[Feature]:
    steps = draw.script.steps
    for index in draw.earlier_draw_indices:
        is_same_framebuffer = draw.snapshots[index].framebuffer_index == draw.snapshot.framebuffer_index
        if is_same_framebuffer and getattr(steps[index], "tile_index", 0) == getattr(draw.step, "tile_index", None):
            yield Feature("same_pixels")
        if not is_same_framebuffer and index == draw.previous_index:
            yield Feature("other_framebuffer")
    first_draw_index = min(draw.earlier_draw_indices, default=draw.step_index)
    for index, step in enumerate(steps):
        name = _format_call(step) if isinstance(step, StateCall) else _format_operation(step)
        if isinstance(step, Clear) and step.buffer not in (None, draw.buffer_index):
            name = f"{name} of another draw buffer"
        if name and index > draw.step_index:
            yield Feature("after", name)
        elif name and index < draw.step_index and not isinstance(step, Draw | StateCall | BindFramebuffer):
            yield Feature("before", name)
            if index > first_draw_index:
                yield Feature("after_draw", name)


def _list_overridden_calls(draw: DrawState) -> Iterator[Feature]:
    """Yield a feature for each call whose state a later call replaces before the draw."""
    later_calls: set[tuple[str, int | None]] = set()
    for call in reversed(draw.script.steps[: draw.step_index]):
        if isinstance(call, StateCall) and call.name not in REQUIRED_CALLS:
            state_group = get_state_group(call)
            if later_calls & {(state_group, None), (state_group, call.buffer)}:
                yield Feature("overridden", _format_call(call))
            later_calls.add((state_group, call.buffer))


@lru_cache(8192)
def count_features(draw: DrawState) -> Counter[Feature]:
    """Return the count of each feature of `draw`. It exceeds 1 only for a kind whose text has a `count` field."""
    counts = Counter([*_list_buffer_features(draw), *_list_overridden_calls(draw)])
    counts.update({*_list_draw_features(draw), *_list_call_features(draw), *_list_operation_features(draw)})
    counts[Feature("earlier_draws")] = len(draw.earlier_draw_indices)
    return +counts
