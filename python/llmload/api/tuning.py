"""`tune`."""

from contextlib import closing
from functools import partial

from llmload.api.conduct import listener_for, saved_however_it_ends
from llmload.api.performing import measure_for_tuning
from llmload.api.signatures import command
from llmload.experiments.tuning.preparation import Preparation
from llmload.experiments.tuning.resume import with_stored_settings
from llmload.experiments.tuning.tuner import Tuner
from llmload.model.events import RunBegan
from llmload.model.info import timestamp
from llmload.model.settings.config import without_switches
from llmload.model.settings.declare import Arguments
from llmload.model.settings.tune import TuneSettings
from llmload.reports.formats import render_document
from llmload.reports.tuning.formats import write_reports
from llmload.reports.tuning.outlook import outlook_document
from llmload.store.tuning import Tuning, TuningWriter


def _prepared(arguments: Arguments) -> Preparation:
    given = with_stored_settings(without_switches(TuneSettings, arguments))
    return Preparation(TuneSettings.read(given))


def _end(writer: TuningWriter, tuner: Tuner, state: str) -> None:
    tuner.rank()
    writer.info.state, writer.info.ended = state, timestamp()
    writer.save()
    write_reports(Tuning(writer.path))


def perform_tune(arguments: Arguments) -> Tuning:
    """Launches each configuration of a server, measures it, and names the best.

    It writes a folder, and returns it. A configuration that fails is a row of the `ranking`, and
    `best` is None if none is valid. `LlmloadError` is raised if a setting or a file cannot be used,
    or a server cannot be ended.
    """
    prepared = _prepared(arguments)
    with (
        listener_for(prepared.settings.progress, "tune") as listen,
        closing(prepared.open_folder()) as out,
    ):
        tuner = Tuner(prepared, out, measure_for_tuning, listen)
        results = tuner.take_up_earlier_launches()
        way_on = prepared.way_on(out.path)
        with saved_however_it_ends(partial(_end, out, tuner), way_on):
            listen(RunBegan(out.path, way_on))
            tuner.launch_all(results)
    return Tuning(out.path)


def dry_run(arguments: Arguments) -> str:
    """The trials and their time, as text. It starts nothing."""
    prepared = _prepared(arguments)
    return render_document(outlook_document(prepared.info(), prepared.outlook()), "text")


tune = command("tune", TuneSettings, perform_tune)
