"""The answer of `run --inject`: what the worst prompt does to the streams."""

from collections.abc import Sequence
from dataclasses import replace

from llmload.base.units import show_count, show_number
from llmload.model.cell import MEASURED, Cell
from llmload.model.info import RunInfo
from llmload.reports import findings
from llmload.reports.cells import Columns, show_context, show_ttft, status_in_words, table
from llmload.reports.document import Headline, Summary
from llmload.reports.summary.figures import bars_of, credit, doubt, look_of, marked
from llmload.reports.summary.verdict import verdict

_NEXT_STEP = "For a shorter freeze, have the server prefill fewer tokens in a step."
_COLUMNS: Columns[Cell] = {
    "Injection": lambda cell: cell.label,
    "Freeze": lambda cell: marked(cell, show_ttft(cell.freeze_ms)),
    "TTFT": lambda cell: show_ttft(cell.ttft_ms),
    "Before": lambda cell: show_number(cell.before_tok_s),
    "During": lambda cell: show_number(cell.during_tok_s),
    "Status": lambda cell: status_in_words(cell).capitalize(),
}


def _sentences(cell: Cell) -> list[str]:
    streams = show_count(cell.concurrency or 1, "stream")
    return [
        f"One cold prompt of {show_context(cell)} freezes {streams} for "
        f"{show_ttft(cell.freeze_ms)}{doubt(cell)}, and takes the total from "
        f"{show_number(cell.before_tok_s)} to {show_number(cell.during_tok_s)} tok/s until its "
        "first token.",
        f"That comes after {show_ttft(cell.ttft_ms)}, against {show_ttft(cell.alone_ttft_ms)} on "
        "the idle server.",
    ]


def _headlines(cell: Cell) -> list[Headline]:
    def in_ms(name: str, value_ms: float | None, where: str) -> Headline:
        return Headline(name, marked(cell, show_ttft(value_ms).removesuffix(" ms")), "ms", where)

    during = marked(cell, show_number(cell.during_tok_s))
    return [
        in_ms("Longest freeze", cell.freeze_ms, cell.label),
        Headline("Total during it", during, "tok/s", f"{show_number(cell.before_tok_s)} before"),
        in_ms("Its TTFT", cell.ttft_ms, f"{show_ttft(cell.alone_ttft_ms)} on the idle server"),
    ]


def _missed(cells: Sequence[Cell]) -> list[str]:
    for cell in cells:
        for result in cell.missed_objectives:
            return [f"At {cell.label}, {result.objective} broke ({cell.measured_text(result)})."]
    return []


def injection_summary(info: RunInfo, cells: Sequence[Cell]) -> Summary:
    measured = [cell for cell in cells if cell.status in MEASURED and cell.freeze_ms is not None]
    worst = max(
        measured, key=lambda cell: (cell.status == "valid", cell.freeze_ms or 0), default=None
    )
    picture = table(cells, _COLUMNS, words=(0, len(_COLUMNS) - 1))
    freezes = bars_of([cell.freeze_ms for cell in cells], map(look_of, cells))
    return Summary(
        [*_sentences(worst), *_missed(cells)] if worst else [],
        verdict(info, cells, "injection", _NEXT_STEP),
        _headlines(worst) if worst else [],
        picture=replace(picture, bars=freezes),
        caption="A prompt's size into a number of streams, and their tok/s before and during it",
        points=findings.in_lines(cells),
        credit=credit(info),
    )
