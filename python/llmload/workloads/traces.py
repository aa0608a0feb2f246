"""Mooncake, Azure and BurstGPT traces."""

import heapq
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path

from llmload.workloads.rows import Row, read_rows

#: Each format's columns for the prompt's size and the reply's, and the unit of a numeric timestamp.
FORMATS = {
    "Mooncake": ("inputlength", "outputlength", "ms"),
    "Azure": ("contexttokens", "generatedtokens", "s"),
    "BurstGPT": ("requesttokens", "responsetokens", "s"),
}
_EXPECTED = (
    "A trace has a timestamp, with input_length and output_length (Mooncake), ContextTokens and GeneratedTokens "
    "(Azure), or Request tokens and Response tokens (BurstGPT). For a file of prompts, use --dataset."
)
_NS = {"ms": 10**6, "s": 10**9}
_DATE = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?[T ]+\d\d?:\d\d):(\d\d)(?:[.,](\d+))?\s*(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?", re.I
)
#: Logs are written as requests end, so rows may be this far out of order.
_REORDER_ROWS = 2048


@dataclass(order=True)
class TraceRow:
    at_ns: int
    line: int
    prompt_tokens: int = field(compare=False)
    output_tokens: int = field(compare=False)
    hash_ids: list[int | str] = field(compare=False)


def _format_of(names: Collection[str]) -> str | None:
    fits = (name for name, (prompt, reply, _) in FORMATS.items() if prompt in names and reply in names)
    return next(fits, None) if "timestamp" in names else None


@lru_cache(maxsize=64)
def _minute_ns(text: str) -> int:
    year, month, day, hour, minute = map(int, re.findall(r"\d+", text))
    return int(datetime(year, month, day, hour, minute, tzinfo=timezone.utc).timestamp()) * 10**9


def _date_ns(row: Row, text: str) -> int:
    """A time with no zone is UTC, so that one file may mix the two."""
    try:
        if match := _DATE.fullmatch(text.strip()):
            minute, second, fraction, sign, zone_hours, zone_minutes = match.groups("0")
            zone_s = (int(zone_hours) * 3600 + int(zone_minutes) * 60) * (-1 if sign == "-" else 1)
            return _minute_ns(minute) + (int(second) - zone_s) * 10**9 + int(fraction[:9].ljust(9, "0"))
    except ValueError:
        pass
    raise row.error(f"the timestamp {text[:40]!r} cannot be read", "Write times like 2024-05-11 09:30:01.25")


class Trace:
    def __init__(self, path: Path, unit: str | None) -> None:
        self.path, self._stated_unit = path, unit
        #: Known once a row has been read. The unit is None where the times are dates.
        self.format: str | None = None
        self.unit: str | None = None

    def __iter__(self) -> Iterator[TraceRow]:
        """In order of time, which counts from the first row."""
        held: list[TraceRow] = []
        origin = latest = None
        rows = self._unordered()
        while True:
            while len(held) < _REORDER_ROWS and (row := next(rows, None)):
                if latest is not None and row.at_ns < latest:
                    place = Row(f"--trace {self.path}", row.line, {})
                    raise place.error(
                        "its time is earlier than those of thousands of rows above", "Sort the file by time"
                    )
                heapq.heappush(held, row)
            if not held:
                return
            first = heapq.heappop(held)
            origin, latest = first.at_ns if origin is None else origin, first.at_ns
            first.at_ns -= origin
            yield first

    def _unordered(self) -> Iterator[TraceRow]:
        dated = None
        for row in read_rows(self.path, "--trace", lambda names: _format_of(names) is not None, _EXPECTED):
            if not (name := self.format or _format_of(row.values)):
                raise row.error("this is not a row of a trace", _EXPECTED.rstrip("."))
            self.format, (prompt, reply, unit), values = name, FORMATS[name], row.values
            when = values.get("timestamp")
            is_date = isinstance(when, str) and (":" in when or "/" in when or "-" in when.strip()[1:])
            if dated not in (None, is_date):
                raise row.error(f"the timestamp {str(when)[:40]!r} is not of the same kind as those above")
            if dated := is_date:
                at_ns = _date_ns(row, str(when))
            elif name == "Azure" and not self._stated_unit:
                raise row.error(
                    f"the timestamp {str(when)[:40]!r} is not a date", "If it is a number, give --trace-unit"
                )
            else:
                self.unit = self._stated_unit or unit
                at_ns = round(row.number(when, "the timestamp") * _NS[self.unit])
            sizes = row.count(values.get(prompt), "the prompt's size"), row.count(values.get(reply), "the reply's size")
            yield TraceRow(at_ns, row.line, *sizes, _hash_ids(row))


def _hash_ids(row: Row) -> list[int | str]:
    ids = row.values.get("hashids") or []
    if isinstance(ids, str):
        return list(re.findall(r"-?\w+", ids))
    if isinstance(ids, list):
        # A float of over 53 bits has lost digits, and two blocks could pass for one.
        ids = [int(one) if type(one) is float and one.is_integer() and abs(one) < 2**53 else one for one in ids]
    if not isinstance(ids, list) or not all(type(one) in (int, str) for one in ids):
        raise row.error("hash_ids is not a list of whole numbers")
    return ids
