"""From settings to a workload, and from a spec's lane to its jobs.

The readers of files are imported only for a file, which spares every other run's start.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat

from llmload.model.jobs import Job
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import (
    DatasetTraffic,
    OpenLoop,
    Replay,
    RowTraffic,
    Spec,
    SyntheticTraffic,
    TraceTraffic,
)
from llmload.workloads.arrivals import offsets_ns, planned_arrivals
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import Source, Workload
from llmload.workloads.sources.row import RowSource
from llmload.workloads.sources.sizing import WatchedSizing
from llmload.workloads.sources.synthetic import SyntheticSource, SyntheticWorkload


def open_workload(settings: LoadSettings) -> Workload:
    if settings.dataset:
        from llmload.workloads.sources.dataset import DatasetWorkload

        return DatasetWorkload(settings, settings.dataset)
    if settings.trace:
        from llmload.workloads.sources.trace import TraceWorkload

        return TraceWorkload(settings, settings.trace)
    return SyntheticWorkload(settings)


def open_source(spec: Spec, maker: RequestMaker, while_writing: Callable[[], None]) -> Source:
    traffic = spec.lane.traffic
    assert traffic, "a spec that lacks its traffic can only be judged"
    seed = spec.lane.seed
    stop = spec.sending
    replays = isinstance(spec.lane.schedule, Replay)
    goes_round = not replays and bool(stop.duration_s or stop.max_requests)
    match traffic:
        case RowTraffic():
            return RowSource(traffic, maker, while_writing)
        case SyntheticTraffic():
            return WatchedSizing(SyntheticSource(traffic, maker, seed))
        case DatasetTraffic():
            from llmload.workloads.sources.dataset import DatasetSource

            return DatasetSource(traffic, maker, seed, goes_round=goes_round)
        case TraceTraffic():
            from llmload.workloads.sources.trace import TraceSource

            until = stop if replays else None
            return WatchedSizing(
                TraceSource(traffic, maker, seed, goes_round=goes_round, replay_until=until)
            )


def scheduled_jobs(spec: Spec, source: Source) -> Iterator[Job]:
    """No more than the stop rule can use; in an open loop, each with its due time."""
    jobs = source.jobs()
    stop = spec.sending
    if stop.max_requests and not stop.warmup_s:
        jobs = islice(jobs, stop.max_requests)
    loop = spec.lane.schedule
    if not isinstance(loop, OpenLoop):
        return jobs
    traffic = spec.lane.traffic
    turns = traffic.turns if isinstance(traffic, SyntheticTraffic | DatasetTraffic) else 1
    offsets = offsets_ns(loop, spec.lane.seed, planned_arrivals(loop.rate, stop, turns))
    conversations = chain.from_iterable(repeat(job.turns, job.copies) for job in jobs)
    return map(Job, conversations, offsets)
