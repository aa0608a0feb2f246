"""Runs a measuring command in the terminal."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from llmload.base.errors import LlmloadError
from llmload.cli.options import take
from llmload.cli.terminal import showing, tell
from llmload.model.events import Event, Listener, OwnListener, RunBegan
from llmload.model.settings.common import Switches
from llmload.model.settings.config import with_config
from llmload.model.settings.declare import Arguments
from llmload.model.settings.load import LoadSettings
from llmload.reports.live.view import View

if TYPE_CHECKING:
    from llmload.store.run import Run


_Result = TypeVar("_Result")


def _load_run(path: Path) -> "Run":
    from llmload.store.run import Run

    return Run(path)


def _scrolls_away(report: str) -> bool:
    is_watched = sys.stdout is not None and sys.stdout.isatty()
    return is_watched and report.count("\n") >= shutil.get_terminal_size().lines


def _show_run(run: "Run") -> None:
    from llmload.reports import text
    from llmload.reports.formats import document_of

    if not run.cells.num_rows:
        return
    document = document_of(run)
    report = text.render(document)
    click.echo(report, nl=False)
    if _scrolls_away(report):
        click.echo(text.render_recap(document), nl=False)
    tell(f"Saved in {run.path}")


class _Witness(OwnListener):
    """Passes events on, and remembers where the run is."""

    def __init__(self, listen: Listener) -> None:
        self._listen = listen
        self.began: RunBegan | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunBegan):
            self.began = event
        self._listen(event)


def watched(
    perform: Callable[[Arguments], _Result],
    given: Arguments,
    load: Callable[[Path], _Result],
    show: Callable[[_Result], None],
) -> _Result:
    """Shows its progress, and then its report, however it ends.

    Whatever is slow to import or to start belongs in `perform`, where the view is already up.
    """
    view = View(click.get_current_context().info_name or "")
    witness = _Witness(view)
    try:
        with showing(view):
            result = perform({**given, "progress": witness})
    except (KeyboardInterrupt, LlmloadError) as stop:
        began = witness.began
        if began:
            show(load(began.path))
        if isinstance(stop, KeyboardInterrupt):
            tell(f"Interrupted. {began.way_on}" if began else "Interrupted.")
        raise
    show(result)
    return result


def watch(perform: Callable[[Arguments], "Run"], given: Arguments, *, strict: bool) -> None:
    run = watched(perform, given, _load_run, _show_run)
    from llmload.cli.outcome import raise_if_bad

    raise_if_bad(run, strict=strict)


def watch_load(
    perform: Callable[[Arguments], "Run"], cls: type[LoadSettings], flags: Arguments
) -> None:
    given = with_config(cls, flags)
    switches = Switches.read(take(Switches, given))
    watch(perform, given, strict=switches.strict)
