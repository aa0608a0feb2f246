"""Findings, and checks that were not run. What cells share is said once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from llmload.model.cell import MEASURED, Cell, Finding
from llmload.reports.document import Note, Section

_MOST_LISTED = 6
#: From this many cells on, what they share is said only once.
_MANY_CELLS = 3
_NUMBER = re.compile(r"\d[\d,.]*")


def where(some: Sequence[Cell], cells: Sequence[Cell]) -> str:
    """Names `some` of the `cells`, in the middle of a sentence."""
    ids = {cell.cell_id for cell in some}
    measured = [cell for cell in cells if cell.status in MEASURED]
    if len(ids) >= _MANY_CELLS:
        if ids == {cell.cell_id for cell in measured}:
            return "every measured cell"
        if ids == {cell.cell_id for cell in measured if cell.phase == some[0].phase}:
            return f"every measured {some[0].phase} cell"
    labels = list({cell.cell_id: cell.label for cell in some}.values())
    more = f" and {len(labels) - _MOST_LISTED} more" if len(labels) > _MOST_LISTED else ""
    return ", ".join(labels[:_MOST_LISTED]) + more


def shared_codes(cells: Sequence[Cell]) -> set[str]:
    """The findings of every measured cell. They describe the server more than any one cell."""
    codes = [set(cell.codes) for cell in cells if cell.status in MEASURED]
    return set.intersection(*codes) if len(codes) >= _MANY_CELLS else set()


@dataclass
class _Group:
    """Cells whose messages differ at most in their numbers."""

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
    return _NUMBER.sub("", finding.message)


def _findings_of(cell: Cell) -> list[Finding]:
    if cell.status == "too_long" and cell.reason:
        return [Finding("too_long", cell.reason)]
    return cell.findings


def findings(cells: Sequence[Cell]) -> Section:
    """Those that leave a cell valid come last."""
    pairs = [(cell, finding) for cell in cells for finding in _findings_of(cell)]
    groups = []
    for group in _grouped(pairs, lambda finding: (finding.code, _wording(finding))):
        if len(group.cells) >= _MANY_CELLS:
            groups.append(group)
        else:
            groups += _grouped(zip(group.cells, group.found, strict=True), lambda found: found)
    groups.sort(key=lambda group: any(cell.status == "valid" for cell in group.cells))
    lines = [f"{where(group.cells, cells)}: {group.codes}: {group.message}" for group in groups]
    return Section("Findings", [Note(line[0].upper() + line[1:]) for line in lines])


def unchecked(cells: Sequence[Cell]) -> Section:
    """One line: for each cause, the checks that it kept from running, and what would let them."""
    pairs = [(cell, check) for cell in cells for check in cell.unchecked or []]
    causes = [
        f"{group.codes} ({where(group.cells, cells)}): {group.message}"
        for group in _grouped(pairs, _wording)
    ]
    return Section("Not checked", [Note(" · ".join(causes))] if causes else [])
