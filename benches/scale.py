"""How llmload's cost grows with streams, tokens, requests and rows."""

from pathlib import Path
from statistics import median

import llmload
import numpy as np

from benches.harness import LLMLOAD, closed_loop, flags, measure, scratch, server
from benches.options import Options
from benches.output import result


def _first_request_s(run: Path, started_ns: int) -> float:
    return float(llmload.load(run).cells["window_start_ns"][0].as_py() - started_ns) / 1e9


def streams() -> None:
    """10,000 streams at 5 tok/s each, for 20 s"""
    with server("--pace", 200) as url, scratch() as folder:
        many = closed_loop(url, folder / "many", 10_000, 10_000, 100)
        requests = llmload.load(folder / "many").requests
    firsts = requests["first_token_ns"].to_numpy()
    ends = requests["end_ns"].to_numpy()
    result("streams decoding at once", int((firsts < ends.min()).sum()), at_least=10_000)
    result("tokens lost", 1_000_000 - int(requests["output_tokens"].to_numpy().sum()), at_most=0)
    result("peak memory", many.peak_mb, "MB", at_most=500)


def length() -> None:
    """Ten million tokens against one million, and the report of the ten"""
    with server("--pace", 2) as url, scratch() as folder:
        short = closed_loop(url, folder / "short", 256, 2000, 500)
        long = closed_loop(url, folder / "long", 256, 20_000, 500)
        rendering = measure(LLMLOAD, "report", folder / "long", "--out", folder / "report.html")
    result("peak memory", long.peak_mb / short.peak_mb, "×", at_most=1.2)
    result("CPU", long.cpu_s / short.cpu_s, "×", at_most=12)
    result("rendering the HTML report", rendering.wall_s, "s", at_most=5)


def start() -> None:
    """Start-up"""
    help_s = median(measure(LLMLOAD, "--help").wall_s for _ in range(9))
    result("llmload --help", help_s, "s", at_most=0.15)
    waits = []
    for _ in range(5):
        with server("--pace", 20) as url, scratch() as out:
            waits.append(_first_request_s(out, closed_loop(url, out, 1, 1, 2).started_ns))
    result("start to the first measured request", median(waits), "s", at_most=1)
    with server("--pace", 1) as url, scratch() as out:
        load = flags(concurrency=128, requests=128, prompt_tokens="128k", max_tokens=2)
        cost = measure(LLMLOAD, "run", url, *load, "--out", out)
        last_sent_ns = llmload.load(out).requests["sent_ns"].to_numpy().max()
    sending_s = (last_sent_ns - cost.started_ns) / 1e9
    result("start to having sent 128 prompts of 128K tokens", sending_s, "s", at_most=3)


def rate(options: Options) -> None:
    """An open loop of 2,000 requests a second, for 10 s"""
    lags = []
    rates = []
    for _ in range(options.rounds):
        with server("--pace", 10) as url, scratch() as out:
            load = flags(rate=2000, duration=10, prompt_tokens=128, max_tokens=8)
            measure(LLMLOAD, "run", url, *load, "--out", out)
            run = llmload.load(out)
            lags_ns = run.requests["sent_ns"].to_numpy() - run.requests["due_ns"].to_numpy()
            lags.append(np.quantile(lags_ns, 0.99) / 1e6)
            rates.append(run.cells["achieved_rate"][0].as_py())
    result("achieved rate", median(rates), "req/s")
    result("send lag (sent - due), p99", median(lags), "ms", at_most=1)


def _write_trace(path: Path, rows: int) -> None:
    with path.open("w") as file:
        for row in range(rows):
            sizes = '"input_length": 64, "output_length": 2'
            file.write(f'{{"timestamp": {row / 8}, {sizes}, "hash_ids": [{row}]}}\n')


def trace() -> None:
    """A trace of a million rows, replayed whole at 8,000 a second, against its first tenth"""
    with server("--pace", 1) as url, scratch() as folder:
        _write_trace(folder / "trace.jsonl", 1_000_000)
        replay = [LLMLOAD, "run", url, "--trace", folder / "trace.jsonl", "--trace-unit", "ms"]
        tenth = measure(*replay, "--requests", 100_000, "--out", folder / "tenth")
        whole = measure(*replay, "--out", folder / "whole")
        replayed = llmload.load(folder / "whole").cells["completed_requests"][0].as_py()
        start_s = _first_request_s(folder / "whole", whole.started_ns)
    result("rows replayed", replayed, at_least=1_000_000)
    result("start to the first request", start_s, "s", at_most=5)
    result("peak memory", whole.peak_mb / tenth.peak_mb, "×", at_most=1.2)
