"""A command in a real pseudo-terminal, whose screen pyte keeps."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress

import pyte

_PATIENCE_S = 120
#: Makes its stdin its controlling terminal, as a login does, and then becomes the command.
_IN_CONTROL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)
_OF_THE_CALLERS_TERMINAL = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "LC_ALL", "LC_CTYPE")


class Terminal:
    def __init__(self, columns, lines):
        self.ours, self.theirs = pty.openpty()
        self.screen = pyte.HistoryScreen(columns, lines, history=1000)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.process = None
        self.resize(columns, lines)

    def resize(self, columns, lines):
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
        self.screen.resize(lines, columns)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).strip()

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def read(self):
        while select.select([self.ours], [], [], 0.05)[0]:
            data = os.read(self.ours, 65536)
            self.output += data
            self._stream.feed(data)

    def wait_for(self, *parts):
        """Returns the first screen that has them all."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            has_ended = self.process.poll() is not None
            self.read()
            if all(part in self.text for part in parts):
                return self.text
            assert not has_ended and time.monotonic() < deadline, self.text

    def wait(self):
        """Returns the exit status."""
        while self.process.poll() is None:
            self.read()
        self.read()
        return self.process.returncode


@contextmanager
def in_terminal(*command, columns=80, lines=24, env=None, stdout=None):
    terminal = Terminal(columns, lines)
    ours = {key: one for key, one in os.environ.items() if key not in _OF_THE_CALLERS_TERMINAL}
    with subprocess.Popen(
        [sys.executable, "-c", _IN_CONTROL, *map(str, command)],
        start_new_session=True,
        stdin=terminal.theirs,
        stdout=stdout or terminal.theirs,
        stderr=terminal.theirs,
        env=ours | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {}),
    ) as terminal.process:
        try:
            yield terminal
        finally:
            terminal.process.kill()
            for descriptor in (terminal.ours, terminal.theirs):
                with suppress(OSError):
                    os.close(descriptor)
