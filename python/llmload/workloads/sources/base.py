"""What all sources share."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from llmload.base.jsonvalue import JsonObject
from llmload.model.jobs import Job
from llmload.model.settings.load import LoadSettings
from llmload.model.share import WHOLE, Share
from llmload.model.spec import Traffic

T = TypeVar("T")
DEFAULT_REPLY_TOKENS = 256
#: Stands for the limit of a model that states none.
NO_LIMIT = 2**40
LENGTHS_WERE_CUT = "Some drawn lengths were cut to fit the model's limit."
#: Names text that lies in a population's past, and is the same in every cell of a run.
PAST = "past"
#: A file is checked before any load for this long. A fault further in stops the sending there.
CHECK_S = 1.5
_SAMPLE_ROWS = 1000


class Source(Protocol):
    """The jobs of one cell."""

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        """Those of one machine. It passes over the others' without writing them."""

    def notes(self, conversations: int) -> list[str]:
        """What the report should say, once this many of the jobs have been started."""


class OwnImages(NamedTuple):
    """What a source has sent of its file's images."""

    #: The first few bodies that had any, without the fields that llmload sets.
    bodies: Sequence[JsonObject] = ()
    are_repeated_though_cold: bool = False


@runtime_checkable
class Illustrated(Protocol):
    def own_images(self, conversations: int) -> OwnImages: ...


@dataclass(frozen=True)
class Habits:
    pause_s: float
    reply_tokens: int
    turns: float
    #: Whether the server's replies come back to it in later turns.
    resends_replies: bool
    #: Whether a few requests are far larger than the rest.
    is_uneven: bool


@dataclass(frozen=True)
class Outline:
    description: str
    #: The KV tokens that a typical request holds. 0 if it holds none.
    typical_tokens: int
    longest_prompt: int
    #: More facts for the report, by their headings.
    method: dict[str, str] = field(default_factory=dict)
    #: Means, where requests are the turns of users. None where each is on its own.
    habits: Habits | None = None
    #: Whether a file's rows are requests already.
    has_whole_requests: bool = False
    #: What an answer must say of the workload, in a few words.
    caveat: str | None = None


class Workload(Protocol):
    """The traffic that a run's settings ask for. Making one checks its file."""

    def outline(self, context_limit: int | None) -> Outline:
        """Settles sizes against the model's limit, and refuses what cannot work."""

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> Traffic:
        """For one cell. `name` is new for each; earlier ones started `rows_used` conversations."""


def habits_of(settings: LoadSettings, reply_tokens: int, *, is_uneven: bool) -> Habits | None:
    """For prompts that come with no turns or pauses of their own."""
    if not (settings.has_turns or settings.pause):
        return None
    turns = max(settings.turn_count.mean, 1 + settings.has_turns)
    return Habits(settings.pause.mean_s, reply_tokens, turns, settings.has_turns, is_uneven)


def check_start(rows: Iterable[T]) -> list[T]:
    """Reads a file's start, so that its faults show before any load, and returns its first rows."""
    deadline = time.monotonic() + CHECK_S
    sample: list[T] = []
    for row in rows:
        if len(sample) < _SAMPLE_ROWS:
            sample.append(row)
        elif time.monotonic() > deadline:
            break
    return sample
