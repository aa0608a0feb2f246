"""Files that appear whole or not at all, and that outlast a power cut once they have."""

import errno
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from llmload.base.errors import LlmloadError, WriteError

#: Hidden, and not `*.arrow`, so that no reader's pattern picks up half a file.
_DRAFT_NAME = ".{}.part"
COPY_AGAIN = "Copy the run directory again, whole."
_READERS_PATIENCE_S = 5.0
_TRY_AGAIN_S = 0.02


@contextmanager
def _changing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        remedy = "Free some space, or check the folder's permissions."
        if error.errno == errno.EMFILE:
            remedy = "Raise `ulimit -n`, or hold fewer requests open with --max-in-flight."
        elif isinstance(error, PermissionError) and sys.platform == "win32":
            remedy = "Close any program that has it open, or check the folder's permissions."
        raise WriteError(f"Cannot write {path}: {cause}. {remedy}") from None


def _after_any_reader(change: Callable[[], object]) -> None:
    """Windows will not replace or remove a file that a virus scanner or a query has open."""
    deadline = time.monotonic() + _READERS_PATIENCE_S
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            change()
            return
        time.sleep(_TRY_AGAIN_S)
    change()


def _sync_names(folder: Path) -> None:
    """A file's name reaches the disk with its folder. Not every system can sync one."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_names(folder.parent)


def rename(old: Path, new: Path) -> None:
    with _changing(new):
        make_folder(new.parent)
        _after_any_reader(partial(old.replace, new))
    _sync_names(new.parent)


def remove(paths: Sequence[Path]) -> None:
    for path in paths:
        with _changing(path):
            _after_any_reader(partial(path.unlink, missing_ok=True))
    for folder in {path.parent for path in paths}:
        _sync_names(folder)


def copy_folder(old: Path, new: Path) -> None:
    if old.is_dir():
        with _changing(new):
            shutil.copytree(old, new, copy_function=shutil.copyfile)


def remove_drafts(run: Path) -> None:
    """A killed run leaves those that it was writing."""
    pattern = _DRAFT_NAME.format("*")
    remove([*run.glob(pattern), *run.glob(f"*/{pattern}")])


@contextmanager
def _atomically(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(_DRAFT_NAME.format(path.name))
    try:
        with _changing(path):
            make_folder(path.parent)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        rename(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def write_bytes(path: Path, content: bytes) -> None:
    with _atomically(path) as file:
        file.write(content)


def write_batches(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with _atomically(path) as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_table(path: Path, table: pa.Table) -> None:
    write_batches(path, table.schema, table.to_batches())


def missing(path: Path) -> LlmloadError:
    return LlmloadError(f"{path} is missing. {COPY_AGAIN}")


def unreadable(path: Path, cause: Exception) -> LlmloadError:
    return LlmloadError(f"{path} cannot be read ({cause}). {COPY_AGAIN}")


@contextmanager
def _reading(path: Path) -> Iterator[pa.ipc.RecordBatchFileReader]:
    try:
        # Read, not mapped: mapped pages would count as our memory, and grow with the run.
        with pa.OSFile(str(path)) as file:
            yield pa.ipc.open_file(file)
    except FileNotFoundError:
        raise missing(path) from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise unreadable(path, error) from None


def read_batches(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """With exactly the columns of `schema`. Those that an older file lacks are null."""
    with _reading(path) as reader:
        stored = set(reader.schema.names)
        for index in range(reader.num_record_batches):
            batch = reader.get_batch(index)
            columns = [
                batch[field.name] if field.name in stored else pa.nulls(len(batch), field.type)
                for field in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)


def read_table(paths: Iterable[Path], schema: pa.Schema) -> pa.Table:
    """With the columns of `schema`, null where a file lacks them, and any others that it has."""
    tables = [schema.empty_table()]
    for path in paths:
        with _reading(path) as reader:
            # Here, a column of the wrong type is told with its file's name.
            pa.unify_schemas([schema, reader.schema])
            tables.append(reader.read_all())
    return pa.concat_tables(tables, promote_options="default").combine_chunks()
