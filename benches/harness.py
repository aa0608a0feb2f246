"""Runs the simulator on one core and a client on another, and measures the client from outside."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from llmload.experiments.simulator import simulator

LLMLOAD = Path(sys.executable).with_name("llmload")
CORES = sorted(os.sched_getaffinity(0))
CLIENT_CORE = CORES[0]
SERVER_CORE = CORES[-1]


@dataclass(frozen=True)
class Cost:
    started_ns: int
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


@contextmanager
def pinned(core: int) -> Iterator[None]:
    """Processes started in the block inherit the core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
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


def _peak_kb(pid: int | str) -> int:
    """Of a process and its descendants: AIPerf is a dozen processes."""
    folder = Path(f"/proc/{pid}")
    own = int(re.findall(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[0])
    children = [
        child for task in folder.glob("task/*/children") for child in task.read_text().split()
    ]
    return own + sum(map(_peak_kb, children))


def measure(*command: object) -> Cost:
    """The whole process: its start-up, its analysis and its reports are in the cost."""
    with tempfile.TemporaryFile("w+") as output:
        with pinned(CLIENT_CORE):
            started_ns = time.time_ns()
            process = subprocess.Popen(words(*command), stdout=output, stderr=output)
        peak_kb = 0
        while True:
            has_ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            if has_ended:
                break
            # ru_maxrss would include this process's own memory, from before the exec.
            with suppress(OSError, IndexError):
                peak_kb = max(peak_kb, _peak_kb(process.pid))
            is_young = time.time_ns() - started_ns < 5e8
            time.sleep(0.002 if is_young else 0.02)
        wall_s = (time.time_ns() - started_ns) / 1e9
        process.returncode = status
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(f"{command[0]} failed:\n{text[-2000:]}")
    return Cost(started_ns, wall_s, usage.ru_utime + usage.ru_stime, peak_kb / 1024, text)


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
    url: str, out: Path, streams: int, requests: int, tokens: int, *more: object
) -> Cost:
    load = flags(concurrency=streams, requests=requests, prompt_tokens=64, max_tokens=tokens)
    return measure(LLMLOAD, "run", url, *load, "--out", out, *more)


def result(
    what: str,
    value: float,
    unit: str = "",
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    target = ""
    if at_most is not None:
        target = f"target ≤ {at_most:,}: {'met' if value <= at_most else 'MISSED'}"
    elif at_least is not None:
        target = f"target ≥ {at_least:,}: {'met' if value >= at_least else 'MISSED'}"
    figure = f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.4g}"
    print(f"  {what:<54}{figure:>11} {unit:<6}{target}".rstrip(), flush=True)
