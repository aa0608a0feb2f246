"""The charts of sweeps and loads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from llmload.analysis.timeline import Timeline
from llmload.base.units import show_ms
from llmload.model.cell import MEASURED, Cell
from llmload.reports.cells import show_context, wide_margin
from llmload.reports.plots import Axis, Chart, Mark, Point, Series, Shading
from llmload.reports.replies import has_own_chunk_gap

#: Picks a cell's value on one axis.
_Value = Callable[[Cell], float | None]
_PERCENTILES = ["p50", "p90", "p99", "max"]
_PERCENTILE_LINES = {
    "gap": "Token gap",
    "chunk_gap": "Chunk gap",
    "ttft": "TTFT",
    "latency": "Whole request",
}


def point(cell: Cell, x: float, y: float) -> Point:
    is_suspect = cell.status != "valid"
    tip = f"{cell.label}{' (suspect)' if is_suspect else ''}: {y:,.1f}"
    return Point(x, y, tip, is_suspect=is_suspect)


def _point_of_a_total(cell: Cell, x: float, y: float) -> Point:
    """A wide margin gets a bar for its interval, and is written beside it."""
    plain, margin = point(cell, x, y), wide_margin(cell.total)
    if not margin:
        return plain
    interval = (cell.total_tok_s_low or 0, cell.total_tok_s_high or 0)
    return replace(plain, tip=plain.tip + margin, label=margin.strip(), interval=interval)


def line(
    name: str,
    cells: Sequence[Cell],
    x: _Value,
    y: _Value,
    make_point: Callable[[Cell, float, float], Point] = point,
) -> Series:
    """Through the cells that have both values."""
    values = [(cell, x(cell), y(cell)) for cell in cells]
    points = [
        make_point(cell, across, up)
        for cell, across, up in values
        if across is not None and up is not None
    ]
    return Series(name, points)


def _total_line(name: str, cells: Sequence[Cell], x: _Value) -> Series:
    return line(name, cells, x, lambda cell: cell.total_tok_s, _point_of_a_total)


def with_points(*charts: Chart) -> list[Chart]:
    return [chart for chart in charts if any(series.points for series in chart.series)]


def _load(cell: Cell) -> float:
    return cell.rate or cell.concurrency or 0


def _measured(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.status in MEASURED]


def prefill_by_context(cells: Sequence[Cell]) -> list[Chart]:
    cells = _measured(cells)
    contexts = [show_context(cell) for cell in cells]
    speeds = _total_line("Prefill", cells, lambda cell: contexts.index(show_context(cell)))
    across = Axis.of_names("Context", contexts)
    return with_points(Chart("Prefill speed by context", across, Axis("Prompt tok/s"), [speeds]))


def _operating_curve(rows: dict[str, list[Cell]]) -> Chart:
    lines = [
        _total_line(name, row, lambda cell: cell.per_request_tok_s) for name, row in rows.items()
    ]
    axes = Axis("Per request tok/s"), Axis("Total tok/s")
    return Chart("Total against per-request speed", *axes, lines)


def decode_curves(cells: Sequence[Cell]) -> list[Chart]:
    cells = _measured(cells)
    rows = {context: list(row) for context, row in groupby(cells, show_context)}
    lines = [_total_line(context, row, _load) for context, row in rows.items()]
    levels = {load: f"{load:,}" for load in sorted(set(map(_load, cells)))}
    across = Axis("Requests at once", is_log=True, ticks=levels)
    by_level = Chart("Total tok/s by concurrency", across, Axis("Total tok/s"), lines)
    return with_points(by_level, _operating_curve(rows))


def _median_and_tail(latency: str) -> dict[str, _Value]:
    return {
        "p50": lambda cell: cell.latency(latency).p50,
        "p99": lambda cell: cell.latency(latency).p99,
    }


def load_curves(cells: Sequence[Cell]) -> list[Chart]:
    measured = sorted((cell for cell in _measured(cells) if not cell.earlier_try), key=_load)
    if not measured:
        return []
    is_open_loop = measured[0].rate is not None
    across = Axis("Requests a second" if is_open_loop else "Requests at once")

    def chart(title: str, unit: str, values: dict[str, _Value]) -> Chart:
        lines = [line(name, measured, _load, value) for name, value in values.items()]
        return Chart(title, across, Axis(unit), lines)

    rates: dict[str, _Value] = {
        "All": lambda cell: cell.request_rate,
        "Goodput": lambda cell: cell.goodput,
    }
    completed = chart("Requests completed by load", "Requests a second", rates)
    if any(cell.is_of_embeddings for cell in measured):
        latency = _median_and_tail("latency_from_due" if is_open_loop else "latency")
        return with_points(completed, chart("Latency by load", "ms", latency))
    return with_points(
        completed,
        chart("TTFT by load", "ms", _median_and_tail("ttft_from_due" if is_open_loop else "ttft")),
        chart("Time between tokens by load", "ms", _median_and_tail("itl")),
        _operating_curve({"Load": measured}),
    )


def percentiles(cell: Cell) -> list[Chart]:
    lines = []
    for latency, title in _PERCENTILE_LINES.items():
        if latency == "chunk_gap" and not has_own_chunk_gap(cell):
            continue
        values = [getattr(cell.latency(latency), name) for name in _PERCENTILES]
        points = [
            Point(index, value, tip=f"{title}: {show_ms(value)}", label=show_ms(value))
            for index, value in enumerate(values)
            if value
        ]
        lines.append(Series(title, points))
    axes = Axis.of_names("", _PERCENTILES), Axis("ms", is_log=True)
    return with_points(Chart("Latency percentiles", *axes, lines))


def streams_over_time(cell: Cell, timeline: Timeline) -> Chart:
    rows, columns = timeline.speeds.shape
    shading = Shading(
        timeline.speeds, columns * timeline.column_s, rows * timeline.streams_per_row, "tok/s"
    )
    edges_ns = [edge for edge in (cell.window_start_ns, cell.window_end_ns) if edge]
    return Chart(
        "Streams over time",
        Axis("Seconds; dashes mark the window"),
        Axis("Streams"),
        marks=[Mark((edge - timeline.start_ns) / 1e9) for edge in edges_ns],
        shading=shading,
    )
