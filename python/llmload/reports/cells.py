"""How a cell and its figures are written."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, TypeVar

from llmload.analysis import thresholds
from llmload.analysis.search import fell_behind, what_broke
from llmload.base.units import MISSING, show_number, show_percent, show_size
from llmload.model.cell import MEASURED, Cell, Rate
from llmload.reports.document import Table

Row = TypeVar("Row")
#: By its heading, how to get each column's text from a row.
Columns = dict[str, Callable[[Row], str]]
SUSPECT_MARK = "!"
_WIDE_MARGIN = 0.05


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


def wide_margin(rate: Rate | None) -> str:
    """What goes after a figure: its margin, if that is too wide to leave unsaid."""
    margin = rate.margin if rate else None
    if margin is None or margin <= _WIDE_MARGIN:
        return ""
    return f" ±{show_percent(margin, 1 if margin < 2 * _WIDE_MARGIN else 0)}"


def sustained(cell: Cell) -> Rate | None:
    """A load's steady rate where that is sure, and else its total.

    An overloaded server does most of a short step's work after the sending has stopped.
    """
    margin = cell.steady.margin if cell.steady else None
    return cell.steady if margin is not None and margin <= thresholds.IMPRECISE else cell.total


def sustained_tok_s(cell: Cell) -> float | None:
    rate = sustained(cell)
    return rate.tok_s if rate else None


def show_tok_s(rate: Rate | None) -> str:
    return show_number(rate.tok_s) + wide_margin(rate) if rate else MISSING


def show_interval(rate: Rate | None) -> str:
    if rate is None or rate.margin is None:
        return MISSING
    return f"{show_number(rate.low)}–{show_number(rate.high)}"


def show_total(cell: Cell) -> str:
    if cell.phase == "prefill":
        return show_prefill_speed(cell.total_tok_s, 1) + wide_margin(cell.total)
    return show_tok_s(cell.total)


def status_in_words(cell: Cell) -> str:
    return cell.status.replace("_", " ")


def load_result(cell: Cell, *, is_a_search: bool) -> Literal["pass", "fail", "behind"] | None:
    """None if nothing judges it. Only a search fails a load for falling behind its rate."""
    if cell.status not in MEASURED:
        return None
    if cell.missed_objectives or (is_a_search and what_broke(cell)):
        return "fail"
    if fell_behind(cell):
        return "behind"
    return "pass" if is_a_search or cell.objectives else None


def _status_with(cell: Cell, codes: Sequence[str]) -> str:
    remarks = list(codes)
    if cell.status == "valid" and cell.unchecked:
        remarks.append(f"{len(cell.unchecked)} unchecked")
    status = status_in_words(cell).capitalize()
    return f"{status} ({', '.join(remarks)})" if remarks else status


def show_bare_status(cell: Cell) -> str:
    return _status_with(cell, [])


def show_status(cell: Cell, shared: Collection[str] = ()) -> str:
    """Without the `shared` codes, which the findings say once."""
    return _status_with(cell, [code for code in cell.codes if code not in shared])


def table(
    rows: Sequence[Row], columns: Columns[Row], words: tuple[int, ...] = (0,), keys: int = 1
) -> Table:
    texts = [[show(row) for show in columns.values()] for row in rows]
    return Table(list(columns), texts, words, keys)


def table_of_known(rows: Sequence[Row], label: Columns[Row], columns: Columns[Row]) -> list[Table]:
    """Without the columns and rows that have no value at all; no table if nothing is left."""
    known = {
        heading: show
        for heading, show in columns.items()
        if any(show(row) != MISSING for row in rows)
    }
    rows = [row for row in rows if any(show(row) != MISSING for show in known.values())]
    return [table(rows, label | known, tuple(range(len(label))), len(label))] if rows else []
