"""Plotly figures, as plain data. The page's script gives them the colours of its theme."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from llmload.analysis.timeline import Timeline
from llmload.reports import cells as fmt
from llmload.reports.cells import Cell
from llmload.reports.document import Chart
from llmload.units import show_size


def _axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": title}, "rangemode": "tozero", **more}


def _line(name: str, cells: Sequence[Cell], x: Sequence[Any], y: str) -> dict[str, Any]:
    symbols = ["circle" if cell["status"] == "valid" else "x" for cell in cells]
    return {
        "name": name,
        "x": list(x),
        "y": [cell[y] for cell in cells],
        "text": [fmt.label(cell) + ("" if cell["status"] == "valid" else " (suspect)") for cell in cells],
        "hovertemplate": "%{text}<br>%{y:,.1f}<extra></extra>",
        "mode": "lines+markers",
        "marker": {"symbol": symbols, "size": [7 if symbol == "circle" else 11 for symbol in symbols]},
    }


def _measured(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell["status"] in fmt.MEASURED]


def prefill_by_context(cells: Sequence[Cell]) -> list[Chart]:
    cells = _measured(cells)
    line = _line("Prefill", cells, [show_size(cell["context"]) for cell in cells], "total_tok_s")
    layout = {"xaxis": _axis("Context", type="category"), "yaxis": _axis("Prompt tok/s")}
    return [Chart("Prefill speed by context", [line], layout)] if cells else []


def _operating_curve(rows: Sequence[tuple[str, list[Cell]]]) -> Chart:
    lines = [_line(name, row, [cell["per_request_tok_s"] for cell in row], "total_tok_s") for name, row in rows]
    layout = {"xaxis": _axis("Per request tok/s"), "yaxis": _axis("Total tok/s")}
    return Chart("Total against per-request speed", lines, layout)


def decode_curves(cells: Sequence[Cell]) -> list[Chart]:
    if not (cells := _measured(cells)):
        return []
    rows = [(show_size(context), list(row)) for context, row in groupby(cells, lambda cell: cell["context"])]
    lines = [_line(name, row, [cell["concurrency"] for cell in row], "total_tok_s") for name, row in rows]
    across = _axis("Requests at once", type="log", tickvals=sorted({cell["concurrency"] for cell in cells}))
    return [
        Chart("Total tok/s by concurrency", lines, {"xaxis": across, "yaxis": _axis("Total tok/s")}),
        _operating_curve(rows),
    ]


def load_curves(cells: Sequence[Cell]) -> list[Chart]:
    if not (cells := sorted(_measured(cells), key=lambda cell: cell["rate"] or cell["concurrency"])):
        return []
    loads = [cell["rate"] or cell["concurrency"] for cell in cells]
    across = _axis("Requests a second" if cells[0]["rate"] else "Requests at once")

    def chart(title: str, unit: str, columns: dict[str, str]) -> Chart:
        lines = [_line(name, cells, loads, column) for name, column in columns.items() if cells[0][column] is not None]
        return Chart(title, lines, {"xaxis": across, "yaxis": _axis(unit)})

    ttft = "ttft_from_due" if cells[0]["rate"] else "ttft"
    return [
        chart("Requests completed by load", "Requests a second", {"All": "request_rate", "Goodput": "goodput"}),
        chart("TTFT by load", "ms", {name: f"{ttft}_{name}_ms" for name in ("p50", "p99")}),
        chart("Time between tokens by load", "ms", {name: f"itl_{name}_ms" for name in ("p50", "p99")}),
        _operating_curve([("Load", cells)]),
    ]


def percentiles(cell: Cell) -> list[Chart]:
    names = ["p50", "p90", "p99", "max"]
    look = {"mode": "lines+markers+text", "textposition": "top center", "cliponaxis": False, "hoverinfo": "text+name"}
    lines = [
        {"name": title, "x": names, "y": values, "text": [fmt.milliseconds(value) for value in values], **look}
        for metric, title in (("gap", "Token gap"), ("ttft", "TTFT"), ("latency", "Whole request"))
        if any(values := [cell[f"{metric}_{name}_ms"] for name in names])
    ]
    layout = {"yaxis": _axis("ms", type="log"), "showlegend": True}
    return [Chart("Latency percentiles", lines, layout)] if lines else []


def streams_over_time(cell: Cell, timeline: Timeline) -> Chart:
    speeds = np.round(timeline.speeds, 0 if np.nanmax(timeline.speeds) > 30 else 1).tolist()
    heat = {
        "type": "heatmap",
        "z": [
            [None if speed != speed else int(speed) if speed == int(speed) else speed for speed in row]
            for row in speeds
        ],
        "x0": timeline.column_s / 2,
        "dx": timeline.column_s,
        "y0": 0,
        "dy": timeline.streams_per_row,
        "zmin": 0,
        "zmax": float(np.nanmax(timeline.speeds)) or 1,
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": "tok/s"}, "thickness": 10},
        "hoverongaps": False,
        "hovertemplate": "stream %{y} at %{x:.1f} s: %{z} tok/s<extra></extra>",
    }
    edges = [(ns - timeline.start_ns) / 1e9 for ns in (cell["window_start_ns"], cell["window_end_ns"]) if ns]
    dashes = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"dash": "dash", "color": "#e5484d"}}
    layout = {
        "xaxis": {"title": {"text": "Seconds; dashes mark the window"}, "showgrid": False},
        "yaxis": {
            "title": {"text": "Stream"},
            "showgrid": False,
            "zeroline": False,
            **({"dtick": 1} if len(speeds) < 9 else {}),
        },
        "shapes": [dashes | {"x0": edge, "x1": edge} for edge in edges],
    }
    return Chart("Streams over time", [heat], layout)
