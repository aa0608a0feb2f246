"""What a report is made of. Every string is plain text; each format escapes it in its own way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from llmload.reports.plots import Changes, Chart

Look = Literal["valid", "suspect", "skipped", "failed", "better", "worse", "same", "inconclusive"]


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
    #: Each line is a command.
    is_shell: bool = False


@dataclass(frozen=True)
class Bar:
    #: From 0 to 1.
    length: float
    look: Look


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: list[list[str]]
    #: The columns that hold words; the rest hold numbers.
    words: tuple[int, ...] = (0,)
    #: How many columns, from the left, name a row. Each part of a split table repeats them.
    keys: int = 1
    #: One for each row, if any. Only the card draws them.
    bars: list[Bar] = field(default_factory=list)


class _Figure:
    """It may end in a margin, which a picture draws smaller."""

    figure: str

    @property
    def number(self) -> str:
        return self.figure.partition(" ±")[0]

    @property
    def margin(self) -> str:
        return self.figure.removeprefix(self.number).strip()


@dataclass(frozen=True)
class Tile(_Figure):
    figure: str
    detail: str = ""
    look: Look = "valid"
    #: From 0 to 1, for a heat map.
    heat: float = 0.0
    #: The id of the `Details` that it leads to.
    link: str | None = None
    #: The number in fewer digits, for a phone.
    rounded: str = ""

    @property
    def bare_detail(self) -> str:
        """For a picture whose caption says what the detail is."""
        return self.detail.removesuffix(" TTFT")


@dataclass(frozen=True)
class Matrix:
    corner: str
    columns: list[str]
    rows: list[tuple[str, list[Tile]]]


@dataclass(frozen=True)
class Details:
    """Folded away until opened. Only HTML shows it."""

    id: str
    summary: str
    blocks: list["Block"]


Block = Facts | Note | Code | Log | Table | Matrix | Chart | Changes | Details
_HTML_ONLY = Chart | Changes | Details


def _has_text(block: Block) -> bool:
    if isinstance(block, Facts):
        return bool(block.known())
    return not isinstance(block, _HTML_ONLY)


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
        return any(isinstance(block, _HTML_ONLY) for block in self.blocks)


@dataclass(frozen=True)
class Headline(_Figure):
    """One figure of the answer, to be shown large."""

    name: str
    figure: str
    unit: str = ""
    where: str = ""

    @property
    def small_print(self) -> str:
        """What follows the number."""
        return f"{self.margin} {self.unit}".strip()


@dataclass(frozen=True)
class Verdict:
    """Whether the figures can be believed."""

    look: Look
    #: A few words, for a badge.
    badge: str
    text: str
    #: What to do about it, or next.
    advice: str = ""

    @property
    def in_full(self) -> str:
        return f"{self.text} {self.advice}".strip()


@dataclass(frozen=True)
class Summary:
    """The answer. It opens a whole report, and is all of a brief, a card or a notebook's view."""

    sentences: list[str]
    verdict: Verdict | None = None
    headlines: list[Headline] = field(default_factory=list)
    #: For the short formats. A whole report has its own as its first section.
    picture: Matrix | Table | None = None
    caption: str = ""
    #: What a brief lists under the picture, the gravest first.
    points: list[str] = field(default_factory=list)
    #: By what and when it was measured.
    credit: str = ""

    @property
    def paragraphs(self) -> list[str]:
        judged = self.verdict.in_full if self.verdict else ""
        return list(filter(None, [" ".join(self.sentences), judged]))


@dataclass(frozen=True)
class Document:
    title: str
    subtitles: list[str]
    sections: list[Section]
    #: What the reader must know before any figure.
    warnings: list[str] = field(default_factory=list)
    summary: Summary = Summary([])
    is_simulated: bool = False
