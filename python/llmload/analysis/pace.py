"""A fit of the time that a token takes against the streams' context.

Contexts grow through a window, and slow the server as they do. That trend is no noise, so it is
taken out before an interval. It also leads back to the rate at the context that the cell is
labelled with.
"""

import math
from dataclasses import dataclass

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.interval import relative_margin
from llmload.model.cell import Rate
from llmload.model.records import Floats, ratios

#: A part shorter than a few steps would hold some streams' contexts and not others'.
_STEPS_IN_A_PART = 4
_MOST_PARTS_IN_A_SLICE = 5


@dataclass(frozen=True)
class Pace:
    """A window in equal parts. A request's first chunk has no wait before it, and is left out."""

    tokens: Floats
    #: The sum of the waits for those tokens.
    waits_ns: Floats
    #: The sum of the contexts at which they were made.
    contexts: Floats


def parts_for(length_ns: int, step_ns: float) -> int:
    """As many as can be, so that contexts which rise and fall with restarts still differ."""
    room = length_ns / thresholds.FINE_SLICES / max(_STEPS_IN_A_PART * step_ns, 1)
    return thresholds.FINE_SLICES * int(np.clip(room, 1, _MOST_PARTS_IN_A_SLICE))


class PaceFit:
    def __init__(self, pace: Pace) -> None:
        """`pace` has at least one token, and some wait."""
        tokens = float(pace.tokens.sum())
        self.token_ns = float(pace.waits_ns.sum()) / tokens
        self.mean_context = float(pace.contexts.sum()) / tokens
        offsets = np.nan_to_num(ratios(pace.contexts, pace.tokens) - self.mean_context)
        self._context_spread = math.sqrt(float(pace.tokens @ offsets**2) / tokens)

        # A longer context is never faster, and at worst slower in proportion. Any other trend has
        # another cause, and stays in the noise.
        self._steepest = self.token_ns / max(self.mean_context, 1)
        covariance = float(offsets @ (pace.waits_ns - pace.tokens * self.token_ns)) / tokens
        self._free_slope = covariance / self._context_spread**2 if self._context_spread else 0.0
        self._slope = min(max(self._free_slope, 0.0), self._steepest)

        fitted_ns = pace.tokens * (self.token_ns + self._slope * offsets)

        def speeds(slices: int) -> Floats:
            return ratios(
                *(ns.reshape(slices, -1).sum(axis=1) for ns in (fitted_ns, pace.waits_ns))
            )

        #: Each slice's speed, as a share of what the fit gives for its contexts.
        self.speeds = speeds(thresholds.SLICES)
        #: Of the mean speed.
        self.margin = relative_margin(self.speeds, detrended=True)
        if self.margin is not None:
            # Fine slices show a slow wobble more surely, and coarse ones see it through jitter.
            finer = relative_margin(speeds(thresholds.FINE_SLICES), detrended=True)
            self.margin = max(self.margin, finer or 0.0)

    def at_context(self, context: int, streams: float) -> Rate | None:
        """The rate of that many streams; None if the window cannot support it."""
        if self.margin is None:
            return None
        distance = self.mean_context - context
        token_ns = self.token_ns - self._slope * distance
        noise_ns = self.margin * self.token_ns
        by_fit_ns = noise_ns * math.hypot(1, distance / max(self._context_spread, 1))
        freely_ns = self.token_ns - self._free_slope * distance
        # Where contexts hardly differ the fit says little, and the possible slopes say more.
        possible_ns = sorted([self.token_ns, self.token_ns - self._steepest * distance])
        longest_ns = min(max(freely_ns + by_fit_ns, token_ns + noise_ns), possible_ns[1] + noise_ns)
        shortest_ns = max(
            min(freely_ns - by_fit_ns, token_ns - noise_ns), possible_ns[0] - noise_ns
        )
        if shortest_ns * (1 + thresholds.IMPRECISE) < token_ns or token_ns <= 0:
            return None
        tok_s, low, high = (streams * 1e9 / ns for ns in (token_ns, longest_ns, shortest_ns))
        least = tok_s * thresholds.LEAST_MARGIN
        rate = Rate(tok_s, min(low, tok_s - least), max(high, tok_s + least))
        return rate if (rate.margin or 0) <= thresholds.IMPRECISE else None
