"""Makes the folder of a run or a tuning, and keeps any other llmload out of it."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from llmload.base.errors import UsageError
from llmload.store import files
from llmload.store.folder import DEFAULT_PARENT, check_free, unwritable
from llmload.store.lock import try_lock


def _new_folder() -> Path:
    files.make_folder(DEFAULT_PARENT)
    stem = datetime.now().strftime("%Y%m%d-%H%M%S")
    for number in count(1):
        path = DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def lock(run: Path, held_by: ExitStack) -> None:
    if not try_lock(run, held_by):
        raise UsageError(f"Another llmload is writing {run}. Wait for it, or give another --out.")


def claim(out: Path | None, held_by: ExitStack, reserved: Sequence[str]) -> Path:
    check_free(out, reserved)
    try:
        path = out or _new_folder()
        files.make_folder(path)
    except OSError as error:
        raise unwritable(out or DEFAULT_PARENT, error.strerror) from None
    lock(path, held_by)
    return path
