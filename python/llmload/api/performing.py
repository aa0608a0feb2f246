"""The commands that send load. Each imports its own experiment, which keeps a start quick."""

from functools import partial
from typing import TYPE_CHECKING

from llmload.api.conduct import conduct, listener_for
from llmload.model.events import Listener, ignore
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.config import without_switches
from llmload.model.settings.declare import Arguments
from llmload.model.settings.load import RunSettings, SearchSettings
from llmload.model.settings.sweep import SweepSettings

if TYPE_CHECKING:
    from llmload.experiments.bench import Experiment
    from llmload.store.run import Run


def _sweep_settings(arguments: Arguments) -> SweepSettings:
    from llmload.experiments.resume import with_stored_settings

    return SweepSettings.read(with_stored_settings(without_switches(SweepSettings, arguments)))


def perform_sweep(arguments: Arguments) -> "Run":
    """Measures prefill and decode speed at each context length and concurrency.

    It writes a run directory, and returns it. A cell that fails is a row with the status
    `failed`. `LlmloadError` is raised if the server or a setting cannot be used.
    """
    from llmload.experiments.sweep import Sweep

    return conduct("sweep", Sweep, _sweep_settings(arguments))


def _curve_or_injections(settings: RunSettings, listen: Listener) -> "Experiment":
    if settings.inject:
        from llmload.experiments.injections import Injections

        return Injections(settings, listen)
    from llmload.experiments.curve import Curve

    return Curve(settings, listen)


def perform_run(arguments: Arguments) -> "Run":
    """Measures a server under one workload: synthetic, a dataset or a trace.

    It writes a run directory, and returns it. A missed objective is a result, in each cell's
    `objectives`. `LlmloadError` is raised if the server, a file or a setting cannot be used.
    """
    settings = RunSettings.read(without_switches(RunSettings, arguments))
    return conduct("run", _curve_or_injections, settings)


def perform_search(arguments: Arguments) -> "Run":
    """Finds the highest load that keeps every objective in `slo`, or those of a `workload`.

    It writes a run directory, and returns it. The answer is in `info["search"]`, whose `best` is
    None if no load passed. `LlmloadError` is raised if the server, a file or a setting cannot be
    used.
    """
    from llmload.experiments.search import Search

    settings = SearchSettings.read(without_switches(SearchSettings, arguments))
    return conduct("search", Search, settings)


def measure_for_tuning(settings: CommonSettings, near: float | None) -> "Run":
    """It saves no HTML, whose charts read every record again while the server idles."""
    from llmload.experiments.search import Search
    from llmload.experiments.sweep import Sweep

    if isinstance(settings, SearchSettings):
        return conduct("search", partial(Search, near=near), settings, saves_html=False)
    if isinstance(settings, RunSettings):
        return conduct("run", _curve_or_injections, settings, saves_html=False)
    assert isinstance(settings, SweepSettings)
    return conduct("sweep", Sweep, settings, saves_html=False)


def dry_run(arguments: Arguments) -> str:
    """The plan of a sweep, as text. It sends no load."""
    from llmload.experiments.sweep import Sweep
    from llmload.reports.formats import render_document
    from llmload.reports.plan_report import plan_document

    planned = Sweep(_sweep_settings(arguments), ignore)
    return render_document(plan_document(planned.info(), planned.plan()), "text")


def selftest() -> str:
    with listener_for(True, "selftest") as listen:
        from llmload.experiments.selftest import selftest
        from llmload.reports.formats import render_document
        from llmload.reports.selftest_report import selftest_document

        return render_document(selftest_document(selftest(listen)), "text")
