"""The statistics, on records whose times are fixed."""

import json

import numpy as np
import pytest
from llmload import _core
from llmload.analysis.decode import analyse_decode
from llmload.analysis.distribution import Distribution
from llmload.analysis.evidence import ClientUse, Setup
from llmload.analysis.load import Loop, analyse_load
from llmload.analysis.objectives import Objective
from llmload.analysis.prefill import analyse_prefill
from llmload.matrix.window import is_precise
from support import EPOCH, MS, codes, message, record, records, sample


def steady(streams, step_ms=20, until_ms=11_100, **more):
    """A batched server: each step's tokens reach the streams 10 µs apart."""
    return [record(n, np.arange(100, until_ms, step_ms) + n / 100, end_ms=11_100, **more) for n in streams]


def decode(rows, streams, samples=(), window_ms=(1003, 11_003), setup=Setup(), **more):  # noqa: B008
    window = tuple(EPOCH + round(ms * MS) for ms in window_ms)
    return analyse_decode(records(rows), list(samples), streams, window, setup, **more)


def counter(tok_s, **more):
    return [sample(ms, generated_tokens=round(tok_s * ms / 1000), **more) for ms in range(1003, 11_004, 1000)]


def test_a_steady_server_s_figures_are_its_settings():
    cell = decode(steady(range(8)), 8, counter(400, running=8))
    assert (cell["status"], cell["findings"]) == ("valid", [])
    expected = {"total_tok_s": 400, "per_request_tok_s": 50, "itl_ms": 20, "active_requests": 8, "output_tokens": 4000}
    expected |= {"measured_s": 10, "ttft_ms": 100.035, "completed_requests": 0, "server_tok_s": 400, "gap_p99_ms": 20}
    assert {name: cell[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("start_ms", [1000, 1000.5, 1007, 1074.9])
def test_a_short_window_holds_whole_steps_wherever_it_falls(start_ms):
    cell = decode(steady(range(128), step_ms=75), 128, window_ms=(start_ms, start_ms + 1000))
    assert cell["total_tok_s"] == pytest.approx(128 / 0.075)


def test_a_chunk_is_not_a_token():
    cell = decode(steady([0], step_ms=40, tokens=4), 1)
    assert (cell["total_tok_s"], cell["itl_ms"], cell["status"]) == (pytest.approx(100), pytest.approx(10), "valid")


def restarting(streams, tokens, pause_ms, **more):
    period = 20 * (tokens - 1) + pause_ms
    return [
        record(
            n,
            start + pause_ms + np.arange(tokens) * 20 + n / 100,
            sent_ms=start,
            outcome="completed",
            conversation=n + streams * lap,
            **more,
        )
        for lap, start in enumerate(range(0, 11_100, period))
        for n in range(streams)
    ]


def test_a_pause_for_restarts_is_not_decode():
    cell = decode(restarting(8, 100, 500), 8)
    assert (cell["status"], cell["completed_requests"]) == ("valid", 32)
    assert cell["total_tok_s"] == pytest.approx(400, rel=1e-3)
    assert cell["measured_s"] == pytest.approx(8, abs=0.03)
    assert cell["ttft_ms"] == pytest.approx(500, abs=0.1)


def test_with_too_little_counted_time_the_whole_window_counts():
    cell = decode(restarting(4, 20, 620), 4)
    assert (cell["status"], codes(cell)) == ("suspect", {"queued"})
    assert (cell["measured_s"], cell["total_tok_s"]) == pytest.approx((10, 80), rel=0.01)


def test_replies_cut_short_are_suspect_only_if_streams_stand_idle():
    assert decode(restarting(2, 100, 500, intended_output_tokens=200), 2)["status"] == "suspect"
    cell = decode(restarting(2, 100, 20, intended_output_tokens=200), 2)
    assert (cell["status"], codes(cell)) == ("valid", {"early_stop"})


def test_half_the_streams_queued():
    cell = decode(steady(range(16)) + [record(n, [], end_ms=11_100) for n in range(16, 32)], 32)
    assert (cell["total_tok_s"], cell["active_requests"], codes(cell)) == (pytest.approx(800), 16, {"queued"})
    assert "16 never started" in message(cell, "queued")


def test_silent_streams_are_found_with_and_without_the_counter():
    rows = steady(range(5)) + steady(range(5, 8), until_ms=3000)
    assert codes(decode(rows, 8)) >= {"silent_streams"}
    cell = decode(rows, 8, counter(400))
    assert codes(cell) >= {"silent_streams", "count_mismatch"}
    assert "3 of 8 streams went silent" in message(cell, "silent_streams")
    assert "made 4,000 tokens and we received 2,797" in message(cell, "silent_streams")


def test_a_lone_stream_is_silent_if_the_counter_goes_on_and_stalled_if_not():
    rows = steady([0], until_ms=4000)
    assert "silent_streams" in codes(decode(rows, 1, counter(50)))
    cell = decode(rows, 1)
    assert (cell["status"], codes(cell)) == ("suspect", {"stalled"})


def test_a_slow_sample_explains_a_difference_in_counts():
    late = [sample(1003, generated_tokens=400), sample(9000, width_ms=2000, generated_tokens=4400)]
    assert codes(decode(steady(range(8)), 8, late)) == set()
    assert codes(decode(steady(range(8)), 8, counter(420))) == {"count_mismatch"}
    assert codes(decode(steady(range(8)), 8, counter(408))) == set()
    assert codes(decode(steady(range(8)), 8, counter(200))) == {"count_mismatch"}


def test_a_gauge_is_believed_when_it_persists_and_a_lagging_one_needs_the_counter():
    rows, lagging = steady(range(4)), Setup(gauges_lag=True)
    blip = [one | {"running": 9 if index == 3 else 4} for index, one in enumerate(counter(200))]
    assert codes(decode(rows, 4, blip)) == set()
    assert codes(decode(rows, 4, counter(200, running=6))) == {"foreign_load"}
    assert codes(decode(rows, 4, counter(200, running=6), setup=lagging)) == set()
    assert codes(decode(rows, 4, counter(300, running=6), setup=lagging)) == {"foreign_load", "count_mismatch"}


def bursts(size):
    return [record(0, [100 + 10 * size * (token // size) + token % size / 100 for token in range(1100)])]


def test_bursts_beyond_a_speculative_step_are_buffering():
    assert codes(decode(bursts(5), 1)) == set()
    assert codes(decode(bursts(20), 1)) == {"buffered"}
    assert codes(decode(bursts(20), 1, setup=Setup(speculative=True))) == set()


def test_bursts_behind_a_stalled_client_are_its_own_fault():
    assert codes(decode(bursts(20), 1, client=ClientUse(10, stalled_s=4))) == {"client_lag"}
    assert codes(decode(steady([0]), 1, client=ClientUse(10, cpu_share=0.99))) == {"client_lag"}
    assert codes(decode(steady([0]), 1, client=ClientUse(10, cpu_share=0.5, stalled_s=0.1))) == set()


def test_a_loop_is_suspect_only_under_speculation():
    rows = steady([0], repetition=0.95)
    for speculative, status in ((False, "valid"), (True, "suspect")):
        cell = decode(rows, 1, setup=Setup(speculative=speculative))
        assert (cell["status"], codes(cell)) == (status, {"looping_output"})


def test_drift_and_a_cold_cache_are_noted_but_valid():
    cell = decode([record(0, [*range(100, 6000, 20), *range(6000, 11_100, 30)], cached_tokens=0)], 1)
    assert (cell["status"], codes(cell)) == ("valid", {"unsteady", "cache_cold"})


def prefill(*rows):
    return analyse_prefill(records([{**row, "outcome": "completed"} for row in rows]), [], Setup(template_tokens=30))


def test_prefill_speed_is_the_median_of_its_samples():
    cell = prefill(record(0, [100], cached_tokens=32), record(0, [200]), record(0, [900]))
    assert (cell["total_tok_s"], cell["ttft_ms"], cell["completed_requests"], cell["status"]) == (5000, 200, 3, "valid")


def test_the_end_of_a_request_stops_the_clock_for_a_swallowed_token():
    assert prefill(record(0, [], end_ms=250))["ttft_ms"] == 250


def test_a_cached_or_cut_prompt_makes_prefill_suspect():
    assert codes(prefill(record(0, [10], cached_tokens=900))) == {"cache_warm"}
    assert codes(prefill(record(0, [10], intended_prompt_tokens=2000))) == {"prompt_size"}
    assert codes(prefill(record(0, [10], intended_prompt_tokens=1016))) == set()


def test_goodput_matches_a_hand_calculation():
    # In 10 s: six good requests, two with a late first token, one with slow tokens, and one failure.
    shapes = [(100, 20)] * 6 + [(900, 20)] * 2 + [(100, 60)]
    rows = [
        record(0, 1000 * n + ttft + gap * np.arange(5), sent_ms=1000 * n, outcome="completed")
        for n, (ttft, gap) in enumerate(shapes)
    ]
    rows.append(record(0, [9010], sent_ms=9000, end_ms=10_000, outcome="error", error="boom", error_kind="stream"))
    objectives = [Objective.parse(text) for text in ("ttft.p50<500ms", "itl.p50<40ms", "latency.p99<5s")]
    cell = analyse_load(records(rows), [], Loop(EPOCH, 1, objectives), Setup())
    assert (cell["goodput"], cell["request_rate"], cell["total_tok_s"]) == pytest.approx((0.6, 0.9, 4.5))
    assert [(one["value_ms"], one["met"]) for one in cell["objectives"]] == [(100, True), (20, True), (None, False)]
    assert (cell["errors"], cell["ttft_max_ms"]) == ([{"kind": "stream", "count": 1}], 900)


def test_an_open_loop_is_judged_from_the_due_time_and_without_its_warm_up():
    rows = [
        record(
            0, [200 * n + 50], sent_ms=200 * n, outcome="completed", due_ns=EPOCH + 20 * n * MS, held_ns=180 * n * MS
        )
        for n in range(11)
    ]
    cell = analyse_load(records(rows), [], Loop(EPOCH + MS, None, [Objective.parse("ttft.max<1s")]), Setup())
    assert (cell["completed_requests"], cell["ttft_max_ms"], cell["ttft_from_due_max_ms"]) == (10, 50, 1850)
    assert (cell["offered_rate"], cell["achieved_rate"], codes(cell)) == (50, 5, {"rate_not_reached"})
    assert not cell["objectives"][0]["met"]


def replies(sent_ms, ttft_ms=lambda sent: 20, gap_ms=lambda sent: 20, tokens=50):
    return [
        record(0, sent + ttft_ms(sent) + gap_ms(sent) * np.arange(tokens), sent_ms=sent, outcome="completed")
        for sent in sent_ms
    ]


@pytest.mark.parametrize("warm_up_ms", [0, 0.001, 110, 990, 1510])
def test_the_rates_are_the_same_wherever_the_warm_up_ends(warm_up_ms):
    # Two streams, each with a reply of 50 tokens every second.
    loop = Loop(EPOCH + round(warm_up_ms * MS), 2, [Objective.parse("ttft.p50<1s")])
    cell = analyse_load(records(replies([0, 1000, 2000, 3000] * 2)), [], loop, Setup())
    rates = [cell[name] for name in ("total_tok_s", "request_rate", "goodput", "active_requests")]
    assert rates == pytest.approx([100, 2, 2, 1.96], rel=0.005)
    assert (cell["completed_requests"], codes(cell)) == (8 - 2 * np.ceil(warm_up_ms / 1000), set())


def test_a_warm_up_that_takes_every_request_is_named():
    cell = analyse_load(records(replies([0])), [], Loop(EPOCH + 500 * MS, None), Setup())
    assert "Shorten --warmup" in message(cell, "no_tokens")


def open_loop(*how, **more):
    return analyse_load(records(replies(range(0, 30_000, 100), *how, **more)), [], Loop(EPOCH, None), Setup())


def test_a_growing_queue_or_batch_is_overload_and_a_long_steady_wait_is_not():
    assert "overloaded" in codes(open_loop(lambda sent: 20 + sent / 10))
    assert "overloaded" in codes(open_loop(gap_ms=lambda sent: 20 + sent / 300))
    assert "overloaded" not in codes(open_loop(lambda sent: 5000))
    assert "overloaded" not in codes(open_loop(lambda sent: 20 + min(sent, 8000) / 2))


def test_a_short_load_states_its_rate_at_full_load():
    cell = open_loop(tokens=500)
    assert (cell["status"], cell["total_tok_s"]) == ("valid", pytest.approx(3759, abs=1))
    assert "At full load the server gave 5,000.0 tok/s" in message(cell, "unsteady")
    assert codes(open_loop()) == set()


def test_chunks_read_together_are_one_arrival():
    rows = [record(0, [160 * (1 + token // 8) for token in range(32)], outcome="completed")] * 2
    assert analyse_load(records(rows), [], Loop(EPOCH, 2), Setup())["itl_ms"] == 20


def test_an_objective_with_nothing_to_judge_gives_no_goodput():
    loop = Loop(EPOCH, 1, [Objective.parse("itl.p50<40ms")])
    cell = analyse_load(records(replies([0], tokens=1)), [], loop, Setup())
    assert (cell["goodput"], cell["objectives"][0]["met"]) == (None, False)


@pytest.mark.parametrize(
    ("tokens_per_chunk", "text_ratio", "status"),
    [(4, 1.05, "valid"), (4, 1.4, "suspect"), (4, 0.7, "suspect"), (1, 0.2, "valid"), (1, 3, "suspect")],
)
def test_an_estimate_is_suspect_if_chunks_hold_other_text_than_in_its_calibration(tokens_per_chunk, text_ratio, status):
    rows = steady([0], tokens=tokens_per_chunk, counted_by="chunks")
    rows[0]["text_bytes"] = round(5 * text_ratio * rows[0]["output_tokens"])
    cell = decode(rows, 1, setup=Setup(tokens_per_chunk=tokens_per_chunk, bytes_per_token=5))
    assert (cell["status"], codes(cell)) == (status, {"estimated_tokens"})


def test_a_window_shorter_than_a_step_is_suspect():
    cell = decode(steady([0], step_ms=500), 1, window_ms=(1050, 1150))
    assert (cell["total_tok_s"], cell["status"], codes(cell)) == (10, "suspect", {"short_window"})


def test_percentiles_of_many_values_stay_within_a_thousandth():
    values, spread = np.random.default_rng(1).lognormal(3, 1, 300_000), Distribution()
    for part in np.split(values, 100):
        spread.add(part)
    for percentile in (50, 90, 99):
        assert spread.statistic(f"p{percentile}") == pytest.approx(np.percentile(values, percentile), rel=1e-3)
    assert (spread.statistic("max"), spread.statistic("mean")) == pytest.approx((values.max(), values.mean()))


def simulated_arrivals_ms(seed, noise, correlation):
    speeds = dict.fromkeys(("step_ms_per_ktoken", "prefill_tok_s", "prefill_halves_at"), 0)
    speeds |= {"step_ms": 16, "step_ms_per_seq": 2, "noise": noise, "noise_correlation": correlation, "seed": seed}
    return np.cumsum(_core.simulated_steps_ns(json.dumps(speeds), 2, 2600)) / MS


def early_end_ms(times_ms, precision):
    """Where `--precision` ends a window that opens at 4 s, by the rule that a sweep uses."""
    progress = [(round(ms * MS), count, round(ms * MS)) for count, ms in enumerate(times_ms) if 4000 <= ms < 34_000]
    ends = (length for length in range(25, len(progress), 25) if is_precise(progress[:length], precision))
    return progress[next(ends, len(progress)) - 1][0] / MS


@pytest.mark.parametrize(
    ("noise", "correlation", "precision"), [(0.2, 0.9, None), (0.2, 0.98, None), (0.2, 0.9, 0.1), (0.05, 0.9, 0.02)]
)
def test_the_interval_holds_the_true_rate_in_nine_windows_of_ten(noise, correlation, precision):
    held = early = too_wide = 0
    for seed in range(200):
        times = simulated_arrivals_ms(seed, noise, correlation)
        end_ms = early_end_ms(times, precision) if precision else 34_000
        cell = decode(
            [record(stream, times) for stream in range(2)],
            2,
            window_ms=(4000, end_ms),
            stopped_at=precision if end_ms < 33_000 else None,
        )
        held += cell["total_tok_s_low"] <= 100 <= cell["total_tok_s_high"]
        too_wide += end_ms < 33_000 and cell["total_tok_s_high"] > cell["total_tok_s"] * (1 + precision)
        early += end_ms < 33_000
    print(f"held {held} of 200; {early} ended early, {too_wide} of them wider than asked")
    assert held >= 180
    assert too_wide == 0
    assert early > 100 if precision else not early
