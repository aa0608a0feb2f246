"""What the boards share: a table with a bar in each row, and a part of one that is too large."""

from collections.abc import Sequence
from typing import NamedTuple

from llmload.reports.live.palette import ACCENT, BOLD, FAINT, STRONG
from llmload.reports.live.text import Line, Span, padded, width_of

CURRENT_MARK = "▸"
_GAP = "  "
_NARROWEST_BAR, _WIDEST_BAR = 6, 24
#: A label may take this share of the width, and the words at a row's end are left this much.
_LABEL_SHARE = 0.5
_ROOM_FOR_WORDS = 32
#: So that the columns stay where they are as the first figures come.
_NARROWEST_FIGURE = 6


class Row(NamedTuple):
    label: str
    #: What its bar shows.
    size: float | None = None
    figures: Sequence[str] = ()
    words: Sequence[Span] = ()
    is_current: bool = False
    is_to_come: bool = False


def around(count: int, focus: int, room: int) -> range:
    """As many of `count` positions as there is room for, with `focus` near their end."""
    room = max(min(room, count), 0)
    first = min(max(focus + min(2, room) - room, 0), count - room)
    return range(first, first + room)


def _bar(row: Row, largest: float, width: int) -> Span:
    length = max(round(width * row.size / largest), 1) if row.size and width else 0
    return Span(("━" * length).ljust(width) + (_GAP if width else ""), ACCENT)


def table(
    headings: Row, rows: Sequence[Row], width: int, height: int, *, has_bars: bool = True
) -> list[Line]:
    """If they do not all fit, it has the rows up to the current one, or else the last ended."""
    if height < 2 or not rows:
        return []
    every = [headings, *rows]
    labels = min(max(width_of([Span(row.label)]) for row in every), int(_LABEL_SHARE * width))
    columns = [
        max(_NARROWEST_FIGURE, *(len(row.figures[index]) for row in every if row.figures[index:]))
        for index in range(len(headings.figures))
    ]
    taken = len(_GAP) + labels + sum(len(_GAP) + one for one in columns) + 2 * len(_GAP)
    bars = min(width - taken - _ROOM_FOR_WORDS, _WIDEST_BAR)
    bars = bars if has_bars and bars >= _NARROWEST_BAR else 0
    largest = max(row.size or 0 for row in rows)

    def line(row: Row, style: str) -> Line:
        figures = [*row.figures, *[""] * (len(columns) - len(row.figures))]
        return [
            Span(f"{CURRENT_MARK} " if row.is_current else _GAP, STRONG),
            Span(padded(row.label, labels) + _GAP, style),
            _bar(row, largest, bars),
            *(
                Span(one.rjust(room) + _GAP, style)
                for one, room in zip(figures, columns, strict=True)
            ),
            *row.words,
        ]

    begun = [index for index, row in enumerate(rows) if not row.is_to_come]
    focus = next((index for index in begun if rows[index].is_current), max(begun, default=0))
    is_cut = len(rows) > height - 1
    shown = around(len(rows), focus, max(height - 1 - is_cut, 1))
    lines = [line(headings, FAINT)]
    for row in rows[shown.start : shown.stop]:
        lines.append(line(row, BOLD if row.is_current else FAINT if row.is_to_come else ""))
    if is_cut and len(lines) < height:
        lines.append([Span(f"{_GAP}and {len(rows) - len(shown):,} more", FAINT)])
    return lines
