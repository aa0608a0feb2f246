"""Opens a user's text file as it was saved: gzipped or not, in any common encoding, with any line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from llmload import limits
from llmload.errors import UsageError

_SNIFFED_BYTES = 1 << 16


def _encoding(opening: bytes) -> str | None:
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in opening:
        return None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(opening)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


@contextmanager
def open_text(path: Path, what: str) -> Iterator[IO[str]]:
    """`what` names the file in errors, as in `--dataset`."""
    try:
        with ExitStack() as stack:
            raw: Any = stack.enter_context(path.open("rb"))
            if not raw.seekable():
                raise UsageError(f"{what} {path} is a pipe, and it must be read twice. Save it to a file first.")
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            if not (encoding := _encoding(raw.read(_SNIFFED_BYTES))):
                raise UsageError(f"{what} {path} is not a text file. Save it as text, CSV or JSON; gzip is fine.")
            raw.seek(0)
            yield io.TextIOWrapper(raw, encoding)
    except UnicodeError:
        raise UsageError(f"{what} {path} mixes text encodings. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{what} {path} is a damaged gzip file ({error}). Fetch it again.") from None
    except OSError as error:
        raise UsageError(f"{what} {path} cannot be read: {error.strerror}. Check the path.") from None


def bounded_lines(file: IO[str], source: str) -> Iterator[str]:
    number = 0
    while line := file.readline(limits.MAX_ROW_BYTES + 1):
        number += 1
        if len(line) > limits.MAX_ROW_BYTES:
            raise UsageError(f"{source}, line {number}: it passes the limit of 64 MiB. Write one record a line.")
        yield line
