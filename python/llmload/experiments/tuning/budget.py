"""`--budget`: how many more launches there is time for, and how long one may take to start."""

import time
from collections.abc import Sequence
from statistics import fmean

from llmload.model.tuning import Launch

#: A server always gets this many times the longest start so far...
_START_SPARE = 3
#: ...and this share of the budget, before it must make way for the others. The first gets more.
_SHARE_FOR_A_START = 0.1
_SHARE_FOR_THE_FIRST_START = 0.5


def typical_length_s(launches: Sequence[Launch]) -> float | None:
    lengths_s = [one.length_s for one in launches if one.state == "measured" and one.length_s]
    return fmean(lengths_s) if lengths_s else None


class Budget:
    """It counts from now. A launch that is being measured is never cut: that would waste it."""

    def __init__(self, length_s: float, launches: Sequence[Launch]) -> None:
        self._length_s = length_s
        self._deadline = time.monotonic() + length_s
        self._launches = launches

    @property
    def left_s(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def affordable(self) -> int | None:
        """None until a launch has shown how long one takes."""
        typical_s = typical_length_s(self._launches)
        if typical_s is None:
            return None if self.left_s else 0
        return int(self.left_s / typical_s)

    def patience_s(self, *, holds_up_others: bool) -> float:
        """One that hangs must not take the whole budget. One that is only slow is tried again."""
        longest_s = max((one.start_s or 0 for one in self._launches), default=0)
        fair_s = self.left_s
        if holds_up_others and longest_s:
            fair_s = min(fair_s, _SHARE_FOR_A_START * self._length_s)
        elif holds_up_others and not any(one.state == "cut" for one in self._launches):
            fair_s = min(fair_s, _SHARE_FOR_THE_FIRST_START * self._length_s)
        return max(fair_s, _START_SPARE * longest_s)
