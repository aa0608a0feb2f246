"""Reads a server's counters and its GPUs, and knows when the server is idle."""

import time
from contextlib import suppress

from llmload._core import now_ns
from llmload.base.errors import ServerUnreachable
from llmload.model.server import Sample
from llmload.observe.backends import QUICK_READS
from llmload.observe.server import Server

_IDLE_WAIT_S = 15.0
#: With no counters to say when cut requests have gone, or with others' requests that never go.
_BLIND_WAIT_S = 0.25
#: How long a counter must stand still, where a lagging gauge says idle, and where it says busy.
_STILL_IF_IDLE_S = 0.5
_STILL_IF_BUSY_S = 2.0
#: A server is asked often just after a change, as it is usually idle within this time.
_EAGER_S = 0.1


class Monitor:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._never_idle = False
        self._cut_requests_go_at = 0.0

    def note_requests_cut(self) -> None:
        """Some of ours did not complete, so the server may still be working on them."""
        self._cut_requests_go_at = time.monotonic() + _BLIND_WAIT_S

    def notes(self) -> list[str]:
        return self._server.notes()

    def look_again(self) -> None:
        """After a cell: a replica may have joined, or the counters may have broken."""
        self._server.backends.look(QUICK_READS)

    def sample(self, *, with_counters: bool = True) -> Sample | None:
        sample = self._server.backends.read() if with_counters else None
        if self._server.gpus is None:
            return sample
        with suppress(ServerUnreachable):
            asked_ns = now_ns()
            readings = self._server.gpus.read()
            sample = sample or Sample(sent_ns=asked_ns, received_ns=asked_ns)
            sample.gpus = readings
            sample.gpus_ns = now_ns()
        return sample

    def wait_until_idle(self) -> None:
        changed_at = time.monotonic()
        deadline = changed_at + (_BLIND_WAIT_S if self._never_idle else _IDLE_WAIT_S)
        generated = None
        while True:
            counters = self._server.backends.read()
            if counters is None or counters.running is None:
                time.sleep(max(self._cut_requests_go_at - time.monotonic(), 0))
                return
            now = time.monotonic()
            if counters.generated_tokens != generated:
                generated = counters.generated_tokens
                changed_at = now
            is_idle = self._is_idle(counters, still_s=now - changed_at)
            if is_idle or now > deadline:
                self._never_idle = not is_idle
                return
            time.sleep(0.01 if now - changed_at < _EAGER_S else 0.05)

    def _is_idle(self, counters: Sample, still_s: float) -> bool:
        gauges_say_idle = counters.running == 0 and not counters.waiting
        if not self._server.traits.gauges_lag or counters.generated_tokens is None:
            return gauges_say_idle
        # Such a gauge can be stale either way; a counter that has stopped cannot.
        return still_s > (_STILL_IF_IDLE_S if gauges_say_idle else _STILL_IF_BUSY_S)
