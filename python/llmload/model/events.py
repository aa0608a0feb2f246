"""What a run tells whoever listens. Measuring code prints nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from llmload.model.cell import Cell, Place

if TYPE_CHECKING:
    from llmload.model.selftest import Stage
    from llmload.model.tuning import Launch, Standing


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


class Gauges(NamedTuple):
    """Of the server's latest sample. None is unknown."""

    waiting: int | None = None
    #: As a share.
    kv_usage: float | None = None
    watts: float | None = None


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
    #: Since its load began, by the clock that counted `tokens`. None until it has.
    elapsed_s: float | None = None
    #: `tokens` counts chunks where the server gives no running count. One holds about this many.
    tokens_per_count: float = 1.0
    requests_open: int = 0
    #: Those of them that have had a token.
    requests_decoding: int = 0
    requests_failed: int = 0
    #: Its time is up, and it waits for the requests that are open. `left_s` has later cells too.
    draining: bool = False
    gauges: Gauges = Gauges()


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


@dataclass(frozen=True)
class Doing:
    """A stretch with no ticks begins. It lasts until the next such event or tick."""

    text: str


@dataclass(frozen=True)
class ServerFound:
    """It comes again when more is known."""

    model: str
    engine: str
    url: str
    simulated: bool = False
    #: The servers of `--target` beyond the first.
    peers: int = 0


@dataclass(frozen=True)
class Planned:
    """The cells to come. A search knows none."""

    layout: Literal["matrix", "loads", "search"]
    places: tuple[Place, ...] = ()
    #: False for embeddings.
    generates: bool = True
    #: Of a search: what it keeps to, and what it counts if that is users.
    objectives: str = ""
    user: str | None = None


@dataclass(frozen=True)
class CellBegan:
    """The ticks that follow serve this cell, though they may be of a prefill for it."""

    place: Place
    #: The time that the run needs beyond its ticks' `left_s`, if that is known.
    later_s: float | None = None


@dataclass(frozen=True)
class CellsKept:
    """All of a sweep's rows: skipped and resumed ones too, and prefills that gained samples."""

    cells: tuple[Cell, ...]


@dataclass(frozen=True)
class LaunchBegan:
    number: int
    configuration: int
    #: Of the whole tuning.
    left_s: float | None = None


@dataclass(frozen=True)
class Ranked:
    """A tuning's standing so far, the best first."""

    ranking: "tuple[Standing, ...]"
    #: By configuration.
    names: tuple[str, ...]
    unit: str


@dataclass(frozen=True)
class StagesDone:
    """Of the self-test."""

    names: tuple[str, ...]
    done: "tuple[Stage, ...]"
    left_s: float


#: What a caller's function gets: docs/settings.md promises these.
PublicEvent = RunBegan | Remark | ReportNote | Tick | CellEnded | LaunchEnded
#: Only an `OwnListener` gets these, so they are free to change.
ViewEvent = (
    Doing | ServerFound | Planned | CellBegan | CellsKept | LaunchBegan | Ranked | StagesDone
)
Event = PublicEvent | ViewEvent
Listener = Callable[[Event], None]


class OwnListener(ABC):
    """One of llmload's own. Given as `progress`, it gets every event, not only the public ones."""

    @abstractmethod
    def __call__(self, event: Event) -> None: ...


def ignore(event: Event) -> None:
    """The listener of a caller who wants silence."""
