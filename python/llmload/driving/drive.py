"""One load on the core, with jobs fed in ahead of need and records taken out as they come."""

import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from types import TracebackType
from typing import NamedTuple

import pyarrow as pa

from llmload import _core
from llmload.analysis.evidence import ClientUse
from llmload.errors import LlmloadError
from llmload.server.client import Client

TICK_S = 0.025
#: With no more jobs to make, only the progress bar and Ctrl-C wait for a tick.
_FED_TICK_S = 0.1
_MOST_THREADS = 16
#: The threads double when they have been this busy for this long.
_BUSY_SHARE = 0.75
_BUSY_SPELL_NS = 200_000_000
#: How far ahead jobs are made: in time for a schedule, in number for a closed loop, in bytes for both.
_LEAD_NS = 1_000_000_000
_LEAD_JOBS = 256
_LEAD_BYTES = 64 << 20
_MOST_QUEUED_JOBS = 20_000

Meter = dict[str, int]


class Turn(NamedTuple):
    path: str
    #: The body. The text of the conversation's reply i goes between pieces i and i + 1.
    pieces: list[str]
    think_ns: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None


class Job(NamedTuple):
    turns: list[Turn]
    offset_ns: int | None = None


@dataclass(frozen=True)
class Load:
    """The core's load description; `rust/core/src/load.rs` explains each field."""

    cell_id: str
    timeout_ns: int
    first_request_id: int = 0
    streams: int | None = 1
    repeat: bool = False
    scheduled: bool = False
    connections: int = 1
    warmup_ns: int = 0
    send_for_ns: int | None = None
    min_requests: int = 0
    max_requests: int | None = None
    tokens_per_chunk: float = 1.0
    workers: int = 1
    max_workers: int = 1


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def most_workers(streams: int | None) -> int:
    return min(usable_cores(), _MOST_THREADS, streams or _MOST_THREADS)


class Drive:
    """Leaving the block closes every connection, and hands the last records to `sink`."""

    def __init__(self, client: Client, load: Load, jobs: Iterable[Job], sink: Callable[[pa.RecordBatch], None]) -> None:
        self.load, self._jobs, self._sink = load, iter(jobs), sink
        self._driver = _core.Driver(client.core, json.dumps(asdict(load)))
        self._last_offset_ns = 0
        self._feeding = True
        self.meter = self.at_start = self._read_meter()
        self.ended = False
        self._workers, self._at_spell_start = load.workers, self.meter
        #: A fault in the source of jobs. It ends the sending, and the open requests still finish.
        self.source_error: LlmloadError | None = None

    def __enter__(self) -> "Drive":
        self._feed(0)
        self.meter = self.at_start = self._at_spell_start = self._read_meter()
        self._driver.begin()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._driver.cancel()
        while not self._driver.wait(TICK_S):
            pass
        self.meter = self._read_meter()
        while (batch := self._driver.take(partial=True)) is not None:
            self._sink(batch)

    def tick(self, seconds: float | None = None) -> Meter:
        """Waits, with the GIL free, for that long or until the load ends."""
        started = self.meter["started"]
        if seconds is None:
            seconds = TICK_S if self._feeding or not self.at_start["start_ns"] else _FED_TICK_S
        try:
            self.ended = self._driver.wait(max(seconds, 0))
        except OSError as error:
            raise LlmloadError(f"The load could not run: {error}. Check `ulimit -n` and `ulimit -u`.") from None
        self.meter = self._read_meter()
        if not self.at_start["start_ns"] and not self.ended:
            self.at_start = self.meter
        self._add_workers_if_busy()
        self._feed(self.meter["started"] - started)
        while (batch := self._driver.take(partial=False)) is not None:
            self._sink(batch)
        return self.meter

    def _add_workers_if_busy(self) -> None:
        if self.meter["now_ns"] - self._at_spell_start["now_ns"] >= _BUSY_SPELL_NS:
            if self.use_since(self._at_spell_start).cpu_share > _BUSY_SHARE:
                self._workers = min(2 * self._workers, self.load.max_workers)
                self._driver.set_workers(self._workers)
            self._at_spell_start = self.meter

    def stop_sending(self) -> None:
        self._feeding = False
        self._driver.stop_sending()

    def use_since(self, earlier: Meter) -> ClientUse:
        spent = {name: value - earlier[name] for name, value in self.meter.items()}
        elapsed_ns = max(spent["now_ns"], 1)
        return ClientUse(
            elapsed_ns / 1e9,
            spent["cpu_ns"] / elapsed_ns / self._workers,
            spent["stalled_ns"] / 1e9,
            spent["read_wait_ns"] / spent["stamped_reads"] / 1e6 if spent["stamped_reads"] else None,
            self._workers,
        )

    def _read_meter(self) -> Meter:
        return self._driver.meter() | {"cpu_ns": time.process_time_ns()}

    def _feed(self, just_started: int) -> None:
        meter = self.meter
        jobs, size = meter["queued_jobs"], meter["queued_bytes"]
        elapsed_ns = meter["now_ns"] - meter["start_ns"] if meter["start_ns"] else 0
        # Every stream gets its first job, and one is ready to follow it, however large they are.
        least = 8 if self.load.scheduled else (self.load.streams or 1) + 1
        enough = _MOST_QUEUED_JOBS if self.load.scheduled else least + max(_LEAD_JOBS, 16 * just_started)
        while self._feeding and (
            jobs < least or (jobs < enough and size < _LEAD_BYTES and self._last_offset_ns < elapsed_ns + _LEAD_NS)
        ):
            try:
                job = next(self._jobs, None)
            except LlmloadError as error:
                job, self.source_error = None, error
            if job is None:
                self._feeding = False
                self._driver.close()
                return
            self._driver.submit(job.offset_ns, job.turns)
            self._last_offset_ns = job.offset_ns or 0
            if meter["start_ns"] and self._last_offset_ns > elapsed_ns + _LEAD_NS // 2 and hasattr(os, "sched_yield"):
                # On a shared core, a request that is due must not wait for jobs that are not.
                os.sched_yield()
            jobs += 1
            size += sum(len(piece) for turn in job.turns for piece in turn.pieces)
