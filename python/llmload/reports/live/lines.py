"""Progress for a pipe or a log: a line for each thing that happens, and one after a silence."""

from llmload.base.units import show_duration
from llmload.model.cell import MEASURED, Cell, Place
from llmload.model.events import CellEnded, Event, LaunchEnded, Remark, ReportNote
from llmload.reports.cells import (
    show_context,
    show_status,
    show_tok_s,
    show_total,
    show_ttft,
    status_in_words,
)
from llmload.reports.live import words
from llmload.reports.live.state import State

#: Often enough to tell a slow run from a hung one, and seldom enough for a log of hours.
HEARTBEAT_S = 10.0


def _speed(cell: Cell) -> str:
    total = f"{show_total(cell)} tok/s"
    if cell.at_context:
        return f"{total} ({show_tok_s(cell.at_context)} at context {show_context(cell)})"
    return f"{total} ({show_tok_s(cell.steady)} steady)" if cell.steady else total


def _figures(cell: Cell) -> str:
    if cell.is_of_embeddings:
        latency = show_ttft(cell.latency("latency").p50)
        return f"{cell.input_rate:,.1f} inputs/s, {latency} a request"
    if cell.phase == "inject":
        return f"{show_ttft(cell.ttft_ms)} TTFT, {show_ttft(cell.freeze_ms)} freeze"
    return f"{_speed(cell)}, {show_ttft(cell.ttft_ms)} TTFT"


def heartbeat(state: State, now_s: float) -> str:
    place = state.busy_place
    where = f"{place.phrase}: " if place else ""
    known = [f"{name} {value}" for name, value in words.readings(state)]
    parts = [words.activity(state, now_s), words.rate(state), *known, words.time_left(state, now_s)]
    return f"[{words.clock(now_s)}] {where}{', '.join(filter(None, parts))}"


class Lines:
    def __init__(self, opens_at_s: float) -> None:
        """Nothing is said of the start before `opens_at_s`, so a quick refusal is one line."""
        self._due_s = opens_at_s
        self._has_spoken = False
        #: The first cell that had each.
        self._causes: dict[str | None, Place] = {}

    def of(self, event: Event) -> list[str]:
        if isinstance(event, ReportNote | Remark):
            return [event.text]
        if isinstance(event, CellEnded):
            left = f"  [about {show_duration(round(event.left_s))} left]" if event.left_s else ""
            return [f"{event.cell.place.phrase}: {self._outcome(event.cell)}{left}"]
        if isinstance(event, LaunchEnded):
            # Imported here, so that no other command's start pays for a tuning's records.
            from llmload.reports.tuning.words import launch_line

            return [launch_line(event.launch, event.unit)]
        return []

    def _outcome(self, cell: Cell) -> str:
        if cell.status in MEASURED:
            return f"{_figures(cell)}, {show_status(cell).lower()}"
        why = cell.findings[0].message if cell.findings else cell.reason
        first = self._causes.setdefault(why, cell.place)
        if first != cell.place:
            why = f"the same as at {first.phrase}"
        return f"{status_in_words(cell)}: {why}"

    def with_heartbeat(self, said: list[str], state: State, now_s: float) -> list[str]:
        """What was said since the last call, or a line on the present if the silence is long."""
        if not said and now_s >= self._due_s:
            opening = f"llmload {state.command}: {words.activity(state, now_s)}"
            said = [heartbeat(state, now_s) if self._has_spoken else opening]
        if said:
            self._has_spoken, self._due_s = True, now_s + HEARTBEAT_S
        return said
