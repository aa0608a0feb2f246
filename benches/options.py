"""What the command line sets for the benchmarks that take medians."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    #: How often each comparison is repeated.
    rounds: int
    #: Takes `PORT TTFT_MS STEP_MS`, and answers `GET /truth`.
    server: Path
    #: Takes `PORT STREAMS TOKENS`.
    reader: Path
    aiperf: bool
