"""What a check can answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Passed:
    pass


@dataclass(frozen=True)
class Failed:
    #: The evidence in numbers, then a remedy.
    message: str
    #: Whether it undermines the cell's figures.
    suspect: bool = True


@dataclass(frozen=True)
class NotRun:
    #: Why not, and what would let it run.
    message: str


Answer = Passed | Failed | NotRun
PASSED = Passed()

NEVER_STORED = (
    "The llmload that measured this did not store the calibration, the client's meter or whether "
    "the server speculates. Measure again to check it."
)
