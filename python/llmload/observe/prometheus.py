"""The few series that we need from a page of Prometheus text."""

from collections.abc import Iterator
from typing import NamedTuple

from llmload.base.jsonvalue import LARGEST_COUNT

#: A line is one value. The longest real ones, with every setting as a label, are about 2 KB.
_MAX_LINE_BYTES = 64 * 1024


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def _parse(line: bytes) -> Iterator[Series]:
    from prometheus_client.parser import text_string_to_metric_families

    try:
        families = list(text_string_to_metric_families(line.decode(errors="replace")))
    except (ValueError, IndexError, OverflowError):
        return
    for family in families:
        for sample in family.samples:
            # NaN, infinities and huge values are how exporters say that they have no reading.
            if 0 <= sample.value < LARGEST_COUNT:
                yield Series(sample.name, sample.labels, sample.value)


class Metrics:
    def __init__(self, page: bytes, prefixes: tuple[str, ...]) -> None:
        # Most of a page is histograms, and the parser is slow, so lines are picked first.
        wanted = tuple(prefix.encode() for prefix in prefixes)
        self.series: list[Series] = []
        for line in page.splitlines():
            if line.startswith(wanted) and len(line) < _MAX_LINE_BYTES:
                self.series += _parse(line)

    def named(self, name: str) -> list[Series]:
        return [series for series in self.series if series.name == name]

    def total(self, name: str) -> int | None:
        return total_of([series.value for series in self.named(name)])

    def highest(self, name: str) -> float | None:
        return max((series.value for series in self.named(name)), default=None)


def total_of(values: list[float]) -> int | None:
    total = round(sum(values))
    return total if values and total < LARGEST_COUNT else None
