"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from llmload.errors import LlmloadError


class WriteError(LlmloadError):
    pass


def draft_of(path: Path) -> Path:
    """Hidden, and not `*.arrow`, so that no reader's pattern picks up half a file."""
    return path.with_name(f".{path.name}.part")


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    draft = draft_of(path)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        cause = error.strerror or error
        raise WriteError(f"Cannot write {path}: {cause}. Free some space, or check the folder's permissions.") from None
    finally:
        if draft.is_file():
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with atomically(path) as file:
        file.write(text.encode())


def write_table(path: Path, table: pa.Table) -> None:
    with atomically(path) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


@contextmanager
def _reading(path: Path) -> Iterator[pa.ipc.RecordBatchFileReader]:
    try:
        # Read, not mapped: mapped pages would count as our memory, and grow with the run.
        with pa.OSFile(str(path)) as file:
            yield pa.ipc.open_file(file)
    except (OSError, pa.ArrowInvalid) as error:
        raise LlmloadError(f"{path} cannot be read ({error}). Copy the run directory again, whole.") from None


def read_batches(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """With the columns of `schema`: those that an older file lacks are null."""
    if path.exists():
        with _reading(path) as reader:
            held = set(reader.schema.names)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                columns = [batch[one.name] if one.name in held else pa.nulls(len(batch), one.type) for one in schema]
                yield pa.RecordBatch.from_arrays(columns, schema=schema)


def read_table(path: Path, schema: pa.Schema) -> pa.Table:
    """With the columns of `schema` that the file lacks filled with nulls."""
    tables = [schema.empty_table()]
    if path.exists():
        with _reading(path) as reader:
            tables.append(reader.read_all())
    return pa.concat_tables(tables, promote_options="default").combine_chunks()
