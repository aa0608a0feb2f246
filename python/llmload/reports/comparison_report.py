"""The report of `compare`: what differs between the runs, and what changed in each cell."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from llmload.analysis.comparison import Change, compare_cells
from llmload.reports import cells as fmt
from llmload.reports import matrix_report, provenance
from llmload.reports.document import Block, Document, Matrix, Note, Section, Table, Tile
from llmload.reports.formats import render_document
from llmload.reports.provenance import Info
from llmload.server.process import split_command
from llmload.store.run import Run
from llmload.units import show_count, show_size

#: A difference in one of these is a difference in what was asked, so the figures are not alike.
_METHOD = {
    *("Benchmark tool", "Decode test", "Prefill mode", "Max output", "Prompts", "Endpoint", "Extra body", "Corpus"),
    *("Workload", "Turns", "Schedule", "Simulated"),
}
_LOOKS = {"faster": "better", "slower": "worse", "same": "valid", "lost": "failed", "not_judged": "suspect"}
_METRICS = {"per_request_tok_s": ", decode", "end_to_end_tok_s": ", end to end"}
_LEGEND = "faster, slower: beyond the noise. noise: within it. not judged: suspect or unmeasured in one of the runs."


def _launch_flags(command: str) -> dict[str, str]:
    flags: dict[str, list[str]] = {}
    values = flags.setdefault("command", [])
    for word in split_command(command):
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            name, _, value = word.partition("=")
            values = flags.setdefault(name, [])
            word = value
        values += [word] if word else []
    return {f"Launch {name}": " ".join(words) or "set" for name, words in flags.items() if command}


def _facts(info: Info) -> dict[str, Any]:
    settings, tool = info["settings"], info.get("imported_from") or info["tool"]
    facts = {name: value for group in provenance.server_facts(info).values() for name, value in group.items()}
    return facts | {
        "Model": info["model"].get("title"),
        "Served model": info["model"].get("name"),
        "Revision": info["model"].get("revision"),
        "Simulated": "yes" if info["engine"].get("simulated") else "no",
        "KV capacity": info["capacity"].get("tokens"),
        **_launch_flags(info.get("launch_command") or ""),
        "Benchmark tool": tool["name"],
        "Tool version": tool["version"],
        **(matrix_report.method(info) if "plan" in info else info["method"]),
        "Endpoint": settings.get("endpoint"),
        "Extra body": json.dumps(settings["extra_body"]) if settings.get("extra_body") else None,
        "Corpus": settings.get("corpus"),
        **info.get("meta", {}),
    }


class Comparison:
    def __init__(self, a: Run, b: Run, gate: float | None) -> None:
        self.a, self.b, self.gate = a, b, gate
        self.changes = compare_cells(a.cells.to_pylist(), b.cells.to_pylist())
        before, after = _facts(a.info), _facts(b.info)
        pairs = {name: (before.get(name), after.get(name)) for name in before | after}
        self.differences = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
        unlike = ", ".join(name.lower() for name in self.differences if name in _METHOD)
        warning = f"{a.path} and {b.path} were measured by unlike methods ({unlike}), so compare them with care."
        self.warnings = [warning] if unlike else []

    @property
    def failures(self) -> list[str]:
        failures = [self._failure(one) for one in self.changes if self.gate is not None and one.fails(self.gate)]
        judged = [
            one for one in self.changes if one.change is not None and (self.gate is None or one.status_a == "valid")
        ]
        if not (judged or failures):
            return [f"There is nothing to compare: no cell is valid in both {self.a.path} and {self.b.path}."]
        return failures

    def _failure(self, one: Change) -> str:
        if one.verdict == "lost":
            return f"{fmt.label(one.cell)} was valid, and in {self.b.path} is {_word(one)}."
        return f"{fmt.label(one.cell)} is {-(one.change or 0):.1%} slower in {self.b.path}."

    def as_data(self) -> dict[str, Any]:
        place = ("cell_id", "phase", "context", "concurrency", "rate")
        return {
            "a": str(self.a.path),
            "b": str(self.b.path),
            "passed": not self.failures,
            "failures": self.failures,
            "warnings": self.warnings,
            "differences": [{"name": name, "a": a, "b": b} for name, (a, b) in self.differences.items()],
            "cells": [
                {name: one.cell[name] for name in place}
                | {key: value for key, value in asdict(one).items() if key != "cell"}
                for one in self.changes
            ],
        }

    def sections(self) -> list[Section]:
        counts = Counter(one.verdict for one in self.changes)
        judged = show_count(counts["faster"] + counts["slower"] + counts["same"], "cell")
        summary = "Of {} valid in both: {} faster, {} slower, {} within the noise.".format(
            judged, *(counts[verdict] for verdict in ("faster", "slower", "same"))
        )
        gate = (
            [] if self.gate is None else [f"Gate at {self.gate * 100:g}%: {'failed' if self.failures else 'passed'}."]
        )
        differences = [
            [name, *(fmt.NONE if side is None else str(side) for side in pair)]
            for name, pair in self.differences.items()
        ]
        shown = [one for one in self.changes if one.a or one.b or one.verdict == "lost"]
        what_differs: Block = (
            Table(["", "A", "B"], differences, (0, 1, 2)) if differences else Note("Nothing that was recorded.")
        )
        return [
            Section(f"B = {self.b.path}", [Note(text) for text in (summary, *gate, *self.failures)]),
            Section("What differs", [what_differs]),
            Section("Sustained decode", self._matrix(), "change in total tok/s from A to B"),
            Section(
                "All changes",
                [_changes_table(shown)] if shown else [],
                "Total tok/s. For an open loop, the worse of a request's tok/s in decode and from end to end.",
            ),
        ]

    def _matrix(self) -> list[Block]:
        by_place = {
            (one.cell["context"], one.cell["concurrency"]): one for one in self.changes if one.cell["phase"] == "decode"
        }
        contexts, levels = (sorted({place[axis] for place in by_place}) for axis in (0, 1))
        rows = [(show_size(context), [_tile(by_place.get((context, n))) for n in levels]) for context in contexts]
        return [Matrix("Context", [*map(str, levels)], rows), Note(_LEGEND)] if rows else []


def _word(one: Change) -> str:
    if one.verdict == "lost":
        return f"now {(one.status_b or 'missing').replace('_', ' ')}"
    return {"same": "noise", "not_judged": "not judged"}.get(one.verdict, one.verdict)


def _signed(change: float | None) -> str:
    return fmt.NONE if change is None else f"{change:+.1%}"


def _tile(one: Change | None) -> Tile:
    if one is None or (one.change is None and one.verdict != "lost"):
        return Tile(fmt.NONE, look="skipped")
    return Tile(_signed(one.change), _word(one), _LOOKS[one.verdict])


def _changes_table(changes: Sequence[Change]) -> Table:
    rows = [
        [
            fmt.label(one.cell) + _METRICS.get(one.metric, ""),
            fmt.number(one.a),
            fmt.number(one.b),
            _signed(one.change),
            f"±{one.noise:.1%}" if one.noise else fmt.NONE,
            _word(one),
        ]
        for one in changes
    ]
    return Table(["Cell", "A", "B", "Change", "Noise", "Verdict"], rows, (0, 5))


def render_comparisons(comparisons: Sequence[Comparison], form: str) -> str:
    if form == "json":
        data = [comparison.as_data() for comparison in comparisons]
        return json.dumps({"passed": all(one["passed"] for one in data), "comparisons": data}, indent=2) + "\n"
    baseline = comparisons[0].a
    subtitles = [f"A = {baseline.path}", " · ".join(provenance.subtitles(baseline.info))]
    sections = [section for comparison in comparisons for section in comparison.sections()]
    warnings = [warning for comparison in comparisons for warning in comparison.warnings]
    return render_document(Document("Comparison", subtitles, sections, warnings), form)
