"""What llmload and a guard tell each other, as lines of JSON."""

import json

import msgspec
from msgspec import Struct

#: `docker run` exits with this if it started no container, as when the name is taken.
_NO_CONTAINER_STATUS = 125


class Task(Struct, frozen=True):
    """A program to run."""

    argv: list[str]
    folder: str
    environment: dict[str, str]


class Order(Struct, frozen=True):
    """It goes through a pipe, as it holds secrets. Any further line means stop."""

    server: Task
    stop: Task | None
    log: str
    secrets: list[str]

    def stop_for(self, news: "News") -> Task | None:
        """After a command that started nothing, it could only end someone else's server."""
        started_nothing = news.pid is None or news.status_before_stop == _NO_CONTAINER_STATUS
        return None if started_nothing else self.stop


class News(Struct):
    """All that the guard knows so far. It is sent again at each change."""

    pid: int | None = None
    #: Why the command could not be run.
    error: str | None = None
    #: Negative for a signal.
    exit_status: int | None = None
    #: The same, if it ended by itself.
    status_before_stop: int | None = None
    #: Whether it ended by itself with status 0, and no process of its was left to end.
    left_nothing: bool = False
    has_finished: bool = False
    #: What went wrong with the stop command.
    stop_problem: str | None = None
    #: The processes that outlived SIGKILL, or are another user's.
    survivors: list[int] = []


def as_line(message: Order | News) -> bytes:
    # Unlike msgspec's, this JSON takes the stray bytes that a variable or a path may hold.
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"
