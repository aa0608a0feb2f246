"""Tables and matrices within a width. Columns close up, words fold, and then a table is split.

A figure is never cut or folded.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import rich.table
from rich.box import Box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from llmload.base.secrets import printable
from llmload.base.units import MISSING
from llmload.reports.document import Matrix, Table, Tile
from llmload.reports.text.folding import INDENT

#: Only a rule under the headings, and a space between columns.
_RULED = Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
_ROOMY_GAP, _NARROW_GAP = 2, 1
#: A column of words is folded to no less than this, which holds any phase, status or code.
_FOLDED_WIDTH = 20
#: With more of the width than this, a table's keys leave its parts no room for figures.
_MOST_FOR_KEYS = 0.6


@dataclass(frozen=True)
class _Column:
    heading: str
    texts: list[str]
    is_words: bool

    @property
    def natural(self) -> int:
        """A heading is folded to the width of its column."""
        heading = min(max(map(cell_len, self.heading.split()), default=1), _FOLDED_WIDTH)
        return max(heading, *map(cell_len, self.texts), 1)

    @property
    def least(self) -> int:
        return min(self.natural, _FOLDED_WIDTH) if self.is_words else self.natural


def _columns_of(table: Table) -> list[_Column]:
    return [
        _Column(
            printable(heading), [printable(row[index]) for row in table.rows], index in table.words
        )
        for index, heading in enumerate(table.headers)
    ]


def _span(widths: Sequence[int], gap: int) -> int:
    return sum(widths) + gap * (len(widths) - 1) + (len(INDENT) if gap == _ROOMY_GAP else 0)


def _drawn(columns: Sequence[_Column], widths: Sequence[int], gap: int) -> list[str]:
    """All text stays text, never markup."""
    laid_out = rich.table.Table(
        box=_RULED, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0)
    )
    for column, width in zip(columns, widths, strict=True):
        laid_out.add_column(
            Text(column.heading),
            justify="left" if column.is_words else "right",
            width=width,
            overflow="fold",
        )
    for row in zip(*(column.texts for column in columns), strict=True):
        laid_out.add_row(*map(Text, row))

    output = io.StringIO()
    console = Console(
        file=output,
        width=_span(widths, _ROOMY_GAP),
        height=laid_out.row_count,
        color_system=None,
        force_terminal=False,
        force_jupyter=False,
        legacy_windows=False,
    )
    console.print(laid_out)
    indent = INDENT if gap == _ROOMY_GAP else ""
    return [indent + line for line in output.getvalue().splitlines()]


def _unfolded(columns: Sequence[_Column], width: int) -> list[str] | None:
    widths = [column.natural for column in columns]
    for gap in (_ROOMY_GAP, _NARROW_GAP):
        if _span(widths, gap) <= width:
            return _drawn(columns, widths, gap)
    return None


def _can_fold_into(columns: Sequence[_Column], width: int) -> bool:
    return _span([column.least for column in columns], _ROOMY_GAP) <= width


def _folded(columns: Sequence[_Column], width: int) -> list[str]:
    """The widest columns of words give way first."""
    widths = [column.natural for column in columns]
    foldable = [index for index, column in enumerate(columns) if column.is_words]
    for _ in range(_span(widths, _ROOMY_GAP) - width if foldable else 0):
        widest = max(foldable, key=lambda index: widths[index])
        widths[widest] = max(widths[widest] - 1, 1)
    return _drawn(columns, widths, _ROOMY_GAP)


def _without_empty_rows(keys: list[_Column], part: list[_Column]) -> list[_Column]:
    rows = zip(*(column.texts for column in part), strict=True)
    kept = [index for index, row in enumerate(rows) if set(row) - {MISSING, ""}]
    return [
        replace(column, texts=[column.texts[index] for index in kept]) for column in keys + part
    ]


def _parts(columns: list[_Column], key_count: int, width: int) -> list[list[_Column]]:
    keys, rest = columns[:key_count], columns[key_count:]
    if not _can_fold_into(keys, int(width * _MOST_FOR_KEYS)):
        numbers = [str(number) for number in range(1, len(columns[0].texts) + 1)]
        keys, rest = [_Column("Row", numbers, is_words=False)], columns
    groups: list[list[_Column]] = [[]]
    for column in rest:
        if groups[-1] and not _can_fold_into([*keys, *groups[-1], column], width):
            groups.append([])
        groups[-1].append(column)
    return [keys + groups[0], *(_without_empty_rows(keys, group) for group in groups[1:])]


def table_lines(table: Table, width: int) -> list[str]:
    columns = _columns_of(table)
    if whole := _unfolded(columns, width):
        return whole
    if _can_fold_into(columns, width):
        return _folded(columns, width)
    lines = []
    for part in _parts(columns, table.keys, width):
        if part[0].texts:
            lines += ["", *_folded(part, width)]
    return lines[1:]


def _two_lines(tile: Tile, is_narrow: bool) -> tuple[str, str]:
    if not tile.detail:
        first, _, second = tile.figure.partition(" ")
        return first, second
    detail = tile.bare_detail
    return tile.figure, detail.replace(" ms", "ms") if is_narrow else detail


def _matrix_part(matrix: Matrix, shown: slice, gap: int) -> list[_Column]:
    rows = []
    for label, tiles in matrix.rows:
        pairs = [_two_lines(tile, gap == _NARROW_GAP) for tile in tiles[shown]]
        rows.append([label, *(upper for upper, _ in pairs)])
        rows.append(["", *(lower for _, lower in pairs)])
    return _columns_of(Table([matrix.corner, *matrix.columns[shown]], rows))


def _matrix_in_parts_of(matrix: Matrix, size: int, gap: int) -> tuple[int, list[str]]:
    """Its width, and its lines."""
    widest, lines = 0, []
    for start in range(0, len(matrix.columns), size):
        columns = _matrix_part(matrix, slice(start, start + size), gap)
        widths = [column.natural for column in columns]
        widest = max(widest, _span(widths, gap))
        lines += ["", *_drawn(columns, widths, gap)]
    return widest, lines[1:]


def matrix_lines(matrix: Matrix, width: int) -> list[str]:
    """Too many columns are shown in parts of equal size, one under the other."""
    count = len(matrix.columns)
    sizes = sorted({math.ceil(count / parts) for parts in range(1, count + 1)}, reverse=True)
    lines: list[str] = []
    for size in sizes:
        for gap in (_ROOMY_GAP, _NARROW_GAP):
            widest, lines = _matrix_in_parts_of(matrix, size, gap)
            if widest <= width:
                return lines
    return lines
