"""A spec, in the terms of the core."""

import os

from msgspec import Struct, structs

from llmload.base import limits
from llmload.measure.sender import Sender, Terms
from llmload.model.jobs import ENDLESS
from llmload.model.share import WHOLE, Share
from llmload.model.spec import ClosedLoop, OpenLoop, Spec
from llmload.workloads.lanes import own_max_requests

_MOST_WORKERS = 16
#: An open loop starts with connections for this much of its schedule, and opens more as needed.
_CONNECTED_AHEAD_S = 0.25
_MOST_CONNECTED_AHEAD = 512


class CoreLoad(Struct, frozen=True, kw_only=True):
    """The core's `Load`, which explains each field."""

    cell_id: str
    timeout_ns: int
    first_request_id: int = 0
    share: Share = WHOLE
    starts_with_others: bool = False
    streams: int | None = 1
    repeat: bool = False
    scheduled: bool = False
    connections: int = 1
    max_connections: int | None = None
    warmup_ns: int = 0
    send_for_ns: int | None = None
    min_requests: int = 0
    max_requests: int | None = None
    tokens_per_chunk: float = 1.0
    has_tokenizer: bool = False
    workers: int = 1
    max_workers: int = 1
    may_use_ring: bool = False


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _streams_and_connections(spec: Spec, share: Share) -> tuple[int | None, int]:
    """The most conversations at once, and the connections to open before the first."""
    schedule = spec.lane.schedule
    if isinstance(schedule, ClosedLoop):
        streams = share.count_below(schedule.streams + bool(spec.intruder))
        if schedule.population and schedule.population.has_pauses:
            # A server would close most of them as idle before their users had spoken.
            return streams, min(streams, _MOST_CONNECTED_AHEAD)
        return streams, streams
    cap = share.count_below(schedule.max_in_flight) if schedule.max_in_flight else None
    rate = schedule.rate / share.machines if isinstance(schedule, OpenLoop) else 0
    return cap, min(1 + int(rate * _CONNECTED_AHEAD_S), _MOST_CONNECTED_AHEAD)


def whole_load(spec: Spec, terms: Terms) -> CoreLoad:
    """What a stop rule reads of it. No machine could send it, if it is too large for one."""
    schedule, stop = spec.lane.schedule, spec.sending
    streams, _ = _streams_and_connections(spec, WHOLE)
    longest_prompt = max(lane.longest_prompt for lane in (spec.lane, spec.intruder) if lane)
    return CoreLoad(
        cell_id=spec.place.cell_id,
        timeout_ns=int(terms.timeout_s(longest_prompt) * 1e9),
        first_request_id=terms.first_request_id,
        streams=streams,
        repeat=isinstance(schedule, ClosedLoop) and schedule.repeats,
        scheduled=not isinstance(schedule, ClosedLoop),
        warmup_ns=stop.warmup_ns,
        send_for_ns=int(stop.duration_s * 1e9) if stop.duration_s else None,
        min_requests=stop.min_requests,
        tokens_per_chunk=terms.tokens_per_chunk,
    )


def core_load(spec: Spec, share: Share, sender: Sender, *, is_alone: bool) -> CoreLoad:
    """A machine that is not alone waits to be told the start, and that enough has been sent."""
    whole = whole_load(spec, sender.terms)
    fixed_workers = sender.terms.workers
    streams, connections = _streams_and_connections(spec, share)
    max_requests = own_max_requests(spec, share)
    most_open = min(streams or limits.MAX_STREAMS, max_requests or limits.MAX_STREAMS)
    useful_workers = min(usable_cores(), _MOST_WORKERS, streams or _MOST_WORKERS)
    open_files = connections if whole.scheduled else streams or 1
    max_workers = fixed_workers or min(useful_workers, limits.most_workers(open_files))
    return structs.replace(
        whole,
        share=share,
        starts_with_others=not is_alone,
        streams=streams,
        connections=min(connections, most_open),
        max_connections=limits.most_streams(max_workers) if streams is None else None,
        min_requests=ENDLESS if whole.min_requests and share.machines > 1 else whole.min_requests,
        max_requests=max_requests,
        workers=fixed_workers or 1,
        max_workers=max_workers,
        may_use_ring=sender.may_use_ring,
    )
