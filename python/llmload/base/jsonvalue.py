"""JSON from outside, whose shape nobody promised, and the way from it to typed values."""

from typing import Any

#: Only for JSON that has just come in, or that passes through as someone else wrote it.
JsonObject = dict[str, Any]

#: Past this, a float has lost digits.
LARGEST_COUNT = 2**53
_LONGEST_TEXT = 300


def dig(value: Any, *path: str | int) -> Any:
    """The value at a path, or None if the JSON has another shape."""
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            return None
    return value


def as_count(value: Any) -> int | None:
    """A positive whole number, from a number or its text."""
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 < number < LARGEST_COUNT else None


def as_text(value: Any) -> str | None:
    return value[:_LONGEST_TEXT] if isinstance(value, str) and value else None


def as_objects(value: Any) -> list[JsonObject]:
    """The objects in a list."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]
