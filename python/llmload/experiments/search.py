"""The highest load that keeps every objective."""

from collections.abc import Sequence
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
from llmload.analysis.users import conclude_in_users
from llmload.base.units import show_duration
from llmload.experiments import loads, user_steps
from llmload.experiments.next_load import Ladder
from llmload.experiments.tries import keep_as_earlier_try
from llmload.model.cell import Cell
from llmload.model.events import Listener, Planned, Remark, ReportNote
from llmload.model.info import SearchResult
from llmload.model.settings import presets
from llmload.model.settings.load import SearchSettings
from llmload.model.spec import ClosedLoop, OpenLoop, SendUntil
from llmload.store.writer import RunWriter

DEFAULT_DURATION_S = 10.0
_REQUESTS_PER_STREAM = 3
#: For each server, where the KV capacity is unknown.
_MOST_STREAMS = 4096
_MOST_RATE = 10_000.0
#: An open loop has filled the server after this many lives of a conversation.
_FILLING_LIVES = 3
#: A rate in doubt is run again, this many times as long.
_LONGER = 3
#: A wait for the first token of this share of the sending may be a queue that has begun to grow.
_QUEUE_SHARE = 0.05
_IN_STEP = (
    "Every pause and every reply has one length. Such users can fall into step in a long run, as "
    "real ones do not, and then fewer fit. A range for --think-time keeps them apart."
)


class _Bound(NamedTuple):
    load: float
    why: str


def longer_duration_s(
    cell: Cell, rate: float, stop: SendUntil, think_s: float, turns: float = 1
) -> float | None:
    """How long to run a rate again, if it kept its objectives but may not have been steady."""
    if not cell.request_rate or cell.missed_objectives or "rate_not_reached" in cell.codes:
        return None
    life_s = turns * (cell.latency("latency").mean or 0) / 1e3 + (turns - 1) * think_s
    filling_s = _FILLING_LIVES * life_s
    sending_s = max(stop.duration_s or 0, stop.min_requests / turns / rate)
    wait_s = (cell.latency("ttft_from_due").p90 or 0) / 1e3
    may_queue = "overloaded" in cell.codes or wait_s > _QUEUE_SHARE * sending_s
    never_filled = stop.warmup_s + sending_s < filling_s
    return _LONGER * max(sending_s, filling_s / 2) if may_queue or never_filled else None


def _in_full(stop: SendUntil) -> SendUntil:
    min_requests = max(stop.min_requests, stop.full_requests)
    return replace(stop, ends_when_sure=False, min_requests=min_requests, full_requests=0)


class Search:
    def __init__(
        self, settings: SearchSettings, listen: Listener, near: float | None = None
    ) -> None:
        """`near` is the answer of a server much like this one."""
        self._settings = settings
        self._near = near
        self._listen = listen
        self._loads = loads.Loads(settings, listen)
        self.rig = self._loads.rig
        self._by_streams = settings.by == "concurrency"
        self._duration_s = settings.duration or DEFAULT_DURATION_S
        needed = [objective.requests_needed for objective in settings.objectives]
        self._min_requests = max(settings.requests or 0, *needed)
        #: None unless the load is a population.
        self._habits = self._loads.outline.habits if self._by_streams else None

    def _least_in_words(self) -> str:
        least = f"At least {show_duration(self._duration_s)} and {self._min_requests:,} requests"
        if self._habits:
            return f"{least}, more with more users; far from the answer, only a short look"
        if self._by_streams:
            least += f", and {_REQUESTS_PER_STREAM} for each stream"
        return f"{least}, unless the outcome is certain sooner"

    def begin(self) -> RunWriter:
        schedule = "Closed loop" if self._by_streams else loads.open_loop_in_words(self._settings)
        if self._habits:
            schedule = loads.STEADY_START
        method: loads.Method = {"Schedule": schedule, "Each step": self._least_in_words()}
        return self._loads.begin("search", method)

    def _fitting_the_cache(self) -> int | None:
        """Of typical requests."""
        capacity = self.rig.server.capacity
        typical_tokens = self._loads.outline.typical_tokens
        if capacity.may_hold_more or not (capacity.tokens and typical_tokens):
            return None
        return max(1, capacity.tokens // typical_tokens)

    def _most_streams(self) -> _Bound:
        """The most requests that can be open at once."""
        whose = "each machine's" if self.rig.fleet else "this machine's"
        bounds = [_Bound(self.rig.most_streams(), f"{whose} open-file limit allows")]
        fitting = self._fitting_the_cache()
        stated = self._settings.max if self._by_streams else None
        # Users who pause can outnumber what the cache holds.
        has_pauses = self._habits is not None and self._habits.pause_s > 0
        if fitting and not has_pauses:
            bounds.append(_Bound(fitting, "the KV cache holds"))
        if stated:
            bounds.append(_Bound(int(stated), "--max allows"))
        if not (fitting or stated or has_pauses):
            bounds.append(
                _Bound(_MOST_STREAMS * len(self.rig.server.fronts), "is tried without --max")
            )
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
        if self._habits:
            fewest = user_steps.fewest_requests(self._habits, streams, self._min_requests)
            wanted = settings.requests or user_steps.wanted_requests(self._habits, streams)
            min_requests = max(fewest, wanted)
            stop = replace(stop, clear_pass_requests=fewest)
        loop = self._loads.timed_closed_loop(streams)
        return loop, replace(stop, warmup_s=self._loads.warmup_s(loop), min_requests=min_requests)

    def _as_short_as_may_be(
        self, stop: SendUntil, ladder: Ladder, cells: Sequence[Cell], load: float
    ) -> SendUntil:
        """For a load's first try."""
        look = user_steps.look_requests(cells, int(load), ladder.top) if self._habits else None
        if look:
            full = stop.min_requests
            return replace(
                stop,
                min_requests=min(look, full),
                full_requests=full,
                clear_pass_requests=None,
                ends_when_sure=False,
            )
        if ladder.may_pass_early(cells, load) and not self._habits:
            return replace(stop, sure_pass_requests=self._settings.requests or 0)
        return stop

    def _try(
        self, writer: RunWriter, load: float, schedule: ClosedLoop | OpenLoop, stop: SendUntil
    ) -> Cell:
        def measure(stop: SendUntil) -> Cell:
            cell = self._loads.measure(writer, schedule, stop)
            if not belies_its_early_end(cell):
                return cell
            self._again(writer, cell, "its last requests changed the outcome, so again in full")
            return self._loads.measure(writer, schedule, _in_full(stop))

        cell = measure(stop)
        habits = self._loads.outline.habits
        think_s, turns = (habits.pause_s, habits.turns) if habits else (0, 1)
        longer_s = None if self._by_streams else longer_duration_s(cell, load, stop, think_s, turns)
        if longer_s:
            self._again(writer, cell, f"not yet steady, so again for {show_duration(longer_s)}")
            stop = replace(stop, duration_s=longer_s)
            cell = measure(stop)
        if what_broke(cell) and blames_client(cell):
            # A passing hiccup of this machine deserves a second try.
            self._again(writer, cell, "llmload itself fell behind, so again")
            cell = measure(stop)
        why_short = ", in a short look" if stop.full_requests else ", so it ended early"
        early = why_short if cell.ended_early else ""
        self._listen(Remark(f"  {what_broke(cell) or 'every objective was kept'}{early}"))
        return cell

    def _again(self, writer: RunWriter, cell: Cell, why: str) -> None:
        self._listen(Remark(f"  {why}"))
        keep_as_earlier_try(writer, cell)

    def measure_all(self, writer: RunWriter) -> None:
        settings = self._settings
        top = _Bound(
            settings.max or _MOST_RATE * len(self.rig.server.fronts), "the highest rate tried"
        )
        if self._by_streams:
            top = self._most_streams()
        begun = self._begun()
        objectives = ", ".join(map(str, settings.objectives))
        self._listen(Planned("search", (), settings.api.generates, objectives, begun.user))
        ladder = self._ladder(top.load)
        if self._habits and self._may_fall_into_step():
            self._listen(ReportNote(_IN_STEP))
        self._listen(Remark(f"At each load: {self._least_in_words().lower()}."))
        cells: list[Cell] = []
        while (load := ladder.next_load(cells)) is not None:
            hasty_try = next((cell for cell in cells if load_of(cell) == load), None)
            cells = [cell for cell in cells if cell is not hasty_try]
            writer.info.search = replace(begun, steps=so_far(settings.by, cells).steps)
            writer.save_info()
            schedule, stop = self._schedule_and_stop(load)
            if hasty_try:
                why = f"the answer would rest on {hasty_try.label}, so again in full"
                self._again(writer, hasty_try, why)
                stop = _in_full(stop)
            else:
                stop = self._as_short_as_may_be(stop, ladder, cells, load)
            cells.append(self._try(writer, load, schedule, stop))
        if begun.user:
            writer.info.search = conclude_in_users(writer.info, begun, cells, top.why)
        else:
            writer.info.search = conclude(settings.by, cells, top.why)

    def _may_fall_into_step(self) -> bool:
        pause, reply_tokens = self._settings.pause, self._settings.max_tokens
        are_replies_alike = not (self._settings.dataset or (reply_tokens and reply_tokens.varies))
        return bool(pause) and not pause.varies and are_replies_alike

    def _ladder(self, top: float) -> Ladder:
        start = self._settings.start
        if self._habits is None:
            return Ladder(start or 1, top, whole=self._by_streams, near=self._near)
        start = start or user_steps.first_users(self._habits, self._loads.idle_replies.token_s)
        knee = self._fitting_the_cache() if self._habits.turns > 1 else None
        resolution = user_steps.RESOLUTION
        return Ladder(start, top, whole=True, resolution=resolution, knee=knee, near=self._near)

    def _begun(self) -> SearchResult:
        """With no step yet."""
        settings = self._settings
        user = None
        if self._by_streams and settings.workload:
            user = presets.preset(settings.workload).user
        elif self._habits:
            user = "coding agent" if settings.trace else "user"
        return SearchResult(by=settings.by, user=user, caveat=self._loads.outline.caveat)

    def way_on(self, writer: RunWriter) -> str:
        return loads.way_on(writer)
