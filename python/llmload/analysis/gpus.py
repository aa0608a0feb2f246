"""What the GPU readings say of a cell."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from llmload.analysis import thresholds
from llmload.analysis.facts import Throttling
from llmload.analysis.verdict import Summary
from llmload.model.observation import Conditions
from llmload.model.server import GpuReading, Sample

_POWER_CAP_BITS = 0x4
#: A hardware slowdown, two kinds of heat, and the power brake.
_HEAT_BITS = 0x8 | 0x20 | 0x40 | 0x80


class TimedReading(NamedTuple):
    at_ns: int
    reading: GpuReading


def _was_busy(timeline: list[TimedReading]) -> bool:
    loads = [one.utilization for _, one in timeline if one.utilization is not None]
    return max(loads, default=100) >= thresholds.BUSY_GPU_PERCENT


def gpus_in_use(samples: Iterable[Sample], conditions: Conditions) -> list[list[TimedReading]]:
    """The readings of each GPU that is the server's, or may be since it was busy."""
    by_gpu: dict[str, list[TimedReading]] = defaultdict(list)
    for sample in samples:
        for reading in sample.gpus or []:
            by_gpu[reading.gpu].append(TimedReading(sample.gpus_ns or 0, reading))
    return [own for own in by_gpu.values() if conditions.gpus_are_the_servers or _was_busy(own)]


def are_all(gpus: list[list[TimedReading]], conditions: Conditions) -> bool:
    """The power of some of the GPUs, set against the tokens of all, would flatter the server."""
    deployment = conditions.deployment
    return len(gpus) >= deployment.gpus and not deployment.has_unread_gpus


def _watts(timeline: list[TimedReading]) -> float | None:
    energies = [(at_ns, one.energy_j) for at_ns, one in timeline if one.energy_j is not None]
    # An exporter repeats its values until it samples again, so only a changed one has a known time.
    changed_ns = [at_ns for (_, before), (at_ns, now) in pairwise(energies) if now != before]
    is_live = len(changed_ns) > 1 and len(changed_ns) == len(energies) - 1
    if is_live:
        first_ns, first_j = energies[0]
        last_ns, last_j = energies[-1]
        return (last_j - first_j) / (last_ns - first_ns) * 1e9
    if len(energies) > 1 and not changed_ns:
        return None
    fresh_from_ns = changed_ns[0] if changed_ns else 0
    powers = [one.watts for at_ns, one in timeline if one.watts and at_ns >= fresh_from_ns]
    return fmean(powers) if powers else None


def _throttled_share(timeline: list[TimedReading], bits: int) -> float:
    return fmean(bool((one.throttle_bits or 0) & bits) for _, one in timeline)


def add_gpu_figures(summary: Summary, samples: Iterable[Sample], conditions: Conditions) -> None:
    """The cell must have its total."""
    gpus = gpus_in_use(samples, conditions)
    if not gpus:
        return
    cell = summary.cell
    watts = [_watts(timeline) for timeline in gpus]
    if all(watts) and are_all(gpus, conditions):
        cell.watts = sum(filter(None, watts))
    if cell.watts and cell.total_tok_s:
        cell.tokens_per_joule = cell.total_tok_s / cell.watts

    readings = [reading for timeline in gpus for _, reading in timeline]
    loads = [one.utilization for one in readings if one.utilization is not None]
    temperatures = [one.temperature_c for one in readings if one.temperature_c is not None]
    cell.gpu_utilization = fmean(loads) if loads else None
    cell.gpu_temperature_c = max(temperatures, default=None)
    throttling = Throttling(
        by_heat=max(_throttled_share(timeline, _HEAT_BITS) for timeline in gpus),
        by_power_cap=max(_throttled_share(timeline, _POWER_CAP_BITS) for timeline in gpus),
    )
    summary.facts.append(throttling)
