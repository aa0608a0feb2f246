"""The rows of a JSON, JSONL or CSV file, told apart by content and read as a stream."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from llmload import limits
from llmload.errors import UsageError
from llmload.textfiles import bounded_lines, open_text

_PIECE_CHARS = 1 << 16
_MOST_TITLE_LINES = 30
_COMMENT = r"(?:#|//|```)[^\n]*\n"
_BETWEEN_RECORDS = re.compile(rf"(?:[\s,\[\]\ufeff\x1a]|{_COMMENT})*")
_GROUPED = re.compile(r"\d{1,3}(?:[ ,'’_\u00a0\u202f]\d{3})+(?:\.0+)?")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", re.I)


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """`Request tokens`, `request_tokens` and `RequestTokens` are one name."""
    return re.sub(r"[\W_]", "", name.lower())


@dataclass
class Row:
    source: str
    line: int
    values: dict[str, Any]
    #: In a file split by semicolons, a comma in a number is its decimal mark.
    decimal_comma: bool = False

    def error(self, cause: str, remedy: str = "Fix or remove that row") -> UsageError:
        return UsageError(f"{self.source}, line {self.line}: {cause}. {remedy}.")

    def first(self, names: Collection[str]) -> Any:
        """The value under the first of `names` that has one."""
        for name in names:
            if (value := self.values.get(name)) is not None and value != "":
                return value
        return None

    def number(self, value: Any, what: str) -> float | int:
        if type(value) in (int, float) and 0 <= value < 1e20:
            return value  # type: ignore[no-any-return]
        text = str(value).strip()
        if text.isascii() and text.isdigit() and len(text) < 20:
            return int(text)
        if self.decimal_comma and re.fullmatch(r"[\d ]+,\d+", text):
            text = text.replace(",", ".").replace(" ", "")
        elif _GROUPED.fullmatch(text):
            text = re.sub(r"[^\d.]", "", text)
        if not _NUMBER.fullmatch(text):
            raise self.error(
                f"{what} is {'missing' if value is None else f'{text[:40]!r}, which is not a number from 0 up'}"
            )
        return float(text)

    def count(self, value: Any, what: str) -> int:
        if isinstance(value, str) and re.fullmatch(
            r"\d{1,3}\.\d{3}" + r"|\d{1,3},\d{3}" * self.decimal_comma, value.strip()
        ):
            raise self.error(f"{what} is {value!r}, which may be thousands or decimals", "Save it with no separators")
        if (number := self.number(value, what)) != int(number):
            raise self.error(f"{what} is {value!r}, which is not a whole number")
        return int(number)


def read_rows(path: Path, what: str, is_header: Callable[[Collection[str]], bool], expected: str) -> Iterator[Row]:
    """`is_header` knows a CSV header by its plain names. `expected` says what such a file looks like."""
    source = f"{what} {path}"
    with open_text(path, what) as file:
        opening = file.read(_PIECE_CHARS).lstrip().lstrip("\ufeff")
        file.seek(0)
        if not opening:
            raise UsageError(f"{source} is empty. {expected}")
        is_json = re.match(rf"(?:[\[\s]|{_COMMENT})*(\{{|\]\s*$)|\[\s*[\"\d]", opening)
        yield from _json_rows(file, source) if is_json else _csv_rows(file, source, is_header, expected)


def _json_rows(file: IO[str], source: str) -> Iterator[Row]:
    """Objects one after another, in an array or not, on one line or many."""
    decode, text, at, line = json.JSONDecoder().raw_decode, "", 0, 1
    in_array = False
    while True:
        gap = _BETWEEN_RECORDS.match(text, at)[0]  # type: ignore[index]
        at, line = at + len(gap), line + gap.count("\n")
        if marks := gap.strip() and re.sub(_COMMENT, "", gap).strip():
            in_array = marks[-1] != "]" and (in_array or "[" in marks)
        try:
            value, end = decode(text, at)
        except (ValueError, RecursionError) as error:
            cut_off = isinstance(error, json.JSONDecodeError) and "\n" not in text[error.pos :]
            if len(text) - at > limits.MAX_ROW_BYTES:
                raise Row(source, line, {}).error("this record passes the limit of 64 MiB") from None
            if cut_off and (more := file.read(max(_PIECE_CHARS, len(text) - at))):
                text, at = text[at:] + more, 0
                continue
            if at < len(text):
                raise Row(source, line, {}).error(
                    f"this is not valid JSON ({getattr(error, 'msg', 'too deep or too large')})"
                ) from None
            if in_array:
                raise Row(source, line, {}).error("the file ends inside its array", "Fetch it again, whole") from None
            return
        if not isinstance(value, dict):
            raise Row(source, line, {}).error("this is not a JSON object")
        yield Row(source, line, {plain_name(name): item for name, item in value.items()})
        at, line = end, line + text.count("\n", at, end)


def _csv_rows(file: IO[str], source: str, is_header: Callable[[Collection[str]], bool], expected: str) -> Iterator[Row]:
    csv.field_size_limit(limits.MAX_ROW_BYTES)
    lines = bounded_lines(file, source)
    line, delimiter, names = _find_header(lines, source, is_header, expected)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header_line = line
    try:
        for fields in reader:
            row = Row(source, line + 1, dict(zip(names, fields, strict=False)), delimiter == ";")
            line = header_line + reader.line_num
            if any(field.strip() for field in fields[len(names) :]):
                raise row.error(
                    f"it has {len(fields)} fields under {len(names)} headings",
                    f"Quote any text that holds {delimiter!r}",
                )
            # Files that were joined repeat their header.
            if "".join(fields).strip(" \t\x1a") and not (
                plain_name(fields[0][:40]) == names[0] and [*map(plain_name, fields)][: len(names)] == names
            ):
                yield row
    except csv.Error as error:
        raise Row(source, line + 1, {}).error(f"its quotes do not match ({error})") from None


def _find_header(
    lines: Iterator[str], source: str, is_header: Callable[[Collection[str]], bool], expected: str
) -> tuple[int, str, list[str]]:
    for number, line in zip(range(1, _MOST_TITLE_LINES + 1), lines, strict=False):
        splits = {mark: [*map(plain_name, next(csv.reader([line[:4096]], delimiter=mark), []))] for mark in ",;\t|"}
        delimiter, names = max(splits.items(), key=lambda split: (is_header(split[1]), len(split[1])))
        if is_header(names):
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise Row(source, number, {}).error(f"two columns are named {twice[0]!r}", "Rename one")
            # With one column, nothing splits a line.
            return number, delimiter if len(names) > 1 else "\x1f", names
    raise UsageError(
        f"{source} is not JSON, and has no known header in its first {_MOST_TITLE_LINES} lines. {expected}"
    )
