"""What kind of thing stderr is, and how to write to it without harm to the run."""

import io
import os
import signal
import sys
import time
from contextlib import suppress

#: A closed terminal, pipe or file must not end the run.
_CLOSED = (OSError, ValueError)
_USUAL_SIZE = os.terminal_size((80, 24))
_DUMB_TERMINALS = ("dumb", "unknown")
#: How the names begin of terminals that can move the cursor, but lack 256 colours.
_COLOURLESS_TERMINALS = ("vt", "ansi")
_RETRY_S = 0.05
_WINDOWS_READS_ESCAPES = 0x4


def stated_columns() -> int | None:
    with suppress(ValueError):
        columns = int(os.environ.get("COLUMNS", ""))
        return columns if columns > 0 else None
    return None


def _understands_escapes(descriptor: int) -> bool:
    if os.environ.get("TERM") in _DUMB_TERMINALS:
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        # A console reads them only once it is asked to. One before Windows 10 refuses.
        kernel = ctypes.windll.kernel32
        handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_ulong()
        is_a_console = kernel.GetConsoleMode(handle, ctypes.byref(mode))
        wanted = mode.value | _WINDOWS_READS_ESCAPES
        return bool(is_a_console and kernel.SetConsoleMode(handle, wanted))
    return True


def _is_in_the_c_locale() -> bool:
    """Python then writes UTF-8 of its own accord, which the terminal may not read."""
    # It sets LC_CTYPE to this as it starts, so that value says nothing.
    of_characters = os.environ.get("LC_CTYPE", "").removeprefix("C.UTF-8")
    locale = os.environ.get("LC_ALL") or of_characters or os.environ.get("LANG")
    return locale in ("C", "POSIX") and not os.environ.get("PYTHONIOENCODING")


def needs_ascii(stream: object) -> bool:
    encoding: str = getattr(stream, "encoding", None) or "utf-8"
    return encoding.lower().replace("-", "") != "utf8" or _is_in_the_c_locale()


def never_stop_for_writing() -> None:
    """For this thread. Under `stty tostop`, a write from the background would stop the process."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])


class Stderr:
    """As it is now: a later change of `sys.stderr` is not followed."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        buffer = getattr(self._stream, "buffer", None)
        raw = getattr(buffer, "raw", buffer)
        # A write that blocks inside Python's buffer would hold its lock against every thread.
        self._raw = raw if isinstance(raw, io.RawIOBase) else None
        self.is_ascii = needs_ascii(self._stream)
        is_colourless = os.environ.get("TERM", "").startswith(_COLOURLESS_TERMINALS)
        self.has_colour = not (os.environ.get("NO_COLOR") or is_colourless)
        self._terminal: int | None = None
        with suppress(*_CLOSED):
            if self._raw and self._raw.isatty() and _understands_escapes(self._raw.fileno()):
                self._terminal = self._raw.fileno()

    @property
    def is_terminal(self) -> bool:
        return self._terminal is not None

    def may_draw(self) -> bool:
        """Not from the background, where the screen is the shell's or another job's."""
        if self._terminal is None:
            return False
        if sys.platform != "win32":
            # It raises for a terminal that does not control this process, and so has no jobs.
            with suppress(OSError):
                return os.tcgetpgrp(self._terminal) == os.getpgrp()
        return True

    def size(self) -> os.terminal_size:
        columns = lines = 0
        if self._terminal is not None:
            with suppress(*_CLOSED):
                columns, lines = os.get_terminal_size(self._terminal)
        columns = min(filter(None, [columns, stated_columns()]), default=_USUAL_SIZE.columns)
        return os.terminal_size((columns, lines or _USUAL_SIZE.lines))

    def write(self, text: str) -> None:
        """It may block for as long as the reader likes."""
        with suppress(*_CLOSED):
            if self._raw:
                self._write_raw(self._raw, text.encode(errors="replace"))
            elif self._stream:
                self._stream.write(text)
                self._stream.flush()

    @staticmethod
    def _write_raw(raw: io.RawIOBase, data: bytes) -> None:
        while data:
            written = raw.write(data)
            if written:
                data = data[written:]
            else:
                # Another program has made the descriptor non-blocking, and it is full.
                time.sleep(_RETRY_S)
