"""Makes a machine's calls on a thread of their own, in order.

From outside a cluster, even starting a call waits for the head, and for ever if that hangs.
"""

import threading
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from llmload.measure.cluster.machines import Ask


def _pass_on(answer: "Future[Any]", answered: "Future[Any]") -> None:
    if error := answered.exception():
        answer.set_exception(error)
    else:
        answer.set_result(answered.result())


class Relay:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._calls: SimpleQueue[tuple[Future[Any], tuple[object, ...]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name="llmload-relay", daemon=True).start()

    def ask(self, *call: object) -> "Future[Any]":
        answer: Future[Any] = Future()
        self._calls.put((answer, call))
        return answer

    def close(self) -> None:
        self._calls.put(None)

    def _run(self) -> None:
        for answer, call in iter(self._calls.get, None):
            self._ask(*call).add_done_callback(partial(_pass_on, answer))
