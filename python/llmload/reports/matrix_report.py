"""The report of a sweep."""

import math
from collections.abc import Sequence
from functools import partial

from llmload.reports import cells as fmt
from llmload.reports import charts, provenance
from llmload.reports.cells import Cell
from llmload.reports.document import Block, Document, Matrix, Note, Section, Tile
from llmload.reports.provenance import Info
from llmload.units import show_count, show_size

_PHASES = {"prefill": "Prefill", "decode": "Sustained decode"}
_UNMEASURED = {
    "over_capacity": Tile("Over capacity", look="skipped"),
    "too_long": Tile("Too long", look="skipped"),
    "failed": Tile("Failed", look="failed"),
    "interrupted": Tile("Stopped", look="skipped"),
}
_FOOTNOTES = {
    "over_capacity": "Over capacity: not run because this many requests at this context would exceed the server's"
    " KV cache or its sequence slots.",
    "too_long": "Too long: not run because the context and the output would pass the model's limit.",
    "suspect": f"{fmt.SUSPECT_MARK} Suspect: measured, but a finding below undermines the figure.",
}
_whole = partial(fmt.number, decimals=0)
_ALL_MEASUREMENTS: list[fmt.Column] = [
    fmt.column("Phase", "phase", _PHASES.__getitem__),
    fmt.column("Context", "context", show_size),
    fmt.column("Requests at once", "concurrency", _whole),
    ("Status", fmt.status),
    ("Total tok/s", fmt.total),
    fmt.column("Per request tok/s", "per_request_tok_s", fmt.number),
    fmt.column("TTFT", "ttft_ms", fmt.ttft),
    fmt.column("Time between tokens", "itl_ms", partial(fmt.number, unit=" ms")),
    fmt.column("Average active requests", "active_requests", fmt.number),
    fmt.column("Completed requests", "completed_requests", _whole),
    fmt.column("Output tokens", "output_tokens", _whole),
    fmt.column("Measured for", "measured_s", partial(fmt.number, unit=" s")),
]


def _margin(cell: Cell) -> str:
    if cell["total_tok_s_high"] is None:
        return fmt.NONE
    return f"±{cell['total_tok_s_high'] / cell['total_tok_s'] - 1:.1%}"


def _received(cell: Cell) -> str:
    return fmt.percent(
        cell["client_tokens"] / cell["server_tokens"] if cell["client_tokens"] and cell["server_tokens"] else None, 1
    )


_SPREAD: list[fmt.Column] = [
    ("95% interval", _margin),
    fmt.column("Server's tok/s", "server_tok_s", fmt.number),
    ("Tokens received", _received),
    *(fmt.column(f"TTFT {name}", f"ttft_{name}_ms", fmt.ttft) for name in ("p90", "p99")),
    *(fmt.column(f"Token gap {name}", f"gap_{name}_ms", fmt.milliseconds) for name in ("p90", "p99")),
]


def _span(labels: Sequence[str]) -> str:
    return labels[0] if len(labels) == 1 else f"{labels[0]}–{labels[-1]}"


def _grid_line(plan: Info) -> str:
    contexts, levels = [show_size(size) for size in plan["contexts"]], [str(n) for n in plan["concurrency"]]
    parts = []
    if contexts and levels:
        across = f"{show_count(len(levels), 'concurrency level')} ({_span(levels)})"
        parts.append(f"{show_count(len(contexts), 'context')} ({_span(contexts)}) × {across}")
    if plan["prefill_contexts"]:
        parts.append(f"prefill at {', '.join(map(show_size, plan['prefill_contexts']))}")
    return " · ".join(parts)


def method(info: Info) -> dict[str, str | None]:
    settings, max_tokens = info["settings"], info["plan"].get("max_tokens")
    precision, duration = settings.get("precision"), settings.get("duration")
    return {
        "Decode test": f"Until the rate is known to ±{precision * 100:g}%" if precision else "Fixed duration",
        "Prefill mode": "Measured during decode warm-up",
        "Time per measurement": duration and f"{'up to ' if precision else ''}{duration:g} s",
        "Max output": max_tokens and f"{max_tokens:,} tokens",
        "Prompts": {"distinct": "One for each stream", "shared": "One shared by all streams"}.get(
            settings.get("prompts")
        ),
    } | dict(info.get("method", {}))


def _matrix(plan: Info, decode: Sequence[Cell]) -> Matrix:
    by_place = {(cell["context"], cell["concurrency"]): cell for cell in decode}
    totals = [math.log(cell["total_tok_s"]) for cell in decode if cell["total_tok_s"]]
    low, high = min(totals, default=0), max(totals, default=0)

    def tile(cell: Cell | None) -> Tile:
        if cell is None:
            return Tile("Not run", look="skipped")
        if cell["status"] not in fmt.MEASURED:
            return _UNMEASURED[cell["status"]]
        mark = fmt.SUSPECT_MARK if cell["status"] == "suspect" else ""
        heat = (math.log(cell["total_tok_s"]) - low) / (high - low) if high > low else 0.5
        return Tile(mark + fmt.total(cell), f"{fmt.ttft(cell['ttft_ms'])} TTFT", cell["status"], heat, cell["cell_id"])

    rows = [
        (show_size(size), [tile(by_place.get((size, n))) for n in plan["concurrency"]]) for size in plan["contexts"]
    ]
    return Matrix("Context", [str(n) for n in plan["concurrency"]], rows)


def _footnotes(decode: Sequence[Cell]) -> list[Block]:
    statuses = {cell["status"] for cell in decode}
    notes = [text for status, text in _FOOTNOTES.items() if status in statuses]
    if statuses & set(fmt.MEASURED):
        warm = "TTFT is measured after the benchmark warms the server's prompt cache"
        cold = sum("cache_cold" in fmt.codes(cell) for cell in decode)
        but = f", but in {show_count(cold, 'cell')} (cache_cold) it had lost the prompts, so TTFT includes prefill."
        notes.append(warm + (but if cold else ", so it mostly excludes prefill."))
    return [Note(note) for note in notes]


def matrix_document(info: Info, cells: Sequence[Cell]) -> Document:
    prefill, decode = ([cell for cell in cells if cell["phase"] == phase] for phase in _PHASES)
    prefill_columns: list[fmt.Column] = [
        fmt.column("Context", "context", show_size),
        fmt.column("Prompt tok/s", "total_tok_s", fmt.prefill_speed),
        fmt.column("TTFT", "ttft_ms", fmt.ttft),
        ("Status", fmt.status),
    ]
    sections = provenance.sections(info, cells, method(info))
    if prefill:
        blocks: list[Block] = [fmt.table(prefill, prefill_columns, (0, 3)), *charts.prefill_by_context(prefill)]
        sections.append(Section("Prefill", blocks, "prompt tok/s by context length"))
    if info["plan"]["contexts"]:
        blocks = [_matrix(info["plan"], decode), *_footnotes(decode), *charts.decode_curves(decode)]
        caption = "total tok/s and TTFT · rows are context length, columns are simultaneous requests"
        sections.append(Section("Sustained decode", blocks, caption))
    caption = "Latencies are medians. Total tok/s is output across all simultaneous requests."
    spread_caption = "The interval is the total's. Tokens received is our count as a share of the server's live one."
    sections += [
        *provenance.findings(cells),
        Section("All measurements", [fmt.table(cells, _ALL_MEASUREMENTS, (0, 3))], caption),
        Section("Spread", list(fmt.table_of_known(decode, _SPREAD)), spread_caption),
        *provenance.efficiency(cells),
        Section("Notes", [Note(note) for note in info.get("notes", [])]),
    ]
    subtitles = [*provenance.subtitles(info), _grid_line(info["plan"])]
    return Document("Speed test matrix", subtitles, sections, provenance.warnings(info))
