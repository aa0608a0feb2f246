"""The tool's results as cells.

Its file has sums and no records, so they become facts here, and go straight to the verdict.
"""

from collections import Counter

from llmload.analysis import thresholds
from llmload.analysis.facts import (
    Chunks,
    ClientUse,
    ColdStart,
    Decoding,
    Errors,
    Estimates,
    ForeignRequests,
    Preemptions,
    Repetition,
    ShortReplies,
    Silence,
    Stall,
    TokenCounts,
    Unknown,
    WarmSamples,
    WrongPrompts,
)
from llmload.analysis.requests import is_wrong_size
from llmload.analysis.verdict import NO_TOKEN_ARRIVED, Summary, give_verdict
from llmload.base.jsonvalue import JsonObject, as_count
from llmload.importers.llm_inference_bench.unmeasured import skipped_by_hand, unmeasured_cell
from llmload.importers.llm_inference_bench.values import figure, milliseconds
from llmload.model.cell import Cell, Percentiles, Place, TokenBasis
from llmload.model.observation import Calibration
from llmload.model.server import EngineTraits

#: The tool reads the server's counter a moment apart from its own count.
_SAMPLING_SLACK_S = 0.1
_NOT_IN_THE_FILE = "The imported file has no evidence of it. Measure with llmload to check it."
_NEVER_KNOWN_IN_DECODE = (
    Chunks,
    ClientUse,
    ColdStart,
    Preemptions,
    Repetition,
    ShortReplies,
    Stall,
    WrongPrompts,
)


def _unknown(kind: type) -> Unknown:
    return Unknown(kind, _NOT_IN_THE_FILE)


def _finished(cell: Cell, facts: list[object]) -> Cell:
    why_unmeasured = None if cell.total_tok_s else NO_TOKEN_ARRIVED
    return give_verdict(Summary(cell, facts, why_unmeasured))


def prefill_cell(context: int, row: JsonObject, *, server_gave_usage: bool) -> Cell:
    place = Place("prefill", context, 1)
    if row.get("samples") == 0 and not figure(row, "tok_per_sec"):
        return skipped_by_hand(place)
    if unmeasured := unmeasured_cell(place, row, row.get("tok_per_sec")):
        return unmeasured
    samples = as_count(row.get("samples")) or 1
    cell = place.cell("valid")
    cell.prompt_tokens = as_count(row.get("prompt_tokens"))
    cell.total_tok_s = figure(row, "tok_per_sec")
    cell.ttft_ms = milliseconds(row, "ttft_seconds", "prefill_seconds")
    cell.completed_requests = samples
    # With no count from the server, the tool writes the size that it aimed at.
    was_counted = server_gave_usage or cell.prompt_tokens not in (None, context)
    if was_counted or figure(row.get("server_validation"), "prompt_tokens"):
        cell.token_basis = "usage"

    cached_share = (figure(row.get("server_validation"), "cached_tokens") or 0) / max(context, 1)
    is_warm = cached_share > thresholds.WARM_SHARE
    facts: list[object] = [
        WarmSamples(samples, int(is_warm), cached_share),
        _unknown(ForeignRequests),
    ]
    if cell.prompt_tokens and is_wrong_size(float(context), float(cell.prompt_tokens)):
        facts.append(WrongPrompts(samples, meant=context, counted=cell.prompt_tokens))
    return _finished(cell, facts)


def decode_cell(row: JsonObject) -> Cell:
    context = int(figure(row, "context_tokens") or 0)
    streams = int(figure(row, "concurrency") or 0)
    if not streams:
        raise ValueError("a result has no concurrency")
    place = Place("decode", context, streams)
    if unmeasured := unmeasured_cell(place, row, row["aggregate_tps"]):
        return unmeasured
    cell = place.cell("valid")
    cell.prompt_tokens = as_count(row.get("input_seq_len_avg"))
    cell.total_tok_s = figure(row, "aggregate_tps")
    cell.per_request_tok_s = figure(row, "output_tps_per_user_p50", "per_request_avg_tps")
    cell.ttft_ms = milliseconds(row, "ttft_p50", "ttft_avg")
    cell.latencies["ttft"] = Percentiles(
        p50=milliseconds(row, "ttft_p50"),
        p90=milliseconds(row, "ttft_p90"),
        p99=milliseconds(row, "ttft_p99"),
    )
    cell.itl_ms = milliseconds(row, "inter_token_latency_p50", "inter_token_latency_avg")
    cell.active_requests = figure(row, "avg_running_reqs", "effective_concurrency")
    cell.completed_requests = as_count(row.get("completed_request_count")) or 0
    cell.failed_requests = as_count(row.get("num_errors")) or 0
    cell.output_tokens = as_count(row.get("client_output_tokens") or row.get("total_tokens"))
    cell.measured_s = figure(row, "measurement_seconds", "wall_time")
    cell.server_tok_s = figure(row, "server_gen_throughput")
    cell.server_tokens = as_count(row.get("server_output_tokens"))
    cell.client_tokens = as_count(row.get("client_output_tokens"))
    cell.acceptance = figure(row, "server_spec_accept_rate")
    cell.token_basis = _token_basis(cell, row, streams)
    return _finished(cell, _decode_facts(cell, row, streams))


def _token_basis(cell: Cell, row: JsonObject, streams: int) -> TokenBasis | None:
    source = str(row.get("aggregate_source"))
    counts = _token_counts(cell, streams)
    if "prometheus" in source or (counts and _agree(counts)):
        return "counter"
    if "chunk" in source:
        return "estimate"
    return "usage" if "usage" in source else None


def _agree(counts: TokenCounts) -> bool:
    least = counts.ours_at_least * (1 - thresholds.COUNT_TOLERANCE)
    return least <= counts.server <= counts.ours_at_most * (1 + thresholds.COUNT_TOLERANCE)


def _decode_facts(cell: Cell, row: JsonObject, streams: int) -> list[object]:
    failures = cell.failed_requests or 0
    requests = max(as_count(row.get("request_count")) or streams, failures)
    counts = _token_counts(cell, streams)
    facts: list[object] = [
        EngineTraits(speculative=bool(cell.acceptance)),
        Calibration(),
        Errors(requests, Counter(unknown=failures)),
        Estimates(replies=int(cell.token_basis == "estimate")),
        counts or _unknown(TokenCounts),
        *map(_unknown, _NEVER_KNOWN_IN_DECODE),
    ]
    # With a fixed number of requests, streams rightly stand idle at the start and at the end.
    if row.get("benchmark_mode", "duration") == "duration":
        facts += _stream_facts(cell, row, streams, counts)
    return facts


def _token_counts(cell: Cell, streams: int) -> TokenCounts | None:
    ours = cell.client_tokens
    if not (ours and cell.server_tokens):
        return None
    slack = round((cell.total_tok_s or 0) * _SAMPLING_SLACK_S)
    return TokenCounts(cell.server_tokens, ours, ours - slack, ours + slack, streams)


def _stream_facts(
    cell: Cell, row: JsonObject, streams: int, counts: TokenCounts | None
) -> list[object]:
    running = figure(row, "avg_running_reqs")
    waiting = figure(row, "avg_queue_reqs") or 0
    extra = (running or 0) + waiting - streams
    has_foreign = bool(running) and extra >= thresholds.PERSISTENT_SHARE
    foreign = ForeignRequests(max(1, extra) if has_foreign else 0)
    facts: list[object] = [foreign if running else _unknown(ForeignRequests)]

    if running and (waiting or row.get("underfilled") or row.get("capacity_limited")):
        facts.append(Decoding(streams, min(running, streams - waiting) / streams))
    elif (
        cell.total_tok_s and cell.per_request_tok_s and not (cell.completed_requests or has_foreign)
    ):
        # No request ended, so only silence leaves the total whole streams short of their speed.
        missing = streams - cell.total_tok_s / cell.per_request_tok_s
        counts_agree = counts is not None and counts.server <= counts.ours_at_most
        if not counts_agree and missing > (1 - thresholds.DECODING_SHARE) * streams:
            facts.append(Silence(streams, round(missing)))
    return facts
