"""The self-test's board: a row for each stage."""

from llmload.model.selftest import Stage
from llmload.reports.live.palette import ACCENT, FAINT, WARNING
from llmload.reports.live.rows import Row, table
from llmload.reports.live.state import State
from llmload.reports.live.text import Line, Span
from llmload.reports.live.words import show_speed


def _verdict(stage: Stage) -> Span:
    if stage.req_s is not None:
        return Span(f"{show_speed(stage.req_s)} req/s", FAINT)
    return Span("✓ carried", ACCENT) if stage.carried else Span("✗ not carried", WARNING)


def board(state: State, width: int, height: int) -> list[Line]:
    assert state.stages
    names, done = state.stages.names, state.stages.done
    rows = [
        Row(name, None, [show_speed(stage.tok_s)], [_verdict(stage)])
        for name, stage in zip(names, done, strict=False)
    ]
    live = [] if state.rate is None else [show_speed(state.rate)]
    rows += [Row(name, None, live, is_current=True) for name in names[len(done) : len(done) + 1]]
    rows += [Row(name, is_to_come=True) for name in names[len(done) + 1 :]]
    return table(Row("stage", figures=["tok/s"]), rows, width, height, has_bars=False)
