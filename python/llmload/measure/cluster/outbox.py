"""A worker's records, made ready for the user's machine, so that it has little left to do."""

import math
from collections import deque
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from llmload.measure.cluster.thinning import WHOLE_AT_FIRST, judged_gap_ns, thinned
from llmload.model.records import Batch
from llmload.model.spec import Spec
from llmload.store.schema import REQUESTS

_MOMENTS = ("due_ns", "start_ns", "sent_ns", "first_token_ns", "first_answer_ns", "end_ns")
#: A report that took longer to send than a machine may be silent would pass for its loss.
_MOST_BYTES_A_REPORT = 8 << 20


def _on_the_users_clock(arrow: pa.RecordBatch, offset_ns: int) -> pa.RecordBatch:
    """All times move alike, so every duration stays as this machine's clock measured it."""
    offset = pa.scalar(offset_ns, pa.int64())
    chunks = arrow["chunk_ns"]
    moved = {name: pc.subtract(arrow[name], offset) for name in _MOMENTS}
    moved["chunk_ns"] = pa.ListArray.from_arrays(chunks.offsets, pc.subtract(chunks.values, offset))
    return Batch(arrow).with_columns(**moved).arrow


class Outbox:
    """One thread adds, and another takes."""

    def __init__(self, spec: Spec, machines: int, clock_offset_ns: int) -> None:
        self._judged_gap_ns = judged_gap_ns(spec)
        self._clock_offset_ns = clock_offset_ns
        self._streams: deque[bytes] = deque()
        self._to_keep_whole = math.ceil(WHOLE_AT_FIRST / machines)
        self.is_thinning = False

    def __bool__(self) -> bool:
        return bool(self._streams)

    def _as_stored(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        whole = min(self._to_keep_whole, len(batch)) if self.is_thinning else len(batch)
        self._to_keep_whole = max(self._to_keep_whole - whole, 0)
        if whole:
            yield batch.slice(0, whole)
        if whole < len(batch):
            yield thinned(batch.slice(whole), self._judged_gap_ns)

    def add(self, batches: list[pa.RecordBatch]) -> None:
        for batch in batches:
            moved = _on_the_users_clock(batch, self._clock_offset_ns)
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, REQUESTS) as writer:
                for part in self._as_stored(moved):
                    writer.write_batch(part)
            self._streams.append(sink.getvalue().to_pybytes())

    def take(self, room_bytes: int) -> list[bytes]:
        """The last batch may pass the room."""
        taken: list[bytes] = []
        size = 0
        while self._streams and size < min(room_bytes, _MOST_BYTES_A_REPORT):
            taken.append(self._streams.popleft())
            size += len(taken[-1])
        return taken
