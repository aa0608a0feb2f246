"""The lock of a run directory. It is on the folder itself, so it leaves no file behind."""

import hashlib
import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import lock_descriptor


def _open_to_lock(run: Path) -> int:
    if sys.platform != "win32":
        return os.open(run, os.O_RDONLY)
    # Windows cannot open a folder, so an empty file among the user's temporary ones stands for it.
    name = hashlib.sha256(os.fsencode(os.path.normcase(run.resolve()))).hexdigest()
    return os.open(Path(tempfile.gettempdir(), f"llmload-{name}.lock"), os.O_RDWR | os.O_CREAT)


def try_lock(run: Path, held_by: ExitStack) -> bool:
    """False if another llmload has it. Otherwise it is ours until `held_by` closes."""
    # Some network file systems have no locks.
    with suppress(OSError):
        folder = _open_to_lock(run)
        held_by.callback(os.close, folder)
        return lock_descriptor(folder, blocking=False)
    return True


def is_being_written(run: Path) -> bool:
    with ExitStack() as for_a_moment:
        return not try_lock(run, for_a_moment)
