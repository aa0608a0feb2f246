"""The tool's file as a run."""

import json
import re
from itertools import product
from pathlib import Path

from llmload.analysis.capacity import shortfall
from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject, as_count, as_objects, as_text, dig
from llmload.base.textfiles import open_text
from llmload.importers.llm_inference_bench.cells import decode_cell, prefill_cell
from llmload.importers.llm_inference_bench.machine import (
    add_gpu_readings,
    hardware,
    server_was_local,
)
from llmload.importers.llm_inference_bench.values import figure
from llmload.model.cell import Cell, Place
from llmload.model.info import CapacityInfo, EngineInfo, Grid, ModelInfo, RunInfo, Tool
from llmload.model.server import Capacity
from llmload.observe.provenance import quantization_in

_TOOL = "llm-inference-bench"
_PREFILL_MODES = {
    "integrated_decode_scout": "Measured during decode warm-up",
    "standalone_cold": "Its own phase, cold",
}
_NOTE = (
    "Imported: the figures are the tool's own, "
    "and the findings go only as far as its file has the evidence."
)


class _ImportedEngine(EngineInfo, omit_defaults=False):
    """An imported run's unknown facts are null in run.json, not left out."""


class _ImportedModel(ModelInfo, omit_defaults=False):
    pass


def read_results(path: Path) -> tuple[RunInfo, list[Cell]]:
    data = _read_json(path)
    try:
        cells = _listed_cells(data)
        grid = _grid(data, cells)
        info = _describe(data, grid)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UsageError(
            f"{path} looks like an {_TOOL} result, but {error}. Check that it is unedited."
        ) from None
    return info, cells + _skipped_cells(grid, info, cells)


def _read_json(path: Path) -> JsonObject:
    if path.is_dir():
        raise UsageError(
            f"{path} is a folder. Import takes one {_TOOL} result file; for a run, use `report`."
        )

    def not_a_result(why: str) -> UsageError:
        return UsageError(
            f"{path} is not an {_TOOL} result file: {why}. Give the JSON file that the tool wrote."
        )

    with open_text(path, "The file") as file:
        content = file.read(limits.MAX_IMPORT_BYTES + 1)
    if len(content) > limits.MAX_IMPORT_BYTES:
        raise not_a_result("it passes the limit of 256 MiB")
    try:
        data: JsonObject = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise not_a_result(f"it is not JSON ({error})") from None
    if not (isinstance(dig(data, "metadata"), dict) and _has_results(data)):
        raise not_a_result("it lacks `metadata` with `results` or `prefill`")
    return data


def _has_results(data: JsonObject) -> bool:
    results = as_objects(data.get("results"))
    if results:
        return all("aggregate_tps" in row for row in results)
    prefill = data.get("prefill")
    if not (isinstance(prefill, dict) and prefill):
        return False
    return all(dig(row, "tok_per_sec") is not None for row in prefill.values())


def _listed_cells(data: JsonObject) -> list[Cell]:
    prefill = data.get("prefill") or {}
    results = as_objects(data.get("results"))
    has_usage = any("usage" in str(row.get("aggregate_source")) for row in results)
    read = [
        (prefill_cell(int(context), row, server_gave_usage=has_usage), row)
        for context, row in prefill.items()
    ]
    read += [(decode_cell(row), row) for row in results]
    if server_was_local(data):
        for cell, row in read:
            add_gpu_readings(cell, row)
    return [cell for cell, _ in read]


def _grid(data: JsonObject, cells: list[Cell]) -> Grid:
    metadata = data["metadata"]
    decode = [cell for cell in cells if cell.phase == "decode"]
    contexts = {cell.context or 0 for cell in decode}
    if as_objects(data.get("results")):
        contexts.update(map(int, metadata.get("context_lengths") or []))
    levels = {cell.concurrency or 0 for cell in decode}
    levels.update(map(int, metadata.get("concurrency_levels") or []))
    return Grid(
        contexts=sorted(contexts),
        prefill_contexts=sorted(cell.context or 0 for cell in cells if cell.phase == "prefill"),
        concurrency=sorted(levels),
        max_tokens=as_count(metadata.get("max_tokens")),
    )


def _skipped_cells(grid: Grid, info: RunInfo, listed: list[Cell]) -> list[Cell]:
    """Those that the file leaves out, where its own figures show why."""
    kv_tokens = info.capacity.tokens
    limit = info.model.context_limit
    capacity = Capacity((kv_tokens,) if kv_tokens else ())
    present = {cell.place for cell in listed}
    skipped = []
    for context, streams in product(grid.contexts, grid.concurrency):
        place = Place("decode", context, streams)
        if place in present:
            continue
        # A request holds at least one token.
        reply_tokens = grid.max_tokens or int(context <= 0)
        reason = shortfall(capacity, context, streams, reply_tokens, shared=False)
        if reason:
            skipped.append(place.cell("over_capacity", reason))
        elif limit and context + reply_tokens > limit:
            reason = f"{context:,} + {reply_tokens:,} > the model's limit of {limit:,}"
            skipped.append(place.cell("too_long", reason))
    return skipped


def _describe(data: JsonObject, grid: Grid) -> RunInfo:
    metadata = data["metadata"]
    log = "\n".join(map(str, data.get("event_log") or []))
    version = re.search(r"startup engine \S+ (\d\S*)", log)
    limit = re.search(r"model context length: ([\d,]+)", log)
    model = as_text(metadata.get("model")) or "unknown"
    by_count = metadata.get("decode_mode") == "request-count"
    prefill_mode = _PREFILL_MODES.get(str(metadata.get("prefill_mode")))
    return RunInfo(
        command="import",
        state="complete",
        imported_from=Tool(_TOOL, as_text(metadata.get("version")) or "unknown"),
        started=as_text(metadata.get("timestamp")),
        hardware=hardware(data),
        engine=_ImportedEngine(
            name=as_text(metadata.get("engine")),
            version=version[1] if version else None,
            quantization=quantization_in(model),
        ),
        model=_ImportedModel(
            name=model,
            title=model,
            context_limit=as_count(limit[1].replace(",", "")) if limit else None,
        ),
        capacity=CapacityInfo(
            tokens=as_count(metadata.get("max_total_tokens")), source="the imported file"
        ),
        settings={
            "duration": None if by_count else figure(metadata, "duration_per_test"),
            "prompts": "shared",
        },
        plan=grid,
        method={
            "Decode test": "Fixed request count" if by_count else "Fixed duration",
            "Prefill mode": prefill_mode if grid.prefill_contexts else None,
        },
        notes=[_NOTE],
    )
