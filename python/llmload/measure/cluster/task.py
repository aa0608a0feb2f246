"""A worker's slice of one cell. It runs on threads of its own, so a report never waits for it."""

import threading
import time
from collections.abc import Callable

from msgspec import structs

from llmload.base import limits
from llmload.base.errors import ClientFault
from llmload.measure.cluster.messages import LEASE_S, Assignment, Report, Trouble
from llmload.measure.cluster.outbox import Outbox
from llmload.measure.drive import Drive
from llmload.measure.prepared import Aftermath, Slice
from llmload.measure.recorder import Recorder
from llmload.measure.sender import Sender
from llmload.model.observation import Meter
from llmload.model.spec import EachOnce

_LEASE_CHECK_S = 0.5
_LEASE_ENDED = (
    f"it heard nothing from the user's machine for {LEASE_S:g} s, and so ended its load. "
    "Keep llmload running, with its connection to the cluster."
)


class _Cancelled(Exception):
    pass


class Task:
    def __init__(
        self, assignment: Assignment, sender: Sender, as_trouble: Callable[[Exception], Trouble]
    ) -> None:
        self._assignment = assignment
        self._sender = sender
        self._as_trouble = as_trouble
        self.outbox = Outbox(assignment.spec, assignment.share.machines, assignment.clock_offset_ns)
        self.drive: Drive | None = None
        self._slice: Slice | None = None
        self._warmed: int | None = None
        self._trouble: Trouble | None = None
        self._asked_at = time.monotonic()
        self._is_cancelled = False
        self._may_go_on = threading.Event()
        self._ended = threading.Event()
        threading.Thread(target=self._run, name="llmload-slice", daemon=True).start()
        threading.Thread(target=self._keep_lease, name="llmload-lease", daemon=True).start()

    def connect(self) -> None:
        self._may_go_on.set()

    def start_at(self, ns: int) -> None:
        if self.drive:
            self.drive.start_at(ns + self._assignment.clock_offset_ns)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._may_go_on.set()
        if self.drive:
            self.drive.cancel()

    def aftermath(self, conversations: int) -> Aftermath:
        assert self._slice
        return self._slice.finish(conversations)

    def report(self, room_bytes: int) -> Report:
        self._asked_at = time.monotonic()
        # In this order, the meter knows of every record, and none is left behind at the end.
        has_ended = self._ended.is_set()
        records = self.outbox.take(room_bytes)
        drive, own = self.drive, self._slice
        meter = Meter()
        if drive:
            meter = drive.meter if drive.has_ended and has_ended else drive.read_meter()
        bad_input = own.source_error if own else None
        return Report(
            warmed=self._warmed,
            is_prepared=own is not None,
            warming=own.warming if own else None,
            first_meter=self._on_the_users_clock(drive.first_meter if drive else meter),
            meter=self._on_the_users_clock(meter),
            records=records,
            bad_input=self._as_trouble(bad_input) if bad_input else None,
            trouble=self._trouble,
            has_ended=has_ended and not self.outbox,
        )

    def _on_the_users_clock(self, meter: Meter) -> Meter:
        def moved(ns: int) -> int:
            return ns - self._assignment.clock_offset_ns if ns else 0

        return structs.replace(meter, now_ns=moved(meter.now_ns), start_ns=moved(meter.start_ns))

    def _keep_lease(self) -> None:
        """Ray ends a worker whose owner has died, but not soon if that only hangs or is cut off."""
        while not self._ended.wait(_LEASE_CHECK_S):
            if time.monotonic() - self._asked_at > LEASE_S:
                self._trouble = self._as_trouble(ClientFault(_LEASE_ENDED))
                self.cancel()
                return

    def _run(self) -> None:
        try:
            self._send()
        except _Cancelled:
            pass
        except Exception as error:
            self._trouble = self._as_trouble(error)
        finally:
            self._ended.set()

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise _Cancelled

    def _note_preparation(self, warmed: int | None) -> None:
        self._warmed = warmed
        self._stop_if_cancelled()

    def _send(self) -> None:
        spec, share = self._assignment.spec, self._assignment.share
        limits.allow_open_files()
        self._slice = Slice(spec, share, self._sender, self._note_preparation, is_alone=False)
        self._may_go_on.wait()
        self.drive = drive = self._slice.open_drive()
        if self._is_cancelled:
            drive.cancel()
            return
        with Recorder(drive, self.outbox.add), drive:
            while not drive.has_ended:
                if drive.tick().failed and isinstance(spec.stop, EachOnce):
                    # The user's machine would say so a request or two later.
                    drive.stop_sending()
