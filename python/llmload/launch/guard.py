"""The process between llmload and a server. It ends the server when llmload says so, or dies.

It lives in a session of its own, so that neither Ctrl-C nor a kill of llmload's group reaches it.
It also writes the server's log, which keeps that work out of the process that measures.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from filelock import lock_descriptor

from llmload.base.secrets import Secrets
from llmload.launch import family
from llmload.launch.log import STOP_LINE, copy_blanked
from llmload.launch.messages import News, Order, as_line

# This runs only as a program of its own, and on Windows tune refuses before it starts one.
assert sys.platform != "win32"

_WATCH_S = 0.1
#: A process that could not be ended may hold the log's pipe open for ever.
_LAST_OUTPUT_S = 2.0


class _Guard:
    def __init__(self, order: Order, output: int) -> None:
        self._order = order
        self._output = output
        self._news = News()
        self._parent = os.getppid()
        self._is_told_to_stop = False
        self._server: subprocess.Popen[bytes] | None = None

    def _tell(self) -> None:
        with suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), as_line(self._news))

    def _note_signal(self, *_: object) -> None:
        self._is_told_to_stop = True

    def start(self) -> None:
        for sign in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(sign, self._note_signal)
        family.adopt_orphans()
        task = self._order.server
        try:
            self._server = subprocess.Popen(
                task.argv,
                cwd=task.folder,
                env=task.environment,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
                # For when this guard is killed together with llmload.
                preexec_fn=family.end_with_parent,
            )
            self._news.pid = self._server.pid
        except OSError as error:
            self._news.error = f"{error.filename or task.argv[0]}: {error.strerror}"
        self._tell()

    def _reap(self) -> None:
        """Adopted orphans too, which nobody else would."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if self._server and ended[0] == self._server.pid:
                    self._server.returncode = os.waitstatus_to_exitcode(ended[1])
                    self._news.exit_status = self._server.returncode
                    self._tell()

    def watch(self) -> None:
        """Until llmload writes or closes its pipe. A fork of it could hold that open."""
        while not self._is_told_to_stop and os.getppid() == self._parent:
            has_word, _, _ = select.select([sys.stdin], [], [], _WATCH_S)
            self._reap()
            if has_word:
                return

    def _members(self) -> list[psutil.Process]:
        self._reap()
        return family.family(psutil.Process(), self._news.pid)

    def _log(self, line: str) -> None:
        os.write(self._output, f"\n{line}\n".encode())

    def _run_stop_command(self) -> str | None:
        task = self._order.stop_for(self._news)
        return family.run_stop_command(task, self._output) if task else None

    def stop(self) -> None:
        news = self._news
        news.left_nothing = not self._members() and news.exit_status == 0
        news.status_before_stop = news.exit_status
        self._log(STOP_LINE)
        news.stop_problem = self._run_stop_command()
        news.survivors = family.end_all(self._members)
        if news.stop_problem:
            # A container that was still being made had nothing to stop yet.
            news.stop_problem = self._run_stop_command()
            news.survivors = family.end_all(self._members)
        # If llmload was killed, only the log can tell these.
        if news.stop_problem:
            self._log(f"[llmload] --stop {news.stop_problem}.")
        if news.survivors:
            self._log(f"[llmload] These processes could not be ended: {news.survivors}.")

    def finish(self) -> None:
        self._news.has_finished = True
        self._tell()


def main() -> None:
    # Unbuffered, so that a line after this one is left for `select` to see.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
        line = pipe.readline()
    if not line.endswith(b"\n"):
        return
    order = msgspec.convert(json.loads(line), Order)
    with Path(order.log).open("ab", buffering=0) as log:
        # A resumed tuning waits for this lock, and so for the server to be gone.
        with suppress(OSError):
            lock_descriptor(log.fileno(), blocking=False)
        source, output = os.pipe()
        guard = _Guard(order, output)
        guard.start()
        # Begun only now: a child is not safely prepared in a process that has threads.
        copier = threading.Thread(
            target=copy_blanked, args=(source, log, Secrets(order.secrets)), daemon=True
        )
        try:
            copier.start()
            guard.watch()
        finally:
            guard.stop()
        os.close(output)
        copier.join(_LAST_OUTPUT_S)
        guard.finish()


if __name__ == "__main__":
    main()
