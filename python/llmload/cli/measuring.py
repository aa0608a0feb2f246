"""The commands that send load."""

from collections.abc import Mapping
from contextlib import ExitStack

import click

from llmload.base.errors import UsageError
from llmload.cli.help import Command
from llmload.cli.options import command_with, take


def _with_demo(given: dict[str, object], stack: ExitStack) -> dict[str, object]:
    from llmload.experiments.simulator import DEMO_DURATION, DEMO_FLAGS, simulator

    if "url" in given or given.get("target"):
        named = "the URL" if "url" in given else "--target"
        raise UsageError(f"--demo sweeps a server of its own. Leave out {named}, or --demo.")
    given["url"] = stack.enter_context(simulator(*DEMO_FLAGS)).url
    if not given.get("resume"):
        given.setdefault("duration", DEMO_DURATION)
    return given


@command_with("sweep:SweepSwitches", "sweep:SweepSettings")
def sweep(**flags: object) -> None:
    """Measure prefill and decode speed at each context length and concurrency.

    URL is an OpenAI-compatible server, by default http://localhost:8000. K is 1,024.
    """
    from llmload.api.performing import dry_run, perform_sweep
    from llmload.cli.watch import watch
    from llmload.model.settings.config import with_config
    from llmload.model.settings.sweep import SweepSettings, SweepSwitches

    given = with_config(SweepSettings, flags)
    switches = SweepSwitches.read(take(SweepSwitches, given))
    with ExitStack() as stack:

        def served(given: Mapping[str, object]) -> Mapping[str, object]:
            return _with_demo(dict(given), stack) if switches.demo else given

        if switches.dry_run:
            click.echo(dry_run(served(given)), nl=False)
        else:
            watch(lambda given: perform_sweep(served(given)), given, strict=switches.strict)


@command_with("load:RunSettings", "common:Switches")
def run(**flags: object) -> None:
    """Measure a server under one workload: synthetic, a dataset or a trace.

    URL is an OpenAI-compatible server, by default http://localhost:8000. K is 1,024.
    """
    from llmload.api.performing import perform_run
    from llmload.cli.watch import watch_load
    from llmload.model.settings.load import RunSettings

    watch_load(perform_run, RunSettings, flags)


@command_with("load:SearchSettings", "common:Switches")
def search(**flags: object) -> None:
    """Find the highest load, or the most users of a --workload, that keeps every objective.

    URL is an OpenAI-compatible server, by default http://localhost:8000. K is 1,024.
    """
    from llmload.api.performing import perform_search
    from llmload.cli.watch import watch_load
    from llmload.model.settings.load import SearchSettings

    watch_load(perform_search, SearchSettings, flags)


@click.command(cls=Command)
def selftest() -> None:
    """Check what this machine's client can carry, and how exactly it times it (about 20 s)."""
    from llmload.api.performing import selftest

    click.echo(selftest(), nl=False)
