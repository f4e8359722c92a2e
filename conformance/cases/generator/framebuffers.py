"""Builds the framebuffer that the settings of a draw describe. An unsupported setting keeps its default."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from blendcheck.common.errors import UnsupportedError
from blendcheck.conformance.cases.generator import state_table
from blendcheck.conformance.cases.generator.recipe import Settings, get_token, get_value
from blendcheck.conformance.cases.generator.variable import Scope, Variable
from blendcheck.conformance.cases.inputs import generate_tile_inputs
from blendcheck.conformance.cases.script_builder import rotate_pixels
from blendcheck.references.capabilities import Capabilities, require_feature
from blendcheck.references.formats import FORMATS
from blendcheck.references.script import Attachment, DepthStencilFormat, Framebuffer, FramebufferSize, StorageType
from blendcheck.references.support import supports_framebuffer

DESTINATION_OFFSET = 3  # Attachment i has its destination pixels rotated by i times this offset.
_FRAMEBUFFER_STORAGES = (StorageType.LAYERED, StorageType.WINDOW)  # These apply to all attachments.


class FramebufferKey(NamedTuple):
    """Identifies the framebuffers that are interchangeable before any draw."""

    images: tuple[tuple[str, StorageType], ...]
    sample_count: int
    size: FramebufferSize
    depth_stencil: DepthStencilFormat | None
    input_variant: str


def is_framebuffer_variable(variable: Variable) -> bool:
    """`INPUTS` is one too, because it determines the destination values."""
    return variable.scope in (Scope.FRAMEBUFFER, Scope.ATTACHMENT) or variable is state_table.INPUTS


def get_input_variant(settings: Settings) -> str:
    token = get_token(settings, state_table.INPUTS)
    return "" if token == state_table.INPUTS.default_token else token


def get_framebuffer_key(framebuffer: Framebuffer, settings: Settings) -> FramebufferKey:
    attachments = framebuffer.attachments_by_index.values()
    images = tuple((attachment.format.name, framebuffer.get_storage(attachment)) for attachment in attachments)
    return FramebufferKey(
        images, framebuffer.sample_count, framebuffer.size, framebuffer.depth_stencil, get_input_variant(settings)
    )


class FramebufferFactory:
    """Builds the framebuffers of one script."""

    def __init__(self, capabilities: Capabilities, seed: int) -> None:
        self._capabilities = capabilities
        self._seed = seed
        # A script that uses the default framebuffer has one such framebuffer, in a context without FRAMEBUFFER_SRGB
        # and without the compatibility profile. So only its first draw can request it.
        self.default_framebuffer: Framebuffer | None = None
        self._is_first = True

    def _append_attachment(
        self, framebuffer: Framebuffer, variant: str, name: str, storage: StorageType
    ) -> Framebuffer | None:
        """Return `framebuffer` with one more attachment, or None if that is not supported."""
        capabilities = self._capabilities
        if framebuffer.storage is StorageType.WINDOW:
            color_format = FORMATS[name]
        elif name not in capabilities.format_bits:
            return None
        else:
            color_format = capabilities.resolve_format(name, framebuffer.get_image_kind(storage))
        if self.default_framebuffer and (color_format.srgb or color_format.legacy_base_format):
            return None
        destination = generate_tile_inputs(color_format, variant, self._seed).destination
        destination = rotate_pixels(destination, DESTINATION_OFFSET * len(framebuffer.attachments))
        attachment = Attachment(color_format, destination, None if storage is framebuffer.storage else storage)
        extended = replace(framebuffer, attachments=(*framebuffer.attachments, attachment))
        return extended if supports_framebuffer(extended, capabilities) else None

    def _append_requested_attachment(self, framebuffer: Framebuffer, settings: Settings) -> Framebuffer | None:
        index = len(framebuffer.attachments)
        name = get_token(settings, state_table.FORMAT, index)
        if name == state_table.FORMAT.default_token:
            name = self._capabilities.default_format_name
        storage = get_value(settings, state_table.STORAGE, index)
        if storage in _FRAMEBUFFER_STORAGES or framebuffer.storage in _FRAMEBUFFER_STORAGES:
            storage = framebuffer.storage
        append = partial(self._append_attachment, framebuffer, get_input_variant(settings))
        extended = append(name, storage) or append(name, framebuffer.storage)
        if self._is_first and not index:
            return extended  # The case's name has this format, so no other can replace it.
        return extended or append(self._capabilities.default_format_name, framebuffer.storage)

    def _build_with_first_attachment(self, settings: Settings, *, is_large: bool) -> Framebuffer:
        sample_count = 0 if is_large else get_value(settings, state_table.SAMPLES)
        storage = get_value(settings, state_table.STORAGE, 0)
        templates = [Framebuffer((), sample_count)]
        if storage is StorageType.LAYERED or (storage is StorageType.WINDOW and self._is_first):
            templates.insert(0, Framebuffer((), sample_count, storage))
        if not self._is_first:
            templates.append(Framebuffer(()))
        for template in templates:
            if framebuffer := self._append_requested_attachment(template, settings):
                return framebuffer
        name = get_token(settings, state_table.FORMAT, 0)
        require_feature(not sample_count, f"{name} framebuffer with {sample_count} samples")
        raise UnsupportedError(f"the driver cannot render to {name}")

    def build_framebuffer(self, settings: Settings, *, is_large: bool) -> Framebuffer:
        """Raise `UnsupportedError` if the first framebuffer cannot have its first format or its sample count."""
        if self.default_framebuffer and get_value(settings, state_table.STORAGE, 0) is StorageType.WINDOW:
            return self.default_framebuffer
        framebuffer = self._build_with_first_attachment(settings, is_large=is_large)
        self._is_first = False
        for _ in range(get_value(settings, state_table.ATTACHMENT_COUNT) - 1):
            framebuffer = self._append_requested_attachment(framebuffer, settings) or framebuffer
        for variable in () if is_large else (state_table.SIZE, state_table.DEPTH_STENCIL):
            candidate = replace(framebuffer, **{variable.field_name: get_value(settings, variable)})
            if supports_framebuffer(candidate, self._capabilities):
                framebuffer = candidate
        if framebuffer.storage is StorageType.WINDOW:
            self.default_framebuffer = framebuffer
        return framebuffer
