"""The process behind a server's port, when it runs on this machine.

Any process may end, and any file of it close, between two reads of /proc.
"""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import psutil

from llmload.base.shell import join_command
from llmload.net.address import Address

#: A port held by one of these leads somewhere else, so this machine may not be the server's.
_FORWARDERS = re.compile(
    r"(auto)?sshd?|socat|nc|ncat|netcat|kubectl|oc|k9s|docker.*|com\.docker.*|rootless.*"
    r"|slirp4netns|pasta.*|gvproxy|nginx:?|openresty|haproxy|envoy|caddy|traefik|apache2|httpd"
    r"|stunnel\d*|frpc|ngrok|cloudflared|tailscaled?|litellm|code.*|cursor.*|wslrelay.*|systemd.*"
    r"|.*(proxy|tunnel|forward|relay|gateway|router).*",
    re.I,
)
_GPU_DEVICES = {
    "cuda": "/dev/nvidia",
    "rocm": "/dev/kfd",
    "other": "/dev/(dri|dxg|accel|vfio|neuron|davinci)",
}


@dataclass(frozen=True)
class ServerProcess:
    argv: list[str]
    #: Its own first, then its descendants'.
    pids: list[int] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)

    def command(self) -> str:
        return join_command(self.argv, self.environment.get("HOME"))

    def gpu_driver(self) -> str | None:
        """`cuda`, `rocm`, `other` or `none`, by its open devices. None if they cannot be seen."""
        try:
            opened = " ".join(name for pid in self.pids for name in _open_files(pid))
        except OSError:
            return None
        if not opened:
            return None
        drivers = [name for name, device in _GPU_DEVICES.items() if re.search(device, opened)]
        return drivers[0] if drivers else "none"

    def cuda_version(self) -> str | None:
        for pid in self.pids:
            with suppress(OSError):
                mapped = Path(f"/proc/{pid}/maps").read_bytes()
                runtime = re.search(rb"libcudart\.so\.(\d+(?:\.\d+)?)", mapped)
                if runtime:
                    return runtime[1].decode()
        return None


def _open_files(pid: int) -> Iterator[str]:
    """What has gone is left out. Any other error means that we may not look."""
    gone = (FileNotFoundError, ProcessLookupError)
    with suppress(*gone):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(*gone):
                yield str(link.readlink())


def _own_addresses(host: str) -> set[str]:
    """The addresses of `host` that are this machine's."""
    interfaces = psutil.net_if_addrs().values()
    own = {address.address for addresses in interfaces for address in addresses}
    resolved = {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    local = {ip for ip in resolved if ip_address(ip).is_loopback or ip_address(ip).is_unspecified}
    return local | (resolved & own)


def _is_forwarder(argv: list[str]) -> bool:
    # A process may have rewritten its arguments as one string.
    words = " ".join(argv).split()
    if not words:
        return True
    names = [Path(words[0]).name]
    if re.match(r"python|node", names[0], re.I):
        scripts = [word for word in words[1:] if not word.startswith("-")]
        names += [Path(script).name for script in scripts[:1]]
    return any(_FORWARDERS.fullmatch(name) for name in names)


def _listening_pids(address: Address) -> Iterator[int]:
    own = _own_addresses(address.host)
    if not own:
        return
    for connection in psutil.net_connections("tcp"):
        bound = connection.laddr
        if connection.status != psutil.CONN_LISTEN or not (connection.pid and bound):
            continue
        if bound.port == address.port and (bound.ip in own or ip_address(bound.ip).is_unspecified):
            yield connection.pid


def _inspect(process: psutil.Process) -> ServerProcess | None:
    # vLLM and SGLang rename their children, and one of those may hold the port.
    while "::" in process.name():
        parent = process.parent()
        if parent is None:
            break
        process = parent
    argv = process.cmdline()
    if _is_forwarder(argv):
        return None
    descendants = [child.pid for child in process.children(recursive=True)]
    environment: dict[str, str] = {}
    with suppress(psutil.Error):
        environment = process.environ()
    return ServerProcess(argv, [process.pid, *descendants], environment)


def find_process(address: Address) -> ServerProcess | None:
    try:
        pid = min(_listening_pids(address), default=None)
        return _inspect(psutil.Process(pid)) if pid else None
    # psutil indexes into files of /proc, which are empty for a process that is ending.
    except (OSError, ValueError, IndexError, psutil.Error):
        return None
