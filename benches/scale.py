"""How llmload's cost grows with streams, tokens, requests and rows."""

import time
from pathlib import Path
from statistics import median

import llmload
import numpy as np
from llmload.workloads.prompts.text import Prose
from llmload.workloads.prompts.writer import PromptWriter

from benches.harness import LLMLOAD, closed_loop, flags, measure, result, scratch, server


def _first_request_s(run: Path, started_ns: int) -> float:
    return (llmload.load(run).cells["window_start_ns"][0].as_py() - started_ns) / 1e9


def streams() -> None:
    """10,000 streams at 5 tok/s each, for 20 s"""
    with server("--pace", 200) as url, scratch() as folder:
        few = closed_loop(url, folder / "few", 1000, 1000, 100)
        many = closed_loop(url, folder / "many", 10_000, 10_000, 100)
        requests = llmload.load(folder / "many").requests
    firsts = requests["first_token_ns"].to_numpy()
    ends = requests["end_ns"].to_numpy()
    result("streams decoding at once", int((firsts < ends.min()).sum()), at_least=10_000)
    result("tokens lost", 1_000_000 - int(requests["output_tokens"].to_numpy().sum()), at_most=0)
    result("peak memory", many.peak_mb, "MB", at_most=500)
    result("CPU, against 1,000 streams", many.cpu_s / few.cpu_s, "×", at_most=12)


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
    began = time.perf_counter()
    writer = PromptWriter(Prose(0), 0)
    prompts = {writer.write(str(stream), 128 * 1024).text for stream in range(128)}
    making_s = time.perf_counter() - began
    result(f"making {len(prompts)} prompts of 128K tokens", making_s, "s", at_most=2)


def rate() -> None:
    """An open loop of 2,000 requests a second, for 10 s"""
    lags = []
    rates = []
    for _ in range(3):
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


def overhead() -> None:
    """The default grid at ten times the speeds of a 119B model on an H200, with 3 s windows"""
    speeds = flags(
        step_ms=0.8, step_ms_per_seq=0.038, step_ms_per_ktoken=0.0018, prefill_tok_s=150_000
    )
    with server(*speeds, "--kv-tokens", 1_676_832) as url, scratch() as out:
        cost = measure(LLMLOAD, "sweep", url, "--duration", 3, "--out", out)
        run = llmload.load(out)
        requests = run.requests.select(["cell_id", "sent_ns", "end_ns"]).to_pylist()
    windows = [cell for cell in run.cells.to_pylist() if cell["window_end_ns"]]
    prefills = [request for request in requests if request["cell_id"].startswith("prefill")]
    measuring_ns = sum(cell["window_end_ns"] - cell["window_start_ns"] for cell in windows)
    prefilling_ns = sum(request["end_ns"] - request["sent_ns"] for request in prefills)
    share = 1 - (measuring_ns + prefilling_ns) / 1e9 / cost.wall_s
    result("time neither measuring nor prefilling", 100 * share, "%", at_most=15)
