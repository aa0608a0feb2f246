"""The report of a sweep."""

import math
from collections.abc import Callable, Sequence

from llmload.base.units import MISSING, show_count, show_ms, show_number, show_percent, show_size
from llmload.model.cell import MEASURED, Cell
from llmload.model.info import Grid, RunInfo
from llmload.reports import charts, findings, replies, sections
from llmload.reports.cells import (
    SUSPECT_MARK,
    Columns,
    show_context,
    show_interval,
    show_prefill_speed,
    show_status,
    show_tok_s,
    show_total,
    show_ttft,
    show_whole,
    table,
    table_of_known,
    wide_margin,
)
from llmload.reports.cluster_report import cluster_sections
from llmload.reports.document import Block, Document, Matrix, Note, Section, Tile
from llmload.reports.summary.figures import believable
from llmload.reports.summary.sweep import sweep_summary

_PHASES = {"prefill": "Prefill", "decode": "Sustained decode"}
_PROMPTS = {"distinct": "One for each stream", "shared": "One shared by all streams"}
_UNMEASURED = {
    "over_capacity": Tile("Over capacity", look="skipped"),
    "too_long": Tile("Too long", look="skipped"),
    "failed": Tile("Failed", look="failed"),
    "interrupted": Tile("Stopped", look="skipped"),
}
_FOOTNOTES = {
    "over_capacity": "Over capacity: not run because this many requests at this context would "
    "exceed the server's KV cache or its sequence slots.",
    "too_long": "Too long: not run because the context and the output would pass "
    "the model's limit.",
    "suspect": f"{SUSPECT_MARK} Suspect: measured, but a finding below undermines the figure.",
}
_NEEDS_NO_DECIMAL = 100
_AT_CONTEXT_TITLE = "At the labelled context"
_CONTEXT_GROWS = (
    "A row's label is the size of its prompts. A context grows with its reply, so each total was "
    f'measured at a longer one: see "{_AT_CONTEXT_TITLE}".'
)


def _margin(cell: Cell) -> str:
    return MISSING if cell.margin is None else f"±{cell.margin:.1%}"


def _received(cell: Cell) -> str:
    if not (cell.client_tokens and cell.server_tokens):
        return MISSING
    return show_percent(cell.client_tokens / cell.server_tokens, 1)


_PREFILL: Columns[Cell] = {
    "Context": show_context,
    "Prompt tok/s": lambda cell: show_prefill_speed(cell.total_tok_s) + wide_margin(cell.total),
    "TTFT": lambda cell: show_ttft(cell.ttft_ms),
    "Status": show_status,
}
_ALL_MEASUREMENTS: Columns[Cell] = {
    "Phase": lambda cell: _PHASES[cell.phase],
    "Context": show_context,
    "Requests at once": lambda cell: show_whole(cell.concurrency),
    "Status": show_status,
    "Total tok/s": show_total,
    "Per request tok/s": lambda cell: show_number(cell.per_request_tok_s),
    "TTFT": lambda cell: show_ttft(cell.ttft_ms),
    "Time between tokens": lambda cell: show_number(cell.itl_ms, unit=" ms"),
    "Average active requests": lambda cell: show_number(cell.active_requests),
    "Completed requests": lambda cell: show_whole(cell.completed_requests),
    "Output tokens": lambda cell: show_whole(cell.output_tokens),
    "Measured for": lambda cell: show_number(cell.measured_s, unit=" s"),
}
_SPREAD: Columns[Cell] = {
    "95% interval": _margin,
    "Server's tok/s": lambda cell: show_number(cell.server_tok_s),
    "Tokens received": _received,
    "TTFT p90": lambda cell: show_ttft(cell.latency("ttft").p90),
    "TTFT p99": lambda cell: show_ttft(cell.latency("ttft").p99),
    "Token gap p90": lambda cell: show_ms(cell.latency("gap").p90),
    "Token gap p99": lambda cell: show_ms(cell.latency("gap").p99),
    "Longest freeze": lambda cell: show_ms(cell.freeze_ms),
}
_AT_CONTEXT: Columns[Cell] = {
    "Total tok/s": show_total,
    "Mean context": lambda cell: show_whole(cell.mean_context),
    "Tok/s at labelled context": lambda cell: show_tok_s(cell.at_context),
    "Its 95% interval": lambda cell: show_interval(cell.at_context),
}


def _if_chunked(value_ms: Callable[[Cell], float | None]) -> Callable[[Cell], str]:
    return lambda cell: show_ms(value_ms(cell)) if replies.has_own_chunk_gap(cell) else MISSING


_REPLIES: Columns[Cell] = {
    "Between tokens p50": _if_chunked(lambda cell: cell.itl_ms),
    "Between chunks p50": _if_chunked(lambda cell: cell.latency("chunk_gap").p50),
    "Between chunks p99": _if_chunked(lambda cell: cell.latency("chunk_gap").p99),
    "Reconnects": lambda cell: show_whole(cell.reconnects or None),
    "Finish reasons": lambda cell: replies.unexpected_endings(cell) or MISSING,
}


def _range(labels: Sequence[str]) -> str:
    return labels[0] if len(labels) == 1 else f"{labels[0]}–{labels[-1]}"


def _grid_line(grid: Grid) -> str:
    contexts = [show_size(size) for size in grid.contexts]
    levels = [str(streams) for streams in grid.concurrency]
    parts = []
    if contexts and levels:
        down = f"{show_count(len(contexts), 'context')} ({_range(contexts)})"
        across = f"{show_count(len(levels), 'concurrency level')} ({_range(levels)})"
        parts.append(f"{down} × {across}")
    if grid.prefill_contexts:
        parts.append(f"prefill at {', '.join(map(show_size, grid.prefill_contexts))}")
    return " · ".join(parts)


def method(info: RunInfo, grid: Grid) -> dict[str, str | None]:
    settings = info.stored_settings
    test = "Fixed duration"
    duration = f"{settings.duration:g} s" if settings.duration else None
    if settings.precision:
        test = f"Until the rate is known to ±{settings.precision * 100:g}%"
        duration = f"up to {duration}"
    return {
        "Decode test": test,
        "Prefill mode": "Measured during decode warm-up",
        "Time per measurement": duration,
        "Max output": f"{grid.max_tokens:,} tokens" if grid.max_tokens else None,
        "Prompts": _PROMPTS.get(settings.prompts or ""),
        **(info.method or {}),
    }


def _matrix(grid: Grid, decode: Sequence[Cell]) -> Matrix:
    by_place = {(cell.context, cell.concurrency): cell for cell in decode}
    log_totals = [math.log(cell.total_tok_s) for cell in believable(decode) if cell.total_tok_s]
    coldest = min(log_totals, default=0)
    spread = max(log_totals, default=0) - coldest

    def tile(cell: Cell | None) -> Tile:
        if cell is None:
            return Tile("Not run", look="skipped")
        if cell.status not in MEASURED:
            return _UNMEASURED[cell.status]
        mark = SUSPECT_MARK if cell.status == "suspect" else ""
        total = cell.total_tok_s or 1
        heat = (math.log(total) - coldest) / spread if spread else 0.5
        return Tile(
            figure=mark + show_total(cell),
            detail=f"{show_ttft(cell.ttft_ms)} TTFT",
            look="suspect" if mark else "valid",
            heat=min(max(heat, 0), 1),
            link=cell.cell_id,
            rounded=mark + show_whole(total) if total >= _NEEDS_NO_DECIMAL else "",
        )

    rows = []
    for context in grid.contexts:
        tiles = [tile(by_place.get((context, streams))) for streams in grid.concurrency]
        rows.append((show_size(context), tiles))
    return Matrix("Context", [str(streams) for streams in grid.concurrency], rows)


def _footnotes(decode: Sequence[Cell]) -> list[Note]:
    statuses = {cell.status for cell in decode}
    notes = [Note(text) for status, text in _FOOTNOTES.items() if status in statuses]
    if statuses.isdisjoint(MEASURED):
        return notes
    if any(cell.mean_context for cell in decode):
        notes.append(Note(_CONTEXT_GROWS))
    cold = sum("cache_cold" in cell.codes for cell in decode)
    outcome = "so it mostly excludes prefill"
    if cold:
        outcome = (
            f"but in {show_count(cold, 'cell')} (cache_cold) it had lost the prompts, "
            "so TTFT includes prefill"
        )
    elif any("replicas" in cell.codes for cell in decode):
        outcome = "but each replica has its own, so TTFT may include prefill"
    warmed = "TTFT is measured after the benchmark warms the server's prompt cache"
    return [*notes, Note(f"{warmed}, {outcome}.")]


def _prefill_section(prefill: Sequence[Cell], status: Columns[Cell]) -> Section:
    blocks: list[Block] = []
    if prefill:
        blocks = [
            table(prefill, _PREFILL | status, words=(0, 3)),
            *charts.prefill_by_context(prefill),
        ]
    return Section("Prefill", blocks, "prompt tok/s by context length")


def _decode_section(matrix: Matrix | None, decode: Sequence[Cell]) -> Section:
    blocks: list[Block] = [matrix, *_footnotes(decode)] if matrix else []
    caption = "total tok/s and TTFT · rows are context length, columns are simultaneous requests"
    return Section("Sustained decode", blocks, caption)


def _at_context_section(decode: Sequence[Cell]) -> Section:
    known = [cell for cell in decode if cell.mean_context or cell.at_context]
    fitted = sum(cell.at_context is not None for cell in known)
    caption = (
        "A total holds for its mean context. The rate at the labelled one needs a fit of "
        "the time that a token takes against context"
    )
    if fitted < len(known):
        caption += f", which {show_count(len(known) - fitted, 'window')} could not support"
    tables = table_of_known(known, sections.CELL_LABEL, _AT_CONTEXT)
    return Section(_AT_CONTEXT_TITLE, [*tables], f"{caption}.")


def _replies_section(cells: Sequence[Cell]) -> Section:
    tables = table_of_known(cells, sections.CELL_LABEL, _REPLIES)
    caption = "Only where chunks and tokens come at different paces, or requests ended unusually."
    return Section("Replies", [*tables], caption)


def matrix_document(info: RunInfo, grid: Grid, cells: Sequence[Cell]) -> Document:
    decode = [cell for cell in cells if cell.phase == "decode"]
    matrix = _matrix(grid, decode) if grid.contexts and grid.concurrency else None
    shared = findings.shared_codes(cells)
    status: Columns[Cell] = {"Status": lambda cell: show_status(cell, shared)}
    everything = Section(
        "All measurements",
        [table(cells, _ALL_MEASUREMENTS | status, words=(0, 3), keys=3)],
        "Latencies are medians. Total tok/s is output across all simultaneous requests.",
    )
    spread = Section(
        "Spread",
        [*table_of_known(decode, sections.CELL_LABEL, _SPREAD)],
        "The interval is the total's. "
        "Tokens received is our count as a share of the server's live one.",
    )
    return Document(
        title="Speed test matrix",
        subtitles=[*sections.subtitles(info), _grid_line(grid)],
        sections=[
            _decode_section(matrix, decode),
            _prefill_section([cell for cell in cells if cell.phase == "prefill"], status),
            findings.findings(cells),
            findings.unchecked(cells),
            Section("Decode curves", [*charts.decode_curves(decode)]),
            *sections.provenance(info, cells, method(info, grid)),
            _at_context_section(decode),
            everything,
            spread,
            _replies_section(cells),
            *cluster_sections(cells),
            sections.efficiency(cells),
            sections.notes(info),
        ],
        warnings=sections.warnings(info),
        summary=sweep_summary(info, cells, matrix),
        is_simulated=bool(info.engine.simulated),
    )
