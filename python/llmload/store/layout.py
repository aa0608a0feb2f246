"""The names in a run directory."""

import re
from pathlib import Path

#: Adding a column or a key needs no new version: readers fill in what a file lacks.
FORMAT_VERSION = 2

RUN_FILE = "run.json"
CELLS_FILE = "cells.arrow"
REQUESTS_FOLDER = "requests"
SERVER_FOLDER = "server"
#: Format 1 lacks this folder.
LOGS_FOLDER = "observations"
#: Holds a numbered folder, laid out like the run, for each attempt at a cell that was replaced.
REPLACED_FOLDER = "replaced"
#: A new run is refused a folder that holds any of these.
RESERVED_NAMES = (
    RUN_FILE,
    CELLS_FILE,
    REQUESTS_FOLDER,
    SERVER_FOLDER,
    LOGS_FOLDER,
    REPLACED_FOLDER,
    "report.md",
    "report.html",
)

#: A tuning's folder has versions of its own. Each of its launches is an ordinary run directory.
TUNING_FORMAT_VERSION = 1
TUNING_FILE = "tune.json"
LAUNCHES_FOLDER = "launches"
RESERVED_FOR_A_TUNING = (RUN_FILE, LAUNCHES_FOLDER, "report.md", "report.html")


class CellFiles:
    """Where one cell's files lie, whether or not they exist."""

    def __init__(self, run: Path, cell_id: str) -> None:
        # An id comes from a file, and must not lead out of the folder.
        self.cell_id = Path(cell_id).name
        self.requests = run / REQUESTS_FOLDER / f"{self.cell_id}.arrow"
        self.samples = run / SERVER_FOLDER / f"{self.cell_id}.arrow"
        self.log = run / LOGS_FOLDER / f"{self.cell_id}.json"

    def part(self, number: int) -> Path:
        """While a cell is measured, its requests are in numbered parts."""
        return self.requests.with_name(f"{self.cell_id}.part{number:06}.arrow")

    def parts(self) -> list[Path]:
        """Those that exist, in order."""
        name = re.compile(rf"{re.escape(self.cell_id)}\.part(\d+)\.arrow")
        matches = (name.fullmatch(path.name) for path in self.requests.parent.glob("*.arrow"))
        numbers = sorted(int(match[1]) for match in matches if match)
        return [self.part(number) for number in numbers]

    def existing(self) -> list[Path]:
        """The log comes first: without it, the others belong to no cell."""
        paths = [self.log, self.samples, *self.parts(), self.requests]
        return [path for path in paths if path.exists()]

    def request_files(self) -> list[Path]:
        """The joined file holds all that any parts left beside it do."""
        return [self.requests] if self.requests.exists() else self.parts()
