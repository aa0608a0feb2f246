"""A cell's streams over time, as a grid small enough to draw."""

from dataclasses import dataclass

import numpy as np

from llmload.analysis.records import Floats, Records

_FEWEST_COLUMNS, _MOST_COLUMNS = 10, 90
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


def timeline(records: Records) -> Timeline | None:
    bounds = [
        (batch["start_ns"].min(), batch["end_ns"].max(), batch["stream"].max(), len(batch.times)) for batch in records
    ]
    if not bounds:
        return None
    start, end, streams = min(b[0] for b in bounds), max(b[1] for b in bounds), int(max(b[2] for b in bounds)) + 1
    columns = min(max(sum(b[3] for b in bounds) // streams // _CHUNKS_PER_COLUMN, _FEWEST_COLUMNS), _MOST_COLUMNS)
    per_row = -(-streams // _MOST_ROWS)
    rows, column_ns = -(-streams // per_row), int(end - start) // columns + 1
    size = rows * (columns + 1)
    tokens, opened = np.zeros(size), np.zeros(size)
    for batch in records:
        row_starts = batch["stream"] // per_row * (columns + 1)
        places = row_starts[batch.owners] + ((batch.times - start) // column_ns).clip(0, columns - 1)
        tokens += np.bincount(places, batch.tokens, size)
        opened += np.bincount(row_starts + (batch["start_ns"] - start) // column_ns, minlength=size)
        opened -= np.bincount(row_starts + (batch["end_ns"] - start) // column_ns + 1, minlength=size)
    in_row = np.minimum(per_row, streams - np.arange(rows) * per_row)[:, None]
    speeds = tokens.reshape(rows, -1) / in_row / (column_ns / 1e9)
    speeds[opened.reshape(rows, -1).cumsum(axis=1) <= 0] = np.nan
    return Timeline(int(start), column_ns / 1e9, per_row, speeds[:, :-1])
