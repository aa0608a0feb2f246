"""A run directory, open for writing. After any crash it holds every cell that had ended."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from llmload.base.errors import UsageError
from llmload.base.secrets import map_strings, printable
from llmload.model.cell import Cell
from llmload.model.info import RunInfo
from llmload.store import files, layout, reader, schema
from llmload.store.layout import CellFiles
from llmload.store.run import Run, cells_of, info_of

_DEFAULT_PARENT = Path("llmload-runs")
_PHASES = ("prefill", "decode", "load")
#: Takes the secrets out of a text.
Scrub = Callable[[str], str]


def check_free(out: Path | None) -> None:
    """Refuses a folder that holds another run, or cannot be made. It makes nothing."""
    taken = [name for name in layout.RESERVED_NAMES if out and os.path.lexists(out / name)]
    if layout.RUN_FILE in taken:
        raise UsageError(
            f"{out} already holds a run. Give another --out, or continue a sweep with --resume."
        )
    if taken:
        raise UsageError(
            f"{out} already holds {taken[0]}, which a run would replace. Give another --out."
        )
    path = out or _DEFAULT_PARENT
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise _unwritable(path, f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise _unwritable(path, f"{nearest} is not writable")


def _unwritable(path: Path, cause: object) -> UsageError:
    return UsageError(f"Cannot write the output folder {path}: {cause}. Give another with --out.")


def _new_folder() -> Path:
    files.make_folder(_DEFAULT_PARENT)
    stem = datetime.now().strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        path = _DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _lock(run: Path) -> FileLock:
    lock = FileLock(run / layout.LOCK_FILE, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Another llmload is writing {run}. Wait for it, or give another --out."
        ) from None
    except (OSError, NotImplementedError):
        pass  # Some network file systems have no locks.
    return lock


def in_order(cells: Iterable[Cell]) -> list[Cell]:
    """Load cells stay in the order in which they ran, which is a search's story."""

    def position(cell: Cell) -> tuple[int, ...]:
        phase = _PHASES.index(cell.phase)
        if cell.phase == "load":
            return (phase,)
        return (phase, cell.context or 0, cell.concurrency or 0)

    return sorted(cells, key=position)


class RunWriter:
    """Closing it frees the folder for another llmload."""

    def __init__(self, path: Path, info: RunInfo, cells: Iterable[Cell], scrub: Scrub) -> None:
        self.path = path
        self.info = info
        self.cells = {cell.cell_id: cell for cell in cells}
        self._scrub = scrub
        self._lock = _lock(path)
        info.format_version = layout.FORMAT_VERSION

    @classmethod
    def create(cls, out: Path | None, info: RunInfo, scrub: Scrub = printable) -> "RunWriter":
        check_free(out)
        try:
            path = out or _new_folder()
            files.make_folder(path)
        except OSError as error:
            raise _unwritable(out or _DEFAULT_PARENT, error.strerror) from None
        writer = cls(path, info, [], scrub)
        try:
            # run.json makes the folder a run, so it comes last.
            writer.put()
            writer.save_info()
        except BaseException:
            writer.close()
            raise
        return writer

    @classmethod
    def reopen(cls, run: Run, scrub: Scrub) -> "RunWriter":
        writer = cls(run.path, info_of(run), cells_of(run), scrub)
        files.remove_drafts(run.path)
        return writer

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            (self.path / layout.LOCK_FILE).unlink()
        self._lock.release()

    def save_info(self) -> None:
        scrubbed = map_strings(self.info.to_json(), self._scrub)
        text = json.dumps(scrubbed, indent=2, ensure_ascii=False) + "\n"
        files.write_bytes(self.path / layout.RUN_FILE, text.encode())

    def put(self, *cells: Cell) -> None:
        """Adds or replaces rows of cells.arrow."""
        self.cells |= {cell.cell_id: cell for cell in cells}
        table = schema.cells_to_table(in_order(self.cells.values()))
        files.write_table(self.path / layout.CELLS_FILE, table)

    def files_of(self, cell_id: str) -> CellFiles:
        return CellFiles(self.path, cell_id)

    def forget(self, cell_id: str) -> None:
        """Removes an earlier attempt at a cell, so that no row stands beside another's records."""
        if self.cells.pop(cell_id, None):
            self.put()
        cell = self.files_of(cell_id)
        files.remove([cell.log, cell.samples, *cell.parts(), cell.requests])

    def next_request_id(self) -> int:
        highest = -1
        for cell_id in {*self.cells, *reader.logged_cell_ids(self.path)}:
            for batch in reader.read_records(self.files_of(cell_id)):
                highest = max(highest, int(batch["request_id"].max()))
        return highest + 1
