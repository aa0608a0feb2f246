"""What made-up cells of a search say."""

import pytest
from llmload.analysis.search import blames_client, bracket, conclude, what_broke
from llmload.model.cell import Finding, Place
from llmload.model.objectives import of_a_search, parse_objective
from support.observations import closed_loop, failure, meter, replies

BOUND = "the most that --max allows"


def tried(streams, ttft_ms, slo=("ttft.p50<1s",), **more):
    return closed_loop(replies([0], ttft_ms=lambda _: ttft_ms), streams, slo=slo, **more)


def test_the_objective_that_was_missed_by_most_is_named():
    assert what_broke(tried(1, 999)) is None
    cell = tried(1, 1100, slo=["ttft.p50<1s", "itl.p50<10ms"])
    assert what_broke(cell).startswith("itl.p50<10ms broke (20")


@pytest.mark.parametrize(
    ("status", "code", "passes"),
    [
        ("valid", "overloaded", False),
        ("valid", "rate_not_reached", False),
        ("failed", "no_tokens", False),
        ("valid", "unsteady", True),
        ("suspect", "client_lag", True),
        ("suspect", "imprecise", True),
    ],
)
def test_a_load_that_the_server_cannot_keep_up_with_does_not_pass(status, code, passes):
    cell = Place("load", rate=10).cell(status)
    cell.findings = [Finding(code, "")]
    assert what_broke(cell) == (None if passes else "the server could not keep up")


@pytest.mark.parametrize(("kind", "blamed"), [("client", True), ("stream", False)])
def test_the_client_is_blamed_for_its_own_errors(kind, blamed):
    assert blames_client(closed_loop([failure(0, "boom", kind=kind)], 1)) == blamed


@pytest.mark.parametrize(
    ("failures", "slo", "broke"),
    [
        (96, ["ttft.p50<1s"], "errors<1% broke (48.0%: 96 of 200 requests)"),
        (96, ["ttft.p50<1ms"], "errors<1% broke (48.0%: 96 of 200 requests)"),
        (200, ["ttft.p50<1s"], "errors<1% broke (100.0%: 200 of 200 requests)"),
        (96, ["ttft.p99<1s", "errors<50%"], None),
        (1, ["ttft.max<1s"], None),
        (1, ["errors<0%"], "errors<0% broke (0.5%: 1 of 200 requests)"),
        (0, ["errors<0%"], None),
    ],
)
def test_a_step_fails_on_errors(failures, slo, broke):
    rows = replies([0] * (200 - failures), tokens=2) + [failure(0, "busy")] * failures
    in_force = of_a_search([parse_objective(text) for text in slo])
    assert what_broke(closed_loop(rows, 1, slo=map(str, in_force))) == broke


def test_a_pass_above_a_failure_does_not_count():
    assert bracket([tried(1, 100), tried(4, 100), tried(2, 2000)]) == (1, 2)


@pytest.mark.parametrize(
    ("ttft_ms", "stalled_s", "best", "limited_by", "answer"),
    [
        (2000, 0, 2, "objective", "up to 2 requests at once; at 3 requests at once, ttft.p50<1s"),
        (2000, 4, 2, "client", "at least 2 requests at once; at 3 requests at once llmload itself"),
        (100, 0, 3, "bound", f"at least 3 requests at once; that is {BOUND}."),
    ],
)
def test_the_answer_says_what_set_the_limit(ttft_ms, stalled_s, best, limited_by, answer):
    last = tried(3, ttft_ms, client=meter(stalled_s=stalled_s))
    found = conclude("concurrency", [tried(2, 100), last], BOUND)
    assert found.best == best
    assert found.limited_by == limited_by
    assert answer in found.answer


def test_when_no_load_passes_the_best_is_none():
    found = conclude("concurrency", [tried(1, 2000)], BOUND)
    assert found.best is None
    assert found.answer.startswith("No load kept every objective")
