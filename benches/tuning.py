"""How often a tuning names the right configuration, on made-up grids and virtual launches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

import numpy as np
from llmload.analysis.tuning.ranking import Results
from llmload.analysis.tuning.readings import Part, Reading
from llmload.experiments.tuning.next_launch import Schedule
from llmload.model.goals import TOK_S, Goal
from llmload.model.tuning import Launch, Standing, Values

from benches.output import remark, result

NOISE = 0.02
REPEAT = 3
#: A winner within this share of the true best is right.
NEAR_ENOUGH = 0.02
GRID: list[Values] = [
    dict(zip("abc", map(str, values), strict=True))
    for values in product(range(4), range(3), range(3))
]
_RIVALS = 5
_DRAWS = 1000
_GOAL = Goal(TOK_S)
#: Gives each configuration's true figure, as a share of the best.
Field = Callable[[np.random.Generator], Sequence[float]]


@dataclass(frozen=True)
class Outcome:
    truths: Sequence[float]
    ranking: list[Standing]
    #: The configuration of each launch.
    order: list[int]

    @property
    def is_right(self) -> bool:
        return self.truths[self.ranking[0].configuration] >= (1 - NEAR_ENOUGH) * max(self.truths)

    @property
    def keeps_the_best(self) -> bool:
        """Whether a true best is the winner, or tied with it."""
        in_front = [row for row in self.ranking if row.rank == 1 or row.tied]
        return max(self.truths[row.configuration] for row in in_front) == max(self.truths)

    @property
    def intervals_hold(self) -> list[bool]:
        return [
            (row.interval[0] or 0) <= self.truths[row.configuration] <= (row.interval[1] or 0)
            for row in self.ranking
            if row.interval
        ]


def tune_virtually(
    truths: Sequence[float],
    random: np.random.Generator,
    *,
    budget: int | None,
    noise: float = NOISE,
) -> Outcome:
    """llmload's own choice of launches and its own ranking. `budget` counts launches."""
    values = GRID[: len(truths)]
    schedule = Schedule(values, REPEAT)
    launches: list[Launch] = []
    readings: dict[int, Reading] = {}
    while True:
        results = Results(len(truths), launches, readings, _GOAL)
        if budget is None:
            chosen = schedule.next_in_full(results.grid)
        else:
            left = budget - len(launches)
            chosen = schedule.next_in_budget(results.grid, left) if left else None
        if chosen is None:
            return Outcome(truths, results.ranking(values), [one.configuration for one in launches])
        number = len(launches) + 1
        launches.append(Launch(number=number, configuration=chosen, folder="", state="measured"))
        figure = truths[chosen] * math.exp(random.normal(0, noise))
        readings[number] = Reading({"cell": Part(figure)})


def _field(random: np.random.Generator, rivals: Sequence[float], furthest: float) -> list[float]:
    """Each of the rest is from 5% to `furthest` behind. No place in the grid hints at the best."""
    rest = random.uniform(0.05, furthest, len(GRID) - 1 - len(rivals))
    return list(1 - random.permutation([0, *rivals, *rest]))


def scattered(random: np.random.Generator) -> list[float]:
    return _field(random, list(random.uniform(0, 0.05, _RIVALS)), 0.4)


def _evenly(random: np.random.Generator) -> list[float]:
    return _field(random, [0.01, 0.02, 0.03, 0.04, 0.05], 0.4)


def _crowded(random: np.random.Generator) -> list[float]:
    return _field(random, list(random.uniform(0, 0.05, _RIVALS)), 0.15)


def _just_too_far(random: np.random.Generator) -> list[float]:
    return _field(random, [0.025, 0.03, 0.035, 0.04, 0.045], 0.4)


def additive(random: np.random.Generator) -> list[float]:
    """Each value has an effect of its own, and each configuration a little more."""
    pairs = dict.fromkeys(pair for values in GRID for pair in values.items())
    effects = {pair: random.normal(0, 0.08) for pair in pairs}
    scores = [sum(effects[pair] for pair in own.items()) + random.normal(0, 0.01) for own in GRID]
    return [math.exp(score - max(scores)) for score in scores]


def draws(field: Field, count: int, budget: int | None) -> list[Outcome]:
    randoms = (np.random.default_rng(seed) for seed in range(count))
    return [tune_virtually(field(random), random, budget=budget) for random in randoms]


def _percent(outcomes: Sequence[bool]) -> float:
    return 100 * fmean(outcomes)


def tuning() -> None:
    """A grid of 36 with 2% of noise between launches, 1,000 times over"""
    full = len(GRID) * REPEAT
    fields: dict[str, tuple[Field, int | None]] = {
        "five rivals anywhere within 5%, the rest to 40% behind": (scattered, 95),
        "five rivals 1, 2, 3, 4 and 5% behind": (_evenly, 95),
        "five rivals anywhere within 5%, the rest to 15% behind": (_crowded, 95),
        "five rivals 2.5 to 4.5% behind, so only the best is right": (_just_too_far, None),
    }
    for name, (field, target) in fields.items():
        remark(f"{name}:")
        raced = draws(field, _DRAWS, budget=full)
        right = _percent([one.is_right for one in raced])
        result("  a winner within 2% of the best", right, "%", at_least=target)
        in_full = draws(field, _DRAWS, budget=None)
        result("  the same, from the full grid", _percent([one.is_right for one in in_full]), "%")
        shares = [len(one.order) / full for one in raced]
        result("  launches / the full grid's, mean", fmean(shares), "×")
        result("  launches / the full grid's, most", max(shares), "×", at_most=0.5)
        kept = _percent([one.keeps_the_best for one in raced])
        result("  the true best wins or is tied", kept, "%", at_least=95)
        held = _percent([holds for one in raced for holds in one.intervals_hold])
        result("  intervals that hold the truth", held, "%")
    remark("settings whose effects add up, and a budget for half of the grid:")
    short = draws(additive, _DRAWS, budget=len(GRID) // 2)
    result("  a winner within 2% of the best", _percent([one.is_right for one in short]), "%")
