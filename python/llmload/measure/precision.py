"""What `--precision` asks of a window that is still open, from readings of the meter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.pace import Pace, PaceFit, parts_for
from llmload.model.observation import Meter
from llmload.model.records import ratios

#: The stored interval will have slightly other slices, so it must be tight however they fall.
_READINGS_LEFT_OFF = ((0, 0), (1, 2), (2, 1))
#: The rate is still climbing if the first slice is slower than the later half by this share...
_CLIMB = 0.005
#: ...and by this many times the noise between later slices.
_CLIMB_DEVIATIONS = 6


@dataclass(frozen=True)
class LivePace:
    context: int
    #: The meter counts chunks where the server gives no running count.
    tokens_per_count: float = 1.0

    def is_precise(self, readings: Sequence[Meter], precision: float) -> bool:
        """Whether the window so far gives the rate that closely."""
        if readings[-1].now_ns - readings[0].now_ns < thresholds.MIN_PRECISE_WINDOW_S * 1e9:
            return False
        for at_start, at_end in _READINGS_LEFT_OFF:
            fit = self._fit(readings[at_start : len(readings) - at_end])
            if fit is None or fit.margin is None or not np.isfinite(fit.speeds).all():
                return False
            at_context = fit.at_context(self.context, streams=1)
            margin = max(fit.margin, (at_context.margin or 0) if at_context else 0)
            if margin * thresholds.EARLY_STOP_WIDENING > precision:
                return False
        return True

    def is_climbing(self, readings: Sequence[Meter]) -> bool:
        """Whether the window began before the server had reached its speed."""
        fit = self._fit(readings)
        if fit is None or not np.isfinite(fit.speeds).all():
            return False
        later = fit.speeds[len(fit.speeds) // 2 :]
        # Differences leave out a climb that goes on through the later half.
        noise = float(np.diff(later).std(ddof=1)) / np.sqrt(2)
        return bool(later.mean() - fit.speeds[0] > max(_CLIMB, _CLIMB_DEVIATIONS * noise))

    def _fit(self, readings: Sequence[Meter]) -> PaceFit | None:
        if len(readings) < thresholds.SLICES:
            return None
        series = [
            (
                one.now_ns,
                one.paced_tokens,
                one.paced_ns,
                one.tokens - one.ended_tokens,
                one.decoding,
            )
            for one in readings
        ]
        times, paced_tokens, paced_ns, open_tokens, decoding = np.array(series).T
        tokens, waits_ns = np.diff(paced_tokens), np.diff(paced_ns)
        if not (tokens.any() and waits_ns.any()):
            return None
        made = np.nan_to_num(ratios(open_tokens, decoding)) * self.tokens_per_count
        contexts = self.context + (made[1:] + made[:-1]) / 2

        length_ns = int(times[-1] - times[0])
        parts = parts_for(length_ns, waits_ns.sum() / tokens.sum())
        places = (times[1:] - times[0] - 1).clip(min=0) * parts // length_ns
        sums = [np.bincount(places, one, parts) for one in (tokens, waits_ns, tokens * contexts)]
        return PaceFit(Pace(*np.array(sums, np.float64)))
