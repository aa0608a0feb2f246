"""A tuning's board: the standing so far, and the launch that is under way."""

from llmload.model.events import Ranked
from llmload.model.tuning import Standing
from llmload.reports.cells import SUSPECT_MARK
from llmload.reports.live.palette import BOLD, FAINT, STRONG, WARNING
from llmload.reports.live.rows import Row, table
from llmload.reports.live.state import State
from llmload.reports.live.text import Line, Span
from llmload.reports.tuning.words import show_figure

#: The headings, the current row, the one after it, and the count of the rest.
_BESIDE_THE_LEADERS = 4


def _verdict(row: Standing) -> list[Span]:
    if row.rank == 1:
        return [Span("best so far", STRONG)]
    if row.tied:
        return [Span("tied with the best")]
    if row.status in ("valid", "not_run"):
        return []
    if row.status == "suspect":
        return [Span(f"{SUSPECT_MARK} suspect", WARNING)]
    return [Span(f"{row.status} ", WARNING), Span(row.reason or "", FAINT)]


def _row(row: Standing, ranked: Ranked, current: int | None) -> Row:
    figure = "" if row.figure is None else show_figure(row.figure)
    return Row(
        ranked.names[row.configuration],
        row.figure,
        (figure, str(row.launches or "")),
        _verdict(row),
        is_current=row.configuration == current,
        is_to_come=row.status == "not_run" and row.configuration != current,
    )


def board(state: State, width: int, height: int) -> list[Line]:
    ranked, launch = state.ranked, state.launch
    assert ranked
    rows = [_row(row, ranked, launch.configuration if launch else None) for row in ranked.ranking]
    if len(rows) >= height:
        # The leaders matter, and the current one, but not those between them.
        leaders = max(height - _BESIDE_THE_LEADERS, 0)
        rows = [*rows[:leaders], *sorted(rows[leaders:], key=lambda row: not row.is_current)]
    return table(Row("configuration", figures=(ranked.unit, "launches")), rows, width, height)


def launch_title(state: State) -> Line:
    if not (state.launch and state.ranked):
        return []
    name = state.ranked.names[state.launch.configuration]
    return [Span(f"Launch {state.launch.number}", BOLD), Span(f" {name}")]
