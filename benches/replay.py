"""Plays one recorded cell as the reports of many machines, to the code that receives real ones.

Run as a program, it is the user's machine alone, so that its CPU and memory can be measured.
"""

import pickle
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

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
            for lot in batches:
                outbox.add([_as_one_of_many(batch, copy) for batch in lot for copy in copies])
                pickle.dump(Report(records=outbox.take()), file)
            while outbox:
                pickle.dump(Report(records=outbox.take()), file)


def _reports(path: Path) -> Iterator[Report]:
    """Each lot comes when its time has, and empty reports between them."""
    began_ns = time.monotonic_ns()
    meter = Meter(connected=1)
    lots = 0
    with path.open("rb") as file:
        while file.peek(1):
            is_due = time.monotonic_ns() - began_ns > (lots + 1) * _LOT_NS
            lots += is_due
            yield replace(pickle.load(file) if is_due else Report(), meter=meter)
    yield Report(meter=meter, has_ended=True)


def _machine(index: int, folder: Path) -> Machine:
    reports = _reports(folder / f"{index}.pickle")

    def ask(method: str, *_: object) -> "Future[Any]":
        answered: Future[Any] = Future()
        answered.set_result(next(reports) if method == "report" else None)
        return answered

    return Machine(index, "replayed", ask)


def play(folder: Path) -> None:
    """Writes the cell, and the seconds from the last record to its verdict and its chart."""
    log = msgspec.json.decode((folder / _LOG).read_bytes(), type=Log)
    shares: list[Share] = log.spec.shares(MACHINES)
    watch = Watch([_machine(index, folder) for index in range(MACHINES)])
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
