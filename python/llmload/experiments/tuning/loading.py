"""Runs the measuring command against a launched server, and says whether that failed."""

from collections.abc import Callable

from llmload.base.errors import ClientFault, KeyRefused, LlmloadError, WriteError
from llmload.experiments.tuning.failures import LaunchFailed
from llmload.model.cell import MEASURED, Cell
from llmload.model.events import CellEnded, Event, Listener, OwnListener, RunBegan
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.load import SearchSettings
from llmload.model.tuning import Launch

#: Writes the run of a measuring command. A search starts near the load that is given, if one is.
Measure = Callable[[CommonSettings, float | None], object]


def _why(cell: Cell) -> str:
    return cell.findings[0].message if cell.findings else str(cell.reason)


class _Follower(OwnListener):
    """A listener that gives a run up as soon as no later cell could make up for one."""

    def __init__(
        self, launch: Launch, listen: Listener, *, is_a_search: bool, starts_high: bool
    ) -> None:
        self._launch = launch
        self._listen = listen
        self._is_a_search = is_a_search
        self._starts_high = starts_high
        self.cells: list[Cell] = []
        #: The advice for a single run that stops, which does not hold for a launch.
        self.way_on = ""

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunBegan):
            self._launch.has_run = True
            self.way_on = event.way_on
            return
        self._listen(event)
        if isinstance(event, CellEnded):
            self.cells.append(event.cell)
            if event.cell.status == "failed":
                self._judge_failed(event.cell)

    def _judge_failed(self, cell: Cell) -> None:
        """A search expects loads that fail, but not one of which every request times out."""
        if self._starts_high and len(self.cells) == 1:
            # A neighbour's answer may swamp this server. The search then starts anew, low.
            return
        if {error.kind for error in cell.errors or []} == {"timeout"}:
            raise LaunchFailed("hang", f"The server hung at {cell.place.phrase}: {_why(cell)}")
        if not self._is_a_search:
            raise LaunchFailed("measurement", f"Its cell {cell.place.phrase} failed: {_why(cell)}")


def put_under_load(
    measure: Measure, settings: CommonSettings, near: float | None, launch: Launch, listen: Listener
) -> LaunchFailed | None:
    """Raises only for a fault of llmload's own machine, which the next launch would meet too."""
    is_a_search = isinstance(settings, SearchSettings)
    follower = _Follower(launch, listen, is_a_search=is_a_search, starts_high=near is not None)
    settings.progress = follower
    try:
        measure(settings, near)
    except LaunchFailed as failed:
        return failed
    except LlmloadError as error:
        error.args = (str(error).removesuffix(follower.way_on).strip(),)
        if isinstance(error, WriteError | ClientFault):
            raise
        return LaunchFailed("key" if isinstance(error, KeyRefused) else "measurement", str(error))
    if any(cell.status in MEASURED for cell in follower.cells):
        return None
    why = _why(follower.cells[0]) if follower.cells else "the server could hold none of its cells."
    return LaunchFailed("measurement", f"Nothing could be measured: {why}")
