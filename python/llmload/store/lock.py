"""The lock of a run directory. It is on the folder itself, so it leaves no file behind."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import lock_descriptor


def try_lock(run: Path, held_by: ExitStack) -> bool:
    """False if another llmload has it. Otherwise it is ours until `held_by` closes."""
    # Windows cannot open a folder, and some network file systems have no locks.
    with suppress(OSError):
        folder = os.open(run, os.O_RDONLY)
        held_by.callback(os.close, folder)
        return lock_descriptor(folder, blocking=False)
    return True


def is_being_written(run: Path) -> bool:
    with ExitStack() as for_a_moment:
        return not try_lock(run, for_a_moment)
