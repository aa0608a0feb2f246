"""The whole picture of a state, within a size."""

from llmload.reports.live import loads, matrix, stages, status
from llmload.reports.live.palette import FAINT
from llmload.reports.live.state import State
from llmload.reports.live.text import Line, Span, fitted

#: Past this, the two ends of a line are too far apart to read together.
_WIDEST = 110
_MOST_FINDINGS_LINES = 6
#: Under this height, blank lines give way.
_AIRY_HEIGHT = 18
#: The least in which a board says anything.
_SMALLEST_BOARD = 3
#: A tuning's standing may take this share of the room, and its current launch has the rest.
_STANDING_SHARE = 0.55
_BOARDS = {"matrix": matrix.board, "loads": loads.run_board, "search": loads.search_board}


def _of_a_run(state: State, width: int, height: int) -> list[Line]:
    if height < _SMALLEST_BOARD or state.run.plan is None:
        return []
    return _BOARDS[state.run.plan.layout](state, width, height)


def _of_a_tuning(state: State, width: int, height: int, gap: list[Line]) -> list[Line]:
    # Imported here, so that no other command's start pays for a tuning's records.
    from llmload.reports.live import launches

    room = max(int(_STANDING_SHARE * height), _SMALLEST_BOARD)
    lines = [*launches.board(state, width, room), *gap, launches.launch_title(state)]
    return [*lines, *_of_a_run(state, width, height - len(lines))][:height]


def _board(state: State, width: int, height: int, gap: list[Line]) -> list[Line]:
    if height < _SMALLEST_BOARD:
        return []
    if state.ranked:
        return _of_a_tuning(state, width, height, gap)
    if state.stages:
        return stages.board(state, width, height)
    return _of_a_run(state, width, height)


def _board_says_the_remarks(state: State) -> bool:
    plan = state.run.plan
    return bool(state.ranked or state.stages or (plan and plan.layout == "search"))


def frame(state: State, now_s: float, width: int, height: int) -> list[Line]:
    """What goes on now is the last to be left out."""
    width = min(width, _WIDEST)
    gap: list[Line] = [[]] if height >= _AIRY_HEIGHT else []
    header = status.header(state, width)
    now = [status.activity(state, now_s), status.gauges(state, width)]
    times = status.times(state, now_s, width)
    shared = state.run.findings()

    room = height - len(header) - len(now) - 1 - 2 * len(gap)
    board = _board(state, width, room - bool(shared), gap)
    room -= len(board)
    findings = status.findings(shared, width, min(room, _MOST_FINDINGS_LINES))
    has_remark = state.remark and room > len(findings) and not _board_says_the_remarks(state)
    remark = [[Span(f"  {state.remark}", FAINT)]] if has_remark else []

    top = [*header, *gap, *board, *gap] if board else header
    bottom = [*now, *findings, *remark, times]
    lines = [*top[: max(height - len(bottom), 0)], *bottom][:height]
    return [fitted(line, width) for line in lines]
