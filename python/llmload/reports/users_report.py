"""What a report adds where its load is users: their speed, their depths, and the cache."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from llmload.analysis import thresholds
from llmload.base.units import show_ms, show_number, show_percent
from llmload.model.cell import MEASURED, Cell, DepthFigures
from llmload.model.info import SearchResult
from llmload.reports.cells import (
    Columns,
    show_tok_s,
    show_whole,
    sustained,
    sustained_tok_s,
    table_of_known,
)
from llmload.reports.charts import line, point, with_points
from llmload.reports.document import Block, Note, Section, Table
from llmload.reports.plots import Axis, Chart, Mark, Point, Series

_SHOWN_ANYWAY = ("errors", "speed.p10", "speed.p50")


def _turns_in_words(depth: DepthFigures) -> str:
    is_one = depth.first_turn == depth.last_turn
    return str(depth.first_turn) if is_one else f"{depth.first_turn}–{depth.last_turn}"


def _result(cell: Cell) -> str:
    result = "Fail" if cell.missed_objectives else "Pass"
    return f"{result}, early" if cell.ended_early else result


_DEPTHS: Columns[DepthFigures] = {
    "Requests": lambda depth: show_whole(depth.requests),
    "Prompt tokens": lambda depth: show_whole(depth.prompt_tokens),
    "Cached": lambda depth: show_percent(depth.cached_share),
    "TTFT p50": lambda depth: show_ms(depth.ttft_p50_ms),
    "TTFT p90": lambda depth: show_ms(depth.ttft_p90_ms),
    "Between tokens p50": lambda depth: show_ms(depth.itl_p50_ms),
}
_BY_USERS: Columns[Cell] = {
    "Total tok/s": lambda cell: show_tok_s(sustained(cell)),
    "Each user's tok/s p50": lambda cell: show_number(cell.per_request_tok_s),
    "Each user's tok/s p10": lambda cell: show_number(cell.speed_p10_tok_s),
    "Cache hits": lambda cell: show_percent(cell.cached_share),
    "History lost": lambda cell: show_percent(cell.evicted_share),
}


def _columns(cells: Sequence[Cell]) -> Columns[Cell]:
    """With what was measured against each objective that the other columns do not show."""

    def measured(index: int) -> Callable[[Cell], str]:
        return lambda cell: cell.measured_text((cell.objectives or [])[index]).partition(":")[0]

    of_objectives = {
        name: measured(index)
        for index, result in enumerate(cells[0].objectives or [])
        if (name := re.split("[<>]", result.objective)[0]) not in _SHOWN_ANYWAY
    }
    return _BY_USERS | of_objectives | {"Result": _result}


def depth_tables(cell: Cell) -> list[Table]:
    return table_of_known(cell.depths or [], {"Turns": _turns_in_words}, _DEPTHS)


def _with_its_users(cell: Cell, x: float, y: float) -> Point:
    return replace(point(cell, x, y), label=f"{cell.concurrency:,}")


def _speed_chart(cells: Sequence[Cell]) -> Chart:
    median = line(
        "Median user", cells, sustained_tok_s, lambda cell: cell.per_request_tok_s, _with_its_users
    )
    slowest = line("Slowest tenth", cells, sustained_tok_s, lambda cell: cell.speed_p10_tok_s)
    axes = Axis("Total tok/s; each point has its number of users"), Axis("Each user's tok/s")
    return Chart("Each user's speed against the total", *axes, [median, slowest])


def _depth_line(cell: Cell, percentile: str) -> Series:
    points = []
    for depth in cell.depths or []:
        ttft_ms = getattr(depth, f"ttft_{percentile}_ms")
        if ttft_ms is not None:
            turns = f"turn {_turns_in_words(depth)}, {depth.prompt_tokens:,.0f} tokens"
            middle = (depth.first_turn + depth.last_turn) / 2
            points.append(Point(middle, ttft_ms, f"{turns}: {show_ms(ttft_ms)}"))
    name = f"{cell.concurrency:,} users, {percentile}"
    return Series(name, points, "line" if percentile == "p50" else "dotted")


def _depth_chart(cells: Sequence[Cell]) -> Chart:
    lines = [_depth_line(cell, percentile) for cell in cells for percentile in ("p50", "p90")]
    return Chart("TTFT by depth of conversation", Axis("Turn"), Axis("ms"), lines)


def _cache_chart(cells: Sequence[Cell], evictions_from: int | None) -> Chart:
    def percent_line(name: str, column: str) -> Series:
        known = [cell for cell in cells if getattr(cell, column) is not None]
        return line(
            name, known, lambda cell: cell.concurrency, lambda cell: 100 * getattr(cell, column)
        )

    hits = percent_line("Hits", "cached_share")
    lines = [hits, percent_line("Intended", "intended_cached_share")] if hits.points else []
    marks = [Mark(evictions_from, label="evictions")] if evictions_from else []
    axes = Axis("Users"), Axis("% of prompt tokens")
    return Chart("Cache hits as users grow", *axes, lines, marks)


def _evictions_in_words(search: SearchResult, cells: Sequence[Cell]) -> list[Note]:
    known = [cell for cell in cells if cell.evicted_share is not None]
    if search.evictions_from:
        return [Note(f"Histories start to be evicted at {search.evictions_from:,} users.")]
    if known and min(cell.evicted_share or 0 for cell in known) > thresholds.MOST_HISTORIES:
        return [
            Note(
                "Most histories were read again at every load. Turn on prefix caching, give it "
                "more room, or if there are replicas, route by prefix."
            )
        ]
    if known:
        return [
            Note(f"No more histories were lost at {known[-1].concurrency:,} users than at fewer.")
        ]
    if any(cell.resent_share and cell.cached_share is None for cell in cells):
        return [Note("The server does not report its cache hits, so evictions cannot be seen.")]
    return []


def users_section(search: SearchResult, cells: Sequence[Cell]) -> Section:
    measured = [cell for cell in cells if cell.status in MEASURED and not cell.earlier_try]
    measured.sort(key=lambda cell: cell.concurrency or 0)
    if not measured:
        return Section("As users grow", [])
    beside_the_answer = [
        cell for cell in measured if cell.concurrency in (search.best, search.first_failing)
    ]
    blocks: list[Block] = [
        *table_of_known(
            measured, {"Users": lambda cell: f"{cell.concurrency:,}"}, _columns(measured)
        ),
        *_evictions_in_words(search, measured),
        *with_points(
            _speed_chart(measured),
            _depth_chart(beside_the_answer),
            _cache_chart(measured, search.evictions_from),
        ),
    ]
    return Section("As users grow", blocks, "A total is the steady rate, where that is known.")
