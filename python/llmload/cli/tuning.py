"""`llmload tune`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from llmload.base.errors import LlmloadError
from llmload.cli.completion import CommandBeforeAnother
from llmload.cli.options import command_with, take
from llmload.cli.terminal import tell

if TYPE_CHECKING:
    from llmload.store.tuning import Tuning


def _perform(given: Mapping[str, object]) -> "Tuning":
    from llmload.api.tuning import perform_tune

    return perform_tune(given)


def _load(path: Path) -> "Tuning":
    from llmload.store.tuning import Tuning

    return Tuning(path)


def _show(tuning: "Tuning") -> None:
    from llmload.reports.tuning.formats import render

    # Said first, so that the winning command is the last thing on the screen.
    tell(f"Saved in {tuning.path}")
    click.echo(render(tuning, "text"), nl=False)


@command_with("tune:TuneSettings", "tune:TuneSwitches", cls=CommandBeforeAnother)
def tune(**flags: object) -> None:
    """Launch each configuration of a server, measure it, and name the best.

    After -- comes sweep, run or search, with its flags and no URL. No shell reads --serve: a value
    fills its {NAME} as text, and may be several words or none where {NAME} is a whole word.
    """
    from llmload.cli.watch import watched
    from llmload.model.settings.config import with_config
    from llmload.model.settings.tune import TuneSettings, TuneSwitches

    given = with_config(TuneSettings, flags)
    if TuneSwitches.read(take(TuneSwitches, given)).dry_run:
        from llmload.api.tuning import dry_run

        click.echo(dry_run(given), nl=False)
        return
    tuning = watched(_perform, given, _load, _show)
    if all(row["figure"] is None for row in tuning.ranking):
        raise LlmloadError("No configuration could be measured. The report says why.")
