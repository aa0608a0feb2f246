"""Reads the server's counters and the GPUs through a cell, on a thread of its own."""

import threading
from contextlib import suppress
from dataclasses import asdict

from llmload import _core
from llmload.analysis.server import Sample
from llmload.engines.base import Counters, Engine
from llmload.errors import ServerUnreachable
from llmload.server.gpus import GpuSource

#: Past this many, every other sample is dropped and the pace halves, so that memory stays flat.
_MOST_SAMPLES = 4096
_FIRST_SAMPLES = 5


class Instruments:
    def __init__(self, engine: Engine, gpus: GpuSource | None) -> None:
        self._engine, self.gpus = engine, gpus
        #: Why the counters are no longer read, if they are not.
        self.given_up: str | None = None

    def counters(self) -> Counters | None:
        try:
            return None if self.given_up else self._engine.read_counters()
        except ServerUnreachable as error:
            if error.kind == "limit":
                self.given_up = str(error)
            return None

    def sample(self, *, counters: bool = True) -> Sample | None:
        read = self.counters() if counters else None
        now = _core.now_ns()
        sample = asdict(read or Counters(now, now))
        with suppress(ServerUnreachable):
            if self.gpus:
                sample |= {"gpus": [asdict(reading) for reading in self.gpus.read()], "gpus_ns": _core.now_ns()}
        return sample if read or "gpus" in sample else None


class Sampler:
    """Samples at the start, on request, and every `interval_s`. A slow server never holds up its caller for long."""

    def __init__(
        self, instruments: Instruments, interval_s: float, *, slowing_to_s: float = 0, counters_throughout: bool = True
    ) -> None:
        self._instruments, self._interval_s, self._throughout = instruments, interval_s, counters_throughout
        self._slowing_to_s = slowing_to_s
        self._samples: list[Sample] = []
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._stopped = False

    def __enter__(self) -> "Sampler":
        threading.Thread(target=self._run, name="llmload-sampler", daemon=True).start()
        self.sample_now(wait_s=2.0)
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    @property
    def samples(self) -> list[Sample]:
        return list(self._samples)

    def sample_now(self, wait_s: float = 0) -> None:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._answered == self._asked, wait_s)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopped or self._asked > self._answered, self._interval_s)
                asked = self._asked
            if self._stopped:
                return
            if sample := self._instruments.sample(counters=self._throughout or asked > self._answered):
                self._samples.append(sample)
            # A short load needs its first samples soon; a long one gains little from many.
            if len(self._samples) > _FIRST_SAMPLES:
                self._interval_s = max(self._interval_s, self._slowing_to_s)
            if len(self._samples) > _MOST_SAMPLES:
                self._samples, self._interval_s = self._samples[::2], self._interval_s * 2
            with self._changed:
                self._answered = asked
                self._changed.notify_all()
