"""Service-level objectives, such as `ttft.p99<2s`."""

import math
import re
from dataclasses import dataclass

from llmload.base import units

_FORM = re.compile(r"(ttft|latency|itl)[._ ](p\d+(?:\.\d+)?|mean|max|median)\s*<=?\s*(.*[a-z])")
#: A percentile is judged once this many requests are expected beyond it. If none of 3 / (1 - p)
#: requests is too slow, the true share of slow ones is under 1 - p with 95% confidence.
_BEYOND = 3
_FEWEST_REQUESTS = 20
#: The percentile whose number of requests these take.
_LIKE_PERCENTILE = {"mean": 50.0, "max": 99.0}


@dataclass(frozen=True, order=True)
class Objective:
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
            "ttft, latency or itl, then a percentile, mean or max, then a time with its unit"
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
