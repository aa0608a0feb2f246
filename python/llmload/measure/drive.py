"""One load, running on the core's threads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import msgspec

from llmload._core import CoreError, Driver
from llmload.base.cpu import OwnCpu
from llmload.base.errors import ClientFault
from llmload.measure.core_load import CoreLoad
from llmload.measure.feeder import Feeder, Feeding
from llmload.model.jobs import Job
from llmload.model.observation import Meter
from llmload.net.client import Client
from llmload.workloads.prompts.writer import TokenCounter

if TYPE_CHECKING:
    import pyarrow as pa

TICK_S = 0.025
#: With no more jobs to make, only progress and Ctrl-C wait for a tick.
_FED_TICK_S = 0.2
#: A record is promised to be on the disk 2 s after its request ended. This leaves time to write it.
_RECORDS_WAIT_S = 0.5
#: The workers double when they have been this busy for this long.
_BUSY_SHARE = 0.75
_BUSY_SPELL_NS = 200_000_000


@contextmanager
def _as_client_fault() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ClientFault(
            f"The load could not run: {error}. Check `ulimit -n` and `ulimit -u`."
        ) from None
    except CoreError as error:
        raise ClientFault(
            f"llmload's core failed: {error}. That is a bug in llmload, and no fault of the "
            "server's. Run it again, and please report it."
        ) from None


class Driving(Protocol):
    """A load that runs inside a `with` block, here or on several machines. `Drive` explains it."""

    cpu: OwnCpu
    meter: Meter
    has_ended: bool
    #: How long its records may wait to be taken.
    records_wait_s: float

    @property
    def first_meter(self) -> Meter: ...

    @property
    def load(self) -> CoreLoad:
        """Of the whole, where several machines send."""

    def __enter__(self) -> "Driving": ...

    def __exit__(self, *_: object) -> None: ...

    def tick(self, seconds: float | None = None) -> Meter: ...

    def expect_nothing_for(self, seconds: float) -> None:
        """The next tick may last up to this long, where a short one is costly."""

    def read_meter(self) -> Meter: ...

    def take_records(self) -> list["pa.RecordBatch"]: ...

    def inject(self) -> None: ...

    def stop_sending(self) -> None: ...

    def cancel(self) -> None: ...


class Drive:
    """The load runs inside a `with` block. Leaving it closes every connection.

    Another thread may call any method but `tick`.
    """

    def __init__(
        self,
        clients: Sequence[Client],
        load: CoreLoad,
        jobs: Iterable[Job],
        tokenizer: TokenCounter | None = None,
        feeding: Feeding = "requests",
        intruder: Job | None = None,
    ) -> None:
        """`tokenizer` counts the text of each reply that the server did not count."""
        self.load = load = msgspec.structs.replace(load, has_tokenizer=tokenizer is not None)
        self._tokenizer = tokenizer
        self._intruder = intruder
        #: Threads that work for this load note their time here, and the meter counts it.
        self.cpu = OwnCpu()
        with _as_client_fault():
            cores = [client.core for client in clients]
            self._driver = Driver(cores, msgspec.json.encode(load).decode())
        self.feeder = Feeder(self._driver, load, jobs, feeding)
        self._workers = load.workers
        self._records_taken = 0
        self.cpu.note()
        #: As of the last tick.
        self.meter = self.read_meter()
        #: As of the last tick before the clock started.
        self.first_meter = self.meter
        self._spell_began = self.meter
        self.has_ended = False
        self.records_wait_s = _RECORDS_WAIT_S

    def __enter__(self) -> "Drive":
        self.feeder.top_up(self.meter, just_started=0)
        self._update_meter()
        self._spell_began = self.meter
        self._driver.begin()
        return self

    def __exit__(self, *_: object) -> None:
        if self.has_ended:
            return
        self._driver.cancel()
        try:
            while not self._wait(TICK_S):
                pass
        finally:
            self.has_ended = True
            self._update_meter()

    def _wait(self, seconds: float) -> bool:
        with _as_client_fault():
            return self._driver.wait(max(seconds, 0))

    def tick(self, seconds: float | None = None) -> Meter:
        """Waits, with the GIL free, for that long or until the load ends. Then feeds it."""
        is_connecting = not self.meter.start_ns
        if is_connecting:
            self.first_meter = self.meter
        if seconds is None:
            seconds = TICK_S if self.feeder.has_more or is_connecting else _FED_TICK_S
        started_before = self.meter.started
        self.has_ended = self._wait(seconds)
        self._update_meter()
        self._add_workers_if_busy()
        self.feeder.top_up(self.meter, self.meter.started - started_before)
        return self.meter

    def expect_nothing_for(self, seconds: float) -> None:
        """Its ticks are cheap, and it needs them to feed the core."""

    def _add_workers_if_busy(self) -> None:
        if self.meter.now_ns - self._spell_began.now_ns < _BUSY_SPELL_NS:
            return
        if self.meter.cpu_share_since(self._spell_began) > _BUSY_SHARE:
            self._workers = min(2 * self._workers, self.load.max_workers)
            self._driver.set_workers(self._workers)
        self._spell_began = self.meter

    def _update_meter(self) -> None:
        self.cpu.note()
        self.meter = self.read_meter()

    def read_meter(self) -> Meter:
        counts = self._driver.meter()
        counts["cpu_ns"] += self.cpu.total_ns
        counts["workers"] = self._workers
        return msgspec.convert(counts, Meter)

    def take_records(self) -> list["pa.RecordBatch"]:
        """Of the requests that have ended since the last call."""
        # Under a fast load there is always one more, so this stops at those that have ended by now.
        wanted = math.inf if self.has_ended else self.read_meter().ended
        batches = []
        while self._records_taken < wanted:
            with _as_client_fault():
                batch = self._driver.take(self._tokenizer)
            if batch is None:
                break
            batches.append(batch)
            self._records_taken += batch.num_rows
        return batches

    def inject(self) -> None:
        """Sends its intruder, if it has one, as the last job of a load that is fed by hand."""
        if self._intruder:
            meter = self.read_meter()
            self._driver.submit(self._intruder._replace(offset_ns=meter.now_ns - meter.start_ns))
            self._driver.close()

    def start_at(self, ns: int) -> None:
        self._driver.start_at(ns)

    def waive_min_requests(self) -> None:
        self._driver.waive_min_requests()

    def stop_sending(self) -> None:
        """Open requests finish."""
        self.feeder.has_more = False
        self._driver.stop_sending()

    def cancel(self) -> None:
        self._driver.cancel()
