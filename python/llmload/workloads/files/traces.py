"""Mooncake, Bailian, Azure and BurstGPT traces."""

import heapq
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llmload.workloads.files.dates import NS_PER_SECOND, date_ns, looks_like_date
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import QUOTED_CHARS, Place, Row, is_null
from llmload.workloads.files.rows import FileKind, read_rows

#: Logs are written as requests end, so rows may be this far out of order.
REORDER_ROWS = 2048

NS_PER_UNIT = {"ms": NS_PER_SECOND // 1000, "s": NS_PER_SECOND}
#: A float of over 53 bits has lost digits, and two blocks could pass for one.
_EXACT_FLOAT_LIMIT = 2**53
_HASH_ID_TYPES = frozenset((int, str))


@dataclass(frozen=True)
class _Format:
    name: str
    #: Columns, by their plain names.
    prompt: str
    reply: str
    #: Of a time that is a number. None if the format has only dates.
    unit: str | None
    time: str = "timestamp"
    #: What one hash id stands for.
    block_tokens: int = 512
    #: Columns that tell it from a later format with the same three.
    marks: tuple[str, ...] = ()


_FORMATS = [
    _Format(
        "Bailian",
        prompt="inputlength",
        reply="outputlength",
        unit="s",
        block_tokens=16,
        marks=("chatid", "parentchatid"),
    ),
    _Format("Mooncake", prompt="inputlength", reply="outputlength", unit="ms"),
    _Format("Azure", prompt="contexttokens", reply="generatedtokens", unit=None),
    _Format("BurstGPT", prompt="requesttokens", reply="responsetokens", unit="s"),
]
USUAL_BLOCK_TOKENS = frozenset(known.block_tokens for known in _FORMATS)


def _format_of(names: Collection[str]) -> _Format | None:
    for known in _FORMATS:
        if all(name in names for name in (known.time, known.prompt, known.reply, *known.marks)):
            return known
    return None


_TRACE = FileKind(
    flag="--trace",
    is_header=lambda names: _format_of(names) is not None,
    expected=(
        "A trace has a timestamp, with input_length and output_length (Mooncake, Bailian), "
        "ContextTokens and GeneratedTokens (Azure), or Request tokens and Response tokens "
        "(BurstGPT). For a file of prompts, use --dataset"
    ),
)


@dataclass(order=True)
class TraceRow:
    at_ns: int
    #: Its line in the file, or one more than the row before if that is greater: no two share it.
    line: int
    prompt_tokens: int = field(compare=False)
    output_tokens: int = field(compare=False)
    hash_ids: list[int | str] = field(compare=False)


class Trace:
    def __init__(self, path: Path, unit: str | None) -> None:
        self.path = path
        #: Known once a row has been read. The unit is None where the times are dates.
        self.format: str | None = None
        self.unit: str | None = None
        self.block_tokens = _Format.block_tokens
        #: Of the rows read so far. A time is as the file gives it.
        self.first_time: float = 0
        self.has_fractions = False
        self.has_hash_ids = False
        self._stated_unit = unit

    def __iter__(self) -> Iterator[TraceRow]:
        """In order of time, which counts from the first row."""
        origin_ns = None
        for row in _in_time_order(self._in_file_order()):
            if origin_ns is None:
                origin_ns = row.at_ns
            row.at_ns -= origin_ns
            yield row

    def _in_file_order(self) -> Iterator[tuple[Place, TraceRow]]:
        padding = Padding(_TRACE.source(self.path))
        columns = None
        has_dates = False
        line = 0
        for row in read_rows(self.path, _TRACE, padding):
            if columns and _is_total(row):
                padding.add_empty_row(row)
                continue
            padding.add_data_row()
            if columns is None:
                columns = self._recognise(row)
                time = row.values[columns.time]
                has_dates = _is_date(time)
                self.first_time = 0 if has_dates else row.number(time, "the timestamp")
            line = max(row.place.line, line + 1)
            at_ns = self._time_ns(row, columns, has_dates)
            prompt_tokens = row.count(row.values.get(columns.prompt), "the prompt's size")
            output_tokens = row.count(row.values.get(columns.reply), "the reply's size")
            hash_ids = _hash_ids(row)
            self.has_hash_ids |= bool(hash_ids)
            yield row.place, TraceRow(at_ns, line, prompt_tokens, output_tokens, hash_ids)

    def _recognise(self, row: Row) -> _Format:
        columns = _format_of(row.values)
        if columns is None:
            raise row.place.error("this is not a row of a trace", _TRACE.expected)
        self.format = columns.name
        self.block_tokens = columns.block_tokens
        return columns

    def _time_ns(self, row: Row, columns: _Format, has_dates: bool) -> int:
        time = row.values.get(columns.time)
        if _is_date(time) != has_dates:
            raise row.place.error(f"{_named(time)} is not of the same kind as those above")
        if has_dates:
            at_ns = date_ns(str(time))
            if at_ns is None:
                remedy = "Write times like 2024-05-11 09:30:01.25"
                raise row.place.error(f"{_named(time)} cannot be read", remedy)
            return at_ns
        self.unit = self._stated_unit or columns.unit
        if self.unit is None:
            remedy = "If it is a number, give --trace-unit"
            raise row.place.error(f"{_named(time)} is not a date", remedy)
        number = row.number(time, "the timestamp")
        self.has_fractions |= number % 1 != 0
        return round(number * NS_PER_UNIT[self.unit])


def _is_total(row: Row) -> bool:
    """A spreadsheet's row of sums."""
    label = next(iter(row.values.values()), None)
    return isinstance(label, str) and label.lower() in ("total", "totals", "grand total")


def _is_date(time: object) -> bool:
    return isinstance(time, str) and looks_like_date(time)


def _named(time: object) -> str:
    return f"the timestamp {str(time)[:QUOTED_CHARS]!r}"


def _in_time_order(rows: Iterator[tuple[Place, TraceRow]]) -> Iterator[TraceRow]:
    # Tuples of numbers compare several times as fast as the rows themselves.
    held: list[tuple[int, int, TraceRow]] = []
    latest_given_ns = None
    for place, row in rows:
        if latest_given_ns is not None and row.at_ns < latest_given_ns:
            raise place.error(
                "its time is earlier than those of thousands of rows above", "Sort the file by time"
            )
        heapq.heappush(held, (row.at_ns, row.line, row))
        if len(held) == REORDER_ROWS:
            latest_given_ns, _, earliest = heapq.heappop(held)
            yield earliest
    for _, _, row in sorted(held):
        yield row


def _hash_ids(row: Row) -> list[int | str]:
    ids = row.values.get("hashids")
    if not ids or is_null(ids):
        return []
    if isinstance(ids, str):
        return re.findall(r"-?\w+(?:\.\d+)?", ids)
    if not isinstance(ids, list):
        raise row.place.error("hash_ids is not a list of whole numbers")
    if _HASH_ID_TYPES.issuperset(map(type, ids)):
        return ids
    return [_hash_id(row, value) for value in ids]


def _hash_id(row: Row, value: object) -> int | str:
    if type(value) is int or type(value) is str:
        return value
    if type(value) is float and value.is_integer() and abs(value) < _EXACT_FLOAT_LIMIT:
        return int(value)
    raise row.place.error("hash_ids is not a list of whole numbers")
