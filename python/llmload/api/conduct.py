"""Takes an experiment from its settings to its reports, however it ends."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from llmload.base.errors import LlmloadError, WriteError
from llmload.model.events import Event, Listener, ReportNote, RunBegan, ignore
from llmload.model.info import timestamp
from llmload.model.settings.common import CommonSettings, Progress
from llmload.observe.provenance import add_meta
from llmload.reports.progress import StderrProgress

if TYPE_CHECKING:
    from llmload.experiments.bench import Experiment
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


@contextmanager
def listener_for(progress: Progress) -> Iterator[Listener]:
    if callable(progress):
        yield progress
    elif progress:
        with closing(StderrProgress()) as shown:
            yield shown
    else:
        yield ignore


def conduct(
    make: Callable[[OwnSettings, Listener], "Experiment"],
    settings: OwnSettings,
    *,
    saves_html: bool = True,
) -> "Run":
    with listener_for(settings.progress) as listen:
        note_taker = _NoteTaker(listen)
        experiment = make(settings, note_taker)
        with experiment.rig.with_its_machines(note_taker), experiment.begin() as writer:
            add_meta(writer.info, settings.meta)
            writer.info.label = settings.label
            listen(RunBegan(writer.path, experiment.way_on(writer)))
            with _running(writer, note_taker.notes, experiment.way_on(writer), saves_html):
                experiment.measure_all(writer)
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
