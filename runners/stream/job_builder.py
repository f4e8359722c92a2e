"""Collects the commands of one job, records the purpose of each reply, and decodes the replies."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blendcheck.references.capabilities import Capabilities
from blendcheck.references.formats import FloatArray, Format
from blendcheck.references.gl import GL, GlError, get_enum_name
from blendcheck.references.script import WHOLE_TILE, Box, StateCall
from blendcheck.runners.backend import Readback
from blendcheck.runners.gl_text import describe_gl_error, get_entry_point
from blendcheck.runners.stream import pixels
from blendcheck.runners.stream.commands import (
    CallCommand,
    Command,
    CommandArgument,
    ContextConfig,
    CreateObject,
    DeleteObject,
    Job,
    LoadVertices,
    ObjectName,
    ProgramSource,
    QueryCommand,
    ReadPixels,
    Reply,
    UseProgram,
)
from blendcheck.runners.stream.pixels import TileGrid

GET_ERROR = QueryCommand("glGetError")
CHECK_FRAMEBUFFER = QueryCommand("glCheckFramebufferStatus", (GL.FRAMEBUFFER,))


class ReplyPurpose(Enum):
    QUERY_RESULT = "query result"  # The result of a `Query` or `GetError` step of the script.
    FRAMEBUFFER_STATUS = "framebuffer status"
    ERROR = "error"  # The result of glGetError after the setup or the readback.
    UNUSED = "unused"


class ImageRead(NamedTuple):
    """Describes a glReadPixels reply that contains one sample of an attachment."""

    framebuffer_index: int
    attachment_index: int
    sample_index: int
    format: Format  # The readback format, which may differ from the attachment's format.
    dtype: str
    grid: TileGrid
    # `visible_box` is the part of a tile inside the framebuffer. Pixels outside it are taken from `offscreen_texels`.
    visible_box: Box
    offscreen_texels: FloatArray

    def decode_tiles(self, reply: bytes) -> NDArray[Any]:
        tiles = pixels.unpack_tiles(self.format, np.frombuffer(reply, self.dtype), self.grid)
        if self.visible_box == WHOLE_TILE:
            return tiles
        return np.where(self.visible_box.get_pixel_mask()[:, None], tiles, self.offscreen_texels).astype(tiles.dtype)


def lower_call(call: StateCall) -> CallCommand:
    return CallCommand(*get_entry_point(call))


class JobBuilder:
    def __init__(self, capabilities: Capabilities, context_config: ContextConfig | None = None) -> None:
        self.capabilities = capabilities
        self.context_config = context_config or ContextConfig()
        self.commands: list[Command] = []
        self.purposes: list[ReplyPurpose | ImageRead] = []
        self._object_names: list[ObjectName] = []
        self._object_count = 0
        self._meshes: dict[ProgramSource, list[NDArray[Any]]] = {}
        self._first_vertices: dict[tuple[ProgramSource, bytes], int] = {}
        self._current_program: UseProgram | None = None

    def add_call(self, function: str, *arguments: CommandArgument) -> None:
        self.commands.append(CallCommand(function, arguments))

    def add_state_calls(self, calls: Iterable[StateCall]) -> None:
        self.commands += map(lower_call, calls)

    def add_query(self, command: QueryCommand | ReadPixels, purpose: ReplyPurpose | ImageRead) -> None:
        self.commands.append(command)
        self.purposes.append(purpose)

    def create_object(self, object_type: str, binding: GL | None) -> ObjectName:
        """Create a GL object, and bind it to `binding` if that is set.

        The object exists until `delete_objects` or the end of the job.
        """
        name = ObjectName(object_type, f"{object_type.lower()}{self._object_count}")
        self._object_count += 1
        self._object_names.append(name)
        self.commands.append(CreateObject(name))
        if binding:
            self.add_call(f"glBind{object_type}", binding, name)
        return name

    def delete_objects(self) -> None:
        self.commands += map(DeleteObject, self._object_names)
        self._object_names.clear()

    def use_program(self, command: UseProgram, mesh: NDArray[Any]) -> int:
        """Make the program of `command` current, append `mesh` to its vertices, and return the first vertex index."""
        if command != self._current_program:
            self.commands.append(command)
            self._current_program = command
        # Equal meshes are stored once, which keeps the longest script's vertices within 16-bit indices.
        key = command.program, mesh.tobytes()
        if key not in self._first_vertices:
            meshes = self._meshes.setdefault(command.program, [])
            self._first_vertices[key] = sum(map(len, meshes))
            meshes.append(mesh)
        return self._first_vertices[key]

    def build_job(self, first_case_index: int = 0, labels: Sequence[str] = ()) -> Job:
        # Upload all vertices first, so that only the case's calls are made between two draws.
        load_commands = [LoadVertices(program, np.concatenate(meshes)) for program, meshes in self._meshes.items()]
        return Job(
            self.context_config,
            [*load_commands, *self.commands, *map(DeleteObject, self._object_names)],
            first_case_index,
            labels,
        )

    def decode_readback(self, replies: list[Reply] | str) -> Readback:
        if isinstance(replies, str):
            return Readback(error_message=replies.strip())
        readback = Readback()
        sample_images: dict[tuple[int, int], list[NDArray[Any]]] = {}
        for purpose, reply in zip(self.purposes, replies, strict=True):
            if isinstance(reply, bytes):
                if isinstance(purpose, ImageRead):
                    attachment_key = purpose.framebuffer_index, purpose.attachment_index
                    sample_images.setdefault(attachment_key, []).append(purpose.decode_tiles(reply))
            elif purpose is ReplyPurpose.QUERY_RESULT:
                readback.query_results.append(reply)
            elif readback.error_message:
                continue
            elif purpose is ReplyPurpose.FRAMEBUFFER_STATUS and reply != [GL.FRAMEBUFFER_COMPLETE]:
                status_name = get_enum_name(GL, int(reply[0]))
                readback.error_message = f"the framebuffer is not complete (status {status_name})"
                readback.is_framebuffer_unsupported = reply == [GL.FRAMEBUFFER_UNSUPPORTED]
            elif purpose is ReplyPurpose.ERROR and reply != [GlError.NO_ERROR]:
                readback.error_message = describe_gl_error(int(reply[0]))
                readback.has_gl_error = True
        for attachment_key, images in sample_images.items():
            readback.pixels[attachment_key] = images[0] if len(images) == 1 else np.concatenate(images, axis=1)
        return readback
