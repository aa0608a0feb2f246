"""A document as plain text. All but the widest tables fit 80 columns."""

import io
import math
import textwrap
from collections.abc import Sequence

import rich.table
from rich.box import Box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from llmload.base.secrets import printable
from llmload.reports.document import (
    Block,
    Code,
    Document,
    Facts,
    Log,
    Matrix,
    Note,
    Section,
    Table,
    Tile,
)

WIDTH = 80
_INDENT = "  "
#: Only a rule under the headings, and a space between columns.
_RULED = Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
#: A figure is never cut or folded to make its table fit.
_ROOM_FOR_ANY_TABLE = 100_000


def _wrapped(text: str, first: str = _INDENT, rest: str = _INDENT * 2) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(table: Table, *, narrow: bool = False) -> list[str]:
    """A heading is folded to the width of its column. All text stays text, never markup."""
    rows = [[printable(text) for text in row] for row in table.rows]
    laid_out = rich.table.Table(
        box=_RULED, show_edge=False, pad_edge=False, padding=(0, 0 if narrow else 1, 0, 0)
    )
    for index, heading in enumerate(table.headers):
        unbreakable = [*heading.split(), *(row[index] for row in rows)]
        laid_out.add_column(
            Text(printable(heading)),
            justify="left" if index in table.words else "right",
            width=max(map(cell_len, unbreakable), default=1),
        )
    for row in rows:
        laid_out.add_row(*map(Text, row))

    output = io.StringIO()
    console = Console(
        file=output,
        width=_ROOM_FOR_ANY_TABLE,
        height=len(rows),
        color_system=None,
        force_terminal=False,
        force_jupyter=False,
        legacy_windows=False,
    )
    console.print(laid_out)
    indent = "" if narrow else _INDENT
    return [indent + line for line in output.getvalue().splitlines()]


def _fitted_table(table: Table) -> list[str]:
    """Its columns close up if that makes it fit."""
    roomy = _table(table)
    if _fits(roomy):
        return roomy
    narrow = _table(table, narrow=True)
    return narrow if _fits(narrow) else roomy


def _fits(lines: Sequence[str]) -> bool:
    return max(map(cell_len, lines)) <= WIDTH


def _two_lines(tile: Tile, narrow: bool) -> tuple[str, str]:
    if not tile.detail:
        first, _, second = tile.figure.partition(" ")
        return first, second
    detail = tile.detail.removesuffix(" TTFT")
    return tile.figure, detail.replace(" ms", "ms") if narrow else detail


def _matrix_part(matrix: Matrix, columns: slice, narrow: bool) -> list[str]:
    rows = []
    for label, tiles in matrix.rows:
        pairs = [_two_lines(tile, narrow) for tile in tiles[columns]]
        rows.append([label, *(upper for upper, _ in pairs)])
        rows.append(["", *(lower for _, lower in pairs)])
    return _table(Table([matrix.corner, *matrix.columns[columns]], rows), narrow=narrow)


def _matrix(matrix: Matrix) -> list[str]:
    """Too many columns are shown in parts, one under the other."""
    count = len(matrix.columns)
    part_sizes = sorted({math.ceil(count / parts) for parts in range(1, count + 1)}, reverse=True)
    lines: list[str] = []
    for size in part_sizes:
        for narrow in (False, True):
            lines = []
            for start in range(0, count, size):
                lines += ["", *_matrix_part(matrix, slice(start, start + size), narrow)]
            if _fits(lines):
                return lines[1:]
    return lines[1:]


def _facts(facts: Facts) -> list[str]:
    name_width = max(len(name) for name, _ in facts.known()) + 2
    under_values = _INDENT + " " * min(name_width, WIDTH // 2)
    lines = []
    for name, value in facts.known():
        lines += _wrapped(value, _INDENT + name.ljust(name_width), under_values)
    return lines


def _block(block: Block) -> list[str]:
    match block:
        case Facts():
            return _facts(block)
        case Note():
            return _wrapped(block.text)
        case Code():
            return [_INDENT + block.text]
        case Log():
            return [*_wrapped(f"{block.caption}:"), *(_INDENT * 2 + line for line in block.lines)]
        case Table():
            return _fitted_table(block)
        case Matrix():
            return _matrix(block)
    return []


def _section(section: Section, blocks: Sequence[Block]) -> list[str]:
    lines = ["", section.title, *_wrapped(section.caption, _INDENT, _INDENT)]
    before: Block | None = None
    for block in blocks:
        continues_notes = isinstance(before, Note) and isinstance(block, Note)
        if (before or section.caption) and not continues_notes:
            lines.append("")
        lines += _block(block)
        before = block
    return lines


def render(document: Document) -> str:
    lines = [document.title, "=" * len(document.title)]
    for subtitle in document.subtitles:
        lines += _wrapped(subtitle, "", _INDENT)
    for warning in document.warnings:
        lines += ["", *_wrapped(warning, "", "")]
    for section in document.sections:
        blocks = section.printed()
        if blocks:
            lines += _section(section, blocks)
    return "".join(printable(line).rstrip() + "\n" for line in lines)
