"""All that changed from one run to another, and whether the later one passes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from llmload.analysis.comparison.cells import CellChange, compare_cells
from llmload.analysis.comparison.change import DEFAULT_THRESHOLD, Outcome
from llmload.analysis.comparison.figures import Figures
from llmload.analysis.comparison.searches import AnswerChange, as_steps, compare_answers
from llmload.base.errors import UsageError
from llmload.model.info import RunInfo

GateOutcome = Literal["passed", "inconclusive", "failed"]
_GRAVEST_FIRST: tuple[GateOutcome, ...] = ("failed", "inconclusive", "passed")
ANSWER = "The search's answer"


class Side(NamedTuple):
    """One of the runs."""

    name: str
    info: RunInfo
    figures: Sequence[Figures]
    #: If some of its files could not be read.
    warning: str | None = None


class Gate(NamedTuple):
    #: None for no gate. Changes are then judged by the default threshold, and fail nothing.
    share: float | None
    strict: bool = False

    @property
    def threshold(self) -> float:
        return DEFAULT_THRESHOLD if self.share is None else self.share


@dataclass(frozen=True)
class RunChange:
    a: str
    b: str
    gate: Gate
    cells: list[CellChange]
    answer: AnswerChange | None

    def sentence(self, cell: CellChange) -> str:
        return f"{cell.place.label} {(cell.reason or '').format(run=self.b)}."

    def answer_sentences(self, outcome: Outcome) -> list[str]:
        """One, if these are searches whose answer has this outcome."""
        if self.answer and self.answer.reason and self.answer.best.outcome == outcome:
            return [f"{ANSWER} {self.answer.reason.format(run=self.b)}."]
        return []

    def sentences(self, outcome: Outcome) -> list[str]:
        """One for each thing that has this outcome."""
        cells = [one for one in self.cells if one.outcome == outcome and one.reason]
        return [*self.answer_sentences(outcome), *map(self.sentence, cells)]

    @property
    def _has_anything_to_compare(self) -> bool:
        if self.answer:
            return bool(self.answer.best.a or self.answer.best.b)
        if self.gate.share is None:
            return any(one.speed.size is not None for one in self.cells)
        return any(
            one.verdict != "not_judged" or one.errors.is_proven or one.has_errors_in_both
            for one in self.cells
        )

    @property
    def why_nothing_compares(self) -> str | None:
        if self._has_anything_to_compare:
            return None
        return f"There is nothing to compare: no cell is valid in both {self.a} and {self.b}."

    @property
    def _regressions(self) -> list[str]:
        if self.why_nothing_compares:
            return [self.why_nothing_compares]
        return [] if self.gate.share is None else self.sentences("worse")

    @property
    def failures(self) -> list[str]:
        doubts = self.sentences("inconclusive") if self.gate.strict else []
        return self._regressions + [f"Inconclusive: {doubt}" for doubt in doubts]

    def _is_only_near_the_threshold(self, change: CellChange) -> bool:
        """Such a cell was measured well enough to show a loss of twice the threshold.

        A loss past the threshold is then also past its own noise, and is never excused.
        """
        speed = change.speed
        is_precise = speed.outcome is not None and (speed.noise or 0) <= self.gate.threshold
        has_lost_more = (speed.size or 0) < -self.gate.threshold
        return is_precise and not has_lost_more and change.ttft.outcome != "inconclusive"

    @property
    def outcome(self) -> GateOutcome:
        if self._regressions:
            return "failed"
        is_in_doubt = any(
            one.outcome == "inconclusive" and not self._is_only_near_the_threshold(one)
            for one in self.cells
        )
        if self.answer:
            is_in_doubt = self.answer.best.outcome == "inconclusive"
        return "inconclusive" if is_in_doubt or self.failures else "passed"


def compare_runs(a: Side, b: Side, gate: Gate) -> RunChange:
    if a.info.is_of_embeddings != b.info.is_of_embeddings:
        embedding, generating = (a, b) if a.info.is_of_embeddings else (b, a)
        raise UsageError(
            f"{embedding.name} is a run of embeddings and {generating.name} is not, so their "
            "figures are of different things. Compare runs of one kind."
        )
    cells = compare_cells(a.figures, b.figures, gate.threshold)
    answer = compare_answers(a.info, b.info, gate.threshold)
    return RunChange(a.name, b.name, gate, as_steps(cells, answer) if answer else cells, answer)


def outcome_of_all(changes: Iterable[RunChange]) -> GateOutcome:
    return min((change.outcome for change in changes), key=_GRAVEST_FIRST.index)
