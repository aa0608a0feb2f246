"""Bounds on what a user may ask for, set well above real use. The core bounds what a server may send."""

from contextlib import suppress

from llmload.errors import UsageError

MAX_STREAMS = 100_000
MAX_TOKENS = 16 * 1024 * 1024
MAX_SECONDS = 30 * 24 * 3600
MAX_RATE = 1_000_000
MAX_WORKERS = 256
MAX_TURNS = 1000
MAX_ROW_BYTES = 64 << 20
MAX_IMPORT_BYTES = 256 << 20
CORPUS_CHARS = 8 << 20

SPARE_FILES = 64


def allow_open_files(streams: int = 0) -> int | None:
    """Raises the open-file limit as far as it goes, and returns it. Refuses if `streams` still do not fit."""
    try:
        import resource
    except ImportError:
        return None
    needed = streams + SPARE_FILES
    limit, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses large values.
    for wanted in (needed, MAX_STREAMS + SPARE_FILES if hard == resource.RLIM_INFINITY else hard):
        if 0 <= limit < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                limit = wanted
    if 0 <= limit < needed:
        raise UsageError(
            f"{streams:,} streams need {needed} open files, and the limit is {limit}. "
            f"Raise it with `ulimit -n {needed}`, or ask for fewer."
        )
    return limit
