import math

import pytest
from llmload.base.errors import UsageError
from llmload.model.settings.load import RunSettings
from llmload.workloads.files.traces import Trace
from llmload.workloads.lanes import open_workload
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


def blocks(time, prompt_tokens, block_tokens, **more):
    ids = list(range(math.ceil(prompt_tokens / block_tokens)))
    return row(time, prompt_tokens, hash_ids=ids, **more)


BAILIAN = {"chat_id": 1, "parent_chat_id": -1, "turn": 1}


def test_a_bailian_trace_is_in_seconds_and_blocks_of_16(sim):
    trace = jsonl(blocks(60.5, 320, 16, **BAILIAN), blocks(61.5, 700, 16, **BAILIAN))
    result = run(sim(), trace=trace, speed=10, max_in_flight=1)
    sent = requests(result)
    assert offsets_ns(sent) == [0, 1e8]
    assert column(sent, "prompt_tokens") == [320, 700]
    assert column(sent, "intended_cached_tokens") == [0, 320]
    assert sent[1]["cached_tokens"] == pytest.approx(320, abs=32)
    assert "Bailian, timestamps read as seconds" in result.info["method"]["Workload"]
    assert result.info["notes"] == []


@pytest.mark.parametrize(
    ("times", "block_tokens", "marks", "flags"),
    [
        ([0.5, 1.25, 2], 512, {}, {"trace_unit": "s"}),
        ([1_750_000_000, 1_750_000_001, 1_750_000_002], 512, {}, {"trace_unit": "s"}),
        ([0, 1000, 2000], 16, BAILIAN, {"trace_unit": "ms"}),
        ([0, 1000, 2000], 64, {}, {"block_tokens": 64}),
        ([0, 1000, 2000], 1024, {}, {"block_tokens": 1024}),
        ([0.5, 1.25, 2], 512, BAILIAN, {"block_tokens": 512}),
        ([0.5, 1.25, 2], 16, {}, {"trace_unit": "s", "block_tokens": 16}),
        ([0, 1000.5, 2000], 512, {}, {}),
        ([0, 20.5, 41.25], 512, {}, {}),
    ],
)
def test_rows_that_speak_against_a_default_need_its_flag(times, block_tokens, marks, flags):
    sizes = (1500, 3000, 9000)
    rows = [blocks(*pair, block_tokens, **marks) for pair in zip(times, sizes, strict=True)]
    trace = jsonl(*rows)
    for missing, value in flags.items():
        given = {name: flags[name] for name in flags if name != missing}
        with pytest.raises(UsageError, match=f"Give --{missing.replace('_', '-')} {value}"):
            open_workload(RunSettings("localhost", trace=trace, **given))
    assert open_workload(RunSettings("localhost", trace=trace, **flags)).outline(None)


def test_too_few_hash_ids_are_said_once(sim):
    trace = jsonl(row(0, 2000, hash_ids=[1]), row(1, 2000, hash_ids=[1]))
    (note,) = run(sim(), trace=trace, concurrency=[1, 2], requests=3).info["notes"]
    assert "too few hash ids for blocks of 512 tokens" in note
