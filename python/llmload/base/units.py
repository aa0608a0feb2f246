"""Sizes, times and shares, read as people type them and written as the report shows them."""

import re
from collections.abc import Mapping

from llmload.base import limits

K = 1024
#: Stands for a figure that was not measured.
MISSING = "—"

_QUANTITY = re.compile(
    r"(?P<digits>\d[\d_]*\.?\d*|\.\d+)(?P<exponent>e[-+]?\d{1,2})?\s*(?P<unit>[a-zµ%/]*)"
)
_WITH_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_SIZE_UNITS = {"": 1, "k": K, "m": K * K}
_TIME_UNITS = {
    "": 1,
    "s": 1,
    "sec": 1,
    "ms": 1e-3,
    "us": 1e-6,
    "µs": 1e-6,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86400,
}


def _quantity(value: object, scales: Mapping[str, float], example: str) -> float:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match["unit"] not in scales:
        raise ValueError(f"cannot read {str(value)!r}; write it like {example}")
    number = float(match["digits"].replace("_", "") + (match["exponent"] or ""))
    return number * scales[match["unit"]]


def _check_bounds(number: float, typed: object, least: float, most: float) -> None:
    if number < least:
        bound = "above 0" if least < 1 else f"at least {least}"
        raise ValueError(f"{typed} is too small; it must be {bound}")
    if number > most:
        raise ValueError(f"{typed} is past the limit of {most:,}")


def size(value: object, least: int = 1, most: int = limits.MAX_TOKENS) -> int:
    text = str(value).strip()
    if _WITH_THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    number = _quantity(text, _SIZE_UNITS, "512, 8k or 32768")
    _check_bounds(number, value, least, most)
    if number != int(number) and text[-1].isdigit():
        raise ValueError(f"{value} is not a whole number")
    return round(number)


def seconds(value: object, least: float = 1e-6, most: float = limits.MAX_SECONDS) -> float:
    text = str(value).strip().lower()
    pieces = re.findall(r"[\d.]+[hms](?![a-z])", text)
    is_compound = bool(pieces) and "".join(pieces) == text
    if not is_compound:
        pieces = [value]
    total = sum(_quantity(piece, _TIME_UNITS, "30, 30s, 500ms or 2m") for piece in pieces)
    _check_bounds(total, value, least, most)
    return total


def share(value: object) -> float:
    """`5%`, or the fraction 0.05. A bare number from 1 up can only be a percentage."""
    number = _quantity(value, {"%": 1, "": 1}, "5%")
    is_percentage = "%" in str(value) or number >= 1
    fraction = number / 100 if is_percentage else number
    if fraction >= 1:
        raise ValueError(f"{value} is too large; it must be under 100%")
    return fraction


def positive(value: object, most: float = limits.MAX_RATE) -> float:
    number = _quantity(value, {"": 1, "x": 1, "/s": 1}, "2 or 0.5")
    _check_bounds(number, value, 1e-9, most)
    return number


def show_size(tokens: int) -> str:
    return f"{tokens // K}K" if tokens >= K and tokens % K == 0 else f"{tokens:,}"


def show_duration(length_s: float) -> str:
    if length_s < 120:
        return f"{length_s:.3g} s"
    if length_s < 7200:
        return f"{length_s / 60:.0f} min"
    return f"{length_s / 3600:.1f} h"


def show_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def show_number(value: float | None, decimals: int = 1, unit: str = "") -> str:
    return MISSING if value is None else f"{value:,.{decimals}f}{unit}"


def show_ms(value: float | None) -> str:
    if value is None or value >= 100:
        return show_number(value, 0, " ms")
    return show_number(value, 1 if value >= 1 else 2, " ms")


def show_percent(fraction: float | None, decimals: int = 0) -> str:
    return MISSING if fraction is None else f"{fraction:.{decimals}%}"


def show_change(share: float | None) -> str:
    if share is None:
        return MISSING
    return f"{share:+,.0%}" if abs(share) >= 1 else f"{share:+.1%}"
