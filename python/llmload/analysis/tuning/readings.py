"""What one launch's run says, for the figure that is to be ranked by."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from llmload.analysis.comparison.searches import bracket_of
from llmload.analysis.search import load_of
from llmload.analysis.suspicion import IMPRECISE, suspect_for
from llmload.model.cell import LATENCY_COLUMNS, MEASURED, Cell
from llmload.model.goals import ANSWER, BY_PHASE, OF_A_SEARCH, TOK_S, Goal
from llmload.model.info import RunInfo, SearchResult

#: It counts only the requests that kept the objectives, so a miss is in the figure already.
_ALLOWS_FOR_MISSES = "goodput"


@dataclass(frozen=True)
class Part:
    """One cell's share in a figure."""

    value: float
    #: The codes of the findings that make it suspect.
    doubts: frozenset[str] = frozenset()
    #: The objective that it missed, in words.
    miss: str | None = None
    #: That of the cell's own interval, as a share. 0 for a figure that has none.
    margin: float = 0.0


@dataclass(frozen=True)
class Reading:
    #: By the cells' labels. A search has one part, its answer.
    parts: dict[str, Part]
    #: How much better the truth may be, as the logarithm of a factor: a search skips loads.
    slack: float = 0.0
    #: A search's, for the next one to start from.
    answer: float | None = None
    #: All that were measured.
    cells: list[Cell] = field(default_factory=list)
    #: Requests a second at a search's answer. Of equal answers, the faster comes first.
    pace: float = 0.0
    has_skipped_cells: bool = False

    def has(self, cells: Collection[str]) -> bool:
        return all(cell in self.parts for cell in cells)

    def figure(self, cells: Collection[str]) -> float:
        values = [self.parts[cell].value for cell in cells]
        return geometric_mean(values) if all(values) else 0.0

    def margin(self, cells: Collection[str]) -> float:
        margins = [part.margin for cell, part in self.parts.items() if cell in cells]
        return math.hypot(*margins) / max(len(margins), 1)

    @property
    def doubts(self) -> set[str]:
        return {code for part in self.parts.values() for code in part.doubts}

    @property
    def miss(self) -> str | None:
        return next((part.miss for part in self.parts.values() if part.miss), None)


def _value(cell: Cell, figure: str) -> float | None:
    if figure == TOK_S:
        return cell.during_tok_s if cell.phase == "inject" else cell.total_tok_s
    if figure in BY_PHASE:
        is_of_prefill = cell.phase == "prefill"
        return cell.total_tok_s if is_of_prefill == (BY_PHASE[figure] == "prefill") else None
    if figure in LATENCY_COLUMNS:
        latency, statistic = LATENCY_COLUMNS[figure]
        value: float | None = getattr(cell.latency(latency), statistic)
    else:
        value = getattr(cell, figure)
    return value


def _margin(cell: Cell, value: float) -> float:
    rates = (cell.total, cell.steady, cell.at_context)
    own = next((rate for rate in rates if rate and rate.tok_s == value), None)
    # A short load's total may have no interval, where its steady rate has one.
    return (own.margin or (cell.steady and cell.steady.margin) or 0.0) if own else 0.0


def _miss(cell: Cell, value: float, goal: Goal) -> str | None:
    if cell.missed_objectives and goal.figure != _ALLOWS_FOR_MISSES:
        missed = cell.missed_objectives[0]
        return f"{cell.label} missed {missed.objective} ({cell.measured_text(missed)})."
    return None if value > 0 else f"{cell.label} has a {goal.figure} of 0."


def _slack(search: SearchResult, info: RunInfo) -> float:
    best, ceiling = bracket_of(search, info)
    highest_possible = ceiling - 1 if search.by == "concurrency" else ceiling
    return math.log(highest_possible / best)


def _of_search(info: RunInfo, search: SearchResult, cells: list[Cell], goal: Goal) -> Reading:
    best = next((cell for cell in cells if load_of(cell) == search.best), None)
    if best is None:
        return Reading({ANSWER: Part(0.0, miss=search.answer)}, cells=cells)
    doubts = suspect_for(best) | ({"client_lag"} if search.limited_by == "client" else set())
    value: float | None
    if goal.figure in OF_A_SEARCH:
        value = search.best if goal.figure == ANSWER else getattr(search, goal.figure)
        # An answer rests on latencies and errors, and not on how well tok/s is known.
        doubts -= IMPRECISE
        slack = _slack(search, info)
    else:
        value, slack = _value(best, goal.figure), 0.0
    parts = {ANSWER: Part(value, frozenset(doubts))} if value else {}
    return Reading(parts, slack, search.best, cells, best.request_rate or 0.0)


def read(info: RunInfo, cells: Sequence[Cell], goal: Goal, by_order: bool = False) -> Reading:
    """It has no parts if the run has no such figure. `by_order` names them by their positions."""
    measured = [cell for cell in cells if cell.status in MEASURED and not cell.earlier_try]
    if info.search:
        return _of_search(info, info.search, measured, goal)
    parts = {}
    for position, cell in enumerate(cells, start=1):
        value = _value(cell, goal.figure) if cell.status in MEASURED else None
        if value is not None:
            doubts = frozenset(suspect_for(cell))
            part = Part(value, doubts, _miss(cell, value, goal), _margin(cell, value))
            parts[f"cell {position}" if by_order else cell.label] = part
    return Reading(parts, cells=measured, has_skipped_cells=len(measured) < len(cells))
