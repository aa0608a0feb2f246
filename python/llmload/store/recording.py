"""Where a cell's records go while it is measured."""

import json
from typing import Protocol

import msgspec
import pyarrow as pa

from llmload.base.errors import WriteError
from llmload.model.observation import Log, Observation
from llmload.model.records import Records
from llmload.model.server import Sample
from llmload.store import files, reader, schema
from llmload.store.layout import CellFiles

#: The newest part is written again, whole, until it is this large. That bounds both the bytes
#: that are written twice and the number of files.
_PART_BYTES = 1 << 20


class Recording(Protocol):
    """It gets a checkpoint before anything is sent, and another before the first records."""

    def checkpoint(self, log: Log, samples: list[Sample]) -> None: ...

    def add(self, batches: list[pa.RecordBatch]) -> None: ...

    def finish(self, log: Log, samples: list[Sample]) -> Observation: ...


class InMemory:
    """For a few requests, or those that no run directory is to keep."""

    def __init__(self) -> None:
        self._batches: list[pa.RecordBatch] = []

    def checkpoint(self, log: Log, samples: list[Sample]) -> None:
        pass

    def add(self, batches: list[pa.RecordBatch]) -> None:
        self._batches += batches

    def finish(self, log: Log, samples: list[Sample]) -> Observation:
        records = Records(lambda: self._batches)
        return Observation(log.spec, log.conditions, log.course, samples, records)


class OnDisk:
    """Whenever it is stopped, every file is whole, and holds all that was added before.

    An Arrow file cannot be read until it is closed, so records go to numbered parts, each
    replaced in one move. At the end they are joined into one file.
    """

    def __init__(self, cell: CellFiles) -> None:
        self._cell = cell
        self._part_number = 0
        self._in_part: list[pa.RecordBatch] = []

    def checkpoint(self, log: Log, samples: list[Sample]) -> None:
        if not self._part_number:
            # Even with no record yet, a query of the folder finds a file and its columns.
            self._part_number = 1
            self._write_part()
        write_log(self._cell, log, samples)

    def add(self, batches: list[pa.RecordBatch]) -> None:
        if not batches:
            return
        # Analysis pays for each batch, so small ones are merged.
        first, *rest = batches
        merged = pa.Table.from_batches([*self._in_part, first]).combine_chunks()
        self._in_part = [*merged.to_batches(), *rest]
        self._write_part()
        if sum(batch.nbytes for batch in self._in_part) >= _PART_BYTES:
            self._part_number += 1
            self._in_part = []

    def _write_part(self) -> None:
        files.write_batches(self._cell.part(self._part_number), schema.REQUESTS, self._in_part)

    def finish(self, log: Log, samples: list[Sample]) -> Observation:
        """Returns what is on the disk, so that a run is judged as it will be later."""
        self._in_part = []
        write_log(self._cell, log, samples)
        self._join_parts()
        return reader.read_observation(self._cell)

    def _join_parts(self) -> None:
        parts = self._cell.parts()
        if len(parts) == 1:
            files.rename(parts[0], self._cell.requests)
            return
        try:
            write_records(self._cell, reader.read_records(self._cell))
        except WriteError:
            # There is no room for a second copy. Every reader takes the parts as well.
            return
        files.remove(parts)


def write_log(cell: CellFiles, log: Log, samples: list[Sample]) -> None:
    write_samples(cell, samples)
    counted = msgspec.structs.replace(log, sample_count=len(samples))
    text = json.dumps(msgspec.to_builtins(counted), indent=2) + "\n"
    files.write_bytes(cell.log, text.encode())


def write_samples(cell: CellFiles, samples: list[Sample]) -> None:
    if samples:
        files.write_table(cell.samples, schema.samples_to_table(cell.cell_id, samples))


def write_records(cell: CellFiles, records: Records) -> None:
    files.write_batches(cell.requests, schema.REQUESTS, (batch.arrow for batch in records))


def write_observation(cell: CellFiles, observation: Observation) -> None:
    write_records(cell, observation.records)
    write_log(cell, observation.log, observation.samples)
