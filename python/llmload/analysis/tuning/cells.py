"""Which cells a tuning is ranked by, where some configurations could not run them all."""

import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean

from llmload.analysis.comparison.change import DEFAULT_THRESHOLD
from llmload.analysis.tuning.readings import Reading
from llmload.model.goals import Goal

#: Those of one configuration.
_Readings = Sequence[Reading]
#: The cells to rank by, each with its usual value among the launches that have them all.
RankedCells = dict[str, float]


def _common(field: Sequence[_Readings]) -> list[str]:
    """A launch that shares no cell with those that have more is left out."""
    common: list[str] = []
    for reading in sorted((one for own in field for one in own), key=lambda one: -len(one.parts)):
        common = [cell for cell in common or reading.parts if cell in reading.parts] or common
    return common


def _best_score(field: Sequence[_Readings], cells: Sequence[str], goal: Goal) -> float:
    figures = ([one.figure(cells) for one in own if one.has(cells)] for own in field)
    means = [geometric_mean(own) for own in figures if own and all(own)]
    return max((goal.sign * math.log(mean) for mean in means), default=-math.inf)


def ranked_cells(field: Sequence[_Readings], goal: Goal) -> RankedCells:
    """The most that any configuration ran, unless one that ran fewer is clearly faster at those.

    A mean over its own cells would reward skipping the slow ones. To use only the cells that all
    have would let the worst configuration decide between the best.
    """
    while True:
        cells = _common(field)
        wider = [own for own in field if all(len(one.parts) > len(cells) for one in own)]
        narrow = [own for own in field if any(len(one.parts) <= len(cells) for one in own)]
        if not (wider and narrow):
            break
        lead = _best_score(narrow, cells, goal) - _best_score(wider, cells, goal)
        if lead > math.log1p(DEFAULT_THRESHOLD):
            break
        field = wider
    whole = [one for own in field for one in own if one.has(cells)]
    return {cell: fmean(one.parts[cell].value for one in whole) for cell in cells}


def scaled_figure(reading: Reading, cells: RankedCells) -> float | None:
    """For one that lacks some: as if it stood to the others there as it does in the rest."""
    shared = [cell for cell in cells if cell in reading.parts]
    if len(shared) == len(cells):
        return reading.figure(shared)
    if not (shared and all(cells.values())):
        return None
    usual_of_shared = geometric_mean(cells[cell] for cell in shared)
    return reading.figure(shared) * geometric_mean(cells.values()) / usual_of_shared
