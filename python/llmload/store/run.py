"""A stored run, opened for reading."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from llmload.analysis.records import Records
from llmload.errors import UsageError
from llmload.store import schema
from llmload.store.files import read_batches, read_table

_SECTIONS = ("tool", "hardware", "engine", "model", "capacity", "settings")


class Run:
    """A run directory. `info` is its run.json; `cells`, `requests` and `server` are its Arrow files as tables."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).expanduser()
        self.path: Path = path.parent if path.name == schema.RUN_FILE else path
        self.info: dict[str, Any] = _read_info(self.path)
        self.cells: pa.Table = read_table(self.path / schema.CELLS_FILE, schema.CELLS)

    @cached_property
    def requests(self) -> pa.Table:
        return self._all(schema.REQUESTS_FOLDER, schema.requests())

    @cached_property
    def server(self) -> pa.Table:
        return self._all(schema.SERVER_FOLDER, schema.SERVER)

    def _all(self, folder: str, columns: pa.Schema) -> pa.Table:
        # Only the files of listed cells: a killed run may leave one whose cell was never recorded.
        tables = [read_table(cell_file(self.path, folder, cell), columns) for cell in self.cells["cell_id"].to_pylist()]
        return pa.concat_tables(tables or [columns.empty_table()], promote_options="default")

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.cells.num_rows} cells>"


def load(path: str | os.PathLike[str]) -> Run:
    """Opens a run directory."""
    return Run(path)


def cell_file(run: Path, folder: str, cell_id: str) -> Path:
    return run / folder / f"{Path(cell_id).name}.arrow"


def cell_records(run: Path, cell_id: str) -> Records:
    return Records(lambda: read_batches(cell_file(run, schema.REQUESTS_FOLDER, cell_id), schema.requests()))


def _read_info(path: Path) -> dict[str, Any]:
    file = path / schema.RUN_FILE
    if not file.is_file():
        remedy = (
            "For an llm-inference-bench file, use `llmload import`"
            if path.is_file()
            else "Give the folder that --out named"
        )
        raise UsageError(f"{path} is not a run directory: it has no {schema.RUN_FILE}. {remedy}.")
    try:
        info: dict[str, Any] = json.loads(file.read_bytes())
        version = int(info["format_version"])
        if version <= schema.FORMAT_VERSION and not all(isinstance(info[section], dict) for section in _SECTIONS):
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f"{file} is damaged, or is not llmload's. Copy the run directory again, whole.") from None
    if version > schema.FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this llmload reads up to {schema.FORMAT_VERSION}. Upgrade it."
        )
    return info
