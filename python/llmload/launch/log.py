"""A server's log: written with its secrets blanked, and read from its end."""

import os
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from llmload.base.secrets import Secrets, printable, redact_by_look

#: The guard writes this line, so that what a server prints on being stopped is known as such.
STOP_LINE = "[llmload] Stopping the server."
_READ_BYTES = 1 << 16
#: A longer line is written in pieces, cut at a space so that no secret is cut.
_LONGEST_LINE_BYTES = 1 << 16
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_END_BYTES = 1 << 18
_TAIL_LINES = 20
_LONGEST_TAIL_LINE = 400


def _ready_length(pending: bytes) -> int:
    """A secret may come in two reads, so only whole lines are ready. A progress bar's end in CR."""
    length = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1
    if len(pending) - length > _LONGEST_LINE_BYTES:
        return pending.rfind(b" ", length) + 1 or len(pending)
    return length


def copy_blanked(source: int, log: BinaryIO, secrets: Secrets) -> None:
    """From a descriptor, until it closes."""

    def write(output: bytes) -> None:
        text = _COLOURS.sub("", output.decode(errors="replace"))
        # With a full disk the reading must go on, or the server would block on its output.
        with suppress(OSError):
            log.write(redact_by_look(secrets.blank(text)).encode())

    pending = b""
    while output := os.read(source, _READ_BYTES):
        pending += output
        length = _ready_length(pending)
        if length:
            write(pending[:length])
            pending = pending[length:]
    write(pending)


def last_lines(path: Path) -> list[str]:
    """Enough of them to hold the cause above an engine's long tracebacks."""
    try:
        with path.open("rb") as log:
            log.seek(max(path.stat().st_size - _END_BYTES, 0))
            text = log.read().decode(errors="replace")
    except OSError:
        return []
    lines = (printable(line).rstrip() for line in text.splitlines())
    return [line[:_LONGEST_TAIL_LINE] for line in lines if line]


def before_the_stop(lines: list[str]) -> list[str]:
    return list(takewhile(lambda line: line != STOP_LINE, lines))


def tail_of(lines: list[str]) -> list[str]:
    return lines[-_TAIL_LINES:]
