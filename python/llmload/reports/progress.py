"""Shows a run's events on stderr: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from llmload.base.secrets import printable
from llmload.base.units import show_duration
from llmload.model.cell import MEASURED, Cell
from llmload.model.events import CellEnded, Event, LaunchEnded, Remark, ReportNote, Tick
from llmload.reports.cells import show_context, show_status, show_tok_s, show_total, show_ttft

if TYPE_CHECKING:
    from tqdm import tqdm

_REDRAW_S = 0.25
_BAR_STEPS = 1000
_DESCRIPTION_WIDTH = 50
#: A closed terminal, pipe or file must not end the run.
_CLOSED = (OSError, ValueError)


def _speed(cell: Cell) -> str:
    total = f"{show_total(cell)} tok/s"
    if cell.at_context:
        return f"{total} ({show_tok_s(cell.at_context)} at context {show_context(cell)})"
    return f"{total} ({show_tok_s(cell.steady)} steady)" if cell.steady else total


def _outcome(cell: Cell) -> str:
    if cell.status in MEASURED:
        status = show_status(cell).lower()
        if cell.is_of_embeddings:
            latency = show_ttft(cell.latency("latency").p50)
            return f"{cell.input_rate:,.1f} inputs/s, {latency} a request, {status}"
        if cell.phase == "inject":
            return f"{show_ttft(cell.ttft_ms)} TTFT, {show_ttft(cell.freeze_ms)} freeze, {status}"
        return f"{_speed(cell)}, {show_ttft(cell.ttft_ms)} TTFT, {status}"
    why = cell.findings[0].message if cell.findings else cell.reason
    return f"{cell.status.replace('_', ' ')}: {why}"


def _activity(tick: Tick) -> str:
    if tick.writing_prompts:
        return f"{tick.place.phrase}, writing prompts"
    if tick.warming:
        return f"{tick.place.phrase}, warming histories, {tick.requests_ended:,} done"
    if tick.place.phase in ("decode", "inject"):
        return tick.place.phrase
    return f"{tick.place.phrase}, {tick.requests_ended:,} done"


class StderrProgress:
    """A listener. Close it when the run has ended."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None
        self._began = time.monotonic()
        self._drawn = self._began
        self._tokens = 0

    def __call__(self, event: Event) -> None:
        if sys.stderr is None:
            return
        with suppress(*_CLOSED):
            if isinstance(event, Tick):
                self._draw(event)
            elif isinstance(event, CellEnded):
                self._say_cell(event)
            elif isinstance(event, LaunchEnded):
                self._say_launch(event)
            elif isinstance(event, ReportNote | Remark):
                self._say(event.text)

    def _say(self, text: str) -> None:
        if self._bar is None:
            print(printable(text), file=sys.stderr, flush=True)
        else:
            self._bar.write(printable(text), file=sys.stderr)

    def _say_cell(self, event: CellEnded) -> None:
        line = f"{event.cell.place.phrase}: {_outcome(event.cell)}"
        if event.left_s and self._bar is None:
            line += f"  [about {show_duration(round(event.left_s))} left]"
        self._say(line)

    def _say_launch(self, event: LaunchEnded) -> None:
        # Imported here, so that no other command's start pays for a tuning's records.
        from llmload.reports.tuning.words import launch_line

        # The next server's start has no ticks, and a stale bar would stand through it.
        self.close()
        self._began = time.monotonic()
        self._say(launch_line(event.launch, event.unit))

    def _draw(self, tick: Tick) -> None:
        now = time.monotonic()
        if now - self._drawn < _REDRAW_S or not sys.stderr.isatty():
            return
        if self._bar is None:
            self._bar = _new_bar()
        parts = [_activity(tick)]
        if tick.place.phase != "prefill" and tick.tokens >= self._tokens and tick.tokens:
            parts.append(f"{(tick.tokens - self._tokens) / (now - self._drawn):,.0f} tok/s")
        if tick.left_s is not None:
            parts.append(f"{show_duration(round(tick.left_s))} left")
            elapsed_s = now - self._began
            self._bar.n = _BAR_STEPS * elapsed_s / (elapsed_s + tick.left_s)
        self._tokens = tick.tokens
        self._drawn = now
        self._bar.set_description_str(", ".join(parts).ljust(_DESCRIPTION_WIDTH))

    def close(self) -> None:
        if self._bar is not None:
            with suppress(*_CLOSED):
                self._bar.close()
            self._bar = None


def _new_bar() -> "tqdm[NoReturn]":
    from tqdm import tqdm

    return tqdm(
        total=_BAR_STEPS,
        bar_format="{percentage:3.0f}%|{bar}| {desc}",
        leave=False,
        dynamic_ncols=True,
        file=sys.stderr,
    )
