"""Runs a server on one core and a client on another, and measures the client from outside."""

import itertools
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from llmload.experiments.simulator import simulator

from benches import processes

LLMLOAD = Path(sys.executable).with_name("llmload")
CORES = sorted(os.sched_getaffinity(0))
CLIENT_CORE = CORES[0]
SERVER_CORE = CORES[-1]
#: Where a container forbids io_uring, llmload runs as it does with this.
ONLY_EPOLL = {"LLMLOAD_IO": "epoll"}
_SAMPLE_EVERY_S = 0.01
#: Reading /proc takes long enough to disturb what is measured.
_SAMPLES_A_MEMORY_READING = 5


class CpuSample(NamedTuple):
    #: By the wall clock.
    at: float
    client_s: float
    server_s: float


@dataclass(frozen=True)
class Cost:
    """The whole process's: its start-up, its analysis and its reports are in it."""

    started_ns: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    samples: list[CpuSample]

    def cpu_between(self, start: float, end: float) -> tuple[float, float]:
        """The client's and the server's CPU seconds between two times of the wall clock."""
        times, client, server = np.array(self.samples).T
        client_s, server_s = (np.ptp(np.interp([start, end], times, of)) for of in (client, server))
        return float(client_s), float(server_s)


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Processes started in the block inherit the cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def server(*settings: object) -> Iterator[str]:
    with pinned(SERVER_CORE), simulator("--kv-tokens", "256m", *settings) as started:
        yield started.url


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def measure(
    *command: object,
    cores: Collection[int] = (CLIENT_CORE,),
    environment: Mapping[str, str] | None = None,
    server_pids: Sequence[int] = (),
) -> Cost:
    """Runs a client to its end. `environment` is added to ours."""
    with tempfile.TemporaryFile("w+") as output:
        with pinned(*cores):
            started_ns = time.time_ns()
            process = subprocess.Popen(
                words(*command),
                stdout=output,
                stderr=output,
                env={**os.environ, **(environment or {})},
            )
        samples, peak_mb = _watch(process.pid, server_pids)
        wall_s = (time.time_ns() - started_ns) / 1e9
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command[0]} failed:\n{output.read()[-2000:]}")
    cpu_s = usage.ru_utime + usage.ru_stime
    samples.append(_sample(cpu_s, server_pids))
    return Cost(started_ns, wall_s, cpu_s, peak_mb, samples)


def _sample(client_s: float, server_pids: Sequence[int]) -> CpuSample:
    return CpuSample(time.time(), client_s, sum(map(processes.cpu_s, server_pids)))


def _watch(pid: int, server_pids: Sequence[int]) -> tuple[list[CpuSample], float]:
    """Its CPU over time and its peak memory, once it has ended."""
    samples = [_sample(0, server_pids)]
    peak_mb = 0.0
    family = [pid]
    looks = itertools.count()
    ending = os.pidfd_open(pid)
    while not select.select([ending], [], [], _SAMPLE_EVERY_S)[0]:
        # A process or a thread may end while it is read.
        with suppress(OSError):
            if next(looks) % _SAMPLES_A_MEMORY_READING == 0:
                family = processes.family(pid)
                peak_mb = max(peak_mb, sum(map(processes.peak_mb, family)))
            samples.append(_sample(sum(map(processes.cpu_s, family)), server_pids))
    os.close(ending)
    return samples, peak_mb


def words(*command: object) -> list[str]:
    return [str(word) for word in command]


def flags(**values: object) -> list[object]:
    """`max_tokens=8` gives `--max-tokens 8`, and True a bare flag."""
    written: list[object] = []
    for name, value in values.items():
        written.append("--" + name.replace("_", "-"))
        if value is not True:
            written.append(value)
    return written


def closed_loop(
    url: str,
    out: Path,
    streams: int,
    requests: int,
    tokens: int,
    *more: object,
    environment: Mapping[str, str] | None = None,
) -> Cost:
    load = flags(concurrency=streams, requests=requests, prompt_tokens=64, max_tokens=tokens)
    return measure(LLMLOAD, "run", url, *load, "--out", out, *more, environment=environment)
