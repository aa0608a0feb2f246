"""A document as plain text. All but the widest tables fit 80 columns."""

import textwrap
from collections.abc import Sequence

from llmload.reports.document import Block, Code, Document, Facts, Matrix, Note, Table, Tile
from llmload.safety import printable

WIDTH = 80
_INDENT = "  "


def _wrapped(text: str, first: str = _INDENT, rest: str = _INDENT * 2) -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


def _aligned(rows: Sequence[Sequence[str]], words: Sequence[int], gap: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        gap.join(text.ljust(widths[i]) if i in words else text.rjust(widths[i]) for i, text in enumerate(row))
        for row in rows
    ]


def _table(table: Table) -> list[str]:
    """A heading is folded to the width of its column."""
    widths = [
        max([len(row[i]) for row in table.rows] + [*map(len, heading.split())])
        for i, heading in enumerate(table.headers)
    ]
    folded = [textwrap.wrap(heading, width) for heading, width in zip(table.headers, widths, strict=True)]
    depth = max(map(len, folded))
    head = zip(*([""] * (depth - len(lines)) + lines for lines in folded), strict=True)
    return [
        _INDENT + line for line in _aligned([*head, ["-" * width for width in widths], *table.rows], table.words, "  ")
    ]


def _two_lines(tile: Tile, narrow: bool) -> tuple[str, str]:
    if tile.detail:
        detail = tile.detail.removesuffix(" TTFT")
        return tile.figure, detail.replace(" ms", "ms") if narrow else detail
    first, _, second = tile.figure.partition(" ")
    return first, second


def _matrix_part(matrix: Matrix, start: int, end: int, narrow: bool) -> list[str]:
    rows = [[matrix.corner, *matrix.columns[start:end]]]
    for label, tiles in matrix.rows:
        upper, lower = zip(*(_two_lines(tile, narrow) for tile in tiles[start:end]), strict=True)
        rows += [[label, *upper], ["", *lower]]
    head, *body = _aligned(rows, (0,), " " if narrow else "  ")
    return [("" if narrow else _INDENT) + line for line in (head, "-" * len(head), *body)]


def _matrix(matrix: Matrix) -> list[str]:
    """Too many columns are shown in parts, one under the other."""
    count = len(matrix.columns)
    for parts in range(1, count + 1):
        step = -(-count // parts)
        for narrow in (False, True):
            lines = [
                line for at in range(0, count, step) for line in ("", *_matrix_part(matrix, at, at + step, narrow))
            ]
            if max(map(len, lines)) <= WIDTH:
                return lines[1:]
    return lines[1:]


def _block(block: Block) -> list[str]:
    match block:
        case Facts():
            width = max(len(name) for name, _ in block.known()) + 2
            lead = _INDENT + " " * min(width, WIDTH // 2)
            return [
                line for name, value in block.known() for line in _wrapped(value, _INDENT + name.ljust(width), lead)
            ]
        case Note():
            return _wrapped(block.text)
        case Code():
            return [_INDENT + block.text]
        case Table():
            return _table(block)
        case Matrix():
            return _matrix(block)
    return []


def render(document: Document) -> str:
    lines = [document.title, "=" * len(document.title)]
    lines += [line for subtitle in document.subtitles for line in _wrapped(subtitle, "", _INDENT)]
    for warning in document.warnings:
        lines += ["", *_wrapped(warning, "", "")]
    for section in document.sections:
        if blocks := section.printed():
            lines += ["", section.title, *_wrapped(section.caption, _INDENT, _INDENT)]
            for before, block in zip([None, *blocks], blocks, strict=False):
                apart = (before or section.caption) and not (isinstance(before, Note) and isinstance(block, Note))
                lines += [""] * bool(apart) + _block(block)
    return "".join(printable(line).rstrip() + "\n" for line in lines)
