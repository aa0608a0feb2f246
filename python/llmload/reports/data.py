"""A run as JSON and as CSV."""

import csv
import io
import json
from typing import Any

from llmload.safety import printable
from llmload.store.run import Run


def as_json(run: Run) -> str:
    return json.dumps({**run.info, "cells": run.cells.to_pylist()}, indent=2) + "\n"


def _field(value: Any) -> Any:
    if isinstance(value, list):
        findings = all(item.keys() == {"code", "message"} for item in value)
        value = "; ".join(f"{item['code']}: {item['message']}" for item in value) if findings else json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run text that starts like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(run: Run) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow([*run.cells.column_names, "model"])
    for cell in run.cells.to_pylist():
        writer.writerow(map(_field, [*cell.values(), run.info["model"].get("name")]))
    return output.getvalue()
