import pytest
from llmload.workloads.files.traces import Trace
from support import column, jsonl, only, requests, run, shared

#: The chat template, and one word.
SMALLEST_PROMPT = 15


def row(ms, prompt_tokens, reply_tokens=3, **more):
    return {"timestamp": ms, "input_length": prompt_tokens, "output_length": reply_tokens} | more


def offsets_ns(sent):
    return [request["due_ns"] - sent[0]["due_ns"] for request in sent]


def test_rows_that_cannot_be_sent_are_counted_and_reported(sim):
    trace = jsonl(row(0, 100, 5), row(0, 999, 5), row(0, 100, 0))
    result = run(sim("--context-limit", 1000), trace=trace)
    assert only(result)["completed_requests"] == 1
    assert "too long" in result.info["notes"][0]
    assert "0 response tokens" in result.info["notes"][1]


def test_a_trace_keeps_its_times_sizes_and_prefixes(sim):
    trace = jsonl(
        row(0, 900, hash_ids=[1]),
        row(50_000, 1100, hash_ids=[2**64 - 1, 2, 3]),
        row(51_000, 1500, hash_ids=[2**64 - 1, 2]),
        row(52_000, 1100, hash_ids=[4, 2, 3]),
    )
    sent = requests(run(sim(), trace=trace, speed=2, start_offset=10, max_in_flight=1))
    assert offsets_ns(sent) == [0, 5e8, 1e9]
    assert column(sent, "prompt_tokens") == [1100, 1500, 1100]
    assert column(sent, "intended_cached_tokens") == [0, 1024, 0]
    assert column(sent, "cached_tokens") == [0, 1024, 0]


@pytest.mark.parametrize(
    ("name", "speed"), [("mooncake-conversation.jsonl", 20), ("azure-2023-code.csv", 100)]
)
def test_the_public_samples_replay(sim, name, speed):
    path = shared(f"traces/{name}")
    rows = list(Trace(path, None))
    result = run(sim("--kv-tokens", "8m", pace=1), trace=path, speed=speed)
    sent = sorted(requests(result), key=lambda request: request["conversation"])
    assert offsets_ns(sent) == [round(one.at_ns / speed) for one in rows]
    assert column(sent, "prompt_tokens") == [
        max(SMALLEST_PROMPT, one.prompt_tokens) for one in rows
    ]
    assert column(sent, "output_tokens") == [one.output_tokens for one in rows]
    cell = only(result)
    assert cell["cached_share"] == pytest.approx(cell["intended_cached_share"] or 0, abs=0.005)
