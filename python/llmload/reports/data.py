"""A run as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Mapping

import pyarrow as pa

from llmload.base.secrets import printable
from llmload.reports.document import Summary
from llmload.store.run import Run, info_of

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_json(summary: Summary, data: Mapping[str, object]) -> str:
    """With the answer first, as in every format."""
    return json.dumps({"summary": " ".join(summary.paragraphs), **data}, indent=2) + "\n"


def _list_as_text(items: list[object]) -> str:
    findings = [
        f"{item['code']}: {item['message']}"
        for item in items
        if isinstance(item, dict) and item.keys() == {"code", "message"}
    ]
    return "; ".join(findings) if len(findings) == len(items) else json.dumps(items)


def _field(value: object) -> object:
    if isinstance(value, list):
        value = _list_as_text(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run text that starts like a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def csv_of(names: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(names)
    for row in rows:
        writer.writerow(map(_field, row))
    return output.getvalue()


def as_csv(run: Run) -> str:
    # Columns are only ever added after the others, for readers that count them.
    names = run.cells.column_names
    late = [name for name in names if name.startswith("chunk_gap_")]
    names = [name for name in names if name not in late]
    late_place = names.index("unchecked") + 1
    cells = run.cells.select([*names[:late_place], *late, *names[late_place:]]).add_column(
        names.index("unchecked"),
        "model",
        [[info_of(run).model.name] * run.cells.num_rows],
    )
    cells = cells.add_column(
        cells.column_names.index("dimensions") + 1,
        "label",
        pa.array([info_of(run).label] * run.cells.num_rows, pa.string()),
    )
    return csv_of(cells.column_names, (row.values() for row in cells.to_pylist()))
