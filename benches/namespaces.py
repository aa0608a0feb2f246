"""A real Ray cluster of two hosts: network namespaces with no route out. It needs root.

Ray listens on every address and encrypts nothing, so it runs nowhere else. The second node's clock
is wrong, and it cannot see the user's folder.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

HEAD, NODE = "10.203.0.1", "10.203.0.2"
ADDRESS = f"{HEAD}:6379"
#: Of the second node.
CLOCK_AHEAD_S = 7
_BIN = Path(sys.executable).parent
_START_S = 180
_SMALL = ("--num-cpus", "1", "--object-store-memory", "100000000", "--disable-usage-stats")


def _ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Cluster:
    def __init__(self, folder: Path) -> None:
        #: The user's, which only the head has.
        self.home = folder / "home"
        #: All of Ray's own files and logs.
        self.ray_files = folder / "ray"
        #: The workers' temporary files.
        self.scratch = folder / "tmp"
        self.home.mkdir()
        self.scratch.mkdir()
        self._log = folder / "start.log"
        self._namespaces = {HEAD: f"llmload-{os.getpid()}-a", NODE: f"llmload-{os.getpid()}-b"}
        self._started: list[subprocess.Popen[Any]] = []
        self.environment = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "TMPDIR": str(self.scratch),
            "RAY_TMPDIR": str(folder),
        }

    def popen(
        self, host: str, *words: object, env: Mapping[str, str] | None = None, **more: Any
    ) -> "subprocess.Popen[Any]":
        command = ["ip", "netns", "exec", self._namespaces[host], *map(str, words)]
        environment = {**os.environ, **self.environment, **(env or {})}
        self._started.append(subprocess.Popen(command, env=environment, text=True, **more))
        return self._started[-1]

    def llmload(self, *words: object, **more: Any) -> "subprocess.Popen[Any]":
        pipes: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.home,
        }
        return self.popen(HEAD, sys.executable, "-m", "llmload", *words, **pipes | more)

    @contextmanager
    def simulator(self, *flags: object) -> Iterator[str]:
        """On the head. Gives its URL."""
        words = ("sim", "--host", HEAD, "--port", 0, *flags)
        with self.llmload(*words, stderr=None) as process:
            try:
                assert process.stdout
                yield process.stdout.readline().split()[-1]
            finally:
                process.kill()

    def pids(self, host: str) -> list[int]:
        """Only this object starts processes in its namespaces."""
        return list(map(int, _ip("netns", "pids", self._namespaces[host]).split()))

    def workers(self, host: str) -> list[int]:
        """The processes of llmload's workers."""
        return self.processes(host, b"ray::Worker")

    def processes(self, host: str, in_command: bytes) -> list[int]:
        found = []
        for pid in self.pids(host):
            with suppress(OSError):
                if in_command in Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(pid)
        return found

    def signal_all(self, host: str, number: int) -> None:
        for pid in self.pids(host):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def set_link(self, state: str) -> None:
        """`up` or `down`."""
        _ip("-n", self._namespaces[NODE], "link", "set", "wire", state)

    def _ray_start(self, host: str, *flags: str, under: Sequence[str] = (), **more: Any) -> None:
        start = (_BIN / "ray", "start", "--node-ip-address", host, *_SMALL, *flags)
        with self._log.open("a") as log:
            # Its daemons go on after it, until `close`.
            process = self.popen(host, *under, *start, stdout=log, stderr=log, cwd="/", **more)
        if process.wait(_START_S):
            raise RuntimeError(f"Ray did not start:\n{self._log.read_text()[-3000:]}")

    def start_head(self) -> None:
        flags = ("--head", "--include-dashboard=false", "--ray-client-server-port", "10001")
        # With it on, about one in six of the client server's own processes dies at its start.
        self._ray_start(HEAD, *flags, env={"GRPC_ENABLE_FORK_SUPPORT": "0"})

    def start_node(self, env: Mapping[str, str] | None = None) -> None:
        library = self._log.with_name("wrong_clock.so")
        source = Path(__file__).with_name("wrong_clock.c")
        compiler = ["cc", "-shared", "-fPIC", f"-DAHEAD_S={CLOCK_AHEAD_S}"]
        subprocess.run([*compiler, "-o", str(library), str(source)], check=True)
        wrong_clock = {"LD_PRELOAD": str(library)}
        settings = [f"{name}={value}" for name, value in {**wrong_clock, **(env or {})}.items()]
        # `ip netns exec` gives it mounts of its own.
        hiding = ("sh", "-c", 'mount -t tmpfs none "$0" && exec env "$@"', str(self.home))
        self._ray_start(NODE, "--address", ADDRESS, under=(*hiding, *settings))

    def open(self) -> None:
        head, node = self._namespaces.values()
        for namespace in (head, node):
            _ip("netns", "add", namespace)
        _ip("link", "add", "wire", "netns", head, "type", "veth", "peer", "wire", "netns", node)
        for host, namespace in self._namespaces.items():
            _ip("-n", namespace, "address", "add", f"{host}/24", "dev", "wire")
            _ip("-n", namespace, "link", "set", "wire", "up")
            _ip("-n", namespace, "link", "set", "lo", "up")

    def close(self) -> None:
        for host, namespace in self._namespaces.items():
            with suppress(subprocess.CalledProcessError):
                while self.pids(host):
                    self.signal_all(host, signal.SIGKILL)
                    time.sleep(0.05)
                _ip("netns", "delete", namespace)
        for process in self._started:
            process.wait()


@contextmanager
def cluster() -> Iterator[Cluster]:
    with ExitStack() as held:
        # Ray's sockets need a short path.
        folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        made = Cluster(folder)
        held.callback(made.close)
        made.open()
        made.start_head()
        made.start_node()
        yield made
