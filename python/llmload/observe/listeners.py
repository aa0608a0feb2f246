"""Which process takes the connections to an address: on this machine, or in a container on it."""

import re
import socket
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import psutil

from llmload.base.shell import program_names
from llmload.net.address import Address
from llmload.observe.ports import LISTENING, bound_to, open_files

_CONNECT_TIMEOUT_S = 2
#: These hold a port on a container's behalf.
_CONTAINER_TOOLS = re.compile("docker|podman|conmon|containerd|rootless")
#: Each engine's program, and the port that it takes unless told otherwise.
_DEFAULT_PORTS = {"vllm": 8000, "trtllm": 8000, "sglang": 30000, "llama-server": 8080}


class Listener(NamedTuple):
    pid: int
    is_in_container: bool = False


class _Socket(NamedTuple):
    port: int
    peer_port: int
    is_listening: bool
    inode: str


class _Network(NamedTuple):
    """A network namespace. Its tables are open to every user, unlike its processes' files."""

    pids: list[int]

    def _table(self, name: str) -> str:
        for pid in self.pids:
            with suppress(OSError):
                return Path(f"/proc/{pid}/net/{name}").read_text()
        return ""

    def has_address(self, ip: str) -> bool:
        return bool(re.search(rf"-- {re.escape(ip)}\n\s+/32 host LOCAL", self._table("fib_trie")))

    def sockets(self) -> list[_Socket]:
        rows = [row.split() for name in ("tcp", "tcp6") for row in self._table(name).splitlines()]
        return [
            _Socket(int(row[1][-4:], 16), int(row[2][-4:], 16), row[3] == LISTENING, row[9])
            for row in rows
            if row[0] != "sl"
        ]

    def listener_on(self, port: int) -> int | None:
        inodes = [one.inode for one in self.sockets() if one.is_listening and one.port == port]
        if not inodes:
            return None
        sockets = {f"socket:[{inode}]" for inode in inodes}
        holders, closed = [], []
        for pid in self.pids:
            try:
                if sockets & set(open_files(pid)):
                    holders.append(pid)
            except OSError:
                closed.append(pid)
        # Another user's files are closed to us, but not the commands.
        return _eldest(holders or [pid for pid in closed if _is_engine_on(pid, port)])


def _command_of(pid: int) -> list[str]:
    try:
        return psutil.Process(pid).cmdline()
    except (psutil.Error, IndexError):
        return []


def _value_of(flag: str, argv: list[str]) -> str | None:
    found = re.findall(rf"(?<!\S){flag}[ =](\S+)", " ".join(argv))
    return found[-1] if found else None


def _is_engine_on(pid: int, port: int) -> bool:
    argv = _command_of(pid)
    names = " ".join(program_names(argv))
    default = next((own for engine, own in _DEFAULT_PORTS.items() if engine in names), None)
    return default is not None and (_value_of("--port", argv) or str(default)) == str(port)


def _eldest(pids: Iterable[int]) -> int | None:
    """The one from which all the others descend. Unrelated processes are not one server."""
    family = set(pids)
    eldest = [
        pid for pid in family if not family & {one.pid for one in psutil.Process(pid).parents()}
    ]
    return eldest[0] if len(eldest) == 1 else None


def _networks() -> tuple[_Network, list[_Network]]:
    """Our own, and the containers'. Only Linux has any."""
    by_table: dict[int, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(OSError):
            by_table[Path(f"/proc/{pid}/net/tcp").stat().st_ino].append(pid)
    ours: list[int] = []
    with suppress(OSError):
        ours = by_table.pop(Path("/proc/self/net/tcp").stat().st_ino, [])
    return _Network(ours), [_Network(pids) for pids in by_table.values()]


def _own_addresses(resolved: set[str]) -> set[str]:
    interfaces = psutil.net_if_addrs().values()
    own = {address.address for addresses in interfaces for address in addresses}
    local = {ip for ip in resolved if ip_address(ip).is_loopback or ip_address(ip).is_unspecified}
    return local | (resolved & own)


def _listening_pids(own: set[str], port: int) -> list[int | None]:
    """Those of the sockets that the kernel would choose first. None is another user's."""
    versions = {ip_address(ip).version for ip in own}
    by_closeness: dict[int, list[int | None]] = defaultdict(list)
    for bound in bound_to(port):
        ip = ip_address(bound.ip)
        if bound.ip in own:
            by_closeness[0].append(bound.pid)
        elif ip.is_unspecified:
            by_closeness[1 if ip.version in versions else 2].append(bound.pid)
    return by_closeness[min(by_closeness, default=0)]


def _behind_docker_proxy(
    pids: Iterable[int], own: set[str], port: int, containers: list[_Network]
) -> int | None:
    for argv in map(_command_of, pids):
        ip = _value_of("-container-ip", argv)
        inner_port = _value_of("-container-port", argv)
        is_for_us = _value_of("-host-ip", argv) in (*own, "0.0.0.0", "::", None)
        if not (ip and inner_port and is_for_us and _value_of("-host-port", argv) == str(port)):
            continue
        reached = [network for network in containers if network.has_address(ip)]
        if len(reached) == 1:
            return reached[0].listener_on(int(inner_port))
    return None


def _where_a_connection_lands(address: Address, containers: list[_Network]) -> int | None:
    """For a port that the kernel forwards, and a container's own address. Our port is kept."""
    with socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT_S) as connection:
        our_port = connection.getsockname()[1]
        for network in containers:
            for accepted in network.sockets():
                pid = network.listener_on(accepted.port) if accepted.peer_port == our_port else None
                if pid:
                    return pid
    return None


def _resolved(address: Address) -> set[str]:
    return {str(info[4][0]) for info in socket.getaddrinfo(address.host, None)}


def port_holders(address: Address) -> list[psutil.Process]:
    """Those that can be seen to listen there, but for tools that do so for a container."""
    holders = []
    # Outside Linux, only root may list all sockets.
    with suppress(OSError, psutil.Error):
        own = _own_addresses(_resolved(address))
        for pid in filter(None, _listening_pids(own, address.port) if own else []):
            if not any(map(_CONTAINER_TOOLS.search, program_names(_command_of(pid)))):
                holders.append(psutil.Process(pid))
    return holders


def find_listener(address: Address) -> Listener | None:
    resolved = _resolved(address)
    own = _own_addresses(resolved)
    if not own and not any(ip_address(ip).is_private for ip in resolved):
        return None
    pids = _listening_pids(own, address.port) if own else []
    seen = list(filter(None, pids))
    programs = [name for pid in seen for name in program_names(_command_of(pid))]
    if seen and not any(map(_CONTAINER_TOOLS.match, programs)):
        pid = _eldest(seen)
        return Listener(pid) if pid else None

    ours, containers = _networks()
    pid = _behind_docker_proxy(seen or ours.pids, own, address.port, containers) if own else None
    is_here = own or any(network.has_address(ip) for network in containers for ip in resolved)
    if pid is None and containers and is_here:
        pid = _where_a_connection_lands(address, containers)
    if pid:
        return Listener(pid, is_in_container=True)
    pid = ours.listener_on(address.port) if pids and not seen else None
    return Listener(pid) if pid else None
