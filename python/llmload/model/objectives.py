"""Service-level objectives, such as `ttft.p99<2s` and `errors<1%`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from llmload.base import units

#: How the text of an `ErrorLimit` begins.
ERRORS = "errors"
_FORM = re.compile(r"(ttft|latency|itl)[._ ](p\d+(?:\.\d+)?|mean|max|median)\s*<=?\s*(.*[a-z])")
_ERRORS_FORM = re.compile(r"errors?\s*<=?\s*(\d+\.?\d*|\.\d+)\s*%")
#: A percentile is judged once this many requests are expected beyond it. That is an estimate of
#: it, and no bound at some confidence.
_BEYOND = 3
_FEWEST_REQUESTS = 20
#: The percentile whose number of requests these take.
_LIKE_PERCENTILE = {"mean": 50.0, "max": 99.0}


@dataclass(frozen=True, order=True)
class Objective:
    """A limit on a latency."""

    metric: str
    statistic: str
    limit_ms: float

    @classmethod
    def parse(cls, value: object) -> "Objective":
        match = _FORM.fullmatch(str(value).strip().lower())
        if match:
            metric, statistic, limit = match.groups()
            objective = cls(metric, statistic.replace("median", "p50"), units.seconds(limit) * 1e3)
            if 0 < objective._percentile < 100:
                return objective
        raise ValueError(
            f"cannot read {str(value)!r}; write it like 'ttft.p99<2s', in quotes: "
            "ttft, latency or itl, then a percentile, mean or max, then a time with its unit; "
            "or like 'errors<1%'"
        )

    def __str__(self) -> str:
        limit = f"{self.limit_ms / 1e3:g}s" if self.limit_ms >= 1000 else f"{self.limit_ms:g}ms"
        return f"{self.metric}.{self.statistic}<{limit}"

    @property
    def _percentile(self) -> float:
        return _LIKE_PERCENTILE.get(self.statistic) or float(self.statistic[1:])

    @property
    def requests_needed(self) -> int:
        share_beyond = 1 - self._percentile / 100
        return max(_FEWEST_REQUESTS, math.ceil(round(_BEYOND / share_beyond, 6)))


@dataclass(frozen=True)
class ErrorLimit:
    """A limit on the share of requests that fail."""

    percent: float

    @classmethod
    def parse(cls, value: object) -> "ErrorLimit":
        match = _ERRORS_FORM.fullmatch(str(value).strip().lower())
        if not match or float(match[1]) > 100:
            raise ValueError(
                f"cannot read {str(value)!r}; write it like 'errors<1%', in quotes: "
                "the share of requests that may fail, from 0% to 100%"
            )
        return cls(float(match[1]))

    def __str__(self) -> str:
        return f"{ERRORS}<{self.percent:f}".rstrip("0").rstrip(".") + "%"

    @property
    def requests_needed(self) -> int:
        return _FEWEST_REQUESTS

    def is_kept(self, failed: int, requests: int) -> bool:
        """With no failure even `errors<0%` is kept."""
        return requests > 0 and (not failed or 100 * failed < self.percent * requests)


AnyObjective = Objective | ErrorLimit
_ERROR_LIMIT_OF_A_SEARCH = ErrorLimit(1.0)


def parse_objective(text: str) -> AnyObjective:
    is_of_errors = text.strip().lower().startswith("error")
    return ErrorLimit.parse(text) if is_of_errors else Objective.parse(text)


def of_a_search(stated: Sequence[AnyObjective]) -> list[AnyObjective]:
    """A search always limits errors: a server that refuses half of its load is quick."""
    has_limit = any(isinstance(objective, ErrorLimit) for objective in stated)
    return [*stated] if has_limit else [*stated, _ERROR_LIMIT_OF_A_SEARCH]
