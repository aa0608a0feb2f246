"""Whether a new run may go in a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from llmload.base.errors import UsageError
from llmload.store import layout

DEFAULT_PARENT = Path("llmload-runs")


def check_free(out: Path | None, reserved: Sequence[str] = layout.RESERVED_NAMES) -> None:
    """Refuses a folder that holds another run, or cannot be made. It makes nothing."""
    if out and os.path.lexists(out / layout.TUNING_FILE):
        raise UsageError(
            f"{out} already holds a tuning. Give another --out, or continue it with tune --resume."
        )
    taken = [name for name in reserved if out and os.path.lexists(out / name)]
    if layout.RUN_FILE in taken:
        raise UsageError(
            f"{out} already holds a run. Give another --out, or continue a sweep with --resume."
        )
    if taken:
        raise UsageError(
            f"{out} already holds {taken[0]}, which a run would replace. Give another --out."
        )
    path = out or DEFAULT_PARENT
    if os.fsencode(path).decode(errors="replace") != str(path):
        raise unwritable(path, "its name is not UTF-8")
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise unwritable(path, f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise unwritable(path, f"{nearest} is not writable")


def unwritable(path: Path, cause: object) -> UsageError:
    return UsageError(f"Cannot write the output folder {path}: {cause}. Give another with --out.")
