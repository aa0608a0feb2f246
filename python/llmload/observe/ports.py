"""Who listens on a port of this machine."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import psutil

#: A socket's state in Linux's tables.
LISTENING = "0A"
_WORD_DIGITS = 8


class Bound(NamedTuple):
    ip: str
    #: None if it is another user's.
    pid: int | None


def open_files(pid: int) -> Iterator[str]:
    """What has gone is left out. Any other error means that we may not look."""
    gone = (FileNotFoundError, ProcessLookupError)
    with suppress(*gone):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(*gone):
                yield str(link.readlink())


def _ip_of(digits: str) -> str:
    """Linux writes it as 32-bit numbers."""
    words = (digits[at : at + _WORD_DIGITS] for at in range(0, len(digits), _WORD_DIGITS))
    return str(ip_address(b"".join(int(word, 16).to_bytes(4, sys.byteorder) for word in words)))


def _sockets_on_linux(port: int) -> dict[str, str]:
    """The address of each, by its name as an open file."""
    ips = {}
    for name in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path(f"/proc/net/{name}").open() as table:
            for row in map(str.split, islice(table, 1, None)):
                ip, own_port = row[1].split(":")
                is_listening = row[3] == LISTENING
                if is_listening and int(own_port, 16) == port:
                    ips[f"socket:[{row[9]}]"] = _ip_of(ip)
                # Listeners come first. After a load test, the rest can take a second to read.
                if ips and not is_listening:
                    break
    return ips


def _bound_on_linux(port: int) -> list[Bound]:
    ips = _sockets_on_linux(port)
    holders: dict[str, int] = {}
    for pid in psutil.pids() if ips else []:
        with suppress(OSError):
            holders = dict.fromkeys(ips.keys() & open_files(pid), pid) | holders
    return [Bound(ip, holders.get(socket)) for socket, ip in ips.items()]


def bound_to(port: int) -> list[Bound]:
    if sys.platform == "linux":
        return _bound_on_linux(port)
    return [
        Bound(one.laddr.ip, one.pid)
        for one in psutil.net_connections("tcp")
        if one.status == psutil.CONN_LISTEN and one.laddr and one.laddr.port == port
    ]
