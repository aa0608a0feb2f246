"""Sizes, times and lists, read as people type them and written as the report shows them."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from llmload import limits

T = TypeVar("T")
K = 1024
_QUANTITY = re.compile(r"(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d{1,2})?\s*([a-zµ%/]*)")
_SECONDS = {"": 1, "s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _quantity(value: Any, scales: dict[str, Any], example: str) -> float:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[3] not in scales:
        raise ValueError(f"cannot read {str(value)!r}; write it like {example}")
    return float(float(match[1].replace("_", "") + (match[2] or "")) * scales[match[3]])


def _within(number: float, value: Any, least: float, most: float) -> None:
    if number < least:
        raise ValueError(f"{value} is too small; it must be {'above 0' if least < 1 else f'at least {least}'}")
    if number > most:
        raise ValueError(f"{value} is past the limit of {most:,}")


def size(value: Any, least: int = 1, most: int = limits.MAX_TOKENS) -> int:
    text = str(value).strip()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    number = _quantity(text, {"": 1, "k": K, "m": K * K}, "512, 8k or 32768")
    if number != int(number) and text[-1].isdigit():
        raise ValueError(f"{value} is not a whole number")
    _within(number, value, least, most)
    return round(number)


def seconds(value: Any, least: float = 1e-6, most: float = limits.MAX_SECONDS) -> float:
    parts = re.findall(r"[\d.]+[hms](?![a-z])", text := str(value).strip().lower())
    pieces = parts if parts and "".join(parts) == text else [value]
    total = sum(_quantity(piece, _SECONDS, "30, 30s, 500ms or 2m") for piece in pieces)
    _within(total, value, least, most)
    return total


def share(value: Any) -> float:
    """`5%`, or the fraction 0.05. A bare number from 1 up can only be a percentage."""
    number = _quantity(value, {"%": 1, "": 1}, "5%")
    fraction = number / 100 if "%" in str(value) or number >= 1 else number
    if fraction >= 1:
        raise ValueError(f"{value} is too large; it must be under 100%")
    return fraction


def positive(value: Any, most: float = limits.MAX_RATE) -> float:
    number = _quantity(value, {"": 1, "x": 1, "/s": 1}, "2 or 0.5")
    _within(number, value, 1e-9, most)
    return number


def list_of(read: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    def read_list(value: Any) -> list[T]:
        if isinstance(value, str):
            if grouped := re.search(r"\b\d{1,3},0\d\d\b", value):
                raise ValueError(f"commas separate the values of a list; write {grouped[0]} without one")
            items: list[Any] = re.split(r"[,;\s]+", re.sub(r"(?<=\d)\s+(?=[a-zA-Z]\b)", "", value))
        else:
            items = list(value) if isinstance(value, Iterable) else [value]
        if not (values := [read(item) for item in items if item != ""]):
            raise ValueError("the list is empty; write it like 1,2,4")
        return sorted(set(values))  # type: ignore[type-var]

    return read_list


def show_size(tokens: int) -> str:
    return f"{tokens // K}K" if tokens >= K and tokens % K == 0 else f"{tokens:,}"


def show_duration(length_s: float) -> str:
    if length_s < 120:
        return f"{length_s:.3g} s"
    return f"{length_s / 60:.0f} min" if length_s < 7200 else f"{length_s / 3600:.1f} h"


def show_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
