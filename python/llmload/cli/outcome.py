"""Which results make a command exit 1. In Python they are only results."""

from llmload.analysis.suspicion import IMPRECISE, is_suspect_only_for
from llmload.base.errors import LlmloadError
from llmload.model.cell import SKIPPED, Cell, Status
from llmload.store.run import Run, cells_of, info_of


def _refuse_any(status: Status, cells: list[Cell]) -> None:
    count = sum(cell.status == status for cell in cells)
    if count:
        raise LlmloadError(f"{count} of {len(cells)} cells {status}. The findings say why.")


def _refuse_missed_objectives(cells: list[Cell]) -> None:
    missed = {
        result.objective: cell.measured_text(result)
        for cell in cells
        for result in cell.missed_objectives
    }
    if missed:
        listed = ", ".join(f"{objective} ({value})" for objective, value in missed.items())
        raise LlmloadError(f"The server missed {listed}.")


def raise_if_bad(run: Run, *, strict: bool) -> None:
    cells = [cell for cell in cells_of(run) if not cell.earlier_try]
    search = info_of(run).search
    if not cells:
        raise LlmloadError(f"{run.path} stopped before any cell had begun. Measure again.")
    if all(cell.status in SKIPPED for cell in cells):
        raise LlmloadError(f"Nothing could be measured: {cells[0].reason}. Ask for smaller sizes.")
    # A load that fails, or misses an objective, is how a search finds its answer.
    if not (search and search.answer):
        _refuse_any("failed", cells)
    elif search.best is None:
        raise LlmloadError(search.answer)
    if strict and search:
        # Its answer rests on latencies and errors, and not on how well tok/s is known.
        _refuse_any("suspect", [one for one in cells if not is_suspect_only_for(one, IMPRECISE)])
    elif strict:
        _refuse_any("suspect", cells)
    if not search:
        _refuse_missed_objectives(cells)
