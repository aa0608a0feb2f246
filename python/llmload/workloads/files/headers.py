"""Finds a table's header among its first lines, where a title or a prompt may look like one."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from llmload.workloads.files.row import plain_name

MAX_TITLE_LINES = 30

#: Knows a header by its plain names.
HeaderTest = Callable[[Collection[str]], bool]

_DELIMITERS = ",;\t|"
_HEADER_CHARS = 4096
_RECORDS_COMPARED = 10
#: In a file that may be plain text, a header with no table under it has at most this many titles.
_TITLES_IN_TEXT = 2
#: A few words with a letter among them, and not a sentence.
_HEADING = re.compile(r"(?=.*[^\W\d])(?:\S+ ){0,5}\S*[^\s.?!:]|#")
_NUMBER = re.compile(r"[\d.]+")


@dataclass(frozen=True)
class Split:
    """One line of the opening, split at one delimiter."""

    #: From 1.
    line: int
    delimiter: str
    cells: list[str]
    #: The first records under it.
    below: list[list[str]]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def has_headings(self) -> bool:
        return all(_HEADING.fullmatch(cell) for cell in self.filled)

    @property
    def is_spaced(self) -> bool:
        """As a sentence's commas are."""
        return any(cell.startswith(" ") for cell in self.cells)

    @property
    def heads_even_rows(self) -> bool:
        widths = {len(record) for record in self.below}
        return len(self.cells) > 1 and self.has_headings and widths == {len(self.cells)}


def find_header(opening: str, is_header: HeaderTest, *, may_be_text: bool) -> Split | None:
    lines = opening.split("\n")
    found = [
        max(splits, key=lambda split: len(split.cells))
        for number in range(1, min(len(lines), MAX_TITLE_LINES) + 1)
        if (splits := list(_splits(lines, number, is_header)))
    ]
    if may_be_text:
        found = [split for split in found if _stands_out_from_text(split, lines)]
    if not found:
        return None
    first, *later = found
    return next((split for split in later if _is_title_of(first, split, lines)), first)


def is_table_of_figures(opening: str) -> bool:
    """Such as a trace. Its lines are no prompts, whatever its headings are."""
    return any(
        split.heads_even_rows
        and not split.is_spaced
        and all(any(map(_NUMBER.fullmatch, record)) for record in split.below)
        for split in _splits(opening.lstrip().split("\n"), 1, lambda _: True)
    )


def _splits(lines: list[str], number: int, is_header: HeaderTest) -> Iterator[Split]:
    for delimiter in _DELIMITERS:
        for cells in _records([lines[number - 1][:_HEADER_CHARS]], delimiter):
            if is_header([plain_name(cell) for cell in cells]):
                yield Split(number, delimiter, cells, _records(lines[number:], delimiter))


def _records(lines: list[str], delimiter: str) -> list[list[str]]:
    filled = (cells for cells in csv.reader(lines, delimiter=delimiter) if "".join(cells).strip())
    try:
        return list(islice(filled, _RECORDS_COMPARED))
    except csv.Error:
        return []


def _is_filled(line: str) -> bool:
    return bool(line.strip(_DELIMITERS + " "))


def _stands_out_from_text(split: Split, lines: list[str]) -> bool:
    if split.heads_even_rows and (len(split.below) > 1 or not split.is_spaced):
        return True
    titles = sum(map(_is_filled, lines[: split.line - 1]))
    return titles <= _TITLES_IN_TEXT and split.has_headings and not split.is_spaced


def _is_title_of(first: Split, later: Split, lines: list[str]) -> bool:
    """Whether `first`, such as "Prompts", only stands above the real header."""
    between = lines[first.line : later.line - 1]
    is_inside_quotes = sum(line.count('"') for line in between) % 2
    if is_inside_quotes or not later.has_headings:
        return False
    if len(first.filled) > 1:
        is_a_phrase = first.is_spaced and not later.is_spaced
        is_narrower = len(first.cells) < len(later.cells)
        return later.heads_even_rows and (is_a_phrase or is_narrower)
    (title,) = first.filled
    is_spelled_as_title = not title.islower() or title.endswith("s")
    if len(later.filled) > 1:
        return later.heads_even_rows or (is_spelled_as_title and not later.is_spaced)
    ends_the_titles = not (between and _is_filled(between[-1]))
    return is_spelled_as_title and ends_the_titles
