"""The commands that read stored results."""

from pathlib import Path

import click

from llmload.cli.options import Decorator, option, together
from llmload.errors import LlmloadError, UsageError


def _output(*forms: str) -> Decorator:
    return together(
        click.option(
            "--format",
            "form",
            type=click.Choice(forms, case_sensitive=False),
            help="[default: by the ending of --out, else text]",
        ),
        option("--out", "FILE", "Write here, not to stdout."),
    )


def _form(form: str | None, out: str | None, forms: tuple[str, ...]) -> str:
    ending = Path(out or "").suffix[1:].lower()
    return form or (ending if ending in forms else "text")


def _emit(text: str, out: str | None) -> None:
    if out is None or out == "-":
        click.echo(text, nl=False)
        return
    try:
        Path(out).expanduser().write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Give another file with --out.") from None


_COMPARE_FORMS = ("text", "md", "html", "json")
_REPORT_FORMS = (*_COMPARE_FORMS, "csv")


@click.command()
@click.argument("directory", metavar="DIR")
@_output(*_REPORT_FORMS)
def report(directory: str, form: str | None, out: str | None) -> None:
    """Render a stored run again."""
    from llmload.reports.formats import render
    from llmload.store.run import Run

    _emit(render(Run(directory), _form(form, out, _REPORT_FORMS)), out)


@click.command()
@click.argument("baseline", metavar="A")
@click.argument("others", metavar="B...", nargs=-1, required=True)
@option("--fail-on-regression", "PERCENT", "Exit 1 on a slowdown beyond this and the noise, or a cell no longer valid.")
@_output(*_COMPARE_FORMS)
def compare(
    baseline: str, others: tuple[str, ...], fail_on_regression: str | None, form: str | None, out: str | None
) -> None:
    """Show the change in each cell against run A, and whether it is beyond the noise."""
    from llmload import units
    from llmload.reports.comparison_report import Comparison, render_comparisons
    from llmload.settings import read_flag
    from llmload.store.run import Run

    gate = None if fail_on_regression is None else read_flag("fail_on_regression", units.share, fail_on_regression)
    first = Run(baseline)
    comparisons = [Comparison(first, Run(other), gate) for other in others]
    _emit(render_comparisons(comparisons, _form(form, out, _COMPARE_FORMS)), out)
    if failures := [failure for comparison in comparisons for failure in comparison.failures]:
        more = f" ({len(failures) - 1} more in the report)" if failures[1:] else ""
        raise LlmloadError(failures[0] + more)


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@option("--out", "DIR", "The run directory to make.  [default: a new folder under llmload-runs/]")
def import_(file: Path, out: str | None) -> None:
    """Turn an llm-inference-bench result file into a run directory."""
    from llmload.importer import import_results
    from llmload.reports.formats import render

    run = import_results(file, Path(out).expanduser() if out else None)
    click.echo(render(run, "text"), nl=False)
    click.echo(f"Saved in {run.path}", err=True)


COMMANDS = (report, compare, import_)
