"""The report of a `run` or a `search`."""

from collections.abc import Sequence
from functools import partial

from llmload.analysis.distribution import STATISTICS
from llmload.reports import cells as fmt
from llmload.reports import charts, provenance
from llmload.reports.cells import Cell
from llmload.reports.document import Block, Document, Facts, Note, Section, Table
from llmload.reports.provenance import Info

_LATENCIES = {
    "ttft": "TTFT",
    "ttft_from_due": "TTFT, from due time",
    "answer": "First answer token",
    "itl": "Time between tokens",
    "latency": "Whole request",
    "latency_from_due": "Whole, from due time",
    "send_lag": "Client's send lag",
}
_OPEN_LOOP_ONLY = ("ttft_from_due", "latency_from_due", "send_lag")
_whole, _rate = partial(fmt.number, decimals=0), partial(fmt.number, decimals=2)


def _verdict(cell: Cell) -> str:
    objectives = cell["objectives"]
    return fmt.NONE if not objectives else "Pass" if all(one["met"] for one in objectives) else "Fail"


_CURVE: list[fmt.Column] = [
    fmt.column("Status", "status", lambda status: str(status).replace("_", " ").capitalize()),
    fmt.column("Requests a second", "request_rate", _rate),
    fmt.column("Output tok/s", "total_tok_s", fmt.number),
    fmt.column("TTFT p50", "ttft_p50_ms", fmt.milliseconds),
    fmt.column("TTFT p99", "ttft_p99_ms", fmt.milliseconds),
    fmt.column("Between tokens p50", "itl_p50_ms", fmt.milliseconds),
    fmt.column("Goodput", "goodput", _rate),
    ("SLO", _verdict),
]
_TURNS: list[fmt.Column] = [
    fmt.column("Requests", "requests", _whole),
    fmt.column("Prompt tokens", "prompt_tokens", _whole),
    fmt.column("Cached", "cached_share", fmt.percent),
    fmt.column("TTFT p50", "ttft_p50_ms", fmt.milliseconds),
    fmt.column("TTFT p99", "ttft_p99_ms", fmt.milliseconds),
    fmt.column("Between tokens p50", "itl_p50_ms", fmt.milliseconds),
    fmt.column("Whole request p50", "latency_p50_ms", fmt.milliseconds),
]


def _facts(cell: Cell) -> Facts:
    def when(name: str, text: str) -> str | None:
        return None if cell[name] is None else text.format(cell[name])

    errors = ", ".join(f"{error['count']:,} {error['kind']}" for error in cell["errors"] or [])
    sent = f"{_rate(cell['achieved_rate'])} requests a second, of {_rate(cell['offered_rate'])} offered"
    cached = when("cached_share", "{:.1%} of prompt tokens")
    if cell["intended_cached_share"] is not None:
        cached = f"{cached or 'not reported by the server'}; {cell['intended_cached_share']:.1%} intended"
    return Facts(
        {
            "Status": fmt.status(cell),
            "Completed": cell["measured_s"]
            and f"{cell['completed_requests']:,} requests in {cell['measured_s']:,.1f} s",
            "Errors": errors or when("failed_requests", "none"),
            "Request rate": when("request_rate", "{:,.2f} a second"),
            "Achieved send rate": cell["achieved_rate"] and sent,
            "Output": when("total_tok_s", "{:,.1f} tok/s"),
            "Prompts": cell["prompt_tok_s"]
            and f"{cell['prompt_tok_s']:,.1f} tok/s, {cell['prompt_tokens']:,} tokens each on average",
            "Cache hits": cached,
            "Goodput": when("goodput", "{:,.2f} requests a second met every limit"),
        }
    )


def _cell_blocks(cell: Cell) -> list[Block]:
    blocks: list[Block] = [_facts(cell)]
    is_open = cell["offered_rate"] is not None
    rows = [
        [name, *(fmt.milliseconds(cell[f"{metric}_{statistic}_ms"]) for statistic in STATISTICS)]
        for metric, name in _LATENCIES.items()
        if cell[f"{metric}_p50_ms"] is not None and (is_open or metric not in _OPEN_LOOP_ONLY)
    ]
    if rows:
        blocks.append(Table(["Latency", *STATISTICS], rows))
    if objectives := cell["objectives"]:
        rows = [
            [one["objective"], fmt.objective_value(cell, one), "Pass" if one["met"] else "Fail"] for one in objectives
        ]
        blocks.append(Table(["Objective", "Measured", "Result"], rows, (0, 2)))
    return blocks + list(fmt.table_of_known(cell["turns"] or [], _TURNS, fmt.column("Turn", "turn", str)))


def load_document(info: Info, cells: Sequence[Cell]) -> Document:
    search = info.get("search")
    sections = provenance.sections(info, cells, info["method"])
    if search and search.get("answer"):
        sections.append(Section("Answer", [Note(search["answer"])]))
    if len(cells) > 1 or search:
        blocks: list[Block] = [*fmt.table_of_known(cells, _CURVE, ("Load", fmt.label)), *charts.load_curves(cells)]
        sections.append(Section("Steps" if search else "Load curve", blocks))
    sections += [Section(f"Load: {fmt.label(cell)}", _cell_blocks(cell)) for cell in cells]
    sections += [
        *provenance.findings(cells),
        *provenance.efficiency(cells),
        Section("Notes", [Note(note) for note in info.get("notes", [])]),
    ]
    subtitles = [*provenance.subtitles(info), info["method"]["Workload"]]
    return Document("Capacity search" if search else "Load test", subtitles, sections, provenance.warnings(info))
