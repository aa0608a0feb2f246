"""A load that a search runs again keeps every try, and the last has the load's own id."""

from dataclasses import replace

import pyarrow as pa
from msgspec import structs

from llmload.model.cell import Cell
from llmload.model.records import Records
from llmload.store import reader, recording
from llmload.store.writer import RunWriter


def _with_cell_id(records: Records, cell_id: str) -> Records:
    def renamed(batch: pa.RecordBatch) -> pa.RecordBatch:
        field = batch.schema.field("cell_id")
        ids = pa.array([cell_id] * batch.num_rows, field.type)
        return batch.set_column(batch.schema.get_field_index(field.name), field, ids)

    return Records(lambda: (renamed(batch.arrow) for batch in records))


def keep_as_earlier_try(writer: RunWriter, cell: Cell) -> None:
    """Frees the cell's id. The copy is whole before the row moves, so a kill loses nothing."""
    tries = sum(
        (other.concurrency, other.rate) == (cell.concurrency, cell.rate)
        for other in writer.cells.values()
    )
    place = structs.replace(cell.place, earlier_try=tries)
    seen = reader.read_observation(writer.files_of(cell.cell_id))
    renamed = replace(
        seen,
        spec=structs.replace(seen.spec, place=place),
        records=_with_cell_id(seen.records, place.cell_id),
    )
    recording.write_observation(writer.files_of(place.cell_id), renamed)
    writer.replace(cell.cell_id, structs.replace(cell, cell_id=place.cell_id, earlier_try=tries))
