"""Searches of made-up servers, on virtual time: llmload's, and one that only bisects."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from llmload.analysis.search import belies_its_early_end, bracket, load_of
from llmload.experiments.next_load import Ladder
from llmload.model.cell import ObjectiveResult, Place
from llmload.model.objectives import Objective
from llmload.model.spec import SendUntil

from support.early_ends import first_early_end

TOP = 1000


def cell_with(load, objective, value_ms, *, whole=True):
    place = Place("load", concurrency=int(load)) if whole else Place("load", rate=load)
    cell = place.cell("valid")
    cell.objectives = [
        ObjectiveResult(
            objective=str(objective),
            limit_ms=objective.limit_ms,
            value_ms=value_ms,
            met=value_ms < objective.limit_ms,
        )
    ]
    return cell


def climb(ladder, measure):
    """The cells of a search. `measure` takes a load, and whether it may pass early."""
    cells = []
    while (load := ladder.next_load(cells)) is not None:
        cells = [cell for cell in cells if load_of(cell) != load]
        cells.append(measure(load, ladder.may_pass_early(cells, load)))
    return cells


def bisect(passes, start=1, top=TOP):
    """The answer, and the number of loads that it took."""
    passed = 0
    failed = math.inf
    load = start
    loads = 0
    while passed < load < failed:
        loads += 1
        if passes(load):
            passed = load
        else:
            failed = load
        load = min(2 * passed, top) if failed == math.inf else (passed + failed) // 2
    return passed, loads


class Found(NamedTuple):
    best: int
    #: Each stream sends one request in a wave.
    waves: int


@dataclass
class NoisyServer:
    """Its latencies are lognormal, and the requests of a wave share part of their noise."""

    objective: Objective
    median_ms: Callable[[int], float]
    shared_noise: float
    own_noise: float
    #: How alike a wave's noise is to that of the wave before.
    drift: float = 0.0
    #: The least time at each load. A wave takes a second.
    duration_s: int = 0
    seed: int = 0
    waves: int = 0
    tries: Counter = field(default_factory=Counter)

    @property
    def _share(self):
        return float(self.objective.statistic[1:]) / 100

    @property
    def truth(self):
        spread = math.hypot(self.shared_noise, self.own_noise)
        tail = math.exp(spread * NormalDist().inv_cdf(self._share))
        return bisect(lambda load: self.median_ms(load) * tail < self.objective.limit_ms)[0]

    def _waves_ms(self, streams, waves):
        """The same for every search with this seed, so that only their decisions differ."""
        self.tries[streams] += 1
        random = np.random.default_rng([self.seed, streams, self.tries[streams]])
        shared = random.normal(size=waves)
        for wave in range(1, waves):
            fresh = math.sqrt(1 - self.drift**2) * shared[wave]
            shared[wave] = self.drift * shared[wave - 1] + fresh
        own = random.normal(size=(waves, streams))
        noise = self.shared_noise * shared[:, None] + self.own_noise * own
        return self.median_ms(streams) * np.exp(noise)

    def measure(self, streams, *, ends_when_sure=False, may_pass_early=False):
        requests = max(self.objective.requests_needed, 3 * streams)
        waves_ms = self._waves_ms(streams, max(self.duration_s, math.ceil(requests / streams)))
        floor = 0 if may_pass_early else None
        stop = SendUntil(
            duration_s=self.duration_s, min_requests=requests, sure_pass_requests=floor
        )
        early_end = None
        if ends_when_sure:
            early_end, waves = first_early_end(self.objective, stop, waves_ms)
            waves_ms = waves_ms[:waves]
        # The first wave of a real load is its warm-up.
        self.waves += 1 + len(waves_ms)
        cell = cell_with(streams, self.objective, float(np.quantile(waves_ms, self._share)))
        cell.ended_early = early_end and early_end.outcome
        return self.measure(streams) if belies_its_early_end(cell) else cell

    def search(self):
        self.waves = 0
        self.tries.clear()
        cells = climb(
            Ladder(1, TOP, whole=True),
            lambda load, may: self.measure(
                load, ends_when_sure=not self.tries[load], may_pass_early=may
            ),
        )
        return Found(bracket(cells)[0] or 0, self.waves)

    def search_by_bisection(self):
        self.waves = 0
        self.tries.clear()
        best, _ = bisect(lambda load: not self.measure(load).missed_objectives)
        return Found(best, self.waves)
