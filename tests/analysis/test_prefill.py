"""The figures and verdicts of prefill cells, on records whose times are fixed."""

import pytest
from llmload.model.observation import Calibration
from support.observations import (
    failed,
    failure,
    prefill,
    record,
    sample,
    suspect,
    unchecked,
    valid,
    verdict,
)


def answered(ttft_ms, **more):
    return record(0, [ttft_ms], outcome="completed", **more)


def test_prefill_speed_is_the_median_of_its_samples():
    cell = prefill([answered(195, cached_tokens=0), answered(200), answered(204)])
    assert cell.total_tok_s == 5000
    assert cell.ttft_ms == 200
    assert cell.completed_requests == 3
    assert verdict(cell) == valid()
    assert unchecked(cell) == {"foreign_load"}


def test_the_end_of_a_request_stops_the_clock_for_a_swallowed_token():
    cell = prefill([record(0, [], end_ms=250, outcome="completed")])
    assert cell.ttft_ms == 250
    assert verdict(cell) == valid()


@pytest.mark.parametrize(("cached", "expected"), [(900, suspect("cache_warm")), (80, valid())])
def test_a_prompt_cached_beyond_the_template_is_suspect(cached, expected):
    assert verdict(prefill([answered(10, cached_tokens=cached)])) == expected


@pytest.mark.parametrize(("meant", "expected"), [(2000, suspect("prompt_size")), (1016, valid())])
def test_a_cut_prompt_is_suspect(meant, expected):
    assert verdict(prefill([answered(10, intended_prompt_tokens=meant)])) == expected


@pytest.mark.parametrize(
    ("calibrated", "expected"), [(False, suspect("estimated_tokens")), (True, valid())]
)
def test_a_prompt_that_nothing_counted_is_a_guess(calibrated, expected):
    rows = [answered(10, prompt_tokens=None, intended_prompt_tokens=1000)]
    assert (
        verdict(prefill(rows, calibration=Calibration(prompts_calibrated=calibrated))) == expected
    )


@pytest.mark.parametrize(
    ("running", "gauges_lag", "expected", "not_checked"),
    [
        (0, False, valid(), set()),
        (2, False, suspect("foreign_load"), set()),
        (2, True, valid(), {"foreign_load"}),
    ],
)
def test_gauges_before_and_after_a_round_show_foreign_load(
    running, gauges_lag, expected, not_checked
):
    samples = [sample(ms, round=0, running=running) for ms in (-100, 200)]
    cell = prefill([answered(100, cached_tokens=0)], samples, gauges_lag=gauges_lag)
    assert verdict(cell) == expected
    assert unchecked(cell) == not_checked


def test_with_no_completed_sample_it_fails():
    assert verdict(prefill([failure(0, "boom")])) == failed("request_errors")
    assert verdict(prefill([record(0, [], end_ms=100)])) == failed("no_tokens")
