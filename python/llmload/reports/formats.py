"""From a run to a report in any format."""

from dataclasses import replace
from pathlib import Path

from llmload.analysis.timeline import timeline
from llmload.reports import cells as fmt
from llmload.reports import charts, data, markdown, text
from llmload.reports.document import Block, Details, Document, Note, Section
from llmload.reports.load_report import load_document
from llmload.reports.matrix_report import matrix_document
from llmload.store.files import write_text
from llmload.store.run import Run, cell_records


def render_document(document: Document, form: str) -> str:
    if form == "html":
        from llmload.reports import html

        return html.render(document)
    return markdown.render(document) if form == "md" else text.render(document)


def _each_cell(run: Run, cells: list[fmt.Cell]) -> Section:
    folded: list[Block] = []
    for cell in cells:
        blocks: list[Block] = [Note(f"{one['code']}: {one['message']}") for one in cell["findings"] or []]
        blocks += charts.percentiles(cell)
        if cell["phase"] != "prefill" and (streams := timeline(cell_records(run.path, cell["cell_id"]))):
            blocks.append(charts.streams_over_time(cell, streams))
        if blocks:
            speed = f"{fmt.total(cell)} tok/s · " if cell["total_tok_s"] else ""
            folded.append(Details(cell["cell_id"], f"{fmt.label(cell)} · {speed}{fmt.status(cell)}", blocks))
    return Section(
        "Each cell", folded, "Latency percentiles, and each stream's speed over time. A dark band is silence."
    )


def render(run: Run, form: str) -> str:
    if form in ("json", "csv"):
        return data.as_json(run) if form == "json" else data.as_csv(run)
    cells = run.cells.to_pylist()
    document = (matrix_document if "plan" in run.info else load_document)(run.info, cells)
    if form == "html":
        document = replace(document, sections=[*document.sections, _each_cell(run, cells)])
    return render_document(document, form)


def write_reports(path: Path) -> None:
    run = Run(path)
    for form in ("md", "html"):
        write_text(path / f"report.{form}", render(run, form))
