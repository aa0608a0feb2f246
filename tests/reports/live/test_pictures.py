"""The state and its picture, from made-up events."""

import re

import pytest
from llmload.model.cell import Finding, ObjectiveResult, Place
from llmload.model.events import (
    CellBegan,
    CellEnded,
    CellsKept,
    Doing,
    Gauges,
    LaunchBegan,
    Planned,
    Ranked,
    Remark,
    ServerFound,
    StagesDone,
    Tick,
)
from llmload.model.selftest import Stage
from llmload.model.tuning import Standing
from llmload.reports.live import screen
from llmload.reports.live.frame import frame
from llmload.reports.live.lines import Lines
from llmload.reports.live.palette import RAMP
from llmload.reports.live.state import State
from llmload.reports.live.text import plain_lines, width_of
from msgspec.structs import replace

K = 1024
SERVER = ServerFound("Qwen3 on H100", "vLLM 0.32", "http://box:8000")
QUEUED = Finding("queued", "Requests waited.")

SWEEP_PICTURE = """\
llmload sweep  Qwen3 on H100
vLLM 0.32 · http://box:8000

Decode tok/s at each context  ! suspect  – skipped
 streams         1         4
      8K      95.5     1,350!
     32K ▸    80.0         –

Prefill         8K       32K
   tok/s     14.2K         ·

◑ decode 32K × 1 · measuring
  80.0 tok/s   ▇              decoding 1/1  queue 2  KV 31%  GPU 412 W
! queued ×1  Requests waited.
━━━━━━━━━━━───────────────────────────────────  26%  0:10 · about 29 s left"""

SEARCH_PICTURE = """\
llmload search


Most chat users within ttft.p99<2s
  load                          tok/s    TTFT
  8 users   ━━                   80.0   50 ms  ✓ pass
  16 users  ━━━━                  160   50 ms  ✓ pass
▸ 24 users  ━━━━━                 200
  32 users  ━━━━━━━━              320   50 ms  ✗ fail ttft.p99<2s: 2,500 ms
  64 users  ━━━━━━━━━━━━━━━━━     640   50 ms  ✗ fail ttft.p99<2s: 9,000 ms
The limit lies between 16 users and 32 users

◑ 24 at once · measuring
  200 tok/s    ▇              decoding 24/24
0:10 · about 5 s left at this load"""

TUNE_PICTURE = """\
llmload tune


  configuration               tok/s  launches
  slots=2        ━━━━━━━━━━     900         1  best so far
  slots=1        ━━━━━          450         1
  slots=4                                   1  failed It exited.
▸ slots=8

Launch 4 slots=8

◑ starting the server, 5 s

━━━━━━━━━━────────────────────────────────────  23%  0:10 · about 33 s left"""


def decode(context, streams):
    return Place("decode", context * K, streams)


def prefill(context):
    return Place("prefill", context * K, 1)


def load(streams):
    return Place("load", concurrency=streams)


def measured(place, tok_s, *findings, **more):
    cell = place.cell("suspect" if findings else "valid")
    codes = [finding.code for finding in findings]
    figures = {"total_tok_s": tok_s, "ttft_ms": 50.0, **more}
    return replace(cell, findings=list(findings), suspect_for=codes, **figures)


def after(*events, command="sweep"):
    """Event n comes at second n."""
    state = State(command)
    for at_s, event in enumerate(events):
        state.take(event, at_s)
    return state


def drawn(state, now_s=10, width=79, height=23):
    lines = frame(state, now_s, width, height)
    return "\n".join("".join(span.text for span in line).rstrip() for line in lines)


def ticks(place, tok_s, **more):
    streams = {"requests_open": place.concurrency, "requests_decoding": place.concurrency}
    return [Tick(place, tokens=s * tok_s, elapsed_s=s, **streams | more) for s in (1, 2)]


def sweeping(contexts, streams, current, server=SERVER, findings=()):
    places = [one for c in contexts for one in (prefill(c), *(decode(c, n) for n in streams))]
    done = places[: places.index(current)]
    return after(
        server,
        Planned("matrix", tuple(places)),
        CellsKept(tuple(measured(one, 100.0 * one.concurrency, *findings) for one in done)),
        CellBegan(current, 0),
        *ticks(current, 500, left_s=60, gauges=Gauges(128, 1.0, 1234.0)),
    )


def small_sweep():
    places = (prefill(8), decode(8, 1), decode(8, 4), prefill(32), decode(32, 1), decode(32, 4))
    return after(
        SERVER,
        Planned("matrix", places),
        CellsKept((decode(32, 4).cell("over_capacity"), measured(prefill(8), 14_200.0))),
        CellEnded(measured(decode(8, 1), 95.5)),
        CellEnded(measured(decode(8, 4), 1350.0, QUEUED)),
        CellBegan(decode(32, 1), 0),
        *ticks(decode(32, 1), 80, left_s=33, gauges=Gauges(2, 0.31, 412.0)),
    )


def test_a_sweep_is_its_matrix_with_what_goes_on_now():
    assert drawn(small_sweep()) == SWEEP_PICTURE


def test_faster_cells_are_further_along_the_ramp():
    spans = {s.text.strip(): s.style for line in frame(small_sweep(), 10, 79, 23) for s in line}
    assert (spans["95.5"], spans["1,350!"]) == (RAMP[0], RAMP[-1])


def judged(streams, ttft_ms):
    result = ObjectiveResult("ttft.p99<2s", 2000, ttft_ms, ttft_ms < 2000)
    return measured(load(streams), 10.0 * streams, objectives=[result])


def searching():
    tried = [CellEnded(judged(*one)) for one in ((8, 100), (64, 9000), (16, 900), (32, 2500))]
    return [Planned("search", objectives="ttft.p99<2s", user="chat user"), *tried]


def test_a_search_closes_in():
    state = after(
        *searching(), CellBegan(load(24)), *ticks(load(24), 200, left_s=9), command="search"
    )
    assert drawn(state) == SEARCH_PICTURE


def test_a_load_that_is_tried_again_no_longer_bounds_the_search():
    text = drawn(after(*searching(), CellBegan(load(32))))
    assert "between 16 users and 64 users" in text
    assert re.search(r"▸ 32 users +again", text)


def standing(configuration, status, figure=None, **more):
    launches = int(status != "not_run")
    return Standing(
        configuration=configuration,
        values={},
        status=status,
        figure=figure,
        launches=launches,
        **more,
    )


def tuning(others=1, current=3):
    ranking = (
        standing(1, "valid", 900.0, rank=1),
        standing(0, "valid", 450.0, rank=2),
        standing(2, "failed", reason="It exited."),
        *(standing(3 + number, "not_run") for number in range(others)),
    )
    names = tuple(f"slots={2**number}" for number in range(len(ranking)))
    return [Ranked(ranking, names, "tok/s"), LaunchBegan(4, current, left_s=39)]


def test_a_tuning_shows_its_standing_while_a_server_starts():
    earlier = [SERVER, Planned("loads", (load(8),)), CellEnded(measured(load(8), 1.0, QUEUED))]
    state = after(*earlier, *tuning(), Doing("starting the server"), command="tune")
    assert drawn(state) == TUNE_PICTURE


def test_a_long_standing_keeps_its_leader_and_the_current_configuration():
    text = drawn(after(*tuning(others=27, current=25)))
    assert "best so far" in text
    assert f"▸ slots={2**25}" in text
    assert re.search(r"and \d+ more", text)


def test_the_selftest_shows_its_stages():
    carried = Stage(128, 6400.0, 1.0, True, error_p99_us=10.0)
    text = drawn(after(StagesDone(("first", "second", "third"), (carried,), 8)))
    assert re.search(r"first +6,400  ✓ carried\n▸ second\n  third", text)


def test_embeddings_are_counted_in_requests():
    counts = [Tick(load(4), requests_ended=30 * s, requests_open=4, elapsed_s=s) for s in (1, 2)]
    text = drawn(after(Planned("loads", (load(4),), generates=False), CellBegan(load(4)), *counts))
    assert re.search(r"30.0 req/s +▇ +open 4\n", text)
    assert "tok/s" not in text


def test_what_is_unknown_is_left_out_and_a_true_zero_is_shown():
    unknown = drawn(after(*ticks(load(2), 100)))
    assert not re.search("queue|KV|GPU|left", unknown)
    assert "queue 0  KV 0%\n" in drawn(after(*ticks(load(2), 100, gauges=Gauges(0, 0.0))))


def test_a_reading_that_does_not_fit_is_left_out_whole():
    state = after(*ticks(load(2), 100, gauges=Gauges(0, 0.5, 412.0)))
    assert "KV 50%\n" in drawn(state, width=59)


def test_the_rate_is_of_late_and_in_tokens_and_never_of_an_earlier_load():
    counts = [(1, 1000), (2, 2000), (3, 2010), (4, 2020), (5, 2030)]
    state = after(*(Tick(load(1), tokens=n, elapsed_s=s, tokens_per_count=3) for s, n in counts))
    assert state.rate == 30
    state.take(Doing("judging"), 6)
    assert state.rate is None


def test_a_long_prefill_has_a_clock_and_no_rate():
    tick = Tick(prefill(128), tokens=1, requests_ended=1, requests_open=1, elapsed_s=37.2)
    text = drawn(after(CellBegan(decode(128, 2), 0), tick))
    assert "decode 128K × 2 · filling the cache, 37 s, 1 done" in text
    assert "tok/s" not in text


def test_the_picture_changes_each_second_with_no_event():
    state = after(Doing("finding the server"))
    assert len({drawn(state, now_s) for now_s in range(100)}) == 100


def test_the_time_left_counts_later_loads_and_runs_down_between_ticks():
    state = after(CellBegan(load(1), later_s=60), Tick(load(1), left_s=20, elapsed_s=1))
    assert "about 80 s left" in drawn(state, 1)
    assert "about 50 s left" in drawn(state, 31)
    assert "left" not in drawn(state, 500)


def test_an_estimate_that_a_long_prefill_repeats_runs_out():
    state = after(CellBegan(decode(8, 1), later_s=0))
    for at_s in range(1, 11):
        state.take(Tick(prefill(8), left_s=32, elapsed_s=at_s, requests_open=1), at_s)
    assert "about 23 s left" in drawn(state, 10)
    assert not re.search("left|%", drawn(state, 100))


def test_a_finding_of_many_cells_is_said_once_with_its_count():
    text = drawn(sweeping([8, 16], [1, 2, 4], decode(16, 4), findings=[QUEUED]))
    assert text.count("queued") == text.count("! queued ×7  Requests waited.") == 1


def test_the_default_grid_is_whole_at_80_by_24_with_every_gauge_and_finding():
    findings = [Finding(f"code_{number}", "word " * 40) for number in range(6)]
    contexts, streams = [8, 16, 32, 64, 128, 251], [2**power for power in range(8)]
    text = drawn(sweeping(contexts, streams, decode(251, 128), findings=findings))
    assert text.count("12,800!") == 5
    for part in ("Prefill", "decoding 128/128  queue 128  KV 100%  GPU 1,234 W", "code_5", "left"):
        assert part in text


def test_a_grid_too_large_shows_the_part_around_the_current_cell():
    text = drawn(sweeping(range(1, 41), range(1, 31), decode(30, 20)))
    assert re.search(r" 30K .* 1,900 ▸   500       ·\n", text)
    assert "of 40 × 30" in text


HOSTILE = "通义千问 [bold]\x1b[2J\x9b31m\r\n\u202e" * 9


def awkward_states():
    server = ServerFound(HOSTILE, HOSTILE, HOSTILE, simulated=True, peers=3)
    findings = [Finding("queued", HOSTILE), Finding("other", HOSTILE)]
    yield State("run")
    yield sweeping(range(1, 13), range(1, 13), decode(9, 9), server, findings)
    yield after(server, *searching(), CellBegan(load(24)), *ticks(load(24), 200))
    yield after(*tuning(20), server, *searching(), CellBegan(load(24)))
    yield after(*tuning(20), Planned("matrix", (prefill(8), decode(8, 1))))
    yield after(Planned("loads", tuple(map(load, range(1, 40)))), Remark(HOSTILE), Doing(HOSTILE))


@pytest.mark.parametrize("width", [0, 1, 19, 39, 79, 200])
def test_any_state_fits_any_size_and_text_stays_text(width):
    for state in awkward_states():
        for height in (0, 1, 2, 4, 7, 9, 12, 17, 23, 60):
            lines = frame(state, 10, width, height)
            assert len(lines) <= height
            assert all(width_of(line) <= width for line in lines)
            assert all(span.text.isprintable() for line in lines for span in line)
            assert screen.picture(lines, has_colour=True, is_ascii=True).isascii()


def test_ascii_has_a_stand_in_for_every_glyph_of_ours():
    for state in (small_sweep(), after(*searching()), after(*tuning())):
        assert "?" not in screen.picture(
            frame(state, 10, 79, 23), has_colour=False, is_ascii=True
        ).replace("\x1b[?", "")


def test_a_log_opens_once_and_then_speaks_after_each_silence():
    lines, state = Lines(opens_at_s=0.5), after(CellBegan(load(2), 0), Doing("starting"))
    assert lines.with_heartbeat([], state, 0.4) == []
    assert lines.with_heartbeat([], state, 1) == ["llmload sweep: starting"]
    assert lines.with_heartbeat(["a cell"], state, 5) == ["a cell"]
    for tick in ticks(load(2), 100, left_s=21, gauges=Gauges(3)):
        state.take(tick, 14)
    assert lines.with_heartbeat([], state, 14.9) == []
    assert lines.with_heartbeat([], state, 15) == [
        "[0:15] 2 at once: measuring, 100 tok/s, decoding 2/2, queue 3, about 20 s left"
    ]


def test_a_log_gives_the_cause_of_many_failures_once():
    lines = Lines(0)
    failed = [replace(load(n).cell("failed"), findings=[QUEUED]) for n in (1, 2)]
    assert [lines.of(CellEnded(cell)) for cell in failed] == [
        ["1 at once: failed: Requests waited."],
        ["2 at once: failed: the same as at 1 at once"],
    ]


def test_a_line_wraps_by_columns_and_breaks_only_a_word_that_is_too_long():
    assert plain_lines("one two\x1b通义千问通义千问 three", 12) == [
        "one two",
        "  通义千问通",
        "  义千问",
        "  three",
    ]
