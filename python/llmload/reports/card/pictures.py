"""A card's picture: the heat map, or a table with a bar in each row."""

from itertools import chain, repeat
from typing import NamedTuple

from llmload.base.units import show_count
from llmload.reports.card.canvas import (
    COLOURS,
    INK,
    PANEL,
    SOFT,
    Box,
    Canvas,
    Label,
    Style,
    cut_to,
    size_to_fit,
)
from llmload.reports.card.fonts import width_of
from llmload.reports.document import Bar, Matrix, Table, Tile

_COOL, _HOT = (23, 38, 58), (31, 113, 214)
_HEADINGS = Style(15, SOFT, is_bold=True)
_HEADINGS_HEIGHT = 28
_ROW_LABELS_WIDTH = 62
_GAP = 4
_NARROWEST_TILE, _LOWEST_TILE, _TALLEST_TILE = 84, 48, 110
#: The size of a tile's ± against that of its figure.
_MARGIN_SCALE = 0.55
_ROW_TEXT = 17
_LOWEST_ROW, _TALLEST_ROW = 32, 60
_MOST_ROWS = 16
_ROW_PADDING = 12
_NO_BAR = Bar(0, "valid")


class Area(NamedTuple):
    left: float
    top: float
    width: float
    #: What the picture should fill. One with many rows goes past it.
    height: float


def least_width(picture: Matrix | Table | None) -> float:
    if isinstance(picture, Matrix):
        return _ROW_LABELS_WIDTH + _NARROWEST_TILE * len(picture.columns)
    return 0


def _heat(share: float) -> str:
    channels = (round(cool + (hot - cool) * share) for cool, hot in zip(_COOL, _HOT, strict=True))
    return f"#{bytes(channels).hex()}"


def _draw_tile(canvas: Canvas, tile: Tile, area: Area) -> None:
    ink, fill = (INK, _heat(tile.heat)) if tile.look == "valid" else COLOURS[tile.look]
    edge = ink if tile.look in ("suspect", "inconclusive") else "none"
    canvas.boxes.append(Box(*area, fill, edge=edge))
    x, y, room = area.left + area.width / 2, area.top + area.height / 2, area.width - 2 * _GAP
    if not tile.detail:
        style = Style(size_to_fit(tile.figure, room, 14), ink)
        canvas.labels.append(Label(x, y, tile.figure, style, "middle"))
        return
    detail = tile.bare_detail
    small = Style(size_to_fit(detail, room, min(area.height * 0.26, 16)), ink)
    ems = width_of(tile.number, 1) + width_of(f" {tile.margin}", _MARGIN_SCALE)
    size = min(room / ems, area.height * 0.38, 30)
    large, of_margin = Style(size, ink, is_bold=True), Style(size * _MARGIN_SCALE, ink)
    canvas.labels += [
        Label(x, y - small.size * 0.65, tile.number, large, "middle", tile.margin, of_margin),
        Label(x, y + size * 0.62, detail, small, "middle"),
    ]


def draw_matrix(canvas: Canvas, matrix: Matrix, area: Area) -> float:
    """Returns where it ends."""
    left, top = area.left + _ROW_LABELS_WIDTH, area.top + _HEADINGS_HEIGHT
    width = (area.width - _ROW_LABELS_WIDTH + _GAP) / len(matrix.columns)
    height = (area.height - _HEADINGS_HEIGHT) / len(matrix.rows)
    height = min(max(height, _LOWEST_TILE), _TALLEST_TILE)
    for column, heading in enumerate(matrix.columns):
        x = left + (column + 0.5) * width - _GAP / 2
        canvas.labels.append(Label(x, top - _HEADINGS_HEIGHT / 2, heading, _HEADINGS, "middle"))
    for label, tiles in matrix.rows:
        canvas.labels.append(Label(left - 10, top + (height - _GAP) / 2, label, _HEADINGS, "end"))
        for column, tile in enumerate(tiles):
            _draw_tile(canvas, tile, Area(left + column * width, top, width - _GAP, height - _GAP))
        top += height
    return top


def _column_widths(table: Table, width: float) -> list[float]:
    """The widest is cut if they do not fit. Spare room is shared."""
    columns = zip(table.headers, *table.rows[:_MOST_ROWS], strict=True)
    widths = [
        max(width_of(text, _ROW_TEXT) for text in texts) + 2 * _ROW_PADDING for texts in columns
    ]
    for _ in range(round(sum(widths) - width)):
        widths[widths.index(max(widths))] -= 1
    spare = (width - sum(widths)) / len(widths)
    return [own + spare for own in widths]


def _draw_row(canvas: Canvas, bar: Bar, area: Area) -> None:
    ink, fill = COLOURS[bar.look]
    canvas.boxes += [
        Box(*area, PANEL, edge=ink if bar.look == "suspect" else "none"),
        Box(area.left, area.top, area.width * bar.length, area.height, fill),
    ]


def draw_table(canvas: Canvas, table: Table, area: Area) -> float:
    """Returns where it ends."""
    widths = _column_widths(table, area.width)

    def write(texts: list[str], y: float, style: Style) -> None:
        left = area.left
        for index, (text, width) in enumerate(zip(texts, widths, strict=True)):
            shown = cut_to(text, style.size, width - _ROW_PADDING)
            if index in table.words:
                canvas.labels.append(Label(left + _ROW_PADDING, y, shown, style))
            else:
                canvas.labels.append(Label(left + width - _ROW_PADDING, y, shown, style, "end"))
            left += width

    write(table.headers, area.top + _HEADINGS_HEIGHT / 2, _HEADINGS)
    rows = table.rows[:_MOST_ROWS]
    height = (area.height - _HEADINGS_HEIGHT) / max(len(rows), 1)
    height = min(max(height, _LOWEST_ROW), _TALLEST_ROW)
    top = area.top + _HEADINGS_HEIGHT
    for row, bar in zip(rows, chain(table.bars, repeat(_NO_BAR)), strict=False):
        _draw_row(canvas, bar, Area(area.left, top, area.width, height - _GAP))
        ink = INK if bar.look == "valid" else COLOURS[bar.look][0]
        write(row, top + (height - _GAP) / 2, Style(_ROW_TEXT, ink))
        top += height
    if left_out := len(table.rows) - len(rows):
        more = f"The whole report has {show_count(left_out, 'more row')}."
        return canvas.paragraph(area.left, top, more, _HEADINGS, width=area.width, most_lines=1)
    return top
