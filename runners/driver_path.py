"""Configures a process to load the driver build at `--driver-path`, and verifies that it was loaded.

A driver has up to three layers. The application loads the *front* library, which may be libglvnd's dispatcher. The
front library loads a *vendor* library, and Mesa's vendor library loads a driver *module*. Each layer silently falls
back to the system's copy.
"""

import json
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from blendcheck.common.errors import InputError, NoDriverError
from blendcheck.runners.elf import read_architecture


class _Layer(IntEnum):
    FRONT = 0
    VENDOR = 1
    MODULE = 2


_LAYER_PATTERNS = {
    _Layer.FRONT: ("libEGL.so*", "libGL.so*", "libOSMesa.so*"),
    _Layer.VENDOR: ("libEGL_*", "libGLX_*"),
    _Layer.MODULE: ("*_dri.so", "libgallium*"),
}
# The file name patterns for each back end, in priority order. A browser's GPU process uses EGL or GLX.
_EGL_LIBRARY_PATTERNS = ("libEGL_*.so.0", "libEGL.so.1", "libEGL.so")
_LIBRARY_PATTERNS = {"osmesa": ("libOSMesa.so.8", "libOSMesa.so"), "native": ("libGLX_*.so.0", "libGL.so.1")}
_LIBRARY_PREFIXES = {"osmesa": ("libOSMesa",), "native": ("libGLX", "libGL.")}
_LIBRARY_DIRECTORIES = ("", "lib", "lib64", "lib/*-linux-*")
_VENDOR_FILE_DIRECTORY = Path("share/glvnd/egl_vendor.d")


class _Icd(msgspec.Struct):
    library_path: str


class _VendorFile(msgspec.Struct):
    icd: _Icd = msgspec.field(name="ICD")


def _get_layer(library: Path) -> _Layer | None:
    for layer, patterns in _LAYER_PATTERNS.items():
        if any(fnmatch(library.name, pattern) for pattern in patterns):
            return layer
    return None


@dataclass(frozen=True)
class DriverOverride:
    driver_path: str
    library: Path  # An absolute path.
    root: Path | None = None  # Set if `driver_path` is a directory.

    @property
    def front_library(self) -> Path | None:
        return self.library if _get_layer(self.library) is _Layer.FRONT else None

    def build_environment(self, temp_directory: Path) -> dict[str, str]:
        search_paths = (str(self.library.parent), os.environ.get("LD_LIBRARY_PATH"))
        environment = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, search_paths))}
        if (self.library.parent / "dri").is_dir():
            environment["LIBGL_DRIVERS_PATH"] = str(self.library.parent / "dri")
        if self.library.name.startswith("libGLX_"):
            environment["__GLX_VENDOR_LIBRARY_NAME"] = self.library.name.removeprefix("libGLX_").partition(".so")[0]
        elif not self.front_library:
            vendor_file = temp_directory / "vendor.json"
            vendor_file.write_text(
                json.dumps({"file_format_version": "1.0.0", "ICD": {"library_path": str(self.library)}})
            )
            environment["__EGL_VENDOR_LIBRARY_FILENAMES"] = str(vendor_file)
        return environment

    def check_library_loaded(self, loaded_paths: Collection[Path]) -> None:
        """Raise NoDriverError if `library` was not loaded, or if it loaded a lower layer from another build.

        `loaded_paths` contains the real paths of the libraries in the process.
        """
        real_path = self.library.resolve()
        if real_path not in loaded_paths:
            raise NoDriverError(
                f"--driver-path {self.driver_path}: {self.library} was not loaded, so it would not be tested"
            )
        library_directory = self.library.parent
        directories = [self.root or library_directory]
        if module_directories := os.environ.get("LIBGL_DRIVERS_PATH"):
            directories += map(Path, module_directories.split(os.pathsep))
        symlink_targets = {
            path.resolve()
            for path in (*library_directory.glob("lib*"), *library_directory.glob("dri/*"))
            if path.is_symlink()
        }

        def is_in_build(path: Path) -> bool:
            return path in symlink_targets or any(path.is_relative_to(directory.resolve()) for directory in directories)

        external_libraries = {
            _get_layer(path): path for path in loaded_paths if path != real_path and not is_in_build(path)
        }
        library_layer = _Layer.FRONT if self.front_library else _Layer.VENDOR
        if library_layer in external_libraries:
            return  # `library` loaded another library of the same layer, so it is a wrapper, such as a tracer.
        for layer in _Layer:
            if layer > library_layer and layer in external_libraries:
                raise NoDriverError(
                    f"--driver-path {self.driver_path} contains only part of a driver: {self.library.name} loaded "
                    f"{external_libraries[layer]}, which is outside it. Specify the directory of the whole build"
                )


def _find_library(directory: Path, patterns: tuple[str, ...]) -> Path | None:
    """Return the loadable library in `directory` that matches the earliest of `patterns`, or None.

    Raise InputError if that pattern matches several libraries, or if all matches are for another architecture.
    """
    architecture = read_architecture(Path(sys.executable))
    foreign_libraries = []
    for pattern in patterns:
        candidates: dict[Path, Path] = {}  # Keyed by real path, because lib64 may be a symlink to lib.
        for subdirectory in _LIBRARY_DIRECTORIES:
            for path in filter(Path.is_file, sorted(directory.glob(str(Path(subdirectory, pattern))))):
                if architecture and read_architecture(path) not in (architecture, None):
                    foreign_libraries.append(path)
                elif path.name != "libGLX_indirect.so.0":
                    candidates.setdefault(path.resolve(), path)
        if len(candidates) > 1:
            listing = ", ".join(map(str, candidates.values()))
            raise InputError(
                f"--driver-path: {directory} contains several drivers; specify one of these files: {listing}"
            )
        if candidates:
            return next(iter(candidates.values()))
    if foreign_libraries:
        raise InputError(f"--driver-path: {foreign_libraries[0]} is built for another architecture than this Python")
    return None


def _resolve_vendor_file(path: Path) -> Path:
    try:
        library = Path(msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_VendorFile).icd.library_path)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"--driver-path {path} is not a libglvnd vendor file: {error}") from None
    if len(library.parts) > 1:
        return path.parent / library
    # libglvnd would look up a name without a directory on the system's search path, and could load the system's driver.
    root = path.parents[3] if path.parent.parts[-3:] == _VENDOR_FILE_DIRECTORY.parts else path.parent
    if resolved_library := _find_library(root, (library.name,)):
        return resolved_library
    raise InputError(
        f"--driver-path {path} refers to {library}, which is not in {root}; specify the library file instead"
    )


def resolve_driver_path(driver_path: str, backend: str) -> DriverOverride:
    """Find the library for `backend`. `driver_path` is a libglvnd vendor file, a library, a directory or a prefix."""
    path = Path(driver_path).absolute()
    patterns = _LIBRARY_PATTERNS.get(backend, _EGL_LIBRARY_PATTERNS)
    if path.is_dir():
        library = _find_library(path, patterns)
        if library is None:
            raise InputError(
                f"--driver-path {driver_path} contains none of {', '.join(patterns)}, which --backend {backend} needs"
            )
        return DriverOverride(driver_path, library, path)
    library = _resolve_vendor_file(path) if path.suffix == ".json" else path
    library_backend = next(
        (name for name, prefixes in _LIBRARY_PREFIXES.items() if library.name.startswith(prefixes)), "egl"
    )
    if library_backend != (backend if backend in _LIBRARY_PREFIXES else "egl"):
        raise InputError(f"--driver-path {driver_path} is a library for --backend {library_backend}, not {backend}")
    return DriverOverride(driver_path, library)
