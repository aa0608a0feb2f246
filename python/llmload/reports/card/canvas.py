"""The boxes and texts of a card, and its colours."""

from dataclasses import dataclass, field
from typing import Literal

from llmload.base.secrets import printable
from llmload.reports.card.fonts import width_of
from llmload.reports.document import Look

PAGE, PANEL, INK, SOFT, ACCENT = "#0e1319", "#19212c", "#f2f5f9", "#a0adbd", "#8cc4ff"
#: The text and the fill of each state. Good is blue and bad is orange, never green and red.
COLOURS: dict[Look, tuple[str, str]] = {
    "valid": (ACCENT, "#15335a"),
    "better": (ACCENT, "#15335a"),
    "suspect": ("#ffd27a", "#372d12"),
    "failed": ("#ffab73", "#48250f"),
    "worse": ("#ffab73", "#48250f"),
    "same": (INK, PANEL),
    "inconclusive": (SOFT, PANEL),
    "skipped": ("#7d8a9b", "#131a22"),
}
LINE_HEIGHT = 1.35
_CUT = "…"
Anchor = Literal["start", "middle", "end"]


@dataclass(frozen=True)
class Style:
    size: float
    colour: str = INK
    is_bold: bool = False


UNIT = Style(20, SOFT)


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    fill: str
    radius: float = 7
    #: The colour of a dashed edge.
    edge: str = "none"


@dataclass(frozen=True)
class Label:
    x: float
    #: Of its middle.
    y: float
    text: str
    style: Style
    anchor: Anchor = "start"
    #: Follows it, smaller.
    unit: str = ""
    unit_style: Style = UNIT


def _fitting_length(text: str, size: float, width: float) -> int:
    used = 0.0
    for index, character in enumerate(text):
        used += width_of(character, size)
        if used > width:
            return max(index, 1)
    return len(text)


def cut_to(text: str, size: float, width: float) -> str:
    if _fitting_length(text, size, width) == len(text):
        return text
    return text[: _fitting_length(text, size, width - width_of(_CUT, size))] + _CUT


def lines_of(text: str, size: float, width: float, most: int) -> list[str]:
    lines: list[str] = []
    rest = " ".join(printable(text).split())
    while rest and len(lines) < most - 1:
        length = _fitting_length(rest, size, width)
        if length < len(rest) and (space := rest.rfind(" ", length // 2, length + 1)) > 0:
            length = space
        lines.append(rest[:length])
        rest = rest[length:].lstrip()
    return [*lines, cut_to(rest, size, width)] if rest else lines


def size_to_fit(text: str, width: float, largest: float, smallest: float = 0) -> float:
    return max(smallest, min(largest, width / (width_of(text, 1) or 1)))


@dataclass
class Canvas:
    width: float
    height: float = 0
    boxes: list[Box] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def paragraph(
        self, x: float, top: float, text: str, style: Style, *, width: float, most_lines: int
    ) -> float:
        """Returns where it ends."""
        line_height = style.size * LINE_HEIGHT
        for line in lines_of(text, style.size, width, most_lines):
            self.labels.append(Label(x, top + line_height / 2, line, style))
            top += line_height
        return top
