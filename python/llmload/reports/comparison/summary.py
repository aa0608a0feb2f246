"""The answer of `compare`: the gate, what changed, and by how much."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from llmload.analysis.comparison.cells import GRAVEST_FIRST, CellChange
from llmload.analysis.comparison.change import Outcome
from llmload.analysis.comparison.gate import ANSWER, RunChange, outcome_of_all
from llmload.base.units import show_change, show_count
from llmload.reports.comparison.data import ComparedPair
from llmload.reports.comparison.words import reasons
from llmload.reports.document import Headline, Matrix, Summary, Table, Verdict

_CURE_FIRST = "To settle it, cure the cells that are not valid, and measure again."
_MEASURE_LONGER = "To settle it, measure both again with a longer --duration, on a quiet machine."


def _counts(change: RunChange) -> Counter[Outcome]:
    """A search is judged by its answer alone."""
    if change.answer:
        return Counter(filter(None, [change.answer.best.outcome]))
    return Counter(cell.outcome for cell in change.cells if cell.outcome)


def _listed(counts: Counter[Outcome]) -> str:
    parts = [f"{counts[outcome]} {outcome}" for outcome in GRAVEST_FIRST if counts[outcome]]
    return ", ".join(parts) or "none judged"


def tally(change: RunChange) -> str:
    threshold = f"At a threshold of {change.gate.threshold * 100:g}%"
    if change.answer:
        best = change.answer.best
        word = f"the same, {best.a:g}" if best.a == best.b and best.outcome == "same" else None
        return f"{threshold}: {ANSWER.lower()} is {word or best.outcome}."
    counts = _counts(change)
    return f"{threshold}, of {show_count(counts.total(), 'cell')}: {_listed(counts)}."


def _judged_speeds(change: RunChange) -> list[CellChange]:
    """From the greatest loss to the greatest gain."""
    judged = [cell for cell in change.cells if cell.speed.outcome and cell.speed.size is not None]
    return sorted(judged, key=lambda cell: cell.speed.size or 0)


def _median_change(cells: Sequence[CellChange]) -> str:
    return show_change(median(cell.speed.size or 0 for cell in cells))


def _what_changed(pair: ComparedPair) -> str:
    against = f"Against {pair.baseline_label}, {pair.label}"
    if answer := pair.change.answer:
        best = answer.best
        return f"{against} carries a load of {best.b or 0:,g} in place of {best.a or 0:,g}."
    cells = _judged_speeds(pair.change)
    if not cells:
        return f"{against} has no speed that can be judged."
    with_a_speed = sum(cell.speed.size is not None for cell in pair.change.cells)
    if len(cells) < with_a_speed:
        against += f", in the {show_count(len(cells), 'cell')} whose speed can be judged,"
    if len(cells) == 1:
        return f"{against} changes the speed by {show_change(cells[0].speed.size)}."
    lowest, highest = (
        f"{show_change(cell.speed.size)} ({cell.place.label})" for cell in (cells[0], cells[-1])
    )
    return (
        f"{against} changes the speed by {_median_change(cells)} at the median, "
        f"from {lowest} to {highest}."
    )


def _other_loss(change: RunChange) -> list[str]:
    """What got worse, if no speed did."""
    worse = [cell for cell in change.cells if cell.outcome == "worse" and cell.reason]
    if not worse or any(cell.speed.outcome == "worse" for cell in worse):
        return []
    return [f"But {change.sentence(worse[0])}"]


def _headlines(pair: ComparedPair) -> list[Headline]:
    if answer := pair.change.answer:
        return [
            Headline(f"{label} carries", f"{best or 0:,g}")
            for label, best in ((pair.baseline_label, answer.best.a), (pair.label, answer.best.b))
        ]
    cells = _judged_speeds(pair.change)
    counts = _counts(pair.change)
    of_all = f"of {show_count(counts.total(), 'cell')}"
    unsure = f"{counts['inconclusive']} inconclusive" if counts["inconclusive"] else ""
    where = f"{pair.label} against {pair.baseline_label}"
    speed = [Headline("Median speed", _median_change(cells), "", where)] if cells else []
    return [
        *speed,
        Headline("Worse", str(counts["worse"]), of_all, unsure),
        Headline("Better", str(counts["better"]), of_all, f"{counts['same']} the same"),
    ]


def _way_to_settle(changes: Sequence[RunChange]) -> str:
    unsure = [cell for one in changes for cell in one.cells if cell.outcome == "inconclusive"]
    return _MEASURE_LONGER if all(cell.are_both_valid for cell in unsure) else _CURE_FIRST


def _verdict_of_a_gate(changes: Sequence[RunChange], share: float) -> Verdict:
    gate = f"The gate at {share * 100:g}%"
    outcome = outcome_of_all(changes)
    if outcome == "passed":
        return Verdict("better", "Gate passed", f"{gate} passed.")
    if outcome == "failed":
        return Verdict(
            "worse", "Gate failed", f"{gate} failed.", "The whole report shows what differs."
        )
    refused = ", which --strict refuses" if any(change.failures for change in changes) else ""
    text = f"{gate} is inconclusive{refused}."
    return Verdict("inconclusive", "Inconclusive", text, _way_to_settle(changes))


def _verdict(changes: Sequence[RunChange]) -> Verdict:
    if changes[0].gate.share is not None:
        return _verdict_of_a_gate(changes, changes[0].gate.share)
    counts: Counter[Outcome] = sum(map(_counts, changes), Counter())
    if any(change.why_nothing_compares for change in changes) or not counts:
        text = "Not every run could be judged." if counts else "Nothing could be judged."
        advice = "Measure the same cells in both, and cure any that are suspect."
        return Verdict("inconclusive", "Not judged", text, advice)
    if counts["worse"]:
        advice = "--fail-on-regression 5% makes that exit 1."
        text = "Some got worse and some better." if counts["better"] else "It got worse."
        return Verdict("worse", "Mixed" if counts["better"] else "Worse", text, advice)
    if counts["inconclusive"]:
        text = "Nothing is surely worse, but not all of it is sure."
        return Verdict("inconclusive", "Inconclusive", text, _way_to_settle(changes))
    if counts["better"]:
        return Verdict("better", "Better", "It got better, and nothing got worse.")
    return Verdict("same", "The same", "Nothing changed by more than the threshold.")


def _table_of_runs(pairs: Sequence[ComparedPair]) -> Table:
    rows = []
    for pair in pairs:
        cells, answer = _judged_speeds(pair.change), pair.change.answer
        speed = _median_change(cells) if cells else show_change(None)
        change = show_change(answer.best.size) if answer else speed
        rows.append([pair.label, change, _listed(_counts(pair.change))])
    return Table(["Run", "Median change", "Outcomes"], rows, words=(0, 2))


def comparison_summary(
    pairs: Sequence[ComparedPair], picture: Matrix | Table | None, credit: str
) -> Summary:
    """`picture` is that of the first pair. Several get a table with a row for each."""
    first = pairs[0]
    verdict = _verdict([pair.change for pair in pairs])
    if len(pairs) == 1:
        return Summary(
            [_what_changed(first), *_other_loss(first.change), tally(first.change)],
            verdict,
            _headlines(first),
            picture,
            f"The change in tok/s from {first.baseline_label} to {first.label}, and the outcome",
            reasons(first.change),
            credit,
        )
    return Summary(
        [_what_changed(pair) for pair in pairs],
        verdict,
        picture=_table_of_runs(pairs),
        caption=f"Each run against {first.baseline_label}",
        points=[f"{pair.label}: {reason}" for pair in pairs for reason in reasons(pair.change)],
        credit=credit,
    )
