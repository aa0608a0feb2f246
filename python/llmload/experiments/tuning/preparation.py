"""All that a tuning knows before its first launch. Making it checks the settings and the files."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from llmload.analysis.tuning.samples import Samples
from llmload.base.errors import UsageError
from llmload.base.secrets import map_strings
from llmload.experiments.tuning import resume, shown
from llmload.experiments.tuning.grid import Configuration, make_grid
from llmload.experiments.tuning.measuring import (
    as_shaping_figures,
    check_files,
    do_cells_differ,
    estimate_s,
    secrets_of,
)
from llmload.experiments.tuning.next_launch import Schedule
from llmload.model.commands import split_environment
from llmload.model.goals import ANSWER, OF_A_SEARCH, TOK_S, Goal
from llmload.model.outlook import Outlook
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.load import RunSettings, SearchSettings
from llmload.model.settings.tune import TuneSettings
from llmload.model.tuning import TuneInfo
from llmload.store import layout
from llmload.store.folder import check_free
from llmload.store.tuning import Tuning, TuningWriter, info_of

_SET_BY_THE_SCHEDULE = (
    "An open loop's tok/s is set by its schedule, so all servers that keep up tie. "
    "--minimise latency_p50_ms or --maximise goodput tells them apart."
)


def _goal(settings: TuneSettings, measuring: CommonSettings) -> Goal:
    is_a_search = isinstance(measuring, SearchSettings)
    goal = settings.maximise or settings.minimise
    if goal is None:
        return Goal(ANSWER if is_a_search else TOK_S if measuring.api.generates else "input_rate")
    if goal.figure in OF_A_SEARCH and not is_a_search:
        raise UsageError(f"Only a search has the figure {goal.figure}. Pick another, or search.")
    if goal.figure.startswith("cost_") and not measuring.price_per_hour:
        raise UsageError(f"{goal.figure} needs --price-per-hour. Add that after the --.")
    if goal.figure == "goodput" and not getattr(measuring, "objectives", None):
        raise UsageError("goodput needs an objective. Use run or search, with --slo.")
    return goal


def _missing_programs(grid: Sequence[Configuration], *, of_stop: bool) -> list[str]:
    missing = []
    for one in grid:
        if command := one.settings.stop if of_stop else one.serve:
            variables, (name, *_) = split_environment(one.words(command, one.usual_port))
            program = str(command.path / name) if "/" in name else name
            if name not in missing and not shutil.which(program, path=variables.get("PATH")):
                missing.append(name)
    return missing


class Preparation:
    def __init__(self, settings: TuneSettings) -> None:
        self.settings = settings
        self.grid = make_grid(settings)
        one_of_each = {tuple(one.measuring_words(one.usual_port)): one for one in self.grid}
        self._measurings = [one.measuring(one.usual_port) for one in one_of_each.values()]
        self.first_measuring = self._measurings[0]
        #: Whether the configurations are measured at different loads or contexts.
        self.do_cells_differ = do_cells_differ(self._measurings)
        self._missing_stops = _missing_programs(self.grid, of_stop=True)
        self._goal = _goal(settings, self.first_measuring)
        of_measuring = [secret for one in self._measurings for secret in secrets_of(one)]
        self.secrets = shown.gather_secrets(self.grid, of_measuring)
        self.shown_values = shown.shown_values(self.grid, self.secrets)
        self.shown_commands = [
            shown.shown_command(one, one.usual_port, self.secrets) for one in self.grid
        ]
        self._shown_settings = shown.shown_settings(settings, self.secrets)
        self.schedule = Schedule([one.values for one in self.grid], settings.repeat)
        #: What `--resume` continues.
        self._earlier = info_of(Tuning(settings.out)) if settings.resume and settings.out else None
        if self._earlier and settings.out:
            resume.refuse_changes(settings.out, self._earlier, self.info())
        else:
            check_free(settings.out, layout.RESERVED_FOR_A_TUNING)
        for measuring in self._measurings:
            check_files(measuring)

    def _notes(self) -> list[str]:
        measuring = self.first_measuring
        is_open_loop = isinstance(measuring, RunSettings) and bool(measuring.rate)
        return [_SET_BY_THE_SCHEDULE] if is_open_loop and self._goal.figure == TOK_S else []

    def info(self) -> TuneInfo:
        return TuneInfo(
            label=self.settings.label,
            goal=self._goal,
            settings=self._shown_settings,
            measuring=map_strings(as_shaping_figures(self.first_measuring), self.secrets.scrub),
            notes=self._notes(),
        )

    def open_folder(self) -> TuningWriter:
        if self._missing_stops:
            name = self.secrets.scrub(self._missing_stops[0])
            raise UsageError(f"--stop: no program {name} was found, so no server could be ended.")
        info = self.info()
        if not (self._earlier and self.settings.out):
            return TuningWriter.create(self.settings.out, info)
        writer = TuningWriter.reopen(self.settings.out)
        info.started, info.launches = writer.info.started, writer.info.launches
        info.warnings = writer.info.warnings
        writer.info = info
        return writer

    def way_on(self, path: Path) -> str:
        return resume.how_to_resume(self._shown_settings, path)

    def outlook(self) -> Outlook:
        """For `--dry-run`."""
        done = [Samples(position) for position in range(len(self.grid))]
        for launch in self._earlier.launches if self._earlier else []:
            done[launch.configuration].launches += launch.has_ended
            if launch.status in ("failed", "missed"):
                done[launch.configuration].status = launch.status
        untried = sum(not samples.launches for samples in done if samples.may_win)
        most = self.schedule.launches_due(done)
        if self.settings.budget:
            most = min(most, untried + self.schedule.most_repeats)
        estimates_s = [estimate_s(measuring) for measuring in self._measurings]
        missing = _missing_programs(self.grid, of_stop=False) + self._missing_stops
        return Outlook(
            values=self.shown_values,
            commands=self.shown_commands,
            fewest_launches=untried if self.settings.budget else most,
            most_launches=most,
            measuring_s=max(filter(None, estimates_s), default=None),
            is_a_search=isinstance(self.first_measuring, SearchSettings),
            missing_programs=[self.secrets.scrub(program) for program in missing],
        )
