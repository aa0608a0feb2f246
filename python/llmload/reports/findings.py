"""Findings, and checks that were not run. What cells share is said once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from llmload.model.cell import MEASURED, Cell, Finding
from llmload.reports.document import Note, Section

_MOST_LISTED = 6
#: From this many cells on, what they share is said only once.
MANY_CELLS = 3
_QUOTING_AN_ERROR = ("request_errors", "unwarmed")
_NUMBER = re.compile(r"\d[\d,.]*")


def without_numbers(text: str) -> str:
    return _NUMBER.sub("", text)


def listed_labels(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - _MOST_LISTED} more" if len(labels) > _MOST_LISTED else ""
    return ", ".join(labels[:_MOST_LISTED]) + more


def _as_a_whole(some: Sequence[Cell], cells: Sequence[Cell]) -> str | None:
    """Their name, if they are many, and all that were measured or all of one phase."""
    ids = {cell.cell_id for cell in some}
    measured = [cell for cell in cells if cell.status in MEASURED]
    if len(ids) < MANY_CELLS:
        return None
    if ids == {cell.cell_id for cell in measured}:
        return "every measured cell"
    if ids == {cell.cell_id for cell in measured if cell.phase == some[0].phase}:
        return f"every measured {some[0].phase} cell"
    return None


def where(some: Sequence[Cell], cells: Sequence[Cell]) -> str:
    """Names `some` of the `cells`, in the middle of a sentence."""
    labels = list({cell.cell_id: cell.label for cell in some}.values())
    return _as_a_whole(some, cells) or listed_labels(labels)


def shared_codes(cells: Sequence[Cell]) -> set[str]:
    """The findings of a whole run or phase. They describe the server more than any one cell."""
    by_code = defaultdict(list)
    for cell in cells:
        for code in cell.codes:
            by_code[code].append(cell)
    return {code for code, some in by_code.items() if _as_a_whole(some, cells)}


@dataclass
class _Group:
    """Cells whose findings are alike."""

    cells: list[Cell] = field(default_factory=list)
    found: list[Finding] = field(default_factory=list)

    def add(self, cell: Cell, finding: Finding) -> None:
        self.cells.append(cell)
        self.found.append(finding)

    @property
    def message(self) -> str:
        first = self.found[0].message
        is_alike = all(finding.message == first for finding in self.found)
        return first if is_alike else f"For example, {self.cells[0].label}: {first}"

    @property
    def codes(self) -> str:
        return ", ".join(dict.fromkeys(finding.code for finding in self.found))


def _grouped(
    pairs: Iterable[tuple[Cell, Finding]], key: Callable[[Finding], object]
) -> list[_Group]:
    groups: dict[object, _Group] = defaultdict(_Group)
    for cell, finding in pairs:
        groups[key(finding)].add(cell, finding)
    return list(groups.values())


def _wording(finding: Finding) -> str:
    return without_numbers(finding.message)


def _kind(finding: Finding) -> tuple[str, str]:
    """Findings are alike if their remedies are. A quoted error must be alike too."""
    if finding.code in _QUOTING_AN_ERROR:
        return finding.code, _wording(finding)
    return finding.code, without_numbers(finding.message.rpartition(". ")[2])


def _findings_of(cell: Cell) -> list[Finding]:
    if cell.status == "too_long" and cell.reason:
        return [Finding("too_long", cell.reason)]
    return cell.findings


def in_lines(cells: Sequence[Cell]) -> list[str]:
    """Those that leave a cell valid come last."""
    pairs = [(cell, finding) for cell in cells for finding in _findings_of(cell)]
    groups = []
    for group in _grouped(pairs, _kind):
        if len(group.cells) >= MANY_CELLS:
            groups.append(group)
        else:
            groups += _grouped(zip(group.cells, group.found, strict=True), lambda found: found)
    groups.sort(key=lambda group: any(cell.status == "valid" for cell in group.cells))
    lines = [f"{where(group.cells, cells)}: {group.codes}: {group.message}" for group in groups]
    return [line[0].upper() + line[1:] for line in lines]


def findings(cells: Sequence[Cell]) -> Section:
    return Section("Findings", [Note(line) for line in in_lines(cells)])


def unchecked(cells: Sequence[Cell]) -> Section:
    """One line: for each cause, the checks that it kept from running, and what would let them."""
    pairs = [(cell, check) for cell in cells for check in cell.unchecked or []]
    causes = [
        f"{group.codes} ({where(group.cells, cells)}): {group.message}"
        for group in _grouped(pairs, _wording)
    ]
    return Section("Not checked", [Note(" · ".join(causes))] if causes else [])
