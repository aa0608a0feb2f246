"""`run --inject`: a cell for each injected size and each load of the background."""

from collections.abc import Iterator
from statistics import median

from msgspec import structs

from llmload.analysis import thresholds
from llmload.analysis.injection import background_ended, lack_of_slots
from llmload.analysis.judge import judge, refusal
from llmload.base.units import show_duration
from llmload.experiments import loads
from llmload.experiments.bench import Bench
from llmload.measure.cell import raise_if_stopped
from llmload.measure.injection import SETTLING_S
from llmload.measure.rig import require_room_here
from llmload.model.cell import Cell, Place
from llmload.model.events import CellBegan, CellEnded, Listener, Planned, Remark, ReportNote
from llmload.model.lengths import Length
from llmload.model.observation import Observation
from llmload.model.plan import FEW_SAMPLES, LONG_SAMPLE_S, longest_prompt
from llmload.model.settings.load import RunSettings
from llmload.model.spec import (
    ClosedLoop,
    EachOnce,
    Inject,
    Lane,
    RowTraffic,
    Spec,
    SyntheticTraffic,
)
from llmload.store.writer import RunWriter

INJECTIONS = 3
DEFAULT_DURATION_S = 5.0
#: A reply of the background is asked to last this many times as long as it should need to. One that
#: is cut costs nothing. One that is left to end costs its time, and is lengthened if it must be.
_CUT_SPARE = 4.0
_DRAINED_SPARE = 1.5
_LENGTHENING = 3
_MOST_LENGTHENINGS = 2
#: For a reply, where the model's limit is unknown.
_ASSUMED_ROOM = 4096


class Injections:
    def __init__(self, settings: RunSettings, listen: Listener) -> None:
        self._settings = settings
        self._listen = listen
        self._loads_of_background = settings.concurrency or [1]
        self._most_streams = max(self._loads_of_background) + 1
        require_room_here(settings, self._most_streams)
        self._loads = loads.Loads(settings, listen)
        self.rig = self._loads.rig
        self._places = tuple(
            Place("inject", size, streams)
            for size in settings.inject or []
            for streams in self._loads_of_background
        )

    def begin(self) -> RunWriter:
        self.rig.require_room_for(self._most_streams)
        method: loads.Method = {
            "Workload": f"Background: synthetic prompts of {self._background.prompt_tokens} tokens",
            "Schedule": "Closed loop, with one prompt injected",
        }
        writer = self._loads.begin("run", method)
        assert writer.info.method
        writer.info.method["Each cell"] = (
            f"The median of {INJECTIONS} injections, with "
            f"{show_duration(self._duration_s)} of decoding before and after each"
        )
        return writer

    @property
    def _background(self) -> SyntheticTraffic:
        """Its prompts are the same in every cell, so that they are cached."""
        traffic = self._loads.traffic("background")
        assert isinstance(traffic, SyntheticTraffic)
        return traffic

    @property
    def _room(self) -> int:
        """For a reply of the background."""
        background = self._background
        limit = self.rig.server.context_limit or _ASSUMED_ROOM + background.prompt_tokens.must_fit
        usable = longest_prompt(limit, limit, exact=self.rig.maker.prompts.is_exact)
        return max(usable - background.prompt_tokens.must_fit, 1)

    @property
    def _duration_s(self) -> float:
        """By default, as much as a reply can outlast."""
        fitting_s = self._room * self._loads.idle_replies.token_s / 4
        return self._settings.duration or min(DEFAULT_DURATION_S, float(f"{fitting_s:.1g}"))

    def measure_all(self, writer: RunWriter) -> None:
        bench = Bench(self.rig, writer, self._listen)
        self._listen(Planned("loads", self._places))
        for size in self._settings.inject or []:
            for cell in self._cells_of(size, bench, writer):
                self._listen(CellEnded(cell))

    def _cells_of(self, size: int, bench: Bench, writer: RunWriter) -> Iterator[Cell]:
        alone: tuple[float, ...] | Cell = ()
        full: Cell | None = None
        for streams in self._loads_of_background:
            place = Place("inject", size, streams)
            unmeasured = self._skipped(place)
            if full and not unmeasured:
                unmeasured = place.cell("over_capacity", f"{full.label} was over it too")
            if unmeasured is None:
                self._listen(CellBegan(place))
                alone = alone or self._alone(size, bench)
                if not isinstance(alone, Cell):
                    cell = self._measure(place, alone, bench)
                    full = cell if cell.status == "over_capacity" else None
                    yield cell
                    continue
                unmeasured = structs.replace(
                    place.cell(alone.status, alone.reason), findings=alone.findings
                )
            writer.put(unmeasured)
            yield unmeasured

    def _prompt_tokens(self, size: int) -> int:
        return longest_prompt(
            size,
            self.rig.server.context_limit,
            exact=self.rig.maker.prompts.is_exact,
            least_reply=self.rig.maker.api.least_tokens,
        )

    def _skipped(self, place: Place) -> Cell | None:
        size, streams = place.context or 0, place.concurrency or 1
        limit, capacity = self.rig.server.context_limit, self.rig.server.capacity
        if limit and size > limit:
            return place.cell("too_long", f"{size:,} tokens > the model's limit of {limit:,}")
        if capacity.slots and streams >= capacity.slots:
            why = (
                f"{streams:,} streams and the injected request > {capacity.slots:,} sequence slots"
            )
            return place.cell("over_capacity", why)
        prompts = streams * self._background.prompt_tokens.mean
        if capacity.tokens and not capacity.may_hold_more and prompts + size > capacity.tokens:
            why = f"{prompts:,} of the background + {size:,} > {capacity.tokens:,} KV tokens"
            return place.cell("over_capacity", why)
        return None

    def _alone(self, size: int, bench: Bench) -> tuple[float, ...] | Cell:
        """The TTFTs of cold prompts on the idle server, or a cell that says why there are none."""
        tokens = self._prompt_tokens(size)
        ttfts_s: list[float] = []
        while len(ttfts_s) < FEW_SAMPLES and sum(ttfts_s) <= LONG_SAMPLE_S * len(ttfts_s):
            traffic = RowTraffic(
                context=size, prompt_tokens=tokens, reply_tokens=1, first=len(ttfts_s), count=1
            )
            lane = Lane(traffic=traffic, schedule=ClosedLoop(1), longest_prompt=tokens)
            seen = bench.measure_only(
                Spec(place=Place("prefill", size, 1), lane=lane, stop=EachOnce())
            )
            raise_if_stopped(seen)
            cell = refusal(seen) or judge(seen)
            if not cell.ttft_ms:
                return cell
            ttfts_s.append(cell.ttft_ms / 1e3)
        return tuple(ttfts_s)

    def _measure(self, place: Place, alone_s: tuple[float, ...], bench: Bench) -> Cell:
        drains = self.rig.calibration.tokens_per_chunk is not None and not self.rig.local_counter
        stop = Inject(duration_s=self._duration_s, alone_ttft_s=alone_s, drains=drains)
        reply_tokens = self._reply_tokens(place, stop)
        attempt = kept = 0
        while True:
            attempt += 1
            self._listen(CellBegan(place, self._later_s(place, stop, kept)))
            seen = bench.measure_only(self._spec(place, stop, reply_tokens + kept, attempt))
            may_lengthen = reply_tokens < self._room and attempt - kept <= _MOST_LENGTHENINGS
            if may_lengthen and _needs_longer_replies(seen):
                reply_tokens = min(_LENGTHENING * reply_tokens, self._room)
                again = f"  replies ended too soon, so again with {reply_tokens:,} tokens"
                self._listen(Remark(again))
                continue
            if isinstance(seen.stopped_by, KeyboardInterrupt) and kept:
                raise seen.stopped_by
            cell = bench.keep_round(seen)
            raise_if_stopped(seen)
            kept += 1
            if kept == INJECTIONS or cell.injections != kept:
                return cell

    def _later_s(self, place: Place, stop: Inject, kept: int) -> float:
        """Of the injections after the one that begins, if their prompts take as long as its."""
        later = self._places[self._places.index(place) + 1 :]
        cells = 1 + sum(self._skipped(one) is None for one in later)
        each_s = SETTLING_S + 2 * stop.duration_s + median(stop.alone_ttft_s)
        return (cells * INJECTIONS - kept - 1) * each_s

    def _reply_tokens(self, place: Place, stop: Inject) -> int:
        alone_s = median(stop.alone_ttft_s)
        prompts = (place.concurrency or 1) * self._background.prompt_tokens.mean
        # Streams get few tokens while prompts are read, unless another machine reads those.
        reading_s = alone_s * (1 + prompts / (place.context or 1))
        needed = (2 * stop.duration_s + SETTLING_S + reading_s) / self._loads.idle_replies.token_s
        tokens = round(needed * (_DRAINED_SPARE if stop.drains else _CUT_SPARE))
        asked = self._settings.max_tokens
        if asked and asked.must_fit < needed:
            self._listen(
                ReportNote("--max-tokens was raised, so that the background outlasts an injection.")
            )
        return min(max(tokens, asked.must_fit if asked else 1), self._room)

    def _spec(self, place: Place, stop: Inject, reply_tokens: int, attempt: int) -> Spec:
        """A gateway could replay a reply to an equal body, so no two rounds ask for one length."""
        background = structs.replace(self._background, reply_tokens=Length.fixed(reply_tokens))
        size = self._prompt_tokens(place.context or 0)
        intruder = structs.replace(
            background,
            name=f"{place.cell_id}/{attempt}",
            prompt_tokens=Length.fixed(size),
            reply_tokens=Length.fixed(1),
            prefix_tokens=0,
        )
        lane = Lane(
            traffic=background,
            schedule=ClosedLoop(place.concurrency or 1),
            longest_prompt=background.prompt_tokens.must_fit,
            seed=self._settings.seed,
        )
        intruders_lane = Lane(traffic=intruder, schedule=ClosedLoop(1), longest_prompt=size)
        spec = Spec(place=place, lane=lane, stop=stop, intruder=intruders_lane)
        return spec.judged_by(self._settings.objectives)

    def way_on(self, writer: RunWriter) -> str:
        return "The injections that had ended are kept."


def _needs_longer_replies(seen: Observation) -> bool:
    """Not if the server ended them early itself, or held a request back until one had ended."""
    if seen.stopped_by or not background_ended(seen) or lack_of_slots(seen):
        return False
    completed = seen.records.completed()
    least_tokens = thresholds.RECOUNTED_LENGTH_SHARE * completed.column("max_tokens")
    return bool((completed.column("output_tokens") >= least_tokens).all())
