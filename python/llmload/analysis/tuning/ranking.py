"""From a tuning's launches to its ranking."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

from llmload.analysis.tuning.cells import ranked_cells
from llmload.analysis.tuning.frontier import mark_frontier, points_of
from llmload.analysis.tuning.noise import margin, pooled_noise, ties_of
from llmload.analysis.tuning.readings import Reading
from llmload.analysis.tuning.samples import (
    Readings,
    Samples,
    judge_launch,
    samples_of,
)
from llmload.model.goals import Goal
from llmload.model.tuning import Launch, Standing, Status, Values

_ORDER: tuple[Status, ...] = get_args(Status)
#: Equal answers must have equal scores, however many launches each is the mean of.
_SCORE_DIGITS = 12


def best_first(grid: Sequence[Samples]) -> list[Samples]:
    return sorted(
        grid,
        key=lambda one: (_ORDER.index(one.status), -round(one.score, _SCORE_DIGITS), -one.pace),
    )


class Results:
    """All that the launches so far show."""

    def __init__(
        self, configurations: int, launches: Sequence[Launch], readings: Readings, goal: Goal
    ) -> None:
        self._readings = readings
        self._goal = goal
        self._launches: dict[int, list[Launch]] = defaultdict(list)
        for launch in launches:
            self._launches[launch.configuration].append(launch)
        self.cells = ranked_cells(
            self._readings_that_may_win() or [[one] for one in readings.values()], goal
        )
        #: By the launch's number, of those that ended.
        self.judged = {
            launch.number: judge_launch(launch, readings, self.cells, goal)
            for launch in launches
            if launch.has_ended
        }
        self.grid = [self._samples(configuration) for configuration in range(configurations)]
        self.noise = pooled_noise(self.grid)

    def _readings_of(self, launches: Sequence[Launch]) -> list[Reading]:
        return [self._readings[one.number] for one in launches if one.number in self._readings]

    def _readings_that_may_win(self) -> list[list[Reading]]:
        """A configuration that cannot win must not narrow what the others are ranked by."""
        found = []
        for launches in self._launches.values():
            own = self._readings_of(launches)
            has_failed = any(launch.state == "failed" for launch in launches)
            if not (has_failed or any(reading.miss for reading in own)):
                found.append([reading for reading in own if reading.parts and not reading.doubts])
        return list(filter(None, found))

    def _samples(self, configuration: int) -> Samples:
        launches = self._launches[configuration]
        judged = [self.judged[one.number] for one in launches if one.has_ended]
        samples = samples_of(configuration, judged, self._goal)
        if cut := [launch for launch in launches if launch.state == "cut"]:
            samples.was_cut = True
            samples.reason = samples.reason if judged else cut[-1].reason
        return samples

    def _set_figure(self, row: Standing, samples: Samples) -> None:
        if not samples.scores:
            row.figure = 0.0 if samples.status == "missed" else None
            return
        sign = self._goal.sign
        reach = margin(self.noise, samples)
        scores = (samples.score - reach, samples.score + reach + samples.slack)
        worst, best = (math.exp(sign * score) if math.isfinite(score) else None for score in scores)
        # A mean of whole answers that agree stays whole.
        row.figure = float(f"{math.exp(sign * samples.score):.12g}")
        row.interval = (worst, best) if sign > 0 else (best, worst)

    def _standing(self, samples: Samples, values: Values, every_cell: Sequence[str]) -> Standing:
        launches = self._launches[samples.configuration]
        readings = self._readings_of(launches)
        row = Standing(
            configuration=samples.configuration,
            values=values,
            status=samples.status,
            launches=samples.launches,
            counted=len(samples.scores),
            runs=[launch.folder for launch in launches if launch.has_run],
            reason=samples.reason,
            lacks=[cell for cell in every_cell if any(cell not in one.parts for one in readings)],
            points=points_of(cell for reading in readings for cell in reading.cells),
        )
        self._set_figure(row, samples)
        return row

    def ranking(self, values: Sequence[Values]) -> list[Standing]:
        """`values` are those of each configuration, in the grid's order."""
        every_cell = [*dict.fromkeys(cell for one in self._readings.values() for cell in one.parts)]
        ordered = best_first(self.grid)
        rows = [self._standing(one, values[one.configuration], every_cell) for one in ordered]
        valid = [samples for samples in ordered if samples.status == "valid"]
        tied = ties_of(valid[0], valid, self.noise) if valid else []
        for rank, (row, samples) in enumerate(zip(rows, valid, strict=False), start=1):
            row.rank = rank
            row.tied = samples in tied
        mark_frontier(rows)
        return rows
