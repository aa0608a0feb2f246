"""One outcome for a cell, from the changes in its speed, its TTFT, its errors and its status."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from llmload.analysis.comparison.change import (
    Change,
    Outcome,
    Rule,
    change_in_errors,
    change_of,
)
from llmload.analysis.comparison.figures import AT_CONTEXT, Figures, are_prefills_alike
from llmload.analysis.suspicion import OF_THE_MEASUREMENT, is_suspect_only_for, suspect_for
from llmload.model.cell import MEASURED, SKIPPED, Cell, Place, Status

#: Of the speed alone. `lost` is a cell that was valid, and is not now.
Verdict = Literal["faster", "slower", "same", "inconclusive", "lost", "not_judged"]

#: A TTFT can seldom be judged as finely as a speed. One that stays inside its noise makes its cell
#: inconclusive only if it rose by this much, beyond jitter.
_WORRYING_TTFT_RISE = {"decode": 1.0, "load": 0.25, "inject": 0.25}
#: A tail rests on few requests, and one hiccup can hold them all. It must surely rise this much.
_TELLING_TAIL_RISE = 1.0
#: Mean contexts this close move a total by less than this.
_LIKE_CONTEXTS = 0.02
GRAVEST_FIRST: tuple[Outcome, ...] = ("worse", "inconclusive", "better", "same")


@dataclass(frozen=True)
class CellChange:
    place: Place
    status_a: Status | None
    status_b: Status | None
    speed: Change
    ttft: Change
    errors: Change
    verdict: Verdict = "not_judged"
    #: None for a cell that has no say, such as one that both runs skipped.
    outcome: Outcome | None = None
    #: What follows the cell's name in a sentence. `{run}` stands for the later run.
    reason: str | None = None

    @property
    def fate(self) -> str:
        return (self.status_b or "missing").replace("_", " ")

    @property
    def are_both_valid(self) -> bool:
        return self.status_a == self.status_b == "valid"

    @property
    def has_errors_in_both(self) -> bool:
        """And yet was measured in both."""
        are_measured = self.status_a in MEASURED and self.status_b in MEASURED
        return are_measured and bool(self.errors.a and self.errors.b)

    def without_a_say(self) -> "CellChange":
        speed, ttft, errors = (
            replace(change, outcome=None) for change in (self.speed, self.ttft, self.errors)
        )
        return replace(self, speed=speed, ttft=ttft, errors=errors, outcome=None, reason=None)


def gravest(outcomes: Iterable[Outcome | None]) -> Outcome | None:
    return min(filter(None, outcomes), key=GRAVEST_FIRST.index, default=None)


def _does_the_total_tell_more(at_context: Change, total: Change, a: Cell, b: Cell) -> bool:
    """A rate at the labelled context comes from a fit, and has about twice the total's margin."""
    if at_context.outcome != "inconclusive" or not (a.mean_context and b.mean_context):
        return False
    growth = b.mean_context / a.mean_context - 1
    are_alike = abs(growth) <= _LIKE_CONTEXTS
    if total.is_proven:
        # A shorter context cannot explain a loss, nor a longer one a gain.
        return are_alike or growth * (total.size or 0) > 0
    do_both_show_a_loss = max(at_context.high or 0, total.high or 0) < 0
    return are_alike and (total.noise or 0) < (at_context.noise or 0) and not do_both_show_a_loss


def _speed(place: Place, a: Figures | None, b: Figures | None, rule: Rule) -> Change:
    of_a = a.speeds if a else {}
    of_b = b.speeds if b else {}
    metrics = [one for one in of_a if one in of_b] or [*of_a, *of_b] or ["total_tok_s"]
    first, *others = (change_of(one, of_a.get(one), of_b.get(one), rule) for one in metrics)
    if a and b and first.outcome == "inconclusive" and are_prefills_alike(a.cell, b.cell):
        return replace(first, outcome=None)
    if a and b and others and first.metric == AT_CONTEXT:
        total = others[-1]
        return total if _does_the_total_tell_more(first, total, a.cell, b.cell) else first
    if place.concurrency is not None:
        return first
    # An open loop's queue is noisy, so its speed from end to end speaks only if it proves a change.
    proven = [change for change in others if change.is_proven]
    outcome = gravest(change.outcome for change in (first, *proven))
    return next(change for change in (first, *proven) if change.outcome == outcome)


def _ttft(place: Place, a: Figures | None, b: Figures | None, rule: Rule) -> Change:
    """The median's change, unless only the tail shows a loss."""
    of_median = _median_ttft(place, a, b, rule)
    if of_median.outcome == "worse" or not (a and b):
        return of_median
    metric = f"{a.wait}_from_due_p90_ms" if place.concurrency is None else f"{a.wait}_p90_ms"
    of_tail = change_of(metric, a.ttft_tail, b.ttft_tail, rule, is_time=True)
    is_worse = of_tail.outcome == "worse" and (of_tail.low or 0) > _TELLING_TAIL_RISE
    return of_tail if is_worse else of_median


def _median_ttft(place: Place, a: Figures | None, b: Figures | None, rule: Rule) -> Change:
    of_a = a.ttft if a else None
    of_b = b.ttft if b else None
    wait = next((one.wait for one in (a, b) if one), "ttft")
    metric = f"{wait}_from_due_p50_ms" if place.concurrency is None else f"{wait}_ms"
    change = change_of(metric, of_a, of_b, rule, is_time=True)
    if not (of_a and of_b and change.outcome == "inconclusive"):
        return change
    rise = (of_b.value - min(of_a.jitter, of_b.jitter)) / of_a.value - 1
    return change if rise > _WORRYING_TTFT_RISE[place.phase] else replace(change, outcome=None)


def is_of_the_tail(ttft: Change) -> bool:
    return ttft.metric.endswith("p90_ms")


def name_of_wait(ttft: Change) -> str:
    return "latency" if ttft.metric.startswith("latency") else "TTFT"


def _speed_in_words(speed: Change) -> str:
    size = speed.size or 0
    if speed.outcome == "inconclusive":
        interval = f"{speed.low:+.1%} to {speed.high:+,.1%}"
        return f"changed by {size:+.1%} in {{run}} (95% interval {interval})"
    return f"is {abs(size):.1%} {'faster' if size > 0 else 'slower'} in {{run}}"


def _ttft_in_words(ttft: Change) -> str:
    doubt = ", which may be noise" if ttft.outcome == "inconclusive" else ""
    name = name_of_wait(ttft) + (" p90" if is_of_the_tail(ttft) else "")
    return f"has a {name} of {ttft.b:,.1f} ms in {{run}}, against {ttft.a:,.1f} ms{doubt}"


def _errors_in_words(errors: Change) -> str:
    return f"has {errors.b:.1%} errors in {{run}}, against {errors.a:.1%}"


def _by_figures(found: CellChange) -> CellChange:
    """By its speed and its TTFT."""
    speed = found.speed
    outcome = gravest([speed.outcome, found.ttft.outcome])
    verdict: Verdict = "same" if speed.outcome == "same" else "inconclusive"
    if speed.is_beyond_noise:
        verdict = "faster" if (speed.size or 0) > 0 else "slower"
    figures = ((speed, _speed_in_words), (found.ttft, _ttft_in_words))
    reason = None
    if outcome not in (None, "same"):
        reason = ", and ".join(words(one) for one, words in figures if one.outcome == outcome)
    return replace(found, verdict=verdict, outcome=outcome, reason=reason)


def _is_sound(cell: Cell | None) -> bool:
    """Whether nothing was found against the server."""
    if cell is None:
        return False
    return cell.status == "valid" or is_suspect_only_for(cell, OF_THE_MEASUREMENT)


def _by_status(found: CellChange, a: Cell | None, b: Cell | None) -> CellChange:
    """For a cell that is not valid in both runs, whose speed and TTFT then prove nothing."""
    errors = found.errors
    found = replace(found.without_a_say(), errors=errors)

    def decided(outcome: Outcome, reason: str, verdict: Verdict = "not_judged") -> CellChange:
        return replace(found, verdict=verdict, outcome=outcome, reason=reason)

    if a is None or (a.status in SKIPPED and (b is None or b.status in SKIPPED)):
        return found
    was = a.status.replace("_", " ")
    # A cell that was only imprecise at least had a figure.
    has_lost = a.status == "valid" or (_is_sound(a) and found.status_b != "suspect")
    if b and _is_sound(a) and _is_sound(b):
        codes = ", ".join(sorted(suspect_for(a) | suspect_for(b)))
        reason = f"was not measured well enough to judge {{run}} ({codes})"
        return decided("inconclusive", reason, "inconclusive")
    if has_lost and not _is_sound(b):
        cause = f", with {errors.b:.1%} errors" if errors.b else ""
        return decided("worse", f"was {was}, and in {{run}} is now {found.fate}{cause}", "lost")
    if errors.outcome == "worse":
        return decided("worse", _errors_in_words(errors))
    if errors.outcome == "better" and found.status_b == "valid":
        return decided("better", _errors_in_words(errors))
    if a.status in (*SKIPPED, "failed") and found.status_b == "valid":
        return decided("better", f"was {was}, and in {{run}} is now valid")
    if found.has_errors_in_both:
        reason = f"{_errors_in_words(errors)}, and with errors in both its speed is in doubt"
        return decided("inconclusive", reason)
    return decided("inconclusive", f"was {was}, and in {{run}} is {found.fate}")


def _is_slower_with_like_errors(found: CellChange, a: Cell, b: Cell) -> bool:
    """Errors that both runs have alike must not hide a loss."""
    if not found.has_errors_in_both or found.errors.is_proven:
        return False
    is_worse = "worse" in (found.speed.outcome, found.ttft.outcome)
    return is_worse and suspect_for(a) == suspect_for(b) == {"request_errors"}


def _compare(place: Place, a: Figures | None, b: Figures | None, rule: Rule) -> CellChange:
    found = CellChange(
        place=place,
        status_a=a.cell.status if a else None,
        status_b=b.cell.status if b else None,
        speed=_speed(place, a, b, rule),
        ttft=_ttft(place, a, b, rule),
        errors=change_in_errors(a.failures if a else None, b.failures if b else None, rule),
    )
    if found.are_both_valid or (a and b and _is_slower_with_like_errors(found, a.cell, b.cell)):
        return _by_figures(found)
    return _by_status(found, a.cell if a else None, b.cell if b else None)


def _count(changes: Iterable[CellChange], outcome: Outcome) -> int:
    """Of the cells in which a figure has it."""
    return sum(
        outcome in (one.speed.outcome, one.ttft.outcome, one.errors.outcome) for one in changes
    )


def compare_cells(
    first: Sequence[Figures], second: Sequence[Figures], threshold: float
) -> list[CellChange]:
    a = {figures.cell.place: figures for figures in first}
    b = {figures.cell.place: figures for figures in second}
    in_both = sum(bool(a[place].speeds and b[place].speeds) for place in a.keys() & b.keys())
    rule = Rule(threshold, in_both, worse=in_both, better=in_both)
    # From the most lenient rule down, to the first that finds as many changes as it presumes.
    while True:
        changes = [_compare(place, a.get(place), b.get(place), rule) for place in a | b]
        borne_out = rule._replace(
            worse=min(rule.worse, _count(changes, "worse")),
            better=min(rule.better, _count(changes, "better")),
        )
        if borne_out == rule:
            return changes
        rule = borne_out
