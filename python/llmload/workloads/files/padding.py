"""Bounds the part of a file that gives nothing to send. A small gzip can hold hours of it."""

from llmload.base.errors import UsageError
from llmload.workloads.files.row import Place, Row

# Each limit is for the whole file, and is about a second of reading.
#: Blank lines, comments and rows of empty cells. A spreadsheet has up to 1,048,576 rows.
MAX_BLANK_LINES = 1_500_000
#: Rows with no prompt, and repeated headers.
MAX_EMPTY_ROWS = 100_000
#: All of those, with the spaces and commas between records.
MAX_PADDING_CHARS = 64 << 20

# Each row of data raises the limits, so a file of any length may have some padding in every row.
LINES_PER_ROW = 10
CHARS_PER_ROW = 1000


class Padding:
    """The count for one reading of one file."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._data_rows = 0
        self._blank_lines = 0
        self._empty_rows = 0
        self._chars = 0

    def add_data_row(self) -> None:
        self._data_rows += 1

    def add_empty_row(self, row: Row) -> None:
        self._empty_rows += 1
        if self._empty_rows > MAX_EMPTY_ROWS + LINES_PER_ROW * self._data_rows:
            limit = f"{MAX_EMPTY_ROWS:,} repeated headers and rows with no prompt"
            raise _refusal(row.place, limit, LINES_PER_ROW)
        self.add_blank(row.place.line, lines=0, chars=row.chars)

    def add_blank(self, line: int, *, lines: int, chars: int) -> None:
        """`line` is where the reader has got to."""
        self._blank_lines += lines
        self._chars += chars
        if self._blank_lines > MAX_BLANK_LINES + LINES_PER_ROW * self._data_rows:
            limit = f"{MAX_BLANK_LINES:,} blank lines, comments and rows of empty cells"
            raise _refusal(Place(self._source, line), limit, LINES_PER_ROW)
        if self._chars > MAX_PADDING_CHARS + CHARS_PER_ROW * self._data_rows:
            limit = f"{MAX_PADDING_CHARS:,} characters of spaces, commas, comments and empty rows"
            raise _refusal(Place(self._source, line), limit, CHARS_PER_ROW)


def _refusal(place: Place, limit: str, per_row: int) -> UsageError:
    return place.error(
        f"the file passes the limit of {limit} (and {per_row:,} more for each row of data)",
        "Remove them",
    )
