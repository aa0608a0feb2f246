"""Measures a plan's cells, row by row."""

from collections.abc import Callable
from itertools import groupby

import pyarrow as pa

from llmload.analysis.decode import analyse_decode
from llmload.analysis.prefill import analyse_prefill
from llmload.analysis.records import Records, median
from llmload.analysis.server import Sample
from llmload.driving.drive import Drive, Job, Meter
from llmload.driving.sampler import Sampler
from llmload.driving.session import Session
from llmload.errors import LlmloadError, ServerUnreachable
from llmload.matrix.plan import Plan, Point
from llmload.matrix.window import WindowKeeper, ramp_bound_s
from llmload.prompts.writer import Prompt
from llmload.reports.cells import summary
from llmload.settings import SweepSettings
from llmload.store.writer import Cell, RunWriter

_FINAL = ("valid", "suspect", "over_capacity", "too_long")
#: Starting, settling and stopping a cell, as a share of its window.
OVERHEAD_SHARE = 0.1


class Sweep:
    def __init__(self, session: Session, settings: SweepSettings, plan: Plan, writer: RunWriter) -> None:
        self._session, self._settings, self._plan, self._writer = session, settings, plan, writer
        self._prompts: list[Prompt] = []
        self._cold_ttft_s: float | None = None
        self._prefill_tok_s: float | None = None
        self._unanswered = 0
        self._pending = [point for point in plan.points if not point.skipped and self._status(point) not in _FINAL]

    def _status(self, point: Point) -> str | None:
        return self._writer.cells.get(point.cell_id, {}).get("status")

    def run(self) -> None:
        self._writer.put(*(point.row() for point in self._plan.points if point.skipped))
        context = None
        while self._pending:
            point = self._pending[0]
            if point.context != context:
                context, self._prompts, self._cold_ttft_s = point.context, [], None
            try:
                self._warm(point)
                if point.phase == "decode" and point in self._pending:
                    self._decode(point)
            except ServerUnreachable as error:
                self._fail(point, error)
                self._stop_if_dead(point)
            except KeyboardInterrupt:
                if self._status(point) not in _FINAL:
                    self._writer.put(point.row() | {"status": "interrupted"})
                raise
            if point in self._pending:
                self._pending.remove(point)

    def _left_s(self, measured_s: float = 0) -> float:
        windows = sum(point.phase == "decode" for point in self._pending)
        warmed = sum(prompt.tokens for prompt in self._prompts)
        prefill_s = max(0, self._plan.prefill_tokens(self._pending) - warmed) / (self._prefill_tok_s or float("inf"))
        return windows * self._settings.duration * (1 + OVERHEAD_SHARE) - measured_s + prefill_s

    def _warm(self, point: Point) -> None:
        """Sends each prompt that `point` adds to its row once, cold and alone. These are the prefill samples."""
        session, prefill = self._session, Point("prefill", point.context)
        writer = session.prompts
        size = self._plan.prompt_tokens(point.context, exact=writer.count is not None or writer.is_exact)
        fresh = []
        for stream in range(len(self._prompts), self._plan.prompts_for(point)):
            session.progress.show(f"writing prompts of {size:,} tokens", None, self._left_s())
            fresh.append(writer.write(f"{point.context}/{stream}", size, check=True))
        if not fresh:
            return
        session.wait_until_idle()
        jobs = [Job([session.turn(prompt, 1)]) for prompt in fresh]
        batches: list[pa.RecordBatch] = []
        # A scrape during a prefill would be in its time, so the counters are read only before and after.
        with Sampler(session.instruments, 0.25, counters_throughout=False) as sampler:
            with Drive(session.client, session.load(prefill.cell_id, size), jobs, batches.append) as drive:
                while not drive.ended:
                    if (meter := drive.tick())["failed"]:
                        drive.stop_sending()
                    label = f"{prefill.label}, {meter['started']} of {len(jobs)}"
                    session.progress.show(label, None, self._left_s())
            sampler.sample_now(wait_s=2.0)
        session.next_request_id += drive.meter["started"]
        self._prompts += fresh
        records = Records(lambda: batches)
        waits = records.gather(lambda b: (b["end_ns"] - b["sent_ns"])[b.equals("outcome", "completed")])
        if wait_ns := median(waits):
            self._cold_ttft_s, self._prefill_tok_s = wait_ns / 1e9, max(size, 1) / wait_ns * 1e9
        if refusal := self._first_error(records, session.engine.is_too_long):
            return self._skip_from(prefill, "too_long", refusal)
        if drive.meter["failed"]:
            if self._first_error(records, lambda error: error.startswith("HTTP 401")):
                raise session.client.refused_key(401)
            # Before the samples are stored: a server's death must not spoil the prefill cell that it had finished.
            self._stop_if_dead(point)
        if any(p.cell_id == prefill.cell_id and not p.skipped for p in self._plan.points):
            self._store_prefill(prefill, records, sampler.samples, announce=point.phase == "prefill")

    def _store_prefill(self, point: Point, fresh: Records, samples: list[Sample], *, announce: bool) -> None:
        writer, cell_id = self._writer, point.cell_id
        keep = self._status(point) in _FINAL or point not in self._pending
        with writer.recording(cell_id, append=keep) as write:
            for batch in fresh:
                write(batch.arrow)
        earlier = writer.samples(cell_id) if keep else []
        number = earlier[-1]["round"] + 1 if earlier else 0
        samples = earlier + [sample | {"round": number} for sample in samples]
        rounds = [list(group) for _, group in groupby(samples, lambda sample: sample["round"])]
        cell = point.row() | analyse_prefill(writer.records(cell_id), rounds, self._session.setup)
        self._session.store(writer, cell, samples)
        if announce:
            self._announce(point, cell)

    def _decode(self, point: Point) -> None:
        session, settings, streams = self._session, self._settings, point.concurrency
        turns = [session.turn(prompt, self._plan.max_tokens) for prompt in self._prompts[:streams]]
        jobs = (Job([turns[stream % len(turns)]]) for stream in range(streams))
        load = session.load(point.cell_id, point.context, streams=streams, repeat=True, connections=streams)
        doubtful = not session.engine.capacity.certain and streams * (point.context + self._plan.max_tokens) > (
            self._plan.limit or 0
        )
        left_s = self._left_s()

        def show(meter: Meter, measured_s: float) -> None:
            session.progress.show(point.label, meter["tokens"], left_s - measured_s)

        session.wait_until_idle()
        interrupted = False
        with (
            self._writer.recording(point.cell_id) as write,
            Sampler(session.instruments, min(max(settings.duration / 10, 0.1), 1.0)) as sampler,
        ):
            try:
                with Drive(session.client, load, jobs, write) as drive:
                    keeper = WindowKeeper(drive, sampler, show, fragile=doubtful)
                    ramp_s = ramp_bound_s(streams, self._cold_ttft_s or 0)
                    window = keeper.hold(ramp_s, settings.duration, settings.precision)
            except KeyboardInterrupt:
                interrupted = True
        if interrupted:
            raise KeyboardInterrupt
        session.next_request_id += drive.meter["started"]
        records = self._writer.records(point.cell_id)
        if drive.meter["failed"]:
            if refusal := self._first_error(records, session.engine.is_overflow):
                return self._skip_from(point, "over_capacity", refusal)
            if refusal := self._first_error(records, session.engine.is_too_long):
                return self._skip_from(point, "too_long", refusal)
            # A window that the server did not live through measured nothing.
            if (trouble := session.trouble()) and trouble.kind != "timeout":
                window = None
        cell = point.row() | analyse_decode(
            records,
            sampler.samples,
            streams,
            (window.start_ns, window.end_ns) if window else None,
            session.setup,
            window.client if window else None,
            self._cold_ttft_s,
            stopped_at=settings.precision if window and window.stopped_early else None,
        )
        session.store(self._writer, cell, sampler.samples)
        self._announce(point, cell)
        if cell["status"] != "failed":
            session.has_answered, self._unanswered = True, 0
        elif session.has_answered:
            self._stop_if_dead(point)
        else:
            raise LlmloadError(f"No request succeeded, so the sweep stopped. {cell['findings'][0]['message']}")

    @staticmethod
    def _first_error(records: Records, matches: Callable[[str], bool]) -> str | None:
        return next((error for batch in records for error in batch.values("error") if error and matches(error)), None)

    def _skip_from(self, point: Point, status: str, refusal: str) -> None:
        """The server refused `point`, so it would refuse every cell that asks for more."""
        skipped = [
            other.skip(status, f"the server refused {point.label}: {refusal}")
            for other in self._pending
            if other.context >= point.context
            and (status == "too_long" or other.concurrency >= point.concurrency)
            and point.phase in ("prefill", other.phase)
        ]
        self._writer.put(*(other.row() for other in skipped))
        gone = {other.cell_id for other in skipped}
        self._pending = [other for other in self._pending if other.cell_id not in gone]
        self._session.progress.say(f"{point.label}: {status.replace('_', ' ')}: {refusal}")

    def _stop_if_dead(self, point: Point) -> None:
        trouble = self._session.trouble()
        # A server that only hangs may come back for the next cell.
        self._unanswered = self._unanswered + 1 if trouble else 0
        if trouble and (trouble.kind != "timeout" or self._unanswered > 2):
            self._fail(point, trouble)
            raise LlmloadError(
                f"The server stopped answering at {point.label}. {str(trouble).partition('. Check')[0]}."
            )

    def _fail(self, point: Point, error: ServerUnreachable) -> None:
        if self._status(point) not in (*_FINAL, "failed"):
            finding = {"code": "request_errors", "message": str(error)}
            self._writer.put(point.row() | {"status": "failed", "findings": [finding]})

    def _announce(self, point: Point, cell: Cell) -> None:
        self._pending.remove(point)
        self._session.progress.finished(f"{point.label}: {summary(cell)}", self._left_s())
