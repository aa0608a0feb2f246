"""Opens a user's text file as it was saved: compressed or not, with any line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from llmload.base.errors import UsageError

SAMPLE_BYTES = 1 << 16

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
#: The start of a character that may go on past the sample, for each byte-order mark.
_LAST_CHARACTER = {
    codecs.BOM_UTF16_LE: rb"(?s).[\xd8-\xdb]\Z",
    codecs.BOM_UTF16_BE: rb"(?s)[\xd8-\xdb].\Z",
}
_LAST_UTF8_CHARACTER = rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z"
_LONGEST_CHARACTER_BYTES = 4


@contextmanager
def open_text(path: Path, what: str) -> Iterator[IO[str]]:
    """`what` names the file in errors, as in `--dataset`."""
    source = f"{what} {path}"
    with open_bytes(path, source) as content, as_text(content, source) as file:
        yield file


@contextmanager
def as_text(content: IO[bytes], source: str) -> Iterator[IO[str]]:
    """`source` is the flag and the path."""
    encoding = _encoding(content.read(SAMPLE_BYTES))
    if encoding is None:
        raise UsageError(
            f"{source} is not a text file in UTF-8, marked UTF-16 or Windows-1252. "
            "Save it as text, CSV or JSON, in UTF-8; gzip is fine."
        )
    content.seek(0)
    try:
        yield io.TextIOWrapper(content, encoding)
    except UnicodeError:
        raise UsageError(f"{source} mixes text encodings. Save it as UTF-8.") from None


@contextmanager
def open_bytes(path: Path, source: str) -> Iterator[IO[bytes]]:
    """The content, decompressed."""
    try:
        with _open_bytes(path, source) as content:
            yield content
    except OSError as error:
        raise UsageError(f"{source} cannot be read: {error.strerror}. Check the path.") from None


@contextmanager
def _open_bytes(path: Path, source: str) -> Iterator[IO[bytes]]:
    from xopen import xopen

    with ExitStack() as stack:
        named = stack.enter_context(path.open("rb"))
        if not named.seekable():
            raise UsageError(
                f"{source} is a pipe, and it must be read twice. Save it to a file first."
            )
        # xopen believes a name before the content, so it gets a file that has no name.
        nameless = stack.enter_context(open(named.fileno(), "rb", closefd=False))
        content = stack.enter_context(xopen(nameless, "rb", threads=0))
        if content is nameless:
            yield content
        else:
            yield io.BufferedReader(_Decompressed(content, source))


class _Decompressed(io.RawIOBase):
    """Reports damage in one way, where each decompressor has exceptions of its own."""

    def __init__(self, content: IO[bytes], source: str) -> None:
        self._content = content
        self._source = source

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._reporting_damage():
            return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with self._reporting_damage():
            piece = self._content.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UsageError(
                f"{self._source} is a damaged gzip or other compressed file ({error}). "
                "Fetch it again."
            ) from None


def _encoding(sample: bytes) -> str | None:
    """The codec for a file that starts with `sample`, or None if it is not text."""
    from charset_normalizer import from_bytes

    # With no chunk to judge, nothing is marked down for looking odd, as code and emoji do.
    # So the first encoding that fits wins: the byte-order mark's, then UTF-8, then Windows-1252.
    match = from_bytes(
        _whole_characters(sample),
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        return None
    if b"\0" in sample and match.encoding != "utf_16":
        return None
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def _whole_characters(sample: bytes) -> bytes:
    """charset-normalizer rules an encoding out if the sample ends inside a character."""
    last_character = _LAST_CHARACTER.get(sample[:2], _LAST_UTF8_CHARACTER)
    body = sample[:-_LONGEST_CHARACTER_BYTES]
    ending = sample[-_LONGEST_CHARACTER_BYTES:]
    return body + re.sub(last_character, b"", ending)
