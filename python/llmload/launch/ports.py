"""The port of a server that we launch."""

import random
import socket
from collections.abc import Iterable
from contextlib import suppress

import psutil

from llmload.base.errors import LlmloadError

#: Under the ports that the kernel gives to outgoing connections, one of which could otherwise take
#: ours while a model loads. Above those that engines and Ray take by default.
_PORTS = range(20_000, 30_000)
_TRIES = 100
_CONNECT_TIMEOUT_S = 2.0


def accepts(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), _CONNECT_TIMEOUT_S).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A new one for each launch, so that no connection of the last one lingers on it."""
    for port in random.SystemRandom().sample(_PORTS, _TRIES):
        with suppress(OSError), socket.socket() as trial:
            trial.bind(("", port))
            return port
    raise LlmloadError(
        f"No port from {_PORTS[0]} to {_PORTS[-1]} is free. Name one in --serve and in --url."
    )


def ports_of(processes: Iterable[psutil.Process]) -> set[int]:
    """Those that they listen on."""
    ports = set()
    for process in processes:
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            ports |= {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN}
    return ports
