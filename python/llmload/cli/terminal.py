"""Messages on stderr. Losing them, because it is closed, never ends a run or changes its status."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from llmload.base.errors import DoubtfulSetting

_STANDARD_FILES = 3


def tell(text: str) -> None:
    from llmload.base.secrets import printable

    with suppress(OSError):
        click.echo(printable(text), err=True)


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
        sys.stdout.reconfigure(errors="replace")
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
