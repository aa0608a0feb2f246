"""Plotly figures, as plain data. The page's script gives them the colours of its theme."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from llmload.analysis.timeline import Timeline
from llmload.base.units import show_ms
from llmload.model.cell import MEASURED, Cell, Rate
from llmload.reports.cells import show_context, wide_margin
from llmload.reports.document import Chart, Plot
from llmload.reports.replies import has_own_chunk_gap

#: Picks a cell's value on one axis.
_Value = Callable[[Cell], object]
_PERCENTILES = ["p50", "p90", "p99", "max"]
_PERCENTILE_LINES = {
    "gap": "Token gap",
    "chunk_gap": "Chunk gap",
    "ttft": "TTFT",
    "latency": "Whole request",
}
#: Speeds above this need no decimal, which keeps the page small.
_FAST_TOK_S = 30
_FEW_ROWS = 8
_WINDOW_EDGE = {
    "type": "line",
    "yref": "paper",
    "y0": 0,
    "y1": 1,
    "line": {"dash": "dash", "color": "#e5484d"},
}


def axis(title: str, **more: object) -> Plot:
    return {"title": {"text": title}, "rangemode": "tozero", **more}


def line(name: str, cells: Sequence[Cell], x: _Value, y: _Value) -> Plot:
    are_valid = [cell.status == "valid" for cell in cells]
    return {
        "name": name,
        "x": [x(cell) for cell in cells],
        "y": [y(cell) for cell in cells],
        "text": [cell.label + ("" if cell.status == "valid" else " (suspect)") for cell in cells],
        "hovertemplate": "%{text}<br>%{y:,.1f}<extra></extra>",
        "mode": "lines+markers",
        "marker": {
            "symbol": ["circle" if is_valid else "x" for is_valid in are_valid],
            "size": [7 if is_valid else 11 for is_valid in are_valid],
        },
    }


def _total_line(name: str, cells: Sequence[Cell], x: _Value) -> Plot:
    """A total with a wide margin has a bar for its interval, and the margin beside it."""
    drawn = line(name, cells, x, lambda cell: cell.total_tok_s)
    margins = [wide_margin(cell.total) for cell in cells]
    if not any(margins):
        return drawn
    below, above = zip(*(_error_bar(cell.total) for cell in cells), strict=True)
    return drawn | {
        "mode": "lines+markers+text",
        "customdata": margins,
        "texttemplate": "%{customdata}",
        "textposition": "top left",
        "cliponaxis": False,
        "hovertemplate": "%{text}<br>%{y:,.1f}%{customdata}<extra></extra>",
        "error_y": {"array": above, "arrayminus": below, "symmetric": False, "thickness": 1},
    }


def _error_bar(rate: Rate | None) -> tuple[float | None, float | None]:
    if rate is None or rate.low is None or rate.high is None or not wide_margin(rate):
        return None, None
    return rate.tok_s - rate.low, rate.high - rate.tok_s


def _with_points(*charts: Chart) -> list[Chart]:
    return [chart for chart in charts if chart.data]


def _load(cell: Cell) -> float:
    return cell.rate or cell.concurrency or 0


def _measured(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.status in MEASURED]


def prefill_by_context(cells: Sequence[Cell]) -> list[Chart]:
    cells = _measured(cells)
    if not cells:
        return []
    layout: Plot = {"xaxis": axis("Context", type="category"), "yaxis": axis("Prompt tok/s")}
    return [
        Chart("Prefill speed by context", [_total_line("Prefill", cells, show_context)], layout)
    ]


def _operating_curve(rows: dict[str, list[Cell]]) -> Chart:
    lines = [
        _total_line(name, row, lambda cell: cell.per_request_tok_s)
        for name, row in rows.items()
        if any(cell.per_request_tok_s for cell in row)
    ]
    layout: Plot = {"xaxis": axis("Per request tok/s"), "yaxis": axis("Total tok/s")}
    return Chart("Total against per-request speed", lines, layout)


def decode_curves(cells: Sequence[Cell]) -> list[Chart]:
    cells = _measured(cells)
    if not cells:
        return []
    rows = {context: list(row) for context, row in groupby(cells, show_context)}
    lines = [_total_line(context, row, _load) for context, row in rows.items()]
    across = axis("Requests at once", type="log", tickvals=sorted(set(map(_load, cells))))
    layout: Plot = {"xaxis": across, "yaxis": axis("Total tok/s")}
    return _with_points(Chart("Total tok/s by concurrency", lines, layout), _operating_curve(rows))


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
    across = axis("Requests a second" if is_open_loop else "Requests at once")

    def chart(title: str, unit: str, values: dict[str, _Value]) -> Chart:
        lines = [
            line(name, measured, _load, value)
            for name, value in values.items()
            if any(value(cell) is not None for cell in measured)
        ]
        return Chart(title, lines, {"xaxis": across, "yaxis": axis(unit)})

    rates: dict[str, _Value] = {
        "All": lambda cell: cell.request_rate,
        "Goodput": lambda cell: cell.goodput,
    }
    completed = chart("Requests completed by load", "Requests a second", rates)
    if any(cell.is_of_embeddings for cell in measured):
        latency = _median_and_tail("latency_from_due" if is_open_loop else "latency")
        return _with_points(completed, chart("Latency by load", "ms", latency))
    return _with_points(
        completed,
        chart("TTFT by load", "ms", _median_and_tail("ttft_from_due" if is_open_loop else "ttft")),
        chart("Time between tokens by load", "ms", _median_and_tail("itl")),
        _operating_curve({"Load": measured}),
    )


def percentiles(cell: Cell) -> list[Chart]:
    lines: list[Plot] = []
    for latency, title in _PERCENTILE_LINES.items():
        values = [getattr(cell.latency(latency), name) for name in _PERCENTILES]
        drawn: Plot = {
            "name": title,
            "x": _PERCENTILES,
            "y": values,
            "text": [show_ms(value) for value in values],
            "mode": "lines+markers+text",
            "textposition": "top center",
            "cliponaxis": False,
            "hoverinfo": "text+name",
        }
        if any(values) and (latency != "chunk_gap" or has_own_chunk_gap(cell)):
            lines.append(drawn)
    layout: Plot = {"yaxis": axis("ms", type="log"), "showlegend": True}
    return [Chart("Latency percentiles", lines, layout)] if lines else []


def _shortest_in_json(speed: float) -> float | None:
    if math.isnan(speed):
        return None
    return int(speed) if speed.is_integer() else speed


def streams_over_time(cell: Cell, timeline: Timeline) -> Chart:
    fastest = float(np.nanmax(timeline.speeds))
    speeds = np.round(timeline.speeds, 0 if fastest > _FAST_TOK_S else 1).tolist()
    heat_map: Plot = {
        "type": "heatmap",
        "z": [[_shortest_in_json(speed) for speed in row] for row in speeds],
        "x0": timeline.column_s / 2,
        "dx": timeline.column_s,
        "y0": 0,
        "dy": timeline.streams_per_row,
        "zmin": 0,
        "zmax": fastest or 1,
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": "tok/s"}, "thickness": 10},
        "hoverongaps": False,
        "hovertemplate": "stream %{y} at %{x:.1f} s: %{z} tok/s<extra></extra>",
    }
    down: Plot = {"title": {"text": "Stream"}, "showgrid": False, "zeroline": False}
    if len(speeds) <= _FEW_ROWS:
        down["dtick"] = 1
    edges_ns = [edge for edge in (cell.window_start_ns, cell.window_end_ns) if edge]
    edges_s = [(edge - timeline.start_ns) / 1e9 for edge in edges_ns]
    layout: Plot = {
        "xaxis": {"title": {"text": "Seconds; dashes mark the window"}, "showgrid": False},
        "yaxis": down,
        "shapes": [{**_WINDOW_EDGE, "x0": edge, "x1": edge} for edge in edges_s],
    }
    return Chart("Streams over time", [heat_map], layout)
