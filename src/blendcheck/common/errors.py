"""The expected error types. The command line converts each to one message and an exit status."""

import difflib
from collections.abc import Iterable


class BlendcheckError(Exception):
    """The base class of expected errors. The message tells the user how to correct the problem."""

    exit_status = 2


class InputError(BlendcheckError, ValueError):
    """A name, option or input file is invalid."""


class NoDriverError(BlendcheckError):
    """No usable GL driver or browser is available."""

    exit_status = 3


class InternalError(BlendcheckError):
    """blendcheck failed internally. This does not indicate a driver bug."""

    exit_status = 4


class NoSuchDeviceError(NoDriverError):
    """The device index does not exist, or no GL library or device is available."""


class DisplayError(NoDriverError):
    """One display failed to initialize. Other displays may still be usable."""


class UnsupportedError(BlendcheckError):
    """The driver does not support a feature that a case requires. The message is the skip reason."""


def create_unknown_name_error(category: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return an InputError for the unknown `name` that suggests the most similar of `valid_names`."""

    def compute_similarity(candidate: str) -> tuple[bool, float]:
        # Rank anagrams of `name` first, because difflib gives transposed letters a low similarity ratio.
        return sorted(candidate) == sorted(name), difflib.SequenceMatcher(None, name[:100], candidate).ratio()

    return InputError(
        f"unknown {category} {name!r}; did you mean {max(sorted(valid_names), key=compute_similarity)!r}?"
    )
