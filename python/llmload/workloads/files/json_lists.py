"""A dataset's JSON whose rows are not objects: texts, lists of texts, and lists of messages."""

from collections.abc import Iterator
from itertools import chain, groupby, islice
from typing import NamedTuple

from llmload.base import limits
from llmload.workloads.files.json_rows import JsonRows
from llmload.workloads.files.messages import is_message
from llmload.workloads.files.row import Row


class _Item(NamedTuple):
    row: Row
    value: object
    depth: int
    #: Which array it is a part of; None if it is a row by itself.
    array: int | None


def with_lists_as_rows(rows: JsonRows) -> Iterator[Row]:
    items = _items(rows)
    opening = list(islice(items, 1))
    if opening and opening[0].depth == 1 and isinstance(opening[0].value, str):
        opening += _rest_of_first_array(opening[0], items)
        if opening[-1].array == opening[0].array:
            # The file is one array of texts, so they are its prompts, and not one row's turns.
            yield from (item.row for item in chain(opening, items))
            return
    for array, group in groupby(chain(opening, items), key=lambda item: item.array):
        if array is None:
            yield from (item.row for item in group)
        else:
            yield _as_one_row(group)


def _items(rows: JsonRows) -> Iterator[_Item]:
    for row in rows:
        is_part = rows.depth > 0 and (isinstance(rows.value, str) or is_message(rows.value))
        yield _Item(row, rows.value, rows.depth, rows.brackets if is_part else None)


def _rest_of_first_array(first: _Item, items: Iterator[_Item]) -> Iterator[_Item]:
    """With the item after it. It stops early where the array is too long to be a conversation."""
    chars = 0
    for item in islice(items, limits.MAX_TURNS):
        yield item
        chars += item.row.chars
        if item.array != first.array or chars > limits.MAX_ROW_BYTES:
            return


def _as_one_row(items: Iterator[_Item]) -> Row:
    first = next(items)
    values = [first.value]
    chars = first.row.chars
    for item in items:
        values.append(item.value)
        chars += item.row.chars
        if chars > limits.MAX_ROW_BYTES:
            raise first.row.place.too_long()
    name = "turns" if isinstance(first.value, str) else "messages"
    return Row.holding(first.row.place, name, values, chars)
