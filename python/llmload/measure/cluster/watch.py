"""Asks the workers of one cell for their reports, on a thread of its own.

This is all that crosses the cluster under load: a call to each machine one to four times a second,
however many tokens and requests there are. It also keeps the workers' leases.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from msgspec import structs

from llmload.base.errors import ClientFault, LlmloadError, MachineLost
from llmload.measure.cluster.machines import PATIENCE_S, Machine, Silence
from llmload.measure.cluster.messages import BUG, Report

#: Rounds come quickly after an order, so that a short cell stays short, and then ever more slowly.
_SHORTEST_ROUND_S = 0.01
_USUAL_ROUND_S = 0.25
#: While nothing is expected. A call costs this machine more than the records that it brings.
_LONGEST_ROUND_S = 1.0
_ROUND_SHARE_OF_WAIT = 0.25
#: With this much still to be stored, as on a slow disk, the machines keep their records a while.
_MOST_WAITING_BYTES = 128 << 20


class Watch:
    def __init__(
        self, machines: Sequence[Machine], given_up_for: MachineLost | None = None
    ) -> None:
        """One that is given up from the start asks nothing, and only tells why."""
        self._machines = machines
        #: The latest of each machine, without its records.
        self.reports = [Report() for _ in machines]
        #: The first thing that went wrong. Every machine has then been told to end its load.
        self.trouble: LlmloadError | None = given_up_for
        self._lost = {machine.index for machine in machines if given_up_for}
        self._awaited: dict[int, tuple[Future[Any], Silence]] = {}
        self._records: list[bytes] = []
        self._are_records_wanted = True
        self._rounds = 0
        self._ordered_at = time.monotonic()
        self._idle_until = 0.0
        self._has_news = threading.Event()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="llmload-watch", daemon=True)
        self._thread.start()

    @property
    def _at_work(self) -> list[Machine]:
        return [
            one
            for one in self._machines
            if not (one.index in self._lost or self.reports[one.index].has_ended)
        ]

    @property
    def has_ended(self) -> bool:
        return not self._at_work

    def order(self, method: str, *arguments: object) -> None:
        """It waits for no answer: a machine that fails shows in the next round."""
        for machine in self._at_work:
            machine.ask(method, *arguments)
        self._ordered_at = time.monotonic()
        self._has_news.set()

    def next_round(self, idle_s: float = 0) -> None:
        """Nothing is expected for `idle_s`."""
        with self._changed:
            self._idle_until = time.monotonic() + idle_s
            rounds = self._rounds
            self._changed.wait_for(lambda: self._rounds > rounds or self.has_ended)

    def wait_until(self, holds: Callable[[Report], object], show: Callable[[], None]) -> None:
        """For every machine; or, after any trouble, until all have ended."""
        while not (self.has_ended or (all(map(holds, self.reports)) and not self.trouble)):
            self.next_round()
            show()

    def end(self) -> None:
        self.order("cancel")
        self._thread.join()

    def abandon(self) -> None:
        """Ends the load, when nobody will take its records."""
        self._are_records_wanted = False
        self.order("cancel")

    def take_records(self) -> list[bytes]:
        with self._changed:
            taken, self._records = self._records, []
        return taken

    def _run(self) -> None:
        try:
            while not self.has_ended:
                began = time.monotonic()
                self._has_news.clear()
                self._ask_all()
                if not self.has_ended:
                    self._rest_after(began)
        except Exception as error:
            # The workers' leases end their loads.
            with self._changed:
                self.trouble = ClientFault(f"The machines could not be followed ({error!r}). {BUG}")
                self._lost = {machine.index for machine in self._machines}
                self._changed.notify_all()

    def _rest_after(self, began: float) -> None:
        by_age_s = max(_ROUND_SHARE_OF_WAIT * (began - self._ordered_at), _SHORTEST_ROUND_S)
        if self._has_news.wait(began + min(by_age_s, _USUAL_ROUND_S) - time.monotonic()):
            return
        # By now, whoever waits for the next round has said how soon it is needed.
        latest = min(began + min(by_age_s, _LONGEST_ROUND_S), self._idle_until)
        self._has_news.wait(latest - time.monotonic())

    def _ask_all(self) -> None:
        """A machine that is slow to answer holds up no other for long, and is not asked twice."""
        if not self._are_records_wanted:
            self.take_records()
        # A window's records all come at its end, from every machine at once.
        room_bytes = _MOST_WAITING_BYTES - sum(map(len, self._records))
        room_each = math.ceil(room_bytes / len(self._machines))
        for machine in self._at_work:
            if machine.index not in self._awaited:
                self._awaited[machine.index] = machine.ask("report", room_each), Silence()
        wait([asked for asked, _ in self._awaited.values()], _USUAL_ROUND_S)
        with self._changed:
            for index, (asked, silence) in list(self._awaited.items()):
                machine = self._machines[index]
                if asked.done():
                    self._hear(machine, asked)
                elif silence.seconds() > PATIENCE_S:
                    self._lose(machine, machine.lost(silent_s=PATIENCE_S))
            self._rounds += 1
            self._changed.notify_all()

    def _hear(self, machine: Machine, answered: "Future[Any]") -> None:
        try:
            report: Report = machine.result(answered)
        except LlmloadError as error:
            self._lose(machine, error)
            return
        del self._awaited[machine.index]
        self._records += report.records
        # Here and below, the trouble is known before the end is.
        if report.trouble:
            self._end_all(report.trouble.as_error(machine.name))
        self.reports[machine.index] = structs.replace(report, records=[])

    def _lose(self, machine: Machine, error: LlmloadError) -> None:
        del self._awaited[machine.index]
        # Should it come back, this is the first that it hears.
        machine.ask("cancel")
        self._end_all(error if isinstance(error, MachineLost) else MachineLost(str(error)))
        self._lost.add(machine.index)

    def _end_all(self, trouble: LlmloadError) -> None:
        """The rest of a load is not the load that was asked for."""
        if self.trouble is None:
            self.trouble = trouble
            self.order("cancel")
