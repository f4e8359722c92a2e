"""Reads baselines, skips and flakes, in deqp-runner's formats."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blendcheck.common.errors import InputError, create_unknown_name_error
from blendcheck.reports.store.status import STATUS_LABELS, Status

MAX_FILE_BYTES = 512 << 20  # Large enough for a baseline that lists every blend state on three formats.
STATUS_BY_LABEL = {label.lower(): Status(value) for value, label in enumerate(STATUS_LABELS)}


def read_text(path: Path) -> str:
    encoding_error = InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    try:
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise encoding_error from None
    if "\0" in text:
        raise encoding_error
    return text


def parse_baseline_line(line: str) -> list[str]:
    """Return the comma-separated fields of `line`, or an empty list for a comment or a blank line."""
    fields = next(csv.reader([line.strip()], skipinitialspace=True)) if '"' in line else line.split(",")
    fields = [field.strip() for field in fields]
    return fields if any(fields) and not fields[0].startswith("#") else []


def read_baseline(path: Path) -> dict[str, str]:
    baseline: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if not (fields := parse_baseline_line(line)):
            continue
        if len(fields) < 2 or not all(fields[:2]):
            problem = f"expected a name, a comma and a status, such as `name,Fail`; got {line[:200]!r}"
        elif fields[1].lower() == "status":
            problem = "a baseline has no header line; remove it, or start it with #"
        elif fields[1].lower() not in STATUS_BY_LABEL:
            problem = str(create_unknown_name_error("status", fields[1], STATUS_LABELS))
        elif fields[0].lower() in baseline:
            problem = f"{fields[0].lower()} is listed twice"
        else:
            baseline[fields[0].lower()] = STATUS_LABELS[STATUS_BY_LABEL[fields[1].lower()]]
            continue
        raise InputError(f"{path}:{line_number}: {problem}")
    return baseline


def _create_re2_options() -> Any:
    import re2

    options = re2.Options()
    options.case_sensitive = False
    options.log_errors = False
    return options


def _check_pattern(pattern: str, location: str) -> None:
    import re2

    try:
        re2.compile(pattern, _create_re2_options())
    except re2.error as error:
        problem = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        hint = "As in deqp-runner, look-around and back-references are not supported"
        raise InputError(f"{location}: invalid regular expression: {problem}. {hint}") from None


def read_patterns(path: Path, parent_paths: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the regular expressions of the skips or flakes file `path`, and of the .txt files that it includes.

    `parent_paths` holds the files that include `path`, to detect include cycles.
    """
    for line_number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        location = f"{path}:{line_number}"
        if not line or line.startswith("#"):
            continue
        if "," in line and line.rpartition(",")[2].strip().lower() in STATUS_BY_LABEL:
            raise InputError(f"{location}: this is a baseline line; a skips or flakes file takes regular expressions")
        if line.lower().endswith(".txt"):
            included_path = path.parent / line
            if not included_path.is_file() or included_path.resolve() in (*parent_paths, path.resolve()):
                raise InputError(
                    f"{location}: cannot include {included_path}: the file does not exist, or includes itself"
                )
            yield from read_patterns(included_path, (*parent_paths, path.resolve()))
            continue
        _check_pattern(line, location)
        yield line


class PatternSet:
    """A set of regular expressions that are matched in one pass, in time linear in the length of the case name."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self.patterns = patterns
        self.matched_indices: set[int] = set()  # The indices of the `patterns` that have matched a case name.
        if not patterns:
            return
        import re2

        options = _create_re2_options()
        options.max_mem = 256 << 20
        self._search_set = re2.Set.SearchSet(options)
        try:
            for pattern in patterns:
                self._search_set.Add(pattern)
            self._search_set.Compile()
        except re2.error:
            raise InputError(f"the {len(patterns):,} regular expressions exceed the memory limit of RE2") from None

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def find_matching_rows(self, names: list[str]) -> list[int]:
        rows = []
        for row, name in enumerate(names if self.patterns else ()):
            if pattern_indices := self._search_set.Match(name):
                self.matched_indices.update(pattern_indices)
                rows.append(row)
        return rows

    def list_unused_patterns(self) -> list[str]:
        return [pattern for index, pattern in enumerate(self.patterns) if index not in self.matched_indices]
