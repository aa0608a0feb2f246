"""A server under its guard, as llmload sees it."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from llmload.launch import family
from llmload.launch.messages import News, Order, as_line

#: The guard runs here, so that no file in the user's folder can pass for a module.
_PACKAGES = Path(__file__).parents[2]


class Guarded:
    """When its block ends, so has the server. `news` then says whether that went well."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self.news = News()
        #: In case the guard is killed, and they are left to us.
        self._seen: set[psutil.Process] = set()
        self._guard = psutil.Popen(
            [sys.executable, "-m", "llmload.launch.guard"],
            cwd=_PACKAGES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        with self._guard.stdout as lines:
            for line in lines:
                self.news = msgspec.convert(json.loads(line), News)

    def __enter__(self) -> "Guarded":
        with suppress(BrokenPipeError):
            self._guard.stdin.write(as_line(self._order))
            self._guard.stdin.flush()
        return self

    @property
    def has_lost_its_guard(self) -> bool:
        return not self._listener.is_alive() and not self.news.has_finished

    def members(self) -> list[psutil.Process]:
        """Its living processes."""
        members = family.family(self._guard, self.news.pid)
        self._seen.update(members)
        return members

    def _orphans(self) -> list[psutil.Process]:
        for process in family.living(self._seen):
            with suppress(psutil.NoSuchProcess):
                self._seen.update(process.children(recursive=True))
        return family.living(self._seen)

    def __exit__(self, *_: object) -> None:
        with suppress(BrokenPipeError), self._guard.stdin as pipe:
            pipe.write(b"stop\n")
        try:
            self._guard.wait()
        finally:
            # It is nearly done, so it takes a second Ctrl-C to leave it to finish alone.
            self._guard.wait()
            self._listener.join()
        if self.has_lost_its_guard:
            self.news.status_before_stop = self.news.exit_status
            if task := self._order.stop_for(self.news):
                self.news.stop_problem = family.run_stop_command(task, subprocess.DEVNULL)
            self.news.survivors = family.end_all(self._orphans)
