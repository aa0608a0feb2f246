"""Service-level objectives, such as `ttft.p99<2s` and `errors<1%`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from llmload.base import units
from llmload.base.errors import UsageError

#: How the text of an `ErrorLimit` begins.
ERRORS = "errors"
SPEED = "speed"
_PERCENTILE = r"p\d+(?:\.\d+)?"
_TIME_FORM = re.compile(
    rf"(ttft|latency|itl|tpot|gap|freeze)[._ ]({_PERCENTILE}|mean|max)\s*<=?\s*(.*[a-z])"
)
_SPEED_FORM = re.compile(
    rf"speed[._ ]({_PERCENTILE}|mean|min)\s*>=?\s*([\d.e+]+)\s*(?:t(?:ok(?:ens?)?)?/s)?"
)
_BARE_FREEZE = re.compile(r"^freeze(?=\s*<)")
_LATENCY_OF = {"tpot": "itl", SPEED: "itl", "gap": "chunk_gap"}
_ERRORS_FORM = re.compile(r"errors?\s*<=?\s*(\d+\.?\d*|\.\d+)\s*%")
#: A percentile is judged once this many requests are expected beyond it. That is an estimate of
#: it, and no bound at some confidence.
_BEYOND = 3
_FEWEST_REQUESTS = 20
#: The percentile whose number of requests these take.
_LIKE_PERCENTILE = {"mean": 50.0, "max": 99.0}
#: A reply has many gaps, so no percentile of them needs more requests than this one does.
_LIKE_PERCENTILE_OF_GAPS = 90.0


@dataclass(frozen=True, order=True)
class Objective:
    """A limit on a time. One on `speed` is kept as the time that a token may take."""

    metric: str
    statistic: str
    limit_ms: float

    @classmethod
    def parse(cls, value: object) -> "Objective":
        text = str(value).strip().lower().replace("median", "p50")
        objective = None
        if match := _SPEED_FORM.fullmatch(text):
            objective = cls(SPEED, match[1], 1e3 / units.positive(match[2]))
        elif match := _TIME_FORM.fullmatch(_BARE_FREEZE.sub("freeze.max", text)):
            objective = cls(match[1], match[2], units.seconds(match[3]) * 1e3)
        if objective and 0 < objective._percentile < 100:
            return objective
        raise ValueError(
            f"cannot read {str(value)!r}; write it like 'ttft.p99<2s', in quotes: "
            "ttft, latency, itl, tpot, gap or freeze, then a percentile, mean or max, then a time "
            "with its unit; or speed with a percentile, mean or min, like 'speed.p10>20' in tok/s; "
            "or like 'errors<1%'"
        )

    def __str__(self) -> str:
        if self.metric == SPEED:
            return f"{SPEED}.{self.statistic}>{1e3 / self.limit_ms:g}"
        limit = f"{self.limit_ms / 1e3:g}s" if self.limit_ms >= 1000 else f"{self.limit_ms:g}ms"
        return f"{self.metric}.{self.statistic}<{limit}"

    @property
    def latency(self) -> str:
        """The name of the time that it limits."""
        return _LATENCY_OF.get(self.metric, self.metric)

    @property
    def time_statistic(self) -> str:
        """Of that time. The slowest tenth of the speeds is the longest tenth of the times."""
        if self.metric != SPEED or self.statistic == "mean":
            return self.statistic
        return "max" if self.statistic == "min" else f"p{100 - float(self.statistic[1:]):g}"

    @property
    def is_by_request(self) -> bool:
        """Whether it is a statistic of one time for each request."""
        if self.metric == "gap":
            return self.statistic == "max"
        return (self.metric, self.statistic) != (SPEED, "mean")

    @property
    def _percentile(self) -> float:
        return _LIKE_PERCENTILE.get(self.time_statistic) or float(self.time_statistic[1:])

    @property
    def requests_needed(self) -> int:
        percentile = self._percentile
        if not self.is_by_request:
            percentile = min(percentile, _LIKE_PERCENTILE_OF_GAPS)
        share_beyond = 1 - percentile / 100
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


def refuse_for_embeddings(objectives: Sequence[AnyObjective]) -> None:
    for one in objectives:
        if isinstance(one, Objective) and one.metric != "latency":
            raise UsageError(
                f"--slo {one}: a reply of embeddings comes whole, so it has no {one.metric}. "
                "Set a limit on latency or errors, such as 'latency.p99<200ms'."
            )
