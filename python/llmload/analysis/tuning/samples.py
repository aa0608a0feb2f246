"""Each configuration's launches as samples of one figure, and whether they can be believed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from llmload.analysis.suspicion import OF_THE_MEASUREMENT
from llmload.analysis.tuning.cells import RankedCells, scaled_figure
from llmload.analysis.tuning.readings import Reading
from llmload.base.units import show_count
from llmload.model.goals import Goal
from llmload.model.tuning import Launch, Status

#: By the launch's number.
Readings = Mapping[int, Reading]


@dataclass
class Samples:
    configuration: int
    status: Status = "not_run"
    #: The launches that ended.
    launches: int = 0
    #: Of those that count: the logarithm of the figure, with the sign that makes higher better.
    scores: list[float] = field(default_factory=list)
    slack: float = 0.0
    #: Of a launch, by its cells' own intervals.
    own_margin: float = 0.0
    pace: float = 0.0
    reason: str | None = None
    #: Whether the budget cut a launch of it short, before it was ready.
    was_cut: bool = False

    @property
    def score(self) -> float:
        return sum(self.scores) / len(self.scores) if self.scores else -math.inf

    @property
    def may_win(self) -> bool:
        """Whether further launches could yet make it the winner."""
        return self.status not in ("failed", "missed")

    @property
    def degrees(self) -> int:
        """Of freedom, in its spread."""
        return max(len(self.scores) - 1, 0)

    @property
    def squares(self) -> float:
        """The sum of its scores' squared deviations."""
        mean = self.score
        return sum((score - mean) ** 2 for score in self.scores)


@dataclass(frozen=True)
class Judged:
    """One launch."""

    status: Status
    figure: float | None = None
    reason: str | None = None
    slack: float = 0.0
    own_margin: float = 0.0
    pace: float = 0.0
    #: Suspect only for what says nothing of the server.
    is_excused: bool = False


def judge_launch(launch: Launch, readings: Readings, cells: RankedCells, goal: Goal) -> Judged:
    """Of one that has ended."""
    reading = readings.get(launch.number)
    if reading is None:
        return Judged("failed", reason=launch.reason)
    if not reading.parts:
        return Judged("failed", reason=f"No cell of its run has a {goal.figure}.")
    judged = Judged(
        status="valid",
        figure=scaled_figure(reading, cells),
        slack=reading.slack,
        own_margin=reading.margin(cells),
        pace=reading.pace,
    )
    if reading.miss:
        return replace(judged, status="missed", reason=reading.miss)
    if doubts := reading.doubts:
        reason, is_excused = ", ".join(sorted(doubts)), doubts <= OF_THE_MEASUREMENT
        return replace(judged, status="suspect", reason=reason, is_excused=is_excused)
    if lacking := [cell for cell in cells if cell not in reading.parts]:
        reason = f"It could not run {len(lacking)} of the {len(cells)} cells, such as {lacking[0]}."
        scaled = " Its figure is scaled from the rest." if judged.figure else ""
        return replace(judged, status="partial", reason=reason + scaled)
    return judged


def samples_of(configuration: int, launches: Sequence[Judged], goal: Goal) -> Samples:
    """One failure or missed objective counts against it: it would happen in service too."""

    def those(status: Status) -> list[Judged]:
        return [launch for launch in launches if launch.status == status]

    valid, suspect = those("valid"), those("suspect")
    samples = Samples(configuration, launches=len(launches))
    counted = [launch for launch in launches if launch.figure]
    if spoilt := those("failed") or those("missed") or those("partial"):
        samples.status, samples.reason = spoilt[0].status, spoilt[0].reason
    elif len(valid) > sum(not launch.is_excused for launch in suspect):
        samples.status, counted = "valid", valid
        if suspect:
            samples.reason = f"Left out as suspect, {_of(suspect, launches)}: {suspect[0].reason}."
    elif suspect:
        samples.status = "suspect"
        samples.reason = f"Suspect in {_of(suspect, launches)}: {suspect[0].reason}."
    samples.scores = [goal.sign * math.log(launch.figure) for launch in counted if launch.figure]
    if counted:
        samples.slack = fmean(launch.slack for launch in counted)
        samples.own_margin = fmean(launch.own_margin for launch in counted)
        samples.pace = fmean(launch.pace for launch in counted)
    return samples


def _of(some: Sequence[Judged], launches: Sequence[Judged]) -> str:
    return f"{len(some)} of {show_count(len(launches), 'launch', 'launches')}"
