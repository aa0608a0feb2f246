"""The rows of a JSON, JSONL or CSV file, told apart by content and read as a stream."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from llmload.base.errors import UsageError
from llmload.base.textfiles import open_text
from llmload.workloads.files.csv_rows import MAX_TITLE_LINES, HeaderTest, csv_rows, read_header
from llmload.workloads.files.json_rows import COMMENT, JsonRows
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import Row

_OPENING_CHARS = 1 << 16
_PREAMBLE = rf"(?:[\[\s]|{COMMENT}\n)*"
#: An object, an empty array, or an array of texts or numbers.
_JSON_OPENING = re.compile(rf'{_PREAMBLE}(?:\{{|\]\s*$)|\[\s*["\d]')
#: The opening may end anywhere in a comment, even in its mark.
_ONLY_PREAMBLE = re.compile(rf"{_PREAMBLE}(?:[#/`].*)?")


@dataclass(frozen=True)
class FileKind:
    flag: str
    is_header: HeaderTest
    #: What such a file looks like, with no last full stop.
    expected: str

    def source(self, path: Path) -> str:
        return f"{self.flag} {path}"


def read_rows(path: Path, kind: FileKind, padding: Padding) -> Iterator[Row]:
    """The caller tells `padding` whether each row was data or empty."""
    with open_text(path, kind.flag) as file:
        yield from _rows(file, kind.source(path), kind, padding)


def _rows(file: IO[str], source: str, kind: FileKind, padding: Padding) -> Iterable[Row]:
    sample = file.read(_OPENING_CHARS)
    file.seek(0)
    is_whole_file = len(sample) < _OPENING_CHARS
    opening = sample.lstrip().lstrip("\ufeff")
    if is_whole_file and not opening:
        raise UsageError(f"{source} is empty. {kind.expected}.")
    if not opening or _JSON_OPENING.match(opening):
        return JsonRows(file, source, padding)
    header = read_header(file, source, kind.is_header, padding)
    if header is not None:
        return csv_rows(file, header, padding)
    if not is_whole_file and _ONLY_PREAMBLE.fullmatch(opening):
        # Only JSON may start this far down.
        file.seek(0)
        return JsonRows(file, source, padding)
    raise UsageError(
        f"{source} is not JSON, and has no known header in its first {MAX_TITLE_LINES} lines. "
        f"{kind.expected}."
    )
