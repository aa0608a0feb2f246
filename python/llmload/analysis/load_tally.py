"""The sums behind a load cell's figures, from one pass over its records, in flat memory."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from llmload.analysis import thresholds
from llmload.analysis.distribution import Distribution
from llmload.analysis.evidence import add_evidence
from llmload.analysis.facts import Estimates
from llmload.analysis.gaps import Gaps, longest_gaps_ms
from llmload.analysis.hidden import GUESSED
from llmload.analysis.load_sums import Completed, Work
from llmload.analysis.machine_tally import MachineTally
from llmload.analysis.models import ModelTally
from llmload.analysis.objectives import SPEEDS, ObjectiveTally
from llmload.analysis.requests import RequestTally
from llmload.analysis.targets import TargetTally
from llmload.model.cell import DepthFigures
from llmload.model.observation import Observation
from llmload.model.records import Batch, Floats, Ints, ratios

#: Each latency of a request, apart from `itl`, and the two times that it lies between.
_BETWEEN = {
    "ttft": ("sent_ns", "first_token_ns"),
    "answer": ("sent_ns", "first_answer_ns"),
    "latency": ("sent_ns", "end_ns"),
    "ttft_from_due": ("due_ns", "first_token_ns"),
    "latency_from_due": ("due_ns", "end_ns"),
}


def latencies_ms(batch: Batch) -> dict[str, Floats]:
    is_guess = batch.equals("counted_by", GUESSED)
    latencies = {"itl": np.where(is_guess, np.nan, batch.token_gap_ns() / 1e6)}
    latencies[SPEEDS] = ratios(np.full(len(batch), 1e3), latencies["itl"])
    latencies["freeze"] = longest_gaps_ms(batch)
    for name, (start, end) in _BETWEEN.items():
        latencies[name] = batch.wait_ms(start, end)
    return latencies


def _depths() -> list[range]:
    """Turns 1, 2, 3 and 4, then two groups to each doubling: 5-6, 7-8, 9-12, and so on."""
    lasts = sorted({0, 1, 2, *(step * 2**power for power in range(31) for step in (3, 4))})
    return [range(before + 1, last + 1) for before, last in pairwise(lasts)]


_DEPTHS = _depths()
_LAST_TURNS = np.array([depth[-1] for depth in _DEPTHS])


class Moments:
    """How many there were, with the first and the last."""

    def __init__(self) -> None:
        self.count = 0
        self.first_ns = 2**63 - 1
        self.last_ns = 0

    def add(self, times_ns: Ints) -> None:
        if len(times_ns):
            self.count += len(times_ns)
            self.first_ns = min(self.first_ns, int(times_ns.min()))
            self.last_ns = max(self.last_ns, int(times_ns.max()))

    @property
    def length_ns(self) -> int:
        return self.last_ns - self.first_ns

    @property
    def rate(self) -> float | None:
        return (self.count - 1) / self.length_ns * 1e9 if self.length_ns > 0 else None


class LoadTally:
    """Unless a name says `all`, the warm-up's requests are left out."""

    def __init__(self, observation: Observation) -> None:
        spec = observation.spec
        self.load_start_ns = observation.course.start_ns
        #: The end of the warm-up.
        self.start_ns = self.load_start_ns + spec.sending.warmup_ns

        self._population = spec.lane.population

        self.requests = RequestTally(observation.conditions)
        self.estimates = Estimates()
        self.completed = Completed()
        self.by_turn: dict[int, Completed] = defaultdict(Completed)
        self._by_depth: dict[range, Completed] = defaultdict(Completed)
        self.work = Work(self.start_ns)
        self.by_model = ModelTally(spec.lane.mix, self.start_ns)
        self.by_target = TargetTally(observation)
        self.by_machine = MachineTally(len(observation.course.machines))
        self.gaps = Gaps()
        self.completed.latencies["chunk_gap"] = self.gaps.by_chunk
        self.send_lag = Distribution()
        self.send_lag_ns = 0
        #: Of each conversation's first turn.
        self.due = Moments()
        self.sent = Moments()
        self.ends = Moments()
        self.all_ends = Moments()
        self.all_prompt_tokens = 0
        self.all_expected_hits = 0
        self.last_start_ns = 0
        self.objectives = ObjectiveTally(spec, self.completed.latencies, self.requests.errors)
        for batch in observation.records:
            self._add(batch)

    def after_warmup(self, batch: Batch) -> Batch:
        is_after = batch["due_ns"] + batch["held_ns"] >= self.start_ns
        if self._population:
            # A user who starts in mid-reply has no latency to count, but a failure is one.
            is_after |= batch.has("error_kind") & (batch["end_ns"] > self.start_ns)
        return batch.where(is_after)

    def _add(self, batch: Batch) -> None:
        completed = batch.completed()
        self.all_prompt_tokens += int(batch["prompt_tokens"].sum())
        self.all_expected_hits += int(self._expected_hits(batch)[batch.chunks > 0].sum())
        self.last_start_ns = max(self.last_start_ns, int(batch["start_ns"].max()))
        self.all_ends.add(batch["end_ns"])
        self.by_machine.add_all(batch)
        self.by_target.add_tokens(completed, self.work.add(completed))
        self.by_model.add_work(completed)
        add_evidence(self.estimates, completed.where(completed["end_ns"] > self.start_ns))
        self.gaps.note_freezes(batch, batch.times > self.start_ns)
        self._add_sent(self.after_warmup(batch))
        self._add_completed(self.after_warmup(completed))

    def _expected_hits(self, batch: Batch) -> Ints:
        """What a server's counter of hits gains by each request, if nothing is evicted."""
        expected = batch["intended_cached_tokens"]
        if not (self._population and self._population.caches_replies):
            expected = np.where(batch.has("resent_tokens"), batch["resent_tokens"], expected)
        # In a sum, the blocks that are not whole even out to half of one.
        return (expected - thresholds.UNCACHED_TOKENS // 2).clip(min=0)

    def _add_sent(self, batch: Batch) -> None:
        self.requests.add(batch)
        self.by_model.add_sent(batch)
        self.by_target.add_outcomes(batch)
        lag_ns = batch["start_ns"] - batch["due_ns"] - batch["held_ns"]
        self.send_lag_ns += int(lag_ns.sum())
        self.send_lag.add(lag_ns / 1e6)
        self.by_machine.add_lags(batch, lag_ns)
        is_first_turn = (batch["turn"] == 1) & (batch["agent"] == 0)
        self.due.add(batch["due_ns"][is_first_turn])
        self.sent.add(batch["sent_ns"][is_first_turn & batch.has("sent_ns")])
        self.ends.add(batch["end_ns"])

    def _add_completed(self, batch: Batch) -> None:
        latencies = latencies_ms(batch)
        self.completed.add(batch, latencies)
        self.by_model.add_completed(batch, latencies)
        self.by_target.add_latencies(batch, latencies)
        self.gaps.add(batch)
        self.objectives.add(batch, latencies)

        # A sub-agent's turns are not its parent's.
        turns = np.where(batch["agent"] == 0, batch["turn"], 0)
        for turn in np.unique(turns[turns > 0]).tolist():
            self.by_turn[turn].add_part(batch, latencies, turns == turn)
        depths = np.where(turns > 0, np.searchsorted(_LAST_TURNS, turns), -1)
        for depth in np.unique(depths[depths >= 0]).tolist():
            self._by_depth[_DEPTHS[depth]].add_part(batch, latencies, depths == depth)

    def depths(self) -> list[DepthFigures]:
        deepest = max(self.by_turn)
        return [
            self._by_depth[depth].as_depth(depth[0], min(depth[-1], deepest))
            for depth in _DEPTHS
            if depth in self._by_depth
        ]
