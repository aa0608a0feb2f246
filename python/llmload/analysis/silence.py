"""Streams that stopped delivering while the server went on, and pauses of them all."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.counted_time import CountedTime
from llmload.analysis.evidence import Evidence
from llmload.analysis.records import Records
from llmload.analysis.server import Sample

_BINS = 8192


def find_silence(
    e: Evidence, records: Records, samples: Sequence[Sample], counted: CountedTime, step_ns: float
) -> None:
    start, end = int(counted.edges[0]), int(counted.edges[-1])
    long_ns = max(thresholds.SILENT_GAPS * step_ns, thresholds.SILENT_S * 1e9)
    bin_ns = (end - start) // _BINS + 1
    arrivals = np.zeros(_BINS + 1, np.int64)
    silences: list[tuple[int, int, int]] = []
    for batch in records:
        inside = batch.times[(batch.times > start) & (batch.times <= end)]
        arrivals += np.bincount((inside - start) // bin_ns, minlength=_BINS + 1)
        heard = batch.chunks > 0
        lasts = batch.times[np.cumsum(batch.chunks)[heard] - 1]
        since = np.concatenate([batch.times - batch.gaps, lasts]).clip(min=start)
        until = np.concatenate([batch.times, batch["end_ns"][heard]]).clip(max=end)
        streams = np.concatenate([batch["stream"][batch.owners], batch["stream"][heard]])
        long = until - since > long_ns
        silences += zip(streams[long].tolist(), since[long].tolist(), until[long].tolist(), strict=True)

    so_far, silent = np.cumsum(arrivals), set()
    for stream, since_ns, until_ns in silences:
        # The steps at either end belong to the silent stream too, so they are left out.
        trim = (until_ns - since_ns) // 10
        a, b = since_ns + trim, until_ns - trim
        others = so_far[(b - start) // bin_ns] - so_far[(a - start) // bin_ns]
        if max(others, _counter_rise(samples, a, b)) >= thresholds.SILENT_GAPS / 2:
            silent.add(stream)
            e.longest_silence_s = max(e.longest_silence_s, (until_ns - since_ns) / 1e9)
    e.silent_streams = len(silent)

    # A pause while streams restart is not counted time, and no stall.
    if not silent and counted.share >= thresholds.COUNTED_SHARE:
        moments = np.concatenate([[start], start + np.flatnonzero(arrivals) * bin_ns, [end]])
        pause_ns = float(np.diff(counted.elapsed_ns(moments)).max())
        e.stall_s = pause_ns / 1e9 if pause_ns > long_ns else 0.0


def _counter_rise(samples: Sequence[Sample], since_ns: int, until_ns: int) -> int:
    within = [
        sample
        for sample in samples
        if sample.get("generated_tokens") is not None
        and since_ns <= sample["sent_ns"] <= sample["received_ns"] <= until_ns
    ]
    return sum(b["generated_tokens"] - a["generated_tokens"] for a, b in pairwise(within) if a["epoch"] == b["epoch"])
