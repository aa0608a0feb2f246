"""Bounds on what a user may ask for, set well above real use.

The core bounds what a server may send.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from llmload.base.errors import UsageError

#: On one machine.
MAX_STREAMS = 100_000
MAX_MACHINES = 256
MAX_TARGETS = 512
MAX_TOKENS = 16 * 1024 * 1024
MAX_SECONDS = 30 * 24 * 3600
MAX_RATE = 1_000_000
MAX_WORKERS = 256
MAX_TURNS = 1000
MAX_BATCH_SIZE = 65_536
MAX_IMAGES = 256
MIN_IMAGE_SIDE = 32
MAX_IMAGE_SIDE = 4096
MAX_MIXED_MODELS = 256
MAX_CONFIGURATIONS = 1000
MAX_REPEATS = 100
MAX_LABEL_CHARS = 200
MAX_ROW_BYTES = 64 << 20
MAX_IMPORT_BYTES = 256 << 20
MAX_CONFIG_BYTES = 1 << 20
CORPUS_CHARS = 8 << 20

#: Open files that are not connections, with those of the first worker.
SPARE_FILES = 64
#: Each further one has a runtime, a timer and a ring.
_FILES_A_WORKER = 10
#: The table of open files gets room for at least this many, at 8 bytes each.
_ROOM_FOR_FILES = 16_000


def _grow_file_table(files: int) -> None:
    """Once a process has threads, Linux stalls it for about 10 ms each time that this doubles."""
    if sys.platform != "linux":
        return
    import fcntl

    with suppress(OSError), Path(os.devnull).open("rb") as any_file:
        os.close(fcntl.fcntl(any_file, fcntl.F_DUPFD, files - 1))


def _spare_files(workers: int | None) -> int:
    return SPARE_FILES + _FILES_A_WORKER * ((workers or 1) - 1)


def allow_open_files(streams: int = 0, workers: int | None = None) -> int | None:
    """Raises the open-file limit as far as it goes, and returns it; None if there is none.

    Refuses if `streams` and `workers` still do not fit.
    """
    if sys.platform == "win32":
        return None
    import resource

    limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return None

    needed = streams + _spare_files(workers)
    # macOS reports no hard limit, yet refuses large values.
    highest = MAX_STREAMS + SPARE_FILES if hard_limit == resource.RLIM_INFINITY else hard_limit
    for wanted in (needed, highest):
        if limit < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))
                limit = wanted
    if limit < needed:
        who = f"{streams:,} streams" + (f" and --workers {workers}" if workers else "")
        raise UsageError(
            f"{who} need {needed} open files, and the limit is {limit}. "
            f"Raise it with `ulimit -n {needed}`, or ask for fewer."
        )
    _grow_file_table(min(limit, max(needed, _ROOM_FOR_FILES)))
    return limit


def most_streams(workers: int | None = None) -> int:
    """The streams that this machine's open-file limit has room for."""
    files = allow_open_files(workers=workers)
    return MAX_STREAMS if files is None else min(files - _spare_files(workers), MAX_STREAMS)


def most_workers(streams: int) -> int:
    """The workers that it has room for, beside that many streams."""
    return 1 + max(most_streams() - streams, 0) // _FILES_A_WORKER
