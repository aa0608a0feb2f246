"""`run`: a cell for each load that was asked for."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from llmload.base.errors import UsageError
from llmload.base.units import show_count, show_duration
from llmload.experiments import loads
from llmload.measure.rig import require_room_here
from llmload.model.cell import Place
from llmload.model.events import Listener, Planned
from llmload.model.settings.load import RunSettings
from llmload.model.spec import ClosedLoop, Replay, Schedule, SendUntil

if TYPE_CHECKING:
    from llmload.store.writer import RunWriter

_DEFAULT_DURATION_S = 30.0


def duration_s_of(settings: RunSettings) -> float | None:
    has_own_end = settings.requests or settings.dataset or settings.trace
    return settings.duration or (None if has_own_end else _DEFAULT_DURATION_S)


class Curve:
    def __init__(self, settings: RunSettings, listen: Listener) -> None:
        self._settings = settings
        self._listen = listen
        self._most_streams = max(settings.concurrency or [settings.max_in_flight or 0])
        require_room_here(settings, self._most_streams)
        self._loads = loads.Loads(settings, listen)
        self.rig = self._loads.rig
        self._duration_s = duration_s_of(settings)
        has_users = self._loads.outline.habits is not None
        # Traces of conversations have no common clock.
        self._replays = settings.replays and not has_users
        self._is_steady = has_users and bool(self._duration_s) and not settings.rate
        if settings.max_in_flight and not (settings.rate or self._replays):
            raise UsageError("--max-in-flight needs --rate. Add that, or give --concurrency.")

    def begin(self) -> "RunWriter":
        self.rig.require_room_for(self._most_streams)
        settings = self._settings
        schedule = loads.open_loop_in_words(settings) if settings.rate else "Closed loop"
        if self._is_steady:
            schedule = loads.STEADY_START
        if self._replays:
            schedule = "The trace's own"
        if settings.max_in_flight:
            schedule += f", at most {settings.max_in_flight:,} in flight"
        stops = []
        if settings.requests:
            stops.append(show_count(settings.requests, "request"))
        if self._duration_s:
            stops.append(show_duration(self._duration_s))
        stop = " or ".join(stops) or "The whole file"
        if self._is_steady:
            stop += ", or later if no request has begun by then"
        return self._loads.begin("run", {"Schedule": schedule, "Sending stops after": stop})

    def _schedules(self) -> Iterable[Schedule]:
        """A population is planned by the cells before it, so each is made only when it is due."""
        settings = self._settings
        if self._replays:
            return [Replay(settings.max_in_flight)]
        if settings.rate:
            cap = settings.max_in_flight
            return [loads.open_loop(settings, rate, cap) for rate in settings.rate]
        closed_loop = self._loads.timed_closed_loop if self._is_steady else ClosedLoop
        return map(closed_loop, settings.concurrency or [1])

    def _places(self) -> tuple[Place, ...]:
        settings = self._settings
        if self._replays:
            return (Place("load"),)
        if settings.rate:
            return tuple(Place("load", rate=rate) for rate in settings.rate)
        return tuple(Place("load", concurrency=one) for one in settings.concurrency or [1])

    def _time_of(self, later_loads: int, last_s: float | None) -> float | None:
        """Going by the last load's length, or else by `--duration`."""
        if not later_loads:
            return 0
        planned_s = self._duration_s and (self._settings.warmup or 0) + self._duration_s
        each_s = last_s or planned_s
        return later_loads * each_s if each_s else None

    def measure_all(self, writer: "RunWriter") -> None:
        settings = self._settings
        places = self._places()
        self._listen(Planned("loads", places, settings.api.generates))
        last_s = None
        for number, schedule in enumerate(self._schedules(), 1):
            min_requests = 0
            warmup_s = settings.warmup or 0
            if isinstance(schedule, ClosedLoop) and schedule.population:
                warmup_s = self._loads.warmup_s(schedule)
            if warmup_s and isinstance(schedule, ClosedLoop):
                # Requests of the warm-up may outlast --duration, and leave none to measure.
                has_pauses = schedule.population and schedule.population.has_pauses
                min_requests = 1 if has_pauses else schedule.streams
            stop = SendUntil(
                warmup_s=warmup_s,
                duration_s=self._duration_s,
                min_requests=min_requests,
                max_requests=settings.requests,
            )
            began = time.monotonic()
            self._loads.measure(writer, schedule, stop, self._time_of(len(places) - number, last_s))
            last_s = time.monotonic() - began

    def way_on(self, writer: "RunWriter") -> str:
        return loads.way_on(writer)
