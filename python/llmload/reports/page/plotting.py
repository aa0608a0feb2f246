"""Lays a chart out for the page.

Every place is a percentage of the drawing, so that it takes any width with no script, and its
text keeps its size.
"""

from dataclasses import dataclass
from itertools import pairwise

from llmload.reports.page.scales import Scale, scale_for
from llmload.reports.page.shading import Image, image_of
from llmload.reports.plots import Changes, Chart, Point, Series

#: page.css has this many colours, and chart.html as many shapes.
_LOOKS = 7
#: About what a label covers, as shares of a drawing.
_LABEL_WIDTH, _LABEL_HEIGHT = 0.08, 0.06


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"


@dataclass(frozen=True)
class Drawing:
    chart: Chart
    across: Scale
    up: Scale
    image: Image | None

    def x(self, value: float) -> str:
        return _percent(self.across.share(value))

    def y(self, value: float) -> str:
        return _percent(1 - self.up.share(value))

    def width(self, start: float, end: float) -> str:
        return _percent(self.across.share(end) - self.across.share(start))

    @property
    def series(self) -> list[tuple[int, Series]]:
        """Those with points, each with the number of its colour and shape."""
        numbered = enumerate(self.chart.series)
        return [(number % _LOOKS, series) for number, series in numbered if series.points]

    @property
    def legend(self) -> list[tuple[int, Series]]:
        named = [(look, series) for look, series in self.series if series.style != "faint"]
        return named if len(self.chart.series) > 1 else []

    @property
    def has_suspects(self) -> bool:
        return any(point.is_suspect for series in self.chart.series for point in series.points)

    def labelled(self, series: Series) -> list[Point]:
        """Without those whose label would lie on an earlier one. A point's tip still has it."""
        shown: list[Point] = []
        for point in series.points:
            if point.label and not any(self._are_close(point, other) for other in shown):
                shown.append(point)
        return shown

    def _are_close(self, one: Point, other: Point) -> bool:
        across = abs(self.across.share(one.x) - self.across.share(other.x))
        up = abs(self.up.share(one.y) - self.up.share(other.y))
        return across < _LABEL_WIDTH and up < _LABEL_HEIGHT

    def path(self, series: Series) -> str:
        """In a box of 100 by 100 that is stretched over the drawing."""
        points = series.points
        if series.style == "steps":
            corners = [(now, Point(then.x, now.y)) for now, then in pairwise(points)]
            points = [corner for pair in corners for corner in pair]
        return " ".join(f"{self.x(one.x)},{self.y(one.y)}" for one in points).replace("%", "")


def lay_out(chart: Chart) -> Drawing:
    points = [point for series in chart.series for point in series.points]
    xs = [point.x for point in points] + [mark.until or mark.x for mark in chart.marks]
    ys = [value for point in points for value in (point.y, *(point.interval or ()))]
    shading = chart.shading
    if shading:
        xs, ys = [*xs, shading.width], [shading.height]
    across = scale_for(chart.across, xs, is_filled=shading is not None)
    up = scale_for(chart.up, ys, is_filled=shading is not None)
    if shading:
        # Its rows are counted in whole streams.
        whole = {value: label for value, label in up.ticks.items() if value == int(value)}
        up = Scale(up.low, up.high, up.is_log, whole)
    return Drawing(chart, across, up, image_of(shading) if shading else None)


@dataclass(frozen=True)
class PlacedBar:
    label: str
    change: float
    start: str
    length: str
    #: The ends of its interval.
    low: str
    high: str


def lay_out_changes(changes: Changes) -> list[PlacedBar]:
    """No change is in the middle. An end that is not known reaches the edge."""
    values = [value for bar in changes.bars for value in (bar.change, bar.low, bar.high) if value]
    reach = max(map(abs, values), default=1)

    def place(share: float) -> str:
        return _percent((1 + share / reach) / 2)

    return [
        PlacedBar(
            bar.label,
            bar.change,
            start=place(min(bar.change, 0)),
            length=_percent(abs(bar.change) / reach / 2),
            low=place(-reach if bar.low is None else bar.low),
            high=place(reach if bar.high is None else bar.high),
        )
        for bar in changes.bars
    ]
