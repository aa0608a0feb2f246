"""One record of a file: its values by name, its numbers however they are spelled, and its place."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject

#: The most of a value that an error quotes.
QUOTED_CHARS = 40

_PLAIN_DIGITS = 20
_PLAIN_NUMBER_LIMIT = 10**_PLAIN_DIGITS
#: Beyond this, a change of unit could overflow.
_LARGEST_NUMBER = 1e200
_NUMBER = re.compile(r"\+?(\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_GROUPED = re.compile(r"\d{1,3}(?:[ ,'’_\u00a0\u202f]\d{3})+(?:\.0+)?")
_WITH_DECIMAL_COMMA = re.compile(r"[\d ]+,\d+")
_THOUSANDS_OR_DECIMALS = re.compile(r"\d{1,3}(?P<mark>[.,])\d{3}")


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Request tokens`, `request_tokens` and `RequestTokens` are one name."""
    return re.sub(r"[\W_]", "", name.lower())


def by_plain_name(record: JsonObject) -> dict[str, object]:
    return {plain_name(name): value for name, value in record.items()}


def is_null(value: object) -> bool:
    """An empty cell, as JSON, CSV, Parquet or pandas has it."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


@dataclass(slots=True)
class Place:
    #: The flag and the path.
    source: str
    line: int
    #: Which row of the file this is, where an earlier one starts on the same line.
    row_number: int | None = None
    #: If not, `line` counts rows.
    has_lines: bool = True

    def error(self, cause: str, remedy: str = "Fix or remove that row") -> UsageError:
        where = f"line {self.line}" if self.has_lines else f"row {self.line}"
        if self.row_number is not None:
            where += f", row {self.row_number}"
        return UsageError(f"{self.source}, {where}: {cause}. {remedy}.")

    def too_long(self) -> UsageError:
        return self.error(
            f"this record passes the limit of {limits.MAX_ROW_BYTES >> 20} MiB",
            "Write one record a line",
        )


@dataclass(slots=True)
class Row:
    place: Place
    #: By plain name.
    values: dict[str, object]
    #: As the file spells them.
    names: Collection[str]
    #: How much of the file it takes.
    chars: int
    #: In a file split by semicolons, a comma in a number is its decimal mark.
    decimal_comma: bool = False
    #: Whether it is a line of plain text.
    is_line: bool = False

    @classmethod
    def holding(cls, place: Place, name: str, value: object, chars: int) -> "Row":
        """For a value that the file gives no name."""
        return cls(place, {name: value}, [name], chars)

    def number(self, value: object, what: str) -> float:
        """A number from 0 up. Whole ones stay `int`, so that a long timestamp keeps its digits."""
        if (type(value) is int or type(value) is float) and 0 <= value < _PLAIN_NUMBER_LIMIT:
            return value
        if value is None:
            raise self.place.error(f"{what} is missing")
        text = str(value).strip()
        if _is_plain_digits(text):
            return int(text)
        text = self._without_separators(text)
        if not _NUMBER.fullmatch(text) or float(text) > _LARGEST_NUMBER:
            quoted = text[:QUOTED_CHARS]
            raise self.place.error(f"{what} is {quoted!r}, which is not a number from 0 up")
        return float(text)

    def count(self, value: object, what: str) -> int:
        if type(value) is int and 0 <= value < _PLAIN_NUMBER_LIMIT:
            return value
        if isinstance(value, str) and _is_plain_digits(value):
            return int(value)
        if isinstance(value, str) and self._is_ambiguous(value.strip()):
            raise self.place.error(
                f"{what} is {value!r}, which may be thousands or decimals",
                "Save it with no separators",
            )
        number = self.number(value, what)
        if number != int(number):
            raise self.place.error(f"{what} is {value!r}, which is not a whole number")
        return int(number)

    def _without_separators(self, text: str) -> str:
        if self.decimal_comma and _WITH_DECIMAL_COMMA.fullmatch(text):
            return text.replace(",", ".").replace(" ", "")
        if _GROUPED.fullmatch(text):
            return re.sub(r"[^\d.]", "", text)
        return text

    def _is_ambiguous(self, text: str) -> bool:
        match = _THOUSANDS_OR_DECIMALS.fullmatch(text)
        return match is not None and (match["mark"] == "." or self.decimal_comma)


def _is_plain_digits(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < _PLAIN_DIGITS
