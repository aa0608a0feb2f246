"""What each varied setting does to the figure."""

import math
from collections.abc import Sequence
from statistics import fmean

from llmload.analysis.tuning.noise import margin
from llmload.analysis.tuning.samples import Samples
from llmload.model.goals import Goal
from llmload.model.tuning import SOUND, Effect, Noise, Values

_Others = frozenset[tuple[str, str]]


def _valid_by_others(
    name: str, value: str, values: Sequence[Values], grid: Sequence[Samples]
) -> dict[_Others, Samples]:
    return {
        frozenset(own.items()) - {(name, value)}: samples
        for own, samples in zip(values, grid, strict=True)
        if own.get(name) == value and samples.status in SOUND and samples.scores
    }


def _set_change(
    effect: Effect, pairs: Sequence[tuple[Samples, Samples]], noise: Noise, goal: Goal
) -> None:
    changes = [goal.sign * (own.score - other.score) for own, other in pairs]
    mean = fmean(changes)
    reach = margin(noise, *(one for pair in pairs for one in pair)) / len(pairs)
    effect.pairs = len(pairs)
    effect.change = math.expm1(mean)
    # A search's truth may lie beyond its answer, on either side of a pair.
    own_slack, others_slack = (
        fmean(one.slack for one in side) for side in zip(*pairs, strict=True)
    )
    under, over = (others_slack, own_slack) if goal.sign > 0 else (own_slack, others_slack)
    ends = (mean - reach - under, mean + reach + over)
    low, high = (math.expm1(end) if math.isfinite(end) else None for end in ends)
    effect.interval = (low, high)
    effect.extremes = (math.expm1(min(changes)), math.expm1(max(changes)))


def effects(
    values: Sequence[Values], grid: Sequence[Samples], noise: Noise, goal: Goal
) -> list[Effect]:
    """By pairs, since a value whose slow configurations failed would look good in a plain mean."""
    found = []
    for name in dict.fromkeys(name for own in values for name in own):
        choices = dict.fromkeys(own[name] for own in values if name in own)
        if len(choices) == 1:
            continue
        valid = {value: _valid_by_others(name, value, values, grid) for value in choices}
        first = next((value for value in choices if valid[value]), None)
        for value, own in valid.items():
            effect = Effect(name=name, value=value, against=first)
            effect.failed = sum(
                samples.status == "failed" and values[samples.configuration].get(name) == value
                for samples in grid
            )
            if own:
                effect.best_figure = math.exp(goal.sign * max(one.score for one in own.values()))
            baseline = {} if first in (None, value) else valid[str(first)]
            if pairs := [(own[others], baseline[others]) for others in own if others in baseline]:
                _set_change(effect, pairs, noise, goal)
            found.append(effect)
    return found
