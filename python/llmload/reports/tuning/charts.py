"""A tuning's charts."""

from collections.abc import Sequence

from llmload.base.units import show_size
from llmload.model.configuration_names import Names
from llmload.model.tuning import MAY_BE_ON_THE_FRONTIER, Effect, Point, Standing, TuneInfo
from llmload.reports import plots
from llmload.reports.cells import show_ttft
from llmload.reports.plots import Axis, ChangeBar, Changes, Chart, Series

#: The page has no more colours than this to tell apart. The rest are grey.
_MOST_COLOURED = 7


def _curve(row: Standing, points: Sequence[Point], name: str, *, is_coloured: bool) -> Series:
    def drawn(point: Point) -> plots.Point:
        each, total = point.per_request_tok_s, point.total_tok_s
        tip = (
            f"{name}\n{point.cell}, {show_ttft(point.ttft_ms)} TTFT\n"
            f"{each:,.1f} each, {total:,.1f} in total"
        )
        is_trusted = point.is_valid and row.status in MAY_BE_ON_THE_FRONTIER
        return plots.Point(each, total, tip, is_suspect=not is_trusted)

    return Series(
        name if row.status == "valid" else f"{name} ({row.status})",
        [drawn(point) for point in points],
        "line" if is_coloured else "faint",
    )


def _frontier(points: Sequence[Point]) -> Series:
    places = sorted((point.per_request_tok_s, point.total_tok_s) for point in points)
    return Series("Frontier", [plots.Point(each, total) for each, total in places], "rings")


def speed_against_total(info: TuneInfo, names: Names) -> list[Chart]:
    """One for each context."""
    contexts = {point.context for row in info.ranking for point in row.points}
    charts = []
    for context in sorted(contexts, key=lambda context: context or 0):
        curves, frontier = [], []
        for position, row in enumerate(info.ranking):
            points = [point for point in row.points if point.context == context]
            name = names.of(row.values)
            # A row with no point here keeps its place, and so each row its colour in every chart.
            curves.append(_curve(row, points, name, is_coloured=position < _MOST_COLOURED))
            frontier += [point for point in points if point.on_frontier]
        at_context = "" if context is None else f", at {show_size(context)}"
        title = f"Each user's speed against the total{at_context}"
        axes = Axis("Each user's tok/s"), Axis("Total tok/s")
        charts.append(Chart(title, *axes, [*curves, _frontier(frontier)], is_large=True))
    return charts


def effect_bars(effects: Sequence[Effect], names: Names) -> list[Changes]:
    bars = []
    for effect in effects:
        if effect.change is not None and effect.interval:
            baseline = names.value(effect.name, effect.against or "")
            label = f"{names.of({effect.name: effect.value})}, against {baseline}"
            bars.append(ChangeBar(label, effect.change, *effect.interval))
    return [Changes("The effect of each setting", bars)] if bars else []
