"""A number of tokens: fixed, or drawn from a distribution."""

import math
import re
from dataclasses import dataclass
from random import Random

from llmload.base import units

_DISTRIBUTION = re.compile(r"(uniform|normal|lognormal)[:(]([^,:]+)[,:]([^,:)]+)\)?")
_RANGE = re.compile(r"([^-]+?)(?:-|\.\.)([^-]+)")
_EXAMPLES = "1k, 100-2k, normal:1k,200 or lognormal:1k,500"


@dataclass(frozen=True)
class Length:
    kind: str
    #: The length, the least length, or the mean.
    first: int
    #: The greatest length, or the standard deviation.
    second: int = 0

    @classmethod
    def fixed(cls, tokens: int) -> "Length":
        return cls("fixed", tokens)

    @classmethod
    def parse(cls, value: object) -> "Length":
        text = str(value).strip().lower()
        distribution = _DISTRIBUTION.fullmatch(text)
        bounds = _RANGE.fullmatch(text)
        if distribution:
            kind, first, second = distribution.groups()
            length = cls(kind, units.size(first), units.size(second, least=0))
        elif bounds:
            length = cls("uniform", units.size(bounds[1]), units.size(bounds[2]))
        elif re.search(r"[:(\[]", text):
            raise ValueError(f"cannot read {text!r}; write it like {_EXAMPLES}")
        else:
            length = cls.fixed(units.size(text))
        if length.kind == "uniform" and length.second < length.first:
            raise ValueError(f"the range {text} runs backwards; put the smaller size first")
        return length

    def __str__(self) -> str:
        if self.kind == "fixed":
            return str(self.first)
        if self.kind == "uniform":
            return f"{self.first}-{self.second}"
        return f"{self.kind}:{self.first},{self.second}"

    @property
    def varies(self) -> bool:
        return self.second > 0

    @property
    def mean(self) -> int:
        return (self.first + self.second) // 2 if self.kind == "uniform" else self.first

    @property
    def must_fit(self) -> int:
        """The largest length that was asked for outright. A distribution's tail may be cut."""
        return self.second if self.kind == "uniform" else self.first

    def draw(self, random: Random) -> int:
        if self.kind == "fixed":
            return self.first
        if self.kind == "uniform":
            return random.randint(self.first, self.second)
        if self.kind == "normal":
            return max(1, round(random.gauss(self.first, self.second)))
        log_variance = math.log1p((self.second / self.first) ** 2)
        log_mean = math.log(self.first) - log_variance / 2
        return max(1, round(random.lognormvariate(log_mean, math.sqrt(log_variance))))
