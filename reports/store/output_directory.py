"""An output directory whose manifest ensures that only files written by blendcheck are replaced or removed."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from blendcheck.common.errors import InputError

FILE_LIST_NAME = "blendcheck-files.txt"
_LOCK_FILE_NAME = ".blendcheck-lock"
_MANIFEST_HEADER = "# blendcheck wrote these files, and may replace them."
_COMMENT_SYNTAX = {".c": "/* {} */", ".html": "<!-- {} -->"}


@contextlib.contextmanager
def open_atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` on success. On failure, `path` is unchanged."""
    temporary_path = path.with_name(f".{path.name[:200]}.blendcheck-part")
    try:
        temporary_path.unlink(missing_ok=True)
        with temporary_path.open("xb") as file:
            yield file
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def _append_checksum(source: bytes, suffix: str) -> bytes:
    """Append a comment line with the checksum of `source`, so that later edits can be detected."""
    text = f"blendcheck replaces this file only while it is unedited: {hashlib.sha256(source).hexdigest()[:16]}"
    return source + b"\n" + _COMMENT_SYNTAX[suffix].format(text).encode() + b"\n"


class OutputDirectory:
    """Holds an exclusive lock on the directory until `close` is called."""

    def __init__(self, path: Path, *, names: Iterable[str] = (), required_bytes: int = 0) -> None:
        """Raise InputError if an entry of `names` conflicts with a user's file, or `required_bytes` do not fit."""
        import filelock  # Imported lazily, because read-only commands do not need it.

        self.path = path
        self._manifest_path = path / FILE_LIST_NAME
        self._lock = filelock.FileLock(path / _LOCK_FILE_NAME, timeout=0)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another blendcheck process is writing to {path}; choose another --out") from None
        except OSError as error:
            reason = "it is a file, not a directory" if path.is_file() else error.strerror
            raise InputError(f"cannot write to {path}: {reason}") from None
        try:
            self._managed_names = self._read_manifest()
            for name in names:
                self._check_name_available(name)
            self._check_free_space(required_bytes)
        except BaseException:
            self.close()
            raise

    def _read_manifest(self) -> set[str]:
        if not self._manifest_path.exists():
            return set()
        lines = self._manifest_path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        if lines and lines[0] != _MANIFEST_HEADER:
            raise InputError(f"{self._manifest_path} was not written by blendcheck; move it or choose another --out")
        return set(filter(None, lines[1:]))

    def _write_manifest(self) -> None:
        with open_atomic_file(self._manifest_path) as file:
            file.write("".join(f"{line}\n" for line in (_MANIFEST_HEADER, *sorted(self._managed_names))).encode())

    def _check_free_space(self, required_bytes: int) -> None:
        reusable_bytes = sum(
            (self.path / name).stat().st_size for name in self._managed_names if (self.path / name).is_file()
        )
        free_bytes = shutil.disk_usage(self.path).free
        if free_bytes + reusable_bytes < required_bytes:
            raise InputError(
                f"not enough disk space in {self.path}: "
                f"{required_bytes >> 10} kB are needed and {free_bytes >> 10} kB are free"
            )

    def __enter__(self) -> "OutputDirectory":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            (self.path / _LOCK_FILE_NAME).unlink()
        self._lock.release()

    def is_foreign_file(self, name: str) -> bool:
        return name not in self._managed_names and os.path.lexists(self.path / name)

    def _check_name_available(self, name: str) -> None:
        if name.endswith("/"):
            if os.path.lexists(self.path / name) and not (self.path / name).is_dir():
                raise InputError(
                    f"{self.path / name} already exists and is not a directory; move it or choose another --out"
                )
        elif self.is_foreign_file(name):
            raise InputError(f"{self.path / name} was not written by blendcheck; move it or choose another --out")

    def reserve_path(self, name: str) -> Path:
        """Add `name` to the manifest, and return the path at which to write it."""
        self._check_name_available(name)
        if not self._managed_names:
            self._write_manifest()
        if name not in self._managed_names:
            with self._manifest_path.open("a", encoding="utf-8") as manifest:
                manifest.write(f"{name}\n")
            self._managed_names.add(name)
        (self.path / name).parent.mkdir(exist_ok=True)
        return self.path / name

    def write_file(self, name: str, data: bytes) -> None:
        with open_atomic_file(self.reserve_path(name)) as file:
            file.write(data)

    def can_replace_source(self, name: str) -> bool:
        """Whether the source file `name` is absent, or is exactly what `write_source` wrote."""
        path = self.path / name
        if self.is_foreign_file(name):
            return False
        if not path.exists():
            return True
        data = path.read_bytes()
        return data == _append_checksum(data.removesuffix(b"\n").rpartition(b"\n")[0], path.suffix)

    def write_source(self, name: str, source: str) -> None:
        """Write a C or HTML file that the user may edit."""
        self.write_file(name, _append_checksum(source.encode(), Path(name).suffix))

    def remove_files(self, *prefixes: str) -> None:
        """Remove the files in the manifest whose names start with one of `prefixes`."""
        root = self.path.resolve()
        for name in [name for name in self._managed_names if name.startswith(prefixes)]:
            path = self.path / name
            # The manifest of a downloaded run is untrusted, and may name paths outside the directory.
            if path.parent.resolve().is_relative_to(root) and not path.is_dir():
                path.unlink(missing_ok=True)
            self._managed_names.remove(name)
        self._write_manifest()
