"""A run directory, open for writing. After any crash it holds every cell that had ended."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from llmload import _core
from llmload.analysis.records import Records
from llmload.errors import UsageError
from llmload.safety import map_strings, printable
from llmload.store import schema
from llmload.store.files import atomically, read_batches, read_table, write_table, write_text
from llmload.store.run import Run, cell_file, cell_records

Cell = dict[str, Any]
DEFAULT_PARENT = Path("llmload-runs")
_OUR_NAMES = (
    schema.RUN_FILE,
    schema.CELLS_FILE,
    schema.REQUESTS_FOLDER,
    schema.SERVER_FOLDER,
    "report.md",
    "report.html",
)
_PHASES = ("prefill", "decode", "load")


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def check_free(out: Path | None) -> None:
    """Refuses a folder that holds another run, or cannot be made. It makes nothing."""
    path = out or DEFAULT_PARENT
    taken = [name for name in _OUR_NAMES if out and os.path.lexists(out / name)]
    if schema.RUN_FILE in taken:
        raise UsageError(f"{out} already holds a run. Give another --out, or continue a sweep with --resume.")
    if taken:
        raise UsageError(f"{out} already holds {taken[0]}, which a run would replace. Give another --out.")
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise _unwritable(path, f"{nearest} is {'not writable' if nearest.is_dir() else 'not a folder'}")


def _unwritable(path: Path, cause: object) -> UsageError:
    return UsageError(f"Cannot write the output folder {path}: {cause}. Give another with --out.")


def _new_folder() -> Path:
    stem = datetime.now().strftime("%Y%m%d-%H%M%S")
    DEFAULT_PARENT.mkdir(exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (path := DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")).mkdir()
            break
    return path


class RunWriter:
    def __init__(self, path: Path, info: dict[str, Any], cells: Sequence[Cell], scrub: Callable[[str], str]) -> None:
        self.path, self.info, self._scrub = path, info, scrub
        self.cells = {cell["cell_id"]: cell for cell in cells}
        self._lock = self._take_lock()

    @classmethod
    def create(cls, out: Path | None, info: dict[str, Any], scrub: Callable[[str], str] = printable) -> "RunWriter":
        check_free(out)
        tool = {"name": "llmload", "version": _core.VERSION}
        info = {
            "format_version": schema.FORMAT_VERSION,
            "tool": tool,
            "started": timestamp(),
            "state": "running",
            **info,
        }
        try:
            path = out or _new_folder()
            path.mkdir(parents=True, exist_ok=True)
            writer = cls(path, info, [], scrub)
        except OSError as error:
            raise _unwritable(out or DEFAULT_PARENT, error.strerror) from None
        writer.save_info()
        writer.put()
        return writer

    @classmethod
    def reopen(cls, run: Run, scrub: Callable[[str], str]) -> "RunWriter":
        return cls(run.path, run.info, run.cells.to_pylist(), scrub)

    def _take_lock(self) -> int | None:
        if sys.platform == "win32":
            return None
        import fcntl

        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(folder)
            raise UsageError(f"Another llmload is writing {self.path}. Wait for it, or give another --out.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        return folder

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def save_info(self, **changes: Any) -> None:
        self.info |= changes
        text = json.dumps(map_strings(self.info, self._scrub), indent=2, ensure_ascii=False)
        write_text(self.path / schema.RUN_FILE, text + "\n")

    def put(self, *cells: Cell) -> None:
        """Adds or replaces cells."""
        self.cells |= {cell["cell_id"]: {"findings": [], **cell} for cell in cells}
        # Load cells stay in the order in which they ran, which is a search's story.
        rows = sorted(self.cells.values(), key=_place)
        write_table(self.path / schema.CELLS_FILE, pa.Table.from_pylist(rows, schema.CELLS))

    def records(self, cell_id: str) -> Records:
        return cell_records(self.path, cell_id)

    def next_request_id(self) -> int:
        ids = (int(batch["request_id"].max()) for cell_id in self.cells for batch in self.records(cell_id))
        return max(ids, default=-1) + 1

    @contextmanager
    def recording(self, cell_id: str, *, append: bool = False) -> Iterator[Callable[[pa.RecordBatch], None]]:
        """Streams records to disk. The file takes its name when the block ends."""
        path = self._cell_file(schema.REQUESTS_FOLDER, cell_id)
        with atomically(path) as file, pa.ipc.new_file(file, schema.requests()) as writer:
            for batch in read_batches(path, schema.requests()) if append else ():
                writer.write_batch(batch)
            yield writer.write_batch

    def samples(self, cell_id: str) -> list[dict[str, Any]]:
        return list(read_table(cell_file(self.path, schema.SERVER_FOLDER, cell_id), schema.SERVER).to_pylist())

    def put_samples(self, cell_id: str, samples: Sequence[dict[str, Any]]) -> None:
        rows = [{**sample, "cell_id": cell_id} for sample in samples]
        write_table(self._cell_file(schema.SERVER_FOLDER, cell_id), pa.Table.from_pylist(rows, schema.SERVER))

    def _cell_file(self, folder: str, cell_id: str) -> Path:
        with suppress(OSError):  # The write that follows reports it.
            (self.path / folder).mkdir(exist_ok=True)
        return cell_file(self.path, folder, cell_id)


def _place(cell: Cell) -> tuple[int, ...]:
    phase = _PHASES.index(cell["phase"])
    return (phase,) if cell["phase"] == "load" else (phase, cell["context"], cell["concurrency"])
