"""The figures and verdicts of decode cells, on records whose times are fixed."""

import numpy as np
import pytest
from support.observations import (
    counter,
    decode,
    failed,
    failure,
    meter,
    record,
    said,
    sample,
    steady,
    suspect,
    unchecked,
    valid,
    verdict,
)


def test_a_steady_server_s_figures_are_its_settings():
    cell = decode(steady(range(8)), 8, counter(400, running=8, preemptions=0))
    expected = {
        "total_tok_s": 400,
        "per_request_tok_s": 50,
        "itl_ms": 20,
        "active_requests": 8,
        "output_tokens": 4000,
        "measured_s": 10,
        "ttft_ms": 100.035,
        "completed_requests": 0,
        "server_tok_s": 400,
    }
    assert {name: getattr(cell, name) for name in expected} == pytest.approx(expected)
    assert cell.latency("gap").p99 == pytest.approx(20)
    assert verdict(cell) == valid()
    assert unchecked(cell) == set()


@pytest.mark.parametrize("start_ms", [1000, 1000.5, 1007, 1074.9])
def test_a_short_window_holds_whole_steps_wherever_it_falls(start_ms):
    cell = decode(steady(range(128), step_ms=75), 128, window_ms=(start_ms, start_ms + 1000))
    assert cell.total_tok_s == pytest.approx(128 / 0.075)
    assert verdict(cell) == valid()


def test_a_window_shorter_than_a_step_is_suspect():
    rows = steady([0], step_ms=500)
    cell = decode(rows, 1, window_ms=(1050, 1150))
    assert cell.total_tok_s == 10
    assert verdict(cell) == suspect("short_window")
    assert verdict(decode(rows, 1, window_ms=(1050, 2150))) == valid()


def test_a_chunk_is_not_a_token():
    cell = decode(steady([0], step_ms=40, tokens=4), 1)
    assert cell.total_tok_s == pytest.approx(100)
    assert cell.itl_ms == pytest.approx(10)
    assert verdict(cell) == valid()


@pytest.mark.parametrize("arrival_ms", [100, 300], ids=["half in the pauses", "none in them"])
def test_large_chunks_in_rhythm_with_restarts_count_for_when_they_were_made(arrival_ms):
    steps_ms = np.array([200, 400, 600, 800])
    restarts = [
        record(0, sent + steps_ms, tokens=10, sent_ms=sent, outcome="completed", conversation=lap)
        for lap, sent in enumerate(range(0, 12_000, 800), start=2)
    ]
    long_reply = record(1, np.arange(arrival_ms, 12_000, 400), tokens=20)
    cell = decode([*restarts, long_reply], 2)
    assert cell.total_tok_s == pytest.approx(100, rel=0.005)


@pytest.mark.parametrize(("chunks", "is_proven"), [(4, False), (40, True)])
def test_large_chunks_across_frequent_restarts_are_not_proven(chunks, is_proven):
    """Four streams restart in turn, each in the middle of the others' waits for ten tokens."""
    period_ms = 200 * (chunks - 1) + 40
    rows = []
    for stream in range(4):
        first_sent_ms = stream * (period_ms // 4) - period_ms
        for lap, sent_ms in enumerate(range(first_sent_ms, 12_000, period_ms)):
            counts = {"chunk_tokens": [1] + [10] * (chunks - 1), "output_tokens": 10 * chunks - 9}
            own = {"sent_ms": sent_ms, "outcome": "completed", "conversation": stream + 4 * lap}
            rows.append(record(stream, sent_ms + 40 + 200 * np.arange(chunks), **counts, **own))
    cell = decode(rows, 4)
    assert ("estimated_tokens" not in cell.suspect_for) == is_proven
    if is_proven:
        assert cell.total_tok_s == pytest.approx(200, rel=0.005)


@pytest.mark.parametrize("apart_ms", [0.01, 0.05, 0.2])
def test_speculative_steps_at_the_edges_of_counted_time_keep_their_tokens(apart_ms):
    """Stream 0 restarts often. Each step gives 1 or 3 tokens, and reaches the streams in turn."""
    steps_ms = np.arange(20, 12_000, 20)
    sizes = np.array([1, 3] * 300)

    def reply(stream, steps, **more):
        tokens = sizes[steps + stream % 2]
        counts = {"chunk_tokens": tokens.tolist(), "output_tokens": int(tokens.sum())}
        return record(stream, steps_ms[steps] + stream * apart_ms, **counts, **more)

    restarts = [
        reply(0, np.arange(first, first + 9), sent_ms=20 * first, outcome="completed")
        | {"conversation": 8 + first}
        for first in range(0, 590, 10)
    ]
    others = [reply(stream, np.arange(len(steps_ms))) for stream in range(1, 8)]
    assert decode([*restarts, *others], 8).total_tok_s == pytest.approx(800, rel=0.005)


def restarting(streams, tokens, pause_ms, **more):
    period_ms = 20 * (tokens - 1) + pause_ms
    rows = []
    for lap, sent_ms in enumerate(range(0, 11_100, period_ms)):
        steps_ms = sent_ms + pause_ms + np.arange(tokens) * 20
        for stream in range(streams):
            own = {
                "sent_ms": sent_ms,
                "outcome": "completed",
                "conversation": stream + streams * lap,
            }
            rows.append(record(stream, steps_ms + stream / 100, **own, **more))
    return rows


def test_a_pause_for_restarts_is_not_decode():
    cell = decode(restarting(8, 100, 500), 8)
    assert verdict(cell) == valid()
    assert cell.completed_requests == 32
    assert cell.total_tok_s == pytest.approx(400, rel=1e-3)
    assert cell.measured_s == pytest.approx(8, abs=0.03)
    assert cell.ttft_ms == pytest.approx(500, abs=0.1)


def test_with_too_little_counted_time_the_whole_window_counts():
    cell = decode(restarting(4, 20, 620), 4)
    assert verdict(cell) == suspect("queued")
    assert cell.measured_s == pytest.approx(10, rel=0.01)
    assert cell.total_tok_s == pytest.approx(80, rel=0.01)


def restarting_in_turn(pause_ms):
    """Sixteen streams, each of which restarts once in 3.2 s, one after another."""
    rows = []
    for stream in range(16):
        for lap in range(-1, 4):
            sent_ms = 200 * stream + 3200 * lap
            times_ms = np.arange(sent_ms + pause_ms, sent_ms + 3201, 20)
            rows.append(record(stream, times_ms, sent_ms=sent_ms, outcome="completed"))
    return rows


def test_restarts_that_leave_under_half_the_window_are_noted():
    often = decode(restarting_in_turn(pause_ms=120), 16)
    assert verdict(often) == valid("restarts")
    assert often.measured_s == pytest.approx(10, abs=0.05)
    seldom = decode(restarting_in_turn(pause_ms=80), 16)
    assert verdict(seldom) == valid()
    assert seldom.measured_s == pytest.approx(6, abs=0.05)


@pytest.mark.parametrize(
    ("pause_ms", "asked", "expected"),
    [
        (500, 200, suspect("early_stop", "queued")),
        (20, 200, valid("early_stop")),
        (500, 101, valid()),
    ],
)
def test_replies_cut_short_are_suspect_only_if_streams_stand_idle(pause_ms, asked, expected):
    rows = restarting(2, 100, pause_ms, intended_output_tokens=asked)
    assert verdict(decode(rows, 2)) == expected


def test_half_the_streams_queued():
    waiting = [record(stream, [], end_ms=11_100) for stream in range(16, 32)]
    cell = decode(steady(range(16)) + waiting, 32)
    assert cell.total_tok_s == pytest.approx(800)
    assert cell.active_requests == 16
    assert verdict(cell) == suspect("queued")
    assert "16 never started" in said(cell, "queued")


def test_silent_streams_are_found_with_and_without_the_counter():
    rows = steady(range(5)) + steady(range(5, 8), until_ms=3000)
    assert verdict(decode(rows, 8)) == suspect("silent_streams")
    cell = decode(rows, 8, counter(400))
    assert verdict(cell) == suspect("silent_streams", "count_mismatch")
    assert "3 of 8 streams went silent" in said(cell, "silent_streams")
    assert "made 4,000 tokens and we received 2,797" in said(cell, "silent_streams")


def pausing(stream, pause_ms):
    return record(stream, [*range(100, 5001, 20), *range(5000 + pause_ms, 11_100, 20)])


def test_a_few_tokens_held_back_are_not_silence():
    assert verdict(decode([*steady([0]), pausing(1, 380)], 2)) == valid()
    assert verdict(decode([*steady([0]), pausing(1, 440)], 2)) == suspect("silent_streams")


def test_a_lone_stream_is_silent_if_the_counter_goes_on_and_stalled_if_not():
    rows = steady([0], until_ms=4000)
    assert verdict(decode(rows, 1, counter(50))) == suspect("silent_streams", "count_mismatch")
    assert verdict(decode(rows, 1)) == suspect("stalled")


@pytest.mark.parametrize(("pause_ms", "expected"), [(600, False), (1200, True)])
def test_a_pause_of_every_stream_is_a_stall_from_a_second(pause_ms, expected):
    assert ("stalled" in decode([pausing(0, pause_ms), pausing(1, pause_ms)], 2).codes) == expected


def test_a_slow_sample_explains_a_difference_in_counts():
    late = [sample(1003, generated_tokens=400), sample(9000, width_ms=2000, generated_tokens=4400)]
    assert verdict(decode(steady(range(8)), 8, late)) == valid()


@pytest.mark.parametrize(
    ("tok_s", "expected"),
    [(420, suspect("count_mismatch")), (408, valid()), (200, suspect("count_mismatch"))],
)
def test_the_server_s_count_may_differ_from_ours_by_a_few_percent(tok_s, expected):
    assert verdict(decode(steady(range(8)), 8, counter(tok_s))) == expected


def test_a_gauge_is_believed_when_it_persists():
    blip = counter(200, running=4)
    blip[3].running = 9
    assert verdict(decode(steady(range(4)), 4, blip)) == valid()
    assert verdict(decode(steady(range(4)), 4, counter(200, running=6))) == suspect("foreign_load")


@pytest.mark.parametrize(
    ("tok_s", "expected"), [(200, valid()), (300, suspect("foreign_load", "count_mismatch"))]
)
def test_a_lagging_gauge_needs_the_counter_behind_it(tok_s, expected):
    cell = decode(steady(range(4)), 4, counter(tok_s, running=6, preemptions=0), gauges_lag=True)
    assert verdict(cell) == expected
    assert unchecked(cell) == set()


def test_a_lagging_gauge_with_no_counter_is_unchecked():
    samples = [sample(ms, running=6, preemptions=0) for ms in range(1003, 11_004, 1000)]
    cell = decode(steady(range(4)), 4, samples, gauges_lag=True)
    assert verdict(cell) == valid()
    assert unchecked(cell) == {"foreign_load", "count_mismatch"}


def test_with_no_counters_their_checks_are_unchecked():
    cell = decode(steady(range(4)), 4)
    assert verdict(cell) == valid()
    assert unchecked(cell) == {"count_mismatch", "foreign_load", "preempted"}


def test_two_samples_are_too_few_to_believe_a_gauge():
    cell = decode(steady(range(4)), 4, counter(200, running=6, preemptions=0)[:2])
    assert verdict(cell) == valid()
    assert unchecked(cell) == {"foreign_load"}


@pytest.mark.parametrize(("preempts", "expected"), [(True, {"preempted"}), (False, set())])
def test_an_engine_that_never_preempts_needs_no_count_of_it(preempts, expected):
    cell = decode(steady(range(4)), 4, counter(200, running=4), preempts=preempts)
    assert verdict(cell) == valid()
    assert unchecked(cell) == expected


def test_only_evictions_during_the_cell_count():
    samples = counter(200, running=4, preemptions=7)
    assert verdict(decode(steady(range(4)), 4, samples)) == valid()
    samples[-1].preemptions = 8
    cell = decode(steady(range(4)), 4, samples)
    assert verdict(cell) == suspect("preempted")
    assert "1 time" in said(cell, "preempted")


def bursts(size):
    return [
        record(0, [100 + 10 * size * (token // size) + token % size / 100 for token in range(1100)])
    ]


def test_bursts_beyond_a_speculative_step_are_buffering():
    assert verdict(decode(bursts(5), 1)) == valid()
    assert verdict(decode(bursts(20), 1)) == suspect("buffered")
    assert verdict(decode(bursts(20), 1, speculative=True)) == valid()


def test_bursts_behind_a_stalled_client_are_its_own_fault():
    assert verdict(decode(bursts(20), 1, client=meter(stalled_s=4))) == suspect("client_lag")


def test_a_client_with_nothing_to_spare_lags():
    assert verdict(decode(steady([0]), 1, client=meter(cpu_share=0.99))) == suspect("client_lag")
    assert verdict(decode(steady([0]), 1, client=meter(cpu_share=0.5, stalled_s=0.1))) == valid()


@pytest.mark.parametrize(
    ("repetition", "speculative", "expected"),
    [
        (0.95, False, valid("looping_output")),
        (0.95, True, suspect("looping_output")),
        (0.4, True, valid()),
    ],
)
def test_a_loop_is_suspect_only_under_speculation(repetition, speculative, expected):
    rows = steady([0], repetition=repetition)
    assert verdict(decode(rows, 1, speculative=speculative)) == expected


def test_chunks_of_several_tokens_show_speculation_that_the_server_does_not_state():
    assert verdict(decode(steady([0], tokens=4, repetition=0.95), 1)) == suspect("looping_output")


@pytest.mark.parametrize(("later_step_ms", "expected"), [(17, valid("unsteady")), (21, valid())])
def test_drift_is_noted_but_valid(later_step_ms, expected):
    times_ms = [*range(100, 6000, 20), *range(6000, 11_100, later_step_ms)]
    assert verdict(decode([record(0, times_ms)], 1)) == expected


@pytest.mark.parametrize(("cached", "expected"), [(0, valid("cache_cold")), (600, valid())])
def test_a_cold_cache_is_noted_but_valid(cached, expected):
    assert verdict(decode(steady([0], cached_tokens=cached), 1)) == expected


@pytest.mark.parametrize(("cold_ttft_s", "expected"), [(0.55, valid("cache_cold")), (2, valid())])
def test_with_no_count_of_hits_the_wait_shows_a_cold_cache(cold_ttft_s, expected):
    assert verdict(decode(steady([0], sent_ms=-400), 1, cold_ttft_s=cold_ttft_s)) == expected


def test_the_wait_for_one_slow_step_shows_no_cold_cache():
    assert verdict(decode(steady([0], step_ms=200, sent_ms=-130), 1, cold_ttft_s=0.23)) == valid()


def test_an_estimate_with_no_calibration_is_suspect():
    assert verdict(decode(steady([0], counted_by="chunks"), 1)) == suspect("estimated_tokens")


def test_one_failed_request_makes_a_cell_suspect():
    cell = decode([failure(0, "boom"), *steady([0])], 1)
    assert verdict(cell) == suspect("request_errors")
    assert "1 of 2 requests failed (1 stream). The first: boom." in said(cell, "request_errors")


def test_a_window_with_no_token_fails_and_says_why():
    assert verdict(decode([record(0, [], end_ms=11_100)], 1)) == failed("no_tokens")
    assert verdict(decode([failure(0, "boom")], 1)) == failed("request_errors")
