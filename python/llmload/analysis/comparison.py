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


def _figure(cell: Cell, metric: str) -> float | None:
    if metric != "end_to_end_tok_s":
        return cell.get(metric)
    if not (cell.get("request_rate") and cell["latency_from_due_mean_ms"]):
        return None
    return float(cell["total_tok_s"] / cell["request_rate"] / cell["latency_from_due_mean_ms"] * 1e3)


def _noise(cell: Cell, metric: str) -> float:
    """Half the width of the figure's 95% interval, as a share of it."""
    own = cell["total_tok_s_high"] and cell["total_tok_s_high"] / cell["total_tok_s"] - 1
    jitter_ms = thresholds.REQUEST_JITTER_MS / math.sqrt(cell["completed_requests"] or 1)
    if cell["phase"] == "prefill":
        return math.hypot(own or thresholds.ASSUMED_PREFILL_NOISE, jitter_ms / (cell["ttft_ms"] or math.inf))
    if metric == "end_to_end_tok_s":
        return math.hypot(thresholds.ASSUMED_NOISE, jitter_ms / cell["latency_from_due_mean_ms"])
    return float(own or thresholds.ASSUMED_NOISE)


def _worst_change(a: Cell, b: Cell) -> Change:
    if (a or b)["concurrency"] is not None:
        return _change(a, b, "total_tok_s")
    # An open loop's total is set by its schedule. A slow server shows in its decoding or in its queue.
    changes = (_change(a, b, metric) for metric in ("per_request_tok_s", "end_to_end_tok_s"))
    return min(changes, key=lambda one: (one.verdict != "slower", math.inf if one.change is None else one.change))


def _change(a: Cell, b: Cell, metric: str) -> Change:
    cell, statuses = a or b, (a.get("status"), b.get("status"))
    before, after = _figure(a, metric), _figure(b, metric)
    verdict = "lost" if statuses[0] == "valid" != statuses[1] else "not_judged"
    if not (before and after):
        return Change(cell, *statuses, verdict, metric, before, after)
    change, noise = after / before - 1, math.hypot(_noise(a, metric), _noise(b, metric), thresholds.RUN_TO_RUN_NOISE)
    if statuses == ("valid", "valid"):
        verdict = "same" if abs(change) <= noise else "faster" if change > 0 else "slower"
    return Change(cell, *statuses, verdict, metric, before, after, change, noise)


def compare_cells(first: list[Cell], second: list[Cell]) -> list[Change]:
    a, b = ({cell["cell_id"]: cell for cell in cells} for cells in (first, second))
    return [_worst_change(a.get(cell_id, {}), b.get(cell_id, {})) for cell_id in a | b]
