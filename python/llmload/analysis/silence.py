"""Streams that stopped delivering while the server went on, and pauses of them all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.counted_time import CountedTime
from llmload.analysis.counters import live_spans
from llmload.analysis.facts import Silence, Stall
from llmload.model.records import Batch, Ints, Records
from llmload.model.server import Sample

_BINS = 8192


class _Wait(NamedTuple):
    stream: int
    since_ns: int
    until_ns: int


class Pauses:
    def __init__(
        self, records: Records, counted: CountedTime, gap_ns: float, tokens_per_chunk: float
    ) -> None:
        self._counted = counted
        gaps = max(thresholds.SILENT_TOKENS / tokens_per_chunk, thresholds.SILENT_GAPS)
        self._long_ns = max(gaps * gap_ns, thresholds.SILENT_S * 1e9)
        self._bin_ns = (counted.end_ns - counted.start_ns) // _BINS + 1
        #: The tokens of all streams in each short stretch of the window.
        self._arrivals = np.zeros(_BINS + 1)
        self._long_waits: list[_Wait] = []
        for batch in records:
            inside = counted.in_window(batch.moments)
            bins = self._bin_of(batch.moments[inside])
            self._arrivals += np.bincount(bins, batch.tokens[inside], _BINS + 1)
            self._long_waits += self._long_waits_in(batch)

    def _bin_of(self, times: Ints) -> Ints:
        return (times - self._counted.start_ns) // self._bin_ns

    def _long_waits_in(self, batch: Batch) -> Iterator[_Wait]:
        """Before each chunk, and after each request's last."""
        heard = batch.chunks > 0
        last_chunks_ns = batch.times[np.cumsum(batch.chunks)[heard] - 1]
        streams = np.concatenate([batch["stream"][batch.owners], batch["stream"][heard]])
        since = np.concatenate([batch.times - batch.single_gaps, last_chunks_ns])
        until = np.concatenate([batch.times, batch["end_ns"][heard]])
        since = since.clip(min=self._counted.start_ns)
        until = until.clip(max=self._counted.end_ns)
        long = until - since > self._long_ns
        return map(_Wait, streams[long].tolist(), since[long].tolist(), until[long].tolist())

    def silence(self, streams: int, samples: Sequence[Sample]) -> Silence:
        """A long wait is silence if other streams, or the server's counter, went on through it."""
        arrived_by_bin = np.cumsum(self._arrivals)
        silent = []
        for wait in self._long_waits:
            # The steps at either end belong to the silent stream too, so they are left out.
            trim_ns = (wait.until_ns - wait.since_ns) // 10
            start_ns = wait.since_ns + trim_ns
            end_ns = wait.until_ns - trim_ns
            at_start, at_end = arrived_by_bin[self._bin_of(np.array([start_ns, end_ns]))]
            went_on = max(at_end - at_start, _counter_rise(samples, start_ns, end_ns))
            if went_on >= thresholds.SILENT_TOKENS / 2:
                silent.append(wait)
        longest_ns = max((wait.until_ns - wait.since_ns for wait in silent), default=0)
        return Silence(streams, len({wait.stream for wait in silent}), longest_ns / 1e9)

    def stall(self, usual_gap_ns: float) -> Stall | None:
        """A pause while streams restart is prefill, and no stall."""
        counted = self._counted
        if counted.share < thresholds.COUNTED_SHARE:
            return None
        arrivals_ns = counted.start_ns + np.flatnonzero(self._arrivals) * self._bin_ns
        moments = np.concatenate([[counted.start_ns], arrivals_ns, [counted.end_ns]])
        waits_ns = np.diff(counted.elapsed_ns(moments))
        least_ns = max(thresholds.PAUSE_GAPS * usual_gap_ns, thresholds.PAUSE_S * 1e9)
        may_be_prefill = counted.has_restart(moments[:-1] + np.diff(moments) // 2)
        is_pause = np.where(may_be_prefill, waits_ns > thresholds.STALL_S * 1e9, True)
        pauses_s = waits_ns[is_pause & (waits_ns > least_ns)] / 1e9
        longest_s = float(pauses_s.max(initial=0))
        return Stall(len(pauses_s), float(pauses_s.sum()), longest_s, counted.length_ns / 1e9)


def _counter_rise(samples: Sequence[Sample], start_ns: int, end_ns: int) -> int:
    within = (one for one in samples if start_ns <= one.sent_ns and one.received_ns <= end_ns)
    return sum(span.tokens for span in live_spans(within))
