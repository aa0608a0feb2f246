"""A worker, as the user's machine sees it, and calls to several at once."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass
from typing import Any

from llmload.base.errors import MachineLost
from llmload.measure.cluster.messages import Trouble

#: A worker answers within milliseconds, whatever its load. One that is silent this long is lost.
PATIENCE_S = 5.0
#: For a call that reads a file, or waits for a server.
LONG_PATIENCE_S = 60.0
_LOOK_EVERY_S = 0.5

#: Calls the worker's method of that name, with the arguments that follow.
Ask = Callable[..., "Future[Any]"]


@dataclass(frozen=True)
class Machine:
    index: int
    #: Its address in the cluster.
    node: str
    ask: Ask
    #: The address on the head that passes the calls on, for a user outside the cluster.
    through: str | None = None

    @property
    def name(self) -> str:
        return f"machine {self.index} ({self.node})"

    def lost(self, *, silent_s: float | None = None) -> MachineLost:
        what = "died" if silent_s is None else f"gave no answer for {silent_s:g} s"
        cause = f"The worker on {self.name} {what}"
        if self.through:
            return MachineLost(
                f"{cause}, or the way to it through {self.through} was lost. "
                "Check the cluster's head, and that node."
            )
        return MachineLost(f"{cause}. Check that node, or go on with fewer --machines.")

    def result(self, answered: "Future[Any]") -> Any:
        if answered.exception():
            raise self.lost()
        answer = answered.result()
        if isinstance(answer, Trouble):
            raise answer.as_error(self.name)
        return answer

    def call(self, method: str, *arguments: object) -> Any:
        (answer,) = call_all([self], method, *arguments)
        return answer


@dataclass(frozen=True)
class Workers:
    machines: list[Machine]
    #: Those that are not on the user's own host.
    elsewhere: list[Machine]
    #: Turns an argument into one that crosses to many machines at little cost to us.
    put: Callable[[object], object]


class Silence:
    """The time waited for an answer, without any in which this process was itself held up."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._looked_at = time.monotonic()

    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._looked_at, 2 * _LOOK_EVERY_S)
        self._looked_at = now
        return self._seconds


def call_all(
    machines: Sequence[Machine], method: str, *arguments: object, patience_s: float = PATIENCE_S
) -> list[Any]:
    asked = [machine.ask(method, *arguments) for machine in machines]
    silence = Silence()
    while True:
        done, pending = wait(asked, _LOOK_EVERY_S, FIRST_EXCEPTION)
        answers = [one.result(own) for one, own in zip(machines, asked, strict=True) if own in done]
        if not pending:
            return answers
        if silence.seconds() > patience_s:
            raise machines[min(map(asked.index, pending))].lost(silent_s=patience_s)
