"""A sweep's plan: its grid, and which cells are skipped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from llmload.model.cell import Place, Status
from llmload.model.info import Grid

#: The longest prefill stays this far under the limit: a server wants room for a few tokens.
_PREFILL_ROOM = 32
#: And one part in this many, where a prompt's size cannot be counted beforehand.
_INEXACT_ROOM = 200
#: Starting, settling and stopping a cell, as a share of its window.
_OVERHEAD_SHARE = 0.1
#: A row that can extend earlier prompts takes one prefill sample if it lasts longer than this.
LONG_SAMPLE_S = 5.0
#: The margin that such a sample is held to, and that `compare` gives it.
LONE_SAMPLE_MARGIN = 0.03
#: Else it takes at least this many, the fewest that give an interval.
FEW_SAMPLES = 3
#: About what one large GPU does with a large model.
TYPICAL_PREFILL_TOK_S = 10_000


def longest_prompt(context: int, limit: int | None, *, exact: bool, least_reply: int = 1) -> int:
    """The size that stands for a context, which may be the model's whole limit."""
    if limit is None:
        return context
    doubt = 0 if exact else limit // _INEXACT_ROOM
    # Even the shortest reply that the server allows must fit.
    room = max(_PREFILL_ROOM, doubt + least_reply)
    return min(context, limit - room)


class Cached(NamedTuple):
    """How many prompts of one row the server's cache holds."""

    context: int = 0
    prompts: int = 0


@dataclass(frozen=True)
class Point:
    place: Place
    context: int
    streams: int
    #: `over_capacity` or `too_long`, if it is not to be run.
    skipped: Status | None = None
    reason: str | None = None

    @classmethod
    def prefill(cls, context: int) -> "Point":
        return cls(Place("prefill", context, 1), context, 1)

    @classmethod
    def decode(cls, context: int, streams: int) -> "Point":
        return cls(Place("decode", context, streams), context, streams)

    @property
    def is_decode(self) -> bool:
        return self.place.phase == "decode"


@dataclass(frozen=True)
class Plan:
    contexts: list[int]
    prefill_contexts: list[int]
    concurrency: list[int]
    max_tokens: int
    duration_s: float
    limit: int | None
    #: Whether all streams send one prompt.
    shared: bool
    #: In the order of measuring.
    points: list[Point] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def grid(self) -> Grid:
        return Grid(self.contexts, self.prefill_contexts, self.concurrency, self.max_tokens)

    @property
    def runnable(self) -> list[Point]:
        return [point for point in self.points if not point.skipped]

    def prompt_tokens(self, context: int, *, exact: bool = True, least_reply: int = 1) -> int:
        return longest_prompt(context, self.limit, exact=exact, least_reply=least_reply)

    def prompts_for(self, point: Point) -> int:
        return 1 if self.shared else point.streams

    def prompts_by_context(self, points: Iterable[Point]) -> dict[int, int]:
        """How many prompts each row needs for these points."""
        prompts: dict[int, int] = {}
        for point in points:
            prompts[point.context] = max(prompts.get(point.context, 0), self.prompts_for(point))
        return prompts

    def warming_s(
        self, points: Iterable[Point], cold_s: Callable[[int], float], cached: Cached
    ) -> float:
        """About how long warming these points takes, if the cache keeps each row for the next.

        `cold_s` gives the time of one cold prompt of a size.
        """
        total_s = 0.0
        for context, prompts in self.prompts_by_context(points).items():
            takes_few = context in self.prefill_contexts and cold_s(context) <= LONG_SAMPLE_S
            extended = max(min(prompts, cached.prompts) - (FEW_SAMPLES if takes_few else 1), 0)
            total_s += prompts * cold_s(context) - extended * cold_s(cached.context)
            if context in self.contexts:
                cached = Cached(context, prompts)
        return total_s

    @property
    def typical_warming_s(self) -> float:
        return self.warming_s(self.runnable, lambda size: size / TYPICAL_PREFILL_TOK_S, Cached())

    def decode_s(self, points: Iterable[Point], window_s: float | None = None) -> float:
        """The time that these points take, apart from warming, if a window lasts that long."""
        windows = sum(point.is_decode for point in points)
        return windows * (window_s or self.duration_s) * (1 + _OVERHEAD_SHARE)
