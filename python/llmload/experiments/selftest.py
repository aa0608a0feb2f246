"""What this machine's client can carry, and how exactly it times it, against the simulator."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from llmload.base import limits
from llmload.experiments.simulator import simulator
from llmload.measure.cell import measure, raise_if_stopped
from llmload.measure.core_load import usable_cores
from llmload.measure.rig import set_up
from llmload.model.cell import Place
from llmload.model.events import Doing, Listener, Remark, StagesDone
from llmload.model.lengths import Length
from llmload.model.observation import MeterSpan, Observation
from llmload.model.records import Floats, Records
from llmload.model.selftest import SelfTest, Stage
from llmload.model.settings.common import CommonSettings
from llmload.model.spec import ClosedLoop, Lane, RowTraffic, SendUntil, Spec, SyntheticTraffic
from llmload.store.recording import InMemory
from llmload.workloads.sources.base import NO_LIMIT

#: Streams, and the milliseconds between each one's tokens.
_PACED = ((128, 20), (1024, 20), (8192, 200))
_UNPACED_STREAMS = 64
_UNPACED_REPLY_TOKENS = 2000
#: Each has a prompt of its own, as in a real load: making it is part of a request's cost.
_SHORT_REQUESTS = SyntheticTraffic(
    name="selftest",
    prompt_tokens=Length.fixed(32),
    reply_tokens=Length.fixed(4),
    prefix_tokens=0,
    prefix_groups=1,
    turns=1,
    turn_tokens=0,
    think_s=0,
    context_limit=NO_LIMIT,
)
_STAGE_S = 3.0
#: With the start of its simulator, and its analysis.
_WHOLE_STAGE_S = 4.0
_ROOMY = ("--kv-tokens", "64m")
#: The simulator logs a request just after its last token.
_LOGGING_S = 0.1


class _Sent(msgspec.Struct):
    """A line of the simulator's `--send-log`."""

    id: str
    received_ns: int
    sent_ns: list[int]


@dataclass(frozen=True)
class TimingErrors:
    of_tokens_us: Floats
    of_ttft_us: Floats
    lost_tokens: int


def timing_errors(records: Records, send_log: Path) -> TimingErrors:
    """Against the simulator's own log."""
    lines = msgspec.json.Decoder(_Sent).decode_lines(send_log.read_bytes())
    logged = {line.id: line for line in lines}
    of_tokens = [np.zeros(0)]
    of_ttft = []
    lost_tokens = 0
    for batch in records:
        response_ids = batch.arrow["response_id"].to_pylist()
        sent_ns = batch["sent_ns"]
        asked = batch["intended_output_tokens"]
        for row, times in enumerate(np.split(batch.times, np.cumsum(batch.chunks)[:-1])):
            lost_tokens += int(asked[row]) - len(times)
            truth = logged.get(response_ids[row])
            if truth and len(times) == asked[row]:
                of_tokens.append(times - np.array(truth.sent_ns))
                true_ttft_ns = truth.sent_ns[0] - truth.received_ns
                of_ttft.append(times[0] - sent_ns[row] - true_ttft_ns)
    return TimingErrors(
        of_tokens_us=np.abs(np.concatenate(of_tokens)) / 1e3,
        of_ttft_us=np.abs(np.array(of_ttft, float)) / 1e3,
        lost_tokens=lost_tokens,
    )


class _MeterOnly(InMemory):
    """Millions of tokens a second would fill the memory."""

    def add(self, batches: list[pa.RecordBatch]) -> None:
        pass


def _one_prompt(streams: int, reply_tokens: int) -> Lane:
    traffic = RowTraffic(
        context=0, prompt_tokens=0, reply_tokens=reply_tokens, count=1, copies=streams
    )
    return Lane(traffic=traffic, schedule=ClosedLoop(streams, repeats=True), longest_prompt=0)


def _load(
    url: str, streams: int, lane: Lane, stop: SendUntil, recording: InMemory, listen: Listener
) -> tuple[Observation, MeterSpan]:
    spec = Spec(place=Place("load", concurrency=streams), lane=lane, stop=stop)
    seen = measure(spec, set_up(CommonSettings(url, api_key="")), recording, listen)
    raise_if_stopped(seen)
    assert seen.course.meter
    return seen, seen.course.meter


def _stage(streams: int, tok_s: float, meter: MeterSpan) -> Stage:
    cpu_ns = meter.last.cpu_ns - meter.first.cpu_ns
    return Stage(
        streams=streams,
        tok_s=tok_s,
        cpu_us_per_token=cpu_ns / max(meter.last.tokens, 1) / 1e3,
        kernel_stamped=meter.last.stamped_reads > meter.last.reads / 2,
    )


def _paced_stage(streams: int, pace_ms: int, listen: Listener) -> Stage:
    lane = _one_prompt(streams, reply_tokens=int(_STAGE_S * 1000 / pace_ms))
    stop = SendUntil(max_requests=streams)
    # Windows cannot remove the log while the simulator is still ending.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        send_log = Path(folder) / "sent.jsonl"
        with simulator("--pace", pace_ms, "--send-log", send_log, *_ROOMY) as server:
            seen, meter = _load(server.url, streams, lane, stop, InMemory(), listen)
            time.sleep(_LOGGING_S)
        errors = timing_errors(seen.records, send_log)
    tok_s_each = meter.last.paced_tokens / max(meter.last.paced_ns, 1) * 1e9
    stage = replace(_stage(streams, streams * tok_s_each, meter), lost_tokens=errors.lost_tokens)
    if not len(errors.of_tokens_us):
        return stage
    p50, p99 = np.quantile(errors.of_tokens_us, [0.5, 0.99]).tolist()
    return replace(stage, error_p50_us=p50, error_p99_us=p99)


def _unpaced_stage(streams: int, lane: Lane, listen: Listener) -> Stage:
    stop = SendUntil(duration_s=_STAGE_S)
    with simulator("--pace", 0, *_ROOMY) as server:
        _, meter = _load(server.url, streams, lane, stop, _MeterOnly(), listen)
    length_s = (meter.last.now_ns - meter.last.start_ns) / 1e9
    stage = _stage(streams, meter.last.tokens / length_s, meter)
    return replace(stage, req_s=meter.last.completed / length_s)


def _stages(most_streams: int) -> list[tuple[str, Callable[[Listener], Stage]]]:
    """Each with its name. The paced ones come first."""
    stages: list[tuple[str, Callable[[Listener], Stage]]] = []
    for wanted, pace_ms in _PACED:
        streams = min(wanted, most_streams)
        name = f"{streams:,} streams, a token every {pace_ms} ms"
        stages.append((name, partial(_paced_stage, streams, pace_ms)))
    streams = min(_UNPACED_STREAMS, most_streams)
    long = _one_prompt(streams, _UNPACED_REPLY_TOKENS)
    short = Lane(traffic=_SHORT_REQUESTS, schedule=ClosedLoop(streams), longest_prompt=0)
    for what, lane in (("streams", long), ("streams of short requests", short)):
        stages.append((f"{streams:,} {what}, unpaced", partial(_unpaced_stage, streams, lane)))
    return stages


def selftest(listen: Listener) -> SelfTest:
    most_streams = max(1, limits.most_streams())
    stages = _stages(most_streams)
    names = tuple(name for name, _ in stages)
    done: list[Stage] = []
    for name, carry_out in stages:
        listen(StagesDone(names, tuple(done), (len(stages) - len(done)) * _WHOLE_STAGE_S))
        listen(Remark(name))
        listen(Doing("starting a simulated server"))
        done.append(carry_out(listen))
    *paced, long_replies, short_requests = done
    open_files = limits.allow_open_files()
    return SelfTest(paced, long_replies, short_requests, open_files, most_streams, usable_cores())
