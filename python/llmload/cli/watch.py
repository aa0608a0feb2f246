"""Runs a measuring command in the terminal."""

from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import click

from llmload.base.errors import LlmloadError
from llmload.cli.options import take
from llmload.cli.terminal import tell
from llmload.model.events import Event, RunBegan
from llmload.model.settings.common import Switches
from llmload.model.settings.config import with_config
from llmload.model.settings.declare import Arguments
from llmload.model.settings.load import LoadSettings
from llmload.reports.progress import StderrProgress

if TYPE_CHECKING:
    from llmload.store.run import Run


def show(run: "Run") -> None:
    from llmload.reports.formats import render

    if run.cells.num_rows:
        click.echo(render(run, "text"), nl=False)
        tell(f"Saved in {run.path}")


def watch(perform: Callable[[Arguments], "Run"], given: Arguments, *, strict: bool) -> None:
    """Shows its progress, and then its report, however it ends."""
    progress = StderrProgress()
    began: RunBegan | None = None

    def listen(event: Event) -> None:
        nonlocal began
        if isinstance(event, RunBegan):
            began = event
        progress(event)

    try:
        with closing(progress):
            run = perform({**given, "progress": listen})
    except (KeyboardInterrupt, LlmloadError) as stop:
        if began:
            from llmload.store.run import Run

            show(Run(began.path))
        if isinstance(stop, KeyboardInterrupt):
            tell(f"Interrupted. {began.way_on}" if began else "Interrupted.")
        raise
    from llmload.cli.outcome import raise_if_bad

    show(run)
    raise_if_bad(run, strict=strict)


def watch_load(
    perform: Callable[[Arguments], "Run"], cls: type[LoadSettings], flags: Arguments
) -> None:
    given = with_config(cls, flags)
    switches = Switches.read(take(Switches, given))
    watch(perform, given, strict=switches.strict)
