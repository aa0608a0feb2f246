"""How a comparison's changes and reasons are written."""

from collections import defaultdict

from llmload.analysis.comparison.change import Outcome
from llmload.analysis.comparison.gate import RunChange
from llmload.reports.findings import MANY_CELLS, listed_labels, without_numbers


def _each_said_once(change: RunChange, outcome: Outcome) -> list[str]:
    """Of many cells with one reason, the one whose speed moved most speaks for the rest."""
    cells = [cell for cell in change.cells if cell.outcome == outcome and cell.reason]
    alike = defaultdict(list)
    for cell in cells:
        alike[without_numbers(cell.reason or "")].append(cell)
    lines = change.answer_sentences(outcome)
    for group in alike.values():
        if len(group) < MANY_CELLS:
            lines += [change.sentence(cell) for cell in group]
            continue
        furthest = max(group, key=lambda cell: abs(cell.speed.size or 0))
        others = listed_labels([cell.place.label for cell in group if cell is not furthest])
        lines.append(f"{change.sentence(furthest)} Other such cells: {others}.")
    return lines


def reasons(change: RunChange) -> list[str]:
    """The gravest first."""
    return [
        *filter(None, [change.why_nothing_compares]),
        *_each_said_once(change, "worse"),
        *(f"Inconclusive: {doubt}" for doubt in _each_said_once(change, "inconclusive")),
        *_each_said_once(change, "better"),
    ]
