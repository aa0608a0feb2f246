"""The commands that make a run out of stored results."""

from pathlib import Path

from llmload.api.signatures import command
from llmload.base.errors import UsageError
from llmload.experiments.reanalysis import Reanalysis, check_destination
from llmload.importers.llm_inference_bench.file import read_results
from llmload.model.settings.declare import Arguments
from llmload.model.settings.results import AnalyseSettings
from llmload.reports.formats import write_reports
from llmload.store.run import Run, with_results
from llmload.store.writer import RunWriter


def perform_analyse(arguments: Arguments) -> Run:
    """Judges a stored run again, with today's checks and no server.

    With `out`, it returns the new run directory. Without, it returns the run with its new `cells`
    and `info`, and writes nothing. A missed objective is a result, not an exception.
    """
    settings = AnalyseSettings.read(arguments)
    if settings.directory is None:
        raise UsageError("analyse needs a run directory. Give the folder that --out named.")
    stored = Run(settings.directory)
    if settings.out:
        check_destination(stored, settings.out)
    again = Reanalysis(stored, settings.slo)
    if settings.out is None:
        return with_results(stored, again.info, again.cells)

    state = again.info.state
    # Until all is copied, the folder must not pass for a whole run.
    again.info.state = "running"
    with RunWriter.create(settings.out, again.info) as writer:
        try:
            again.write_to(writer)
            writer.info.state = state
            writer.save_info()
            write_reports(writer.path)
        except BaseException:
            writer.discard()
            raise
    return Run(writer.path)


def import_results(path: Path, out: Path | None) -> Run:
    info, cells = read_results(path)
    with RunWriter.create(out, info) as writer:
        writer.put(*cells)
        write_reports(writer.path)
    return Run(writer.path)


analyse = command("analyse", AnalyseSettings, perform_analyse)
