"""A load test from its settings to its run directory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import pyarrow as pa

from llmload import limits
from llmload.analysis.load import Loop, analyse_load
from llmload.driving.drive import Drive, Job
from llmload.driving.progress import Progress
from llmload.driving.sampler import Sampler
from llmload.driving.session import Session
from llmload.errors import LlmloadError
from llmload.reports import cells as fmt
from llmload.store.run import Run
from llmload.store.writer import Cell, RunWriter, check_free
from llmload.units import show_count, show_duration
from llmload.workloads.arrivals import offsets_ns
from llmload.workloads.dataset_source import FromDataset
from llmload.workloads.datasets import Dataset
from llmload.workloads.settings import RunSettings, WorkloadSettings
from llmload.workloads.source import Source
from llmload.workloads.synthetic import Synthetic
from llmload.workloads.trace_source import FromTrace
from llmload.workloads.traces import Trace

S = TypeVar("S", bound=WorkloadSettings)
_DEFAULT_DURATION_S = 30.0
_GAMMA_BURSTINESS = 2.0
#: An open loop starts with connections for this much of its schedule, and opens more as it needs them.
_CONNECTED_AHEAD_S = 0.25
_MOST_CONNECTED_AHEAD = 512


@dataclass(frozen=True)
class Step:
    """One cell to measure. With neither a concurrency nor a rate, a trace keeps its own schedule."""

    concurrency: int | None = None
    rate: float | None = None
    duration_s: float | None = None
    min_requests: int = 0
    max_requests: int | None = None
    warmup_s: float = 0
    max_in_flight: int | None = None

    def arrivals(self, turns: int) -> tuple[int, int]:
        """How many conversations an open loop starts in its warm-up, and after it; 0 if a file decides."""
        rate = self.rate or 0
        stops = [self.duration_s and max(self.duration_s * rate, self.min_requests / turns)]
        stops.append(self.max_requests and self.max_requests / turns)
        return round(self.warmup_s * rate), round(min(filter(None, stops), default=0))

    def row(self) -> Cell:
        name = f"{self.concurrency}" if self.concurrency else f"rate-{self.rate:g}" if self.rate else "trace"
        return {"cell_id": f"load-{name}", "phase": "load", "concurrency": self.concurrency, "rate": self.rate}


def _open_source(settings: WorkloadSettings) -> Source:
    if settings.dataset:
        return FromDataset(settings, Dataset(settings.dataset, settings.turns))
    if settings.trace:
        return FromTrace(settings, Trace(settings.trace, settings.trace_unit))
    return Synthetic(settings)


class LoadCommand(Generic[S]):
    """What `run` and `search` share. Each says which steps to measure."""

    name: str

    def __init__(self, settings: S, progress: Progress) -> None:
        self.settings = settings
        check_free(settings.out)
        self.source = _open_source(settings)
        self.session = Session(settings, progress)
        self.source.fit(self.session)
        self.writer: RunWriter | None = None
        self._cells_run = 0

    def measure_all(self, writer: RunWriter) -> None:
        raise NotImplementedError

    def method(self) -> dict[str, str | None]:
        settings = self.settings
        think = f", {show_duration(settings.think_time)} apart" if settings.think_time else ""
        return {
            "Workload": self.source.describe(),
            "Turns": f"Up to {settings.turns}{think}" if settings.turns > 1 else None,
            "Warm-up": f"{show_duration(settings.warmup)}, left out" if settings.warmup else None,
            "Objectives": ", ".join(map(str, settings.slo)) or None,
        }

    def run(self) -> Run:
        session = self.session
        session.prepare()
        self.source.fit(session)
        info = {"command": self.name, **session.describe(), "method": self.method()}
        self.writer = RunWriter.create(self.settings.out, info, session.client.secrets.scrub)
        session.progress.say(f"{self.source.describe()}.")
        with session.writing(self.writer):
            self.measure_all(self.writer)
        return Run(self.writer.path)

    def _drive(self, step: Step, cell_id: str, sink: Callable[[pa.RecordBatch], None]) -> Drive:
        settings = self.settings
        self._cells_run += 1
        own_schedule = not (step.concurrency or step.rate)
        endless = not own_schedule and bool(step.duration_s or step.max_requests)
        jobs = self.source.jobs(f"{cell_id}/{self._cells_run}", endless=endless, scheduled=own_schedule)
        if step.max_requests and not step.warmup_s:
            jobs = islice(jobs, step.max_requests)
        if step.rate:
            burstiness = settings.burstiness or _GAMMA_BURSTINESS
            spells = step.arrivals(settings.turns)
            offsets = offsets_ns(settings.arrivals or "poisson", step.rate, burstiness, settings.seed, spells)
            jobs = (Job(job.turns, offset) for job, offset in zip(jobs, offsets, strict=False))
        ahead = min(1 + int((step.rate or 0) * _CONNECTED_AHEAD_S), _MOST_CONNECTED_AHEAD)
        streams = step.concurrency or step.max_in_flight
        load = self.session.load(
            cell_id,
            self.source.longest_prompt,
            streams=streams,
            scheduled=not step.concurrency,
            connections=min(step.concurrency or ahead, streams or ahead, step.max_requests or limits.MAX_STREAMS),
            warmup_ns=int(step.warmup_s * 1e9),
            send_for_ns=int(step.duration_s * 1e9) if step.duration_s else None,
            min_requests=step.min_requests,
            max_requests=step.max_requests,
        )
        return Drive(self.session.client, load, jobs, sink)

    def measure(self, writer: RunWriter, step: Step) -> Cell:
        """An interrupted cell keeps its rows, and the figures of what it has."""
        session, cell = self.session, step.row()
        session.wait_until_idle()
        interrupted = False
        with writer.recording(cell["cell_id"]) as write, Sampler(session.instruments, 0.5, slowing_to_s=2.0) as sampler:
            drive = self._drive(step, cell["cell_id"], write)
            try:
                with drive:
                    self._follow(drive, step, fmt.label(cell))
                sampler.sample_now(wait_s=2.0)
            except KeyboardInterrupt:
                interrupted = True
        session.next_request_id += drive.meter["started"]
        records = writer.records(cell["cell_id"])
        for note in self.source.finish_cell(sum(int((batch["turn"] == 1).sum()) for batch in records)):
            session.note(note)
        if drive.meter["started"]:
            loop = Loop(drive.meter["start_ns"] + drive.load.warmup_ns, step.concurrency, self.settings.slo)
            cell |= analyse_load(records, sampler.samples, loop, session.setup, drive.use_since(drive.at_start))
            if too_long := sum(
                bool(error and session.engine.is_too_long(error)) for b in records for error in b.values("error")
            ):
                session.note(f"The server refused {show_count(too_long, 'request')} as too long for the model.")
        else:
            cell |= {"status": "failed", "findings": [{"code": "no_tokens", "message": "No request was sent."}]}
        trouble = session.trouble() if drive.meter["failed"] and not interrupted else None
        is_dead = trouble is not None and trouble.kind != "timeout"
        if interrupted or is_dead or drive.source_error:
            cell["status"] = "interrupted" if interrupted else "failed"
        session.store(writer, cell, sampler.samples)
        if interrupted:
            raise KeyboardInterrupt
        if drive.source_error:
            raise drive.source_error
        if is_dead:
            raise LlmloadError(f"The server stopped answering. {trouble}")
        session.progress.say(f"{fmt.label(cell)}: {fmt.summary(cell)}")
        return cell

    def _follow(self, drive: Drive, step: Step, label: str) -> None:
        checked_failures, checked_ns = 0, 0
        while not drive.ended:
            meter = drive.tick()
            elapsed_s, done = (meter["now_ns"] - meter["start_ns"]) / 1e9, meter["completed"] + meter["failed"]
            wanted = step.max_requests or step.min_requests
            by_count = elapsed_s * max(wanted - done, 0) / done if wanted and done else None
            by_time = (
                max(step.duration_s + step.warmup_s - elapsed_s, 0) if step.duration_s and meter["start_ns"] else None
            )
            known = [left for left in (by_count, by_time) if left is not None]
            left_s = (min if step.max_requests else max)(known, default=None)
            self.session.progress.show(f"{label}, {done:,} done", meter["tokens"], left_s)
            # A dead server would otherwise be sent the whole of a long schedule.
            if meter["failed"] > checked_failures and not meter["decoding"] and meter["now_ns"] - checked_ns > 2e9:
                checked_failures, checked_ns = meter["failed"], meter["now_ns"]
                if (trouble := self.session.trouble(patience_s=0.25)) and trouble.kind == "connect":
                    drive.stop_sending()


class RunCommand(LoadCommand[RunSettings]):
    name = "run"

    def __init__(self, given: Mapping[str, Any], progress: Progress) -> None:
        settings = RunSettings.read(given)
        limits.allow_open_files(max(settings.concurrency or [settings.max_in_flight or 0]))
        super().__init__(settings, progress)

    def _duration_s(self) -> float | None:
        settings = self.settings
        return settings.duration or (
            None if settings.requests or settings.dataset or settings.trace else _DEFAULT_DURATION_S
        )

    def method(self) -> dict[str, str | None]:
        settings, duration_s = self.settings, self._duration_s()
        loop = f"Open loop, {settings.arrivals or 'poisson'} arrivals" if settings.rate else "Closed loop"
        cap = f", at most {settings.max_in_flight:,} in flight" if settings.max_in_flight else ""
        stops = [
            settings.requests and show_count(settings.requests, "request"),
            duration_s and show_duration(duration_s),
        ]
        return super().method() | {
            "Schedule": ("The trace's own" if settings.replays else loop) + cap,
            "Sending stops after": " or ".join(stop for stop in stops if stop) or "The whole file",
        }

    def measure_all(self, writer: RunWriter) -> None:
        settings = self.settings
        loads: list[tuple[int | None, float | None]] = [(None, rate) for rate in settings.rate or []]
        loads += [(concurrency, None) for concurrency in settings.concurrency or []]
        for concurrency, rate in loads or [(None if settings.replays else 1, None)]:
            # Requests of the warm-up may outlast --duration, and leave none to measure.
            stop = self._duration_s(), (concurrency or 0) if settings.warmup else 0, settings.requests
            self.measure(writer, Step(concurrency, rate, *stop, settings.warmup or 0, settings.max_in_flight))
