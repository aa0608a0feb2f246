"""The 95% interval, against the simulator's noise on virtual time."""

import pytest
from llmload.measure.precision import LivePace
from llmload.model.observation import Meter
from support.observations import MS, PROMPT_TOKENS, decode, record, simulated_arrivals_ms

START_MS = 4000
END_MS = 34_000
TRUE_TOK_S = 100
WINDOWS = 100


def arrivals_ms(seed, noise, correlation):
    wobble = {"noise": noise, "noise_correlation": correlation, "seed": seed}
    return simulated_arrivals_ms(2, 2600, step_ms=16, step_ms_per_seq=2, **wobble)


def early_end_ms(times_ms, precision):
    """Where `--precision` ends the window, by the rule that a sweep uses; None if it does not."""
    inside_ns = [round(ms * MS) for ms in times_ms if START_MS <= ms < END_MS]
    before = int((times_ms < START_MS).sum())
    readings = [
        Meter(now_ns=ns, paced_tokens=count, paced_ns=ns, tokens=before + count, decoding=1)
        for count, ns in enumerate(inside_ns)
    ]
    for length in range(25, len(readings), 50):
        if LivePace(PROMPT_TOKENS).is_precise(readings[:length], precision):
            return readings[length - 1].now_ns / MS
    return None


def measured(times_ms, end_ms=END_MS, stopped_at=None):
    rows = [record(stream, times_ms) for stream in range(2)]
    return decode(rows, 2, window_ms=(START_MS, end_ms), stopped_at=stopped_at)


def share_holding_the_truth(cells):
    held = [cell.total_tok_s_low <= TRUE_TOK_S <= cell.total_tok_s_high for cell in cells]
    return sum(held) / len(held)


@pytest.mark.parametrize("correlation", [0.9, 0.98])
def test_the_interval_holds_the_true_rate_in_nine_windows_of_ten(correlation):
    cells = [measured(arrivals_ms(seed, 0.2, correlation)) for seed in range(WINDOWS)]
    assert share_holding_the_truth(cells) >= 0.9


@pytest.mark.parametrize(("noise", "precision"), [(0.2, 0.15), (0.05, 0.05)])
def test_so_does_one_that_precision_ended_and_it_is_as_tight_as_asked(noise, precision):
    early = []
    whole = []
    for seed in range(WINDOWS):
        times_ms = arrivals_ms(seed, noise, 0.9)
        end_ms = early_end_ms(times_ms, precision)
        if end_ms:
            early.append(measured(times_ms, end_ms, stopped_at=precision))
        else:
            whole.append(measured(times_ms))
    assert share_holding_the_truth(early + whole) >= 0.9
    assert len(early) > WINDOWS / 2
    assert max(cell.margin for cell in early) <= precision
    at_context = [cell.at_context for cell in early if cell.at_context]
    assert sum(rate.low <= TRUE_TOK_S <= rate.high for rate in at_context) >= 0.9 * len(at_context)


def readings_of(token_ms, seconds):
    """Of one stream, whose time for a token depends on the time and on the tokens so far."""
    readings = [Meter(decoding=1)]
    while (last := readings[-1]).now_ns < seconds * 1e9:
        now_ns = last.now_ns + round(token_ms(last.now_ns / 1e9, last.tokens) * MS)
        tokens = last.tokens + 1
        readings.append(
            Meter(now_ns=now_ns, paced_ns=now_ns, paced_tokens=tokens, tokens=tokens, decoding=1)
        )
    return readings


def test_a_growing_context_does_not_keep_precision_from_stopping():
    readings = readings_of(lambda _, tokens: 2 + 4 * (512 + tokens) / 1024, seconds=5.1)
    assert LivePace(512).is_precise(readings, 0.01)
    assert not LivePace(512).is_climbing(readings)


@pytest.mark.parametrize(
    "token_ms",
    [lambda s, _: 20 - 0.1 * s, lambda s, _: 25 if s < 1 else 20, lambda s, _: 20 + 5 / (1 + s)],
    ids=["gently", "in a step", "ever less"],
)
def test_a_rate_that_climbs_is_seen_to(token_ms):
    assert LivePace(512).is_climbing(readings_of(token_ms, seconds=5))
