"""Made-up observations, with times in milliseconds, and the cells that the judge makes of them."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from llmload import _core
from llmload.analysis.judge import judge
from llmload.model.cell import Place
from llmload.model.objectives import parse_objective
from llmload.model.observation import (
    Calibration,
    Conditions,
    Course,
    Meter,
    MeterSpan,
    Observation,
    Window,
)
from llmload.model.records import Records
from llmload.model.server import Deployment, EngineTraits, Sample
from llmload.model.spec import ClosedLoop, EachOnce, HoldWindow, Lane, OpenLoop, SendUntil, Spec
from llmload.store import schema

MS = 1_000_000
EPOCH = 1_800_000_000 * 10**9
PROMPT_TOKENS = 1000
#: So few that every sum crosses batches.
_BATCH_ROWS = 7


class Verdict(NamedTuple):
    status: str
    codes: set[str]


def verdict(cell):
    return Verdict(cell.status, set(cell.codes))


def valid(*codes):
    return Verdict("valid", set(codes))


def suspect(*codes):
    return Verdict("suspect", set(codes))


def failed(*codes):
    return Verdict("failed", set(codes))


def unchecked(cell):
    return {finding.code for finding in cell.unchecked}


def said(cell, code):
    (text,) = [finding.message for finding in cell.findings if finding.code == code]
    return text


def at(ms):
    return EPOCH + round(ms * MS)


def record(stream, times_ms, *, tokens=1, sent_ms=0, end_ms=None, outcome="cancelled", **more):
    times = [at(ms) for ms in times_ms]
    return {
        "stream": stream,
        "conversation": stream,
        "turn": 1,
        "due_ns": at(sent_ms),
        "start_ns": at(sent_ms),
        "sent_ns": at(sent_ms),
        "first_token_ns": times[0] if times else None,
        "end_ns": times[-1] if end_ms is None else at(end_ms),
        "chunk_ns": times,
        "chunk_tokens": [tokens] * len(times),
        "output_tokens": tokens * len(times),
        "outcome": outcome,
        "counted_by": "running",
        "prompt_tokens": PROMPT_TOKENS,
    } | more


def failure(stream, error, *, kind="stream", sent_ms=0, end_ms=50):
    return record(
        stream, [], sent_ms=sent_ms, end_ms=end_ms, outcome="error", error=error, error_kind=kind
    )


def steady(streams, step_ms=20, until_ms=11_100, **more):
    """A batched server: each step's tokens reach the streams 10 µs apart."""
    steps_ms = np.arange(100, until_ms, step_ms)
    return [record(stream, steps_ms + stream / 100, end_ms=11_100, **more) for stream in streams]


def replies(sent_ms, ttft_ms=lambda sent: 20, gap_ms=lambda sent: 20, tokens=50, **more):
    """Completed requests, whose speed may depend on when they were sent."""
    rows = []
    for sent in sent_ms:
        times_ms = sent + ttft_ms(sent) + gap_ms(sent) * np.arange(tokens)
        rows.append(record(0, times_ms, sent_ms=sent, outcome="completed", **more))
    return rows


def simulated_arrivals_ms(streams, steps, **given):
    """When the simulator's steps end, on virtual time."""
    unused = ("step_ms_per_seq", "step_ms_per_ktoken", "prefill_tok_s", "prefill_halves_at")
    speeds = dict.fromkeys(unused, 0) | given
    return np.cumsum(_core.simulated_steps_ns(json.dumps(speeds), streams, steps)) / MS


def sample(ms, width_ms=1, **counters):
    return Sample(sent_ns=at(ms), received_ns=at(ms + width_ms), **counters)


def counter(tok_s, **gauges):
    """A sample each second of the default window."""
    moments_ms = range(1003, 11_004, 1000)
    return [sample(ms, generated_tokens=round(tok_s * ms / 1000), **gauges) for ms in moments_ms]


def meter(cpu_share=0.1, stalled_s=0):
    """Over ten seconds."""
    last = Meter(now_ns=10**10, cpu_ns=round(cpu_share * 1e10), stalled_ns=round(stalled_s * 1e9))
    return MeterSpan(Meter(), last)


def records_of(rows):
    batches = pa.Table.from_pylist(rows, schema.REQUESTS).to_batches(_BATCH_ROWS)
    return Records(lambda: batches)


def _judged(
    spec,
    rows,
    samples,
    *,
    window=None,
    ending="complete",
    problem=None,
    client=None,
    calibration=None,
    gpus_are_the_servers=True,
    deployment=None,
    machines=(),
    **traits,
):
    conditions = Conditions(
        engine=EngineTraits(**traits),
        calibration=calibration or Calibration(template_tokens=30),
        gpus_are_the_servers=gpus_are_the_servers,
        deployment=deployment or Deployment(),
    )
    course = Course(
        ending=ending,
        problem=problem,
        start_ns=EPOCH,
        window=window,
        meter=client or meter(),
        machines=list(machines),
    )
    return judge(Observation(spec, conditions, course, list(samples), records_of(rows)))


def _spec(place, schedule, stop, **more):
    lane = Lane(traffic=None, schedule=schedule, longest_prompt=PROMPT_TOKENS)
    return Spec(place=place, lane=lane, stop=stop, **more)


def decode(
    rows,
    streams,
    samples=(),
    *,
    window_ms=(1003, 11_003),
    stopped_at=None,
    cold_ttft_s=None,
    drain_s=0,
    **more,
):
    """`stopped_at` is the precision that ended the window early, if one did."""
    start_ms, end_ms = window_ms
    window = Window(at(start_ms), at(end_ms), stopped_early=stopped_at is not None)
    stop = HoldWindow(
        duration_s=(end_ms - start_ms) / 1e3,
        precision=stopped_at,
        cold_ttft_s=cold_ttft_s,
        drain_s=drain_s,
    )
    spec = _spec(Place("decode", PROMPT_TOKENS, streams), ClosedLoop(streams, repeats=True), stop)
    return _judged(spec, rows, samples, window=window, **more)


def prefill(rows, samples=(), **more):
    spec = _spec(Place("prefill", PROMPT_TOKENS, 1), ClosedLoop(1), EachOnce())
    return _judged(spec, rows, samples, **more)


def _load(place, schedule, rows, samples=(), *, warmup_ms=0, duration_s=None, slo=(), **more):
    spec = _spec(place, schedule, SendUntil(warmup_s=warmup_ms / 1e3, duration_s=duration_s))
    return _judged(spec.judged_by([*map(parse_objective, slo)]), rows, samples, **more)


def closed_loop(rows, streams, **more):
    return _load(Place("load", concurrency=streams), ClosedLoop(streams), rows, **more)


def open_loop(rows, rate=10, max_in_flight=None, **more):
    return _load(
        Place("load", rate=rate), OpenLoop(rate, max_in_flight=max_in_flight), rows, **more
    )
