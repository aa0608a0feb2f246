"""The rows of a Parquet file, a few at a time, with the values that JSON would give them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import IO

import pyarrow as pa

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.workloads.files.images import data_url, media_type
from llmload.workloads.files.row import Place, Row, plain_name

#: The format's mark, and then no text.
OPENING = re.compile(rb"PAR1(?![ -~\t\r\n])")

_BATCH_ROWS = 64
#: With no buffer, a whole column of a row group is read at once.
_BUFFER_BYTES = 1 << 20
_QUOTED_CAUSE_CHARS = 120


def parquet_rows(file: IO[bytes], source: str) -> Iterator[Row]:
    number = 0
    for names, records, size in _batches(file, source):
        plain_names = [plain_name(name) for name in names]
        for record in records:
            number += 1
            place = Place(source, number, has_lines=False)
            if size > limits.MAX_ROW_BYTES:
                raise place.too_long()
            yield Row(place, dict(zip(plain_names, record, strict=True)), names, size)


def _batches(
    file: IO[bytes], source: str
) -> Iterator[tuple[list[str], list[tuple[object, ...]], int]]:
    """The column names, the rows and their mean size."""
    from pyarrow.parquet import ParquetFile

    try:
        parquet = ParquetFile(
            file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False):
                records = list(zip(*map(_values, batch.columns), strict=True))
                yield batch.schema.names, records, batch.nbytes // max(len(records), 1)
    except UsageError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:_QUOTED_CAUSE_CHARS].rstrip(".")
        printable = "".join(filter(str.isprintable, cause))
        raise UsageError(
            f"{source} is a damaged Parquet file ({printable}). Fetch it again, whole."
        ) from None


def _values(column: pa.Array) -> list[object]:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        # As text in UTC, since `datetime` would lose the nanoseconds.
        column = column.cast(pa.int64()).cast(pa.timestamp(kind.unit)).cast(pa.string())
    return [_as_json(value) for value in column.to_pylist()]


def _as_json(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        # Each struct of a column has every field that any has, with nulls for those that it lacked.
        return {name: _as_json(item) for name, item in value.items() if item is not None}
    if isinstance(value, bytes):
        return data_url(value) if media_type(value) else value.decode(errors="replace")
    return float(value) if isinstance(value, Decimal) else str(value)
