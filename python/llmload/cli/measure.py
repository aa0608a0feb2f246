"""The commands that send load."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol

import click

from llmload.cli import options
from llmload.cli.options import option, switch
from llmload.errors import LlmloadError, UsageError

if TYPE_CHECKING:
    from llmload.store.run import Run
    from llmload.store.writer import RunWriter


class _Command(Protocol):
    writer: "RunWriter | None"

    def run(self) -> "Run": ...


def _measure(command: _Command, after_interrupt: Callable[[], str] = str) -> "Run":
    """Runs the command and prints its report, however it ends."""
    from llmload.reports.formats import render
    from llmload.store.run import Run

    def show() -> None:
        if command.writer and command.writer.cells:
            click.echo(render(Run(command.writer.path), "text"), nl=False)
            click.echo(f"Saved in {command.writer.path}", err=True)

    try:
        run = command.run()
    except KeyboardInterrupt:
        show()
        click.echo(f"Interrupted. {after_interrupt() if command.writer else ''}".strip(), err=True)
        raise
    except LlmloadError:
        show()
        raise
    show()
    return run


def _refuse(run: "Run", *, failed: bool = True, suspect: bool) -> None:
    statuses = run.cells["status"].to_pylist()
    if not {"valid", "suspect", "failed"} & set(statuses):
        raise LlmloadError(f"Nothing could be measured: {run.cells['reason'][0]}. Ask for smaller sizes.")
    for status, refused in (("failed", failed), ("suspect", suspect)):
        if refused and status in statuses:
            raise LlmloadError(f"{statuses.count(status)} of {len(statuses)} cells {status}. The findings say why.")


@click.command()
@switch("--demo", "Start a simulated server and sweep it, in about a minute.")
@switch("--dry-run", "Print the grid, the skipped cells and the time it would take. Sends no load.")
@option("--contexts", "LIST", "Prompt sizes, such as 8k,32k.  [default: from 8k, doubling to the limit]")
@option("--prefill-contexts", "LIST", "Prompt sizes for prefill.  [default: the contexts]")
@option("--concurrency", "LIST", "Simultaneous requests.  [default: 1,2,4,...,128]")
@option("--duration", "TIME", "The window of each decode cell.  [default: 30s]")
@option("--max-tokens", "N", "The length of each reply.  [default: 4096]")
@option("--prompts", "distinct|shared", "A prompt for each stream, or one for all.  [default: distinct]")
@option("--precision", "PERCENT", "End a window early once its 95% interval is this tight, such as 1%.")
@switch("--resume", "Measure only what the run in --out lacks.")
@options.server
def sweep(demo: bool, dry_run: bool, resume: bool, strict: bool, **given: Any) -> None:
    """Measure prefill and decode speed at each context length and concurrency.

    URL is an OpenAI-compatible server, by default http://localhost:8000. K is 1,024.
    """
    from llmload.driving.progress import Progress
    from llmload.matrix.command import SweepCommand
    from llmload.reports import text
    from llmload.simulator import DEMO_DURATION, DEMO_FLAGS, simulator

    with ExitStack() as stack:
        if demo:
            if given["url"]:
                raise UsageError("--demo sweeps a server of its own. Leave out the URL, or --demo.")
            given["url"] = stack.enter_context(simulator(*DEMO_FLAGS)).url
            given["duration"] = given["duration"] or (None if resume else DEMO_DURATION)
        command = SweepCommand(given, Progress(), resuming=resume)
        if dry_run:
            click.echo(text.render(command.dry_run()), nl=False)
        else:
            _refuse(_measure(command, command.how_to_resume), suspect=strict)


@click.command()
@option("--concurrency", "LIST", "A closed loop: this many requests at once. A list gives a curve.  [default: 1]")
@option("--rate", "LIST", "An open loop: this many requests a second. A list gives a curve.")
@option("--requests", "N", "Stop after this many requests.")
@option("--duration", "TIME", "Stop sending after this long.  [default: 30s, or the whole file]")
@options.workload
@options.server
def run(strict: bool, **given: Any) -> None:
    """Measure a server under one workload: synthetic, a dataset or a trace."""
    from llmload.driving.progress import Progress
    from llmload.reports.cells import objective_value
    from llmload.workloads.command import RunCommand

    _refuse(result := _measure(RunCommand(given, Progress())), suspect=strict)
    cells = result.cells.to_pylist()
    missed = {
        one["objective"]: objective_value(cell, one)
        for cell in cells
        for one in cell["objectives"] or []
        if not one["met"]
    }
    if missed:
        raise LlmloadError(f"The server missed {', '.join(f'{name} ({seen})' for name, seen in missed.items())}.")


@click.command()
@option("--by", "concurrency|rate", "What to raise.  [default: concurrency]")
@option("--start", "LOAD", "The first load to try.  [default: 1]")
@option("--max", "LOAD", "The highest load to try.  [default: what the KV cache holds]")
@option("--duration", "TIME", "The least time for each step.  [default: 10s]")
@option("--requests", "N", "The fewest requests for each step.  [default: enough for the percentiles]")
@options.workload
@options.server
def search(strict: bool, **given: Any) -> None:
    """Find the highest load that keeps every --slo."""
    from llmload.driving.progress import Progress
    from llmload.workloads.search import SearchCommand

    result = _measure(SearchCommand(given, Progress()))
    if result.info["search"]["best"] is None:
        raise LlmloadError(result.info["search"]["answer"])
    # A step that fails is how a search finds the limit.
    _refuse(result, failed=False, suspect=strict)


@click.command()
def selftest() -> None:
    """Check what this machine's client can carry, and how exactly it times it (about 20 s)."""
    from llmload.driving.progress import Progress
    from llmload.reports import text
    from llmload.selftest import selftest

    click.echo(text.render(selftest(Progress())), nl=False)


COMMANDS = (sweep, run, search, selftest)
