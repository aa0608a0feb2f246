"""The figures and verdicts of load cells, on records whose times are fixed."""

import math
from itertools import pairwise

import pytest
from llmload.model.cell import ErrorCount
from support.observations import (
    MS,
    at,
    closed_loop,
    failed,
    failure,
    open_loop,
    record,
    replies,
    said,
    sample,
    suspect,
    unchecked,
    valid,
    verdict,
)

TEN_A_SECOND = range(0, 30_000, 100)


def test_goodput_matches_a_hand_calculation():
    good = replies(range(0, 6000, 1000), ttft_ms=lambda _: 100, tokens=5)
    late = replies([6000, 7000], ttft_ms=lambda _: 900, tokens=5)
    slow = replies([8000], ttft_ms=lambda _: 100, gap_ms=lambda _: 60, tokens=5)
    broken = [failure(0, "boom", sent_ms=9000, end_ms=10_000)]
    slo = ["ttft.p50<500ms", "itl.p50<40ms", "latency.p99<5s"]
    cell = closed_loop(good + late + slow + broken, 1, slo=slo)
    assert cell.goodput == pytest.approx(0.6)
    assert cell.request_rate == pytest.approx(0.9)
    assert cell.total_tok_s == pytest.approx(4.5)
    assert [one.value_ms for one in cell.objectives] == [100, 20, None]
    assert [one.met for one in cell.objectives] == [True, True, False]
    assert cell.errors == [ErrorCount("stream", 1)]
    assert cell.latency("ttft").max == 900
    assert verdict(cell) == suspect("request_errors", "imprecise")


def held_back(held_ms):
    """Due every 20 ms, each held that much longer than the last by --max-in-flight."""
    rows = []
    for number in range(11):
        sent_ms = (20 + held_ms) * number
        due = {"due_ns": at(20 * number), "held_ns": round(held_ms * number * MS)}
        rows.append(record(0, [sent_ms + 50], sent_ms=sent_ms, outcome="completed", **due))
    return rows


def test_an_open_loop_is_judged_from_the_due_time_and_without_its_warm_up():
    cell = open_loop(held_back(180), warmup_ms=1, slo=["ttft.max<1s"])
    assert cell.completed_requests == 10
    assert cell.latency("ttft").max == 50
    assert cell.latency("ttft_from_due").max == 1850
    assert cell.offered_rate == 50
    assert cell.achieved_rate == 5
    assert not cell.objectives[0].met
    assert verdict(cell) == valid("rate_not_reached")


def test_requests_that_were_held_until_the_time_ran_out_count_as_offered():
    limits = {"rate": 10, "max_in_flight": 2, "duration_s": 3}
    cell = open_loop(replies([0, 100], tokens=200), **limits)
    assert (cell.offered_rate, cell.achieved_rate) == pytest.approx((10, 2 / 3))
    assert "rate_not_reached" in cell.codes
    assert open_loop(replies(range(0, 3000, 100), tokens=5), **limits).codes == []


def test_a_rate_a_little_under_the_offered_one_is_reached():
    assert verdict(open_loop(held_back(0.5))) == valid()


@pytest.mark.parametrize(("late_ms", "expected"), [(60, suspect("client_lag")), (40, valid())])
def test_requests_that_leave_late_are_the_client_s_lag(late_ms, expected):
    rows = replies(TEN_A_SECOND)
    for row in rows:
        row["due_ns"] -= late_ms * MS
    assert verdict(open_loop(rows)) == expected


@pytest.mark.parametrize("warmup_ms", [0, 0.001, 110, 990, 1510])
def test_the_rates_are_the_same_wherever_the_warm_up_ends(warmup_ms):
    # Two streams, each with a reply of 50 tokens every second.
    cell = closed_loop(
        replies([0, 1000, 2000, 3000] * 2), 2, warmup_ms=warmup_ms, slo=["ttft.p50<1s"]
    )
    expected = {"total_tok_s": 100, "request_rate": 2, "goodput": 2, "active_requests": 1.96}
    assert {name: getattr(cell, name) for name in expected} == pytest.approx(expected, rel=0.005)
    assert cell.completed_requests == 8 - 2 * math.ceil(warmup_ms / 1000)
    assert verdict(cell) == valid()


def test_a_warm_up_that_takes_every_request_is_named():
    cell = open_loop(replies([0]), warmup_ms=500)
    assert verdict(cell) == failed("no_tokens")
    assert "Shorten --warmup" in said(cell, "no_tokens")
    assert verdict(open_loop(replies([0, 500]), warmup_ms=500)) == valid()


@pytest.mark.parametrize(
    ("speed", "expected"),
    [
        ({"ttft_ms": lambda sent: 20 + sent / 10}, valid("overloaded")),
        ({"gap_ms": lambda sent: 20 + sent / 300}, valid("overloaded", "unsteady")),
        ({"ttft_ms": lambda sent: 5000}, valid("unsteady")),
        ({"ttft_ms": lambda sent: 20 + min(sent, 8000) / 2}, valid()),
    ],
    ids=["a growing queue", "a growing batch", "a long steady wait", "a wait that levels off"],
)
def test_only_waits_that_keep_growing_are_overload(speed, expected):
    assert verdict(open_loop(replies(TEN_A_SECOND, **speed))) == expected


def test_a_short_load_states_its_rate_at_full_load():
    cell = open_loop(replies(TEN_A_SECOND, tokens=500))
    assert cell.total_tok_s == pytest.approx(3759, abs=1)
    assert verdict(cell) == valid("unsteady")
    assert "At full load the server gave 5,000.0 tok/s" in said(cell, "unsteady")
    assert verdict(open_loop(replies(TEN_A_SECOND))) == valid()


def test_chunks_read_together_are_one_arrival():
    in_eights = record(0, [160 * (1 + token // 8) for token in range(32)], outcome="completed")
    cell = closed_loop([in_eights] * 2, 2)
    assert cell.itl_ms == 20
    assert verdict(cell) == valid()


def test_an_objective_with_nothing_to_judge_gives_no_goodput():
    cell = closed_loop(replies([0], tokens=1), 1, slo=["itl.p50<40ms"])
    assert cell.goodput is None
    assert not cell.objectives[0].met


def test_a_short_reply_with_no_usage_is_suspect():
    rows = replies([0, 1000], tokens=20, intended_output_tokens=200, counted_by="chunks")
    assert verdict(closed_loop(rows, 1)) == suspect("early_stop", "estimated_tokens")


def test_a_final_count_is_enough_for_whole_requests():
    assert verdict(closed_loop(replies([0, 1000], counted_by="total"), 1)) == valid()


def test_the_server_s_counters_are_checked_over_the_whole_load():
    readings = [(-100, 0), (1000, 50), (2100, 100)]
    samples = [sample(ms, generated_tokens=made, running=0, preemptions=0) for ms, made in readings]
    cell = closed_loop(replies([0, 1000]), 1, samples=samples)
    assert cell.server_tokens == cell.client_tokens == 100
    assert verdict(cell) == valid()
    assert unchecked(cell) == set()
    uncounted = closed_loop(replies([0, 1000]), 1)
    assert unchecked(uncounted) == {"count_mismatch", "foreign_load", "preempted"}


@pytest.mark.parametrize("rounds", [3, 4, 20])
def test_replies_that_end_together_are_all_in_the_steady_rate(rounds):
    """The server takes 100 ms a request: one alone, and then seven in a batch."""

    def ends_ms(stream):
        first_ms = 800 + stream / 100 if stream else 100
        return [first_ms + 800 * number for number in range(rounds + (stream == 0))]

    rows = [
        record(stream, [end_ms], sent_ms=sent_ms, outcome="completed")
        for stream in range(8)
        for sent_ms, end_ms in pairwise([0, *ends_ms(stream)])
    ]
    assert closed_loop(rows, 8).steady_tok_s == pytest.approx(10, rel=0.001)
