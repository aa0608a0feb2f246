"""Runs the bare server, and asks it what it sent."""

import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benches.harness import SERVER_CORE, pinned, words

_HOST = "127.0.0.1"
_PATIENCE_S = 30
_LOOK_EVERY_S = 0.01


class Pace(NamedTuple):
    ttft_ms: float
    step_ms: float


UNPACED = Pace(ttft_ms=0, step_ms=0)


class Truth(NamedTuple):
    """Of the load, without the lone probes before it."""

    requests: int
    tokens: int
    #: Of the first and the last token, by the wall clock.
    first_at: float
    last_at: float


@dataclass(frozen=True)
class BareServer:
    port: int
    pids: list[int]

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    def model(self) -> str:
        return str(self._get("/v1/models")["data"][0]["id"])

    def truth(self) -> Truth:
        """Of one process: no use where several share the port."""
        told = self._get("/truth")
        return Truth(*(told[field] for field in Truth._fields))

    def _get(self, path: str) -> Any:
        with closing(http.client.HTTPConnection(_HOST, self.port, _PATIENCE_S)) as connection:
            connection.request("GET", path)
            return json.load(connection.getresponse())


@contextmanager
def bare_server(
    program: Path, pace: Pace, cores: Sequence[int] = (SERVER_CORE,)
) -> Iterator[BareServer]:
    """One process on each core, all on one port."""
    port = _free_port()
    pids = []
    with ExitStack() as stack:
        for core in cores:
            with pinned(core):
                process = stack.enter_context(subprocess.Popen(words(program, port, *pace)))
            stack.callback(process.kill)
            _wait_until_listening(process)
            pids.append(process.pid)
        yield BareServer(port, pids)


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as taken:
        return int(taken.getsockname()[1])


def _wait_until_listening(process: subprocess.Popen[bytes]) -> None:
    """Connecting would not tell: another of the processes could answer."""
    deadline = time.monotonic() + _PATIENCE_S
    while process.poll() is None and time.monotonic() < deadline:
        sockets = psutil.Process(process.pid).net_connections("tcp4")
        if any(one.status == psutil.CONN_LISTEN for one in sockets):
            return
        time.sleep(_LOOK_EVERY_S)
    raise SystemExit(f"The server did not start: {process.args!r}")
