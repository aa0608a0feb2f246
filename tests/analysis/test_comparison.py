import pytest
from llmload.analysis.comparison import compare_cells
from support.observations import decode, open_loop, record, replies, simulated_arrivals_ms

GATE = 0.05


def change(before, after):
    (only,) = compare_cells([before], [after])
    return only


def eight_a_second(ttft_ms, gap_ms):
    rows = replies(range(0, 10_000, 125), lambda _: ttft_ms, lambda _: gap_ms, tokens=100)
    return open_loop(rows, rate=8)


def test_an_open_loop_that_is_nearly_the_same_passes():
    assert not change(eight_a_second(1000, 20), eight_a_second(1010, 20)).fails(GATE)


@pytest.mark.parametrize(
    ("ttft_ms", "gap_ms", "metric"),
    [(1000, 22, "per_request_tok_s"), (9000, 20, "end_to_end_tok_s")],
)
def test_an_open_loop_regresses_by_its_decoding_or_by_its_queue(ttft_ms, gap_ms, metric):
    found = change(eight_a_second(1000, 20), eight_a_second(ttft_ms, gap_ms))
    assert found.fails(GATE)
    assert found.metric == metric


def noisy(seed, step_ms):
    times_ms = simulated_arrivals_ms(
        1, 3500, step_ms=step_ms, noise=0.05, noise_correlation=0.9, seed=seed
    )
    return decode([record(0, times_ms)], 1, window_ms=(1000, 31_000))


def test_an_unchanged_noisy_simulator_passes_and_one_a_tenth_slower_fails():
    baseline = noisy(0, step_ms=10)
    for seed in range(1, 21):
        assert not change(baseline, noisy(seed, step_ms=10)).fails(GATE)
        assert change(baseline, noisy(seed, step_ms=11)).fails(GATE)
