"""The format of a run directory. The core defines the columns of `requests/`."""

import pyarrow as pa

from llmload import _core
from llmload.analysis.distribution import STATISTICS

#: Adding a column needs no new version: readers fill in the columns that a file lacks.
FORMAT_VERSION = 1
METADATA = {"llmload.format_version": str(FORMAT_VERSION)}

RUN_FILE = "run.json"
CELLS_FILE = "cells.arrow"
REQUESTS_FOLDER = "requests"
SERVER_FOLDER = "server"

LATENCIES = ("ttft", "answer", "itl", "gap", "latency", "ttft_from_due", "latency_from_due", "send_lag")
_TYPES = {"s": pa.string(), "i": pa.int64(), "f": pa.float64(), "b": pa.bool_()}


def _fields(spec: str) -> list[tuple[str, pa.DataType]]:
    """Reads `name:t` pairs, where t is a key of `_TYPES`."""
    return [(item[:-2], _TYPES[item[-1]]) for item in spec.split()]


def _list_of(name: str, spec: str) -> tuple[str, pa.DataType]:
    return name, pa.list_(pa.struct(_fields(spec)))


CELLS = pa.schema(
    [
        *_fields("cell_id:s phase:s context:i concurrency:i status:s"),
        _list_of("findings", "code:s message:s"),
        *_fields("prompt_tokens:i total_tok_s:f total_tok_s_low:f total_tok_s_high:f per_request_tok_s:f"),
        *_fields("ttft_ms:f itl_ms:f active_requests:f completed_requests:i output_tokens:i measured_s:f"),
        *_fields("server_tok_s:f window_start_ns:i window_end_ns:i"),
        *_fields("reason:s failed_requests:i server_tokens:i client_tokens:i acceptance:f"),
        *((f"{metric}_{statistic}_ms", pa.float64()) for metric in LATENCIES for statistic in STATISTICS),
        *_fields("rate:f offered_rate:f achieved_rate:f request_rate:f prompt_tok_s:f goodput:f"),
        *_fields("cached_share:f intended_cached_share:f"),
        _list_of("errors", "kind:s count:i"),
        _list_of("objectives", "objective:s limit_ms:f value_ms:f met:b"),
        _list_of(
            "turns",
            "turn:i requests:i prompt_tokens:f cached_share:f "
            "ttft_p50_ms:f ttft_p99_ms:f itl_p50_ms:f latency_p50_ms:f",
        ),
        *_fields("watts:f tokens_per_joule:f gpu_utilization:f gpu_temperature_c:f cost_per_million_tokens:f"),
        *_fields("clock:s merged_chunks:i client_cpu:f client_stalled_s:f client_read_wait_ms:f client_workers:i"),
    ],
    METADATA,
)

SERVER = pa.schema(
    [
        *_fields("cell_id:s round:i sent_ns:i received_ns:i running:i waiting:i kv_usage:f generated_tokens:i epoch:i"),
        *_fields("cached_tokens:i preemptions:i draft_tokens:i accepted_tokens:i acceptance:f gpus_ns:i"),
        _list_of(
            "gpus", "gpu:s name:s watts:f energy_j:f utilization:f temperature_c:f throttle_bits:i memory_bytes:i"
        ),
    ],
    METADATA,
)


def requests() -> pa.Schema:
    return _core.no_records().schema.with_metadata(METADATA)
