"""Reads a result file of llm-inference-bench. Its figures are kept, and audited with our findings."""

import json
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from llmload import limits
from llmload.analysis import thresholds
from llmload.analysis.evidence import CountCheck, Evidence, Setup, is_wrong_size
from llmload.analysis.findings import verdict
from llmload.engines.base import Capacity, dig, objects, text, whole
from llmload.errors import UsageError
from llmload.matrix.plan import Point, shortfall
from llmload.reports.formats import write_reports
from llmload.server.gpus import GpuReading
from llmload.server.provenance import describe_gpus, quantization_in
from llmload.store.run import Run
from llmload.store.writer import Cell, RunWriter
from llmload.textfiles import open_text

_PREFILL_MODES = {"integrated_decode_scout": "Measured during decode warm-up", "standalone_cold": "Its own phase, cold"}
#: The tool reads the server's counter a moment apart from its own count.
_SAMPLING_SLACK_S = 0.1


def _figure(row: Any, *names: str, scale: float = 1) -> float | None:
    """The first of these that was measured: the tool writes 0 or -1 for one that was not."""
    for value in (dig(row, name) for name in names):
        if value is not None and (type(value) not in (int, float) or not math.isfinite(value) or value > 1e15):
            raise ValueError(f"{names[0]} is {str(value)[:40]!r}, not a number")
        if value is not None and value > 0:
            return float(value * scale)
    return None


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir():
        raise UsageError(
            f"{path} is a folder. Import takes one llm-inference-bench result file; for a run, use `report`."
        )
    with open_text(path, "The file") as file:
        content = file.read(limits.MAX_IMPORT_BYTES + 1)
    if len(content) > limits.MAX_IMPORT_BYTES:
        raise UsageError(f"{path} passes the limit of 256 MiB, so it is not an llm-inference-bench result file.")
    wrong = f"{path} is not an llm-inference-bench result file"
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{wrong}: it is not JSON ({error}). Give the JSON file that the tool wrote.") from None
    results, prefill = objects(dig(data, "results")), dig(data, "prefill")
    has_decode = results and all("aggregate_tps" in row for row in results)
    has_prefill = (
        isinstance(prefill, dict) and prefill and all(dig(row, "tok_per_sec") is not None for row in prefill.values())
    )
    if not isinstance(dig(data, "metadata"), dict) or not (has_decode or (has_prefill and not results)):
        raise UsageError(
            f"{wrong}: it lacks `metadata` with `results` or `prefill`. Give the JSON file that the tool wrote."
        )
    return dict(data)


def _gpu_columns(row: Any, tok_s: float | None) -> Cell:
    summary = dig(row, "hardware_summary")
    watts = _figure(summary, "power_total_avg_w")
    return {
        "watts": watts,
        "tokens_per_joule": tok_s / watts if tok_s and watts else None,
        "gpu_utilization": _figure(summary, "gpu_util_avg_pct"),
        "gpu_temperature_c": _figure(summary, "temp_max_c"),
    }


def _prefill_cell(context: int, row: dict[str, Any]) -> Cell:
    tokens, speed = whole(row.get("prompt_tokens")), _figure(row, "tok_per_sec")
    e = Evidence(requests=whole(row.get("samples")) or 1)
    if tokens and is_wrong_size(float(context), float(tokens)):
        e.wrong_prompts, e.wrong_prompt = e.requests, (context, tokens)
    e.cached_share = (_figure(row.get("server_validation"), "cached_tokens") or 0) / max(context, 1)
    e.warm_samples = int(e.cached_share > thresholds.WARM_SHARE)
    figures = {
        "prompt_tokens": tokens,
        "total_tok_s": speed,
        "ttft_ms": _figure(row, "ttft_seconds", "prefill_seconds", scale=1e3),
        "completed_requests": e.requests,
    }
    return Point("prefill", context).row() | figures | _gpu_columns(row, speed) | verdict(e, measured=speed is not None)


def _audit(row: dict[str, Any], streams: int, total: float | None, per_request: float | None) -> Evidence:
    e = Evidence(Setup(speculative=bool(_figure(row, "server_spec_accept_rate"))), streams)
    e.requests = whole(row.get("request_count")) or streams
    e.errors = +Counter(unknown=whole(row.get("num_errors")) or 0)
    e.requests = max(e.requests, e.errors.total())
    ours, theirs = whole(row.get("client_output_tokens")), whole(row.get("server_output_tokens"))
    if ours and theirs:
        slack = round((total or 0) * _SAMPLING_SLACK_S)
        e.counts = CountCheck(theirs, ours, ours - slack, ours + slack)
    e.estimated_replies = int("chunk" in str(row.get("aggregate_source")))
    if row.get("benchmark_mode", "duration") != "duration":
        # With a fixed number of requests, streams rightly stand idle at the start and at the end.
        return e
    running, waiting = _figure(row, "avg_running_reqs"), _figure(row, "avg_queue_reqs") or 0
    if running and running + waiting - streams >= thresholds.PERSISTENT_SHARE:
        e.foreign_requests = max(1, running + waiting - streams)
    if running and (waiting or row.get("underfilled") or row.get("capacity_limited")):
        e.decoding_share = min(running, streams - waiting) / streams
    elif total and per_request and not (row.get("completed_request_count") or e.foreign_requests):
        # No request ended, so only silence leaves the total whole streams short of their speed.
        missing = streams - total / per_request
        counts_agree = e.counts is not None and e.counts.server <= e.counts.ours_at_most
        if not counts_agree and missing > (1 - thresholds.DECODING_SHARE) * streams:
            e.silent_streams = round(missing)
    return e


def _decode_cell(row: dict[str, Any]) -> Cell:
    context, streams = int(_figure(row, "context_tokens") or 0), int(_figure(row, "concurrency") or 0)
    if not streams:
        raise ValueError("a result has no concurrency")
    total, per_request = _figure(row, "aggregate_tps"), _figure(row, "output_tps_per_user_p50", "per_request_avg_tps")
    figures = {
        "prompt_tokens": whole(row.get("input_seq_len_avg")),
        "total_tok_s": total,
        "per_request_tok_s": per_request,
        "ttft_ms": _figure(row, "ttft_p50", "ttft_avg", scale=1e3),
        **{f"ttft_{name}_ms": _figure(row, f"ttft_{name}", scale=1e3) for name in ("p50", "p90", "p99")},
        "itl_ms": _figure(row, "inter_token_latency_p50", "inter_token_latency_avg", scale=1e3),
        "active_requests": _figure(row, "avg_running_reqs", "effective_concurrency"),
        "completed_requests": whole(row.get("completed_request_count")) or 0,
        "failed_requests": whole(row.get("num_errors")) or 0,
        "output_tokens": whole(row.get("client_output_tokens") or row.get("total_tokens")),
        "measured_s": _figure(row, "measurement_seconds", "wall_time"),
        "server_tok_s": _figure(row, "server_gen_throughput"),
        "server_tokens": whole(row.get("server_output_tokens")),
        "client_tokens": whole(row.get("client_output_tokens")),
        "acceptance": _figure(row, "server_spec_accept_rate"),
    }
    judged = verdict(_audit(row, streams, total, per_request), measured=total is not None)
    return Point("decode", context, streams).row() | figures | _gpu_columns(row, total) | judged


def _hardware(data: dict[str, Any]) -> dict[str, str]:
    """The tool describes the machine that it ran on, which is the server's only if the server was local."""
    if not re.match(r"(\w+://)?(localhost|127\.|0\.0\.0\.0|\[::1\])", str(data["metadata"].get("server"))):
        return {}
    listing = dig(data, "startup_diagnostics", "nvidia_smi_query", "stdout")
    names = re.findall(r"^\d+, ([^,\n]+)", listing, re.M) if isinstance(listing, str) else []
    memory = int((_figure(data.get("hardware_run_summary"), "vram_total_mb") or 0) * 2**20 / max(len(names), 1))
    system = text(dig(data, "startup_diagnostics", "uname"))
    facts = describe_gpus([GpuReading(str(index), name, memory_bytes=memory) for index, name in enumerate(names)])
    return facts | ({"os": system.split(" ")[0].lower()} if system else {})


def _convert(data: dict[str, Any]) -> tuple[dict[str, Any], list[Cell]]:
    meta, log = data["metadata"], "\n".join(map(str, data.get("event_log") or []))
    prefill = [_prefill_cell(int(context), row) for context, row in (data.get("prefill") or {}).items()]
    results = objects(data.get("results"))
    # Some versions list a skipped cell, with a negative rate.
    decode = [
        _decode_cell(row)
        for row in results
        if _figure(row, "aggregate_tps") or not str(row["aggregate_tps"]).startswith("-")
    ]
    contexts = (
        sorted({*map(int, meta.get("context_lengths") or []), *(cell["context"] for cell in decode)}) if results else []
    )
    levels = sorted({*map(int, meta.get("concurrency_levels") or []), *(cell["concurrency"] for cell in decode)})
    kv_tokens, max_tokens = whole(meta.get("max_total_tokens")), whole(meta.get("max_tokens"))
    capacity, present = Capacity((kv_tokens,) if kv_tokens else ()), {cell["cell_id"] for cell in decode}
    for point in (Point("decode", context, n) for context in contexts for n in levels):
        reason = shortfall(capacity, point.context, point.concurrency, max_tokens or 0, shared=False)
        if point.cell_id not in present and reason:
            decode.append(point.skip("over_capacity", reason).row())

    model, by_count = text(meta.get("model")) or "unknown", meta.get("decode_mode") == "request-count"
    version, limit = re.search(r"startup engine \S+ (\d\S*)", log), re.search(r"model context length: ([\d,]+)", log)
    info = {
        "command": "import",
        "state": "complete",
        "imported_from": {"name": "llm-inference-bench", "version": text(meta.get("version")) or "unknown"},
        "started": text(meta.get("timestamp")),
        "hardware": _hardware(data),
        "engine": {
            "name": text(meta.get("engine")),
            "version": version and version[1],
            "quantization": quantization_in(model),
        },
        "model": {"name": model, "title": model, "context_limit": limit and whole(limit[1].replace(",", ""))},
        "capacity": {"tokens": kv_tokens, "source": "the imported file"},
        "settings": {"duration": None if by_count else _figure(meta, "duration_per_test"), "prompts": "shared"},
        "plan": {
            "contexts": contexts,
            "prefill_contexts": sorted(cell["context"] for cell in prefill),
            "concurrency": levels,
            "max_tokens": max_tokens,
        },
        "method": {
            "Decode test": "Fixed request count" if by_count else "Fixed duration",
            "Prefill mode": _PREFILL_MODES.get(str(meta.get("prefill_mode"))) if prefill else None,
        },
        "notes": [
            "Imported: the figures are the tool's own, and the findings go only as far as its file has the evidence."
        ],
    }
    return info, prefill + decode


def import_results(path: Path, out: Path | None) -> Run:
    data = _read(path)
    try:
        info, cells = _convert(data)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UsageError(
            f"{path} looks like an llm-inference-bench result, but {error}. Check that it is unedited."
        ) from None
    writer = RunWriter.create(out, info)
    try:
        writer.put(*cells)
        write_reports(writer.path)
    finally:
        writer.close()
    return Run(writer.path)
