"""Reads the TOML file of error limits that --tolerances names."""

from pathlib import Path
from typing import Annotated

import msgspec

from blendcheck.common.errors import InputError
from blendcheck.conformance.comparison.expectation_files import read_text
from blendcheck.references.formats import parse_format
from blendcheck.references.state import parse_equation, parse_factor
from blendcheck.references.tolerances import ErrorLimit, Tolerances


class _LimitEntry(msgspec.Struct, forbid_unknown_fields=True):
    max_error: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    format: str | None = None
    equation: str | int | None = None
    factor: str | int | None = None


class _ToleranceFile(msgspec.Struct, forbid_unknown_fields=True):
    strict: bool = False
    limit: list[dict[str, object]] = []


def _convert_keys_to_lowercase(table: dict[str, object]) -> dict[str, object]:
    return {key.lower(): value for key, value in table.items()}


def _parse_limit(table: dict[str, object]) -> ErrorLimit:
    entry = msgspec.convert(_convert_keys_to_lowercase(table), _LimitEntry)
    return ErrorLimit(
        entry.max_error,
        entry.reason.strip(),
        None if entry.format is None else parse_format(entry.format, allow_rare=True).name,
        None if entry.equation is None else parse_equation(entry.equation).name,
        None if entry.factor is None else parse_factor(entry.factor).name,
    )


def read_tolerances(path: Path | None, strict: bool) -> Tolerances:
    if path is None:
        return Tolerances(strict=strict)
    text = read_text(path)
    try:
        tolerance_file = msgspec.convert(_convert_keys_to_lowercase(msgspec.toml.decode(text)), _ToleranceFile)
    except (msgspec.ValidationError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: {error}") from None
    limits = []
    for ordinal, table in enumerate(tolerance_file.limit, 1):
        try:
            limits.append(_parse_limit(table))
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(f"{path}: [[limit]] number {ordinal}: {error}") from None
    return Tolerances(tuple(limits), strict or tolerance_file.strict)
