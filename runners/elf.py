"""Reads the architecture and the GNU build ID of an ELF file.

pyelftools would add about 0.3 s to each worker's startup, for its imports and for parsing every section.
"""

import struct
from pathlib import Path
from typing import BinaryIO

_MAGIC = b"\x7fELF"
_HEADER_BYTES = 64
_PT_NOTE = 4
_BUILD_ID_NOTE = (3, b"GNU\0")  # The note type (NT_GNU_BUILD_ID) and the note name.
# By ELF class: e_phoff, e_phentsize and e_phnum in the header; p_type, p_offset and p_filesz in a program header.
_LAYOUTS = {1: ("=28xI10xHH", "=II8xI"), 2: ("=32xQ14xHH", "=I4xQ16xQ")}
_NOTE_HEADER = struct.Struct("=III")


def read_architecture(path: Path) -> bytes | None:
    """Return the class, byte order and machine as opaque bytes, or None if `path` is not an ELF file."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    return header[4:6] + header[18:20] if header.startswith(_MAGIC) else None


def _find_build_id(file: BinaryIO, offset: int, size: int) -> str | None:
    file.seek(offset)
    while file.tell() + _NOTE_HEADER.size <= offset + size:
        name_size, value_size, note_type = _NOTE_HEADER.unpack(file.read(_NOTE_HEADER.size))
        name = file.read(name_size + -name_size % 4)
        value = file.read(value_size + -value_size % 4)
        if (note_type, name) == _BUILD_ID_NOTE:
            return value[:value_size].hex()
    return None


def read_build_id(path: Path) -> str | None:
    """Return the GNU build ID of `path`, or None if it has none. The file must have the native byte order."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        if not header.startswith(_MAGIC):
            return None
        header_layout, segment_layout = _LAYOUTS[header[4]]
        table_offset, entry_size, entry_count = struct.unpack_from(header_layout, header)
        for index in range(entry_count):
            file.seek(table_offset + index * entry_size)
            segment_type, offset, size = struct.unpack_from(segment_layout, file.read(entry_size))
            if segment_type == _PT_NOTE and (build_id := _find_build_id(file, offset, size)):
                return build_id
    return None
