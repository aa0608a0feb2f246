"""`--budget`: how many more launches there is time for."""

import time
from collections.abc import Sequence
from statistics import fmean

from llmload.model.tuning import Launch

#: Near the budget's end, a server still gets this many times the longest start so far.
_START_SPARE = 2


def typical_length_s(launches: Sequence[Launch]) -> float | None:
    lengths_s = [one.length_s for one in launches if one.state == "measured" and one.length_s]
    return fmean(lengths_s) if lengths_s else None


class Budget:
    """It counts from now. A launch that is being measured is never cut: that would waste it."""

    def __init__(self, length_s: float, launches: Sequence[Launch]) -> None:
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

    def patience_s(self, wait_s: float) -> float:
        """A server that hangs must not keep a tuning long past its budget."""
        longest_s = max((one.start_s or 0 for one in self._launches), default=0)
        return min(wait_s, max(self.left_s, _START_SPARE * longest_s))
