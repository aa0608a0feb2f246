"""The waits between a stream's chunks, as a reader feels them and for each token."""

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.distribution import Distribution
from llmload.analysis.hidden import GUESSED
from llmload.model.cell import Cell
from llmload.model.records import Batch, Floats, Ints, Mask, ratios


def longest_gaps_ms(batch: Batch) -> Floats:
    """Of each request. NaN if it had no two chunks."""
    has_chunks = batch.chunks > 0
    first_chunks = (np.cumsum(batch.chunks) - batch.chunks)[has_chunks]
    longest = np.full(len(batch), np.nan)
    longest[has_chunks] = np.maximum.reduceat(batch.single_gaps, first_chunks) / 1e6
    return np.where(batch.chunks > 1, longest, np.nan)


def add_gaps(distribution: Distribution, batch: Batch, gaps_ns: Ints | Floats, among: Mask) -> None:
    """Of thinned requests, the long gaps count as they are, and a sample stands for the rest.

    So how many gaps pass an objective's limit is exact, however few requests have them.
    """
    if not batch.is_thinned:
        distribution.add(gaps_ns[among] / 1e6)
        return
    weights = batch.gap_weights[batch.owners]
    is_exact = (weights == 1) | (batch.single_gaps >= batch["kept_gap_ns"][batch.owners])
    distribution.add(gaps_ns[among & is_exact] / 1e6)
    rest = among & ~is_exact
    sampled = rest & (weights > 1)
    standing_in = gaps_ns[sampled if sampled.any() else rest] / 1e6
    distribution.add_standing_for(standing_in, int(batch.counts[rest].sum()))


class Gaps:
    def __init__(self) -> None:
        self.by_chunk = Distribution()
        self._by_token = Distribution()
        self._freeze_ns = 0

    def add(self, batch: Batch, among: Mask | None = None) -> None:
        has_gap = batch.follows if among is None else batch.follows & among
        add_gaps(self.by_chunk, batch, batch.single_gaps, has_gap)
        has_gap = has_gap & ~batch.equals("counted_by", GUESSED)[batch.owners]
        add_gaps(self._by_token, batch, ratios(batch.gaps, batch.tokens), has_gap)

    def note_freezes(self, batch: Batch, among: Mask) -> None:
        """A freeze counts in any request, also in one that failed."""
        self.note_wait(int(np.max(batch.single_gaps, initial=0, where=among)))

    def note_wait(self, wait_ns: int) -> None:
        self._freeze_ns = max(self._freeze_ns, wait_ns)

    def set_columns(self, cell: Cell) -> None:
        cell.latencies["gap"] = self._by_token.percentiles()
        cell.latencies["chunk_gap"] = self.by_chunk.percentiles()
        cell.freeze_ms = self._freeze_ns / 1e6 or None

    @property
    def stalled_share(self) -> float | None:
        """Of the time between chunks: what the long waits took beyond a usual one's bound."""
        usual_ms = self.by_chunk.statistic("p50")
        return self.by_chunk.share_beyond(thresholds.STALLED_GAPS * usual_ms) if usual_ms else None
