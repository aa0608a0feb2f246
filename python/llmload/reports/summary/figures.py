"""What the answers of all runs share."""

from collections.abc import Iterable, Sequence

from llmload.base.units import show_number
from llmload.model.cell import MEASURED, Cell
from llmload.model.info import RunInfo, Tool
from llmload.reports.cells import SUSPECT_MARK, wide_margin
from llmload.reports.document import Bar, Look


def believable(cells: Iterable[Cell]) -> list[Cell]:
    """An answer quotes a suspect cell only where it has no valid one, and then says so."""
    measured = [cell for cell in cells if cell.status in MEASURED and cell.total_tok_s]
    return [cell for cell in measured if cell.status == "valid"] or measured


def best_total(best: Cell, cells: Iterable[Cell]) -> str:
    """Its name, which must not pass over a suspect cell that showed more."""
    most_in_doubt = max((cell.total_tok_s or 0 for cell in cells if doubt(cell)), default=0)
    is_outdone = not doubt(best) and most_in_doubt > (best.total_tok_s or 0)
    return "best valid total" if is_outdone else "best total"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def look_of(cell: Cell) -> Look:
    if cell.status == "suspect":
        return "suspect"
    return "failed" if cell.status == "failed" or cell.missed_objectives else "valid"


def doubt(cell: Cell) -> str:
    """Goes after a figure in a sentence."""
    return " (suspect)" if cell.status == "suspect" else ""


def marked(cell: Cell, figure: str) -> str:
    return SUSPECT_MARK + figure if cell.status == "suspect" else figure


def each_tok_s(cell: Cell) -> float | None:
    """What one stream gets. A lone stream of a sweep gets the total, as the matrix shows it."""
    is_alone = cell.phase == "decode" and cell.concurrency == 1
    return cell.total_tok_s if is_alone else cell.per_request_tok_s


def show_each(cell: Cell) -> str:
    margin = wide_margin(cell.total) if each_tok_s(cell) == cell.total_tok_s else ""
    return show_number(each_tok_s(cell)) + margin


def bars_of(values: Sequence[float | None], looks: Iterable[Look]) -> list[Bar]:
    longest = max(filter(None, values), default=1)
    return [Bar((value or 0) / longest, look) for value, look in zip(values, looks, strict=True)]


def credit_to(tool: Tool, started: str | None) -> str:
    day = (started or "").partition("T")[0]
    return " · ".join(filter(None, [f"Measured with {tool.name} v{tool.version}", day]))


def credit(info: RunInfo) -> str:
    return credit_to(info.imported_from or info.tool, info.started)
