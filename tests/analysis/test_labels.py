"""That each figure is what its label says, and that its interval is its own."""

import numpy as np
import pytest
from support.observations import (
    PROMPT_TOKENS,
    closed_loop,
    decode,
    open_loop,
    prefill,
    record,
    replies,
    said,
    steady,
    suspect,
    unchecked,
    valid,
    verdict,
)


def holds(rate, truth):
    return rate.low <= truth <= rate.high


def growing(tokens, start_ms=0, noise=0, seed=0):
    """A token costs 2 ms, and 4 ms for each 1,000 of context: 6 ms at the label."""
    wobble = 1 + noise * np.random.default_rng(seed).standard_normal(tokens)
    return start_ms + np.cumsum((2 + 4 * (PROMPT_TOKENS + np.arange(tokens)) / 1000) * wobble)


def test_the_rate_at_the_labelled_context_is_free_of_the_growth():
    cell = decode([record(stream, growing(1400)) for stream in range(2)], 2)
    assert cell.total_tok_s == pytest.approx(226, abs=1)
    assert cell.mean_context == pytest.approx(1720, abs=10)
    assert cell.total_tok_s_at_context == pytest.approx(2 / 0.006, rel=0.001)
    assert cell.margin < 0.005
    assert verdict(cell) == valid()


def test_so_it_is_when_replies_restart_in_every_slice():
    rows = []
    for lap in range(20):
        sent_ms = 640 * lap
        rows.append(record(0, growing(100, sent_ms), sent_ms=sent_ms, outcome="completed"))
    cell = decode(rows, 1)
    assert holds(cell.at_context, 1 / 0.006)
    assert cell.at_context.margin < 0.01


def test_its_interval_holds_the_truth_under_noise():
    cells = [decode([record(0, growing(1400, noise=0.1, seed=seed))], 1) for seed in range(60)]
    assert sum(holds(cell.at_context, 1 / 0.006) for cell in cells) >= 56
    assert np.median([cell.at_context.margin for cell in cells]) < 0.05


def test_a_window_that_cannot_support_it_gives_none():
    cell = decode(steady([0], step_ms=500), 1, window_ms=(1050, 2150))
    assert cell.at_context is cell.margin is None
    assert "imprecise" in unchecked(cell)


def test_a_wide_interval_is_imprecise():
    times_ms = [*range(100, 6000, 10), *range(6000, 11_100, 60)]
    cell = decode([record(0, times_ms)], 1)
    assert verdict(cell) == suspect("imprecise", "unsteady")
    assert f"±{cell.margin:.0%}" in said(cell, "imprecise")


def test_pauses_of_every_stream_add_up():
    times_ms = [ms for ms in range(100, 11_100, 20) if ms % 1000 < 700]
    cell = decode([record(stream, times_ms) for stream in range(4)], 4)
    assert verdict(cell) == suspect("stalled")
    assert "10 pauses" in said(cell, "stalled")
    assert cell.freeze_ms == pytest.approx(320)


def test_a_stream_that_never_comes_back_has_frozen_until_the_window_ends():
    assert decode(steady([0], until_ms=8001), 1).freeze_ms == pytest.approx(3003)


def test_a_freeze_in_a_load_is_shown():
    row = record(0, [*range(20, 1001, 20), *range(3000, 4000, 20)], outcome="completed")
    assert closed_loop([row], 1).freeze_ms == 2000


def test_the_gap_between_chunks_stands_beside_that_between_tokens():
    for cell in (
        decode(steady([0], step_ms=40, tokens=4), 1),
        closed_loop(steady([0], step_ms=40, tokens=4, outcome="completed"), 1),
    ):
        assert (cell.latency("gap").p50, cell.latency("chunk_gap").p50) == (10, 40)


def test_large_chunks_are_the_server_s_setting_and_no_proxy_s_fault():
    cell = decode(steady(range(2), step_ms=160, tokens=16), 2)
    assert verdict(cell) == valid("stream_interval")
    assert cell.total_tok_s == pytest.approx(200)


def closed_streams(streams, until_ms, lengths, ttft_ms=60):
    rows = []
    for stream in range(streams):
        sent_ms = 0
        while sent_ms < until_ms:
            times_ms = sent_ms + ttft_ms + 20 * np.arange(lengths())
            rows.append(record(stream, times_ms, sent_ms=sent_ms, outcome="completed"))
            sent_ms = times_ms[-1]
    return sorted(rows, key=lambda row: row["end_ns"])


def test_the_steady_rate_leaves_out_the_drain_and_its_interval_holds_the_truth():
    truth = 8 * 175 / (0.06 + 174 * 0.02)
    cells = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        cells.append(closed_loop(closed_streams(8, 6000, lambda r=random: r.integers(50, 301)), 8))
    assert max(cell.total_tok_s for cell in cells) < 0.95 * truth
    assert all(cell.total_tok_s_low is None for cell in cells)
    assert sum(holds(cell.steady, truth) for cell in cells) >= 37
    assert max(cell.steady.margin for cell in cells) < 0.025


@pytest.mark.parametrize("rounds", [1, 2, 5])
def test_streams_in_step_have_a_sure_rate_however_long_their_prefill(rounds):
    cell = closed_loop(closed_streams(8, 1480 * rounds, lambda: 50, ttft_ms=500), 8)
    assert cell.steady_tok_s == pytest.approx(400 / 1.48)
    assert cell.total_tok_s == pytest.approx(400 / 1.48)
    assert cell.steady.margin < 0.01
    assert verdict(cell) == valid()


@pytest.mark.parametrize("until_ms", [1, 4000, 8000])
def test_the_luck_of_a_few_reply_lengths_is_no_fault_of_the_server(until_ms):
    for seed in range(10):
        random = np.random.default_rng(seed)
        rows = closed_streams(8, until_ms, lambda r=random: r.integers(50, 301), ttft_ms=1000)
        cell = closed_loop(rows, 8)
        assert cell.status == "valid"
        assert "imprecise" in unchecked(cell) or holds(cell.steady, 8 * 175 / 4.48)


def test_the_luck_of_arrivals_widens_an_open_loop_s_interval_and_is_no_fault():
    sent_ms = np.cumsum(np.random.default_rng(1).exponential(200, 30))
    cell = open_loop(replies(sent_ms, tokens=10))
    assert holds(cell.steady, 50)
    assert cell.steady.margin > 0.2
    assert verdict(cell) == valid()


def test_an_overloaded_load_quotes_only_what_was_measured():
    cell = open_loop(replies(range(0, 30_000, 100), ttft_ms=lambda sent: 20 + sent / 10))
    assert "TTFT went from 515 ms to 2,515 ms" in said(cell, "overloaded")


def samples(*ttfts_ms, **more):
    return [record(0, [ms], outcome="completed", **more) for ms in ttfts_ms]


def test_prefill_counts_only_the_tokens_that_were_computed():
    assert prefill(samples(100, cached_tokens=32)).total_tok_s == 9680


def test_the_median_s_interval_is_not_moved_by_an_outlier():
    cell = prefill(samples(100, 96, 104, 98, 900, 97, 103, 99, 102, 101))
    assert (cell.total_tok_s_low, cell.total_tok_s_high) == pytest.approx((1e6 / 104, 1e6 / 97))
    assert verdict(cell) == valid()


@pytest.mark.parametrize("count", [3, 4, 5, 6, 12])
def test_it_holds_the_true_median_for_any_number_of_samples(count):
    random = np.random.default_rng(count)
    cells = [prefill(samples(*100 * random.lognormal(0, 0.05, count))) for _ in range(100)]
    assert sum(holds(cell.total, 10_000) for cell in cells) >= 92


def test_samples_far_apart_are_imprecise_unless_they_show_only_jitter():
    assert verdict(prefill(samples(100, 200, 900))) == suspect("imprecise")
    quick = prefill(samples(1, 2, 9))
    assert verdict(quick) == valid()
    assert quick.total_tok_s_low is None
    assert "imprecise" in unchecked(quick)
