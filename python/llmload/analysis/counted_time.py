"""The part of a window in which nearly all streams were decoding."""

import math
from dataclasses import dataclass

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.records import Floats, Ints, Mask, Records


def align_window(records: Records, start_ns: int, end_ns: int, step_ns: float) -> tuple[int, int]:
    """Moves each edge back to just after one stream's last token, so that the window holds whole steps.

    A batched server gives all streams a token at once. Edges at other moments would count up to a
    step too many or too few, which is 1% of a window of a hundred steps.
    """
    times = records.gather(lambda batch: batch.times[(batch["stream"] == 0)[batch.owners]])
    aligned = np.sort(times) + settling_ns(step_ns)
    reach = min(max(2 * step_ns, (end_ns - start_ns) / 50), (end_ns - start_ns) / 2)
    edges = [int(aligned[aligned <= edge].max(initial=0)) for edge in (start_ns, end_ns)]
    if start_ns - edges[0] <= reach and end_ns - edges[1] <= reach:
        return edges[0], edges[1]
    return start_ns, end_ns


def settling_ns(step_ns: float) -> int:
    """A step's tokens take a moment to reach all streams. An edge this long after one falls between steps."""
    return int(step_ns / 4)


@dataclass(frozen=True)
class CountedTime:
    """The window cut at each start and end of decoding, as pieces (edges[i], edges[i + 1]]."""

    edges: Ints
    decoding: Ints
    counts: Mask
    #: The share of the window that would count, were there no rule for too little.
    share: float

    @classmethod
    def of(cls, first_ns: Ints, end_ns: Ints, streams: int, window: tuple[int, int]) -> "CountedTime":
        edges = np.unique(np.clip(np.concatenate([first_ns, end_ns, window]), *window))
        decoding = np.searchsorted(np.sort(first_ns), edges[:-1], "right")
        decoding -= np.searchsorted(np.sort(end_ns), edges[:-1], "right")
        counts = decoding >= math.ceil(thresholds.DECODING_SHARE * streams - 1e-9)
        share = float(np.diff(edges)[counts].sum() / (window[1] - window[0]))
        return cls(edges, decoding, counts | (share < thresholds.COUNTED_SHARE), share)

    @property
    def length_ns(self) -> int:
        return int(np.diff(self.edges)[self.counts].sum())

    def holds(self, times: Ints) -> Mask:
        return np.concatenate([[False], self.counts, [False]])[np.searchsorted(self.edges, times)]

    def elapsed_ns(self, times: Ints) -> Floats:
        """The counted time up to each moment."""
        origin = self.edges[0]
        return np.asarray(np.interp(times - origin, self.edges - origin, self._running_sum(self.counts)))

    def mean_decoding(self, slices: int = 1) -> Floats:
        """The mean number of streams decoding, in each of `slices` equal parts of the counted time."""
        cuts = np.linspace(0, self.length_ns, slices + 1)
        areas = np.interp(cuts, self._running_sum(self.counts), self._running_sum(self.decoding * self.counts))
        return np.diff(areas) / np.diff(cuts)

    def mean_decoding_in_window(self) -> float:
        return float(self._running_sum(self.decoding)[-1] / (self.edges[-1] - self.edges[0]))

    def _running_sum(self, weights: Ints | Mask) -> Floats:
        return np.concatenate([[0.0], np.cumsum(np.diff(self.edges) * weights.astype(np.float64))])
