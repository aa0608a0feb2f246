"""The rows of a CSV file, whatever a spreadsheet did to it."""

import csv
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO

from llmload.base import limits
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import QUOTED_CHARS, Place, Row, plain_name

MAX_TITLE_LINES = 30

#: Knows a header by its plain names.
HeaderTest = Callable[[Collection[str]], bool]

_DELIMITERS = ",;\t|"
#: With one column nothing splits a line, but `csv` must be given a delimiter.
_NO_DELIMITER = "\x1f"
_HEADER_CHARS = 4096
#: More than these in a row, inside quotes, count as padding.
_BLANK_LINES_IN_TEXT = 30
_BLANK = " \t\x1a"


@dataclass(frozen=True)
class Header:
    place: Place
    delimiter: str
    names: list[str]

    def is_repeated_in(self, fields: list[str]) -> bool:
        # The first field settles it for nearly every row, and a prompt is too long to respell.
        if plain_name(fields[0][:QUOTED_CHARS]) != self.names[0]:
            return False
        return [plain_name(field) for field in fields[: len(self.names)]] == self.names


class _Lines:
    """The lines of a file, none of them over the limit of a row."""

    def __init__(self, file: IO[str], source: str, lines_before: int, padding: Padding) -> None:
        self._padding = padding
        self._file = file
        self._source = source
        #: Of the last line given.
        self.number = lines_before
        #: Given since the reader last set it to 0, at the start of a row.
        self.row_chars = 0

    def __iter__(self) -> Iterator[str]:
        blank_run = 0
        while True:
            line = self._file.readline(limits.MAX_ROW_BYTES + 1)
            if not line:
                return
            self.number += 1
            self.row_chars += len(line)
            if self.row_chars > limits.MAX_ROW_BYTES:
                raise Place(self._source, self.number).too_long()
            is_inside_quotes = self.row_chars > len(line)
            blank_run = blank_run + 1 if is_inside_quotes and line.isspace() else 0
            if blank_run > _BLANK_LINES_IN_TEXT:
                self._padding.add_blank(self.number, lines=1, chars=0)
            yield line


def read_header(
    file: IO[str], source: str, is_header: HeaderTest, padding: Padding
) -> Header | None:
    """Reads past any title lines, to the end of the header."""
    lines = _Lines(file, source, lines_before=0, padding=padding)
    for line in islice(lines, MAX_TITLE_LINES):
        place = Place(source, lines.number)
        splits = [Header(place, mark, _names(line, mark)) for mark in _DELIMITERS]
        headers = [split for split in splits if is_header(split.names)]
        if headers:
            return _checked(max(headers, key=lambda header: len(header.names)))
    return None


def _names(line: str, delimiter: str) -> list[str]:
    try:
        fields = next(csv.reader([line[:_HEADER_CHARS]], delimiter=delimiter), [])
    except csv.Error:
        return []
    return [plain_name(field) for field in fields]


def _checked(header: Header) -> Header:
    for name in header.names:
        if name and header.names.count(name) > 1:
            raise header.place.error(f"two columns are named {name!r}", "Rename one")
    if len(header.names) == 1:
        return Header(header.place, _NO_DELIMITER, header.names)
    return header


def csv_rows(file: IO[str], header: Header, padding: Padding) -> Iterator[Row]:
    """The rows under a header that has just been read."""
    decimal_comma = header.delimiter == ";"
    for place, fields, chars in _filled_records(file, header, padding):
        if len(fields) > len(header.names):
            _check_surplus(place, fields, header, padding)
        row = Row(place, dict(zip(header.names, fields, strict=False)), chars, decimal_comma)
        # Files that were joined repeat their header.
        if header.is_repeated_in(fields):
            padding.add_empty_row(row)
        else:
            yield row


def _filled_records(
    file: IO[str], header: Header, padding: Padding
) -> Iterator[tuple[Place, list[str], int]]:
    """The place, fields and size of each record that has something in it."""
    source = header.place.source
    csv.field_size_limit(limits.MAX_ROW_BYTES)
    lines = _Lines(file, source, header.place.line, padding)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    first_line = lines.number + 1
    try:
        for fields in reader:
            if "".join(fields).strip(_BLANK):
                yield Place(source, first_line), fields, lines.row_chars
            else:
                padding.add_blank(first_line, lines=1, chars=lines.row_chars)
            first_line = lines.number + 1
            lines.row_chars = 0
    except csv.Error as error:
        raise Place(source, first_line).error(f"its quotes do not match ({error})") from None


def _check_surplus(place: Place, fields: list[str], header: Header, padding: Padding) -> None:
    """Fields past the last heading are harmless if they are empty."""
    surplus = fields[len(header.names) :]
    if "".join(surplus).strip():
        raise place.error(
            f"it has {len(fields)} fields under {len(header.names)} headings",
            f"Quote any text that holds {header.delimiter!r}",
        )
    padding.add_blank(place.line, lines=0, chars=len(surplus))
