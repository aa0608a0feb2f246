"""The figures of a prefill cell, from its cold samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from llmload.analysis import server, thresholds
from llmload.analysis.distribution import Distribution
from llmload.analysis.evidence import Evidence, Setup
from llmload.analysis.findings import verdict
from llmload.analysis.interval import relative_margin, total_columns
from llmload.analysis.records import Records


def analyse_prefill(records: Records, rounds: Sequence[Sequence[server.Sample]], setup: Setup) -> dict[str, Any]:
    """`rounds` holds the server's samples around each round of warming."""
    e = Evidence(setup, streams=1)
    for batch in records:
        e.read(batch, final_counts_suffice=True)
    # One token a request is too few to say anything about the output.
    e.estimated_replies, e.short_reply = 0, None

    def column(name: str) -> Any:
        return records.gather(lambda batch: batch[name][batch.equals("outcome", "completed")])

    first, sent, counted = column("first_token_ns"), column("sent_ns"), column("prompt_tokens")
    if not len(sent):
        return verdict(e, measured=False)
    # If a parser swallowed the one token and nothing counted it, the end of the request stops the clock.
    ttft_ms = np.maximum(np.where(first > 0, first, column("end_ns")) - sent, 1) / 1e6
    sizes = np.where(counted > 0, counted, column("intended_prompt_tokens"))
    e.prompt_sizes_unknown = not (counted.all() or setup.prompts_calibrated)

    cached = column("cached_tokens")
    if not cached.any() and (hits := sum(server.rise(samples, "cached_tokens") or 0 for samples in rounds)):
        cached = np.full(len(sizes), hits / len(sizes))
    allowed = setup.template_tokens + np.maximum(thresholds.WARM_SHARE * sizes, thresholds.PROMPT_TOLERANCE_TOKENS)
    e.warm_samples, e.cached_share = int((cached > allowed).sum()), float((cached / sizes).max())
    if not setup.gauges_lag:
        e.foreign_requests = max((server.foreign_requests(records, samples, least=2) for samples in rounds), default=0)

    speeds, spread = sizes / ttft_ms * 1e3, Distribution()
    spread.add(ttft_ms)
    speed = float(np.median(speeds))
    latest = rounds[-1] if rounds else []
    figures = {
        **total_columns(speed, relative_margin(speeds)),
        "prompt_tokens": round(float(np.median(sizes))),
        "ttft_ms": float(np.median(ttft_ms)),
        **spread.columns("ttft"),
        "completed_requests": len(sizes),
        "failed_requests": e.errors.total(),
        # The readings before and after a round are of an idle GPU.
        **server.read_gpus(e, latest[1:-1], speed),
    }
    return figures | verdict(e, measured=True) | e.client_columns()
