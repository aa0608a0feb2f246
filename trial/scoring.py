"""Holds the cells of one draw against the right answers."""

from dataclasses import dataclass, field
from pathlib import Path

import llmload
from llmload.model.cell import Cell, Place, Rate
from llmload.store.run import cells_of

from trial import answers
from trial.answers import TOLERANCE, Answers
from trial.draw import Draw
from trial.running import RUN_FOLDER, TRUTH_FILE, Case
from trial.truth import Truth


@dataclass(frozen=True)
class Interval:
    figure: str
    rate: Rate
    noise_free_tok_s: float

    @property
    def holds(self) -> bool:
        return (self.rate.low or 0) <= self.noise_free_tok_s <= (self.rate.high or 0)


@dataclass
class CellScore:
    cell_id: str
    status: str
    #: Whether it had to be valid: its deployment is healthy, and it is within the limit.
    is_healthy: bool = False
    #: Why a healthy deployment's cell lacks the status that it should have.
    blamed: str | None = None
    #: How a valid cell's figure is wrong.
    wrong: str | None = None
    #: A valid figure's distance from the truth, as a share of the truth.
    error: float | None = None
    intervals: list[Interval] = field(default_factory=list)
    #: The figures of its kind of cell for which a valid one gave no interval.
    without_interval: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    case: Case
    cells: list[CellScore]


def score_folder(folder: Path, *, rejudge: bool = False) -> Score:
    case = Case.read(folder)
    run = None
    if (folder / RUN_FOLDER / "cells.arrow").exists():
        run = (llmload.analyse if rejudge else llmload.load)(folder / RUN_FOLDER)
    truth = Truth.read(folder / TRUTH_FILE)
    cells = cells_of(run) if run else []
    scores = []
    for cell in [*cells, *_missing_cells(case, cells)]:
        score = score_status(case.draw, cell)
        if run and cell.status == "valid":
            score_figures(score, cell, _answers(case.draw, truth, cell, run))
        scores.append(score)
    return Score(case, scores)


def _missing_cells(case: Case, cells: list[Cell]) -> list[Cell]:
    """Those that the command should have given, as failed ones."""
    settings = case.draw.settings
    if case.draw.command == "sweep":
        contexts, counts = settings["contexts"], settings["concurrency"]
        places = [Place("prefill", context) for context in contexts]
        places += [Place("decode", context, count) for context in contexts for count in counts]
    elif case.draw.command == "inject":
        places = [Place("inject", settings["inject"], settings["concurrency"])]
    else:
        first_load = settings.get("concurrency") or settings.get("start")
        places = [Place("load", concurrency=first_load, rate=settings.get("rate"))]
    given = {cell.cell_id for cell in cells}
    reason = f"It has no row. {case.stopped or ''}"
    return [place.cell("failed", reason) for place in places if place.cell_id not in given]


def score_status(draw: Draw, cell: Cell) -> CellScore:
    score = CellScore(cell.cell_id, cell.status)
    right_status = "too_long" if draw.is_too_long(cell.context or 0) else "valid"
    if draw.is_healthy and cell.status != right_status:
        reasons = [f"{finding.code}: {finding.message}" for finding in cell.findings]
        score.blamed = " ".join(
            [f"{cell.status}, not {right_status}.", *reasons, cell.reason or ""]
        )
    if cell.status == "valid" and cell.phase == "load" and "cap-max-tokens" in draw.faults:
        score.wrong = "valid, though its replies were capped: the load was not the one asked for"
    # A cell that is rightly skipped measured nothing, so it must not thin out the rate.
    score.is_healthy = draw.is_healthy and (right_status == "valid" or score.blamed is not None)
    return score


def _answers(draw: Draw, truth: Truth, cell: Cell, run: llmload.Run) -> Answers | None:
    """None if the cell does not say what it measured."""
    if cell.phase == "prefill":
        rows = run.requests.select(["cell_id", "response_id"]).to_pylist()
        ids = [row["response_id"] for row in rows if row["cell_id"] == cell.cell_id]
        return answers.prefill_answers(draw, truth, ids) if ids and all(ids) else None
    if cell.phase == "inject":
        return answers.injection_answers(draw, truth, cell.injections or 1)
    if not (cell.window_start_ns and cell.window_end_ns):
        return None
    window = (cell.window_start_ns, cell.window_end_ns)
    if cell.phase == "decode":
        return answers.decode_answers(draw, truth, window, cell.context or 0, cell.concurrency or 1)
    if draw.command == "embed":
        right = answers.embedding_answers(truth, window)
    elif draw.command == "users":
        right = answers.population_answers(draw, truth, window)
    elif draw.command == "open":
        right = answers.open_loop_answers(draw, truth, window)
    else:
        right = answers.closed_loop_answers(draw, truth, window, cell.concurrency or 1)
    return answers.with_inputs_checked(right, draw, truth, window)


def score_figures(score: CellScore, cell: Cell, right: Answers | None) -> None:
    tok_s = cell.before_tok_s if cell.phase == "inject" else cell.total_tok_s
    if right is None or tok_s is None:
        score.wrong = "valid, with no figure or no window to check"
        return
    really = right.really_tok_s
    score.error = tok_s / really - 1 if really else float("inf")
    if abs(score.error) > TOLERANCE:
        score.wrong = f"valid at {tok_s:,.1f} tok/s for {really:,.1f} ({score.error:+.1%})"
    for column, (low, high) in right.bounds.items():
        if not low <= (value := getattr(cell, column) or 0) <= high:
            score.wrong = f"valid with {column} {value:,.1f}, not {low:,.1f} to {high:,.1f}"
    ours = {own.model: own.total_tok_s or 0 for own in cell.models or []}
    for model, own_really in right.tok_s_by_model.items():
        # A reply across the warm-up's end is a larger part of one model's tokens than of all.
        if abs(ours.get(model, 0) - own_really) > TOLERANCE * really:
            score.wrong = f"valid with {model} at {ours.get(model, 0):,.1f} for {own_really:,.1f}"
    if right.wrong_load:
        score.wrong = f"valid, though {right.wrong_load}"
    rates = {
        answers.TOTAL: cell.total,
        answers.PREFILL: cell.total,
        answers.AT_CONTEXT: cell.at_context,
        answers.STEADY: cell.steady,
    }
    for figure, noise_free in right.noise_free_tok_s.items():
        rate = rates[figure]
        if rate and rate.margin is not None:
            score.intervals.append(Interval(figure, rate, noise_free))
        else:
            score.without_interval.append(figure)
