"""The current rate, from the counts in ticks."""

from collections import deque
from typing import NamedTuple

from llmload.model.events import Tick

#: A rate is taken over about this long, as tokens come in steps.
_SPELL_S = 1.5
_SHORTEST_SPELL_S = 0.2
_MOST_HISTORY = 64


class _Mark(NamedTuple):
    at_s: float
    total: float


class Pace:
    def __init__(self) -> None:
        #: A second. None until this load has been counted twice.
        self.rate: float | None = None
        #: Of earlier loads too.
        self.history: deque[float] = deque(maxlen=_MOST_HISTORY)
        self._marks: deque[_Mark] = deque()

    def restart(self) -> None:
        self.rate = None
        self._marks.clear()

    def note(self, tick: Tick, *, counts_tokens: bool) -> None:
        """It counts requests otherwise."""
        completed = tick.requests_ended - tick.requests_failed
        now = _Mark(
            tick.elapsed_s or 0, tick.tokens * tick.tokens_per_count if counts_tokens else completed
        )
        # A prefill's one token says nothing of a rate, and nor does the wait for a first token.
        if tick.place.phase == "prefill" or not (now.at_s and now.total):
            self.restart()
            return
        marks = self._marks
        marks.append(now)
        while len(marks) > 2 and now.at_s - marks[1].at_s >= _SPELL_S:
            marks.popleft()
        length_s = now.at_s - marks[0].at_s
        if length_s >= _SHORTEST_SPELL_S:
            self.rate = max(now.total - marks[0].total, 0) / length_s
            self.history.append(self.rate)
