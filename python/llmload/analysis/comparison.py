"""The change in each cell between two runs, whether it is beyond the noise, and the gate."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from llmload.model.cell import Cell, Place, Status

Metric = Literal["total_tok_s", "per_request_tok_s", "end_to_end_tok_s"]
#: The first three are between valid cells. `lost` is a cell that was valid, and is not now.
Verdict = Literal["faster", "slower", "same", "lost", "not_judged"]

#: Two runs of one server differ by about this much, however tight each one's interval.
RUN_TO_RUN_NOISE = 0.01
#: The noise assumed for a figure with no interval of its own.
ASSUMED_NOISE = 0.03
#: And for a prefill with too few samples for one, with the jitter of a single request on top.
ASSUMED_PREFILL_NOISE = 0.05
REQUEST_JITTER_MS = 20.0


@dataclass
class Change:
    place: Place
    status_a: Status | None
    status_b: Status | None
    verdict: Verdict
    metric: Metric
    a: float | None
    b: float | None
    change: float | None = None
    noise: float | None = None

    @property
    def fate(self) -> str:
        return (self.status_b or "missing").replace("_", " ")

    def fails(self, gate: float) -> bool:
        if self.verdict == "slower":
            return -(self.change or 0) > gate
        return self.verdict == "lost"


def _figure(cell: Cell, metric: Metric) -> float | None:
    if metric == "total_tok_s":
        return cell.total_tok_s
    if metric == "per_request_tok_s":
        return cell.per_request_tok_s
    latency_ms = cell.latency("latency_from_due").mean
    if not (cell.total_tok_s and cell.request_rate and latency_ms):
        return None
    return cell.total_tok_s / cell.request_rate / latency_ms * 1e3


def _noise(cell: Cell, metric: Metric) -> float:
    """Half the width of the figure's 95% interval, as a share of it."""
    jitter_ms = REQUEST_JITTER_MS / math.sqrt(cell.completed_requests or 1)
    if cell.phase == "prefill":
        margin = cell.margin or ASSUMED_PREFILL_NOISE
        return math.hypot(margin, jitter_ms / (cell.ttft_ms or math.inf))
    if metric == "end_to_end_tok_s":
        latency_ms = cell.latency("latency_from_due").mean or math.inf
        return math.hypot(ASSUMED_NOISE, jitter_ms / latency_ms)
    return cell.margin or ASSUMED_NOISE


def _change(place: Place, a: Cell | None, b: Cell | None, metric: Metric) -> Change:
    found = Change(
        place=place,
        status_a=a.status if a else None,
        status_b=b.status if b else None,
        verdict="not_judged",
        metric=metric,
        a=_figure(a, metric) if a else None,
        b=_figure(b, metric) if b else None,
    )
    if found.status_a == "valid" and found.status_b != "valid":
        found.verdict = "lost"
    if not (a and b and found.a and found.b):
        return found
    found.change = found.b / found.a - 1
    found.noise = math.hypot(_noise(a, metric), _noise(b, metric), RUN_TO_RUN_NOISE)
    if a.status == b.status == "valid":
        found.verdict = "faster" if found.change > 0 else "slower"
        if abs(found.change) <= found.noise:
            found.verdict = "same"
    return found


def _worst_change(place: Place, a: Cell | None, b: Cell | None) -> Change:
    if place.concurrency is not None:
        return _change(place, a, b, "total_tok_s")

    def worst_first(one: Change) -> tuple[bool, float]:
        return one.verdict != "slower", math.inf if one.change is None else one.change

    # An open loop's total is set by its schedule. A slow server shows in decoding or in its queue.
    in_decode = _change(place, a, b, "per_request_tok_s")
    end_to_end = _change(place, a, b, "end_to_end_tok_s")
    return min(in_decode, end_to_end, key=worst_first)


def compare_cells(first: Iterable[Cell], second: Iterable[Cell]) -> list[Change]:
    a = {cell.cell_id: cell for cell in first}
    b = {cell.cell_id: cell for cell in second}
    either = {cell_id: a.get(cell_id) or b[cell_id] for cell_id in a | b}
    return [_worst_change(cell.place, a.get(key), b.get(key)) for key, cell in either.items()]


def gate_failures(changes: list[Change], gate: float | None, a_name: str, b_name: str) -> list[str]:
    """Why run B fails against run A. With no gate, only having nothing to compare fails."""
    failures = []
    for change in changes:
        if gate is None or not change.fails(gate):
            continue
        label = change.place.label
        if change.verdict == "lost":
            failures.append(f"{label} was valid, and in {b_name} is now {change.fate}.")
        else:
            failures.append(f"{label} is {-(change.change or 0):.1%} slower in {b_name}.")
    compared = [change for change in changes if change.change is not None]
    if gate is not None:
        compared = [change for change in compared if change.status_a == "valid"]
    if not (compared or failures):
        return [f"There is nothing to compare: no cell is valid in both {a_name} and {b_name}."]
    return failures
