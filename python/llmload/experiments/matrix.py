"""Measures a plan's cells, row by row."""

import math

import numpy as np

from llmload.analysis.interval import samples_for_margin
from llmload.analysis.judge import refusal
from llmload.base.errors import LlmloadError, ServerUnreachable
from llmload.experiments.bench import Bench
from llmload.experiments.reply_length import SIZED_REPLIES, ReplyLengths
from llmload.experiments.row import MORE_SAMPLES, Held, Row
from llmload.experiments.time_left import TimeLeft
from llmload.measure.cell import raise_if_stopped
from llmload.measure.rig import Rig
from llmload.model.cell import MEASURED, SKIPPED, Cell, Finding, Status
from llmload.model.events import CellBegan, CellEnded, CellsKept, Listener, Planned, ReportNote
from llmload.model.observation import CLIENT_ENDINGS, Observation
from llmload.model.plan import FEW_SAMPLES, Plan, Point
from llmload.model.settings.sweep import SweepSettings
from llmload.model.spec import ClosedLoop, EachOnce, HoldWindow, Lane, RowTraffic, Spec
from llmload.store.writer import RunWriter

#: A resumed sweep measures cells of any other status again.
_FINAL: tuple[Status, ...] = MEASURED + SKIPPED
#: A server that only hangs may come back. After this many cells in a row, it is given up.
_MOST_UNANSWERED = 2
#: At its row's end, an imprecise prefill figure gets up to this many more rounds, while a round
#: takes no longer than a decode window or this.
_MOST_TOP_UPS = 4
_TOP_UP_S = 2.0
#: The margin that prefill aims for without `--precision`. `compare` needs it to judge to 5%.
_PREFILL_MARGIN = 0.02


def _ttfts_s(seen: Observation) -> list[float]:
    completed = seen.records.completed()
    first_tokens_ns = completed.column("first_token_ns")
    stops_ns = first_tokens_ns if first_tokens_ns.all() else completed.column("end_ns")
    return [max(int(wait_ns), 1) / 1e9 for wait_ns in stops_ns - completed.column("sent_ns")]


def _cached_tokens(seen: Observation) -> list[int | None]:
    batches = seen.records.completed()
    return [count for batch in batches for count in batch.arrow["cached_tokens"].to_pylist()]


class Matrix:
    def __init__(
        self, settings: SweepSettings, plan: Plan, rig: Rig, writer: RunWriter, listen: Listener
    ) -> None:
        self._settings = settings
        self._plan = plan
        self._rig = rig
        self._writer = writer
        self._listen = listen
        self._bench = Bench(rig, writer, listen)
        self._bench.catch_up()
        final = {cell.place for cell in writer.cells.values() if cell.status in _FINAL}
        self.pending = [point for point in plan.runnable if point.place not in final]
        self._row = Row(context=-1, prompt_tokens=0)
        #: What the next row with decode cells may extend.
        self._held = Held()
        self._reply_tokens = plan.max_tokens
        self._lengths = None
        if rig.calibration.token_s:
            has_precision = settings.precision is not None
            self._lengths = ReplyLengths(rig.calibration, settings.duration, has_precision)
        self._time_left = TimeLeft(plan)
        self._has_answered = False
        self._unanswered = 0

    def measure_all(self, *, has_answered: bool) -> None:
        """`has_answered` says whether any request so far has succeeded."""
        self._has_answered = has_answered
        points = self._plan.points
        self._writer.put(
            *(one.place.cell(one.skipped, one.reason) for one in points if one.skipped)
        )
        if self._lengths and any(point.is_decode for point in self.pending):
            self._listen(ReportNote(SIZED_REPLIES))
        self._listen(Planned("matrix", tuple(point.place for point in points)))
        while self.pending:
            point = self.pending[0]
            self._listen(CellsKept(tuple(self._writer.cells.values())))
            # Its ticks tell the time of the whole sweep.
            self._listen(CellBegan(point.place, later_s=0))
            try:
                self._measure(point)
            except ServerUnreachable as error:
                self._put_failed(point, Finding("request_errors", str(error)))
                self._stop_if_dead(point)
            except KeyboardInterrupt:
                self._put_if_absent(point.place.cell("interrupted"))
                raise
            if point in self.pending:
                self.pending.remove(point)
        self._listen(CellsKept(tuple(self._writer.cells.values())))

    def _measure(self, point: Point) -> None:
        if point.context != self._row.context:
            self._row = self._next_row(point.context)
        self._warm(point, self._plan.prompts_for(point))
        if point.is_decode and point in self.pending:
            self._warm_other_servers(point)
            self._decode(point)
        if any(other.context == point.context for other in self.pending):
            return
        if point.is_decode:
            self._keep_for_next_row(point)
        self._top_up_prefill(point)

    def _next_row(self, context: int) -> Row:
        is_exact = self._rig.maker.prompts.is_exact
        least = self._rig.maker.api.least_tokens
        margin = self._settings.precision or _PREFILL_MARGIN
        most = max(*self._plan.concurrency, FEW_SAMPLES)
        samples = samples_for_margin(np.array(self._row.cold_ttfts_s), margin, most)
        return Row(
            context,
            self._plan.prompt_tokens(context, exact=is_exact, least_reply=least),
            is_sampled=Point.prefill(context) in self._plan.runnable,
            short_samples=samples or self._row.short_samples,
            extendable=self._held,
        )

    def _keep_for_next_row(self, last_of_row: Point) -> None:
        """A cache evicts what was used longest ago, so the prompts to extend are sent once more."""
        later = self._plan.prompts_by_context(point for point in self.pending if point.is_decode)
        self._held = self._row.worth_extending(next(iter(later.values()), 0))
        if self._held.prompts:
            self._fill_cache(last_of_row, self._row.renewing_traffic(self._held))

    def _is_prefill_imprecise(self) -> bool:
        cell = self._writer.cells.get(Point.prefill(self._row.context).place.cell_id)
        return cell is not None and "imprecise" in cell.codes

    def _top_up_prefill(self, last_of_row: Point) -> None:
        """A few samples can be far apart by chance, and more of them are often cheap."""
        row = self._row
        while row.samples_in_doubt and self._sample(last_of_row, row.samples_in_doubt):
            pass
        round_s = MORE_SAMPLES * (row.cold_ttft_s or math.inf)
        is_cheap = round_s <= max(self._settings.duration, _TOP_UP_S)
        for _ in range(_MOST_TOP_UPS):
            if not (is_cheap and self._is_prefill_imprecise()):
                return
            self._sample(last_of_row, MORE_SAMPLES)

    def _left_s(self) -> float:
        return self._time_left.seconds(self.pending, self._row)

    def _send_each_alone(self, traffic: RowTraffic) -> Observation:
        lane = Lane(traffic=traffic, schedule=ClosedLoop(1), longest_prompt=traffic.prompt_tokens)
        spec = Spec(
            place=Point.prefill(traffic.context).place,
            lane=lane,
            stop=EachOnce(),
            price_per_hour=self._settings.price_per_hour,
        )
        return self._bench.measure_only(spec, self._left_s())

    def _decode_spec(self, point: Point, reply_tokens: int) -> Spec:
        row = self._row
        traffic = row.decode_traffic(point.streams, self._plan.prompts_for(point), reply_tokens)
        schedule = ClosedLoop(point.streams, repeats=True)
        # An uncertain pool holds at least one request of full length.
        kv_tokens = point.streams * (point.context + reply_tokens)
        surely_fits = self._rig.server.capacity.certain or kv_tokens <= (self._plan.limit or 0)
        return Spec(
            place=point.place,
            lane=Lane(traffic=traffic, schedule=schedule, longest_prompt=point.context),
            stop=HoldWindow(
                duration_s=self._settings.duration,
                precision=self._settings.precision,
                cold_ttft_s=row.cold_ttft_s,
                ends_on_failure=not surely_fits,
                drain_s=0,
            ),
            price_per_hour=self._settings.price_per_hour,
        )

    def _warm(self, point: Point, prompts: int) -> None:
        """Brings the row to that many prompts, each sent once and alone."""
        row = self._row
        while row.warmed < prompts:
            cold = row.cold_due(prompts, is_imprecise=self._is_prefill_imprecise())
            if not cold:
                self._extend(point, prompts)
            elif not self._sample(point, cold):
                # A server that fails is not asked again for this cell.
                row.add_cold(prompts - row.warmed)

    def _warm_other_servers(self, point: Point) -> None:
        """A prompt that streams share is needed in the cache of each server that they go to."""
        servers = min(len(self._rig.server.fronts), point.streams)
        if self._plan.shared and servers > 1:
            self._fill_cache(point, self._row.decode_traffic(servers, prompts=1, reply_tokens=1))

    def _extend(self, point: Point, prompts: int) -> None:
        traffic = self._row.extending_traffic(prompts)
        seen = self._fill_cache(point, traffic)
        ttfts_s = _ttfts_s(seen)
        for ttft_s, cached_tokens in zip(ttfts_s, _cached_tokens(seen), strict=True):
            self._row.add_extended(ttft_s, cached_tokens)
        if len(ttfts_s) < traffic.count:
            # The rest go cold, so that a lasting fault or a refusal is stored with a cell.
            self._row.stop_extending()

    def _fill_cache(self, point: Point, traffic: RowTraffic) -> Observation:
        """These requests are in no cell."""
        seen = self._send_each_alone(traffic)
        self._raise_if_round_stopped(point, seen)
        for error in seen.records.errors():
            self._listen(ReportNote(f"A request that only filled the cache failed: {error}"))
        return seen

    def _sample(self, point: Point, count: int) -> bool:
        """A prefill round of that many cold prompts. Returns whether all of them succeeded."""
        prefill = Point.prefill(point.context)
        seen = self._send_each_alone(self._row.cold_traffic(count))
        self._row.add_cold(count)
        self._row.cold_ttfts_s += _ttfts_s(seen)
        self._time_left.note_prefill(self._row)
        refused = refusal(seen)
        if refused and not seen.stopped_by:
            self._skip_from(prefill, refused)
            return False
        # Before the round is stored: a server's death must not spoil the samples that it had given.
        self._raise_if_round_stopped(point, seen)
        if self._row.is_sampled:
            self._keep_round(point, seen)
        return not seen.course.failed_requests

    def _keep_round(self, point: Point, seen: Observation) -> None:
        prefill = Point.prefill(point.context)
        if prefill in self.pending:
            self._writer.set_aside(prefill.place.cell_id)
        cell = self._bench.keep_round(seen)
        if point == prefill and point in self.pending:
            self._announce(point, cell)

    def _raise_if_round_stopped(self, point: Point, seen: Observation) -> None:
        course = seen.course
        if course.problem:
            code = course.ending if course.ending in CLIENT_ENDINGS else "request_errors"
            self._put_failed(point, Finding(code, course.problem))
        raise_if_stopped(seen)
        if any(error.startswith("HTTP 401") for error in seen.records.errors()):
            raise self._rig.server.client.refused_key(401)
        if course.failed_requests:
            self._stop_if_dead(point)

    def _hold_window(self, point: Point) -> tuple[Cell, Observation]:
        later_s = self._left_s() - self._time_left.window_s
        most = self._reply_tokens
        lengths = self._lengths
        if lengths is None:
            return self._bench.measure_and_keep(self._decode_spec(point, most), later_s)

        tokens = lengths.guess(point.streams, most)
        spec = lengths.on_trial(self._decode_spec(point, tokens), tokens, most)
        cell, seen = self._bench.measure_and_keep(spec, later_s)
        if seen.course.length_was_unfit and not seen.stopped_by:
            spec = lengths.draining(self._decode_spec(point, lengths.mend(seen, most)))
            cell, seen = self._bench.measure_and_keep(spec, later_s)
        lengths.note(cell)
        return cell, seen

    def _decode(self, point: Point) -> None:
        cell, seen = self._hold_window(point)
        check = seen.course.length_check
        if cell.status == "too_long" and check and check.fitting_reply_tokens:
            self._shorten_replies(point, check.fitting_reply_tokens)
            self._decode(point)
            return
        if cell.status in SKIPPED:
            self._skip_from(point, cell)
            return
        self._row.note(cell)
        self._time_left.note_decode(cell)
        if cell.status != "interrupted":
            self._announce(point, cell)
        raise_if_stopped(seen)
        if cell.status != "failed":
            self._has_answered = True
            self._unanswered = 0
        elif self._has_answered:
            self._stop_if_dead(point)
        else:
            cause = cell.findings[0].message
            raise LlmloadError(f"No request succeeded, so the sweep stopped. {cause}")

    def _shorten_replies(self, point: Point, reply_tokens: int) -> None:
        shorter = f"From {point.place.phrase} on, replies have at most {reply_tokens:,} tokens"
        self._listen(ReportNote(f"{shorter}: the server refused longer ones."))
        self._reply_tokens = reply_tokens

    def _skip_from(self, point: Point, refused: Cell) -> None:
        """The server refused `point`, so it would refuse every cell that asks for more."""

        def asks_as_much(other: Point) -> bool:
            has_streams = refused.status == "too_long" or other.streams >= point.streams
            has_phase = other.is_decode or not point.is_decode
            return other.context >= point.context and has_streams and has_phase

        skipped = [other.place for other in self.pending if asks_as_much(other)]
        self.pending = [other for other in self.pending if not asks_as_much(other)]
        for place in skipped:
            # The refused decode cell keeps its records, which are the evidence.
            if not (point.is_decode and place == point.place):
                self._writer.set_aside(place.cell_id)
        self._writer.put(*(place.cell(refused.status, refused.reason) for place in skipped))
        self._listen(CellEnded(refused, self._left_s()))

    def _stop_if_dead(self, point: Point) -> None:
        trouble = self._rig.server.trouble()
        self._unanswered = self._unanswered + 1 if trouble else 0
        if trouble and (trouble.kind != "timeout" or self._unanswered > _MOST_UNANSWERED):
            self._put_failed(point, Finding("request_errors", str(trouble)))
            where = point.place.phrase
            raise LlmloadError(f"The server stopped answering at {where}. {trouble.cause}")

    def _put_failed(self, point: Point, cause: Finding) -> None:
        cell = point.place.cell("failed")
        cell.findings = [cause]
        self._put_if_absent(cell)

    def _put_if_absent(self, cell: Cell) -> None:
        """A row that is there stays: it goes with the records that are there."""
        if cell.cell_id not in self._writer.cells:
            self._writer.put(cell)

    def _announce(self, point: Point, cell: Cell) -> None:
        self.pending.remove(point)
        self._listen(CellEnded(cell, self._left_s()))
