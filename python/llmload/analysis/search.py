"""What the cells of a search say: which loads passed, and the answer."""

import math
from collections.abc import Sequence
from functools import partial

from llmload.base.units import show_count
from llmload.model.cell import Cell, ObjectiveResult
from llmload.model.info import SearchResult, TriedLoad


def _gravity(result: ObjectiveResult) -> tuple[bool, float]:
    """Errors come first, as they leave the latencies to the requests that got through."""
    excess = math.inf if result.value_ms is None else result.value_ms / result.limit_ms
    return result.is_of_errors, excess


def worst_miss(cell: Cell) -> ObjectiveResult | None:
    return max(cell.missed_objectives, key=_gravity, default=None)


def fell_behind(cell: Cell) -> bool:
    return "rate_not_reached" in cell.codes or "overloaded" in cell.codes


def what_broke(cell: Cell) -> str | None:
    """The objective that a load missed by most, or None if it passed."""
    if worst := worst_miss(cell):
        return f"{worst.objective} broke ({cell.measured_text(worst)})"
    return "the server could not keep up" if fell_behind(cell) or cell.status == "failed" else None


def belies_its_early_end(cell: Cell) -> bool:
    """Whether the requests that were still open overturned the outcome that had seemed certain."""
    if cell.ended_early in ("fail", "likely_fail"):
        return not cell.missed_objectives
    return cell.ended_early == "pass" and what_broke(cell) is not None


def blames_client(cell: Cell) -> bool:
    return "client_lag" in cell.codes or any(error.kind == "client" for error in cell.errors or [])


def load_of(cell: Cell) -> float:
    return cell.concurrency or cell.rate or 0


def load_in_words(by: str, load: float) -> str:
    if by == "concurrency":
        return f"{show_count(int(load), 'request')} at once"
    return f"{load:g} requests a second"


def so_far(by: str, cells: Sequence[Cell]) -> SearchResult:
    """The loads that were tried, with no answer yet."""
    tried = [TriedLoad(load_of(cell), cell.cell_id, what_broke(cell) is None) for cell in cells]
    return SearchResult(by=by, steps=tried)


def bracket(cells: Sequence[Cell]) -> tuple[float | None, float | None]:
    """The lowest load that failed, and the highest under it that passed."""
    failed = min((load_of(cell) for cell in cells if what_broke(cell)), default=None)
    under = [load_of(cell) for cell in cells if load_of(cell) < (failed or math.inf)]
    return max(under, default=None), failed


def conclude(by: str, cells: Sequence[Cell], bound: str) -> SearchResult:
    """`bound` says why no higher load was tried, should none have failed."""
    in_words = partial(load_in_words, by)
    result = so_far(by, cells)
    result.best, result.first_failing = bracket(cells)
    failing = next((cell for cell in cells if load_of(cell) == result.first_failing), None)
    if failing is None:
        result.limited_by = "bound"
        beyond = f"that is {bound}"
    elif blames_client(failing):
        result.limited_by = "client"
        beyond = (
            f"at {in_words(load_of(failing))} llmload itself fell behind, "
            "so the server's own limit is not known"
        )
    else:
        result.limited_by = "objective"
        beyond = f"at {in_words(load_of(failing))}, {what_broke(failing)}"

    kept = "No load kept every objective"
    if result.best:
        at_least = "" if result.limited_by == "objective" else "at least "
        kept = f"The server keeps every objective up to {at_least}{in_words(result.best)}"
        # Only after `analyse` with other objectives: a search runs its own answer in full.
        if any(cell.ended_early and load_of(cell) == result.best for cell in cells):
            kept += ", which ended early and so is not sure"
    result.answer = f"{kept}; {beyond}."
    return result
