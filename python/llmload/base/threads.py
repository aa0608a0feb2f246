"""Waits for several things together."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Item = TypeVar("Item")
Result = TypeVar("Result")


def begun(
    work: Callable[[Item], Result], items: Sequence[Item], most: int
) -> "list[Future[Result]]":
    """Unlike an executor's threads, these do not keep the process from ending after Ctrl-C."""
    from concurrent.futures import Future

    outcomes: list[Future[Result]] = [Future() for _ in items]
    waiting = deque(zip(items, outcomes, strict=True))

    def run() -> None:
        with suppress(IndexError):
            while True:
                item, outcome = waiting.popleft()
                try:
                    outcome.set_result(work(item))
                except Exception as error:
                    outcome.set_exception(error)

    for _ in range(min(len(items), most)):
        threading.Thread(target=run, daemon=True).start()
    return outcomes


def at_once(work: Callable[[Item], Result], items: Sequence[Item], most: int = 32) -> list[Result]:
    """The results in the items' order. The first item that raises ends the wait."""
    if len(items) < 2:
        return [work(item) for item in items]
    return [outcome.result() for outcome in begun(work, items, most)]
