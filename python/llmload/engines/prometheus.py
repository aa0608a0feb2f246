"""The few series that we need from a page of Prometheus text."""

import math
from contextlib import suppress

# A line is one sample. The longest real ones, with every setting as a label, are about 2 KB.
_MAX_LINE_BYTES = 64 * 1024


class Metrics:
    def __init__(self, text: bytes, prefixes: tuple[str, ...]) -> None:
        from prometheus_client.parser import text_string_to_metric_families

        # Most of a page is histograms, and the parser is slow, so lines are picked first.
        wanted = tuple(prefix.encode() for prefix in prefixes)
        self.samples: list[tuple[str, dict[str, str], float]] = []
        for line in text.splitlines():
            if line.startswith(wanted) and len(line) < _MAX_LINE_BYTES:
                with suppress(ValueError, IndexError):
                    for family in text_string_to_metric_families(line.decode(errors="replace")):
                        self.samples += [(s.name, s.labels, s.value) for s in family.samples if math.isfinite(s.value)]

    def labels(self, name: str) -> list[dict[str, str]]:
        return [labels for found, labels, _ in self.samples if found == name]

    def values(self, name: str) -> list[float]:
        return [value for found, _, value in self.samples if found == name]

    def total(self, name: str) -> int | None:
        values = self.values(name)
        return round(sum(values)) if values else None

    def highest(self, name: str) -> float | None:
        return max(self.values(name), default=None)
