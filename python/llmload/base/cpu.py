"""The CPU time of our own Python threads. The process's would include a program that called us."""

import threading
import time


class OwnCpu:
    def __init__(self) -> None:
        self._by_thread: dict[int, int] = {}

    def note(self) -> None:
        """Each of our threads calls this after a piece of work: only it can read its clock."""
        self._by_thread[threading.get_ident()] = time.thread_time_ns()

    @property
    def total_ns(self) -> int:
        return sum(list(self._by_thread.values()))
