"""Where a value lies along a chart's axis, and which values are marked on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from llmload.reports.plots import Axis

_ROUND_STEPS = (1, 2, 5, 10)
_ABOUT_AS_MANY_TICKS = 6
#: More labels than this would touch on a phone.
_MOST_TICKS = 8
#: Keeps the outer points off the edges, as a share of the range.
_BORDER = 0.04


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_log: bool
    ticks: dict[float, str]

    def share(self, value: float) -> float:
        """From 0 at the axis's start to 1 at its end."""
        if self.is_log:
            value = math.log10(value) if value > 0 else self.low
        return (value - self.low) / (self.high - self.low)


def _label(value: float) -> str:
    if abs(value) >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}K" if abs(value) >= 1e4 else f"{value:,g}"


def _thinned(ticks: dict[float, str]) -> dict[float, str]:
    return dict(list(ticks.items())[:: math.ceil(len(ticks) / _MOST_TICKS) or 1])


def _linear(values: Sequence[float], *, is_filled: bool) -> Scale:
    low, high = min(0, *values), max(0, *values)
    rough_step = ((high - low) or 1) / _ABOUT_AS_MANY_TICKS
    power = 10 ** math.floor(math.log10(rough_step))
    step = next(power * factor for factor in _ROUND_STEPS if power * factor >= rough_step * 0.99)
    if not is_filled:
        high += ((high - low) or 1) * _BORDER
    counts = range(math.ceil(low / step), math.floor(high / step) + 1)
    return Scale(low, high, False, {count * step: _label(count * step) for count in counts})


def _powers_of_ten(values: Sequence[float]) -> Scale:
    logs = [math.log10(value) for value in values if value > 0] or [0]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    ticks = {10.0**power: _label(10.0**power) for power in range(low, high + 1)}
    return Scale(low, high, True, _thinned(ticks))


def _of_given_ticks(axis: Axis) -> Scale:
    places = [math.log10(value) if axis.is_log else value for value in axis.ticks]
    border = (max(places) - min(places)) * _BORDER or 1
    return Scale(min(places) - border, max(places) + border, axis.is_log, _thinned(axis.ticks))


def scale_for(axis: Axis, values: Sequence[float], *, is_filled: bool = False) -> Scale:
    """A linear one takes in 0. One that `is_filled` ends exactly at its last value."""
    if axis.ticks:
        return _of_given_ticks(axis)
    return _powers_of_ten(values) if axis.is_log else _linear(values, is_filled=is_filled)
