"""Prints each figure beside its target."""

from collections.abc import Sequence
from statistics import median


def remark(text: str) -> None:
    print(f"  {text}", flush=True)


def result(
    what: str,
    value: float,
    unit: str = "",
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    exactly: float | None = None,
) -> None:
    target = ""
    if at_most is not None:
        target = _verdict(f"≤ {at_most:,}", value <= at_most)
    elif at_least is not None:
        target = _verdict(f"≥ {at_least:,}", value >= at_least)
    elif exactly is not None:
        target = _verdict(f"= {exactly:,}", value == exactly)
    figure = f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.4g}"
    remark(f"{what:<62}{figure:>11} {unit:<6}{target}".rstrip())


def result_of_rounds(what: str, values: Sequence[float], unit: str, **target: float | None) -> None:
    """The median, with the range."""
    result(f"{what} ({min(values):.2f} to {max(values):.2f})", median(values), unit, **target)


def _verdict(target: str, is_met: bool) -> str:
    return f"target {target}: {'met' if is_met else 'MISSED'}"
