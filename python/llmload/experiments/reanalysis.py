"""`analyse`: judges a stored run again, with today's checks and no server."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from llmload.analysis import search
from llmload.analysis.judge import judge
from llmload.analysis.users import conclude_in_users
from llmload.base.errors import LlmloadError, UsageError
from llmload.base.units import show_count
from llmload.experiments import format_1
from llmload.model.cell import Cell
from llmload.model.info import SearchResult
from llmload.model.objectives import (
    AnyObjective,
    of_a_search,
    parse_objective,
    refuse_for_embeddings,
)
from llmload.model.observation import Observation
from llmload.store import reader, recording
from llmload.store.files import copy_folder, unreadable
from llmload.store.folder import check_free
from llmload.store.layout import REPLACED_FOLDER, RUN_FILE, CellFiles
from llmload.store.lock import is_being_written
from llmload.store.run import Run, cell_files, cells_of, info_of
from llmload.store.writer import RunWriter, in_order

_IMPORTED = "An imported run has no records, so its cells are as they were imported."
#: Notes that hold only for one analysis start like this, so that the next can replace them.
_OWN_NOTE = "Judged by new objectives"


@dataclass(frozen=True)
class _Judged:
    cell: Cell
    files: CellFiles
    #: None if it has no log: it was skipped, imported, or written in format 1.
    observation: Observation | None = None


class Reanalysis:
    def __init__(self, run: Run, objectives: Sequence[AnyObjective]) -> None:
        """`objectives` replace the run's own, unless there are none."""
        self.info = info_of(run)
        if self.info.state == "running" and is_being_written(run.path):
            raise LlmloadError(
                f"Another llmload is still writing {run.path}. Wait for it, or analyse a copy."
            )
        reader.require_logs(run.path)
        self._path = run.path
        self._has_new_objectives = bool(objectives)
        self._objectives = list(objectives)
        if self.info.search:
            self._objectives = of_a_search(objectives or self._own_objectives())
        if self._objectives:
            self._adopt_objectives(run, objectives)
        stored = {cell.cell_id: cell for cell in cells_of(run)}
        self._judged = [self._judge(files, stored.get(files.cell_id)) for files in cell_files(run)]
        self.cells = in_order(judged.cell for judged in self._judged)

        if self.info.state == "running":
            self.info.state = "interrupted"
        if self.info.imported_from:
            self.info.add_notes(_IMPORTED)
        if self.info.search:
            self.info.search = self._search_again(self.info.search)

    def _own_objectives(self) -> list[AnyObjective]:
        try:
            return [parse_objective(text) for text in self.info.stored_settings.slo]
        except ValueError as error:
            raise unreadable(self._path / RUN_FILE, error) from None

    def _adopt_objectives(self, run: Run, stated: Sequence[AnyObjective]) -> None:
        if self.info.plan or self.info.method is None:
            raise UsageError(
                f"--slo judges the requests of a `run` or a `search`, and {run.path} is a sweep. "
                "Leave it out."
            )
        if self.info.is_of_embeddings:
            refuse_for_embeddings(stated)
        if stated:
            self.info.settings["slo"] = [str(objective) for objective in stated]
        self.info.method["Objectives"] = ", ".join(map(str, self._objectives))

    def _with_objectives(self, observation: Observation) -> Observation:
        if not self._objectives:
            return observation
        return replace(observation, spec=observation.spec.judged_by(self._objectives))

    def _judge(self, files: CellFiles, stored: Cell | None) -> _Judged:
        if stored is None or files.log.exists():
            observation = self._with_objectives(reader.read_observation(files))
            return _Judged(judge(observation), files, observation)
        worked_out = format_1.observation_of(stored, files, self.info)
        if worked_out is None:
            return _Judged(stored, files)
        judged = judge(self._with_objectives(worked_out))
        return _Judged(format_1.keep_what_was_found(judged, stored), files)

    def _search_again(self, earlier: SearchResult) -> SearchResult:
        by_id = {cell.cell_id: cell for cell in self.cells}
        tried = [by_id[one.cell_id] for one in earlier.steps if one.cell_id in by_id]
        if self._has_new_objectives:
            self._note_limits_of_the_answer(tried)
        if earlier.answer is None:
            return structs.replace(earlier, steps=search.so_far(earlier.by, tried).steps)
        bound = "the highest load that the search tried"
        if earlier.user:
            result = conclude_in_users(self.info, earlier, tried, bound)
        else:
            result = search.conclude(earlier.by, tried, bound)
        names_other_objectives = earlier.user and self._has_new_objectives
        if result.limited_by == earlier.limited_by == "bound" and not names_other_objectives:
            result.answer = earlier.answer
        return result

    def _note_limits_of_the_answer(self, tried: Sequence[Cell]) -> None:
        self.info.notes = [note for note in self.info.notes if not note.startswith(_OWN_NOTE)]
        note = f"{_OWN_NOTE}, at only the loads that the search tried for its own."
        needed = max(objective.requests_needed for objective in self._objectives)
        counts = [(cell.completed_requests or 0) + (cell.failed_requests or 0) for cell in tried]
        too_short = sum(count < needed for count in counts)
        if too_short:
            loads = show_count(too_short, "load")
            note += f" {loads} had fewer than the {needed:,} requests that these objectives need."
        ended_early = ", ".join(cell.label for cell in tried if cell.ended_early)
        if ended_early:
            note += (
                f" These ended early, by the search's objectives, and so say less: {ended_early}."
            )
        self.info.add_notes(note)

    def write_to(self, writer: RunWriter) -> None:
        for judged in self._judged:
            copy = writer.files_of(judged.cell.cell_id)
            if judged.observation:
                recording.write_observation(copy, judged.observation)
            elif judged.files.request_files():
                recording.write_records(copy, reader.read_records(judged.files))
                recording.write_samples(copy, reader.read_samples(judged.files))
        copy_folder(self._path / REPLACED_FOLDER, writer.path / REPLACED_FOLDER)
        writer.put(*self.cells)


def check_destination(run: Run, out: Path) -> None:
    if out.resolve().is_relative_to(run.path.resolve()):
        raise UsageError(f"analyse never changes {run.path}. Give an --out that lies outside it.")
    check_free(out)
