"""The change in each cell between two runs, and whether it is beyond the noise."""

import math
from dataclasses import dataclass
from typing import Any

from llmload.analysis import thresholds

Cell = dict[str, Any]


@dataclass(frozen=True)
class Change:
    #: Either run's cell, for its place in the grid.
    cell: Cell
    status_a: str | None
    status_b: str | None
    #: `faster`, `slower` or `same` between valid cells; `lost` if it was valid and is not; else `not_judged`.
    verdict: str
    metric: str
    a: float | None
    b: float | None
    change: float | None = None
    noise: float | None = None

    def fails(self, gate: float) -> bool:
        return self.verdict == "lost" or (self.verdict == "slower" and -(self.change or 0) > gate)


def _noise(cell: Cell) -> float:
    """Half the width of the figure's 95% interval, as a share of it."""
    own = cell["total_tok_s_high"] and cell["total_tok_s_high"] / cell["total_tok_s"] - 1
    if cell["phase"] != "prefill":
        return float(own or thresholds.ASSUMED_NOISE)
    jitter = thresholds.REQUEST_JITTER_MS / (cell["ttft_ms"] or math.inf) / math.sqrt(cell["completed_requests"] or 1)
    return math.hypot(own or thresholds.ASSUMED_PREFILL_NOISE, jitter)


def _change(a: Cell, b: Cell) -> Change:
    cell = a or b
    # An open loop's total is set by its schedule, however slow the server.
    metric = "per_request_tok_s" if cell["concurrency"] is None else "total_tok_s"
    statuses, before, after = (a.get("status"), b.get("status")), a.get(metric), b.get(metric)
    verdict = "lost" if statuses[0] == "valid" != statuses[1] else "not_judged"
    if not (before and after):
        return Change(cell, *statuses, verdict, metric, before, after)
    change, noise = after / before - 1, math.hypot(_noise(a), _noise(b), thresholds.RUN_TO_RUN_NOISE)
    if statuses == ("valid", "valid"):
        verdict = "same" if abs(change) <= noise else "faster" if change > 0 else "slower"
    return Change(cell, *statuses, verdict, metric, before, after, change, noise)


def compare_cells(first: list[Cell], second: list[Cell]) -> list[Change]:
    a, b = ({cell["cell_id"]: cell for cell in cells} for cells in (first, second))
    return [_change(a.get(cell_id, {}), b.get(cell_id, {})) for cell_id in a | b]
