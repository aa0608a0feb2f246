"""The tool's numbers."""

import math

from llmload.base.jsonvalue import dig

_LARGEST = 1e15


def figure(row: object, *names: str, scale: float = 1) -> float | None:
    """The first of these that was measured: the tool writes 0 or -1 for one that was not."""
    for name in names:
        value = dig(row, name)
        if value is None:
            continue
        if type(value) not in (int, float) or value > _LARGEST or not math.isfinite(value):
            raise ValueError(f"{name} is {str(value)[:40]!r}, not a number")
        if value > 0:
            return float(value * scale)
    return None


def milliseconds(row: object, *names: str) -> float | None:
    """The tool writes seconds."""
    return figure(row, *names, scale=1e3)
