"""A sweep's answer: the speed of one stream, the best total, and what context costs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from llmload.base.units import show_count, show_number
from llmload.model.cell import MEASURED, Cell
from llmload.model.info import RunInfo
from llmload.reports import findings
from llmload.reports.cells import (
    show_context,
    show_prefill_speed,
    show_total,
    show_ttft,
    table,
    wide_margin,
)
from llmload.reports.document import Headline, Matrix, Summary, Table
from llmload.reports.summary.figures import (
    bars_of,
    believable,
    best_total,
    capitalised,
    credit,
    doubt,
    each_tok_s,
    look_of,
    marked,
    show_each,
)
from llmload.reports.summary.verdict import verdict

_NEXT_STEP = "To size it for users, run `llmload search URL --workload chat`."
_MATRIX_CAPTION = "Total tok/s and median TTFT, by context (rows) and requests at once (columns)"
#: A speed holds if it changes by no more than the first share, with no more noise than the second.
_SLIGHT, _QUIET = 0.03, 0.1


def _total(cell: Cell) -> float:
    return cell.total_tok_s or 0


def _context(cell: Cell) -> int:
    return cell.context or 0


def _level(cell: Cell) -> int:
    return cell.concurrency or 0


def _show_prefill(cell: Cell) -> str:
    return show_prefill_speed(cell.total_tok_s) + wide_margin(cell.total)


def _who(cell: Cell) -> str:
    return "One stream" if _level(cell) == 1 else f"Each of {_level(cell):,} streams"


def _fewest_streams(decode: Sequence[Cell]) -> list[Cell]:
    """The matrix's first column that has a speed for each stream, by context."""
    known = [cell for cell in decode if cell.status in MEASURED and each_tok_s(cell)]
    for _, column in groupby(sorted(known, key=_level), _level):
        return sorted(believable(column), key=_context)
    return []


def _speeds(fastest: Cell | None, best: Cell, name: str) -> str:
    streams = show_count(_level(best), "stream")
    total = f"{show_total(best)} tok/s{doubt(best)}, with {streams} at {show_context(best)}"
    if fastest is None:
        return f"The {name} is {total}."
    speed = f"{show_each(fastest)} tok/s{doubt(fastest)}"
    alone = f"{_who(fastest)} gets {speed} at a context of {show_context(fastest)}"
    if best is fastest and _level(best) == 1:
        return f"{alone}, which is also the {name}."
    return f"{alone}, and the {name} is {total}."


def _movement(first: Cell, last: Cell) -> str:
    before, after = each_tok_s(first) or 1, each_tok_s(last) or 0
    change = after / before - 1
    noise_tok_s = before * (first.margin or 0) + after * (last.margin or 0)
    reached = f"{show_each(last)} tok/s{doubt(last)}"
    if abs(change) <= _SLIGHT and noise_tok_s <= _QUIET * before:
        return f"holds, at {reached}"
    if abs(after - before) <= noise_tok_s:
        return f"goes to {reached}, a change within the noise"
    return f"{'falls' if change < 0 else 'rises'} by {abs(change):.0%}, to {reached}"


def _decode_with_context(fastest: Cell | None, column: Sequence[Cell]) -> str | None:
    if fastest is None or len(column) < 2:
        return None
    last = column[-1]
    # From the figure that the answer has just given, unless that is the last.
    first = column[0] if fastest is last else fastest
    whose = "one stream's" if _level(first) == 1 else "each stream's"
    span = f"from {show_context(first)} to {show_context(last)}"
    return f"{span}, {whose} speed {_movement(first, last)}"


def _prefill_with_context(prefill: Sequence[Cell]) -> str | None:
    if not prefill:
        return None
    peak, longest = max(prefill, key=_total), prefill[-1]
    at_peak = f"{_show_prefill(peak)} tok/s{doubt(peak)} at {show_context(peak)}"
    if peak is longest:
        return f"prefill reaches {at_peak}"
    at_longest = f"{_show_prefill(longest)}{doubt(longest)} at {show_context(longest)}"
    return f"prefill runs at {at_peak} and {at_longest}"


def _as_one_sentence(*clauses: str | None) -> list[str]:
    sentence = capitalised("; ".join(filter(None, clauses)))
    return [f"{sentence}."] if sentence else []


def _one_stream_headline(fastest: Cell, column: Sequence[Cell]) -> Headline:
    where = f"at {show_context(fastest)}"
    if column[-1] is not fastest:
        where += f" · {marked(column[-1], show_each(column[-1]))} at {show_context(column[-1])}"
    return Headline(_who(fastest), marked(fastest, show_each(fastest)), "tok/s", where)


def _total_headline(best: Cell, name: str) -> Headline:
    where = f"{show_count(_level(best), 'stream')} at {show_context(best)}"
    if _level(best) > 1 and best.per_request_tok_s:
        where += f" · {show_number(best.per_request_tok_s)} each"
    return Headline(capitalised(name), marked(best, show_total(best)), "tok/s", where)


def _prefill_headline(prefill: Sequence[Cell]) -> Headline:
    peak, longest = max(prefill, key=_total), prefill[-1]
    where = f"at {show_context(peak)}"
    if longest is not peak:
        where += f" · {marked(longest, _show_prefill(longest))} at {show_context(longest)}"
    return Headline("Prefill", marked(peak, _show_prefill(peak)), "tok/s", where)


def _prefill_table(cells: Sequence[Cell]) -> Table:
    shown = table(
        cells,
        {
            "Context": show_context,
            "Prompt tok/s": lambda cell: marked(cell, _show_prefill(cell)),
            "TTFT": lambda cell: show_ttft(cell.ttft_ms),
        },
    )
    return replace(shown, bars=bars_of([cell.total_tok_s for cell in cells], map(look_of, cells)))


def sweep_summary(info: RunInfo, cells: Sequence[Cell], matrix: Matrix | None) -> Summary:
    decode = [cell for cell in cells if cell.phase == "decode"]
    every_prefill = sorted((cell for cell in cells if cell.phase == "prefill"), key=_context)
    prefill = believable(every_prefill)
    column = _fewest_streams(decode)
    fastest = max(column, key=lambda cell: each_tok_s(cell) or 0, default=None)
    best = max(believable(decode), key=_total, default=None)

    headlines = [_one_stream_headline(fastest, column)] if fastest else []
    headlines += [_total_headline(best, best_total(best, decode))] if best else []
    headlines += [_prefill_headline(prefill)] if prefill else []
    sentences = [_speeds(fastest, best, best_total(best, decode))] if best else []
    sentences += _as_one_sentence(
        _decode_with_context(fastest, column), _prefill_with_context(prefill)
    )
    return Summary(
        sentences,
        verdict(info, cells, "cell", _NEXT_STEP),
        headlines,
        picture=matrix or (_prefill_table(every_prefill) if every_prefill else None),
        caption=_MATRIX_CAPTION if matrix else "Prefill, by context",
        points=findings.in_lines(cells),
        credit=credit(info),
    )
