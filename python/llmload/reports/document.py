"""What a report is made of. Every string is plain text; each format escapes it in its own way."""

from collections.abc import Mapping
from dataclasses import dataclass, field

#: Part of a Plotly figure, in Plotly's own JSON.
Plot = dict[str, object]


@dataclass(frozen=True)
class Facts:
    """A fact whose value is None is left out."""

    items: Mapping[str, object]

    def known(self) -> list[tuple[str, str]]:
        return [(name, str(value)) for name, value in self.items.items() if value not in (None, "")]


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Log:
    """Lines that are shown as they are."""

    caption: str
    lines: list[str]


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    #: The columns that hold words; the rest hold numbers.
    words: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Tile:
    figure: str
    detail: str = ""
    #: How it is drawn: `valid`, `suspect`, `skipped`, `failed`, `better` or `worse`.
    look: str = "valid"
    #: From 0 to 1, for a heat map.
    heat: float = 0.0
    #: The id of the `Details` that it leads to.
    link: str | None = None


@dataclass(frozen=True)
class Matrix:
    corner: str
    columns: list[str]
    rows: list[tuple[str, list[Tile]]]


@dataclass(frozen=True)
class Chart:
    """A plotly figure. Only HTML shows it."""

    title: str
    data: list[Plot]
    layout: Plot
    #: It takes a row of its own, and has room for a long legend.
    is_large: bool = False


@dataclass(frozen=True)
class Details:
    """Folded away until opened. Only HTML shows it."""

    id: str
    summary: str
    blocks: list["Block"]


Block = Facts | Note | Code | Log | Table | Matrix | Chart | Details


def _has_text(block: Block) -> bool:
    if isinstance(block, Facts):
        return bool(block.known())
    return not isinstance(block, Chart | Details)


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    caption: str = ""

    def printed(self) -> list[Block]:
        """The blocks that have something to show as text."""
        return [block for block in self.blocks if _has_text(block)]

    @property
    def has_charts(self) -> bool:
        return any(isinstance(block, Chart | Details) for block in self.blocks)


@dataclass(frozen=True)
class Document:
    title: str
    subtitles: list[str]
    sections: list[Section]
    #: What the reader must know before any figure.
    warnings: list[str] = field(default_factory=list)
