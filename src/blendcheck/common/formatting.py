"""Formats counts, lists, error sizes and untrusted text for messages and reports."""

from collections.abc import Sequence


def escape_control_characters(text: object) -> str:
    """Replace the non-printable characters of `text`, which comes from a driver or a user, with escape sequences."""
    text = str(text)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_invalid_utf8(text: str) -> str:
    """Replace the bytes of `text` that are not valid UTF-8, as in a path or environment variable, with escapes."""
    return text.encode(errors="backslashreplace").decode()


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Sequence[str], max_count: int, total_count: int | None = None) -> str:
    """Join the first `max_count` of `items` and append the number omitted, as in "rgba8, rgb565 and 20 more".

    `total_count` defaults to `len(items)`. If only one item would be omitted, all `items` are listed.
    """
    total_count = total_count or len(items)
    if total_count > max_count + 1:
        return f"{', '.join(items[:max_count])} and {total_count - max_count:,} more"
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def format_error(value: float) -> str:
    """Format `value`, an error in codes or ULPs, in at most five characters."""
    if value >= 1e5:
        return f"{value:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{abs(value):.2f}" if value < 99.995 else f"{value:.0f}"


def format_signed_number(value: float) -> str:
    return f"{value:+.2f}" if round(value, 2) else "0.00"
