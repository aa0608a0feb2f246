"""Which model of a `--mix` each conversation goes to."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from llmload.workloads.requests import RequestMaker

#: Its multiples fill the range from 0 to 1 evenly, and never repeat. So each model has its share
#: from the first few requests on, and in time of each prefix group and each row of a file.
_GOLDEN_RATIO = 0.618_033_988_749_895


class Makers:
    """One for each model, since each has a tokenizer, a template and fields of its own."""

    def __init__(self, makers: Sequence[RequestMaker], weights: Sequence[float] = (1,)) -> None:
        self.all = list(makers)
        self.first = self.all[0]
        self.weights = list(weights)
        self._ends = [end / sum(weights) for end in accumulate(weights)][:-1]

    @property
    def can_vary(self) -> bool:
        """Whether one job can stand for many conversations."""
        return len(self.all) == 1 and self.first.prompts.can_vary

    def of(self, conversation: int) -> RequestMaker:
        return self.all[bisect_right(self._ends, conversation * _GOLDEN_RATIO % 1)]
