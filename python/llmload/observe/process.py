"""The process behind a server's port, when it runs on this machine.

Any process may end, and any file of it close, between two reads of /proc.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from llmload.base.shell import join_command, program_names
from llmload.net.address import Address
from llmload.observe import listeners, ports

#: A port held by one of these leads somewhere else, so this machine may not be the server's.
_FORWARDERS = re.compile(
    r"(auto)?sshd?|socat|nc|ncat|netcat|kubectl|oc|k9s|docker.*|com\.docker.*|rootless.*"
    r"|slirp4netns|pasta.*|gvproxy|nginx:?|openresty|haproxy|envoy|caddy|traefik|apache2|httpd"
    r"|stunnel\d*|frpc|ngrok|cloudflared|tailscaled?|litellm|llama-swap|smg|code.*|cursor.*|wslrelay.*|systemd.*"
    r"|.*(proxy|tunnel|forward|relay|gateway|router).*",
    re.I,
)
_TITLE = re.compile(r"(\w+)::")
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
    #: Whether it has a network of its own.
    is_in_container: bool = False

    def command(self) -> str:
        return join_command(self.argv, self.environment.get("HOME"))

    def gpu_driver(self) -> str | None:
        """`cuda`, `rocm`, `other` or `none`, by its open devices. None if they cannot be seen."""
        try:
            opened = " ".join(name for pid in self.pids for name in ports.open_files(pid))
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


def _is_forwarder(argv: list[str]) -> bool:
    names = program_names(argv)
    return not names or any(_FORWARDERS.fullmatch(name) for name in names)


def _launched(listener: psutil.Process) -> psutil.Process | None:
    """The process that has the launch command.

    vLLM and SGLang give their processes titles such as `VLLM::APIServer`, in place of the command.
    Its parent has the command only if it is a program of the same engine.
    """
    process = listener
    while title := _TITLE.match(" ".join(process.cmdline())):
        parent = process.parent()
        names = program_names(parent.cmdline()) if parent else []
        if parent is None or not any(title[1].lower() in name.lower() for name in names):
            return None
        process = parent
    return process


def _inspect(listener: listeners.Listener) -> ServerProcess | None:
    process = psutil.Process(listener.pid)
    if _is_forwarder(process.cmdline()):
        return None
    launched = _launched(process)
    argv = launched.cmdline() if launched else []
    if argv and _is_forwarder(argv):
        return None
    process = launched or process
    descendants = [child.pid for child in process.children(recursive=True)]
    environment: dict[str, str] = {}
    with suppress(psutil.Error):
        environment = process.environ()
    return ServerProcess(argv, [process.pid, *descendants], environment, listener.is_in_container)


def find_process(address: Address) -> ServerProcess | None:
    try:
        listener = listeners.find_listener(address)
        return _inspect(listener) if listener else None
    # psutil indexes into files of /proc, which are empty for a process that is ending.
    except (OSError, ValueError, IndexError, psutil.Error):
        return None
