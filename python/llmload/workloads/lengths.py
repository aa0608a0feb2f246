"""A number of tokens: fixed, or drawn from a distribution."""

import math
import re
from dataclasses import dataclass
from random import Random
from typing import Any

from llmload import units


@dataclass(frozen=True)
class Length:
    kind: str
    #: The length, the least length, or the mean.
    first: int
    #: The greatest length, or the standard deviation.
    second: int = 0

    @classmethod
    def parse(cls, value: Any) -> "Length":
        text = str(value).strip().lower()
        if match := re.fullmatch(r"(uniform|normal|lognormal)[:(]([^,:]+)[,:]([^,:)]+)\)?", text):
            length = cls(match[1], units.size(match[2]), units.size(match[3], least=0))
        elif match := re.fullmatch(r"([^-]+?)(?:-|\.\.)([^-]+)", text):
            length = cls("uniform", units.size(match[1]), units.size(match[2]))
        elif re.search("[:(]", text):
            raise ValueError(f"cannot read {text!r}; write it like 1k, 100-2k, normal:1k,200 or lognormal:1k,500")
        else:
            return cls("fixed", units.size(text))
        if length.kind == "uniform" and length.second < length.first:
            raise ValueError(f"the range {text} runs backwards; put the smaller size first")
        return length

    def __str__(self) -> str:
        if self.kind in ("fixed", "uniform"):
            return f"{self.first}-{self.second}" if self.second else str(self.first)
        return f"{self.kind}:{self.first},{self.second}"

    @property
    def mean(self) -> int:
        return (self.first + self.second) // 2 if self.kind == "uniform" else self.first

    @property
    def must_fit(self) -> int:
        """The largest length that the user has asked for outright. A distribution's tail may be cut."""
        return self.second if self.kind == "uniform" else self.first

    def draw(self, random: Random) -> int:
        if self.kind == "fixed":
            return self.first
        if self.kind == "uniform":
            return random.randint(self.first, self.second)
        if self.kind == "normal":
            return max(1, round(random.gauss(self.first, self.second)))
        variance = math.log1p((self.second / self.first) ** 2)
        return max(1, round(random.lognormvariate(math.log(self.first) - variance / 2, math.sqrt(variance))))
