"""Two searches are compared by their answers. Their steps were only the way there."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from llmload.analysis.comparison.cells import CellChange
from llmload.analysis.comparison.change import Change, Outcome
from llmload.analysis.search import load_in_words
from llmload.base.units import show_count
from llmload.model.info import RunInfo, SearchResult


@dataclass(frozen=True)
class AnswerChange:
    best: Change
    #: As a `CellChange` has.
    reason: str | None = None


class Bracket(NamedTuple):
    """The most that the server can take is at least `best`, and under `ceiling`."""

    best: float
    ceiling: float


def bracket_of(search: SearchResult, info: RunInfo) -> Bracket:
    best = search.best or 0
    if search.limited_by == "objective" and search.first_failing:
        return Bracket(best, search.first_failing)
    is_the_cache_full = (
        search.limited_by == "bound"
        and search.by == "concurrency"
        and info.capacity.tokens
        and not search.user
        and best != info.settings.get("max")
    )
    return Bracket(best, best + 1 if is_the_cache_full else math.inf)


def _outcome(a: Bracket, b: Bracket, threshold: float) -> Outcome:
    """Brackets that touch prove nothing: a load on the edge passes or fails by chance."""
    if a.best == b.best:
        return "same"
    if not b.best:
        return "worse" if b.ceiling <= a.best else "inconclusive"
    if not a.best:
        return "better" if a.ceiling <= b.best else "inconclusive"
    if max(1 - b.best / a.ceiling, b.ceiling / a.best - 1) <= threshold:
        return "same"
    if b.ceiling < a.best and 1 - b.best / a.best > threshold:
        return "worse"
    if a.ceiling < b.best and b.best / a.best - 1 > threshold:
        return "better"
    return "inconclusive"


def compare_answers(first: RunInfo, second: RunInfo, threshold: float) -> AnswerChange | None:
    """None unless both runs are searches of one kind, and the first has ended."""
    of_a, of_b = first.search, second.search
    if not (of_a and of_b and of_a.answer and of_a.by == of_b.by):
        return None
    if of_a.user and of_b.user and of_a.user != of_b.user:
        return None
    a = bracket_of(of_a, first)
    if not of_b.answer:
        return AnswerChange(Change("best", a.best, outcome="worse"), "is missing in {run}")
    b = bracket_of(of_b, second)
    outcome = _outcome(a, b, threshold)
    if "client" in (of_a.limited_by, of_b.limited_by) and outcome == "same":
        outcome = "inconclusive"
    size = b.best / a.best - 1 if a.best else None
    load = show_count(int(b.best), of_b.user) if of_b.user else load_in_words(of_b.by, b.best)
    reason = f"is {load} in {{run}}, against {a.best:g}"
    if outcome == "inconclusive":
        is_open = math.inf in (a.ceiling, b.ceiling)
        reason += ", and a limit was not reached" if is_open else ", within a search's resolution"
    best = Change("best", a.best, b.best, size, outcome=outcome)
    return AnswerChange(best, None if outcome == "same" else reason)


def as_steps(changes: list[CellChange], answer: AnswerChange) -> list[CellChange]:
    """A step has a say only if the answer did not rise, and a load that both keep got worse.

    Under a bound such as --max, the answer cannot show that.
    """
    a, b = answer.best.a or 0, answer.best.b or 0

    def has_a_say(change: CellChange) -> bool:
        load = change.place.concurrency or change.place.rate or 0
        return load <= b <= a and change.are_both_valid and change.outcome == "worse"

    return [change if has_a_say(change) else _as_no_loss(change) for change in changes]


def _as_no_loss(change: CellChange) -> CellChange:
    verdict = "not_judged" if change.verdict == "lost" else change.verdict
    return replace(change.without_a_say(), verdict=verdict)
