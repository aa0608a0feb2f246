"""Runs `llmload sim` as a child process, so that its CPU is not counted as the client's."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from llmload.base.errors import LlmloadError

#: The default limit and capacity, with decode four times and prefill fifty times as fast.
DEMO_FLAGS = (
    "--step-ms 2 --step-ms-per-seq 0.095 --step-ms-per-ktoken 0.0045 --prefill-tok-s 750000"
).split()
DEMO_DURATION = "1s"


@dataclass(frozen=True)
class Simulator:
    url: str
    pid: int
    #: Each replica's own URL, if there are several.
    replicas: tuple[str, ...] = ()


@contextmanager
def simulator(*flags: object) -> Iterator[Simulator]:
    # It ends when its stdin closes, and so even if we are killed.
    command = [sys.executable, "-m", "llmload", "sim", "--port", "0", "--until-stdin-closes"]
    with subprocess.Popen(
        [*command, *map(str, flags)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        # So that Ctrl-C reaches only us: the first on Unix, the second on Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ) as process:
        try:
            assert process.stdout
            replicas = []
            while (greeting := process.stdout.readline()).startswith("Replica"):
                replicas.append(greeting.split()[-1])
            if not greeting:
                raise LlmloadError("The simulator did not start. Its own message is above.")
            yield Simulator(greeting.split()[-1], process.pid, tuple(replicas))
        finally:
            process.kill()
