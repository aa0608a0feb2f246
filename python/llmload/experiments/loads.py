"""What `run` and `search` share: one workload, measured at one load after another.

What needs numpy or pyarrow is imported only after the probes, which import those as they wait.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from llmload.base.errors import UsageError
from llmload.base.units import show_count, show_duration
from llmload.measure.calibration import calibrate
from llmload.measure.image_cost import learn_generated_images
from llmload.measure.rig import set_up
from llmload.model.cell import Cell, Place
from llmload.model.events import CellBegan, CellEnded, Doing, Listener, Remark, ReportNote
from llmload.model.inputs import as_shown
from llmload.model.settings import presets
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import (
    ClosedLoop,
    Lane,
    OpenLoop,
    Population,
    Schedule,
    SendUntil,
    Spec,
    Traffic,
)
from llmload.protocols.errors import is_too_long
from llmload.store.folder import check_free
from llmload.workloads.lanes import open_workload
from llmload.workloads.sources.base import Outline

if TYPE_CHECKING:
    from llmload.measure.replies import IdleReplies
    from llmload.model.observation import Observation
    from llmload.store.writer import RunWriter

#: Facts for the report, by their headings.
Method = dict[str, str | None]
#: Requests that are due at the very start come all at once, as no real users' do. A warm-up of any
#: length leaves them out.
FIRST_WAVE_S = 1e-6
#: Behind a balancer, a history may be warmed in another cache than the one that its user reaches.
_SETTLING_TURNS = 2
_SEVERAL_CACHES = (
    f"The server has several caches, so each load ran for about {_SETTLING_TURNS} turns of a user "
    "before it was measured. --warmup replaces that."
)
_BATCH_TOO_LARGE = "too large. Lower --batch-size, or send shorter texts."
#: So that a reply and a prompt still have a token each, and are refused for their size.
_LEAST_TEXT_LIMIT = 4
STEADY_START = (
    "Closed loop, with its users spread over their pauses and depths, and their histories warmed"
)


def open_loop(settings: LoadSettings, rate: float, max_in_flight: int | None) -> OpenLoop:
    default = OpenLoop(rate)
    arrivals = settings.arrivals or default.arrivals
    return OpenLoop(rate, arrivals, settings.burstiness or default.burstiness, max_in_flight)


def open_loop_in_words(settings: LoadSettings) -> str:
    return f"Open loop, {open_loop(settings, 1, None).arrivals} arrivals"


def _images_in_words(settings: LoadSettings) -> str | None:
    images = settings.generated_images
    if not (images and images.count):
        return None
    place = "each conversation's first turn" if settings.has_turns else "each prompt"
    return (
        f"{show_count(images.count, 'generated JPEG')} of {images.size} in {place}, all different"
    )


def _mix_in_words(settings: LoadSettings) -> str | None:
    mix = as_shown(settings.mix) or {}
    whole = sum(mix.values())
    return ", ".join(f"{name} {weight / whole * 100:.3g}%" for name, weight in mix.items()) or None


def way_on(writer: "RunWriter") -> str:
    command = shlex.join(["llmload", "analyse", str(writer.path)])
    return f"The requests that had ended are kept. See them with: {command}"


def _place_of(schedule: Schedule) -> Place:
    if isinstance(schedule, ClosedLoop):
        return Place("load", concurrency=schedule.streams)
    return Place("load", rate=schedule.rate if isinstance(schedule, OpenLoop) else None)


def _notes_on_too_little(cell: Cell, seen: "Observation") -> Iterator[str]:
    lane, conversations = seen.spec.lane, seen.course.conversations
    is_whole_file = not (seen.spec.sending.duration_s or seen.spec.sending.max_requests)
    if is_whole_file and conversations < (cell.concurrency or 0) and not seen.stopped_by:
        yield (
            f"{cell.label} had only {show_count(conversations, 'conversation')} to send. "
            "With --duration or --requests, the file goes round."
        )
    needed = max((objective.requests_needed for objective in seen.spec.objectives), default=0)
    requests = cell.completed_requests or 0
    ran_its_time = seen.course.ending == "complete" and not cell.ended_early
    if lane.population and ran_its_time and 0 < requests < needed:
        yield (
            f"{cell.label} had {show_count(requests, 'request')}, and its objectives need "
            f"{needed:,} to be judged well. Raise --concurrency or --duration."
        )


class Loads:
    def __init__(self, settings: LoadSettings, listen: Listener) -> None:
        self._settings = settings
        self._listen = listen
        check_free(settings.out)
        listen(Doing("reading the workload"))
        self._workload = open_workload(settings)
        self.rig = set_up(settings, listen)
        listen(Doing("sizing the workload"))
        self.outline = self._outline()
        self._cells_measured = 0
        self._conversations = 0
        #: By the number of users that were measured, the time of a request over its reply's tokens.
        self._token_s: dict[int, float] = {}

    @cached_property
    def idle_replies(self) -> "IdleReplies":
        habits = self.outline.habits
        from llmload.measure.replies import learn_replies

        self._listen(Doing("timing a reply on the idle server"))
        resent = habits.reply_tokens if habits and habits.resends_replies else 0
        return learn_replies(self.rig, resent_tokens=resent)

    def timed_closed_loop(self, streams: int) -> ClosedLoop:
        """Streams that hold conversations, or pause, are a population."""
        habits = self.outline.habits
        if habits is None:
            return ClosedLoop(streams)
        nearest = max((users for users in self._token_s if users <= streams), default=0)
        population = Population(
            has_pauses=habits.pause_s > 0,
            token_s=self._token_s.get(nearest, self.idle_replies.token_s),
            caches_replies=self.idle_replies.are_cached,
        )
        return ClosedLoop(streams, population=population)

    def warmup_s(self, loop: ClosedLoop) -> float:
        """Of a timed closed loop."""
        habits, population = self.outline.habits, loop.population
        if self._settings.warmup or not (habits and population and habits.turns > 1):
            return self._settings.warmup or FIRST_WAVE_S
        if not self.rig.server.deployment.has_several_caches:
            return FIRST_WAVE_S
        self._listen(ReportNote(_SEVERAL_CACHES))
        return _SETTLING_TURNS * (habits.pause_s + habits.reply_tokens * population.token_s)

    def _outline(self) -> Outline:
        try:
            outline = self._workload.outline(self._text_limit)
        except UsageError as error:
            if not self._image_tokens:
                raise
            taken = f"That limit is what the images leave: they take {self._image_tokens:,} tokens."
            raise UsageError(f"{error} {taken}") from None
        return replace(
            outline,
            typical_tokens=outline.typical_tokens + self._image_tokens,
            longest_prompt=outline.longest_prompt + self._image_tokens,
        )

    @property
    def _image_tokens(self) -> int:
        """Of a prompt's generated images, for the model at which they cost most."""
        return max(maker.image_tokens(self._settings.images or 0) for maker in self.rig.makers.all)

    @property
    def _text_limit(self) -> int | None:
        limit = self.rig.server.context_limit
        return max(limit - self._image_tokens, _LEAST_TEXT_LIMIT) if limit else None

    def begin(self, command: str, own_method: Method) -> "RunWriter":
        calibrate(self.rig, self._listen)
        images = self._settings.generated_images
        if images and images.count:
            learn_generated_images(self.rig, images)
        for text in self.rig.server.notes_on_the_mix():
            self._listen(ReportNote(text))
        from llmload.experiments.bench import describe
        from llmload.store.writer import RunWriter

        # An engine that loads its model on demand knows its limit only now.
        self.outline = self._outline()
        info = describe(self.rig, command)
        info.method = self._method() | own_method
        self._listen(Remark(f"{info.method['Workload']}."))
        return RunWriter.create(self._settings.out, info, self.rig.server.client.secrets.scrub)

    def _method(self) -> Method:
        settings = self._settings
        named = presets.preset(settings.workload) if settings.workload else None
        description = self.outline.description
        turns = settings.turn_count
        turns_in_words = str(turns) if turns.varies else f"Up to {turns}"
        pauses = str(settings.pause) if settings.pause else None
        if pauses and settings.max_think_time is not None:
            pauses += f", capped at {show_duration(settings.max_think_time)}"
        has_own_sizes = settings.dataset or settings.trace
        return {
            "Workload": f"{settings.workload}: {description}" if named else description,
            "Source": named.credit if named and not has_own_sizes else None,
            "Images": _images_in_words(settings),
            "Mix": _mix_in_words(settings),
            "Turns": turns_in_words if settings.has_turns else None,
            "Pauses": pauses,
            **self.outline.method,
            "Warm-up": f"{show_duration(settings.warmup)}, left out" if settings.warmup else None,
            "Objectives": ", ".join(map(str, settings.objectives)) or None,
        }

    def traffic(self, name: str) -> Traffic:
        return self._workload.traffic(self._text_limit, name, self._conversations)

    def _spec(self, schedule: Schedule, stop: SendUntil) -> Spec:
        place = _place_of(schedule)
        # A cell that is measured again needs prompts that no cache has seen.
        name = f"{place.cell_id}/{self._cells_measured + 1}"
        lane = Lane(
            traffic=self.traffic(name),
            schedule=schedule,
            longest_prompt=self.outline.longest_prompt,
            seed=self._settings.seed,
            mix=as_shown(self._settings.mix) or {},
        )
        spec = Spec(place=place, lane=lane, stop=stop, price_per_hour=self._settings.price_per_hour)
        return spec.judged_by(self._settings.objectives)

    def measure(
        self, writer: "RunWriter", schedule: Schedule, stop: SendUntil, later_s: float | None = None
    ) -> Cell:
        """`later_s` is the time that later loads will take."""
        from llmload.experiments.bench import Bench
        from llmload.measure.cell import raise_if_stopped

        self._listen(CellBegan(_place_of(schedule), later_s))
        bench = Bench(self.rig, writer, self._listen)
        cell, seen = bench.measure_and_keep(self._spec(schedule, stop))
        self._cells_measured += 1
        self._conversations += seen.course.conversations
        self._note_pace(cell)
        for text in _notes_on_too_little(cell, seen):
            self._listen(ReportNote(text))
        too_long = (
            sum(map(is_too_long, seen.records.errors())) if seen.course.failed_requests else 0
        )
        if too_long:
            refused = show_count(too_long, "request")
            why = "too long for the model." if self._settings.api.generates else _BATCH_TOO_LARGE
            self._listen(ReportNote(f"The server refused {refused} as {why}"))
        raise_if_stopped(seen)
        self._listen(CellEnded(cell))
        return cell

    def _note_pace(self, cell: Cell) -> None:
        habits = self.outline.habits
        mean_ms = cell.latency("latency").mean
        if habits and cell.concurrency and mean_ms and cell.total_tok_s and cell.request_rate:
            reply_tokens = cell.total_tok_s / cell.request_rate
            self._token_s[cell.concurrency] = mean_ms / 1e3 / reply_tokens
