"""From settings to a workload, and from a spec's lane to its jobs.

The readers of files are imported only for a file, which spares every other run's start.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat, takewhile

from llmload.model.jobs import Job, Turn
from llmload.model.settings.load import LoadSettings
from llmload.model.share import WHOLE, Share
from llmload.model.spec import (
    AgentTraffic,
    ClosedLoop,
    DatasetTraffic,
    EmbeddingTraffic,
    Lane,
    OpenLoop,
    Replay,
    RowTraffic,
    Spec,
    SyntheticTexts,
    SyntheticTraffic,
    TraceTraffic,
)
from llmload.workloads.arrivals import offsets_ns, planned_arrivals
from llmload.workloads.mix import Makers
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import Illustrated, OwnImages, Source, Workload
from llmload.workloads.sources.embeddings import EmbeddingWorkload, SyntheticBatches
from llmload.workloads.sources.population import Joinable, PopulationSource
from llmload.workloads.sources.row import RowSource
from llmload.workloads.sources.sizing import WatchedSizing
from llmload.workloads.sources.synthetic import SyntheticSource
from llmload.workloads.sources.synthetic_sizes import SyntheticWorkload

#: Longer than it takes to read a trace of 200 turns, so that a load need not wait for them all.
_BETWEEN_AGENTS_NS = 40_000_000


def _open_dataset(settings: LoadSettings) -> Workload | None:
    if not settings.dataset:
        return None
    from llmload.workloads.sources.dataset_workload import DatasetWorkload

    return DatasetWorkload(settings, settings.dataset)


def open_workload(settings: LoadSettings) -> Workload:
    dataset = _open_dataset(settings)
    if not settings.api.generates:
        return EmbeddingWorkload(settings, dataset)
    if dataset:
        return dataset
    if settings.trace:
        from llmload.workloads.files.agent_traces import is_agent_trace
        from llmload.workloads.sources.agents import AgentWorkload
        from llmload.workloads.sources.trace import TraceWorkload

        if is_agent_trace(settings.trace):
            return AgentWorkload(settings, settings.trace)
        return TraceWorkload(settings, settings.trace)
    return SyntheticWorkload(settings)


def open_source(
    spec: Spec, makers: Makers, while_writing: Callable[[], None], share: Share = WHOLE
) -> Source:
    traffic = spec.lane.traffic
    assert traffic, "a spec that lacks its traffic can only be judged"
    seed = spec.lane.seed
    stop = spec.sending
    replays = isinstance(spec.lane.schedule, Replay)
    goes_round = not replays and bool(stop.duration_s or stop.max_requests)
    match traffic:
        case RowTraffic():
            return RowSource(traffic, makers.first, while_writing, share)
        case SyntheticTraffic():
            synthetic = SyntheticSource(traffic, makers, seed, spec.lane.population)
            return _with_any_population(spec, synthetic, WatchedSizing(synthetic), traffic.name)
        case DatasetTraffic():
            from llmload.workloads.sources.dataset import DatasetSource

            loop = spec.lane.schedule if isinstance(spec.lane.schedule, ClosedLoop) else None
            dataset = DatasetSource(traffic, makers, seed, loop, goes_round=goes_round)
            name = f"{spec.place.cell_id}/{traffic.rows_used}"
            return _with_any_population(spec, dataset, dataset, name)
        case AgentTraffic():
            from llmload.workloads.sources.agents import AgentSource

            agents = AgentSource(traffic, makers, seed, spec.lane.population, goes_round=goes_round)
            return _with_any_population(spec, agents, agents, traffic.name)
        case EmbeddingTraffic(texts=texts, batch_size=batch_size):
            if isinstance(texts, SyntheticTexts):
                return WatchedSizing(SyntheticBatches(texts, batch_size, makers, seed))
            from llmload.workloads.sources.dataset_batches import DatasetBatches

            return DatasetBatches(texts, batch_size, makers, goes_round=goes_round)
        case TraceTraffic():
            from llmload.workloads.sources.trace import TraceSource

            until = stop if replays else None
            return WatchedSizing(
                TraceSource(traffic, makers, seed, goes_round=goes_round, replay_until=until)
            )


def _with_any_population(spec: Spec, joinable: Joinable, later: Source, name: str) -> Source:
    loop = spec.lane.schedule
    if not (isinstance(loop, ClosedLoop) and loop.population):
        return later
    return PopulationSource(joinable, later, loop.streams, loop.population.token_s, name)


def own_images_of(source: Source, conversations: int) -> OwnImages:
    own = source.later if isinstance(source, PopulationSource) else source
    return own.own_images(conversations) if isinstance(own, Illustrated) else OwnImages()


def intruder_of(spec: Spec, maker: RequestMaker) -> Job | None:
    traffic = spec.intruder.traffic if spec.intruder else None
    if not isinstance(traffic, SyntheticTraffic):
        return None
    prompt = maker.prompts.write(traffic.name, traffic.prompt_tokens.must_fit, check=True)
    return Job([maker.turn(prompt, traffic.reply_tokens.must_fit)])


def starts_gradually(lane: Lane) -> bool:
    """Whether a closed loop begins before all of its streams have a job."""
    is_cold = isinstance(lane.schedule, ClosedLoop) and not lane.population
    return is_cold and isinstance(lane.traffic, AgentTraffic)


def _spread_out(jobs: Iterator[Job], lane: Lane, streams: int, share: Share) -> Iterator[Job]:
    """Users who start from their first turn do so one after another, over one pause."""
    between_ns = _BETWEEN_AGENTS_NS if starts_gradually(lane) else 0
    own_streams = share.count_below(streams)
    stream = 0
    for job in jobs:
        step_ns = max(job.turns[0].think_ns // streams, between_ns)
        firsts = min(job.copies, own_streams - stream) if step_ns else 0
        for own in range(stream, stream + firsts):
            yield job._replace(offset_ns=share.number(own) * step_ns, copies=1)
        if job.copies > firsts:
            yield job._replace(copies=job.copies - firsts) if firsts else job
        stream = min(stream + job.copies, own_streams)


def _conversations(jobs: Iterator[Job]) -> Iterator[list[Turn]]:
    """A job gives one for each of its copies."""
    return chain.from_iterable(repeat(job.turns, job.copies) for job in jobs)


def _offsets_ns(spec: Spec, loop: OpenLoop) -> Iterator[int]:
    """Of the whole load, which has one schedule however many machines send it."""
    turns = spec.lane.turns.mean if spec.lane.turns else 1
    return offsets_ns(loop, spec.lane.seed, planned_arrivals(loop.rate, spec.sending, turns))


def own_max_requests(spec: Spec, share: Share) -> int | None:
    """A machine's part of the requests that may follow the warm-up."""
    loop, stop = spec.lane.schedule, spec.sending
    if stop.max_requests is None or share.machines == 1 or isinstance(loop, Replay):
        # A trace's source ends by itself at that count, of all machines' rows.
        return stop.max_requests
    first = 0
    if isinstance(loop, OpenLoop):
        first = sum(1 for _ in takewhile(lambda ns: ns < stop.warmup_ns, _offsets_ns(spec, loop)))
    return share.count_below(first + stop.max_requests) - share.count_below(first)


def scheduled_jobs(spec: Spec, source: Source, share: Share) -> Iterator[Job]:
    """No more than the stop rule can use; in an open loop, each with its due time."""
    jobs = source.jobs(share)
    if not spec.sending.warmup_s:
        jobs = islice(jobs, own_max_requests(spec, share))
    loop = spec.lane.schedule
    if isinstance(loop, ClosedLoop) and spec.intruder:
        return map(Job, islice(_conversations(jobs), share.count_below(loop.streams)))
    if isinstance(loop, ClosedLoop) and not loop.population:
        return _spread_out(jobs, spec.lane, loop.streams, share)
    if not isinstance(loop, OpenLoop):
        return jobs
    own_offsets_ns = (offset_ns for _, offset_ns in share.own_of(_offsets_ns(spec, loop)))
    return map(Job, _conversations(jobs), own_offsets_ns)
