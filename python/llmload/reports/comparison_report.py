"""The report of `compare`: what differs between the runs, and what changed in each cell."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from llmload.analysis.comparison import Change
from llmload.base.units import MISSING, show_count, show_number, show_size
from llmload.model.info import RunInfo
from llmload.reports import sections
from llmload.reports.cells import Columns, table
from llmload.reports.differences import Difference
from llmload.reports.document import Block, Document, Matrix, Note, Section, Table, Tile
from llmload.reports.formats import render_document

_LOOKS = {
    "faster": "better",
    "slower": "worse",
    "same": "valid",
    "lost": "failed",
    "not_judged": "suspect",
}
_WORDS = {"faster": "faster", "slower": "slower", "same": "noise", "not_judged": "not judged"}
_METRICS = {"total_tok_s": "", "per_request_tok_s": ", decode", "end_to_end_tok_s": ", end to end"}
_LEGEND = (
    "faster, slower: beyond the noise. noise: within it. "
    "not judged: suspect or unmeasured in one of the runs."
)


@dataclass(frozen=True)
class ComparedPair:
    """One run, B, against the baseline, A."""

    a: str
    b: str
    gate: float | None
    changes: list[Change]
    failures: list[str]
    differences: list[Difference]

    @property
    def warnings(self) -> list[str]:
        unlike = ", ".join(one.name.lower() for one in self.differences if one.is_of_method)
        if not unlike:
            return []
        runs = f"{self.a} and {self.b}"
        return [f"{runs} were measured by unlike methods ({unlike}), so compare them with care."]


def change_as_row(change: Change) -> dict[str, object]:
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
        "metric": change.metric,
        "a": change.a,
        "b": change.b,
        "change": change.change,
        "noise": change.noise,
    }


def _as_data(pair: ComparedPair) -> dict[str, object]:
    return {
        "a": pair.a,
        "b": pair.b,
        "gate": pair.gate,
        "passed": not pair.failures,
        "failures": pair.failures,
        "warnings": pair.warnings,
        "differences": [difference._asdict() for difference in pair.differences],
        "cells": [change_as_row(change) for change in pair.changes],
    }


def _word(change: Change) -> str:
    return f"now {change.fate}" if change.verdict == "lost" else _WORDS[change.verdict]


def _signed(change: Change) -> str:
    return MISSING if change.change is None else f"{change.change:+.1%}"


_CHANGES: Columns[Change] = {
    "Cell": lambda change: change.place.label + _METRICS[change.metric],
    "A": lambda change: show_number(change.a),
    "B": lambda change: show_number(change.b),
    "Change": _signed,
    "Noise": lambda change: f"±{change.noise:.1%}" if change.noise else MISSING,
    "Verdict": _word,
}


def _outcome(pair: ComparedPair) -> Section:
    counts = Counter(change.verdict for change in pair.changes)
    judged = show_count(counts["faster"] + counts["slower"] + counts["same"], "cell")
    lines = [
        f"Of {judged} valid in both: {counts['faster']} faster, {counts['slower']} slower, "
        f"{counts['same']} within the noise."
    ]
    if pair.gate is not None:
        lines.append(f"Gate at {pair.gate * 100:g}%: {'failed' if pair.failures else 'passed'}.")
    return Section(f"B = {pair.b}", [Note(line) for line in lines + pair.failures])


def _what_differs(pair: ComparedPair) -> Section:
    def shown(value: str | int | None) -> str:
        return MISSING if value is None else str(value)

    if not pair.differences:
        return Section("What differs", [Note("Nothing that was recorded.")])
    rows = [[one.name, shown(one.a), shown(one.b)] for one in pair.differences]
    return Section("What differs", [Table(["", "A", "B"], rows, words=(0, 1, 2))])


def _tile(change: Change | None) -> Tile:
    if change is None or (change.change is None and change.verdict != "lost"):
        return Tile(MISSING, look="skipped")
    return Tile(_signed(change), _word(change), _LOOKS[change.verdict])


def _matrix(pair: ComparedPair) -> Section:
    by_place = {
        (change.place.context or 0, change.place.concurrency or 0): change
        for change in pair.changes
        if change.place.phase == "decode"
    }
    levels = sorted({streams for _, streams in by_place})
    rows = []
    for context in sorted({context for context, _ in by_place}):
        tiles = [_tile(by_place.get((context, streams))) for streams in levels]
        rows.append((show_size(context), tiles))
    blocks: list[Block] = [Matrix("Context", [*map(str, levels)], rows), Note(_LEGEND)]
    return Section("Sustained decode", blocks if rows else [], "change in total tok/s from A to B")


def _all_changes(pair: ComparedPair) -> Section:
    shown = [change for change in pair.changes if change.a or change.b or change.verdict == "lost"]
    return Section(
        "All changes",
        [table(shown, _CHANGES, words=(0, 5))] if shown else [],
        "Total tok/s. "
        "For an open loop, the worse of a request's tok/s in decode and from end to end.",
    )


def render_comparison(baseline: RunInfo, pairs: Sequence[ComparedPair], form: str) -> str:
    if form == "json":
        passed = not any(pair.failures for pair in pairs)
        data = {"passed": passed, "comparisons": [_as_data(pair) for pair in pairs]}
        return json.dumps(data, indent=2) + "\n"
    parts = (_outcome, _what_differs, _matrix, _all_changes)
    document = Document(
        title="Comparison",
        subtitles=[f"A = {pairs[0].a}", " · ".join(sections.subtitles(baseline))],
        sections=[part(pair) for pair in pairs for part in parts],
        warnings=[warning for pair in pairs for warning in pair.warnings],
    )
    return render_document(document, form)
