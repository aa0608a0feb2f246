"""Takes an experiment from its settings to its reports, however it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from llmload.base.errors import LlmloadError, WriteError
from llmload.model.descriptions import what_was_measured
from llmload.model.events import (
    Doing,
    Event,
    Listener,
    OwnListener,
    PublicEvent,
    ReportNote,
    RunBegan,
    ServerFound,
    ignore,
)
from llmload.model.info import RunInfo, timestamp
from llmload.model.settings.common import CommonSettings, Progress
from llmload.reports.live.view import View

if TYPE_CHECKING:
    from llmload.experiments.bench import Experiment
    from llmload.observe.server import Server
    from llmload.store.run import Run
    from llmload.store.writer import RunWriter

OwnSettings = TypeVar("OwnSettings", bound=CommonSettings)


class _NoteTaker:
    """A listener that keeps the notes for the report, and passes each on only once."""

    def __init__(self, listen: Listener) -> None:
        self._listen = listen
        self.notes: list[str] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, ReportNote):
            if event.text in self.notes:
                return
            self.notes.append(event.text)
        self._listen(event)


def _only_public(callers_own: Listener) -> Listener:
    def listen(event: Event) -> None:
        if isinstance(event, PublicEvent):
            callers_own(event)

    return listen


@contextmanager
def listener_for(progress: Progress, command: str) -> Iterator[Listener]:
    if isinstance(progress, OwnListener):
        yield progress
    elif callable(progress):
        yield _only_public(progress)
    elif progress:
        with View(command) as view:
            yield view
    else:
        yield ignore


def _found(server: "Server", info: RunInfo | None = None) -> ServerFound:
    """`info` adds the machine, and what `--meta` says."""
    engine = server.model_engine
    model = server.engine.facts.model
    build = " ".join(filter(None, [engine.name, engine.facts.version]))
    is_simulated = engine.is_simulated or server.engine.is_simulated
    if info and not is_simulated:
        model, *builds = what_was_measured(info)
        build = "".join(builds)
    scrub = server.client.secrets.scrub
    url = server.client.address.shown
    return ServerFound(scrub(model), scrub(build), url, is_simulated, len(server.fronts) - 1)


def conduct(
    command: str,
    make: Callable[[OwnSettings, Listener], "Experiment"],
    settings: OwnSettings,
    *,
    saves_html: bool = True,
) -> "Run":
    with listener_for(settings.progress, command) as listen:
        # Imported only now, so that the view is up first.
        from llmload.observe.provenance import add_meta

        note_taker = _NoteTaker(listen)
        experiment = make(settings, note_taker)
        listen(_found(experiment.rig.server))
        with experiment.rig.with_its_machines(note_taker), experiment.begin() as writer:
            add_meta(writer.info, settings.meta)
            writer.info.label = settings.label
            listen(_found(experiment.rig.server, writer.info))
            listen(RunBegan(writer.path, experiment.way_on(writer)))
            with _running(writer, note_taker.notes, experiment.way_on(writer), saves_html):
                try:
                    experiment.measure_all(writer)
                finally:
                    listen(Doing("writing the reports"))
    from llmload.store.run import Run

    return Run(writer.path)


@contextmanager
def _running(
    writer: "RunWriter", notes: list[str], way_on: str, saves_html: bool
) -> Iterator[None]:
    """However the block ends, run.json says how, and the reports are written."""

    def save(state: str) -> None:
        writer.info.state = state
        writer.info.ended = None if state == "running" else timestamp()
        writer.info.add_notes(*notes)
        writer.save_info()
        if state != "running":
            from llmload.reports.formats import SAVED_FORMATS, write_reports

            write_reports(writer.path, SAVED_FORMATS if saves_html else ["md"])

    with saved_however_it_ends(save, way_on):
        save("running")
        yield


@contextmanager
def saved_however_it_ends(save: Callable[[str], None], way_on: str) -> Iterator[None]:
    """`save` gets the state in which the block ended. An error gains the way to go on."""
    try:
        yield
    except BaseException as error:
        # The error that stopped the block is the one to tell.
        with suppress(WriteError):
            save("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
        if isinstance(error, LlmloadError):
            error.args = (f"{error} {way_on}",)
        raise
    save("complete")
