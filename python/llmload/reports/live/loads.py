"""The boards of `run` and `search`: a row for each load."""

from llmload.analysis.search import bracket, load_of, what_broke, worst_miss
from llmload.base.units import MISSING, show_count
from llmload.model.cell import MEASURED, Cell, Place
from llmload.model.events import Planned
from llmload.reports.cells import SUSPECT_MARK, load_result, show_ttft, status_in_words
from llmload.reports.live.palette import ACCENT, BOLD, FAINT, STRONG, WARNING
from llmload.reports.live.rows import Row, table
from llmload.reports.live.state import State
from llmload.reports.live.text import Line, Span
from llmload.reports.live.words import show_speed

#: The search's title, and its bracket.
_SEARCH_LINES = 2


def _speed(value: float | None) -> str:
    return MISSING if value is None else show_speed(value)


def _headings(plan: Planned) -> Row:
    if plan.places and plan.places[0].phase == "inject":
        return Row("injection", figures=("freeze", "TTFT", "tok/s during"))
    return Row("load", figures=("tok/s", "TTFT") if plan.generates else ("req/s", "latency"))


def _figures(cell: Cell) -> tuple[float | None, tuple[str, ...]]:
    """The first is that of the bar."""
    if cell.phase == "inject":
        times = (show_ttft(cell.freeze_ms), show_ttft(cell.ttft_ms))
        return cell.freeze_ms, (*times, _speed(cell.during_tok_s))
    if cell.is_of_embeddings:
        latency = show_ttft(cell.latency("latency").p50)
        return cell.request_rate, (_speed(cell.request_rate), latency)
    return cell.total_tok_s, (_speed(cell.total_tok_s), show_ttft(cell.ttft_ms))


def _verdict(cell: Cell, *, is_a_search: bool) -> list[Span]:
    suspect = [Span(f"{SUSPECT_MARK} suspect ", WARNING)] if cell.status == "suspect" else []
    match load_result(cell, is_a_search=is_a_search):
        case "fail":
            worst = worst_miss(cell)
            why = f"{worst.objective}: {cell.measured_text(worst)}" if worst else what_broke(cell)
            return [Span("✗ fail ", WARNING), *suspect, Span(why or "", FAINT)]
        case "behind":
            return [Span("behind its rate ", WARNING), *suspect]
        case "pass":
            return [Span("✓ pass ", ACCENT), *suspect]
    style = WARNING if cell.status == "failed" else FAINT
    return suspect or [Span(status_in_words(cell), style)]


def _label(place: Place, plan: Planned) -> str:
    return show_count(place.concurrency, "user") if plan.user and place.concurrency else place.label


def _row(state: State, plan: Planned, place: Place) -> Row:
    label = _label(place, plan)
    if place == state.run.current:
        rate = None if place.phase == "inject" else state.rate
        so_far = [] if rate is None else [show_speed(rate)]
        again = [Span("again", FAINT)] if state.run.is_again else []
        return Row(label, rate, so_far, again, is_current=True)
    cell = state.run.cells.get(place)
    if cell is None:
        return Row(label, is_to_come=True)
    size, figures = _figures(cell) if cell.status in MEASURED else (None, ())
    return Row(label, size, figures, _verdict(cell, is_a_search=plan.layout == "search"))


def run_board(state: State, width: int, height: int) -> list[Line]:
    plan = state.run.plan
    assert plan
    return table(_headings(plan), [_row(state, plan, one) for one in plan.places], width, height)


def _load(place: Place) -> float:
    return load_of(place.cell("valid"))


def _bracket(state: State, plan: Planned) -> Line:
    cells = list(state.run.cells.values())
    passed, failed = bracket(cells)
    label = {load_of(cell): _label(cell.place, plan) for cell in cells}
    if passed and failed:
        low, high = Span(label[passed], STRONG), Span(label[failed], BOLD)
        return [Span("The limit lies between "), low, Span(" and "), high]
    if passed:
        return [Span("The limit is at least "), Span(label[passed], STRONG)]
    if failed:
        return [Span("The limit is under "), Span(label[failed], BOLD)]
    return [Span("No load has been judged yet", FAINT)]


def search_board(state: State, width: int, height: int) -> list[Line]:
    """By their size, so that the passes and the failures close in on the current load."""
    run, plan = state.run, state.run.plan
    assert plan
    places = sorted({*run.cells, *filter(None, [run.current])}, key=_load)
    sought = f"Most {plan.user}s" if plan.user else "Highest load"
    title = [Span(sought, BOLD), Span(f" within {plan.objectives}", FAINT)]
    rows = [_row(state, plan, place) for place in places]
    tried = table(_headings(plan), rows, width, height - _SEARCH_LINES)
    return [title, *tried, _bracket(state, plan)]
