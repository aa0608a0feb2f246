"""Plays one recorded cell as the reports of many machines, to the code that receives real ones.

Run as a program, it is the user's machine alone, so that its CPU and memory can be measured.
"""

import pickle
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
from llmload.analysis.judge import judge
from llmload.analysis.timeline import timeline
from llmload.measure.cluster.drive import FleetDrive
from llmload.measure.cluster.machines import Machine
from llmload.measure.cluster.messages import Report
from llmload.measure.cluster.outbox import Outbox
from llmload.measure.cluster.watch import Watch
from llmload.measure.core_load import CoreLoad
from llmload.measure.lookout import Lookout
from llmload.measure.recorder import Keeper, Recorder
from llmload.model.observation import Log, MachineLog, Meter, MeterSpan, Observation
from llmload.model.records import Batch
from llmload.model.share import Share
from llmload.model.spec import ClosedLoop
from llmload.store.layout import CellFiles
from llmload.store.recording import OnDisk
from msgspec.structs import replace

MACHINES = 64
#: Each machine plays the cell this many times over, as a simulator on one core is too slow for it.
_COPIES_EACH = 4
COPIES = MACHINES * _COPIES_EACH
#: A worker moves its records this often.
_LOT_NS = 500_000_000
#: About as many of long replies as the core puts in a batch.
_ROWS = 128
_LOG = "log.json"


def _as_one_of_many(arrow: pa.RecordBatch, copy: int) -> pa.RecordBatch:
    batch = Batch(arrow)
    numbers = {
        name: pa.array(batch[name] * COPIES + copy, arrow[name].type)
        for name in ("request_id", "conversation", "stream")
    }
    return batch.with_columns(
        **numbers, machine=np.full(len(batch), copy % MACHINES, np.int32)
    ).arrow


def _whole_log(seen: Observation) -> Log:
    streams = COPIES * (seen.spec.place.concurrency or 1)
    loop, span = seen.spec.lane.schedule, seen.course.meter
    assert isinstance(loop, ClosedLoop) and span
    spec = replace(
        seen.spec,
        place=replace(seen.spec.place, concurrency=streams),
        lane=replace(seen.spec.lane, schedule=replace(loop, streams=streams)),
    )
    first, last = (replace(one, machines=(one,) * MACHINES) for one in (span.first, span.last))
    logs = [MachineLog(node="replayed", clock_offset_ns=0, clock_error_ns=1)] * MACHINES
    course = replace(seen.course, meter=MeterSpan(first, last), machines=logs)
    return Log(spec, seen.conditions, course)


def record(seen: Observation, folder: Path) -> None:
    """Does the workers' part: each machine's records, thinned, in the lots in which they ended."""
    table = pa.Table.from_batches(batch.arrow for batch in seen.records).sort_by("end_ns")
    lots = (table["end_ns"].to_numpy() - seen.course.start_ns) // _LOT_NS
    (folder / _LOG).write_bytes(msgspec.json.encode(_whole_log(seen)))
    batches = [
        table.filter(lots == lot).combine_chunks().to_batches(_ROWS)
        for lot in range(lots.max() + 1)
    ]
    for machine in range(MACHINES):
        outbox = Outbox(seen.spec, MACHINES, clock_offset_ns=0)
        outbox.is_thinning = True
        copies = range(machine, COPIES, MACHINES)
        with (folder / f"{machine}.pickle").open("wb") as file:
            for number, lot in enumerate(batches):
                outbox.add([_as_one_of_many(batch, copy) for batch in lot for copy in copies])
                while outbox:
                    for stream in outbox.take(sys.maxsize):
                        pickle.dump(number, file)
                        pickle.dump(stream, file)
            pickle.dump(None, file)


class _Player:
    """A lot may be taken once its time has come, as far as a report has room."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._began_ns = time.monotonic_ns()
        self._next_lot: int | None = pickle.load(file)

    def _is_due(self) -> bool:
        lots_over = (time.monotonic_ns() - self._began_ns) // _LOT_NS
        return self._next_lot is not None and self._next_lot < lots_over

    def _report(self, room_bytes: int) -> Report:
        records: list[bytes] = []
        while self._is_due() and sum(map(len, records)) < room_bytes:
            records.append(pickle.load(self._file))
            self._next_lot = pickle.load(self._file)
        return Report(records=records, meter=Meter(connected=1), has_ended=self._next_lot is None)

    def ask(self, method: str, *arguments: int) -> "Future[Any]":
        answered: Future[Any] = Future()
        answered.set_result(self._report(*arguments) if method == "report" else None)
        return answered


def play(folder: Path) -> None:
    """Writes the cell, and the seconds from the last record to its verdict and its chart."""
    log = msgspec.json.decode((folder / _LOG).read_bytes(), type=Log)
    shares: list[Share] = log.spec.shares(MACHINES)
    players = [_Player((folder / f"{index}.pickle").open("rb")) for index in range(MACHINES)]
    watch = Watch([Machine(index, "replayed", one.ask) for index, one in enumerate(players)])
    drive = FleetDrive(watch, shares, CoreLoad(cell_id="", timeout_ns=1), 0, float("inf"))
    recording = OnDisk(CellFiles(folder / "run", log.spec.place.cell_id))
    keeper = Keeper(
        recording, lambda: recording.checkpoint(log, []), Lookout(log.spec, None, drive)
    )
    with Recorder(drive, keeper), drive:
        while not drive.has_ended:
            drive.tick()
    ended = time.monotonic()
    seen = recording.finish(log, [])
    cell = judge(seen)
    timeline(seen.records)
    (folder / "result.json").write_bytes(msgspec.json.encode([cell, time.monotonic() - ended]))


if __name__ == "__main__":
    play(Path(sys.argv[1]))
