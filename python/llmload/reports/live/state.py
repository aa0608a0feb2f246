"""All that the events so far have told. Times are seconds since the view began."""

from dataclasses import dataclass, field
from typing import NamedTuple

from llmload.model.cell import Cell, Place
from llmload.model.events import (
    CellBegan,
    CellEnded,
    CellsKept,
    Doing,
    Event,
    LaunchBegan,
    Planned,
    Ranked,
    Remark,
    ServerFound,
    StagesDone,
    Tick,
)
from llmload.reports.live.pace import Pace


class Ending(NamedTuple):
    """When something should end."""

    at_s: float
    #: False if that is only the current cell.
    is_of_the_run: bool


class SharedFinding(NamedTuple):
    code: str
    cells: int
    #: The latest cell's.
    message: str
    #: Whether it made a cell suspect, or is why one failed.
    is_grave: bool


@dataclass
class Measuring:
    """One run. A tuning has one for each launch."""

    plan: Planned | None = None
    #: In the order in which they ended.
    cells: dict[Place, Cell] = field(default_factory=dict)
    current: Place | None = None
    #: Whether the current cell has been measured before.
    is_again: bool = False
    later_s: float | None = None
    ending: Ending | None = None
    pace: Pace = field(default_factory=Pace)

    @property
    def generates(self) -> bool:
        return self.plan is None or self.plan.generates

    def findings(self) -> list[SharedFinding]:
        """Each code once, the grave ones first."""
        by_code: dict[str, SharedFinding] = {}
        for cell in self.cells.values():
            grave = cell.codes if cell.status == "failed" else cell.suspect_for or []
            for code, message in {one.code: one.message for one in cell.findings}.items():
                before = by_code.get(code, SharedFinding(code, 0, "", False))
                is_grave = before.is_grave or code in grave
                by_code[code] = SharedFinding(code, before.cells + 1, message, is_grave)
        return sorted(by_code.values(), key=lambda found: not found.is_grave)


@dataclass
class State:
    command: str
    server: ServerFound | None = None
    run: Measuring = field(default_factory=Measuring)
    #: What goes on while there is no tick.
    doing: str = "starting"
    doing_since_s: float = 0.0
    tick: Tick | None = None
    remark: str = ""
    launch: LaunchBegan | None = None
    ranked: Ranked | None = None
    stages: StagesDone | None = None
    #: Of a tuning or a self-test, which outlast their runs.
    whole_ends_s: float | None = None

    def take(self, event: Event, at_s: float) -> None:
        match event:
            case Tick():
                self._take_tick(event, at_s)
            case Doing():
                self.doing, self.doing_since_s, self.tick = event.text, at_s, None
                self.run.pace.restart()
            case ServerFound():
                self.server = event
            case Remark():
                self.remark = event.text.strip()
            case Planned():
                self._take_plan(event)
            case CellBegan():
                self.run.current, self.run.later_s = event.place, event.later_s
                # A search may try a load again, and its earlier try then counts for nothing.
                self.run.is_again = self.run.cells.pop(event.place, None) is not None
            case CellEnded():
                self.run.cells[event.cell.place] = event.cell
                self.run.current, self.remark = None, ""
                if self.run.ending and not self.run.ending.is_of_the_run:
                    self.run.ending = None
            case CellsKept():
                self.run.cells = {cell.place: cell for cell in event.cells}
            case LaunchBegan():
                self.launch, self.run, self.server = event, Measuring(), None
                self.whole_ends_s = None if event.left_s is None else at_s + event.left_s
            case Ranked():
                self.ranked = event
            case StagesDone():
                self.stages, self.whole_ends_s = event, at_s + event.left_s

    def _take_plan(self, plan: Planned) -> None:
        # A sweep that measures cells which it had skipped plans only those.
        if self.run.plan is None:
            self.run.plan = plan

    def _take_tick(self, tick: Tick, at_s: float) -> None:
        run = self.run
        before, self.tick = self.tick, tick
        run.pace.note(tick, counts_tokens=run.generates)
        # A prefill repeats the estimate that it began with, which must run out all the same.
        if tick.left_s and before and before.left_s == tick.left_s and run.ending:
            return
        if tick.left_s is not None:
            run.ending = Ending(at_s + tick.left_s + (run.later_s or 0), run.later_s is not None)
        elif tick.elapsed_s is not None:
            run.ending = None

    @property
    def busy_place(self) -> Place | None:
        """The cell to mark as the current one."""
        return self.run.current or (self.tick.place if self.tick else None)

    @property
    def rate(self) -> float | None:
        return self.run.pace.rate
