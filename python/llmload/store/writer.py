"""A run directory, open for writing. After any crash it holds every cell that had ended."""

import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from llmload.base.secrets import map_strings, printable
from llmload.model.cell import Cell
from llmload.model.info import RunInfo
from llmload.store import files, layout, schema
from llmload.store.claim import claim, lock
from llmload.store.layout import CellFiles
from llmload.store.run import Run, cells_of, info_of

_PHASES = ("prefill", "decode", "load", "inject")
#: Takes the secrets out of a text.
Scrub = Callable[[str], str]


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

    def __init__(
        self, path: Path, info: RunInfo, cells: Iterable[Cell], scrub: Scrub, held: ExitStack
    ) -> None:
        self.path = path
        self.info = info
        self.cells = {cell.cell_id: cell for cell in cells}
        self._scrub = scrub
        self._lock = held
        info.format_version = layout.FORMAT_VERSION

    @classmethod
    def create(cls, out: Path | None, info: RunInfo, scrub: Scrub = printable) -> "RunWriter":
        with ExitStack() as held:
            path = claim(out, held, layout.RESERVED_NAMES)
            writer = cls(path, info, [], scrub, ExitStack())
            # run.json makes the folder a run, so it comes last.
            writer._save_cells()
            writer.save_info()
            writer._lock = held.pop_all()
        return writer

    @classmethod
    def reopen(cls, path: Path, scrub: Scrub) -> "RunWriter":
        with ExitStack() as held:
            lock(path, held)
            files.remove_drafts(path)
            run = Run(path)
            return cls(path, info_of(run), cells_of(run), scrub, held.pop_all())

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.close()

    def save_info(self) -> None:
        scrubbed = map_strings(self.info.to_json(), self._scrub)
        text = json.dumps(scrubbed, indent=2, ensure_ascii=False) + "\n"
        files.write_bytes(self.path / layout.RUN_FILE, text.encode())

    def put(self, *cells: Cell) -> None:
        """Adds or replaces rows of cells.arrow."""
        self.cells |= {cell.cell_id: cell for cell in cells}
        self._save_cells()

    def _save_cells(self) -> None:
        table = schema.cells_to_table(in_order(self.cells.values()))
        files.write_table(self.path / layout.CELLS_FILE, table)

    def files_of(self, cell_id: str) -> CellFiles:
        return CellFiles(self.path, cell_id)

    def set_aside(self, cell_id: str) -> None:
        """Makes room for another attempt at a cell. The last loses its row, and keeps its files."""
        if self.cells.pop(cell_id, None):
            self._save_cells()
        folders = (self.path / layout.REPLACED_FOLDER / str(number) for number in count(1))
        free = next(folder for folder in folders if not folder.exists())
        for path in self.files_of(cell_id).existing():
            files.rename(path, free / path.relative_to(self.path))

    def replace(self, cell_id: str, cell: Cell) -> None:
        """Drops a cell for one of another id, whose files are there already."""
        self.cells.pop(cell_id, None)
        self.put(cell)
        files.remove(self.files_of(cell_id).existing())

    def discard(self) -> None:
        """Removes a new run that could not be finished. None of these names was there before."""
        for name in layout.RESERVED_NAMES:
            path = self.path / name
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                files.remove([path])

    def next_request_id(self) -> int:
        highest = -1
        for path in self.path.glob(f"**/{layout.REQUESTS_FOLDER}/[!.]*.arrow"):
            for batch in files.read_batches(path, schema.REQUESTS):
                highest = max([highest, *batch["request_id"].to_pylist()])
        return highest + 1
