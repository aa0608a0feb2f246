"""The part of a window in which nearly all streams were decoding."""

import math
from dataclasses import dataclass

import numpy as np

from llmload.analysis import thresholds
from llmload.model.observation import Window
from llmload.model.records import Batch, Floats, Ints, Mask, Records


def settling_ns(step_ns: float) -> int:
    """A step's tokens take a moment to reach all streams. This long after one is between steps."""
    return int(step_ns / 4)


def at_whole_steps(records: Records, window: Window, step_ns: float) -> Window | None:
    """Moves each edge back to just after one stream's last token; None if that is too far.

    A batched server gives all streams a token at once. Edges at other moments would count up to a
    step too many or too few, which is 1% of a window of a hundred steps.
    """
    tokens_ns = records.gather(lambda batch: batch.times[(batch["stream"] == 0)[batch.owners]])
    between_steps = tokens_ns + settling_ns(step_ns)
    start_ns = int(between_steps[between_steps <= window.start_ns].max(initial=0))
    end_ns = int(between_steps[between_steps <= window.end_ns].max(initial=0))

    length_ns = window.end_ns - window.start_ns
    reach_ns = min(max(2 * step_ns, length_ns / 50), length_ns / 2)
    if max(window.start_ns - start_ns, window.end_ns - end_ns) > reach_ns:
        return None
    return Window(start_ns, end_ns, window.stopped_early)


@dataclass(frozen=True)
class CountedTime:
    """The window cut at each start and end of decoding, as pieces (edges[i], edges[i + 1]]."""

    edges: Ints
    #: For each piece: how many streams were decoding, and whether it counts.
    decoding: Ints
    counts: Mask
    #: The share of the window that would count, were there no rule for too little.
    share: float

    @classmethod
    def of(cls, starts_ns: Ints, ends_ns: Ints, streams: int, window: Window) -> "CountedTime":
        """From when each request began to decode, and when it ended."""
        moments = np.concatenate([starts_ns, ends_ns, [window.start_ns, window.end_ns]])
        edges = np.unique(np.clip(moments, window.start_ns, window.end_ns))
        started = np.searchsorted(np.sort(starts_ns), edges[:-1], "right")
        ended = np.searchsorted(np.sort(ends_ns), edges[:-1], "right")
        decoding = started - ended
        # Without the small term, a product a hair over a whole number would be rounded up.
        counts = decoding >= math.ceil(thresholds.DECODING_SHARE * streams - 1e-9)
        share = float(np.diff(edges)[counts].sum() / (window.end_ns - window.start_ns))
        all_of_it_counts = share < thresholds.COUNTED_SHARE
        return cls(edges, decoding, counts | all_of_it_counts, share)

    @classmethod
    def all_of(cls, start_ns: int, end_ns: int) -> "CountedTime":
        return cls(np.array([start_ns, end_ns]), np.array([1]), np.array([True]), share=1.0)

    @property
    def start_ns(self) -> int:
        return int(self.edges[0])

    @property
    def end_ns(self) -> int:
        return int(self.edges[-1])

    @property
    def length_ns(self) -> int:
        return int(np.diff(self.edges)[self.counts].sum())

    @property
    def edge_count(self) -> int:
        """How often counted time begins or ends."""
        return int(np.diff(self.counts, prepend=False, append=False).sum())

    def holds(self, times: Ints) -> Mask:
        return np.concatenate([[False], self.counts, [False]])[np.searchsorted(self.edges, times)]

    def tokens_of(self, batch: Batch) -> Floats | Ints:
        """Of each chunk, those that came in counted time."""
        return batch.tokens_within(self.holds, self.elapsed_ns)

    def has_restart(self, times: Ints) -> Mask:
        """Whether some stream was between two replies at each moment of the window."""
        pieces = (np.searchsorted(self.edges, times) - 1).clip(0, len(self.decoding) - 1)
        return np.asarray(self.decoding[pieces] < self.decoding.max())

    def in_window(self, times: Ints) -> Mask:
        return (times > self.start_ns) & (times <= self.end_ns)

    def elapsed_ns(self, times: Ints) -> Floats:
        """The counted time up to each moment."""
        # Unix nanoseconds are too large for a float to hold exactly.
        origin = self.start_ns
        return np.asarray(np.interp(times - origin, self.edges - origin, self._area(self.counts)))

    def mean_decoding(self, slices: int = 1) -> Floats:
        """The mean number of streams decoding, in each of `slices` equal parts of counted time."""
        cuts = np.linspace(0, self.length_ns, slices + 1)
        areas = np.interp(cuts, self._area(self.counts), self._area(self.decoding * self.counts))
        return np.diff(areas) / np.diff(cuts)

    def mean_decoding_in_window(self) -> float:
        return float(self._area(self.decoding)[-1] / (self.end_ns - self.start_ns))

    def _area(self, heights: Ints | Mask) -> Floats:
        """The sum over time of a height for each piece, up to each edge."""
        return np.concatenate([[0.0], np.cumsum(np.diff(self.edges) * heights.astype(np.float64))])
