"""How long a sweep and a search keep the user's server."""

import json
from typing import Any

import llmload
from llmload.experiments.simulator import simulator
from llmload.model.cell import Rate

from benches.harness import LLMLOAD, SERVER_CORE, flags, measure, pinned, scratch, server
from benches.output import result

#: Those of the default grid that fit the default simulator's KV cache.
DECODE_CELLS = 33
PRECISION = 0.01

STEP_MS = 10
STEP_MS_A_SEQUENCE = 1
ITL_LIMIT_MS = 32.5


def _is_precise(cell: dict[str, Any]) -> bool:
    margin = Rate(cell["total_tok_s"], cell["total_tok_s_low"], cell["total_tok_s_high"]).margin
    return margin is not None and margin <= PRECISION


def matrix() -> None:
    """The default simulator's whole matrix, with --precision 1%"""
    with pinned(SERVER_CORE), simulator() as default, scratch() as out:
        cost = measure(LLMLOAD, "sweep", default.url, *flags(precision=f"{PRECISION:.0%}", out=out))
        cells = llmload.load(out).cells.to_pylist()
    result("the whole sweep", cost.wall_s, "s", at_most=700)
    precise = sum(_is_precise(cell) for cell in cells if cell["phase"] == "decode")
    result("decode cells whose interval is within 1%", precise, at_least=DECODE_CELLS)


def search() -> None:
    """A search for itl.p50<32.5ms, where a step takes 10 ms + 1 ms a sequence"""
    speeds = flags(
        step_ms=STEP_MS, step_ms_per_seq=STEP_MS_A_SEQUENCE, step_ms_per_ktoken=0, prefill_tok_s=0
    )
    asked = flags(slo=f"itl.p50<{ITL_LIMIT_MS}ms", duration=3, max_tokens=100)
    with server(*speeds) as url, scratch() as out:
        cost = measure(LLMLOAD, "search", url, *asked, "--out", out)
        best = llmload.load(out).info["search"]["best"]
    result("the whole search", cost.wall_s, "s", at_most=60)
    true_answer = int((ITL_LIMIT_MS - STEP_MS) / STEP_MS_A_SEQUENCE)
    result("its answer", best, exactly=true_answer)


def overhead() -> None:
    """The default grid at ten times the speeds of a 119B model on an H200, with 3 s windows"""
    speeds = flags(
        step_ms=0.8, step_ms_per_seq=0.038, step_ms_per_ktoken=0.0018, prefill_tok_s=150_000
    )
    with scratch() as folder:
        truth = folder / "truth.jsonl"
        with server(*speeds, *flags(kv_tokens=1_676_832, truth_log=truth)) as url:
            cost = measure(LLMLOAD, "sweep", url, *flags(duration=3, out=folder / "run"))
        cells = llmload.load(folder / "run").cells.to_pylist()
        # A run stores no request that extends a prompt, so the server tells its time in prefill.
        with truth.open() as lines:
            steps = (line for line in map(json.loads, lines) if line["kind"] == "step")
            prefilling_ns = sum(step["took_ns"] for step in steps if not step["decoding"])
    windows = [cell for cell in cells if cell["window_end_ns"]]
    measuring_ns = sum(cell["window_end_ns"] - cell["window_start_ns"] for cell in windows)
    share = 1 - (measuring_ns + prefilling_ns) / 1e9 / cost.wall_s
    result("time neither measuring nor prefilling", 100 * share, "%", at_most=15)
