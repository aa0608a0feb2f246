"""What a cell's ending, and the server's refusals, do to its status."""

import pytest
from llmload.analysis.checks import CHECKS
from support import TESTS
from support.observations import (
    Verdict,
    closed_loop,
    decode,
    failed,
    failure,
    replies,
    steady,
    verdict,
)


@pytest.mark.parametrize("ending", ["interrupted", "unfinished"])
def test_a_window_that_was_cut_measured_nothing_and_a_load_keeps_its_figures(ending):
    window = decode(steady([0]), 1, ending=ending)
    assert verdict(window) == Verdict("interrupted", set())
    assert window.total_tok_s is None
    load = closed_loop(replies([0, 1000]), 1, ending=ending)
    assert verdict(load) == Verdict("interrupted", set())
    assert load.total_tok_s == 50


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("server_died", failed()), ("bad_input", failed()), ("client_fault", failed("client_fault"))],
)
def test_a_load_that_ends_in_an_error_fails_with_its_reason(ending, expected):
    cell = closed_loop(replies([0]), 1, ending=ending, problem="It broke.")
    assert verdict(cell) == expected
    assert cell.reason == "It broke."


def test_a_refusal_for_length_is_too_long():
    rows = [failure(0, "HTTP 400: This model's maximum context length is 512", kind="http_400")]
    assert verdict(decode(rows, 1)) == Verdict("too_long", set())


def test_an_overflow_is_over_capacity_only_on_an_engine_that_says_it_so():
    rows = [failure(0, "The pool is full.")]
    assert verdict(decode(rows, 1, overflow_error="pool is full")) == Verdict(
        "over_capacity", set()
    )
    assert verdict(decode(rows, 1)) == failed("request_errors")


def test_every_finding_is_documented():
    page = (TESTS.parent / "docs" / "findings.md").read_text()
    codes = [check.__name__ for check in CHECKS] + ["no_tokens"]
    assert [code for code in codes if f"| `{code}` |" not in page] == []
