"""How a cell and its figures are written."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from llmload.base.units import MISSING, show_number, show_size
from llmload.model.cell import Cell
from llmload.reports.document import Table

Row = TypeVar("Row")
#: By its heading, how to get each column's text from a row.
Columns = dict[str, Callable[[Row], str]]
SUSPECT_MARK = "!"


def show_whole(value: float | None) -> str:
    return show_number(value, 0)


def show_rate(value: float | None) -> str:
    return show_number(value, 2)


def show_ttft(value: float | None) -> str:
    return show_number(value, 0 if value is None or value >= 10 else 1, " ms")


def show_prefill_speed(value: float | None, decimals: int = 0) -> str:
    if value is not None and value >= 10_000:
        return f"{value / 1000:,.1f}".removesuffix(".0") + "K"
    return show_number(value, decimals)


def show_context(cell: Cell) -> str:
    return show_size(cell.context or 0)


def show_total(cell: Cell) -> str:
    if cell.phase == "prefill":
        return show_prefill_speed(cell.total_tok_s, 1)
    return show_number(cell.total_tok_s)


def show_bare_status(cell: Cell) -> str:
    return cell.status.replace("_", " ").capitalize()


def show_status(cell: Cell) -> str:
    codes = f" ({', '.join(cell.codes)})" if cell.findings else ""
    return show_bare_status(cell) + codes


def table(rows: Sequence[Row], columns: Columns[Row], words: tuple[int, ...] = (0,)) -> Table:
    return Table(list(columns), [[show(row) for show in columns.values()] for row in rows], words)


def table_of_known(rows: Sequence[Row], label: Columns[Row], columns: Columns[Row]) -> list[Table]:
    """Without the columns and rows that have no value at all; no table if nothing is left."""
    known = {
        heading: show
        for heading, show in columns.items()
        if any(show(row) != MISSING for row in rows)
    }
    rows = [row for row in rows if any(show(row) != MISSING for show in known.values())]
    return [table(rows, label | known)] if rows else []
