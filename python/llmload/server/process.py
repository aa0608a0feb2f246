"""The process behind a server's port, when it runs on this machine."""

import os
import re
import shlex
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import psutil

from llmload.safety import redact_by_look
from llmload.server.address import Address

# A port held by one of these leads somewhere else, so this machine may not be the server's.
_FORWARDERS = re.compile(
    r"(auto)?sshd?|socat|nc|ncat|netcat|kubectl|oc|k9s|docker.*|com\.docker.*|rootless.*|slirp4netns|pasta.*|gvproxy"
    r"|nginx:?|openresty|haproxy|envoy|caddy|traefik|apache2|httpd|stunnel\d*|frpc|ngrok|cloudflared|tailscaled?"
    r"|litellm|code.*|cursor.*|wslrelay.*|systemd.*|.*(proxy|tunnel|forward|relay|gateway|router).*",
    re.I,
)


@dataclass(frozen=True)
class ServerProcess:
    argv: list[str]
    pids: list[int] = field(default_factory=list)
    home: str | None = None
    environment: dict[str, str] = field(default_factory=dict)

    def command(self) -> str:
        return " ".join(_quote(argument, self.home) for argument in self.argv)

    def gpu_driver(self) -> str | None:
        """`cuda`, `rocm` or `other` by the devices that it has open, `none`, or None if that cannot be seen."""
        try:
            links = [link for pid in self.pids for link in Path(f"/proc/{pid}/fd").iterdir()]
        except OSError:
            return None
        devices = " ".join(os.path.realpath(link) for link in links)
        kinds = {"cuda": "/dev/nvidia", "rocm": "/dev/kfd", "other": "/dev/(dri|dxg|accel|vfio|neuron|davinci)"}
        return next((kind for kind, pattern in kinds.items() if re.search(pattern, devices)), "none")

    def cuda_version(self) -> str | None:
        for pid in self.pids:
            with suppress(OSError):
                if found := re.search(r"libcudart\.so\.(\d+(?:\.\d+)?)", Path(f"/proc/{pid}/maps").read_text()):
                    return found[1]
        return None


def _quote(argument: str, home: str | None) -> str:
    if (homely := with_home_variable(argument, home)) == argument:
        return shlex.quote(argument)
    return '"' + re.sub(r'(["`\\]|\$(?!HOME))', r"\\\1", homely) + '"'


def with_home_variable(text: str, home: str | None = None) -> str:
    for folder in {home, str(Path.home())} - {None, "", "/"}:
        text = re.sub(rf"(?<![\w/.]){re.escape(str(folder))}(?![\w.-])", "$HOME", text)
    return text


def shareable(command: str) -> str:
    return with_home_variable(redact_by_look(re.sub(r"\s*\\\r?\n\s*", " ", command)))


def split_command(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("\\\n", " "))
    except ValueError:
        return command.split()


def _own_addresses(host: str) -> set[str]:
    """The addresses of `host` that are this machine's."""
    own = {address.address for addresses in psutil.net_if_addrs().values() for address in addresses}
    resolved = {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    return {ip for ip in resolved if ip in own or ip_address(ip).is_loopback or ip_address(ip).is_unspecified}


def _is_forwarder(argv: list[str]) -> bool:
    words = " ".join(argv).split()
    names = [Path(word).name for word in words[:1]]
    if names and re.match(r"python|node", names[0], re.I):
        names += [Path(word).name for word in words[1:] if not word.startswith("-")][:1]
    return not names or any(_FORWARDERS.fullmatch(name) for name in names)


def find_process(address: Address) -> ServerProcess | None:
    try:
        if not (own := _own_addresses(address.host)):
            return None
        listeners = [
            connection.pid
            for connection in psutil.net_connections("tcp")
            if connection.status == psutil.CONN_LISTEN
            and connection.pid
            and connection.laddr
            and connection.laddr.port == address.port
            and (connection.laddr.ip in own or ip_address(connection.laddr.ip).is_unspecified)
        ]
        if not listeners:
            return None
        process = psutil.Process(min(listeners))
        # vLLM and SGLang rename their children, and one of those may hold the port.
        while "::" in process.name() and (parent := process.parent()):
            process = parent
        if _is_forwarder(argv := process.cmdline()):
            return None
        pids = [process.pid, *(child.pid for child in process.children(recursive=True))]
        environment: dict[str, str] = {}
        with suppress(psutil.Error):
            environment = process.environ()
        return ServerProcess(argv, pids, environment.get("HOME"), environment)
    except (OSError, ValueError, psutil.Error):
        return None
