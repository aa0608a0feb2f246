"""From a tuning to a report in any format."""

from llmload.model.tuning import TuneInfo
from llmload.reports.data import as_json, csv_of
from llmload.reports.document import Document
from llmload.reports.formats import SAVED_FORMATS, render_document
from llmload.reports.tuning.document import tuning_document
from llmload.reports.tuning.words import names_of
from llmload.store import files
from llmload.store.tuning import Tuning, info_of

_COLUMNS = ["rank", "status", "tied", "figure", "low", "high", "launches", "reason", "command"]


def _ranking_as_csv(info: TuneInfo) -> str:
    varied = names_of(info).varied
    rows = [
        [
            *(row.rank, row.status, row.tied, row.figure, *(row.interval or (None, None))),
            *(row.launches, row.reason, row.command),
            *(row.values.get(name) for name in varied),
        ]
        for row in info.ranking
    ]
    return csv_of([*_COLUMNS, *(f"values.{name}" for name in varied)], rows)


def document_of(tuning: Tuning) -> Document:
    return tuning_document(info_of(tuning))


def render(tuning: Tuning, form: str) -> str:
    """In any format but the card."""
    if form == "csv":
        return _ranking_as_csv(info_of(tuning))
    if form == "json":
        return as_json(document_of(tuning).summary, tuning.info)
    return render_document(document_of(tuning), form)


def write_reports(tuning: Tuning) -> None:
    for form in SAVED_FORMATS:
        report = render(tuning, form).encode(errors="replace")
        files.write_bytes(tuning.path / f"report.{form}", report)
