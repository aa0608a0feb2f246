"""Messages on stderr. Losing them, because it is closed, never ends a run or changes its status."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from llmload.base.errors import DoubtfulSetting

if TYPE_CHECKING:
    from llmload.reports.live.view import View

_STANDARD_FILES = 3
#: The view that has stderr, while one does.
_views: "list[View]" = []


def tell(text: str) -> None:
    """On one line however long, so that a script finds it, and a path or a command stays whole."""
    from llmload.base.secrets import printable
    from llmload.reports.live.stderr import needs_ascii
    from llmload.reports.live.text import without_glyphs

    if _views:
        _views[-1].say(text)
        return
    # Only our own glyphs go, as a path in a command that is to be copied must stay as it is.
    text = without_glyphs(text) if needs_ascii(sys.stderr) else text
    with suppress(OSError):
        click.echo(printable(text), err=True)


@contextmanager
def _erased_at_ctrl_z(view: "View") -> Iterator[None]:
    """The shell would write its prompt over the picture."""
    if sys.platform == "win32" or not view.draws:
        yield
        return

    def suspend(number: int, _: object) -> None:
        with view.paused():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, suspend)

    before = signal.getsignal(signal.SIGTSTP)
    if before == signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, before)


@contextmanager
def showing(view: "View") -> Iterator[None]:
    """In the block, whatever is told goes above the view."""
    with _erased_at_ctrl_z(view), view:
        _views.append(view)
        try:
            yield
        finally:
            _views.pop()


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"Warning: {message}")


def _fill_closed_descriptors() -> None:
    """The next socket or file would take a closed one's number, and get what is written to it."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor < _STANDARD_FILES:
        os.set_inheritable(descriptor, True)
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)


@contextmanager
def guarded_output() -> Iterator[None]:
    _fill_closed_descriptors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would give a pipe or a file its code page, which lacks most characters.
        sys.stdout.reconfigure(
            encoding="utf-8" if sys.platform == "win32" else None, errors="replace"
        )
    warnings.simplefilter("default", DoubtfulSetting)
    warnings.showwarning = _show_warning
    try:
        yield
    finally:
        try:
            if sys.stderr:
                sys.stderr.flush()
        except OSError:
            # Python would try again as it exits, and then make the status 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
