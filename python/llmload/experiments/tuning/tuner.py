"""A tuning, from its settings to its ranking."""

from llmload.analysis.tuning.effects import effects
from llmload.analysis.tuning.ranking import Results
from llmload.analysis.tuning.readings import Reading, read
from llmload.base.errors import LlmloadError, UsageError
from llmload.base.units import show_duration
from llmload.experiments.tuning.budget import Budget, typical_length_s
from llmload.experiments.tuning.failures import met_a_taken_port
from llmload.experiments.tuning.grid import distance
from llmload.experiments.tuning.launcher import Launcher, Trial
from llmload.experiments.tuning.loading import Measure
from llmload.experiments.tuning.preparation import Preparation
from llmload.model.configuration_names import Names
from llmload.model.descriptions import what_was_measured
from llmload.model.events import LaunchBegan, LaunchEnded, Listener, Ranked, Remark
from llmload.model.goals import ANSWER, unit_of
from llmload.model.settings.load import SearchSettings
from llmload.model.settings.tune import DEFAULT_WAIT_S
from llmload.model.tuning import Launch
from llmload.store.run import Run, cells_of, info_of
from llmload.store.tuning import TuningWriter


class Tuner:
    def __init__(
        self, prepared: Preparation, writer: TuningWriter, measure: Measure, listen: Listener
    ) -> None:
        self._prepared = prepared
        self._settings = prepared.settings
        self._writer = writer
        self._info = writer.info
        self._listen = listen
        self._launcher = Launcher(writer, measure, prepared.secrets, listen)
        self._names = Names(prepared.shown_values)
        self._readings: dict[int, Reading] = {}
        budget_s = self._settings.budget
        self._budget = Budget(budget_s, self._info.launches) if budget_s else None

    def _read_run(self, launch: Launch) -> None:
        run = Run(self._writer.path / launch.folder)
        info = info_of(run)
        by_order = self._prepared.do_cells_differ
        self._readings[launch.number] = read(info, cells_of(run), self._info.goal, by_order)
        self._info.unit = unit_of(self._info.goal, info.search)
        self._info.simulated |= bool(info.engine.simulated)
        server = " · ".join(what_was_measured(info))
        if server not in self._info.servers:
            self._info.servers.append(server)

    def take_up_earlier_launches(self) -> Results:
        """Of a resumed tuning. Any that gave no result is made again."""
        launches = self._info.launches
        # Then the cause was likely outside the commands, and has been mended.
        has_only_failures = not any(launch.state == "measured" for launch in launches)
        for launch in launches:
            self._writer.wait_for_guard(launch)
            if launch.state == "measured":
                try:
                    self._read_run(launch)
                except LlmloadError as error:
                    self._listen(Remark(f"Launch {launch.number} is made again: {error}"))
                    launch.state, launch.has_run = "interrupted", False
            elif launch.state == "running":
                launch.state = "interrupted"
            elif launch.has_ended:
                was_removed = not (self._writer.path / launch.folder).exists()
                if has_only_failures or was_removed or launch.failure == "not_stopped":
                    launch.state = "superseded"
        self._refuse_missing_figure()
        results = self.rank()
        self._writer.save()
        return results

    def rank(self) -> Results:
        """Brings all that follows from the launches up to date."""
        info, prepared = self._info, self._prepared
        results = Results(len(prepared.grid), info.launches, self._readings, info.goal)
        for launch in info.launches:
            judged = results.judged.get(launch.number)
            launch.figure, launch.status = (
                (judged.figure, judged.status) if judged else (None, None)
            )
        info.ranking = results.ranking(prepared.shown_values)
        for row in info.ranking:
            row.command = prepared.shown_commands[row.configuration]
        info.cells = [cell for cell in results.cells if cell != ANSWER]
        info.noise = results.noise
        info.effects = effects(prepared.shown_values, results.grid, results.noise, info.goal)
        winner = info.winner
        info.best, info.command = (winner.values, winner.command) if winner else (None, None)
        names = tuple(map(self._names.of, prepared.shown_values))
        self._listen(Ranked(tuple(info.ranking), names, info.unit))
        return results

    def _next(self, results: Results) -> int | None:
        schedule = self._prepared.schedule
        if self._budget is None:
            return schedule.next_in_full(results.grid)
        affordable = self._budget.affordable()
        chosen = schedule.next_in_budget(results.grid, affordable)
        self._info.budget_ran_out = chosen is not None and affordable == 0
        return None if self._info.budget_ran_out else chosen

    def _nearest_answer(self, chosen: int) -> float | None:
        """Its own last one, or else its nearest neighbour's."""
        measuring, grid = self._prepared.first_measuring, self._prepared.grid
        if not isinstance(measuring, SearchSettings) or measuring.start:
            return None
        answered = [
            (distance(grid[chosen], grid[launch.configuration]), -launch.number, reading.answer)
            for launch in self._info.launches
            if (reading := self._readings.get(launch.number)) and reading.answer
        ]
        return min(answered)[-1] if answered else None

    def _trial(self, chosen: int, results: Results) -> Trial:
        launch = self._writer.add_launch(chosen)
        name = self._names.of(self._prepared.shown_values[chosen])
        patience_s = self._wait_s
        if self._budget:
            holds_up_others = len(results.grid) > 1 and not results.grid[chosen].was_cut
            patience_s = min(patience_s, self._budget.patience_s(holds_up_others=holds_up_others))
        return Trial(
            launch=launch,
            configuration=self._prepared.grid[chosen],
            name=name,
            prefix=self._settings.label or self._prepared.first_measuring.label,
            patience_s=patience_s,
            may_be_cut=patience_s < self._wait_s,
            near=self._nearest_answer(chosen),
        )

    @property
    def _wait_s(self) -> float:
        return self._settings.wait or self._prepared.first_measuring.wait or DEFAULT_WAIT_S

    def _announce(self, trial: Trial, results: Results) -> None:
        launch = trial.launch
        line = f"Launch {launch.number}: {trial.name}"
        if earlier := results.grid[launch.configuration].launches:
            line += f", repeat {earlier}"
        typical_s = typical_length_s(self._info.launches)
        left_s = None
        if self._budget:
            left_s = self._budget.left_s
            line += f"  [{show_duration(round(left_s))} of the budget left]"
        elif typical_s:
            left_s = self._prepared.schedule.launches_due(results.grid) * typical_s
            line += f"  [about {show_duration(round(left_s))} left]"
        self._listen(LaunchBegan(launch.number, launch.configuration, left_s))
        self._listen(Remark(line))

    def _carry_out(self, trial: Trial) -> None:
        launch = trial.launch
        try:
            self._launcher.carry_out(trial)
        finally:
            if launch.state == "running":
                launch.state = "interrupted"
            elif launch.state == "measured":
                self._read_run(launch)
        own = [one for one in self._info.launches if one.configuration == launch.configuration]
        if met_a_taken_port(launch) and sum(map(met_a_taken_port, own)) == 1:
            launch.state = "superseded"

    def _refuse_a_missing_key(self) -> None:
        """Once may be one configuration's doing. Twice from the start, it is the user's slip."""
        last_failures = [launch.failure for launch in self._info.launches[-2:]]
        if last_failures == ["key", "key"] and not self._readings:
            raise LlmloadError(str(self._info.launches[-1].reason))

    def _refuse_missing_figure(self) -> None:
        """The first whole run shows it, and no later one would be of any use."""
        readings = self._readings.values()
        has_a_whole_run = not all(reading.has_skipped_cells for reading in readings)
        if has_a_whole_run and not any(reading.parts for reading in readings):
            raise UsageError(
                f"No cell has the figure {self._info.goal.figure}. "
                "Resume with another for --maximise or --minimise."
            )

    def launch_all(self, results: Results) -> None:
        while (chosen := self._next(results)) is not None:
            trial = self._trial(chosen, results)
            self._announce(trial, results)
            self._carry_out(trial)
            results = self.rank()
            self._writer.save()
            self._listen(LaunchEnded(trial.launch, self._info.unit))
            self._refuse_missing_figure()
            self._refuse_a_missing_key()
