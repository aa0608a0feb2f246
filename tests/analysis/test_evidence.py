"""What proves a cell's count of tokens, on records whose times are fixed."""

import numpy as np
import pytest
from llmload.model.cell import FinishCount
from llmload.model.observation import Calibration
from llmload.model.server import Deployment
from support.observations import (
    closed_loop,
    counter,
    decode,
    prefill,
    record,
    replies,
    said,
    sample,
    steady,
    suspect,
    unchecked,
    valid,
    verdict,
)

ONE_A_CHUNK = Calibration(tokens_per_chunk=1, bytes_per_token=5)
NEED_COUNTERS = {"count_mismatch", "foreign_load", "preempted"}


def with_text(rows, bytes_per_token=5):
    return [row | {"text_bytes": round(bytes_per_token * row["output_tokens"])} for row in rows]


def cut(streams, bytes_per_token=5, **more):
    return with_text(steady(streams, counted_by="chunks", **more), bytes_per_token)


def ended(streams, **more):
    return with_text(steady(streams, counted_by="total", outcome="completed", **more))


def test_the_basis_is_the_counter_only_where_it_agrees():
    assert decode(steady(range(8)), 8, counter(400)).token_basis == "counter"
    assert decode(steady(range(8)), 8, counter(500)).token_basis == "usage"
    assert decode(steady(range(8)), 8).token_basis == "usage"
    assert closed_loop(replies([0, 1000]), 1).token_basis == "usage"
    assert closed_loop(replies([0, 1000], counted_by="chunks"), 1).token_basis == "estimate"
    assert prefill(replies([0], tokens=1)).token_basis == "usage"


def test_replies_that_were_left_to_end_need_no_estimate():
    cell = decode(ended(range(8)), 8, calibration=ONE_A_CHUNK)
    assert verdict(cell) == valid()
    assert cell.token_basis == "usage"
    assert cell.total_tok_s == pytest.approx(400)


def test_a_calibration_on_the_idle_server_proves_nothing():
    cell = decode(cut(range(8)), 8, calibration=ONE_A_CHUNK)
    assert verdict(cell) == suspect("estimated_tokens")
    assert cell.token_basis == "estimate"


def test_in_an_older_run_that_estimate_is_unchecked_unless_its_text_belies_it():
    cell = decode(cut(range(8)), 8, calibration=ONE_A_CHUNK, drain_s=None)
    assert verdict(cell) == valid()
    assert unchecked(cell) == {"estimated_tokens", *NEED_COUNTERS}
    joined = decode(cut(range(8), bytes_per_token=9), 8, calibration=ONE_A_CHUNK, drain_s=None)
    assert verdict(joined) == suspect("estimated_tokens")


@pytest.mark.parametrize(
    ("counted_tokens", "cut_text", "expected"), [(1, 5, valid), (2, 5, suspect), (1, 10, suspect)]
)
def test_cut_replies_are_checked_by_those_that_ended_under_the_same_load(
    counted_tokens, cut_text, expected
):
    rows = ended(range(4), tokens=counted_tokens) + cut(range(4, 8), cut_text)
    cell = decode(rows, 8, calibration=ONE_A_CHUNK)
    assert verdict(cell) == expected("estimated_tokens")
    assert cell.token_basis == "estimate"


@pytest.mark.parametrize(
    ("tok_s", "basis", "status"), [(402, "counter", "valid"), (409.5, "estimate", "suspect")]
)
def test_the_live_counter_proves_an_estimate_to_two_percent(tok_s, basis, status):
    cell = decode(cut(range(8)), 8, counter(tok_s), calibration=ONE_A_CHUNK)
    assert (cell.token_basis, cell.status) == (basis, status)


def test_the_tokenizer_s_count_is_an_estimate_that_needs_no_more_proof():
    cell = decode(steady(range(8), counted_by="tokenizer"), 8)
    assert verdict(cell) == valid()
    assert cell.token_basis == "estimate"


def test_a_window_grows_to_hold_replies_whose_chunks_were_not_counted_one_by_one():
    rows = ended([0], tokens=3)
    cell = decode(rows, 1, window_ms=(4003, 5003), calibration=ONE_A_CHUNK)
    assert cell.measured_s == pytest.approx(11, abs=0.05)
    assert cell.total_tok_s == pytest.approx(150)
    assert verdict(cell) == valid()
    assert decode(ended([0]), 1, window_ms=(4003, 5003)).measured_s == 1


def thinking_first(hidden, **more):
    """A reply of 50 tokens a second, whose first `hidden` never came."""
    (row,) = replies([0], ttft_ms=lambda _: 20 * hidden, tokens=100, counted_by="total", **more)
    return row | {"output_tokens": 100 + hidden, "text_bytes": 500}


def test_hidden_tokens_that_the_server_names_leave_the_speed_of_the_rest():
    row = thinking_first(300, hidden_tokens=300) | {"chunk_tokens": [301] + [1] * 99}
    cell = closed_loop([row], 1)
    assert verdict(cell) == valid("hidden_tokens")
    assert cell.itl_ms == pytest.approx(20)
    assert cell.output_tokens == 400


def test_hidden_tokens_that_it_does_not_name_give_no_speed_between_tokens():
    row = thinking_first(300) | {"chunk_tokens": [4] * 100}
    load = closed_loop([row], 1)
    assert verdict(load) == valid("hidden_tokens")
    assert load.itl_ms is load.per_request_tok_s is load.latency("gap").p50 is None
    assert load.output_tokens == 400
    window = decode([row], 1, window_ms=(6503, 7503))
    assert verdict(window) == suspect("hidden_tokens")
    assert window.total_tok_s == pytest.approx(50)
    assert window.per_request_tok_s is None


def test_hidden_tokens_that_only_the_final_count_has_are_not_taken_for_speed():
    row = thinking_first(300) | {"chunk_tokens": [1] * 99 + [301], "counted_by": "running"}
    cell = closed_loop([row], 1)
    assert verdict(cell) == valid("hidden_tokens")
    assert cell.itl_ms == pytest.approx(20)
    # These were made in the silence before the last chunk, at the reply's own pace.
    row["chunk_ns"][-1] = row["end_ns"] = row["end_ns"] + 6 * 10**9
    assert closed_loop([row], 1).itl_ms == pytest.approx(20)
    assert "hidden_tokens" not in closed_loop([row], 1).codes


def test_large_chunks_after_a_long_wait_hide_nothing_if_they_have_their_text():
    row = thinking_first(300) | {"chunk_tokens": [4] * 100, "text_bytes": 2000}
    cell = closed_loop([row], 1)
    assert verdict(cell) == valid()
    assert cell.itl_ms == pytest.approx(5)


def test_nor_do_chunks_that_are_as_large_as_on_the_idle_server():
    row = thinking_first(100) | {"chunk_tokens": [2] * 100, "text_bytes": 400}
    calibration = Calibration(tokens_per_chunk=2, bytes_per_token=5)
    assert closed_loop([row], 1, calibration=calibration).itl_ms == pytest.approx(10)


def test_hidden_tokens_before_large_chunks_leave_those_their_size():
    row = thinking_first(100) | {"output_tokens": 400, "chunk_tokens": [4] * 100}
    calibration = Calibration(tokens_per_chunk=3, bytes_per_token=5, hidden_tokens=100)
    window = decode([row], 1, window_ms=(2503, 3503), calibration=calibration)
    assert verdict(window) == suspect("hidden_tokens")
    assert window.total_tok_s == pytest.approx(150)


def test_tokens_that_the_probes_saw_hidden_are_not_lost_in_a_guess_of_large_chunks():
    row = thinking_first(100) | {"chunk_tokens": [2] * 100}
    calibration = Calibration(tokens_per_chunk=3, bytes_per_token=5, hidden_tokens=100)
    window = decode([row], 1, window_ms=(2503, 3503), calibration=calibration)
    assert verdict(window) == suspect("hidden_tokens")


def test_a_reply_that_is_only_a_summary_of_its_reasoning_proves_no_rate():
    rows = with_text(ended(range(4), step_ms=200, tokens=10), bytes_per_token=1.2)
    calibration = Calibration(tokens_per_chunk=1.5, bytes_per_token=5, names_hidden_tokens=True)
    assert "hidden_tokens" in decode(rows, 4, calibration=calibration).suspect_for


def test_a_trend_that_only_the_text_shows_is_not_taken_for_the_server_s():
    (row,) = ended([0], tokens=12, step_ms=100)
    row["chunk_tokens"] = np.diff(np.round(np.linspace(13, 11, 110).cumsum()), prepend=0).astype(
        int
    )
    whole_reply = {"window_ms": (103, 11_003)}
    by_text = decode([row], 1, **whole_reply)
    assert by_text.total_tok_s == pytest.approx(120, rel=0.005)
    assert by_text.at_context is None
    assert decode([row | {"counted_by": "running"}], 1, **whole_reply).at_context.tok_s > 126


@pytest.mark.parametrize(
    ("second_ms", "expected", "is_unchecked"),
    [(1020, valid(), False), (1300, valid(), True), (3000, suspect("imprecise"), False)],
)
def test_two_prefill_samples_are_no_surer_than_they_agree(second_ms, expected, is_unchecked):
    cell = prefill(replies([0, 5000], ttft_ms=lambda sent: second_ms if sent else 1000, tokens=1))
    assert verdict(cell) == expected
    assert ("imprecise" in unchecked(cell)) == is_unchecked


def test_a_prefill_whose_first_chunk_came_after_several_tokens_includes_decode():
    late = record(0, [300], tokens=16, outcome="completed", counted_by="total", text_bytes=0)
    assert "hidden_tokens" in prefill([late]).codes
    assert prefill([late]).status == "suspect"
    assert verdict(prefill(replies([0], tokens=16))) == valid()


def test_so_does_one_whose_tokens_came_together_or_never_with_no_count():
    asked = {"max_tokens": 3, "outcome": "completed", "counted_by": "tokenizer"}
    together = record(0, [300] * 3, **asked)
    never = record(0, [], end_ms=300, finish_reason="length", **asked)
    only_the_last = record(0, [300], **asked | {"max_tokens": 150})
    for row in (together, never, only_the_last):
        assert verdict(prefill([row])) == suspect("hidden_tokens")
    assert verdict(prefill([record(0, [300, 320, 340], **asked)])) == valid()


@pytest.mark.parametrize(
    ("size", "expected"), [(1024, valid()), (512, suspect("estimated_tokens"))]
)
def test_a_template_that_nobody_counted_must_be_small_beside_the_prompt(size, expected):
    sizes = {"prompt_tokens": None, "intended_prompt_tokens": size}
    rows = replies([0, 2000, 4000], ttft_ms=lambda _: 1000, tokens=1, **sizes)
    cell = prefill(rows, calibration=Calibration(leaves_out_template=True))
    assert verdict(cell) == expected
    assert cell.total_tok_s_low <= size < cell.total_tok_s < size + 32 <= cell.total_tok_s_high


def test_hidden_tokens_that_were_made_in_the_warm_up_stay_there():
    first = thinking_first(50, hidden_tokens=50) | {"chunk_tokens": [51] + [1] * 99}
    cell = closed_loop([first, *replies([2980])], 1, warmup_ms=900)
    assert cell.total_tok_s == pytest.approx(50, rel=0.01)


def test_no_token_was_made_before_its_request_was_sent():
    (row,) = replies([1000], tokens=10)
    row |= {"chunk_tokens": [91] + [1] * 9, "output_tokens": 100, "hidden_tokens": 90}
    assert closed_loop([row], 1, warmup_ms=900).output_tokens == 100


def test_one_replica_s_counters_are_not_used():
    deployment = Deployment(replicas=2, caches=2, why_no_counters="They are of one replica.")
    rows = steady(range(8), cached_tokens=0)
    cell = decode(rows, 8, counter(200, running=9, preemptions=0), deployment=deployment)
    assert verdict(cell) == valid("replicas", "cache_cold")
    assert "its own cache" in said(cell, "cache_cold")
    assert {one.message for one in cell.unchecked} == {"They are of one replica."}
    assert unchecked(cell) == NEED_COUNTERS
    assert cell.server_tokens is cell.server_tok_s is None


def test_streams_that_reached_another_rank_s_cache_are_said():
    ranks = {"deployment": Deployment(caches=2)}
    some_cold = steady(range(3), cached_tokens=992) + steady([3], outcome="completed")
    assert verdict(decode(some_cold, 4, **ranks)) == valid("cache_cold")
    assert verdict(decode(some_cold, 4)) == valid()
    assert "cache_cold" in unchecked(decode(steady(range(4)), 4, **ranks))


def test_counters_that_fall_are_not_used():
    samples = counter(200, running=4, preemptions=0)
    for one in samples[::2]:
        one.generated_tokens += 5000
    cell = decode(steady(range(8)), 8, samples)
    assert verdict(cell) == valid()
    assert unchecked(cell) == NEED_COUNTERS


def test_prompts_that_nothing_counted_and_hits_that_nothing_told_are_unchecked():
    rows = replies([0], tokens=1, prompt_tokens=None, intended_prompt_tokens=1000)
    cell = prefill(rows)
    assert unchecked(cell) == {"prompt_size", "cache_warm", "foreign_load"}
    assert cell.token_basis == "estimate"
    samples = [sample(ms, round=0, running=0, cached_tokens=7) for ms in (-100, 200)]
    assert unchecked(prefill(replies([0], tokens=1), samples)) == set()


@pytest.mark.parametrize(
    ("forced", "reason"),
    [(200, "length"), (None, "length"), (None, "MAX_OUTPUT_TOKENS"), (200, "stop"), (200, None)],
)
def test_a_capped_reply_is_not_the_load_that_was_asked_for(forced, reason):
    asked = {"max_tokens": 200, "intended_output_tokens": forced, "finish_reason": reason}
    assert verdict(closed_loop(replies([0, 1000, 2000], **asked), 1)) == suspect("early_stop")


@pytest.mark.parametrize(("server_tok_s", "is_capped"), [(50, True), (200, False)])
def test_the_counter_tells_a_capped_reply_from_one_in_large_chunks(server_tok_s, is_capped):
    uncounted = {"max_tokens": 200, "finish_reason": "length", "counted_by": "chunks"}
    rows = with_text(replies(np.arange(12) * 1000, **uncounted))
    cell = closed_loop(rows, 1, samples=counter(server_tok_s), calibration=ONE_A_CHUNK)
    assert cell.status == "suspect"
    assert ("early_stop" in cell.suspect_for) == is_capped


def test_a_reply_that_the_model_ended_is_said_only_if_its_length_was_forced():
    ending = {"max_tokens": 200, "finish_reason": "stop"}
    rows = replies([0, 1000], **ending) + replies([2000], tokens=70, **ending)
    assert verdict(closed_loop(rows, 1)) == valid()
    forced = [row | {"intended_output_tokens": 200} for row in rows]
    assert verdict(closed_loop(forced, 1)) == valid("early_stop")


def test_a_short_reply_with_no_count_and_no_reason_may_have_hidden_its_rest():
    short = replies([0, 1000], intended_output_tokens=70, counted_by="tokenizer")
    assert verdict(closed_loop(short, 1)) == suspect("early_stop")
    stopped = [row | {"finish_reason": "stop"} for row in short]
    assert verdict(closed_loop(stopped, 1)) == valid("early_stop")


def test_half_of_the_streams_going_silent_is_seen_with_no_counter():
    times_ms = [*range(100, 300, 20), 11_100]
    silent = record(1, times_ms, tokens=50, counted_by="total", outcome="completed")
    assert "silent_streams" in decode([*ended([0]), silent], 2).suspect_for


def test_a_silence_is_seen_where_chunks_are_few_and_large():
    rows = steady([0], step_ms=200, tokens=10) + steady([1], step_ms=200, until_ms=1200, tokens=10)
    assert "silent_streams" in decode(rows, 2, window_ms=(1003, 4003)).suspect_for


def test_a_large_chunk_after_the_warm_up_counts_only_for_its_time_after_it():
    rows = [record(0, range(500, 2001, 500), tokens=25, outcome="completed")]
    rows.append(record(0, range(2500, 4001, 500), tokens=25, sent_ms=2000, outcome="completed"))
    assert closed_loop(rows, 1, warmup_ms=900).total_tok_s == pytest.approx(50, rel=0.01)


def test_reconnects_and_finish_reasons_are_counted():
    rows = replies(np.arange(9) * 1000, finish_reason="length", reconnects=0)
    rows += replies([9000], reconnects=2)
    cell = closed_loop(rows, 1)
    assert cell.reconnects == 2
    assert cell.finish_reasons == [FinishCount("length", 9), FinishCount("none", 1)]
    assert closed_loop([record(0, [10, 20], outcome="completed")], 1).reconnects is None
