"""The commands that read stored results."""

import sys
from pathlib import Path

import click

from llmload.base.errors import LlmloadError, UsageError
from llmload.cli.completion import directories
from llmload.cli.options import command_with, take, with_stdout_as_no_file
from llmload.cli.terminal import tell


@command_with("results:ReportSettings")
@click.argument("directory", metavar="DIR", shell_complete=directories)
def report(directory: str, **flags: object) -> None:
    """Render a stored run or tuning again, with its stored verdicts."""
    from llmload.model.settings.results import REPORT_FORMATS, ReportSettings
    from llmload.reports import formats
    from llmload.reports.tuning import formats as tuning_formats
    from llmload.store.run import Run
    from llmload.store.tuning import Tuning, is_tuning

    settings = ReportSettings.read(with_stdout_as_no_file(flags))
    form = formats.choose_format(settings.format, settings.out, REPORT_FORMATS)
    is_a_card = form == formats.CARD
    if is_a_card and not settings.out and sys.stdout and sys.stdout.isatty():
        raise UsageError(formats.CARD_NEEDS_A_FILE)
    path = Path(directory).expanduser()
    rendered: str | bytes
    if is_tuning(path) and is_a_card:
        rendered = formats.draw_card(tuning_formats.document_of(Tuning(path)))
    elif is_tuning(path):
        rendered = tuning_formats.render(Tuning(path), form)
    elif is_a_card:
        rendered = formats.draw_card(formats.document_of(Run(path)))
    else:
        rendered = formats.render(Run(path), form)
    if settings.out:
        formats.save_report(rendered, settings.out)
    else:
        click.echo(rendered, nl=False)


@command_with("results:AnalyseSettings", "results:AnalyseSwitches")
def analyse(**flags: object) -> None:
    """Judge a stored run again, with today's checks and no server.

    DIR is never changed. The records of a run that was killed become an interrupted cell.
    """
    from llmload.api.results import perform_analyse
    from llmload.cli.outcome import raise_if_bad
    from llmload.model.settings.results import AnalyseSwitches
    from llmload.reports.formats import render

    switches = AnalyseSwitches.read(take(AnalyseSwitches, flags))
    run = perform_analyse(flags)
    click.echo(render(run, switches.format), nl=False)
    if flags["out"]:
        tell(f"Saved in {run.path}")
    raise_if_bad(run, strict=switches.strict)


@command_with("results:CompareSettings")
@click.argument("baseline", metavar="A", shell_complete=directories)
@click.argument("others", metavar="B...", nargs=-1, required=True, shell_complete=directories)
def compare(baseline: str, others: tuple[str, ...], **flags: object) -> None:
    """Say whether each cell is better than in run A, worse, the same or inconclusive."""
    from llmload.api.comparing import perform_compare
    from llmload.model.settings.results import CompareSettings

    settings = CompareSettings.read(with_stdout_as_no_file(flags))
    comparison = perform_compare([baseline, *others], settings)
    if not settings.out:
        click.echo(comparison.report, nl=False)
    if comparison.failures:
        first, *rest = comparison.failures
        raise LlmloadError(f"{first} ({len(rest)} more in the report)" if rest else first)


@command_with("results:ImportSettings", name="import")
@click.argument("file", type=click.Path(path_type=Path))
def import_(file: Path, **flags: object) -> None:
    """Turn an llm-inference-bench result file into a run directory."""
    from llmload.api.results import import_results
    from llmload.model.settings.results import ImportSettings
    from llmload.reports.formats import render

    run = import_results(file, ImportSettings.read(flags).out)
    click.echo(render(run, "text"), nl=False)
    tell(f"Saved in {run.path}")


COMMANDS = (report, analyse, compare, import_)
