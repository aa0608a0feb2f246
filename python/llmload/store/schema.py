"""The Arrow form of cells and samples. It follows from their fields; the core defines requests."""

from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec
import pyarrow as pa
from msgspec.structs import fields

from llmload._core import no_records
from llmload.base.jsonvalue import JsonObject
from llmload.model.cell import LATENCY_COLUMNS, Cell
from llmload.model.server import Sample
from llmload.store.layout import FORMAT_VERSION

_METADATA = {"llmload.format_version": str(FORMAT_VERSION)}
_SCALARS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def _arrow_type(annotation: Any) -> pa.DataType:
    origin = get_origin(annotation)
    if origin in (UnionType, Union):
        (present,) = set(get_args(annotation)) - {NoneType}
        return _arrow_type(present)
    if origin is Literal:
        return pa.string()
    if origin is list:
        return pa.list_(_arrow_type(get_args(annotation)[0]))
    if issubclass(annotation, msgspec.Struct):
        return pa.struct(_columns(annotation))
    return _SCALARS[annotation]


def _columns(record: type[msgspec.Struct]) -> list[tuple[str, pa.DataType]]:
    columns = []
    for field in fields(record):
        if field.name == "latencies":
            columns += [(name, pa.float64()) for name in LATENCY_COLUMNS]
        else:
            columns.append((field.name, _arrow_type(field.type)))
    return columns


CELLS = pa.schema(_columns(Cell), _METADATA)
SERVER = pa.schema([("cell_id", pa.string()), *_columns(Sample)], _METADATA)
REQUESTS = no_records().schema.with_metadata(_METADATA)


def _without_nulls(row: JsonObject) -> JsonObject:
    return {name: value for name, value in row.items() if value is not None}


def cells_to_table(cells: Iterable[Cell]) -> pa.Table:
    rows = []
    for cell in cells:
        row = msgspec.to_builtins(cell)
        for column, (latency, statistic) in LATENCY_COLUMNS.items():
            row[column] = getattr(cell.latency(latency), statistic)
        rows.append(row)
    return pa.Table.from_pylist(rows, CELLS)


def cells_from_table(table: pa.Table) -> list[Cell]:
    cells = []
    for row in map(_without_nulls, table.to_pylist()):
        latencies: dict[str, dict[str, float]] = {}
        for column, (latency, statistic) in LATENCY_COLUMNS.items():
            if column in row:
                latencies.setdefault(latency, {})[statistic] = row[column]
        cells.append(msgspec.convert(row | {"latencies": latencies}, Cell))
    return cells


def samples_to_table(cell_id: str, samples: Iterable[Sample]) -> pa.Table:
    rows = [msgspec.to_builtins(sample) | {"cell_id": cell_id} for sample in samples]
    return pa.Table.from_pylist(rows, SERVER)


def samples_from_table(table: pa.Table) -> list[Sample]:
    return [msgspec.convert(_without_nulls(row), Sample) for row in table.to_pylist()]
