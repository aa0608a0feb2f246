"""What llmload and a guard tell each other, as lines of JSON."""

import json

import msgspec
from msgspec import Struct


class Task(Struct, frozen=True):
    """A program to run."""

    argv: list[str]
    folder: str
    environment: dict[str, str]


class Order(Struct, frozen=True):
    """It goes through a pipe, as it holds secrets. Any further line means stop."""

    server: Task
    stop: Task | None
    #: The status with which the server's command says that it started nothing for `stop` to end.
    nothing_started_status: int | None
    log: str
    secrets: list[str]


class News(Struct):
    """All that the guard knows so far. It is sent again at each change."""

    pid: int | None = None
    #: Why the command could not be run.
    error: str | None = None
    #: Negative for a signal.
    exit_status: int | None = None
    has_finished: bool = False
    #: What went wrong with the stop command.
    stop_problem: str | None = None
    #: The processes that outlived SIGKILL, or are another user's.
    survivors: list[int] = []


def as_line(message: Order | News) -> bytes:
    # Unlike msgspec's, this JSON takes the stray bytes that a variable or a path may hold.
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"
