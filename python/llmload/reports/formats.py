"""From a run to a report in any format."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from llmload.analysis.timeline import timeline
from llmload.base.errors import UsageError
from llmload.model.cell import Cell
from llmload.reports import charts, data
from llmload.reports.cells import show_status, show_total
from llmload.reports.document import Block, Details, Document, Note, Section
from llmload.reports.findings import shared_codes
from llmload.reports.injection_report import injection_document, timeline_chart
from llmload.reports.load_report import load_document
from llmload.reports.matrix_report import matrix_document
from llmload.store import files, reader
from llmload.store.layout import CellFiles
from llmload.store.run import Run, cells_of, info_of

#: The module whose `render` takes a document. Each is imported when needed, as each has a library.
_TEXT_FORMATS = {"text": "text", "md": "markdown", "brief": "brief", "html": "page"}
SAVED_FORMATS = ("md", "html")
CARD = "card"
CARD_NEEDS_A_FILE = "A card is an image. Name its file with --out, such as --out card.png."
_ENDINGS = {
    "text": (".txt", ".text", ""),
    "md": (".md", ".markdown"),
    "html": (".html", ".htm"),
    "json": (".json",),
    "csv": (".csv",),
    CARD: (".png",),
}


def choose_format(stated: str | None, out: Path | None, formats: Sequence[str]) -> str:
    if stated or out is None:
        return stated or "text"
    endings = {form: _ENDINGS[form] for form in formats if form in _ENDINGS}
    for form, own in endings.items():
        if out.suffix.lower() in own:
            return form
    usual = ", ".join(own[0] for own in endings.values())
    raise UsageError(
        f"--out {out}: this command has no format for {out.suffix}. "
        f"End the name with one of {usual}, or give --format."
    )


def save_report(report: str | bytes, out: Path) -> None:
    try:
        out.write_bytes(report if isinstance(report, bytes) else report.encode(errors="replace"))
    except OSError as error:
        raise UsageError(
            f"Cannot write {out}: {error.strerror}. Give another file with --out."
        ) from None


def render_document(document: Document, form: str) -> str:
    renderer = import_module(f"llmload.reports.{_TEXT_FORMATS[form]}")
    return str(renderer.render(document))


def draw_card(document: Document) -> bytes:
    from llmload.reports import card

    return card.draw(document)


def _details(run: Run, cell: Cell, shared: set[str]) -> Details:
    own = [found for found in cell.findings if found.code not in shared]
    blocks: list[Block] = [Note(f"{found.code}: {found.message}") for found in own]
    blocks += [*charts.percentiles(cell), *timeline_chart(cell)]
    if cell.phase != "prefill":
        streams = timeline(reader.read_records(CellFiles(run.path, cell.cell_id)))
        if streams:
            blocks.append(charts.streams_over_time(cell, streams))
    speed = f"{show_total(cell)} tok/s · " if cell.total_tok_s else ""
    return Details(cell.cell_id, f"{cell.label} · {speed}{show_status(cell, shared)}", blocks)


def _each_cell(run: Run, cells: Sequence[Cell]) -> Section:
    shared = shared_codes(cells)
    every = (_details(run, cell, shared) for cell in cells)
    return Section(
        "Each cell",
        [details for details in every if details.blocks],
        "Latency percentiles, and each stream's speed over time. A dark band is silence.",
    )


def document_of(run: Run, *, has_charts: bool = False) -> Document:
    info = info_of(run)
    cells = cells_of(run)
    if info.plan:
        document = matrix_document(info, info.plan, cells)
    elif info.settings.get("inject"):
        document = injection_document(info, cells, has_charts=has_charts)
    else:
        document = load_document(info, cells)
    if has_charts:
        return replace(document, sections=[*document.sections, _each_cell(run, cells)])
    return document


def render(run: Run, form: str) -> str:
    """In any format but the card."""
    if form == "csv":
        return data.as_csv(run)
    document = document_of(run, has_charts=form == "html")
    if form == "json":
        return data.as_json(document.summary, {**run.info, "cells": run.cells.to_pylist()})
    return render_document(document, form)


def write_reports(path: Path, forms: Sequence[str] = SAVED_FORMATS) -> None:
    run = Run(path)
    for form in forms:
        files.write_bytes(path / f"report.{form}", render(run, form).encode())
