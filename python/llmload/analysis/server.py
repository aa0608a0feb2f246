"""What the server's counters and the GPU readings say about a cell. A sample is a row of `server/*.arrow`."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean, median
from typing import Any

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.evidence import CountCheck, Evidence
from llmload.analysis.records import Ints, Records

Sample = dict[str, Any]
_POWER_CAP_BITS = 0x4
_HEAT_BITS = 0x8 | 0x20 | 0x40 | 0x80
#: Beyond one step, the way from the engine to its front end and to us.
_COUNTER_DELAY_NS = 5_000_000


def rise(samples: Sequence[Sample], counter: str) -> int | None:
    values = [sample[counter] for sample in samples if sample.get(counter) is not None]
    return max(0, values[-1] - values[0]) if len(values) > 1 else None


def live_spans(samples: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
    """The first and last sample of each stretch over which the live counter can be subtracted."""
    counted = (sample for sample in samples if sample.get("generated_tokens") is not None)
    runs = (list(run) for _, run in groupby(counted, lambda sample: sample["epoch"]))
    return [(run[0], run[-1]) for run in runs if len(run) > 1]


def middle_ns(sample: Sample) -> int:
    return int(sample["sent_ns"] + sample["received_ns"]) // 2


def check_counts(
    records: Records, spans: Sequence[tuple[Sample, Sample]], step_ns: float, skips_first_tokens: bool
) -> CountCheck | None:
    if not spans:
        return None
    slack = int(step_ns) + _COUNTER_DELAY_NS
    moments = np.array(
        [[(s["sent_ns"] - slack, middle_ns(s), s["received_ns"] + slack) for s in span] for span in spans], np.int64
    )
    reached = records.tokens_by(moments.ravel()).reshape(moments.shape).sum(axis=0)
    (early, start, late), (end_early, end, end_late) = reached.tolist()
    firsts = 0
    for batch in records if skips_first_tokens else ():
        first = batch["first_token_ns"][:, None]
        firsts += int(((first >= moments[:, 0, 0]) & (first <= moments[:, 1, 2])).sum())
    server = sum(last["generated_tokens"] - first["generated_tokens"] for first, last in spans)
    return CountCheck(server, end - start, max(0, end_early - late - firsts), end_late - early)


def _open_requests(records: Records, samples: Sequence[Sample], linger_ns: int) -> Ints:
    """The most requests of ours that the server could have been holding at each sample."""
    sent = np.array([sample["sent_ns"] for sample in samples])
    received = np.array([sample["received_ns"] for sample in samples])
    held = np.zeros(len(samples), np.int64)
    for batch in records:
        held += np.searchsorted(np.sort(batch["start_ns"]), received)
        held -= np.searchsorted(np.sort(batch["end_ns"]), sent - linger_ns)
    return held


def foreign_requests(records: Records, samples: Sequence[Sample], least: int = thresholds.PERSISTENT_SAMPLES) -> float:
    gauged = [sample for sample in samples if sample.get("running") is not None]
    if len(gauged) < least:
        return 0
    seen = np.array([sample["running"] + (sample.get("waiting") or 0) for sample in gauged])
    extra = seen - _open_requests(records, gauged, 4 * _COUNTER_DELAY_NS)
    over = extra[extra > 0]
    return float(np.median(over)) if len(over) >= max(least, thresholds.PERSISTENT_SHARE * len(gauged)) else 0


def count_columns(e: Evidence) -> dict[str, Any]:
    return {"server_tokens": e.counts.server, "client_tokens": e.counts.ours} if e.counts else {}


def acceptance(samples: Sequence[Sample]) -> float | None:
    if drafted := rise(samples, "draft_tokens"):
        return (rise(samples, "accepted_tokens") or 0) / drafted
    gauges = [sample["acceptance"] for sample in samples if sample.get("acceptance")]
    return median(gauges) if gauges else None


def _watts(readings: list[tuple[int, dict[str, Any]]]) -> float | None:
    energies = [(ns, reading["energy_j"]) for ns, reading in readings if reading["energy_j"] is not None]
    # An exporter repeats its last values until it samples again, so only a changed one has a known time.
    fresh = [now for before, now in zip(energies, energies[1:], strict=False) if now[1] != before[1]]  # noqa: RUF007
    if len(fresh) > 1 and len(fresh) == len(energies) - 1:
        return float((energies[-1][1] - energies[0][1]) / (energies[-1][0] - energies[0][0]) * 1e9)
    if len(energies) > 1 and not fresh:
        return None
    powers = [reading["watts"] for ns, reading in readings if reading["watts"] and (not fresh or ns >= fresh[0][0])]
    return fmean(powers) if powers else None


def gpus_in_use(samples: Sequence[Sample], known: bool) -> dict[str, list[tuple[int, dict[str, Any]]]]:
    by_gpu = defaultdict(list)
    for sample in samples:
        for reading in sample.get("gpus") or []:
            by_gpu[reading["gpu"]].append((sample["gpus_ns"], reading))

    def is_busy(readings: list[tuple[int, dict[str, Any]]]) -> bool:
        loads = [reading["utilization"] for _, reading in readings if reading["utilization"] is not None]
        return max(loads, default=100) >= thresholds.BUSY_GPU_PERCENT

    return {gpu: readings for gpu, readings in by_gpu.items() if known or is_busy(readings)}


def read_gpus(e: Evidence, samples: Sequence[Sample], tok_s: float | None) -> dict[str, Any]:
    """Notes throttling in `e`, and returns the cell's GPU columns."""
    gpus = list(gpus_in_use(samples, e.setup.gpus_are_the_servers).values())
    if not gpus:
        return {}

    def values(name: str) -> list[float]:
        return [reading[name] for readings in gpus for _, reading in readings if reading[name] is not None]

    def worst_share(bits: int) -> float:
        return max(fmean(bool((reading["throttle_bits"] or 0) & bits) for _, reading in one) for one in gpus)

    e.heat_throttled_share, e.power_capped_share = worst_share(_HEAT_BITS), worst_share(_POWER_CAP_BITS)
    each = [_watts(readings) for readings in gpus]
    watts = sum(filter(None, each)) if all(each) else None
    return {
        "watts": watts,
        "tokens_per_joule": tok_s / watts if tok_s and watts else None,
        "gpu_utilization": fmean(values("utilization")) if values("utilization") else None,
        "gpu_temperature_c": max(values("temperature_c"), default=None),
    }
