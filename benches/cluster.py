"""What `--ray` costs the user's own machine."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import llmload
import msgspec
from llmload.analysis.judge import judge
from llmload.model.cell import Cell
from llmload.store.layout import CellFiles
from llmload.store.reader import read_observation

from benches import namespaces, processes, replay
from benches.harness import LLMLOAD, flags, measure, scratch, server
from benches.output import remark, result

_PACE_MS = 20
#: At 50 tok/s each, the replay's copies of this many make just over ten million.
_RECORDED_STREAMS = 800
_LOAD = flags(prompt_tokens=64, max_tokens="uniform:256:768")
_SHORT_S, _LONG_S = 30, 120
#: As the program sets it for itself.
_ARROW = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


def _replayed(what: str, cell_id: str, *command: object) -> float:
    """Returns the peak memory."""
    with scratch() as folder:
        with server("--pace", _PACE_MS) as url:
            streams = flags(concurrency=_RECORDED_STREAMS, out=folder / "one")
            measure(LLMLOAD, command[0], url, *command[1:], *streams)
        seen = read_observation(CellFiles(folder / "one", cell_id))
        replay.record(seen, folder)
        cost = measure(sys.executable, "-m", "benches.replay", folder, environment=_ARROW)
        told = (folder / "result.json").read_bytes()
        one = judge(seen)
    cell, after_s = msgspec.json.decode(told, type=tuple[Cell, float])
    assert cell.measured_s and cell.total_tok_s and one.total_tok_s
    remark(f"{what}: {cell.status} ({', '.join(cell.codes)})")
    rate = cell.steady_tok_s or cell.total_tok_s
    result("  tokens a second", rate, at_least=10_000_000)
    result(
        "  CPU to receive, store and judge / its time", cost.cpu_s / cell.measured_s, "×", at_most=1
    )
    result("  from the last record to the verdict / its time", after_s / cell.measured_s, "×")
    pairs = {
        "rate": (rate / replay.COPIES, one.steady_tok_s or one.total_tok_s),
        "time between tokens": (cell.itl_ms, one.itl_ms),
        "p99 of gaps": (cell.latency("gap").p99, one.latency("gap").p99),
        "freeze": (cell.freeze_ms, one.freeze_ms),
    }
    for name, (thinned, whole) in pairs.items():
        assert thinned and whole
        result(f"  {name}, thinned against whole", abs(thinned / whole - 1) * 100, "%")
    result("  memory", cost.peak_mb, "MB")
    return cost.peak_mb


def machines() -> None:
    """64 machines at ten million tok/s, each playing the records of one real one"""
    window = flags(contexts=64, prompts="shared")
    for kind, cell_id, command in [
        ("load", f"load-{_RECORDED_STREAMS}", ("run", *_LOAD)),
        ("decode window", f"decode-64-{_RECORDED_STREAMS}", ("sweep", *window)),
    ]:
        short_mb, long_mb = (
            _replayed(f"A {kind} of {seconds} s", cell_id, *command, "--duration", seconds)
            for seconds in (_SHORT_S, _LONG_S)
        )
        result(f"memory, the longer {kind} / the shorter", long_mb / short_mb, "×", at_most=1.2)


class _Use(NamedTuple):
    user_s: float
    workers_s: float
    peak_mb: float
    tok_s: float


def _use(cluster: namespaces.Cluster, url: str, streams: int, seconds: int) -> _Use:
    out = cluster.home / f"run-{streams}-{seconds}"
    load = flags(ray="auto", concurrency=streams, duration=seconds, out=out)
    workers_s: dict[int, float] = {}
    peak_mb = 0.0
    with Path(os.devnull).open("w") as nowhere:
        process = cluster.llmload("run", url, *_LOAD, *load, stdout=nowhere)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(OSError):
            peak_mb = max(peak_mb, processes.peak_mb(process.pid))
            if len(workers_s) < 2:
                hosts = (namespaces.HEAD, namespaces.NODE)
                workers_s = {pid: 0 for host in hosts for pid in cluster.workers(host)}
            workers_s |= {pid: processes.cpu_s(pid) for pid in workers_s}
        time.sleep(0.1)
    _, process.returncode, usage = ended
    if process.returncode:
        sys.exit(f"llmload failed:\n{process.communicate()[1]}")
    tok_s = llmload.load(out).cells["steady_tok_s"][0].as_py()
    return _Use(usage.ru_utime + usage.ru_stime, sum(workers_s.values()), peak_mb, tok_s)


def ray() -> None:
    """A real Ray cluster of two network namespaces: the user's process against the workers'"""
    if os.geteuid():
        remark("Skipped: network namespaces need root.")
        return
    simulated = ("--pace", _PACE_MS, "--kv-tokens", "256m")
    with namespaces.cluster() as cluster, cluster.simulator(*simulated) as url:
        for streams in (500, 3000):
            short, long = (_use(cluster, url, streams, seconds) for seconds in (_SHORT_S, _LONG_S))
            remark(f"{streams:,} streams, at {long.tok_s:,.0f} tok/s")
            more_s = long.user_s - short.user_s
            share = more_s / (long.workers_s - short.workers_s)
            result("  CPU for each further second, user / workers", share * 100, "%", at_most=2)
            result("  the same, as a share of one core", more_s / (_LONG_S - _SHORT_S) * 100, "%")
            whole = long.user_s / long.workers_s
            result(f"  CPU of the whole {_LONG_S} s, with start and report", whole * 100, "%")
            result(
                "  memory, the longer run / the shorter",
                long.peak_mb / short.peak_mb,
                "×",
                at_most=1.2,
            )
