"""The figures of a load cell: one closed or open loop, run to its end."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from llmload.analysis import server, thresholds, trend
from llmload.analysis.distribution import Distribution
from llmload.analysis.evidence import ClientUse, Evidence, Setup
from llmload.analysis.findings import verdict
from llmload.analysis.interval import relative_margin, total_columns
from llmload.analysis.objectives import Objective
from llmload.analysis.records import Batch, Floats, Ints, Records, ratios

_METRICS = ("ttft", "answer", "itl", "latency", "ttft_from_due", "latency_from_due")


@dataclass(frozen=True)
class Loop:
    #: The end of the warm-up. Requests due earlier are left out, but for the work done on them after it.
    start_ns: int
    #: The number of streams of a closed loop; None for an open one.
    streams: int | None
    objectives: Sequence[Objective] = ()

    def judged(self, objective: Objective) -> str:
        """In an open loop a user waits from the due time, whenever the request left."""
        from_due = self.streams is None and objective.metric != "itl"
        return f"{objective.metric}_from_due" if from_due else objective.metric


def _latencies_ms(batch: Batch) -> dict[str, Floats]:
    def between(start: str, end: str) -> Floats:
        return np.where(batch.has(end), (batch[end] - batch[start]) / 1e6, np.nan)

    return {
        "ttft": between("sent_ns", "first_token_ns"),
        "answer": between("sent_ns", "first_answer_ns"),
        "itl": batch.token_gap_ns() / 1e6,
        "latency": between("sent_ns", "end_ns"),
        "ttft_from_due": between("due_ns", "first_token_ns"),
        "latency_from_due": between("due_ns", "end_ns"),
    }


def _prompt_sizes(batch: Batch) -> Ints:
    return np.where(batch.has("prompt_tokens"), batch["prompt_tokens"], batch["intended_prompt_tokens"])


class _Group:
    """Running sums over completed requests: all of a cell's, or one turn's."""

    def __init__(self) -> None:
        self.requests = self.prompt_tokens = self.output_tokens = self.cached_tokens = self.told_prompt_tokens = 0
        self.intended_cached = 0
        self.spread = {metric: Distribution() for metric in _METRICS}

    def add(self, batch: Batch, latencies: dict[str, Floats]) -> None:
        sizes = _prompt_sizes(batch)
        self.requests += len(batch)
        self.prompt_tokens += int(sizes.sum())
        self.output_tokens += int(batch["output_tokens"].sum())
        self.cached_tokens += int(batch["cached_tokens"].sum())
        self.told_prompt_tokens += int(sizes[batch.has("cached_tokens")].sum())
        self.intended_cached += int(batch["intended_cached_tokens"].sum())
        for metric, values in latencies.items():
            self.spread[metric].add(values)

    @property
    def cached_share(self) -> float | None:
        return self.cached_tokens / self.told_prompt_tokens if self.told_prompt_tokens else None

    def turn_row(self, turn: int) -> dict[str, Any]:
        medians = {f"{metric}_p50_ms": self.spread[metric].statistic("p50") for metric in ("ttft", "itl", "latency")}
        sizes = {"prompt_tokens": self.prompt_tokens / self.requests, "cached_share": self.cached_share}
        return {
            "turn": turn,
            "requests": self.requests,
            "ttft_p99_ms": self.spread["ttft"].statistic("p99"),
            **sizes,
            **medians,
        }


class _Work:
    """What the server did after the warm-up for requests that completed, whenever they began.
    Leaving out those begun in the warm-up would leave out their tokens and keep their time."""

    def __init__(self, start_ns: int) -> None:
        self._start_ns = start_ns
        self.requests = 0.0
        self.prompt_tokens = self.output_tokens = self.decoding_ns = 0

    def add(self, done: Batch) -> None:
        after = done.times > self._start_ns
        tokens = done.per_request(done.tokens * after)
        ended = done["end_ns"] > self._start_ns
        self.requests += float(np.where(done["output_tokens"] > 0, ratios(tokens, done["output_tokens"]), ended).sum())
        self.prompt_tokens += int(_prompt_sizes(done)[done["first_token_ns"] > self._start_ns].sum())
        self.output_tokens += int(tokens.sum())
        self.decoding_ns += int(np.minimum(done.gaps, done.times - self._start_ns)[after].sum())


class _Span:
    def __init__(self) -> None:
        self.count, self.first, self.last = 0, 2**63 - 1, 0

    def add(self, times: Any) -> None:
        if len(times):
            self.count += len(times)
            self.first, self.last = min(self.first, int(times.min())), max(self.last, int(times.max()))

    @property
    def rate(self) -> float | None:
        return (self.count - 1) / (self.last - self.first) * 1e9 if self.last > self.first else None


class _Tally:
    """One pass over the records, in flat memory."""

    def __init__(self, e: Evidence, loop: Loop) -> None:
        self.e, self.loop = e, loop
        self.all, self.turns = _Group(), defaultdict[int, _Group](_Group)
        self.gaps, self.send_lag = Distribution(), Distribution()
        self.due, self.sent, self.ends = _Span(), _Span(), _Span()
        self.work, self.all_ends = _Work(loop.start_ns), _Span()
        self.good = self.late_ns = self.all_prompt_tokens = 0

    def measured(self, batch: Batch) -> Batch:
        return batch.where(batch["due_ns"] + batch["held_ns"] >= self.loop.start_ns)

    def add(self, batch: Batch) -> None:
        self.all_prompt_tokens += int(batch["prompt_tokens"].sum())
        completed = batch.where(batch.equals("outcome", "completed"))
        self.work.add(completed)
        self.all_ends.add(batch["end_ns"])
        batch = self.measured(batch)
        self.e.read(batch, final_counts_suffice=True)
        opening = batch["turn"] == 1
        late_ns = batch["start_ns"] - batch["due_ns"] - batch["held_ns"]
        self.late_ns += int(late_ns.sum())
        self.send_lag.add(late_ns / 1e6)
        self.due.add(batch["due_ns"][opening])
        self.sent.add(batch["sent_ns"][opening & batch.has("sent_ns")])
        self.ends.add(batch["end_ns"])

        done = self.measured(completed)
        latencies = _latencies_ms(done)
        self.all.add(done, latencies)
        self.gaps.add(done.gaps[done.follows] / done.tokens[done.follows] / 1e6)
        good = done["output_tokens"] > 0
        for objective in self.loop.objectives:
            # A reply of one token has no time between tokens, and so breaks no limit on it.
            good &= ~(latencies[self.loop.judged(objective)] >= objective.limit_ms)
        self.good += int(good.sum())
        turns = done["turn"]
        for turn in np.unique(turns).tolist():
            mine = turns == turn
            self.turns[turn].add(done.where(mine), {name: latencies[name][mine] for name in ("ttft", "itl", "latency")})

    @property
    def can_judge(self) -> bool:
        counts = [self.all.spread[self.loop.judged(objective)].count for objective in self.loop.objectives]
        return bool(counts) and all(counts)

    def objective_rows(self) -> list[dict[str, Any]]:
        rows = []
        for objective in self.loop.objectives:
            spread = self.all.spread[self.loop.judged(objective)]
            value = spread.statistic(objective.statistic, self.e.errors.total())
            met = value is not None and value < objective.limit_ms
            rows.append(
                {
                    "objective": str(objective),
                    "limit_ms": objective.limit_ms,
                    "value_ms": None if value == math.inf else value,
                    "met": met,
                }
            )
        return rows

    def closed_loop_margin(self, records: Records) -> float | None:
        """A closed loop's rate is its streams times tokens over latency, which the start and the drain leave alone."""
        tokens, waits = np.zeros(thresholds.SLICES), np.zeros(thresholds.SLICES)
        for batch in records:
            done = (batch := self.measured(batch)).where(batch.equals("outcome", "completed"))
            place = ((done["end_ns"] - self.ends.first) / (self.ends.last - self.ends.first + 1) * len(tokens)).astype(
                int
            )
            tokens += np.bincount(place, done["output_tokens"], len(tokens))
            waits += np.bincount(place, done["end_ns"] - done["due_ns"], len(tokens))
        return relative_margin(ratios(tokens, waits))


def analyse_load(
    records: Records, samples: Sequence[server.Sample], loop: Loop, setup: Setup, client: ClientUse | None = None
) -> dict[str, Any]:
    e = Evidence(setup, loop.streams, client=client)
    tally = _Tally(e, loop)
    for batch in records:
        tally.add(batch)
    done, work = tally.all, tally.work
    e.only_warm_up = tally.all_ends.count > 0 and not e.requests
    figures: dict[str, Any] = {
        "completed_requests": done.requests,
        "failed_requests": e.errors.total(),
        "errors": [{"kind": kind, "count": count} for kind, count in e.errors.most_common()],
        "objectives": tally.objective_rows() or None,
    }
    if not done.output_tokens:
        return figures | verdict(e, measured=False) | e.client_columns()

    length_s = (tally.all_ends.last - loop.start_ns) / 1e9
    total, itl_ms = work.output_tokens / length_s, done.spread["itl"].statistic("p50")
    if loop.streams:
        e.idle_stream_s = tally.late_ns / loop.streams / 1e9
    else:
        e.offered_rate, e.achieved_rate = tally.due.rate, tally.sent.rate
        e.send_lag_p99_ms = tally.send_lag.statistic("p99")
        e.sending_s = (tally.due.last - tally.due.first) / 1e9
        if done.requests >= thresholds.TREND_REQUESTS and e.sending_s > 0:
            reply_tokens = done.output_tokens / done.requests
            e.waits_s = trend.waits_by_part_s(records, tally.due.first, tally.due.last, reply_tokens).tolist()
    # Full load lasts from when the first request ends, and the server has filled up, until the last is sent.
    full = np.array([max(tally.all_ends.first, loop.start_ns), tally.sent.last])
    if (full_s := (full[1] - full[0]) / 1e9) >= max(thresholds.FULL_LOAD_S, thresholds.FULL_LOAD_SHARE * length_s):
        e.full_load_tok_s = (float(np.diff(records.tokens_by(full))[0] / full_s), total)
    # Only a counter that ran through the whole cell: short requests end between the samples of any other.
    spans = [span for span in server.live_spans(samples) if span[0] is samples[0]]
    e.counts = server.check_counts(records, spans, (itl_ms or 0) * 1e6, setup.counter_skips_first_tokens)
    e.foreign_requests = server.foreign_requests(records, samples)
    e.preemptions = server.rise(samples, "preemptions") or 0
    in_window = [sample for sample in samples if sample["received_ns"] >= loop.start_ns]
    hits, cached_share = server.rise(samples, "cached_tokens"), done.cached_share
    if cached_share is None and hits is not None and tally.all_prompt_tokens:
        cached_share = min(1.0, hits / tally.all_prompt_tokens)

    for metric, spread in (done.spread | {"gap": tally.gaps, "send_lag": tally.send_lag}).items():
        figures |= spread.columns(metric)
    figures |= {
        **total_columns(total, tally.closed_loop_margin(records) if loop.streams else None),
        "prompt_tokens": round(done.prompt_tokens / done.requests) or None,
        "per_request_tok_s": 1e3 / itl_ms if itl_ms else None,
        "ttft_ms": figures["ttft_p50_ms"],
        "itl_ms": itl_ms,
        "active_requests": work.decoding_ns / 1e9 / length_s,
        "output_tokens": work.output_tokens,
        "measured_s": length_s,
        "window_start_ns": loop.start_ns,
        "window_end_ns": tally.all_ends.last,
        "request_rate": work.requests / length_s,
        "prompt_tok_s": work.prompt_tokens / length_s or None,
        "offered_rate": e.offered_rate,
        "achieved_rate": e.achieved_rate,
        "goodput": tally.good / done.requests * work.requests / length_s if tally.can_judge else None,
        "cached_share": cached_share,
        "intended_cached_share": done.intended_cached / done.prompt_tokens if done.intended_cached else None,
        "turns": [group.turn_row(turn) for turn, group in sorted(tally.turns.items())]
        if len(tally.turns) > 1
        else None,
        "acceptance": server.acceptance(in_window),
        **server.count_columns(e),
        **server.read_gpus(e, in_window, total),
    }
    return figures | verdict(e, measured=True) | e.client_columns()
