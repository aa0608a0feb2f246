"""The waits between a stream's chunks, as a reader feels them and for each token."""

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.distribution import Distribution
from llmload.analysis.hidden import GUESSED
from llmload.model.cell import Cell
from llmload.model.records import Batch, Floats, Mask


def longest_gaps_ms(batch: Batch) -> Floats:
    """Of each request. NaN if it had no two chunks."""
    has_chunks = batch.chunks > 0
    first_chunks = (np.cumsum(batch.chunks) - batch.chunks)[has_chunks]
    longest = np.full(len(batch), np.nan)
    longest[has_chunks] = np.maximum.reduceat(batch.single_gaps, first_chunks) / 1e6
    return np.where(batch.chunks > 1, longest, np.nan)


class Gaps:
    def __init__(self) -> None:
        self.by_chunk = Distribution()
        self._by_token = Distribution()
        self._freeze_ns = 0

    def add(self, batch: Batch, among: Mask | None = None) -> None:
        has_gap = batch.follows if among is None else batch.follows & among
        has_tokens = has_gap & ~batch.equals("counted_by", GUESSED)[batch.owners]
        for requests, weight in batch.with_every_chunk():
            is_own = requests[batch.owners] if batch.is_thinned else True
            self.by_chunk.add(batch.gaps[has_gap & is_own] / 1e6, weight)
            own = has_tokens & is_own
            self._by_token.add(batch.gaps[own] / batch.tokens[own] / 1e6, weight)
        if batch.is_thinned:
            self.by_chunk.note_max(batch.single_gaps[has_gap].max(initial=0) / 1e6)
            by_token_ns = batch.gaps[has_tokens] / batch.tokens[has_tokens]
            self._by_token.note_max(by_token_ns.max(initial=0) / 1e6)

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
