"""The rows of a CSV file, whatever a spreadsheet did to it."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO

from llmload.base import limits
from llmload.workloads.files.headers import Split
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import QUOTED_CHARS, Place, Row, plain_name

#: With one column nothing splits a line, but `csv` must be given a delimiter.
_NO_DELIMITER = "\x1f"
#: More than these in a row, inside quotes, count as padding.
_BLANK_LINES_IN_TEXT = 30
#: Ends a table that was copied from Markdown.
_FENCE = "```"
BLANK = " \t\x1a"


@dataclass(frozen=True)
class Header:
    place: Place
    delimiter: str
    names: list[str]
    spelled: list[str]

    def is_repeated_in(self, fields: list[str]) -> bool:
        # The first field settles it for nearly every row, and a prompt is too long to respell.
        if plain_name(fields[0][:QUOTED_CHARS]) != self.names[0]:
            return False
        return [plain_name(field) for field in fields[: len(self.names)]] == self.names


class Lines:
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


def _read_header(file: IO[str], source: str, split: Split, padding: Padding) -> Header:
    """Reads past any title lines, to the end of the header."""
    lines = Lines(file, source, lines_before=0, padding=padding)
    for _ in islice(lines, split.line):
        lines.row_chars = 0
    place = Place(source, split.line)
    spelled = [cell.strip(' "\ufeff') for cell in split.cells]
    names = [plain_name(cell) for cell in spelled]
    for name in names:
        if name and names.count(name) > 1:
            raise place.error(f"two columns are named {name!r}", "Rename one")
    return Header(place, split.delimiter if len(names) > 1 else _NO_DELIMITER, names, spelled)


def csv_rows(file: IO[str], source: str, split: Split, padding: Padding) -> Iterator[Row]:
    """The rows under the header that `split` is."""
    header = _read_header(file, source, split, padding)
    decimal_comma = header.delimiter == ";"
    for place, fields, chars in _filled_records(file, header, padding):
        if len(fields) > len(header.names):
            _check_surplus(place, fields, header, padding)
        values: dict[str, object] = dict(zip(header.names, fields, strict=False))
        if len(fields) < len(header.names):
            values = dict.fromkeys(header.names) | values
        row = Row(place, values, header.spelled, chars, decimal_comma)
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
    lines = Lines(file, source, header.place.line, padding)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    first_line = lines.number + 1
    try:
        for fields in reader:
            if "".join(fields).strip(BLANK) not in ("", _FENCE):
                yield Place(source, first_line), fields, lines.row_chars
            else:
                padding.add_blank(first_line, lines=1, chars=lines.row_chars)
            first_line = lines.number + 1
            lines.row_chars = 0
    except csv.Error as error:
        problem = f"its quotes do not match ({error})"
        if header.delimiter != _NO_DELIMITER:
            raise Place(source, first_line).error(problem) from None
        way_out = (
            f"{header.spelled[0]!r} on line {header.place.line} was read as a CSV heading. "
            "If each line is a prompt as it stands, remove that line"
        )
        raise Place(source, first_line).error(problem, way_out) from None


def _check_surplus(place: Place, fields: list[str], header: Header, padding: Padding) -> None:
    """Fields past the last heading are harmless if they are empty."""
    surplus = fields[len(header.names) :]
    if "".join(surplus).strip():
        raise place.error(
            f"it has {len(fields)} fields under {len(header.names)} headings",
            f"Quote any text that holds {header.delimiter!r}",
        )
    padding.add_blank(place.line, lines=0, chars=len(surplus))
