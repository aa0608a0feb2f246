"""The highest load that keeps every objective."""

from typing import NamedTuple

from msgspec.structs import replace

from llmload.analysis.search import (
    belies_its_early_end,
    blames_client,
    conclude,
    load_of,
    so_far,
    what_broke,
)
from llmload.base import limits
from llmload.base.units import show_duration
from llmload.experiments import loads
from llmload.experiments.next_load import Ladder
from llmload.experiments.tries import keep_as_earlier_try
from llmload.model.cell import Cell
from llmload.model.events import Listener, Remark
from llmload.model.settings.load import SearchSettings
from llmload.model.spec import ClosedLoop, OpenLoop, SendUntil
from llmload.store.writer import RunWriter

_DEFAULT_DURATION_S = 10.0
_REQUESTS_PER_STREAM = 3
#: Where the KV capacity is unknown.
_MOST_STREAMS = 4096
_MOST_RATE = 10_000.0
#: Every stream's first request is due at once, as no real users' are. Any warm-up leaves those out.
_FIRST_WAVE_S = 1e-6
#: An open loop has filled the server after this many lives of a conversation.
_FILLING_LIVES = 3
#: A rate in doubt is run again, this many times as long.
_LONGER = 3
#: A wait for the first token of this share of the sending may be a queue that has begun to grow.
_QUEUE_SHARE = 0.05


class _Bound(NamedTuple):
    load: float
    why: str


def longer_duration_s(cell: Cell, rate: float, stop: SendUntil, think_s: float) -> float | None:
    """How long to run a rate again, if it kept its objectives but may not have been steady."""
    if not cell.request_rate or cell.missed_objectives or "rate_not_reached" in cell.codes:
        return None
    turns = len(cell.turns) if cell.turns else 1
    life_s = turns * (cell.latency("latency").mean or 0) / 1e3 + (turns - 1) * think_s
    filling_s = _FILLING_LIVES * life_s
    sending_s = max(stop.duration_s or 0, stop.min_requests / turns / rate)
    wait_s = (cell.latency("ttft_from_due").p90 or 0) / 1e3
    may_queue = "overloaded" in cell.codes or wait_s > _QUEUE_SHARE * sending_s
    never_filled = stop.warmup_s + sending_s < filling_s
    return _LONGER * max(sending_s, filling_s / 2) if may_queue or never_filled else None


class Search:
    def __init__(self, settings: SearchSettings, listen: Listener) -> None:
        self._settings = settings
        self._listen = listen
        self._loads = loads.Loads(settings, listen)
        self._by_streams = settings.by == "concurrency"
        self._duration_s = settings.duration or _DEFAULT_DURATION_S
        needed = [objective.requests_needed for objective in settings.objectives]
        self._min_requests = max(settings.requests or 0, *needed)

    def _least_in_words(self) -> str:
        least = f"At least {show_duration(self._duration_s)} and {self._min_requests:,} requests"
        if self._by_streams:
            least += f", and {_REQUESTS_PER_STREAM} for each stream"
        return f"{least}, unless the outcome is certain sooner"

    def begin(self) -> RunWriter:
        schedule = "Closed loop" if self._by_streams else loads.open_loop_in_words(self._settings)
        method: loads.Method = {"Schedule": schedule, "Each step": self._least_in_words()}
        return self._loads.begin("search", method)

    def _most_streams(self) -> _Bound:
        """The most requests that can be open at once."""
        bounds = [
            _Bound(
                limits.most_streams(self._settings.workers), "this machine's open-file limit allows"
            )
        ]
        capacity = self._loads.rig.server.capacity
        kv_tokens = None if capacity.may_hold_more else capacity.tokens
        stated = self._settings.max if self._by_streams else None
        if kv_tokens:
            fitting = max(1, kv_tokens // self._loads.outline.typical_tokens)
            bounds.append(_Bound(fitting, "the KV cache holds"))
        if stated:
            bounds.append(_Bound(int(stated), "--max allows"))
        if not (kv_tokens or stated):
            bounds.append(_Bound(_MOST_STREAMS, "is tried without --max"))
        lowest = min(bounds)
        return _Bound(lowest.load, f"the most that {lowest.why}")

    def _schedule_and_stop(self, load: float) -> tuple[ClosedLoop | OpenLoop, SendUntil]:
        settings = self._settings
        stop = SendUntil(
            warmup_s=settings.warmup or 0,
            duration_s=self._duration_s,
            min_requests=self._min_requests,
            ends_when_sure=True,
        )
        if not self._by_streams:
            cap = settings.max_in_flight or int(self._most_streams().load)
            return loads.open_loop(settings, load, cap), stop
        streams = int(load)
        min_requests = max(self._min_requests, _REQUESTS_PER_STREAM * streams)
        warmup_s = stop.warmup_s or _FIRST_WAVE_S
        return ClosedLoop(streams), replace(stop, warmup_s=warmup_s, min_requests=min_requests)

    def _try(
        self, writer: RunWriter, load: float, schedule: ClosedLoop | OpenLoop, stop: SendUntil
    ) -> Cell:
        def measure(stop: SendUntil) -> Cell:
            cell = self._loads.measure(writer, schedule, stop)
            if not belies_its_early_end(cell):
                return cell
            self._again(writer, cell, "its last requests changed the outcome, so again in full")
            return self._loads.measure(writer, schedule, replace(stop, ends_when_sure=False))

        cell = measure(stop)
        think_s = self._settings.think_time or 0
        longer_s = None if self._by_streams else longer_duration_s(cell, load, stop, think_s)
        if longer_s:
            self._again(writer, cell, f"not yet steady, so again for {show_duration(longer_s)}")
            stop = replace(stop, duration_s=longer_s)
            cell = measure(stop)
        if what_broke(cell) and blames_client(cell):
            # A passing hiccup of this machine deserves a second try.
            self._again(writer, cell, "llmload itself fell behind, so again")
            cell = measure(stop)
        early = ", so it ended early" if cell.ended_early else ""
        self._listen(Remark(f"  {what_broke(cell) or 'every objective was kept'}{early}"))
        return cell

    def _again(self, writer: RunWriter, cell: Cell, why: str) -> None:
        self._listen(Remark(f"  {why}"))
        keep_as_earlier_try(writer, cell)

    def measure_all(self, writer: RunWriter) -> None:
        settings = self._settings
        top = _Bound(settings.max or _MOST_RATE, "the highest rate tried")
        if self._by_streams:
            top = self._most_streams()
        ladder = Ladder(settings.start or 1, top.load, whole=self._by_streams)
        self._listen(Remark(f"At each load: {self._least_in_words().lower()}."))
        cells: list[Cell] = []
        while (load := ladder.next_load(cells)) is not None:
            hasty_try = next((cell for cell in cells if load_of(cell) == load), None)
            cells = [cell for cell in cells if cell is not hasty_try]
            writer.info.search = so_far(settings.by, cells)
            writer.save_info()
            schedule, stop = self._schedule_and_stop(load)
            if hasty_try:
                why = f"the answer would rest on {hasty_try.label}, so again in full"
                self._again(writer, hasty_try, why)
                stop = replace(stop, ends_when_sure=False)
            elif ladder.may_pass_early(cells, load):
                stop = replace(stop, sure_pass_requests=settings.requests or 0)
            cells.append(self._try(writer, load, schedule, stop))
        writer.info.search = conclude(settings.by, cells, top.why)

    def way_on(self, writer: RunWriter) -> str:
        return loads.way_on(writer)
