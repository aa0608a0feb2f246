"""The engines behind a load's addresses, taken as one: their counters, capacity and GPUs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from llmload.base.errors import LlmloadError, ServerUnreachable
from llmload.base.threads import at_once
from llmload.model.server import Capacity, EngineTraits, Sample
from llmload.observe.engines.base import Engine

#: Before the first cell. With fewer, a balancer that picks at random could hide a replica.
THOROUGH_READS = 12
#: After a cell. Two changes of a round robin take three reads.
QUICK_READS = 3
#: One failed read is a hiccup of a busy server.
_FAILURES_OF_A_BREAK = 2
_MOST_NAMED = 8
_NAME_REPLICAS = "Name each replica's own address with --metrics URL"


class Front(NamedTuple):
    """What answers at an address of the load, which may be a gateway."""

    engine: Engine
    #: Those that it lists, if it is a router.
    workers: list[str]


class Backends:
    def __init__(
        self, fronts: Sequence[Front], named: Sequence[Engine] | None, models: int = 1
    ) -> None:
        """`named` holds the engines of `--metrics`. The load goes to that many `models`."""
        self._fronts = [front.engine for front in fronts]
        runs_models_apart = any(front.facts.runs_models_apart for front in self._fronts)
        self._counts_one_of_the_models = models > 1 and runs_models_apart and named is None
        if self._counts_one_of_the_models:
            named = []
        self._listed = [len(front.workers) for front in fronts]
        self._workers = [worker for front in fronts for worker in front.workers]
        self._are_named = named is not None
        #: Those whose counters are read.
        self.engines = list(self._fronts if named is None else named)
        self._failures = 0
        #: Why the latest read that failed did so.
        self._failure: str | None = None
        self._has_worked = False
        #: Whether a page has passed the limit on size, so that it is no longer read.
        self.has_given_up = False
        self.look(THOROUGH_READS)
        for engine in named or []:
            if engine.watch.processes > 1:
                raise LlmloadError(f"--metrics: {self._why_not_whole()}")

    def look(self, reads: int) -> None:
        """Sees whether the counters work, and whether each address is one process."""
        watched = list(self.engines)
        # Several processes of a gateway say nothing of the engines that it leads to.
        if self._are_named and self.engines:
            watched += [front for front in self._fronts if front.runs_the_model_itself]
        at_once(lambda engine: engine.look(reads), watched)
        if self._failures < _FAILURES_OF_A_BREAK:
            self.read()

    @property
    def _replicas_seen(self) -> int:
        seen = (front.watch.processes for front in self._fronts)
        return sum(map(max, seen, self._listed))

    @property
    def replicas(self) -> int:
        return max(self._replicas_seen, sum(engine.watch.processes for engine in self.engines))

    @property
    def caches(self) -> int:
        return self._over_all_replicas([one.ranks for one in self.engines or self._fronts])

    @property
    def gpus(self) -> int:
        """The fewest GPUs that serve, if no two replicas share one."""
        return self._over_all_replicas([one.gpus for one in self.engines or self._fronts])

    def _over_all_replicas(self, known: list[int]) -> int:
        """A replica that is not read is taken to be like the smallest that is."""
        return sum(known) + (self.replicas - len(known)) * min(known)

    @property
    def are_whole(self) -> bool:
        """Whether `engines` are all that answer, so that their sum is the server's."""
        return self.replicas == len(self.engines)

    @property
    def _has_several_addresses(self) -> bool:
        """Then a message must say which it means."""
        return self._are_named or len(self._fronts) > 1

    def _why_not_whole(self) -> str | None:
        if self._counts_one_of_the_models:
            return f"Each model of the mix has a process and counters of its own. {_NAME_REPLICAS}."
        if not self.engines:
            return "--metrics none turns the server's counters off. Leave it out to read them."
        if self.are_whole:
            return None
        mixed = [engine for engine in self.engines if engine.watch.processes > 1]
        if self._has_several_addresses and mixed:
            cause = f"Several server processes answer at {mixed[0].client.address.shown}."
        elif self._are_named:
            cause = f"--metrics names {len(self.engines)} of at least {self.replicas} replicas."
        else:
            cause = "Several replicas answer at this address, and one's counters are not the whole."
        return f"{cause} {_NAME_REPLICAS}{self._workers_in_words()}."

    def _workers_in_words(self) -> str:
        if not self._workers:
            return ""
        more = ", ..." if len(self._workers) > _MOST_NAMED else ""
        return f"; the router lists {', '.join(self._workers[:_MOST_NAMED])}{more}"

    @property
    def why_no_counters(self) -> str | None:
        has_hiccup_at_most = self._has_worked and self._failures < _FAILURES_OF_A_BREAK
        works = has_hiccup_at_most and not self.has_given_up
        return self._why_not_whole() or (None if works else self._failure)

    def read(self) -> Sample | None:
        """The sum of all engines' counters. With a part missing there is none."""
        if not self.are_whole or self.has_given_up:
            return None
        samples = list(filter(None, at_once(self._read_one, self.engines)))
        if len(samples) < len(self.engines):
            self._failures += 1
            return None
        self._failures = 0
        self._has_worked = True
        return _sum(samples) if self.are_whole else None

    def _read_one(self, engine: Engine) -> Sample | None:
        try:
            sample = engine.read_counters()
        except ServerUnreachable as error:
            self.has_given_up |= error.kind == "limit"
            self._failure = f"The counters cannot be read: {error.cause} Check that route."
            return None
        if sample is None:
            self._failure = self._why_silent(engine)
            return None
        # A restart sets the counters back.
        sample.epoch += engine.watch.changes
        if engine.watch.is_unsure:
            engine.look(QUICK_READS)
        return sample

    def _why_silent(self, engine: Engine) -> str:
        page = (
            f"{engine.client.address.shown}/metrics"
            if self._has_several_addresses
            else "its /metrics"
        )
        problem = engine.metrics_problem or "has none that llmload can read"
        remedy = engine.way_to_counters
        if self._workers and not self._are_named:
            remedy = f"{_NAME_REPLICAS}{self._workers_in_words()}."
        return f"The server gives no counters: {page} {problem}. {remedy}"

    @property
    def capacity(self) -> Capacity:
        parts = [engine.capacity for engine in self.engines]
        if not self.are_whole:
            return Capacity(shares_prefix=self._fronts[0].capacity.shares_prefix)
        if len(parts) == 1:
            return parts[0]
        sources = " and ".join(dict.fromkeys(str(part.source) for part in parts))
        are_known = all(part.ranks for part in parts)
        return Capacity(
            ranks=tuple(rank for part in parts for rank in part.ranks) if are_known else (),
            source=f"{sources}, summed over {len(parts)} replicas",
            # Where replicas differ, the choice that skips fewer cells.
            block=min(part.block for part in parts),
            slots=_total(part.slots for part in parts),
            certain=all(part.certain for part in parts),
            shares_prefix=any(part.shares_prefix for part in parts),
            may_hold_more=any(part.may_hold_more for part in parts),
            window=min(filter(None, (part.window for part in parts)), default=None),
        )

    @property
    def traits(self) -> EngineTraits:
        engines = self.engines or self._fronts
        each = [engine.traits for engine in engines]
        return EngineTraits(
            speculative=any(engine.facts.speculative for engine in [*self._fronts, *engines]),
            gauges_lag=any(one.gauges_lag for one in each),
            counter_skips_first_tokens=any(one.counter_skips_first_tokens for one in each),
            preempts=any(one.preempts for one in each),
            overflow_error=next(filter(None, (one.overflow_error for one in each)), None),
        )


def _total(parts: Iterable[int | None]) -> int | None:
    values = list(parts)
    return None if not values or None in values else sum(filter(None, values))


def _sum(samples: list[Sample]) -> Sample:
    def total(name: str) -> int | None:
        return _total(getattr(sample, name) for sample in samples)

    def highest(name: str) -> float | None:
        values = [getattr(sample, name) for sample in samples]
        return max((value for value in values if value is not None), default=None)

    # An engine that counts only its open requests has no count while it is idle.
    counting = [one for one in samples if one.generated_tokens is not None or one.running != 0]
    return replace(
        samples[0],
        sent_ns=min(sample.sent_ns for sample in samples),
        received_ns=max(sample.received_ns for sample in samples),
        running=total("running"),
        waiting=total("waiting"),
        kv_usage=highest("kv_usage"),
        generated_tokens=_total(sample.generated_tokens for sample in counting),
        epoch=sum(sample.epoch for sample in samples),
        cached_tokens=total("cached_tokens"),
        preemptions=total("preemptions"),
        draft_tokens=total("draft_tokens"),
        accepted_tokens=total("accepted_tokens"),
        acceptance=highest("acceptance"),
    )
