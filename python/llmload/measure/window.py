"""When a decode cell's window opens, and when it closes."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.interval import relative_margin
from llmload.measure.drive import TICK_S, Drive
from llmload.model.observation import Meter, MeterSpan, Window
from llmload.model.records import Ints, ratios
from llmload.model.spec import HoldWindow
from llmload.observe.sampler import PATIENCE_S, Sampler

#: The rate has settled when two spells in a row agree this well.
_SETTLED_WITHIN = 0.1
#: A spell is this share of the window, up to a second, and holds a few tokens of each stream.
_SPELL_SHARE = 1 / 30
_LONGEST_SPELL_S = 1.0
_SPELL_READS = 3
#: The wait for the rate to settle ends after this many spells, or this time.
_MOST_SPELLS = 10
_SETTLING_S = 3.0
_GIVE_UP_S = 1.5
_PRECISION_CHECK_NS = 500_000_000
#: `--precision` keeps a reading of the meter whenever this share of the window so far has passed.
_READING_SHARE = 0.001


def _ramp_bound_s(streams: int, cold_ttft_s: float) -> float:
    """Every prompt may be read again, and more slowly while the others decode."""
    return 3 + 3 * streams * cold_ttft_s


def is_precise(readings: Sequence[Meter], precision: float) -> bool:
    """Whether the window so far gives the rate that closely."""
    if readings[-1].now_ns - readings[0].now_ns < thresholds.MIN_PRECISE_WINDOW_S * 1e9:
        return False
    series = np.array([(one.now_ns, one.paced_tokens, one.paced_ns) for one in readings])
    # The stored interval will have slightly other slices, so it must be tight however they fall.
    for cut_at_start, cut_at_end in product(range(3), repeat=2):
        margin = _margin(series[cut_at_start : len(series) - cut_at_end])
        if margin is None or margin * thresholds.EARLY_STOP_WIDENING > precision:
            return False
    return True


def _margin(series: Ints) -> float | None:
    if len(series) < thresholds.SLICES:
        return None
    times, tokens, waits = (series - series[0]).T
    cuts = np.searchsorted(times, np.linspace(0, times[-1], thresholds.SLICES + 1))
    speeds = ratios(np.diff(tokens[cuts]), np.diff(waits[cuts]))
    return relative_margin(speeds) if np.isfinite(speeds).all() else None


class _GaveUp(Exception):
    """There is no point in going on."""


class WindowKeeper:
    def __init__(
        self, stop: HoldWindow, drive: Drive, sampler: Sampler, show: Callable[[float], None]
    ) -> None:
        """`show` gets the seconds that are left."""
        self._stop = stop
        self._drive = drive
        self._sampler = sampler
        self._show = show
        self._streams = drive.load.streams or 1
        self._at_last_token = drive.meter

    def hold(self) -> tuple[Window, MeterSpan] | None:
        """None if the requests kept failing."""
        try:
            self._ramp()
            self._settle()
            opened = self._drive.meter
            self._sampler.sample_now()
            window = self._keep_open(opened)
        except _GaveUp:
            return None
        meter = MeterSpan(opened, self._drive.meter)
        # The streams stay open for the last sample, and for the last tokens to be read.
        self._sampler.sample_now(wait_s=min(PATIENCE_S, self._stop.duration_s / 2))
        self._drive.tick(TICK_S / 2)
        return window, meter

    def _ramp(self) -> None:
        """Until every stream has had a token, or some have and the rest are overdue."""
        bound_ns = _ramp_bound_s(self._streams, self._stop.cold_ttft_s or 0) * 1e9
        while True:
            meter = self._tick(self._stop.duration_s)
            is_overdue = meter.now_ns - meter.start_ns > bound_ns
            if meter.streams_heard == self._streams or (meter.streams_heard and is_overdue):
                return

    def _settle(self) -> None:
        duration_s = self._stop.duration_s
        spell_s = min(duration_s * _SPELL_SHARE, _LONGEST_SPELL_S)
        longest_s = max(_MOST_SPELLS * spell_s, min(duration_s, _SETTLING_S))
        began = self._drive.meter
        deadline_ns = began.now_ns + longest_s * 1e9
        last_speed = None
        while True:
            meter = self._tick(duration_s)
            if meter.now_ns > deadline_ns:
                return
            is_long_enough = meter.now_ns - began.now_ns >= spell_s * 1e9
            has_enough_reads = meter.reads - began.reads >= _SPELL_READS * meter.decoding
            waited_ns = meter.paced_ns - began.paced_ns
            if not (is_long_enough and has_enough_reads and waited_ns):
                continue
            speed = (meter.paced_tokens - began.paced_tokens) / waited_ns
            if last_speed and abs(speed / last_speed - 1) <= _SETTLED_WITHIN:
                return
            last_speed = speed
            began = meter

    def _keep_open(self, opened: Meter) -> Window:
        precision = self._stop.precision
        end_ns = opened.now_ns + int(self._stop.duration_s * 1e9)
        meter = opened
        readings = [opened]
        checked_ns = opened.now_ns
        while meter.now_ns < end_ns:
            meter = self._tick((end_ns - meter.now_ns) / 1e9)
            since_reading_ns = meter.now_ns - readings[-1].now_ns
            if not precision or since_reading_ns < _READING_SHARE * (meter.now_ns - opened.now_ns):
                continue
            readings.append(meter)
            if meter.now_ns - checked_ns >= _PRECISION_CHECK_NS:
                checked_ns = meter.now_ns
                if meter.now_ns < end_ns and is_precise(readings, precision):
                    return Window(opened.now_ns, meter.now_ns, stopped_early=True)
        return Window(opened.now_ns, end_ns)

    def _tick(self, left_s: float) -> Meter:
        meter = self._drive.tick(min(left_s, TICK_S))
        self._show(left_s)
        if meter.tokens > self._at_last_token.tokens:
            self._at_last_token = meter
        has_failed = self._stop.ends_on_failure and meter.failed
        if has_failed or self._drive.has_ended or self._is_hopeless(meter):
            raise _GaveUp
        return meter

    def _is_hopeless(self, meter: Meter) -> bool:
        """Every stream has tried twice since the last token, or once for the whole timeout."""
        waited_ns = meter.now_ns - self._at_last_token.now_ns
        tries = 1 if waited_ns >= self._drive.load.timeout_ns else 2
        fruitless_requests = meter.ended - self._at_last_token.ended
        all_have_tried = fruitless_requests >= tries * self._streams
        return all_have_tried and not meter.decoding and waited_ns >= _GIVE_UP_S * 1e9
