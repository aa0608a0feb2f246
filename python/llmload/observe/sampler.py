"""Samples the server through a cell, on a thread of its own."""

import threading
from dataclasses import dataclass

from llmload.base.cpu import OwnCpu
from llmload.model.server import Sample
from llmload.observe.monitor import Monitor

#: Past this many, every other sample is dropped and the pace halves, so that memory stays flat.
_MOST_SAMPLES = 4096
_FIRST_SAMPLES = 5
#: The longest that a slow server holds up a caller who waits for a sample.
PATIENCE_S = 2.0


@dataclass(frozen=True)
class SamplingPace:
    interval_s: float
    #: A short cell needs its first samples soon; a long one gains little from many.
    later_interval_s: float = 0
    #: If not, the counters are read only when asked for, and the GPUs alone in between.
    counters_throughout: bool = True


class Sampler:
    """Samples at the start, when asked, and at its pace."""

    def __init__(self, monitor: Monitor, pace: SamplingPace, cpu: OwnCpu) -> None:
        self._cpu = cpu
        self._monitor = monitor
        self._pace = pace
        self._interval_s = pace.interval_s
        self._samples: list[Sample] = []
        self._changed = threading.Condition()
        self._asked = 0
        self._answered = 0
        self._stopped = False

    def __enter__(self) -> "Sampler":
        threading.Thread(target=self._run, name="llmload-sampler", daemon=True).start()
        try:
            self.sample_now(PATIENCE_S)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    @property
    def samples(self) -> list[Sample]:
        return list(self._samples)

    @property
    def latest(self) -> Sample | None:
        return self._samples[-1] if self._samples else None

    @property
    def interval_s(self) -> float:
        return self._interval_s

    def sample_now(self, wait_s: float = 0) -> None:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._answered == self._asked, wait_s)

    def _is_wanted(self) -> bool:
        return self._stopped or self._asked > self._answered

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._is_wanted, self._interval_s)
                asked = self._asked
            if self._stopped:
                return
            with_counters = self._pace.counters_throughout or asked > self._answered
            sample = self._monitor.sample(with_counters=with_counters)
            if sample:
                self._keep(sample)
            self._cpu.note()
            with self._changed:
                self._answered = asked
                self._changed.notify_all()

    def _keep(self, sample: Sample) -> None:
        self._samples.append(sample)
        if len(self._samples) > _FIRST_SAMPLES:
            self._interval_s = max(self._interval_s, self._pace.later_interval_s)
        if len(self._samples) > _MOST_SAMPLES:
            self._samples = self._samples[::2]
            self._interval_s *= 2
