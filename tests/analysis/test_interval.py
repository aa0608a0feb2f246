"""The 95% interval, against the simulator's noise on virtual time."""

import pytest
from llmload.measure.window import is_precise
from llmload.model.observation import Meter
from support.observations import MS, decode, record, simulated_arrivals_ms

START_MS = 4000
END_MS = 34_000
TRUE_TOK_S = 100
WINDOWS = 200


def arrivals_ms(seed, noise, correlation):
    wobble = {"noise": noise, "noise_correlation": correlation, "seed": seed}
    return simulated_arrivals_ms(2, 2600, step_ms=16, step_ms_per_seq=2, **wobble)


def early_end_ms(times_ms, precision):
    """Where `--precision` ends the window, by the rule that a sweep uses; None if it does not."""
    inside_ns = [round(ms * MS) for ms in times_ms if START_MS <= ms < END_MS]
    readings = [
        Meter(now_ns=ns, paced_tokens=count, paced_ns=ns) for count, ns in enumerate(inside_ns)
    ]
    for length in range(25, len(readings), 25):
        if is_precise(readings[:length], precision):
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


@pytest.mark.parametrize(("noise", "precision"), [(0.2, 0.1), (0.05, 0.02)])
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
    assert max(cell.margin for cell in early) <= precision + 1e-12
