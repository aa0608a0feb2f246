"""A tuning's Plotly figures."""

from collections.abc import Sequence
from html import escape

from llmload.base.units import show_size
from llmload.model.configuration_names import Names
from llmload.model.tuning import MAY_BE_ON_THE_FRONTIER, Effect, Point, Standing, TuneInfo
from llmload.reports.cells import show_ttft
from llmload.reports.charts import axis
from llmload.reports.document import Chart, Plot

#: The page has no more colours than this to tell apart. The rest are grey.
_MOST_COLOURED = 7
_GREY = "#7a8899"
_HOVER = "%{text}<br>%{x:,.1f} each, %{y:,.1f} in total<extra></extra>"


def _plain(text: str) -> str:
    """Plotly reads tags in its text."""
    return escape(text, quote=False)


def _curve(row: Standing, points: Sequence[Point], name: str, *, is_coloured: bool) -> Plot:
    are_trusted = [point.is_valid and row.status in MAY_BE_ON_THE_FRONTIER for point in points]
    curve: Plot = {
        "name": name if row.status == "valid" else f"{name} ({row.status})",
        "x": [point.per_request_tok_s for point in points],
        "y": [point.total_tok_s for point in points],
        "text": [
            f"{name}<br>{_plain(point.cell)}, {show_ttft(point.ttft_ms)} TTFT" for point in points
        ],
        "hovertemplate": _HOVER,
        "mode": "lines+markers",
        "marker": {"symbol": ["circle" if trusted else "x" for trusted in are_trusted], "size": 8},
    }
    grey: Plot = {"line": {"color": _GREY, "width": 1}, "opacity": 0.45, "showlegend": False}
    return curve if is_coloured else curve | grey


def _frontier(points: Sequence[Point]) -> Plot:
    ordered = sorted(points, key=lambda point: point.per_request_tok_s)
    return {
        "name": "Frontier",
        "x": [point.per_request_tok_s for point in ordered],
        "y": [point.total_tok_s for point in ordered],
        "mode": "lines+markers",
        "hoverinfo": "skip",
        "line": {"color": _GREY, "dash": "dash", "width": 2},
        "marker": {"symbol": "circle-open", "size": 16},
    }


def speed_against_total(info: TuneInfo, names: Names) -> list[Chart]:
    """One for each context."""
    contexts = {point.context for row in info.ranking for point in row.points}
    charts = []
    for context in sorted(contexts, key=lambda context: context or 0):
        curves, frontier = [], []
        for position, row in enumerate(info.ranking):
            points = [point for point in row.points if point.context == context]
            name = _plain(names.of(row.values))
            # A row with no point here keeps its place, and so each row its colour in every chart.
            curves.append(_curve(row, points, name, is_coloured=position < _MOST_COLOURED))
            frontier += [point for point in points if point.on_frontier]
        layout: Plot = {
            "xaxis": axis("Each user's tok/s"),
            "yaxis": axis("Total tok/s"),
            "showlegend": True,
        }
        at_context = "" if context is None else f", at {show_size(context)}"
        title = f"Each user's speed against the total{at_context}"
        charts.append(Chart(title, [*curves, _frontier(frontier)], layout, is_large=True))
    return charts


def effect_bars(effects: Sequence[Effect], names: Names) -> list[Chart]:
    known = [(one, one.change, one.interval) for one in effects]
    bars = [(one, change, span) for one, change, span in known if change is not None and span]
    if not bars:
        return []
    labels = [
        _plain(
            f"{names.of({one.name: one.value})}, against {names.value(one.name, one.against or '')}"
        )
        for one, _, _ in bars
    ]
    data: Plot = {
        "type": "bar",
        "orientation": "h",
        "width": 0.4,
        "y": labels,
        "x": [change for _, change, _ in bars],
        "error_x": {
            "array": [None if high is None else high - change for _, change, (_, high) in bars],
            "arrayminus": [None if low is None else change - low for _, change, (low, _) in bars],
            "symmetric": False,
            "color": _GREY,
        },
        "hovertemplate": "%{y}<br>%{x:+.1%}<extra></extra>",
    }
    layout: Plot = {
        "xaxis": axis("Change in the figure", tickformat="+.0%"),
        "yaxis": {"type": "category", "autorange": "reversed"},
    }
    return [Chart("The effect of each setting", [data], layout)]
