"""A load's figures for each model of its mix."""

from llmload.base.units import MISSING, show_ms, show_number, show_percent
from llmload.model.cell import Cell, ModelFigures
from llmload.reports.cells import Columns, show_whole, table_of_known
from llmload.reports.document import Table

_LABEL: Columns[ModelFigures] = {"Model": lambda own: own.model}


def model_tables(cell: Cell) -> list[Table]:
    models = cell.models or []
    sent = sum(own.requests + own.failed_requests for own in models)
    has_failures = any(own.failed_requests for own in models)
    tokens = "Input tok/s" if cell.is_of_embeddings else "Output tok/s"
    columns: Columns[ModelFigures] = {
        "Share": lambda own: show_percent((own.requests + own.failed_requests) / max(sent, 1)),
        "Completed": lambda own: show_whole(own.requests),
        "Failed": lambda own: show_whole(own.failed_requests) if has_failures else MISSING,
        tokens: lambda own: show_number(own.total_tok_s),
        "Cached": lambda own: show_percent(own.cached_share),
        "TTFT p50": lambda own: show_ms(own.ttft_p50_ms),
        "TTFT p99": lambda own: show_ms(own.ttft_p99_ms),
        "Between tokens p50": lambda own: show_ms(own.itl_p50_ms),
        "Whole request p50": lambda own: show_ms(own.latency_p50_ms),
    }
    if cell.is_of_embeddings:
        columns["Whole request p99"] = lambda own: show_ms(own.latency_p99_ms)
    return table_of_known(models, _LABEL, columns)
