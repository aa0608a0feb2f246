"""Request records as numpy arrays, a batch at a time, so that memory does not grow with a run."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Batch:
    """Some requests. `batch["name"]` is a column of whole numbers, with 0 for null."""

    def __init__(self, arrow: pa.RecordBatch) -> None:
        self.arrow = arrow

    def __len__(self) -> int:
        return int(self.arrow.num_rows)

    def __getitem__(self, name: str) -> Ints:
        column = self.arrow[name]
        return np.asarray(column.fill_null(0) if column.null_count else column, np.int64)

    def has(self, name: str) -> Mask:
        return np.asarray(self.arrow[name].is_valid(), np.bool_)

    def equals(self, name: str, value: str) -> Mask:
        import pyarrow.compute as pc

        # Left to infer the type, pyarrow takes some thirty times as long.
        is_equal = pc.equal(self.arrow[name], pa.scalar(value, pa.string()))
        return np.asarray(is_equal.fill_null(False), np.bool_)

    def matches(self, name: str, pattern: str) -> Mask:
        import pyarrow.compute as pc

        found = pc.match_substring_regex(self.arrow[name], pattern)
        return np.asarray(found.fill_null(False), np.bool_)

    def where(self, mask: Mask) -> "Batch":
        return self if mask.all() else Batch(self.arrow.filter(mask))

    def with_columns(self, **columns: object) -> "Batch":
        """These replace its own."""
        own = {name: self.arrow[name] for name in self.arrow.schema.names}
        return Batch(pa.record_batch(own | columns))

    def completed(self) -> "Batch":
        return self.where(self.equals("outcome", "completed"))

    def texts(self, name: str) -> list[str]:
        """The values of a column of text, without its nulls."""
        return list(self.arrow[name].drop_null().to_pylist())

    @cached_property
    def prompt_sizes(self) -> Ints:
        """By the server's count, or else as they were meant."""
        counted = self["prompt_tokens"]
        return np.where(counted > 0, counted, self["intended_prompt_tokens"])

    @cached_property
    def times(self) -> Ints:
        """The arrival of every chunk, request after request."""
        return np.asarray(self.arrow["chunk_ns"].flatten(), np.int64)

    @cached_property
    def tokens(self) -> Ints:
        """The tokens of every chunk."""
        return np.asarray(self.arrow["chunk_tokens"].flatten(), np.int64)

    @cached_property
    def chunks(self) -> Ints:
        """How many chunks each request has, as they are stored."""
        return np.asarray(self.arrow["chunk_ns"].value_lengths(), np.int64)

    @cached_property
    def is_thinned(self) -> bool:
        """Whether a stored chunk may stand for several."""
        return bool(self.arrow["chunk_counts"].null_count < len(self))

    @cached_property
    def counts(self) -> Ints:
        """How many of the chunks that came each stored one stands for."""
        stored = np.asarray(self.arrow["chunk_counts"].flatten(), np.int64)
        if len(stored) == len(self.times):
            return stored
        counts = np.ones(len(self.times), np.int64)
        counts[np.repeat(self.has("chunk_counts"), self.chunks)] = stored
        return counts

    @cached_property
    def chunks_received(self) -> Ints:
        """How many chunks each request had."""
        return self.per_request(self.counts).astype(np.int64) if self.is_thinned else self.chunks

    @cached_property
    def single_gaps(self) -> Ints:
        """As `gaps`, with their mean where chunks were merged. A long one never is."""
        return (self.gaps / self.counts).astype(np.int64) if self.is_thinned else self.gaps

    @cached_property
    def moments(self) -> Ints:
        """As `times`, with their middle where chunks were merged. Count tokens in time by these."""
        return self.times - (self.gaps - self.single_gaps) // 2 if self.is_thinned else self.times

    @cached_property
    def mean_gaps_ns(self) -> Floats:
        """Of each request. NaN if it had no two chunks."""
        return ratios(self.per_request(self.gaps), self.chunks_received - 1)

    def tokens_within(
        self, holds: Callable[[Ints], Mask], elapsed_ns: Callable[[Ints], Floats]
    ) -> Floats | Ints:
        """Of each chunk, in some time. `elapsed_ns` gives how much of that lies before a moment."""
        inside = self.tokens * holds(self.times)
        if not self.is_thinned:
            return inside
        merged = self.counts > 1
        # Each of the merged chunks came at a moment, and stands for half a gap on either side.
        ends_ns = self.times[merged] + self.single_gaps[merged] // 2
        lengths_ns = self.gaps[merged]
        shares = ratios(elapsed_ns(ends_ns) - elapsed_ns(ends_ns - lengths_ns), lengths_ns)
        spread = inside.astype(np.float64)
        spread[merged] = np.where(lengths_ns > 0, shares * self.tokens[merged], inside[merged])
        return spread

    @cached_property
    def gap_weights(self) -> Ints:
        """How many requests each stands for where every chunk matters: 0 if its own were merged."""
        return np.where(self.has("gap_weight"), self["gap_weight"], 1)

    def wait_ms(self, start: str, end: str) -> Floats:
        """Between two of each request's times. NaN if it never reached the second."""
        return np.where(self.has(end), (self[end] - self[start]) / 1e6, np.nan)

    @cached_property
    def owners(self) -> Ints:
        """The row of each chunk's request."""
        return np.repeat(np.arange(len(self)), self.chunks)

    @cached_property
    def follows(self) -> Mask:
        """Whether each chunk has one before it in its request."""
        return np.diff(self.owners, prepend=-1) < 1

    @cached_property
    def gaps(self) -> Ints:
        """The time since the request's previous chunk; 0 for its first."""
        return np.where(self.follows, np.diff(self.times, prepend=0), 0)

    @cached_property
    def contexts(self) -> Floats:
        """The mean context at which each chunk's tokens were made."""
        made_before = np.cumsum(self.tokens) - self.tokens
        before_request = np.maximum.accumulate(np.where(self.follows, 0, made_before))
        own_before = made_before - before_request
        return np.asarray(self.prompt_sizes[self.owners] + own_before + (self.tokens - 1) / 2)

    def per_request(self, values: Ints | Floats) -> Floats:
        """Sums a value of each chunk."""
        has_chunks = self.chunks > 0
        first_chunks = (np.cumsum(self.chunks) - self.chunks)[has_chunks]
        sums = np.zeros(len(self))
        sums[has_chunks] = np.add.reduceat(values, first_chunks)
        return sums

    def token_gap_ns(self, among: Mask | None = None) -> Floats:
        """Each request's (last - first arrival) / tokens after the first arrival.

        NaN if it has no two arrivals. With `among`, only those chunks count.
        """
        if among is None:
            return self._whole_token_gap_ns
        return self._token_gap_ns(self.follows & among & np.roll(among, 1))

    @cached_property
    def _whole_token_gap_ns(self) -> Floats:
        return self._token_gap_ns(self.follows)

    def _token_gap_ns(self, later: Mask) -> Floats:
        gaps = self.gaps * later
        if (later & (gaps == 0)).any():
            # Chunks that share the first one's time are part of the first arrival.
            elapsed = np.cumsum(gaps)
            elapsed_at_first = np.maximum.accumulate(np.where(self.follows, 0, elapsed))
            later = later & (elapsed > elapsed_at_first)
        return ratios(self.per_request(gaps), self.per_request(self.tokens * later))


class Records:
    """One cell's records. Each iteration reads them anew."""

    def __init__(self, read: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Batch]:
        return (Batch(arrow) for arrow in self._read() if arrow.num_rows)

    def is_empty(self) -> bool:
        return next(iter(self), None) is None

    def followed_by(self, later: "Records") -> "Records":
        return Records(lambda: (batch.arrow for part in (self, later) for batch in part))

    def where(self, pick: Callable[[Batch], Mask]) -> "Records":
        return Records(lambda: (batch.where(pick(batch)).arrow for batch in self))

    def completed(self) -> "Records":
        return Records(lambda: (batch.completed().arrow for batch in self))

    def gather(self, pick: Callable[[Batch], NDArray[Any]]) -> NDArray[Any]:
        """A value for each request. Only for cells whose requests are few beside their tokens."""
        # A column is only a view, which would keep its whole batch in memory.
        parts = [pick(batch).copy() for batch in self]
        return np.concatenate(parts or [np.zeros(0, np.int64)])

    def column(self, name: str) -> Ints:
        return self.gather(lambda batch: batch[name])

    def errors(self) -> Iterator[str]:
        """The message of each request that failed."""
        return (error for batch in self for error in batch.texts("error"))

    def tokens_by(self, moments: Ints) -> Ints:
        """How many tokens had arrived by each moment."""
        order = np.argsort(moments)
        between_moments = np.zeros(len(moments) + 1)
        for batch in self:
            if not len(batch.times):
                continue
            first, last = np.searchsorted(
                moments[order], [batch.moments.min(), batch.moments.max()]
            )
            if first == last:
                # As for most batches of a long cell.
                between_moments[first] += batch.tokens.sum()
                continue
            places = np.searchsorted(moments[order], batch.moments)
            between_moments += np.bincount(places, batch.tokens, len(between_moments))
        arrived = np.empty(len(moments), np.int64)
        arrived[order] = np.cumsum(between_moments)[:-1]
        return arrived


def median(values: Floats | Ints) -> float | None:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else None


def ratios(numerators: Floats | Ints, denominators: Floats | Ints) -> Floats:
    """NaN where the denominator is not positive."""
    result = np.full(len(numerators), np.nan)
    np.divide(numerators, denominators, out=result, where=denominators > 0)
    return result
