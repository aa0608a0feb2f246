"""What a chart is made of. Only HTML shows one."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from llmload.model.records import Floats


@dataclass(frozen=True)
class Axis:
    title: str = ""
    is_log: bool = False
    #: The values to mark, and their labels. Without them, it takes round numbers.
    ticks: dict[float, str] = field(default_factory=dict)

    @classmethod
    def of_names(cls, title: str, names: list[str]) -> "Axis":
        """Each name's value is its index."""
        return cls(title, ticks=dict(enumerate(names)))


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    #: Shown when the pointer rests on it.
    tip: str = ""
    #: Written beside it.
    label: str = ""
    is_suspect: bool = False
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    name: str
    points: list[Point]
    #: `steps` holds each value until the next. `faint` is grey, and not in the legend. `rings`
    #: circles points of other series.
    style: Literal["line", "dotted", "steps", "faint", "rings"] = "line"


@dataclass(frozen=True)
class Mark:
    """An upright line, or with `until` a band."""

    x: float
    until: float | None = None
    label: str = ""


@dataclass(frozen=True)
class Shading:
    """Fills a chart from 0 to `width` across and `height` up. Its first row is the lowest."""

    #: NaN is left empty.
    values: "Floats"
    width: float
    height: float
    unit: str


@dataclass(frozen=True)
class Chart:
    title: str
    across: Axis
    up: Axis
    series: list[Series] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    shading: Shading | None = None
    #: It takes a row of its own, and has room for a long legend.
    is_large: bool = False


@dataclass(frozen=True)
class ChangeBar:
    """As shares. An end of the interval is None where it is not known."""

    label: str
    change: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Changes:
    title: str
    bars: list[ChangeBar]
