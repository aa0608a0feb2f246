"""The report of `run --inject`."""

from collections.abc import Sequence

from llmload.base.units import show_count, show_ms, show_number, show_size
from llmload.model.cell import MEASURED, Cell, Stretch
from llmload.model.info import RunInfo
from llmload.reports import findings, sections
from llmload.reports.cells import Columns, show_bare_status, show_context, show_ttft, table
from llmload.reports.cluster_report import cluster_sections
from llmload.reports.document import Block, Document, Note, Section, Table
from llmload.reports.plots import Axis, Chart, Mark, Point, Series
from llmload.reports.summary.injections import injection_summary

_BAR_CHARS = 30
_COLUMNS: Columns[Cell] = {
    "Size": show_context,
    "Streams": lambda cell: f"{cell.concurrency:,}",
    "TTFT": lambda cell: show_ttft(cell.ttft_ms),
    "TTFT alone": lambda cell: show_ttft(cell.alone_ttft_ms),
    "Freeze": lambda cell: show_ttft(cell.freeze_ms),
    "Before": lambda cell: _show_speed(cell.before_tok_s),
    "During": lambda cell: _show_speed(cell.during_tok_s),
    "After": lambda cell: _show_speed(cell.after_tok_s),
    "Status": lambda cell: show_bare_status(cell).partition(" (")[0],
}


def _show_speed(tok_s: float | None) -> str:
    return show_number(tok_s, 0 if tok_s and tok_s >= 100 else 1)


def _table_section(cells: Sequence[Cell]) -> Section:
    blocks: list[Block] = [table(cells, _COLUMNS, words=(0, len(_COLUMNS) - 1), keys=2)]
    blocks += [
        Note(f"{cell.label}: {cell.reason}.")
        for cell in cells
        if cell.status == "over_capacity" and cell.reason
    ]
    rows = [
        [cell.label, result.objective, cell.measured_text(result), "Pass" if result.met else "Fail"]
        for cell in cells
        for result in cell.objectives or []
    ]
    if rows:
        blocks.append(Table(["Cell", "Objective", "Measured", "Result"], rows, words=(0, 1, 3)))
    caption = (
        "One cold prompt of that size arrives while the streams decode. Freeze is their longest "
        "wait for a chunk. The last three are their total tok/s: before it is sent, until its "
        "first token, and after that."
    )
    return Section("Injections", blocks, caption)


def timeline_chart(cell: Cell) -> list[Chart]:
    if not cell.timeline:
        return []
    points = [Point(stretch.start_s, stretch.tok_s) for stretch in cell.timeline]
    points.append(Point(cell.timeline[-1].end_s, cell.timeline[-1].tok_s))
    chart = Chart(
        f"Timeline of one injection: {cell.label}",
        Axis("Seconds from its sending; shaded until its first token"),
        Axis("Background tok/s"),
        [Series("Background", points, "steps")],
        [Mark(0, until=_wait_s(cell.timeline))],
    )
    return [chart]


def _wait_s(timeline: Sequence[Stretch]) -> float:
    """A timeline has as much time after the wait as before it."""
    return timeline[-1].end_s + timeline[0].start_s


def _timeline_section(cells: Sequence[Cell], *, has_charts: bool) -> Section:
    """Of the largest prompt into the most streams."""
    drawn = [cell for cell in cells if cell.timeline and cell.status in MEASURED]
    if not drawn:
        return Section("Timeline", [])
    cell = drawn[-1]
    timeline = cell.timeline or []
    fastest = max(stretch.tok_s for stretch in timeline) or 1
    wait_s = _wait_s(timeline)

    def part(stretch: Stretch) -> str:
        middle_s = (stretch.start_s + stretch.end_s) / 2
        return "before" if middle_s < 0 else "during" if middle_s < wait_s else "after"

    columns: Columns[Stretch] = {
        "From": lambda stretch: f"{stretch.start_s:+.3f} s",
        "Part": part,
        "Tok/s": lambda stretch: _show_speed(stretch.tok_s),
        "Background": lambda stretch: "#" * round(_BAR_CHARS * stretch.tok_s / fastest),
    }
    streams = show_count(cell.concurrency or 1, "stream")
    caption = (
        f"One injection of {show_size(cell.context or 0)} into {streams}. "
        f"It was sent at 0 s, and its first token came after {show_ms(wait_s * 1e3)}."
    )
    if has_charts:
        return Section("Timeline", [*timeline_chart(cell)], caption)
    return Section("Timeline", [table(timeline, columns, words=(1, 3))], caption)


def injection_document(info: RunInfo, cells: Sequence[Cell], *, has_charts: bool) -> Document:
    method = info.method or {}
    return Document(
        title="A long prompt among streams",
        subtitles=[*sections.subtitles(info), method.get("Workload") or ""],
        sections=[
            _table_section(cells),
            _timeline_section(cells, has_charts=has_charts),
            findings.findings(cells),
            findings.unchecked(cells),
            *cluster_sections(cells),
            *sections.provenance(info, cells, method),
            sections.notes(info),
        ],
        warnings=sections.warnings(info),
        summary=injection_summary(info, cells),
        is_simulated=bool(info.engine.simulated),
    )
