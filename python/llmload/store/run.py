"""A stored run, as its user sees it."""

import os
from collections.abc import Iterable
from copy import copy
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from llmload.base.jsonvalue import JsonObject
from llmload.model.cell import MEASURED, Cell
from llmload.model.info import RunInfo
from llmload.store import files, layout, reader, schema
from llmload.store.layout import CellFiles


class Run:
    """A run directory.

    `path` is the folder and `info` its run.json. `cells`, `requests` and `server` are its Arrow
    files, as pyarrow tables.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).expanduser()
        self.path: Path = path.parent if path.name == layout.RUN_FILE else path
        self.info: JsonObject = reader.read_info(self.path)
        self.cells: pa.Table = reader.read_cells(self.path)

    @cached_property
    def requests(self) -> pa.Table:
        if not info_of(self).imported_from:
            for cell in cells_of(self):
                if cell.status in MEASURED:
                    reader.require_records(CellFiles(self.path, cell.cell_id))
        paths = [path for cell in cell_files(self) for path in cell.request_files()]
        return files.read_table(paths, schema.REQUESTS)

    @cached_property
    def server(self) -> pa.Table:
        paths = [cell.samples for cell in cell_files(self) if cell.samples.exists()]
        return files.read_table(paths, schema.SERVER)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.cells.num_rows} cells>"

    def _repr_html_(self) -> str:
        from llmload.reports import notebook

        return notebook.of_run(self)


def load(path: str | os.PathLike[str]) -> Run:
    """Opens a run directory."""
    return Run(path)


def info_of(run: Run) -> RunInfo:
    return RunInfo.from_json(run.info)


def cells_of(run: Run) -> list[Cell]:
    return schema.cells_from_table(run.cells)


def cell_files(run: Run) -> list[CellFiles]:
    """Of the cells that have a row, then of those that were begun and never got one."""
    cell_ids = [*run.cells["cell_id"].to_pylist(), *reader.logged_cell_ids(run.path)]
    return [CellFiles(run.path, cell_id) for cell_id in dict.fromkeys(cell_ids)]


def with_results(run: Run, info: RunInfo, cells: Iterable[Cell]) -> Run:
    """The same records, under other results that are in memory only."""
    changed = copy(run)
    changed.info = info.to_json()
    changed.cells = schema.cells_to_table(cells)
    return changed
