"""Reads the files of a run directory, of any format version."""

import json
from pathlib import Path

import msgspec
import pyarrow as pa

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.model.info import RunInfo
from llmload.model.observation import Log, Observation
from llmload.model.records import Records
from llmload.model.server import Sample
from llmload.store import files, layout, schema
from llmload.store.layout import CellFiles


def read_info(run: Path) -> JsonObject:
    """run.json as it was written, once it is known to be ours."""
    path = run / layout.RUN_FILE
    if not path.is_file():
        remedy = "Give the folder that --out named"
        if run.is_file():
            remedy = "For an llm-inference-bench file, use `llmload import`"
        if (run / layout.TUNING_FILE).is_file():
            remedy = f"It is a tuning, whose runs are the folders in {layout.LAUNCHES_FOLDER}/"
        raise UsageError(f"{run} is not a run directory: it has no {layout.RUN_FILE}. {remedy}.")
    try:
        stored: JsonObject = json.loads(path.read_bytes())
        version = int(stored["format_version"])
        if version <= layout.FORMAT_VERSION:
            _ = RunInfo.from_json(stored).stored_settings
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):
        raise UsageError(f"{path} is damaged, or is not llmload's. {files.COPY_AGAIN}") from None
    if version > layout.FORMAT_VERSION:
        raise UsageError(
            f"{run} has format {version}, and this llmload reads up to {layout.FORMAT_VERSION}. "
            "Upgrade it."
        )
    return stored


def read_cells(run: Path) -> pa.Table:
    """cells.arrow as it was written, once it is known to hold cells."""
    path = run / layout.CELLS_FILE
    table = files.read_table([path], schema.CELLS)
    try:
        schema.cells_from_table(table)
    except msgspec.ValidationError as error:
        raise files.unreadable(path, error) from None
    return table


def logged_cell_ids(run: Path) -> list[str]:
    """The cells that were begun, whether or not they got a row in cells.arrow."""
    return sorted(path.stem for path in (run / layout.LOGS_FOLDER).glob("[!.]*.json"))


def require_logs(run: Path) -> None:
    """Records in parts belong to a cell with no row, which only its log can tell of."""
    for part in (run / layout.REQUESTS_FOLDER).glob("[!.]*.part*.arrow"):
        cell = CellFiles(run, part.name.rpartition(".part")[0])
        if not cell.log.exists() and not read_records(cell).is_empty():
            raise files.missing(cell.log)


def read_records(cell: CellFiles) -> Records:
    """Empty if the cell has no file of them."""
    paths = cell.request_files()
    return Records(
        lambda: (batch for path in paths for batch in files.read_batches(path, schema.REQUESTS))
    )


def read_samples(cell: CellFiles) -> list[Sample]:
    if not cell.samples.exists():
        return []
    try:
        return schema.samples_from_table(files.read_table([cell.samples], schema.SERVER))
    except msgspec.ValidationError as error:
        raise files.unreadable(cell.samples, error) from None


def require_records(cell: CellFiles) -> None:
    if not cell.request_files():
        raise files.missing(cell.requests)


def read_observation(cell: CellFiles) -> Observation:
    try:
        log = msgspec.convert(json.loads(cell.log.read_bytes()), Log)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise files.unreadable(cell.log, error) from None
    require_records(cell)
    if log.sample_count and not cell.samples.exists():
        raise files.missing(cell.samples)
    return Observation(log.spec, log.conditions, log.course, read_samples(cell), read_records(cell))
