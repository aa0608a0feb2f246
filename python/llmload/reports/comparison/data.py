"""A comparison as rows and as JSON. Their keys are public: add to them, and never rename one."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import pyarrow as pa

from llmload.analysis.comparison.cells import CellChange
from llmload.analysis.comparison.change import Change
from llmload.analysis.comparison.gate import RunChange, outcome_of_all
from llmload.analysis.comparison.searches import AnswerChange
from llmload.model.info import RunInfo
from llmload.reports.comparison.differences import Difference

_Row = dict[str, object]
_TEXT, _WHOLE, _NUMBER = pa.string(), pa.int64(), pa.float64()
_FIGURE_COLUMNS = ("a", "b", "change", "low", "high")
_COLUMNS = {
    "cell_id": _TEXT,
    "phase": _TEXT,
    "context": _WHOLE,
    "concurrency": _WHOLE,
    "rate": _NUMBER,
    **dict.fromkeys(["status_a", "status_b", "verdict", "metric"], _TEXT),
    **dict.fromkeys(["a", "b", "change", "noise", "low", "high"], _NUMBER),
    **dict.fromkeys(
        ["outcome", "reason", "speed_outcome", "ttft_outcome", "errors_outcome", "ttft_metric"],
        _TEXT,
    ),
    **{f"{figure}_{name}": _NUMBER for figure in ("ttft", "errors") for name in _FIGURE_COLUMNS},
}
_VERDICTS_OF_AN_ANSWER = {"better": "faster", "worse": "slower"}


def _letter(position: int) -> str:
    """A for the baseline, at 0. After Z comes A2."""
    lap, letter = divmod(position, len(ascii_uppercase))
    return ascii_uppercase[letter] + (str(lap + 1) if lap else "")


def run_labels(runs: Sequence[RunInfo]) -> list[str]:
    """Each run's own label, or else its letter. A name that two would share gets the letter too."""
    names = [run.label or _letter(position) for position, run in enumerate(runs)]
    return [
        name if names.count(name) == 1 else f"{name} ({_letter(position)})"
        for position, name in enumerate(names)
    ]


@dataclass(frozen=True)
class ComparedPair:
    """One later run against the baseline."""

    baseline_label: str
    label: str
    change: RunChange
    differences: list[Difference]
    warnings_of_runs: list[str]

    @property
    def warnings(self) -> list[str]:
        unlike = ", ".join(one.name.lower() for one in self.differences if one.is_of_method)
        if not unlike:
            return self.warnings_of_runs
        runs = f"{self.change.a} and {self.change.b}"
        of_methods = (
            f"{runs} were measured by unlike methods ({unlike}), so compare them with care."
        )
        return [*self.warnings_of_runs, of_methods]


def warnings_of_all(pairs: Sequence[ComparedPair]) -> list[str]:
    """The baseline's are said once."""
    return list(dict.fromkeys(warning for pair in pairs for warning in pair.warnings))


def _figure(change: Change, prefix: str = "") -> _Row:
    values = (change.a, change.b, change.size, change.low, change.high)
    return {prefix + name: value for name, value in zip(_FIGURE_COLUMNS, values, strict=True)}


def _cell_row(change: CellChange, run: str) -> _Row:
    place = change.place
    return {
        "cell_id": place.cell_id,
        "phase": place.phase,
        "context": place.context,
        "concurrency": place.concurrency,
        "rate": place.rate,
        "status_a": change.status_a,
        "status_b": change.status_b,
        "verdict": change.verdict,
        "metric": change.speed.metric,
        "noise": change.speed.noise,
        "outcome": change.outcome,
        "reason": change.reason and change.reason.format(run=run),
        "speed_outcome": change.speed.outcome,
        "ttft_outcome": change.ttft.outcome,
        "errors_outcome": change.errors.outcome,
        **_figure(change.speed),
        "ttft_metric": change.ttft.metric,
        **_figure(change.ttft, "ttft_"),
        **_figure(change.errors, "errors_"),
    }


def _answer_row(answer: AnswerChange, run: str) -> _Row:
    outcome = answer.best.outcome
    return {
        "cell_id": "answer",
        "phase": "search",
        "verdict": _VERDICTS_OF_AN_ANSWER.get(str(outcome), outcome),
        "metric": answer.best.metric,
        "outcome": outcome,
        "reason": answer.reason and answer.reason.format(run=run),
        **_figure(answer.best),
    }


def _rows(change: RunChange) -> list[_Row]:
    rows = [_cell_row(cell, change.b) for cell in change.cells]
    if change.answer:
        rows.append(_answer_row(change.answer, change.b))
    return [dict.fromkeys(_COLUMNS) | row for row in rows]


def as_table(pairs: Sequence[ComparedPair]) -> pa.Table:
    rows = [
        {"run": pair.change.b, "label": pair.label, **row}
        for pair in pairs
        for row in _rows(pair.change)
    ]
    return pa.Table.from_pylist(rows, pa.schema({"run": _TEXT, **_COLUMNS, "label": _TEXT}))


def _pair_as_data(pair: ComparedPair) -> _Row:
    change = pair.change
    return {
        "a": change.a,
        "b": change.b,
        "label": pair.label,
        "baseline_label": pair.baseline_label,
        "gate": change.gate.share,
        "threshold": change.gate.threshold,
        "passed": not change.failures,
        "outcome": change.outcome,
        "failures": change.failures,
        "warnings": pair.warnings,
        "differences": [difference._asdict() for difference in pair.differences],
        "cells": _rows(change),
    }


def as_data(pairs: Sequence[ComparedPair]) -> dict[str, object]:
    return {
        "passed": not any(pair.change.failures for pair in pairs),
        "outcome": outcome_of_all(pair.change for pair in pairs),
        "comparisons": [_pair_as_data(pair) for pair in pairs],
    }
