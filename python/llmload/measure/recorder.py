"""Moves records to a recording as they come.

It has a thread of its own, so that a slow disk holds up no request, and a slow source of jobs no
record.
"""

import threading
import time
from collections.abc import Callable

import pyarrow as pa

from llmload.measure.drive import Driving
from llmload.measure.lookout import Lookout
from llmload.model.observation import Meter
from llmload.store.recording import Recording

#: Under a fast load records are moved sooner, when they would hold this many tokens in memory.
_MOST_WAITING_TOKENS = 300_000
_SHORTEST_WAIT_S = 0.05
#: A checkpoint writes all of the cell's samples again, so they get rarer as the cell goes on.
_CHECKPOINT_EVERY_S = 5.0
_CHECKPOINT_SHARE_OF_AGE = 0.01


def _next_wait_s(last_wait_s: float, earlier: Meter, latest: Meter) -> float:
    """It grows by steps, as a load that has only just begun shows nothing of its pace."""
    elapsed_s = (latest.now_ns - earlier.now_ns) / 1e9
    if not elapsed_s:
        # The meter of several machines stands still between their reports.
        return last_wait_s
    piling_up_s = elapsed_s * _MOST_WAITING_TOKENS / max(latest.tokens - earlier.tokens, 1)
    return max(min(piling_up_s, 2 * last_wait_s), _SHORTEST_WAIT_S)


class Keeper:
    """Takes each lot of records to a recording and a lookout."""

    def __init__(
        self, recording: Recording, checkpoint: Callable[[], None], lookout: Lookout
    ) -> None:
        self._recording = recording
        self._checkpoint = checkpoint
        self._lookout = lookout
        self._began = time.monotonic()
        self._checkpoint_due = self._began + _CHECKPOINT_EVERY_S
        self._has_records = False

    def __call__(self, batches: list[pa.RecordBatch]) -> None:
        # Records mean nothing without the time at which the clock started, so that goes first.
        are_the_first = bool(batches) and not self._has_records
        now = time.monotonic()
        if are_the_first or now >= self._checkpoint_due:
            self._checkpoint()
            age_s = now - self._began
            self._checkpoint_due = now + max(_CHECKPOINT_EVERY_S, _CHECKPOINT_SHARE_OF_AGE * age_s)
        self._recording.add(batches)
        self._has_records |= bool(batches)
        self._lookout.look(batches)


class Recorder:
    """Leaving its block moves the last records, and raises what stopped it, if anything did."""

    def __init__(self, drive: Driving, keep: Callable[[list[pa.RecordBatch]], None]) -> None:
        self._drive = drive
        self._keep = keep
        self._stopping = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="llmload-recorder", daemon=True)

    def __enter__(self) -> "Recorder":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        try:
            self._thread.join()
        finally:
            # After Ctrl-C too: its last write must not meet the caller's.
            self._thread.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            earlier = self._drive.read_meter()
            wait_s = _SHORTEST_WAIT_S
            while not self._stopping.wait(wait_s):
                self._move_records()
                meter = self._drive.read_meter()
                wait_s = min(_next_wait_s(wait_s, earlier, meter), self._drive.records_wait_s)
                earlier = meter
            self._move_records()
        except Exception as error:
            # Load that cannot be recorded is of no use.
            self._error = error
            self._drive.cancel()

    def _move_records(self) -> None:
        self._keep(self._drive.take_records())
        self._drive.cpu.note()
