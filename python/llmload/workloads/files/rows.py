"""The rows of a Parquet, JSON, CSV or text file, told apart by content and read as a stream."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from llmload.base.errors import UsageError
from llmload.base.textfiles import as_text, open_bytes
from llmload.workloads.files import parquet_rows
from llmload.workloads.files.csv_rows import csv_rows
from llmload.workloads.files.headers import (
    MAX_TITLE_LINES,
    HeaderTest,
    find_header,
    is_table_of_figures,
)
from llmload.workloads.files.json_lists import with_lists_as_rows
from llmload.workloads.files.json_rows import COMMENT, JsonRows
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import Row
from llmload.workloads.files.text_rows import is_mostly_json, is_mostly_objects, text_rows

_MARK_BYTES = 8
_OPENING_CHARS = 1 << 16
_PREAMBLE = rf"(?:[\[\s]|{COMMENT}\n)*"
#: An object, an empty array, or an array of texts or numbers.
_JSON_OPENING = re.compile(rf'{_PREAMBLE}(?:\{{|\]\s*$)|(?:\s|{COMMENT}\n)*\[[\[\s]*["\d]')
_OBJECT_OPENING = re.compile(rf'{_PREAMBLE}\{{\s*"')
#: The opening may end anywhere in a comment, even in its mark.
_ONLY_PREAMBLE = re.compile(rf"{_PREAMBLE}(?:[#/`].*)?")
_LFS_POINTER = "version https://git-lfs.github.com/spec/"

# Any text is a file of lines, so only a name can say that a damaged JSON or CSV file is not one.
_JSON_SUFFIXES = frozenset((".json", ".jsonl", ".ndjson"))
_DATA_SUFFIXES = _JSON_SUFFIXES | {".csv", ".tsv", ".parquet"}
_TEXT_SUFFIXES = frozenset((".txt", ".text"))


@dataclass(frozen=True)
class FileKind:
    flag: str
    is_header: HeaderTest
    #: What such a file looks like, with no last full stop.
    expected: str
    #: Whether a row may be a bare text or a list, and so whether a file may be lines of text.
    takes_texts: bool = False

    def source(self, path: Path) -> str:
        return f"{self.flag} {path}"


def read_rows(path: Path, kind: FileKind, padding: Padding) -> Iterator[Row]:
    """The caller tells `padding` whether each row was data or empty."""
    source = kind.source(path)
    with open_bytes(path, source) as content:
        is_parquet = parquet_rows.OPENING.match(content.read(_MARK_BYTES))
        content.seek(0)
        if is_parquet:
            yield from parquet_rows.parquet_rows(content, source)
            return
        with as_text(content, source) as file:
            yield from _rows_of_text(file, path, kind, padding)


def _rows_of_text(file: IO[str], path: Path, kind: FileKind, padding: Padding) -> Iterable[Row]:
    source = kind.source(path)
    sample = file.read(_OPENING_CHARS)
    file.seek(0)
    is_whole_file = len(sample) < _OPENING_CHARS
    opening = sample.lstrip().lstrip("\ufeff")
    if is_whole_file and not opening:
        raise UsageError(f"{source} is empty. {kind.expected}.")
    if opening.startswith(_LFS_POINTER):
        raise UsageError(f"{source} is only a Git LFS pointer. Fetch it with `git lfs pull`.")

    def json_rows() -> Iterable[Row]:
        rows = JsonRows(file, source, padding, takes_texts=kind.takes_texts)
        return with_lists_as_rows(rows) if kind.takes_texts else rows

    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    is_named_text = bool(suffixes & _TEXT_SUFFIXES)
    may_be_text = kind.takes_texts and (is_named_text or not suffixes & _DATA_SUFFIXES)
    if not opening or _JSON_OPENING.match(opening):
        opens_with_object = _OBJECT_OPENING.match(opening) and not is_named_text
        is_beyond_doubt = not opening or opens_with_object or not may_be_text
        if is_beyond_doubt or is_mostly_json(opening, is_whole_file=is_whole_file):
            return json_rows()
    if is_mostly_objects(opening):
        # JSON under a title, whose error names that line.
        return json_rows()
    header = find_header(sample, kind.is_header, may_be_text=may_be_text)
    if header is not None:
        return csv_rows(file, source, header, padding)
    # Only JSON may start this far down.
    starts_far_down = not is_whole_file and _ONLY_PREAMBLE.fullmatch(opening)
    if starts_far_down or (opening.startswith('"') and suffixes & _JSON_SUFFIXES):
        return json_rows()
    if may_be_text and not is_table_of_figures(opening):
        return text_rows(file, source, padding)
    raise UsageError(
        f"{source} is not JSON or Parquet, and has no known header in its first "
        f"{MAX_TITLE_LINES} lines. {kind.expected}."
    )
