"""When a decode cell's window opens, and when it closes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.evidence import ClientUse
from llmload.analysis.interval import relative_margin
from llmload.analysis.records import Ints, ratios
from llmload.driving.drive import TICK_S, Drive, Meter
from llmload.driving.sampler import Sampler

#: A spell, for judging whether the rate has settled: this share of the window, and a few tokens of each stream.
_SPELL_SHARE = 1 / 30
_LONGEST_SPELL_S = 1.0
_SPELL_READS = 3
_GIVE_UP_S = 1.5
_PRECISION_CHECK_S = 0.5


@dataclass(frozen=True)
class Window:
    start_ns: int
    end_ns: int
    client: ClientUse
    stopped_early: bool


def ramp_bound_s(streams: int, cold_ttft_s: float) -> float:
    """Every prompt may be read again, and more slowly while the others decode."""
    return 3 + 3 * streams * cold_ttft_s


def is_precise(progress: Sequence[tuple[int, int, int]], precision: float) -> bool:
    """`progress` holds the time, `paced_tokens` and `paced_ns` at moments through the window so far."""
    series = np.array(progress)
    if series[-1, 0] - series[0, 0] < thresholds.MIN_PRECISE_WINDOW_S * 1e9:
        return False
    # The stored interval will come from slightly other slices, so it must be tight however they fall.
    margins = (_margin(series[first : len(series) - last]) for first, last in product(range(3), repeat=2))
    return all(margin is not None and margin * thresholds.EARLY_STOP_WIDENING <= precision for margin in margins)


def _margin(series: Ints) -> float | None:
    if len(series) < thresholds.SLICES:
        return None
    times, tokens, waits = (series - series[0]).T
    cuts = np.searchsorted(times, np.linspace(0, times[-1], thresholds.SLICES + 1))
    speeds = ratios(np.diff(tokens[cuts]), np.diff(waits[cuts]))
    return relative_margin(speeds) if np.isfinite(speeds).all() else None


class WindowKeeper:
    def __init__(self, drive: Drive, sampler: Sampler, show: Callable[[Meter, float], None], *, fragile: bool) -> None:
        """`show` gets the meter and the seconds measured. If `fragile`, one failed request ends the cell."""
        self._drive, self._sampler, self._show, self._fragile = drive, sampler, show, fragile
        self._streams = drive.load.streams or 1
        self._at_last_token = drive.meter

    def hold(self, ramp_s: float, duration_s: float, precision: float | None) -> Window | None:
        """None if the requests kept failing."""
        if not (self._ramp(ramp_s) and self._settle(duration_s)):
            return None
        opened = meter = self._drive.meter
        self._sampler.sample_now()
        end_ns, progress = opened["now_ns"] + int(duration_s * 1e9), [_pace(opened)]
        checked_ns = opened["now_ns"]
        while meter["now_ns"] < end_ns:
            if not self._tick((end_ns - meter["now_ns"]) / 1e9, (meter["now_ns"] - opened["now_ns"]) / 1e9):
                return None
            meter = self._drive.meter
            if precision and meter["now_ns"] - progress[-1][0] >= (meter["now_ns"] - opened["now_ns"]) / 1000:
                progress.append(_pace(meter))
                if meter["now_ns"] - checked_ns >= _PRECISION_CHECK_S * 1e9:
                    checked_ns = meter["now_ns"]
                    end_ns = min(end_ns, checked_ns) if is_precise(progress, precision) else end_ns
        use = self._drive.use_since(opened)
        # The streams stay open for the last sample, and for the last tokens to be read.
        self._sampler.sample_now(wait_s=min(2.0, duration_s / 2))
        self._drive.tick(TICK_S / 2)
        return Window(opened["now_ns"], end_ns, use, end_ns - opened["now_ns"] < int(duration_s * 1e9))

    def _tick(self, most_s: float = TICK_S, measured_s: float = 0) -> bool:
        """Returns False once there is no point in going on."""
        meter, before = self._drive.tick(min(most_s, TICK_S)), self._at_last_token
        self._show(meter, measured_s)
        if meter["tokens"] > before["tokens"]:
            before = self._at_last_token = meter
        fruitless = meter["failed"] + meter["completed"] - before["failed"] - before["completed"]
        waited_ns = meter["now_ns"] - before["now_ns"]
        tries = 1 if waited_ns >= self._drive.load.timeout_ns else 2
        hopeless = not meter["decoding"] and fruitless >= tries * self._streams and waited_ns >= _GIVE_UP_S * 1e9
        return not (hopeless or self._drive.ended or (self._fragile and meter["failed"]))

    def _ramp(self, bound_s: float) -> bool:
        while self._tick():
            meter = self._drive.meter
            heard = meter["streams_heard"]
            if heard == self._streams or (heard and meter["now_ns"] - meter["start_ns"] > bound_s * 1e9):
                return True
        return False

    def _settle(self, duration_s: float) -> bool:
        spell_ns = min(duration_s * _SPELL_SHARE, _LONGEST_SPELL_S) * 1e9
        began, speed = self._drive.meter, None
        deadline_ns = began["now_ns"] + max(10 * spell_ns, min(duration_s, 3.0) * 1e9)
        while self._tick():
            spent = {name: value - began[name] for name, value in self._drive.meter.items()}
            if self._drive.meter["now_ns"] > deadline_ns:
                return True
            if (
                spent["now_ns"] >= spell_ns
                and spent["reads"] >= _SPELL_READS * self._drive.meter["decoding"]
                and spent["paced_ns"]
            ):
                before, speed, began = speed, spent["paced_tokens"] / spent["paced_ns"], self._drive.meter
                if before and abs(speed / before - 1) <= thresholds.SETTLED_WITHIN:
                    return True
        return False


def _pace(meter: Meter) -> tuple[int, int, int]:
    return meter["now_ns"], meter["paced_tokens"], meter["paced_ns"]
