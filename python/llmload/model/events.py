"""What a run tells whoever listens. Measuring code prints nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from llmload.model.cell import Cell, Place

if TYPE_CHECKING:
    from llmload.model.tuning import Launch


@dataclass(frozen=True)
class RunBegan:
    """The run directory exists."""

    kind: ClassVar[str] = "began"
    path: Path
    #: How to go on, should the run stop early.
    way_on: str


@dataclass(frozen=True)
class Remark:
    """A line that matters only while the run goes on."""

    kind: ClassVar[str] = "remark"
    text: str


@dataclass(frozen=True)
class ReportNote:
    """A line that the report keeps."""

    kind: ClassVar[str] = "note"
    text: str


@dataclass(frozen=True)
class Tick:
    """Comes many times a second while a cell is measured."""

    kind: ClassVar[str] = "tick"
    place: Place
    #: Its prompts are still being written, and nothing has been sent.
    writing_prompts: bool = False
    #: Its users' histories are being put in the cache.
    warming: bool = False
    tokens: int = 0
    requests_ended: int = 0
    left_s: float | None = None


@dataclass(frozen=True)
class CellEnded:
    kind: ClassVar[str] = "cell"
    cell: Cell
    left_s: float | None = None


@dataclass(frozen=True)
class LaunchEnded:
    """Of a tuning."""

    kind: ClassVar[str] = "launch"
    launch: "Launch"
    #: That of its figure.
    unit: str


Event = RunBegan | Remark | ReportNote | Tick | CellEnded | LaunchEnded
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a caller who wants silence."""
