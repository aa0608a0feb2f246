"""A cell's streams over time, as a grid small enough to draw."""

import math
from dataclasses import dataclass

import numpy as np

from llmload.model.records import Floats, Records

_FEWEST_COLUMNS = 10
_MOST_COLUMNS = 90
#: With fewer of a stream's chunks in a column, one more or less would show as stripes.
_CHUNKS_PER_COLUMN = 10
_MOST_ROWS = 128


@dataclass(frozen=True)
class Timeline:
    start_ns: int
    column_s: float
    streams_per_row: int
    #: Tokens a second of each stream; NaN where the row had no request open.
    speeds: Floats


@dataclass
class _Extent:
    start_ns: int = 2**63 - 1
    end_ns: int = 0
    streams: int = 0
    chunks: int = 0


def _extent(records: Records) -> _Extent:
    extent = _Extent()
    for batch in records:
        extent.start_ns = min(extent.start_ns, int(batch["start_ns"].min()))
        extent.end_ns = max(extent.end_ns, int(batch["end_ns"].max()))
        extent.streams = max(extent.streams, int(batch["stream"].max()) + 1)
        extent.chunks += len(batch.times)
    return extent


def timeline(records: Records) -> Timeline | None:
    extent = _extent(records)
    if not extent.streams:
        return None
    columns = extent.chunks // extent.streams // _CHUNKS_PER_COLUMN
    columns = min(max(columns, _FEWEST_COLUMNS), _MOST_COLUMNS)
    column_ns = (extent.end_ns - extent.start_ns) // columns + 1
    streams_per_row = math.ceil(extent.streams / _MOST_ROWS)
    rows = math.ceil(extent.streams / streams_per_row)

    # Each row has a spare place at its end, in which its last requests close.
    size = rows * (columns + 1)
    tokens = np.zeros(size)
    opened_less_closed = np.zeros(size)
    for batch in records:
        row_starts = batch["stream"] // streams_per_row * (columns + 1)
        chunk_columns = ((batch.moments - extent.start_ns) // column_ns).clip(0, columns - 1)
        first_columns = (batch["start_ns"] - extent.start_ns) // column_ns
        last_columns = (batch["end_ns"] - extent.start_ns) // column_ns
        tokens += np.bincount(row_starts[batch.owners] + chunk_columns, batch.tokens, size)
        opened_less_closed += np.bincount(row_starts + first_columns, minlength=size)
        opened_less_closed -= np.bincount(row_starts + last_columns + 1, minlength=size)

    streams_from_row = extent.streams - np.arange(rows) * streams_per_row
    streams_in_row = np.minimum(streams_per_row, streams_from_row)[:, None]
    speeds = tokens.reshape(rows, -1) / streams_in_row / (column_ns / 1e9)
    open_requests = opened_less_closed.reshape(rows, -1).cumsum(axis=1)
    speeds[open_requests <= 0] = np.nan
    return Timeline(extent.start_ns, column_ns / 1e9, streams_per_row, speeds[:, :-1])
