"""The loads of several machines, driven as one."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
from msgspec import structs

from llmload._core import now_ns
from llmload.base.cpu import OwnCpu
from llmload.measure.cluster.watch import Watch
from llmload.measure.core_load import CoreLoad
from llmload.model.observation import Meter
from llmload.model.share import Share

#: A load's rate is taken over at least this long, as tokens come in steps.
_RATE_SPELL_NS = 500_000_000
#: Analysis pays for each batch, and holds a few copies of one. This suits both.
_BATCH_BYTES = 4 << 20
#: They have waited on their machine already, and for a report.
_RECORDS_WAIT_S = 0.25
_NOT_SUMMED = ("now_ns", "start_ns", "stalled_ns", "conversations", "machines")
_SUMMED = [name for name in Meter.__struct_fields__ if name not in _NOT_SUMMED]


def _whole_meter(meters: Sequence[Meter], shares: Sequence[Share]) -> Meter:
    reaches = (share.reach(one.conversations) for one, share in zip(meters, shares, strict=True))
    return structs.replace(
        Meter(machines=tuple(meters)),
        now_ns=max(one.now_ns for one in meters) or now_ns(),
        start_ns=max(one.start_ns for one in meters),
        stalled_ns=max(one.stalled_ns for one in meters),
        # Not their sum: the next cell must go on after the last row that any machine sent.
        conversations=max(reaches),
        **{name: sum(getattr(one, name) for one in meters) for name in _SUMMED},
    )


def _joined(streams: Sequence[bytes]) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.Table] = []
    size = 0
    for number, stream in enumerate(streams, 1):
        waiting.append(pa.ipc.open_stream(stream).read_all())
        size += len(stream)
        if size >= _BATCH_BYTES or number == len(streams):
            yield from pa.concat_tables(waiting).combine_chunks().to_batches()
            waiting, size = [], 0


class FleetDrive:
    """As `Drive`. A tick lasts until the next reports, however short it was asked to be."""

    def __init__(
        self, watch: Watch, shares: Sequence[Share], load: CoreLoad, lead_ns: int, thin_above: float
    ) -> None:
        """`lead_ns` is time enough for an order to reach every machine."""
        self.load = load
        self.cpu = OwnCpu()
        self.has_ended = False
        self.records_wait_s = _RECORDS_WAIT_S
        self._idle_s = 0.0
        self._watch = watch
        self._shares = shares
        self._lead_ns = lead_ns
        self._thin_above: float | None = thin_above
        self._is_short_of_requests = load.min_requests > 0
        self._is_sending = True
        self.meter = self._spell_began = self.read_meter()

    @property
    def first_meter(self) -> Meter:
        return _whole_meter([report.first_meter for report in self._watch.reports], self._shares)

    def read_meter(self) -> Meter:
        return _whole_meter([report.meter for report in self._watch.reports], self._shares)

    def __enter__(self) -> "FleetDrive":
        try:
            self._watch.order("connect")
            self._watch.wait_until(lambda report: report.meter.connected, lambda: None)
            self._watch.order("start_at", now_ns() + self._lead_ns)
            self._raise_any_trouble()
        except BaseException:
            self.__exit__()
            raise
        self._spell_began = self.read_meter()
        return self

    def __exit__(self, error_type: object = None, *_: object) -> None:
        had_ended = self.has_ended
        self._watch.end()
        self.has_ended = True
        self.meter = self.read_meter()
        if not (had_ended or error_type):
            # A window's records come only now, and without one machine's it would be too low.
            self._raise_any_trouble()

    def _raise_any_trouble(self) -> None:
        if self._watch.trouble:
            raise self._watch.trouble

    def expect_nothing_for(self, seconds: float) -> None:
        self._idle_s = seconds

    def tick(self, seconds: float | None = None) -> Meter:
        self._watch.next_round(self._idle_s)
        self._idle_s = 0.0
        # First, so that the meter and any trouble are no older than the end.
        has_ended = self._watch.has_ended
        self._raise_any_trouble()
        self.has_ended = has_ended
        self.meter = self.read_meter()
        if self._is_sending and any(report.bad_input for report in self._watch.reports):
            self.stop_sending()
        if self._is_short_of_requests and self.meter.admitted >= self.load.min_requests:
            # Each on its own would stop at another time, and leave the others a lighter load.
            self._is_short_of_requests = False
            self._watch.order("waive_min_requests")
        self._thin_if_fast()
        return self.meter

    def _thin_if_fast(self) -> None:
        spell_ns = self.meter.now_ns - self._spell_began.now_ns
        if self._thin_above is None or spell_ns < _RATE_SPELL_NS:
            return
        if (self.meter.tokens - self._spell_began.tokens) / spell_ns * 1e9 > self._thin_above:
            self._thin_above = None
            self._watch.order("thin")
        self._spell_began = self.meter

    def take_records(self) -> list[pa.RecordBatch]:
        return list(_joined(self._watch.take_records()))

    def inject(self) -> None:
        self._watch.order("inject")

    def stop_sending(self) -> None:
        self._is_sending = False
        self._watch.order("stop_sending")

    def cancel(self) -> None:
        self._watch.abandon()
