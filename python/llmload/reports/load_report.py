"""The report of a `run` or a `search`."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import astuple

from llmload.analysis.search import what_broke
from llmload.analysis.thresholds import EVICTED_SHARE
from llmload.base.units import MISSING, show_count, show_ms, show_number, show_percent
from llmload.model.cell import STATISTICS, Cell, TurnFigures
from llmload.model.info import RunInfo, SearchResult
from llmload.reports import charts, findings, replies, sections
from llmload.reports.cells import (
    Columns,
    show_bare_status,
    show_interval,
    show_rate,
    show_status,
    show_tok_s,
    show_total,
    show_whole,
    table_of_known,
)
from llmload.reports.cluster_report import cluster_sections
from llmload.reports.document import Block, Document, Facts, Note, Section, Table
from llmload.reports.models_report import model_tables
from llmload.reports.summary.loads import load_summary
from llmload.reports.users_report import depth_tables, users_section

_LATENCIES = {
    "ttft": "TTFT",
    "ttft_from_due": "TTFT, from due time",
    "answer": "First answer token",
    "itl": "Time between tokens",
    "chunk_gap": "Time between chunks",
    "latency": "Whole request",
    "latency_from_due": "Whole, from due time",
    "send_lag": "Client's send lag",
}
_OPEN_LOOP_ONLY = ("ttft_from_due", "latency_from_due", "send_lag")
#: With more, turns are shown in groups.
_MOST_TURN_ROWS = 12


def _pass_or_fail(has_passed: bool) -> str:
    return "Pass" if has_passed else "Fail"


def _all_objectives(cell: Cell) -> str:
    return _pass_or_fail(not cell.missed_objectives) if cell.objectives else MISSING


def _from_due(latency: str, cell: Cell) -> str:
    is_open_loop = cell.offered_rate is not None
    return show_ms(cell.latency(f"{latency}_from_due").p99) if is_open_loop else MISSING


_LOAD_LABEL: Columns[Cell] = {"Load": lambda cell: cell.label}
_CURVE: Columns[Cell] = {
    "Status": show_bare_status,
    "Requests a second": lambda cell: show_rate(cell.request_rate),
    "Output tok/s": show_total,
    "Steady tok/s": lambda cell: show_tok_s(cell.steady),
    "TTFT p50": lambda cell: show_ms(cell.latency("ttft").p50),
    "TTFT p99": lambda cell: show_ms(cell.latency("ttft").p99),
    "TTFT p99, from due time": partial(_from_due, "ttft"),
    "Between tokens p50": lambda cell: show_ms(cell.latency("itl").p50),
    "Goodput": lambda cell: show_rate(cell.goodput),
    "SLO": _all_objectives,
    "Ended": lambda cell: "Early" if cell.ended_early else MISSING,
}
_EMBEDDINGS_CURVE: Columns[Cell] = {
    **{heading: _CURVE[heading] for heading in ("Status", "Requests a second")},
    "Inputs a second": lambda cell: show_number(cell.input_rate),
    "Input tok/s": show_total,
    "Latency p50": lambda cell: show_ms(cell.latency("latency").p50),
    "Latency p99": lambda cell: show_ms(cell.latency("latency").p99),
    "Latency p99, from due time": partial(_from_due, "latency"),
    **{heading: _CURVE[heading] for heading in ("Goodput", "SLO", "Ended")},
}
_TURN_LABEL: Columns[TurnFigures] = {"Turn": lambda turn: str(turn.turn)}
_TURNS: Columns[TurnFigures] = {
    "Requests": lambda turn: show_whole(turn.requests),
    "Prompt tokens": lambda turn: show_whole(turn.prompt_tokens),
    "Cached": lambda turn: show_percent(turn.cached_share),
    "TTFT p50": lambda turn: show_ms(turn.ttft_p50_ms),
    "TTFT p99": lambda turn: show_ms(turn.ttft_p99_ms),
    "Between tokens p50": lambda turn: show_ms(turn.itl_p50_ms),
    "Whole request p50": lambda turn: show_ms(turn.latency_p50_ms),
}


def _cache_hits(cell: Cell) -> str | None:
    seen = None if cell.cached_share is None else f"{cell.cached_share:.1%} of prompt tokens"
    if cell.intended_cached_share is None:
        return seen
    return f"{seen or 'not reported by the server'}; {cell.intended_cached_share:.1%} intended"


def _output(cell: Cell) -> dict[str, str | None]:
    side = "Input" if cell.is_of_embeddings else "Output"
    total = f"{show_total(cell)} tok/s" if cell.total else None
    if cell.steady is None:
        return {side: total}
    steady = f"{show_tok_s(cell.steady)} tok/s while all of the load was on"
    if cell.steady.margin is not None:
        steady += f" (95% interval {show_interval(cell.steady)})"
    return {
        side: total and f"{total}, with the start and the drain",
        f"Steady {side.lower()}": steady,
    }


def _inputs(cell: Cell) -> dict[str, str | None]:
    if not (cell.input_rate and cell.request_rate):
        return {}
    inputs = f"{cell.input_rate:,.1f} a second"
    if cell.total_tok_s:
        inputs += f", {cell.total_tok_s / cell.input_rate:,.0f} tokens each on average"
    length = f", of {cell.dimensions:,} numbers" if cell.dimensions else ""
    return {"Inputs": inputs, "Vectors": f"one for each input{length}"}


def _images(cell: Cell, is_dataset: bool) -> str | None:
    if not cell.images:
        return None
    images = f"{cell.images:.3g} in a prompt"
    if cell.image_tokens is None:
        return f"{images}, at an unknown cost in tokens"
    each = cell.image_tokens / cell.images
    if is_dataset:
        return (
            f"{images}: about {cell.image_tokens:,.0f} of its tokens, at the {each:,.0f} an image "
            "that the server counted in the first prompts"
        )
    return (
        f"{images}: {cell.image_tokens:,.0f} of its tokens by the server's count, "
        f"{each:,.0f} an image"
    )


def _facts(cell: Cell, shared: set[str], is_dataset: bool) -> Facts:
    facts: dict[str, str | None] = {"Status": show_status(cell, shared), "Stopped": cell.reason}
    if cell.measured_s:
        facts["Completed"] = f"{cell.completed_requests:,} requests in {cell.measured_s:,.1f} s"
    if cell.failed_requests is not None:
        errors = [f"{error.count:,} {error.kind}" for error in cell.errors or []]
        facts["Errors"] = ", ".join(errors) or "none"
    facts["Reconnects"] = f"{cell.reconnects:,}" if cell.reconnects else None
    facts["Finish reasons"] = replies.unexpected_endings(cell, may_stop=is_dataset)
    if cell.request_rate is not None:
        facts["Request rate"] = f"{show_rate(cell.request_rate)} a second"
    if cell.achieved_rate:
        achieved = show_rate(cell.achieved_rate)
        offered = show_rate(cell.offered_rate)
        facts["Achieved send rate"] = f"{achieved} requests a second, of {offered} offered"
    facts |= _inputs(cell) | _output(cell)
    if cell.freeze_ms is not None:
        facts["Longest freeze"] = f"{show_ms(cell.freeze_ms)} between two chunks of a reply"
    if cell.prompt_tok_s and not cell.is_of_embeddings:
        each = show_whole(cell.prompt_tokens)
        facts["Prompts"] = f"{cell.prompt_tok_s:,.1f} tok/s, {each} tokens each on average"
    facts["Images"] = _images(cell, is_dataset)
    facts["Cache hits"] = _cache_hits(cell)
    if cell.evicted_share and cell.evicted_share >= EVICTED_SHARE:
        facts["Histories"] = f"{cell.evicted_share:.0%} of their tokens had to be read again"
    if cell.warming_requests:
        warming = show_count(cell.warming_requests, "request")
        facts["Warming"] = f"{warming} in {cell.warming_s:,.1f} s, in no figure"
    if cell.goodput is not None:
        facts["Goodput"] = f"{show_rate(cell.goodput)} requests a second met every limit"
    return Facts(facts)


def _latency_tables(cell: Cell) -> list[Table]:
    left_out = [] if cell.offered_rate is not None else list(_OPEN_LOOP_ONLY)
    if not replies.has_own_chunk_gap(cell):
        left_out.append("chunk_gap")
    rows = [
        [title, *map(show_ms, astuple(cell.latency(name)))]
        for name, title in _LATENCIES.items()
        if cell.latency(name).p50 is not None and name not in left_out
    ]
    return [Table(["Latency", *STATISTICS], rows)] if rows else []


def _objective_tables(cell: Cell) -> list[Table]:
    rows = [
        [result.objective, cell.measured_text(result), _pass_or_fail(result.met)]
        for result in cell.objectives or []
    ]
    return [Table(["Objective", "Measured", "Result"], rows, words=(0, 2))] if rows else []


def _cell_section(cell: Cell, facts: Facts) -> Section:
    turn_tables = table_of_known(cell.turns or [], _TURN_LABEL, _TURNS)
    if len(cell.turns or []) > _MOST_TURN_ROWS and cell.depths:
        turn_tables = depth_tables(cell)
    tables = [*_latency_tables(cell), *_objective_tables(cell), *model_tables(cell), *turn_tables]
    return Section(f"Load: {cell.label}", [facts, *tables])


def _why_steps_failed(search: SearchResult, cells: Sequence[Cell]) -> list[Note]:
    """The answer tells of the lowest."""
    others = {step.cell_id for step in search.steps if step.load != search.first_failing}
    notes = []
    for cell in cells:
        if cell.earlier_try:
            notes.append(Note(f"{cell.label} was run again, and only the last try counts."))
        elif cell.cell_id in others and what_broke(cell):
            notes.append(Note(f"{cell.label} failed: {what_broke(cell)}."))
    return notes


def _overview(info: RunInfo, cells: Sequence[Cell]) -> list[Section]:
    if len(cells) < 2 and not info.search:
        return []
    columns = _EMBEDDINGS_CURVE if any(cell.is_of_embeddings for cell in cells) else _CURVE
    curve: list[Block] = [*table_of_known(cells, _LOAD_LABEL, columns), *charts.load_curves(cells)]
    if not info.search:
        return [Section("Load curve", curve)]
    steps = Section("Steps", [*curve, *_why_steps_failed(info.search, cells)])
    return [users_section(info.search, cells), steps] if info.search.user else [steps]


def _told_in_full(search: SearchResult | None, cells: Sequence[Cell]) -> list[Cell]:
    """Of a search for users, the two loads that the answer rests on."""
    if not (search and search.user and search.answer):
        return list(cells)
    loads = (search.best, search.first_failing)
    return [cell for cell in cells if cell.concurrency in loads and not cell.earlier_try]


def load_document(info: RunInfo, cells: Sequence[Cell]) -> Document:
    method = info.method or {}
    shared = findings.shared_codes(cells)
    is_dataset = bool(info.settings.get("dataset"))
    overview = _overview(info, cells)
    each_load = [
        _cell_section(cell, _facts(cell, shared, is_dataset))
        for cell in _told_in_full(info.search, cells)
    ]
    # A lone load is its own picture.
    picture, detail = (overview, each_load) if overview else (each_load, [])
    latencies = _latency_tables(cells[0]) if cells and not overview else []
    return Document(
        title="Capacity search" if info.search else "Load test",
        subtitles=[*sections.subtitles(info), method.get("Workload") or ""],
        sections=[
            *picture,
            findings.findings(cells),
            findings.unchecked(cells),
            *sections.provenance(info, cells, method),
            *detail,
            *cluster_sections(cells),
            sections.efficiency(cells),
            sections.notes(info),
        ],
        warnings=sections.warnings(info),
        summary=load_summary(info, cells, latencies[0] if latencies else None),
        is_simulated=bool(info.engine.simulated),
    )
