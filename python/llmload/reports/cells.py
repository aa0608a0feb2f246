"""How a cell and its figures are written."""

from collections.abc import Callable, Sequence
from typing import Any

from llmload.reports.document import Table
from llmload.units import show_count, show_size

Cell = dict[str, Any]
#: A heading, and how to get the text under it.
Column = tuple[str, Callable[[Cell], str]]
NONE = "—"
SUSPECT_MARK = "!"
MEASURED = ("valid", "suspect")


def number(value: float | None, decimals: int = 1, unit: str = "") -> str:
    return NONE if value is None else f"{value:,.{decimals}f}{unit}"


def milliseconds(value: float | None) -> str:
    return number(value, 0 if value is None or value >= 100 else 1 if value >= 1 else 2, " ms")


def ttft(value: float | None) -> str:
    return number(value, 0 if value is None or value >= 10 else 1, " ms")


def percent(share: float | None, decimals: int = 0) -> str:
    return NONE if share is None else f"{share:.{decimals}%}"


def prefill_speed(value: float | None, decimals: int = 0) -> str:
    if value is not None and value >= 10_000:
        return f"{value / 1000:,.1f}".removesuffix(".0") + "K"
    return number(value, decimals)


def total(cell: Cell) -> str:
    value = cell.get("total_tok_s")
    return prefill_speed(value, 1) if cell["phase"] == "prefill" else number(value)


def codes(cell: Cell) -> list[str]:
    return [finding["code"] for finding in cell.get("findings") or []]


def status(cell: Cell) -> str:
    word = str(cell["status"]).replace("_", " ").capitalize()
    return f"{word} ({', '.join(codes(cell))})" if codes(cell) else word


def label(cell: Cell) -> str:
    if cell["phase"] == "prefill":
        return f"Prefill {show_size(cell['context'])}"
    if cell["phase"] == "decode":
        return f"{show_size(cell['context'])} × {cell['concurrency']}"
    if cell.get("rate"):
        return f"{cell['rate']:g} req/s"
    return f"{cell['concurrency']:,} at once" if cell.get("concurrency") else "Trace"


def summary(cell: Cell) -> str:
    """One line, for the progress log."""
    if cell["status"] == "failed":
        return f"failed: {cell['findings'][0]['message']}"
    return f"{total(cell)} tok/s, {ttft(cell.get('ttft_ms'))} TTFT, {status(cell).lower()}"


def column(heading: str, name: str, show: Callable[[Any], str]) -> Column:
    return heading, lambda cell: show(cell.get(name))


def table(cells: Sequence[Cell], columns: Sequence[Column], words: tuple[int, ...] = (0,)) -> Table:
    return Table([heading for heading, _ in columns], [[show(cell) for _, show in columns] for cell in cells], words)


def table_of_known(cells: Sequence[Cell], columns: Sequence[Column], first: Column = ("Cell", label)) -> list[Table]:
    """Without the columns and rows that have no value at all; no table if nothing is left."""
    columns = [(heading, show) for heading, show in columns if any(show(cell) != NONE for cell in cells)]
    cells = [cell for cell in cells if any(show(cell) != NONE for _, show in columns)]
    return [table(cells, [first, *columns])] if cells else []


def objective_value(cell: Cell, objective: Cell) -> str:
    if objective["value_ms"] is not None:
        return milliseconds(objective["value_ms"])
    if cell["failed_requests"]:
        return f"{show_count(cell['failed_requests'], 'request')} failed"
    return "unknown: each reply came all at once" if cell["completed_requests"] else "unknown: no request completed"
